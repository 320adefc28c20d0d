"""Goes behind the ledger's back, to either store."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg


def _connect(database):
    return psycopg.connect(database.url, options="-c search_path=tallystick")


def edit(ledger, statements):
    if isinstance(ledger, Path):
        with closing(sqlite3.connect(ledger)) as connection:
            connection.executescript(statements)
    else:
        with _connect(ledger) as connection:
            connection.execute(statements)


def wipe(ledger):
    """Leaves no ledger, as in a fresh checkout."""
    if isinstance(ledger, Path):
        shutil.rmtree(ledger.parent)
    else:
        edit(ledger, "DROP SCHEMA tallystick CASCADE")


def stored(ledger):
    """Every byte of SQLite's files, and of a database, every row."""
    if isinstance(ledger, Path):
        return b"".join(file.read_bytes() for file in (ledger, Path(f"{ledger}-wal")) if file.exists())
    with _connect(ledger) as connection:
        rows = connection.execute("SELECT subject || record, coalesce(payload, '') FROM events")
        return b"".join(text.encode() + payload for text, payload in rows)
