"""What a request is likely to cost, and the most that it can, before it is sent."""

from __future__ import annotations

from typing import Any

import msgspec

from tallystick.evals.candidates.calls import Forecast
from tallystick.evals.candidates.prompts import Prompt
from tallystick.providers.prices import PriceList, TokenUsage

CONTEXT_TOKENS = 1_000_000
_IMAGE_TOKENS = 1600
_MOST_IMAGE_TOKENS = 8000
_MOST_OPENAI_IMAGE_TOKENS = 50_000
"""Its small models count many tokens for an image, each at a low price."""
_FRAME_TOKENS = 1000
"""For what the API adds to a request, such as its words on using tools."""


def forecast(params: dict[str, Any], prompt: Prompt, prices: PriceList, *, cache: bool = False) -> Forecast:
    """A token is never less than a byte. A document may fill the context, however small its file."""
    schema = params.get("output_config") or params.get("response_format")
    data = msgspec.json.encode([prompt.system, prompt.turns, params.get("tools"), schema])
    kinds = [each.media_type for each in prompt.attachments]
    images = sum(kind != "application/pdf" for kind in kinds) + data.count(b'"type":"image"')
    has_document = "application/pdf" in kinds or b'"type":"document"' in data
    # About four ASCII characters make a token, and about one of any other script.
    wide = (len(data) - len(data.decode())) // 2
    likely = (len(data) - 3 * wide) // 4 + wide + _IMAGE_TOKENS * len(kinds)
    each_image = _MOST_OPENAI_IMAGE_TOKENS if prices.provider == "openai" else _MOST_IMAGE_TOKENS
    most = CONTEXT_TOKENS if has_document else len(data) + images * each_image + _FRAME_TOKENS
    # Rounded up, so that few prices have to be looked up.
    most = min(CONTEXT_TOKENS, -(-most // 256) * 256)
    # The workspace's default may be "us".
    geo = params.get("inference_geo", "us") if prices.provider == "anthropic" else None
    ceiling = prices.cost(TokenUsage(most, params["max_tokens"], inference_geo=geo))
    if ceiling and (cache or b"cache_control" in data or "cache_control" in params):
        # Writing to the cache costs up to twice as much.
        ceiling += prices.cost(TokenUsage(most, 0, inference_geo=geo)) or 0
    return Forecast(likely, ceiling)
