"""A loopback stand-in for the Messages API, whose every answer is scripted. The real SDK talks to it."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float
    in_flight: int

    @property
    def prompt(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


@dataclass
class Answer:
    body: dict | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    cut: str | None = None
    """Ends a message halfway: "dropped" closes the socket, "early" ends cleanly, "error" sends an error event."""


def message(text="", *, content=None, stop_reason="end_turn", usage=None, **options):
    body = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [{"type": "text", "text": text}] if content is None else content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage or {"input_tokens": 100, "output_tokens": 10},
    }
    return Answer(body, **options)


def error(code, text="scripted failure", *, details=None, **options):
    body = {"type": "error", "error": {"type": ERROR_TYPES.get(code, "api_error"), "message": text, "details": details}}
    return Answer(body, **{"status": code, **options})


class StandIn:
    """`script` maps a `Request` to an `Answer`, or to the reply's text."""

    def __init__(self, script=None):
        self.script = script
        self.requests = []
        self._in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def take_prompts(self):
        """The prompts asked since the last time."""
        taken, self.requests = self.requests, []
        return [request.prompt for request in taken]

    def routes(self, router):
        router.add_post("/{path:.*}", self._handle)

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        self.routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http):
        body = json.loads(await http.read())
        self._in_flight += 1
        try:
            headers = {name.lower(): value for name, value in http.headers.items()}
            request = Request(http.path, headers, body, time.monotonic(), self._in_flight)
            self.requests.append(request)
            answer = self.script(request)
            answer = message(answer) if isinstance(answer, str) else answer
            if answer.delay:
                await asyncio.sleep(answer.delay)
        finally:
            self._in_flight -= 1
        streamed = body.get("stream") and isinstance(answer.body, dict) and answer.body["type"] == "message"
        data = _events(answer) if streamed else _whole(answer)
        headers = {"request-id": "req_1", "content-type": "text/event-stream" if streamed else "application/json"}
        if answer.cut != "dropped":
            return web.Response(body=data, status=answer.status, headers=headers | answer.headers)
        response = web.StreamResponse(headers=headers)
        await response.prepare(http)
        await response.write(data[: len(data) * 3 // 4])
        http.transport.close()
        return response


def _whole(answer):
    if isinstance(answer.body, bytes):
        return answer.body
    return json.dumps({**answer.body, "stop_reason": None} if answer.cut else answer.body).encode()


def _events(answer):
    body = answer.body
    events = [{"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}]
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    if answer.cut == "error":
        events.append(error(529).body)
    elif not answer.cut:
        delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": delta, "usage": body["usage"]}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
