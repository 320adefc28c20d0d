"""Outputs that were recorded elsewhere, joined to cases by id. A case with no output is unscored, never wrong."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents.nesting import TooDeep, decode_json
from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates import envelopes
from tallystick.evals.candidates.definitions import RecordedCandidate
from tallystick.evals.candidates.passages import passages_in_file
from tallystick.evals.candidates.replies import STOP_REASONS, InfraError, Outcome, Reply
from tallystick.evals.candidates.trace import LIMITS, ToolCall, Trace, TraceStep
from tallystick.evals.candidates.trajectories import ends_in_refusal, read_arguments, read_trajectory
from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.datasets.cases import Case, id_of
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.packing import PackedList
from tallystick.evals.datasets.tables import Row, as_text, column_key, read_rows
from tallystick.evals.datasets.tables.paths import ABSENT, columns_for, steps_of, value_at
from tallystick.evals.suite.candidate import Candidate
from tallystick.locales.reasons import note

COLUMNS = (
    *("id", "output", "repeat", "error", "stop_reason", "latency", "cost"),
    *("tool_calls", "trajectory", "trace", "crash", "case_digest", "case_files", "context"),
)
_NOT_KNOWN = frozenset({"", "null", "none", "nan", "n/a", "na", "-"})
_NO_ERROR = _NOT_KNOWN | {"false", "0", "{}", "[]"}
_OTHER_NAMES = {"id": "custom_id", "stop_reason": "finish_reason"}
_SAMPLED_ROWS = 10_000
_NOTHING_KNOWN = Reply("")
_NO_ROW = InfraError("missing", "no output is recorded for this case")


class _Entry(msgspec.Struct, gc=False):
    line: int
    id: str | None
    repeat: int | None
    case_digest: str
    case_files: str


_Finder = Callable[[int, _Entry], int | None]
"""From an entry and its place in the file to its case's place in the suite."""


class Outputs(msgspec.Struct):
    """Each case's outcomes, in the order of their repeats."""

    outcomes: Sequence[Outcome]
    places: array[int]
    repeats: int

    def __getitem__(self, index: int) -> list[Outcome]:
        places = self.places[index * self.repeats : (index + 1) * self.repeats]
        return [_NO_ROW if place < 0 else self.outcomes[place] for place in places]


def read_recorded(
    candidate: RecordedCandidate, folder: Path, place: Place, cases: list[Case], repeats: int, notes: list[str]
) -> Outputs:
    path = folder / candidate.recorded
    entries = PackedList[_Entry].or_plain(len(cases))
    outcomes = PackedList[Outcome].or_plain(len(cases))
    first = 1
    all_have_digests = True
    nameless: list[int] = []
    for entry, outcome in _entries(path, candidate, place):
        entries.append(entry)
        outcomes.append(outcome)
        first = 0 if entry.repeat == 0 else first  # Repeats may be numbered from 0 or from 1.
        all_have_digests = all_have_digests and bool(entry.case_digest)
        if entry.id is None:
            nameless.append(entry.line)
    if not entries:
        raise InputError("there are no outputs here. Add a row with an id and an output for each case.", str(path))
    if all_have_digests:
        find = _by_digest(cases)
    elif nameless:
        find = _by_position(len(entries), nameless, len(cases), repeats, str(path))
    elif all(case.has_id for case in cases):
        find = _by_id(cases)
    else:
        shared = (candidate.columns or {}).get("id", _OTHER_NAMES["id"])
        find = _by_column(cases, shared) or _by_number(entries, len(cases), str(path))
    places, seen = array("i", [-1]) * (len(cases) * repeats), array("i", [0]) * len(cases)
    strays = 0
    stray = None
    for number, entry in enumerate(entries):
        if (index := find(number, entry)) is None:
            strays += 1
            if not stray:
                stray = f"{entry.id} (as it was)" if all_have_digests else f"{entry.id}"
            continue
        repeat = seen[index] if entry.repeat is None else entry.repeat - first
        seen[index] += 1
        if repeat >= repeats or places[index * repeats + repeat] >= 0:
            raise InputError(
                f"this is one output too many for case {cases[index].id!r}: the suite has `repeats: {repeats}`. "
                "Remove the row, or raise `repeats` and number each case's outputs in a `repeat` column.",
                f"{path}:{entry.line}",
            )
        places[index * repeats + repeat] = number
    if strays == len(entries) and not entries[0].case_digest:
        raise InputError(
            f"no id here is a case's id: this file starts with {stray!r}, and the cases with {cases[0].id!r}. "
            "Use the same ids in both, or name each file's id with `columns: {id: …}`.",
            f"{path}:{entries[0].line}",
        )
    if strays:
        notes.append(note("note_stray_outputs", file=path.name, example=repr(stray), strays=strays))
    return Outputs(outcomes, places, repeats)


