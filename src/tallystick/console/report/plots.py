"""Where a plot's marks go. Places across are percentages of its width, so that it fits a phone without shrinking."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from tallystick.evals.gate.gate import verdict_of
from tallystick.evals.gate.kinds import Unit, kind_of
from tallystick.evals.gate.rules import amount, percent
from tallystick.evals.reports.measures import FigureTable
from tallystick.evals.reports.pass_rates import counts_failures, has_pass_rate
from tallystick.evals.storage.results import RuleResult, RunResult, RunSummary, SliceResult, Verdict

_SHADES = 4
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1.0)


class AxisMark(Struct, frozen=True):
    at: float
    text: str


class Scale:
    """Round figures that hold all the values, in at most five steps."""

    def __init__(self, values: Iterable[float | None], lowest: float = 0, highest: float = 1) -> None:
        known = [value for value in values if value is not None] or [0, 1]
        low, high = max(lowest, min(known) - 0.01), min(highest, max(known) + 0.01)
        spans = ((step, math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))) for step in _STEPS)
        step, first, last = next(span for span in spans if span[2] - span[1] <= 5 or span[0] == _STEPS[-1])
        self._ticks = [number * step for number in range(first, last + 1)]

    def at(self, value: float) -> float:
        return round(100 * (value - self._ticks[0]) / (self._ticks[-1] - self._ticks[0]), 2)

    def ticks(self, unit: str = "%") -> list[AxisMark]:
        return [AxisMark(self.at(value), f"{value * 100:.0f}{unit}") for value in self._ticks]


class ScoreScale(Scale):
    """For a score, which may be of any size and either sign."""

    def __init__(self, values: Iterable[float | None]) -> None:
        known = [value for value in values if value is not None]
        width = max(known) - min(known) or abs(known[0]) or 1
        self._factor = 10.0 ** math.ceil(math.log10(width))
        lowest = 0 if min(known) >= 0 else -math.inf
        super().__init__((value / self._factor for value in known), lowest, math.inf)

    def at(self, value: float) -> float:
        return super().at(value / self._factor)

    def ticks(self, unit: str = "") -> list[AxisMark]:
        values = (tick * self._factor for tick in self._ticks)
        return [AxisMark(self.at(value), f"{value:,.10g}{unit}") for value in values]


class IntervalPlot(Struct, frozen=True):
    slice: str
    status: Verdict | None
    """None for a slice that has no rule on this figure, nor on the failures behind it."""
    observed: AxisMark | None
    bound: AxisMark | None
    threshold: AxisMark | None
    baseline: AxisMark | None = None


class Plot(Struct, frozen=True):
    rule: str
    is_floor: bool
    ticks: list[AxisMark]
    intervals: list[IntervalPlot]


class Point(Struct, frozen=True):
    run: RunSummary
    across: float
    rate: AxisMark


class Trend(Struct, frozen=True):
    suite: str
    ticks: list[AxisMark]
    points: list[Point]


def plots_of(report: RunResult) -> list[Plot]:
    """Every slice's pass rate, then each other kind of rule that has a bound."""
    bars = {rule.slice: rule for rule in report.rules if rule.rule == "pass_rate"}
    others: dict[str, list[RuleResult]] = {}
    for rule in report.rules:
        # The bound of a rule on latency or cost is a share of replies, which is not in its threshold's unit.
        is_plotted = rule.bound is not None and kind_of(rule.rule).unit in (Unit.SHARE, Unit.POINTS)
        if rule.rule == "win_rate" or kind_of(rule.rule).unit is Unit.SCORE:
            is_plotted = rule.observed is not None
        if is_plotted and rule.rule != "pass_rate":
            others.setdefault(rule.rule, []).append(rule)
    plots = list(map(_of_rules, others.values()))
    if has_pass_rate(report) or not plots:
        plots.insert(0, _pass_rates(report, bars))
    return plots


def trend_of(runs: Sequence[RunSummary], suite: str) -> Trend | None:
    """`runs` are the suite's whole ones, newest first. None where there are not two to join."""
    rated = [(run, run.pass_rate) for run in runs if run.pass_rate is not None]
    if len(rated) < 2:
        return None
    scale = Scale(rate for _, rate in rated)
    points = [
        Point(run, round(3 + 94 * place / (len(rated) - 1), 2), AxisMark(scale.at(rate), percent(rate)))
        for place, (run, rate) in enumerate(reversed(rated))
    ]
    return Trend(suite, scale.ticks(), points)


def _pass_rates(report: RunResult, bars: dict[str, RuleResult]) -> Plot:
    def status(name: str) -> Verdict | None:
        if name in bars:
            return bars[name].status
        on_failures = [rule for rule in report.rules if rule.slice == name and counts_failures(rule.rule)]
        return verdict_of(on_failures) if on_failures else None

    def figures(result: SliceResult, rule: RuleResult | None) -> tuple[float | None, ...]:
        # A rule's own bound decided it, and differs from the slice's where several candidates share the error rate.
        decisive = (rule.observed, rule.bound) if rule and rule.bound is not None else (result.pass_rate, result.lower)
        return *decisive, rule.threshold if rule else None, result.baseline.pass_rate if result.baseline else None

    rows = {name: figures(result, bars.get(name)) for name, result in report.slices.items()}
    scale = Scale(value for row in rows.values() for value in row)
    intervals = [IntervalPlot(name, status(name), *_marks(scale, row, percent)) for name, row in rows.items()]
    return Plot("pass_rate", True, scale.ticks(), intervals)


def _of_rules(rules: list[RuleResult]) -> Plot:
    kind = kind_of(rules[0].rule)
    rows = [(rule.observed, rule.bound, rule.threshold) for rule in rules]
    values = [value for row in rows for value in row]
    scale: Scale
    text: Callable[[float], str]
    if kind.unit is Unit.SCORE:
        scale = ScoreScale(values)
        text = amount
        ticks = scale.ticks()
    elif kind.unit is Unit.SHARE:
        scale = Scale(values)
        text = percent
        ticks = scale.ticks()
    else:
        scale = Scale(values, -math.inf, math.inf)
        text = _points
        ticks = scale.ticks(" pt")
    intervals = [
        IntervalPlot(rule.slice, rule.status, *_marks(scale, row, text)) for rule, row in zip(rules, rows, strict=True)
    ]
    return Plot(rules[0].rule, kind.is_floor, ticks, intervals)


def shades_of(report: RunResult, table: FigureTable) -> list[list[str]]:
    """The style of each cell of a confusion matrix: right or wrong, and deeper with its share of the row."""
    checks = next(iter(report.slices.values())).checks
    shades = []
    for check, expected, *_ in table.rows:
        row = (checks[check].confusion or {})[expected]
        cells = []
        for given in table.header[2:]:
            if not row.get(given):
                cells.append("plain")
                continue
            tone = "good" if given == expected else "bad"
            cells.append(f"{tone} heat-{math.ceil(_SHADES * (row[given] / sum(row.values())))}")
        shades.append(cells)
    return shades


def _points(difference: float) -> str:
    return f"{difference * 100:.1f} pt"


def _marks(scale: Scale, values: Iterable[float | None], text: Callable[[float], str]) -> list[AxisMark | None]:
    return [None if value is None else AxisMark(scale.at(value), text(value)) for value in values]
