"""Decides which slices each case belongs to."""

from __future__ import annotations

import typing
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from tallystick.documents.cells import as_list
from tallystick.documents.settings import Place
from tallystick.errors import suggest
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.faults import faults_of
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.tables import as_text, column_key
from tallystick.evals.suite.suite import Role, Suite
from tallystick.locales.reasons import note

OVERALL = "overall"
DEV = "dev"
HOLDOUT = "holdout"
ROLES: tuple[str, ...] = typing.get_args(Role)
_BLANK = ("",)


class Slices:
    def __init__(self, suite: Suite, suite_place: Place) -> None:
        self.columns: set[str] = set()
        self._place = place = suite_place["slices"]
        self._by_columns: dict[str, dict[str, set[str]]] = {}
        self._conditions_met: Callable[[Case], tuple[str, ...]] = lambda _: ()
        expressions = {}
        self.declared = list(suite.slices or {})
        self.faults = faults_of(suite, suite_place["faults"])
        self.names = [OVERALL, *self.declared, *ROLES, *self.faults]
        for name in self.faults.keys() & {OVERALL, *self.declared, *ROLES}:
            raise suite_place["faults"].error(f"{name!r} is also a slice. Give the fault another `name`.")
        for name, condition in (suite.slices or {}).items():
            if name == OVERALL or name in ROLES:
                raise place[name].error("that slice is built in. Choose another name.")
            if isinstance(condition, str):
                expressions[name] = condition
            else:
                self._by_columns[name] = {
                    column_key(column): {label(as_text(each)) for each in as_list(value)}
                    for column, value in condition.items()
                }
                self.columns |= self._by_columns[name].keys()
        if expressions:
            from tallystick.evals.datasets.conditions import Conditions

            conditions = Conditions(expressions, place)
            self._conditions_met = conditions.met_by
            self.columns |= conditions.columns

    def require(self, name: str, place: Place) -> None:
        if name not in self.names:
            raise place.error(f"there is no slice {name!r}. {suggest(name, self.names)} Define others under `slices:`.")

    def assign(self, cases: list[Case]) -> list[str]:
        """Returns warnings."""
        columns = sorted({column for wanted in self._by_columns.values() for column in wanted})
        self._require_columns(cases, columns)

        @cache  # Cases with the same labels share one answer, so a hundred slices cost little more than one.
        def slices_of(cells: tuple[tuple[str, ...], ...], met: tuple[str, ...], role: str) -> tuple[str, ...]:
            labels = dict(zip(columns, cells, strict=True))
            matched = [
                name
                for name, wanted in self._by_columns.items()
                if all(not values.isdisjoint(labels[column]) for column, values in wanted.items())
            ]
            return OVERALL, *matched, *met, role

        blank = Counter[str]()
        for case in cases:
            cells = tuple([_labels(case.row.get(column)) for column in columns])
            case.slices = slices_of(cells, self._conditions_met(case), case.origin.role)
            if _BLANK in cells:
                blank.update(column for column, cell in zip(columns, cells, strict=True) if cell == _BLANK)
        return [note("note_blank_column", column=column, blank=n) for column, n in blank.items()]

    def _require_columns(self, cases: list[Case], needed: list[str]) -> None:
        present = set[str]()
        for case in cases:
            if present.issuperset(needed):
                return
            present.update(case.row)
        for name, wanted in self._by_columns.items():
            for column in wanted.keys() - present:
                raise self._place[name].error(f"no case has a column {column!r}. {suggest(column, sorted(present))}")


def _labels(cell: Any) -> tuple[str, ...]:
    return tuple(label(as_text(each)) for each in cell) if isinstance(cell, list) else (label(as_text(cell)),)
