"""Subjects and keys keep to what both stores can hold: PostgreSQL has no NUL, and limits an index entry's size."""

from __future__ import annotations

import re

from tallystick.errors import InputError

MAX_BYTES = 2000
_SURELY_SHORT = MAX_BYTES // 4


def require_storable(name: str) -> None:
    """Before the commit, in which one such name would fail every writer that shares it."""
    if "\0" in name or (len(name) > _SURELY_SHORT and len(name.encode()) > MAX_BYTES):
        raise InputError(f"{name[:60]!r} cannot be stored. Give a name of under {MAX_BYTES:,} bytes, with no NUL.")


def searchable(name: str) -> str:
    """What cannot be stored becomes a code point that is no character, so that the search finds nothing."""
    return name if name.isprintable() else re.sub("[\0\ud800-\udfff]", "\U0010fffe", name)
