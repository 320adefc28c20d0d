"""The ledger's tables in a schema of their own, built by the same steps as the SQLite file."""

from __future__ import annotations

from tallystick.config.database import Database
from tallystick.ledger import migrations
from tallystick.ledger.postgres import dialect
from tallystick.ledger.postgres.sessions import SCHEMA, Connection

WRITE_LOCK = f"SELECT pg_advisory_xact_lock({migrations.APPLICATION_ID}, 0)"
"""Not a lock on a table, which would hold up autovacuum."""
HOST_LOCK = f"SELECT pg_advisory_lock({migrations.APPLICATION_ID}, 1)"
# Each statement must see what was committed while the lock was awaited, whatever the server's default level is.
BEGIN_WRITING = f"BEGIN ISOLATION LEVEL READ COMMITTED; {WRITE_LOCK}"

_TABLES = (
    "SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
    f" WHERE nspname = '{SCHEMA}' AND relkind = 'r'"
)
_FORMAT = "tallystick_format"


def format_version(connection: Connection, database: Database) -> int:
    """0 when there is no ledger. Raises `LedgerError` for another program's tables, or a newer format."""
    tables = [name for (name,) in connection.execute(_TABLES)]
    version = 0
    if _FORMAT in tables:
        [(version,)] = connection.execute(f"SELECT coalesce(max(version), 0) FROM {_FORMAT}")
    return migrations.checked(version, database, is_foreign=bool(tables) and not version)


def migrate(connection: Connection, database: Database) -> None:
    """Brings the tables to the newest format, in a transaction that holds the write lock."""
    # Read again under the lock: another process may have just done this.
    if not (version := format_version(connection, database)):
        # Not IF NOT EXISTS, which needs the right to make schemas even when this one has been made for the role.
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [SCHEMA]).rowcount:
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        connection.execute(f"CREATE TABLE {_FORMAT} (version integer PRIMARY KEY)")
    for number, step in enumerate(migrations.STEPS[version:], version + 1):
        for statement in step:
            connection.execute(dialect.definition(statement))
        connection.execute(f"INSERT INTO {_FORMAT} VALUES (%s)", [number])
