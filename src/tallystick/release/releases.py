"""Releases as the history has them."""

from __future__ import annotations

from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.ledger import envelopes
from tallystick.release import entries
from tallystick.release.journal import Journal
from tallystick.release.statement import Release, Statement

LAST = "last"


def id_of(payload: bytes) -> str:
    return sha256(payload).hexdigest()[:32]


def withdrawn(journal: Journal) -> dict[str, entries.Withdrawn]:
    return {each.release: each for each in journal.of(entries.Withdrawn)}


def withdrawn_runs(journal: Journal) -> dict[str, entries.Withdrawn]:
    gone = withdrawn(journal)
    return {each.run: gone[each.release] for each in journal.of(entries.Released) if each.release in gone}


def evidence_files(journal: Journal) -> list[Path]:
    return [journal.path.parent / each.file for each in journal.of(entries.Released)]


def standing(journal: Journal, suite: str | None = None) -> entries.Released | None:
    """The newest that has not been withdrawn."""
    gone = withdrawn(journal)
    found = (each for each in reversed(journal.of(entries.Released)) if each.release not in gone)
    return next((each for each in found if suite in (None, each.suite)), None)


def named(journal: Journal, name: str, suite: str | None = None) -> entries.Released:
    """By `last`, by the start of its id, or by its evidence file."""
    if name == LAST:
        found = list(filter(None, [standing(journal, suite)]))
    else:
        start = id_of(envelopes.payload_of(read_bytes(Path(name))) or b"") if Path(name).is_file() else name
        by_id = {each.release: each for each in journal.of(entries.Released)}
        found = [each for release, each in by_id.items() if start and release.startswith(start)]
    if len(found) != 1:
        raise InputError(f"{journal.path} has no single release {name!r}. `tallystick release list` shows them.")
    return found[0]


def recorded(journal: Journal, name: str, suite: str, place: Place) -> Release:
    """A release's evidence, known to be the right one by the history's digest of it."""
    try:
        entry = named(journal, name, suite)
    except InputError as error:
        raise place.error(error.message) from None
    file = journal.path.parent / entry.file
    payload = envelopes.payload_of(read_bytes(file)) if file.is_file() else None
    if payload is None or id_of(payload) != entry.release:
        raise place.error(f"{entry.file} is not the evidence of release {entry.release[:12]}. Put that file back.")
    return msgspec.json.decode(payload, type=Statement).predicate


def listed(journal: Journal) -> list[dict[str, Any]]:
    """Newest first."""
    gone = withdrawn(journal)

    def state(entry: entries.Released) -> str:
        if entry.release in gone:
            return "withdrawn"
        return "stands" if entry is standing(journal, entry.suite) else "earlier"

    return [msgspec.to_builtins(each) | {"state": state(each)} for each in reversed(journal.of(entries.Released))]
