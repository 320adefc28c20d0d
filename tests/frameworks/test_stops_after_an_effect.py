"""A framework's way to stop a tool says nothing of a step that had already failed, or been done."""

import asyncio
from contextlib import suppress
from typing import Annotated

import pytest

from tallystick import GuardError, NotApplied

from support import frameworks
from support.frameworks import in_fastmcp, in_langgraph, in_pydantic_ai, paid


def pay_and_time_out(ticket: str, cents: int) -> dict:
    frameworks.refund(ticket, cents)
    raise TimeoutError("the bank never answered")


def states(guard):
    return [each.state for each in guard.actions()]


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize("stop", ["ModelRetry", "ApprovalRequired"])
def test_a_stop_after_the_effect_with_no_readback_is_unknown(guard, model, stop, is_decorated):
    from pydantic_ai import ApprovalRequired, ModelRetry

    def refund(ticket: str, cents: int) -> dict:
        frameworks.refund(ticket, cents)
        raise ModelRetry("The bank answered 504.") if stop == "ModelRetry" else ApprovalRequired()

    given = {"function": refund, "options": {"refund": {"key": "ticket"}}}
    if is_decorated:
        given = {"function": guard.tool(refund, key="ticket"), "options": None}
    told = model(("T1", 5), ("T1", 5))
    assert not in_pydantic_ai(guard, retries=3, **given)
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])
    assert stop in told[0]


@pytest.mark.parametrize("is_loop", [False, True])
def test_an_interrupt_after_the_effect_with_no_readback_is_unknown(guard, model, is_loop):
    from langgraph.types import interrupt

    def in_line(ticket: str, cents: int) -> None:
        """Refund a ticket."""
        frameworks.refund(ticket, cents)
        interrupt("Send a mail?")

    def in_a_loop(ticket: str, cents: int) -> None:
        """Refund a ticket."""
        for step in ("pay", "ask"):
            if step == "ask":
                interrupt("Send a mail?")
            frameworks.refund(ticket, cents)

    refund = in_a_loop if is_loop else in_line
    refund.__name__ = "refund"
    model(("T1", 5))
    assert not in_langgraph(guard, function=refund, options=None)
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])


def test_a_tool_class_that_asks_at_its_top_applied_nothing_when_awaited(guard):
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphInterrupt

    from tallystick.integrations.langchain import guard_tools

    class Refund(BaseTool):
        def _run(self, ticket: str, cents: int) -> None:
            raise GraphInterrupt

    (tool,) = guard_tools(guard, [Refund(name="refund", description="Refund a ticket.")])
    with pytest.raises(GraphInterrupt):
        asyncio.run(tool.ainvoke({"ticket": "T1", "cents": 5}))
    assert states(guard) == ["NOT_APPLIED"]


def test_a_tool_may_say_that_it_applied_nothing_before_its_interrupt(guard, model):
    from langgraph.errors import GraphInterrupt
    from langgraph.types import interrupt

    def refund(ticket: str, cents: int) -> dict:
        """Refund a ticket."""
        earlier = paid()
        try:
            interrupt(f"After {earlier}?")
        except GraphInterrupt as stop:
            raise NotApplied("it asks first") from stop
        return frameworks.refund(ticket, cents)

    model(("T1", 5))
    assert in_langgraph(guard, function=refund, options=None)
    assert not in_langgraph(guard, function=refund, options=None, resume=True)
    assert (paid(), states(guard)) == (["T1"], ["EXECUTED", "NOT_APPLIED"])


@pytest.mark.parametrize("options", [{"effect": "read"}, {"repeatable": True}])
def test_a_harmless_tool_may_stop_anywhere(guard, model, options):
    from langgraph.types import interrupt

    def refund(ticket: str, cents: int) -> list:
        """Refund a ticket."""
        return [paid(), interrupt("Go on?")]

    told = model(("T1", 5))
    assert in_langgraph(guard, function=refund, options={"refund": options})
    assert not in_langgraph(guard, function=refund, options={"refund": options}, resume=True)
    assert "go on" in told[0]


@pytest.mark.parametrize(
    ("hook", "state"), [("before_tool_execute", "NOT_APPLIED"), ("after_tool_execute", "EXECUTION_UNVERIFIED")]
)
def test_another_capabilitys_retry_applied_nothing_only_before_the_tool(guard, model, hook, state):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.capabilities import AbstractCapability

    from tallystick.integrations.pydantic_ai import guard_tools

    async def refuse(self, ctx, **_):
        raise ModelRetry("Try again.")

    capabilities = [guard_tools(guard), type("Other", (AbstractCapability,), {hook: refuse})()]
    model(("T1", 5))
    asyncio.run(Agent(f"anthropic:{frameworks.MODEL}", tools=[frameworks.refund], capabilities=capabilities).run("Go."))
    assert states(guard) == [state]


