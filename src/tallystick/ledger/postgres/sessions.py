"""Connections that are as durable as the SQLite file, that notice a silent peer, and whose errors hold no password."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tallystick.config.database import Database
from tallystick.errors import InputError, LedgerError
from tallystick.ledger.postgres.pooling import require_own_session

Connection = psycopg.Connection[Any]

SCHEMA = "tallystick"
_SILENCE = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 25_000}
_SETTINGS = {
    "search_path": SCHEMA,
    # So that the server frees the locks of a host that has vanished.
    **{f"tcp_{name.removeprefix('tcp_')}": value for name, value in _SILENCE.items()},
    "idle_session_timeout": 0,
    "idle_in_transaction_session_timeout": 0,
    # Plans are kept, and one made while a table was small would go on reading all of it.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
_DURABLE_STORAGE = "durable_storage=true"
"""Our own option in a URL, for a service such as Neon: it reports fsync off, and keeps commits by other means."""
_CHECK = (
    "SELECT current_setting('fsync'), current_setting('server_encoding'), CASE current_setting('synchronous_commit')"
    " WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END"
)


class Server:
    def __init__(self, database: Database, patience: float) -> None:
        self.database, self._patience = database, patience
        self._has_answered = False
        place, _, query = database.url.partition("?")
        options = query.split("&")
        self._is_durable_beneath = _DURABLE_STORAGE in options
        for_libpq = "&".join(each for each in options if each != _DURABLE_STORAGE)
        try:
            given = conninfo_to_dict(f"{place}?{for_libpq}" if for_libpq else place)
        except (psycopg.Error, ValueError):  # Its text quotes the URL.
            raise InputError(
                "The ledger's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                f"with % and spaces percent-encoded, and only libpq's options or {_DURABLE_STORAGE} after a ?."
            ) from None
        defaults = {"application_name": "tallystick", "connect_timeout": max(2, math.ceil(patience)), **_SILENCE}
        self._options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}

    def connect(self, *, wait: bool = True) -> Connection:
        """A server that has answered before is waited for, since it may be restarting."""
        deadline = time.monotonic() + self._patience * (wait and self._has_answered)
        while True:
            try:
                return self._connect()
            except psycopg.OperationalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.05)

    def begin(self, connection: Connection | None, statements: str) -> tuple[Connection, psycopg.Cursor[Any]]:
        """Starts a transaction, on a new connection if that one has died. Nothing has happened yet, so that is safe."""
        if connection and not connection.closed:
            try:
                return connection, connection.execute(statements, prepare=False)
            except psycopg.Error:
                if not connection.closed:
                    raise
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(self.connect()))
            cursor = connection.execute(statements, prepare=False)
            on_failure.pop_all()
        return connection, cursor

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self.failure(verb, error) from error

    def failure(self, verb: str, error: Exception) -> LedgerError:
        cause = str(error).strip().partition("\n")[0]
        return LedgerError(
            f"The ledger at {self.database} cannot be {verb} ({cause}). "
            "Check that the server is up, the URL and password, the role's rights, and that no other program holds it."
        )

    def _bare_connection(self) -> Connection:
        return psycopg.connect(autocommit=True, **self._options)

    def _connect(self) -> Connection:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(self._bare_connection()))
            require_own_session(connection, self._bare_connection, self.database)
            settings = {**_SETTINGS, "lock_timeout": max(1, round(self._patience * 1000))}
            statements = [_CHECK, *(f"SET {name} = {value}" for name, value in settings.items())]
            [(fsync, encoding, _)] = connection.execute("; ".join(statements))
            if fsync != "on" and not self._is_durable_beneath:
                raise LedgerError(
                    f"{self.database} has fsync off, so it could forget what has run. Set fsync = on. On a service "
                    f"whose storage keeps each commit without it, such as Neon, add {_DURABLE_STORAGE} to the URL's "
                    "options."
                )
            if encoding != "UTF8":
                raise LedgerError(f"{self.database} is in {encoding}. Use a database made with ENCODING 'UTF8'.")
            on_failure.pop_all()
        self._has_answered = True
        return connection
