"""A cap on what a run spends. Each call is counted at the most that it can cost until its real cost is known."""

from __future__ import annotations

import asyncio
import math

from tallystick.evals.candidates.replies import InfraError


class SpendingCap:
    def __init__(self, limit: float | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.is_capped = limit is not None
        self.least = 0.0
        """What the last call that did not fit would have needed."""
        self.spent = self.reserved = 0.0
        self.dearest: dict[str, float] = {}
        """The most that a call has cost, by the label of each caller that only reports its costs."""
        self._in_flight = 0
        self._changed: list[asyncio.Future[None]] = []

    @property
    def left(self) -> float:
        return self.limit - self.spent - self.reserved

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    @property
    def refusal(self) -> InfraError:
        return InfraError("budget", f"not tried: it could have passed the cap of ${self.limit:g}")

    async def reserve(self, most: float) -> bool:
        """For a direct call. Waits for those in flight to leave room; False when they cannot."""
        while most > self.left:
            if not self._in_flight or most > self.limit - self.spent:
                self.least = most
                return False
            await self.changed()
        self._in_flight += 1
        self.commit_to(most)
        return True

    async def changed(self) -> None:
        """Waits for a call to end."""
        self._changed.append(changed := asyncio.get_running_loop().create_future())
        await changed

    def land(self, most: float, cost: float) -> None:
        self._in_flight -= 1
        self.settle(most, cost)

    def commit_to(self, most: float) -> float:
        self.reserved += most
        return most

    def settle(self, most: float, cost: float) -> None:
        self.spent += cost
        self.reserved -= most
        while self._changed:
            if not (changed := self._changed.pop()).done():
                changed.set_result(None)
