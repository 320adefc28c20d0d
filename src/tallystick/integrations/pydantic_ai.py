"""Guards every tool of a pydantic-ai agent, as one of its capabilities."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from pydantic import ValidationError

from tallystick.extras import missing_extra
from tallystick.guard.errors import ApprovalPending, NotApplied
from tallystick.guard.execution.answers import Outcome
from tallystick.integrations.adapter import Adapter, FrameworkTool, ToolOptions, hints_from
from tallystick.integrations.framework_call import FrameworkCall, about, is_raised_by, stopped
from tallystick.integrations.guard import Guard

try:
    from pydantic_ai import ApprovalRequired, CallDeferred, FunctionToolset, ModelRetry, RunContext, Tool, ToolReturn
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed, ToolRetriesExceeded, ToolRetryError
    from pydantic_ai.messages import ToolCallPart
    from pydantic_ai.tools import ToolDefinition
except ImportError:
    raise missing_extra("Guarding pydantic-ai", "pydantic-ai") from None


def guard_tools(guard: Guard, options: ToolOptions | None = None, *, pause: bool = True) -> GuardCapability:
    """A capability under which every call of an agent's tools passes the guard. Its `conversation_id` is the scope.

    A call that needs approval ends the run with `DeferredToolRequests`, which must be among the agent's output types.
    Resuming approves nothing: the guard is asked again.

    Args:
        guard: The guard.
        options: The keywords of `guard.tool`, by tool name. A tool with none is a write with no key.
        pause: With False, the model is told to wait instead, and the run goes on.

    Example:
        from pydantic_ai import Agent, DeferredToolRequests

        from tallystick.integrations import pydantic_ai

        guarded = pydantic_ai.guard_tools(guard, {"refund": {"key": "ticket_id"}})
        agent = Agent(tools=[refund], output_type=[str, DeferredToolRequests], capabilities=[guarded])
    """
    return GuardCapability(Adapter(guard, "pydantic_ai", options), pause)


class _SeenArguments:
    """A call's arguments as they went into validation, which the guard judges, and as they came out."""

    def __init__(self, call: ToolCallPart, raw: Any) -> None:
        self._call = call  # Kept, so that no other call gets its `id`.
        self.judged = replace(call, args=raw)
        self.reached_tool = False
        """No other capability's hook stands between the call and its tool any more."""
        self._names: set[str] | None = None
        self._copies: dict[str, Any] = {}

    def validated_as(self, args: dict[str, Any]) -> None:
        self._names = set(args)
        for name, value in args.items():
            with suppress(Exception):  # Some values cannot be copied, or never equal their copies.
                if (copied := deepcopy(value)) == value:
                    self._copies[name] = copied

    def are_still(self, args: dict[str, Any]) -> bool:
        return self._names == set(args) and all(args[name] == value for name, value in self._copies.items())


@dataclass
class GuardCapability(AbstractCapability[Any]):
    """What `guard_tools` returns."""

    adapter: Adapter
    pause: bool
    _declared: WeakValueDictionary[str, Tool[Any]] = field(
        default_factory=WeakValueDictionary, repr=False, compare=False
    )
    """The tool that was last declared under each name. Every run shares it."""
    _seen: dict[int, _SeenArguments] = field(default_factory=dict, init=False, repr=False, compare=False)
    """By the `id` of each call of one run."""

    @classmethod
    def get_serialization_name(cls) -> str | None:
        """It holds a guard, so no agent's specification can describe it."""
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """Inside the others, so that one which retries a tool passes the guard each time."""
        return CapabilityOrdering(position="innermost")

    def declare(self, agent: AbstractAgent[Any, Any]) -> None:
        """Tells the guard of the agent's functions now, for a program that resumes or undoes before it runs it."""
        for toolset in agent.toolsets:
            if isinstance(toolset, FunctionToolset):
                for name, tool in toolset.tools.items():
                    # A trial has a registry of its own, which may not know the tool yet.
                    if self._declared.get(name) is not tool or not self.adapter.knows(name):
                        self.adapter.declare(_described(name, tool))
                        self._declared[name] = tool

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if ctx.agent:
            self.declare(ctx.agent)
        self.adapter.check_options(is_complete=False)

    async def for_run(self, ctx: RunContext[Any]) -> GuardCapability:
        """Each run has its own, so that what it has seen ends with it."""
        return replace(self)

    async def before_tool_validate(self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **_: Any) -> Any:
        """This comes after the other capabilities' hooks, and so sees what they have made of the arguments."""
        self._seen[id(call)] = _SeenArguments(call, deepcopy(args))
        return args

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, error: Exception, **_: Any
    ) -> Any:
        """Another capability may go on with arguments of its own, which are not those that were seen."""
        self._seen.pop(id(call), None)
        raise error

    async def after_tool_validate(self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **_: Any) -> Any:
        """This comes before the other capabilities' hooks."""
        if seen := self._seen.get(id(call)):
            seen.validated_as(args)
        return args

    async def before_tool_execute(self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **_: Any) -> Any:
        """The last hook before the tool, inside the admitted call."""
        if not ((seen := self._seen.get(id(call))) and seen.are_still(args)):
            raise NotApplied(
                "another capability changed its arguments where the guard cannot judge them; "
                "change them in `before_tool_validate`"
            )
        seen.reached_tool = True
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        name = tool_def.name
        if not self.adapter.knows(name):  # It is an MCP server's, or was made for this run.
            schema = tool_def.parameters_json_schema
            tool = FrameworkTool(name, tool_def.description or "", schema, _only_in_a_run, ["ctx"])
            if function := _function_in_run(ctx, name):
                tool = replace(tool, source=function.function, hints=_hints_of(function))
            self.adapter.declare(tool)
        seen = self._seen.get(id(call)) or _SeenArguments(call, call.args)
        return await _PydanticAiCall(self, ctx, name, seen, partial(handler, args)).aanswer()


