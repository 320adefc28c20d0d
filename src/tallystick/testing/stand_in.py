"""A loopback stand-in for the Messages and Chat Completions APIs, with every answer scripted. Real SDKs talk to it."""

from __future__ import annotations

import asyncio
import json
import re
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from aiohttp import web

from tallystick.evals.candidates.trace import ToolCall
from tallystick.evals.candidates.trajectories import read_trajectory, text_of
from tallystick.testing.chat_completions import chat_chunks, chat_completion, chat_error, pieces

Json = dict[str, Any]

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_NO_SUCH_PATH = re.compile(r"/v1/v1/|^/v1/(?!messages$|chat/completions$|projects/)")
"""Paths outside /v1 are all served, since clouds and gateways have their own. /v1/projects is Vertex's."""
_SENT_FIRST = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class Request:
    """What the script of a `StandIn` is given.

    Fields:
        path, headers, body: The HTTP request. Headers have lower-case names, and the body is parsed.
        at, in_flight: When it came, by the monotonic clock, and how many requests were then open.
        earlier: The turns of a thread, which the API keeps and the SDK does not send again.
        messages: The whole conversation.
        prompt: The text of the last message.
        said: What the user has said so far.
        calls: The tool calls so far, each with its result.

    Example:
        def script(request: testing.Request) -> testing.Answer | str:
            return "Done." if request.calls else testing.call("get_order", order_id="A1")
    """

    path: str
    headers: dict[str, str]
    body: Json
    at: float
    in_flight: int
    earlier: list[Json] = field(default_factory=list)

    @property
    def messages(self) -> list[Json]:
        return [*self.earlier, *self.body["messages"]]

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        return text_of(self.body["messages"][-1]["content"])

    @property
    def said(self) -> list[str]:
        """What the user has said so far."""
        return [step.text for step in read_trajectory(self.messages) if step.role == "user"]

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls so far, each with its result."""
        return [call for step in read_trajectory(self.messages) for call in step.calls]


@dataclass
class Answer:
    """A raw response of a `StandIn`. `message`, `call` and `error` make the usual ones.

    Fields:
        body, status, headers: The HTTP response. The body is JSON data or bytes.
        delay: The seconds to wait before answering.
        cut: Ends a message halfway: "dropped" closes the socket, "early" ends cleanly, "error" sends an error event.

    Example:
        testing.Answer(b"Bad gateway", status=502, delay=0.1)
    """

    body: Json | bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    cut: Literal["dropped", "early", "error"] | None = None


Script = Callable[[Request], Answer | str]


def message(
    text: str = "",
    *,
    content: list[Json] | None = None,
    stop_reason: str = "end_turn",
    usage: Json | None = None,
    model: str | None = None,
    **options: Any,
) -> Answer:
    """An `Answer` that is a model's reply.

    Args:
        text: What it says.
        content: Its content blocks, in place of `text`.
        stop_reason: Why it ends.
        usage: Its token counts. By default 100 in and 10 out.
        model: Who answers. By default the model that was asked for.
        options: Those of `Answer`.

    Example:
        testing.message("The capital is", stop_reason="max_tokens")
    """
    body = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model or "",
        "content": [{"type": "text", "text": text}] if content is None else content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage or {"input_tokens": 100, "output_tokens": 10},
    }
    return Answer(body, **options)


def call(tool: str, /, **arguments: Any) -> Answer:
    """An `Answer` that calls a tool.

    Args:
        tool: Its name. A server's tool may be named without its `mcp__server__`.
        arguments: Its input.

    Example:
        testing.call("refund", ticket_id="T1", order_id="A1", cents=500)
    """
    block = {"type": "tool_use", "id": "", "name": tool, "input": arguments}
    return message(content=[block], stop_reason="tool_use")


def error(code: int, text: str = "scripted failure", *, details: Json | None = None, **options: Any) -> Answer:
    """An `Answer` that is an HTTP error, in the API's form.

    Args:
        code: The HTTP status, which also chooses the error's type.
        text, details: The error's message and details.
        options: Those of `Answer`.

    Example:
        testing.error(429, headers={"retry-after": "1"})
    """
    body = {"type": "error", "error": {"type": ERROR_TYPES.get(code, "api_error"), "message": text, "details": details}}
    return Answer(body, **{"status": code, **options})


def in_turn(*answers: Answer | str) -> Script:
    """A script that gives each conversation these answers in order, and then the last one again.

    Args:
        answers: Each is an `Answer`, or a reply's text.

    Example:
        testing.StandIn(testing.in_turn(testing.call("get_order", order_id="A1"), "It has shipped."))
    """

    def script(request: Request) -> Answer | str:
        given = sum(each["role"] == "assistant" for each in request.messages)
        return answers[min(given, len(answers) - 1)]

    return script


class StandIn:
    """A scripted Messages API on loopback, which serves while it is entered. The real SDKs can talk to it.

    The same script answers OpenAI's `/v1/chat/completions`, streamed and not.

    Args:
        script: A function that is given each `Request`, and returns an `Answer` or the reply's text.

    Fields:
        url: Where it serves.
        env: The variables that send the SDKs to it, with no real key.
        requests: What it has been asked.

    Example:
        with testing.StandIn(lambda request: request.prompt.upper()) as api:
            tallystick.run("suite.yaml")  # With `api.env` in the environment.
    """

    def __init__(self, script: Script = lambda _: "Done.") -> None:
        self.script = script
        self.requests: list[Request] = []
        self._in_flight = 0
        self._threads: dict[str, list[Json]] = {}

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def env(self) -> dict[str, str]:
        """The variables that send the SDKs here, with no real key."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "stand-in",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "stand-in",
        }

    def take_prompts(self) -> list[str]:
        """The prompts asked since the last time."""
        taken = self.requests
        self.requests = []
        return [request.prompt for request in taken]

    def routes(self, router: web.UrlDispatcher) -> None:
        router.add_post("/v1/messages/count_tokens", _count_tokens)
        router.add_post("/{path:.*}", self._handle)

    async def _start(self) -> str:
        app = web.Application(client_max_size=2**28)
        self.routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        if _NO_SUCH_PATH.search(http.path):
            return web.json_response(error(404, f"{http.path} is no path of the API").body, status=404)
        body = json.loads(await http.read())
        self._in_flight += 1
        try:
            headers = {name.lower(): value for name, value in http.headers.items()}
            request = Request(http.path, headers, body, time.monotonic(), self._in_flight)
            request.earlier = self._threads.get((body.get("thread") or {}).get("previous_message_id", ""), [])
            self.requests.append(request)
            scripted = self.script(request)
            answer = _fitted(message(scripted) if isinstance(scripted, str) else scripted, body)
            if "thread" in body and isinstance(said := answer.body, dict) and "content" in said:
                self._threads[said["id"]] = [*request.messages, {"role": "assistant", "content": said["content"]}]
            if answer.delay:
                await asyncio.sleep(answer.delay)
        finally:
            self._in_flight -= 1
        is_chat = http.path.endswith("/chat/completions")
        data, media_type = _encoded(answer, body, is_chat=is_chat)
        headers = {"x-request-id" if is_chat else "request-id": "req_1", "content-type": media_type}
        if answer.cut != "dropped":
            return web.Response(body=data, status=answer.status, headers=headers | answer.headers)
        response = web.StreamResponse(headers=headers)
        await response.prepare(http)
        await response.write(data[: len(data) * 3 // 4])
        if http.transport:
            http.transport.close()
        return response


async def _count_tokens(http: web.Request) -> web.Response:
    """No model is asked, so neither is the script. About four bytes make a token."""
    return web.json_response({"input_tokens": len(await http.read()) // 4})


def _fitted(answer: Answer, asked: Json) -> Answer:
    """With new ids, and the request's own names for its model and its tools."""
    if not isinstance(body := answer.body, dict) or body.get("type") != "message":
        return answer
    offered = [str(each.get("function", each).get("name")) for each in asked.get("tools") or ()]

    def named(block: Json) -> Json:
        if block.get("type") != "tool_use":
            return block
        name = block["name"]
        if name not in offered:
            # Claude Code lists a server's tools in a message, and not among the request's tools.
            in_full = re.search(rf"mcp__[\w-]+?__{re.escape(name)}(?![\w-])", json.dumps([offered, asked["messages"]]))
            name = in_full[0] if in_full else name
        return block | {"id": block["id"] or _new_id("toolu"), "name": name}

    own = {"id": _new_id("msg"), "model": body.get("model") or asked.get("model", "")}
    return replace(answer, body=body | own | {"content": list(map(named, body["content"]))})


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex}"


def _encoded(answer: Answer, asked: Json, *, is_chat: bool) -> tuple[bytes, str]:
    """The response's body and its media type. A body that is neither a message nor an error is sent as it is."""
    body = answer.body
    if isinstance(body, bytes):
        return body, "application/json"
    kind = body.get("type")
    if kind == "message" and asked.get("stream"):
        events = chat_chunks(body, asked, answer.cut) if is_chat else _events(body, answer.cut)
        return events, "text/event-stream"
    if is_chat and kind == "message":
        body = chat_completion(body, answer.cut)
    elif is_chat and kind == "error":
        body = chat_error(body)
    elif answer.cut:
        body = body | {"stop_reason": None}
    return json.dumps(body).encode(), "application/json"


def _events(body: Json, cut: str | None) -> bytes:
    # Nothing has been written yet, so a reader that takes its count from here is wrong, as with a real server.
    opening = {**body, "content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
    events: list[Any] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(body["content"]):
        start = block
        deltas = []
        if block["type"] == "text":
            start = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
        elif "input" in block:
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces(json.dumps(block["input"]))]
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    if cut == "error":
        events.append(error(529).body)
    elif not cut:
        delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        usage = {name: count for name, count in body["usage"].items() if name not in _SENT_FIRST}
        events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
