"""The figures of each check and each score in a slice.

Sealed cases count only in what a rule reads. Those groups have been screened for their size, and no others have.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tallystick.evals.checks.kind import Declaration
from tallystick.evals.gate.evidence import Evidence, Tally, counted_in, known_share
from tallystick.evals.gate.measure_rules import DEFAULT_RANGE, outcome_of, score_of
from tallystick.evals.gate.measures import Measure, by_measure
from tallystick.evals.gate.rules import MinMean, PassRate
from tallystick.evals.judges.standing import Standing
from tallystick.evals.storage.results import CaseResult, CheckFigures, CriterionFigures, ScoreFigures, SliceResult
from tallystick.stats import bounds, sequential

MOST_SCORES_SHOWN = 100
"""Of one check. A function that makes up a name for each case would otherwise fill the report."""

Groups = Callable[[], Iterable[tuple[CaseResult, int]]]
"""Gives the cases as `measures.alike` does, anew each time."""


@dataclass
class _Seen:
    """What the open cases show of one check, apart from its tallies."""

    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each score."""
    facts: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    criteria: dict[str, Counter[tuple[str, str | float]]] = field(default_factory=lambda: defaultdict(Counter))


def add_figures(
    slices: Mapping[str, SliceResult],
    groups: Groups,
    declarations: Mapping[str, Declaration],
    ruled: Sequence[Measure],
    evidence: Mapping[str, Evidence],
    standing: Standing,
) -> None:
    """Fills in `checks` and `scores`. `evidence` is that of the `ruled` measures."""

    def open_groups() -> Iterable[tuple[CaseResult, int]]:
        return ((case, number) for case, number in groups() if not case.is_sealed)

    seen = _survey(open_groups())
    measures: dict[str, Measure] = {}
    unbounded = set()
    for check, declared in declarations.items():
        outcome = outcome_of(check, declared)
        measures[outcome.name] = outcome
        for key in dict.fromkeys([*declared.ranges, *seen[check].limits]):
            measure = score_of(check, key, declared)
            least, greatest = seen[check].limits.get(key, DEFAULT_RANGE)
            if declared.range_of(key) is None and (least < measure.low or greatest > measure.high):
                measure = msgspec.structs.replace(measure, low=min(least, 0), high=max(greatest, 1))
                unbounded.add(measure.name)
            measures[measure.name] = measure
    shown = {each.name: each for each in ruled if each.reads in ("outcome", "score") and each.name not in unbounded}
    tallied = {**by_measure(open_groups(), [each for each in measures.values() if each.name not in shown]), **evidence}
    for name, result in slices.items():
        for measure in (measures | shown).values():
            if (own := tallied.get(measure.within(name))) is None:
                continue
            if measure.reads == "score":
                found = _score_figures(measure, name, own, standing, is_partial=bool(result.skipped))
                if measure.name in unbounded:
                    found = msgspec.structs.replace(found, lower=None, upper=None, range=None)
                result.scores[measure.name.removeprefix("scores.")] = found
                continue
            figures = _check_figures(measure, name, own, standing, is_partial=bool(result.skipped))
            figures.criteria = _criteria(seen[measure.check].criteria[name])
            summarise = declarations[measure.check].summarise
            if summarise and (facts := seen[measure.check].facts[name]):
                figures = msgspec.structs.replace(figures, **summarise(facts))
            result.checks[measure.check] = figures


def _survey(groups: Iterable[tuple[CaseResult, int]]) -> dict[str, _Seen]:
    found: dict[str, _Seen] = defaultdict(_Seen)
    for case, number in groups:
        for trial in (*case.trials, *(case.baseline or ())):
            for check, result in (trial.checks or {}).items():
                if result.score is not None:
                    _widen(found[check].limits, "", result.score)
                for key, value in (result.scores or {}).items():
                    _widen(found[check].limits, key, value)
        # Each case weighs one, however many tries and copies it has.
        weight: Any = number if len(case.trials) == 1 else number / len(case.trials)
        for trial in case.trials:
            for check, result in (trial.checks or {}).items():
                if not (result.facts or result.criteria):
                    continue
                for name in counted_in(case.slices):
                    if result.status in ("passed", "failed"):
                        for row in result.facts:
                            found[check].facts[name][row] += weight
                    for verdict in (result.criteria or {}).items():
                        found[check].criteria[name][verdict] += number
    return found


