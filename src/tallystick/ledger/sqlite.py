"""The ledger's rows in one SQLite file. What `write` has committed survives a kill or a power cut."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

from tallystick.errors import LedgerError
from tallystick.ledger import migrations
from tallystick.ledger.cache import CachedStates
from tallystick.ledger.chain import GENESIS, Row
from tallystick.ledger.transaction import Transaction

_ROWS_PER_STATEMENT = 128
_SELECT_EVENTS = "SELECT seq, subject, kind, CAST(record AS BLOB), payload, hash FROM events"


class Snapshot:
    """The ledger as it stood at one moment, however long the reading takes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def all_rows(self, after: int = 0) -> Iterator[Row]:
        return map(
            Row._make, self._connection.execute(f"{_SELECT_EVENTS} WHERE seq > ? ORDER BY seq", (after or -(2**63),))
        )

    def rows(self, subject: str, after: int = 0, kind: str | None = None) -> Iterator[Row]:
        query = f"{_SELECT_EVENTS} WHERE subject = ? AND seq > ? AND kind = coalesce(?, kind) ORDER BY seq"
        return map(Row._make, self._connection.execute(query, (subject, after, kind)))

    def row(self, seq: int) -> Row | None:
        return next(map(Row._make, self._connection.execute(f"{_SELECT_EVENTS} WHERE seq = ?", (seq,))), None)

    def state(self, key: str) -> bytes | None:
        row = self._connection.execute("SELECT CAST(value AS BLOB) FROM states WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def states(self, prefix: str = "", *, backwards: bool = False) -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, CAST(value AS BLOB) FROM states WHERE key >= ? AND key < ? ORDER BY key"
        return self._connection.execute(query + " DESC" * backwards, (prefix, prefix + "\U0010ffff"))

    def damage(self) -> list[str]:
        """What SQLite finds wrong with the file itself, such as an index that hides a row."""
        return [text for (text,) in self._connection.execute("PRAGMA integrity_check(5)") if text != "ok"]


class SqliteStore:
    def __init__(self, path: Path, *, create: bool, patience: float) -> None:
        self.path = path.resolve()
        self._patience = patience
        self._gate, self._readers = threading.Lock(), list[None]()
        self._writer: sqlite3.Connection | None = None
        if not create and not path.is_file():
            raise LedgerError(
                f"There is no ledger at {path}. Check the working folder, or name the file with --ledger."
            )
        with self._explained("opened"):
            _create_privately(self.path)
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(closing(self._connect()))
                version = migrations.format_version(connection, path)
                if not create and not version:
                    raise LedgerError(f"{path} is empty. Restore it, or run a suite to start a new ledger.")
                self._use_write_ahead_log(connection)
                if version < len(migrations.STEPS):
                    migrations.migrate(connection, path)
                self._adopt(connection)
                on_failure.pop_all()

    def write(self, work: Callable[[Transaction], None]) -> None:
        """Takes the write lock, reads the head, lets `work` append, and commits. One caller at a time."""
        try:
            connection = self._writer or self._adopt(self._connect())
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                head = connection.execute("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").fetchone()
                seq, last_hash = head or (0, GENESIS)
                self._states.begin(last_hash)
                transaction = Transaction(seq, last_hash, self._states)
                work(transaction)
                _store(connection, transaction)
                # Leaving the block would commit too, but by a statement that is compiled anew each time.
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise self._failure("written", error) from error
        self._states.committed(transaction.head_hash, transaction.changes)

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self._gate:
            self._readers.append(None)
        try:
            with self._explained("read"), closing(self._connect()) as connection:
                connection.execute("BEGIN")
                yield Snapshot(connection)
        finally:
            self._readers.pop()

    def pause_reading(self) -> None:
        """Holds back new readers, and gives the present ones a moment to finish."""
        self._gate.acquire()
        deadline = time.monotonic() + 2
        while self._readers and time.monotonic() < deadline:
            time.sleep(0.001)

    def resume_reading(self) -> None:
        self._gate.release()

    def empty_log(self) -> bool:
        """Drops the old pages that the write-ahead log still holds. False when a reader stands in the way."""
        with self._explained("written"), closing(self._connect()) as connection:
            connection.execute("PRAGMA busy_timeout = 2000")
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        """A later write connects again."""
        if self._writer:
            self._writer.close()
        self._writer = None

    def _adopt(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        self._writer, self._states = connection, CachedStates(Snapshot(connection))
        return connection

    def _connect(self) -> sqlite3.Connection:
        # "rw": if the file has gone, fail instead of starting an empty ledger that remembers nothing.
        address = f"{self.path.as_uri()}?mode=rw"
        connection = sqlite3.connect(
            address,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
            uri=True,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        # SQLite does not wait for the lock that this switch needs, so processes that meet at a new file take turns.
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(verb, error) from error

    def _failure(self, verb: str, error: Exception) -> LedgerError:
        return LedgerError(
            f"The ledger at {self.path} cannot be {verb} ({error}). "
            "Check the file, its permissions, the free disk space, and that no other program holds it."
        )


def _store(connection: sqlite3.Connection, transaction: Transaction) -> None:
    changes = transaction.changes.items()
    # OR FAIL spares SQLite from copying each page to take back one statement. Any error ends the whole transaction.
    for statement, marks, rows in (
        ("INSERT OR FAIL INTO events VALUES {}", "(?,?,?,CAST(? AS TEXT),?,?)", transaction.rows),
        ("REPLACE INTO states VALUES {}", "(?,CAST(? AS TEXT))", [each for each in changes if each[1]]),
        ("DELETE FROM states WHERE key IN ({})", "?", [(key,) for key, value in changes if not value]),
        ("UPDATE events SET payload = NULL WHERE seq IN ({})", "?", [*zip(transaction.erased)]),
    ):
        # Not executemany: it gives up the interpreter lock for every row, and a busy event loop is slow to return it.
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            part = rows[start : start + _ROWS_PER_STATEMENT]
            connection.execute(_for_rows(statement, marks, len(part)), list(chain.from_iterable(part)))


@cache
def _for_rows(statement: str, marks: str, number: int) -> str:
    return statement.format(",".join([marks] * number))


def _create_privately(path: Path) -> None:
    if path.exists():
        return
    if not path.parent.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text(f"/.gitignore\n/{path.name}*\n", encoding="utf-8")
    # SQLite gives its side files the mode of the main one.
    path.touch(mode=0o600)
