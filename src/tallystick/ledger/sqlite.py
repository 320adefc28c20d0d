"""The ledger's rows in one SQLite file. What `write` has committed survives a kill or a power cut."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from tallystick.errors import LedgerError
from tallystick.ledger import migrations
from tallystick.ledger.chain import GENESIS, Row, Transaction

_ROWS_PER_STATEMENT = 128
_SELECT_EVENTS = "SELECT seq, subject, kind, CAST(record AS BLOB), payload, hash FROM events"


class Snapshot:
    """The ledger as it stood at one moment, however long the reading takes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def all_rows(self) -> Iterator[Row]:
        return map(Row._make, self._connection.execute(f"{_SELECT_EVENTS} ORDER BY seq"))

    def rows(self, subject: str, after: int, kind: str | None) -> Iterator[Row]:
        query = f"{_SELECT_EVENTS} WHERE subject = ? AND seq > ? AND kind = coalesce(?, kind) ORDER BY seq"
        return map(Row._make, self._connection.execute(query, (subject, after, kind)))

    def states(self, prefix: str = "") -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, CAST(value AS BLOB) FROM states WHERE key >= ? AND key < ? ORDER BY key"
        return self._connection.execute(query, (prefix, prefix + "\U0010ffff"))

    def damage(self) -> list[str]:
        """What SQLite finds wrong with the file itself, such as an index that hides a row."""
        return [text for (text,) in self._connection.execute("PRAGMA integrity_check(5)") if text != "ok"]


class SqliteStore:
    def __init__(self, path: Path, *, create: bool, patience: float) -> None:
        self.path = path
        self._patience = patience
        if not create and not path.is_file():
            raise LedgerError(f"There is no ledger at {path}. Run a suite first, or name the file with --ledger.")
        with self._explained("opened"):
            _create_privately(path)
            self._writer = self._connect()
            self._owner = os.getpid()
            try:
                version = migrations.format_version(self._writer, path)
                if not create and not version:
                    raise LedgerError(f"{path} is empty. Restore it, or run a suite to start a new ledger.")
                self._use_write_ahead_log()
                if version < len(migrations.STEPS):
                    migrations.migrate(self._writer, path)
            except BaseException:
                self._writer.close()
                raise

    def write(self, work: Callable[[Transaction], None]) -> None:
        """Takes the write lock, reads the head, lets `work` append, and commits. One caller at a time."""
        with self._explained("written"):
            if self._owner != os.getpid():
                raise LedgerError("This ledger was opened before a fork. Open it again in the child process.")
            connection = self._writer
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                head = connection.execute("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").fetchone()
                seq, last_hash = head or (0, GENESIS)
                transaction = Transaction(seq, last_hash, self._read_state)
                work(transaction)
                self._insert("INSERT INTO events", "(?,?,?,CAST(? AS TEXT),?,?)", transaction.rows)
                states = transaction.states.items()
                self._insert("REPLACE INTO states", "(?,CAST(? AS TEXT))", [each for each in states if each[1]])
                if removed := [(key,) for key, value in states if value is None]:
                    connection.executemany("DELETE FROM states WHERE key = ?", removed)

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._explained("read"), closing(self._connect()) as connection:
            connection.execute("BEGIN")
            yield Snapshot(connection)

    def close(self) -> None:
        self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=self._patience, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this switch needs, so processes that meet at a new file take turns.
        deadline = time.monotonic() + self._patience
        while True:
            try:
                self._writer.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _read_state(self, key: str) -> bytes | None:
        row = self._writer.execute("SELECT CAST(value AS BLOB) FROM states WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def _insert(self, command: str, marks: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # Not executemany: it gives up the interpreter lock for every row, and a busy event loop is slow to return it.
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            part = rows[start : start + _ROWS_PER_STATEMENT]
            self._writer.execute(f"{command} VALUES {','.join([marks] * len(part))}", list(chain.from_iterable(part)))

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(
                f"The ledger at {self.path} cannot be {verb} ({error}). "
                "Check the file, its permissions, the free disk space, and that no other program holds it."
            ) from error


def _create_privately(path: Path) -> None:
    if path.exists():
        return
    if not path.parent.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text(f"/.gitignore\n/{path.name}*\n", encoding="utf-8")
    # SQLite gives its side files the mode of the main one.
    path.touch(mode=0o600)
