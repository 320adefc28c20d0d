"""The last stage of a run: decides each rule, and works out the figures and the basis that a release would sign.

`conclude` goes through four steps:

1. Sealed cases are protected. While the run is unfinished they count as unscored, and they are taken out of any slice
   whose figures could give one away.
2. The cases are tallied by slice, which is the evidence.
3. Each rule is decided on its slice's evidence, with the judges' errors allowed for. Beside the suite's own rules
   stand the floors, the limit on unscored cases, and the declared results, which rest on something other than tallies.
4. The figures, the notes and the basis are worked out from the same evidence.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from tallystick.digest import digest, digest_bytes, digest_list
from tallystick.evals.candidates.endpoints import endpoints_of
from tallystick.evals.candidates.replies import ErrorKind
from tallystick.evals.datasets.slices import DEV, HOLDOUT, OVERALL
from tallystick.evals.gate import gate
from tallystick.evals.gate.basis import Basis, counts_of, tallied
from tallystick.evals.gate.evidence import Count, Evidence, Tally, by_slice, counted_in, tally_of, without_dev
from tallystick.evals.gate.figures import slice_figures
from tallystick.evals.gate.floors import breaches
from tallystick.evals.gate.kinds import SMALL_SLICES
from tallystick.evals.gate.measures import Measure, alike, by_measure, measured
from tallystick.evals.gate.rules import Bounded, cases_text, percent
from tallystick.evals.gate.stopping import EarlyStop
from tallystick.evals.gate.suppression import too_small
from tallystick.evals.judges.standing import Standing
from tallystick.evals.judges.summary import CalibrationState
from tallystick.evals.run.collection import Collected
from tallystick.evals.run.grading import Graded
from tallystick.evals.run.plan import Plan
from tallystick.evals.storage.catalogue import is_withheld, withholding_note
from tallystick.evals.storage.results import CaseResult, RuleResult, SliceResult, Trial
from tallystick.evals.suite import organisation
from tallystick.locales.reasons import Reason, note

WORST_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    rules: list[RuleResult]
    slices: dict[str, SliceResult]
    cases: Sequence[CaseResult]
    """All but the sealed ones."""
    worst: list[CaseResult]
    notes: tuple[str, ...]
    digest: str
    """Of the plan and of every trial's status."""
    basis: Basis


def conclude(
    plan: Plan,
    collected: Collected,
    graded: Graded,
    calibration: CalibrationState,
    standing: Standing,
    early: EarlyStop | None,
    *,
    goes_on: bool,
) -> Conclusion:
    """Marks the graded results in place: as withheld, as suppressed in a slice, or as part of the labelled sample.

    A run with sealed or judged cases is never packed, so there an outline is the whole result.
    """
    unsealed = [case for case in graded.outlines if not case.is_sealed]
    sealed = [case for case in graded.outlines if case.is_sealed]
    reported = unsealed if sealed else graded.cases

    # 1. Protect the sealed cases.
    unfinished = list(collected.unfinished)
    if goes_on and plan.seal:
        unfinished.append(_withhold(sealed, collected.waits_for))
    deciding = list(plan.gate.slices)
    suppressed: dict[str, int] = {}
    too_small_to_name: list[RuleResult] = []
    if sealed:
        short, too_small_to_name = _short_of_floors(plan, graded.outlines, sealed, standing)
        deciding += short
        gating = without_dev(sealed)
        suppressed = _suppress(gating, plan.min_slice, deciding, plan.gate.measures)

    # 2. Tally.
    calibration.mark_sample(unsealed)
    evidence = by_slice(graded.outlines)
    evidence.update(by_measure(alike(graded.checked), plan.gate.measures))

    # 3. Decide.
    declared = [
        *plan.declared,
        *_suppression_results(plan, deciding, suppressed),
        *_unnamed_results([each for each in too_small_to_name if each.slice in suppressed], plan.min_slice),
        *_gap_results(plan, graded.cases, standing),
        *organisation.judge_rules(plan.organisation, unsealed, calibration.calibrations),
        *unfinished,
        *collected.doubts,
    ]
    rules = [*_decide(plan, evidence, standing, early), *declared]
    for rule in rules:
        if rule.slice in plan.slices.faults and not evidence.get(rule.slice):
            rule.coded = Reason.of("fault_unused")
            rule.reason = str(rule.coded)

    # 4. Sum up.
    slices = slice_figures(plan, graded.checked, evidence, standing, early, graded.sizes, suppressed)
    run_digest = digest([plan.digests, _outcomes(graded.cases)])
    counted = [OVERALL, HOLDOUT, *plan.gate.slices, *(floor.slice for floor in plan.floors)]
    basis = Basis(
        rules=[(rule.slice, rule.name, rule.threshold) for rule in plan.gate.rules],
        alpha=plan.gate.alpha,
        max_unscored=plan.gate.max_unscored,
        gated=plan.gate.slices,
        standing=standing,
        declared=declared,
        artifact=collected.artifact,
        holdouts=plan.holdouts,
        sealed=counts_of(sealed, [*plan.gate.rules, *plan.floors], counted),
        commitment=digest([plan.seal.mark(run_digest), _outcomes(sealed)]) if plan.seal else None,
        replies=plan.seal.mark(_replies(sealed)) if plan.seal else None,
        endpoints=endpoints_of(plan),
        floors=[(rule.slice, rule.name, rule.threshold) for rule in plan.floors],
        reply_ages=collected.reply_ages,
        checks=plan.each_check,
        measures={rule.name: rule.measure for rule in plan.gate.rules if rule.measure},
        predictor=early.predictor if early else None,
    )
    worst = _worst(unsealed, rules)
    worst = list(dict.fromkeys([*worst, *_lowest(unsealed if sealed else graded.checked, plan, rules)]))
    return Conclusion(
        rules=rules,
        slices=slices,
        cases=reported,
        worst=[reported[index] for index in worst[:WORST_SHOWN]],
        notes=tuple(_notes(plan, rules, slices, suppressed)),
        digest=run_digest,
        basis=basis,
    )


