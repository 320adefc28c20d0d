"""Lets concurrent writers share one commit, since waiting for the disk is most of what a write costs.

Each writer queues its work. Whoever gets the lock commits everything queued, and no writer hears back before its own
work is on disk. Work that raises is left out and gets its own exception; the rest of the batch goes on.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tallystick.errors import LedgerError
from tallystick.ledger.transaction import Transaction

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


class _Job:
    __slots__ = ("done", "error", "future", "result", "work")

    def __init__(self, work: Callable[[Transaction], Any], future: asyncio.Future[Any] | None = None) -> None:
        self.work = work
        self.future = future
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = False


class SharedCommits:
    def __init__(self, write: Callable[[Callable[[Transaction], None]], None]) -> None:
        self._write = write
        self._queued: deque[_Job] = deque()
        self._lock = threading.Lock()
        self._thread: ThreadPoolExecutor | None = None
        self._loops_due: set[asyncio.AbstractEventLoop] = set()

    def commit(self, work: Callable[[Transaction], T]) -> T:
        job = _Job(work)
        self._queued.append(job)
        with self._lock:
            if not job.done:
                self._commit_queued()
        if job.error:
            raise job.error
        return job.result  # type: ignore[no-any-return]

    def submit(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Queues `work` at once. Cancelling the future does not withdraw it."""
        import asyncio

        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._queued.append(_Job(work, future))
        if loop not in self._loops_due:
            # Start at the end of this turn of the loop, so that every task that is ready joins the batch.
            self._loops_due.add(loop)
            loop.call_soon(self._hand_to_thread, loop)
        return future

    def close(self) -> None:
        """Commits whatever is still queued."""
        if self._thread:
            self._thread.shutdown()
        self._flush()

    def pause(self) -> None:
        """Waits for the commit in progress, and holds back the next."""
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def _hand_to_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loops_due.discard(loop)
        if self._thread is None:
            from concurrent.futures import ThreadPoolExecutor

            self._thread = ThreadPoolExecutor(1, "tallystick-ledger")
        if self._queued:
            self._thread.submit(self._flush)

    def _flush(self) -> None:
        with self._lock:
            if self._queued:
                self._commit_queued()

    def _commit_queued(self) -> None:
        batch: list[_Job] = []

        def take_queued() -> None:
            batch.extend([self._queued.popleft() for _ in range(len(self._queued))])

        def run_all(transaction: Transaction) -> None:
            take_queued()
            for job in batch:
                try:
                    job.result = transaction.attempt(job.work)
                except Exception as error:  # noqa: BLE001 - handed to the writer that it belongs to
                    job.error = error

        take_queued()
        try:
            self._write(run_all)
        except BaseException as error:
            for job in batch:
                job.error = LedgerError(str(error) or "The commit was interrupted, and may not have been stored.")
            if not isinstance(error, Exception):
                raise
        finally:
            _announce(batch)


def _announce(batch: list[_Job]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
    for job in batch:
        job.done = True
        if job.future:
            by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, jobs in by_loop.items():
        if not loop.is_closed():
            loop.call_soon_threadsafe(_settle, jobs)


def _settle(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future is None or job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
