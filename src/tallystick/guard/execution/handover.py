"""Makes a call that passes both a hook and the proxy one action, which the proxy owns.

A proxy announces itself for as long as it lives. A hook that finds its host configured to reach that very proxy leaves
a note in place of an action, and the proxy takes the session and the host's permissions from the note.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from tallystick.errors import LedgerError
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.execution import hosting
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Call, Origin, hosted_key
from tallystick.guard.policy.pausing import pause_on
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow
from tallystick.guard.vault import Vault
from tallystick.locales.reasons import Reason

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

    def announce(txn: ActionTransaction) -> None:
        gone = {key: None for key, each in txn.raw.states(PROXIES, Proxy).items() if not _lives(txn, each)}
        txn.raw.append("proxy", "started", {"server": server}, states={**gone, f"{PROXIES}{lock}": proxy})

    try:
        registry.commit(announce).run()
        yield
    finally:
        with suppress(LedgerError):
            registry.locks.release(lock)


def offer(registry: Registry, call: Call, addresses: Callable[[], list[Any]]) -> Flow[bool]:
    """Whether a hook may leave the call to a proxy. `addresses` gives where its host is configured to send it."""
    vault = registry.vault
    origin = call.origin
    policy = registry.policy()
    proxies, learned = yield registry.commit(
        lambda txn: (
            [each for each in txn.raw.states(PROXIES, Proxy).values() if _lives(txn, each)],
            txn.raw.state(_route_key(vault, origin.scope, call.tool.server), str),
        )
    )
    configured = set(map(vault.digest, addresses())) if proxies else set()
    servers = {each.server for each in proxies if each.server == learned or configured & set(each.addresses)}
    if len(servers) != 1 or call.is_invalid:
        return False

    def work(txn: ActionTransaction) -> bool:
        if pause_on(call.tool, txn.pauses()):  # It may use the host's name for the server, which the proxy lacks.
            return False
        here = decision_on(txn, call, policy)
        there = decision_on(txn, call, policy, server=next(iter(servers)))
        # A rule for the host's name for the server must hold, though the proxy may go by another.
        if here.outcome == "deny" or not set(here.consulted) <= set(there.consulted):
            return False
        _leave(txn, _note_key(vault, origin), Note(origin.scope, origin.host or {}))
        return True

    return bool((yield registry.commit(work)))


def handed_over(registry: Registry, origin: Origin, server: str) -> Flow[Origin]:
    """For a proxy: the origin, with what a hook has seen of this delivery."""
    vault = registry.vault
    key = _note_key(vault, origin)

    def work(txn: ActionTransaction) -> Note | None:
        note = txn.raw.state(key, Note)
        states = {}
        hosted = txn.named_by(hosted_key(vault, origin.tenant, origin.delivery or ""))
        if note is None and hosted and hosted.server and hosted.state is State.DISPATCHED:
            # The hook could not tell where the call was going. For the rest of the session it can.
            hosting.refused(txn, hosted, {"by": "proxy"}, Reason.of("reached_proxy"))
            note = Note(hosted.scope, {})
            states = {_route_key(vault, hosted.scope, hosted.server): server}
        if note and not note.taken:
            note.taken = True
            _leave(txn, key, note, states)
        return note

    note = yield registry.commit(work)
    return origin if note is None else msgspec.structs.replace(origin, scope=note.scope, host=note.host)


def is_offered(txn: ActionTransaction, call: Call) -> bool:
    return txn.raw.state(_note_key(call.vault, call.origin), Note) is not None


def close(txn: ActionTransaction, call: Call, *, failed: bool) -> bool:
    """For the hook after a call: whether a proxy has answered for it."""
    key = _note_key(call.vault, call.origin)
    if (note := txn.raw.state(key, Note)) is None:
        return False
    if not (note.taken or failed):
        _leave(txn, key, None, {_route_key(call.vault, note.scope, call.tool.server): None})
    return note.taken or failed


def _leave(txn: ActionTransaction, key: str, note: Note | None, states: Mapping[str, Any] = {}) -> None:
    txn.raw.append("proxy", "handover", states={key: note, **states})


def _note_key(vault: Vault, origin: Origin) -> str:
    return f"handover/{vault.digest(origin.tenant, origin.delivery)}"


def _route_key(vault: Vault, scope: str, server: str) -> str:
    return f"route/{vault.digest(scope, server)}"


def _lives(txn: ActionTransaction, proxy: Proxy) -> bool:
    return txn.locks.is_held(proxy.lock)