def _withhold(sealed: list[CaseResult], kind: ErrorKind) -> RuleResult:
    """Resuming a run is free, so figures along the way would show the sealed cases' outcomes one by one."""
    for case in sealed:
        case.trials = [Trial("INFRA_ERROR", "withheld", kind) for _ in case.trials]
        if case.baseline:
            case.baseline = list(case.trials)
    reason = Reason.of("sealed_unfinished")
    return RuleResult.of(HOLDOUT, "unfinished", "INCONCLUSIVE", reason, 0)


def _short_of_floors(
    plan: Plan, cases: list[CaseResult], sealed: list[CaseResult], standing: Standing
) -> tuple[list[str], list[RuleResult]]:
    """Suppression must not hide a failing slice. Gives those that may be named, and the others' results."""
    sizes = by_slice(sealed)
    named = []
    unnamed = []
    for result in breaches(plan.floors, tallied(cases, plan.gate.measures), standing):
        if sizes[result.slice].valid_n >= plan.min_slice:
            named.append(result.slice)
        else:
            unnamed.append(result)
    return named, unnamed


def _unnamed_results(hidden: list[RuleResult], min_slice: int) -> Iterator[RuleResult]:
    """One result for all the suppressed slices that miss a floor. It tells neither which, how many, nor by how much."""
    if not hidden:
        return
    status = gate.verdict_of(hidden)
    reason = Reason.of("small_slice_missed" if status == "BLOCK" else "small_slice_open", least=min_slice)
    yield RuleResult.of(HOLDOUT, SMALL_SLICES, status, reason, 0)


def _suppress(sealed: list[CaseResult], min_slice: int, deciding: list[str], measures: list[Measure]) -> dict[str, int]:
    """Takes sealed cases out of the slices that would give one away, and gives how many each slice has lost.

    `deciding` are the slices that the verdict needs to see. A figure rests on the cases that were scored, and a
    comparison on those that both sides have scored, so each of those groups must be large enough. The same goes for
    each check and score that a rule reads.
    """
    groups = _groups([(case, tally_of(case)) for case in sealed])
    for measure in measures:
        groups += _groups([(case, tally) for case in sealed if (tally := measured(case, measure))])
    suppressed: dict[str, int] = {}
    for group in groups:
        hidden = too_small((case.slices for case in group), min_slice, deciding)
        if not hidden:
            continue
        evidence = by_slice(sealed)
        suppressed |= {name: evidence[name].size for name in hidden}
        for case in sealed:
            case.slices = tuple(name for name in case.slices if name not in hidden)
    return suppressed


def _groups(cases: list[tuple[CaseResult, Tally]]) -> list[list[CaseResult]]:
    """All the cases; those that the candidate has scored; those that the baseline has; and those that both have."""

    def has_result(side: Count | None) -> bool:
        return side is not None and side.missing < side.trials

    return [
        [case for case, _ in cases],
        [case for case, tally in cases if has_result(tally.own)],
        [case for case, tally in cases if has_result(tally.baseline)],
        [case for case, tally in cases if has_result(tally.own) and has_result(tally.baseline)],
    ]


def _suppression_results(plan: Plan, deciding: list[str], suppressed: Mapping[str, int]) -> Iterator[RuleResult]:
    for name in dict.fromkeys([*deciding, *(gap.against for gap in plan.gate.gaps.values())]):
        if (size := suppressed.get(name)) is not None:
            reason = Reason.of("too_few_sealed", cases=cases_text(size), least=plan.min_slice)
            yield RuleResult.of(name, "min_sealed", "INCONCLUSIVE", reason, plan.min_slice, size)


