"""Notes how a run stood against the rules that its gate did not have.

A report shows the mean of every score, whether or not a rule reads it. Whoever runs until that mean looks good, and
only then writes the rule, has had a look at the rule with each run. So an attempt keeps the bound that each such rule
would have had, and that decides later whether the look met the rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tallystick.evals.datasets.slices import DEV
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.kinds import pass_hat_name
from tallystick.evals.gate.measure_rules import split_score
from tallystick.evals.gate.measures import Measure
from tallystick.evals.storage.results import RunResult, SliceResult

MOST_BOUNDS_NOTED = 60
_TAKEN_AS_GIVEN = (None, "waived")
"""With any other judge behind a figure, only the report's own bound allows for that judge's errors."""


class _Shown(NamedTuple):
    """A rule that could be written on a figure in the report."""

    rule: str
    laxest: float | None
    """A threshold that anything meets. None where no bound can be worked out."""
    measure: Measure | None = None
    bound: float | None = None
    """If the report has it."""


class Unruled(NamedTuple):
    bounds: dict[str, dict[str, float | None]]
    """By slice and rule."""
    is_cut_short: bool


def unruled(report: RunResult, basis: Basis) -> Unruled:
    """The report must have its cases."""
    written = {(name, rule) for name, rule, _ in basis.rules}
    shown = [
        (name, each)
        for name, figures in report.slices.items()
        if name != DEV
        for each in _shown(figures)
        if (name, each.rule) not in written
    ]
    bounds: dict[str, dict[str, float | None]] = {}
    rules = []
    measures = {}
    for name, each in shown[:MOST_BOUNDS_NOTED]:
        bounds.setdefault(name, {})[each.rule] = each.bound
        # An ordinary bound does not hold for a slice that stopped early.
        if each.bound is None and each.laxest is not None and not report.slices[name].skipped:
            rules.append((name, each.rule, each.laxest))
            if each.measure:
                measures[each.rule] = each.measure
    if rules:
        with_rules = msgspec.structs.replace(basis, rules=rules, measures=measures, floors=[])
        for result in with_rules.decide(report.cases)[: len(rules)]:
            bounds[result.slice][result.rule] = result.bound
    return Unruled(bounds, len(shown) > MOST_BOUNDS_NOTED)


def _shown(figures: SliceResult) -> Iterator[_Shown]:
    """A figure that no one could have passed a rule with is left out, as is a rate with no failure behind it."""
    yield from _of_scores(figures)
    for name, check in figures.checks.items():
        if check.passed < check.scored and check.judge != "uncalibrated":
            yield _Shown(f"checks.{name}.pass_rate", None, bound=check.lower)
            if check.baseline is not None:
                laxest = 1 if check.judge in _TAKEN_AS_GIVEN else None
                yield _Shown(f"checks.{name}.max_drop", laxest, Measure(f"checks.{name}", name))
    if figures.refusals:
        yield _Shown("max_over_refusal", 1)
    if figures.failed and figures.judge != "uncalibrated":
        tries = [k for k in map(int, figures.pass_hat_k) if k > 1]
        yield from (_Shown(pass_hat_name(k), 0) for k in tries)
        if tries:
            yield _Shown("max_flaky", 1)
        if figures.baseline:
            yield _Shown("max_drop", 1)


def _of_scores(figures: SliceResult) -> Iterator[_Shown]:
    for name, score in figures.scores.items():
        if score.mean is None or score.judge == "uncalibrated":
            continue
        subject = f"scores.{name}"
        low, high = score.range or (0, 0)
        check, key = split_score(name, figures.checks)
        rising = Measure(subject, check, "score", key, low, high)
        falling = msgspec.structs.replace(rising, is_reversed=True)
        rules = [
            _Shown(f"{subject}.min_mean", low, rising, score.lower),
            _Shown(f"{subject}.max_mean", high, falling, score.upper),
        ]
        if score.baseline is not None:
            rules.append(_Shown(f"{subject}.max_drop", high - low, rising))
            rules.append(_Shown(f"{subject}.max_rise", high - low, falling))
        can_be_bounded = score.range is not None and score.judge in _TAKEN_AS_GIVEN
        yield from (each if can_be_bounded else each._replace(laxest=None) for each in rules)
