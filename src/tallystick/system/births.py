"""Says when a file was made, which a move within one disk does not change and a copy does.

Only Linux is asked. macOS dates a copy's birth back with its other times, and Windows gives a new file the birth of
one that had its name a moment ago, so there an old birth does not show a move.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from functools import cache
from typing import Any

_FROM_WORKING_FOLDER = -100  # AT_FDCWD
_NOT_THROUGH_A_LINK = 0x100  # AT_SYMLINK_NOFOLLOW
_WANTED = 0x800 | 0x4  # STATX_BTIME | STATX_NLINK
_STATX = struct.Struct("=I12xI60xqI164x")
"""Of `struct statx`: what it has filled in, the number of names, and the birth in seconds and nanoseconds."""


def birth_of_sole_name(path: bytes) -> int | None:
    """In nanoseconds by the wall clock. None where that is not known, and for a file that has a second name."""
    statx = _statx()
    found = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_FROM_WORKING_FOLDER, path, _NOT_THROUGH_A_LINK, _WANTED, found):
        return None
    filled, names, seconds, nanoseconds = _STATX.unpack(found.raw)
    if filled & _WANTED != _WANTED or names > 1 or not seconds:
        return None
    return int(seconds * 10**9 + nanoseconds)


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
