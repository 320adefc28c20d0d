"""Guards every tool of a FastMCP server, as its innermost middleware."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import Any

from tallystick.extras import missing_extra
from tallystick.guard.actions.action import current_action
from tallystick.guard.errors import ApprovalPending, NotApplied
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.passage import InputWanted
from tallystick.guard.questions import OpenQuestions, question_key
from tallystick.guard.unsent.first_step import applied_nothing
from tallystick.integrations.adapter import Adapter, FrameworkTool, ToolOptions, finished, hints_from
from tallystick.integrations.framework_call import FrameworkCall, ReportedError, about, is_raised_by
from tallystick.integrations.guard import Guard

try:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import NotFoundError, ToolError, ValidationError
    from fastmcp.server.dependencies import get_access_token
    from fastmcp.server.middleware import Middleware, MiddlewareContext
    from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
    from fastmcp.tools import FunctionTool, InputRequiredToolResult, Tool, ToolResult
    from mcp import types
except ImportError:
    raise missing_extra("Guarding FastMCP", "fastmcp") from None

_CALL_ID = "claudecode/toolUseId"
_QUESTION = "tallystick"
_FIRST_WITH_ROUNDS = "2026-07-28"

CallerOf = Callable[[Context], Mapping[str, Any]]


def guard_server(
    guard: Guard,
    server: FastMCP[Any],
    options: ToolOptions | None = None,
    *,
    context: CallerOf | None = None,
    pause: bool = True,
) -> None:
    """Makes every call of the server's tools pass the guard, those of mounted servers and of later tools too.

    A call that needs approval becomes `input_required` where the client can show that. Its answer approves nothing:
    the guard is asked again.

    Args:
        guard: The guard.
        server: The server.
        options: The keywords of `guard.tool`, by tool name. With none, a tool is a write with no key, or a read if it
            is this server's own and has `readOnlyHint`.
        context: Gives the keywords of `guard.context` from FastMCP's `Context`. By default the principal is the access
            token's subject. MCP has no id for a conversation, so each principal has one scope unless this names one.
        pause: With False, the model is always told to wait instead.

    Example:
        from fastmcp import FastMCP

        from tallystick.integrations import fastmcp

        server = FastMCP("shop", tools=[refund])
        fastmcp.guard_server(guard, server, {"refund": {"key": "ticket_id"}})
    """
    adapter = Adapter(guard, "fastmcp", options)
    names = {tool.name for tool in finished(server.local_provider.list_tools())}
    for name in sorted(names):
        tool = finished(server.local_provider.get_tool(name))
        adapter.declare(_described(server, tool, tool))
    adapter.check_options(is_complete=False)
    server.middleware = _GuardLast([*server.middleware, _GuardMiddleware(adapter, server, context, pause)])


class _GuardLast(list[Middleware]):
    """Middleware that is added later goes outside the guard too, where it cannot change or repeat an admitted call."""

    def append(self, middleware: Middleware) -> None:
        self.insert(len(self) - 1, middleware)


class _GuardMiddleware(Middleware):
    def __init__(self, adapter: Adapter, server: FastMCP[Any], caller_of: CallerOf | None, pause: bool) -> None:
        self.adapter = adapter
        self.pause = pause
        self.questions = OpenQuestions[types.InputRequiredResult]()
        self._server = server
        self._caller_of = caller_of

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: Any) -> Any:
        name = context.message.name
        ctx = context.fastmcp_context
        assert ctx is not None
        # Also FastMCP's own check that this client may use the tool, which must come before a replay.
        if (tool := await self._server.get_tool(name)) is None:
            raise NotFoundError(f"Unknown tool: {name!r}")
        if tool.task_config.supports_tasks():
            raise ToolError(f"{name} can run as a background task, whose end the guard would not see. Nothing ran.")
        if not self.adapter.knows(name):
            self.adapter.declare(_described(self._server, tool, await _as_written(tool)))
        caller = _signed_in() | dict(self._caller_of(ctx) if self._caller_of else {})
        args = context.message.arguments or {}
        return await _FastMcpCall(self, tool, args, ctx, caller, partial(call_next, context)).aanswer()


class _FastMcpCall(FrameworkCall):
    def __init__(
        self,
        middleware: _GuardMiddleware,
        tool: Tool,
        args: dict[str, Any],
        ctx: Context,
        caller: Mapping[str, Any],
        handler: Callable[[], Awaitable[ToolResult]],
    ) -> None:
        # A JSON-RPC id is no id of a call: every connection counts from 1.
        meta = (ctx.request_context.meta if ctx.request_context else None) or {}
        super().__init__(middleware.adapter, tool.name, args, meta.get(_CALL_ID), caller, {"ctx": ctx})
        self._tool = tool
        self._ctx = ctx
        self._handler = handler
        self._may_pause = middleware.pause
        self._questions = middleware.questions
        self._asked_as: Hashable = None
        """The key of the tool's question, if this call has drawn its first."""

    async def arun(self) -> Any:
        if self._questions and (asked := self._questions.to_ask_again(self._key(), is_answered=self._is_answer())):
            return InputRequiredToolResult(asked.model_copy(deep=True))
        result = await _unwrapped(self._tool, self._handler())
        if isinstance(result, InputRequiredToolResult) and not self._is_answer():
            self._asked_as = self._key()
        return result

    def returned(self, result: Any) -> Any:
        if self._asked_as:  # Only now is it known that the question goes to the client.
            self._questions.keep(self._asked_as, result.input_required.model_copy(deep=True))
        return result

    def _key(self) -> Hashable:
        request = self._ctx.request_context
        client = request and (request.protocol_version, request.session.client_capabilities)
        return question_key(current_action(), [self.args, client])

    def _is_answer(self) -> bool:
        """To the tool's own question, and not only to the guard's."""
        answered = set(self._ctx.input_responses or ()) - {_QUESTION}
        return bool(answered) or self._ctx.request_state is not None

    def data_of(self, result: Any) -> Any:
        return _data_of(self._tool, result)

    def never_began(self, error: Exception) -> bool:
        return _never_began(error)

    def stored(self, outcome: Outcome, text: str) -> Any:
        data = outcome.result
        if not self._tool.output_schema:
            return ToolResult(text)
        if not outcome.recovered:
            return ToolResult(text, structured_content={"result": data} if _wraps_result(self._tool) else data)
        # What a readback found need not fit the output schema, and a client would refuse such a success unread.
        return ToolResult(f"{text}\nIt is done. Do not make this call again.", is_error=True)

    def refused(self, text: str) -> Any:
        return ToolResult(text, is_error=True)

    def paused(self, pending: ApprovalPending) -> Any:
        facts = about(pending)
        if not (self._may_pause and self._can_be_asked()):
            return ToolResult(str(pending), meta={_QUESTION: facts}, is_error=True)
        waiting = f"Action {facts['action']} ({self.name}) waits for approval from {facts['owner']}."
        form = types.ElicitRequestFormParams(
            message=f"{waiting} Continue once it is decided.", requested_schema={"type": "object", "properties": {}}
        )
        requests: types.InputRequests = {_QUESTION: types.ElicitRequest(params=form)}
        return InputRequiredToolResult(types.InputRequiredResult(input_requests=requests))

    def _can_be_asked(self) -> bool:
        request = self._ctx.request_context
        if request is None or request.protocol_version < _FIRST_WITH_ROUNDS:
            return False
        if _QUESTION in (self._ctx.input_responses or {}):
            return False  # It has been asked, and the action still waits.
        capabilities = request.session.client_capabilities
        elicitation = capabilities and capabilities.elicitation
        return bool(elicitation and (elicitation.form is not None or elicitation.url is None))


