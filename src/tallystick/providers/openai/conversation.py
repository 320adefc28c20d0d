"""Turns a conversation in the Messages API's form into chat messages. What has no counterpart is refused, not lost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]


class Untranslatable(ValueError):
    """Its text names the part, as in "a block of the type 'server_tool_use'"."""


def chat_messages(system: str | None, turns: list[Json]) -> list[Json]:
    """Raises `Untranslatable`."""
    messages = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        role = turn["role"]
        content = turn["content"]
        try:
            if isinstance(content, str):
                messages.append({"role": role, "content": content})
            elif role == "assistant":
                messages.append(_assistants(content))
            else:
                messages.extend(_others(role, content))
        except (KeyError, TypeError, AttributeError) as error:
            raise Untranslatable(f"a block that is not well formed ({error})") from None
    return messages


def _assistants(blocks: list[Json]) -> Json:
    texts = []
    calls = []
    message: Json = {"role": "assistant"}
    for block in blocks:
        match block["type"]:
            case "text":
                texts.append(block["text"])
            case "tool_use":
                calls.append(_call(block))
            case "thinking" if "signature" not in block:
                # This server's own, from earlier in a tool loop. Some servers refuse to go on without it.
                message["reasoning_content"] = block["thinking"]
            case "thinking" | "redacted_thinking":
                pass  # Claude's is for Claude alone.
            case kind:
                raise Untranslatable(f"a block of the type {kind!r}")
    text = "".join(texts)
    if calls:
        return message | {"content": text or None, "tool_calls": calls}
    return message | {"content": text}


def _call(block: Json) -> Json:
    given = block.get("input") or {}
    if not isinstance(given, dict):
        # The model wrote something else than an object. A server that parses its history would fail on that.
        given = {"invalid_arguments": given}
    function = {"name": block["name"], "arguments": msgspec.json.encode(given).decode()}
    return {"id": block["id"], "type": "function", "function": function}


def _others(role: str, blocks: list[Json]) -> Iterator[Json]:
    """Results come first, since they must follow their calls at once."""
    parts = []
    for block in blocks:
        if block["type"] != "tool_result":
            parts.append(_part(block))
            continue
        result = block.get("content") or ""
        own = [_text(result)] if isinstance(result, str) else [_part(each) for each in result]
        text = "\n".join(each["text"] for each in own if each["type"] == "text")
        if block.get("is_error"):
            text = f"Error: {text}"
        yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
        # A tool's message can hold only text.
        if files := [each for each in own if each["type"] != "text"]:
            parts += [_text(f"From the tool call {block['tool_use_id']}:"), *files]
    if any(each["type"] != "text" for each in parts):
        yield {"role": role, "content": parts}
    elif parts:
        # Not every server takes a list of texts.
        yield {"role": role, "content": "\n".join(each["text"] for each in parts)}


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return _text(block["text"])
    if block["type"] not in ("image", "document"):
        raise Untranslatable(f"a block of the type {block['type']!r}")
    source = block["source"]
    match block["type"], source["type"]:
        case "image", "url":
            return {"type": "image_url", "image_url": {"url": source["url"]}}
        case "image", "base64":
            return {"type": "image_url", "image_url": {"url": _data_url(source)}}
        case "document", "base64":
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": _data_url(source)}}
        case "document", "text":
            return _text("\n".join(filter(None, [block.get("title"), block.get("context"), source["data"]])))
    raise Untranslatable(f"a block of the type {block['type']!r} whose source is {source['type']!r}")


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _data_url(source: Json) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"
