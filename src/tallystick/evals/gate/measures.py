"""Reads one check, or one score, of every case, and tallies it in the form that the rules take.

A reader turns one trial's result into what it earned, what it lost and what is not known. For a pass or a fail that is
one whole trial. A score splits its trial by where it lies in its range. Summed over a case's tries and copies these are
a `Count` like any other, so the bounds, early stopping and signed evidence need know nothing of scores.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import msgspec

from tallystick.evals.datasets.normalise import label
from tallystick.evals.gate.evidence import (
    Count,
    Evidence,
    Judged,
    Tally,
    as_one_case,
    by_shared_slices,
    counted_in,
    tally_of,
)
from tallystick.evals.storage.results import CaseResult, CheckResult, FactRows, Trial

POINTS = 10**9
"""What one trial of a score is worth. Whole numbers add up exactly, and in any order."""
SEALED_STEPS = 100
"""A sealed case's score is kept only to a hundredth of its range, since its exact value could tell which case it is."""
MOST_TALLIES = 50_000
COARSE_STEPS = 1000
"""Past `MOST_TALLIES` different ones, scores are kept to a thousandth of their range, to save memory."""
_AT_ONCE = 5000
WHOLE_CASE = 2 * 720_720
"""What a case weighs at most in a precision, a recall or an F1. Half of it divides evenly among up to 16 tries."""
RATIOS = ("precision", "recall", "f1")

EARNED = Count(1, 0)
LOST = Count(0, 1)
UNKNOWN = Count(0, 0, 1)


