"""Reads a Messages API reply. Only a whole message becomes a `Reply`, whatever its HTTP status."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.replies import STOP_REASONS, Reply
from tallystick.evals.candidates.trace import Trace
from tallystick.evals.candidates.trajectories import ran_server_tools, steps_of_turn
from tallystick.providers.anthropic.compatibility import limits_of
from tallystick.providers.prices import PriceList, TokenUsage, billed


class _Container(msgspec.Struct):
    id: str


class ApiMessage(msgspec.Struct):
    type: Literal["message"]
    content: list[dict[str, Any]]
    stop_reason: str | None = None
    usage: TokenUsage | None = None
    model: str = ""
    container: _Container | None = None


_decode = msgspec.json.Decoder(ApiMessage).decode


def read_message(body: bytes) -> ApiMessage:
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
    messages: list[ApiMessage],
    params: dict[str, Any],
    prices: PriceList,
    request_id: str | None,
    *,
    batched: bool = False,
) -> Reply:
    """`messages` are the parts of one turn, and `params` the request's.

    Raises `CallFailed` unless the reply is whole, and is by the model that was asked.
    """
    model = params["model"]
    blocks = [block for message in messages for block in message.content]
    texts = [block["text"] for block in blocks if block.get("type") == "text"]
    has_remarks = len(texts) > 1 and _has_schema(params)
    trace = None
    if has_remarks or ran_server_tools(blocks):
        # Checks and judges must still see the remarks, and the calls that are not in `tool_calls`.
        trace = Trace(trajectory=steps_of_turn(blocks))
    usages = [usage for message in messages if message.usage for usage in billed(message.usage)]
    costs = [cost for usage in usages if (cost := prices.cost(usage)) is not None]
    reply = Reply(
        texts[-1] if has_remarks else "".join(texts),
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
        discount=sum(prices.batch_discount(usage) for usage in usages) if batched else 0,
        trace=trace,
    )
    try:
        for message in messages:
            _refuse_fallback(model, message)
            # On Foundry the name is a deployment's, which its owner chose.
            if prices.provider != "foundry" or limits_of(model):
                require_model(model, message.model)
        return whole(reply)
    except CallFailed as failure:
        failure.paid_for = reply
        raise


def require_model(wanted: str, served: str) -> None:
    """An alias may be answered under its dated id, which Vertex writes with "@". A gateway's names are not compared."""
    wanted, served = wanted.replace("@", "-"), served.replace("@", "-")
    dated = served.removeprefix(f"{wanted.removesuffix('-latest').removesuffix('-0')}-")
    is_same = served == wanted or (dated.isdecimal() and len(dated) == 8)
    if wanted.startswith("claude-") and served.startswith("claude-") and not is_same:
        raise CallFailed("api", f"{served} answered in place of {wanted}", Next.GIVE_UP)


def _refuse_fallback(wanted: str, message: ApiMessage) -> None:
    """The API's own signs of a fallback, which hold whatever a cloud or a gateway calls its models."""
    iterations = (message.usage and message.usage.iterations) or ()
    others = [each.model for each in iterations if each.type == "fallback_message"]
    if others or any(block.get("type") == "fallback" for block in message.content):
        served = next(filter(None, others), "a fallback model")
        raise CallFailed("api", f"{served} answered in place of {wanted}", Next.GIVE_UP)


def _has_schema(params: dict[str, Any]) -> bool:
    config = params.get("output_config")
    return "output_format" in params or (isinstance(config, dict) and "format" in config)


def whole(reply: Reply) -> Reply:
    """Raises `CallFailed` for a reply whose end was not the model's own doing."""
    if reply.stop_reason not in STOP_REASONS:
        # Another sample may fit the schema. After any other such end, asking again would only pay again.
        then = Next.RETRY if reply.stop_reason == "schema_enforcement_failed" else Next.GIVE_UP
        raise CallFailed("api", f"the reply ended with {reply.stop_reason}, and was discarded", then)
    return reply
