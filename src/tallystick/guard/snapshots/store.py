"""Keeps copies of files: encrypted, compressed, and once for each content.

How it works. The store is a SQLite file of its own beside the ledger, since copies are large, belong to one machine
and come and go, and the ledger's events do not.

An *object* is some bytes, named by their keyed digest, with the ids of the objects that it needs: a folder's listing
needs its files, and a large file its pieces. An object is written only together with all that it needs.

A *hold* keeps objects for one action, and a *head* keeps the latest snapshot of a folder, from which the next one
starts. A sweep (`upkeep.py`) deletes what neither reaches, and counts up the *generation*. A writer that has relied on
an object being there checks the generation in its own transaction, so no sweep can leave it with a hole.
"""

from __future__ import annotations

import _thread
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from tallystick.config.database import Address, own_file_of
from tallystick.config.snapshots import SnapshotSettings
from tallystick.errors import LedgerError
from tallystick.guard.snapshots import disk
from tallystick.guard.snapshots.sites import StoreSite
from tallystick.guard.vault import Vault
from tallystick.system import files

T = TypeVar("T")

ID_BYTES = 16
MB = 2**20
_PIECE = 192 * 1024
_LARGE_PIECE = 800 * 1024
_TIGHT_ENOUGH = 0.28
_BATCH = 8 * MB
_LONG_LOG = 16 * 1024
_MOST_OPEN = 8
_RAW, _ZLIB, _BZIP2, _PIECES = b"r", b"z", b"b", b"p"
_TABLES = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS objects (id BLOB PRIMARY KEY, needs BLOB NOT NULL, data BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS holds (
        action TEXT PRIMARY KEY, began REAL NOT NULL, ended REAL, needs BLOB NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS holds_by_end ON holds (ended);
    CREATE TABLE IF NOT EXISTS heads (folder BLOB PRIMARY KEY, at REAL NOT NULL, needs BLOB NOT NULL, data BLOB);
    CREATE TABLE IF NOT EXISTS sweeps (generation INTEGER NOT NULL, at REAL NOT NULL);
    INSERT INTO sweeps SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM sweeps);
    PRAGMA user_version = 1;
    COMMIT;
"""


class CopyUnavailable(LedgerError):
    """The store cannot be used, or no longer has what was asked for."""


class SweptMeanwhile(CopyUnavailable):
    """The work is to be done again from its start."""


class StoredHold(NamedTuple):
    action: str
    began: float
    ended: float | None
    data: bytes


class _OpenFile(NamedTuple):
    connection: sqlite3.Connection
    inode: int


_open: dict[tuple[int, Path], _OpenFile] = {}
"""By process and path. A resident process uses them from one call to the next."""
_using = _thread.RLock()


def file_of(ledger: Address) -> Path:
    """Its name begins with the ledger's, so whatever protects the one, or keeps it out of git, does so for both."""
    return Path(f"{own_file_of(ledger)}.snapshots")


class SnapshotStore:
    """Opens nothing until `opened` is entered. All other methods are for use inside that."""

    def __init__(self, ledger: Address, vault: Vault, settings: SnapshotSettings, project: Path | None = None) -> None:
        self.path = file_of(ledger)
        self._project = project
        self.settings = settings
        self.clock = vault.clock
        self._vault = vault
        self._depth = 0
        self._generation = 0
        self._unwritten: dict[bytes, tuple[bytes, bytes]] = {}
        self._unwritten_bytes = 0
        self._used = 0

    @cached_property
    def site(self) -> StoreSite:
        return StoreSite(disk.real(self._project), disk.real(self.path)) if self._project else StoreSite()

    @contextmanager
    def opened(self) -> Iterator[SnapshotStore]:
        """Raises `CopyUnavailable`. What was put and not committed is dropped on leaving."""
        with _using:
            self._depth += 1
            try:
                if self._depth == 1:
                    self.database = _connection_to(self.path)
                    self._generation = self._stored_generation()
                    self._measure()
                yield self
            except sqlite3.Error as error:
                raise self._unusable(error) from None
            finally:
                self._depth -= 1
                if self._depth == 0:
                    self._unwritten = {}
                    self._unwritten_bytes = 0

    def run(self, work: Callable[[], T]) -> T:
        """Does the work with the store open, and once more if a sweep came in between."""
        try:
            with self.opened():
                return work()
        except SweptMeanwhile:
            with self.opened():
                return work()

    @property
    def fullness(self) -> float:
        """The share of its greatest size that it takes."""
        return (self._used + self._unwritten_bytes) / (self.settings.max_mb * MB)

    def id_of(self, data: bytes) -> bytes:
        return bytes.fromhex(self._vault.digest_bytes(data))

    def has(self, object_id: bytes) -> bool:
        return object_id in self._unwritten or bool(self._row("SELECT 1 FROM objects WHERE id = ?", object_id))

    def put(self, data: bytes, needs: Iterable[bytes] = (), *, tightly: bool = False) -> bytes:
        """Gives its id. `tightly` takes several times as long, and leaves text about a third smaller."""
        object_id = self.id_of(data)
        if self.has(object_id):
            return object_id
        ids, new = self._split(data, _PIECE, tightly)
        if tightly and len(data) > _PIECE and sum(map(len, new.values())) > len(data) * _TIGHT_ENOUGH:
            # Small pieces make the next edit of this file cheaper, and large ones compress better.
            larger_ids, larger = self._split(data, _LARGE_PIECE, tightly)
            if sum(map(len, larger.values())) < sum(map(len, new.values())):
                ids = larger_ids
                new = larger
        if ids == [object_id]:
            self._add(object_id, b"".join(needs), new[object_id])
            return object_id
        for piece_id, stored in new.items():
            self._add(piece_id, b"", stored)
        self._add(object_id, b"".join([*ids, *needs]), _PIECES + b"".join(ids))
        return object_id

    def _split(self, data: bytes, size: int, tightly: bool) -> tuple[list[bytes], dict[bytes, bytes]]:
        """The ids of its pieces, and compressed, those that are not yet stored."""
        pieces = [(self.id_of(piece), piece) for piece in _pieces(data, size)]
        new = {piece_id: _compressed(piece, tightly) for piece_id, piece in pieces if not self.has(piece_id)}
        return [piece_id for piece_id, _ in pieces], new

    def get(self, object_id: bytes) -> bytes:
        row = self._unwritten.get(object_id) or self._row("SELECT needs, data FROM objects WHERE id = ?", object_id)
        if row is None:
            raise CopyUnavailable("The copy has expired or been erased, or is on another machine.")
        stored = self._opened(row[1])
        form = stored[:1]
        data = stored[1:]
        if form == _PIECES:
            data = b"".join(map(self.get, ids_in(data)))
        elif form == _ZLIB:
            data = zlib.decompress(data)
        elif form == _BZIP2:
            import bz2

            data = bz2.decompress(data)
        if self.id_of(data) != object_id:
            raise CopyUnavailable(f"A copy in {self.path} is not the one that was saved.")
        return data

    def head(self, folder: bytes) -> bytes | None:
        row = self._row("SELECT data FROM heads WHERE folder = ?", self.id_of(folder))
        return self._opened(row[0]) if row else None

    def set_head(self, folder: bytes, needs: bytes, data: bytes) -> None:
        row = self.id_of(folder), self.clock(), needs, self._vault.encrypted(data)
        self.commit("INSERT OR REPLACE INTO heads VALUES (?, ?, ?, ?)", row)

    def hold(self, hold: StoredHold, needs: Iterable[bytes], *, replace: bool) -> None:
        """Keeps those objects, and a note, for an action. Raises `SweptMeanwhile` if one is no longer there."""
        needs = [each for each in needs if each]
        if not all(map(self.has, needs)):
            raise SweptMeanwhile("The copies were tidied away while they were being made.")
        row = hold.action, hold.began, hold.ended, b"".join(needs), self._vault.encrypted(hold.data)
        self.commit(f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO holds VALUES (?, ?, ?, ?, ?)", row)

    def held_for(self, action_id: str) -> StoredHold | None:
        return next(self._holds("action = ?", action_id), None)

    def held_since(self, time: float) -> list[StoredHold]:
        """Those that ended at that time or later."""
        return list(self._holds("ended >= ?", time))

    def commit(self, statement: str = "", values: tuple[object, ...] = ()) -> None:
        """Writes what was put, and with it the statement."""
        database = self.database
        objects = [(object_id, *row) for object_id, row in self._unwritten.items()]
        if not (objects or statement):
            return
        # A copy must be on the disk before its original can be destroyed. A note can wait for the next copy.
        database.execute(f"PRAGMA synchronous = {'FULL' if objects else 'NORMAL'}")
        with self.writing():
            if self._stored_generation() != self._generation:
                raise SweptMeanwhile("The copies were tidied while others were being made.")
            database.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?, ?)", objects)
            if statement:
                database.execute(statement, values)
        if self._unwritten_bytes > _LONG_LOG:
            self.empty_log()  # Or the copies would take their room twice.
        self._unwritten = {}
        self._unwritten_bytes = 0
        self._measure()

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.database.execute("BEGIN IMMEDIATE")
        with self.database:
            yield

    def empty_log(self) -> None:
        self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _add(self, object_id: bytes, needs: bytes, stored: bytes) -> None:
        self._unwritten[object_id] = needs, self._vault.encrypted(stored)
        self._unwritten_bytes += len(needs) + len(stored)
        if self._unwritten_bytes > _BATCH:
            self.commit()

    def _holds(self, condition: str, value: object) -> Iterator[StoredHold]:
        query = f"SELECT action, began, ended, data FROM holds WHERE {condition} ORDER BY began"
        for action, began, ended, data in self.database.execute(query, (value,)).fetchall():
            with suppress(CopyUnavailable):  # It is from before the ledger's key was lost.
                yield StoredHold(action, began, ended, self._opened(data))

    def _opened(self, encrypted: bytes) -> bytes:
        try:
            return self._vault.decrypted(encrypted)
        except LedgerError:
            raise CopyUnavailable(f"A copy in {self.path} is damaged, or is under another key.") from None

    def _row(self, query: str, *values: object) -> tuple[bytes, ...] | None:
        rows: list[tuple[bytes, ...]] = self.database.execute(query, values).fetchall()
        return rows[0] if rows else None

    def _stored_generation(self) -> int:
        return int(self.database.execute("SELECT generation FROM sweeps").fetchall()[0][0])

    def _measure(self) -> None:
        ((pages,),) = self.database.execute("PRAGMA page_count").fetchall()
        ((page_size,),) = self.database.execute("PRAGMA page_size").fetchall()
        self._used = pages * page_size

    def _unusable(self, error: sqlite3.Error) -> CopyUnavailable:
        return CopyUnavailable(
            f"{self.path} cannot be used ({error}). Free some space, or if it is damaged, delete it."
        )


def ids_in(joined: bytes) -> list[bytes]:
    return [joined[at : at + ID_BYTES] for at in range(0, len(joined), ID_BYTES)]


def _connection_to(path: Path) -> sqlite3.Connection:
    key = os.getpid(), path
    known = _open.pop(key, None)
    with suppress(OSError):
        if known and known.inode == path.stat().st_ino:
            _open[key] = known
            return known.connection
    if known:
        known.connection.close()
    ours = [each for each in _open if each[0] == key[0]]
    if len(ours) >= _MOST_OPEN:
        _open.pop(ours[0]).connection.close()
    try:
        # Only where there is none: to close a descriptor of an open database would drop this process's locks on it.
        if not path.exists():
            files.touch_private(path)
        inode = path.stat().st_ino
    except OSError as error:
        raise CopyUnavailable(f"{path} cannot be made ({error.strerror}).") from None
    files.keep_log_private(path)
    connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("PRAGMA secure_delete = ON")
        if connection.execute("PRAGMA user_version").fetchall() == [(0,)]:
            connection.executescript(_TABLES)
    except sqlite3.Error:
        connection.close()
        raise
    _open[key] = _OpenFile(connection, inode)
    return connection


def _pieces(data: bytes, size: int) -> Iterator[bytes]:
    """Cuts where the content says, so that after an insertion the later pieces are the same as before."""
    start = 0
    while len(data) - start > size + _PIECE // 2:
        end = _cut_after(data, start + size)
        yield data[start:end]
        start = end
    yield data[start:]


def _cut_after(data: bytes, earliest: int) -> int:
    """At the end of about one line in 128."""
    latest = earliest + _PIECE // 4
    at = earliest
    while at := data.find(b"\n", at, latest) + 1:
        if zlib.crc32(data[at - 48 : at]) % 128 == 0:
            return at
    return latest


def _compressed(data: bytes, tightly: bool) -> bytes:
    smallest = _ZLIB + zlib.compress(data, 1)
    if len(smallest) > 0.95 * len(data):
        return _RAW + data
    if tightly and len(smallest) > len(data) / 8:
        import bz2

        return min(smallest, _BZIP2 + bz2.compress(data), key=len)
    return smallest
