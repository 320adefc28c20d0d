"""The only code with a sync and an async form. A flow is a generator that yields steps; a driver performs them.

asyncio and threads are imported where they are used: loading them would double what a command hook takes.
"""

from __future__ import annotations

import contextvars
import inspect
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tallystick.guard.actions.action import Action, Running, running
from tallystick.guard.tools.hints import is_plain
from tallystick.ledger import Ledger, Transaction

if TYPE_CHECKING:
    from asyncio import Event
    from concurrent.futures import Future

    from tallystick.threads import DaemonThreads

T = TypeVar("T")


class Step(Protocol):
    def run(self) -> Any: ...

    def arun(self) -> Awaitable[Any]: ...


Flow = Generator[Step, Any, T]


def drive(flow: Flow[T]) -> T:
    resume: Callable[[Any], Step] = flow.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, step.run()
        except BaseException as error:  # noqa: BLE001 - the flow decides what it means
            resume = flow.throw
            value = error


async def adrive(flow: Flow[T], in_place: Callable[[Step], bool] | None = None) -> T:
    """`in_place` picks out the steps that may block the loop, for a caller that owns it."""
    resume: Callable[[Any], Step] = flow.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, step.run() if in_place and in_place(step) else await step.arun()
        except GeneratorExit:
            flow.close()
            raise
        except BaseException as error:  # noqa: BLE001 - the flow decides what it means
            resume = flow.throw
            value = error


class Commit:
    __slots__ = ("_ledger", "_reads", "_work")

    def __init__(self, ledger: Ledger, work: Callable[[Transaction], Any]) -> None:
        self._ledger = ledger
        self._work = work
        self._reads: Sequence[str] = ()

    def reading(self, keys: Sequence[str]) -> Commit:
        """Names states that the work is likely to ask for, so that a shared commit can read them all at once."""
        self._reads = keys
        return self

    def run(self) -> Any:
        return self._ledger.commit(self._work, self._reads)

    def arun(self) -> Awaitable[Any]:
        return self._ledger.submit(self._work, self._reads)


class Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = max(0.0, seconds)

    def run(self) -> None:
        time.sleep(self._seconds)

    def arun(self) -> Awaitable[None]:
        import asyncio

        return asyncio.sleep(self._seconds)


class Blocking:
    """The guard's own work that may take long, and so must not hold up an event loop."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def run(self) -> Any:
        return self._function()

    def arun(self) -> Awaitable[Any]:
        import asyncio

        return asyncio.wrap_future(on_thread(self._function))


class BlockingInTurn:
    """`Blocking` work that keeps calls in their order: those that come later on the same event loop wait behind it.

    `queues` is shared by those calls, and is empty while none waits. With no `function`, a call only waits its turn.
    """

    def __init__(self, queues: dict[object, deque[Event]], function: Callable[[], None] | None) -> None:
        self._queues = queues
        self._function = function

    def run(self) -> None:
        if self._function:
            self._function()

    async def arun(self) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        queue = self._queues.setdefault(loop, deque())
        queue.append(turn := asyncio.Event())
        try:
            if queue[0] is not turn:
                await turn.wait()
            if self._function:
                await Blocking(self._function).arun()
        finally:
            queue.remove(turn)
            if queue:
                queue[0].set()
            else:
                del self._queues[loop]


class Invoke:
    """Calls users' code, sync or async, from either driver. Raises `TimeoutError` when its time is up.

    With `arguments` the code is a tool's own, which must have done its work when it returns: see `deferred`.
    """

    __slots__ = ("_args", "_is_tool", "_kwargs", "_running", "_timeout", "function", "thread")

    def __init__(
        self,
        function: Callable[..., Any],
        action: Action,
        timeout: float | None,
        arguments: tuple[Sequence[Any], Mapping[str, Any]] | None = None,
        *,
        may_write: bool = False,
    ) -> None:
        self.function = function
        self._timeout = timeout
        self._running = Running(action, may_write)
        self._args: Sequence[Any] = arguments[0] if arguments else (action,)
        self._kwargs: Mapping[str, Any] = arguments[1] if arguments else {}
        self._is_tool = arguments is not None
        self.thread: Future[Any] | None = None
        """Set while the code is on a thread whose end has not been seen. A thread cannot be stopped."""

    def run(self) -> Any:
        # In a copy of the context, so that no interrupt can leave the action set in the caller's.
        context = contextvars.copy_context()
        context.run(running.set, self._running)
        try:
            if self._timeout is None:
                return self._require_done(context.run(self._to_the_end))
            from concurrent.futures import wait as wait_for_threads

            self.thread = context.run(on_thread, self._to_the_end)
            if not wait_for_threads([self.thread], self._timeout).done:
                raise TimeoutError(f"no answer within {self._timeout:g} s")
            return self._require_done(self._collect(self.thread))
        finally:
            self._running.is_over = self.thread is None

    async def arun(self) -> Any:
        token = running.set(self._running)
        try:
            if self._timeout is None:
                return self._require_done(await self._without_blocking())
            import asyncio

            async with asyncio.timeout(self._timeout):
                return self._require_done(await self._without_blocking())
        finally:
            self._running.is_over = self.thread is None
            running.reset(token)

    async def _without_blocking(self) -> Any:
        if inspect.iscoroutinefunction(self.function):
            return await _awaited(self.function(*self._args, **self._kwargs))
        import asyncio

        self.thread = on_thread(lambda: self.function(*self._args, **self._kwargs))
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        self.thread.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
        await ended.wait()
        result = self._collect(self.thread)
        return await _awaited(result) if isinstance(result, Awaitable) else result

    def _to_the_end(self) -> Any:
        result = self.function(*self._args, **self._kwargs)
        if not isinstance(result, Awaitable):
            return result

        import asyncio

        async def awaited() -> Any:
            return await asyncio.wait_for(_awaited(result), self._timeout)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return on_thread(lambda: asyncio.run(awaited())).result()
        return asyncio.run(awaited())

    def _require_done(self, result: Any) -> Any:
        if self._is_tool and not is_plain(result):
            from tallystick.guard.tools.deferred import WorkDeferred, require_done

            try:
                require_done(result)
            except WorkDeferred as deferred:
                self.thread = deferred.running  # Its outcome is recorded when it ends, as after a timeout.
                raise
        return result

    def _collect(self, thread: Future[Any]) -> Any:
        self.thread = None
        return thread.result()


async def _awaited(work: Awaitable[Any]) -> Any:
    """Also awaits what that gives, as when an async decorator forgets to."""
    import asyncio

    result = await work
    while inspect.iscoroutine(result) or asyncio.isfuture(result):
        result = await result
    return result


def on_thread(function: Callable[[], T]) -> Future[T]:
    return _threads(os.getpid()).submit(function)


@cache
def _threads(_process: int) -> DaemonThreads:
    """For each process, since threads do not survive a fork."""
    from tallystick.threads import DaemonThreads

    return DaemonThreads()
