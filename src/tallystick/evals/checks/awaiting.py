"""Runs the calls of async Python checks side by side, each under its own time limit.

Grading is synchronous, so it goes over a window of cases twice. The first pass is a rehearsal, in which no user's code
runs: each async call is only noted. The noted calls then run together, and the second pass finds their results. A call
that was not noted runs when it is met, so a result never depends on the rehearsal.

The calls share one event loop, which outlives them, since a user's client or semaphore binds itself to the first loop
that it meets. Like a sync check, the loop stays on the grading thread, where an alarm can interrupt code that blocks.
"""

from __future__ import annotations

import asyncio
import atexit
import inspect
import selectors
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tallystick.evals.checks.deadline import Overdue, is_interruptible, within
from tallystick.system.processes import on_fork
from tallystick.threads import DaemonThreads

_CASES_PER_SLOT = 64
"""A window waits for its slowest call, so it is much larger than the number of calls in flight."""
_WATCH_SECONDS = 0.05
_CLEAN_UP_SECONDS = 1.0

_threads = DaemonThreads()


class NoResultYet(Exception):
    """A check has no result in a rehearsal."""


@dataclass(eq=False)
class _AsyncCall:
    """One call of a check. Its clock stops while another call holds the loop, so a neighbour cannot make it late."""

    start: Callable[[], Any]
    limit: float
    may_move: bool
    """Whether it may leave the grading thread, where no alarm can be used."""
    deadline: float = float("inf")
    """By the loop's `idle_time`."""
    is_over: bool = False
    _value: Any = None
    _error: BaseException | None = None

    def end(self, value: Any = None, error: BaseException | None = None) -> None:
        """The first ending stands, so what comes after a timeout is never a score."""
        if not self.is_over:
            self._value = value
            self._error = error
            self.is_over = True

    def result(self) -> Any:
        """Runs the call if it has not run. Raises `Overdue`, or what the check raised."""
        _run([self], 1)
        if self._error is not None:
            raise self._error
        return self._value


class Rehearsal:
    """The async calls of one run's checks."""

    def __init__(self, concurrency: int) -> None:
        self.is_on = False
        self.has_async_checks = False
        self.noted: dict[Hashable, deque[_AsyncCall]] = defaultdict(deque)
        """By the check and its inputs."""
        self._concurrency = concurrency

    def grade(self, cases: Iterable[int], rehearse: Callable[[int], None], grade: Callable[[list[int]], None]) -> None:
        """Calls `grade` on all the cases, in order. Until an async check is met, only the first are rehearsed."""
        remaining = iter(cases)
        token = _REHEARSAL.set(self)
        try:
            window = list(islice(remaining, self._concurrency))
            while window:
                self._run_ahead(window, rehearse)
                grade(window)
                while not self.has_async_checks and (window := list(islice(remaining, 1))):
                    grade(window)
                window = list(islice(remaining, self._concurrency * _CASES_PER_SLOT))
        finally:
            self.noted.clear()
            _REHEARSAL.reset(token)

    def _run_ahead(self, window: list[int], rehearse: Callable[[int], None]) -> None:
        self.noted.clear()
        self.is_on = True
        try:
            for case in window:
                rehearse(case)
        finally:
            self.is_on = False
        _run([call for calls in self.noted.values() for call in calls], self._concurrency)


_REHEARSAL: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)
_OWNER: ContextVar[_AsyncCall | None] = ContextVar("owner", default=None)
"""The call that a task works for. The tasks that a check starts inherit it."""


