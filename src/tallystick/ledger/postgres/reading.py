"""Runs the ledger's queries inside one PostgreSQL transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import psycopg

from tallystick.ledger.postgres import dialect
from tallystick.ledger.postgres.sessions import Connection, Server

_FIRST_PAGE, _LARGEST_PAGE = 32, 1024


class Reading:
    def __init__(self, server: Server, connection: Connection) -> None:
        self._server, self._cursor, self._names = server, connection.cursor(binary=True), count()

    def query(self, statement: str, values: Sequence[Any]) -> Iterator[Any]:
        try:
            return iter(self._cursor.execute(dialect.query(statement), values).fetchall())
        except psycopg.Error as error:
            raise self._server.failure("read", error) from error

    def stream(self, statement: str, values: Sequence[Any]) -> Iterator[Any]:
        """In pages that grow, since many callers want only the first rows."""
        name, size, cursor = f"rows_{next(self._names)}", _FIRST_PAGE, self._cursor
        with self._server.explained("read"):
            cursor.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {dialect.query(statement)}", values, prepare=False)
            while len(page := cursor.execute(f"FETCH {size} FROM {name}", prepare=False).fetchall()) == size:
                yield from page
                size = min(size * 4, _LARGEST_PAGE)
            cursor.execute(f"CLOSE {name}", prepare=False)
        yield from page
