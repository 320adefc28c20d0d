"""Every query that reads a ledger. They are written as SQLite takes them, and serve both stores."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tallystick.ledger.chain import StoredRow
from tallystick.ledger.names import searchable

Query = Callable[[str, Sequence[Any]], Iterator[Any]]

HEAD = "SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1"
_SELECT_EVENTS = "SELECT seq, subject, kind, CAST(record AS BLOB), payload, hash FROM events"
_SELECT_STATES = "SELECT key, CAST(value AS BLOB) FROM states"
_LONGEST_PATTERN = 200
_LAST = "\U0010ffff"
_KEYS_AT_ONCE = 500


class LedgerSnapshot:
    """The ledger as it stood at one moment, however long the reading takes.

    `query` may fetch all of its rows at once. `stream` is for any number of them.
    """

    def __init__(self, query: Query, stream: Query) -> None:
        self.query, self.stream = query, stream

    def all_rows(self, after: int = 0) -> Iterator[StoredRow]:
        return map(StoredRow._make, self.stream(f"{_SELECT_EVENTS} WHERE seq > ? ORDER BY seq", (after or -(2**63),)))

    def rows(self, subject: str, after: int = 0, kind: str | None = None) -> Iterator[StoredRow]:
        query = f"{_SELECT_EVENTS} WHERE subject = ? AND seq > ? AND kind = coalesce(?, kind) ORDER BY seq"
        return map(StoredRow._make, self.stream(query, (searchable(subject), after, kind)))

    def row(self, seq: int) -> StoredRow | None:
        return next(map(StoredRow._make, self.query(f"{_SELECT_EVENTS} WHERE seq = ?", (seq,))), None)

    def hash_at(self, seq: int) -> bytes | None:
        row = next(self.query("SELECT hash FROM events WHERE seq = ?", (seq,)), None)
        return row[0] if row else None

    def guarded_writes_in_format_1(self) -> bool:
        return bool(list(self.query("SELECT 1 FROM format_1_writes", ())))

    def last_row(self) -> StoredRow | None:
        return next(map(StoredRow._make, self.query(f"{_SELECT_EVENTS} ORDER BY seq DESC LIMIT 1", ())), None)

    def state(self, key: str) -> bytes | None:
        row = next(self.query("SELECT CAST(value AS BLOB) FROM states WHERE key = ?", (searchable(key),)), None)
        return row[0] if row else None

    def states(
        self, prefix: str = "", *, backwards: bool = False, holding: Sequence[str] = (), below: str | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """`holding` are texts that a wanted value has among its JSON strings. Some others may be given too.

        With `below`, only the keys that sort before `prefix + below` are given.
        """
        query = f"{_SELECT_STATES} WHERE key >= ? AND key < ?{' AND value LIKE ?' * len(holding)} ORDER BY key"
        start = searchable(prefix)
        return self.stream(
            query + " DESC" * backwards, (start, start + searchable(below or _LAST), *map(_like, holding))
        )

    def states_at(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = list(map(searchable, keys[start : start + _KEYS_AT_ONCE]))
            yield from self.query(f"{_SELECT_STATES} WHERE key IN ({', '.join('?' * len(some))})", some)

    def rows_under(self, prefix: str, kinds: Sequence[str]) -> Iterator[StoredRow]:
        """The events of these kinds whose subjects start with `prefix`, one subject after another."""
        wanted, start = f"kind IN ({', '.join('?' * len(kinds))})", searchable(prefix)
        query = f"{_SELECT_EVENTS} WHERE subject >= ? AND subject < ? AND {wanted} ORDER BY subject, seq"
        return map(StoredRow._make, self.stream(query, (start, start + _LAST, *kinds)))

    def rows_of(self, subjects: Sequence[str], kinds: Sequence[str]) -> Iterator[StoredRow]:
        """The events of these kinds that these subjects have, one subject after another."""
        for start in range(0, len(subjects), _KEYS_AT_ONCE):
            some = list(map(searchable, subjects[start : start + _KEYS_AT_ONCE]))
            wanted = f"subject IN ({', '.join('?' * len(some))}) AND kind IN ({', '.join('?' * len(kinds))})"
            query = f"{_SELECT_EVENTS} WHERE {wanted} ORDER BY subject, seq"
            yield from map(StoredRow._make, self.query(query, (*some, *kinds)))

    def states_after(self, prefix: str, after: str, holding: str) -> Iterator[tuple[str, bytes]]:
        """As `states`, for the keys that sort after `prefix + after`."""
        query = f"{_SELECT_STATES} WHERE key > ? AND key < ? AND value LIKE ? ORDER BY key"
        return self.stream(query, (searchable(prefix + after), searchable(prefix) + _LAST, _like(holding)))


def _like(text: str) -> str:
    """Whatever JSON may have escaped, or LIKE would take for a wildcard, matches anything."""
    return '%"' + re.sub(r"[^\w/:@. -]+", "%", text[:_LONGEST_PATTERN]) + "%"
