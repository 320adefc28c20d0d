"""Splits a streamed reply into its events. A stream that does not show its end may have been cut off."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tallystick.evals.datasets.tables import as_text
from tallystick.evals.datasets.tables.paths import ABSENT, value_at
from tallystick.evals.datasets.tables.rows import Row

FORMATS = {
    "text/event-stream": "sse",
    **dict.fromkeys(["application/x-ndjson", "application/ndjson", "application/jsonl"], "ndjson"),
}
DONE = "[DONE]"
_LINE_END = re.compile(r"\r\n|\r|\n")  # Not `splitlines`, which also splits at characters that JSON allows in text.
_LAST_EVENTS = ("done", "end", "finish", "message_stop", "message_end", "response.completed")
_ASIDE = re.compile(r"reasoning|thinking|function_call|tool[-_](call|input)", re.IGNORECASE)


class StreamEvent(NamedTuple):
    name: str
    text: str


def events_in(text: str, stream_format: str) -> Iterator[StreamEvent]:
    lines = _LINE_END.split(text)
    if stream_format == "ndjson":
        yield from (StreamEvent("", line) for line in lines if line.strip())
        return
    name = ""
    data: list[str] = []
    for line in [*lines, ""]:
        field, _, value = line.partition(":")
        if field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
        elif not line and (name or data):
            yield StreamEvent(name, "\n".join(data))
            name = ""
            data = []


def is_last(event: StreamEvent, data: Any, done: dict[str, Any] | None) -> bool:
    """`done` is what the suite says the last event holds. Its `event` may also be the name of a server-sent one."""
    fields = Row(data) if isinstance(data, dict) else Row()
    if event.name:
        fields.setdefault("event", event.name)
    if done is not None:
        return all(_holds(fields, path, wanted) for path, wanted in done.items())
    names = (fields.get("event"), fields.get("type"))
    return event.text.strip() == DONE or fields.get("done") is True or any(name in _LAST_EVENTS for name in names)


def is_aside(event: StreamEvent, data: Any) -> bool:
    """OpenAI's Responses API and the AI SDK stream a model's reasoning under the same key as its answer."""
    kinds = [event.name, data.get("type"), data.get("event")] if isinstance(data, dict) else [event.name]
    return any(isinstance(kind, str) and _ASIDE.search(kind) for kind in kinds)


def _holds(fields: Row, path: str, wanted: Any) -> bool:
    found = value_at(fields, path)
    return found is not ABSENT and as_text(found) == as_text(wanted)
