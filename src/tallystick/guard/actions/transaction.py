"""Actions inside one ledger transaction. A move, its event and the indexes that follow are written together.

Every payload of an action is written here, and encrypted here, so that no caller can leave one in clear.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tallystick.config.channels import Channel
from tallystick.errors import LedgerError
from tallystick.guard.actions import names, outbox
from tallystick.guard.actions.lifecycle import WAITING, Move, State
from tallystick.guard.actions.records import ApprovalRequest, IdenticalWrites, Payload, Record
from tallystick.guard.errors import NotPermitted
from tallystick.guard.policy import limits, succession
from tallystick.guard.vault import Vault
from tallystick.ledger import Transaction
from tallystick.ledger.clock import Clock, ClockReading
from tallystick.ledger.continuity.access import newest_gap
from tallystick.ledger.continuity.gaps import LedgerGap, open_gap
from tallystick.ledger.continuity.pauses import Pause, pauses_in
from tallystick.ledger.host.liveness import Locks
from tallystick.ledger.layout import packing
from tallystick.ledger.upkeep.erasure import OPEN, running_key
from tallystick.locales.reasons import Reason, joined

ACTIONS = packing.ACTIONS
RUNNING = running_key(ACTIONS)
_DIED = Reason.of("process_ended")
_CUT_OFF = Reason.of("process_unseen")
_NOT_INDEXED = (False, False, False)
_NONE = frozenset[str]()
_UNDO_FAILED = frozenset({State.NOT_APPLIED, State.EXECUTION_UNVERIFIED, State.MISMATCH})


class OverdueRequest(Exception):
    """A reader has met a waiting request that a deadline or a gap has overtaken, which only a writer can record."""

    def __init__(self, record: Record) -> None:
        self.record = record


class ActionReader:
    """The part of an `ActionTransaction` that deciding is given. It writes nothing, and reads no clock."""

    __slots__ = ("_indexed", "_states", "_time", "now")

    def __init__(
        self, states: Transaction, time: Clock | ClockReading, now: float, indexed: dict[str, tuple[bool, bool, bool]]
    ) -> None:
        self._states = states
        self._time = time
        self.now = now
        self._indexed = indexed
        """The indexes that each action was in when it was read, so that saving it writes only those that change."""

    def get(self, action_id: str | None) -> Record | None:
        """The action as it stands now. A deadline or a gap takes effect first, so a reader raises `OverdueRequest`."""
        record = self._states.state(ACTIONS + action_id, Record) if action_id else None
        if record is None:
            return None
        self._indexed[record.id] = _indexes(record)
        if (request := record.request) and record.state in WAITING:
            is_late = record.state is State.PENDING and self.now >= request.deadline
            if is_late or self.has_expired(record, request) or self.may_have_been_used(record, request):
                self._when_overdue(record)
        return record

    def has_expired(self, record: Record, request: ApprovalRequest) -> bool:
        return self._time.has_passed(request.expires, record.lag, set_at=record.at)

    def may_have_been_used(self, record: Record, request: ApprovalRequest) -> bool:
        """Whether a gap has been found since a write asked. It may have been approved and run there.

        Closing the gap does not change that, since it tells the ledger nothing about this action.
        """
        return record.effect == "write" and request.after_gap < newest_gap(self._states)

    def _when_overdue(self, record: Record) -> None:
        raise OverdueRequest(record)

    def require(self, action_id: str) -> Record:
        if (record := self.get(action_id)) is None:
            if self.gap():  # Not a mistyped id: its tool may have run.
                raise LedgerError(f"The ledger has a gap, and no longer has action {action_id}.")
            raise NotPermitted(f"There is no action {action_id!r}. `tallystick actions list` shows the ids.")
        return record

    def named_by(self, key: str) -> Record | None:
        return self.get(self._states.state(key, str))

    def identical_writes(self, key: str) -> IdenticalWrites:
        return self._states.state(key, IdenticalWrites) or IdenticalWrites()

    def doubtful(self, key: str) -> list[Record]:
        return [self.require(each) for each in self._states.state(key, list[str]) or []]

    def is_tainted(self, key: str) -> bool:
        return bool(self._states.state(key, str))

    def gap(self) -> LedgerGap | None:
        return open_gap(self._states)

    def pauses(self) -> list[Pause]:
        return pauses_in(self._states).standing

    def used(self, key: str) -> limits.Buckets:
        return self._states.state(key, limits.Buckets) or {}

    def wordings(self) -> succession.History:
        return self._states.state(succession.WORDINGS, succession.History) or []


class ActionTransaction(ActionReader):
    __slots__ = ("channels", "clock", "locks", "posted", "raw", "vault")

    def __init__(
        self, transaction: Transaction, clock: Clock, locks: Locks, vault: Vault, channels: Mapping[str, Channel] = {}
    ) -> None:
        super().__init__(transaction, clock, clock(), {})
        self.raw = transaction
        """The ledger's own transaction, for events and states that belong to no action."""
        self.clock = clock
        self.locks = locks
        self.channels = channels
        self.vault = vault
        self.posted: frozenset[str] = _NONE
        """The channels for which this work has left a message."""

    def reader(self) -> ActionReader:
        """The same actions, with no way to write, and with the time as a fixed fact."""
        return ActionReader(self.raw, self.clock.reading(), self.now, self._indexed)

    def catch_up(self, record: Record) -> None:
        """An overdue request becomes unknown if it waited through a gap, void if it has expired, and else escalates."""
        request = record.request
        assert request is not None
        if self.may_have_been_used(record, request):
            self._presume_run(record, request)
            return
        if self.clock.has_passed(request.expires, record.lag, set_at=record.at):
            self.move(record, Move.VOID, reason=Reason.of("expired"))
            return
        late = [need for need in request.needs if self.now >= record.at + need.within]
        request.escalated = [need.cause for need in late]
        request.deadline = min(
            [request.expires, *(record.at + need.within for need in request.needs if need not in late)]
        )
        self.save(record, "escalated", {"to": [need.next_group for need in late if need.next_group]})

    def _when_overdue(self, record: Record) -> None:
        self.catch_up(record)

    def _presume_run(self, record: Record, request: ApprovalRequest) -> None:
        """It is settled like any lost outcome. Had it run, it would have had the idempotency key that it has now."""
        gap = self.gap()
        record.presumed = True
        record.ended = gap.found_steady if gap else self.now
        record.order = self.raw.head + 1
        record.needs_a_person = record.hosted  # What its readback compares with was kept only as it ran.
        record.charges = request.charges
        states: dict[str, Any] = {charge.key: limits.charged(charge, self) for charge in record.charges}
        if not record.operations:  # A key already names it.
            who = record.tenant, record.principal, record.scope
            anywhere, here = names.identical_keys(self.vault, *who, record.fingerprint)
            last = self.named_by(anywhere)
            if not (last and (last.is_unsettled or last.state is State.DISPATCHED)):
                states[anywhere] = record.id
            if not request.repeats:  # The write that it repeats still counts if this one is ruled out.
                states[here] = IdenticalWrites(record.id)
        self.move(record, Move.PRESUME, None, None, states, reason=Reason.of("waited_through_gap"))

    def open_actions(self) -> list[Record]:
        ids = self.raw.states(OPEN + ACTIONS, str).values()
        self.raw.prefetch(ACTIONS + each for each in ids)
        return [self.require(each) for each in ids]

    def note(
        self, record: Record, kind: str, facts: Any = None, payload: Payload | None = None, states: Any = None
    ) -> None:
        """An event that leaves the action's own state as it is."""
        if payload is None:
            self.raw.append(ACTIONS + record.id, kind, facts, states=states)
            return
        kept = self.vault.closed(payload)
        self.raw.append(ACTIONS + record.id, kind, facts, payload=kept, states=states, is_encrypted=bool(kept.sealed))

    def move(
        self,
        record: Record,
        move: Move,
        facts: dict[str, Any] | None = None,
        payload: Payload | None = None,
        states: dict[str, Any] | None = None,
        *,
        reason: Reason | str | None = None,
    ) -> None:
        """Raises `NotPermitted` for a move that the lifecycle does not have."""
        if record.state not in move.sources:
            allowed = joined("or", sorted(map(str, move.sources)))
            state = str(record.state)
            raise NotPermitted(
                Reason.of("no_such_move", action=record.id, state=state, event=move.event, allowed=allowed)
            )
        record.state = target = move.target
        states = states or {}
        if move is Move.DISPATCH and record.effect == "write":
            states |= self.raw.arming
            self.raw.sends_write |= not (record.hosted or record.is_harmless)
        if record.charges and (target is State.NOT_APPLIED or move is Move.CONTRADICT):
            change = limits.charged if move is Move.CONTRADICT else limits.refunded
            states |= {charge.key: change(charge, self) for charge in record.charges}
        if reason:
            payload = self._reason_payload(reason)
        self.save(record, move.event, {"state": target, **(facts or {})}, payload, states)
        if record.undoes:
            self._follow_undo(record, move)

    def save(
        self,
        record: Record,
        kind: str,
        facts: Any = None,
        payload: Payload | None = None,
        states: dict[str, Any] | None = None,
    ) -> None:
        subject = ACTIONS + record.id
        states = states or {}
        states[subject] = record
        if record.id not in self._indexed:  # It is new.
            record.lag = self.clock.lag()
        was_running, was_open, was_doubtful = self._indexed.get(record.id, _NOT_INDEXED)
        self._indexed[record.id] = running, is_open, doubtful = _indexes(record)
        if running != was_running:
            states[RUNNING + record.id] = record.lock
        if is_open != was_open:
            states[OPEN + subject] = record.id if is_open else None
        if doubtful != was_doubtful and record.doubts:
            others = [each for each in self.raw.state(record.doubts, list[str]) or [] if each != record.id]
            states[record.doubts] = ([*others, record.id] if doubtful else others) or None
        if self.channels:
            for message in outbox.news_of(record, self.channels, self.now, self.clock.lag(), self.raw.head):
                states[message.key] = message
                self.posted |= {message.channel}
        self.note(record, kind, facts, payload, states)

    def collect_orphans(self, *, to_read_back: bool) -> list[Record]:
        """Marks the actions whose owners have died. Each is handed out once, to a caller that will read it back."""
        if to_read_back:
            if RUNNING in self.raw.done_once:
                return []
            self.raw.done_once.add(RUNNING)
        locks = self.raw.states(RUNNING, int)
        orphans = [self.require(key[len(RUNNING) :]) for key, lock in locks.items() if not self.locks.is_held(lock)]
        for record in orphans:
            is_over = self.locks.is_local(locks[RUNNING + record.id])
            if is_news := record.ended is None or (record.cut_off and is_over):
                # Not the time of dispatch: the request may have gone out at any moment until the death.
                record.ended = self.now
                record.cut_off = not is_over
            if to_read_back:
                record.lock = None
            if record.state is State.DISPATCHED:
                self.move(record, Move.LOSE, reason=_CUT_OFF if record.cut_off else _DIED)
            elif is_news or to_read_back:
                self.save(record, "owner_gone")
        return orphans

    def _reason_payload(self, reason: Reason | str) -> Payload:
        """The English is the value, and the code is its `shape`. Both are encrypted."""
        english = str(reason)
        payload = self.vault.seal(english, english, veil=True)
        if isinstance(reason, Reason):
            payload.shape = self.vault.seal({"reason": reason}).sealed
        return payload

    def _follow_undo(self, undo: Record, made: Move) -> None:
        original = self.require(undo.undoes or "")
        # Accepting an undo that left a residue does not remove the residue.
        done = made in (Move.CONFIRM, Move.RESOLVE_APPLIED)
        move = None
        if done and not undo.is_partial:
            is_unverified_command = original.hosted and original.state in Move.RESTORE.sources
            move = Move.RESTORE if is_unverified_command else Move.COMPENSATE
        elif undo.state in _UNDO_FAILED:
            move = Move.FAIL_RECOVERY
        facts = {"undo": undo.id, "undo_state": undo.state}
        if move and original.state in move.sources:
            self.move(original, move, facts)
        elif made is Move.DISPATCH:
            original.undo_ran = True
            self.save(original, "undo_dispatched", facts)


def _indexes(record: Record) -> tuple[bool, bool, bool]:
    return record.lock is not None, record.needs_attention, record.doubts is not None and record.is_unknown
