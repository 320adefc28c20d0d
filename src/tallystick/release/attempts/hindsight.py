"""Says whether an attempt that passed would have met a rule of which it kept no note, such as one on a new slice.

Whoever runs until some group of cases looks good, and only then makes it a slice, has had a look with each run. Where
the attempt's cases are in this ledger, they are put in today's slices and the rule is decided on them. Otherwise its
line in the history has to do, and what that leaves open goes against the candidate.

Two kinds of attempt are no look, since leaving them out helps no candidate: one with too few cases to have passed, and
one with nothing against it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.gate.basis import Basis, tallied
from tallystick.evals.gate.evidence import Evidence, by_slice, counted_in
from tallystick.evals.gate.kinds import kind_of, parts_of
from tallystick.evals.gate.measures import RATIOS
from tallystick.evals.gate.rules import Bounded, MaxTail, PassRate
from tallystick.evals.storage.results import CaseResult, RunResult, Trial
from tallystick.release.attempts.alpha_spending import MOST_FAILURES_NAMED, mark_of, rules_in
from tallystick.release.entries import Tried


class StoredAttempt(NamedTuple):
    report: RunResult
    """With its cases."""
    basis: Basis


@dataclass(frozen=True)
class Hindsight:
    report: RunResult
    """Today's, like the basis."""
    basis: Basis
    cases: Sequence[CaseResult]
    """As they were before any pooling."""
    stored: Callable[[str], StoredAttempt | None]
    """Reads a run when it is needed, so that the cases of many are never held together."""

    def met(self, attempt: Tried, slice_name: str, name: str, threshold: float) -> bool | None:
        """None if the attempt was no look at the rule."""
        subject, _ = parts_of(name)
        if subject.startswith("scores."):
            if all(parts_of(each)[0] != subject for each in rules_in(attempt)):
                return None  # It showed no such score.
            if name not in self.basis.measures:
                return False  # The score has been renamed since.
        rule = self.basis.rule(slice_name, name, threshold)
        if not isinstance(rule, Bounded) or not attempt.rules or _is_too_few(attempt.scored, rule):
            return None
        stored = self.stored(attempt.run)
        if stored and self._shows_whole_slice(stored, slice_name):
            return self._by_its_cases(stored, rule)
        return self._by_its_line(attempt, rule)

    def _shows_whole_slice(self, stored: StoredAttempt, slice_name: str) -> bool:
        has_stopped_early = any(each.skipped for each in stored.report.slices.values())
        return not (has_stopped_early or (stored.basis.holdouts and self._may_have_sealed(slice_name)))

    def _may_have_sealed(self, slice_name: str) -> bool:
        return slice_name in self.basis.sealed or bool(self.report.slices[slice_name].suppressed)

    def _by_its_cases(self, stored: StoredAttempt, rule: Bounded) -> bool | None:
        # By id too, or to edit the cases that failed would take them out of the slice.
        today = {key: case.slices for case in self.cases for key in (case.id, case.digest)}
        cases = [
            msgspec.structs.replace(case, slices=today.get(case.digest) or today.get(case.id) or case.slices)
            for case in stored.report.cases
        ]
        evidence = tallied(cases, [rule.measure] if rule.measure else []).get(rule.source, Evidence())
        _, best = rule.views(evidence)
        if _is_too_few(evidence.size, rule) or all(score >= rule.faultless for score in best):
            return None
        result = stored.basis.standing.decide(rule, evidence)
        return None if result.judge == "uncalibrated" else result.status == "PASS"

    def _by_its_line(self, attempt: Tried, rule: Bounded) -> bool | None:
        if isinstance(rule, MaxTail):
            highest = attempt.highest.get(rule.quantity, 0)
            return None if highest is not None and highest <= rule.threshold else False
        measure = rule.measure
        is_rate = type(rule) is PassRate and rule.k == 1
        is_always_shown = is_rate or (measure is not None and measure.reads in (*RATIOS, "score"))
        if not is_always_shown and rule.name not in rules_in(attempt):
            return None  # Such as a drop, when it had no baseline.
        if not kind_of(rule.name).only_failures_count or (attempt.failures and self._may_have_sealed(rule.slice)):
            return False
        named = set(attempt.failed_by_check.get(measure.check, ()) if measure else attempt.failed)
        unnamed = attempt.open_failures - len(named) if len(named) == MOST_FAILURES_NAMED else 0
        members = [case for case in self.cases if rule.slice in counted_in(case.slices)]
        is_same_dataset = self.report.digests["dataset"].endswith(attempt.dataset)
        if not is_same_dataset:
            # A case that failed and has been edited since may have been one of these.
            unnamed += len(named.difference(map(mark_of, self.cases)))
        if not unnamed and named.isdisjoint(map(mark_of, members)):
            return None
        if not (is_rate and is_same_dataset and self._is_plain(rule.slice)):
            return False
        return _clears(rule, members, named, unnamed + self._unscored_in(attempt))

    def _is_plain(self, slice_name: str) -> bool:
        """Whether its cases are all here, and a count of their failures is all that its rate rests on."""
        figures = self.report.slices[slice_name]
        judges = [figures.judge, *(each.judge for each in figures.checks.values())]
        return not figures.skipped and all(each in (None, "waived") for each in judges)

    def _unscored_in(self, attempt: Tried) -> int:
        """Of an attempt on today's cases."""
        overall = self.report.slices[OVERALL]
        tries = overall.scored_trials + overall.measured + overall.infra_errors + overall.abstained
        return abs(tries + overall.skipped * self.report.repeats - attempt.scored)


def _is_too_few(cases: float, rule: Bounded) -> bool:
    return cases < (rule.least_cases() or 0)


def _clears(rule: Bounded, members: Sequence[CaseResult], failed: set[str], unknown: int) -> bool:
    """With the `failed` cases failing every try, and `unknown` more of them failing too."""
    if measure := rule.measure:
        members = [case for case in members if any(measure.check in (each.checks or ()) for each in case.trials)]
    others = [mark for case in members if (mark := mark_of(case)) not in failed]
    failed = failed.union(others[:unknown])
    cases = [
        msgspec.structs.replace(case, trials=[Trial("failed" if mark_of(case) in failed else "passed")])
        for case in members
    ]
    return rule.status(rule.views(by_slice(cases)[rule.slice])) == "PASS"