def _widen(limits: dict[str, tuple[float, float]], key: str, value: float | None) -> None:
    if key not in limits and len(limits) >= MOST_SCORES_SHOWN:
        return
    least, greatest = limits.setdefault(key, DEFAULT_RANGE)
    if value is not None and not least <= value <= greatest:
        limits[key] = min(least, value), max(greatest, value)


def _check_figures(
    measure: Measure, name: str, evidence: Evidence, standing: Standing, *, is_partial: bool
) -> CheckFigures:
    rule = PassRate(name, "pass_rate", 0, measure=measure)
    share, lower, judge = _estimate(rule, evidence, standing, is_partial=is_partial)
    return CheckFigures(
        scored=evidence.total(lambda tally: tally.own.scored),
        passed=evidence.total(lambda tally: tally.own.passed),
        pass_rate=share,
        lower=None if lower is None else round(lower, 6),
        baseline=evidence.mean(_baseline_share),
        judge=judge,
    )


def _score_figures(
    measure: Measure, name: str, evidence: Evidence, standing: Standing, *, is_partial: bool
) -> ScoreFigures:
    def value(share: float | None, digits: int = 9) -> float | None:
        return None if share is None else round(measure.value_of(share), digits)

    rule = MinMean(name, "min_mean", measure.value_of(0), measure=measure)
    share, lower, judge = _estimate(rule, evidence, standing, is_partial=is_partial)
    bound = value(lower, 6)
    return ScoreFigures(
        scored=evidence.valid_n,
        mean=value(share),
        lower=None if measure.is_reversed else bound,
        range=(measure.low, measure.high),
        upper=bound if measure.is_reversed else None,
        unscored=evidence.size - evidence.valid_n,
        baseline=value(evidence.mean(_baseline_share)),
        judge=judge,
    )


def _estimate(
    rule: PassRate, evidence: Evidence, standing: Standing, *, is_partial: bool
) -> tuple[float | None, float | None, str | None]:
    """The mean share, its lower bound, and why a judge that it rests on is believed."""
    share = evidence.mean(lambda tally: known_share(tally.own))
    if share is None:
        return None, None, None
    rests_on_judge = standing.rests_on_judge(rule, evidence)
    if rests_on_judge and not standing.is_waived:
        found = standing.estimate(rule, evidence)
        return share if found.value is None else found.value, None if is_partial else found.lower, found.basis
    worst = evidence.sample(lambda tally: tally.own.at_worst)
    lower = sequential.lower_bound(worst, bounds.ALPHA) if is_partial else bounds.lower_bound(worst)
    return share, lower, "waived" if rests_on_judge else None


def _baseline_share(tally: Tally) -> float | None:
    return known_share(tally.baseline)


def _criteria(verdicts: Counter[tuple[str, str | float]]) -> dict[str, CriterionFigures] | None:
    given: dict[str, Counter[str | float]] = defaultdict(Counter)
    for (criterion, verdict), trials in verdicts.items():
        given[criterion][verdict] = trials
    found = {}
    for criterion, own in given.items():
        grades = {grade: trials for grade, trials in own.items() if not isinstance(grade, str)}
        if grades:
            found[criterion] = CriterionFigures(sum(grades.values()), mean=bounds.mean(grades))
        elif scored := own["pass"] + own["fail"]:
            found[criterion] = CriterionFigures(scored, own["pass"], own["pass"] / scored)
        else:
            found[criterion] = CriterionFigures(0)
    return found or None
