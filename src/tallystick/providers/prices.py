"""What the tokens of a reply cost, at list prices or stated ones. A price that is not known is None, never 0."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from tallystick.evals.suite.candidate import Price

US_SURCHARGE = 1.1
"""On tokens, for inference that is kept in the US. A workspace can make that its default."""
_PRICE_LISTS = {
    "anthropic": "anthropic",
    "foundry": "anthropic",
    "bedrock": "aws",
    "vertex": "google",
    "openai": "openai",
}
_UNLISTED_SPEEDS = ("fast", "priority", "flex", "scale")
"""Claude's fast mode, and OpenAI's service tiers."""


class _CacheCreation(msgspec.Struct, frozen=True):
    ephemeral_1h_input_tokens: int = 0


class _ServerToolUse(msgspec.Struct, frozen=True):
    web_search_requests: int = 0


class TokenUsage(msgspec.Struct, frozen=True):
    """A message's `usage`, or one of its `iterations`. Only those have a `type` and a `model`."""

    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _CacheCreation | None = None
    server_tool_use: _ServerToolUse | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: tuple[TokenUsage, ...] | None = None
    type: str = "message"
    model: str | None = None


def billed(usage: TokenUsage) -> list[TokenUsage]:
    """All that a message is charged for. Its totals leave out compactions, advisors, and models that declined."""
    if not usage.iterations or all(each.type == "message" for each in usage.iterations):
        return [usage]
    *earlier, last = (replace(each, speed=usage.speed, inference_geo=usage.inference_geo) for each in usage.iterations)
    return [*earlier, replace(last, server_tool_use=usage.server_tool_use)]


@dataclass(frozen=True)
class PriceList:
    """What one model's tokens cost: what the suite states, or else its provider's list prices."""

    provider: str
    model: str
    stated: Price | None = None

    def cost(self, usage: TokenUsage) -> float | None:
        """In US dollars. None when there is no price for the model, or for the speed at which it was served."""
        if self.stated is not None and usage.model in (None, self.model):
            return _at_stated_price(usage, self.stated)
        prices = _prices(replace(usage, output_tokens=0, iterations=None), usage.model or self.model, self.provider)
        return None if prices is None else round(prices[0] + prices[1] * usage.output_tokens, 12)

    def batch_discount(self, usage: TokenUsage) -> float:
        """A batch halves the price of tokens, and not of searches."""
        return (self.cost(replace(usage, server_tool_use=None)) or 0) / 2


def _at_stated_price(usage: TokenUsage, price: Price) -> float | None:
    if usage.server_tool_use and usage.server_tool_use.web_search_requests:
        return None
    rates = [
        (usage.input_tokens, price.input),
        (usage.output_tokens, price.output),
        (usage.cache_read_input_tokens, price.input if price.cache_read is None else price.cache_read),
        (usage.cache_creation_input_tokens, price.input if price.cache_write is None else price.cache_write),
    ]
    return round(sum((tokens or 0) * rate for tokens, rate in rates) / 1_000_000, 12)


@lru_cache(maxsize=65_536)
def _prices(usage: TokenUsage, model: str, provider: str) -> tuple[float, float] | None:
    """The price of all but the output, and of one output token. A look-up is slow, and only the input sets the tier."""
    import genai_prices

    if usage.speed in _UNLISTED_SPEEDS:
        return None
    read = usage.cache_read_input_tokens or 0
    written = usage.cache_creation_input_tokens or 0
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
    factor = US_SURCHARGE if usage.inference_geo == "us" else 1
    searches = price.total_price - price.input_price - price.output_price
    return float(price.input_price) * factor + float(searches), float(price.output_price) * factor
