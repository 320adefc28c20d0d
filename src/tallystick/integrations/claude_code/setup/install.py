"""Puts the guard's hooks into Claude Code's settings files, or takes them out. All else in them stays as it is.

No single file reaches every session of a project (see `settings`), so an installation is in up to three. The
project's and the repository's have the same command, which Claude Code runs once.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tallystick.documents.text import read_text
from tallystick.errors import InputError
from tallystick.integrations.claude_code import events
from tallystick.integrations.claude_code.command import HOST_TIMEOUT_SECONDS
from tallystick.integrations.claude_code.setup.entries import HookEntry, entries_in, entry_of, installed
from tallystick.integrations.claude_code.setup.settings import config_folder, repository_root, settings_files
from tallystick.system.files import cause_and_fix, replace

Scope = Literal["project", "local", "user"]
_LOCAL = ".claude/settings.local.json"
_EXCLUDED = f"\n# Added by tallystick install claude-code\n**/{_LOCAL}\n".encode()


class Installation:
    """The hooks of one folder, or with the scope "user", of all. Raises `InputError` for settings that are broken."""

    def __init__(self, folder: Path, scope: Scope) -> None:
        known = settings_files(folder, config_folder())
        self._folder = folder
        self._user = known["user"]
        self._is_everywhere = scope == "user" or known[scope] == self._user
        self._root = None if self._is_everywhere else repository_root(folder)
        files = [self._user if self._is_everywhere else known[scope]]
        if self._root:
            files.append(self._root / _LOCAL)
        self.files = list(dict.fromkeys([*files, self._user]))
        for file in self.files:
            read(file)  # Before anything is written.

    def is_portable(self) -> bool:
        """Whether the shared settings have hooks that name no path. A teammate's own install must leave them so."""
        return any(self._portable_entries())

    def _portable_entries(self) -> Iterator[HookEntry]:
        shared = self._user if self._is_everywhere else self._folder / ".claude" / "settings.json"
        return (entry for entry in entries_in(shared) if entry.is_portable)

    def add(self, entry: HookEntry, *, portable: bool = False) -> None:
        # Committed hooks keep their form, whichever system a teammate installs on.
        committed = next(self._portable_entries(), entry)
        for file in self.files:
            settings = _without(read(file), partial(self._is_mine, file, entry.folder))
            added = self._entry_for(file, entry, portable=portable)
            _append(settings, added._replace(has_shell=committed.has_shell) if added.is_portable else added)
            _write(file, settings)
        if self._root:
            _keep_out_of_git(self._root)

    def remove(self, project: Path) -> list[Path]:
        """Gives the files that had something to remove."""
        changed = []
        # An installation in a subfolder or a worktree shares the repository's entry with the project's own.
        is_shared = project != self._folder and any(entry.below == project for entry in entries_in(self._user))
        for file in self.files:
            if is_shared and self._root and self._root != self._folder and file == self._root / _LOCAL:
                continue
            is_mine = partial(self._is_mine, file, project)
            if any(map(is_mine, entries_in(file))):
                settings = _without(read(file), is_mine)
                _write(file, settings)
                if not settings and file != self.files[0]:
                    _discard(file)
                changed.append(file)
        if self._root and not (self._root / _LOCAL).exists():
            _stop_keeping_out_of_git(self._root)
        return changed

    def _entry_for(self, file: Path, entry: HookEntry, *, portable: bool) -> HookEntry:
        if file == self._user and not self._is_everywhere:
            return entry._replace(below=self._folder)
        if portable and self._is_everywhere:
            return entry.portable()._replace(needs_policy=False)
        # A file further up also reaches sessions outside the project, from which its policy could not be found.
        if portable and file.parent.parent == self._folder:
            return entry.portable()
        return entry

    def _is_mine(self, file: Path, project: Path | None, entry: HookEntry) -> bool:
        """The user's file and the repository's can hold other projects' entries, which must stay."""
        if file == self._user:
            return entry.below == (None if self._is_everywhere else self._folder)
        if self._root and file == self._root / _LOCAL and entry.is_portable:
            return self._root == self._folder
        if self._root and file == self._root / _LOCAL and entry.folder not in (None, project, self._folder):
            assert entry.folder is not None
            is_there = (entry.config or entry.folder).exists()
            return not (is_there and entry.folder.is_relative_to(self._root))
        return True


