"""Joins one client to one connection. Tool calls and listings are inspected, and all else passes as it came."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from urllib.parse import unquote

from tallystick.errors import TallystickError
from tallystick.guard.execution.call import Origin
from tallystick.guard.policy.conditions import Facts
from tallystick.proxy.background import BackgroundTasks
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Id
from tallystick.proxy.tools.announcements import ListWatch, promising_changes
from tallystick.proxy.tools.calls import Delivery, ServerCalls
from tallystick.proxy.upstream import Connection, EarlyReply

Emit = Callable[[Frame, Id | None], None]
"""Sends the client a message, which belongs to the request with that id, if that is known."""
_Inspection = Callable[[Frame, Frame], Awaitable[Frame]]
_FILE_URI = re.compile(r"(?is)file:(?://[^/]*)?([^?#]*).*")


class Relay:
    def __init__(self, calls: ServerCalls, connection: Connection, origin: Origin, emit: Emit) -> None:
        self.link = connection.link
        self._calls, self._connection, self._origin, self._emit = calls, connection, origin, emit
        self._open: dict[Id, tuple[Frame, Delivery | None]] = {}
        self._inspections = BackgroundTasks()
        self._watch = ListWatch(connection, self._announce_change)
        self._has_handshake = False
        self._subscriptions: set[Id] = set()
        """Those on which the server has agreed to announce changes to its tools."""
        self.link.on_message = self._from_server

    @property
    def is_idle(self) -> bool:
        return not self._open

    @property
    def awaits_replies(self) -> bool:
        """A subscription does not count: it stays open for as long as the server runs."""
        return any(request.method != frames.LISTEN for request, _ in self._open.values())

    def is_open(self, request_id: Id | None) -> bool:
        return request_id in self._open

    def receive(self, frame: Frame, headers: Mapping[str, str] | None = None) -> None:
        if frame.is_request:
            self._request(frame, headers)
        elif frame.method != frames.CANCELLED:
            # A server may start relative paths from its client's roots, so path rules must try those too.
            self._origin.bases = tuple(dict.fromkeys([*self._origin.bases, *_roots_in(frame)]))
            self.link.tell(frame)
        elif frames.is_id(request_id := frame.params.get("requestId")) and request_id in self._open:
            if delivery := self._open.pop(request_id)[1]:
                delivery.may_wait = False
                delivery.cancellation.is_asked = True
                if delivery.cancellation.awaited is not None:
                    frame = frame.edited(["params", "requestId"], delivery.cancellation.awaited)
            self._subscriptions.discard(request_id)
            self.link.cancel(frame)

    def stop_waiting(self) -> None:
        """For a client that has gone: an approval that comes now is kept for its next call."""
        for _, delivery in self._open.values():
            if delivery:
                delivery.may_wait = False

    def note_attended(self, request_id: Id | None, is_attended: bool) -> None:
        """The response to that request has been cut off, or resumed. Neither cancels it."""
        if request_id in self._open and (delivery := self._open[request_id][1]):
            delivery.is_attended = is_attended

    def _request(self, request: Frame, headers: Mapping[str, str] | None) -> None:
        if request.id in self._open:
            # Under no id: an answer under this one would be taken for the first request's.
            self._emit(frames.failure(None, frames.INVALID_REQUEST, f"The id {request.id!r} is in use."), None)
            return
        self._open[request.id] = request, None
        answer = partial(self._answer, request)
        if request.method == frames.CALL:
            delivery = Delivery(
                request, self._origin, self._connection, answer, lambda frame: self._emit(frame, request.id), headers
            )
            self._open[request.id] = request, delivery
            self._calls.start(delivery)
        elif request.method == frames.LIST:
            self.link.submit(request, partial(self._inspect, self._listing, request))
        elif request.method == frames.READ and (refusal := self._why_unreadable(request)):
            answer(frames.failure(request.id, frames.INVALID_REQUEST, refusal))
        elif request.method in (frames.READ, frames.GET_PROMPT):
            self.link.submit(request, partial(self._inspect, self._content, request))
        else:
            self.link.submit(request, answer)

    def _why_unreadable(self, request: Frame) -> str | None:
        """A file that path rules keep from the server's tools is not to be had as a resource either."""
        uri = request.params.get("uri")
        if not isinstance(uri, str) or not (path := _FILE_URI.fullmatch(uri.strip())):
            return None
        upstream = self._connection.upstream
        origin = self._origin
        facts = Facts(
            {"uri": uri},
            [],
            tool=frames.READ,
            server=upstream.name,
            principal=origin.principal,
            tenant=origin.tenant,
            scope=origin.scope,
            cwd=origin.cwd,
        )
        try:
            return upstream.registry.policy().why_unreadable(unquote(path[1]), facts)
        except TallystickError as error:
            return str(error)

    def _answer(self, request: Frame, reply: Frame) -> None:
        self._connection.note_reply(request, reply)
        if request.method == frames.INITIALIZE and not reply.failed:
            self._has_handshake = True
            reply = promising_changes(reply)
        if self._open.get(request.id, (None, None))[0] is request:
            del self._open[request.id]
            self._subscriptions.discard(request.id)
            self._emit(reply, request.id)

    def _inspect(self, inspection: _Inspection, request: Frame, reply: Frame) -> None:
        if "result" not in reply.body:
            self._answer(request, Frame(reply.body, None, reply.status))
            return
        self._inspections.start(self._answer_after(inspection, request, reply))

    async def _answer_after(self, inspection: _Inspection, request: Frame, reply: Frame) -> None:
        try:
            reply = await inspection(request, reply)
        except EarlyReply as error:
            reply = error.reply.edited(["id"], request.id)
        except TallystickError as error:
            reply = frames.failure(request.id, frames.INTERNAL_ERROR, str(error))
        self._answer(request, reply)

    async def _listing(self, request: Frame, page: Frame) -> Frame:
        # Always written anew, so that a key given twice cannot show the client another list than was inspected.
        shown = page.edited(["result", "tools"], await self._connection.shown(request, page))
        self._watch.start()
        return shown

    async def _content(self, request: Frame, reply: Frame) -> Frame:
        """The scope is marked before the client can act on what it reads."""
        if (upstream := self._connection.upstream).is_untrusted():
            self._connection.gave_outside_content = True
            await upstream.distrust(self._origin)
        return reply

    def _from_server(self, frame: Frame, during: Id | None) -> None:
        if frame.method == frames.LIST_CHANGED:
            self._connection.forget_listing()
        elif frame.method == frames.PROGRESS:
            frame = self._rising(frame)
        elif frame.method == frames.SUBSCRIBED:
            self._note_subscription(frame, during)
        self._emit(frame, during)

    def _rising(self, notice: Frame) -> Frame:
        token = notice.params.get("progressToken")
        for request, delivery in self._open.values():
            if delivery and request.meta.get("progressToken") == token:
                return delivery.progress.relayed(notice)
        return notice

    def _note_subscription(self, agreement: Frame, during: Id | None) -> None:
        request_id = agreement.meta.get(frames.SUBSCRIPTION, during)
        wants_tools = frames.member(agreement.params, "notifications").get("toolsListChanged")
        if wants_tools and frames.is_id(request_id) and request_id in self._open:
            self._subscriptions.add(request_id)
            self._watch.start()

    def _announce_change(self) -> None:
        if self._has_handshake:
            self._emit(frames.notification(frames.LIST_CHANGED, {}), None)
        for request_id in self._subscriptions:
            notice = frames.notification(frames.LIST_CHANGED, {"_meta": {frames.SUBSCRIPTION: request_id}})
            self._emit(notice, request_id)


def _roots_in(reply: Frame) -> list[str]:
    """The folders in a client's reply to `roots/list`."""
    roots = frames.items(reply.result, "roots")
    uris = [root["uri"] for root in roots if isinstance(root, dict) and isinstance(root.get("uri"), str)]
    # On Windows the slash before the drive is no part of the path, as in file:///C:/work.
    written = (re.sub("^file://[^/]*(/(?=[A-Za-z](:|%3[Aa])))?", "", uri) for uri in uris)
    paths = [os.path.expanduser(unquote(each)) for each in written]  # noqa: PTH111
    return list(filter(os.path.isdir, paths))
