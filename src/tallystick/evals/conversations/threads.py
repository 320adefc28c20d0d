"""Puts together the conversations of logs that have a message on each line.

A log that is rotated cuts a conversation in two, and its second half makes no sense alone. But ids may also start again
in each file, and two people's messages must never be joined. So the parts that share an id are joined only where
their times give the order and show them to be one. What stays in doubt is left out, and counted.
"""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tallystick.evals.conversations.conversation import Unusable, opens_with_system, unix_seconds
from tallystick.evals.datasets.packing import PackedList
from tallystick.evals.datasets.tables import as_text

_COUNT = re.compile(r".{1,7}|\D*0*\d{1,7}")
"""An id that is short, or numbered like `chat-0042`, may start again in each file."""
_LONGEST_PAUSE = 3600
"""Seconds, between two parts that have only such an id in common."""
_IN_DOUBT = (
    "share an id with one in another file, and no time shows them to be one "
    "(join the files in order, or import each alone)"
)


class ThreadPart(NamedTuple):
    """The messages in one file that have one id, which is blank if they have none."""

    thread: str
    path: Path
    line: int
    messages: list[dict[str, Any]]


class Threads:
    def __init__(self) -> None:
        self._parts = PackedList[ThreadPart]()
        self._files = Counter[str]()

    def add(self, part: ThreadPart) -> None:
        if _is_newest_first(part.messages):
            part.messages.reverse()
        self._parts.append(part)
        self._files[part.thread] += 1

    def groups(self) -> Iterator[list[ThreadPart]]:
        """The parts of each id, once every file has been added."""
        shared: dict[str, list[ThreadPart]] = defaultdict(list)
        for part in self._parts:
            if part.thread and self._files[part.thread] > 1:
                shared[part.thread].append(part)
            else:
                yield [part]
        yield from shared.values()


def joined(parts: list[ThreadPart]) -> list[ThreadPart]:
    """The conversations that the parts of one id make up. Raises `Unusable`."""
    parts = _without_repeats(parts)
    if len(parts) == 1 or all(opens_with_system(part.messages) for part in parts):
        return parts
    timed = [(_times_of(part.messages), part) for part in parts]
    if not all(times for times, _ in timed):
        raise Unusable(_IN_DOUBT)
    timed.sort(key=lambda each: (each[0][0], each[0][-1]))
    spans = [(times[0], times[-1]) for times, _ in timed]
    if len(set(spans)) < len(spans):
        raise Unusable(_IN_DOUBT)
    if _COUNT.fullmatch(parts[0].thread):
        for (before, earlier), (after, later) in pairwise(timed):
            overlaps = later.messages[0] in earlier.messages
            if not (overlaps or 0 <= after[0] - before[-1] <= _LONGEST_PAUSE):
                raise Unusable(_IN_DOUBT)
    # Exports may overlap, and several servers may each have logged some of the turns.
    seen: list[dict[str, Any]] = []
    runs = []
    for times, part in timed:
        runs.append([each for each in zip(times, part.messages, strict=True) if each[1] not in seen])
        seen += part.messages
    messages = [message for _, message in heapq.merge(*runs, key=lambda each: each[0])]
    return [timed[0][1]._replace(messages=messages)]


def _without_repeats(parts: list[ThreadPart]) -> list[ThreadPart]:
    """A later export may have all that an earlier one had."""
    kept: list[ThreadPart] = []
    for part in sorted(parts, key=lambda each: -len(each.messages)):
        if all(each.messages[: len(part.messages)] != part.messages for each in kept):
            kept.append(part)
    return kept


def _is_newest_first(messages: list[dict[str, Any]]) -> bool:
    """As a database may export them. Sorting instead would let two clocks put a reply before its question."""
    times = _times_of(messages)
    return bool(times) and times[0] > times[-1] and times == sorted(times, reverse=True)


def _times_of(messages: list[dict[str, Any]]) -> list[float]:
    """In seconds. Empty unless every message has one that can be read."""
    texts = [as_text(each.get("timestamp") or each.get("created_at")).strip() for each in messages]
    for read in (unix_seconds, _iso_seconds):
        with suppress(ValueError):
            return list(map(read, texts))
    return []


def _iso_seconds(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
