"""The two ways on from a ledger that is lost or damaged: restoring a backup, and starting anew. Both open a gap.

A restore never takes back an event that is still there. Under the write lock, the events that follow the backup's last
one are added to it, and the result replaces the rows in one transaction. Running programs keep their connections, and
their actions in flight are still in the ledger when they come to record the outcome. Whatever does not follow from the
backup is set aside in a file, never deleted.
"""

from __future__ import annotations

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tallystick.config.database import Address, key_file_of
from tallystick.errors import InputError, LedgerError
from tallystick.ledger import keys
from tallystick.ledger.chain import NULL, Event, StoredRow, decode_record, link, payload_digest
from tallystick.ledger.continuity.continuity import ARMED, RUNNING, Continuity, Discontinued, stored_pauses
from tallystick.ledger.continuity.gaps import moment, record_gap
from tallystick.ledger.continuity.pauses import put_back
from tallystick.ledger.host.liveness import Locks, file_locks
from tallystick.ledger.host.private import make_folder_for
from tallystick.ledger.layout.writes import TableWrites
from tallystick.ledger.ledger import open_store
from tallystick.ledger.snapshot import HEAD, LedgerSnapshot
from tallystick.ledger.sqlite import space, tables
from tallystick.ledger.sqlite.store import SqliteStore
from tallystick.ledger.store import NoLedger, Store
from tallystick.ledger.transaction import ERASURE, ErasedEvents, Transaction, decode_state
from tallystick.ledger.upkeep import backup
from tallystick.system.files import cause_and_fix

if TYPE_CHECKING:
    from tallystick.config import Project

_PATIENCE = 30
QUIET_SECONDS = 5.0
"""How long to wait for work on a lost ledger to end."""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Restored(msgspec.Struct):
    events: int = 0
    """How many came from the backup."""
    kept: int = 0
    """How many later events were still in the ledger, and stay."""
    has_key: bool = True
    """False when neither the backup nor this host has the key that the ledger needs."""
    key_was_replaced: bool = False
    """The later events include a `replace-key`, so the backup's actions are no longer recognised."""
    set_aside: list[str] = []
    """The files that hold what was replaced."""


def restore(file: Path, address: Address, by: str, project: Project | None = None) -> Restored:
    """Restores a backup into a ledger that may be missing, damaged or in use, and opens a gap.

    Raises `InputError`, with nothing changed, if the backup does not verify or an action in flight would be lost.
    """
    continuity = Continuity(address, project)
    with ExitStack() as stack:
        rows, key = stack.enter_context(backup.opened(file))
        checked = backup.verify_rows(rows)
        if not (checked.ok and checked.events):
            problem = checked.problems[0] if checked.problems else "it has no events"
            raise InputError(f"this backup is not whole ({problem}), so nothing was restored. Use another.", str(file))
        result = Restored(events=checked.events)
        store = stack.enter_context(closing(_usable_store(address, result.set_aside)))
        draft = stack.enter_context(_draft_of(rows, address))

        def merged(present: LedgerSnapshot) -> LedgerSnapshot:
            result.kept = _roll_forward(present, draft)
            with draft.read() as snapshot:
                _require_nothing_in_flight_lost(present, snapshot, store.locks())
                continuity.require_lost_work_ended(snapshot, store.locks())
                paused = [each.tool for each in stored_pauses(present).standing]
                paused += continuity.lost_pauses(snapshot, continuity.marks())
                used_keys = _keep_what_is_replaced(present, snapshot, store, result)
                result.key_was_replaced = rows.state(keys.KEY_CHECK) not in (None, snapshot.state(keys.KEY_CHECK))
                result.has_key = _bring_key(snapshot, key, key_file_of(store.address), result.set_aside)
            used_keys |= {mark.key for mark in continuity.marks()}
            draft.write(lambda transaction: _record_restore(transaction, continuity.place, by, result, used_keys))
            draft.write(lambda transaction: put_back(transaction, paused))
            return stack.enter_context(draft.read())

        store.rewrite(merged)
        continuity.write(store, lambda _: None, accounts_for_loss=True)
    return result


