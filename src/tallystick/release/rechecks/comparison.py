"""Compares fresh results with those in a release's evidence, case by case, and says which cases to ask next."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import HOLDOUT, OVERALL
from tallystick.evals.gate.evidence import counted_in, without_dev
from tallystick.evals.gate.measures import RATIOS, Measure, worth_by_judge
from tallystick.evals.storage.results import CaseResult, Trial
from tallystick.release.statement import Release
from tallystick.stats.drift import DriftTest, Trend

ALPHA = 0.05 / 365
"""Of one recheck, so that a year of daily ones suspends an unchanged candidate at most 5% of the time."""
OVERALL_SHARE = 0.8
FIRST_WAVE = 16

Reader = Callable[[Trial], float | None]
"""A trial's worth from 0 to 1, or None where it has none."""


class Watched(NamedTuple):
    slice: str
    measure: Measure | None
    """None for the pass rate."""

    @property
    def name(self) -> str:
        if self.measure is None:
            return "pass_rate"
        if self.measure.reads in RATIOS:
            return f"{self.measure.name} (no {self.measure.reads} error)"
        return self.measure.name


class Drift(msgspec.Struct):
    """One figure of one slice, over the cases that were scored both times."""

    slice: str
    measure: str
    trend: Trend
    cases: int
    unscored: int
    signed: float | None
    now: float | None
    fell: int
    rose: int
    is_score: bool = False
    """`signed` and `now` are means in the score's own range, and not shares. A case "fell" if it got worse."""

    def shown(self, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.3g}" if self.is_score else f"{value:.1%}"


class SignedComparison:
    """Watches the overall pass rate, and whatever else the release's gate had a rule on."""

    def __init__(self, release: Release, cases: Sequence[Case], open_indexes: Sequence[int]) -> None:
        signed = {case.digest: case for case in without_dev(release.cases)}
        copies: dict[str | int, dict[int, CaseResult]] = defaultdict(dict)
        here = set()
        for index in open_indexes:
            case = signed.get(cases[index].digest)
            if case and not was_replaced(case.attached, cases[index].attached):
                here.add(case.digest)
                copies[cases[index].copy_of or index][index] = case
        # Copies of a case rise and fall together, so one of them is asked, and it speaks for the slices of all.
        self._signed: dict[int, CaseResult] = {}
        for rows in copies.values():
            slices = tuple(sorted({name for case in rows.values() for name in case.slices}))
            self._signed[max(rows)] = msgspec.structs.replace(rows[max(rows)], slices=slices)
        self.indexes = sorted(self._signed)
        self._readers = _readers(release)
        sizes = Counter(each for case in self._signed.values() for each in self._watched_in(case))
        self._tests = {each: DriftTest(size, alpha) for each, size, alpha in _with_error_rates(sizes)}
        self._trends: dict[Watched, Trend] = dict.fromkeys(self._tests, "open")
        self._gone = [case for case in signed.values() if case.digest not in here and HOLDOUT not in case.slices]

    def thinned(self, allowed: float) -> list[str]:
        """The slices of which more than that share of the signed cases has been edited or removed."""
        gone = Counter(each for case in self._gone for each in self._watched_in(case))
        left = Counter({each: test.size for each, test in self._tests.items()})
        return sorted({each.slice for each, number in gone.items() if number > allowed * (number + left[each])})

    def halved(self) -> list[str]:
        """The figures that have lost over half of their worth. On a few cases, even that can be chance."""
        return [f"{each.slice} {each.name}" for each, test in self._tests.items() if test.sum_now < test.sum_before / 2]

    def waves(self, results: Mapping[int, CaseResult]) -> Iterator[list[int]]:
        """Each wave must be in `results` before the next is asked for. A case that feeds nothing open is skipped."""
        waiting = random.sample(self.indexes, len(self.indexes))
        while waiting and "open" in self._trends.values() and "dropped" not in self._trends.values():
            wave: list[int] = []
            while waiting and len(wave) < max(FIRST_WAVE, len(results) // 8):
                if self._open_in(self._signed[index := waiting.pop()]):
                    wave.append(index)
            yield wave
            for index in wave:
                self._see(self._signed[index], results.get(index))
            self._trends |= {each: test.trend for each, test in self._tests.items() if self._trends[each] == "open"}

    def drifts(self) -> list[Drift]:
        def mean(total: float, test: DriftTest, measure: Measure | None) -> float | None:
            if not test.compared:
                return None
            share = total / test.compared
            return round(measure.value_of(share) if measure else share, 6)

        return [
            Drift(
                slice=each.slice,
                measure=each.name,
                trend=self._trends[each],
                cases=test.compared,
                unscored=test.unknown,
                signed=mean(test.sum_before, test, each.measure),
                now=mean(test.sum_now, test, each.measure),
                fell=test.fell,
                rose=test.rose,
                is_score=each.measure is not None and each.measure.reads == "score",
            )
            for each, test in self._tests.items()
        ]

    def _watched_in(self, signed: CaseResult) -> Iterator[Watched]:
        slices = counted_in(signed.slices)
        for each, read in self._readers.items():
            if each.slice in slices and _values(signed, read):
                yield each

    def _open_in(self, signed: CaseResult) -> list[Watched]:
        return [each for each in self._watched_in(signed) if self._trends[each] == "open"]

    def _see(self, signed: CaseResult, fresh: CaseResult | None) -> None:
        for each in self._open_in(signed):
            read = self._readers[each]
            # As many tries on each side, or a fall would not be as likely as a rise.
            pairs = list(zip(_values(signed, read), _values(fresh, read) if fresh else [], strict=False))
            if pairs:
                before, now = (math.fsum(side) / len(pairs) for side in zip(*pairs, strict=True))
                self._tests[each].add(before, now)
            else:
                self._tests[each].add_unknown()


def _readers(release: Release) -> dict[Watched, Reader]:
    basis = release.basis
    slices = [OVERALL, *basis.gated, *(name for name, _, _ in basis.floors)]
    readers: dict[Watched, Reader] = {Watched(name, None): _passing for name in slices}
    for name, rule, _ in basis.rules:
        if measure := basis.measures.get(rule):
            readers[Watched(name, measure)] = partial(worth_by_judge, measure)
    return readers


def _passing(trial: Trial) -> float | None:
    """By the judges' own word, since people have labelled some of the signed replies and none of the fresh ones."""
    return {"passed": 1.0, "failed": 0.0}.get(trial.by_judge or trial.status)


def _values(case: CaseResult, read: Reader) -> list[float]:
    return [value for value in map(read, case.trials) if value is not None]


def _with_error_rates(sizes: Mapping[Watched, int]) -> Iterator[tuple[Watched, int, float]]:
    overall = Watched(OVERALL, None)
    others = [each for each in sizes if each != overall]
    spent = 0.0
    if overall in sizes:
        spent = OVERALL_SHARE if others else 1.0
        yield overall, sizes[overall], ALPHA * spent
    for each in others:
        yield each, sizes[each], ALPHA * (1 - spent) / len(others)
