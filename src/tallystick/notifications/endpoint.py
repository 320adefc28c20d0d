"""One attempt to post one message, signed by the Standard Webhooks scheme. No error quotes an address or a secret."""

from __future__ import annotations

import base64
import hmac
import time
from typing import TYPE_CHECKING, NamedTuple

from tallystick.config.channels import Channel
from tallystick.outbound import web_proxy_for

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_SECONDS = 15.0


class DeliveryFailure(NamedTuple):
    error: str
    retry_after: float = 0


async def post(
    session: aiohttp.ClientSession, channel: Channel, message_id: str, body: bytes
) -> DeliveryFailure | None:
    """To a channel that has no obstacle."""
    import aiohttp

    headers = {"content-type": "application/json", **_signature(channel, message_id, body)}
    url, limit = channel.address(), aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    try:
        async with session.post(
            url, data=body, headers=headers, timeout=limit, allow_redirects=False, proxy=web_proxy_for(url)
        ) as got:
            if 200 <= got.status < 300:
                return None
            wait = got.headers.get("retry-after", "")
            return DeliveryFailure(f"HTTP {got.status}", float(wait) if wait.isdecimal() else 0)
    except TimeoutError:
        return DeliveryFailure(f"no answer within {TIMEOUT_SECONDS:g} s")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return DeliveryFailure(f"no answer: {type(error).__name__}")


def _signature(channel: Channel, message_id: str, body: bytes) -> dict[str, str]:
    if not (keys := channel.signing_keys()):
        return {}
    now = str(int(time.time()))
    signed = f"{message_id}.{now}.".encode() + body
    marks = (f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)
    return {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": " ".join(marks)}