def test_a_retry_after_the_guarded_function_failed_stays_unknown(guard, model):
    from pydantic_ai import ModelRetry

    guarded = guard.tool(pay_and_time_out, name="refund", key="ticket")

    def refund(ticket: str, cents: int) -> dict:
        try:
            return guarded(ticket, cents)
        except TimeoutError:
            pass
        raise ModelRetry("Try again.")

    model(("T1", 5), ("T1", 5))
    in_pydantic_ai(guard, function=refund, options=None)
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])


def test_an_interrupt_about_a_timeout_stays_unknown(guard, model):
    from langgraph.types import interrupt

    def refund(ticket: str, cents: int) -> dict:
        """Refund a ticket."""
        try:
            return pay_and_time_out(ticket, cents)
        except TimeoutError:
            return interrupt("Try again?")

    model(("T1", 5))
    in_langgraph(guard, function=refund, options={"refund": {"key": "ticket"}})
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])


@pytest.mark.parametrize(("ticket", "state"), [("t1", "NOT_APPLIED"), ("T1", "EXECUTION_UNVERIFIED")])
def test_only_a_validation_error_before_the_body_applied_nothing(guard, ticket, state):
    from langchain_core.tools import tool
    from pydantic import BaseModel, ValidationError, field_validator

    from tallystick.integrations.langchain import guard_tools

    class Refund(BaseModel):
        ticket: str
        cents: int

        @field_validator("ticket")
        @classmethod
        def in_capitals(cls, ticket):
            assert ticket.isupper()
            return ticket

    @tool(args_schema=Refund)
    def refund(ticket: str, cents: int) -> Refund:
        """Refund a ticket."""
        return Refund.model_validate(frameworks.refund(ticket, cents))

    with suppress(ValidationError):
        guard_tools(guard, [refund])[0].invoke({"ticket": ticket, "cents": 5})
    assert states(guard) == [state]


def test_a_retry_after_a_bad_status_is_read_back_and_pays_once(guard, model):
    from pydantic_ai import ModelRetry

    def refund(ticket: str, cents: int) -> dict:
        if not ticket.isupper():
            raise ModelRetry("Tickets are in capitals.")
        frameworks.refund(ticket, cents)
        raise ModelRetry("The bank answered 504.")

    told = model(("t1", 5), ("T1", 5), ("T1", 5))
    in_pydantic_ai(guard, function=refund, retries=3)
    assert ["capitals" in each or "504" in each for each in told] == [True, False, False]
    assert (paid(), states(guard)) == (["T1"], ["VERIFIED", "NOT_APPLIED"])


@pytest.mark.parametrize("is_decorated", [False, True])
def test_an_interrupt_after_the_effect_is_read_back_and_asks_no_one_in_vain(guard, model, is_decorated):
    from langgraph.types import interrupt

    def refund(ticket: str, cents: int) -> dict:
        """Refund a ticket."""
        return frameworks.refund(ticket, cents) | {"tell the customer": interrupt("Send a mail?")}

    given = {"function": refund}
    if is_decorated:
        given = {"function": guard.tool(refund, **frameworks.OPTIONS["refund"]), "options": None}
    model(("T1", 5))
    assert not in_langgraph(guard, **given)
    assert (paid(), states(guard)) == (["T1"], ["VERIFIED"])


def test_a_question_for_the_client_after_the_effect_is_read_back(guard, model):
    from mcp.types import InputRequiredResult

    def refund(ticket: str, cents: int) -> dict | InputRequiredResult:
        frameworks.refund(ticket, cents)
        return InputRequiredResult(request_state="asked")

    model(("T1", 5))
    in_fastmcp(guard, function=refund)
    assert (paid(), states(guard)) == (["T1"], ["VERIFIED"])


def test_an_effect_that_may_still_arrive_is_not_retried(guard, model):
    from pydantic_ai import ModelRetry

    def refund(ticket: str, cents: int) -> dict:
        frameworks.refund("on-its-way", cents)
        raise ModelRetry("The bank answered 504.")

    model(("T1", 5), ("T1", 5))
    in_pydantic_ai(guard, function=refund, retries=3)
    assert (paid(), states(guard)) == (["on-its-way"], ["EXECUTION_UNVERIFIED"])


def test_a_readback_that_fails_does_not_keep_a_stopped_tool_from_trying_again(guard, model):
    from pydantic_ai import ModelRetry

    def refund(ticket: str, cents: int) -> dict:
        raise ModelRetry("There is no such ticket.")

    model(("lost-unseen", 5))
    in_pydantic_ai(guard, function=refund)
    assert states(guard) == ["NOT_APPLIED"]


