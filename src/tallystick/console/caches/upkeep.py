"""Keeps the caches up to date from a thread, which gives way to the pages that people are waiting for.

Python runs one thread at a time. A page lets go at each row that it reads, and beside a busy thread would wait some
milliseconds each time to go on.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tallystick.console import log

POLL_SECONDS = 1.0
_LONGEST_WAIT = 0.25
"""Seconds. On a server that is never idle, the work still goes on."""


class CacheUpkeep:
    def __init__(self) -> None:
        self._pages = 0
        self._changed = threading.Condition()
        self._stopped = threading.Event()

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """While a page is being made."""
        with self._changed:
            self._pages += 1
        try:
            yield
        finally:
            with self._changed:
                self._pages -= 1
                self._changed.notify_all()

    def give_way(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._pages, _LONGEST_WAIT)

    @contextmanager
    def running(self, advance: Callable[[], bool]) -> Iterator[None]:
        """`advance` does a little of the work, and says whether there was any."""
        thread = threading.Thread(target=self._repeat, args=[advance], name="tallystick", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            thread.join()

    def _repeat(self, advance: Callable[[], bool]) -> None:
        logged = ""
        while not self._stopped.wait(POLL_SECONDS):
            try:
                while not self._stopped.is_set() and advance():
                    self.give_way()
            except Exception as error:  # noqa: BLE001 - were the thread to end, erased text would stay in memory
                if repr(error) != logged:
                    logged = repr(error)
                    log.error("Actions cannot be indexed for now. %s", error)
