"""Serves streamable HTTP as a plain ASGI application. Nothing passes without a token that names a principal.

No header of a client's is passed on, and none of the server's is passed back.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from tallystick.errors import TallystickError
from tallystick.proxy.protocol import authorization, frames, headers
from tallystick.proxy.protocol.frames import BadFrame, Frame
from tallystick.proxy.tokens import Holder, Tokens
from tallystick.proxy.tools.calls import ServerCalls
from tallystick.proxy.transports import issuer
from tallystick.proxy.transports.asgi import HttpRequest, Receive, Refused, Scope, Send
from tallystick.proxy.transports.link import report
from tallystick.proxy.transports.sessions import ClientSession, Events, SharedSession, Stream
from tallystick.proxy.upstream import Upstream

MOST_SESSIONS = 16
"""For each principal. With a server on stdio, each is a process."""
IDLE_SECONDS, KEEP_ALIVE_SECONDS = 1800.0, 15.0
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_STATUS = {
    frames.METHOD_NOT_FOUND: 404,
    frames.HEADER_MISMATCH: 400,
    frames.MISSING_CAPABILITY: 400,
    frames.UNSUPPORTED_VERSION: 400,
}


class ProxyApp:
    """The MCP proxy for one server, as a plain ASGI application that answers at every path.

    An application that mounts it must await `close()` when it stops. Every request needs a bearer token,
    except those by which an OAuth client finds out how to send one.

    Args:
        upstream: The server behind the proxy.
        hosts: The `Host` headers to allow besides loopback.
        origins: The `Origin` headers to allow besides the proxy's own.
        holder_of: A function that says who holds a token, or None for a bad one. By default the tokens are those of
            `tallystick servers token`.
        owns_loop: Nothing else runs on the event loop, which may then wait for the disk.

    Example:
        from tallystick.proxy.app import ProxyApp
        from tallystick.proxy.upstream import Upstream

        app = ProxyApp(Upstream.find(guard.registry, "bank"), hosts=["mcp.example.com"])
    """

    def __init__(
        self,
        upstream: Upstream,
        *,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
        holder_of: Callable[[str], Holder | None] | None = None,
        owns_loop: bool = False,
    ) -> None:
        self._upstream, self._calls = upstream, ServerCalls(upstream, owns_loop=owns_loop)
        self._holder_of = holder_of or Tokens(upstream.registry, upstream.name).holder_of
        self._hosts = {host.lower() for host in (*_LOOPBACK, *hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._sessions: dict[str | Holder, ClientSession] = {}
        self._opening = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.close()
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] == "http":
            request = HttpRequest(scope, receive, send)
            try:
                self._check_address(request)
                if request.method == "GET" and request.path.startswith(authorization.METADATA_PATH):
                    await self._describe(request)
                elif (request.method, request.path) in issuer.ENDPOINTS:
                    await issuer.answer(request, _base_url(request), self._holder_of)
                else:
                    await self._serve(request, self._admit(request))
            except Refused as refusal:
                answer = frames.failure(request.id, frames.INVALID_REQUEST, str(refusal))
                await request.respond(refusal.status, answer.raw, refusal.headers)
            except BadFrame as refusal:
                await request.respond(400, refusal.answer.raw)
            except TallystickError as error:
                report(str(error))
                answer = frames.failure(request.id, frames.INTERNAL_ERROR, "The proxy cannot serve.")
                await request.respond(503, answer.raw)

    async def close(self) -> None:
        await asyncio.gather(*map(self._end, list(self._sessions)))
        await self._calls.finish()

    async def _describe(self, request: HttpRequest) -> None:
        path = request.path.removeprefix(authorization.METADATA_PATH)
        await request.respond(200, frames.encoded(authorization.resource_metadata(_base_url(request), path)))

    def _check_address(self, request: HttpRequest) -> None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        name, colon, port = host.rpartition(":")
        if host not in self._hosts and not (colon and port.isdigit() and name in self._hosts):
            raise Refused(403, "This Host is not allowed. Start the proxy with --allow-host.")
        if origin is not None and origin.lower() not in (*self._origins, f"http://{host}", f"https://{host}"):
            raise Refused(403, "This Origin is not allowed. Start the proxy with --allow-origin.")

    def _admit(self, request: HttpRequest) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (holder := self._holder_of(token.strip())) is None:
            why = "A valid bearer token is required. `tallystick servers token` makes one, also after a restore."
            challenge = authorization.challenge(_base_url(request), request.path, had_token=scheme.lower() == "bearer")
            raise Refused(401, why, {"www-authenticate": challenge})
        return holder

    async def _serve(self, request: HttpRequest, holder: Holder) -> None:
        has_session = headers.SESSION in request.headers
        if request.method == "POST":
            await self._post(request, holder)
        elif request.method == "GET" and has_session:
            session = self._session_of(request, holder)
            if (stream := session.listen(request.headers.get("last-event-id"))) is None:
                raise Refused(400, "That stream can no longer be resumed.")
            await self._carry(request, session, stream)
        elif request.method == "DELETE" and has_session:
            self._session_of(request, holder)
            await self._end(request.headers[headers.SESSION])
            await request.respond(200)
        else:
            raise Refused(405, "Send messages with POST.", {"allow": "POST"})

    async def _post(self, request: HttpRequest, holder: Holder) -> None:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refused(415, "Send application/json.")
        frame = frames.from_client(await request.body())
        if frame.is_request:
            request.id = frame.id
        version = request.headers.get(headers.VERSION)
        if frames.VERSION in frame.meta or (
            version not in (None, *headers.WITH_HANDSHAKE) and headers.SESSION not in request.headers
        ):
            if frame.is_request and (refusal := _bad_envelope(frame) or headers.mismatch(frame, None, request.headers)):
                await request.respond(400, refusal.raw)
                return
            if frame.method == frames.INITIALIZE:  # It would change the revision of a connection that others share.
                why = "A request that names its revision needs no `initialize`."
                await request.respond(404, frames.failure(frame.id, frames.METHOD_NOT_FOUND, why).raw)
                return
            session = await self._open(holder, holder)
        elif frame.method == frames.INITIALIZE and frame.is_request:
            await self._shake_hands(request, holder, frame)
            return
        else:
            session = self._session_of(request, holder)
        if frame.is_request:
            await self._carry(request, session, session.submit(frame, request.headers))
        else:
            session.tell(frame)
            await request.respond(202)

    async def _shake_hands(self, request: HttpRequest, holder: Holder, frame: Frame) -> None:
        session = await self._open(name := secrets.token_urlsafe(24), holder)
        stream = session.submit(frame, request.headers)
        with _carrying(request, session, stream) as events:
            while (event := await events.get()) and event[1].method is not None:
                pass
            stream.is_answered = True
        if event is None or event[1].failed:
            await self._end(name)
        if event:
            reply = event[1]
            await request.respond(reply.status or 200, reply.raw, None if reply.failed else {headers.SESSION: name})

    async def _carry(self, request: HttpRequest, session: ClientSession, stream: Stream) -> None:
        """Responds with a stream's messages, up to its reply."""
        is_shared = isinstance(session, SharedSession)
        with _carrying(request, session, stream) as events:
            # In 2026-07-28 the status depends on the reply, so a stream begins only if something else comes first.
            if not is_shared and (request.method == "GET" or "text/event-stream" in request.headers.get("accept", "")):
                # An empty event gives the client an id to resume from. Earlier revisions' clients cannot take one.
                may_prime = request.method == "POST" and request.headers.get(headers.VERSION) == "2025-11-25"
                await request.stream(f"id: {stream.name}-0\ndata: \n\n".encode() if may_prime else b": open\n\n")
            while (event := await self._next(request, events)) and stream.events is events and not request.is_gone:
                stream.delivered, frame = event
                stream.is_answered = frame.method is None
                if stream.is_answered and not request.is_streaming:
                    await request.respond(_status_of(frame) if is_shared else 200, frame.raw)
                    return
                label = b"" if is_shared else f"id: {stream.name}-{stream.delivered}\n".encode()
                data = b"event: message\n%bdata: %b\n\n" % (label, frame.raw)
                await request.stream(data, is_last=stream.is_answered)
                if stream.is_answered:
                    return
            await request.stream(b"", is_last=True)

    async def _next(self, request: HttpRequest, events: Events) -> tuple[int, Frame] | None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    return await events.get()
            try:
                self._admit(request)  # A stream does not outlive its token.
            except (Refused, TallystickError):
                return None
            await request.stream(b": waiting\n\n")

    def _session_of(self, request: HttpRequest, holder: Holder) -> ClientSession:
        if (name := request.headers.get(headers.SESSION)) is None:
            raise Refused(400, "There is no Mcp-Session-Id. Send `initialize` first.")
        if request.headers.get(headers.VERSION) not in (None, *headers.WITH_HANDSHAKE):
            raise Refused(400, "This MCP-Protocol-Version has no sessions.")
        session = self._sessions.get(name)
        if session is None or _who(session.holder) != _who(holder) or session.relay.link.ended.is_set():
            raise Refused(404, "There is no such session. Send `initialize` again.")
        return session

    async def _open(self, key: str | Holder, holder: Holder) -> ClientSession:
        if (session := self._sessions.get(key)) and not session.relay.link.ended.is_set():
            return session
        async with self._opening:
            await self._make_room(holder)
            if key not in self._sessions:
                kind = ClientSession if isinstance(key, str) else SharedSession
                origin = self._upstream.origin(*_who(holder))
                origin.authenticated = True
                self._sessions[key] = kind(self._calls, await self._upstream.connect(), origin, holder)
            return self._sessions[key]

    async def _make_room(self, holder: Holder) -> None:
        for key, session in list(self._sessions.items()):
            is_forgotten = not session.is_attended and time.monotonic() - session.used > IDLE_SECONDS
            if session.relay.link.ended.is_set() or (is_forgotten and session.relay.is_idle):
                await self._end(key)
        own = {key: each for key, each in self._sessions.items() if _who(each.holder)[:2] == _who(holder)[:2]}
        if len(own) >= MOST_SESSIONS:
            if not (idle := [key for key, each in own.items() if each.relay.is_idle]):
                raise Refused(429, f"A principal may have {MOST_SESSIONS} busy sessions. End one.")
            await self._end(min(idle, key=lambda key: own[key].used))

    async def _end(self, key: str | Holder) -> None:
        if session := self._sessions.pop(key, None):
            await session.close()


