"""A server that is reached by streamable HTTP. Its credentials go to its own URL alone, and no call is sent twice."""

from __future__ import annotations

import asyncio
import io
import urllib.request
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from tallystick.config.variables import expanded
from tallystick.proxy import frames, headers
from tallystick.proxy.address import Address
from tallystick.proxy.frames import Frame, Id, Json, Lines
from tallystick.proxy.link import Link, Lost

CONNECT_SECONDS, REOPEN_SECONDS = 15.0, 1.0
_STREAM = "text/event-stream"
_FAULTS = (aiohttp.ClientError, OSError, OverflowError, ValueError)


@dataclass
class _Position:
    """How far a stream of events has been read."""

    last: str | None = None
    pause: float = 1.0
    is_refused: bool = False


class HttpLink(Link):
    def __init__(self, address: Address) -> None:
        super().__init__()
        self._address, self._url = address, address.url or ""
        self._session: dict[str, str] = {}
        self._handshake: Frame | None = None
        self._renewing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._posts: dict[Id, asyncio.Task[None]] = {}
        self._last_notice: asyncio.Task[None] | None = None

    async def open(self) -> None:
        parts = urlsplit(self._url)
        is_direct = parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc)
        self._client = aiohttp.ClientSession(
            headers={name: expanded(value) for name, value in self._address.headers.items()},
            proxy=None if is_direct else urllib.request.getproxies().get(parts.scheme),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            # Shorter than servers keep theirs. A write on a connection that is being closed has an unknown outcome.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        )

    async def close(self) -> None:
        self._end("the proxy is stopping")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if headers.SESSION in self._session:
            with suppress(*_FAULTS):
                (await asyncio.wait_for(self._send("DELETE", self._session), 2)).release()
        await self._client.close()

    def cancel(self, notice: Frame) -> None:
        """Without a session, closing the request's stream is the notice."""
        request_id = notice.params["requestId"]
        if post := self._posts.pop(request_id, None):
            post.cancel()
        if self._handshake:
            super().cancel(notice)
        else:
            self._receive(Lost(request_id, "the call was cancelled", was_sent=True))

    def _transmit(self, frame: Frame, schema: Json | None) -> None:
        post = self._start(self._deliver(frame, schema, self._last_notice))
        if frame.is_request:
            self._posts[frame.id] = post
        elif frame.method:
            self._last_notice = post

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _deliver(self, frame: Frame, schema: Json | None, after: asyncio.Task[None] | None) -> None:
        if after and not after.done():
            await asyncio.wait([after])  # Nothing may overtake notifications/initialized.
        reply: Frame | None
        try:
            session = self._session
            reply = await self._post(frame, schema)
            # A 404 should mean that the session is over and nothing ran. A tool call is not staked on that.
            if reply and reply.status == 404 and headers.SESSION in session and await self._renew(session):
                if frame.is_request and frame.method != frames.CALL:
                    reply = await self._post(frame, schema)
                reply = reply and Frame(reply.body, reply.raw)
        except _FAULTS as error:
            # Its text is left out, since it can hold the URL.
            was_sent = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            reply = Lost(frame.id, f"the connection to the server failed ({type(error).__name__})", was_sent=was_sent)
        if frame.is_request:
            self._posts.pop(frame.id, None)
            self._receive(reply or Lost(frame.id, "the server ended its response early", was_sent=True))

    async def _post(self, frame: Frame, schema: Json | None = None) -> Frame | None:
        is_handshake = frame.method == "initialize" and frames.VERSION not in frame.meta
        sent = {"content-type": "application/json", "accept": f"application/json, {_STREAM}"}
        if not is_handshake:
            sent |= headers.mirrored(frame, schema) if frames.VERSION in frame.meta else self._session
        async with await self._send("POST", sent, frame.raw) as response:
            if response.status >= 300:
                return await _refusal(frame, response)
            if not frame.is_request:
                if frame.method == "notifications/initialized":
                    self._start(self._listen(self._session))
                return None
            position = _Position()
            reply = await self._reply_in(response, frame.id, position)
        session = {headers.SESSION: response.headers[headers.SESSION]} if headers.SESSION in response.headers else {}
        # The server has the request by now, so a failure to connect must not pass for one that sent nothing.
        with suppress(*_FAULTS):
            while reply is None and position.last:
                reply = await self._resume(sent | session, frame.id, position)
        if is_handshake and reply and isinstance(version := reply.result.get("protocolVersion"), str):
            self._handshake, self._session = frame, session | {headers.VERSION: version}
        return reply

    async def _resume(self, sent: dict[str, str], request_id: Id | None, position: _Position) -> Frame | None:
        """Reads on from where a stream was closed. That asks for nothing to be done again."""
        last, position.last = position.last, None
        await asyncio.sleep(position.pause if last else 0)
        sent = sent | {"accept": _STREAM} | ({"last-event-id": last} if last else {})
        async with await self._send("GET", sent) as response:
            position.is_refused = response.status < 500 and response.content_type != _STREAM
            return await self._reply_in(response, request_id, position) if response.status == 200 else None

    async def _listen(self, session: dict[str, str]) -> None:
        """For as long as the session lasts, since whatever is in between may close a stream that is idle."""
        position = _Position()
        while session is self._session and not position.is_refused:
            with suppress(*_FAULTS):
                await self._resume(session, None, position)
            if not position.last:
                await asyncio.sleep(REOPEN_SECONDS)

    async def _renew(self, expired: dict[str, str]) -> bool:
        async with self._renewing:
            if self._session is expired and self._handshake:
                with suppress(*_FAULTS):  # A failure here says nothing of the request that met the 404.
                    await self._post(self._handshake)
                    await self._post(frames.notification("notifications/initialized", {}))
                    self._receive(frames.notification("notifications/tools/list_changed", {}))
        if self._session[headers.VERSION] != expired[headers.VERSION]:
            self._end("the server now speaks another revision of the protocol")
        return self._session is not expired

    async def _reply_in(self, response: aiohttp.ClientResponse, wanted: Id | None, position: _Position) -> Frame | None:
        async for data in _events(response, position) if response.content_type == _STREAM else _whole(response):
            if frame := frames.from_server(data, response.status):
                if wanted is not None and frame.method is None and frame.id == wanted:
                    return frame
                self._receive(frame, wanted)
        return None

    async def _send(self, method: str, sent: dict[str, str], body: bytes | None = None) -> aiohttp.ClientResponse:
        payload = io.BytesIO(body) if body and len(body) > 2**20 else body  # aiohttp warns of large bytes.
        return await self._client.request(method, self._url, headers=sent, data=payload, allow_redirects=False)


async def _refusal(request: Frame, response: aiohttp.ClientResponse) -> Frame:
    """The server's JSON-RPC error if it gave one. What it says about its own credentials goes no further."""
    status = response.status
    if status not in (401, 403, 407):
        async for data in _whole(response):
            if (found := frames.from_server(data, status)) and found.error:
                return found.edited(["id"], request.id)
    advice = " Check the `headers` that the proxy sends it." if status in (401, 403) else ""
    refusal = frames.failure(request.id, frames.INTERNAL_ERROR, f"The server answered with HTTP {status}.{advice}")
    refusal.status = status if status in (400, 404) else None
    return refusal


async def _whole(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > frames.LARGEST:
            raise OverflowError
    yield bytes(body)


async def _events(response: aiohttp.ClientResponse, position: _Position) -> AsyncIterator[bytes]:
    lines, data = Lines(), bytearray()
    async for chunk in response.content.iter_any():
        for line in lines.feed(chunk):
            field, colon, value = line.removesuffix(b"\r").partition(b":")
            if field == b"data":
                data += value.removeprefix(b" ") + b"\n"
            elif field == b"id":
                position.last = value.strip().decode()
            elif field == b"retry" and value.strip().isdigit():
                position.pause = int(value) / 1000
            elif not field and not colon and data:
                yield bytes(data[:-1])
                data.clear()
        if len(data) > frames.LARGEST:
            raise OverflowError
