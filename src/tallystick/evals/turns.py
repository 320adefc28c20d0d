"""Lets one run at a time ask a model about a set of cases, so that the next reuses the replies and pays nothing.

A turn is a lock that dies with its process. The ledger says which lock is the present one.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from tallystick.ledger import Ledger, Transaction

POLL_SECONDS = 0.2


@asynccontextmanager
async def turn(ledger: Ledger, name: str, on_wait: Callable[[], None]) -> AsyncIterator[None]:
    """Waits for as long as another run, in any process, has the turn of that name."""
    locks, key = ledger.store.locks(), f"turn/{name}"
    ours = locks.take()

    def claim(transaction: Transaction) -> int | None:
        """Gives the other run's lock, if there is one."""
        if locks.is_held(theirs := transaction.state(key, int)):
            return theirs
        transaction.append("turns", "turn_taken", states={key: ours})
        return None

    try:
        while (theirs := await ledger.submit(claim)) is not None:
            on_wait()
            while locks.is_held(theirs):
                await asyncio.sleep(POLL_SECONDS)
        yield
    finally:
        locks.release(ours)
