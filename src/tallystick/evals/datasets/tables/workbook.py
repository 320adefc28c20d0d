"""XLSX sheets, with each cell turned back into what was typed.

A spreadsheet stores `50%` as 0.5 and may show 7 as `007`. Only the cell's number format tells, which is why this uses
openpyxl: faster readers do not expose it.
"""

from __future__ import annotations

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from tallystick.documents.text import read_bytes
from tallystick.errors import InputError, describe, suggest
from tallystick.evals.datasets.tables.archive import excess
from tallystick.evals.datasets.tables.rows import HEADER_SEARCH_ROWS, Row, TableLayout, without_blank_rows

MAX_GRID_CELLS = 100_000_000

_ZEROS = re.compile(r"[#,]*(0[-0]*)(?:\.(0+))?%?")


def read(path: Path, sheet: str | None, layout: TableLayout) -> Iterator[tuple[int, Row]]:
    data = read_bytes(path)
    book = _load(data, path, values=False)
    if sheet is not None and sheet not in book.sheetnames:
        raise InputError(f"there is no sheet {sheet!r}. {suggest(sheet, book.sheetnames)}", str(path))
    pages = [book[sheet]] if sheet else [page for page in book.worksheets if page.sheet_state == "visible"]
    fit = {
        page.title: max(layout.likeness(cells)[0] for _, cells in top)
        for page in pages
        if (top := list(islice(without_blank_rows(_grid(page, path)), HEADER_SEARCH_ROWS)))
    }
    best = [title for title in fit if fit[title] == max(fit.values())]
    if len(best) > 1:
        fix = "Name one with `sheet:` in a suite, or hide the others."
        raise InputError(f"the sheets {', '.join(best)} could each be meant. {fix}", str(path))
    if not best:
        return iter(())
    page = book[best[0]]
    formulas = {cell.coordinate for cell in page._cells.values() if cell.data_type == "f"}
    if formulas:
        page = _load(data, path, values=True)[best[0]]
    for cell in page._cells.values():
        where = f"{path}:{cell.row}"
        if cell.data_type == "e":
            raise InputError(f"cell {cell.coordinate} holds the error {cell.value}. Fix its formula.", where)
        if formulas and cell.value is None and cell.data_type == "n" and cell.coordinate in formulas:
            raise InputError(
                f"the formula in {cell.coordinate} has no saved value. Open the file and save it again.", where
            )
    return layout.rows(_grid(page, path))


def sheet_names(path: Path) -> list[str]:
    """Hidden sheets too."""
    return [page.title for page in _load(read_bytes(path), path, values=False).worksheets]


def _load(data: bytes, path: Path, *, values: bool) -> Any:
    try:
        if not (problem := excess(data)):
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(io.BytesIO(data), data_only=values, keep_links=False)
    except Exception as error:  # noqa: BLE001 - openpyxl raises whatever its ZIP and XML parsers do
        raise InputError(
            f"this is not a readable workbook ({describe(error)}). Save it again as .xlsx, with no password.", str(path)
        ) from None
    raise InputError(problem, str(path))


def _grid(page: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    # Only the cells that exist: one formatted cell far away would make a walk over the rectangle take minutes.
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    for (line, column), cell in page._cells.items():
        if cell.value is not None:
            rows[line][column] = _typed(cell)
    for merged in page.merged_cells.ranges:
        if text := rows[merged.min_row].get(merged.min_col):
            for line in range(merged.min_row + 1, merged.max_row + 1):
                rows[line][merged.min_col] = text
    width = max((column for cells in rows.values() for column in cells), default=0)
    if width * len(rows) > MAX_GRID_CELLS:
        raise InputError(
            f"the sheet {page.title} spans {len(rows):,} rows by {width:,} columns. Clear the cells far to the right.",
            str(path),
        )
    for line in sorted(rows):
        yield line, [rows[line].get(column, "") for column in range(1, width + 1)]


def _typed(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time) and "s" not in cell.number_format.lower():
        return re.sub(r"(\d\d:\d\d):00$", r"\1", str(value))
    return str(value)


def _number(value: float, number_format: str) -> str:
    # The part for positive numbers, without padding, colours and escapes.
    shape = re.sub(r'_.|\[[^]]*]|"[^"]*"|\\', "", number_format.partition(";")[0])
    percent = "%" if "%" in shape else ""
    # Spreadsheets keep 15 digits. The rest is the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}").scaleb(2 if percent else 0)
    whole, _, fraction = f"{abs(number):f}".partition(".")
    if (zeros := _ZEROS.fullmatch(shape)) and "-" not in zeros[1]:
        whole = whole.zfill(len(zeros[1]))
        fraction = fraction.ljust(len(zeros[2] or ""), "0")
    elif zeros and len(whole) <= (size := shape.count("0")):
        whole = shape.replace("0", "{}").format(*whole.zfill(size))  # A postcode or a telephone number.
    return f"{'-' if number < 0 else ''}{whole}{'.' if fraction else ''}{fraction}{percent}"
