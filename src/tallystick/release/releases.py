"""Releases as the history has them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.ledger import envelopes
from tallystick.release import entries
from tallystick.release.attempts.recency import read_otherwise
from tallystick.release.journal import Journal
from tallystick.release.statement import InTotoStatement, Release

LAST = "last"


def id_of(payload: bytes) -> str:
    return sha256(payload).hexdigest()[:32]


def withdrawn(journal: Journal, *, in_any_suite: bool = False) -> dict[str, entries.Withdrawn]:
    """By release, its rollback. One holds for the candidate's earlier releases too, until its run is voided."""
    own = {each.release: each for each in journal.of(entries.Withdrawn)}
    voided = {each.run for each in journal.of(entries.Voided)}
    found: dict[str, entries.Withdrawn] = {}
    for each in journal.of(entries.Released):
        if each.release in own and each.run not in voided:
            earlier = _earlier_of_its_candidate(journal, each.release, in_any_suite=in_any_suite)
            found |= dict.fromkeys(earlier, own[each.release])
    return found | own


def rollback_of(journal: Journal, release: str) -> entries.Withdrawn | None:
    """What keeps the release from shipping. A candidate is the same under any suite's name."""
    return withdrawn(journal, in_any_suite=True).get(release)


def withdrawn_runs(journal: Journal) -> dict[str, entries.Withdrawn]:
    gone = withdrawn(journal)
    return {each.run: gone[each.release] for each in journal.of(entries.Released) if each.release in gone}


def suspended(journal: Journal) -> dict[str, entries.Suspended]:
    """By release, the suspensions that no one has lifted. One holds for the candidate's earlier releases too."""
    found: dict[str, entries.Suspended] = {}
    for each in journal.of(entries.Entry):
        if isinstance(each, entries.Suspended):
            found |= dict.fromkeys([each.release, *_earlier_of_its_candidate(journal, each.release)], each)
        elif isinstance(each, entries.Reinstated):
            for release in (each.release, *_earlier_of_its_candidate(journal, each.release)):
                found.pop(release, None)
    return found


def _earlier_of_its_candidate(journal: Journal, release: str, *, in_any_suite: bool = False) -> Iterator[str]:
    """The suite's releases before it that are of the same thing, or whose evidence is not here to show otherwise."""
    every = journal.of(entries.Released)
    own = next((each for each in every if each.release == release), None)
    if own is None:
        return
    for each in every[: every.index(own)]:
        if each.candidate != own.candidate or not (in_any_suite or each.suite == own.suite):
            continue
        theirs = evidence_of(journal, each)
        ours = theirs and evidence_of(journal, own)
        if not (theirs and ours and read_otherwise(ours.basis.artifact, theirs.basis.artifact)):
            yield each.release


def evidence_files(journal: Journal) -> list[Path]:
    return [journal.path.parent / each.file for each in journal.of(entries.Released)]


def newest(journal: Journal, suite: str) -> entries.Released | None:
    """The suite's newest release that has not been withdrawn. It may have expired."""
    gone = withdrawn(journal)
    found = (each for each in reversed(journal.of(entries.Released)) if each.release not in gone)
    return next((each for each in found if each.suite == suite), None)


def last(journal: Journal, suite: str | None) -> entries.Released | None:
    """What `last` means on a command line. Raises `InputError` rather than pick one of several suites."""
    suites = [suite] if suite else sorted({each.suite for each in journal.of(entries.Released)})
    if len(suites) > 1:
        raise InputError(f"Several suites have releases: {', '.join(suites)}. Say which, with --suite.")
    return newest(journal, suites[0]) if suites else None


def standing(journal: Journal, suite: str) -> entries.Released | None:
    """None once the newest has expired or is suspended: only a person may bring back a release that was replaced."""
    found = newest(journal, suite)
    return found if found and not _why_fallen(journal, found) else None


def what_stands(journal: Journal, suite: str) -> str:
    """As a clause."""
    if (found := newest(journal, suite)) is None:
        return f"no release of {suite} stands"
    if why := _why_fallen(journal, found):
        return f"no release of {suite} stands: {why}"
    return f"release {found.release[:12]} ({found.file}) stands"


def _why_fallen(journal: Journal, entry: entries.Released) -> str:
    """Blank if a suite's newest release stands."""
    if ended := expired_at(journal, entry):
        return f"{entry.release[:12]} was the last, and it expired at {ended}"
    if gone := rollback_of(journal, entry.release):
        return f"its candidate was rolled back with release {gone.release[:12]}"
    if suspension := suspended(journal).get(entry.release):
        return f"{entry.release[:12]} is suspended ({suspension.reason.rstrip('.')})"
    return ""


def has_passed(time: str) -> bool:
    return datetime.fromisoformat(time) <= datetime.now(UTC)


def expiry(journal: Journal, entry: entries.Released) -> str | None:
    if entry.datasets is not None:
        return entry.expires
    evidence = evidence_of(journal, entry)
    return evidence.ends if evidence else None


def datasets_of(journal: Journal, entry: entries.Released) -> list[str]:
    if entry.datasets is not None:
        return entry.datasets
    evidence = evidence_of(journal, entry)
    return [each.name for each in evidence.datasets] if evidence else []


def expired_at(journal: Journal, entry: entries.Released) -> str | None:
    ends = expiry(journal, entry)
    return ends if ends and has_passed(ends) else None


def named(journal: Journal, name: str, suite: str | None = None) -> entries.Released:
    """By `last`, by the start of its id, or by its evidence file."""
    if name == LAST:
        found = list(filter(None, [last(journal, suite)]))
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
    if (evidence := evidence_of(journal, entry)) is None:
        raise place.error(f"{entry.file} is not the evidence of release {entry.release[:12]}. Put that file back.")
    return evidence


def is_unrecorded_evidence(journal: Journal, run: str, file: Path) -> bool:
    """Whether the file is evidence of this run that the history does not have, as after a signing was killed."""
    payload = envelopes.payload_of(read_bytes(file)) or b""
    try:
        signed = msgspec.json.decode(payload, type=InTotoStatement).predicate
    except ValueError:
        return False
    return signed.run == run and all(each.release != id_of(payload) for each in journal.of(entries.Released))


def listed(journal: Journal) -> list[dict[str, Any]]:
    """Newest first."""
    gone = withdrawn(journal)
    gone_in_any_suite = withdrawn(journal, in_any_suite=True)
    suspensions = suspended(journal)
    replaced: set[str] = set()
    rows = []
    for entry in reversed(journal.of(entries.Released)):
        ends = expiry(journal, entry)
        if entry.release in gone:
            state = "withdrawn"
        else:
            state = "earlier" if entry.suite in replaced else "stands"
            replaced.add(entry.suite)
            if entry.release in gone_in_any_suite:  # Unlike its own suite's rollback, this brings no release back.
                state = "withdrawn"
            elif ends and has_passed(ends):
                state = "expired"
            elif entry.release in suspensions:
                state = "suspended"
        rows.append(msgspec.to_builtins(entry) | {"state": state, "expires": ends})
    return rows


def waivers(journal: Journal) -> list[dict[str, Any]]:
    """Newest first."""
    return [
        msgspec.to_builtins(each) | {"state": "expired" if has_passed(each.expires) else "holds"}
        for each in reversed(journal.of(entries.Waived))
    ]


def evidence_of(journal: Journal, entry: entries.Released) -> Release | None:
    file = journal.path.parent / entry.file
    payload = envelopes.payload_of(read_bytes(file)) if file.is_file() else None
    if payload is None or id_of(payload) != entry.release:
        return None
    return msgspec.json.decode(payload, type=InTotoStatement).predicate
