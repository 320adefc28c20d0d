"""Puts the text of a file in place of the cell that names it: the column `contract:file` gives the column `contract`.

The column's name asks for this, and never a cell's own text, so a case that quotes a user can read no file. The text
goes in before the case gets its digest. So evidence binds it, and a sealed holdout holds it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from tallystick.config import find_project
from tallystick.documents.text import MAX_FILE_BYTES, read_text
from tallystick.errors import InputError
from tallystick.evals.datasets.tables import Row, as_text

MAX_INCLUDED_BYTES = 24 * 2**20
MAX_INCLUDED_IN_ALL = MAX_FILE_BYTES
"""In characters, for one dataset. A file counts each time that it is named."""

_INCLUDING = re.compile(r"(.+?)_?:_?file")


def including(columns: Iterable[str]) -> set[str]:
    """The names under which these columns would name files."""
    return {f"{column}:file" for column in columns}


class Includes:
    """The files of one dataset. Their names start from `folder`, and they are in the project that holds `home`."""

    def __init__(self, folder: Path, home: Path) -> None:
        self.files: list[Path] = []
        """Those that have been read."""
        self._folder = folder
        self._home = home
        self._texts: dict[str, str] = {}
        self._size = 0

    def filled(self, row: Row, file: str, line: int) -> Row:
        """Raises `InputError`, at that line of the dataset's file."""
        if ":" not in "".join(row):
            return row
        where = f"{file}:{line}"
        found = Row()
        for key, cell in row.items():
            if not (named := _INCLUDING.fullmatch(key)):
                found.setdefault(key, cell)
                continue
            column = named[1]
            if not as_text(cell).strip():
                found[column] = row.get(column, "")  # A short text may be typed in a column of its own.
            elif as_text(row.get(column)).strip():
                raise InputError(f"both {column!r} and {key!r} are filled in. Clear one.", where)
            elif isinstance(cell, list):
                found[column] = [self._text(each, where) for each in cell]
            else:
                found[column] = self._text(cell, where)
        return found

    @cached_property
    def _root(self) -> Path:
        return find_project(self._home).folder.resolve()

    def _text(self, cell: Any, where: str) -> str:
        name = as_text(cell).strip().removeprefix("file://").replace("\\", "/")
        if name not in self._texts:
            try:
                self._texts[name] = self._read(name)
            except (OSError, ValueError, RuntimeError) as error:
                why = getattr(error, "strerror", None) or error
                raise InputError(f"cannot include {name!r:.200}: {why}.", where) from None
        self._size += len(self._texts[name])
        if self._size > MAX_INCLUDED_IN_ALL:
            raise InputError(f"the cases include over {MAX_INCLUDED_IN_ALL >> 20:,} MB in all. Split them.", where)
        return self._texts[name]

    def _read(self, name: str) -> str:
        """Raises `ValueError` with the cause and the fix."""
        path = (self._folder / name).resolve()  # Links are followed, so that none leads out.
        if not path.is_relative_to(self._root):
            raise ValueError(f"it is outside the project, {self._root}. Move it inside")
        # What is hidden along the way to the dataset itself hides nothing from its cases.
        folder = self._folder.resolve()
        inside = path.relative_to(folder if path.is_relative_to(folder) else self._root)
        if any(part.startswith(".") for part in inside.parts):
            raise ValueError("a hidden file may hold secrets. Give it, and its folder, a name with no leading dot")
        if not path.is_file():
            raise ValueError(f"there is no such file. Name it from the dataset's folder, {self._folder}")
        if path.stat().st_size > MAX_INCLUDED_BYTES:
            raise ValueError(f"it is over the limit of {MAX_INCLUDED_BYTES >> 20} MB. Split or shrink it")
        with path.open("rb") as file:
            is_pdf = file.read(5) == b"%PDF-"
        try:
            text = read_text(path)
        except InputError:
            text = None
        if text is None or is_pdf or "\0" in text:
            raise ValueError("it is not clearly text. Save it as UTF-8, or send a picture or PDF with `attachments`")
        self.files.append(path)
        # A checkout on Windows must have the same digest as any other.
        return text.replace("\r\n", "\n").replace("\r", "\n")
