"""What a user's function says by its return value: a verdict, a score, named scores, or nothing that can be used."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from tallystick.documents.settings import Place
from tallystick.evals.candidates.replies import NoScore
from tallystick.evals.checks.kind import CheckContext, Finding, Measurement

MOST_SCORES = 100
LONGEST_NAME = 80


def declare_scores(context: CheckContext) -> None:
    """From a check's `range`. Raises `InputError`."""
    written = context.check.range
    declared = context.declared
    declared.decides = None
    declared.has_other_scores = not isinstance(written, dict)
    if isinstance(written, dict):
        declared.ranges.update({name: _range(own, context.place["range"][name]) for name, own in written.items()})
    elif written is not None:
        declared.other_range = _range(written, context.place["range"])


def _range(written: list[float], place: Place) -> tuple[float, float]:
    if len(written) != 2 or not 0 < written[1] - written[0] < math.inf:
        raise place.error("a range is the least score and then the greatest. Write one such as [1, 5].")
    return written[0], written[1]


def finding(result: Any, name: str, threshold: float | None, *, has_range: bool = False) -> Finding:
    """What the function of that name says by returning `result`. Raises `NoScore`."""
    reason = ""
    if isinstance(result, tuple) and len(result) in (2, 3) and isinstance(result[-1], str):
        reason = f": {result[-1].encode(errors='replace').decode()[:500]}"
        result = result[0] if len(result) == 2 else result[:2]
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        holds = _plain(result[0])
        if isinstance(holds, bool):
            return Measurement(holds, f"got {holds} from {name}{reason}", scores=_named(result[1], name))
    if isinstance(result, Mapping):
        return _of_scores(_named(result, name), name, threshold, reason)
    result = _plain(result)
    if isinstance(result, bool):
        return result, f"got {result} from {name}{reason}"
    if not isinstance(result, Real | Decimal) or not math.isfinite(result):
        problem = f"{name} returned {result!r:.80}. Return True, False or a finite number, or a dict of named scores."
        raise NoScore("harness", problem)
    score = float(result)
    if threshold is None and has_range:
        return Measurement(None, f"scored {score:g} by {name}{reason}", score=score)
    if threshold is None and not 0 <= score <= 1:
        raise NoScore("harness", f"{name} returned {result}, outside 0 to 1. Give the check a `threshold` or `range`.")
    bar = 1 if threshold is None else threshold
    return Measurement(score >= bar, f"scored {score:g} by {name}; the threshold is {bar:g}{reason}", score=score)


def _of_scores(scores: dict[str, float | None], name: str, threshold: float | None, reason: str) -> Measurement:
    """With a threshold, every score must reach it."""
    if threshold is None:
        return Measurement(None, f"was scored by {name}{reason}", scores=scores)
    short = [f"{key} {value:g}" for key, value in scores.items() if value is not None and value < threshold]
    if not short and None in scores.values():
        raise NoScore("harness", f"{name} left a score unknown, so it cannot be held to the threshold")
    seen = f"scored {', '.join(short) or 'enough'} by {name}; the threshold is {threshold:g}{reason}"
    return Measurement(not short, seen, scores=scores)


def _named(given: Mapping[Any, Any], name: str) -> dict[str, float | None]:
    if not 0 < len(given) <= MOST_SCORES:
        raise NoScore("harness", f"{name} returned {len(given):,} scores. Return from 1 to {MOST_SCORES}.")
    scores: dict[str, float | None] = {}
    for key, cell in given.items():
        if not (isinstance(key, str) and key.isprintable() and 0 < len(key) <= LONGEST_NAME):
            raise NoScore("harness", f"{name} named a score {key!r:.80}. Use at most {LONGEST_NAME} characters.")
        value = _plain(cell)
        if value is not None and (not isinstance(value, Real | Decimal) or math.isinf(value)):
            raise NoScore("harness", f"{name} returned {value!r:.80} for {key}. A score is a finite number, or None.")
        scores[str(key)] = None if value is None or math.isnan(value) else float(value)
    return scores


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's own."""
    return value.item() if getattr(value, "shape", None) == () else value
