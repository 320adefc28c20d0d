"""A test of a mean in [0, 1] that stays valid however often it is looked at.

Stake a fixed share of one's wealth, case after case, on the mean being above the bar. If it is not, the wealth reaches
1/alpha at any time with a chance of at most alpha (Ville's inequality). The wealth is the average over a few stakes;
for passes and failures each is the likelihood ratio of the bar against the bar plus one of `STEPS`.
"""

from __future__ import annotations

import math

from tallystick.stats.bounds import Sample, highest_bar, mean

STEPS = (0.03, 0.06, 0.10, 0.15, 0.25, math.inf)
"""The last is as bold as can be, for scores that hardly vary, as when few cases differ from a baseline."""
_BOLDEST = 0.9


def is_above(sample: Sample, bar: float, alpha: float) -> bool:
    if not sample or not 0 < bar < 1:
        return bool(sample) and bar <= 0
    stakes = [min(step / (1 - bar), _BOLDEST) / bar for step in STEPS]
    logs = [sum(count * math.log1p(stake * (value - bar)) for value, count in sample.items()) for stake in stakes]
    most = max(logs)
    return most + math.log(sum(math.exp(each - most) for each in logs) / len(logs)) >= -math.log(alpha)


def is_below(sample: Sample, bar: float, alpha: float) -> bool:
    return bar <= 1 and is_above({1 - value: count for value, count in sample.items()}, 1 - bar, alpha)


def lower_bound(sample: Sample, alpha: float) -> float:
    """The highest bar that the mean is shown to be above."""
    return highest_bar(lambda bar: is_above(sample, bar, alpha), 0.0, mean(sample))