def managed_settings(server: str | None) -> dict[str, Any]:
    """For an organisation to give every machine. Each session has its nearest policy, or with none the defaults."""
    settings: dict[str, Any] = {}
    _append(settings, HookEntry(server=server, is_portable=True))
    return settings


def read(file: Path) -> dict[str, Any]:
    """Raises `InputError` for a file that Claude Code could not use either."""
    return parsed(read_text(file, "utf-8") if file.exists() else "", file)


def parsed(text: str, file: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads(text) if text.strip() else {}
        installed(settings)
    except json.JSONDecodeError as error:
        raise InputError(
            f"this is not JSON ({error.msg}), and was left alone. Correct it.", f"{file}:{error.lineno}"
        ) from None
    except (AttributeError, TypeError):
        raise InputError(
            "`hooks` is not as Claude Code expects it, and was left alone. Correct it.", str(file)
        ) from None
    return settings


def _append(settings: dict[str, Any], entry: HookEntry) -> None:
    command = entry.command()
    for name in events.ALL:
        hook: dict[str, Any] = {"type": "command", **command, "timeout": HOST_TIMEOUT_SECONDS}
        if name in events.BLOCKING:
            hook["onFailure"] = "block"
            if entry.has_shell:
                hook["command"] += " || exit 2"  # That blocks in every version, also when the program is missing.
        elif name == events.PROMPT and entry.has_shell:
            # A hook that never started has left the event unread. Only a prompt that may name a file must then stop.
            hook["command"] += " || { code=$? ; grep -q @ && exit 2 ; exit $code ; }"
        elif name == events.PROMPT:
            hook["onFailure"] = "block"
        settings.setdefault("hooks", {}).setdefault(name, []).append({"hooks": [hook]})


def _without(settings: dict[str, Any], is_removed: Callable[[HookEntry], bool]) -> dict[str, Any]:
    def goes(hook: dict[str, Any]) -> bool:
        entry = entry_of(hook)
        return entry is not None and is_removed(entry)

    for name, groups in list(settings.get("hooks", {}).items()):
        for group in [group for group in groups if any(map(goes, group.get("hooks", [])))]:
            group["hooks"] = [hook for hook in group["hooks"] if not goes(hook)]
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del settings["hooks"][name]
            if not settings["hooks"]:
                del settings["hooks"]
    return settings


def _keep_out_of_git(root: Path) -> None:
    """As Claude Code does when it makes the file. Otherwise it would be committed, or go with `git clean`."""
    exclude = root / ".git" / "info" / "exclude"
    with suppress(OSError):  # The hooks work without it.
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            if _LOCAL.encode() not in file.read():
                file.write(_EXCLUDED)


def _stop_keeping_out_of_git(root: Path) -> None:
    exclude = root / ".git" / "info" / "exclude"
    with suppress(OSError):
        if _EXCLUDED in (patterns := exclude.read_bytes()):
            exclude.write_bytes(patterns.replace(_EXCLUDED, b""))


def _discard(file: Path) -> None:
    """A settings file that held only the hooks, and its folder if that held only the file. A link is the user's."""
    if not file.is_symlink():
        with suppress(OSError):
            file.unlink()
            file.parent.rmdir()


def _write(file: Path, settings: dict[str, Any]) -> None:
    file = file.resolve()
    draft = file.with_name(f".{file.name}.new")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        if file.exists():
            shutil.copymode(file, draft)
        draft.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")
        replace(draft, file)
    except OSError as error:
        raise InputError(f"cannot write the file {cause_and_fix(error, 'Check its permissions.')}", str(file)) from None
