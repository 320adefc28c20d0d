"""A connection to a server. Every request on it gets exactly one reply, even when the server dies."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from tallystick.proxy import frames
from tallystick.proxy.frames import Frame, Id, Json


class Lost(Frame):
    """Stands in for a reply that will never come."""

    __slots__ = ("was_sent",)

    def __init__(self, request_id: Id, why: str, *, was_sent: bool) -> None:
        super().__init__(frames.failure(request_id, frames.CONNECTION_CLOSED, f"No answer: {why}.").body)
        self.was_sent = was_sent


class Link(ABC):
    def __init__(self) -> None:
        self.on_message: Callable[[Frame, Id | None], None] = lambda frame, during: None
        """Gets what the server says unasked, and the id of the request that it came with, where that is known."""
        self.ended = asyncio.Event()
        self._why_ended = ""
        self._waiting: dict[Id, Callable[[Frame], None]] = {}
        prefix = f"tallystick-{os.urandom(6).hex()}-"
        self._own_ids = (f"{prefix}{number}" for number in itertools.count())

    @abstractmethod
    async def open(self) -> None:
        """Raises `SetupError`."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def _transmit(self, frame: Frame, schema: Json | None) -> None: ...

    def tell(self, frame: Frame) -> None:
        """Sends a notification or a reply."""
        if not self.ended.is_set():
            self._transmit(frame, None)

    def submit(self, request: Frame, on_reply: Callable[[Frame], None], schema: Json | None = None) -> None:
        """`schema` is that of the tool which is called."""
        if self.ended.is_set():
            on_reply(Lost(request.id, self._why_ended, was_sent=False))
        else:
            self._waiting[request.id] = on_reply
            self._transmit(request, schema)

    async def ask(self, request: Frame, schema: Json | None = None) -> Frame:
        """If the wait is cancelled, so is the request."""
        reply: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        self.submit(request, lambda frame: None if reply.done() else reply.set_result(frame), schema)
        try:
            return await reply
        except asyncio.CancelledError:
            self.cancel(frames.notification(frames.CANCELLED, {"requestId": request.id}))
            raise

    def own_request(self, method: str, params: Json, envelope: Json) -> Frame:
        params = params | {"_meta": envelope} if envelope else params
        return Frame({"jsonrpc": "2.0", "id": next(self._own_ids), "method": method, "params": params})

    def cancel(self, notice: Frame) -> None:
        request_id = notice.params["requestId"]
        if request_id in self._waiting:
            self.tell(notice)
            self._receive(Lost(request_id, "the call was cancelled", was_sent=True))

    def _receive(self, frame: Frame, during: Id | None = None) -> None:
        # A reply that nothing waits for is dropped: a client that reads "7" as 7 would take it, uninspected.
        if frame.method is not None or (frame.id is None and "result" not in frame.body):
            self.on_message(frame, during)
        elif on_reply := self._waiting.pop(frame.id, None):
            on_reply(frame)

    def _end(self, why: str) -> None:
        self._why_ended = self._why_ended or why
        self.ended.set()
        for request_id in list(self._waiting):
            self._receive(Lost(request_id, why, was_sent=True))


def report(text: str) -> None:
    """For the operator. Standard output belongs to the protocol."""
    print(f"tallystick: {text}", file=sys.stderr, flush=True)
