"""What each check made of one reply. Trials that came out alike share one record, so a large run pays for few."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from math import isfinite
from typing import NamedTuple

from tallystick.evals.candidates.replies import NoScore
from tallystick.evals.checks.kind import Declaration, Measurement
from tallystick.evals.storage.results import CheckResult, CheckStatus, FactRows

MOST_SHARED = 4096
_STATUSES: Mapping[bool | None, CheckStatus] = {True: "passed", False: "failed", None: "measured"}


class CheckEntry(NamedTuple):
    """A check's name and result, in a form that can be hashed."""

    name: str
    status: CheckStatus
    facts: FactRows = ()
    score: float | None = None
    scores: tuple[tuple[str, float | None], ...] = ()
    criteria: tuple[tuple[str, str | float], ...] = ()


@lru_cache(MOST_SHARED)
def shared(entries: tuple[CheckEntry, ...]) -> dict[str, CheckResult]:
    """Many trials hold what this returns, so it must never be changed."""
    return {each.name: _result(each) for each in entries}


def _result(entry: CheckEntry) -> CheckResult:
    return CheckResult(entry.status, entry.score, dict(entry.scores) or None, entry.facts, dict(entry.criteria) or None)


def entry_of(name: str, found: Measurement, declared: Declaration) -> CheckEntry:
    """Raises `NoScore` for a score that is outside its range, or was declared and is not there."""
    scores = {key: _known(value) for key, value in found.scores.items()}
    score = _known(found.score)
    given = scores if found.score is None else {"": score, **scores}
    for key in declared.ranges:
        if key not in given:
            raise NoScore("harness", f"it gave no {_called(key)}. Return one, or None where it is not known.")
    for key, value in given.items():
        limits = declared.range_of(key)
        if value is not None and limits and not limits[0] <= value <= limits[1]:
            raise NoScore(
                "harness",
                f"its {_called(key)} is {value:g}, outside {limits[0]:g} to {limits[1]:g}. Correct it, or the `range`.",
            )
    status = _STATUSES[found.holds]
    return CheckEntry(name, status, found.facts, score, tuple(scores.items()), tuple(found.criteria.items()))


def _known(value: float | None) -> float | None:
    if value is None or not isfinite(value):
        return None
    return float(value)


def _called(key: str) -> str:
    return f"score {key!r}" if key else "score"
