"""A model behind the Chat Completions API: one try of one request, given back in the Messages API's form."""

from __future__ import annotations

from typing import Any

import msgspec
import openai

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.calls import CallFailed, Forecast, Next
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.templates import Templates
from tallystick.providers.anthropic.message import ApiMessage, reply_of
from tallystick.providers.anthropic.request import DEFAULT_MAX_TOKENS
from tallystick.providers.anthropic.tool_schemas import properties_of
from tallystick.providers.chat_model import ChatModel
from tallystick.providers.forecast import CONTEXT_TOKENS, forecast
from tallystick.providers.openai import request
from tallystick.providers.openai.completion import as_message
from tallystick.providers.openai.conversation import Untranslatable, chat_messages
from tallystick.providers.openai.server import ChatServer

_BILLED_APART = ("service_tier", "web_search_options", "prediction", "audio", "tools", "best_of")
"""Keys of `extra_body` that can raise a call's cost beyond that of its tokens."""


class CompatibleModel(ChatModel):
    unbatchable = "openai has no Message Batches"

    def __init__(self, candidate: ModelCandidate, templates: Templates, place: Place) -> None:
        super().__init__(candidate, place)
        self._server = ChatServer(candidate, place)
        self.parameters = request.shared_params(candidate, templates, place, self._limit(candidate))
        limits = [self.parameters[name] for name in request.LIMIT_NAMES if name in self.parameters]
        self.max_tokens = max(limits, default=CONTEXT_TOKENS)
        extra = candidate.extra_body or {}
        self.unbounded = next((f"it sets `{key}`" for key in _BILLED_APART if key in extra), None)
        self.tools = None
        if "tools" not in extra:
            functions = [tool["function"] for tool in self.parameters.get("tools", ())]
            self.tools = {each["name"]: list(properties_of(each["parameters"])) or None for each in functions}
        self.identity |= {
            "endpoint": [self._server.endpoint],
            "sdk": openai.__version__,
            # As text, since the order of a schema's properties shapes the answer and a digest sorts keys.
            "params": msgspec.json.encode(self.parameters).decode(),
            "headers": self._server.headers,
        }

    def vet(self, prompt: Prompt, case: Case) -> None:
        if prompt.turns[-1]["role"] == "assistant":
            raise InputError(
                "the conversation ends with an assistant turn, which some of these servers continue and others "
                "answer. End it with a user turn.",
                case.where,
            )
        try:
            chat_messages(prompt.system, prompt.turns)
        except Untranslatable as part:
            raise InputError(
                f"the conversation has {part}, which the provider openai cannot send. Remove it, or the case.",
                case.where,
            ) from None

    async def turn(self, prompt: Prompt) -> tuple[list[ApiMessage], Reply]:
        try:
            messages = chat_messages(prompt.system, prompt.messages())
        except Untranslatable as part:  # A tool's result, which no one could vet before the run.
            raise CallFailed("harness", f"the provider openai cannot send {part}", Next.GIVE_UP) from None
        chunks, request_id = await self._server.send(self.parameters | {"messages": messages}, stream=self._stream)
        used_ids = {call["id"] for message in messages for call in message.get("tool_calls", ())}
        parts = [as_message(chunks, used_ids)]
        return parts, reply_of(parts, self.parameters, self.prices, request_id)

    def forecast(self, prompt: Prompt) -> Forecast:
        return forecast(self.parameters | {"max_tokens": self.max_tokens}, prompt, self.prices)

    async def aclose(self) -> None:
        await self._server.aclose()

    def _limit(self, candidate: ModelCandidate) -> dict[str, Any]:
        """A small model's server may refuse a limit beyond its context, so only a model that costs has a default."""
        if candidate.max_tokens is not None:
            return {self._server.limit_name: candidate.max_tokens}
        is_in_extra = any(name in (candidate.extra_body or {}) for name in request.LIMIT_NAMES)
        if self.price(1, 1) and not is_in_extra:
            return {self._server.limit_name: DEFAULT_MAX_TOKENS}
        return {}
