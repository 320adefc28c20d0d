"""The stored form of an event, and how each one is bound to all before it.

An event's hash covers the previous hash, its own number, subject and kind, and its record exactly as stored. The
record holds the time, the facts, the states that the event sets and the digest of its payload. Text from users and
models belongs in the payload, which is salted and outside the hash: it can be erased without breaking the chain, and
what was erased cannot be guessed from the digest.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import msgspec

from tallystick.errors import LedgerError

T = TypeVar("T")

GENESIS = bytes(32)
_SALT_BYTES = 16
_NULL = msgspec.Raw(b"null")
_encode = msgspec.json.Encoder().encode


class Row(NamedTuple):
    seq: int
    subject: str
    kind: str
    record: bytes
    payload: bytes | None
    hash: bytes


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    at: int
    """Microseconds since 1970."""
    facts: msgspec.Raw = _NULL
    states: dict[str, msgspec.Raw] = {}
    """The new value of each state; null removes it."""
    payload: str | None = None


decode_record = msgspec.json.Decoder(Record).decode


def link(previous: bytes, seq: int, subject: str, kind: str, record: bytes) -> bytes:
    return sha256(b"%b%d\0%b\0%b\0%b" % (previous, seq, subject.encode(), kind.encode(), record)).digest()


def payload_digest(payload: bytes) -> str:
    return sha256(payload).hexdigest()


class Event:
    """One stored event, decoded on demand."""

    __slots__ = ("_payload", "_record", "kind", "seq", "subject")

    def __init__(self, row: Row) -> None:
        self.seq, self.subject, self.kind, record, self._payload, _ = row
        self._record = self._decode(record, Record)

    @property
    def at(self) -> float:
        return self._record.at / 1e6

    def facts(self, kind: type[T]) -> T:
        return self._decode(self._record.facts, kind)

    def payload(self, kind: type[T]) -> T:
        """Raises `LedgerError` when the payload is not the one that was written."""
        if self._payload is None or payload_digest(self._payload) != self._record.payload:
            raise self._damaged()
        return self._decode(self._payload[_SALT_BYTES:], kind)

    def _decode(self, data: bytes | msgspec.Raw, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except ValueError:
            raise self._damaged() from None

    def _damaged(self) -> LedgerError:
        return LedgerError(f"Ledger event {self.seq} is not as it was written. Run `tallystick ledger verify`.")


def decode_state(key: str, value: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(value, type=kind)
    except ValueError:
        raise LedgerError(f"The ledger's state {key!r} cannot be read. Run `tallystick ledger verify`.") from None


class Transaction:
    """What one piece of work sees and adds while it holds the write lock. Nothing is stored unless all of it is."""

    def __init__(self, head: int, head_hash: bytes, read_state: Callable[[str], bytes | None]) -> None:
        self.head = head
        self.rows: list[Row] = []
        self.states: dict[str, bytes | None] = {}
        self._hash = head_hash
        self._read_state = read_state

    def state(self, key: str, kind: type[T]) -> T | None:
        value = self._current(key)
        return None if value is None else decode_state(key, value, kind)

    def append(
        self,
        subject: str,
        kind: str,
        facts: Any = None,
        *,
        payload: Any = None,
        states: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds an event. `states` are the values that it sets; None removes one."""
        record = Record(time.time_ns() // 1000)
        if facts is not None:
            record.facts = msgspec.Raw(_encode(facts))
        salted = None
        if payload is not None:
            salted = os.urandom(_SALT_BYTES) + _encode(payload)
            record.payload = payload_digest(salted)
        for key, value in (states or {}).items():
            self.states[key] = encoded = None if value is None else _encode(value)
            record.states[key] = _NULL if encoded is None else msgspec.Raw(encoded)
        stored = _encode(record)
        self.head += 1
        self._hash = link(self._hash, self.head, subject, kind, stored)
        self.rows.append(Row(self.head, subject, kind, stored, salted, self._hash))

    def attempt(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on top of what is here, and keeps what it added only if it returns."""
        inner = Transaction(self.head, self._hash, self._current)
        result = work(inner)
        self.head, self._hash = inner.head, inner._hash
        self.rows += inner.rows
        self.states.update(inner.states)
        return result

    def _current(self, key: str) -> bytes | None:
        return self.states[key] if key in self.states else self._read_state(key)
