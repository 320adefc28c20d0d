"""Keeps a call's progress rising, as MCP requires, when the proxy has reported its own before the server begins."""

from __future__ import annotations

from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame

STEP = 1e-9
"""So small that waiting never looks like work done, on any scale that a server counts in."""


class RisingProgress:
    """For one request."""

    __slots__ = ("_last",)

    def __init__(self) -> None:
        self._last = 0.0
        """The last value that the proxy chose. 0 while the server's own can pass as they are."""

    def waiting(self, token: object, words: str) -> Frame:
        self._last += STEP
        return frames.notification(frames.PROGRESS, {"progressToken": token, "progress": self._last, "message": words})

    def relayed(self, notice: Frame) -> Frame:
        """The server's notice. Most servers start from 0, which is lifted just above what the client has seen."""
        value = notice.params.get("progress")
        if not self._last or not isinstance(value, int | float):
            return notice
        if value > self._last:
            self._last = 0.0
            return notice
        self._last += STEP
        return notice.edited(["params", "progress"], self._last)
