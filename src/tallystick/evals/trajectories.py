"""Reads a conversation in Anthropic's or OpenAI's message form as a trajectory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tallystick.documents.nesting import decode_json
from tallystick.evals.tables import as_text
from tallystick.evals.trace import Step, ToolCall

LONGEST_RESULT = 20_000
_LONGEST_CELL = 32_767
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_FORM = "Write a list of Anthropic or OpenAI chat messages, each with a role."


def read_trajectory(messages: Any) -> list[Step]:
    """`messages` may be JSON text, and may stand under a key `messages`. Raises `ValueError`."""
    if isinstance(messages, str):
        try:
            messages = decode_json(messages)
        except ValueError as error:
            # A spreadsheet cuts a longer cell without a word.
            cut = " A spreadsheet cut it short: use JSONL." if len(messages) == _LONGEST_CELL else ""
            raise ValueError(f"the trajectory is not JSON ({error}).{cut} {_FORM}") from None
    if isinstance(messages, dict):
        messages = messages.get("messages")
    if not isinstance(messages, list):
        raise ValueError(f"the trajectory is not a list. {_FORM}")
    steps: list[Step] = []
    # Some hosts use an id again later in a conversation, so a result answers the latest call that has its id.
    unanswered: dict[str, ToolCall] = {}
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or (role := message.get("role")) not in _ROLES:
            raise ValueError(f"message {number} of the trajectory has no known role. {_FORM}")
        content = message.get("content")
        blocks = [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []
        calls = list(_calls(message, blocks, number)) if role == "assistant" else []
        unanswered |= {call.id: call for call in calls}
        for call_id, result, is_error in _results(message, blocks):
            if call := unanswered.pop(as_text(call_id), None):
                call.result, call.is_error = text_of(result)[:LONGEST_RESULT], is_error
        if role in ("user", "assistant") and ((text := text_of(content)) or calls):
            steps.append(Step(role, text, calls))
    return steps


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return as_text(content)
    return "".join(as_text(each.get("text") if isinstance(each, dict) else each) for each in content)


def _calls(message: dict[str, Any], blocks: list[dict[str, Any]], number: int) -> Iterator[ToolCall]:
    for block in blocks:
        if as_text(block.get("type")).endswith("tool_use"):
            yield ToolCall(as_text(block.get("id")), as_text(block.get("name")), block.get("input"))
    listed = message.get("tool_calls") or [{"function": each} for each in [message.get("function_call")] if each]
    for call in listed if isinstance(listed, list) else [{}]:
        call = call if isinstance(call, dict) else {}
        function = call.get("function")
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
            raise ValueError(f"message {number} of the trajectory has a tool call with no function name. {_FORM}")
        yield ToolCall(as_text(call.get("id") or name), name, _arguments(function.get("arguments")))


def _arguments(written: Any) -> Any:
    """Text that is not JSON is what the model wrote, and stays so."""
    try:
        return decode_json(written or "{}") if isinstance(written, str) else written
    except ValueError:
        return written


def _results(message: dict[str, Any], blocks: list[dict[str, Any]]) -> Iterator[tuple[Any, Any, bool]]:
    if message["role"] in ("tool", "function"):
        yield message.get("tool_call_id") or message.get("name"), message.get("content"), False
    for block in blocks:
        if as_text(block.get("type")).endswith("tool_result"):
            yield block.get("tool_use_id"), block.get("content"), bool(block.get("is_error"))
