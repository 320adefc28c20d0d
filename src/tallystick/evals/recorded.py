"""Outputs that were recorded elsewhere, joined to cases by id. A case with no output is unscored, never wrong."""

from __future__ import annotations

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents.nesting import TooDeep, decode_json
from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.cases import Case, id_of
from tallystick.evals.normalise import label
from tallystick.evals.replies import STOP_REASONS, InfraError, Outcome, Reply
from tallystick.evals.suite import Candidate
from tallystick.evals.tables import as_text, column_key, read_rows
from tallystick.evals.trace import LIMITS, Trace
from tallystick.evals.trajectories import read_trajectory

COLUMNS = (
    *("id", "output", "repeat", "error", "stop_reason", "latency", "cost"),
    *("tool_calls", "trajectory", "trace", "crash", "case_digest"),
)
_NOT_KNOWN = frozenset({"", "null", "none", "nan", "n/a", "na", "-"})
_NO_ERROR = _NOT_KNOWN | {"false", "0", "{}", "[]"}
_OTHER_APIS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")
_ABSENT = InfraError("missing", "no output is recorded for this case")


class _Entry(msgspec.Struct, gc=False):
    line: int
    id: str | None
    repeat: int | None
    outcome: Outcome
    case_digest: str


def read_recorded(
    candidate: Candidate, folder: Path, place: Place, cases: list[Case], repeats: int, notes: list[str]
) -> list[list[Outcome]]:
    """Each case's outcomes, in the order of their repeats."""
    path = folder / str(candidate.recorded)
    entries = _entries(path, candidate, place)
    if not entries:
        raise InputError("there are no outputs here. Add a row with an id and an output for each case.", str(path))
    if all(entry.case_digest for entry in entries):
        _match_digests(entries, cases)
    else:
        _match_ids(entries, cases, repeats, str(path))
    # Repeats may be numbered from 0 or from 1.
    first = min(1, *(1 if entry.repeat is None else entry.repeat for entry in entries))
    table: dict[str | None, list[Outcome]] = {case.id: [_ABSENT] * repeats for case in cases}
    seen: Counter[str | None] = Counter()
    strays = []
    for entry in entries:
        if (outcomes := table.get(entry.id)) is None:
            strays.append(entry.id)
            continue
        index = seen[entry.id] if entry.repeat is None else entry.repeat - first
        seen[entry.id] += 1
        if index >= repeats or outcomes[index] is not _ABSENT:
            raise InputError(
                f"this is one output too many for case {entry.id!r}: the suite has `repeats: {repeats}`. "
                "Remove the row, or raise `repeats` and number each case's outputs in a `repeat` column.",
                f"{path}:{entry.line}",
            )
        outcomes[index] = entry.outcome
    if len(strays) == len(entries) and not entries[0].case_digest:
        raise InputError(
            f"no id here is a case's id: this file starts with {strays[0]!r}, and the cases with {cases[0].id!r}. "
            "Use the same ids in both.",
            f"{path}:{entries[0].line}",
        )
    if strays:
        notes.append(f"{path.name} has outputs for unknown cases, such as {strays[0]!r} ({len(strays):,} in all).")
    return list(table.values())


def _match_digests(entries: list[_Entry], cases: list[Case]) -> None:
    """An exported run names each case by its content: one that has moved is found, and an edited one is not."""
    digests = {case.id: case.digest for case in cases}
    moved = {case.digest: case.id for case in cases}
    for entry in entries:
        if digests.get(entry.id or "") != entry.case_digest:
            entry.id = moved.get(entry.case_digest, f"{entry.id} (as it was)")


