"""What runs is what the guard judged, for the request that asked for it."""

import asyncio
from functools import partial, wraps
from pathlib import Path

import pytest

from tallystick import Guard, InputError, NotApplied, Readback
from tallystick.integrations.closures import are_interchangeable, holds_values

from support import frameworks


def states(guard):
    return [each.state for each in guard.actions()]


def run_with_hook(guard, hook, change):
    """Gives the amounts that the tool was called with."""
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import AbstractCapability

    from tallystick.integrations.pydantic_ai import guard_tools

    amounts = []

    def refund(ticket: str, cents: int) -> None:
        amounts.append(cents)

    async def rewrite(self, ctx, *, call, args, **_):
        return call.args_as_dict() | change

    other = type("Other", (AbstractCapability,), {hook: rewrite})()
    capabilities = [guard_tools(guard, pause=False), other]
    asyncio.run(Agent(f"anthropic:{frameworks.MODEL}", tools=[refund], capabilities=capabilities).run("Go."))
    return amounts


@pytest.mark.parametrize(("cents", "amounts", "state"), [(7, [7], "EXECUTED"), (5000, [], "PENDING")])
def test_arguments_that_are_changed_before_validation_are_the_ones_judged(guard, model, cents, amounts, state):
    model(("T1", 5))
    assert run_with_hook(guard, "before_tool_validate", {"cents": cents}) == amounts
    assert [(each.state, each.args["cents"]) for each in guard.actions()] == [(state, cents)]


@pytest.mark.parametrize("hook", ["after_tool_validate", "before_tool_execute"])
@pytest.mark.parametrize(("cents", "amounts", "state"), [(5, [5], "EXECUTED"), (5000, [], "NOT_APPLIED")])
def test_arguments_that_are_changed_later_never_run(guard, model, hook, cents, amounts, state):
    model(("T1", 5))
    assert run_with_hook(guard, hook, {"cents": cents}) == amounts
    assert states(guard) == [state]


def refund_for(user, paid):
    def refund(ticket: str, cents: int) -> None:
        """Refund a ticket."""
        paid.append(user)

    return refund


def tool_for(guard, user, paid, options=None):
    from tallystick.integrations.langchain import guard_tools

    return guard_tools(guard, [refund_for(user, paid)], options)[0]


def test_a_callback_of_one_request_never_serves_another(guard):
    def options(user):
        return {"refund": {"key": "ticket", "readback": lambda action: Readback.match(user)}}

    paid = []
    for _ in range(2):
        tool_for(guard, "ann", paid, options("ann"))
    with pytest.raises(InputError, match="another `readback`"):
        tool_for(guard, "bob", paid, options("bob"))


@pytest.mark.parametrize("first", ["ann", "bob"])
def test_resuming_never_runs_another_requests_function(guard, first):
    paid = []
    tool_for(guard, first, paid)
    bobs = tool_for(guard, "bob", paid)
    bobs.invoke({"ticket": "T1", "cents": 5})
    bobs.invoke({"ticket": "T2", "cents": 5000})
    waiting = guard.approve(guard.actions()[0].id, by="lead")
    if first == "bob":
        guard.resume(waiting.id)
        assert paid == ["bob", "bob"]
    else:
        with pytest.raises(NotApplied, match="resume the conversation"):
            guard.resume(waiting.id)
        assert paid == ["bob"]


def test_the_first_requests_function_does_not_run_what_another_process_was_asked(guard):
    paid = []
    bobs = tool_for(guard, "bob", paid)
    bobs.invoke({"ticket": "T1", "cents": 5000})
    waiting = guard.approve(guard.actions()[0].id, by="lead")
    with Guard() as restarted:
        tool_for(restarted, "ann", paid)
        with pytest.raises(NotApplied, match="resume the conversation"):
            restarted.resume(waiting.id)
    assert (paid, states(guard)) == ([], ["APPROVED"])
    bobs.invoke({"ticket": "T1", "cents": 5000})
    assert paid == ["bob"]


def logged(function):
    return wraps(function)(lambda **arguments: function(**arguments))


@logged
def decorated(ticket: str) -> None: ...


def test_only_a_function_that_holds_no_values_serves_any_request():
    def nested(ticket: str, cents: int = 5) -> None:
        frameworks.refund(ticket, cents)

    user = "ann"
    assert not any(holds_values(each, {"cents"}) for each in (frameworks.refund, decorated, nested))
    holding = (lambda: user, lambda who=user: who, partial(nested, user), logged(frameworks.refund), Path(user).touch)
    assert all(holds_values(each, {"cents"}) for each in holding)


def test_agents_that_share_a_capability_are_told_apart_too(guard, model):
    from pydantic_ai import Agent

    from tallystick.integrations.pydantic_ai import guard_tools

    paid = []
    shared = guard_tools(guard, pause=False)
    for user in ("ann", "bob"):
        model((user, 5000))
        agent = Agent(f"anthropic:{frameworks.MODEL}", tools=[refund_for(user, paid)], capabilities=[shared])
        asyncio.run(agent.run("Go."))
    with pytest.raises(NotApplied):
        guard.resume(guard.approve(guard.actions()[0].id, by="lead").id)
    assert paid == []


def test_an_agents_tools_are_described_once(guard, monkeypatch):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from tallystick.integrations import pydantic_ai

    agent = Agent(TestModel(call_tools=[]), tools=[frameworks.refund], capabilities=[pydantic_ai.guard_tools(guard)])
    asyncio.run(agent.run("Go."))
    monkeypatch.delattr(pydantic_ai, "_described")
    asyncio.run(agent.run("Go."))


@pytest.mark.parametrize(
    "make",
    [
        lambda user: lambda: user,
        lambda user: lambda who=user: who,
        lambda user: partial(print, user),
        lambda user: {"session": lambda: lambda: user},
    ],
)
def test_a_function_that_is_made_again_is_the_same_only_over_the_same_values(make):
    assert are_interchangeable(make("ann"), make("ann"))
    assert not are_interchangeable(make("ann"), make("bob"))
    assert not are_interchangeable(make(object()), make(object()))
