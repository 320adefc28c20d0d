"""What a server was when it was accepted. Its first appearance is trusted; after that, a person accepts each change."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec.structs import replace

from tallystick.digest import digest
from tallystick.errors import InputError, suggest
from tallystick.guard.actions.records import Payload
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Commit
from tallystick.identity import folded
from tallystick.proxy.address import Address
from tallystick.proxy.protocol.frames import Json

SERVERS = "server/"
REFUSED = "refused"


class Filter(msgspec.Struct, frozen=True):
    only: list[str] | None = None
    hide: list[str] = []

    def lets(self, tool: str) -> bool:
        named = self.only is None or any(fnmatchcase(tool, pattern) for pattern in self.only)
        return named and not any(fnmatchcase(folded(tool), folded(pattern)) for pattern in self.hide)


class ServerSnapshot(msgspec.Struct, frozen=True):
    address: Address
    scopes: list[str]
    filter: Filter
    protocols: dict[str, str]
    """For each revision that a client has asked for, the one that it got, or REFUSED."""
    tools: dict[str, Json]

    def server_change(self, now: ServerSnapshot) -> str | None:
        """A change that holds all of a server's tools."""
        if now.address != self.address:
            return "address"
        if now.scopes != self.scopes:
            return "scopes"
        return (
            "protocol" if any(self.protocols.get(asked, got) != got for asked, got in now.protocols.items()) else None
        )

    def updated(self, now: ServerSnapshot) -> ServerSnapshot:
        """Clients differ in what they are shown, so what one has not seen is not taken to be gone."""
        if now.address != self.address:
            return now
        return replace(now, protocols=self.protocols | now.protocols, tools=self.tools | now.tools)


class Pin(msgspec.Struct, frozen=True):
    accepted: ServerSnapshot
    seen: ServerSnapshot
    moved: float = 0
    """When the address last changed. Earlier actions happened somewhere else."""


class PinChange(msgspec.Struct):
    what: str
    diff: list[str]


class Difference(msgspec.Struct):
    server: str
    digest: str | None
    """Names exactly these changes."""
    changes: list[PinChange]


def pinned_form(definition: Json) -> Json:
    """Without the one field that a server adds or drops according to the client's revision."""
    return {key: value for key, value in definition.items() if key != "execution"}


def server_event(registry: Registry, name: str, kind: str, facts: Json) -> Commit:
    """Records something about a server that leaves its pin as it is."""
    return registry.commit(lambda txn: txn.raw.append(SERVERS + name, kind, facts))


class Pins:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def names(self) -> list[str]:
        return [kept.value for kept in self._registry.ledger.states(SERVERS, Payload)]

    def get(self, name: str) -> Pin | None:
        return self._opened(self.sealed(name))

    def sealed(self, name: str) -> Payload | None:
        """The pin as it is stored, which shows a change without being decrypted."""
        return next(self._registry.ledger.states(_key(name), Payload), None)

    def require(self, name: str) -> Pin:
        if (pin := self.get(name)) is None:
            raise InputError(f"No proxy has served a server named {name!r}. {suggest(name, self.names())}")
        return pin

    def observe(self, name: str, now: ServerSnapshot) -> Commit:
        """Records what a server is now, and pins it if it is new. The commit gives the `Pin`."""

        def change(pin: Pin | None, at: float) -> tuple[Pin, str]:
            if pin is None:
                return Pin(now, now), "pinned"
            accepted = pin.accepted
            if accepted.server_change(now) is None:
                accepted = replace(accepted, protocols=now.protocols | accepted.protocols)
            seen = accepted.updated(pin.seen).updated(now) if pin.seen.address == now.address else accepted.updated(now)
            return Pin(accepted, seen, pin.moved), "pinned" if seen == accepted else "change_seen"

        return self._change(name, change, {})

    def accept(self, name: str, shown: str, by: str) -> Difference:
        """Raises `InputError` unless `shown` is the digest of the difference as it stands."""
        accepted = self.difference(name)

        def change(pin: Pin | None, at: float) -> tuple[Pin, str]:
            if pin is None or not self._difference(name, pin).digest == accepted.digest == shown:
                raise InputError(f"That is not what has changed in {name}. See `tallystick servers diff {name}` again.")
            return Pin(pin.seen, pin.seen, pin.moved if pin.seen.address == pin.accepted.address else at), "accepted"

        self._change(name, change, {"by": by, "difference": shown, "assurance": "local"}).run()
        return accepted

    def difference(self, name: str) -> Difference:
        return self._difference(name, self.require(name))

    def _difference(self, name: str, pin: Pin) -> Difference:
        before, after = self._described(pin.accepted), self._described(pin.seen)
        changes = [
            PinChange(what, list(difflib.unified_diff(_lines(before.get(what)), _lines(new), lineterm=""))[2:])
            for what, new in after.items()
            if before.get(what) != new
        ]
        return Difference(name, digest([before, after])[7:23] if changes else None, changes)

    def _described(self, snapshot: ServerSnapshot) -> Json:
        address, hidden = snapshot.address, self._registry.vault.digest
        return {
            "address": {
                "transport": address.transport,
                "at": address.shown,
                "settings": {name: hidden(value)[:8] for name, value in (address.env | address.headers).items()},
                "digest": hidden(address),
            },
            "protocols": snapshot.protocols,
            "scopes": snapshot.scopes,
            "filter": msgspec.to_builtins(snapshot.filter),
            **{f"tool {name}": definition for name, definition in snapshot.tools.items()},
        }

    def _change(self, name: str, change: Callable[[Pin | None, float], tuple[Pin, str]], facts: Json) -> Commit:
        def work(txn: ActionTransaction) -> Pin:
            before = self._opened(txn.raw.state(_key(name), Payload))
            pin, event = change(before, txn.now)
            if pin != before:
                states = {_key(name): self._registry.vault.seal(pin, name)}
                txn.raw.append(SERVERS + name, event, facts, states=states)
            return pin

        return self._registry.commit(work)

    def _opened(self, kept: Payload | None) -> Pin | None:
        return None if kept is None else msgspec.convert(self._registry.vault.open(kept), Pin)


def _key(name: str) -> str:
    return f"{SERVERS}{name}/pin"


def _lines(value: Any) -> list[str]:
    """With every invisible character spelled out, since that is where a change would hide."""
    text = "" if value is None else msgspec.json.format(msgspec.json.encode(value, order="sorted")).decode()
    return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in text.split("\n") if line]
