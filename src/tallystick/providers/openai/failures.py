"""Turns each error of the SDK or the server into a `CallFailed` that means what it would mean from Claude."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
import httpx2
import openai

from tallystick.evals.candidates.calls import CallFailed, Next, http_failure, unsent
from tallystick.providers.chat_model import explained
from tallystick.providers.connections import connection_failure

_OUT_OF_MONEY = {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "account_deactivated"}
"""These come as 429 or 400, and no wait helps."""
_NO_SUCH_MODEL = re.compile(r"\bmodel [`'\"][^`'\"]+[`'\"] (does not exist|not found)|DeploymentNotFound", re.I)
"""As vLLM, Ollama and Azure say what OpenAI calls `model_not_found`."""
_STATUSES = {"invalid_request_error": 400, "rate_limit_exceeded": 429, "rate_limit_error": 429}
_SHORTEST_KEY = 8
"""A shorter one is a placeholder, such as "x", which also occurs in ordinary words."""


@contextmanager
def as_call_failures(model: str, key: str, credentials: str) -> Iterator[None]:
    """`credentials` says how to mend them. `key` is kept out of the failure, since a server may quote it."""

    def without_key(text: str) -> str:
        return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text

    try:
        yield
    except CallFailed as failure:
        raise CallFailed(failure.error.kind, without_key(str(failure)), failure.then) from None
    except (openai.APIConnectionError, httpx2.HTTPError) as error:
        raise connection_failure(_cause_of(error), "server") from None
    except openai.APIError as error:
        raise _servers_failure(error, without_key(_words(error)), model, credentials) from None
    except Exception as error:  # noqa: BLE001 - a key or a header that cannot be sent raises whatever it leads to
        raise unsent(type(error).__name__, credentials) from None


def _cause_of(error: BaseException) -> BaseException:
    """The SDK calls a refused or broken connection a timeout. Its cause says which it was."""
    cause = error
    while cause.__cause__ is not None and not isinstance(cause, aiohttp.ClientError):
        cause = cause.__cause__
    return cause


def _words(error: openai.APIError) -> str:
    said = error.body.get("message") if isinstance(error.body, dict) else None
    return (said if isinstance(said, str) else error.message).encode(errors="replace").decode()


def _servers_failure(error: openai.APIError, said: str, model: str, credentials: str) -> CallFailed:
    names = [str(each) for each in (error.code, error.type) if each]
    name = next((each for each in names if not each.isdecimal()), "")
    if isinstance(error, openai.APIStatusError):
        status = error.status_code
        text = f"HTTP {status} {name}".strip() + f": {said[:500]}"
        code = error.code
        if code == "model_not_found" or (status in (400, 404) and _NO_SUCH_MODEL.search(f"{code} {said}")):
            status = 404
            code = "model_not_found"
        failure = http_failure(status, explained(status, text, model, credentials), error.response.headers, code)
    else:  # An error in the middle of a stream, whose start may be billed.
        statuses = (int(each) if each.isdecimal() else _STATUSES.get(each) for each in names)
        status = next(filter(None, statuses), 500)
        text = f"the stream ended with the error {name}".strip() + f": {said[:500]}"
        failure = CallFailed("api", text, http_failure(status, text, {}, error.code).then)
    if _OUT_OF_MONEY.intersection(names):
        failure.then = Next.STOP
    return failure
