"""A row whose columns answer to any spelling of their names, and how a grid of cells becomes such rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from tallystick.errors import InputError
from tallystick.evals.datasets.normalise import label

HEADER_SEARCH_ROWS = 30
MAX_FILLED_CELLS = 1_000_000
FILLED_PER_ROW = 100
"""Short rows are filled with blanks, which under a very wide header would make a small file huge."""

Grid = Iterable[tuple[int, list[str]]]


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Expected Answer ` and `expected_answer` are one column."""
    return re.sub(r"\s+", "_", label(name))


class Row(dict[str, Any]):
    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[column_key(name)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and dict.__contains__(self, column_key(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return dict.get(self, column_key(name), default)


class Spelled(float):
    """A number from a file that prints as it was typed: 1.10 stays 1.10."""

    text: str

    def __new__(cls, text: str) -> Spelled:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


_encode = msgspec.json.Encoder(enc_hook=lambda value: msgspec.Raw(value.text)).encode


def as_text(value: Any) -> str:
    """A cell as text: nothing for null, and JSON for truth values, lists and objects."""
    if isinstance(value, (str, Spelled)):
        return str(value)
    return "" if value is None else _encode(value).decode()


def row_of(cells: Mapping[str, Any], where: str) -> Row:
    row = Row(zip(map(column_key, cells), cells.values(), strict=True))
    if len(row) < len(cells):
        refuse_repeats(list(cells), where)
    return row


def refuse_repeats(names: Sequence[str], where: str) -> None:
    seen: set[str] = set()
    for name in names:
        if (key := column_key(name)) and key in seen:
            raise InputError(f"two columns are named {name.strip()!r}. Rename or remove one.", where)
        seen.add(key)


def without_blank_rows(grid: Grid) -> Iterator[tuple[int, list[str]]]:
    return ((line, cells) for line, cells in grid if "".join(cells).strip())


@dataclass(frozen=True)
class TableLayout:
    """What is known of a grid beforehand: the columns that are wanted, or the header that it lacks."""

    name: str
    wanted: frozenset[str]
    header: list[str] | None
    pad: bool
    """Whether the cells that a short row lacks are blank, or absent."""

    def likeness(self, cells: list[str]) -> tuple[int, int]:
        """How like the header a row is: by the wanted columns that it names, or else by having several cells."""
        # The id is optional, so a later row or another sheet must not win by it.
        found = len((self.wanted - {"id"} or self.wanted).intersection(column_key(cell[:200]) for cell in cells))
        return found, 2 if found else min(2, sum(1 for cell in cells if cell.strip()))

    def rows(self, grid: Grid) -> Iterator[tuple[int, Row]]:
        grid = without_blank_rows(grid)
        names = self.header
        if names is None:
            top = list(islice(grid, HEADER_SEARCH_ROWS))
            if not top:
                return
            at = max(range(len(top)), key=lambda index: self.likeness(top[index][1]))
            line, names = top[at]
            refuse_repeats(names, f"{self.name}:{line}")
            grid = chain(top[at + 1 :], grid)
        else:
            refuse_repeats(names, self.name)
        keys = [column_key(name) for name in names]
        while keys and not keys[-1]:
            keys.pop()
        width = len(keys)
        filled = 0
        for line, cells in grid:
            if len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"this row has more cells than the header's {width}. "
                    "Name the extra column, or put double quotes around a cell that holds the separator.",
                    f"{self.name}:{line}",
                )
            if len(cells) < width and self.pad:
                filled += max(0, width - len(cells) - FILLED_PER_ROW)
                if filled > MAX_FILLED_CELLS:
                    raise InputError(
                        f"the header has {width:,} columns, and the rows have far fewer. Remove the unused columns.",
                        f"{self.name}:{line}",
                    )
            if cells == names:
                continue  # The header again, where two files were joined.
            row = Row(zip(keys, chain(cells, [""] * (width - len(cells)) * self.pad), strict=False))
            row.pop("", None)
            yield line, row