def start_anew(address: Address, by: str, note: str, project: Project | None = None) -> list[str]:
    """Goes on without the ledger that guarded the earlier writes, and opens a gap. Returns the files set aside.

    Raises `InputError` for a ledger that can be used as it is.
    """
    if not note.strip():
        raise InputError("The note is empty. Say why the ledger is started anew.")
    continuity = Continuity(address, project)
    set_aside: list[str] = []
    with closing(_usable_store(address, set_aside)) as store:
        if _is_in_order(store, continuity):
            raise InputError(
                f"The ledger at {continuity.place} can be used as it is, and was left alone. "
                "To give up its past, remove it first."
            )
        marks = continuity.marks()

        def work(transaction: Transaction) -> None:
            continuity.require_lost_work_ended(transaction.snapshot, store.locks())
            keys.adopt_key(transaction, key_file_of(store.address))
            transaction.append("ledger", "started_anew", {"by": by}, payload=note, states={ARMED: continuity.place})
            keys_changed = {mark.key for mark in marks} != {transaction.state(keys.KEY_CHECK, str)}
            record_gap(transaction, "The ledger was started anew, without its past", keys_changed=keys_changed)
            put_back(transaction, continuity.lost_pauses(transaction.snapshot, marks))

        continuity.write(store, work, accounts_for_loss=True)
    return set_aside


def _is_in_order(store: Store, continuity: Continuity) -> bool:
    try:
        continuity.gap(store)
    except Discontinued:
        return False
    with store.read() as snapshot:
        return snapshot.hash_at(1) is not None


def _usable_store(address: Address, set_aside: list[str]) -> Store:
    """The ledger's store, or an empty one in place of one that is missing or damaged."""
    if store := _sound_store(address):
        return store
    if isinstance(address, Path):
        path = address.resolve()
        if Path(f"{path}.locks").exists():
            _require_quiet(file_locks(Path(f"{path}.locks")), address)
        set_aside += _move_files_aside(path)
        return open_store(address, True, _PATIENCE)
    with ExitStack() as on_failure:
        store = on_failure.enter_context(closing(open_store(address, True, _PATIENCE)))
        _require_quiet(store.locks(), address)
        on_failure.pop_all()
    return store


def _sound_store(address: Address) -> Store | None:
    with ExitStack() as unless_sound:
        try:
            store = unless_sound.enter_context(closing(open_store(address, False, _PATIENCE)))
            with store.read() as snapshot:
                if not list(snapshot.query(HEAD, ())):
                    return None
                if isinstance(address, Path) and store.damage(snapshot):
                    return None
        except NoLedger:
            return None
        except LedgerError as error:
            # A file that is only locked, forbidden, newer or another program's must not be moved.
            if getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                return None
            raise
        unless_sound.pop_all()
    return store


def _require_quiet(locks: Locks, address: Address) -> None:
    """What still runs cannot record its outcome, and could land after a readback had missed it."""
    deadline = time.monotonic() + QUIET_SECONDS
    while locks.is_any_held():
        if time.monotonic() > deadline:
            raise InputError(
                f"A tool, a run or a proxy is still at work on the ledger that was at {address}, so nothing was "
                "done. Stop it or wait for it, then try again."
            )
        time.sleep(0.02)


def _move_files_aside(path: Path) -> list[str]:
    """A log that was left behind would be read as the new file's."""
    kept = backup.aside(path, "damaged")
    moved = []
    try:
        Path(f"{path}-shm").unlink(missing_ok=True)
        for suffix in ("-wal", ""):
            part = Path(f"{path}{suffix}")
            if part.is_file() and part.stat().st_size:
                moved.append(str(part.rename(f"{kept}{suffix}")))
    except OSError as error:
        why = cause_and_fix(error, "Check the folder's permissions.")
        raise LedgerError(f"{path} cannot be moved aside {why}") from None
    return moved


