"""Limits the calls in flight, and finds the rate that the API will bear.

The limit grows by one with each answer until the API first pushes back, then by one with each round of answers, and
it halves at each push. A `retry-after` holds back every call, since rate limits are shared.
"""

from __future__ import annotations

import asyncio
from collections import deque

FIRST_CALLS = 4


class Pacer:
    def __init__(self, ceiling: int, *, start_slowly: bool) -> None:
        self._ceiling = ceiling
        self._limit = float(min(ceiling, FIRST_CALLS) if start_slowly else ceiling)
        self._in_flight = 0
        self._cuts = 0
        self._pause: asyncio.TimerHandle | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self, *, first_in_line: bool) -> int:
        """Waits for a place, and returns a ticket for `slow_down`."""
        if self._waiting or not self._has_room():
            turn = asyncio.get_running_loop().create_future()
            (self._waiting.appendleft if first_in_line else self._waiting.append)(turn)
            await turn
        else:
            self._in_flight += 1
        return self._cuts

    def leave(self) -> None:
        self._in_flight -= 1
        self._admit()

    def speed_up(self) -> None:
        self._limit = min(self._ceiling, self._limit + (1 / self._limit if self._cuts else 1))

    def slow_down(self, ticket: int, wait: float | None) -> None:
        # Calls that were sent before the last cut report the same overload, and do not cut again.
        if ticket == self._cuts:
            self._cuts += 1
            self._limit = max(1.0, self._limit / 2)
        loop = asyncio.get_running_loop()
        if wait and (self._pause is None or self._pause.when() < loop.time() + wait):
            self._end_pause()
            self._pause = loop.call_later(wait, self._resume)

    def release_all(self) -> None:
        """Wakes every waiter, for a run that is stopping."""
        self._end_pause()
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)

    def _has_room(self) -> bool:
        return self._pause is None and self._in_flight + 1 <= self._limit

    def _end_pause(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._pause = None

    def _resume(self) -> None:
        self._pause = None
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._has_room():
            if not (turn := self._waiting.popleft()).done():
                self._in_flight += 1
                turn.set_result(None)
