"""Decides on a call: deny beats ask beats allow, and a condition that cannot be evaluated never allows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from tallystick.config import Project
from tallystick.digest import digest
from tallystick.documents.settings import seconds
from tallystick.guard.actions.records import Charge, Need
from tallystick.guard.commands.matching import Subject, is_whole
from tallystick.guard.commands.parts import MAYBE, NO, YES
from tallystick.guard.policy.conditions import Facts, Unevaluable
from tallystick.guard.policy.limits import Usage
from tallystick.guard.policy.rules import Rule, ToolRules, make_need, make_rule
from tallystick.locales.reasons import Reason, joined

if TYPE_CHECKING:
    from tallystick.guard.commands.protection import Protection
    from tallystick.guard.protect.holds import SetHold

Outcome = Literal["allow", "ask", "deny"]

PROTECTION = "self-protection"
OBSERVED = "rule_observed"
"""The event that records an `Observation`."""
EMPTY = "the file is empty, so no guarded tool runs. Restore it, or write `policy: []` to have no rules."
_PROTECTION_SECONDS = 1.0


class Observation(msgspec.Struct, frozen=True):
    """What a rule that only observes would have done with a call."""

    rule: str
    would: Outcome
    reason: Reason | str = ""


class Decision(msgspec.Struct):
    outcome: Outcome
    rule: str
    """The deciding rule; "default", "untrusted" or "self-protection" where no written one decided."""
    consulted: Sequence[str]
    reason: Reason | str = ""
    needs: list[Need] = []
    charges: list[Charge] = []
    repeatable: bool | None = None
    """What the matching rules say, where any does. False beats True."""
    observed: list[Observation] = []
    """They are recorded, and have no part in the rest of the decision."""


class _Matches:
    """One call, and what the rules have said of it so far."""

    def __init__(self, subject: Subject, facts: Facts, usage: Usage, key: Callable[..., str]) -> None:
        self.subject = subject
        self.facts = facts
        self.usage = usage
        self.key = key
        self.asking: list[tuple[Need, Reason]] = []
        self.allowed: list[tuple[Rule, set[int] | None]] = []
        """Each rule with the parts that it allows; None for the whole call."""
        self.doubt: tuple[str, Reason] | None = None
        self.charges: list[Charge] = []
        self.repeatable: list[bool] = []

    def allowing(self, *, untrusted: bool = False) -> str | None:
        """The first of the rules that between them allow every part of the call, if they do."""
        allowed = self.allowed
        if untrusted:
            allowed = [each for each in allowed if getattr(each[0].written, "even_if_untrusted", None)]
        for rule, parts in allowed:
            if parts is None:
                return rule.name
        covered = {part for _, parts in allowed for part in parts or ()}
        return (
            next(rule.name for rule, parts in allowed if parts) if covered and is_whole(self.subject, covered) else None
        )


class Policy:
    """Raises `InputError` for settings that cannot work."""

    def __init__(self, project: Project) -> None:
        config, place = project.config, project.place
        self.project = project
        self.duplicate_window = seconds(config.duplicate_window, place["duplicate_window"])
        self.retention = project.retention
        self.surfaces = project.organisation[0].surfaces
        """Those that the organisation has adopted. None where it allows all."""
        written = [config.policy, config.limits, config.approvers, config.approvals]
        self.digest = digest(msgspec.to_builtins([*written, config.protect] if config.protect else written))
        self.rules_digest = digest(msgspec.to_builtins([config.policy, config.limits, config.approvals]))
        """Once it differs from a request's, that stands only if `terms_of` its needs is the same."""
        self._default_need = make_need(project, "default", config.approvals, place["approvals"])
        self.rules = [
            make_rule(project, position, written, at)
            for key in ("policy", "limits")
            for position, written, at in project.written_rules(key)
        ]
        self.wordings = [rule.meter.wording for rule in self.rules if rule.meter]
        """Of the limits."""
        self._by_tool: dict[tuple[object, ...], ToolRules] = {}
        self._protecting: tuple[Protection, float] | None = None

    def need(self, cause: str, *, auto: bool = False) -> Need:
        """For an approval that no written rule asks for."""
        need = self._default_need
        return msgspec.structs.replace(need, cause=cause, auto=need.auto if auto else None)

    def terms_of(self, needs: Iterable[Need]) -> str:
        """A digest of why a call is asked about, and of who must answer by when.

        It leaves out where a rule stands in the file, how its condition is written, and who is in each group. Those can
        change while a request waits, and the same people would be asked the same thing.
        """
        rules = {rule.name: (bool(rule.meter), rule.written.name, rule.written.reason) for rule in self.rules}
        terms = set()
        for need in needs:
            asked = msgspec.structs.replace(need, cause="", members=None, next_members=None)
            terms.add(digest(msgspec.to_builtins([rules.get(need.cause, need.cause), asked])))
        return digest(sorted(terms))

    def decide(
        self,
        facts: Facts,
        *,
        runs_unless_named: bool,
        usage: Usage,
        key: Callable[..., str],
        hosted: bool = False,
    ) -> Decision:
        """`runs_unless_named` is for reads and undos. `key` makes the name under which a limit's usage is kept.

        A `hosted` call has a host with permissions of its own, to which it is left if no rule matches.
        """
        if self.project.is_empty:
            raise self.project.place.error(EMPTY)
        rules = self._rules_for(facts)
        subject = Subject(facts, self.project, facts.named.get("effect") or ("read" if runs_unless_named else "write"))
        matches = _Matches(subject, facts, usage, key)
        decision = self._enforce(rules, matches, runs_unless_named=runs_unless_named, hosted=hosted)
        # Afterwards, since the work on a call is bounded: a slow observer must not turn a denial into a doubt.
        for rule in rules.observing:
            self._observe(rule, decision, _Matches(subject, facts, usage, key))
        return decision

    def _observe(self, rule: Rule, decision: Decision, alone: _Matches) -> None:
        """Tries the rule by itself. An observing limit must still count, or it would never find anything."""
        if refusal := self._apply(rule, alone):
            decision.observed.append(Observation(rule.name, "deny", refusal))
        elif alone.asking:
            decision.observed.append(Observation(rule.name, "ask", alone.asking[0][1]))
        elif alone.allowed:
            decision.observed.append(Observation(rule.name, "allow"))
        decision.charges += alone.charges

    def _enforce(self, rules: ToolRules, matches: _Matches, *, runs_unless_named: bool, hosted: bool) -> Decision:
        """The decision of the rules that are in force."""
        names = rules.names
        subject = matches.subject
        if subject.effects.parts or subject.effects.unread:
            verdict, what = self._protection().judge(subject.effects, subject.cwd, subject.budget)
            if verdict == YES:
                return Decision("deny", PROTECTION, [PROTECTION], Reason.of("protected", what=what))
            if verdict == MAYBE:
                matches.asking.append((self.need(PROTECTION), Reason.of("maybe_protected", what=what)))
        for rule in rules.that_may_apply(matches.facts):
            if refusal := self._apply(rule, matches):
                return Decision("deny", rule.name, names, refusal)
        observed: list[Observation] = []
        for hold in self._set_holds(matches) if hosted else ():
            names = [*names, hold.rule]
            if hold.mode == "deny":
                return Decision("deny", hold.rule, names, hold.reason)
            if hold.mode == "ask":
                matches.asking.append((self.need(hold.rule), hold.reason))
            else:
                observed.append(Observation(hold.rule, "ask", hold.reason))

        def decided(outcome: Outcome, name: str, reason: Reason | str = "") -> Decision:
            needs = [need for need, _ in matches.asking]
            if outcome == "ask" and not needs:
                needs = [self.need(name, auto=matches.doubt is None)]
            repeatable = all(matches.repeatable) if matches.repeatable else None
            return Decision(outcome, name, names, reason, needs, matches.charges, repeatable, observed)

        if matches.asking:
            reasons = joined("clauses", (reason for _, reason in matches.asking))
            return decided("ask", matches.asking[0][0].cause, reasons)
        allowing = matches.allowing()
        if (allowing or hosted) and not runs_unless_named and matches.facts.named["trust"] == "untrusted":
            allowing = matches.allowing(untrusted=True)
            if not allowing:
                return decided("ask", "untrusted", Reason.of("untrusted"))
        if allowing or ((runs_unless_named or hosted) and not matches.doubt):
            return decided("allow", allowing or "default")
        return decided("ask", *matches.doubt or ("default", Reason.of("no_rule")))

    def _set_holds(self, matches: _Matches) -> list[SetHold]:
        """What the built-in rule sets say. They are loaded only for a call that runs a command or removes something."""
        effects = matches.subject.effects
        if not effects.has_command and not any(touch.deep for part in effects.parts for touch in part.touches):
            return []
        from tallystick.guard.protect.holds import holds

        allowed = [(rule.written, parts) for rule, parts in matches.allowed if parts]
        return holds(self.project, matches.subject, allowed)

    def _rules_for(self, facts: Facts) -> ToolRules:
        server = facts.named["server"] or ""
        tool = facts.named["tool"] or ""
        declared = facts.declared
        known_as = server, tool, declared.schema_digest, declared.formerly
        if (rules := self._by_tool.get(known_as)) is None:
            fitted = (rule.for_tool(server, tool, declared) for rule in self.rules)
            rules = self._by_tool[known_as] = ToolRules([rule for rule in fitted if rule])
        return rules

    def why_unreadable(self, path: str, facts: Facts) -> str | None:
        """For a file that is read with no tool call, which nobody can be asked about. Only path rules have a say."""
        as_a_read = Facts({"file_path": path}, [], tool="Read", server="", cwd=facts.named["cwd"])
        subject = Subject(as_a_read, self.project, "read")
        verdict, what = self._protection().judge(subject.effects, subject.cwd, subject.budget)
        if verdict != NO:
            return f"{Reason.of('protected', what=what)}."
        for rule in self.rules:
            if rule.selector and rule.restricts_paths(facts) and rule.selector.catches(subject)[0] != NO:
                return f"The rule {rule.name} restricts this file, so it cannot be read as a resource."
        return None

    def rule_lost_in_renaming(self, old: str, new: str, tools: Iterable[str]) -> Rule | None:
        """A rule or limit that restricts one of a server's tools under its old name, and not under the new."""
        names = list(tools)
        for rule in self.rules:
            is_lost = any(rule.covers(old, tool) and not rule.covers(new, tool) for tool in names)
            if is_lost and rule.restricts and not rule.observes:
                return rule
        return None

    def _apply(self, rule: Rule, matches: _Matches) -> Reason | None:
        """Notes what the rule says of the call. Gives the reason if it denies."""
        then = rule.written.then
        facts = matches.facts
        subject = matches.subject
        repeatable = getattr(rule.written, "repeatable", None)
        verdict = YES
        detail = ""
        parts = None
        if rule.selector and then != "allow":
            verdict, detail = rule.selector.catches(subject)
        elif rule.selector and not (parts := rule.selector.allowed(subject)):
            # That a command must not be repeated holds however it is spelled, unlike leave to run it.
            verdict = rule.selector.catches(subject)[0] if repeatable is False else NO
        elif rule.sql:
            verdict, detail = rule.sql.verdict(facts)
            if then == "allow" and verdict == MAYBE:
                # A tool that is declared a read runs unless a rule objects, and this call of it may be none.
                if facts.named.get("effect") == "read":
                    doubt = Reason.of("rule_may_apply", rule=rule.name, detail=detail)
                    matches.doubt = matches.doubt or (rule.name, doubt)
                return None
            if then == "allow" and verdict == YES and repeatable is None and rule.sql.is_read(facts):
                repeatable = True  # The same SELECT again is no duplicate write, and one that fails leaves no doubt.
        if verdict == NO:
            return None

        reason = None
        try:
            if rule.misfit:
                raise Unevaluable(rule.misfit)
            if rule.when and not rule.when.value(facts):
                return None
            if rule.meter:
                charge, excess = rule.meter.measure(facts, matches.usage, matches.key, self.wordings)
                matches.charges.append(charge)
                if not excess:
                    return None
                if not rule.written.reason:
                    reason = excess
        except Unevaluable as error:
            reason = Reason.of("rule_unevaluable", rule=rule.name, error=str(error))
            if then == "allow":
                matches.doubt = matches.doubt or (rule.name, reason)
                if repeatable is False:
                    matches.repeatable.append(False)
                return None

        if repeatable is False or (repeatable and (rule.selector is None or rule.selector.is_all(subject))):
            matches.repeatable.append(repeatable)
        if then == "allow":
            matches.allowed.append((rule, parts))
        elif verdict == MAYBE:
            need = rule.need if then == "ask" else self.need(rule.name)
            matches.asking.append((need, Reason.of("rule_may_apply", rule=rule.name, detail=detail)))
        elif then == "ask":
            matches.asking.append((rule.need, reason or _why_asked(rule, detail)))
        else:
            return reason or _why_denied(rule, detail)
        return None

    def _protection(self) -> Protection:
        from tallystick.guard.commands.protection import Protection

        if self._protecting is None or time.monotonic() > self._protecting[1]:
            self._protecting = Protection(self.project), time.monotonic() + _PROTECTION_SECONDS
        return self._protecting[0]


def _why_asked(rule: Rule, detail: str) -> Reason:
    if rule.written.reason:
        return Reason.of("asks_in_own_words", asking_rule=rule.name, words=rule.written.reason)
    if detail:
        return Reason.of("rule_asks_for", rule=rule.name, detail=detail)
    return Reason.of("rule_asks", rule=rule.name)


def _why_denied(rule: Rule, detail: str) -> Reason:
    if rule.written.reason:
        return Reason.of("denies_in_own_words", denying_rule=rule.name, words=rule.written.reason)
    if detail:
        return Reason.of("rule_forbids_part", rule=rule.name, detail=detail)
    return Reason.of("rule_forbids", rule=rule.name)
