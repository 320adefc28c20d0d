"""The `shell` and `path` of a rule, applied to the parts of one call."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.calls import effects_of, may_have_effects, other_touches
from tallystick.guard.commands.parts import MAYBE, NO, YES, Budget, Effects, Part, Touch
from tallystick.guard.commands.pathnames import PathReader
from tallystick.guard.commands.shell.words import ANY, FOUND, is_known, split_options, values_of

if TYPE_CHECKING:
    from tallystick.config import Limit, PolicyRule, Project
    from tallystick.documents.settings import Place
    from tallystick.guard.commands.paths import PathPattern
    from tallystick.guard.commands.patterns import CommandPattern
    from tallystick.guard.policy.conditions import Facts

_SWITCHING = frozenset(("checkout", "switch", "branch", "rebase", "symbolic-ref"))


class Subject:
    """One call, read once for all the rules."""

    def __init__(self, facts: Facts, project: Project, effect: str) -> None:
        named = facts.named
        config = project.config
        home = project.remote_home
        server = named["server"] or ""
        tool = named["tool"] or ""
        settings = config.tool_settings(server, tool) if config.tools or config.servers else None
        self.server = server
        self.tool = tool
        self.args = facts.args
        self._named = named
        self._project = project
        self.effects = Effects()
        if may_have_effects(server, tool, self.args, settings):
            # A server may start a relative path from a folder in its command, or from its client's root.
            bases = [str(project.folder), *filter(None, (named.get("bases") or "").split("\n"))] if server else []
            self.effects = effects_of(
                server, tool, self.args, effect, self.cwd, bases, settings, Budget(remote_home=home)
            )
        self.budget = Budget(remote_home=home)

    @cached_property
    def cwd(self) -> str:
        try:
            return pathnames.full(self._named.get("cwd") or ".")
        except OSError:  # The process's folder has been deleted.
            return pathnames.full(self._project.folder)

    @property
    def reader(self) -> PathReader:
        return PathReader.at(self.cwd, self._project.remote_home)

    def branch(self, part: Part) -> str:
        """The branch that is checked out when a git command of the call runs. A mark, where that is not known."""
        from tallystick.guard.commands.repository import branch_in
        from tallystick.guard.commands.shell.wrappers import GIT_OPTIONS

        options, _ = split_options(part.words[1:], GIT_OPTIONS, leading=True)
        folder = part.absolute(*values_of(options, "-C"))
        may_switch = any(each.program in ("git", "gh") and _SWITCHING & set(each.words) for each in self.effects.parts)
        if may_switch or self.budget.is_remote or not is_known(folder) or values_of(options, "--git-dir"):
            return ANY
        branch = branch_in(folder)
        return ANY if branch is None else branch

    @cached_property
    def worktrees(self) -> list[str]:
        """The project's folder in each linked git worktree that a path of the call is in, or is above."""
        from tallystick.guard.commands.paths import caseless, is_within, spellings
        from tallystick.guard.commands.repository import top_of, worktrees_of

        if not (folders := worktrees_of(self._project)):
            return []
        touches = [touch for part in self.effects.parts for touch in part.touches]
        if not self.effects.declared:
            touches += other_touches(self.args, self.cwd, self.reader)
        paths = {
            caseless(pathnames.parent(path.partition(FOUND)[0]) if FOUND in path else path)
            for touch in touches
            if not self.budget.is_spent
            for path in spellings(touch)
        }
        tops = {folder: caseless(top_of(folder) or folder) for folder in folders}
        return [
            folder
            for folder, top in tops.items()
            if any(is_within(path, top) or is_within(top, path) for path in paths)
        ]


