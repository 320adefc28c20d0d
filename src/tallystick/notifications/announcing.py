"""Posts a message that is about no action."""

from __future__ import annotations

from tallystick.config.channels import Topic
from tallystick.guard.actions.outbox import Message, message_id
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry


def announce(registry: Registry, topic: Topic, facts: dict[str, str | None]) -> None:
    """Stores it for each channel that wants it. It concerns every tenant."""

    def post(txn: ActionTransaction) -> None:
        lag = txn.clock.lag()
        messages = [
            Message(message_id(txn.raw.head), name, topic, "", txn.now, txn.now, lag=lag, facts=facts)
            for name, channel in txn.channels.items()
            if channel.wants(topic, channel.tenant)
        ]
        if messages:
            txn.raw.append("notifications", "announced", {"topic": topic}, states={each.key: each for each in messages})

    registry.commit(post, summons=False).run()
