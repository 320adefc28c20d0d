"""Guards LangChain's tools, in `create_agent`, in a LangGraph `ToolNode`, or called by hand."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from typing import Any, get_args, get_type_hints

from pydantic import ValidationError

from tallystick.extras import missing_extra
from tallystick.guard.actions.action import current_action, now_running
from tallystick.guard.errors import ApprovalPending
from tallystick.guard.execution.answers import Outcome
from tallystick.integrations.adapter import Adapter, FrameworkTool, ToolOptions, hints_from
from tallystick.integrations.framework_call import FrameworkCall, ReportedError, about, decoded
from tallystick.integrations.guard import Guard

try:
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool, InjectedToolArg, Tool
    from langchain_core.tools import tool as as_tool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langchain_core.utils.pydantic import get_fields
    from langgraph.errors import GraphInterrupt, ParentCommand
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import Command, interrupt
except ImportError:
    raise missing_extra("Guarding LangChain", "langchain") from None

_COPIED = ("name", "description", "return_direct", "tags", "metadata", "response_format", "extras")
_interrupting = threading.Lock()
_under_way: dict[object, set[asyncio.Future[None]]] = {}
"""The async calls that have not ended, by the run of the node that made them."""


def guard_tools(
    guard: Guard, tools: Iterable[BaseTool | Callable[..., Any]], options: ToolOptions | None = None
) -> list[BaseTool]:
    """The same tools, each of whose calls passes the guard. The graph's `thread_id` is the scope.

    A call that needs approval interrupts the graph. Resuming approves nothing: the guard is asked again. With no
    thread to resume, the model is told to wait instead.

    Args:
        guard: The guard.
        tools: LangChain's tools, or functions. One may be a `@guard.tool` already.
        options: The keywords of `guard.tool`, by tool name. A tool with none is a write with no key.

    Raises:
        InputError: The options name no such tool, or do not fit it.

    Example:
        from tallystick.integrations import langchain

        tools = langchain.guard_tools(guard, [refund], {"refund": {"key": "ticket_id"}})
    """
    adapter = Adapter(guard, "langchain", options)
    guarded = [_guarded(adapter, each if isinstance(each, BaseTool) else as_tool(each)) for each in tools]
    adapter.check_options(is_complete=True)
    return guarded


def _guarded(adapter: Adapter, tool: BaseTool) -> BaseTool:
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    injected = _injected_names(tool, function) - schema.get("properties", {}).keys()

    def run(args: dict[str, Any], config: RunnableConfig | None, **given: Any) -> Any:
        return _data_of(tool.invoke(_as_call(tool, args | given), config))

    async def arun(args: dict[str, Any], config: RunnableConfig | None, **given: Any) -> Any:
        return _data_of(await tool.ainvoke(_as_call(tool, args | given), config))

    is_async = getattr(tool, "func", None) is None  # Every tool can be awaited, and not every one can be called.
    runner = arun if is_async else run
    hints = hints_from(function or tool._run, tool.args_schema)
    adapter.declare(
        FrameworkTool(
            tool.name,
            tool.description,
            schema,
            runner,
            injected,
            ["config"],
            function=function,
            source=function or tool._run,
            hints=hints,
        )
    )
    return _GuardedTool(
        **{name: getattr(tool, name) for name in _COPIED},
        args_schema=tool.args_schema or (schema if isinstance(tool, Tool) else tool.get_input_schema()),
        func=function,
        call_of=partial(_LangChainCall, adapter, tool, injected, next(iter(schema.get("properties", ())), "input")),
    )


class _GuardedTool(BaseTool):
    func: Any = None
    """Never called. LangGraph reads from its hints what to inject."""
    call_of: Any = None

    def run(self, tool_input: str | dict[str, Any], *args: Any, **options: Any) -> Any:
        return self.call_of(tool_input, args, options).answer()

    async def arun(self, tool_input: str | dict[str, Any], *args: Any, **options: Any) -> Any:
        call = self.call_of(tool_input, args, options)
        if now_running():  # The call around this one would wait for it, and it for that.
            return await call.aanswer()
        return await _beside_others(call)

    def _run(self, **arguments: Any) -> Any:
        return self.run(arguments)


class _LangChainCall(FrameworkCall):
    def __init__(
        self,
        adapter: Adapter,
        tool: BaseTool,
        injected: set[str],
        first_name: str,
        tool_input: str | dict[str, Any],
        run_args: tuple[Any, ...],
        run_options: dict[str, Any],
    ) -> None:
        config = ensure_config(run_options.get("config"))
        thread = config["configurable"].get("thread_id")
        args = {first_name: tool_input} if isinstance(tool_input, str) else dict(tool_input)
        inject = {name: args.pop(name) for name in injected & args.keys()} | {"config": config}
        super().__init__(adapter, tool.name, args, run_options.get("tool_call_id"), {"scope": thread}, inject)
        self._tool = tool
        self._run_args: tuple[Any, ...] = (tool_input, *run_args)
        self._run_options = run_options
        # With no id, LangChain gives an error that the tool has handled as if it were a result.
        self._borrows_id = self.call_id is None and bool(tool.handle_tool_error or tool.handle_validation_error)
        if self._borrows_id:
            self._run_options = run_options | {"tool_call_id": "by_hand"}
        self.node_run = (thread, config["configurable"].get("checkpoint_ns"))
        self._can_pause = thread is not None and "checkpoint_ns" in config["configurable"]

    def run(self) -> Any:
        self._take_resume_value()
        return self._tool.run(*self._run_args, **self._run_options)

    async def arun(self) -> Any:
        self._take_resume_value()
        return await self._tool.arun(*self._run_args, **self._run_options)

    def returned(self, result: Any) -> Any:
        return decoded(result.content) if self._borrows_id and isinstance(result, ToolMessage) else result

    def data_of(self, result: Any) -> Any:
        return _data_of(result)

    def never_began(self, error: Exception) -> bool:
        if not isinstance(error, ValidationError):
            return False
        # The body may check a response with the very model that checks its arguments.
        has_begun = any(frame.f_code.co_name in ("_run", "_arun") for frame, _ in walk_tb(error.__traceback__))
        return not has_begun and error.title == self._tool.get_input_schema().__name__

    def stop_in(self, error: BaseException | None) -> Exception | None:
        return error if isinstance(error, GraphInterrupt) else None

    def functions(self) -> Iterable[object]:
        tool = self._tool
        if any(given := [getattr(tool, name, None) for name in ("func", "coroutine")]):
            return given
        # LangChain's own `_arun` only calls `_run` on a thread.
        return [tool._run] if type(tool)._arun is BaseTool._arun else [tool._run, tool._arun]

    def hands_on(self, error: Exception) -> bool:
        return isinstance(error, ParentCommand)

    def stored(self, outcome: Outcome, text: str) -> Any:
        result = outcome.result
        if self.call_id is None:
            return result
        # A command answers one call by its id, so it serves only when that very call is delivered again.
        if isinstance(result, Command) and not outcome.replayed:
            return result
        return ToolMessage(text, tool_call_id=self.call_id, name=self.name)

    def refused(self, text: str) -> Any:
        if self.call_id is None:
            return text
        return ToolMessage(text, tool_call_id=self.call_id, name=self.name, status="error")

    def paused(self, pending: ApprovalPending) -> Any:
        # `interrupt` returns once for each earlier resume, and then raises. None of those values is an approval.
        while self._can_pause:
            _interrupt(about(pending))
        return super().paused(pending)

    def _take_resume_value(self) -> None:
        """The value that ended the guard's pause must not pass for the answer to the tool's own `interrupt`."""
        action = current_action()
        if self._can_pause and any(not name.startswith("auto:") for name in action.approved_by):
            with suppress(GraphInterrupt):
                _interrupt({"action": action.id})


async def _beside_others(call: _LangChainCall) -> Any:
    """An async `ToolNode` abandons its other calls at the first interrupt, so a pause waits for them to end.

    Otherwise a write that was under way would be cut off, and its outcome unknown.
    """
    loop = asyncio.get_running_loop()
    node_run = (loop, *call.node_run)
    ended: asyncio.Future[None] = loop.create_future()
    _under_way.setdefault(node_run, set()).add(ended)
    try:
        try:
            return await call.aanswer()
        finally:
            ended.set_result(None)
            _under_way[node_run].remove(ended)
            if not _under_way[node_run]:
                del _under_way[node_run]
    except GraphInterrupt:
        await asyncio.sleep(0)  # The others may not have started yet.
        while others := _under_way.get(node_run):
            await asyncio.wait(others)
        raise


def _interrupt(value: dict[str, Any]) -> None:
    """A `ToolNode` runs its calls on threads that share one list of resume values, which LangGraph does not lock."""
    with _interrupting:
        interrupt(value)


def _data_of(result: Any) -> Any:
    if isinstance(result, Command) and isinstance(result.update, dict):
        messages = result.update.get("messages")
        if isinstance(messages, list) and messages:
            _data_of(messages[-1])  # The call's own answer, which may be an error. A handover puts history before it.
    if not isinstance(result, ToolMessage):
        return result
    if result.status == "error":
        raise ReportedError(result.text)
    return decoded(result.content)


def _as_call(tool: BaseTool, args: dict[str, Any]) -> Any:
    """With an id, a failure that the tool handles by itself can be told from a result."""
    return {"type": "tool_call", "name": tool.name, "args": args, "id": current_action().id}


def _injected_names(tool: BaseTool, function: Callable[..., Any] | None) -> set[str]:
    """Those of the tool's inputs that may come from the graph. The ones in the model's schema are then taken out."""
    names = set()
    if not (isinstance(tool.args_schema, dict) or isinstance(tool, Tool)):
        fields = get_fields(tool.get_input_schema())
        names = {name for name, field in fields.items() if not getattr(field, "alias", None)}
    if function:
        for name, hint in get_type_hints(function, include_extras=True).items():
            if name != "return" and _is_injected(hint):
                names.add(name)
    return names


def _is_injected(hint: Any) -> bool:
    kind = getattr(hint, "__origin__", hint)
    kind = kind if isinstance(kind, type) else type(kind)
    return issubclass(kind, InjectedToolArg | ToolRuntime) or any(map(_is_injected, get_args(hint)))