def test_an_mcp_servers_error_under_pydantic_ai_stays_unknown(guard, model):
    from fastmcp import FastMCP
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    from tallystick.integrations.pydantic_ai import guard_tools

    agent = Agent(
        f"anthropic:{frameworks.MODEL}",
        toolsets=[MCPToolset(FastMCP("shop", tools=[frameworks.refund]))],
        capabilities=[guard_tools(guard, {"refund": {"key": "ticket"}})],
        retries=3,
    )
    told = model(("lost", 5), ("lost", 5))
    asyncio.run(agent.run("Go."))
    assert (paid(), states(guard)) == (["lost"], ["EXECUTION_UNVERIFIED"])
    assert "may or may not have happened" in told[0]


def test_a_wish_for_approval_after_a_timeout_stays_unknown(guard, model):
    from pydantic_ai import ApprovalRequired

    def refund(ticket: str, cents: int) -> dict:
        try:
            return pay_and_time_out(ticket, cents)
        except TimeoutError:
            raise ApprovalRequired from None

    model(("T1", 5))
    in_pydantic_ai(guard, function=refund, options={"refund": {"key": "ticket"}})
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(("ticket", "state"), [("t1", "NOT_APPLIED"), ("T1", "EXECUTION_UNVERIFIED")])
def test_only_fastmcps_refusal_of_the_tools_own_arguments_applied_nothing(guard, ticket, state, is_resumed):
    from fastmcp import Client, FastMCP
    from pydantic import AfterValidator

    from tallystick.integrations.fastmcp import guard_server

    mail = FastMCP("mail")

    @mail.tool
    def send(address: str) -> None: ...

    def in_capitals(ticket):
        assert ticket.isupper()
        return ticket

    async def refund(ticket: Annotated[str, AfterValidator(in_capitals)], cents: int) -> None:
        frameworks.refund(ticket, cents)
        await mail.call_tool("send", {"address": None})

    server = FastMCP("all")
    server.mount(FastMCP("shop", tools=[refund]))
    guard_server(guard, server)

    async def talk():
        async with Client(server) as client:
            await client.call_tool(
                "refund", {"ticket": ticket, "cents": 5000 if is_resumed else 5}, raise_on_error=False
            )

    asyncio.run(talk())
    if is_resumed:
        guard.approve(guard.actions()[0].id, by="lead")
        with suppress(GuardError):
            guard.resume(guard.actions()[0].id)
    assert states(guard) == [state]


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_question_counts_as_a_stop_only_if_the_guarded_function_asked_it(guard, asks_first):
    from fastmcp import FastMCP
    from mcp.types import InputRequiredResult

    from tallystick.integrations.fastmcp import guard_server

    @guard.tool(name="refund", key="ticket")
    def guarded(ticket: str, cents: int):
        return InputRequiredResult(request_state="asked") if asks_first else frameworks.refund(ticket, cents)

    def refund(ticket: str, cents: int) -> dict | InputRequiredResult:
        result = guarded(ticket, cents)
        return result if asks_first else InputRequiredResult(request_state="mail the customer?")

    guard_server(guard, server := FastMCP("shop", tools=[refund]))
    asyncio.run(server.call_tool("refund", {"ticket": "T1", "cents": 5}))
    assert states(guard) == ["NOT_APPLIED" if asks_first else "EXECUTED"]


def test_the_retries_of_an_agent_inside_the_tool_say_nothing_of_the_tool(guard, model):
    from pydantic_ai import Agent, ModelRetry

    def mail() -> None:
        raise ModelRetry("There is no such address.")

    async def refund(ticket: str, cents: int) -> None:
        frameworks.refund(ticket, cents)
        await Agent("test", tools=[mail]).run("Tell the customer.")

    model(("T1", 5))
    in_pydantic_ai(guard, function=refund, options=None)
    assert (paid(), states(guard)) == (["T1"], ["EXECUTION_UNVERIFIED"])


@pytest.mark.parametrize("options", [{"key": "ticket"}, {}], ids=["keyed", "plain"])
@pytest.mark.parametrize("asks_first", [False, True])
def test_a_retry_with_no_answer_gets_the_question_again_and_runs_nothing(guard, asks_first, options):
    from fastmcp import Client, Context, FastMCP
    from mcp.types import InputRequiredResult

    from tallystick.integrations.fastmcp import guard_server

    def refund(ticket: str, cents: int, ctx):
        is_answered = ctx.request_state == "asked"
        if is_answered == asks_first:
            frameworks.refund(ticket, cents)
        return "done" if is_answered else InputRequiredResult(request_state="asked")

    refund.__annotations__["ctx"] = Context
    guard_server(guard, server := FastMCP("shop", tools=[refund]), {"refund": options})

    async def talk():
        call = "refund", {"ticket": "T1", "cents": 5}
        async with Client(server) as client:
            for _ in range(2):
                await client.session.call_tool(*call, allow_input_required=True)
            return await client.call_tool(*call)

    assert asyncio.run(talk()).content[0].text == "done"
    assert paid() == ["T1"]
