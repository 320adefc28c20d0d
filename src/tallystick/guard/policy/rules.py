"""A policy's written rules, checked and compiled, and those of them that speak of one tool."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

from tallystick.config import Asking, Limit, PolicyRule, Project
from tallystick.config.project import in_claude_code
from tallystick.documents.settings import Place, seconds
from tallystick.errors import suggest
from tallystick.guard.actions.records import Need
from tallystick.guard.commands.matching import Selector, listed
from tallystick.guard.policy.conditions import Declared, Expression, Facts, NoneHolds, Unevaluable
from tallystick.guard.policy.fit import misfit
from tallystick.guard.policy.limits import Meter
from tallystick.guard.policy.sql_rules import SqlSelector
from tallystick.identity import folded

DEFAULT_WITHIN, DEFAULT_EXPIRES = 3600.0, 86400.0
_TOOL_PATTERN = re.compile(r"[\w*?\[\]!./-]+(?<!\.)", re.ASCII)
_WILDCARD = re.compile(r"[*?\[]")
_GROUP = 32


class Rule(msgspec.Struct, frozen=True):
    name: str
    written: PolicyRule | Limit
    when: Expression | None
    need: Need
    meter: Meter | None
    selector: Selector | None
    sql: SqlSelector | None
    misfit: str | None = None
    """Why its condition cannot be evaluated for the tool at hand, whatever the arguments."""

    @property
    def restricts(self) -> bool:
        return self.written.then != "allow"

    @property
    def observes(self) -> bool:
        return bool(self.written.observe)

    def for_tool(self, server: str, tool: str, declared: Declared) -> Rule | None:
        """The rule as it applies to that tool, if it does. A former name keeps what restricts, and grants nothing."""
        names = (tool, *declared.formerly) if self.restricts else (tool,)
        if not any(self.covers(server, name) for name in names):
            return None
        # A rule for several tools may well ask which of them has an argument.
        patterns = _patterns(self.written)
        is_for_one_tool = len(patterns) == 1 and not _WILDCARD.search(patterns[0])
        if self.when is None or not is_for_one_tool or "properties" not in declared.schema:
            return self
        if why := misfit(self.when.tree, declared.schema):
            return msgspec.structs.replace(self, misfit=f"`{self.when.source}` needs correcting, since {why}")
        return self

    def restricts_paths(self, facts: Facts) -> bool:
        """Whether it denies, or asks about, some paths in this call. A condition that cannot be evaluated counts."""
        if self.written.path is None or not self.restricts or self.observes or self.meter:
            return False
        if not self.covers(facts.named["server"] or "", facts.named["tool"] or ""):
            return False
        with suppress(Unevaluable):
            return self.when is None or bool(self.when.value(facts))
        return True

    def covers(self, server: str, tool: str) -> bool:
        fold = folding_of(self.written)
        # On Windows, Claude Code may run a command with either tool, so what restricts Bash restricts both.
        names = (tool, "Bash") if tool == "PowerShell" and not server and self.restricts else (tool,)
        on_server = self.written.server is None or fnmatchcase(fold(server), fold(self.written.server))
        return on_server and any(
            fnmatchcase(fold(name), fold(pattern))
            for pattern in _patterns(self.written)
            for name in ((tool, in_claude_code(server, tool)) if folded(pattern).startswith("mcp__") else names)
        )


def folding_of(written: PolicyRule | Limit) -> Callable[[str], str]:
    """A slip of case must not switch off a rule that restricts, nor widen one that allows."""
    return str if written.then == "allow" else folded


class ToolRules:
    """Most conditions are false for most calls, and one evaluation can show that for a whole group of them."""

    def __init__(self, rules: list[Rule]) -> None:
        self.names = [rule.name for rule in rules]
        self.observing = [rule for rule in rules if rule.observes]
        rules = [rule for rule in rules if not rule.observes]
        groups = [rules[start : start + _GROUP] for start in range(0, len(rules), _GROUP)]
        self._groups = [
            (
                group,
                [rule for rule in group if rule.misfit or not rule.when],
                NoneHolds([rule.when for rule in group if rule.when]),
            )
            for group in groups
        ]

    def that_may_apply(self, facts: Facts) -> list[Rule]:
        """Of those that are in force, in their written order."""
        found: list[Rule] = []
        for group, unconditional, none_holds in self._groups:
            found += unconditional if none_holds(facts) else group
        return found


def make_rule(project: Project, position: str, written: PolicyRule | Limit, place: Place) -> Rule:
    unused = [key for key in Asking.__struct_fields__ if written.then != "ask" and getattr(written, key) is not None]
    if written.then != "allow" and getattr(written, "even_if_untrusted", None) is not None:
        unused.append("even_if_untrusted")
    if written.then == "deny" and getattr(written, "repeatable", None) is not None:
        unused.append("repeatable")
    for key in unused:
        raise place[key].error(f"this has no effect with `then: {written.then}`. Remove it, or change `then`.")
    selects = written.shell is not None or written.path is not None
    if written.sql and selects:
        raise place["sql"].error("this cannot be combined with `shell` or `path`. Write two rules.")
    if written.tool is None and not selects:
        raise place.error("the key 'tool' is required, unless there is `shell` or `path`. Add it.")
    if written.access and written.path is None:
        raise place["access"].error("this only narrows `path`. Add that, or remove this.")
    for pattern in _patterns(written) or [""]:
        if not _TOOL_PATTERN.fullmatch(pattern):
            raise place["tool"].error(f"{pattern!r} can match no tool. Write a name, a pattern like send_*, or a list.")
    name = f"{position} {written.name}" if written.name else position
    when = None if written.when is None else Expression(written.when, place["when"], "BOOL")
    meter = Meter(written, place) if isinstance(written, Limit) else None
    selector = Selector(written, project, place) if selects else None
    sql = SqlSelector(written, project) if written.sql else None
    return Rule(name, written, when, make_need(project, name, written, place), meter, selector, sql)


def make_need(project: Project, cause: str, written: Asking, place: Place) -> Need:
    def setting(key: str, otherwise: Any = None) -> Any:
        values = getattr(written, key), getattr(project.config.approvals, key), otherwise
        return next((value for value in values if value is not None), None)

    quorum, group, next_group = setting("quorum", 1), setting("approvers"), setting("escalate_to")
    members = _members(project, group, place["approvers"])
    # A rule that names its approvers is not handed to the default automatic one.
    auto = written.auto if written.approvers else setting("auto")
    if separated := setting("assurance") == "separated":
        if written.auto:
            raise place["auto"].error("`assurance: separated` needs a person who signs in. Remove one of the two.")
        auto = None
    if members is not None and len(members) + bool(auto) < quorum:
        raise place.error(f"{quorum} approvals are needed, and the group {group} has {len(members)} members. Add some.")
    expires = seconds(setting("expires", DEFAULT_EXPIRES), place["expires"])
    within = min(seconds(setting("within", DEFAULT_WITHIN), place["within"]), expires)
    if next_group and within >= expires:
        raise place.error("the request would expire before it escalates. Make `expires` longer than `within`.")
    return Need(
        cause,
        within,
        expires,
        quorum,
        group,
        members,
        next_group,
        _members(project, next_group, place["escalate_to"]),
        auto,
        separated,
        _confirmable(written, project.config.approvals, place),
    )


def _confirmable(written: Asking, usual: Asking, place: Place) -> Literal["never", "locally", "anywhere"]:
    """The nearest setting that speaks decides: the rule's own, and then `approvals`."""
    if written.confirm and _needs_others(written):
        raise place["confirm"].error("one's own word cannot meet a quorum or `assurance: separated`. Remove one.")
    for each in (written, usual):
        if each.confirm is not None:
            return "anywhere" if each.confirm else "never"
        if each.approvers or each.escalate_to or each.auto or _needs_others(each):
            return "never"
    return "locally"


def _needs_others(asking: Asking) -> bool:
    return (asking.quorum or 1) > 1 or asking.assurance == "separated"


def _members(project: Project, group: str | None, place: Place) -> tuple[str, ...] | None:
    groups = project.config.approvers
    if group is None or groups is None:
        return None
    if group not in groups:
        raise place.error(f"there is no group {group!r} under `approvers`. {suggest(group, groups)}")
    return tuple(dict.fromkeys(map(folded, groups[group])))


def _patterns(written: PolicyRule | Limit) -> list[str]:
    return ["*"] if written.tool is None else listed(written.tool)
