"""One logged conversation, in a form that the Messages API accepts whatever wrote the log."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from itertools import count, takewhile
from typing import Any

from tallystick.errors import InputError
from tallystick.evals.candidates.trace import ToolCall, TraceStep
from tallystick.evals.candidates.trajectories import objects_in, paragraphs_of, read_trajectory
from tallystick.evals.datasets.corpora import read_date
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.tables import as_text

Message = dict[str, Any]

ASIDE = "<system"
"""How a text starts that the application put in a user's turn, and that no user typed."""
_SYSTEM_ROLES = ("system", "developer")
_MEDIA = frozenset(
    {"image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "blob", "uri"}
)
_NO_RESULT = "No result was logged."
_EARLIEST_UNIX_TIME = 10**8
"""In 1973. A smaller number is something else, such as 20270131 or a spreadsheet's count of days."""


class Unusable(Exception):
    """A conversation that was read well and cannot be a case. Its text completes "N conversations …"."""


@dataclass
class LoggedConversation:
    """`messages` alternate between the user and the assistant, and every call but the last turn's has its result."""

    source: str
    system: str
    messages: list[Message]
    awaits_reply: bool = False
    """It is a request whose reply was not logged, so its last turn is the question."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    model: str = ""
    day: date | None = None
    kept: dict[str, Any] = field(default_factory=dict)
    """The log's own fields that are to become columns."""

    @classmethod
    def read(cls, source: str, logged: list[Any], system: Any = None) -> LoggedConversation:
        """From Anthropic's or OpenAI's chat messages. Raises `ValueError` or `Unusable`."""
        if any(map(_has_media, logged)):
            raise Unusable("have an image, audio or a file")
        logged = list(map(_with_plain_role, logged))
        leading = list(takewhile(_is_system, logged))
        texts = [paragraphs_of(system), *(paragraphs_of(message.get("content")) for message in leading)]
        turns = _with_replies_whole([_as_turn(message) for message in logged[len(leading) :]])
        pieces = [each for turn in turns for each in _by_block(turn)]
        steps = read_trajectory(pieces, longest_result=None, separator="\n")
        return cls(source, "\n\n".join(filter(str.strip, texts)), _messages_of(steps))


def day_of(*times: Any) -> date | None:
    """The day of the first of `times` that can be read. None if the log gives no time.

    Raises `ValueError` if none can, since the day of the import would make an old conversation count as recent.
    """
    texts = [text for each in times if each and (text := as_text(each).strip())]
    for text in texts:
        for read in (_unix_day, _iso_day, _year_first_day, _mail_day):
            with suppress(ValueError, OverflowError, OSError, InputError):
                return read(text)
    if texts:
        raise ValueError(f"the time {texts[0]!r:.40} cannot be read. Write it year first, as in 2027-01-31.")
    return None


def is_day(value: Any) -> bool:
    with suppress(ValueError):
        return day_of(value) is not None
    return False


def _unix_day(text: str) -> date:
    return datetime.fromtimestamp(unix_seconds(text), UTC).date()


def unix_seconds(text: str) -> float:
    """In any unit from seconds to nanoseconds."""
    seconds = float(text)
    if not _EARLIEST_UNIX_TIME <= seconds < math.inf:
        raise ValueError(text)
    while seconds > 10**11:
        seconds /= 1000
    return seconds


def _iso_day(text: str) -> date:
    return datetime.fromisoformat(text).date()


def _year_first_day(text: str) -> date:
    return read_date(text, "")


def _mail_day(text: str) -> date:
    return parsedate_to_datetime(text).date()


def tools_of(declared: Any) -> list[dict[str, Any]]:
    """The application's own tools in Anthropic's form, from that or from any of OpenAI's and OpenTelemetry's."""
    tools = []
    for each in objects_in(declared):
        tool = each.get("function", each)
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            continue
        if tool.get("type") not in (None, "function", "custom"):
            continue  # The API runs it, and it has no schema.
        schema = tool.get("input_schema") or tool.get("parameters") or {"type": "object"}
        tools.append({"name": tool["name"], "description": as_text(tool.get("description")), "input_schema": schema})
    return tools


def blocks_in(message: Any) -> list[dict[str, Any]]:
    content = message.get("content") if isinstance(message, dict) else None
    return objects_in(content)


def _has_media(message: Any) -> bool:
    """A tool's result holds its blocks as a message does."""
    return any(
        as_text(block.get("type")) in _MEDIA or (block.get("type") == "tool_result" and _has_media(block))
        for block in blocks_in(message)
    )


def _with_plain_role(message: Any) -> Any:
    """A spreadsheet or a database may have `User` or `ASSISTANT`."""
    if isinstance(message, dict) and isinstance(role := message.get("role"), str):
        return {**message, "role": normalise(role).strip().lower()}
    return message


def opens_with_system(messages: list[Any]) -> bool:
    return _is_system(_with_plain_role(messages[0]))


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in _SYSTEM_ROLES


def _as_turn(message: Any) -> Any:
    """A case has system text only at its start, so a later one keeps its place as an aside in the user's turn."""
    if _is_system(message):
        return {"role": "user", "content": f"<system>{paragraphs_of(message.get('content'))}</system>"}
    return message


def _by_block(message: Any) -> list[Any]:
    """A trajectory runs a turn's texts together, which would hide from masking where a number ends."""
    if blocks_in(message) and message.get("role") == "user":
        return [message | {"content": [block]} for block in message["content"]]
    return [message]


def _with_replies_whole(messages: list[Any]) -> list[Any]:
    """Some logs have an entry for each block of a reply."""

    def is_blocks(message: Any) -> bool:
        return bool(blocks_in(message)) and message.get("role") == "assistant" and not message.get("tool_calls")

    joined: list[Any] = []
    for message in messages:
        if joined and is_blocks(joined[-1]) and is_blocks(message):
            joined[-1] = {"role": "assistant", "content": joined[-1]["content"] + message["content"]}
        else:
            joined.append(message)
    return joined


def _messages_of(steps: list[TraceStep]) -> list[Message]:
    """Calls are numbered afresh: hosts reuse ids, and equal conversations must come out equal."""
    messages: list[Message] = []
    ids = (f"call_{number}" for number in count(1))

    def add(role: str, blocks: list[dict[str, Any]]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for step in steps:
        calls = list(zip(step.calls, ids, strict=False))
        if step.text.strip():
            add(step.role, [{"type": "text", "text": step.text}])
        if calls:
            add("assistant", [_use(call, call_id) for call, call_id in calls])
        if calls and (step is not steps[-1] or any(call.result is not None for call in step.calls)):
            add("user", [_result(call, call_id) for call, call_id in calls])
    return messages


def _use(call: ToolCall, call_id: str) -> dict[str, Any]:
    """The API takes only an object, so what a model wrote that is not one goes inside it."""
    arguments = call.input or {}
    if not isinstance(arguments, dict):
        arguments = {"arguments": arguments}
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": arguments}


def _result(call: ToolCall, call_id: str) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": call_id}
    block["content"] = _NO_RESULT if call.result is None else call.result
    if call.is_error or call.result is None:
        block["is_error"] = True
    return block
