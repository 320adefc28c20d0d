"""The one door to a ledger: an event and the state that it causes are stored together or not at all."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from tallystick.ledger.chain import Event, Transaction, decode_state
from tallystick.ledger.commits import SharedCommits
from tallystick.ledger.sqlite import SqliteStore

T = TypeVar("T")


class Ledger:
    """Safe to share among threads and tasks; several processes may open the same file.

    Every method raises `LedgerError` when the file cannot be used. `patience` is how many seconds to wait for
    another process's lock.
    """

    def __init__(self, path: Path, *, create: bool = True, patience: float = 30) -> None:
        self.store = SqliteStore(path, create=create, patience=patience)
        self._commits = SharedCommits(self.store.write)

    def commit(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` under the write lock and returns once it is on disk. `work` must never wait for anything."""
        return self._commits.commit(work)

    def submit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """`commit` for an event loop. The work is stored even if its caller is cancelled."""
        return self._commits.submit(work)

    def events(self, subject: str, *, after: int = 0, kind: str | None = None) -> Iterator[Event]:
        with self.store.read() as snapshot:
            yield from map(Event, snapshot.rows(subject, after, kind))

    def states(self, prefix: str, kind: type[T]) -> list[T]:
        """The states whose keys start with `prefix`, in the order of their keys."""
        with self.store.read() as snapshot:
            return [decode_state(key, value, kind) for key, value in snapshot.states(prefix)]

    def close(self) -> None:
        try:
            self._commits.close()
        finally:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
