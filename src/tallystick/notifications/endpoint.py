"""One attempt to post one message, signed by the Standard Webhooks scheme. No error quotes an address or a secret."""

from __future__ import annotations

import base64
import hmac
import os
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from tallystick.config.channels import URL_RULE, Channel, is_safe_url
from tallystick.errors import SetupError

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_SECONDS = 15.0
_LEAST_KEY_BYTES = 24


class Failure(NamedTuple):
    error: str
    retry_after: float = 0


@dataclass(frozen=True)
class Endpoint:
    channel: Channel
    url: str = field(repr=False)
    keys: list[bytes] = field(repr=False)
    """Several while a secret is being replaced."""

    @classmethod
    def of(cls, channel: Channel) -> Self:
        """Raises `SetupError` where this process's environment lacks what the channel names."""
        if unset := channel.unset_variables():
            raise SetupError(f"{' and '.join(unset)} must be set where notifications are sent from.")
        url = channel.url or os.environ[channel.url_env or ""].strip()
        if not is_safe_url(url):
            raise SetupError(f"The address in {channel.url_env} cannot be used. {URL_RULE}")
        return cls(channel, url, _keys(channel.secret_env) if channel.secret_env else [])

    async def post(self, session: aiohttp.ClientSession, message_id: str, body: bytes) -> Failure | None:
        import aiohttp

        headers = {"content-type": "application/json", **self._signature(message_id, body)}
        limit = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        try:
            async with session.post(self.url, data=body, headers=headers, timeout=limit, allow_redirects=False) as got:
                if 200 <= got.status < 300:
                    return None
                wait = got.headers.get("retry-after", "")
                return Failure(f"HTTP {got.status}", float(wait) if wait.isdecimal() else 0)
        except TimeoutError:
            return Failure(f"no answer within {TIMEOUT_SECONDS:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Failure(f"no answer: {type(error).__name__}")

    def _signature(self, message_id: str, body: bytes) -> dict[str, str]:
        if not self.keys:
            return {}
        now = str(int(time.time()))
        signed = f"{message_id}.{now}.".encode() + body
        marks = (f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in self.keys)
        return {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": " ".join(marks)}


def _keys(variable: str) -> list[bytes]:
    try:
        keys = [base64.b64decode(each.removeprefix("whsec_"), validate=True) for each in os.environ[variable].split()]
    except ValueError:
        keys = [b""]
    if min(map(len, keys)) < _LEAST_KEY_BYTES:
        raise SetupError(
            f"{variable} is not a webhook secret of at least {_LEAST_KEY_BYTES} bytes in base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys
