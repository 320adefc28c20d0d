"""Outputs that were recorded elsewhere, joined to cases by id. A case with no output is unscored, never wrong."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.cases import Case, id_of
from tallystick.evals.normalise import label
from tallystick.evals.replies import InfraError, Outcome, Reply
from tallystick.evals.suite import Candidate
from tallystick.evals.tables import Row, as_text, column_key, read_rows

COLUMNS = ("id", "output", "repeat", "error", "stop_reason", "latency", "cost", "tool_calls", "crash")
_NOT_KNOWN = frozenset({"", "null", "none", "nan", "n/a", "na", "-"})
_NO_ERROR = _NOT_KNOWN | {"false", "0"}
_ABSENT = InfraError("missing", "no output is recorded for this case")


class _Entry(msgspec.Struct, gc=False):
    line: int
    id: str | None
    repeat: int | None
    outcome: Outcome


def read_recorded(
    candidate: Candidate, folder: Path, place: Place, cases: list[Case], repeats: int, notes: list[str]
) -> list[list[Outcome]]:
    """Each case's outcomes, in the order of their repeats."""
    path = folder / str(candidate.recorded)
    entries = _entries(path, candidate, place)
    if not entries:
        raise InputError("there are no outputs here. Add a row with an id and an output for each case.", str(path))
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
    if len(strays) == len(entries):
        raise InputError(
            f"no id here is a case's id: this file starts with {strays[0]!r}, and the cases with {cases[0].id!r}. "
            "Use the same ids in both.",
            f"{path}:{entries[0].line}",
        )
    if strays:
        notes.append(
            f"{path.name} has outputs for ids that no case has, such as {strays[0]!r} ({len(strays):,} in all)."
        )
    return list(table.values())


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
    for line, row in read_rows(path, keys.values(), encoding=candidate.encoding, sheet=candidate.sheet):
        try:
            entries.append(_entry(line, {name: row[key] for name, key in keys.items() if key in row.keys()}, row))  # noqa: SIM118
        except ValueError as error:
            raise InputError(str(error), f"{path}:{line}") from None
    return entries


def _entry(line: int, cells: dict[str, Any], row: Row) -> _Entry:
    outcome: Outcome
    if "error" in cells and label(error := as_text(cells["error"])) not in _NO_ERROR:
        outcome = InfraError("harness", f"recorded error: {error}")
    elif "output" not in cells:
        raise ValueError(
            f"there is no `output` among {', '.join(row)}. Add it, or name its column with `columns: {{output: …}}`."
        )
    elif cells["output"] is None:
        outcome = InfraError("missing", "the recorded output is null")
    else:
        outcome = Reply(
            as_text(cells["output"]),
            stop_reason=label(as_text(cells.get("stop_reason"))) or None,
            tool_calls=_tool_calls(cells.get("tool_calls")),
            latency=_amount(cells, "latency"),
            cost=_amount(cells, "cost"),
            crash=as_text(cells.get("crash")) or None,
        )
    repeat = _amount(cells, "repeat")
    if repeat is not None and not repeat.is_integer():
        raise ValueError(f"the repeat is {repeat}. Write a whole number.")
    return _Entry(line, id_of(cells["id"]) if "id" in cells else None, None if repeat is None else int(repeat), outcome)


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
        return msgspec.json.decode(text, type=list[dict[str, Any]])
    except ValueError:
        raise ValueError('the tool_calls cannot be read. Write them as [{"name": "…", "input": {…}}].') from None
