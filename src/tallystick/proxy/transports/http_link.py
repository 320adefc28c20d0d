"""A server that is reached by streamable HTTP. Its credentials go to its own URL alone.

A call is sent a second time only if the server turned its token away with a 401, and so did not begin it.
"""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from tallystick.config.variables import expanded
from tallystick.errors import SetupError
from tallystick.outbound import web_proxy_for
from tallystick.proxy.address import Address
from tallystick.proxy.background import BackgroundTasks
from tallystick.proxy.oauth import NoAccessToken, SignIn
from tallystick.proxy.protocol import authorization, frames, headers
from tallystick.proxy.protocol.frames import Frame, Id, Json, Lines
from tallystick.proxy.transports.link import Link, Lost

CONNECT_SECONDS, DRAIN_SECONDS = 15.0, 1.0
MOST_FAILED_RECONNECTIONS = 2
_STREAM = "text/event-stream"
_BROKEN = (aiohttp.ClientError, OSError, NoAccessToken)
_FAULTS = (*_BROKEN, OverflowError, ValueError)


@dataclass
class _Position:
    """How far a stream of events has been read."""

    last: str | None = None
    """The id of the last whole event."""
    pause: float = 1.0
    """How many seconds the server wants between two connections."""
    failures: int = 0
    """Attempts in a row to open it again."""
    is_refused: bool = False