@contextmanager
def _carrying(request: HttpRequest, session: ClientSession, stream: Stream) -> Iterator[Events]:
    """Gives the stream's messages for one response. They end early if the client hangs up."""
    events = stream.events
    assert events is not None
    watcher = asyncio.create_task(request.disconnected())
    watcher.add_done_callback(lambda _: events.put_nowait(None))
    try:
        yield events
    finally:
        watcher.cancel()
        if stream.events is events:  # Otherwise a later response has taken the stream over.
            session.leave(stream)


def _base_url(request: HttpRequest) -> str:
    """Where the client reaches the application. Beyond loopback that is through TLS, which ends in front of it."""
    host = request.headers["host"].lower()
    scheme = request.headers.get("x-forwarded-proto")
    if scheme not in ("http", "https"):
        is_local = host in _LOOPBACK or host.rpartition(":")[0] in _LOOPBACK
        scheme = request.scheme if is_local else "https"
    return f"{scheme}://{host}{quote(request.mounted_at)}"


def _status_of(reply: Frame) -> int:
    code = reply.error.get("code")
    return reply.status or (_STATUS.get(code, 200) if isinstance(code, int) else 200)


def _who(holder: Holder) -> tuple[str, str | None, str | None]:
    return holder.principal, holder.tenant, holder.scope


def _bad_envelope(request: Frame) -> Frame | None:
    if isinstance(request.meta.get(frames.VERSION), str) and frames.CAPABILITIES in request.meta:
        return None
    why = f"params._meta must hold {frames.VERSION} and {frames.CAPABILITIES}."
    return frames.failure(request.id, frames.INVALID_PARAMS, why)
