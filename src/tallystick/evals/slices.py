"""Decides which slices each case belongs to. A condition that cannot be evaluated stops the run."""

from __future__ import annotations

import re
import typing
from collections import Counter
from collections.abc import Callable
from typing import Any

from tallystick.documents.cel import why_stopped
from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.cases import Case
from tallystick.evals.faults import faults_of
from tallystick.evals.normalise import label
from tallystick.evals.suite import Role, Suite
from tallystick.evals.tables import as_text, column_key
from tallystick.evals.templates import columns_named

OVERALL = "overall"
DEV = "dev"
HOLDOUT = "holdout"
ROLES: tuple[str, ...] = typing.get_args(Role)

_AGAINST_VALUE = re.compile(r"""\bcase(?:\.\w+|\[[^]]*\])\s*(?:[=!]=|in\s*\[)\s*(?:-?[0-9]|true\b|false\b)""")


class Slices:
    def __init__(self, suite: Suite, suite_place: Place) -> None:
        self.columns: set[str] = set()
        self._place = place = suite_place["slices"]
        self._by_columns: dict[str, dict[str, set[str]]] = {}
        self._by_expression: dict[str, Callable[[Case], bool]] = {}
        self.declared = list(suite.slices or {})
        self.faults = faults_of(suite, suite_place["faults"])
        self.names = [OVERALL, *self.declared, *ROLES, *self.faults]
        for name in self.faults.keys() & {OVERALL, *self.declared, *ROLES}:
            raise suite_place["faults"].error(f"{name!r} is also a slice. Give the fault another `name`.")
        for name, condition in (suite.slices or {}).items():
            if name == OVERALL or name in ROLES:
                raise place[name].error("that slice is built in. Choose another name.")
            if isinstance(condition, str):
                self._by_expression[name] = _expression(condition, place[name])
                self.columns |= {column_key(column) for column in columns_named(condition)}
            else:
                self._by_columns[name] = {
                    column_key(column): {
                        label(as_text(each)) for each in (value if isinstance(value, list) else [value])
                    }
                    for column, value in condition.items()
                }
                self.columns |= self._by_columns[name].keys()

    def require(self, name: str, place: Place) -> None:
        if name not in self.names:
            raise place.error(f"there is no slice {name!r}. {suggest(name, self.names)} Define others under `slices:`.")

    def assign(self, cases: list[Case]) -> list[str]:
        """Returns warnings."""
        blank: Counter[str] = Counter()
        columns = sorted({column for wanted in self._by_columns.values() for column in wanted})
        self._require_columns(cases)
        # Cases with the same labels share one answer, so a hundred slices cost little more than one.
        known: dict[tuple[Any, ...], tuple[str, ...]] = {}
        for case in cases:
            cells = tuple(_labels(case.row.get(column)) for column in columns)
            chosen = tuple(name for name, holds in self._by_expression.items() if holds(case))
            key = cells, chosen, case.origin.role
            if key not in known:
                labels = dict(zip(columns, cells, strict=True))
                matched = [
                    name
                    for name, wanted in self._by_columns.items()
                    if all(not values.isdisjoint(labels[column]) for column, values in wanted.items())
                ]
                known[key] = (OVERALL, *matched, *chosen, case.origin.role)
            case.slices = known[key]
            blank.update(column for column, cell in zip(columns, cells, strict=True) if cell == ("",))
        return [f"Cases with no {column}, which are in no slice that uses it: {n:,}." for column, n in blank.items()]

    def _require_columns(self, cases: list[Case]) -> None:
        present, needed = set[str](), {column for wanted in self._by_columns.values() for column in wanted}
        for case in cases:
            if needed <= present:
                return
            present.update(case.row)
        for name, wanted in self._by_columns.items():
            for column in wanted.keys() - present:
                raise self._place[name].error(f"no case has a column {column!r}. {suggest(column, sorted(present))}")


def _labels(cell: Any) -> tuple[str, ...]:
    return tuple(label(as_text(each)) for each in cell) if isinstance(cell, list) else (label(as_text(cell)),)


def _expression(source: str, place: Place) -> Callable[[Case], bool]:
    from cel_expr_python import cel

    try:
        program = cel.NewEnv(variables={"case": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)}).compile(source)
    except RuntimeError as error:
        raise place.error(
            f"this is not a valid CEL condition ({str(error).splitlines()[0]}). Write it like `case.lang == 'ja'`."
        ) from None
    spellings = columns_named(source)

    compared = {column for match in _AGAINST_VALUE.finditer(source) for column in columns_named(match[0])}
    # Where the expression reads only columns that it names, cases with the same cells share one answer.
    only_named = len(re.findall(r"\bcase\b", source)) == len(
        re.findall(r"""\bcase(?:\.\w+\b(?!\()|\[\s*['"])""", source)
    )
    keys = [column_key(name) for name in spellings]
    known: dict[str, bool] = {}

    def holds(case: Case) -> bool:
        if not only_named:
            return evaluate(case)
        if (cells := repr([dict.get(case.row, key, ...) for key in keys])) not in known:
            known[cells] = evaluate(case)
        return known[cells]

    def evaluate(case: Case) -> bool:
        row = case.row
        cells = {name: _for_cel(row[name]) for name in (*row, *spellings) if name in row}
        try:
            result = program.eval(data={"case": cells})
        except (RuntimeError, MemoryError) as error:
            raise InputError(f"the slice at {place} fails on this case ({why_stopped(error)}).", case.where) from None
        texts = [column for column in compared if isinstance(row.get(column), str)]
        if texts or result.type() != cel.Type.BOOL:
            why = f"{texts[0]} is text, which equals no number or truth value" if texts else result.value()
            raise InputError(
                f"the slice at {place} is neither true nor false for this case ({why}). "
                "Test for a column with has(case.name), and compare text cells as numbers with double(case.name).",
                case.where,
            )
        return bool(result.value())

    return holds


def _for_cel(value: Any) -> Any:
    # The CEL library cuts a string at NUL, and takes only exact built-in types.
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return float(value) if isinstance(value, float) else value
