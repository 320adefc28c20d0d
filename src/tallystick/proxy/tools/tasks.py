"""Sees a task to its end, so that the guard records the write's outcome and not only its start.

A client makes a plain call. Where the server runs the tool only as a task (2025-11-25), the proxy asks for one, and
waits for its result.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Id, Json
from tallystick.proxy.transports.link import Link, Lost
from tallystick.proxy.upstream import Connection


@dataclass(slots=True)
class Cancellation:
    """What a call and its client's `notifications/cancelled` know of each other."""

    is_asked: bool = False
    awaited: Id | None = None
    """The proxy's own request for the result, which is the one to cancel once a task has begun."""


async def result_of(
    connection: Connection, call: Frame, schema: Json | None, cancellation: Cancellation | None = None
) -> Frame:
    """Sends a `tools/call`, and gives its result under the call's id, whether or not it ran as a task."""
    link = connection.link
    is_stateless = frames.VERSION in call.meta
    call = frames.without_tasks(call)
    if not is_stateless and call.params["name"] in connection.task_only:
        call = call.edited(["params", "task"], {})
    reply = await link.ask(call, schema)
    task_id = frames.member(reply.result, "task").get("taskId")
    if is_stateless or not reply.is_unfinished or not isinstance(task_id, str):
        return reply
    return await _followed(link, call.id, task_id, cancellation or Cancellation())


async def _followed(link: Link, call_id: Id, task_id: str, cancellation: Cancellation) -> Frame:
    request = link.own_request("tasks/result", {"taskId": task_id}, {})
    cancellation.awaited = request.id
    try:
        if cancellation.is_asked:
            reply: Frame = Lost(request.id, "the call was cancelled", was_sent=True)
        else:
            reply = await link.ask(request)
    except asyncio.CancelledError:
        _cancel(link, task_id)
        raise
    if cancellation.is_asked:
        _cancel(link, task_id)
    if "result" in reply.body:
        return reply.edited(["id"], call_id)
    # The task has begun. An error may be about fetching its result, so none can show that nothing was applied.
    error = {"code": frames.INTERNAL_ERROR, "message": f"Its task gave no result: {reply.error.get('message')}"}
    lost = Lost(call_id, "its task gave no result", was_sent=True, error=error)
    lost.status = 200  # As for any error that the client is to see.
    return lost


def _cancel(link: Link, task_id: str) -> None:
    link.submit(link.own_request("tasks/cancel", {"taskId": task_id}, {}), lambda _: None)


def is_demanded(reply: Frame) -> bool:
    """Whether a server of 2026-07-28 turned the call away for want of the extension that the proxy withholds."""
    if isinstance(reply, Lost) or reply.error.get("code") != frames.MISSING_CAPABILITY:
        return False
    required = frames.member(frames.member(reply.error, "data"), "requiredCapabilities")
    return frames.TASKS in frames.member(required, "extensions")
