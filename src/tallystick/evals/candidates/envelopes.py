"""Reads what an API wraps around an answer: a batch's result, a whole response, or an error.

An envelope is never the answer. It gives the text, stop reason and tool calls inside it, or says why there are none.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tallystick.documents.cells import as_data
from tallystick.evals.candidates.passages import typed_data
from tallystick.evals.candidates.replies import InfraError, Outcome, Reply
from tallystick.evals.candidates.trace import Trace
from tallystick.evals.candidates.trajectories import (
    is_refused,
    objects_in,
    ran_server_tools,
    read_arguments,
    read_trajectory,
    steps_of_turn,
)
from tallystick.evals.datasets.tables import as_text

OPENAI_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
}

_RECORDED = "recorded error: "
_ENDED_EARLY = InfraError("api", "the recorded reply ended early, with no stop reason")
_BLOCKS = ("text", "thinking", "redacted_thinking", "fallback", "compaction")
_AS_TEXT = re.compile(r'\s*\{.*?"(?:type|error|choices|object|status_code)"\s*:', re.DOTALL)
_ROLE_AS_TEXT = re.compile(r"""["']role["']\s*:\s*["']assistant["']""")
_STOP_KEYS = ("stop_reason", "finish_reason", "done_reason")
_SDK_ERROR = re.compile(r"(?:\w+Error: )?Error code: [45]\d\d - \{")


def batch_result(row: Mapping[str, Any]) -> Outcome | None:
    """What a line of Anthropic's or OpenAI's batch results holds. None for any other row. Raises `ValueError`."""
    if "custom_id" not in row:
        return None
    if isinstance(response := _as_envelope(row.get("response")), dict) and "status_code" in response:
        return opened(response)
    if "response" in row and not response and isinstance(error := row.get("error"), dict):
        return _error(error)
    result = _as_envelope(row.get("result"))
    if not isinstance(result, dict):
        return None
    if (outcome := opened(result)) is None and "type" in result and result.keys() <= {"type", "message", "error"}:
        return _error(f"the batch's result is of the unknown type {result['type']!r}")
    return outcome


def opened(value: Any) -> Outcome | None:
    """None where `value` is no envelope, and so is the answer itself. Raises `ValueError`."""
    if isinstance(value, str) and _SDK_ERROR.match(value):
        return _error(value)
    data = _as_envelope(value)
    if _are_blocks(data):
        return _of_blocks(data, None)
    if not isinstance(data, dict):
        return None
    match data:
        case {"type": "expired"} if len(data) == 1:
            return InfraError("expired", "the batch expired before it was tried")
        case {"type": "canceled"} if len(data) == 1:
            return InfraError("canceled", "the batch was cancelled before it was tried")
        case {"type": "errored" | "error", "error": error}:
            return _error(error)
        case {"error": {"message": _} as error} if _is_only_an_error(data):
            return _error(error)
        case {"type": "succeeded", "message": message}:
            return opened(message) or _error("the result holds no message")
        case {"status_code": int(status), "body": body} if "request_id" in data or len(data) == 2:
            if status != 200:
                return _error(f"HTTP {status}: {as_text(body)}")
            return opened(body) or _error("the response holds no reply that can be read")
        case {"type": "message", "role": "assistant", "content": list()}:
            return _of_message(data)
        case {"choices": [{"finish_reason": _} as choice, *_]}:
            return _of_choice(choice)
        case {"object": "response", "output": list()}:
            return _of_response(data)
    return None


def bare_message(value: Any) -> Outcome | None:
    """What an assistant's message holds, where it was recorded without its response. Raises `ValueError`.

    It may stand alone, in a list of one, or under `message`, as in one of OpenAI's choices. None for any other value.
    """
    if isinstance(value, str) and _ROLE_AS_TEXT.search(value):
        value = typed_data(value)
    match value:
        case [{"role": "assistant"} as only]:
            return bare_message(only)
        case {"message": {"role": "assistant"} as message}:
            return bare_message(message | {key: value[key] for key in _STOP_KEYS if key in value})
        case {"role": "assistant"} if not value.keys().isdisjoint({"content", "tool_calls", "refusal"}):
            return _of_bare(value)
    return None


def error_in(text: str) -> str | None:
    """What went wrong, where the text is an API's error in place of an answer."""
    with suppress(ValueError):
        if isinstance(found := opened(text), InfraError):
            return found.message.removeprefix(_RECORDED)
    return None


