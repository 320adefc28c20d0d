"""Who is running this program."""

from __future__ import annotations

import functools
import getpass


@functools.cache
def account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
