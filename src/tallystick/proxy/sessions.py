"""An HTTP client's connection to the server, and the choice of the response that carries each message back."""

from __future__ import annotations

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from tallystick.guard.call import Origin
from tallystick.proxy import frames
from tallystick.proxy.calls import Calls
from tallystick.proxy.frames import Frame, Id, Unreadable
from tallystick.proxy.relay import Relay
from tallystick.proxy.tokens import Holder
from tallystick.proxy.upstream import Connection

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
MOST_KEPT, MOST_CUT_OFF = 100, 32
_TOKEN = ("params", "_meta", "progressToken")


Events = asyncio.Queue[tuple[int, Frame] | None]
"""Numbered messages for one response. None ends it."""


class Stream:
    """The messages that belong to one request, or to none. They outlast a response that is cut off."""

    def __init__(self, request_id: Id | None = None, request: Frame | None = None) -> None:
        self.id = request_id
        """As the server knows it."""
        self.request, self.name = request, secrets.token_hex(8)
        self.events: Events | None = Events()
        self._kept: deque[tuple[int, Frame]] = deque(maxlen=MOST_KEPT)

    def put(self, frame: Frame) -> None:
        self._kept.append(event := (self._kept[-1][0] + 1 if self._kept else 1, frame))
        if self.events:
            self.events.put_nowait(event)

    def end(self) -> None:
        if self.events:
            self.events.put_nowait(None)

    def reopen(self, after: int) -> None:
        self.end()
        self.events = Events()
        for event in self._kept:
            if event[0] > after:
                self.events.put_nowait(event)


class Session:
    """For revisions with a handshake: one client, whose ids pass unchanged."""

    def __init__(self, calls: Calls, connection: Connection, origin: Origin, holder: Holder) -> None:
        self.holder, self.used = holder, time.monotonic()
        self.relay = Relay(calls, connection, origin, self._route)
        self.streams: dict[Id | None, Stream] = {}
        self._unsent: deque[Frame] = deque(maxlen=MOST_KEPT)

    @property
    def is_attended(self) -> bool:
        return any(stream.events for stream in self.streams.values())

    def submit(self, request: Frame, headers: Mapping[str, str]) -> Stream:
        """Raises `Unreadable`."""
        if self.relay.is_open(request.id):
            raise Unreadable(frames.INVALID_REQUEST, "its id is in use")
        stream = self.streams[request.id] = Stream(request.id, request)
        self.relay.receive(request)
        return stream

    def tell(self, frame: Frame) -> None:
        self.relay.receive(frame)
        cancelled = frame.params.get("requestId") if frame.method == frames.CANCELLED else None
        if frames.is_id(cancelled) and cancelled in self.streams:
            self.streams.pop(cancelled).end()

    def listen(self, last_event: str | None) -> Stream | None:
        """The rest of the stream that had that event, or else a new stream for what belongs to no request."""
        if last_event is not None:
            name, _, number = last_event.partition("-")
            found = next((each for each in self.streams.values() if each.name == name), None)
            if found and number.isdecimal() and len(number) < 20:
                found.reopen(int(number))
                return found
            return None
        if earlier := self.streams.get(None):
            earlier.end()
        stream = self.streams[None] = Stream()
        while self._unsent:
            stream.put(self._unsent.popleft())
        return stream

    def leave(self, stream: Stream, *, is_answered: bool) -> None:
        """A response has ended."""
        self.used, stream.events = time.monotonic(), None
        if self.streams.get(stream.id) is not stream or stream.id is None:
            return
        self.relay.stop_waiting(stream.id)
        cut_off = [each for each in self.streams.values() if not each.events and each.id is not None]
        for forgotten in [stream] if is_answered else cut_off[:-MOST_CUT_OFF]:
            del self.streams[forgotten.id]

    async def close(self) -> None:
        await self.relay.link.close()
        if stream := self.streams.get(None):
            stream.end()

    def _route(self, frame: Frame, during: Id | None) -> None:
        stream = None if during is None else self.streams.get(during)
        if frame.method is not None:
            stream = stream or self._likely(frame)
        if stream and (frame.method is not None or frame.id is not None):
            stream.put(frame)
        elif frame.method is not None:
            self._unsent.append(frame)

    def _likely(self, frame: Frame) -> Stream | None:
        """A server on stdio does not say which request a message belongs to."""
        for stream in reversed(self.streams.values()):
            request = stream.request
            if request is None or request.method == "initialize" or not self.relay.is_open(stream.id):
                continue
            if frame.method == frames.PROGRESS:
                if request.meta.get("progressToken") == frame.params.get("progressToken"):
                    return stream
            elif stream.events and (frame.is_request or frame.method == "notifications/message"):
                return stream
        return self.streams.get(None)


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

    def leave(self, stream: Stream, *, is_answered: bool) -> None:
        self.used = time.monotonic()
        del self.streams[stream.id]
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
        stream.put(frame)
