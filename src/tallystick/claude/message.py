"""Reads a Messages API reply. Only a whole message becomes a `Reply`, whatever its HTTP status."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Literal

import msgspec

from tallystick.evals.calls import CallFailed, Next
from tallystick.evals.replies import STOP_REASONS, Reply

_PRICE_LISTS = {"anthropic": "anthropic", "bedrock": "aws", "vertex": "google"}


class _CacheCreation(msgspec.Struct, frozen=True):
    ephemeral_5m_input_tokens: int = 0
    ephemeral_1h_input_tokens: int = 0


class _ServerToolUse(msgspec.Struct, frozen=True):
    web_search_requests: int = 0


class Usage(msgspec.Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _CacheCreation | None = None
    server_tool_use: _ServerToolUse | None = None
    speed: str | None = None


class Message(msgspec.Struct):
    type: Literal["message"]
    content: list[dict[str, Any]]
    stop_reason: str | None = None
    usage: Usage | None = None
    model: str = ""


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
    usages = [message.usage for message in messages if message.usage]
    costs = [cost for usage in usages if (cost := price_of(usage, model, provider)) is not None]
    return Reply(
        "".join([block["text"] for block in blocks if block.get("type") == "text"]),
        stop_reason=messages[-1].stop_reason,
        tool_calls=[
            {"name": each.get("name"), "input": each.get("input")} for each in blocks if each.get("type") == "tool_use"
        ],
        cost=sum(costs) if len(costs) == len(messages) else None,
        input_tokens=sum([usage.input_tokens for usage in usages]),
        output_tokens=sum([usage.output_tokens for usage in usages]),
        cache_read_tokens=sum([usage.cache_read_input_tokens or 0 for usage in usages]),
        cache_write_tokens=sum([usage.cache_creation_input_tokens or 0 for usage in usages]),
        request_id=request_id,
        discount=sum(_discount(usage, model, provider) for usage in usages) if batched else 0,
    )


def whole(reply: Reply) -> Reply:
    """Raises `CallFailed` for a reply whose end was not the model's own doing."""
    if reply.stop_reason not in STOP_REASONS:
        # Asking again within this run would only pay again.
        failure = CallFailed("api", f"the reply ended with {reply.stop_reason}, and was discarded", Next.GIVE_UP)
        failure.paid_for = reply
        raise failure
    return reply


def _discount(usage: Usage, model: str, provider: str) -> float:
    """A batch halves the price of tokens, and not of searches."""
    return (price_of(msgspec.structs.replace(usage, server_tool_use=None), model, provider) or 0) / 2


def price_of(usage: Usage, model: str, provider: str) -> float | None:
    """At list prices. None when there is no price for the model, or for fast mode."""
    prices = _prices(msgspec.structs.replace(usage, output_tokens=0), model, provider)
    return None if prices is None else round(prices[0] + prices[1] * usage.output_tokens, 12)


@lru_cache(maxsize=65_536)
def _prices(usage: Usage, model: str, provider: str) -> tuple[float, float] | None:
    """The price of all but the output, and of one output token. A look-up is slow, and only the input sets the tier."""
    import genai_prices

    if usage.speed == "fast":
        return None
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    counts = {
        "input_tokens": usage.input_tokens + read + written,
        "output_tokens": 1,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0,
        "web_searches": usage.server_tool_use.web_search_requests if usage.server_tool_use else 0,
    }
    try:
        priced = genai_prices.Usage(**{name: number for name, number in counts.items() if number})
        price = genai_prices.calc_price(priced, model, provider_id=_PRICE_LISTS[provider])
    except (LookupError, ValueError):
        return None
    return float(price.total_price - price.output_price), float(price.output_price)
