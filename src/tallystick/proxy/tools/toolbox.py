"""Declares a server's tools to the guard. Only the settings classify a tool: with none, it is a write."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from tallystick.config import Project
from tallystick.config.project import patterns_for
from tallystick.config.tools import ToolSettings
from tallystick.documents.settings import Place, seconds
from tallystick.errors import TallystickError, suggest
from tallystick.guard.actions.action import Action
from tallystick.guard.tools.sensitive import RESULT
from tallystick.guard.tools.tool import Tool, default_readback_for
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.protocol.schemas import SchemaSignature, ambiguous_argument
from tallystick.proxy.tools import tasks
from tallystick.proxy.tools.expressions import Formula, Undecided
from tallystick.proxy.tools.pins import Pin
from tallystick.proxy.tools.recipes import Recipes, RequestSender
from tallystick.proxy.upstream import ANSWER_SECONDS, Connection, Unavailable, Upstream

_LOOKS = ("preview", "backup", "readback", "undo_readback")
_FOR_WRITES = ("key", "backup", "readback", "compensate", "undo_readback", "not_applied", "optional_input")


class DeclaredTool(NamedTuple):
    tool: Tool
    definition: Json
    not_applied: Formula | None
    has_optional_input: bool


class Toolbox:
    """`forward` sends the call that is being guarded, and `call` sends those that its settings describe."""

    def __init__(self, upstream: Upstream, forward: Callable[[Json], Awaitable[Any]], call: RequestSender) -> None:
        self._upstream, self._forward, self._call = upstream, forward, call
        self._declared: dict[str, tuple[Project, object, DeclaredTool]] = {}

    def declare(self, definition: Json, pin: Pin) -> DeclaredTool:
        """Raises `InputError` for settings that cannot work, and `Unavailable` for a schema that cannot."""
        registry, name = self._upstream.registry, definition["name"]
        project, accepted = registry.policy().project, pin.accepted
        basis, known = (definition, accepted.address, accepted.scopes, accepted.filter), self._declared.get(name)
        if known is None or known[0] is not project or known[1] != basis:
            known = self._declared[name] = project, basis, self._build(project, definition, pin)
            registry.declare(known[2].tool)
        return known[2]

    def _build(self, project: Project, definition: Json, pin: Pin) -> DeclaredTool:
        server, name, accepted = self._upstream.name, definition["name"], pin.accepted
        settings = project.config.tool_settings(server, name) or ToolSettings()
        place = _place_of(project, server, name)
        pinned = self._upstream.registry.vault.digest(accepted.address, accepted.scopes, accepted.filter)
        signature = SchemaSignature(definition, pinned)
        _check(project, server, settings, place, signature.names)
        recipes = Recipes(name, settings, place, self._call)
        timeout, settles, retrying = (
            None if (value := getattr(settings, key)) is None else seconds(value, place[key])
            for key in ("timeout", "settles_within", "readback_for")
        )
        if retrying is None:
            retrying = default_readback_for(settles)
        tool = Tool(
            name=name,
            server=server,
            private=True,
            function=self._forward,
            signature=signature,
            effect=settings.effect or "write",
            repeatable=bool(settings.repeatable),
            untrusted=self._upstream.is_untrusted(name),
            key=settings.key,
            resource=settings.resource,
            timeout=timeout,
            settles_within=settles,
            readback_for=retrying,
            **{key: getattr(recipes, key) for key in (*_LOOKS, "compensate") if getattr(settings, key)},
        )
        source = settings.not_applied
        not_applied = Formula(source, place["not_applied"], ("args", "result")) if source else None
        return DeclaredTool(tool, definition, not_applied, bool(settings.optional_input))


async def call_for(connection: Connection, envelope: Json, action: Action, method: str, params: Json) -> Frame:
    """Sends what an action's settings describe. A tool may be hidden from clients, but must be as it was accepted."""
    try:
        if method == frames.CALL:
            definition, pin = await connection.definition(params["name"], envelope, for_client=False)
            if name := ambiguous_argument(definition, params["arguments"]):
                raise Unavailable(f"`{name}` of {params['name']} would be JSON inside text, which a server may decode")
        else:
            definition, (pin, now) = {}, await connection.check(envelope)
            if changed := pin.accepted.server_change(now):
                raise Unavailable(f"the server's {changed} changed")
    except TallystickError as error:
        raise Undecided(str(error)) from None
    if pin.moved and any(each.at < pin.moved for each in connection.upstream.registry.actions.records(action.id, None)):
        raise Undecided("the server's address has changed since the action")
    request = frames.without_tasks(connection.link.own_request(method, params, envelope))
    async with asyncio.timeout(ANSWER_SECONDS):
        if method == frames.CALL:
            return await tasks.result_of(connection, request, definition.get("inputSchema"))
        return await connection.link.ask(request)


def _check(project: Project, server: str, settings: ToolSettings, place: Place, arguments: list[str]) -> None:
    """Raises `InputError` for settings that cannot work for a tool with those arguments."""
    for key in _FOR_WRITES if settings.effect == "read" else ():
        if getattr(settings, key) is not None:
            raise place[key].error("this has no use in a read. Remove it, or make the tool a write.")
    for key in _LOOKS:
        # They run with no approval, and often more than once.
        look = getattr(settings, key)
        if look and look.call and getattr(project.config.tool_settings(server, look.call), "effect", None) != "read":
            raise place[key].error(f"this may only call a read. If {look.call} is one, give it `effect: read`.")
    for key in ("key", "resource", "sensitive") if arguments else ():
        # What is written under a pattern may be meant for other tools.
        written = place[key].node
        for name in [written] if isinstance(written, str) else written or ():
            if name.partition(".")[0] not in (*arguments, RESULT) and not set(place.path) & set("*?["):
                raise place[key].error(f"the tool has no argument {str(name)!r}. {suggest(name, arguments)}")


def _place_of(project: Project, server: str, name: str) -> Place:
    """The entry that has the last word on a tool."""
    for table in (project.place["servers"][server]["tools"], project.place["tools"]):
        if found := patterns_for(server, name, table.node or ()):
            return table[found[-1]]
    return project.place["servers"][server]["tools"][name]
