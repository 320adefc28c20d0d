"""Reads a file that a person saved, in any of the encodings that our users' editors and spreadsheets write."""

from __future__ import annotations

import re
from pathlib import Path

from tallystick.errors import InputError

MAX_FILE_BYTES = 2**30
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp1252")
_FENCE = re.compile(r"\s*```\w*[ \t]*[\r\n]")
_NOT_JUST_WESTERN = re.compile(
    rb"\A(?:[\0-\x7f\xa1-\xdf]|[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc])*+\Z"  # All of it is valid cp932.
    rb"|[\xc2\xc3][\x80-\xbf]|[\x80-\xff]{4}"  # Some of it is UTF-8, or another multi-byte encoding.
)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"the file is over the limit of {limit // 2**20:,} MB. Split or shrink it.", str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file ({error.strerror}). Check the path.", str(path)) from None


def refuse_fence(text: str, name: str) -> None:
    """For data that was copied out of a chat or a Markdown page."""
    if _FENCE.match(text):
        raise InputError("the data is inside a Markdown code fence. Remove the lines with ```.", f"{name}:1")


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with its line ends as they are."""
    import chardet

    data = read_bytes(path)
    name = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    )
    # Almost any bytes are valid Windows-1252, so a few words of Japanese, or one stray byte, get that answer too.
    if not encoding and "1252" in name and not data.isascii() and _NOT_JUST_WESTERN.search(data):
        raise InputError(
            "the encoding is not clear. Save the file as UTF-8, or set `encoding:` to cp932 or cp1252.",
            str(path),
        )
    try:
        return data.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"there is no encoding named {name!r}. Try utf-8 or cp932.", str(path)) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"this is not {name} text. Save the file as UTF-8.", f"{path}:{line}") from None
