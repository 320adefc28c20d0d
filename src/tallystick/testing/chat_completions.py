"""A scripted answer in the form of OpenAI's Chat Completions API, whole or as a stream."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "refusal": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


def pieces(text: str) -> list[str]:
    """A real stream brings about a word at a time. A long text is cut into at most a few dozen pieces."""
    return re.findall(rf".{{1,{max(4, len(text) // 40)}}}", text, re.DOTALL)


def chat_error(body: Json) -> Json:
    """`body` is an error in the Messages API's form."""
    error = body["error"]
    code = (error.get("details") or {}).get("error_code")
    return {"error": {"message": error["message"], "type": error["type"], "param": None, "code": code}}


def chat_completion(message: Json, cut: str | None) -> Json:
    """`message` is a reply in the Messages API's form."""
    choice = {"index": 0, "message": _said(message), "finish_reason": None if cut else _finish_reason(message)}
    return _envelope(message, "chat.completion") | {"choices": [choice], "usage": _usage(message)}


def chat_chunks(message: Json, asked: Json, cut: str | None) -> bytes:
    """As from a real server, the usage comes last, in a chunk with no choice, and only if it was asked for."""
    envelope = _envelope(message, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    chunks = [chunk(delta) for delta in _deltas(_said(message))]
    if cut == "error":
        chunks.append(chat_error({"error": {"message": "scripted failure", "type": "server_error"}}))
    elif not cut:
        chunks.append(chunk({}, _finish_reason(message)))
        if (asked.get("stream_options") or {}).get("include_usage"):
            chunks.append(envelope | {"choices": [], "usage": _usage(message)})
    lines = [json.dumps(each) for each in chunks]
    if not cut:
        lines.append("[DONE]")
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def _envelope(message: Json, kind: str) -> Json:
    own_id = message["id"].replace("msg_", "chatcmpl-")
    return {"id": own_id, "object": kind, "created": int(time.time()), "model": message["model"]}


def _finish_reason(message: Json) -> Any:
    return _FINISH_REASONS.get(message["stop_reason"], message["stop_reason"])


def _said(message: Json) -> Json:
    blocks = message["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    said: Json = {"role": "assistant", "content": text}
    if reasoning := "".join(block["thinking"] for block in blocks if block["type"] == "thinking"):
        said["reasoning_content"] = reasoning
    if calls := [_call(block) for block in blocks if block["type"] == "tool_use"]:
        said |= {"content": text or None, "tool_calls": calls}
    if message["stop_reason"] == "refusal":
        said |= {"content": None, "refusal": text or "I can't help with that."}
    return said


def _call(block: Json) -> Json:
    function = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
    return {"id": block["id"].replace("toolu_", "call_"), "type": "function", "function": function}


def _deltas(said: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None}
    for key in ("reasoning_content", "content", "refusal"):
        for piece in pieces(said.get(key) or ""):
            yield {key: piece}
    for index, call in enumerate(said.get("tool_calls", ())):
        function = call["function"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _usage(message: Json) -> Json:
    usage = message["usage"]
    cached = usage.get("cache_read_input_tokens") or 0
    prompt = usage["input_tokens"] + cached
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage["output_tokens"],
        "total_tokens": prompt + usage["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": cached},
    }
