"""What comes back from a candidate: a reply that can be graded, or an error that must not be."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tallystick.evals.candidates.trace import Trace

ErrorKind = Literal[
    "api", "timeout", "harness", "parser", "judge", "missing", "expired", "canceled", "pending", "budget"
]

STOP_REASONS = ("end_turn", "max_tokens", "stop_sequence", "tool_use", "refusal", "model_context_window_exceeded")
"""The ways in which a reply can end that are the candidate's own."""


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """A candidate's answer. A Python candidate may return one to report more than text. None means unknown.

    Fields:
        text: The answer.
        stop_reason: Why it ended, in the Messages API's words, such as "end_turn".
        tool_calls: Each has a `name` and an `input`.
        latency: Seconds, for the try that succeeded.
        cost: US dollars, at list prices.
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens: The tokens that it used.
        request_id: The API's id for the request.
        crash: The exception that the candidate's own code raised in place of an answer.
        discount: What a batch took off the cost.
        trace: What an agent did.
        context: What was retrieved for it, best first. Each passage is a text, or an object with an `id` and a `text`.
        version: Of the `http` app that gave it. Where a conversation met several, each is on a line.
        user_cost: US dollars for a model that played the user. The run pays it, and it is not part of `cost`.

    Example:
        def answer(prompt: str) -> Reply:
            return Reply("Tokyo", stop_reason="end_turn", cost=0.002)
    """

    text: str
    stop_reason: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    latency: float | None = None
    cost: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    request_id: str | None = None
    crash: str | None = None
    discount: float = 0
    trace: Trace | None = None
    context: list[Any] | None = None
    version: str | None = None
    user_cost: float | None = 0

    @property
    def said(self) -> list[str]:
        """All that the candidate said, turn by turn. The last is `text`."""
        steps = (self.trace and self.trace.trajectory) or ()
        turns = [step.text for step in steps if step.role == "assistant" and step.text]
        return turns if turns[-1:] == [self.text] else [*turns, self.text]

    @property
    def has_acted(self) -> bool:
        """Whether it called a tool, or said something in an earlier turn."""
        return bool(self.tool_calls or (self.trace and self.trace.calls)) or len(self.said) > 1

    @property
    def paid(self) -> float | None:
        if self.cost is None or self.user_cost is None:
            return None
        return self.cost - self.discount + self.user_cost


class ReplyOutline(msgspec.Struct, frozen=True, gc=False):
    """All that the gate's rules read of a reply. A packed run and pooled attempts keep no more than this."""

    stop_reason: str | None
    latency: float | None
    cost: float | None

    @classmethod
    def of(cls, reply: Reply) -> ReplyOutline:
        return cls(reply.stop_reason, reply.latency, reply.cost)

    def as_reply(self) -> Reply:
        return Reply("", **msgspec.structs.asdict(self))


class InfraError(msgspec.Struct, frozen=True):
    """The harness, not the candidate, failed. The trial has no score."""

    kind: ErrorKind
    message: str


Outcome = Reply | InfraError


class NoScore(Exception):
    """Raised where a trial turns out to be an `InfraError`."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.error = InfraError(kind, message)


class Abstained(NoScore):
    """A judge, or the people who overrule it, would not say."""
