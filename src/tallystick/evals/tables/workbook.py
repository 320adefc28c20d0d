"""XLSX sheets, with each cell turned back into what was typed.

A spreadsheet stores `50%` as 0.5 and may show 7 as `007`. Only the cell's number format tells, which is why this uses
openpyxl: faster readers do not expose it.
"""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl

from tallystick.documents.text import MAX_FILE_BYTES, read_bytes
from tallystick.errors import InputError, describe, suggest
from tallystick.evals.tables.rows import HEADER_SEARCH_ROWS, Layout, Row, without_blank_rows

_ZEROS = re.compile(r"(0+)(?:\.(0+))?%?")


def read(path: Path, sheet: str | None, layout: Layout) -> Iterator[tuple[int, Row]]:
    data = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > MAX_FILE_BYTES:
            raise InputError("the workbook unpacks to more than 1 GB. Split it, or save it as CSV.", str(path))
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
            if sheet is not None and sheet not in book.sheetnames:
                raise InputError(f"there is no sheet {sheet!r}. {suggest(sheet, book.sheetnames)}", str(path))
            pages = [book[sheet]] if sheet else [page for page in book.worksheets if page.sheet_state == "visible"]
            grids = {page.title: list(without_blank_rows(_grid(page, str(path)))) for page in pages}
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 - openpyxl raises whatever its ZIP and XML parsers do
        raise InputError(
            f"this is not a readable workbook ({describe(error)}). Save it again as .xlsx, with no password.", str(path)
        ) from None
    fit = {
        title: max(layout.likeness(cells)[0] for _, cells in grid[:HEADER_SEARCH_ROWS])
        for title, grid in grids.items()
        if grid
    }
    best = [title for title in fit if fit[title] == max(fit.values())]
    if len(best) > 1:
        raise InputError(f"the sheets {', '.join(best)} could each be meant. Name one with `sheet:`.", str(path))
    return layout.rows(grids[best[0]] if best else [])


def _grid(page: Any, name: str) -> Iterator[tuple[int, list[str]]]:
    page.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
    for line, cells in enumerate(page.iter_rows(), 1):
        for cell in cells:
            if cell.data_type == "e":
                raise InputError(
                    f"cell {cell.coordinate} holds the error {cell.value}. Fix its formula.", f"{name}:{line}"
                )
        yield line, [_typed(cell) for cell in cells]


def _typed(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time) and "s" not in cell.number_format.lower():
        return re.sub(r"(\d\d:\d\d):00$", r"\1", str(value))
    return str(value)


def _number(value: float, number_format: str) -> str:
    percent = "%" if "%" in re.sub(r'"[^"]*"|\\.', "", number_format) else ""
    # Spreadsheets keep 15 digits. The rest is the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}").scaleb(2 if percent else 0)
    whole, _, fraction = f"{abs(number):f}".partition(".")
    if zeros := _ZEROS.fullmatch(number_format):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return f"{'-' if number < 0 else ''}{whole}{'.' if fraction else ''}{fraction}{percent}"
