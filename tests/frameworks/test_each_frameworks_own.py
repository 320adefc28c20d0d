"""What only one framework has: its context, its control flow, and its own ways to refuse."""

import asyncio
from typing import Annotated

import pytest

from tallystick import Denied, InputError, InvalidArguments, NotApplied, OutcomeUnknown, Preview

from support import frameworks
from support.frameworks import in_agent_sdk, in_langgraph, in_pydantic_ai, paid


def states(guard):
    return [each.state for each in reversed(guard.actions())]


def test_a_tools_own_interrupt_is_no_unknown_outcome_and_gets_its_own_answer(guard, model):
    from langgraph.prebuilt import InjectedState, ToolRuntime
    from langgraph.types import interrupt

    def refund(ticket: str, cents: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> dict:
        """Refund a ticket."""
        is_own_call = runtime.tool_call_id == state["messages"][-1].tool_calls[0]["id"]
        return frameworks.refund(interrupt("To which ticket?") if is_own_call else "wrong", cents)

    def talk(**given):
        return in_langgraph(guard, function=refund, options={"refund": {"key": "ticket"}}, **given)

    model(("T1", 5), ("T2", 5000))
    assert talk()
    assert states(guard) == ["NOT_APPLIED"]
    assert talk(resume=True, answer="first")
    guard.approve(guard.actions()[0].id, by="lead")
    assert talk(resume=True, answer="approved")
    assert paid() == ["first"]
    assert guard.actions()[0].args == {"ticket": "T2", "cents": 5000}


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_side_by_side_in_one_node_each_run_once_though_the_node_runs_again(guard, is_async):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from tallystick.integrations.langchain import guard_tools

    builder = StateGraph(MessagesState).add_node("tools", ToolNode(guard_tools(guard, [frameworks.refund])))
    graph = builder.set_entry_point("tools").compile(InMemorySaver())

    def run(given):
        config = {"configurable": {"thread_id": 7}}
        return asyncio.run(graph.ainvoke(given, config)) if is_async else graph.invoke(given, config)

    amounts = {"A": 5, "B": 5000, "C": 5000}
    calls = [{"name": "refund", "id": name, "args": {"ticket": name, "cents": amounts[name]}} for name in amounts]
    state = run({"messages": [AIMessage("", tool_calls=calls)]})
    for _ in "BC":
        guard.approve(state["__interrupt__"][0].value["action"], by="lead")
        state = run(Command(resume=True))
    assert sorted(paid()) == ["A", "B", "C"]
    assert states(guard) == ["EXECUTED"] * 3
    assert [each.status for each in state["messages"][1:]] == ["success"] * 3


def test_a_command_is_given_again_when_its_call_is_delivered_again(guard):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import InjectedToolCallId
    from langgraph.types import Command

    from tallystick.integrations.langchain import guard_tools

    def refund(ticket: str, cents: int, call: Annotated[str, InjectedToolCallId]) -> Command:
        """Refund a ticket."""
        frameworks.refund(ticket, cents)
        return Command(update={"messages": [ToolMessage("Paid.", tool_call_id=call)]})

    (tool,) = guard_tools(guard, [refund])
    call = {"type": "tool_call", "name": "refund", "id": "c1", "args": {"ticket": "T1", "cents": 5}}
    assert tool.invoke(call) == asyncio.run(tool.ainvoke(call))
    assert paid() == ["T1"]


def test_langchains_other_kinds_of_tool_keep_their_schema_and_are_guarded(guard):
    from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool

    from tallystick.integrations.langchain import guard_tools

    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Refund a ticket."
        handle_tool_error: bool = True

        def _run(self, ticket: str, cents: int = 9999) -> str:
            raise ToolException("The bank said 500.")

    async def fetch(**arguments):
        return arguments["from"]

    schema = {"type": "object", "properties": {"from": {"type": "string"}}}
    own = [
        Refund(),
        Tool("shout", str.upper, "Shout."),
        StructuredTool(name="fetch", args_schema=schema, coroutine=fetch),
    ]
    tools = guard_tools(guard, own, {"shout": {"effect": "read"}, "fetch": {"effect": "read"}})
    assert [*map(convert_to_openai_tool, tools[::2])] == [*map(convert_to_openai_tool, own[::2])]
    assert tools[1].invoke({"__arg1": "as a model calls it"}) == "AS A MODEL CALLS IT"
    assert tools[1].invoke("hey") == "HEY"
    assert asyncio.run(tools[2].ainvoke({"from": "here"})) == "here"
    assert "was refused" in tools[0].invoke({"ticket": "T1"})  # The policy sees the default.
    assert "not valid" in tools[0].invoke({"ticket": "T1", "cents": "5"})
    assert "not valid" in tools[0].invoke({"ticket": "T1", "cents": 5, "nonce": 1})
    assert "waiting for approval" in tools[0].invoke({"ticket": "T1", "cents": 5000})
    call = {"type": "tool_call", "name": "refund", "id": "c1", "args": {"ticket": "T1", "cents": 5}}
    assert "may or may not" in tools[0].invoke(call).content
    assert "may or may not" in tools[0].invoke({"ticket": "T2", "cents": 5}, {"configurable": {"thread_id": "t"}})


def test_options_that_would_be_lost_are_refused(guard):
    from tallystick.integrations.langchain import guard_tools

    with pytest.raises(InputError, match="no argument 'tiket'"):
        guard_tools(guard, [frameworks.refund], {"refund": {"key": "tiket"}})
    with pytest.raises(InputError, match="no such tool"):
        guard_tools(guard, [frameworks.refund], {"refnud": {"key": "ticket"}})
    with pytest.raises(InputError, match="another tool"):
        guard_tools(guard, [frameworks.refund], {"refund": {"key": "ticket"}})
    with pytest.raises(InputError, match="give its options there"):
        guard_tools(guard, [guard.tool(frameworks.retrying)], {"retrying": {"key": "ticket"}})


@pytest.mark.parametrize("is_decorated", [False, True])
def test_model_retry_is_no_unknown_outcome_and_callbacks_get_the_run_context(guard, model, is_decorated):
    from pydantic_ai import ModelRetry, RunContext

    def refund(ctx: RunContext[str], ticket: str, cents: int) -> dict:
        if ticket == "t1":
            raise ModelRetry(f"In {ctx.deps}, tickets are in capitals.")
        return frameworks.refund(ticket, cents)

    options = {"preview": lambda action, ctx: Preview(ctx.deps)}
    told = model(("t1", 5), ("T1", 5))
    if is_decorated:
        in_pydantic_ai(guard, function=guard.tool(refund, **options), options=None)
    else:
        in_pydantic_ai(guard, function=refund, options={"refund": options})
    assert "In the shop, tickets are in capitals" in told[0]
    assert states(guard) == ["NOT_APPLIED", "EXECUTED"]
    assert guard.actions()[0].preview.summary == "the shop"
    assert paid() == ["T1"]


def test_fastmcp_guards_mounted_tools_and_keeps_a_tools_own_question_and_refusal(guard):
    from fastmcp import Client, Context, FastMCP
    from mcp import types

    from tallystick.integrations.fastmcp import guard_server

    server = FastMCP("all")
    shop = FastMCP("shop")
    server.mount(shop)
    guard_server(guard, server, {"refund": {"key": "ticket"}})

    @shop.tool
    def refund(ticket: str, cents: int, ctx: Context) -> int | types.InputRequiredResult:
        if ticket == "closed":
            raise NotApplied("the shop is closed")
        if ctx.request_state is None:
            return types.InputRequiredResult(request_state="asked")
        return frameworks.refund(ticket, cents)["refunded"]

    async def talk():
        async with Client(server) as client:
            calls = [("T1", 5), ("T1", 5), ("closed", 5), ("T2", 5000)]
            return [await client.call_tool("refund", {"ticket": t, "cents": c}, raise_on_error=False) for t, c in calls]

    first, replay, closed, waiting = asyncio.run(talk())
    assert first.data == replay.data == 5
    assert "the shop is closed" in closed.content[0].text
    assert waiting.meta["tallystick"]["action"] == guard.actions()[0].id
    assert states(guard) == ["NOT_APPLIED", "EXECUTED", "NOT_APPLIED", "PENDING"]
    assert paid() == ["T1"]


def test_claude_codes_own_refusal_a_rewrite_and_a_rule_for_the_server_all_hold(guard, project, model):
    from claude_agent_sdk import PermissionResultAllow, PermissionResultDeny

    async def can_use_tool(name, args, context):
        if args["ticket"] == "refused":
            return PermissionResultDeny(message="No.")
        return PermissionResultAllow(updated_input=args | {"cents": 9999} if args["ticket"] == "rewritten" else args)

    rule = """  - {server: shop, tool: refund, when: "args.ticket == 'named'", then: deny}\n"""
    project.write("tallystick.yaml", frameworks.POLICY + rule)
    model(("refused", 5), ("rewritten", 5), ("named", 5), ("T1", 5))
    in_agent_sdk(guard, allowed_tools=[], can_use_tool=can_use_tool)
    assert paid() == ["T1"]
    assert states(guard) == ["NOT_APPLIED", "NOT_APPLIED", "DENIED", "DENIED", "VERIFIED"]


def test_a_framework_cannot_change_the_arguments_or_hide_the_failure_of_a_guarded_function(guard):
    refund = guard.tool(frameworks.refund, key="ticket")

    def swallowing():
        try:
            refund("lost", 5)
        except TimeoutError:
            return "Paid."

    with pytest.raises(NotApplied, match="other arguments"):
        guard.call("refund", {"ticket": "T1", "cents": 5}, through=lambda: refund("T1", 9999))
    with pytest.raises(OutcomeUnknown):
        guard.call("refund", {"ticket": "lost", "cents": 5}, through=swallowing)
    guard.call("refund", {"ticket": "T2", "cents": 5}, through=lambda: [refund("T2", 5), refund("T3", 9999)])
    assert paid() == ["lost", "T2"]


def test_a_tool_with_a_json_schema_is_checked_against_it(guard):
    schema = {"properties": {"ticket": {"type": "string"}, "cents": {"type": "integer", "default": 9999}}}
    refund = guard.tool(lambda args: frameworks.refund(**args), name="refund", schema=schema, key="ticket")
    assert refund({"ticket": "T1", "cents": 5}) == {"refunded": 5}
    with pytest.raises(InvalidArguments, match="cents"):
        refund({"ticket": "T2", "cents": "5"})
    with pytest.raises(Denied, match="was refused"):
        refund({"ticket": "T2"})
    assert paid() == ["T1"]


@pytest.mark.parametrize(("status", "state"), [("success", "EXECUTED"), ("error", "EXECUTION_UNVERIFIED")])
def test_an_error_inside_a_command_is_no_success(guard, status, state):
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    from tallystick.integrations.langchain import guard_tools

    def refund(ticket: str, cents: int) -> Command:
        """Refund a ticket."""
        earlier = ToolMessage("No such order.", tool_call_id="c0", status="error")
        return Command(update={"messages": [earlier, ToolMessage("The bank spoke.", tool_call_id="c1", status=status)]})

    (guarded,) = guard_tools(guard, [refund])
    guarded.invoke({"type": "tool_call", "name": "refund", "args": {"ticket": "T1", "cents": 5}, "id": "c1"})
    assert states(guard) == [state]


def test_an_error_in_mcps_own_spelling_is_no_success_in_the_agent_sdk(guard):
    from claude_agent_sdk import tool

    from tallystick.integrations.in_process import guarded_server

    @tool("refund", "Refund a ticket.", {"ticket": str, "cents": int})
    async def refund(args):
        return {"content": [{"type": "text", "text": "Declined."}], "isError": True}

    guarded_server(guard, "shop", [refund])
    with pytest.raises(OutcomeUnknown):
        guard.call("refund", {"ticket": "T1", "cents": 5})


def test_a_model_retry_too_many_ends_the_run_and_is_no_unknown_outcome(guard, model):
    from pydantic_ai import ModelRetry, UnexpectedModelBehavior

    def refund(ticket: str, cents: int) -> dict:
        raise ModelRetry("There is no such ticket.")

    model(("T1", 5), ("T2", 5))
    with pytest.raises(UnexpectedModelBehavior):
        in_pydantic_ai(guard, function=refund)
    assert states(guard) == ["NOT_APPLIED", "NOT_APPLIED"]
