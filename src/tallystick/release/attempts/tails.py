"""Notes how a run stood against any limit on latency or cost, since every report shows both.

Such a rule's bound depends on its limit. So what is kept is the lowest limit that the run would have passed.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tallystick.digest import digest_list
from tallystick.evals.datasets.slices import DEV, OVERALL
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.kinds import KINDS, Unit
from tallystick.evals.gate.rules import MaxTail
from tallystick.evals.storage.results import CaseResult, RunResult
from tallystick.stats import bounds

TAIL_RULES = [name for name, kind in KINDS.items() if kind.make and kind.unit in (Unit.SECONDS, Unit.DOLLARS)]


def lowest_limits(
    report: RunResult, basis: Basis, gating: Sequence[CaseResult], most_slices: int
) -> Iterator[tuple[str, str, float]]:
    """Each slice, rule and limit. A slice is left out unless all of its cases are in the report."""
    whole = (
        name
        for name, figures in report.slices.items()
        if name != DEV and name not in basis.sealed and not (figures.skipped or figures.suppressed)
    )
    names = list(islice(whole, most_slices))
    rules = [rule for name in names for rule in _passable(report, basis, name)]
    if not rules:
        return
    # Each array has an entry for each try, since a run may have a million cases.
    tries = [len(case.trials) for case in gating]
    first_rows: dict[str, int] = {}
    cases = [first_rows.setdefault(case.copy_of, row) if case.copy_of else row for row, case in enumerate(gating)]
    owners = np.repeat(cases, tries)
    values = {quantity: _values(gating, quantity) for quantity in {rule.quantity for rule in rules}}
    members = {name: np.repeat([name in case.slices for case in gating], tries) for name in names}
    for rule in rules:
        is_in = members[rule.slice]
        if (limit := _lowest_limit(rule, values[rule.quantity][is_in], owners[is_in])) is not None:
            yield rule.slice, rule.name, limit


def highest_values(report: RunResult, basis: Basis, gating: Sequence[CaseResult]) -> dict[str, float | None]:
    """The slowest reply's latency, and the dearest one's cost. None where a sealed case may have had more."""
    found: dict[str, float | None] = {}
    for quantity in dict.fromkeys(rule.quantity for rule in _passable(report, basis, OVERALL)):
        found[quantity] = None if basis.holdouts else float(np.nanmax(_values(gating, quantity), initial=0))
    return found


def timing_of(cases: Sequence[CaseResult]) -> str:
    """The same for a replay, and not for new replies in the same words."""
    replies = (trial.reply for case in cases for trial in case.trials if trial.reply)
    return digest_list(sorted((each.latency or 0, each.cost or 0) for each in replies))[-8:]


def _passable(report: RunResult, basis: Basis, slice_name: str) -> Iterator[MaxTail]:
    """The rules on what the report shows, if the slice has enough cases to pass them."""
    figures = report.slices[slice_name]
    for name in TAIL_RULES:
        rule = basis.rule(slice_name, name, 0)
        assert isinstance(rule, MaxTail)
        if getattr(figures, rule.quantity) and figures.cases >= (rule.least_cases() or 0):
            yield rule


def _values(cases: Sequence[CaseResult], quantity: str) -> NDArray[np.float64]:
    """Of each try. NaN where it is not known."""
    return np.array([getattr(trial.reply, quantity, None) for case in cases for trial in case.trials], float)


def _lowest_limit(rule: MaxTail, values: NDArray[np.float64], owners: NDArray[np.intp]) -> float | None:
    """It is the rule's worst view, in arrays. `owners` has the case of each value, which is one for all its copies."""
    _, cases, tries = np.unique(owners, return_inverse=True, return_counts=True)

    def passes(limit: float) -> bool:
        within = np.bincount(cases, values <= limit)
        scores, counts = np.unique(1 - (tries - within) / tries, return_counts=True)
        return bounds.clears(dict(zip(scores.tolist(), counts.tolist(), strict=True)), rule.bar, rule.alpha)

    limits: list[float] = np.unique(values[np.isfinite(values)]).tolist()
    place = bisect_left(limits, True, key=passes)
    return limits[place] if place < len(limits) else None
