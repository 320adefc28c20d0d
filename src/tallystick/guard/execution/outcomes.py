"""Records how a dispatched action turned out. A result, a receipt and a readback never stand for one another."""

from __future__ import annotations

from typing import Any

from tallystick.guard.actions.lifecycle import CLAIMED, WAITING, Move, State
from tallystick.guard.actions.records import Payload, Record, Seen
from tallystick.guard.actions.transaction import RUNNING, ActionTransaction
from tallystick.locales.reasons import Reason


def executed(
    txn: ActionTransaction, action_id: str, result: Payload, states: dict[str, Any], *, will_read_back: bool
) -> Record:
    """The tool returned. That is recorded however late it comes."""
    record = txn.require(action_id)
    record.ended = txn.now
    record.cut_off = False
    if not will_read_back:
        record.lock = None
    if record.state in Move.REPORT.sources:
        record.awaits_readback = will_read_back
        txn.move(record, Move.REPORT, states=states)
    else:
        txn.save(record, Move.REPORT.event, {"late": True}, states=states)
        _reopen(txn, record, Reason.of("late_success"))
    txn.note(record, "tool_result", None, result)
    return record


def failed(
    txn: ActionTransaction, action_id: str, move: Move, reason: str, states: dict[str, Any], *, over: bool = True
) -> Record:
    """The tool said that it changed nothing (REFUSE), or said nothing that settles it (LOSE)."""
    record = txn.require(action_id)
    if over:
        record.lock = None
        record.ended = txn.now
        record.cut_off = False
    if record.has_receipt:
        move = Move.LOSE  # The outside system has acknowledged something, whatever the tool says.
    if record.state in move.sources:
        record.refused = move is Move.REFUSE
        txn.move(record, move, {"by": "outside system"} if record.refused else None, Payload(reason), states)
    else:
        txn.save(record, move.event, {"late": True}, Payload(reason), states)
    return record


def never_started(txn: ActionTransaction, action_lock: int | None) -> None:
    """For a caller that was interrupted while its claim was being committed, and so knows that the tool did not run."""
    for key, lock in txn.raw.states(RUNNING, int).items():
        if lock == action_lock:
            record = txn.require(key.removeprefix(RUNNING))
            record.lock = None
            record.ended = txn.now
            txn.move(record, Move.REFUSE, {"by": "guard"}, reason=Reason.of("interrupted"))


def ran_unadmitted(txn: ActionTransaction, record: Record, result: Payload) -> Record:
    """The host ran a call that was refused or waiting, as when a deferred one is resumed without the guard."""
    record.needs_a_person = True
    record.ended = txn.now
    txn.move(record, Move.OVERRULE, reason=Reason.of("overruled"))
    txn.note(record, "tool_result", None, result)
    return record


def receipt(txn: ActionTransaction, record: Record, kept: Payload) -> None:
    record.has_receipt = True
    txn.save(record, "external_receipt", None, kept)
    _reopen(txn, record, Reason.of("late_receipt"))


def settles_at(record: Record, settles_within: float | None) -> float | None:
    """From when an absent effect will stay absent. None while nothing can prove that."""
    return None if settles_within is None or record.ended is None or record.cut_off else record.ended + settles_within


def read_back(
    txn: ActionTransaction,
    action_id: str,
    seen: Seen,
    evidence: Payload,
    *,
    began: float,
    settles_within: float | None,
    lock: int | None,
    names: tuple[str, ...],
) -> Record:
    """`began` is when the look started: what it did not find may have landed since. `lock` is the looker's own.

    `names` are the keys under which a later attempt would be found.
    """
    record = txn.require(action_id)
    settled = began >= (settles_at(record, settles_within) or float("inf"))
    move = None
    if seen == "match":
        move = Move.CONFIRM
    elif seen == "mismatch":
        move = Move.DISPUTE
    elif seen == "absent" and record.state is State.EXECUTED:
        # The tool said that it happened. With no time given for settling, the readback's retries were the wait.
        move = Move.DISPUTE if settled or (settles_within is None and began >= (record.ended or 0)) else None
    elif seen == "absent" and settled:
        move = Move.DISPUTE if record.has_receipt else Move.RULE_OUT
    if record.lock == lock or not txn.locks.is_held(record.lock):
        record.lock = None
    if record.state in Move.CONFIRM.sources and (seen != "failed" or record.seen is None):
        record.seen = seen
    if move and record.state in move.sources:
        record.awaits_readback = False
        txn.move(record, move, {"found": seen}, evidence)
    else:
        txn.save(record, "readback", {"found": seen}, evidence)
        if seen == "match" and not _is_explained_by_retry(txn, record, names):
            _reopen(txn, record, Reason.of("found_after_all"))
    return record


def _is_explained_by_retry(txn: ActionTransaction, record: Record, names: tuple[str, ...]) -> bool:
    """While this look lasted, another ruled the action out and a retry ran. What was found is then the retry's.

    A person's word is no such proof, and clears `seen`.
    """
    if record.state is not State.NOT_APPLIED or record.seen != "absent" or record.refused:
        return False
    later = filter(None, map(txn.named_by, names))
    return any(each.state in CLAIMED and each.idempotency_key == record.idempotency_key for each in later)


def _reopen(txn: ActionTransaction, record: Record, reason: Reason) -> None:
    if record.state not in Move.CONTRADICT.sources:
        return
    later = {key: other for key in record.operations if (other := txn.named_by(key)) and other.id != record.id}
    # The operation is taken again, so a retry that has not yet run must not.
    taken_back = {key: record.id for key, other in later.items() if other.state not in CLAIMED}
    for other in {other.id: other for other in later.values() if other.state in WAITING}.values():
        txn.move(other, Move.VOID, reason=Reason.of("earlier_may_have_happened", action=record.id))
    record.needs_a_person = not record.operations or len(taken_back) < len(later)
    record.seen = None
    txn.move(record, Move.CONTRADICT, None, None, taken_back, reason=reason)
