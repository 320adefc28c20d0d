"""An HTTP client's connection to the server, and the choice of the response that carries each message back."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tallystick.guard.call import Origin
from tallystick.proxy import frames
from tallystick.proxy.calls import Calls
from tallystick.proxy.frames import Frame, Id
from tallystick.proxy.relay import Relay
from tallystick.proxy.tokens import Holder
from tallystick.proxy.upstream import Connection

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_TOKEN = ("params", "_meta", "progressToken")


@dataclass(eq=False)
class Stream:
    """One open response. None in its queue ends it."""

    id: Id | None = None
    """Of its request, as the server knows it."""
    request: Frame | None = None
    queue: asyncio.Queue[Frame | None] = field(default_factory=asyncio.Queue)


class Session:
    """For revisions with a handshake: one client, whose ids pass unchanged."""

    def __init__(self, calls: Calls, connection: Connection, origin: Origin, holder: Holder) -> None:
        self.holder, self.used = holder, time.monotonic()
        self.relay = Relay(calls, connection, origin, self._route)
        self.streams: dict[Id | None, Stream] = {}
        self._unsent: deque[Frame] = deque(maxlen=100)

    def submit(self, request: Frame, headers: Mapping[str, str]) -> Stream:
        stream = Stream(request.id, request)
        if self.relay.is_open(request.id):
            stream.queue.put_nowait(frames.Unreadable(frames.INVALID_REQUEST, "its id is in use").answer)
        else:
            self.streams[request.id] = stream
            self.relay.receive(request)
        return stream

    def tell(self, frame: Frame) -> None:
        self.relay.receive(frame)
        cancelled = frame.params.get("requestId") if frame.method == frames.CANCELLED else None
        if frames.is_id(cancelled) and cancelled in self.streams:
            self.streams[cancelled].queue.put_nowait(None)

    def listen(self) -> Stream:
        """The stream for what belongs to no request. It takes the place of any earlier one."""
        if earlier := self.streams.get(None):
            earlier.queue.put_nowait(None)
        stream = self.streams[None] = Stream()
        while self._unsent:
            stream.queue.put_nowait(self._unsent.popleft())
        return stream

    def leave(self, stream: Stream) -> None:
        self.used = time.monotonic()
        if self.streams.get(stream.id) is stream:
            del self.streams[stream.id]
            if stream.id is not None:
                self.relay.stop_waiting(stream.id)

    async def close(self) -> None:
        await self.relay.link.close()
        if stream := self.streams.get(None):
            stream.queue.put_nowait(None)

    def _route(self, frame: Frame, during: Id | None) -> None:
        stream = None if during is None else self.streams.get(during)
        if frame.method is not None:
            stream = stream or self._likely(frame)
        if stream and (frame.method is not None or frame.id is not None):
            stream.queue.put_nowait(frame)
        elif frame.method is not None:
            self._unsent.append(frame)

    def _likely(self, frame: Frame) -> Stream | None:
        """A server on stdio does not say which request a message belongs to."""
        asked = [each for each in reversed(self.streams.values()) if each.request and self.relay.is_open(each.id)]
        if frame.method == frames.PROGRESS:
            token = frame.params.get("progressToken")
            asked = [each for each in asked if each.request and each.request.meta.get("progressToken") == token]
        elif not frame.is_request and frame.method != "notifications/message":
            asked = []
        asked = [each for each in asked if each.request and each.request.method != "initialize"]
        return asked[0] if asked else self.streams.get(None)


class SharedSession(Session):
    """For 2026-07-28, which has no sessions: all of a principal's clients, whose ids and progress tokens may clash."""

    _numbers = itertools.count(1)

    def submit(self, request: Frame, headers: Mapping[str, str]) -> Stream:
        number = next(self._numbers)
        stream = self.streams[number] = Stream(number, request)
        if "progressToken" in request.meta:
            request = request.edited(_TOKEN, number)
        self.relay.receive(request.edited(["id"], number), headers)
        return stream

    def tell(self, frame: Frame) -> None:
        """Here a request is cancelled by closing its response, and an id would name another client's request."""
        if frame.method not in (None, frames.CANCELLED):
            self.relay.receive(frame)

    def leave(self, stream: Stream) -> None:
        super().leave(stream)
        self.relay.receive(frames.notification(frames.CANCELLED, {"requestId": stream.id}))

    def _route(self, frame: Frame, during: Id | None) -> None:
        path: tuple[str, ...] = ("params", "_meta", SUBSCRIPTION)
        owner: Any = during or frame.meta.get(SUBSCRIPTION) or frame.params.get("progressToken")
        if owner is None and frame.method == "notifications/message" and len(self.streams) == 1:
            (owner,) = self.streams
        if not frames.is_id(owner) or (stream := self.streams.get(owner)) is None or stream.request is None:
            return
        if frame.method is None:
            frame, path = frame.edited(["id"], stream.request.id), ("result", "_meta", SUBSCRIPTION)
        elif frame.method == frames.PROGRESS:
            frame = frame.edited(["params", "progressToken"], stream.request.meta.get("progressToken"))
        if SUBSCRIPTION in frames.member(frames.member(frame.body, path[0]), "_meta"):
            frame = frame.edited(path, stream.request.id)
        stream.queue.put_nowait(frame)
