"""Makes a call that passes both a hook and the proxy one action, which the proxy owns.

A proxy announces itself for as long as it lives. A hook that finds its host configured to reach that very proxy leaves
a note in place of an action, and the proxy takes the session and the host's permissions from the note.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from tallystick.errors import LedgerError
from tallystick.guard.book import Book
from tallystick.guard.call import Origin
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow

PROXIES = "proxies/"


class Proxy(msgspec.Struct):
    server: str
    lock: int
    addresses: list[str]
    """Keyed digests of the ways in which a host can be configured to reach it."""


class Note(msgspec.Struct):
    scope: str
    host: dict[str, Any]
    taken: bool = False


@contextmanager
def announced(registry: Registry, *, server: str, arguments: Sequence[str], url: str | None = None) -> Iterator[None]:
    """`arguments` are those of the proxy's command line, and `url` is where it serves."""
    lock = registry.locks.take()
    proxy = Proxy(server, lock, [registry.vault.digest(url.rstrip("/") if url else list(arguments))])

    def announce(book: Book) -> None:
        gone = {key: None for key, each in book.transaction.states(PROXIES, Proxy).items() if not _lives(book, each)}
        book.transaction.append("proxy", "started", {"server": server}, states={**gone, f"{PROXIES}{lock}": proxy})

    try:
        registry.commit(announce).run()
        yield
    finally:
        with suppress(LedgerError):
            registry.locks.release(lock)


def live_proxies(book: Book) -> list[Proxy]:
    return [each for each in book.transaction.states(PROXIES, Proxy).values() if _lives(book, each)]


def note_key(registry: Registry, delivery: str | None) -> str:
    return f"handover/{registry.vault.digest(delivery)}"


def handed_over(registry: Registry, origin: Origin) -> Flow[Origin]:
    """The origin, with what a hook has seen of this delivery."""
    key = note_key(registry, origin.delivery)
    note: Note | None = yield registry.commit(lambda book: book.transaction.state(key, Note))
    return origin if note is None else msgspec.structs.replace(origin, scope=note.scope, host=note.host)


def _lives(book: Book, proxy: Proxy) -> bool:
    return book.locks.is_held(proxy.lock)
