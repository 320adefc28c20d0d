"""Claude as a candidate: one try of one request, sorted into a reply or a failure that is not the model's."""

from __future__ import annotations

from functools import partial
from typing import Any

import anthropic
import httpx2
import msgspec

from tallystick.documents.settings import Place
from tallystick.errors import InputError, describe
from tallystick.evals.candidates.calls import BatchService, CallFailed, Forecast, Next
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.templates import Templates
from tallystick.providers.anthropic import clients, compatibility, request
from tallystick.providers.anthropic.batches import MessageBatches
from tallystick.providers.anthropic.failures import as_call_failures
from tallystick.providers.anthropic.message import ApiMessage, read_message, reply_of
from tallystick.providers.chat_model import ChatModel, lasting_headers
from tallystick.providers.forecast import forecast

MAX_PAUSES = 10
_PAUSES = ("pause_turn", "compaction")
"""The stop reasons after which the turn goes on when its messages are sent back."""


class ModelCaller(ChatModel):
    def __init__(self, candidate: ModelCandidate, templates: Templates, place: Place) -> None:
        super().__init__(candidate, place)
        self.parameters = request.shared_params(candidate, templates, place)
        for key, reason in compatibility.rejected_settings(self.parameters):
            raise place[key].error(reason)
        self._prefill_refusal = compatibility.prefill_refusal(self.label)
        self._provider = candidate.provider or "anthropic"
        self.max_tokens = self.parameters["max_tokens"]
        self.unbounded = request.unbounded(self.parameters)
        self.unbatchable = None if self._provider == "anthropic" else f"{self._provider} has no Message Batches"
        self._paused: dict[int, tuple[Prompt, list[ApiMessage]]] = {}
        """By the prompt's id. The prompt is held too, or a later one could be given the same id."""
        self._cache = bool(candidate.cache)
        self._headers = {"anthropic-beta": ",".join(candidate.betas)} if candidate.betas else {}
        self._headers |= {"anthropic-workspace-id": candidate.workspace} if candidate.workspace else {}
        has_named_key = candidate.api_key_env is not None
        self._failures = partial(as_call_failures, self.label, self._provider, has_named_key=has_named_key)
        self._client = clients.make_client(candidate, self._provider, place)
        # Joined once, instead of by the SDK for every call.
        self._url = str(self._client.base_url).rstrip("/") + "/v1/messages"
        # For each option that a call leaves out, the SDK makes a deep copy of the default.
        self._options = anthropic.RequestOptions(
            headers=self._headers, params={}, max_retries=0, timeout=clients.timeout(None)
        )
        self.identity |= {
            "endpoint": clients.endpoint(self._client),
            "sdk": anthropic.__version__,
            # As text, since the order of a schema's properties shapes the answer and a digest sorts keys.
            "params": msgspec.json.encode(self.parameters).decode(),
            "headers": [self._headers, lasting_headers("ANTHROPIC_CUSTOM_HEADERS")],
            "cache": self._cache,
        }
        if request.acts_at_the_api(self.parameters):
            # A reply that was stored without the API's own calls, or from a fallback model, must not be reused.
            self.identity["replies"] = "with what the API did"
        self.tools = request.offered_tools(self.parameters)

    def vet(self, prompt: Prompt, case: Case) -> None:
        if self._prefill_refusal and prompt.turns[-1]["role"] == "assistant":
            raise InputError(self._prefill_refusal, case.where)

    async def turn(self, prompt: Prompt) -> tuple[list[ApiMessage], Reply]:
        params = request.case_params(self.parameters, prompt, cache=self._cache)
        _, parts = self._paused.pop(id(prompt), (prompt, []))
        send = self._send_streamed if self._stream else self._send_unstreamed
        while True:
            try:
                with self._failures():
                    body, request_id = await send(request.continued(params, parts) if parts else params)
                parts.append(read_message(body))
            except BaseException:
                if parts:
                    self._paused[id(prompt)] = prompt, parts  # They are paid for. The next try goes on from there.
                raise
            if parts[-1].stop_reason not in _PAUSES or len(parts) >= MAX_PAUSES:
                break
        return parts, reply_of(parts, self.parameters, self.prices, request_id)

    def forecast(self, prompt: Prompt) -> Forecast:
        return forecast(self.parameters, prompt, self.prices, cache=self._cache)

    def batches(self) -> BatchService:
        assert isinstance(self._client, anthropic.AsyncAnthropic)
        params = partial(request.case_params, self.parameters, cache=self._cache)
        return MessageBatches(self._client, self.parameters, self._headers, self.prices, params, self._failures)

    async def aclose(self) -> None:
        await self._client.close()

    async def _send_unstreamed(self, params: dict[str, Any]) -> tuple[bytes, str | None]:
        # `messages.create` would spend a third of the call's CPU on typed models that are not used here. The cloud
        # clients rewrite the body, so they must get it as data.
        direct = self._provider == "anthropic"
        response = await self._client.post(
            self._url if direct else "/v1/messages",
            cast_to=httpx2.Response,
            content=msgspec.json.encode(params) if direct else None,
            body=None if direct else params,
            options=self._options,
        )
        return response.content, response.headers.get("request-id")

    async def _send_streamed(self, params: dict[str, Any]) -> tuple[bytes, str | None]:
        named = {key: params[key] for key in ("model", "max_tokens", "messages")}
        rest = {key: value for key, value in params.items() if key not in named}
        # Only the beta stream puts a beta's blocks together, such as the input of an MCP call.
        messages: Any = self._client.beta.messages if "anthropic-beta" in self._headers else self._client.messages
        timeout = clients.timeout(clients.STREAM_IDLE_SECONDS)
        async with messages.stream(**named, extra_body=rest, extra_headers=self._headers, timeout=timeout) as stream:
            try:
                is_whole = "message_stop" in {event.type async for event in stream}
            except anthropic.APIError:
                raise
            except Exception as error:  # noqa: BLE001 - the SDK raises whatever a malformed event leads to
                raise CallFailed("parser", f"the stream cannot be read ({describe(error)})", Next.RETRY) from None
            if not is_whole:
                raise CallFailed("api", "the stream ended before the reply did", Next.RETRY)
            message = await stream.get_final_message()
            return msgspec.json.encode(message.to_dict(mode="json", warnings=False)), stream.request_id
