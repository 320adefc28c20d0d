"""Messages that wait to be sent. Each is stored by the very event that it tells of, so neither exists alone.

A message names its action and holds none of its text: that is read, masked, when the message is sent.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import msgspec

from tallystick.config.channels import Channel, Topic
from tallystick.guard.actions.lifecycle import HAPPENED, State
from tallystick.guard.actions.records import Record

OUTBOX = "outbox/"
AUTOMATIC_SECONDS = 15.0
"""How long an automatic approver has before people are told."""


class Message(msgspec.Struct, omit_defaults=True):
    id: str
    """The same for every attempt, so that a receiver can tell a repeat."""
    channel: str
    topic: Topic
    action: str
    """Blank for a message about a release."""
    at: float
    due: float
    tenant: str | None = None
    attempts: int = 0
    error: str | None = None
    """Why the last attempt failed."""
    lock: int | None = None
    """Held by whoever is sending it."""
    lag: float = 0
    """What to add to `at` and `due`, which are steady times, to show them."""
    facts: dict[str, str | None] | None = None
    """All that a message says, where it has no action to read that from."""

    @property
    def key(self) -> str:
        return OUTBOX + self.id

    def stands(self, record: Record) -> bool:
        """Whether what it says is still so."""
        if self.topic in ("approved", "rejected"):
            return True  # A person did decide so, whatever has followed.
        if self.topic == "pending":
            return record.state is State.PENDING
        return self.topic == topic_of(record)


def topic_of(record: Record) -> Topic | None:
    """Why the action needs a person, or else how far its request for approval has come."""
    if not record.needs_attention or record.state is State.APPROVED:
        return _progress_of(record)
    match record.state:
        case State.PENDING:
            return "escalated" if record.request and record.request.escalated else "pending"
        case State.MISMATCH:
            return "mismatch"
        case State.RECOVERY_FAILED:
            return "recovery_failed"
        case State.EXECUTED if record.lock is not None:
            return None  # Its caller is still reading it back.
    return "unverified"


def _progress_of(record: Record) -> Topic | None:
    if record.request is None:
        return None  # Its caller got the outcome from the call itself.
    match record.state:
        case State.APPROVED:
            return "approved"
        case State.REJECTED:
            return "rejected"
        case State.PROPOSED | State.DISPATCHED:
            return None
    return "finished"


def _gist(topic: Topic | None, record: Record) -> str | None:
    """What a message would tell its receiver. Another is sent only when this changes."""
    if topic == "escalated" and record.request:
        return f"{topic} {len(record.request.escalated)}"
    if topic == "finished" and record.state not in HAPPENED:
        return f"{topic} {record.state}"
    return topic


def message_id(order: int) -> str:
    return f"msg_{order:010x}{os.urandom(8).hex()}"


def news_of(record: Record, channels: Mapping[str, Channel], now: float, lag: float, order: int) -> list[Message]:
    """What has not yet been said of the action. The record is marked as having had it said."""
    topic = topic_of(record)
    request = record.request
    told = _gist(topic, record)
    is_news = told != record.told
    record.told = told
    if topic is None or not is_news:
        return []
    waits = topic == "pending" and request is not None and all(need.auto for need in request.needs)
    due = now + AUTOMATIC_SECONDS * waits
    return [
        Message(message_id(order), name, topic, record.id, now, due, record.tenant, lag=lag)
        for name, channel in channels.items()
        if channel.wants(topic, record.tenant)
    ]
