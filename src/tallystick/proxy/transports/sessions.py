"""An HTTP client's connection to the server, and the choice of the response that carries each message back."""

from __future__ import annotations

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from tallystick.guard.execution.call import Origin
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import SUBSCRIPTION, BadFrame, Frame, Id
from tallystick.proxy.relay import Relay
from tallystick.proxy.tokens import Holder
from tallystick.proxy.tools.calls import ServerCalls
from tallystick.proxy.upstream import Connection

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
        self.events: Events | None = Events() if request else None
        """None while no response carries it."""
        self.delivered = 0
        """The number of the last message that a response took."""
        self.is_answered = False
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


class ClientSession:
    """For revisions with a handshake: one client, whose ids pass unchanged."""

    def __init__(self, calls: ServerCalls, connection: Connection, origin: Origin, holder: Holder) -> None:
        self.holder, self.used = holder, time.monotonic()
        self.relay = Relay(calls, connection, origin, self._route)
        self.streams: dict[Id | None, Stream] = {}
        self._general = Stream()
        """For what belongs to no request. A client opens it with GET."""

    @property
    def is_attended(self) -> bool:
        return any(stream.events for stream in (self._general, *self.streams.values()))

    def submit(self, request: Frame, headers: Mapping[str, str]) -> Stream:
        """Raises `BadFrame`."""
        if self.relay.is_open(request.id):
            raise BadFrame(frames.INVALID_REQUEST, "its id is in use")
        stream = self.streams[request.id] = Stream(request.id, request)
        self.relay.receive(request)
        return stream

    def tell(self, frame: Frame) -> None:
        self.relay.receive(frame)
        cancelled = frame.params.get("requestId") if frame.method == frames.CANCELLED else None
        if frames.is_id(cancelled) and cancelled in self.streams:
            self.streams.pop(cancelled).end()

    def listen(self, last_event: str | None) -> Stream | None:
        """The rest of the stream that had that event, or by default of the general stream."""
        if last_event is None:
            self._general.reopen(self._general.delivered)
            return self._general
        name, _, number = last_event.partition("-")
        found = next((each for each in (self._general, *self.streams.values()) if each.name == name), None)
        if not (found and number.isdecimal() and len(number) < 20):
            return None
        found.reopen(int(number))
        self.relay.note_attended(found.id, True)
        return found

    def leave(self, stream: Stream) -> None:
        """A response has ended."""
        self.used, stream.events = time.monotonic(), None
        if self.streams.get(stream.id) is not stream:
            return
        self.relay.note_attended(stream.id, False)
        cut_off = [each for each in self.streams.values() if not each.events]
        for forgotten in [stream] if stream.is_answered else cut_off[:-MOST_CUT_OFF]:
            del self.streams[forgotten.id]

    async def close(self) -> None:
        await self.relay.link.close()
        self._general.end()

    def _route(self, frame: Frame, during: Id | None) -> None:
        stream = self.streams.get(during)
        if frame.method is not None:
            (stream or self._likely(frame)).put(frame)
        elif stream and frame.id is not None:
            stream.put(frame)

    def _likely(self, frame: Frame) -> Stream:
        """A server on stdio does not say which request a message belongs to."""
        for stream in reversed(self.streams.values()):
            request = stream.request
            if request is None or request.method == frames.INITIALIZE or not self.relay.is_open(stream.id):
                continue
            if frame.method == frames.PROGRESS:
                if request.meta.get("progressToken") == frame.params.get("progressToken"):
                    return stream
            elif stream.events and (frame.is_request or frame.method == frames.LOG):
                return stream
        return self._general


class SharedSession(ClientSession):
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
        self.used = time.monotonic()
        del self.streams[stream.id]
        self.relay.receive(frames.notification(frames.CANCELLED, {"requestId": stream.id}))

    def _route(self, frame: Frame, during: Id | None) -> None:
        path: tuple[str, ...] = ("params", "_meta", SUBSCRIPTION)
        owner: Any = during or frame.meta.get(SUBSCRIPTION) or frame.params.get("progressToken")
        if frame.method == frames.CANCELLED:
            owner = frame.params.get("requestId")
        elif owner is None and frame.method == frames.LOG:
            owner = self._logging_request()
        if not frames.is_id(owner) or (stream := self.streams.get(owner)) is None or stream.request is None:
            return
        if frame.method == frames.CANCELLED:  # The server has ended a subscription. Over HTTP, its response is closed.
            stream.end()
            return
        if frame.method is None:
            frame, path = frame.edited(["id"], stream.request.id), ("result", "_meta", SUBSCRIPTION)
        elif frame.method == frames.PROGRESS:
            frame = frame.edited(["params", "progressToken"], stream.request.meta.get("progressToken"))
        if SUBSCRIPTION in frames.member(frames.member(frame.body, path[0]), "_meta"):
            frame = frame.edited(path, stream.request.id)
        stream.put(frame)

    def _logging_request(self) -> Id | None:
        """A server on stdio does not say which request it logs for. None if it could be another client's."""
        requests = {number: each.request for number, each in self.streams.items() if each.request}
        running = [number for number, request in requests.items() if request.method != frames.LISTEN]
        asking = [number for number in running if frames.LOG_LEVEL in requests[number].meta]
        candidates = asking or running
        return candidates[0] if len(candidates) == 1 else None
