"""Makes a call that passes both the Agent SDK's hook and a guarded in-process server one action, the server's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.context import named, using
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Origin
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow
from tallystick.integrations.claude_code import events, open_calls, tools
from tallystick.integrations.claude_code.events import Answer, HookEvent
from tallystick.integrations.claude_code.handler import Handler
from tallystick.integrations.claude_code.host import Host
from tallystick.integrations.in_process import InProcessServer

_ABOUT_THE_AGENT = ("model", "system", "effort", "endpoint", "host_rules")


class _Announced(msgspec.Struct):
    server: InProcessServer
    thread: str
    is_handed_over: bool


class _Awaited:
    """A step of a flow that only the async driver runs, as the SDK's hooks do."""

    def __init__(self, work: Callable[[], Awaitable[Any]]) -> None:
        self._work = work

    def run(self) -> Any:
        raise RuntimeError("an in-process server needs its event loop")

    def arun(self) -> Awaitable[Any]:
        return self._work()


class SdkHandler(Handler):
    """`servers` are the guarded ones, by their names in the options."""

    def __init__(self, registry: Registry, origin: Origin, host: Host, servers: Mapping[str, InProcessServer]) -> None:
        super().__init__(registry, origin, host)
        self._servers = servers
        self._announced: dict[str, _Announced] = {}

    def handle(self, event: HookEvent) -> Flow[Answer]:
        if event.hook_event_name in events.AFTER and self._is_handed_over(event):
            return {}
        for call_id in self._finished_by(event):
            yield _Awaited(partial(self._announced.pop(call_id).server.withdraw, call_id))
        return (yield from super().handle(event))

    def rewritten(self, event: HookEvent, by: str) -> Flow[Answer]:
        if self._is_handed_over(event):
            # The server judges what it is sent. A rule for the server's name is known only here.
            server = self._announced[event.tool_use_id].server
            if (yield self._registry.commit(partial(self._has_same_rules, server, event))):
                return {}
        return (yield from super().rewritten(event, by))

    def _hand_over(self, event: HookEvent, origin: Origin) -> Flow[bool]:
        server_name, name = tools.named(event)
        server = self._servers.get(server_name)
        if server is None or name not in server.tools:
            return (yield from super()._hand_over(event, origin))
        has_same_rules: bool = yield self._registry.commit(partial(self._has_same_rules, server, event))
        self._announced[event.tool_use_id] = _Announced(server, event.thread, has_same_rules)

        async def announce() -> None:
            with using(_caller(origin)):
                await server.announce(name, event.tool_input, event.tool_use_id, admit=has_same_rules)

        yield _Awaited(announce)
        return has_same_rules

    def _has_same_rules(self, server: InProcessServer, event: HookEvent, txn: ActionTransaction) -> bool:
        """The guarded tool has no server. A rule that names one must still hold, in an action of its own."""
        policy = self._registry.policy()
        call = self._call(event)
        if call.tool.untrusted:
            return False  # The settings say so of the server, and only its action marks the scope.
        here = decision_on(txn, call, policy)
        call.tool = msgspec.structs.replace(call.tool, server="", name=server.adapter.name_of(call.tool.name))
        there = decision_on(txn, call, policy)
        if set(here.consulted) <= set(there.consulted):
            return True
        is_no_stricter = here.outcome == "allow" or (here.outcome, here.needs) == (there.outcome, there.needs)
        return is_no_stricter and not here.charges

    def _is_handed_over(self, event: HookEvent) -> bool:
        announced = self._announced.get(event.tool_use_id)
        return announced is not None and announced.is_handed_over

    def _finished_by(self, event: HookEvent) -> list[str]:
        if event.hook_event_name in events.TURN_ENDS:
            thread = open_calls.ended_threads(event)
            return [call_id for call_id, each in self._announced.items() if each.thread.startswith(thread)]
        return [call.tool_use_id for call in event.tool_calls if call.tool_use_id in self._announced]


def _caller(origin: Origin) -> dict[str, Any]:
    principal = None if origin.by_default else origin.principal
    agent = {name: value for name in _ABOUT_THE_AGENT if (value := getattr(origin, name)) is not None}
    return agent | named(principal=principal, tenant=origin.tenant, scope=origin.scope)
