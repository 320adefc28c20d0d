"""One confidence bound for the mean of any values in [0, 1], valid at every sample size.

This is Gaffke's bound. Add one imagined case with the worst value, 0; give the cases random weights, uniform among
all that sum to 1; the bound is the 5% quantile of the weighted mean. For passes and failures that is exactly the
Clopper-Pearson bound. Shares of repeats and paired differences need no other method, and the order of cases does not
matter.

A sample is given as `{value: number of cases}`, so a million cases cost no more than a hundred.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

ALPHA = 0.05
MAX_CASES_NEEDED = 10_000_000
MOST_VALUES = 4096

Sample = Mapping[float, float]


def mean(sample: Sample) -> float:
    return math.fsum(value * count for value, count in sample.items()) / sum(sample.values())


def clears(sample: Sample, bar: float, alpha: float = ALPHA) -> bool:
    """Whether the one-sided 95% lower bound is at least `bar`."""
    sample = _manageable(sample)
    low, high = _bracket(sample, alpha)
    return bar <= low or (bar < high and _chance_below(sample, bar) <= alpha)


def lower_bound(sample: Sample, alpha: float = ALPHA) -> float:
    """The one-sided 95% lower bound of the mean."""
    return _lower_bound(tuple(_manageable(sample).items()), alpha)


@lru_cache(maxsize=128)  # Small slices often have the same counts, and the smallest samples take the longest.
def _lower_bound(counts: tuple[tuple[float, float], ...], alpha: float) -> float:
    sample = dict(counts)
    low, high = _bracket(sample, alpha)
    return highest_bar(lambda bar: _chance_below(sample, bar) <= alpha, low, high, precision=1e-8)


def highest_bar(is_cleared: Callable[[float], bool], low: float, high: float, precision: float = 1e-7) -> float:
    """From `low` to `high`."""
    while high - low > precision:
        middle = (low + high) / 2
        low, high = (middle, high) if is_cleared(middle) else (low, middle)
    return low


def cases_needed(sample: Sample, bar: float, alpha: float = ALPHA) -> int | None:
    """How many cases, with values in the same proportions, would clear `bar`. None when no likely number would."""
    sample = _manageable(sample)
    size = sum(sample.values())

    def enough(cases: int) -> bool:
        return clears({value: count * cases / size for value, count in sample.items()}, bar, alpha)

    too_few, plenty = 0, 1
    while not enough(plenty):
        if plenty > MAX_CASES_NEEDED:
            return None
        too_few, plenty = plenty, plenty * 2
    return bisect_left(range(plenty), True, lo=too_few + 1, key=enough)


def _manageable(sample: Sample) -> Sample:
    """The work grows with the number of different values. Rounding them down can only lower the bound."""
    if len(sample) <= MOST_VALUES + 1:
        return sample
    rounded: dict[float, float] = {}
    for value, count in sample.items():
        step = math.floor(value * MOST_VALUES) / MOST_VALUES
        rounded[step] = rounded.get(step, 0) + count
    return rounded


def _bracket(sample: Sample, alpha: float) -> tuple[float, float]:
    """Limits around the bound: the weighted mean's own mean, and Cantelli's inequality below it."""
    total = sum(sample.values()) + 1
    centre = sum(value * count for value, count in sample.items()) / total
    squares = centre**2 + sum((value - centre) ** 2 * count for value, count in sample.items())
    spread = math.sqrt(squares / total / (total + 1))
    return max(0.0, centre - spread * math.sqrt(1 / alpha - 1)), centre


def _chance_below(sample: Sample, level: float) -> float:
    """The chance that the randomly weighted mean is below `level`.

    The weights are independent gamma variables over their sum, so this is the chance that sum((value - level) * gamma)
    is negative. That sum has a closed characteristic function, which the midpoint rule inverts (Davies, 1973).
    """
    gaps = np.array([0.0, *sample]) - level
    counts = np.array([1.0, *sample.values()])
    gaps /= math.sqrt((counts * gaps**2).sum())
    # This step leaves out only what lies more than 25 standard deviations from the sum's mean.
    step = 2 * math.pi / (abs((counts * gaps).sum()) + 25)
    chance, start, size = 0.5, 0, 64
    while True:
        nodes = np.arange(start, start + size) + 0.5
        scaled = np.outer(gaps * step, nodes)
        terms = np.exp(-0.5 * (counts[:, None] * np.log1p(scaled**2)).sum(axis=0)) / (math.pi * nodes)
        chance -= float((terms * np.sin((counts[:, None] * np.arctan(scaled)).sum(axis=0))).sum())
        if terms[-1] < 1e-9:
            return chance
        start, size = start + size, size * 2
