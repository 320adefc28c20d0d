"""Notes how a run stood against any limit on latency or cost, since every report shows both.

Such a rule's bound depends on its limit. So what is kept is the lowest limit that the run would have passed.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tallystick.digest import digest
from tallystick.evals.datasets.slices import DEV, OVERALL
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.evidence import by_slice
from tallystick.evals.gate.kinds import KINDS, Unit
from tallystick.evals.gate.rules import MaxTail
from tallystick.evals.storage.results import CaseResult, RunResult
from tallystick.stats import bounds

TAIL_RULES = [name for name, kind in KINDS.items() if kind.make and kind.unit in (Unit.SECONDS, Unit.DOLLARS)]


def lowest_limits(report: RunResult, basis: Basis, most_slices: int) -> Iterator[tuple[str, str, float]]:
    """Each slice, rule and limit. A slice is left out unless all of its cases are in the report."""
    whole = (
        name
        for name, figures in report.slices.items()
        if name != DEV and name not in basis.sealed and not (figures.skipped or figures.suppressed)
    )
    rules = [rule for name in islice(whole, most_slices) for rule in _passable(report, basis, name)]
    evidence = by_slice(report.cases) if rules else {}
    for rule in rules:
        if (limit := _lowest_limit(rule, evidence[rule.slice].cases)) is not None:
            yield rule.slice, rule.name, limit


def highest_values(report: RunResult, basis: Basis) -> dict[str, float | None]:
    """The slowest reply's latency, and the dearest one's cost. None where a sealed case may have had more."""
    found: dict[str, float | None] = {}
    for quantity in dict.fromkeys(rule.quantity for rule in _passable(report, basis, OVERALL)):
        found[quantity] = None
        if not basis.holdouts:
            trials = (trial for case in report.cases if DEV not in case.slices for trial in case.trials)
            found[quantity] = max(getattr(trial.reply, quantity, None) or 0 for trial in trials)
    return found


def timing_of(cases: Sequence[CaseResult]) -> str:
    """The same for a replay, and not for new replies in the same words."""
    replies = (trial.reply for case in cases for trial in case.trials if trial.reply)
    return digest(sorted((each.latency or 0, each.cost or 0) for each in replies))[-8:]


def _passable(report: RunResult, basis: Basis, slice_name: str) -> Iterator[MaxTail]:
    """The rules on what the report shows, if the slice has enough cases to pass them."""
    figures = report.slices[slice_name]
    for name in TAIL_RULES:
        rule = basis.rule(slice_name, name, 0)
        assert isinstance(rule, MaxTail)
        if getattr(figures, rule.quantity) and figures.cases >= (rule.least_cases() or 0):
            yield rule


def _lowest_limit(rule: MaxTail, cases: Sequence[CaseResult]) -> float | None:
    """It is the rule's worst view, in arrays, since a run may have a million cases and many limits are tried."""
    tries = np.array([len(case.trials) for case in cases])
    owners = np.repeat(np.arange(len(cases)), tries)
    given = (getattr(trial.reply, rule.quantity, None) for case in cases for trial in case.trials)
    values = np.array([np.inf if value is None else value for value in given])

    def passes(limit: float) -> bool:
        over = np.bincount(owners, values > limit, len(cases))
        scores, counts = np.unique(1 - over / tries, return_counts=True)
        return bounds.clears(Counter(dict(zip(scores.tolist(), counts.tolist(), strict=True))), rule.bar, rule.alpha)

    limits: list[float] = np.unique(values[np.isfinite(values)]).tolist()
    place = bisect_left(limits, True, key=passes)
    return limits[place] if place < len(limits) else None
