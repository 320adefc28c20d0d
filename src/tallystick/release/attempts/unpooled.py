"""What attempts mean for a signing when their replies cannot be pooled, as when they ran in another checkout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.evidence import without_dev
from tallystick.evals.gate.kinds import parts_of
from tallystick.evals.gate.measures import Measure
from tallystick.evals.storage.results import CaseResult, RuleResult, RunResult
from tallystick.locales.reasons import Reason
from tallystick.release.attempts.alpha_spending import mark_of
from tallystick.release.entries import Tried


def read_otherwise(own: Tried, attempt: Tried) -> str:
    """Why the attempt was of other files, or blank. If it read more or fewer, that cannot be told, and it counts."""
    if own.inputs and attempt.inputs and own.inputs[0] == attempt.inputs[0] and own.inputs != attempt.inputs:
        return "The files that it read have changed since."
    return ""


def why_not_counted(attempt: Tried, report: RunResult, basis: Basis) -> str:
    """Empty if all that told against the candidate there is put to it here too."""
    gating = set(map(mark_of, without_dev(report.cases)))
    are_all_here = len(attempt.failed) == attempt.open_failures and gating.issuperset(attempt.failed)
    if not (are_all_here or report.digests["dataset"].endswith(attempt.dataset)):
        return "Some of its cases do not gate this run."
    written = {(name, rule) for name, rule, _ in (*basis.rules, *basis.floors)}
    if any(each.status == "BLOCK" and (each.slice, each.rule) not in written for each in attempt.rules):
        return "A rule that blocked it is not in this gate."
    return ""


def results_against(attempts: Sequence[Tried], cases: Sequence[CaseResult], basis: Basis) -> Iterator[RuleResult]:
    """As results of today's rules, so that a waiver of the rule covers them and the evidence shows them."""
    advice = Reason.of("void_the_attempt")
    for name, rule, threshold in (*basis.rules, *basis.floors):
        blocked = [
            attempt.run
            for attempt in attempts
            if any((each.slice, each.rule, each.status) == (name, rule, "BLOCK") for each in attempt.rules)
        ]
        if blocked:
            reason = Reason.of("blocked_another_attempt", runs=_some(blocked))
            yield RuleResult.of(name, rule, "BLOCK", reason + advice, threshold)
        elif parts_of(rule)[1] == "max_failures":
            own = [case for case in without_dev(cases) if name in case.slices]
            runs, failed = _failures_with(attempts, own, basis.measures.get(rule))
            if runs and failed > threshold:
                reason = Reason.of("failures_with_attempts", runs=_some(runs), failed=failed, limit=threshold)
                yield RuleResult.of(name, rule, "BLOCK", reason + advice, threshold, failed)


def _failures_with(
    attempts: Sequence[Tried], cases: Sequence[CaseResult], measure: Measure | None
) -> tuple[list[str], int]:
    """The attempts that had failures, and how many of the cases failed there or here: at all, or in the one check."""
    if measure is None:
        there = {each.run: each.failed for each in attempts}
        marks = {mark_of(case) for case in cases if case.status == "failed"}
    else:
        there = {each.run: each.failed_by_check.get(measure.check, []) for each in attempts}
        marks = {mark_of(case) for case in cases if measure.check in case.failed_checks}
    marks.update(*there.values())
    failed = {case.copy_of or case.id for case in cases if mark_of(case) in marks}
    return [run for run, own in there.items() if own], len(failed)


def _some(runs: list[str]) -> Reason | str:
    some = ", ".join(runs[:3])
    return Reason.of("and_more", some=some, more=len(runs) - 3) if len(runs) > 3 else some
