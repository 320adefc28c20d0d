"""Threads made as they are needed. One that hangs takes no other call's place, and does not hold up exit."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 2.0


class DaemonThreads(ThreadPoolExecutor):
    """A subclass only because an event loop accepts no other executor. Each call runs in a copy of its context."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        context = contextvars.copy_context()
        try:
            inbox, is_new = self._idle.pop(), False
        except IndexError:
            inbox, is_new = queue.SimpleQueue(), True

        def work() -> None:
            try:
                result = context.run(function, *args, **kwargs)
            except BaseException as error:  # noqa: BLE001 - raised again by whoever collects it
                # An asyncio future cannot carry StopIteration.
                future.set_exception(RuntimeError("StopIteration") if isinstance(error, StopIteration) else error)
            else:
                future.set_result(result)

        inbox.put(work)
        if is_new:
            threading.Thread(target=self._serve, args=[inbox], name="tallystick", daemon=True).start()
        return future

    def _serve(self, inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
                self._idle.append(inbox)
            except queue.Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    continue  # Someone has just taken this thread.
                return