class Selector:
    """Raises `InputError` for a pattern that cannot work."""

    def __init__(self, written: PolicyRule | Limit, project: Project, place: Place) -> None:
        from tallystick.guard.commands.paths import PathPattern
        from tallystick.guard.commands.patterns import CommandPattern

        self._access = written.access
        self._names_tool = any(not set(each) & set("*?[") for each in listed(written.tool))
        self._narrowed = written.server is not None or any(each != "*" for each in listed(written.tool))
        self._commands: list[CommandPattern] = []
        self._paths: list[PathPattern] = []
        home = project.remote_home
        folder = pathnames.full(project.folder)
        self._reader = PathReader.at(folder, home)
        for key in ("shell", "path"):
            if getattr(written, key) == []:
                raise place[key].error("an empty list matches nothing. Give a pattern, or remove the rule.")
            for text in listed(getattr(written, key)):
                try:
                    if key == "shell":
                        self._commands.append(CommandPattern(text))
                    else:
                        self._paths += [
                            PathPattern(each, folder, self._reader, allows=written.then == "allow")
                            # In a call, `~` is read as this machine's, and a path in full has the other's.
                            for each in (text, *([home + text[1:]] if home and text.split("/")[0] == "~" else []))
                        ]
                except ValueError as error:
                    raise place[key].error(f"{text!r} cannot be matched: {error}.") from None
        self._leases = _allowed_leases(written, project)

    def catches(self, subject: Subject) -> tuple[int, str]:
        """For a rule that restricts: whether it applies, and by which pattern or for what doubt."""
        effects = subject.effects
        found = NO, ""
        parts = effects.parts
        if self._paths and not self._commands and not effects.declared:
            parts = [*parts, Part([], list(other_touches(subject.args, subject.cwd, subject.reader)))]
        paths = self._everywhere(lambda: subject.worktrees)
        for part in parts:
            if subject.budget.is_spent:
                return MAYBE, "the call is too large to check"
            verdicts = [self._command(part, subject)] if self._commands else []
            if self._paths and all(verdict for verdict, _ in verdicts):
                each_path = (
                    (self._touches(each, touch, subject.budget), each.text) for each in paths for touch in part.touches
                )
                verdicts.append(max(each_path, default=(NO, "")))
            verdict = min(verdicts)[0]
            patterns = " on ".join(f"`{text}`" for _, text in verdicts)
            if verdict == YES:
                return YES, patterns
            if verdict and not found[0]:
                found = MAYBE, f"the call may reach {patterns}"
        if effects.unread and not found[0] and (effects.declared or self._commands):
            return MAYBE, "part of the command cannot be parsed or resolved"
        has_any = effects.has_command or (effects.has_paths and not self._commands)
        if self._names_tool and not has_any and not effects.declared and not found[0]:
            key = "shell" if self._commands else "paths"
            return MAYBE, f"it is not known which argument to check. Name it with `{key}` in the tool's settings"
        return found

    def allowed(self, subject: Subject) -> set[int]:
        """For a rule that allows: the parts that it does."""
        effects = subject.effects
        # An argument's name is enough to refuse a call. It is not enough to trust a tool that the rule never named.
        if effects.unread or not (effects.declared or self._narrowed):
            return set()
        return {at for at, part in enumerate(effects.parts) if not subject.budget.is_spent and self._allows(part)}

    def among(self, paths: list[str], project: Project) -> list[str]:
        """For a rule that restricts: those of the paths that it covers, in the project or one of its worktrees."""
        from tallystick.guard.commands.repository import worktrees_of

        patterns = self._everywhere(lambda: worktrees_of(project))
        return sorted({path for pattern in patterns for path in pattern.among(paths)})

    def is_all(self, subject: Subject) -> bool:
        return bool(allowed := self.allowed(subject)) and is_whole(subject, allowed)

    def _command(self, part: Part, subject: Subject) -> tuple[int, str]:
        is_force = not any(each.allows(part) for each in self._leases)
        return max((each.catches(part, subject.branch, lease_is_force=is_force), each.text) for each in self._commands)

    def _everywhere(self, worktrees: Callable[[], list[str]]) -> list[PathPattern]:
        """What is restricted in the project is restricted in its worktrees too. They are looked for only if needed."""
        from tallystick.guard.commands.paths import PathPattern

        anchored = [each.text for each in self._paths if each.is_anchored]
        return self._paths + [
            PathPattern(text, each, self._reader, allows=False) for text in anchored for each in worktrees()
        ]

    def _allows(self, part: Part) -> bool:
        if self._commands:
            if not any(each.allows(part) for each in self._commands):
                return False
        elif part.words or part.sets:
            return False
        return not self._paths or (bool(part.touches) and all(map(self._allows_touch, part.touches)))

    def _allows_touch(self, touch: Touch) -> bool:
        fits = self._access in (None, touch.access) or (self._access == "write" and touch.access == "use")
        return fits and any(each.allows(touch) for each in self._paths)

    def _touches(self, pattern: PathPattern, touch: Touch, budget: Budget) -> int:
        if self._access and touch.access not in (self._access, "use"):
            return NO
        sure = touch.sure and not (self._access == "write" and touch.access == "use")
        return MAYBE if budget.is_spent else min(pattern.catches(touch, budget), YES if sure else MAYBE)


def is_whole(subject: Subject, allowed: set[int]) -> bool:
    """Whether those parts are all that need allowing."""
    parts = subject.effects.parts
    return all(
        at in allowed or (part.transparent and not part.sets and _is_plain(part)) for at, part in enumerate(parts)
    )


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _allowed_leases(written: PolicyRule | Limit, project: Project) -> list[CommandPattern]:
    """A rule about --force covers --force-with-lease too, unless its own file plainly allows that by name."""
    from tallystick.guard.commands.patterns import CommandPattern

    if not any("push" in each and "-" in each for each in listed(written.shell)):
        return []
    found = []
    for rule in project.rules_beside(written):
        is_narrowed = rule.when or rule.path or rule.server or rule.tool not in (None, "Bash", written.tool)
        if rule.then == "allow" and not rule.observe and not is_narrowed:
            with suppress(ValueError):  # That rule reports its own mistake.
                found += [CommandPattern(each) for each in listed(rule.shell) if "--force-with-lease" in each]
    return found


def _is_plain(part: Part) -> bool:
    """`./env` is not `env`."""
    return not part.words or pathnames.parent(part.words[0].replace("\\", "/")) in ("", "/bin", "/usr/bin")
