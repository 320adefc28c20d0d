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
    """The true values of all its cases, of a random part of them, or of none."""


def estimate(strata: Sequence[Stratum], unsampled: float) -> float:
    """`unsampled` is the value taken for a stratum with no label."""
    total = sum(each.size * (bounds.mean(each.sample) if each.sample else unsampled) for each in strata)
    return total / sum(each.size for each in strata)


def lower_bound(strata: Sequence[Stratum], alpha: float = ALPHA) -> float:
    """As in `bounds`, one case with the worst value is imagined. It goes to the stratum where it does most harm."""
    # NumPy never changes this generator's stream, so a stored verdict can be worked out again.
    random = np.random.RandomState(0)
    imagined, sizes, sums, weights = random.standard_exponential(DRAWS), [], [], []
    for stratum in strata:
        sample = stratum.sample or {0.0: 1}
        values = np.array(sorted(sample))
        parts = random.standard_gamma([sample[value] for value in values], (DRAWS, len(values)))
        unlabelled = max(0, stratum.size - sum(sample.values()))
        weights.append(parts.sum(axis=1))
        sums.append(parts @ values)
        sizes.append(weights[-1] + random.standard_gamma(unlabelled, DRAWS))

    def bound(harmed: int) -> float:
        extra = [imagined * (index == harmed) for index in range(len(strata))]
        total = sum(
            (size + one) * part / (weight + one)
            for size, part, weight, one in zip(sizes, sums, weights, extra, strict=True)
        )
        return float(np.quantile(total / (sum(sizes) + imagined), alpha))

    return min(map(bound, range(len(strata))))
