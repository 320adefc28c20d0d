"""Claude as a candidate: one try of one request, sorted into a reply or a failure that is not the model's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import anthropic
import httpx2
import msgspec

from tallystick.claude import clients, compatibility, forecast, request
from tallystick.claude.batches import MessageBatches
from tallystick.claude.message import Message, Usage, price_of, read_message, reply_of, whole
from tallystick.documents.settings import Place
from tallystick.errors import InputError, TallystickError, describe
from tallystick.evals.batches.service import BatchService
from tallystick.evals.calls import CallFailed, Forecast, Next, Priced, http_failure
from tallystick.evals.cases import Case
from tallystick.evals.prompts import Prompt
from tallystick.evals.replies import Reply
from tallystick.evals.suite import Candidate
from tallystick.evals.templates import Templates

MAX_UNSTREAMED_TOKENS = 21_333  # The SDK's own limit: a longer reply could outlast an idle connection.
MAX_PAUSES = 10


class ModelCaller:
    reuse: Literal["always", "to resume", "never"] = "always"
    timeout = 600.0
    retries = 3
    start_slowly = True

    def __init__(self, candidate: Candidate, templates: Templates, place: Place) -> None:
        self._params = request.shared_params(candidate, templates, place)
        for key, reason in compatibility.rejected_settings(self._params):
            raise place[key].error(reason)
        self.label: str = self._params["model"]
        self._prefill_refusal = compatibility.prefill_refusal(self.label)
        self._provider = candidate.provider or "anthropic"
        self.max_tokens: int = self._params["max_tokens"]
        self.unbounded = forecast.unbounded(self._params)
        self.unbatchable = None if self._provider == "anthropic" else f"{self._provider} has no Message Batches"
        self._paused: dict[int, list[Message]] = {}
        self._cache = bool(candidate.cache)
        self._headers = {"anthropic-beta": ",".join(candidate.betas)} if candidate.betas else {}
        self._headers |= {"anthropic-workspace-id": candidate.workspace} if candidate.workspace else {}
        long = self._params["max_tokens"] > MAX_UNSTREAMED_TOKENS
        self._stream = long if candidate.stream is None else candidate.stream
        if long:
            self.timeout = 3600.0
        self._client = clients.make_client(candidate, self._provider, place)
        # Joined once, instead of by the SDK for every call.
        self._url = str(self._client.base_url).rstrip("/") + "/v1/messages"
        self.identity: dict[str, Any] = {
            "provider": self._provider,
            "endpoint": clients.endpoint(self._client),
            "sdk": anthropic.__version__,
            # As text, since the order of a schema's properties shapes the answer and a digest sorts keys.
            "params": msgspec.json.encode(self._params).decode(),
            "headers": [self._headers, clients.custom_headers()],
            "cache": self._cache,
        }

    def vet(self, prompt: Prompt, case: Case) -> None:
        if self._prefill_refusal and prompt.turns[-1]["role"] == "assistant":
            raise InputError(self._prefill_refusal, case.where)

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        return (await self.turn(prompt))[1]

    async def turn(self, prompt: Prompt) -> tuple[list[Message], Reply]:
        """The messages that make up one whole reply, and what they come to."""
        params = request.case_params(self._params, prompt, cache=self._cache)
        asked, parts = params["messages"], self._paused.pop(id(prompt), [])
        while True:
            params["messages"] = asked + [{"role": "assistant", "content": part.content} for part in parts]
            try:
                body, request_id = await self._send(params)
                parts.append(read_message(body))
            except BaseException:
                if parts:
                    self._paused[id(prompt)] = parts  # They are paid for. The next try goes on from there.
                raise
            if parts[-1].stop_reason != "pause_turn" or len(parts) >= MAX_PAUSES:
                break
        return parts, whole(reply_of(parts, self.label, self._provider, request_id))

    @property
    def priced(self) -> Priced:
        return self

    def forecast(self, prompt: Prompt) -> Forecast:
        return forecast.forecast(self._params, prompt, self._provider, cache=self._cache)

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        return price_of(Usage(input_tokens, output_tokens), self.label, self._provider)

    def batches(self) -> BatchService:
        assert isinstance(self._client, anthropic.AsyncAnthropic)
        params = partial(request.case_params, self._params, cache=self._cache)
        return MessageBatches(self._client, self.label, self._headers, params, self._failures)

    async def aclose(self) -> None:
        await self._client.close()

    async def _send(self, params: dict[str, Any]) -> tuple[bytes, str | None]:
        with self._failures():
            return await (self._streamed(params) if self._stream else self._whole(params))

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except anthropic.APIStatusError as error:
            raise self._status_failure(error) from None
        except anthropic.APITimeoutError as error:
            raise CallFailed("timeout", describe(error), Next.RETRY) from None
        except (anthropic.APIError, httpx2.HTTPError) as error:
            raise CallFailed("api", describe(error), Next.RETRY) from None
        except (CallFailed, TallystickError):
            raise
        except Exception as error:  # noqa: BLE001 - missing credentials come as TypeError, RuntimeError and more
            fix = clients.CREDENTIALS[self._provider]
            cause = "no key was found" if "resolve authentication" in str(error) else describe(error)
            failure = CallFailed("harness", f"No request could be sent ({cause}). {fix}", Next.FIX_SETUP)
            failure.may_be_billed = False
            raise failure from None

    async def _whole(self, params: dict[str, Any]) -> tuple[bytes, str | None]:
        # `messages.create` would spend a third of the call's CPU on typed models that are not used here. The cloud
        # clients rewrite the body, so they must get it as data.
        direct = self._provider == "anthropic"
        response = await self._client.post(
            self._url if direct else "/v1/messages",
            cast_to=httpx2.Response,
            content=msgspec.json.encode(params) if direct else None,
            body=None if direct else params,
            options={"headers": self._headers} if self._headers else {},
        )
        return response.content, response.headers.get("request-id")

    async def _streamed(self, params: dict[str, Any]) -> tuple[bytes, str | None]:
        named = {key: params[key] for key in ("model", "max_tokens", "messages")}
        rest = {key: value for key, value in params.items() if key not in named}
        async with self._client.messages.stream(**named, extra_body=rest, extra_headers=self._headers) as stream:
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

    def _status_failure(self, error: anthropic.APIStatusError) -> CallFailed:
        status = error.status_code
        said = error.api_message if isinstance(error.api_message, str) else error.message
        text = f"HTTP {status} {error.type or ''}".strip() + f": {said[:500].encode(errors='replace').decode()}"
        if status == 200:  # An error event in the middle of a stream.
            return CallFailed(
                "api", text, Next.SLOW_DOWN if error.type in ("overloaded_error", "rate_limit_error") else Next.RETRY
            )
        # Bedrock answers an unknown model with 400.
        if status == 404 or (
            status == 400 and self._provider == "bedrock" and re.search("model identifier|inference profile", said)
        ):
            return http_failure(
                404, f"The model {self.label!r} was not found ({text}). Check its name and the API's address.", {}
            )
        if status in (401, 403):
            text = f"The API refused the credentials ({text}). {clients.CREDENTIALS[self._provider]}"
        return http_failure(status, text, error.response.headers, error.error_code)
