"""Runs the server until it is stopped. Tokens never cross a network in the clear."""

from __future__ import annotations

import gc
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from tallystick.console.app import create_app
from tallystick.console.auth.oidc import Provider
from tallystick.errors import InputError
from tallystick.guard.guard import BaseGuard
from tallystick.integrations.claude_code.forwarding import private_url
from tallystick.integrations.claude_code.resident.connection import LOOPBACK
from tallystick.proxy.serving import KEEP_ALIVE_SECONDS


@dataclass(frozen=True)
class Listening:
    host: str
    port: int
    url: str | None = None
    """Where people reach it, if that is not loopback."""
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise InputError("--tls-cert and --tls-key go together. Give both.")
        is_secure = self.url is not None and private_url(self.url).startswith("https://")
        if self.host not in LOOPBACK and not is_secure:
            raise InputError("Beyond loopback, give --url https://HOST, with --tls-cert or a proxy that ends TLS.")


def serve(
    guard: BaseGuard,
    where: Listening,
    announce: Callable[[str], None],
    provider: Provider | None = None,
) -> None:
    """`announce` is given the URL once the port is open."""
    host, is_ipv6 = where.host, ":" in where.host
    try:
        listener = socket.create_server((host, where.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{where.port} ({error.strerror}). Choose another --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme, name = "https" if where.key else "http", f"[{host}]" if is_ipv6 else host
        url = (where.url or f"{scheme}://{name}:{listener.getsockname()[1]}").rstrip("/")
        # With no access log, since a one-time link's address is a secret.
        config = uvicorn.Config(
            create_app(guard, url, provider),
            log_level="warning",
            access_log=False,
            server_header=False,
            lifespan="on",
            ws="none",
            timeout_graceful_shutdown=5,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ssl_certfile=where.certificate,
            ssl_keyfile=where.key,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise InputError(_why_unusable(where.key, error)) from None
        gc.freeze()  # Otherwise a page sometimes waits while the garbage collector walks every imported module.
        announce(url)
        uvicorn.Server(config).run([listener])


def _why_unusable(key: Path | None, error: OSError) -> str:
    with suppress(OSError):
        if key and b"ENCRYPTED" in key.read_bytes():
            return f"{key} has a passphrase. Type it at a terminal, or remove it: openssl pkey -in {key} -out NEW.pem"
    return f"The certificate or its key cannot be used ({error}). Give two PEM files: a chain, and its own key."