def _as_envelope(value: Any) -> Any:
    """A spreadsheet's cell holds an envelope as JSON text."""
    if isinstance(value, str) and _AS_TEXT.match(value, 0, 2000):
        return as_data(value)
    return value


def _are_blocks(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_block, value))


def _is_block(value: Any) -> bool:
    kind = as_text(value.get("type")) if isinstance(value, dict) else ""
    return kind in _BLOCKS or kind.endswith(("tool_use", "_tool_result"))


def _is_only_an_error(data: dict[str, Any]) -> bool:
    """OpenAI's and Google's form. A reply that merely has a field named `error` is an answer."""
    return data.keys() <= {"error", "request_id"} and not data["error"].keys().isdisjoint({"type", "code", "status"})


def _error(error: Any) -> InfraError:
    return InfraError("api", f"{_RECORDED}{as_text(error):.500}")


def _of_message(message: dict[str, Any]) -> Outcome:
    if "stop_reason" in message and message["stop_reason"] is None:
        return _ENDED_EARLY
    usage = message.get("usage")
    iterations = usage.get("iterations") if isinstance(usage, dict) else None
    if any(each.get("type") == "fallback_message" for each in objects_in(iterations)):
        return InfraError("api", f"{message.get('model')} answered as a fallback")
    return _of_blocks(objects_in(message["content"]), as_text(message.get("stop_reason")) or None)


def _of_blocks(blocks: list[dict[str, Any]], stop_reason: str | None) -> Outcome:
    if any(block.get("type") == "fallback" for block in blocks):
        return InfraError("api", "another model answered as a fallback")
    texts: list[Any] = [block.get("text") for block in blocks if block.get("type") == "text"]
    if not all(isinstance(each, str) for each in texts):
        return InfraError("parser", "a text block of the recorded reply has no text")
    text = "".join(texts)
    used = [block for block in blocks if block.get("type") == "tool_use"]
    reply = Reply(text, stop_reason, [{"name": each.get("name"), "input": each.get("input")} for each in used])
    return replace(reply, trace=Trace(trajectory=steps_of_turn(blocks))) if ran_server_tools(blocks) else reply


def _of_bare(message: dict[str, Any]) -> Outcome:
    reason = next(filter(None, (as_text(message.get(key)) for key in _STOP_KEYS)), None)
    if reason is None and any(key in message for key in _STOP_KEYS):
        return _ENDED_EARLY
    content = message.get("content")
    if _are_blocks(content) and not (message.get("tool_calls") or message.get("function_call") or is_refused(message)):
        return _of_blocks(objects_in(content), reason)
    said = Trace(trajectory=read_trajectory([message]))
    if content is None and not said.trajectory:
        return InfraError("missing", "the recorded message has no content")
    return Reply(said.answer, "refusal" if is_refused(message) else reason, said.tool_calls)


def _of_choice(choice: dict[str, Any]) -> Outcome:
    if not (reason := as_text(choice["finish_reason"])):
        return _ENDED_EARLY
    message = choice.get("message")
    if not isinstance(message, dict):
        message = {"content": choice.get("text")}
    said = Trace(trajectory=read_trajectory([message | {"role": "assistant"}]))
    stop_reason = "refusal" if is_refused(message) else OPENAI_STOP_REASONS.get(reason, reason)
    return Reply(said.answer, stop_reason, said.tool_calls)


def _of_response(response: dict[str, Any]) -> Outcome:
    """From OpenAI's Responses API."""
    items = objects_in(response["output"])
    parts = [part for item in items if item.get("type") == "message" for part in objects_in(item.get("content"))]
    calls = [
        {"name": item.get("name") or kind.removesuffix("_call"), "input": read_arguments(item.get("arguments"))}
        for item in items
        if (kind := as_text(item.get("type"))).endswith("_call")
    ]
    match response:
        case {"status": "incomplete", "incomplete_details": {"reason": str(reason)}}:
            stop_reason = OPENAI_STOP_REASONS.get(reason, reason)
        case {"status": "completed"} if any(part.get("refusal") for part in parts):
            stop_reason = "refusal"
        case {"status": "completed"}:
            stop_reason = "tool_use" if any(item.get("type") == "function_call" for item in items) else "end_turn"
        case _:
            return _error(response.get("error") or f"the response is {response.get('status')}")
    return Reply("".join(as_text(part.get("text") or part.get("refusal")) for part in parts), stop_reason, calls)