def holds_conversations(written: Candidate, folder: Path) -> bool:
    """Whether the first recorded outputs have more to them than one reply. A fault in the file is reported later."""
    if written.recorded is None:
        return False
    candidate = RecordedCandidate(
        recorded=written.recorded, columns=written.columns, encoding=written.encoding, sheet=written.sheet
    )
    with suppress(InputError):
        for _, outcome in islice(_entries(folder / candidate.recorded, candidate, Place("")), _SAMPLED_ROWS):
            if isinstance(outcome, Reply) and outcome.trace and not outcome.trace.is_one_turn:
                return True
    return False


def _by_id(cases: list[Case]) -> _Finder:
    """Outputs are mostly in the cases' order, and then no table is needed."""
    table: dict[str | None, int] = {}
    last = 0

    def find(_: int, entry: _Entry) -> int | None:
        nonlocal last
        if not table:
            for index in (last + 1, last):
                if index < len(cases) and cases[index].id == entry.id:
                    return (last := index)
            table.update((case.id, index) for index, case in enumerate(cases))
        return table.get(entry.id)

    return find


def _by_column(cases: list[Case], column: str) -> _Finder | None:
    """For cases with no `id` that all have the column which holds the outputs' ids."""
    table: dict[str | None, int] = {}
    for index, case in enumerate(cases):
        if (value := value_at(case.row, column)) is ABSENT:
            return None
        if (first := table.setdefault(id_of(value), index)) != index:
            raise InputError(f"the {column} {id_of(value)!r} is also at {cases[first].where}. Change one.", case.where)
    return lambda _, entry: table.get(entry.id)


def _by_digest(cases: list[Case]) -> _Finder:
    """An exported run names each case by its content: one that has moved is found, and an edited one is not."""
    named, moved = _by_id(cases), cache(lambda: {case.digest: index for index, case in enumerate(cases)})

    def find(number: int, entry: _Entry) -> int | None:
        index = named(number, entry)
        if index is None or cases[index].digest != entry.case_digest:
            index = moved().get(entry.case_digest)
        if index is None or was_replaced(entry.case_files, cases[index].attached):
            return None
        return index

    return find


def _by_position(rows: int, nameless: list[int], cases: int, repeats: int, name: str) -> _Finder:
    """Only where that can have but one meaning. `nameless` are the lines with no id."""
    if not rows == len(nameless) == cases or repeats > 1:
        raise InputError(
            f"rows without an id are matched by position, which needs one for each of the {cases:,} cases; "
            f"there are {rows:,}. Give every row an id, or name the id's column with `columns:`.",
            f"{name}:{nameless[0]}",
        )
    return lambda number, _: number


def _by_number(entries: Sequence[_Entry], cases: int, name: str) -> _Finder:
    ids = {entry.id for entry in entries}
    start = int("0" not in ids)
    if len(ids) != cases or not ids.issuperset(map(str, range(start, start + cases))):
        raise InputError(
            f"the cases have no id column, so the ids here must number all {cases:,} of them, from 0 or from 1. "
            "Add an id column to the cases, or name theirs with the dataset's `columns: {id: …}`.",
            name,
        )
    return lambda _, entry: int(entry.id or 0) - start