def _signed_in() -> dict[str, Any]:
    token = get_access_token()
    return {"principal": token.claims.get("sub") or token.client_id} if token else {}


def _never_began(error: Exception) -> bool:
    return isinstance(error, ValidationError | NotFoundError) and is_raised_by("fastmcp", error)


async def _unwrapped(tool: Tool, work: Awaitable[ToolResult]) -> ToolResult:
    """FastMCP turns every exception into a `ToolError`, a tool's `NotApplied` too."""
    try:
        return await work
    except ToolError as error:
        cause = error.__cause__
        if isinstance(cause, NotApplied):
            raise cause from None
        if cause and isinstance(tool, FunctionTool) and applied_nothing(tool.fn, cause):
            raise NotApplied(f"it failed at its first step ({type(cause).__name__})") from error
        raise


def _data_of(tool: Tool, result: ToolResult) -> Any:
    if isinstance(result, InputRequiredToolResult):
        raise InputWanted((InputRequiredToolResult, types.InputRequiredResult))
    text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
    if result.is_error:
        raise ReportedError(text)
    if result.structured_content is None:
        return text
    return result.structured_content["result"] if _wraps_result(tool) else result.structured_content


def _wraps_result(tool: Tool) -> bool:
    return bool((tool.output_schema or {}).get("x-fastmcp-wrap-result"))


async def _as_written(tool: Tool | None) -> Tool | None:
    """What a mounted server's tool stands for."""
    while isinstance(tool, FastMCPProviderTool):
        tool = await tool._server.get_tool(tool._original_name)
    return tool


def _described(server: FastMCP[Any], tool: Tool, written: Tool | None) -> FrameworkTool:
    async def run(args: dict[str, Any], ctx: Context | None) -> Any:
        try:
            return _data_of(tool, await _unwrapped(tool, server.call_tool(tool.name, args, run_middleware=False)))
        except (ValidationError, NotFoundError) as error:
            if _never_began(error):
                raise NotApplied(f"FastMCP did not run it ({type(error).__name__})") from error
            raise

    # Another server's hint is a claim.
    is_read = isinstance(tool, FunctionTool) and bool(tool.annotations and tool.annotations.read_only_hint)
    function = written.fn if isinstance(written, FunctionTool) else None
    hints = hints_from(function) if function else {}
    return FrameworkTool(
        tool.name,
        tool.description or "",
        tool.parameters,
        run,
        offers=["ctx"],
        is_read=is_read,
        source=function or tool,
        hints=hints,
    )