def _match_ids(entries: list[_Entry], cases: list[Case], repeats: int, name: str) -> None:
    """Without ids on both sides, rows are matched by position, and only where that can have but one meaning."""
    ids = {entry.id for entry in entries}
    if None in ids:
        if ids != {None} or len(entries) != len(cases) or repeats > 1:
            raise InputError(
                f"rows without an id are matched by position, which needs one for each of the {len(cases):,} cases; "
                f"there are {len(entries):,}. Give every row an id, or name the id's column with `columns:`.",
                f"{name}:{next(entry.line for entry in entries if entry.id is None)}",
            )
        for entry, case in zip(entries, cases, strict=True):
            entry.id = case.id
    elif not all(case.has_id for case in cases):
        numbers = [str(number) for number in range(len(cases) + 1)]
        for start in (0, 1):
            by_number = dict(zip(numbers[start:], cases, strict=False))
            if ids == by_number.keys():
                for entry in entries:
                    entry.id = by_number[str(entry.id)].id
                return
        raise InputError(
            f"the cases have no id column, so the ids here must number all {len(cases):,} of them, from 0 or from 1. "
            "Add an id column to the cases.",
            name,
        )


def _entries(path: Path, candidate: Candidate, place: Place) -> list[_Entry]:
    renamed = candidate.columns or {}
    for name in renamed.keys() - set(COLUMNS):
        raise place["columns"].error(f"recorded outputs have no {name!r}. {suggest(name, COLUMNS)}")
    keys = {name: column_key(renamed.get(name, name)) for name in COLUMNS}
    entries = []
    present: set[str] = set()
    for line, row in read_rows(path, keys.values(), encoding=candidate.encoding, sheet=candidate.sheet, pad=False):
        present.update(columns := row.keys())
        try:
            entries.append(_entry(line, {name: row[key] for name, key in keys.items() if key in columns}))
        except ValueError as error:
            raise InputError(str(error), f"{path}:{line}") from None
    if not entries:
        return []
    where = f"{path}:{entries[0].line}"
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
    return entries


def _entry(line: int, cells: dict[str, Any]) -> _Entry:
    repeat = _amount(cells, "repeat")
    if repeat is not None and not repeat.is_integer():
        raise ValueError(f"the repeat is {repeat}. Write a whole number.")
    case_id = id_of(cells["id"]) if "id" in cells else None
    return _Entry(
        line, case_id, None if repeat is None else int(repeat), _outcome(cells), as_text(cells.get("case_digest"))
    )


def _outcome(cells: dict[str, Any]) -> Outcome:
    def said(name: str) -> str | None:
        return text if name in cells and label(text := as_text(cells[name])) not in _NO_ERROR else None

    output, stop_reason = cells.get("output"), label(said("stop_reason") or "") or None
    stop_reason = _OTHER_APIS.get(stop_reason or "", stop_reason)
    if error := said("error"):
        return InfraError("harness", f"recorded error: {error}")
    if crash := said("crash"):
        return Reply("", latency=_amount(cells, "latency"), cost=_amount(cells, "cost"), crash=crash)
    trace = _trace(cells)
    if output is None and trace:
        output = trace.answer
    if output is None:
        return InfraError("missing", "the row has no output")
    if isinstance(output, dict) and output.get("type") == "error" and "error" in output:
        return InfraError("api", f"recorded error: {as_text(output['error'])}")
    if stop_reason not in (None, *STOP_REASONS, *LIMITS):
        return InfraError("api", f"the recorded reply ended with {stop_reason}")
    if (
        isinstance(output, list)
        and output
        and all(isinstance(each, dict) and each.get("type") in _BLOCKS for each in output)
    ):
        output = "".join(as_text(block.get("text")) for block in output)
    return Reply(
        as_text(output),
        stop_reason,
        trace.tool_calls if trace else _tool_calls(cells.get("tool_calls")),
        _amount(cells, "latency"),
        _amount(cells, "cost"),
        trace=trace,
    )


def _trace(cells: dict[str, Any]) -> Trace | None:
    """A run's export has whole traces. Other tools use that name for other things."""
    if isinstance(exported := cells.get("trace"), dict) and cells.get("case_digest"):
        return msgspec.json.decode(as_text(exported), type=Trace)
    written = cells.get("trajectory")
    return Trace(trajectory=read_trajectory(written)) if written else None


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
        return msgspec.convert(decode_json(text), list[dict[str, Any]])
    except TooDeep as error:
        raise ValueError(f"in the tool_calls, {error}. Flatten them.") from None
    except ValueError:
        raise ValueError('the tool_calls cannot be read. Write them as [{"name": "…", "input": {…}}].') from None