class _PydanticAiCall(FrameworkCall):
    def __init__(
        self,
        capability: GuardCapability,
        ctx: RunContext[Any],
        name: str,
        seen: _SeenArguments,
        handler: Callable[[], Awaitable[Any]],
    ) -> None:
        call = seen.judged
        context = {"scope": ctx.conversation_id}
        super().__init__(capability.adapter, name, call.args_as_dict(), call.tool_call_id, context, {"ctx": ctx})
        self._ctx = ctx
        self._seen = seen
        self._handler = handler
        self._can_pause = capability.pause

    async def arun(self) -> Any:
        return await self._handler()

    def data_of(self, result: Any) -> Any:
        return _data_of(result)

    def never_began(self, error: Exception) -> bool:
        if not self._seen.reached_tool:
            return self.stop_in(error) is not None
        # From a toolset's `approval_required`.
        return isinstance(error, ApprovalRequired) and is_raised_by("pydantic_ai", error)

    def stop_in(self, error: BaseException | None) -> Exception | None:
        if isinstance(error, ToolRetryError | ToolRetriesExceeded) and is_raised_by("pydantic_ai", error):
            error = error.__cause__
        return error if isinstance(error, ModelRetry | ApprovalRequired) else None

    def functions(self) -> Iterable[object]:
        function = _function_in_run(self._ctx, self.name)
        return [function.function] if function else []

    def hands_on(self, error: Exception) -> bool:
        return isinstance(error, CallDeferred)  # The tool may have started the job whose result is awaited.

    def stored(self, outcome: Outcome, text: str) -> Any:
        return text

    def refused(self, text: str) -> Any:
        raise ToolFailed(text)  # Unlike `ModelRetry`, it does not tell the model to try again, nor end the run.

    def paused(self, pending: ApprovalPending) -> Any:
        if self._can_pause:
            raise ApprovalRequired(metadata=about(pending))
        return super().paused(pending)


def _data_of(result: Any) -> Any:
    return result.return_value if isinstance(result, ToolReturn) else result


def _described(name: str, tool: Tool[Any]) -> FrameworkTool:
    function = tool.function_schema

    async def run(args: dict[str, Any], ctx: Any) -> Any:
        try:
            validated = function.validator.validate_python(args)
        except ValidationError as error:
            raise NotApplied("its arguments are not valid") from error
        try:
            return _data_of(await function.call(validated, ctx))
        except (ModelRetry, ApprovalRequired) as error:
            raise stopped(error, [tool.function]) from error

    needs = ["ctx"] if function.takes_ctx else []
    return FrameworkTool(
        name,
        tool.description or "",
        function.json_schema,
        run,
        needs,
        ["ctx"],
        function=tool.function,
        hints=_hints_of(function),
    )


def _hints_of(function: Any) -> dict[str, Any]:
    """`function` is a tool's `function_schema`. Where it takes one model, that model's fields are the arguments."""
    sole_argument = hints_from(function.function).get(function.single_arg_name or "")
    return hints_from(function.function, sole_argument)


def _function_in_run(ctx: RunContext[Any], name: str) -> Any:
    """The `function_schema` in a toolset that was wrapped, or given for this run. An MCP server's tool has none."""
    tools = ctx.tool_manager and ctx.tool_manager.tools
    tool: Any = tools.get(name) if tools else None
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    function = getattr(getattr(tool, "call_func", None), "__self__", None)
    return function if hasattr(function, "single_arg_name") else None


def _only_in_a_run(args: dict[str, Any], ctx: Any) -> None:
    raise NotApplied("only its agent can run this tool, so resume the conversation")
