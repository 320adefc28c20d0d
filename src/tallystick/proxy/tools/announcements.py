"""Tells a client when its list of tools has changed for a reason that the server cannot know.

`servers accept` runs in another process, perhaps on another host, so the pin is watched in the ledger. The settings
are watched too, since `only` and `hide` shape the list.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tallystick.errors import TallystickError
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.tools.pins import Filter
from tallystick.proxy.upstream import Connection

WATCH_SECONDS = 1.0


class ListWatch:
    """Calls `announce` after each change, from `start` until the connection ends."""

    def __init__(self, connection: Connection, announce: Callable[[], None]) -> None:
        self._connection = connection
        self._announce = announce
        self._watching: asyncio.Task[None] | None = None
        self._basis: object = None
        self._offered: dict[str, Json] | None = None

    def start(self) -> None:
        """May be called again. The first look that finds a pin is what later ones are compared with."""
        if self._offered is None:
            self._look()
        if self._watching is None:
            self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connection.link.ended.wait(), WATCH_SECONDS)
                return
            self._look()

    def _look(self) -> None:
        before = self._offered
        with suppress(TallystickError):  # Calls report a broken ledger or file. The next look tries again.
            self._read()
        if before is not None and before != self._offered:
            self._connection.forget_listing()
            self._announce()

    def _read(self) -> None:
        upstream = self._connection.upstream
        settings = upstream.settings
        written = Filter(settings.only, settings.hide)
        basis = upstream.pins.sealed(upstream.name), written
        if basis == self._basis or (pin := upstream.pins.get(upstream.name)) is None:
            return
        accepted = pin.accepted
        self._basis = basis
        self._offered = {
            name: tool for name, tool in accepted.tools.items() if written.lets(name) and accepted.filter.lets(name)
        }


def promising_changes(greeting: Frame) -> Frame:
    """A reply to `initialize`. A client listens for changes only if it is told that they are announced."""
    tools = frames.member(greeting.result, "capabilities").get("tools")
    if not isinstance(tools, dict) or tools.get("listChanged") is True:
        return greeting
    return greeting.edited(["result", "capabilities", "tools", "listChanged"], True)
