"""Keeps a few connections open between reads, since connecting costs several times what a small read does."""

from __future__ import annotations

from contextlib import suppress
from typing import Generic, Protocol, TypeVar

_MOST = 2


class _Connection(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Connection)


class IdleReaders(Generic[C]):
    def __init__(self) -> None:
        self._idle: list[C] = []

    def take(self) -> C | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def put_back(self, connection: C) -> None:
        """Its transaction must have ended."""
        self._idle.append(connection) if len(self._idle) < _MOST else connection.close()

    def close(self) -> None:
        while connection := self.take():
            connection.close()
