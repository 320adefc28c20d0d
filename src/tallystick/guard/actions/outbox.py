"""Messages that wait to be sent. Each is stored by the very event that it tells of, so neither exists alone.

A message names its action and holds none of its text: that is read, masked, when the message is sent.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import msgspec

from tallystick.config.channels import Channel, Topic
from tallystick.guard.actions.lifecycle import State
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
        return record.state is State.PENDING if self.topic == "pending" else self.topic == topic_of(record)


def topic_of(record: Record) -> Topic | None:
    """Why the action needs a person, if it does."""
    if not record.needs_attention or record.state is State.APPROVED:
        return None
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


def message_id(order: int) -> str:
    return f"msg_{order:010x}{os.urandom(8).hex()}"


def news_of(record: Record, channels: Mapping[str, Channel], now: float, lag: float, order: int) -> list[Message]:
    """What has not yet been said of the action. The record is marked as having had it said."""
    topic = topic_of(record)
    request = record.request
    told = f"{topic} {len(request.escalated)}" if topic == "escalated" and request else topic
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
