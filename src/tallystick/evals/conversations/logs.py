"""Finds the conversations in log files. Each record's own shape says what wrote it, so no format is ever named."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tallystick.documents.text import read_text, refuse_fence
from tallystick.errors import InputError
from tallystick.evals.candidates.envelopes import batch_result
from tallystick.evals.candidates.replies import Outcome
from tallystick.evals.conversations import sessions, spans
from tallystick.evals.conversations.conversation import LoggedConversation, Unusable, day_of
from tallystick.evals.conversations.requests import read_request, request_in
from tallystick.evals.conversations.threads import ThreadPart, Threads, joined
from tallystick.evals.datasets.tables import Row, as_text, column_key, read_rows
from tallystick.evals.datasets.tables.paths import ABSENT, value_at
from tallystick.evals.datasets.tables.structured import json_values

Record = dict[str, Any]

FORMS = "Anthropic or OpenAI messages, a batch's requests and results, Claude Code transcripts, or GenAI spans"
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".yaml", ".yml")
_THREADS = ("conversationid", "threadid", "sessionid", "chatid")


class LogReader:
    """`keep` has the dotted paths of a record's own fields that are to become columns."""

    def __init__(self, keep: Sequence[str] = (), encoding: str | None = None) -> None:
        self._keep = keep
        self._encoding = encoding
        # A batch's results come in another file than its requests, and in any order.
        self._requests: dict[str, list[tuple[Path, int, Record]]] = {}
        self._results: dict[str, tuple[str, Outcome]] = {}
        self._threads = Threads()
        self.skipped: Counter[str] = Counter()
        """Why conversations cannot be cases."""

    def read(self, paths: Iterable[Path]) -> Iterator[LoggedConversation]:
        for path in paths:
            yield from self._read_file(path)
        yield from self._join_threads()
        yield from self._join_batches()

    def _read_file(self, path: Path) -> Iterator[LoggedConversation]:
        threads: dict[str, tuple[int, list[Record]]] = {}
        is_known = False
        for number, (line, record) in enumerate(self._records(path)):
            if number == 0 and sessions.starts_a_transcript(record):
                with self._reading(path, line):
                    yield sessions.read_session(path.name, path)
                return
            with self._reading(path, line):
                if "custom_id" in record and self._note_batch_line(path, line, record):
                    is_known = True
                elif request := request_in(record):
                    is_known = True
                    yield self._with_kept(read_request(_source(path, line), record, request), record)
                elif "role" in record:
                    thread = next(filter(None, _thread_ids(record)), "")
                    threads.setdefault(thread, (line, []))[1].append(record)
            for span in spans.spans_in(record):
                is_known = True
                with self._reading(path, line):
                    yield self._with_kept(spans.read_span(_source(path, line), span), span["attributes"])
        for thread, (line, messages) in threads.items():
            self._threads.add(ThreadPart(thread, path, line, messages))
        if not (is_known or threads):
            hint = f"A span needs `{spans.INPUT}`, which is recorded only where capturing content is turned on."
            raise InputError(f"there is no conversation in this file. Give {FORMS}. {hint}", str(path))

    def _records(self, path: Path) -> Iterator[tuple[int, Record]]:
        if path.suffix.lower() in _TABLES:
            yield from read_rows(path, ("messages", "request", "role"), encoding=self._encoding)
            return
        text = read_text(path, self._encoding)
        refuse_fence(text, str(path))
        for line, value, _ in json_values(text, path, 0, len(text)):
            for record in _records_in(value):
                yield line, record

    def _note_batch_line(self, path: Path, line: int, record: Record) -> bool:
        custom_id = as_text(record["custom_id"])
        if request_in(record):
            self._requests.setdefault(custom_id, []).append((path, line, record))
        elif (outcome := batch_result(record)) is None:
            return False
        elif self._results.setdefault(custom_id, (f"{path}:{line}", outcome))[1] != outcome:
            raise ValueError(_one_batch_at_a_time(custom_id))
        return True

    def _join_threads(self) -> Iterator[LoggedConversation]:
        for parts in self._threads.groups():
            whole: list[ThreadPart] = []
            with self._reading(parts[0].path, parts[0].line):
                whole = joined(parts)
            for _, path, line, messages in whole:
                with self._reading(path, line):
                    conversation = LoggedConversation.read(_source(path, line), messages)
                    conversation.day = day_of(messages[0].get("timestamp"), messages[0].get("created_at"))
                    yield self._with_kept(conversation, messages[0])

    def _join_batches(self) -> Iterator[LoggedConversation]:
        for custom_id, (where, _) in self._results.items():
            requests = self._requests.get(custom_id)
            if not requests:
                fix = "A result does not hold its question, so give the file of the batch's requests too."
                raise InputError(f"no request has the custom_id {custom_id!r}. {fix}", where)
            if any(record != requests[0][2] for _, _, record in requests):
                raise InputError(_one_batch_at_a_time(custom_id), where)
        for custom_id, requests in self._requests.items():
            _, outcome = self._results.get(custom_id, ("", None))
            for path, line, record in requests:
                with self._reading(path, line):
                    conversation = read_request(_source(path, line), record, request_in(record) or {}, outcome)
                    yield self._with_kept(conversation, record)

    def _with_kept(self, conversation: LoggedConversation, record: Record) -> LoggedConversation:
        if self._keep:
            row = Row({column_key(key): value for key, value in record.items()})
            found = {path: value_at(row, path) for path in self._keep}
            conversation.kept = {path: value for path, value in found.items() if value is not ABSENT}
        return conversation

    @contextmanager
    def _reading(self, path: Path, line: int) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self.skipped[str(reason)] += 1
        except (ValueError, RecursionError) as error:
            raise InputError(str(error), f"{path}:{line}") from None


def _records_in(value: Any) -> Iterator[Record]:
    """A list is one conversation if it holds messages, and else a list of records."""
    match value:
        case [{"role": _} as first, *_] if not _thread_ids(first):
            yield {"messages": value}
        case list(items) | {"data": list(items)} | {"requests": list(items)} | {"conversations": list(items)}:
            for item in items:
                yield from _records_in(item)
        case dict():
            yield value


def _thread_ids(record: Record) -> list[str]:
    """However the keys are spelled, as in `conversationId`. One that a log leaves empty is blank."""
    values = {column_key(key).replace("_", ""): value for key, value in record.items()}
    return [as_text(values[key]) for key in _THREADS if key in values]


def _source(path: Path, line: int) -> str:
    """Without the folders, which name a person as often as not."""
    return f"{path.name}:{line}"


def _one_batch_at_a_time(custom_id: str) -> str:
    return f"the custom_id {custom_id!r} is used twice, so its result is ambiguous. Import each batch alone."
