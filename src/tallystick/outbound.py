"""Which web proxy a request goes through, read from the environment as curl and urllib read it."""

from __future__ import annotations

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def web_proxy_for(url: str) -> str | None:
    """None to connect directly. A proxy cannot reach this machine's loopback, and need not see what is sent there."""
    parts = urlsplit(url)
    if is_loopback(url) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    address = getproxies().get(parts.scheme)
    return f"http://{address}" if address and "://" not in address else address
