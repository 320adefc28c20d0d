"""The SQLite format, as the steps that build it. A step is never edited once released; a change is a new step."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from tallystick.errors import LedgerError

APPLICATION_ID = int.from_bytes(b"TALY")

STEPS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE events (seq INTEGER PRIMARY KEY, subject TEXT NOT NULL, kind TEXT NOT NULL,"
        " record TEXT NOT NULL, payload BLOB, hash BLOB NOT NULL) STRICT",
        "CREATE INDEX events_by_subject ON events (subject)",
        "CREATE TABLE states (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID",
    ),
]


def format_version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Raises `LedgerError` for another program's database, or a newer format."""
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or tables):
        raise LedgerError(f"{path} is another program's database, and was left alone. Give the ledger another path.")
    if version > len(STEPS):
        raise LedgerError(f"{path} has format {version}; this Tallystick reads up to {len(STEPS)}. Upgrade Tallystick.")
    return int(version)


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Brings the file to the newest format in one transaction, so that a kill leaves the old format whole."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        # Read again under the lock: another process may have just done this.
        for step in STEPS[format_version(connection, path) :]:
            for statement in step:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(STEPS)}")