class Measure(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a rule or a figure reads of each trial."""

    name: str
    """Such as `checks.no_pii` or `scores.retrieval.recall`."""
    check: str
    reads: str = "outcome"
    """One of `READERS`."""
    key: str = ""
    """Which of the check's scores. Blank for its own. For one of `RATIOS`, the class or the field."""
    low: float = 0.0
    high: float = 1.0
    is_reversed: bool = False
    """Less is better."""
    judges: tuple[str, ...] = ()
    """The versions of the judges that the check asks."""
    ignores_case: bool = False
    """In `key`."""

    def within(self, slice_name: str) -> str:
        """The key of its evidence in that slice, beside the slices' own."""
        if self.reads in RATIOS:
            return f"{slice_name}\t{self.name}\t{self.reads}"
        return f"{slice_name}\t{self.name}{' reversed' if self.is_reversed else ''}"

    def is_key(self, name: str | None) -> bool:
        if name is None or not self.ignores_case:
            return name == self.key
        return label(name) == label(self.key)

    def share_of(self, value: float) -> float:
        """From 0 at the worse end of the range to 1 at the better."""
        gained = self.high - value if self.is_reversed else value - self.low
        return gained / (self.high - self.low)

    def value_of(self, share: float) -> float:
        gained = share * (self.high - self.low)
        return self.high - gained if self.is_reversed else self.low + gained


def _outcome(_: Measure, result: CheckResult) -> Count:
    return {"passed": EARNED, "failed": LOST}.get(result.status, UNKNOWN)


def _score(measure: Measure, result: CheckResult) -> Count:
    value = result.score_of(measure.key)
    if value is not None and measure.low <= value <= measure.high:
        earned = round(measure.share_of(value) * POINTS)
        return Count(earned, POINTS - earned)
    # A crash, or a reply that is cut off or cannot be read, is the candidate's doing, and must not lift its mean.
    if result.status == "failed" and result.score is None and not result.scores:
        return Count(0, POINTS)
    return Count(0, 0, POINTS)


def _ratio(measure: Measure, result: CheckResult) -> Count | None:
    """The facts are rows of what was expected and what was predicted."""
    rows = {(measure.is_key(expected), measure.is_key(predicted)) for expected, predicted in result.facts}
    is_missed = (True, False) in rows
    is_false = (False, True) in rows
    if result.status not in ("passed", "failed"):
        # Any reply might have named the class, but only a case that expects it can miss it.
        is_beside_the_point = measure.reads == "recall" and bool(rows) and not is_missed
        return None if is_beside_the_point else Count(0, 0, WHOLE_CASE)
    if (True, True) in rows:
        return Count(WHOLE_CASE, 0)
    halves = {"precision": 2 * is_false, "recall": 2 * is_missed, "f1": is_false + is_missed}[measure.reads]
    return Count(0, halves * WHOLE_CASE // 2) if halves else None


def facts_read(check: str, result: CheckResult, measures: Iterable[Measure]) -> FactRows:
    """With only the names that a rule has. The others would put a holdout's answers in the signed evidence."""
    ratios = [each for each in measures if each.check == check and each.reads in RATIOS]
    if not ratios:
        return ()

    def if_ruled(name: str | None) -> str | None:
        return name if any(each.is_key(name) for each in ratios) else None

    return tuple(dict.fromkeys(tuple(map(if_ruled, row)) for row in result.facts))


READERS: dict[str, Callable[[Measure, CheckResult], Count | None]] = {
    "outcome": _outcome,
    "score": _score,
    **dict.fromkeys(RATIOS, _ratio),
}
"""Each gives None for a trial that its measure does not speak of."""
_NO_RESULT = CheckResult("INFRA_ERROR")
_PASSED = CheckResult("passed")


def by_measure(groups: Iterable[tuple[CaseResult, int]], measures: Iterable[Measure]) -> dict[str, Evidence]:
    """The evidence for each measure in each slice, under the key `Measure.within`. `groups` come from `alike`."""
    found: dict[Measure, dict[str, Counter[Tally]]] = {measure: defaultdict(Counter) for measure in measures}
    if not found:
        return {}
    coarsened: set[str] = set()
    for case, number in groups:
        for measure, slices in found.items():
            if (tally := measured(case, measure)) is None:
                continue
            for name in counted_in(case.slices):
                if coarsened and measure.within(name) in coarsened:
                    slices[name][_coarse(tally, COARSE_STEPS)] += number
                    continue
                slices[name][tally] += number
                if len(slices[name]) > MOST_TALLIES and measure.reads == "score":
                    slices[name] = _all_coarse(slices[name])
                    coarsened.add(measure.within(name))
    return {
        measure.within(name): Evidence(tallies) for measure, slices in found.items() for name, tallies in slices.items()
    }


def alike(cases: Iterable[CaseResult]) -> Iterator[tuple[CaseResult, int]]:
    """One case for each group whose checks came out alike, with the group's size. Copies of a case are joined."""
    copies: dict[str, list[CaseResult]] = defaultdict(list)
    remaining = iter(cases)
    # Equal results are one object, so identity tells them. That holds only while they are alive, hence the batches.
    while some := list(islice(remaining, _AT_ONCE)):
        # A packed run lists one outline for all the cases that came out alike.
        times = Counter(map(id, some))
        first: dict[object, CaseResult] = {}
        sizes: Counter[object] = Counter()
        for identity, case in dict(zip(map(id, some), some, strict=True)).items():
            if case.copy_of:
                copies[case.copy_of] += [case] * times[identity]
                continue
            baseline = tuple(map(_likeness, case.baseline or ()))
            key = case.slices, case.is_sealed, tuple(map(_likeness, case.trials)), baseline
            first.setdefault(key, case)
            sizes[key] += times[identity]
        yield from zip(first.values(), sizes.values(), strict=True)
    for rows in copies.values():
        for slices, own in by_shared_slices(rows):
            yield msgspec.structs.replace(as_one_case(own), slices=slices), 1


def _likeness(trial: Trial) -> int:
    return id(trial if trial.checks is None or trial.rulings else trial.checks)


def measured(case: CaseResult, measure: Measure) -> Tally | None:
    """None for a case that the measure does not speak of."""
    tally = _tally(case, measure, _final)
    if tally is None:
        return None
    if measure.judges and any(_has_verdict(trial, measure) for trial in (*case.trials, *(case.baseline or ()))):
        raw = _tally(case, measure, _by_judge) or tally
        blind = _tally(case, measure, _by_labels) or tally
        if case.is_sealed:
            tally = tally._replace(judged=Judged(raw, blind, None))
        else:
            tally = tally._replace(judged=Judged(raw, blind, case.is_sampled, tally_of(case).is_flagged))
    if case.is_sealed and measure.reads == "score":
        return _coarse(tally, SEALED_STEPS)
    return tally


_View = Callable[[Trial, Measure], CheckResult | None]


def _tally(case: CaseResult, measure: Measure, view: _View) -> Tally | None:
    applies = [measure.check in trial.checks for trial in case.trials if trial.checks is not None]
    if applies and not any(applies):
        return None
    own = _summed(case.trials, measure, view)
    if own is None:
        return None
    if measure.reads in RATIOS:
        # The tries that a ratio does not speak of take their share of the case too. Rounding goes against it.
        tries = len(case.trials)
        earned = own.passed // tries
        lost = own.scored // tries - earned
        return Tally(Count(earned, lost, own.trials // tries - earned - lost))
    return Tally(own, _summed(case.baseline, measure, view) if case.baseline else None)


def _summed(trials: list[Trial], measure: Measure, view: _View) -> Count | None:
    read = READERS[measure.reads]
    counts = [count for trial in trials if (result := view(trial, measure)) and (count := read(measure, result))]
    if len(counts) < 2:
        return counts[0] if counts else None
    return Count(*map(sum, zip(*counts, strict=True)))


def _final(trial: Trial, measure: Measure) -> CheckResult | None:
    if trial.checks is not None:
        return trial.checks.get(measure.check)
    # It is of format 1, or withheld. A trial that passed has passed every check, and no more can be told.
    return _PASSED if trial.status == "passed" else _NO_RESULT


def _by_judge(trial: Trial, measure: Measure) -> CheckResult | None:
    result = _final(trial, measure)
    return result and (result.by_judge or result)


def worth_by_judge(measure: Measure, trial: Trial) -> float | None:
    """From 0 to 1, before any person's label. None where it is not known, or the check does not apply.

    For a class, it is whether the trial made no error against it. Which trials a precision counts depends on the
    replies, so comparing only those would compare different cases.
    """
    if (result := _by_judge(trial, measure)) is None:
        return None
    if (count := READERS[measure.reads](measure, result)) is None:
        return 1.0
    return count.passed / count.trials if count.scored == count.trials else None


def _by_labels(trial: Trial, measure: Measure) -> CheckResult | None:
    result = _final(trial, measure)
    rulings = [each for each in trial.rulings or () if each.version in measure.judges]
    if result is None:
        return None
    # A release's results come without their rulings.
    rests_on_judge = not all(each.label for each in rulings) if trial.rulings else trial.on_judges_word
    return _NO_RESULT if rests_on_judge else result


def _has_verdict(trial: Trial, measure: Measure) -> bool:
    if not trial.rulings:
        return trial.on_judges_word
    return any(each.version in measure.judges and each.verdict not in ("abstain", "error") for each in trial.rulings)


def is_only_rounded(tally: Tally) -> bool:
    """Whether all that is unknown of a score may be what `_coarse` has rounded off."""
    return all(side.unscored * SEALED_STEPS <= side.trials for side in (tally.own, tally.baseline) if side)


def _coarse(tally: Tally, steps: int) -> Tally:
    """What is rounded off becomes unknown, so it can neither pass a rule nor block one."""

    def rounded(count: Count) -> Count:
        step = count.trials // steps
        earned = count.passed - count.passed % step
        lost = count.failed - count.failed % step
        return Count(earned, lost, count.trials - earned - lost)

    judged = tally.judged
    if judged:
        judged = judged._replace(raw=_coarse(judged.raw, steps), blind=_coarse(judged.blind, steps))
    return Tally(rounded(tally.own), tally.baseline and rounded(tally.baseline), judged=judged)


def _all_coarse(tallies: Counter[Tally]) -> Counter[Tally]:
    found: Counter[Tally] = Counter()
    for tally, cases in tallies.items():
        found[_coarse(tally, COARSE_STEPS)] += cases
    return found
