"""Reads a file that was shown to someone, whatever its form."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tallystick.documents import yaml_tree
from tallystick.documents.text import read_text
from tallystick.errors import InputError
from tallystick.evals.datasets.includes import Includes
from tallystick.evals.datasets.tables import Row, read_rows
from tallystick.release.holdouts import leaks

_WORKBOOKS = (".xlsx", ".xlsm")
_TABLES = (*_WORKBOOKS, ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_TREES = (".json", ".yaml", ".yml")


class ExposedFile(NamedTuple):
    cells: list[str]
    documents: list[str]
    """Running text."""
    marks: set[str]
    """Of each row, cell and line."""


def read_exposed_file(file: Path, encoding: str | None) -> ExposedFile:
    suffix = file.suffix.lower()
    rows = list[Row]()
    documents = list[str]()
    if suffix in _TABLES:
        tables = [_rows(file, read_rows(file, (), encoding=encoding, sheet=each)) for each in _sheets(file)]
        rows = [row for table in tables for row in table]
        values = [name for table in tables if table for name in table[0]]  # A file of examples may have no header.
    else:
        documents = [text := read_text(file, encoding)]
        values = []
        if suffix in _TREES:
            numbered = []
            with suppress(InputError):  # It need not be a list of cases.
                numbered = list(read_rows(file, (), encoding=encoding))
            rows = _rows(file, numbered)
            with suppress(InputError, ValueError, RecursionError):
                tree = json.loads(text) if suffix == ".json" else yaml_tree.resolve(yaml_tree.parse(text, str(file)))
                values = leaks.cells(Row(tree=tree))
    cells = [*(text for row in rows for text in leaks.cells(row)), *values]
    lines = [line for text in (*documents, *values) for line in text.splitlines() if line.strip()]
    return ExposedFile(cells, documents, leaks.marks_of_shown(rows) | set(map(leaks.mark, (*values, *lines))))


def _rows(file: Path, numbered: Iterable[tuple[int, Row]]) -> list[Row]:
    """Whoever was given cases was given the files that they include."""
    includes = Includes(file.parent, file.parent)
    return [includes.filled(row, str(file), line) for line, row in numbered]


def _sheets(file: Path) -> Sequence[str | None]:
    """Whoever was given a workbook was given all of it."""
    if file.suffix.lower() not in _WORKBOOKS:
        return [None]
    from tallystick.evals.datasets.tables.workbook import sheet_names

    return sheet_names(file)
