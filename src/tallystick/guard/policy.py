"""Decides on a call: deny beats ask beats allow, and a condition that cannot be evaluated never allows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

from tallystick.config import Asking, Limit, PolicyRule, Project
from tallystick.digest import digest
from tallystick.documents.settings import Place, seconds
from tallystick.errors import suggest
from tallystick.guard.conditions import Expression, Facts, Unevaluable
from tallystick.guard.limits import Meter, Usage
from tallystick.guard.records import Charge, Need

Outcome = Literal["allow", "ask", "deny"]

DEFAULT_WITHIN, DEFAULT_EXPIRES = 3600.0, 86400.0
_TOOL_PATTERN = re.compile(r"[\w*?\[\]!./-]+(?<!\.)", re.ASCII)


class Decision(msgspec.Struct):
    outcome: Outcome
    rule: str
    """The deciding rule; "default" or "untrusted" where no written one decided."""
    consulted: Sequence[str]
    reason: str = ""
    needs: list[Need] = []
    charges: list[Charge] = []
    repeatable: bool | None = None
    """What the matching rules say, where any does. False beats True."""


class _Rule(msgspec.Struct, frozen=True):
    name: str
    written: PolicyRule | Limit
    when: Expression | None
    need: Need
    meter: Meter | None

    def covers(self, server: str, tool: str) -> bool:
        # A slip of case must not switch off a rule that restricts, nor widen one that allows.
        fold = str if self.written.then == "allow" else folded
        on_server = self.written.server is None or fnmatchcase(fold(server), fold(self.written.server))
        return on_server and any(fnmatchcase(fold(tool), fold(pattern)) for pattern in _patterns(self.written))


class Policy:
    """Raises `InputError` for settings that cannot work."""

    def __init__(self, project: Project) -> None:
        config, place = project.config, project.place
        self.project = project
        self.duplicate_window = seconds(config.duplicate_window, place["duplicate_window"])
        self.retention = project.retention
        self.digest = digest(msgspec.to_builtins([config.policy, config.limits, config.approvers, config.approvals]))
        self._default_need = self._need("default", config.approvals, place["approvals"])
        self._rules = [
            self._rule(f"{key}[{index}]", written, place[key][index])
            for key in ("policy", "limits")
            for index, written in enumerate(getattr(config, key))
        ]
        self._by_tool: dict[tuple[str, str], tuple[list[_Rule], list[str]]] = {}

    def need(self, cause: str, *, auto: bool = False) -> Need:
        """For an approval that no written rule asks for."""
        need = self._default_need
        return msgspec.structs.replace(need, cause=cause, auto=need.auto if auto else None)

    def decide(
        self, facts: Facts, *, runs_unless_named: bool, usage: Usage, key: Callable[..., str], hosted: bool = False
    ) -> Decision:
        """`runs_unless_named` is for reads and undos. `key` makes the name under which a limit's usage is kept."""
        server, tool = facts.named["server"] or "", facts.named["tool"] or ""
        if (indexed := self._by_tool.get((server, tool))) is None:
            found = [rule for rule in self._rules if rule.covers(server, tool)]
            indexed = self._by_tool[server, tool] = found, [rule.name for rule in found]
        rules, names = indexed
        asking: list[tuple[_Rule, str]] = []
        allowing: list[_Rule] = []
        doubt: tuple[_Rule, str] | None = None
        charges: list[Charge] = []
        for rule in rules:
            then, reason = rule.written.then, rule.written.reason
            try:
                if rule.when and not rule.when.value(facts):
                    continue
                if rule.meter:
                    charge, excess = rule.meter.measure(facts, usage, key)
                    charges.append(charge)
                    if not excess:
                        continue
                    reason = reason or excess
            except Unevaluable as error:
                reason = f"The rule {rule.name}: {error}"
                if then == "allow":
                    doubt = doubt or (rule, reason)
                    continue
            if then == "deny":
                return Decision("deny", rule.name, names, reason or f"The rule {rule.name} forbids it")
            if then == "ask":
                asking.append((rule, reason or f"The rule {rule.name} asks for it"))
            else:
                allowing.append(rule)

        said = {getattr(rule.written, "repeatable", None) for rule in (*allowing, *(rule for rule, _ in asking))}
        repeatable = False if False in said else True if True in said else None

        def ask(name: str, reason: str) -> Decision:
            needs = [rule.need for rule, _ in asking] or [self.need(name, auto=doubt is None)]
            return Decision("ask", name, names, reason, needs, charges, repeatable)

        if asking:
            return ask(asking[0][0].name, "; ".join(reason for _, reason in asking))
        if (allowing or hosted) and not runs_unless_named and facts.named["trust"] == "untrusted":
            allowing = [rule for rule in allowing if getattr(rule.written, "even_if_untrusted", False)]
            if not allowing:
                return ask("untrusted", "Untrusted content has entered this conversation or job")
        if allowing or ((runs_unless_named or hosted) and not doubt):
            return Decision(
                "allow", allowing[0].name if allowing else "default", names, charges=charges, repeatable=repeatable
            )
        return ask(doubt[0].name, doubt[1]) if doubt else ask("default", "No rule allows this write")

    def _rule(self, position: str, written: PolicyRule | Limit, place: Place) -> _Rule:
        unused = [
            key for key in Asking.__struct_fields__ if written.then != "ask" and getattr(written, key) is not None
        ]
        if written.then != "allow" and getattr(written, "even_if_untrusted", None) is not None:
            unused.append("even_if_untrusted")
        for key in unused:
            raise place[key].error(f"this has no effect with `then: {written.then}`. Remove it, or change `then`.")
        for pattern in _patterns(written) or [""]:
            if not _TOOL_PATTERN.fullmatch(pattern):
                raise place["tool"].error(
                    f"{pattern!r} can match no tool. Write a name, a pattern like send_*, or a list."
                )
        name = f"{position} {written.name}" if written.name else position
        when = None if written.when is None else Expression(written.when, place["when"], "BOOL")
        meter = Meter(written, place) if isinstance(written, Limit) else None
        return _Rule(name, written, when, self._need(name, written, place), meter)

    def _need(self, cause: str, written: Asking, place: Place) -> Need:
        def setting(key: str, otherwise: Any = None) -> Any:
            values = getattr(written, key), getattr(self.project.config.approvals, key), otherwise
            return next((value for value in values if value is not None), None)

        quorum, group, next_group = setting("quorum", 1), setting("approvers"), setting("escalate_to")
        members = self._members(group, place["approvers"])
        # A rule that names its approvers is not handed to the default automatic one.
        auto = written.auto if written.approvers else setting("auto")
        if members is not None and len(members) + bool(auto) < quorum:
            raise place.error(
                f"{quorum} approvals are needed, and the group {group} has {len(members)} members. Add some."
            )
        expires = seconds(setting("expires", DEFAULT_EXPIRES), place["expires"])
        within = seconds(setting("within", min(DEFAULT_WITHIN, expires)), place["within"])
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
            self._members(next_group, place["escalate_to"]),
            auto,
        )

    def _members(self, group: str | None, place: Place) -> tuple[str, ...] | None:
        groups = self.project.config.approvers
        if group is None or groups is None:
            return None
        if group not in groups:
            raise place.error(f"there is no group {group!r} under `approvers`. {suggest(group, groups)}")
        return tuple(dict.fromkeys(map(folded, groups[group])))


def _patterns(written: PolicyRule | Limit) -> list[str]:
    return [written.tool] if isinstance(written.tool, str) else written.tool


def folded(name: str) -> str:
    """The form in which names are compared, so that a change of case or width is not another person."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
