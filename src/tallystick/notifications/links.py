"""Where a message sends its reader. The server leaves its address in the ledger, since any process may send."""

from __future__ import annotations

import logging

from tallystick.config.channels import Channel
from tallystick.errors import LedgerError
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry
from tallystick.outbound import is_loopback

_CONSOLE = "console-address"
_USUAL_CONSOLE = "http://127.0.0.1:8750"
"""Where `tallystick serve` listens with no options."""


def link_to(registry: Registry, channel: Channel, action_id: str) -> str:
    if channel.link:
        return channel.link.replace("{id}", action_id)
    console = next(registry.ledger.states(_CONSOLE, str), _USUAL_CONSOLE)
    return f"{console}/actions/{action_id}"


async def record_console(registry: Registry, url: str) -> None:
    """For a server that is starting at `url`. A ledger that cannot be written does not stop it."""

    def work(txn: ActionTransaction) -> None:
        known = txn.raw.state(_CONSOLE, str)
        # One person's look at a shared ledger must not send the whole team to an address on that person's machine.
        if known and is_loopback(url) and not is_loopback(known):
            return
        if known != url:
            txn.raw.append("notifications", "console_started", states={_CONSOLE: url})

    try:
        await registry.commit(work, summons=False).arun()
    except LedgerError as error:
        logging.getLogger("tallystick").warning("Notifications may link to an earlier address: %s", error)
