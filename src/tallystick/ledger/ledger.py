"""The one door to a ledger: an event and the state that it causes are stored together or not at all."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Self, TypeVar

from tallystick.config.database import Address, Database
from tallystick.ledger.chain import Event
from tallystick.ledger.commits import SharedCommits
from tallystick.ledger.sqlite import SqliteStore
from tallystick.ledger.store import Store
from tallystick.ledger.transaction import Transaction, decode_state

T = TypeVar("T")


def exists(address: Address, patience: float = 30) -> bool:
    """A database that cannot be reached raises `LedgerError`: it must not be taken for one with no ledger."""
    if isinstance(address, Database):
        from tallystick.ledger.postgres.store import has_ledger

        return has_ledger(address, patience)
    return address.exists()


def _open(address: Address, create: bool, patience: float) -> Store:
    if isinstance(address, Database):
        from tallystick.ledger.postgres.store import PostgresStore

        return PostgresStore(address, create=create, patience=patience)
    return SqliteStore(address, create=create, patience=patience)


class Ledger:
    """Safe to share among threads and tasks; several processes may open the same one, or inherit it by a fork.

    Every method raises `LedgerError` when the store cannot be used. `patience` is how many seconds to wait for
    another process's lock, or for a database to come back.
    """

    def __init__(self, path: Address, *, create: bool = True, patience: float = 30) -> None:
        self.store = _open(path, create, patience)
        self._commits = SharedCommits(self.store.write)
        with _forking:
            _OPEN.add(self)

    def commit(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` under the write lock and returns once it is on disk. `work` must never wait for anything."""
        return self._commits.commit(work)

    def submit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """`commit` for an event loop. The work is stored even if its caller is cancelled."""
        return self._commits.submit(work)

    def events(self, subject: str, *, after: int = 0, kind: str | None = None) -> Iterator[Event]:
        with self.store.read() as snapshot:
            yield from map(Event, snapshot.rows(subject, after, kind))

    def states(
        self, prefix: str, kind: type[T], *, backwards: bool = False, holding: Sequence[str] = ()
    ) -> Iterator[T]:
        """The states whose keys start with `prefix`, in the order of their keys.

        With `holding`, the store passes over most of those that lack one of these texts. The caller must still compare.
        """
        with self.store.read() as snapshot:
            for key, value in snapshot.states(prefix, backwards=backwards, holding=holding):
                yield decode_state(key, value, kind)

    def close(self) -> None:
        """Commits whatever is still queued."""
        self._commits.flush()
        self._commits.pause()
        try:
            self.store.close()
        finally:
            self._commits.resume()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# A SQLite connection that crosses a fork believes that it holds locks which only the parent does, and can lose
# commits; one to PostgreSQL would carry both sides' words. So none crosses: each ledger lets go of its connections
# first, and both sides connect again when they write.
_OPEN: weakref.WeakSet[Ledger] = weakref.WeakSet()
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for ledger in _OPEN:
        ledger._commits.pause()
        ledger.store.pause_reading()
        ledger.store.close()


def _in_parent() -> None:
    for ledger in _OPEN:
        ledger.store.resume_reading()
        ledger._commits.resume()
    _forking.release()


def _in_child() -> None:
    for ledger in _OPEN:
        ledger.store.resume_reading()
        ledger._commits = SharedCommits(ledger.store.write)
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
