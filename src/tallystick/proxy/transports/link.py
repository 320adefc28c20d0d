"""A connection to a server. Every request on it gets exactly one reply, even when the server dies."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Id, Json


class Lost(Frame):
    """Stands in for a reply that will never come. Unless the request was not sent, it proves nothing about it."""

    __slots__ = ("was_sent", "why")

    def __init__(self, request_id: Id, why: str, *, was_sent: bool, error: Json | None = None) -> None:
        """`why` may be stored in clear. `error` is what the server's HTTP layer said, which only the client sees.

        A request that was turned away for want of authorization counts as not sent.
        """
        error = error or {"code": frames.INTERNAL_ERROR, "message": f"No answer: {why}."}
        super().__init__({"jsonrpc": "2.0", "id": request_id, "error": error})
        self.why, self.was_sent = why, was_sent


class Link(ABC):
    def __init__(self) -> None:
        self.on_message: Callable[[Frame, Id | None], None] = lambda frame, during: None
        """Gets what the server says unasked, and the id of the request that it came with, where that is known."""
        self.ended = asyncio.Event()
        self._why_ended = ""
        self._waiting: dict[Id, Callable[[Frame], None]] = {}
        self._stand_ins: dict[Id, Id | None] = {}
        """The id of each cancelled request, and the id under which the latest call to reuse it was sent."""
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
        sent = request
        if request.id in self._stand_ins:
            # The cancelled request may yet be answered, and that answer must not be taken for this one's.
            sent = request.edited(["id"], next(self._own_ids))
            self._stand_ins[request.id] = sent.id
        answered: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        self.submit(sent, lambda frame: None if answered.done() else answered.set_result(frame), schema)
        try:
            reply = await answered
        except asyncio.CancelledError:
            self.cancel(frames.notification(frames.CANCELLED, {"requestId": sent.id}))
            raise
        if sent is request:
            return reply
        if isinstance(reply, Lost):
            return Lost(request.id, reply.why, was_sent=reply.was_sent)
        return reply.edited(["id"], request.id)

    def own_request(self, method: str, params: Json, envelope: Json) -> Frame:
        params = params | {"_meta": envelope} if envelope else params
        return Frame({"jsonrpc": "2.0", "id": next(self._own_ids), "method": method, "params": params})

    def cancel(self, notice: Frame) -> None:
        request_id = notice.params["requestId"]
        if request_id not in self._waiting and (request_id := self._stand_ins.get(request_id)):
            notice = notice.edited(["params", "requestId"], request_id)
        if request_id in self._waiting:
            self._stand_ins.setdefault(request_id, None)
            self._withdraw(notice)
            self._receive(Lost(request_id, "the call was cancelled", was_sent=True))

    def _withdraw(self, notice: Frame) -> None:
        self.tell(notice)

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
    """Tells the operator, on standard error, since standard output belongs to the protocol."""
    print(f"tallystick: {text}", file=sys.stderr, flush=True)