class HttpLink(Link):
    def __init__(self, address: Address, sign_in: SignIn) -> None:
        super().__init__()
        self._sign_in = sign_in
        self._address, self._url = address, address.url or ""
        self._session: dict[str, str] = {}
        self._handshake: Frame | None = None
        self._renewing = asyncio.Lock()
        self._tasks = BackgroundTasks()
        self._posts: dict[Id, asyncio.Task[None]] = {}
        self._last_notice: asyncio.Task[None] | None = None

    async def open(self) -> None:
        own = {name: expanded(value) for name, value in self._address.headers.items()}
        for name, value in own.items():
            if not (name + value).isprintable():
                raise SetupError(f"The server's header {name!r} holds a line break or the like. Remove it.")
        self._client = aiohttp.ClientSession(
            headers=own,
            proxy=web_proxy_for(self._url),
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

    def _withdraw(self, notice: Frame) -> None:
        """In 2026-07-28, which has no handshake, closing the request's response is the notice."""
        if post := self._posts.pop(notice.params["requestId"], None):
            post.cancel()
        if self._handshake:
            self.tell(notice)

    def _transmit(self, frame: Frame, schema: Json | None) -> None:
        post = self._tasks.start(self._deliver(frame, schema, self._last_notice))
        if frame.is_request:
            self._posts[frame.id] = post
        elif frame.method:
            self._last_notice = post

    async def _deliver(self, frame: Frame, schema: Json | None, after: asyncio.Task[None] | None) -> None:
        if after and not after.done():
            await asyncio.wait([after])  # Nothing may overtake notifications/initialized.
        reply: Frame | None
        try:
            session = {} if frames.VERSION in frame.meta else self._session
            reply = await self._post(frame, schema)
            if reply and reply.status == 404 and headers.SESSION in session:
                # A 404 should mean that the session is over and nothing ran. A tool call is not staked on that.
                if await self._renew(session) and frame.is_request and frame.method != frames.CALL:
                    reply = await self._post(frame, schema)
                else:
                    reply = Lost(frame.id, "the server has ended the session", was_sent=True)
        except NoAccessToken as error:
            reply = Lost(frame.id, f"{authorization.NOT_AUTHORIZED}: {error}", was_sent=False)
        except _FAULTS as error:
            # Its text is left out, since it can hold the URL.
            was_sent = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            reply = Lost(frame.id, f"the connection to the server failed ({type(error).__name__})", was_sent=was_sent)
        if frame.is_request:
            self._posts.pop(frame.id, None)
            self._receive(reply or Lost(frame.id, "the server ended its response early", was_sent=True))

    async def _post(self, frame: Frame, schema: Json | None = None) -> Frame | None:
        is_stateless = frames.VERSION in frame.meta
        is_handshake = frame.method == frames.INITIALIZE and not is_stateless
        sent = {"content-type": "application/json", "accept": f"application/json, {_STREAM}"}
        if not is_handshake:
            sent |= headers.mirrored(frame, schema) if is_stateless else self._session
        reply, position = None, _Position()
        response = await self._send("POST", sent, frame.raw)
        try:
            if response.status in authorization.STATUSES:
                return self._turned_away(frame, response)
            if response.status >= 300:
                return await _refusal(frame, response, self._sign_in)
            if not frame.is_request:
                if frame.method == frames.INITIALIZED:
                    self._tasks.start(self._listen(self._session))
                return None
            with suppress(*_BROKEN):
                reply = await self._reply_in(response, frame.id, position)
        finally:
            if reply and not response.content.is_eof():
                self._tasks.start(_drain(response))
            else:
                response.release()
        session = {headers.SESSION: response.headers[headers.SESSION]} if headers.SESSION in response.headers else {}
        while reply is None and position.last and not is_stateless and position.failures < MOST_FAILED_RECONNECTIONS:
            await asyncio.sleep(position.pause)
            # The server has the request by now, so a failure to connect must not pass for one that sent nothing.
            with suppress(*_BROKEN):
                reply = await self._read_on(sent | session, frame.id, position)
        if is_handshake and reply and isinstance(version := reply.result.get("protocolVersion"), str):
            self._handshake, self._session = frame, session | {headers.VERSION: version}
        return reply

    async def _read_on(self, sent: dict[str, str], request_id: Id | None, position: _Position) -> Frame | None:
        """Opens a stream from where it stopped. That asks for nothing to be done again."""
        sent = sent | {"accept": _STREAM} | ({"last-event-id": position.last} if position.last else {})
        position.failures += 1
        async with await self._send("GET", sent) as response:
            if response.status == 200 and response.content_type == _STREAM:
                position.failures = 0
                return await self._reply_in(response, request_id, position)
            if response.status < 500 and response.status not in (409, 429):
                # A server that has forgotten the event may still open a new stream.
                position.is_refused, position.last = position.last is None, None
            return None

    async def _listen(self, session: dict[str, str]) -> None:
        """For as long as the session lasts, since whatever is in between may close a stream that is idle."""
        position = _Position()
        while session is self._session and not position.is_refused:
            with suppress(*_FAULTS):
                await self._read_on(session, None, position)
            await asyncio.sleep(max(position.pause, min(position.failures, 30)))

    async def _renew(self, expired: dict[str, str]) -> bool:
        async with self._renewing:
            if self._session is expired and self._handshake:
                with suppress(*_FAULTS):  # A failure here says nothing of the request that met the 404.
                    await self._post(self._handshake)
                    await self._post(frames.notification(frames.INITIALIZED, {}))
                    self._receive(frames.notification(frames.LIST_CHANGED, {}))
        if self._session[headers.VERSION] != expired[headers.VERSION]:
            self._end("the server now speaks another revision of the protocol")
        return self._session is not expired

    async def _reply_in(self, response: aiohttp.ClientResponse, wanted: Id | None, position: _Position) -> Frame | None:
        async for data in _events(response, position) if response.content_type == _STREAM else _whole(response):
            if frame := frames.from_server(self._sign_in.masked(data), response.status):
                if wanted is not None and frame.method is None and frame.id == wanted:
                    return frame
                self._receive(frame, wanted)
        return None

    async def _send(self, method: str, sent: dict[str, str], body: bytes | None = None) -> aiohttp.ClientResponse:
        """Raises `NoAccessToken` only where the server has not taken this request."""
        token = await self._sign_in.token()
        response = await self._request(method, sent, body, token)
        if token is None or response.status != 401:
            return response
        response.release()
        return await self._request(method, sent, body, await self._sign_in.token(rejected=token))

    def _turned_away(self, request: Frame, response: aiohttp.ClientResponse) -> Lost:
        """The body is about the proxy's own credentials, so the client does not see it."""
        if response.status == 407:
            advice = "Check the credentials in HTTPS_PROXY or HTTP_PROXY"
        else:
            advice = self._sign_in.advice(response.status, ", ".join(response.headers.getall("www-authenticate", ())))
        why = f"{authorization.NOT_AUTHORIZED}: the server gave HTTP {response.status}. {advice}"
        return Lost(request.id, why, was_sent=False)

    async def _request(
        self, method: str, sent: dict[str, str], body: bytes | None, token: str | None
    ) -> aiohttp.ClientResponse:
        if token is not None:
            sent = sent | {"authorization": f"Bearer {token}"}
        payload = io.BytesIO(body) if body and len(body) > 2**20 else body  # aiohttp warns of large bytes.
        return await self._client.request(method, self._url, headers=sent, data=payload, allow_redirects=False)


async def _refusal(request: Frame, response: aiohttp.ClientResponse, sign_in: SignIn) -> Frame:
    """For any other HTTP error. It may come from a gateway, or after the tool has run, so it is a lost reply.

    The client still sees the JSON-RPC error in its body.
    """
    status, found = response.status, None
    async for data in _whole(response):
        found = frames.from_server(sign_in.masked(data), status)
    error = found.error if found else None
    if found and error and status in (400, 404) and frames.VERSION in request.meta:
        return found.edited(["id"], request.id)  # 2026-07-28 gives some of its own replies these statuses.
    lost = Lost(request.id, f"the server gave HTTP {status}", was_sent=True, error=error)
    lost.status = status if error or status in (400, 404) else None
    return lost


async def _drain(response: aiohttp.ClientResponse) -> None:
    """A stream ends just after its reply. Closed any sooner, its connection could not be used again."""
    with suppress(*_BROKEN):
        async with response, asyncio.timeout(DRAIN_SECONDS):
            await response.content.wait_eof()


async def _whole(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    chunks = []
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if response.content.total_bytes > frames.LARGEST:
            raise OverflowError
    yield b"".join(chunks)


async def _events(response: aiohttp.ClientResponse, position: _Position) -> AsyncIterator[bytes]:
    """The data of each server-sent event."""
    lines, event_id, size = Lines(), position.last, 0
    data: list[memoryview] = []
    async for chunk in response.content.iter_any():
        for line in lines.feed(chunk):
            if line.startswith(b"data:"):
                data.append(memoryview(line)[6 if line.startswith(b"data: ") else 5 :])
                size += len(line)
            elif line.startswith(b"id:"):
                event_id = line[3:].strip().decode()
            elif line.startswith(b"retry:") and line[6:].strip().isdigit():
                position.pause = int(line[6:]) / 1000
            elif line in (b"", b"\r"):
                position.last = event_id  # Only now: an event that is cut short must be asked for again.
                if data:
                    yield b"\n".join(data)
                    data, size = [], 0
        if size > frames.LARGEST:
            raise OverflowError
