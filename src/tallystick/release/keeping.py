"""What a custodian does by hand: seal a holdout, record that cases were shown, reveal some, and take stock."""

from __future__ import annotations

import random
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tallystick.documents.settings import Place
from tallystick.documents.text import read_text
from tallystick.errors import InputError
from tallystick.evals.artifact import relative
from tallystick.evals.cases import id_of, load_cases, refuse_copies
from tallystick.evals.corpora import read_date
from tallystick.evals.suite import Dataset, Provenance
from tallystick.evals.tables import Row, read_rows
from tallystick.release import entries, holdouts, leaks
from tallystick.release.custodian import budget_of
from tallystick.release.holdouts import Header, Key
from tallystick.release.journal import Journal
from tallystick.release.overlap import found_in

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".jsonl", ".ndjson")


class Status(msgspec.Struct):
    holdout: str
    file: str
    cases: int
    retired: int | None
    """None without the key."""
    budget: int
    spent: int
    provenance: Provenance | None
    access: list[dict[str, str]]


def seal(
    journal: Journal, dataset: Dataset, out: Path, key: Key, by: str, *, budget: int, min_slice: int
) -> tuple[bytes, entries.Sealed]:
    """The sealed file's bytes, and the line for the history."""
    cases = load_cases([dataset], Path(), Place(str(dataset.file)), ())
    refuse_copies(cases)
    if len(cases) < min_slice:
        raise InputError(
            f"there are {len(cases)} cases, too few to hide any one. Add some, or lower --min-slice.", str(dataset.file)
        )
    date = read_date(dataset.date, "--date") if dataset.date else datetime.now(UTC).date()
    header = Header(
        tallystick_holdout=holdouts.FORMAT,
        id=secrets.token_hex(6),
        key=key.id,
        cases=len(cases),
        min_slice=min_slice,
        provenance=dataset.provenance,
        owner=dataset.owner or by,
        date=str(date),
    )
    rows, file = [case.row for case in cases], relative(out, journal.path.parent)
    entry = entries.Sealed(
        by=by, holdout=header.id, file=file, cases=len(rows), budget=budget, sketch=leaks.sketch(rows)
    )
    return holdouts.sealed(header, rows, key), entry


def expose(
    journal: Journal, file: Path, to: entries.Audience, key: Key | None, by: str, encoding: str | None
) -> entries.Exposed:
    """Every cell or line of the file is marked. With the key, so are holdout cases that stand in it in other words."""
    if file.suffix.lower() in _TABLES:
        rows = [row for _, row in read_rows(file, (), encoding=encoding)]
        # A file of examples may have no header.
        texts, documents = (
            [*(text for row in rows for text in leaks.cells(row)), *(key for row in rows[:1] for key in row)],
            [],
        )
        marks = leaks.marks_of_shown(rows) | set(map(leaks.mark, texts))
    else:
        texts, documents = [], [read_text(file, encoding)]
        marks = {leaks.mark(line) for line in documents[0].splitlines() if line.strip()}
        if key is None and journal.of(entries.Sealed):
            raise InputError(
                "cases inside running text can be found only with the custodian's key. Give --key.", str(file)
            )
    count = 0
    for _, rows in _opened(journal, key):
        telling = leaks.telling(rows)
        needles = [(index, text) for index, own in enumerate(telling) for text in own]
        found = {needles[each][0] for each in found_in([text for _, text in needles], texts, documents)}
        found |= {index for index, text in needles if leaks.mark(text) in marks}
        marks |= {leaks.mark(text) for index in found for text in telling[index]}
        count += len(found)
    if not marks:
        raise InputError("there is nothing in this file. Name the one that was shown.", str(file))
    journal.add(entry := entries.Exposed(by=by, to=to, marks=sorted(marks), source=file.name, holdout_cases=count))
    return entry


def reveal(journal: Journal, file: Path, key: Key, by: str, ids: Sequence[str], sample: int | None) -> list[Row]:
    """The cases, once it is on record that they were shown."""
    header, rows = holdouts.unsealed(file, key)
    if header.id not in [each.holdout for each in journal.of(entries.Sealed)]:
        raise InputError(f"its record is not in {journal.path}. Restore that file, or work in its project.", str(file))
    numbers = {id_of(row["id"]) if "id" in row else str(number): number - 1 for number, row in enumerate(rows, 1)}
    for name in ids:
        if id_of(name) not in numbers:
            raise InputError(f"there is no case {name!r}, so nothing was revealed.", str(file))
    chosen = [numbers[id_of(name)] for name in ids] or random.SystemRandom().sample(
        range(len(rows)), min(sample or 0, len(rows))
    )
    telling = leaks.telling(rows)
    marks = sorted({leaks.mark(text) for index in chosen for text in telling[index]})
    journal.add(entries.Exposed(by=by, to="person", marks=marks, source=header.id, holdout_cases=len(chosen)))
    return [rows[index] for index in chosen]


def status(journal: Journal, key: Key | None) -> Iterator[Status]:
    exposed = {mark for each in journal.of(entries.Exposed) for mark in each.marks}
    opened = {header.id: rows for header, rows in _opened(journal, key)}
    for each in journal.of(entries.Sealed):
        path, rows = journal.path.parent / each.file, opened.get(each.holdout)
        header = holdouts.read_header(path)[0] if path.exists() else None
        known = (
            Provenance(provenance=header.provenance, owner=header.owner, date=header.date)
            if header and header.id == each.holdout
            else None
        )
        retired = (
            None if rows is None else sum(not exposed.isdisjoint(map(leaks.mark, own)) for own in leaks.telling(rows))
        )
        access = [{"at": each.at, "by": each.by, "what": "sealed"}]
        access += [
            {"at": one.at, "by": one.by, "what": f"run {one.run}"}
            for one in journal.of(entries.Spent)
            if one.holdout == each.holdout
        ]
        access += [
            {"at": one.at, "by": one.by, "what": f"revealed {one.holdout_cases}"}
            for one in journal.of(entries.Exposed)
            if one.source == each.holdout
        ]
        yield Status(
            each.holdout,
            each.file,
            each.cases,
            retired,
            *budget_of(journal, each.holdout),
            known,
            sorted(access, key=lambda one: one["at"]),
        )


def _opened(journal: Journal, key: Key | None) -> Iterator[tuple[Header, list[Row]]]:
    for name in dict.fromkeys(each.file for each in journal.of(entries.Sealed)):
        if key and (path := journal.path.parent / name).exists() and holdouts.read_header(path)[0].key == key.id:
            yield holdouts.unsealed(path, key)
