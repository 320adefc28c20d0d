"""The keys under which the ledger finds an action again. Stored ledgers depend on each of them, so none may change."""

from __future__ import annotations

from tallystick.guard.vault import Vault

ROUNDS = "round/"
"""Begins the key of an action that ended in a question to the user, until a call answers that."""


def fingerprint_of(vault: Vault, server: str, tool: str, canonical_arguments: bytes) -> str:
    return vault.digest_bytes(f"{server}\0{tool}\0".encode() + canonical_arguments)


def operation_key(vault: Vault, tenant: str | None, server: str, tool: str, kind: str, name: str) -> str:
    """Names the latest attempt at an operation. `kind` is "key" or "operation_id"."""
    return f"op/{vault.digest(tenant, server, tool, kind, name)}"


def request_key(vault: Vault, operation: str, fingerprint: str) -> str:
    """Names the latest request to approve one operation with one set of arguments, so that a rejection is found."""
    return f"rejected/{vault.digest(operation, fingerprint)}"


def last_write_key(vault: Vault, tenant: str | None, principal: str, fingerprint: str) -> str:
    """Names the latest of a principal's identical writes that have no key."""
    return f"last/{vault.digest(tenant, principal, fingerprint)}"


def identical_keys(vault: Vault, tenant: str | None, principal: str, scope: str, fingerprint: str) -> tuple[str, str]:
    """The `last_write_key`, and where one scope's `IdenticalWrites` are."""
    anywhere = last_write_key(vault, tenant, principal, fingerprint)
    return anywhere, f"{anywhere}/{vault.digest(scope)[:16]}"


def computed_key(vault: Vault, tenant: str | None, key_code: str, fingerprint: str) -> str:
    """Names the latest write with these arguments whose key came from this function. No other version can run it."""
    return f"computed/{vault.digest(tenant, key_code, fingerprint)}"


def doubts_key(vault: Vault, tenant: str | None, scope: str, server: str, tool: str) -> str:
    """Lists a scope's writes to one tool that have no key and whose outcomes are unknown."""
    return f"doubts/{vault.digest(tenant, scope, server, tool)}"


def idempotency_key(vault: Vault, operation: str, fingerprint: str | None = None) -> str:
    """An operation's first attempt has no `fingerprint`, so a readback finds it whatever its arguments were.

    An attempt with other arguments has one, since an outside system may refuse a key that it knows for other arguments.
    """
    return vault.digest(operation) if fingerprint is None else vault.digest(operation, fingerprint)
