"""JSON-RPC messages, kept as the bytes that they came in. A client's message is taken only if it has one reading."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec

Id = str | int
Json = dict[str, Any]

LARGEST = 256 * 2**20
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022

CALL, LIST, CANCELLED, PROGRESS = "tools/call", "tools/list", "notifications/cancelled", "notifications/progress"
READ, GET_PROMPT, LISTEN = "resources/read", "prompts/get", "subscriptions/listen"
INITIALIZE, INITIALIZED, DISCOVER = "initialize", "notifications/initialized", "server/discover"
LIST_CHANGED = "notifications/tools/list_changed"
LOG = "notifications/message"
SUBSCRIBED = "notifications/subscriptions/acknowledged"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT = "io.modelcontextprotocol/clientInfo"
TASKS = "io.modelcontextprotocol/tasks"

_MESSAGE_KEYS = ("jsonrpc", "id", "method", "params", "result", "error")
_CALL_PARAMS = ("name", "arguments", "_meta", "task", "requestState", "inputResponses")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Frame:
    """One message. Each of `params`, `meta`, `result` and `error` is empty unless the message has it as an object."""

    __slots__ = ("body", "error", "id", "meta", "method", "params", "raw", "result", "status")

    def __init__(self, body: Json, raw: bytes | None = None, status: int | None = None) -> None:
        self.body = body
        self.raw = encoded(body) if raw is None else raw
        """One line, without its end."""
        self.id: Any = body.get("id")
        self.method: str | None = body.get("method")
        self.params, self.result, self.error = member(body, "params"), member(body, "result"), member(body, "error")
        self.meta = member(self.params, "_meta")
        self.status = status
        """The HTTP status that it came with."""

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def failed(self) -> bool:
        result = self.body.get("result")
        return not isinstance(result, dict) or self.body.get("error") is not None or bool(result.get("isError"))

    @property
    def is_unfinished(self) -> bool:
        """A question for the client, or a task that the server has started."""
        result = self.result
        return result.get("resultType", "complete") != "complete" or ("task" in result and "content" not in result)

    def edited(self, path: Sequence[str], value: Any) -> Frame:
        """With one member replaced. The others keep their bytes."""
        body = _replaced(self.body, path, value)
        try:
            return Frame(body, _spliced(self.raw, path, value), self.status)
        except ValueError:
            return Frame(body, None, self.status)


class BadFrame(Exception):
    def __init__(self, code: int, why: str, request_id: Any = None) -> None:
        super().__init__(why)
        self.answer = failure(request_id if is_id(request_id) else None, code, f"Tallystick refused a message: {why}.")


class Lines:
    """Splits a stream at the newline byte and nowhere else, in time that is linear in its length."""

    def __init__(self, largest: int = LARGEST) -> None:
        self._largest = largest
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes]:
        """Raises `OverflowError` for a line that is too long."""
        *whole, rest = data.split(b"\n") if b"\n" in data else [data]  # `in` scans many times faster.
        if whole and self._parts:
            whole[0] = b"".join([*self._parts, whole[0]])
            self._parts, self._size = [], 0
        if rest:
            self._parts.append(rest)
            self._size += len(rest)
        if self._size > self._largest:
            raise OverflowError(f"a message is longer than {self._largest:,} bytes")
        return whole


def from_client(raw: bytes) -> Frame:
    """Raises `BadFrame` for whatever a server might read otherwise than the proxy does."""
    try:
        body = _strictly(raw.decode())
    except (ValueError, RecursionError):
        loosely = from_server(raw)  # Without its id, the refusal would leave the client waiting.
        request_id = loosely.id if loosely and loosely.is_request else None
        raise BadFrame(PARSE_ERROR, "it is not JSON in UTF-8 with each key given once", request_id) from None
    if not isinstance(body, dict):
        raise BadFrame(INVALID_REQUEST, "it is not one JSON-RPC message, and a batch must be sent one at a time")
    frame = Frame(body, _one_line(raw))
    if problem := _problem(frame):
        raise BadFrame(INVALID_REQUEST, problem, frame.id if "method" in body else None)
    return frame


def from_server(raw: bytes, status: int | None = None) -> Frame | None:
    """None for what is not a JSON-RPC message."""
    try:
        body = decoded(raw)
    except ValueError:
        return None
    if not isinstance(body, dict) or not (body.get("id") is None or is_id(body["id"])):
        return None
    is_reply = "result" in body or "error" in body
    is_well_formed = "method" not in body if is_reply else isinstance(body.get("method"), str)
    return Frame(body, _one_line(raw), status) if is_well_formed else None


def _problem(frame: Frame) -> str | None:
    body, method = frame.body, frame.method
    if body.get("jsonrpc") != "2.0":
        return 'it lacks "jsonrpc": "2.0"'
    if twin := lookalike(body, _MESSAGE_KEYS):
        return f"the key {twin!r} could be taken for another"
    if "method" not in body:
        return None if ("result" in body) != ("error" in body) else "it is neither a request nor a reply"
    if not isinstance(method, str) or "result" in body or "error" in body:
        return "it is neither a request nor a reply"
    if "id" in body and not is_id(frame.id):
        return "its id is neither text nor a whole number"
    if not (method.isascii() and method.isprintable()) or method.strip().lower() in {CALL, LIST} - {method}:
        return "its method could be taken for another"
    if method != CALL:
        return None
    params = frame.params
    if frame.id is None:
        return "a tool call needs an id"
    if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), dict | None):
        return "a tool call needs a name, and an object as its arguments"
    return (twin := lookalike(params, _CALL_PARAMS)) and f"the key {twin!r} could be taken for another"


def lookalike(given: Iterable[str], names: Collection[str]) -> str | None:
    """A key that is none of `names`, and that a decoder which ignores case, as Go's does, would take for one."""
    others = [key for key in given if key not in names]
    folded = {name.casefold() for name in names} if others else ()
    return next((key for key in others if key.casefold() in folded), None)


