"""What a custodian does by hand: seal a holdout, record that cases were shown, reveal some, and take stock."""

from __future__ import annotations

import os
import random
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from tallystick.documents.settings import Place
from tallystick.documents.text import MAX_FILE_BYTES
from tallystick.errors import InputError
from tallystick.evals.candidates.artifact import relative
from tallystick.evals.datasets.cases import id_of, load_cases, refuse_copies
from tallystick.evals.datasets.corpora import read_date
from tallystick.evals.datasets.includes import Includes
from tallystick.evals.datasets.seals import SEALED_SUFFIX
from tallystick.evals.datasets.tables import Row
from tallystick.evals.suite.suite import Dataset, Provenance
from tallystick.release import entries
from tallystick.release.holdout_access import budget_of
from tallystick.release.holdouts import attachments, holdouts, leaks
from tallystick.release.holdouts.exposed_files import read_exposed_file
from tallystick.release.holdouts.holdouts import Header, Key
from tallystick.release.holdouts.overlap import found_in
from tallystick.release.journal import Journal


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


class Sealing(NamedTuple):
    data: bytes
    entry: entries.Sealed
    """The line for the history."""
    included: list[Path]
    """The files whose text the cases include."""
    attached: list[Path]
    not_found: int
    """The cells that seem to name an attachment which was not sealed."""


def seal(
    journal: Journal,
    dataset: Dataset,
    out: Path,
    key: Key,
    by: str,
    *,
    budget: int,
    min_slice: int,
    attach: Sequence[Path] = (),
) -> Sealing:
    """Writes nothing. `attach` are folders whose pictures and PDFs are sealed too."""
    source = Path(str(dataset.file))
    home = journal.path.parent
    if not source.resolve().is_relative_to(home.resolve()):
        home = source.parent  # A custodian may keep the cases outside the project, with their files beside them.
    includes = Includes(source.parent, home)
    cases = load_cases([dataset], Path(), Place(str(source)), (), includes=includes)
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
    rows = [case.row for case in cases]
    file = relative(out, journal.path.parent)
    entry = entries.Sealed(
        by=by,
        holdout=header.id,
        file=file,
        cases=len(rows),
        budget=budget,
        content=leaks.content(rows),
        sketches=leaks.sketches(rows),
    )
    found = attachments.find_attachments(rows, source.parent, attach)
    data = holdouts.sealed(header, rows, attachments.contents_of(found), key)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"sealed, it would be over the limit of {MAX_FILE_BYTES >> 20:,} MB. Split it.", str(source))
    return Sealing(data, entry, includes.files, list(found.values()), attachments.count_missing(rows, found))


def is_unrecorded(journal: Journal, entry: entries.Sealed, key: Key, file: Path) -> bool:
    """Whether the file seals these very cases and the history does not have it, as after a sealing was killed."""
    try:
        header, rows = holdouts.unsealed(file, key)
    except InputError:
        return False
    return not journal.has_holdout(header.id) and leaks.content(rows) == entry.content


def expose(
    journal: Journal, file: Path, to: entries.Audience, key: Key | None, by: str, encoding: str | None
) -> tuple[entries.Exposed, list[entries.Sealed]]:
    """The record, and the holdouts that could not be searched.

    Every cell or line of the file is marked. With the key, so are holdouts' cells that stand in it in other words.
    """
    texts, documents, marks = read_exposed_file(file, encoding)
    if not marks:
        raise InputError("there is nothing in this file. Name the one that was shown.", str(file))
    seals = journal.of(entries.Sealed)
    opened = _opened(_located(journal), key)
    if documents and seals and not opened:
        fix = (
            "No sealed file in this project opens with it. Restore the file, or give its key." if key else "Give --key."
        )
        raise InputError(f"cases inside running text can be found only with the custodian's key. {fix}", str(file))
    searched = {each.content: opened[each.holdout] for each in seals if each.holdout in opened}
    count = 0
    for rows in searched.values():
        # Any column may be the one that a suite asks.
        columns = dict.fromkeys(column for row in rows for column in row)
        views = [telling := leaks.telling(rows), *(leaks.telling(rows, [column]) for column in columns)]
        needles = list(dict.fromkeys(text for view in views for own in view for text in own))
        marks |= {leaks.mark(needles[each]) for each in found_in(needles, texts, documents)}
        count += _retired(telling, marks)
    entry = journal.add(entries.Exposed(by=by, to=to, marks=sorted(marks), source=file.name, holdout_cases=count))
    return entry, [each for each in seals if each.content not in searched]


def reveal(journal: Journal, file: Path, key: Key, by: str, ids: Sequence[str], sample: int | None) -> list[Row]:
    """The cases, once it is on record that they were shown."""
    header, rows = holdouts.unsealed(file, key)
    if not journal.has_holdout(header.id):
        raise InputError(f"its record is not in {journal.path}. Restore that file, or work in its project.", str(file))
    numbers = {id_of(row["id"]) if "id" in row else str(number): number - 1 for number, row in enumerate(rows, 1)}
    for name in ids:
        if id_of(name) not in numbers:
            raise InputError(f"there is no case {name!r}, so nothing was revealed.", str(file))
    chosen = [numbers[id_of(name)] for name in ids] or random.SystemRandom().sample(
        range(len(rows)), min(sample or 0, len(rows))
    )
    marks = sorted(leaks.marks_of_shown([rows[index] for index in chosen]))
    journal.add(entries.Exposed(by=by, to="person", marks=marks, source=header.id, holdout_cases=len(chosen)))
    return [rows[index] for index in chosen]


def status(journal: Journal, key: Key | None) -> Iterator[Status]:
    exposed = {mark for each in journal.of(entries.Exposed) for mark in each.marks}
    located = _located(journal)
    opened = _opened(located, key)
    for each in journal.of(entries.Sealed):
        path, header = located.get(each.holdout, (journal.path.parent / each.file, None))
        known = Provenance(provenance=header.provenance, owner=header.owner, date=header.date) if header else None
        rows = opened.get(each.holdout)
        retired = None if rows is None else _retired(leaks.telling(rows), exposed)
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
            relative(path, journal.path.parent),
            each.cases,
            retired,
            *budget_of(journal, each.holdout),
            known,
            sorted(access, key=lambda one: one["at"]),
        )


def _retired(telling: list[list[str]], marks: set[str]) -> int:
    return sum(not marks.isdisjoint(map(leaks.mark, own)) for own in telling)


def _opened(located: dict[str, tuple[Path, Header]], key: Key | None) -> dict[str, list[Row]]:
    return {
        name: holdouts.unsealed(path, key)[1]
        for name, (path, header) in located.items()
        if key and header.key == key.id
    }


def _located(journal: Journal) -> dict[str, tuple[Path, Header]]:
    """Each holdout by its id: where it was sealed, or wherever in the project it has been moved."""
    root = journal.path.parent
    seals = journal.of(entries.Sealed)
    wanted = {each.holdout for each in seals}
    found = dict[str, tuple[Path, Header]]()
    for path in chain((root / each.file for each in seals), _sealed_files(root)):
        if found.keys() == wanted:
            break
        with suppress(InputError):
            if (header := holdouts.read_header(path)).id in wanted:
                found.setdefault(header.id, (path, header))
    return found


def _sealed_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in (".git", ".venv", "node_modules")]
        yield from (Path(folder, name) for name in names if name.endswith(SEALED_SUFFIX))
