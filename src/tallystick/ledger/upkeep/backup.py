"""A backup is one private file with a ledger as it stood at one moment. It restores into either store.

It is a SQLite database with the ledger's two tables, and a third for the key. It has an application id of its own, so
that it cannot be used as a ledger without the gap that a restore records.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tallystick.config.database import Address, key_file_of, own_file_of
from tallystick.errors import InputError, LedgerError
from tallystick.ledger import migrations
from tallystick.ledger.host.private import make_folder_for
from tallystick.ledger.keys import keyring_in, read_key
from tallystick.ledger.ledger import Ledger
from tallystick.ledger.snapshot import LedgerSnapshot
from tallystick.ledger.sqlite.tables import copy_rows
from tallystick.ledger.verify import Verification, verify_snapshot
from tallystick.system.filenames import sqlite_address
from tallystick.system.files import open_private, replace, sync_folder


def back_up(address: Address, file: Path, *, with_key: bool = True) -> Verification:
    """Writes a new backup, and returns its verification. Unless that is ok, no file is left.

    Programs go on writing meanwhile. Raises `InputError` if the file exists or cannot be written, and `LedgerError` if
    the ledger or its key cannot be read.
    """
    with Ledger(address, create=False) as ledger, _new_file(file) as draft:
        with ledger.store.read() as snapshot:
            key = None
            if with_key and (keyring := keyring_in(snapshot, key_file_of(ledger.store.address))):
                key = keyring.keys[-1]
            _write(snapshot, key, draft)
        with opened(draft) as (rows, _):
            result = verify_rows(rows)
        if result.ok and not result.events:
            ledger.continuity.require_unused()
            raise InputError("The ledger has no events yet, so there is nothing to back up.")
        if result.ok:
            _publish(draft, file)
    return result


def set_aside(snapshot: LedgerSnapshot, address: Address, key: bytes | None, why: str) -> Path:
    """Keeps rows that are about to be changed in a backup, whether or not they verify, and returns its path."""
    file = Path(f"{aside(own_file_of(address), why)}.backup")
    make_folder_for(file, ignored="*")
    with _new_file(file) as draft:
        _write(snapshot, key, draft)
        _publish(draft, file)
    return file


def aside(path: Path, why: str) -> Path:
    """A new name beside `path`, which is ignored by git and kept from agents as `path` is."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return path.with_name(f"{path.name}.{why}-{stamp}-{os.urandom(2).hex()}")


@contextmanager
def opened(file: Path) -> Iterator[tuple[LedgerSnapshot, bytes | None]]:
    """The rows and the key of a backup, or of a SQLite ledger with its key beside it. Raises `InputError`."""
    if not file.is_file():
        raise InputError("there is no such file. Name one that `tallystick ledger backup` wrote.", str(file))
    try:
        with closing(sqlite3.connect(sqlite_address(file.resolve(), "mode=ro"), uri=True)) as connection:
            connection.execute("BEGIN")
            [(owner, version)] = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version")
            if owner not in (migrations.BACKUP_ID, migrations.APPLICATION_ID):
                raise sqlite3.DatabaseError("it holds no ledger")
            migrations.checked(version, file, is_foreign=False)
            if owner == migrations.BACKUP_ID:
                [(key,)] = connection.execute("SELECT CAST(max(key) AS BLOB) FROM ledger_key")
            else:
                key = key_if_any(key_file_of(file))
            yield LedgerSnapshot(connection.execute, connection.execute), key
    except sqlite3.Error as error:
        raise InputError(
            f"this cannot be read as a backup ({error}). Name a whole file that `tallystick ledger backup` wrote.",
            str(file),
        ) from None


def key_if_any(path: Path) -> bytes | None:
    try:
        return read_key(path)
    except LedgerError:
        return None


def verify_rows(rows: LedgerSnapshot) -> Verification:
    """Without the indexes, which a restore builds again."""
    return verify_snapshot(rows, lambda _: [])


def _write(snapshot: LedgerSnapshot, key: bytes | None, draft: Path) -> None:
    with closing(sqlite3.connect(draft)) as connection, connection:
        connection.execute("PRAGMA journal_mode = OFF")  # A draft that is not finished is never used.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute(f"PRAGMA application_id = {migrations.BACKUP_ID}")
        connection.execute(f"PRAGMA user_version = {len(migrations.STEPS)}")
        for statement in migrations.STEPS[0]:
            connection.execute(statement)
        connection.execute("CREATE TABLE ledger_key (key BLOB) STRICT")
        connection.execute("INSERT INTO ledger_key VALUES (?)", [key])
        copy_rows(snapshot, connection)


@contextmanager
def _new_file(file: Path) -> Iterator[Path]:
    """A draft that only its owner can read. It is removed unless it has been published."""
    if os.path.lexists(file):
        raise InputError("this file exists, and was left alone. Give the backup a new name.", str(file))
    try:
        draft = file.with_name(f"{file.name}.{os.urandom(8).hex()}.draft")
        os.close(open_private(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error  # An OSError's own text would name the draft.
        advice = "Check the folder and its free space."
        if isinstance(error, FileNotFoundError):
            advice = "Create its folder first."
        raise InputError(f"this cannot be written ({cause}). {advice}", str(file)) from None


def _publish(draft: Path, file: Path) -> None:
    replace(draft, file)
    sync_folder(file.parent)