@contextmanager
def _draft_of(rows: LedgerSnapshot, address: Address) -> Iterator[SqliteStore]:
    """A copy to work on. It is beside the ledger, where there is room for one, and as private."""
    near = address.resolve() if isinstance(address, Path) else address.locks_file
    try:
        make_folder_for(near, ignored="*")
        scratch = tempfile.TemporaryDirectory(dir=near.parent, prefix=f"{near.name}.restoring-")
    except OSError as error:
        raise LedgerError(f"{near.parent} cannot be written ({error.strerror}). Check its permissions.") from None
    with scratch as folder, closing(SqliteStore(Path(folder, "draft.db"), create=True, patience=_PATIENCE)) as draft:
        draft.rewrite(lambda _: rows)
        yield draft


def _roll_forward(present: LedgerSnapshot, draft: SqliteStore) -> int:
    """Adds the events that follow the draft's last, as far as they are whole. Returns their number."""
    with draft.frozen() as connection:
        [(start, head)] = connection.execute(HEAD)
        length = start
        for events in present.by_row(after=start):
            if not _follow(events, length, head):
                break
            _apply(events, connection)
            length = events[-1].seq
            head = events[-1].hash
        connection.execute("COMMIT")
    return int(length - start)


def _follow(events: list[StoredRow], length: int, head: bytes) -> bool:
    for seq, row in enumerate(events, length + 1):
        head = link(head, seq, row.subject, row.kind, row.record)
        if (row.seq, row.hash) != (seq, head):
            return False
        if row.payload is not None and payload_digest(row.payload) != decode_record(row.record).payload:
            return False
    return True


def _apply(events: list[StoredRow], connection: sqlite3.Connection) -> None:
    changes: dict[str, bytes | None] = {}
    for row in events:
        for key, value in decode_record(row.record).states.items():
            changes[key] = None if value == NULL else bytes(value)
    tables.write(connection, TableWrites(events, changes))
    for row in events:
        if (row.subject, row.kind) == ERASURE:  # What was erased after the backup stays erased.
            space.remove_payloads(connection, Event(row).facts(ErasedEvents).events)


def _require_nothing_in_flight_lost(present: LedgerSnapshot, draft: LedgerSnapshot, locks: Locks) -> None:
    lost = set(present.states(RUNNING)) - set(draft.states(RUNNING))
    if any(locks.is_held(decode_state(key, value, int)) for key, value in lost):
        raise InputError(
            "The ledger does not follow from this backup, and an action is running on it that would be lost. "
            "Nothing was restored. Stop the programs or wait for them, then try again."
        )


def _keep_what_is_replaced(present: LedgerSnapshot, draft: LedgerSnapshot, store: Store, result: Restored) -> set[str]:
    """Sets the present rows aside, unless the draft has them all. Returns the check value of their key."""
    length, head = next(present.query(HEAD, ()), (0, None))
    if draft.hash_at(length) == head:
        return set()
    key = backup.key_if_any(key_file_of(store.address))
    result.set_aside.append(str(backup.set_aside(present, store.address, key, "replaced")))
    check = present.state(keys.KEY_CHECK)
    return {decode_state(keys.KEY_CHECK, check, str)} if check else set()


def _bring_key(draft: LedgerSnapshot, key: bytes | None, path: Path, set_aside: list[str]) -> bool:
    """Puts the backup's key in place, unless the one there fits. False when neither does."""
    if (check := draft.state(keys.KEY_CHECK)) is None:
        return True
    retired = draft.state(keys.RETIRED_KEYS)
    present = backup.key_if_any(path)
    if present and keys.unlocked(present, check, retired):
        return True
    if not (key and keys.unlocked(key, check, retired)):
        return False
    if present:
        kept = backup.aside(path, "replaced")
        keys.write_key(kept, present)
        set_aside.append(str(kept))
    keys.write_key(path, key)
    return True


def _record_restore(transaction: Transaction, place: str, by: str, result: Restored, used_keys: set[str]) -> None:
    newest = transaction.snapshot.last_row()
    assert newest is not None
    facts = {"by": by, "events": result.events, "kept": result.kept}
    transaction.append("ledger", "restored", facts, states={ARMED: place})
    cause = f"The ledger was restored from a backup, and knows what happened until {moment(Event(newest).at)}"
    record_gap(transaction, cause, keys_changed=bool(used_keys - {transaction.state(keys.KEY_CHECK, str)}))
