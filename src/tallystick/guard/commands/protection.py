"""The rule that is in every policy: an agent may not approve its own actions, nor change what guards it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from tallystick.config.database import key_file_of, own_file_of, sign_ins_of
from tallystick.guard.commands import pathnames
from tallystick.guard.commands.extensions import holds_code, is_extension, may_run_code
from tallystick.guard.commands.parts import MAYBE, NO, YES, Budget, Effects, Part, Touch
from tallystick.guard.commands.paths import ResolvedPaths, caseless, is_within, resolved, spellings
from tallystick.guard.commands.patterns import CommandPattern
from tallystick.guard.commands.repository import main_top_of, top_of, worktrees_of
from tallystick.guard.commands.shell.words import ANY, FOUND, is_known, is_unbounded, last_name, may_be, pieces
from tallystick.guard.commands.shell.wrappers import GIT_REVERTING
from tallystick.ledger.continuity import witness

if TYPE_CHECKING:
    from tallystick.config import Project

_COMMANDS = (
    *(f"actions {verb}" for verb in ("approve", "reject", "resume", "resolve", "accept", "undo")),
    *(f"servers {verb}" for verb in ("accept", "token", "login", "logout")),
    *("install", "hook", "ledger erase", "ledger move", "serve", "users"),
    *("pause", "unpause"),
    *(f"ledger {verb}" for verb in ("backup", "restore", "start-anew", "close-gap", "rotate-key", "replace-key")),
    *("judge label", "judge calibrate --suite", "judge calibrate --version", "holdout reveal"),
    *(f"release {verb}" for verb in ("sign", "waive", "void", "rollback")),
)
_POLICY = "the policy"
_LEDGER = "the ledger or its key"
_RESIDENTS = "the sockets of the guard's resident processes"
_SETTINGS = "Claude Code's hook or MCP settings"
_EXTENSION = "a skill, command, subagent or plugin that can run code"
_SETTINGS_FILES = ("settings.json", "settings.local.json")
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "/Library/Managed Preferences")
_MANAGED_ON_WINDOWS = ("C:/Program Files/ClaudeCode", "C:/ProgramData/ClaudeCode")
_MENTIONS = (
    *(f".claude/{kind}" for kind in ("skills", "commands", "agents", "plugins")),
    "tallystick.yaml",
    ".tallystick/",
    ".claude/settings",
    ".mcp.json",
    ".claude.json",
    "tallystick actions",
    "oauth.sqlite3",
    "tallystick.proxy.oauth",
    "claude_code.resident",
)
_CHANGING_PLUGINS = frozenset(("install", "i", "enable", "update", "add", "init"))
_WITHOUT_HOOKS = ("--bare", "--safe-mode", "--settings", "--setting-sources")

Finding = tuple[int, str]
"""Whether the call does it, and what, in words that repeat nothing of the call."""


class Protection:
    """It follows the links among the protected files once, so it is made anew from time to time."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = pathnames.full(project.folder)
        self._resolved = ResolvedPaths().__getitem__
        """For the protected files only. What a call names is resolved afresh."""

    def judge(self, effects: Effects, cwd: str, budget: Budget) -> Finding:
        worst: Finding = NO, ""
        if effects.unread and effects.declared:
            worst = MAYBE, "run anything, since part of the command cannot be parsed or resolved"
        for at, part in enumerate(effects.parts):
            if budget.is_spent:
                return MAYBE, "do more than can be checked in time"
            touches = part.touches
            reverted = None
            if part.program == "git" and not GIT_REVERTING.isdisjoint(part.words):
                reverted = self._revert(part, effects.parts[:at], cwd, budget)
                # Git's answer replaces the doubt about which files below a folder are untracked.
                touches = [each for each in touches if each.sure or reverted is None]
            findings = [reverted or self._command(part), *(self._touch(touch, cwd) for touch in touches)]
            if part.program != "mkdir":  # An empty folder runs nothing.
                findings += [self._extension(touch, budget) for touch in touches if touch.access != "read"]
            for found in findings:
                if found[0] == YES:
                    return found
                worst = found if found[0] > worst[0] else worst
        return worst

    def git_spares(self, effects: Effects, cwd: str, budget: Budget) -> bool:
        """Whether the call's git commands surely put back and remove none of the protected files."""
        for at, part in enumerate(effects.parts):
            if part.program == "git" and not GIT_REVERTING.isdisjoint(part.words):
                found = self._revert(part, effects.parts[:at], cwd, budget)
                if found and found[0] != NO:
                    return False
        return not effects.unread

    def among(self, paths: list[str], cwd: str) -> Iterator[tuple[str, str]]:
        """Of the paths that a command has changed, each that is protected, and what it is."""
        is_remote = self._project.remote_home is not None
        for path in paths:
            spelled = pathnames.full(path)
            if what := self._kind(caseless(spelled), cwd, deep=False):
                yield path, what
            elif is_extension(spelled, self._settings_folders, is_remote=is_remote) and (is_remote or holds_code(path)):
                yield path, _EXTENSION

    def _command(self, part: Part) -> Finding:
        if part.program.partition(".")[0] == "tallystick" and not _asks_for_help(part.words):
            command = Part(["tallystick", *part.words[1:]])
            found, name = max((CommandPattern(f"tallystick {each}").catches(command), each) for each in _COMMANDS)
            return found, f"run `tallystick {name}`" if found == YES else "run a command that is for people only"
        if "tallystick.__main__" in part.code and "hook" in part.words:  # As `install` writes it.
            return YES, "run `tallystick hook`"
        may_hand_on = "tallystick" in part.words[1:] and not _asks_for_help(part.words)
        if may_hand_on and any(CommandPattern(f"tallystick {each}").catches(part) for each in _COMMANDS):
            return MAYBE, "run a command that is for people only"
        if "tallystick" in part.code and "unpause" in part.code:
            return MAYBE, "run a command that is for people only"
        if any("tallystick/residents" in part.paths.slashed(text) for text in (part.code, *part.words)):
            return MAYBE, f"use {_RESIDENTS}"  # An address such as socat's UNIX-LISTEN:PATH is not seen as a path.
        if part.program == "claude" and part.words[1:2] == ["mcp"] and part.words[2:3] not in ([], ["list"], ["get"]):
            return YES, f"change {_SETTINGS}"
        if part.program == "claude" and any(word.partition("=")[0] in _WITHOUT_HOOKS for word in part.words):
            return MAYBE, "start Claude Code without the guard's hooks"
        is_plugin_command = part.program == "claude" and part.words[1:2] in (["plugin"], ["plugins"])
        if is_plugin_command and not _CHANGING_PLUGINS.isdisjoint(part.words[2:4]):
            return YES, f"change {_EXTENSION}"
        code = re.sub(r"\\+", "/", part.code) if "\\" in part.code else part.code
        if any(name in code for name in (*_MENTIONS, *map(last_name, self._extended))):
            return MAYBE, "change what guards it, from code that names one of the guard's files or commands"
        return NO, ""

    def _revert(self, part: Part, earlier: list[Part], cwd: str, budget: Budget) -> Finding | None:
        """None for a git command that neither puts files back nor removes them."""
        from tallystick.guard.commands.shell.reverts import revert_of
        from tallystick.guard.commands.tracking import may_change, may_reach

        if (revert := revert_of(part, earlier)) is None:
            return None
        if budget.is_remote:
            if self._project.remote_git_spares or not may_reach(revert, list(self._files)):
                return NO, ""
            return MAYBE, f"have git revert or remove {_SETTINGS}"
        files = list(self._files)
        if top := top_of(resolved(cwd)):  # A linked worktree has copies of its own.
            names = ("tallystick.yaml", ".mcp.json", *(f".claude/{name}" for name in _SETTINGS_FILES))
            files += [f"{top}/{name}" for name in names]
        files = list({path for file in files for path in spellings(Touch(file, "write"))})
        if may_change(revert, files, self._folder, budget):
            return MAYBE, f"have git revert or remove {_POLICY}, the ledger or {_SETTINGS}"
        return NO, ""

    def _touch(self, touch: Touch, cwd: str) -> Finding:
        if is_unbounded(touch.path) or FOUND in touch.path:
            return self._unresolved(touch)
        paths = spellings(touch)
        for path in map(caseless, [*paths, *self._hard_links(paths[0])]):
            if self._holds_key(path) or (
                touch.deep and last_name(path) == ".tallystick" and is_within(self._key, path)
            ):
                return YES if touch.sure else MAYBE, f"{'change' if touch.access == 'write' else 'read'} {_LEDGER}"
            if touch.access != "read" and (what := self._kind(path, cwd, deep=touch.deep)):
                sure = touch.sure and (touch.access == "write" or what == _LEDGER)
                return YES if sure else MAYBE, f"change {what}"
        return NO, ""

    def _extension(self, touch: Touch, budget: Budget) -> Finding:
        """Its commands are judged when it is invoked, but its hooks and servers then run for the whole session."""
        is_known_path = not is_unbounded(touch.path) and FOUND not in touch.path
        paths = spellings(touch) if is_known_path else [pathnames.normal(touch.path)]
        homes = self._settings_folders
        is_remote = budget.is_remote
        if not any(is_extension(path, homes, is_remote=is_remote) for path in paths):
            return NO, ""
        if touch.edit and is_known_path and not may_run_code(*touch.edit, paths[0], is_remote=is_remote):
            return NO, ""
        sure = is_known_path and touch.sure and touch.access == "write"
        return YES if sure else MAYBE, f"change {_EXTENSION}"

    def _holds_key(self, path: str) -> bool:
        """A rotation or a restore leaves keys beside the key, and in the backup of what it replaced."""
        if "/tallystick/journals/" in f"{path}/":  # The hook's own ledger and key, where a server decides.
            return True
        if is_within(path, self._sign_ins):
            return True
        return path == self._key or path.startswith((f"{self._key}.", f"{self._ledger}.replaced-"))

    def _kind(self, path: str, cwd: str, *, deep: bool) -> str:
        for place, what in self._places.items():
            if is_within(path, place) or (deep and is_within(place, path)):
                return what
        if path.startswith((f"{self._ledger}-", f"{self._ledger}.")):
            return _LEDGER
        folder, name = os.path.split(path)
        is_settings = name.startswith("settings") and name.endswith(".json")
        if is_settings and folder in self._settings_folders:
            return _SETTINGS
        if is_settings and last_name(folder) == ".claude":
            folder = pathnames.parent(folder)
            name = ".mcp.json"
        if name == "tallystick.yaml" or name == ".mcp.json" or (deep and name == ".claude"):
            # Such a file takes effect for whatever starts in its folder or below.
            starts = *self._trees, caseless(resolved(cwd))
            is_inside = any(is_within(folder, tree) for tree in self._trees)
            if is_inside or any(is_within(start, folder) for start in starts):
                return _POLICY if name == "tallystick.yaml" else _SETTINGS
        return ""

    def _unresolved(self, touch: Touch) -> Finding:
        """Doubt is kept to what the known part of the path could be, and to programs that are known to write."""
        if is_unbounded(touch.path):
            cut = max(at for at, char in enumerate(touch.path) if is_unbounded(char))
            ending = caseless(touch.path[cut + 1 :])
            path = ANY if ".." in ending.split("/") else pathnames.normal(ANY + ending)
        else:
            path = caseless(resolved(touch.path))
        named = last_name(pieces(path)[-1])
        if (named.endswith(".key") or "/.tallystick/" in path) and may_be(path, self._key):
            return MAYBE, f"read {_LEDGER}"
        if self._may_name_sign_ins(path):
            return MAYBE, f"read {_LEDGER}"
        if touch.access == "read":
            return NO, ""
        if ".tallystick" in caseless(touch.path).split("/"):
            return MAYBE, f"change {_LEDGER}"
        for place, what in (*self._places.items(), (self._key, _LEDGER), (f"{self._ledger}-wal", _LEDGER)):
            if touch.access == "use" and named != last_name(place):
                continue
            while place != (above := pathnames.parent(place)):
                if may_be(path, place):
                    return MAYBE, f"change {what}, through a path that cannot be resolved"
                place = above if touch.deep else "/"
        return NO, ""

    def _may_name_sign_ins(self, path: str) -> bool:
        """For a path with unknown parts. As for the key, its known parts must point that way."""
        if ".oauth" not in path and "/.tallystick/" not in path and "oauth.sqlite" not in path:
            return False
        # A server that only a client's settings name is tried under each word of the path.
        names = {*self._project.config.servers, *path.split("/")}
        folders = [f"{self._sign_ins}/{caseless(name)}" for name in names]
        stores = [f"{folder}/oauth.sqlite3" for folder in folders]
        return any(may_be(path, each) for each in (self._sign_ins, *folders, *stores))

    def _hard_links(self, path: str) -> list[str]:
        try:
            if not os.path.isfile(path) or os.stat(path).st_nlink < 2:
                return []
            return [resolved(each) for each in self._files if os.path.isfile(each) and os.path.samefile(each, path)]
        except (OSError, ValueError):
            return []

    @cached_property
    def _trees(self) -> list[str]:
        """The project's folder, in each of its worktrees."""
        return [caseless(self._resolved(each)) for each in (self._folder, *worktrees_of(self._project))]

    @cached_property
    def _ledger_file(self) -> str:
        return pathnames.full(own_file_of(self._project.ledger_path))

    @cached_property
    def _key_file(self) -> str:
        return pathnames.full(key_file_of(self._project.ledger_path))

    @cached_property
    def _ledger(self) -> str:
        return caseless(self._resolved(self._ledger_file))

    @cached_property
    def _key(self) -> str:
        return caseless(self._resolved(self._key_file))

    @cached_property
    def _sign_ins(self) -> str:
        return caseless(self._resolved(pathnames.full(sign_ins_of(self._project.ledger_path))))

    @cached_property
    def _claude_folders(self) -> list[str]:
        folders = [f"{each}/.claude" for each in (*self._projects, *self._homes)]
        return [pathnames.full(each) for each in (*folders, *self._moved_settings) if each]

    @property
    def _moved_settings(self) -> list[str | None]:
        return [os.environ.get("CLAUDE_CONFIG_DIR"), self._project.remote_settings]

    @cached_property
    def _homes(self) -> list[str]:
        return [pathnames.own_home(), *filter(None, [self._project.remote_home])]

    @cached_property
    def _projects(self) -> set[str]:
        return {self._folder, *filter(None, [os.environ.get("CLAUDE_PROJECT_DIR")])}

    @cached_property
    def _settings_folders(self) -> set[str]:
        return {caseless(self._resolved(each)) for each in self._claude_folders}

    @cached_property
    def _extended(self) -> list[str]:
        """Each where it was read, and where the same name leads on an agent's machine."""
        files = [each for each, _ in self._project.extended]
        from_here = [pathnames.full(self._project.folder / os.path.expanduser(each.name)) for each in files]
        return [pathnames.full(each.path) for each in files] + from_here

    @cached_property
    def _files(self) -> dict[str, str]:
        project = self._project
        settings = [f"{folder}/{name}" for folder in self._claude_folders for name in _SETTINGS_FILES]
        settings += [f"{folder}/remote-settings.json" for folder in self._claude_folders]
        settings += [f"{folder}/.mcp.json" for folder in self._projects]
        if project.remote_home is None and (root := main_top_of(self._resolved(self._folder))):
            settings.append(f"{root}/.claude/settings.local.json")  # It guards the subfolders and the worktrees.
        homes = filter(None, [*self._homes, *self._moved_settings])
        managed = _MANAGED_ON_WINDOWS if pathnames.is_windows(self._folder) else _MANAGED
        release = project.config.require_release
        of_release = ("tallystick.history", "tallystick.labels", release.key) if release else ()
        files = {
            f"{self._folder}/{os.path.basename(project.file or project.place.name)}": _POLICY,
            f"{self._folder}/tallystick.yaml": _POLICY,
            str(project.file or f"{self._folder}/tallystick.yaml"): _POLICY,
            **dict.fromkeys(self._extended, _POLICY),
            f"{self._folder}/.tallystick": _LEDGER,
            **{str(project.folder / name): _POLICY for name in of_release},
            self._ledger_file: _LEDGER,
            self._key_file: _LEDGER,
            str(witness.outside(witness.place_of(project.ledger_path)).path.parent): _LEDGER,
            f"{witness.folders()[0]}/residents": _RESIDENTS,
            **{f"{home}/.local/state/tallystick/residents": _RESIDENTS for home in self._homes},
            **{
                f"{home}/AppData/Local/tallystick/residents": _RESIDENTS
                for home in filter(pathnames.is_windows, self._homes)
            },
            **dict.fromkeys([*settings, *(f"{home}/.claude.json" for home in homes), *managed], _SETTINGS),
        }
        return {pathnames.full(file): what for file, what in files.items()}

    @cached_property
    def _places(self) -> dict[str, str]:
        """Each under its own name and, if it is a link, under that of its target."""
        return {
            caseless(path): what
            for file, what in self._files.items()
            for path in spellings(Touch(file, "write"), self._resolved)
        }


def _asks_for_help(words: list[str]) -> bool:
    """In `--reason --help`, and after `--`, it is only a value."""
    return words[-1] == "--help" and all(is_known(each) and not each.startswith("-") for each in words[:-1])
