"""Reads a Messages API reply. Only a whole message becomes a `Reply`, whatever its HTTP status."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tallystick.claude.prices import Usage, batch_discount, billed, price_of
from tallystick.evals.calls import CallFailed, Next
from tallystick.evals.replies import STOP_REASONS, Reply


class _Container(msgspec.Struct):
    id: str


class Message(msgspec.Struct):
    type: Literal["message"]
    content: list[dict[str, Any]]
    stop_reason: str | None = None
    usage: Usage | None = None
    model: str = ""
    container: _Container | None = None


_decode = msgspec.json.Decoder(Message).decode


def read_message(body: bytes) -> Message:
    """Raises `CallFailed`."""
    try:
        message = _decode(body)
    except (ValueError, RecursionError):
        start = body[:300].decode(errors="replace")
        kind: Literal["api", "parser"] = "api" if b'"error"' in body[:300] else "parser"
        raise CallFailed(kind, f"HTTP 200, but the body is not a message: {start}", Next.RETRY) from None
    if any(block.get("type") == "text" and not isinstance(block.get("text"), str) for block in message.content):
        raise CallFailed("parser", "a text block of the reply has no text", Next.RETRY)
    if message.stop_reason is None:
        raise CallFailed("api", "the reply ended early, with no stop reason", Next.RETRY)
    return message


def reply_of(
    messages: list[Message], model: str, provider: str, request_id: str | None, *, batched: bool = False
) -> Reply:
    """`messages` are the parts of one turn."""
    blocks = [block for message in messages for block in message.content]
    usages = [usage for message in messages if message.usage for usage in billed(message.usage)]
    costs = [cost for usage in usages if (cost := price_of(usage, model, provider)) is not None]
    return Reply(
        "".join([block["text"] for block in blocks if block.get("type") == "text"]),
        stop_reason=messages[-1].stop_reason,
        tool_calls=[
            {"name": each.get("name"), "input": each.get("input")} for each in blocks if each.get("type") == "tool_use"
        ],
        cost=sum(costs) if len(costs) == len(usages) and all(message.usage for message in messages) else None,
        input_tokens=sum([usage.input_tokens for usage in usages]),
        output_tokens=sum([usage.output_tokens for usage in usages]),
        cache_read_tokens=sum([usage.cache_read_input_tokens or 0 for usage in usages]),
        cache_write_tokens=sum([usage.cache_creation_input_tokens or 0 for usage in usages]),
        request_id=request_id,
        discount=sum(batch_discount(usage, model, provider) for usage in usages) if batched else 0,
    )


def whole(reply: Reply) -> Reply:
    """Raises `CallFailed` for a reply whose end was not the model's own doing."""
    if reply.stop_reason not in STOP_REASONS:
        # Asking again within this run would only pay again.
        failure = CallFailed("api", f"the reply ended with {reply.stop_reason}, and was discarded", Next.GIVE_UP)
        failure.paid_for = reply
        raise failure
    return reply
