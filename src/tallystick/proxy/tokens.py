"""Bearer tokens for the proxy's HTTP side. Each names a principal for one server, and only its digest is stored."""

from __future__ import annotations

import secrets

import msgspec

from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry
from tallystick.ledger.continuity import access
from tallystick.proxy.tools.pins import SERVERS


class Holder(msgspec.Struct, frozen=True):
    principal: str
    tenant: str | None = None
    scope: str | None = None
    expires: float | None = None
    lag: float = 0
    """By how much `expires`, which is the wall clock's time, is ahead of the ledger's steady time."""
    after_gap: float = 0
    """The newest gap in the ledger when the token was issued."""


class Tokens:
    def __init__(self, registry: Registry, server: str) -> None:
        self._registry, self._subject, self._prefix = registry, SERVERS + server, f"bearer/{server}/"

    def issue(self, holder: Holder) -> str:
        token = f"tsk_{secrets.token_urlsafe(32)}"
        key = self._key(token)
        lag = self._registry.clock.lag()

        def work(txn: ActionTransaction) -> None:
            stored = msgspec.structs.replace(holder, lag=lag, after_gap=access.newest_gap(txn.raw))
            txn.raw.append(self._subject, "token_issued", states={key: stored})

        self._registry.commit(work).run()
        return token

    def revoke(self, principal: str, tenant: str | None) -> int:
        """All of a principal's tokens. Returns how many there were."""

        def work(txn: ActionTransaction) -> int:
            found = txn.raw.states(self._prefix, Holder)
            gone = {
                key: None
                for key, each in found.items()
                if each.principal == principal and tenant in (None, each.tenant)
            }
            txn.raw.append(self._subject, "tokens_revoked", {"principal": principal}, states=gone)
            return len(gone)

        return int(self._registry.commit(work).run())

    def holder_of(self, token: str) -> Holder | None:
        holder = next(self._registry.ledger.states(self._key(token), Holder), None)
        if holder is None or access.is_in_doubt(self._registry.ledger, holder.after_gap):
            return None
        if holder.expires is None:
            return holder
        return None if self._registry.clock.has_passed(holder.expires - holder.lag, holder.lag) else holder

    def _key(self, token: str) -> str:
        return self._prefix + self._registry.vault.digest("token", token)
