"""`retrieval`: scores the ranking of what was retrieved against the documents that are relevant to the case."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

from tallystick.evals.candidates.passages import EARLIER_TURN, NO_CONTEXT, name_of, read_passages, typed_data
from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.checks.builtin.structure import filler
from tallystick.evals.checks.kind import CheckContext, Finding, Measurement, Test, quote
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.suite.registration import register_check
from tallystick.stats import ranking

DEFAULT_K = 10
MAX_GRADE = 1e6

_SEPARATOR = re.compile(r"[,、;|\n]")
_MOST_SHOWN = 5


class _Relevant(NamedTuple):
    grades: dict[str, float]
    cell: str | None = None
    """The text that was split into names. It may be one name after all, such as "Washington, D.C."."""


@register_check("retrieval", builder=True, options=("k", "threshold"))
def retrieval(context: CheckContext) -> Test[_Relevant]:
    k = context.check.k or DEFAULT_K
    threshold = context.check.threshold
    if threshold is not None and not 0 < threshold <= 1:
        raise context.place["threshold"].error("this is the least recall that passes. Write one above 0, up to 1.")
    context.declared.decides = threshold is not None
    context.declared.ranges.update(dict.fromkeys(ranking.MEASURES, (0.0, 1.0)))
    written = filler(context, context.check.retrieval)

    def expect(case: Case) -> _Relevant:
        try:
            relevant = _relevant(written(case))
        except ValueError as error:
            raise context.refuse(case, str(error)) from None
        if not any(grade > 0 for grade in relevant.grades.values()):
            raise context.refuse(case, "no document is relevant. Name one, or limit the check with `slice:`.")
        context.items(list(relevant.grades), case)  # Refuses a blank, and a spreadsheet's error.
        return relevant

    def verify(relevant: _Relevant, text: str, reply: Reply) -> Finding:
        found = _ranking(text, reply, k)
        grades = {relevant.cell: 1.0} if relevant.cell is not None and relevant.cell in found else relevant.grades
        scores = ranking.measures(found, grades, k)
        missed = [name for name, grade in grades.items() if grade > 0 and name not in found]
        seen = f"has every relevant document in its first {k}"
        if missed:
            seen = f"lacks {_some(missed)} in its first {k}, which are {_some(found) or 'none'}"
        return Measurement(None if threshold is None else scores["recall"] >= threshold, seen, scores=scores)

    return Test(expect, verify)


def _relevant(value: Any) -> _Relevant:
    """Raises `ValueError`."""
    if isinstance(value, str):
        value = typed_data(normalise(value))
    if isinstance(value, dict):
        return _Relevant({_name(name): _grade(grade) for name, grade in value.items()})
    if isinstance(value, list):
        if any(isinstance(each, dict | list) for each in value):
            raise ValueError('the list holds more than ids. Give ["a", "b"], or grades such as {"a": 2, "b": 1}.')
        return _Relevant(dict.fromkeys(map(_name, value), 1.0))
    cell = _name(value)
    if cell.startswith("{"):
        raise ValueError('the grades are not JSON. Write them as {"a": 2, "b": 1}.')
    listed = cell[1:-1] if cell.startswith("[") and cell.endswith("]") else cell
    names = (name.strip(" \t\"'“”‘’") for name in _SEPARATOR.split(listed))
    return _Relevant(dict.fromkeys(filter(None, names), 1.0), cell)


def _grade(value: Any) -> float:
    grade = math.nan
    with suppress(TypeError, ValueError, OverflowError):
        grade = float(0 if value is None else value)  # A table of objects has null under another row's keys.
    if not abs(grade) <= MAX_GRADE:
        raise ValueError(f"the grade {quote(as_text(value))} is not a number up to a million. Write one such as 2.")
    return grade


def _name(value: Any) -> str:
    return normalise(as_text(value)).strip()


def _ranking(text: str, reply: Reply, k: int) -> list[str]:
    """From the context. A retriever that is tested alone may give its list as the reply."""
    passages = reply.context
    if passages is None and isinstance(listed := typed_data(text), list):
        passages = read_passages(listed)
    if passages is None:
        raise NoScore("missing", NO_CONTEXT)
    latest = [each for each in passages if not (isinstance(each, dict) and EARLIER_TURN in each)]
    names = [name_of(each) for each in latest[:k]]
    if None in names:
        raise NoScore("missing", "a retrieved passage has no `id` and no `text`. Give each an `id`.")
    return list(map(_name, names))


def _some(names: list[str]) -> str:
    shown = ", ".join(map(quote, names[:_MOST_SHOWN]))
    return f"{shown} and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else shown
