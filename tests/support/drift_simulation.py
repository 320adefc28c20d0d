"""Rechecks of a candidate whose cases pass by chance, through the product's own test."""

from tallystick.release.rechecks.comparison import FIRST_WAVE
from tallystick.stats.drift import DriftTest


def results(draw, chances):
    return [float(draw.random() < chance) for chance in chances]


def recheck(draw, signed, chances, alpha):
    """The trend, and how many cases it took."""
    test = DriftTest(len(chances), alpha)
    waiting = draw.sample(range(len(chances)), len(chances))
    while (trend := test.trend) == "open":
        for _ in range(min(len(waiting), max(FIRST_WAVE, test.compared // 8))):
            index = waiting.pop()
            test.add(signed[index], float(draw.random() < chances[index]))
    return trend, test.compared


def suspended_in_a_year(draw, chances, alpha, *, best_of=1):
    """With `best_of`, the signed run was the luckiest of that many, as when a candidate only just passes."""
    signed = max((results(draw, chances) for _ in range(best_of)), key=sum)
    return any(recheck(draw, signed, chances, alpha)[0] == "dropped" for _ in range(365))


def caught_at_once(draw, chances, drop, alpha):
    scale = 1 - drop * len(chances) / sum(chances)
    return recheck(draw, results(draw, chances), [chance * scale for chance in chances], alpha)[0] == "dropped"
