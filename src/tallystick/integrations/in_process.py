"""Guards the Agent SDK's in-process tools, so that each call is one action with its key, readback and undo.

How it works. Only a hook can defer a call, and only Claude Code can say whether its own permission rules allow one. So
the hook of `guard.agent_options` starts the guarded call. If the guard refuses or asks, the hook answers so. If it
admits the call, the action is dispatched and waits, and the tool runs only when Claude Code's request reaches the
server. One that never comes is recorded as not applied. With no hook, the server makes the whole call by itself.
"""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tallystick.extras import missing_extra
from tallystick.guard.errors import ApprovalPending, NotApplied
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.guard import BaseGuard
from tallystick.integrations.adapter import Adapter, FrameworkTool, ToolOptions, finished, hints_from
from tallystick.integrations.framework_call import FrameworkCall, ReportedError, decoded

try:
    from claude_agent_sdk import McpSdkServerConfig, SdkMcpTool, create_sdk_mcp_server
except ImportError:
    raise missing_extra("Guarding the Agent SDK", "agent-sdk") from None

_call_id: contextvars.ContextVar[str | None] = contextvars.ContextVar("tallystick_tool_use_id", default=None)
_servers: WeakKeyDictionary[Any, InProcessServer] = WeakKeyDictionary()


def guarded_server(
    guard: BaseGuard,
    name: str,
    tools: Iterable[SdkMcpTool[Any]],
    options: ToolOptions | None = None,
    *,
    version: str = "1.0.0",
) -> McpSdkServerConfig:
    """The SDK's `create_sdk_mcp_server`, with every call of its tools passing the guard as one action.

    Under `guard.agent_options`, the session's id is the scope, and a call that needs approval ends the run as deferred.

    Args:
        guard: The guard.
        name, version: The server's.
        tools: The SDK's tools. One may call the `@guard.tool` of the same name.
        options: The keywords of `guard.tool`, by tool name. With none, a tool is a write with no key, or a read if it
            has `readOnlyHint`.

    Raises:
        InputError: The options name no such tool, or do not fit it.

    Example:
        from claude_agent_sdk import tool

        from tallystick.integrations import in_process

        @tool("close", "Close a ticket.", {"ticket_id": str})
        async def close(args: dict) -> dict:
            return {"content": [{"type": "text", "text": shop.close(args["ticket_id"])}]}

        server = in_process.guarded_server(guard, "shop", [close], {"close": {"key": "ticket_id"}})
    """
    server = InProcessServer(Adapter(guard, "agent_sdk", options), tools)
    config = create_sdk_mcp_server(name, version, server.guarded_tools())
    instance: Any = config["instance"]
    server.declare(finished(instance.get_request_handler("tools/list").handler(None, None)).tools)
    calls = instance.get_request_handler("tools/call")

    async def with_call_id(ctx: Any, params: Any) -> Any:
        token = _call_id.set((params.meta or {}).get("claudecode/toolUseId"))
        try:
            return await calls.handler(ctx, params)
        finally:
            _call_id.reset(token)

    instance.add_request_handler("tools/call", calls.params_type, with_call_id)
    _servers[instance] = server
    return config


def server_in(config: Any) -> InProcessServer | None:
    """The guarded server that an entry of `mcp_servers` stands for."""
    return _servers.get(config["instance"]) if config.get("type") == "sdk" else None