def _gap_results(plan: Plan, cases: Sequence[CaseResult], standing: Standing) -> Iterator[RuleResult]:
    if not plan.gaps:
        return
    from tallystick.evals.gate.contamination import gap_rule

    order = {case.id: index for index, case in enumerate(cases)}
    evidence = by_slice(cases if standing.is_waived else list(map(_without_judges, cases)))
    for name, (gap, references) in plan.gaps.items():
        public = sorted(evidence[name].cases, key=lambda case: order[case.id])
        fresh = sorted(evidence[gap.against].cases, key=lambda case: order[case.id])
        yield gap_rule(name, gap.limit, public, fresh, references, gap.chance, plan.gate.alpha)


def _decide(plan: Plan, evidence: dict[str, Evidence], standing: Standing, early: EarlyStop | None) -> list[RuleResult]:
    unscored = gate.unscored(plan.gate.slices, plan.gate.max_unscored, evidence)
    if early:
        breached = early.breaches()
        decided = [early.decide(rule) for rule in plan.gate.rules]
    else:
        breached = breaches(plan.floors, evidence, standing)
        decided = [standing.decide(rule, evidence.get(rule.source, Evidence())) for rule in plan.gate.rules]
    return [*decided, *breached, *unscored]


def _notes(
    plan: Plan, rules: list[RuleResult], slices: Mapping[str, SliceResult], suppressed: Mapping[str, int]
) -> Iterator[str]:
    overall = slices[OVERALL]
    if overall.abstained:
        yield note("note_abstained", trials=overall.abstained)
    bars = [rule.threshold for rule in plan.gate.rules if (rule.slice, rule.name) == (OVERALL, "pass_rate")]
    ruled = {*plan.gate.slices, *(rule.slice for rule in rules), DEV}
    for name, result in slices.items():
        if bars and name not in ruled and result.pass_rate is not None and result.pass_rate < bars[0]:
            yield note("note_below_the_bar", slice=name, rate=percent(result.pass_rate))
    if overall.truncated:
        yield note("note_truncated", replies=overall.truncated)
    if overall.baseline and overall.baseline.unscored:
        yield note("note_baseline_unscored", unscored=overall.baseline.unscored)
    if withheld := withholding_note(plan.datasets):
        yield withheld
    if suppressed:
        yield note("note_suppressed", slices=", ".join(suppressed))


def _worst(cases: list[CaseResult], rules: list[RuleResult]) -> list[int]:
    """The indexes of the cases behind the verdict, then of regressions, then of those that failed most often."""
    blocked = {rule.slice for rule in rules if rule.status == "BLOCK"}
    unscored_matter = not blocked and any(rule.rule == "max_unscored" and rule.status != "PASS" for rule in rules)

    blocking = {rule.rule.rpartition(".")[0] for rule in rules if rule.status == "BLOCK"}

    def badness(index: int) -> tuple[int, ...]:
        case = cases[index]
        tally = tally_of(case)
        is_decisive = tally.own.missing > 0 if unscored_matter else tally.own.failed > 0
        in_blocked = len(blocked.intersection(case.slices))
        breaks_rule = any(f"checks.{name}" in blocking for name in case.failed_checks)
        return DEV not in case.slices, is_decisive, breaks_rule, in_blocked, tally.regressed, tally.own.failed

    not_passed = (index for index, case in enumerate(cases) if not case.is_clear and not is_withheld(case))
    return heapq.nlargest(WORST_SHOWN, not_passed, key=badness)


def _lowest(cases: Sequence[CaseResult], plan: Plan, rules: list[RuleResult]) -> list[int]:
    """The indexes of the cases that do most to hold down a mean that has not passed. They need have failed no check."""
    unmet = {(each.slice, each.rule) for each in rules if each.status != "PASS"}
    for rule in (*plan.gate.rules, *plan.floors):
        measure = rule.measure
        if not (
            isinstance(rule, Bounded) and measure and measure.reads == "score" and (rule.slice, rule.name) in unmet
        ):
            continue
        scores = (
            (rule.scores(tally)[1], index)
            for index, case in enumerate(cases)
            if rule.slice in counted_in(case.slices) and not is_withheld(case) and (tally := measured(case, measure))
        )
        return [index for score, index in heapq.nsmallest(WORST_SHOWN, scores) if score < rule.bar]
    return []


def _replies(cases: list[CaseResult]) -> str:
    """The same for a run that only reuses another's replies and verdicts, in whatever order."""
    found = {case.digest: [(each.reply, each.status, *each.grades) for each in case.trials] for case in cases}
    return digest_bytes(msgspec.json.encode(found, order="deterministic"))


def _without_judges(case: CaseResult) -> CaseResult:
    trials = [Trial("abstained") if each.on_judges_word else each for each in case.trials]
    return msgspec.structs.replace(case, trials=trials)


def _outcomes(cases: Sequence[CaseResult]) -> str:
    return digest_list([case.digest, " ".join([trial.status for trial in case.trials])] for case in cases)