class _CheckLoop(asyncio.SelectorEventLoop):
    """Charges each step of a task to the call that owns it, and interrupts a step that outlasts its call's limit."""

    def __init__(self) -> None:
        # Unlike epoll, poll keeps nothing in the kernel that a forked process would share.
        super().__init__(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self.set_default_executor(DaemonThreads())
        self.is_abandoned = False
        self.step: tuple[_AsyncCall, float] | None = None
        """Whose step is running, and the time by which it must end."""
        self._busy = 0.0

    def idle_time(self) -> float:
        """A clock that stands still during the checks' steps."""
        return time.monotonic() - self._busy

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        return super().call_soon(self._charge, callback, args, context=context)

    def _charge(self, callback: Callable[..., object], args: tuple[Any, ...]) -> None:
        call = _OWNER.get()
        if call is None:
            callback(*args)
            return
        # A step is always let start, since it may be the one that cleans up after a timeout.
        allowed = max(call.deadline - self.idle_time(), min(call.limit, _CLEAN_UP_SECONDS))
        started = time.monotonic()
        self.step = (call, started + allowed)
        try:
            within(allowed, lambda: callback(*args), may_move=False)
        except (Overdue, SystemExit) as error:
            call.end(error=error)
        finally:
            self.step = None
            spent = time.monotonic() - started
            self._busy += spent
            call.deadline -= spent

    async def work(self, calls: Iterator[_AsyncCall]) -> None:
        for call in calls:
            if self.is_abandoned:
                return
            call.deadline = self.idle_time() + call.limit
            token = _OWNER.set(call)
            task = self.create_task(self._attempt(call))
            _OWNER.reset(token)
            while not (task.done() or self.is_abandoned) and (left := call.deadline - self.idle_time()) > 0:
                await asyncio.wait([task], timeout=left)
            if not self.is_abandoned:
                self._settle(call, task)
            if task.cancel():
                await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)

    def _settle(self, call: _AsyncCall, task: asyncio.Task[tuple[Any, BaseException | None]]) -> None:
        if not task.done() or call.deadline < self.idle_time():
            call.end(error=Overdue())
        elif task.cancelled():
            call.end(error=asyncio.CancelledError())
        else:
            call.end(*task.result())

    @staticmethod
    async def _attempt(call: _AsyncCall) -> tuple[Any, BaseException | None]:
        try:
            given = call.start()
            return (await given if inspect.isawaitable(given) else given), None
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # noqa: BLE001 - raised again by `result`
            return None, error

    def run(self, calls: Sequence[_AsyncCall], concurrency: int) -> None:
        queue = iter(calls)
        workers = [self.create_task(self.work(queue)) for _ in range(min(concurrency, len(calls)))]
        self.run_until_complete(asyncio.wait(workers))
        for worker in workers:
            worker.result()

    def discard(self) -> None:
        self.is_abandoned = True
        self.set_exception_handler(lambda *_: None)  # Or an interrupt is logged again for the task that it struck.
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            with suppress(RuntimeError):  # An interrupted run may have left its order to stop.
                self.run_until_complete(asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS))
        self.close()


_idle_loops: list[_CheckLoop] = []
on_fork(after_in_child=_idle_loops.clear)


@atexit.register
def _close_loops() -> None:
    while _idle_loops:
        _idle_loops.pop().discard()


def _run(calls: Sequence[_AsyncCall], concurrency: int) -> None:
    while calls := [call for call in calls if not call.is_over]:
        try:
            loop = _idle_loops.pop()
        except IndexError:
            loop = _CheckLoop()
        if is_interruptible() or not any(call.may_move for call in calls):
            _run_here(loop, calls, concurrency)
        else:
            _run_elsewhere(loop, calls, concurrency)
        if not loop.is_abandoned:
            _idle_loops.append(loop)


def _run_here(loop: _CheckLoop, calls: Sequence[_AsyncCall], concurrency: int) -> None:
    try:
        loop.run(calls, concurrency)
    except BaseException:
        loop.discard()
        raise


def _run_elsewhere(loop: _CheckLoop, calls: Sequence[_AsyncCall], concurrency: int) -> None:
    """Nothing can interrupt a step on another thread. The loop is left to it, and the unfinished calls start again."""
    future: Future[None] = _threads.submit(loop.run, calls, concurrency)
    while wait([future], _WATCH_SECONDS).not_done:
        if (step := loop.step) and time.monotonic() > step[1]:
            loop.is_abandoned = True
            step[0].end(error=Overdue())
            future.add_done_callback(lambda _: loop.discard())
            return
    future.result()


class TimedCheck:
    """A user's function, sync or async, under its time limit."""

    def __init__(self, function: Callable[..., Any], limit: float, *, may_move: bool) -> None:
        self._limit = limit
        self._may_move = may_move
        self._is_async = inspect.iscoroutinefunction(function)

    def result(self, start: Callable[[], Any], inputs: object) -> Any:
        """`start` calls the function on `inputs`. Raises `Overdue`, `NoResultYet`, or what the function raised."""
        rehearsal = _REHEARSAL.get()
        if rehearsal and self._is_async:
            rehearsal.has_async_checks = True
            key = (self, repr(inputs))
            if rehearsal.is_on:
                rehearsal.noted[key].append(self._call(start))
            elif calls := rehearsal.noted.get(key):
                return calls.popleft().result()
        if rehearsal and rehearsal.is_on:
            raise NoResultYet
        if self._is_async:
            return self._call(start).result()
        given = within(self._limit, start, may_move=self._may_move)
        if not inspect.isawaitable(given):
            return given
        self._is_async = True  # A decorator or a lambda hides this until the first call.
        return self._call(lambda: given).result()

    def _call(self, start: Callable[[], Any]) -> _AsyncCall:
        return _AsyncCall(start, self._limit, may_move=self._may_move)
