"""A framework's way to stop a tool says nothing of a step that had already failed, or been done."""

from contextlib import suppress

import pytest

from support import frameworks
from support.frameworks import in_langgraph, in_pydantic_ai, paid


def pay_and_time_out(ticket: str, cents: int) -> dict:
    frameworks.refund(ticket, cents)
    raise TimeoutError("the bank never answered")


def states(guard):
    return [each.state for each in guard.actions()]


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
