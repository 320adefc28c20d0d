"""How far two sets of verdicts agree. The item is the unit of sample size, however often it was judged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tallystick.stats import bounds

ROUNDS = 1000

Pairs = tuple[tuple[Hashable, Hashable], ...]
"""One item's verdicts, each beside the reference verdict."""


class Interval(NamedTuple):
    value: float
    lower: float
    upper: float
    items: int


def share(sample: bounds.Sample, alpha: float = bounds.ALPHA / 2) -> Interval | None:
    """The mean, with each limit at `alpha`. None for an empty sample."""
    if not sample:
        return None
    upper = 1 - bounds.lower_bound({1 - value: count for value, count in sample.items()}, alpha)
    return Interval(bounds.mean(sample), bounds.lower_bound(sample, alpha), upper, int(sum(sample.values())))


def shares(items: Mapping[Pairs, int], holds: Callable[[Hashable, Hashable], bool | None]) -> Counter[float]:
    """Each item's share of verdicts of which `holds` is true, leaving out those of which it is None."""
    sample: Counter[float] = Counter()
    for pairs, count in items.items():
        if answers := [answer for pair in pairs if (answer := holds(*pair)) is not None]:
            sample[sum(answers) / len(answers)] += count
    return sample


def kappa(items: Mapping[Pairs, int]) -> Interval | None:
    """Cohen's kappa, with a 95% interval from resampling the items. None where both sides give one verdict only."""
    labels = {
        label: index for index, label in enumerate({each: 0 for pairs in items for pair in pairs for each in pair})
    }
    if len(labels) < 2:
        return None
    # For each kind of item: its agreements, then how often each side gives each label.
    totals = np.zeros((len(items), 1 + 2 * len(labels)))
    for row, pairs in zip(totals, items, strict=True):
        for verdict, reference in pairs:
            row[[0, 1 + labels[verdict], 1 + len(labels) + labels[reference]]] += verdict == reference, 1, 1
    counts = np.array(list(items.values()))
    resampled = np.random.RandomState(0).multinomial(counts.sum(), counts / counts.sum(), ROUNDS)
    agreed, ours, theirs = np.split(np.vstack([counts, resampled]) @ totals, [1, 1 + len(labels)], axis=1)
    size = ours.sum(axis=1)
    chance = (ours * theirs).sum(axis=1) / size**2
    value, *others = np.divide(agreed[:, 0] / size - chance, 1 - chance, out=np.zeros_like(chance), where=chance < 1)
    lower, upper = np.quantile(others, [0.025, 0.975])
    return Interval(float(value), float(lower), float(upper), int(counts.sum()))


def majority(labels: Sequence[str]) -> str | None:
    found = Counter(labels).most_common(1)
    return found[0][0] if found and found[0][1] * 2 > len(labels) else None