def _entries(path: Path, candidate: RecordedCandidate, place: Place) -> Iterator[tuple[_Entry, Outcome]]:
    renamed = candidate.columns or {}
    for name in renamed.keys() - set(COLUMNS):
        raise place["columns"].error(f"recorded outputs have no {name!r}. {suggest(name, COLUMNS)}")
    paths = {name: renamed.get(name, name) for name in COLUMNS}
    keys = {name: column_key(each) for name, each in paths.items()}
    nested = {name: each for name, each in renamed.items() if len(columns_for(each)) > 1}
    others = {name: key for name, key in _OTHER_NAMES.items() if name not in renamed}
    wanted = set[str]().union(*map(columns_for, paths.values()))
    where = ""
    present: set[str] = set()
    for line, row in read_rows(path, wanted, encoding=candidate.encoding, sheet=candidate.sheet, pad=False):
        where = where or f"{path}:{line}"
        present.update(columns := row.keys())
        cells = {name: row[key] for name, key in keys.items() if key in columns}
        try:
            if nested or not columns.isdisjoint(others.values()):
                _add_found(cells, row, nested, others)
                present.update(keys[name] for name in cells if name in keys)
            if "custom_id" in columns and _add_batch_result(cells, row, renamed):
                present.add("output")
            yield _entry(line, cells)
        except ValueError as error:
            raise InputError(str(error), f"{path}:{line}") from None
    if not where:
        return
    for name in renamed:
        if keys[name] not in present:
            raise InputError(f"there is no column {renamed[name]!r}. {suggest(keys[name], sorted(present))}", where)
    if present.isdisjoint(keys[name] for name in ("output", "error", "crash", "trajectory")):
        raise InputError(
            f"there is no `output` among {', '.join(sorted(present))}. Name it with `columns: {{output: …}}`.", where
        )
    for column in sorted(present) if keys["id"] not in present else ():
        if re.search(r"(^|[_-]|case|task)(id|index|idx|no)$|番号$", column) and column != "request_id":
            raise InputError(
                f"there is no `id`, and {column!r} may be it. Say so with `columns: {{id: {column}}}`.", where
            )


def _add_found(cells: dict[str, Any], row: Row, nested: dict[str, str], others: dict[str, str]) -> None:
    """Adds the cells that are at a dotted path, or under another API's name."""
    for name, path in (nested | others).items():
        if name not in cells and (value := value_at(row, path)) is not ABSENT:
            cells[name] = value
    if "output" in nested:
        # A path may lead into a response, whose stop reason and errors still count.
        steps = steps_of(nested["output"])
        around = (envelopes.opened(value_at(row, ".".join(steps[:end]))) for end in range(1, len(steps)))
        cells["envelope"] = next(filter(None, around), None)


def _add_batch_result(cells: dict[str, Any], row: Row, renamed: dict[str, str]) -> bool:
    """Gives whether the row is a line of a batch's results."""
    if (result := envelopes.batch_result(row)) is None:
        return False
    cells["envelope"] = result
    if "id" not in renamed:
        cells["id"] = row["custom_id"]  # OpenAI's own `id` names the request, and no case.
    if isinstance(result, Reply) and "output" not in renamed:
        cells.setdefault("output", result.text)
    return True


def _entry(line: int, cells: dict[str, Any]) -> tuple[_Entry, Outcome]:
    repeat = _amount(cells, "repeat")
    if repeat is not None and not repeat.is_integer():
        raise ValueError(f"the repeat is {repeat}. Write a whole number.")
    case_id = id_of(cells["id"]) if "id" in cells else None
    number = None if repeat is None else int(repeat)
    entry = _Entry(line, case_id, number, as_text(cells.get("case_digest")), as_text(cells.get("case_files")))
    return entry, _outcome(cells)


