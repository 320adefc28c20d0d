"""What the ways of running an agent have in common."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from tallystick.agents.environment import TrialEnvironment
from tallystick.agents.toolset import Toolset
from tallystick.evals.candidates.calls import Caller, CallFailed, Next
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.candidates.trace import TraceStep
from tallystick.evals.datasets.cases import Case
from tallystick.evals.run.call_pool import pause_after
from tallystick.evals.run.limits.reported import REQUEST_CAP
from tallystick.providers.anthropic.message import ApiMessage
from tallystick.providers.chat_model import ChatModel

T = TypeVar("T")
C = TypeVar("C", bound=Caller)

DEFAULT_MAX_TURNS = 20
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass
class TrialUsage:
    """What one trial has used of its allowance. A turn is one reply of the agent's model."""

    max_turns: int
    max_cost: float | None
    turns: int = 0
    paid: list[Reply] = field(default_factory=list)
    paid_for_user: list[Reply] = field(default_factory=list)
    """The replies of a model that plays the user. The run pays for them, and they are not the agent's cost."""
    seconds: float = 0
    """Of the agent's own work, without set-up, tear-down or the user."""

    @property
    def limit_reached(self) -> str | None:
        if self.max_cost is not None and sum(each.cost or 0 for each in self.paid) >= self.max_cost:
            return "max_cost"
        return "max_turns" if self.turns >= self.max_turns else None

    def within_cost(self, reply: Reply) -> Reply:
        """For a reply that ends a turn, since no other may follow it. Raises `CallFailed` if the cost is unknown."""
        if self.max_cost is None or reply.crash:
            return reply
        if sum(each.cost or 0 for each in self.paid) > self.max_cost:
            return replace(reply, stop_reason="max_cost")
        if _cost_of(self.paid) is None:
            fix = "Let a function return `Reply(text, cost=…)`, or remove the limit"
            raise CallFailed("missing", f"a reply has no cost to test against `agent.max_cost`. {fix}", Next.GIVE_UP)
        return reply

    def total(self, text: str = "", **more: Any) -> Reply:
        every = [*self.paid, *self.paid_for_user]
        tokens: dict[str, Any] = {key: sum(getattr(each, key) for each in every) for key in _TOKENS}
        versions = dict.fromkeys(each.version for each in self.paid if each.version)
        return Reply(
            text,
            latency=round(self.seconds, 6),
            cost=_cost_of(self.paid) if self.paid else None,
            user_cost=_cost_of(self.paid_for_user),
            version="\n".join(versions) or None,
            **tokens,
            **more,
        )


def _cost_of(replies: list[Reply]) -> float | None:
    costs = [each.cost for each in replies]
    return None if None in costs else round(sum(filter(None, costs)), 12)


class Scene(NamedTuple):
    environment: TrialEnvironment
    tools: Toolset
    prompt: Prompt
    case: Case
    meter: TrialUsage


class Conversation(Protocol):
    async def answer(self, said: str | None) -> Reply:
        """Works until the agent has no more to do. `said` is the user's next message, and None for the first."""

    def steps(self) -> list[TraceStep] | None:
        """None where the harness cannot see them."""


class Harness(ABC, Generic[C]):
    """Holds conversations with `caller`, which is the agent's model, its function or its app."""

    def __init__(self, caller: C) -> None:
        self.caller = caller
        self.identity = caller.identity

    def vet(self, prompt: Prompt, case: Case) -> None:
        self.caller.vet(prompt, case)

    @abstractmethod
    def start(self, scene: Scene) -> AbstractAsyncContextManager[Conversation]: ...


async def ask(model: ChatModel, prompt: Prompt, paid: list[Reply]) -> tuple[list[ApiMessage], Reply]:
    """One request, tried again where that can help. A whole trial is never repeated for it."""
    parts, reply = await with_retries(partial(_within_cap, model, prompt), model.retries, paid)
    paid.append(reply)
    return parts, reply


async def with_retries(
    request: Callable[[], Awaitable[T]],
    retries: int,
    paid: list[Reply],
    again: tuple[Next, ...] = (Next.RETRY, Next.SLOW_DOWN),
) -> T:
    tries = 0
    while True:
        tries += 1
        try:
            return await request()
        except CallFailed as failure:
            paid += filter(None, [failure.paid_for])
            if failure.then not in again or tries > retries:
                raise
            await asyncio.sleep(pause_after(failure, tries))


async def _within_cap(model: ChatModel, prompt: Prompt) -> tuple[list[ApiMessage], Reply]:
    """A trial that the run's cap cuts short is unscored, unlike one that uses up its own `max_cost`."""
    if (cap := REQUEST_CAP.get()) is None:
        return await model.turn(prompt)
    most = model.forecast(prompt).most or 0
    if not await cap.reserve(most):
        raise CallFailed("budget", cap.refusal.message, Next.GIVE_UP, may_be_billed=False)
    cost = most
    try:
        parts, reply = await model.turn(prompt)
        cost = most if reply.paid is None else reply.paid
        return parts, reply
    except CallFailed as failure:
        cost = most if failure.may_be_billed else 0
        raise
    finally:
        cap.land(most, cost)
