"""Random bytes from the system, fetched in bulk: each request to it makes a busy process switch threads."""

from __future__ import annotations

import os

SIZE = 16

_stock: list[bytes] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stock.clear)


def random_bytes() -> bytes:
    """`SIZE` bytes that no other thread or process is given."""
    while True:
        try:
            return _stock.pop()
        except IndexError:
            block = os.urandom(SIZE * 256)
            _stock.extend([block[start : start + SIZE] for start in range(0, len(block), SIZE)])
