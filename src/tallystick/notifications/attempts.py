"""A message's moves in the ledger. None of them changes its action, in whose timeline they are noted.

A claim is a lock that dies with its holder. So two deliverers never both send, and one that dies loses nothing.
"""

from __future__ import annotations

import random
from typing import NamedTuple

from tallystick.guard.actions.outbox import Message
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.notifications.endpoint import DeliveryFailure

FIRST_WAIT, LONGEST_WAIT = 5.0, 3600.0
_SUBJECT = "notifications"


class Claimed(NamedTuple):
    record: Record | None
    """Of the message's action, if it has one."""


def claim(txn: ActionTransaction, seen: Message, lock: int | None) -> Claimed | None:
    """None unless the message is now this caller's to send. With no `lock`, it can only be withdrawn."""
    message = txn.raw.state(seen.key, Message)
    if message is None or txn.locks.is_held(message.lock):
        return None
    if (message.attempts, message.due) != (seen.attempts, seen.due):
        return None  # An attempt has begun or failed since it was seen, and the wait after that one holds.
    record = _record_of(txn, message)
    if record and not message.stands(record):
        txn.note(record, "notification_withdrawn", _facts(message), states={message.key: None})
    elif lock is not None:
        message.lock = lock
        message.attempts += 1
        txn.raw.append(_SUBJECT, "claimed", states={message.key: message})
        return Claimed(record)
    return None


def finish(txn: ActionTransaction, claimed: Message, failure: DeliveryFailure | None) -> None:
    if (message := txn.raw.state(claimed.key, Message)) is None:
        return
    record = _record_of(txn, message)
    if failure is None:
        subject = record.subject if record else _SUBJECT
        txn.raw.append(subject, "notified", _facts(message), states={message.key: None})
        return
    backoff = FIRST_WAIT * 2.0 ** min(message.attempts - 1, 20) * random.uniform(1, 1.25)
    is_news = failure.error != message.error
    message.lock, message.error = None, failure.error
    message.due = txn.now + min(LONGEST_WAIT, max(backoff, failure.retry_after))
    # A long outage would bury the action's own story, so its timeline gets each new error only once.
    subject = record.subject if record and is_news else _SUBJECT
    facts = _facts(message) | {"error": failure.error}
    txn.raw.append(subject, "notification_failed", facts, states={message.key: message})


def _record_of(txn: ActionTransaction, message: Message) -> Record | None:
    return txn.require(message.action) if message.action else None


def _facts(message: Message) -> dict[str, str]:
    return {"channel": message.channel, "topic": message.topic}
