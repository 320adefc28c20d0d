"""Reads a file that a person saved, in any of the encodings that our users' editors and spreadsheets write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tallystick.errors import InputError
from tallystick.system.files import cause_and_fix

MAX_FILE_BYTES = 2**30
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp1252")
_OTHER_ENCODINGS = ("euc_jis_2004", "gb18030", "cp949", "cp1251")
"""Read only where they are named, since a short file cannot tell them apart."""
_MERE_GUESS = 0.01
_FENCE = re.compile(r"\s*```\w*[ \t]*[\r\n]")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with reading(path, limit) as file:
        return file.read()


@contextmanager
def reading(path: Path, limit: int = MAX_FILE_BYTES) -> Iterator[BinaryIO]:
    """For a file that need not be in memory all at once."""
    if "\0" in str(path):
        raise InputError("the file's name has a NUL character in it. Remove that.", str(path))
    try:
        if path.stat().st_size > limit:
            raise InputError(f"the file is over the limit of {limit // 2**20:,} MB. Split or shrink it.", str(path))
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read the file {cause_and_fix(error, 'Check the path.')}", str(path)) from None


def refuse_fence(text: str, name: str) -> None:
    """For data that was copied out of a chat or a Markdown page."""
    if _FENCE.match(text):
        raise InputError("the data is inside a Markdown code fence. Remove the lines with ```.", f"{name}:1")


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with its line ends as they are."""
    data = read_bytes(path)
    name = encoding or _detect(data)
    if name is None:
        raise InputError(
            "the encoding is not clear. Save the file as UTF-8, or set `encoding:` to cp932 or cp1252.", str(path)
        )
    try:
        return data.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"there is no encoding named {name!r}. Try utf-8 or cp932.", str(path)) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"this is not {name} text. Save the file as UTF-8.", f"{path}:{line}") from None


def _detect(data: bytes) -> str | None:
    """chardet's answer, or None where that is ambiguous."""
    import chardet

    detect = partial(chardet.detect, max_bytes=len(data) + 1, compat_names=False)
    name = detect(data, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    if name != "cp1252" or data.isascii():
        return name
    # Any file that is mostly English gets this answer, so it must also hold for the other lines alone.
    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    answer = detect(lines, include_encodings=(*_ENCODINGS, *_OTHER_ENCODINGS))
    if answer["encoding"] != name and answer["confidence"] > _MERE_GUESS:
        return None
    # One Japanese character, or one stray byte in UTF-8, is too little for chardet to go by.
    is_also_cp932 = "\ufffd" not in lines.decode("cp932", "replace")
    is_partly_utf8 = not lines.decode("utf-8", "ignore").isascii()
    return None if is_also_cp932 or is_partly_utf8 else name
