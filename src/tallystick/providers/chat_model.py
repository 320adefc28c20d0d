"""What every built-in provider's model has in common, so that runs, judges and agents need not know which one it is.

A provider takes a conversation in the Messages API's form and gives its reply in that form, whatever its server speaks.
"""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from typing import Any, Literal

import msgspec

from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import BatchService, Forecast, Priced
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.providers.anthropic.message import ApiMessage
from tallystick.providers.prices import PriceList, TokenUsage

NAMED_KEY_FIX = "Check the key in the variable that `api_key_env` names."
MAX_UNSTREAMED_TOKENS = 21_333  # The Anthropic SDK's own limit: a longer reply could outlast an idle connection.


class ChatModel(ABC):
    reuse: Literal["always", "to resume", "never"] = "always"
    timeout = 600.0
    retries = 3
    start_slowly = True

    parameters: dict[str, Any]
    """What goes with every request."""
    max_tokens: int
    unbounded: str | None
    unbatchable: str | None
    tools: dict[str, list[str] | None] | None
    """Each offered tool's arguments by its name. None where the API may add tools of its own."""

    def __init__(self, candidate: ModelCandidate, place: Place) -> None:
        if candidate.provider_settings is not None:
            raise place["provider_settings"].error("this is for a plugin's provider. Remove it, or set `provider`.")
        self.label = candidate.model.strip()
        self.prices = PriceList(candidate.provider or "anthropic", self.label, candidate.price)
        self.identity: dict[str, Any] = {"provider": self.prices.provider}
        if (price := candidate.price) is not None:
            # The ceiling that keeps a run under its cap counts on both.
            if (price.cache_read or 0) > price.input or (price.cache_write or 0) > 2 * price.input:
                raise place["price"].error("`cache_read` can be at most `input`, and `cache_write` twice that.")
            # A reply is stored with its cost, which a gate may test.
            self.identity["price"] = msgspec.to_builtins(price)
        is_long = (candidate.max_tokens or 0) > MAX_UNSTREAMED_TOKENS
        self._stream = is_long if candidate.stream is None else candidate.stream
        if is_long:
            self.timeout = 3600.0

    @abstractmethod
    def vet(self, prompt: Prompt, case: Case) -> None:
        """Raises `InputError` for a prompt that is known to be rejected."""

    @abstractmethod
    async def turn(self, prompt: Prompt) -> tuple[list[ApiMessage], Reply]:
        """The messages that make up one whole reply, and what they come to. Raises `CallFailed`."""

    @abstractmethod
    def forecast(self, prompt: Prompt) -> Forecast: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        return (await self.turn(prompt))[1]

    @property
    def priced(self) -> Priced:
        return self

    @property
    def has_list_price(self) -> bool:
        return PriceList(self.prices.provider, self.label).cost(TokenUsage(1, 1)) is not None

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        return self.prices.cost(TokenUsage(input_tokens, output_tokens))

    def batches(self) -> BatchService:
        raise AssertionError(f"a run refuses --batch where {self.unbatchable}")


def named_key(candidate: ModelCandidate, place: Place) -> str | None:
    """The key in the variable that `api_key_env` names. No other key ever takes the place of one that is missing."""
    if (name := candidate.api_key_env) is None:
        return None
    # Neither message repeats what was written, which may be the key itself.
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise place["api_key_env"].error("give the name of an environment variable, such as MY_KEY, and not the key.")
    if not (key := os.environ.get(name, "").strip()):
        raise place["api_key_env"].error("the environment variable that this names is not set. Set it to the key.")
    return key


def explained(status: int, text: str, model: str, credentials: str) -> str:
    """An HTTP error's text, with the fix where the fault is in the set-up. `credentials` says how to mend those."""
    if status == 404:
        return f"The model {model!r} was not found ({text}). Check its name and the API's address."
    if status in (401, 403):
        return f"The API refused the credentials ({text}). {credentials}"
    return text


def lasting_headers(variable: str) -> list[str]:
    """Those that an SDK adds from the environment, less credentials, which change without changing any answer."""
    lines = os.environ.get(variable, "").splitlines()
    return sorted(
        line.strip() for line in lines if not re.search("auth|key|token|secret", line.partition(":")[0].lower())
    )