def _outcome(cells: dict[str, Any]) -> Outcome:
    def said(name: str) -> str | None:
        return text if name in cells and label(text := as_text(cells[name])) not in _NO_ERROR else None

    if isinstance(around := cells.get("envelope"), InfraError):
        return around
    if error := said("error"):
        return InfraError("harness", f"recorded error: {error}")
    if crash := said("crash"):
        return Reply("", latency=_amount(cells, "latency"), cost=_amount(cells, "cost"), crash=crash)
    output = cells.get("output")
    # An export's output was a candidate's own answer, whatever it looks like.
    inside = None if cells.get("case_digest") else envelopes.opened(output) or envelopes.bare_message(output)
    if isinstance(inside, InfraError):
        return inside
    known = inside or around or _NOTHING_KNOWN
    calls = _tool_calls(cells.get("tool_calls"))
    trace = _trace(cells, calls)
    if inside:
        output = inside.text
    elif output is None and (trace or around):
        output = trace.answer if trace else known.text
    if output is None:
        return InfraError("missing", "the row has no output")
    stop_reason = label(said("stop_reason") or "") or known.stop_reason
    stop_reason = envelopes.OPENAI_STOP_REASONS.get(stop_reason or "", stop_reason)
    if stop_reason in (None, "end_turn") and (messages := cells.get("trajectory")) and ends_in_refusal(messages):
        stop_reason = "refusal"
    if stop_reason not in (None, *STOP_REASONS, *LIMITS):
        return InfraError("api", f"the recorded reply ended with {stop_reason}")
    if trace and (calls is None or not cells.get("case_digest")):
        calls = trace.tool_calls
    return Reply(
        as_text(output),
        stop_reason,
        known.tool_calls if calls is None else calls,
        _amount(cells, "latency"),
        _amount(cells, "cost"),
        trace=trace or known.trace,
        context=passages_in_file(cells.get("context")),
    )


def _trace(cells: dict[str, Any], calls: list[dict[str, Any]] | None) -> Trace | None:
    """A run's export has whole traces. Other tools use that name for other things."""
    if isinstance(exported := cells.get("trace"), dict) and cells.get("case_digest"):
        return msgspec.json.decode(as_text(exported), type=Trace)
    if not (written := cells.get("trajectory")):
        return None
    steps = read_trajectory(written)
    if calls and not any(step.calls for step in steps):  # The words and the calls were kept apart.
        steps.insert(0, TraceStep("assistant", calls=[ToolCall("", each["name"], each["input"]) for each in calls]))
    return Trace(trajectory=steps)


def _amount(cells: dict[str, Any], name: str) -> float | None:
    if name not in cells or (text := label(as_text(cells[name]))) in _NOT_KNOWN:
        return None
    try:
        if 0 <= (amount := float(text)) < math.inf:
            return amount
    except ValueError:
        pass
    raise ValueError(f"the {name} is {text!r}. Write a number of 0 or more, with a point for decimals and no unit.")


def _tool_calls(cell: Any) -> list[dict[str, Any]] | None:
    # Other tools use this name for a count, which says nothing of which calls were made.
    if cell is None or not (text := as_text(cell).strip()).startswith("["):
        return None
    try:
        return [_tool_call(each) for each in decode_json(text)]
    except TooDeep as error:
        raise ValueError(f"in the tool_calls, {error}. Flatten them.") from None
    except ValueError:
        raise ValueError('the tool_calls cannot be read. Write them as [{"name": "…", "input": {…}}].') from None


def _tool_call(written: Any) -> dict[str, Any]:
    """A bare name, or a call as Anthropic, OpenAI or LangChain write it. One with no name would escape every `not`."""
    if isinstance(written, str):
        return {"name": written, "input": None}
    call = written.get("function", written) if isinstance(written, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ValueError("a call has no name")
    given = next((call[key] for key in ("input", "arguments", "args", "parameters") if key in call), None)
    return {"name": call["name"], "input": read_arguments(given)}
