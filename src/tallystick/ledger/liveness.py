"""Tells running work from work whose process died, by a lock that dies with the process.

Each running action holds one byte of a file beside the ledger. There is no lease to expire, so a slow action is never
taken for dead, and a dead one is known at once.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

from tallystick.entropy import random_bytes
from tallystick.errors import LedgerError

_PID_BITS = 2**23 - 1


def process_lock(pid: int) -> int:
    """Stands for a lock in a process that takes none. The start time, if readable, tells it from a later one."""
    started = 0
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        started = 0 if state == b"Z" else int(fields[18])
    return -((started % 2**30) * (_PID_BITS + 1) + pid)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno == errno.EPERM
    return True


class Locks:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        os.register_at_fork(after_in_child=self._after_fork)

    def take(self) -> int:
        lock = int.from_bytes(random_bytes()[:6]) + 1
        self._ours.add(lock)
        try:
            _set(self._file, fcntl.F_WRLCK, lock)
        except OSError as error:
            self._ours.discard(lock)
            raise LedgerError(f"No lock can be taken beside the ledger ({error}). Keep it on a local disk.") from None
        return lock

    def release(self, lock: int) -> None:
        _set(self._file, fcntl.F_UNLCK, lock)
        self._ours.discard(lock)

    def is_held(self, lock: int | None) -> bool:
        if lock is None or lock in self._ours:
            return lock is not None
        if lock < 0:
            return process_lock(-lock & _PID_BITS) == lock and _exists(-lock & _PID_BITS)
        try:
            _set(self._file, fcntl.F_RDLCK, lock)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return True
            raise
        _set(self._file, fcntl.F_UNLCK, lock)
        return False

    def _open(self, *, create: bool = True) -> None:
        # The system never reports an owner's own locks to it.
        self._ours: set[int] = set()
        try:
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT * create, 0o600)
        except OSError as error:
            raise LedgerError(
                f"{self._path} cannot be opened ({error.strerror}). Check the folder's permissions."
            ) from None

    def _after_fork(self) -> None:
        """A child that kept its parent's descriptor would keep the parent's actions alive."""
        with suppress(OSError, LedgerError):
            inherited, self._file = self._file, -1
            os.close(inherited)
            self._open(create=False)


if sys.platform == "linux":

    def _set(file: int, kind: int, byte: int) -> None:
        # This kind belongs to the descriptor. The classic kind is lost when any code in the process closes the same
        # file, as a tool that copies its project's folder does.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0))

else:

    def _set(file: int, kind: int, byte: int) -> None:
        operation = {fcntl.F_WRLCK: fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.F_RDLCK: fcntl.LOCK_SH | fcntl.LOCK_NB}
        fcntl.lockf(file, operation.get(kind, fcntl.LOCK_UN), 1, byte)


# Each file is opened once in a process, and never closed.
_by_file: dict[tuple[int, int], Locks] = {}


def locks_beside(ledger: Path) -> Locks:
    path = Path(f"{ledger}.locks")

    def identity() -> tuple[int, int]:
        found = path.stat()
        return found.st_dev, found.st_ino

    if path.exists() and identity() in _by_file:
        return _by_file[identity()]
    locks = Locks(path)
    return _by_file.setdefault(identity(), locks)
