"""Slices that are written as CEL conditions over `case`. A condition that cannot be evaluated stops the run."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from cel_expr_python import cel

from tallystick.documents.cel import Program, why_stopped
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import column_key
from tallystick.evals.suite.templates import columns_named

MOST_REMEMBERED = 10_000

_AGAINST_VALUE = re.compile(r"""\bcase(?:\.\w+|\[[^]]*\])\s*(?:[=!]=|in\s*\[)\s*(?:-?[0-9]|true\b|false\b)""")
_CASE = re.compile(r"\bcase\b")
_ONE_COLUMN = re.compile(r"""\bcase(?:\.\w+\b(?!\()|\[\s*['"][^'"\\]+['"]\s*\])""")
_ENVIRONMENT = cel.NewEnv(variables={"case": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)})


class Conditions:
    def __init__(self, sources: dict[str, str], place: Place) -> None:
        self._order = {name: number for number, name in enumerate(sources)}
        alike = defaultdict(list)
        for name, source in sources.items():
            reads_whole_row = len(_CASE.findall(source)) > len(_ONE_COLUMN.findall(source))
            alike[frozenset(columns_named(source)), reads_whole_row].append(_Condition(name, source, place[name]))
        self._groups = [_Group(conditions, *reads) for reads, conditions in alike.items()]
        self.columns = {column_key(name) for names, _ in alike for name in names}

    def met_by(self, case: Case) -> tuple[str, ...]:
        """The names of those that hold, in the suite's order."""
        return tuple(
            sorted((name for group in self._groups for name in group.met_by(case)), key=self._order.__getitem__)
        )


class _Condition:
    def __init__(self, name: str, source: str, place: Place) -> None:
        self.name = name
        self._place = place
        try:
            self._program = Program(_ENVIRONMENT, source)
        except RuntimeError as error:
            raise place.error(
                f"this is not a valid CEL condition ({str(error).splitlines()[0]}). Write it like `case.lang == 'ja'`."
            ) from None
        self._compared = {column for match in _AGAINST_VALUE.finditer(source) for column in columns_named(match[0])}
        """The columns that it compares with a number or a truth value."""

    def holds(self, activation: cel.Activation, variables: dict[str, Any], case: Case) -> bool:
        try:
            result = self._program.evaluate(activation, variables).value()
        except (RuntimeError, MemoryError) as error:
            problem = f"the slice at {self._place} fails on this case ({why_stopped(error)})."
            raise InputError(problem, case.where) from None
        for column in self._compared:
            if isinstance(case.row.get(column), str):
                result = f"{column} is text, which equals no number or truth value"
        if not isinstance(result, bool):  # The library gives an error as its text.
            raise InputError(
                f"the slice at {self._place} is neither true nor false for this case ({result}). "
                "Test for a column with has(case.name), and compare text cells as numbers with double(case.name).",
                case.where,
            )
        return result


@dataclass
class _Group:
    """Conditions that read the same columns. They share one input, and cases with the same cells share one answer."""

    conditions: list[_Condition]
    named: frozenset[str]
    reads_whole_row: bool
    _known: dict[str, list[str]] = field(default_factory=dict)

    def met_by(self, case: Case) -> list[str]:
        row = case.row
        names = (*row, *self.named) if self.reads_whole_row else self.named
        cells = {name: _for_cel(row[name]) for name in names if name in row}
        if (met := self._known.get(key := repr(cells))) is None:
            variables = {"case": cells}
            activation = _ENVIRONMENT.Activation(variables)
            met = [each.name for each in self.conditions if each.holds(activation, variables, case)]
            if len(self._known) < MOST_REMEMBERED:
                self._known[key] = met
        return met


def _for_cel(value: Any) -> Any:
    # The CEL library cuts a string at NUL, and takes only exact built-in types.
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return float(value) if isinstance(value, float) else value
