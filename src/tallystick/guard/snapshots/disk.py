"""The calls on the file system that differ between operating systems. Paths are bytes, so every name survives."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from operator import attrgetter

Stamp = tuple[int, int, int, int]
"""A file's ctime, mtime, size and inode. No program can set the first, so any change shows in it."""

stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")

_SECOND = 10**9
_TICK = _SECOND // 40
"""Longer than a tick of the clock from which the kernel dates files."""
_COARSE_TICK = 2 * _SECOND + _TICK


def is_settled(stamp: Stamp, looked_at: int) -> bool:
    """Whether any change after `looked_at` must give another stamp. One within the same tick of the clock may not."""
    changed_at = stamp[0]
    keeps_whole_seconds = changed_at % _SECOND == 0
    return changed_at + (_COARSE_TICK if keeps_whole_seconds else _TICK) < looked_at


def now() -> int:
    return time.time_ns()


def status(path: bytes) -> os.stat_result | None:
    """Of a link itself. None where there is nothing."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamps_in(folder: bytes, names: list[bytes]) -> list[Stamp] | None:
    """None if any cannot be had. Nearly all the time of saving an unchanged project is spent here."""
    lstat = os.lstat
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            return [stamp_of(lstat(name, dir_fd=handle)) for name in names]
        finally:
            os.close(handle)
    except OSError:
        return None


def read(path: bytes, most: int) -> tuple[bytes, Stamp]:
    """Up to `most` bytes, and the stamp once they are read. A link or a pipe in the file's place is not followed."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        data = file.read(most) or b""
        return data, stamp_of(os.fstat(file.fileno()))


def put_file(path: bytes, data: bytes, mode: int) -> None:
    """The file appears whole or not at all."""
    draft = _draft_beside(path)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def put_link(path: bytes, target: bytes) -> None:
    draft = _draft_beside(path)
    os.symlink(target, draft)
    os.replace(draft, path)


def open_up(folder: bytes) -> int | None:
    """Lets its owner change the folder. Gives the mode to put back, if that took a change."""
    found = status(folder)
    if found is None or not stat.S_ISDIR(found.st_mode) or os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        return None
    os.chmod(folder, found.st_mode | stat.S_IRWXU)
    return stat.S_IMODE(found.st_mode)


def _draft_beside(path: bytes) -> bytes:
    return os.path.join(os.path.dirname(path), b".tallystick-" + os.urandom(6).hex().encode())
