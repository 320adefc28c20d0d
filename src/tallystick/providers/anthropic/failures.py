"""Turns each error of the SDK or the API into a `CallFailed`, which says whether to retry, slow down or stop."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import anthropic
import httpx2

from tallystick.errors import TallystickError, describe
from tallystick.evals.candidates.calls import CallFailed, Next, http_failure, unsent
from tallystick.providers.anthropic.clients import CREDENTIALS
from tallystick.providers.chat_model import NAMED_KEY_FIX, explained

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    # Bedrock's own names, inside a stream.
    "validationException": 400,
    "throttlingException": 429,
}
_ACCOUNT_IS_STOPPED = ("contract_spend_limit_reached", "organization_on_hold")
_OWN_SPEND_LIMIT = re.compile(r"reached your specified (workspace )?API usage limits")
"""A limit that the customer has set comes as a plain 400."""


def status_of(error_type: str | None) -> int:
    """The HTTP status that an error would have had on its own, for one inside a stream or a batch's results."""
    return _STATUSES.get(str(error_type), 500)


@contextmanager
def as_call_failures(model: str, provider: str, *, has_named_key: bool) -> Iterator[None]:
    fix = NAMED_KEY_FIX if has_named_key else CREDENTIALS[provider]
    try:
        yield
    except anthropic.APIStatusError as error:
        raise _status_failure(error, model, provider, fix) from None
    except anthropic.APITimeoutError as error:
        raise CallFailed("timeout", describe(error), Next.RETRY) from None
    except (anthropic.APIError, httpx2.HTTPError) as error:
        raise CallFailed("api", describe(error), Next.RETRY) from None
    except (CallFailed, TallystickError):
        raise
    except Exception as error:  # noqa: BLE001 - missing credentials come as TypeError, RuntimeError and more
        cause = "no key was found" if "resolve authentication" in str(error) else describe(error)
        raise unsent(cause, fix) from None


def _status_failure(error: anthropic.APIStatusError, model: str, provider: str, fix: str) -> CallFailed:
    status = error.status_code
    said = error.api_message if isinstance(error.api_message, str) else error.message
    text = f"HTTP {status} {error.type or ''}".strip() + f": {said[:500].encode(errors='replace').decode()}"
    if status == 200:  # An error event in the middle of a stream, whose start may be billed.
        return CallFailed("api", text, http_failure(status_of(error.type), text, {}, error.error_code).then)
    # Bedrock answers an unknown model with 400.
    if status == 400 and provider == "bedrock" and re.search("model identifier|inference profile", said):
        status = 404
    text = explained(status, text, model, fix)
    failure = http_failure(status, text, error.response.headers, error.error_code)
    if error.error_code in _ACCOUNT_IS_STOPPED or _OWN_SPEND_LIMIT.search(said):
        failure.then = Next.STOP
    return failure
