"""The ledger's rows in one SQLite file. What `write` has committed survives a kill or a power cut."""

from __future__ import annotations

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tallystick.errors import LedgerError
from tallystick.ledger import migrations
from tallystick.ledger.cache import CachedStates
from tallystick.ledger.host.liveness import FileLocks, file_locks, let_go_of
from tallystick.ledger.host.private import make_folder_for
from tallystick.ledger.layout.writes import TableWrites
from tallystick.ledger.readers import IdleReaders
from tallystick.ledger.snapshot import HEAD, LedgerSnapshot
from tallystick.ledger.sqlite import readonly, space, tables
from tallystick.ledger.store import NoLedger, Store
from tallystick.ledger.transaction import Transaction
from tallystick.system.filenames import is_on_file_server, sqlite_address
from tallystick.system.files import keep_log_private, touch_private


class SqliteStore(Store):
    def __init__(self, path: Path, *, create: bool, patience: float) -> None:
        self.path = path.resolve()
        super().__init__(self.path)
        self._patience = patience
        self._writer: sqlite3.Connection | None = None
        self._name = str(self.path)
        self._idle = IdleReaders[sqlite3.Connection]()
        if not create and not path.is_file():
            raise NoLedger(f"There is no ledger at {path}. Check the working folder, or name the file with --ledger.")
        if is_on_file_server(self.path):
            # SQLite's writers meet in shared memory, which two machines do not share. Each would overwrite the other.
            raise LedgerError(
                f"{self.path} is on a file server, where a ledger would be damaged. "
                "In tallystick.yaml, set `ledger:` to a file on a local disk, or to a PostgreSQL URL."
            )
        with self._explained("opened"):
            _create_privately(self.path)
            self._file = self.path.stat()
            self._is_read_only = readonly.is_read_only(self.path)
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(self._connected())
                self.format = version = tables.SqliteTables(connection, path).version()
                if not create and not version:
                    raise NoLedger(f"{path} is empty. Restore it, or run a suite to start a new ledger.")
                if self._is_read_only:
                    return
                if not version:
                    connection.execute(space.FREE_PAGES_ON_REQUEST)
                self._use_write_ahead_log(connection)
                if create:  # Otherwise at the first write, so that reading a ledger never changes it.
                    self._migrate(connection)
                self._adopt(connection)
                on_failure.pop_all()

    def write(self, work: Callable[[Transaction], None]) -> None:
        try:
            connection = self._writer or self._reconnect()
            self._migrate(connection)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                self._require_same_file()
                transaction = self._states.transaction(connection.execute(HEAD).fetchone())
                self.clock.begin(transaction)
                work(transaction)
                tables.write(connection, TableWrites(transaction.rows, transaction.changes))
                if transaction.erased:
                    space.remove_payloads(connection, transaction.erased)
                # Leaving the block would commit too, but by a statement that is compiled anew each time.
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise self._failure("written", error) from error
        self._states.committed(transaction.head_hash, transaction.changes)
        if transaction.erased:
            with suppress(sqlite3.Error):  # The commit stands, and the next erasure takes these pages too.
                space.release_free_pages(connection)

    def rewrite(self, source: Callable[[LedgerSnapshot], LedgerSnapshot]) -> None:
        with self.frozen() as connection, self._explained("written"):
            rows = source(LedgerSnapshot(connection.execute, connection.execute))
            connection.execute("DELETE FROM events")
            connection.execute("DELETE FROM states")
            connection.execute("DELETE FROM scopes")
            tables.copy_rows(rows, connection)
            migrations.index_scopes(tables.SqliteTables(connection, self.path))
            connection.execute("COMMIT")

    @contextmanager
    def frozen(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock. What the caller does not commit is taken back."""
        with self._explained("read"), closing(self._connect()) as connection:
            self._migrate(connection)
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def tables(self) -> Iterator[migrations.Tables]:
        with self._explained("written"), closing(self._connect()) as connection:
            self._migrate(connection)
            yield tables.SqliteTables(connection, self.path)

    def locks(self) -> FileLocks:
        return file_locks(Path(f"{self.path}.locks"))

    def damage(self, snapshot: LedgerSnapshot) -> list[str]:
        return [text for (text,) in snapshot.query("PRAGMA integrity_check(5)", ()) if text != "ok"]

    def purge(self) -> bool:
        """Shrinks the file, and drops the old pages in the write-ahead log. False when a reader stands in the way."""
        with self._explained("written"), closing(self._connect()) as connection:
            space.rebuild_if_old(connection)
            space.release_free_pages(connection)
            connection.execute("PRAGMA busy_timeout = 2000")
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
        self._idle.close()
        let_go_of(Path(f"{self.path}.locks"))

    @contextmanager
    def _snapshot(self) -> Iterator[LedgerSnapshot]:
        cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()

        def query(statement: str, values: Sequence[Any]) -> sqlite3.Cursor:
            cursors.add(cursor := connection.execute(statement, values))
            return cursor

        with self._explained("read"):
            self._require_same_file()
            with self._reader() as connection:
                try:
                    connection.execute("BEGIN")
                    yield LedgerSnapshot(query, query)
                finally:
                    # One that is half read would keep its moment, and the next reader would be shown the past.
                    for cursor in cursors:
                        cursor.close()
                    connection.rollback()

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        if self._is_read_only:
            with self._connected() as connection:
                yield connection
            return
        writer = self._writer
        connection = self._idle.take() or self._connect()
        try:
            yield connection
        finally:
            # Once the store has been closed, as for a fork, no connection from before may stay.
            if writer and writer is self._writer:
                self._idle.put_back(connection)
            else:
                connection.close()

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        if self._is_read_only:
            return readonly.connected(self.path, self._patience)
        return closing(self._connect())

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self.format < len(migrations.STEPS):
            migrations.migrate(tables.SqliteTables(connection, self.path), self.path)
            self.format = len(migrations.STEPS)

    def _require_same_file(self) -> None:
        """An open connection would go on using a file that was deleted or replaced, and all that it stored be lost."""
        if not os.path.samestat(os.stat(self._name), self._file):  # noqa: PTH116 - twice as fast
            raise OSError("another file has taken its place, so restart this program")

    def _reconnect(self) -> sqlite3.Connection:
        """After a fork. Another file may have been given the same inode by now, which the witnesses show."""
        self._require_same_file()
        return self._adopt(self._connect())

    def _adopt(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        self._writer, self._states = connection, CachedStates(LedgerSnapshot(connection.execute, connection.execute))
        return connection

    def _connect(self) -> sqlite3.Connection:
        if self._is_read_only:
            raise OSError("it is read-only")
        # "rw": if the file has gone, fail instead of starting an empty ledger that remembers nothing.
        address = sqlite_address(self.path, "mode=rw")
        keep_log_private(self.path)
        connection = sqlite3.connect(
            address,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
            uri=True,
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves the data in the drive's cache.
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("PRAGMA wal_autocheckpoint = 4000")  # Pages. A busy page is then copied back less often.
        except sqlite3.Error:
            connection.close()  # Windows would not let a damaged file be moved aside while it is open.
            raise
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
        failed = f"The ledger at {self.path} cannot be {verb} ({error})."
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
            return LedgerError(failed)  # The ledger's own refusal, which says what to do.
        return LedgerError(
            f"{failed} Check the file, its permissions, the free disk space, and that no other program holds it."
        )


def _create_privately(path: Path) -> None:
    if path.exists():
        return
    make_folder_for(path, ignored=f"{path.name}*")
    touch_private(path)
