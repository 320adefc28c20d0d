"""Tells whether an error proves that a client library never connected, and so sent nothing.

The error's type is not enough. A client that has followed a redirect, or retried after a lost response, raises the same
error although its first request was served. So each client has a test of its own, on the frames of the traceback. The
tests ask for proof: with a client that is unknown, or a version whose insides differ, the answer is no.
"""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

Frames = Sequence[FrameType]

_TRANSPORTS = frozenset(
    {"socket", "ssl", "http", "asyncio", "contextlib", "anyio", "urllib3", "httpcore", "httpcore2", "aiohappyeyeballs"}
)
"""What a client may call on its way. Any other code, such as a hook or a retrying transport, may have done anything."""


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def never_connected(error: BaseException, frames: Frames) -> bool:
    """`frames` are those of the traceback from the client's first on."""
    client = package_of(frames[0])
    if client not in CLIENTS or not all(package_of(frame) in (client, *_TRANSPORTS) for frame in frames):
        return False
    return CLIENTS[client](error, frames)


def _named(frames: Frames, *names: str) -> list[FrameType]:
    return [frame for frame in frames if frame.f_code.co_qualname in names]


def is_a(value: object, module: str, *names: str) -> bool:
    """The module is never imported here: an error of its class means that the program has it."""
    kinds = tuple(getattr(sys.modules.get(module), name, ()) for name in names)
    return isinstance(value, kinds)


def _while_connecting(_: BaseException, frames: Frames) -> bool:
    """For the standard library's clients, which connect before they send, and retry nothing."""
    return any(package_of(frame) == "socket" for frame in _named(frames, "create_connection"))


def _smtplib(error: BaseException, frames: Frames) -> bool:
    """Also a server that greets with a refusal, or with no greeting at all."""
    return isinstance(error, OSError) and bool(_named(frames, "SMTP.connect"))


def _asyncio(error: BaseException, frames: Frames) -> bool:
    return isinstance(error, OSError) and frames[0].f_code.co_qualname == "open_connection"


def _urllib(error: BaseException, frames: Frames) -> bool:
    """A redirect, or an answer to a challenge, opens a second request inside the first."""
    if len(_named(frames, "OpenerDirector.open")) != 1:
        return False
    return isinstance(getattr(error, "reason", None), ConnectionRefusedError | socket.gaierror)


def _requests(error: BaseException, frames: Frames) -> bool:
    sends = _named(frames, "HTTPAdapter.send")
    if len(sends) != 1 or len(_named(frames, "Session.send")) != 1 or _named(frames, "dispatch_hook"):
        return False
    if sends[0].f_locals["self"].max_retries.total != 0:
        return False
    reason = getattr(next(iter(error.args), None), "reason", None)
    return is_a(reason, "urllib3.exceptions", "NewConnectionError", "ConnectTimeoutError")


def _httpx(error: BaseException, frames: Frames) -> bool:
    following = _named(frames, "Client._send_handling_redirects", "AsyncClient._send_handling_redirects")
    is_first = [_local(frame, "history") for frame in following] == [[]]
    if not is_first or _local(following[0], "self").event_hooks["request"]:  # A hook has run, and left no frame.
        return False
    return is_a(error, package_of(frames[0]), "ConnectError", "ConnectTimeout")


def _aiohttp(error: BaseException, frames: Frames) -> bool:
    """It silently sends a request again after a lost response, unless the method is one of these two."""
    requests = _named(frames, "ClientSession._request")
    if len(requests) != 1 or _local(requests[0], "method") not in ("POST", "PATCH"):
        return False
    is_first = _local(requests[0], "history") == []
    return is_first and is_a(error, "aiohttp", "ClientConnectorError", "ConnectionTimeoutError")


def _psycopg(error: BaseException, frames: Frames) -> bool:
    is_connecting = frames[0].f_code.co_qualname in ("Connection.connect", "AsyncConnection.connect")
    return is_connecting and is_a(error, "psycopg", "OperationalError")


def _local(frame: FrameType, name: str) -> Any:
    return frame.f_locals.get(name)


CLIENTS: dict[str, Callable[[BaseException, Frames], bool]] = {
    "socket": _while_connecting,
    "http": _while_connecting,
    "ftplib": _while_connecting,
    "smtplib": _smtplib,
    "asyncio": _asyncio,
    "urllib": _urllib,
    "requests": _requests,
    "httpx": _httpx,
    "httpx2": _httpx,
    "aiohttp": _aiohttp,
    "psycopg": _psycopg,
}
"""By the name of the package."""
