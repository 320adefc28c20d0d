"""Tells a running action from one whose process died, by a lock that dies with the process.

Each running action holds one byte of a file beside the ledger. There is no lease to expire, so a slow action is never
taken for dead, and a dead one is known at once.
"""

from __future__ import annotations

import errno
import fcntl
import os
import threading
from pathlib import Path

from tallystick.entropy import random_bytes
from tallystick.errors import LedgerError


class Locks:
    def __init__(self, path: Path) -> None:
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise LedgerError(f"{path} cannot be opened ({error.strerror}). Check the folder's permissions.") from None
        # The system never reports a process's own locks to it.
        self._ours: set[int] = set()
        os.register_at_fork(after_in_child=self._ours.clear)

    def take(self) -> int:
        lock = int.from_bytes(random_bytes()[:6]) + 1
        self._ours.add(lock)
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, lock)
        except OSError as error:
            self._ours.discard(lock)
            raise LedgerError(f"No lock can be taken beside the ledger ({error}). Keep it on a local disk.") from None
        return lock

    def release(self, lock: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, lock)
        self._ours.discard(lock)

    def is_held(self, lock: int | None) -> bool:
        if lock is None or lock in self._ours:
            return lock is not None
        try:
            fcntl.lockf(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, lock)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return True
            raise
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, lock)
        return False


# Closing any descriptor of a file drops all of the process's locks on it. So each is opened once, and never closed.
_by_file: dict[tuple[int, int], Locks] = {}
_opening = threading.Lock()


def locks_beside(ledger: Path) -> Locks:
    path = Path(f"{ledger}.locks")

    def identity() -> tuple[int, int]:
        found = path.stat()
        return found.st_dev, found.st_ino

    with _opening:
        if not path.exists() or identity() not in _by_file:
            locks = Locks(path)
            _by_file[identity()] = locks
        return _by_file[identity()]
