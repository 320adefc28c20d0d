"""Finds the messages in a line that also holds other text, as when a server prints "Working..." with no newline.

A server that prints may also log the messages that it gets. So what a client could have sent is never taken.
"""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator

from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Json

MOST_FALSE_STARTS = 100
"""Each can cost a pass over the line."""
REMEMBERED_REPLIES = 32
_OBJECT = re.compile(r'\{\s*"')
_SERVERS_REQUESTS = ("ping", "roots/list", "sampling/createMessage", "elicitation/create")
_CLIENTS_NOTICES = (frames.INITIALIZED, frames.CANCELLED, "notifications/roots/list_changed")
_decode_at = json.JSONDecoder().raw_decode


class Salvage:
    def __init__(self) -> None:
        self._sent: deque[Json] = deque(maxlen=REMEMBERED_REPLIES)

    def note_sent(self, frame: Frame) -> None:
        """Both sides send replies and pings, so only their content tells an echo from the server's own."""
        if frame.method in (None, "ping"):
            self._sent.append(frame.body)

    def messages_in(self, line: bytes) -> list[Frame]:
        found = filter(None, map(frames.from_server, _objects_in(line)))
        return list(filter(self._is_servers_own, found))

    def _is_servers_own(self, frame: Frame) -> bool:
        if frame.body.get("jsonrpc") != "2.0" or frame.body in self._sent:
            return False
        if frame.method is None:
            return True
        if frame.is_request:
            return frame.method in _SERVERS_REQUESTS
        return frame.method.startswith("notifications/") and frame.method not in _CLIENTS_NOTICES


def _objects_in(line: bytes) -> Iterator[bytes]:
    """Only the outermost: a message inside a JSON log record is a quotation."""
    text = line.decode(errors="surrogateescape")
    position = 0
    false_starts = 0
    while false_starts < MOST_FALSE_STARTS and (opening := _OBJECT.search(text, position)):
        try:
            _, position = _decode_at(text, opening.start())
        except (ValueError, RecursionError):
            false_starts += 1
            position = opening.start() + 1
        else:
            yield text[opening.start() : position].encode(errors="surrogateescape")
