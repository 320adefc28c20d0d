"""The connection to a server, through `HTTPS_PROXY` if that is set. It is kept, to spare later calls the handshake."""

from __future__ import annotations

import http.client
import select
from base64 import b64encode
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

from tallystick.errors import SetupError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_kept: dict[str, http.client.HTTPConnection] = {}


def post(
    server: str, path: str, data: bytes, headers: dict[str, str], timeout: float
) -> tuple[http.client.HTTPResponse, bytes]:
    """The response and its body. Raises `SetupError` if there is none."""
    if server not in _kept:
        _kept[server] = _new_connection(urlsplit(server), timeout)
    connection = _kept[server]
    # Between requests, there is something to read only once the other side has hung up.
    if connection.sock and select.select([connection.sock], [], [], 0)[0]:
        connection.close()
    try:
        connection.request("POST", path, data, headers)
        response = connection.getresponse()
        return response, response.read()
    except (OSError, http.client.HTTPException, ValueError) as error:
        connection.close()
        kind = type(error).__name__  # No more, since a malformed header's error would quote the token.
    if proxy := proxy_for(urlsplit(server)):
        raise SetupError(
            f"{server} cannot be reached through the proxy at {proxy.hostname} ({kind}). "
            "Check that both run, and the user and password in HTTPS_PROXY."
        )
    raise SetupError(f"{server} cannot be reached ({kind}). Check that it runs.")


def _new_connection(server: SplitResult, timeout: float) -> http.client.HTTPConnection:
    if server.scheme == "http":
        return http.client.HTTPConnection(server.netloc, timeout=timeout)
    proxy = proxy_for(server)
    if proxy is None:
        return http.client.HTTPSConnection(server.netloc, timeout=timeout)
    headers = {}
    if proxy.username is not None:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    # The proxy only carries bytes: the certificate is checked against the server's name, and the token is encrypted.
    connection = http.client.HTTPSConnection(str(proxy.hostname), proxy.port or 80, timeout=timeout)
    connection.set_tunnel(server.netloc, headers=headers)
    return connection


def proxy_for(server: SplitResult) -> SplitResult | None:
    """None for this machine, and for what `NO_PROXY` names. Raises `SetupError` for a proxy that cannot be used."""
    if server.hostname in LOOPBACK:
        return None
    import urllib.request

    address = urllib.request.getproxies().get("https")
    if not address or urllib.request.proxy_bypass(server.netloc):
        return None
    with suppress(ValueError):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    # The address is not quoted, since it may hold a password.
    raise SetupError(
        f"HTTPS_PROXY must be http://[USER:PASSWORD@]HOST[:PORT]. Correct it, or add {server.hostname} to NO_PROXY."
    )
