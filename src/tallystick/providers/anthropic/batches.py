"""The Message Batches API, through the SDK's client. A request has the same parameters as a direct call."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import anthropic
import httpx2
import msgspec

from tallystick.evals.candidates.calls import Batch, CallFailed, Ending, Line, Next, http_failure
from tallystick.evals.candidates.prompts import Prompt
from tallystick.providers.anthropic import clients
from tallystick.providers.anthropic.failures import status_of
from tallystick.providers.anthropic.message import read_message, reply_of
from tallystick.providers.prices import PriceList

T = TypeVar("T")

_PATH = "/v1/messages/batches"
_TIMEOUT = clients.timeout(600)


class _Page(msgspec.Struct):
    data: list[Batch]
    has_more: bool


class _Result(msgspec.Struct):
    type: str
    message: msgspec.Raw = msgspec.Raw(b"null")
    error: Any = None


class _Line(msgspec.Struct):
    custom_id: str
    result: msgspec.Raw = msgspec.Raw(b"null")


class MessageBatches:
    def __init__(
        self,
        client: anthropic.AsyncAnthropic,
        shared: dict[str, Any],
        headers: dict[str, str],
        prices: PriceList,
        params: Callable[[Prompt], dict[str, Any]],
        failures: Callable[[], AbstractContextManager[None]],
    ) -> None:
        # On the client, since the SDK's `results` makes a request of its own that takes no extra headers.
        self._client = client.with_options(default_headers=headers, timeout=_TIMEOUT)
        self._shared = shared
        self._prices = prices
        self._params = params
        self._failures = failures

    def request(self, custom_id: str, prompt: Prompt) -> bytes:
        return msgspec.json.encode({"custom_id": custom_id, "params": self._params(prompt)})

    async def create(self, requests: list[bytes]) -> Batch:
        body = b'{"requests":[%b]}' % b",".join(requests)
        try:
            with self._failures():
                response = await self._client.post(_PATH, cast_to=httpx2.Response, content=body)
        except CallFailed as failure:
            # A server's error can come after the batch was stored.
            failure.may_be_billed |= failure.status is not None and (failure.status >= 500 or failure.status == 408)
            raise
        return _decoded(response, Batch)

    async def get(self, batch_id: str) -> Batch | None:
        try:
            return await self._get(f"{_PATH}/{batch_id}", Batch)
        except CallFailed as failure:
            if failure.status == 404:
                return None
            raise

    async def page(self, after: str | None, limit: int) -> tuple[list[Batch], bool]:
        try:
            page = await self._get(_PATH, _Page, limit=limit, **({"after_id": after} if after else {}))
        except CallFailed as failure:
            if failure.status == 404:
                raise CallFailed(
                    "api", "This address has no Batches API. Run without --batch.", Next.FIX_SETUP
                ) from None
            raise
        return page.data, page.has_more

    async def cancel(self, batch_id: str) -> None:
        try:
            with self._failures():
                await self._client.post(f"{_PATH}/{batch_id}/cancel", cast_to=httpx2.Response)
        except CallFailed as failure:
            if failure.status not in (400, 409):  # Either says that it has ended meanwhile.
                raise

    async def results(self, batch: Batch) -> AsyncIterator[Line]:
        with self._failures():
            async with self._client.messages.batches.with_streaming_response.results(batch.id) as response:
                pieces: list[bytes] = []
                async for chunk in response.iter_bytes():
                    *ended, rest = chunk.split(b"\n")  # Only this byte ends a line: U+2028 may stand in a reply.
                    for end in ended:
                        if (line := b"".join([*pieces, end])).strip():
                            yield self._line(line)
                        pieces.clear()
                    pieces.append(rest)
                if (line := b"".join(pieces)).strip():
                    yield self._line(line)

    def _line(self, data: bytes) -> Line:
        custom_id = None
        ending: Ending = "unreadable"
        try:
            custom_id = (line := msgspec.json.decode(data, type=_Line)).custom_id
            result = msgspec.json.decode(line.result, type=_Result)
            if result.type == "succeeded":
                message = read_message(bytes(result.message))
                ending = "succeeded"
                return Line(custom_id, "succeeded", reply_of([message], self._shared, self._prices, None, batched=True))
            return Line(custom_id, *_failure(result))
        except CallFailed as failure:
            return Line(custom_id, ending, failure)
        except (ValueError, LookupError, TypeError, RecursionError):
            return Line(custom_id, "unreadable", CallFailed("parser", "its result cannot be read", Next.RETRY))

    async def _get(self, path: str, kind: type[T], **params: Any) -> T:
        with self._failures():
            response = await self._client.get(path, cast_to=httpx2.Response, options={"params": params})
        return _decoded(response, kind)


def _failure(result: _Result) -> tuple[Ending, CallFailed]:
    if result.type == "errored":
        error = result.error["error"]
        text = f"{error['type']}: {str(error.get('message'))[:500]}"
        return "errored", http_failure(status_of(error["type"]), text, {})
    endings: dict[str, tuple[Ending, CallFailed]] = {
        "expired": ("expired", CallFailed("expired", "the batch expired before it was tried", Next.RETRY)),
        "canceled": ("canceled", CallFailed("canceled", "the batch was cancelled before it was tried", Next.GIVE_UP)),
    }
    endings[result.type][1].may_be_billed = False
    return endings[result.type]


def _decoded(response: httpx2.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except ValueError:
        raise CallFailed(
            "parser", f"the Batches API's answer cannot be read: {response.text[:200]}", Next.RETRY
        ) from None