def is_id(value: Any) -> bool:
    return type(value) in (str, int)


def member(body: Json, name: str) -> Json:
    return found if isinstance(found := body.get(name), dict) else {}


def items(body: Json, name: str) -> list[Any]:
    return found if isinstance(found := body.get(name), list) else []


def envelope_of(request: Frame) -> Json:
    """What 2026-07-28 has every request say about its client. Empty in earlier revisions."""
    meta = request.meta
    return {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT) if key in meta} if VERSION in meta else {}


def without_tasks(request: Frame) -> Frame:
    """Without the client's offer to take a task in place of a result, since the guard would not see a task end."""
    offered = member(member(request.meta, CAPABILITIES), "extensions")
    if TASKS not in offered:
        return request
    others = {name: settings for name, settings in offered.items() if name != TASKS}
    return request.edited(["params", "_meta", CAPABILITIES, "extensions"], others)


def notification(method: str, params: Json) -> Frame:
    return Frame({"jsonrpc": "2.0", "method": method, "params": params})


def success(request_id: Id, result: Json) -> Frame:
    return Frame({"jsonrpc": "2.0", "id": request_id, "result": result})


def failure(request_id: Id | None, code: int, message: str) -> Frame:
    """Unlike plain JSON-RPC, MCP has no null id: an error that answers no known request leaves it out."""
    about = {} if request_id is None else {"id": request_id}
    return Frame({"jsonrpc": "2.0", **about, "error": {"code": code, "message": message}})


def decoded(raw: bytes | str) -> Any:
    """Raises `ValueError`."""
    try:
        return msgspec.json.decode(raw)
    except (ValueError, RecursionError):
        # JavaScript writes half a surrogate pair when it cuts text short, and msgspec refuses that.
        try:
            return json.loads(raw if isinstance(raw, str) else raw.decode(errors="replace"))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None


def encoded(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return json.dumps(value).encode()


def _one_line(raw: bytes) -> bytes:
    """In JSON these can only be padding. Left in, they would let a reader of lines find a message inside a message."""
    return raw.replace(b"\r", b" ").replace(b"\n", b" ")


def _replaced(body: Json, path: Sequence[str], value: Any) -> Json:
    return body | {path[0]: _replaced(member(body, path[0]), path[1:], value) if path[1:] else value}


def _spliced(raw: bytes | msgspec.Raw, path: Sequence[str], value: Any) -> bytes:
    members = _members(raw)
    inner = _spliced(members.get(path[0], b"{}"), path[1:], value) if path[1:] else encoded(value)
    members[path[0]] = msgspec.Raw(inner)
    return msgspec.json.encode(members)


def _once_each(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is given twice")
    return found


def _not_json(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


_strictly = json.JSONDecoder(object_pairs_hook=_once_each, parse_constant=_not_json).decode
