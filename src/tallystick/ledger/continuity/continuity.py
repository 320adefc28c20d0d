"""Makes sure that a ledger is the one that guarded the earlier writes, and that it still has all of them.

A ledger is *armed* by the first write that it dispatches. From then on each commit moves its witnesses forward. When
a process finds a head that it did not leave, it compares the ledger with them under the write lock, before any work:

1. The ledger has vanished, or the project now names another one. Nothing is written until a person has restored it or
   started anew.
2. It lacks an event that a witness saw, it is a copy whose original can still be used, or a copy of it has sent
   writes. A gap is recorded.
3. It holds all that was seen, here or at the place that it was moved from. Work goes on.

Hosts notice the same loss at different times. A gap that was found after a mark was made accounts for that mark, so one
loss opens one gap. A pause that was among the lost events is put back, whoever recorded the gap.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallystick.config.database import Address, Database
from tallystick.errors import InputError, LedgerError
from tallystick.ledger.continuity import witness
from tallystick.ledger.continuity.gaps import GAP, NEWEST_GAP, LedgerGap, moment, record_gap
from tallystick.ledger.continuity.links import linked_paths
from tallystick.ledger.continuity.pauses import NO_PAUSES, PAUSES, Pause, Pauses, put_back, with_lost
from tallystick.ledger.continuity.witness import Mark
from tallystick.ledger.host.liveness import Locks
from tallystick.ledger.keys import KEY_CHECK, RETIRED_KEYS, Keyring
from tallystick.ledger.snapshot import HEAD, LedgerSnapshot
from tallystick.ledger.transaction import Transaction, decode_state

if TYPE_CHECKING:
    from tallystick.config import Project
    from tallystick.ledger.store import Store

ARMED = "ledger/armed"
"""The state that an armed ledger has. Its value is the place where the ledger is used."""
RUNNING = "action~running/"
"""The prefix of the states that hold the locks of running actions."""
COPIES = "ledger/copies"
"""The state that lists the places of the copies whose writes have opened a gap here."""
_WATCHED = (ARMED, COPIES, NEWEST_GAP, KEY_CHECK, RETIRED_KEYS, PAUSES)
_WAYS_ON = (
    "restore a backup with `tallystick ledger restore FILE`, "
    "or go on without its past with `tallystick ledger start-anew --note WHY`."
)


class Discontinued(LedgerError):
    """The ledger that guarded earlier writes is not there."""


class Continuity:
    """`project` is given by those who guard writes, so that a change of its `ledger:` is noticed."""

    def __init__(self, address: Address, project: Project | None = None) -> None:
        self.place = witness.place_of(address)
        self.keyring: Keyring | None = None
        """Set by a process that uses the key. It is then kept in step with the ledger."""
        self._is_file = not isinstance(address, Database)
        self._settings = _settings_naming(self.place, project)
        self._links = linked_paths(Path(self._settings)) if self._settings else []
        self._follows_variable = project is not None and "${" in str(project.config.ledger)
        witness.forget_if_made_anew(self.place)
        self._beside = witness.beside(address)
        self._outside = witness.outside(self.place)
        self._kept = [self._beside, self._outside]
        if self._settings is None and witness.is_temporary(self.place) and not self._outside.read():
            self._kept = [self._beside]  # A scratch ledger leaves nothing outside its own folder.
        self._is_first = True
        self._has_sent_write = False
        self._head: bytes | None = None
        self._left: Mark | None = None
        self._identity = b""
        self._states: dict[str, bytes | None] = {}
        self._is_armed = False
        self._newest_gap = 0.0
        self._key = ""
        self._running: list[int] = []
        self._paused: list[str] = []

    def require_named_by(self, project: Project) -> None:
        """For settings that were read again. Old and new programs on two ledgers would each run the same action."""
        if self._settings and (place := witness.place_of(project.ledger_path)) != self.place:
            raise LedgerError(
                f"{self._settings} now names the ledger {place}, and this program uses {self.place}, so nothing ran. "
                "Restart it, or put the setting back."
            )

    def look_again(self) -> None:
        """Has the next write compare all that it would in a program that had just started."""
        self._is_first = True
        self._has_sent_write = False
        self._head = None

    def marks(self) -> list[Mark]:
        """All that is remembered of this ledger, and of the one that the project used last."""
        own = self._outside.read()
        found = [self._left, self._beside.read(), own]
        if self._is_first:
            if self._settings:
                found.append(witness.outside(self._settings).read())
            for mark in (witness.outside(path).read() for path in self._links):
                # A link may also be turned between projects, once each has a ledger of its own.
                if mark and (own is None or own.identity == mark.identity):
                    found.append(mark)
            earlier_places = {mark.place for mark in found if mark} - {self.place}
            found += [self._same_ledger_at(place, found) for place in earlier_places]
        return [mark for mark in found if mark]

    def require_unused(self) -> None:
        """For a place with no ledger, or an empty one. Raises `Discontinued` if one is remembered."""
        if marks := self.marks():
            raise self._discontinued(marks[0]) from None

    def require_lost_work_ended(self, snapshot: LedgerSnapshot, locks: Locks) -> None:
        """A gap must not be found while an action that it lost still runs: that could land after a look missed it."""
        known = {decode_state(key, value, int) for key, value in snapshot.states(RUNNING)}
        missing = [mark for mark in self.marks() if snapshot.hash_at(mark.length) != mark.head]
        lost = {lock for mark in missing for lock in mark.running} - known
        if any(map(locks.is_held, lost)):
            raise LedgerError(
                f"The ledger at {self.place} has lost an action at which a program is still at work, so nothing was "
                "done. Wait for it or stop it, then try again."
            )

    def write(self, store: Store, work: Callable[[Transaction], None], *, accounts_for_loss: bool = False) -> None:
        """`Store.write`, between the comparison and the witnesses.

        With `accounts_for_loss` nothing is compared: the work records a gap itself.
        """
        done: list[Transaction] = []

        def checked(transaction: Transaction) -> None:
            done.append(transaction)
            if transaction.head_hash != self._head:
                self._head = None
                self._load(transaction.snapshot)
                if not accounts_for_loss:
                    self._compare(transaction, store)
            if not self._is_armed:
                transaction.arming = {ARMED: self.place}
            work(transaction)
            if self._is_armed or ARMED in transaction.changes:
                # A negative lock stands for Claude Code's whole process, whose calls no look lets through.
                running = [lock for lock in transaction.states(RUNNING, int).values() if lock > 0]
                self._running = running[-witness.MOST_RUNNING :]

        store.write(checked)
        self._committed(done[-1], force=accounts_for_loss)

    def gap(self, store: Store) -> LedgerGap | None:
        """The gap that is open, or that the next write will record. It only reads. Raises `Discontinued`."""
        marks = self.marks()  # Before the snapshot, which a later mark would be ahead of.
        with store.read() as snapshot:
            self._load(snapshot)
            length, head = next(snapshot.query(HEAD, ()), (0, b""))
            found = next(self._losses(snapshot, length, head, marks, self._copy_in_use(snapshot)), None)
            stored = snapshot.state(GAP)
        return decode_state(GAP, stored, LedgerGap) if stored else found

    def pauses(self, store: Store) -> list[Pause]:
        """The pauses that stand, with any that the next write will put back. It only reads."""
        marks = self.marks()
        with store.read() as snapshot:
            return with_lost(stored_pauses(snapshot), self.lost_pauses(snapshot, marks)).standing

    def lost_pauses(self, snapshot: LedgerSnapshot, marks: list[Mark]) -> list[str]:
        """The patterns that were paused at the newest of the marks, if the ledger lacks that mark's event."""
        if not any(mark.paused for mark in marks):
            return []
        # `ledger: ${URL}` may name several ledgers by turns, and each has pauses of its own.
        own = [mark for mark in marks if mark.place == self.place or not self._follows_variable]
        newest = max(own, key=lambda mark: (mark.newest_gap, mark.length), default=None)
        if newest is None or snapshot.hash_at(newest.length) == newest.head:
            return []
        if stored_pauses(snapshot).lifted_at > newest.at:
            return []
        return newest.paused

    def _compare(self, transaction: Transaction, store: Store) -> None:
        snapshot = transaction.snapshot
        copy = self._copy_in_use(snapshot)
        marks = self.marks()
        losses = list(self._losses(snapshot, transaction.head, transaction.head_hash, marks, copy))
        if self.keyring:
            self.keyring.follow(self._states.get(KEY_CHECK), self._states.get(RETIRED_KEYS))
        if losses:
            self.require_lost_work_ended(snapshot, store.locks())
        for loss in losses:
            record_gap(transaction, loss.cause, keys_changed=loss.keys_changed)
        if lost := self.lost_pauses(snapshot, marks):
            put_back(transaction, lost)
        if copy:
            transaction.append("ledger", "copy_found", states={COPIES: [*self._state(COPIES, list[str], []), copy]})
        if self._is_armed:
            if self._former_place():
                transaction.append("ledger", "moved", states={ARMED: self.place})
        elif losses or (self._is_first and snapshot.guarded_writes_in_format_1()):
            transaction.append("ledger", "armed", states={ARMED: self.place})
            self._is_armed = True

    def _losses(
        self, snapshot: LedgerSnapshot, length: int, head: bytes, marks: list[Mark], copy: str | None
    ) -> Iterator[LedgerGap]:
        if marks and not length:
            raise self._discontinued(marks[0])
        lost = [mark for mark in marks if not self._is_accounted_for(mark)]
        seen = {(mark.length, mark.head) for mark in lost} - {(length, head)}
        missing = {(seq, digest) for seq, digest in seen if snapshot.hash_at(seq) != digest}
        lost = [mark for mark in lost if (mark.length, mark.head) in missing]
        for mark in lost:
            if mark.identity != self._identity and mark.place != self.place:
                raise self._discontinued(mark)
        if lost:
            newest = max(lost, key=lambda mark: mark.length)
            keys_changed = any(mark.key != self._key for mark in lost)
            yield LedgerGap(self._cause(newest, length), time.time(), keys_changed)
        if (original := self._former_place()) and _is_another_file(original, self.place):
            yield LedgerGap(f"This ledger is a copy of {original}, which can still be used", time.time())
        if copy:
            yield LedgerGap(f"A copy of this ledger, at {copy}, has guarded writes that this one lacks", time.time())

    def _copy_in_use(self, snapshot: LedgerSnapshot) -> str | None:
        """The place of a copy that has sent writes, as a later release has before a rollback.

        Each copy counts once, or two that are both meant to go on would hold each other's writes for ever.
        """
        if not (self._is_first and self._is_file and self._outside.read()):
            return None
        mark = witness.among_copies(self.place, self._identity).read()
        if mark is None or mark.place in (self.place, *self._state(COPIES, list[str], [])):
            return None
        if self._newest_gap > mark.at or snapshot.hash_at(mark.length) == mark.head:
            return None
        return mark.place

    def _is_accounted_for(self, mark: Mark) -> bool:
        if self._newest_gap > max(mark.at, mark.newest_gap):
            return True
        # `ledger: ${URL}` may name several ledgers by turns, as for staging and production. Each was accepted once.
        is_another = mark.place != self.place and mark.identity != self._identity
        return is_another and self._follows_variable and self._outside.read() is not None

    def _cause(self, mark: Mark, length: int) -> str:
        when = moment(mark.at)
        if mark.identity != self._identity:
            return f"Another ledger has taken the place of the one that was written until {when}"
        if length < mark.length:
            return f"The ledger is shorter than it was: it had {mark.length:,} events at {when}, and then {length:,}"
        return f"The ledger lacks events that were written until {when}, and has others in their place"

    def _discontinued(self, mark: Mark) -> Discontinued:
        if mark.place == self.place:
            return Discontinued(
                f"The ledger at {self.place} has guarded writes, and is now missing or empty. "
                f"A new one would let them run again, so nothing ran. Put it back, {_WAYS_ON}"
            )
        return Discontinued(
            f"This project's writes were guarded by the ledger at {mark.place}, and {self.place} does not continue it. "
            f"They could run again, so nothing ran. Name that ledger again or move it here, {_WAYS_ON}"
        )

    def _former_place(self) -> str | None:
        """Where a file says that it was used, if not here. Hosts spell one database's URL in many ways."""
        stored = self._states.get(ARMED)
        if not (stored and self._is_first and self._is_file):
            return None
        place = decode_state(ARMED, stored, str)
        return None if place == self.place else place

    def _same_ledger_at(self, place: str, known: list[Mark | None]) -> Mark | None:
        """The newest mark at a ledger's earlier place, unless another ledger has been started there since."""
        mark = witness.outside(place).read()
        if mark and any(each and each.identity == mark.identity for each in known):
            return mark
        return None

    def _load(self, snapshot: LedgerSnapshot) -> None:
        self._identity = snapshot.hash_at(1) or b""
        self._states = dict(snapshot.states_at(_WATCHED))
        self._decode_states()

    def _decode_states(self) -> None:
        self._is_armed = bool(self._states.get(ARMED))
        self._newest_gap = self._state(NEWEST_GAP, float, 0.0)
        self._key = self._state(KEY_CHECK, str, "")
        self._paused = [each.tool for each in self._state(PAUSES, Pauses, NO_PAUSES).standing]

    def _state(self, key: str, kind: type, default: Any) -> Any:
        stored = self._states.get(key)
        return decode_state(key, stored, kind) if stored else default

    def _committed(self, transaction: Transaction, *, force: bool) -> None:
        changes = transaction.changes
        if not changes.keys().isdisjoint(_WATCHED):
            self._states.update({key: changes[key] for key in _WATCHED if key in changes})
            self._decode_states()
        if transaction.rows and not self._identity:
            self._identity = transaction.rows[0][-1]
        if self._is_armed and transaction.head_hash != self._head:
            must_be_seen = force or NEWEST_GAP in changes or PAUSES in changes
            self._advance(transaction.head, transaction.head_hash, force=must_be_seen)
        if transaction.sends_write and not self._has_sent_write:
            self._has_sent_write = True
            if self._left and self._is_file and self._outside in self._kept:
                witness.among_copies(self.place, self._identity).advance(self._left, force=True)
        self._head = transaction.head_hash
        self._is_first = False

    def _advance(self, length: int, head: bytes, *, force: bool) -> None:
        mark = Mark(
            self.place,
            self._identity,
            length,
            head,
            time.time(),
            self._newest_gap,
            self._key,
            self._running,
            self._paused,
        )
        for each in self._kept:
            each.advance(mark, force=force)
        if self._settings and (force or self._left is None):
            for path in (self._settings, *self._links):
                witness.outside(path).advance(mark, force=force)
        self._left = mark


def stored_pauses(snapshot: LedgerSnapshot) -> Pauses:
    stored = snapshot.state(PAUSES)
    return decode_state(PAUSES, stored, Pauses) if stored else NO_PAUSES


def _settings_naming(place: str, project: Project | None) -> str | None:
    """The project's settings file, if this is its own ledger."""
    if project is None or project.file is None:
        return None
    try:
        if witness.place_of(project.ledger_path) != place:
            return None
    except InputError:  # Its `ledger:` has a variable that is not set, so this one was named in its stead.
        return None
    if witness.is_temporary(place) and not witness.is_temporary(project.file):
        return None  # Tests, with a variable in `ledger:`.
    return str(project.file)


def _is_another_file(original: str, place: str) -> bool:
    """One file can have two paths, as in a container and outside it."""
    return os.path.isfile(original) and not Path(original).samefile(place)  # noqa: PTH113 - never raises
