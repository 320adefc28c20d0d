"""How a snapshot looks at the disk and writes to it. Paths are bytes with forward slashes, on every system."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tallystick.guard.commands import pathnames
from tallystick.system import nodes
from tallystick.system.nodes import DiskNode, Stamp

_SECOND = 10**9
_TICK = _SECOND // 40
"""Longer than a tick of the clock from which the kernel dates files."""
_COARSE_TICK = 2 * _SECOND + _TICK


def is_settled(stamp: Stamp, looked_at: int) -> bool:
    """Whether any change after `looked_at` must give another stamp. One within the same tick of the clock may not."""
    return is_before(stamp[0], looked_at)


def is_before(file_time: int, moment: int) -> bool:
    """Surely so, though the clock that dates files lags by up to a tick."""
    keeps_whole_seconds = file_time % _SECOND == 0
    return 0 < file_time < moment - (_COARSE_TICK if keeps_whole_seconds else _TICK)


def now() -> int:
    return time.time_ns()


def real(path: str | bytes | os.PathLike[str]) -> bytes:
    """As a snapshot spells it, with every link followed."""
    return os.fsencode(pathnames.real(pathnames.full(os.fsdecode(path))))


def status(path: bytes) -> DiskNode | None:
    """Of a link itself. None where there is nothing."""
    try:
        return nodes.node_at(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(path: bytes) -> bool:
    """A link to one is not."""
    with suppress(OSError):
        return nodes.node_at(path).kind == "folder"
    return False


def make_folders(path: bytes, mode: int | None = None) -> None:
    """With those above it, if it is not there."""
    if not is_folder(path):
        if (parent := os.path.dirname(path)) != path:
            make_folders(parent)
        nodes.make_folder(path, mode)


def put_file(path: bytes, data: bytes, mode: int, *, durably: bool = False) -> None:
    """The file appears whole or not at all."""
    with _draft_of(path) as draft, open(nodes.make_file(draft, mode), "wb") as file:
        file.write(data)
        file.flush()
        nodes.set_mode(draft, mode)
        if durably:
            os.fsync(file.fileno())


def put_link(path: bytes, target: bytes, mode: int) -> None:
    with _draft_of(path) as draft:
        nodes.make_link(draft, target, mode)


@contextmanager
def _draft_of(path: bytes) -> Iterator[bytes]:
    draft = posixpath.join(os.path.dirname(path), b".tallystick-" + os.urandom(6).hex().encode())
    try:
        yield draft
        nodes.put_over(draft, path)
    except BaseException:
        with suppress(FileNotFoundError):
            nodes.remove(draft)
        raise
