"""Figures for cases that were tried several times, and for the tail of a measurement."""

from __future__ import annotations

import math
from collections.abc import Sequence


def pass_hat_k(passed: int, trials: int, k: int) -> float:
    """The chance that `k` of one case's trials, drawn without replacement, all passed."""
    return math.comb(passed, k) / math.comb(trials, k)


def percentile(ordered: Sequence[float], percent: int) -> float:
    """The smallest value that at least `percent` of the sorted values do not exceed."""
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]