class InProcessServer:
    def __init__(self, adapter: Adapter, tools: Iterable[SdkMcpTool[Any]]) -> None:
        self.adapter = adapter
        self.tools = {tool.name: tool for tool in tools}
        self._announced: dict[str, _InProcessCall] = {}

    def guarded_tools(self) -> list[SdkMcpTool[Any]]:
        return [dataclasses.replace(tool, handler=self._handler(tool)) for tool in self.tools.values()]

    def declare(self, listed: list[Any]) -> None:
        """`listed` are the tools as the model is shown them."""
        for each in listed:
            is_read = bool(each.annotations and each.annotations.read_only_hint)
            tool = self.tools[each.name]
            run = partial(_run_without_caller, tool)
            hints = hints_from(tool.handler, tool.input_schema)
            if isinstance(tool.input_schema, dict):
                hints |= tool.input_schema
            self.adapter.declare(
                FrameworkTool(
                    tool.name,
                    tool.description,
                    each.input_schema,
                    run,
                    is_read=is_read,
                    function=tool.handler,
                    hints=hints,
                )
            )
        self.adapter.check_options(is_complete=True)

    async def announce(self, name: str, args: Any, call_id: str, *, admit: bool) -> None:
        """For the hook, inside the caller's `guard.context`. Raises `ApprovalPending` for a call to defer."""
        await self.withdraw(call_id)
        call = self._announced[call_id] = _InProcessCall(self.adapter, self.tools[name], args, call_id)
        if admit:
            await call.admit()
            if call.pending:
                del self._announced[call_id]
                raise call.pending

    async def withdraw(self, call_id: str) -> None:
        """Claude Code has finished with the call. If it never sent it, nothing ran."""
        if call := self._announced.pop(call_id, None):
            await call.withdraw()

    def _handler(self, tool: SdkMcpTool[Any]) -> Callable[[Any], Any]:
        async def handle(args: Any) -> Any:
            call_id = _call_id.get()
            call = self._announced.pop(call_id or "", None)
            if call and call.name == tool.name and call.args == args:
                return await call.arrive()
            sent = _InProcessCall(self.adapter, tool, args, call_id)
            if call:  # Another hook or `can_use_tool` has rewritten it, so it is judged anew for the same caller.
                await call.withdraw()
                sent.caller = call.caller
            return await sent.arrive()

        return handle


class _InProcessCall(FrameworkCall):
    def __init__(self, adapter: Adapter, tool: SdkMcpTool[Any], args: Any, call_id: str | None) -> None:
        super().__init__(adapter, tool.name, args, call_id, {}, {})
        self.caller = contextvars.copy_context()
        self.pending: ApprovalPending | None = None
        self._tool = tool
        self._answering: asyncio.Task[Any] | None = None
        self._is_decided = asyncio.Event()
        self._is_sent: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def admit(self) -> None:
        self._start()
        await self._is_decided.wait()

    async def arrive(self) -> Any:
        if not self._is_sent.done():
            self._is_sent.set_result(True)
        return await self._start()

    async def withdraw(self) -> None:
        if not self._is_sent.done():
            self._is_sent.set_result(False)
        if self._answering:
            await self._answering

    def _start(self) -> asyncio.Task[Any]:
        if self._answering is None:
            self._answering = asyncio.create_task(self.aanswer(), context=self.caller.copy())
            self._answering.add_done_callback(lambda _: self._is_decided.set())
        return self._answering

    async def arun(self) -> Any:
        self._is_decided.set()
        is_sent = False
        with suppress(asyncio.CancelledError):  # The session or the time is over. The tool has still not started.
            is_sent = await self._is_sent
        if not is_sent:
            raise NotApplied("Claude Code did not send the call to the tool")
        return await self._tool.handler(self.args)

    def data_of(self, result: Any) -> Any:
        return _data_of(result)

    def stored(self, outcome: Outcome, text: str) -> Any:
        return {"content": [{"type": "text", "text": text}]}

    def refused(self, text: str) -> Any:
        return {"content": [{"type": "text", "text": text}], "is_error": True}

    def paused(self, pending: ApprovalPending) -> Any:
        self.pending = pending
        return super().paused(pending)


async def _run_without_caller(tool: SdkMcpTool[Any], args: dict[str, Any]) -> Any:
    return _data_of(await tool.handler(args))


def _data_of(result: dict[str, Any]) -> Any:
    text = "\n".join(block["text"] for block in result.get("content", ()) if block.get("type") == "text")
    if result.get("is_error") or result.get("isError"):  # The SDK overlooks MCP's own spelling.
        raise ReportedError(text)
    return decoded(text)
