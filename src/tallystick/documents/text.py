"""Reads a file that a person saved, in any of the encodings that our users' editors and spreadsheets write."""

from __future__ import annotations

from pathlib import Path

from tallystick.errors import InputError

MAX_FILE_BYTES = 2**30
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp1252")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"the file is over the limit of {limit // 2**20:,} MB. Split or shrink it.", str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file ({error.strerror}). Check the path.", str(path)) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with its line ends as they are."""
    import chardet

    data = read_bytes(path)
    name = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    )
    try:
        return data.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"there is no encoding named {name!r}. Try utf-8 or cp932.", str(path)) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"this is not {name} text. Save the file as UTF-8.", f"{path}:{line}") from None
