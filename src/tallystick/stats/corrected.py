"""A judge's rate, corrected by people's labels on a random sample: prediction-powered inference, by strata.

Cases are grouped by what the judge said. The estimate weights each group's labelled mean by the group's size, which
for a pass or a fail is the judge's rate plus the best-weighted correction. The bound gives both the sizes and each
group's mean the random weights of `bounds`, so it counts both variances. Unlike a normal interval, it does not
collapse when the sample happens to hold no disagreement.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallystick.stats import bounds
from tallystick.stats.bounds import ALPHA, Sample

DRAWS = 20_000


class Stratum(NamedTuple):
    size: int
    sample: Sample
    """The true values of a random part of its cases. It may be empty."""
    is_whole: bool = False
    """The true value of each of its cases is known without a label."""


def estimate(strata: Sequence[Stratum], unsampled: float) -> float:
    """`unsampled` is the value taken for a stratum with no label."""
    total = sum(each.size * (bounds.mean(each.sample) if each.sample else unsampled) for each in strata)
    return total / sum(each.size for each in strata)


def lower_bound(strata: Sequence[Stratum], alpha: float = ALPHA) -> float:
    # NumPy never changes this generator's stream, so a stored verdict can be worked out again.
    random = np.random.RandomState(0)
    weighted, weights = np.zeros(DRAWS), random.standard_exponential(DRAWS)
    for stratum in strata:
        values = np.array(sorted(stratum.sample))
        parts = random.standard_gamma([stratum.sample[value] for value in values], (DRAWS, len(values)))
        if stratum.is_whole:
            weight, total = parts.sum(axis=1), parts @ values
        else:
            weight = random.standard_gamma(stratum.size, DRAWS)
            total = weight * (parts @ values) / (parts.sum(axis=1) + random.standard_exponential(DRAWS))
        weighted, weights = weighted + total, weights + weight
    return float(np.quantile(weighted / weights, alpha))
