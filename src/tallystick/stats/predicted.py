"""A sequential test of a mean in [0, 1] that is quicker when each case's score is predicted, and valid when it is not.

The claim is the usual one: about the population that the N cases were drawn from. Predictions for those same cases
are no new evidence of that. If they were perfect, they would only tell us what a run of all N would show. So the test
multiplies two bets, one for each step from the cases seen to the population. Let `whole` be the mean of all N scores.

1. From the cases seen to all N. A case's score plus its predicted shortfall, `score + weight * (1 - prediction)`,
   hardly varies when the predictions are good. Given `whole`, its mean over the cases still to come is known exactly,
   and we stake on the next one being above that. The random order makes that fair, whatever the predictions are.
2. From all N to the population. This is the bet that a full run would settle: that `whole` is above the bar.

Over samples from a population at or below the bar, the second bet pays at most 1 on average. So at the true `whole`
the product ever reaches 1/alpha with a chance of at most alpha (Ville's inequality). The true `whole` is not known,
so the product must reach 1/alpha at every value that it could have.

The predictions may depend on the scores in any way. They must not depend on the order.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tallystick.stats.bounds import highest_bar

Values = NDArray[np.float64]

_WEIGHTS = np.array([[0.6], [0.8], [0.95]])
_STAKES = np.array([[0.4], [0.7], [0.9]])
"""The first bet is an average over these pairs, for predictions that are fair, good and nearly perfect."""
_SLOPES = np.array([32.0, 64, 128, 256, 512])
"""The second is an average over these slopes of its logarithm. A slope suits a mean that is 10 / slope from the bar."""
_STEEPEST_AT_ONE_CASE = 8
"""A steep slope cannot pay on a few cases, and would only dilute the others."""
_PRECISION = 1e-7


def is_above(scores: Values, predictions: Values, bar: float, alpha: float) -> bool:
    """`predictions` are for all the cases, in their random order. `scores` are those of the first few."""
    if not len(scores) or not 0 < bar < 1:
        return False
    size = len(predictions)
    of_cases = _bet_on_cases(scores, predictions)
    of_population = _bet_on_population(size, bar)
    least = float(scores.sum()) / size
    most = least + 1 - len(scores) / size
    return _stays_above(lambda whole: of_cases(whole) + of_population(whole), -math.log(alpha), least, most)


def is_below(scores: Values, predictions: Values, bar: float, alpha: float) -> bool:
    return is_above(1 - scores, 1 - predictions, 1 - bar, alpha)


def lower_bound(scores: Values, predictions: Values, alpha: float) -> float:
    """The highest bar that the mean is shown to be above."""
    return highest_bar(lambda bar: is_above(scores, predictions, bar, alpha), 0.0, 1.0)


def _bet_on_cases(scores: Values, predictions: Values) -> Callable[[float], float]:
    """The logarithm of the wealth, for each mean that all the cases' scores might have."""
    size = len(predictions)
    seen = len(scores)
    adjusted = scores + _WEIGHTS * (1 - predictions[:seen])
    all_shortfalls = _WEIGHTS * (size - predictions.sum())
    drawn_before = adjusted.cumsum(axis=1) - adjusted
    cases_left = size - np.arange(seen)

    def log_wealth(whole: float) -> float:
        # If all that are left are 0, the stake is simply lost.
        expected = np.maximum(size * whole + all_shortfalls - drawn_before, _PRECISION) / cases_left
        return _log_mean(np.log(1 - _STAKES + _STAKES * adjusted / expected).sum(axis=1))

    return log_wealth


def _bet_on_population(size: int, bar: float) -> Callable[[float], float]:
    """The same, as a likelihood ratio for passes and failures. By convexity, other scores pay no more on average."""
    steepest = max(_SLOPES[0], _STEEPEST_AT_ONE_CASE * math.sqrt(size))
    slopes = _SLOPES[steepest >= _SLOPES]
    prices = size * np.log1p(bar * np.expm1(slopes / size))
    return lambda whole: _log_mean(slopes * whole - prices)


def _log_mean(logs: Values) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))


def _stays_above(convex: Callable[[float], float], level: float, low: float, high: float) -> bool:
    """Closes in on the function's least value from `low` to `high`, and gives up at the first that is too low."""
    while True:
        middle = (low + high) / 2
        if (value := convex(middle)) < level:
            return False
        if high - low < _PRECISION:
            return True
        if convex(middle + (high - low) / 1000) < value:
            low = middle
        else:
            high = middle + (high - low) / 1000
