"""Turns an action's state into its caller's answer: a result, or an error that a model can act on."""

from __future__ import annotations

from typing import Any

import msgspec

from tallystick.guard.actions.action import Action
from tallystick.guard.actions.lifecycle import HAPPENED, UNDONE, State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.redactor import Unrestorable, storable
from tallystick.guard.errors import (
    ApprovalPending,
    Conflict,
    Denied,
    Duplicate,
    GuardError,
    InvalidArguments,
    NotApplied,
    OutcomeUnknown,
    Paused,
    ReadbackMismatch,
    ResultUnavailable,
)
from tallystick.guard.runtime.store import ActionStore


class Outcome(msgspec.Struct):
    """What `guard.call` returns.

    Fields:
        result: What the tool returned.
        action: The call's `Action`.
        replayed: The operation had already run, and this is its stored result.
        recovered: The tool's own result was lost. `result` is what the readback found, or None where a person confirmed
            it.

    Example:
        if guard.call("refund", {"ticket_id": "T7", "order_id": "A1", "cents": 500}).replayed:
            print("That ticket was already refunded.")
    """

    result: Any
    action: Action
    replayed: bool = False
    recovered: bool = False


def stored_outcome(actions: ActionStore, record: Record, *, replayed: bool = False, as_data: bool = False) -> Outcome:
    """Raises the `GuardError` that the record's state stands for. `as_data` is for a caller that wants only JSON."""
    if error := refusal(actions, record):
        raise error
    details = actions.details(record)
    action = actions.action(record, lambda: details)
    if details.args is None:
        raise Duplicate(f"{_name(record)} already ran, and its result has been erased. It was not run again.", action)
    if not details.has_result:
        evidence = details.evidence  # It only stands in for the result, so its JSON form or nothing will do.
        return Outcome(evidence.data if isinstance(evidence, Unrestorable) else evidence, action, replayed, True)
    if as_data and isinstance(details.result, Unrestorable) and details.result.data is not None:
        return Outcome(details.result.data, action, replayed)
    return Outcome(action.result, action, replayed)


def refusal(actions: ActionStore, record: Record, *, invalid: bool = False) -> GuardError | None:
    state = record.state
    if state in HAPPENED and record.seen != "absent" and not record.undo_ran:
        return None
    action = actions.action(record)
    name = _name(record)
    reason = (action.reason or "no reason was given").rstrip(".。")
    if state is State.DENIED and invalid:
        return InvalidArguments(
            f"The arguments for {record.tool} are not valid: {reason}. Nothing ran. Correct them.", action
        )
    if state in (State.DENIED, State.VOID):
        return Denied(f"{name} was refused: {reason}. Nothing ran.", action)
    if state is State.REJECTED:
        return Denied(
            f"{name} was rejected: {reason}. Nothing ran, and the same call will get the same answer.", action
        )
    if state in (State.PENDING, State.APPROVED):
        return _waiting(actions, record, action, reason)
    if state is State.NOT_APPLIED:
        what = f"was refused by the outside system: {reason}" if record.refused else "did not take effect"
        return NotApplied(f"{name} {what}. Nothing was changed, so a new attempt is safe.", action)
    if state is State.DISPATCHED:
        return still_running(actions, record)
    if state is State.MISMATCH:
        seen = "has no trace of it" if record.seen == "absent" else "shows something else"
        problem = f"a readback of the outside system {seen}" if record.seen in ("absent", "mismatch") else reason
        return ReadbackMismatch(
            f"{name} is in dispute: {problem}. Do not retry it or report it as done; a person must look.", action
        )
    if state is State.ACCEPTED and record.seen == "absent":
        return ReadbackMismatch(
            f"{name} left no trace in the outside system, and a person has closed it as it is.", action
        )
    if state in UNDONE or record.undo_ran:
        known = {State.COMPENSATED: "was then undone", State.RECOVERY_FAILED: "an attempt to undo it failed"}
        how = known.get(state, "an undo of it was attempted")
        return Conflict(f"{name} already ran, and {how}. It was not run again; a new request needs a new key.", action)
    cause = "the tool reported success, but the effect cannot be seen yet" if state is State.EXECUTED else reason
    return OutcomeUnknown(
        f"{name} may or may not have happened ({cause}). It will not be sent again. "
        "Do not retry it in other words or report it as done; it must be reconciled first.",
        action,
    )


def paused(actions: ActionStore, record: Record) -> Paused:
    return Paused(
        f"{_name(record)} is held, because a person has paused such writes. Nothing ran. Do not reach the same end in "
        "another way. Tell the user, and make the same call again once a person has lifted the pause.",
        actions.action(record),
    )


def still_running(actions: ActionStore, record: Record) -> Duplicate:
    message = f"{_name(record)} is still running, and was not started again. Make the same call later for its outcome."
    return Duplicate(message, actions.action(record))


def already_ran(actions: ActionStore, record: Record) -> Duplicate:
    message = f"This call was NOT run: it already ran as {_name(record)}, which is {record.state}."
    return Duplicate(message, actions.action(record))


def clash(actions: ActionStore, record: Record) -> Conflict:
    return Conflict(
        f"This key or call id was already used by {_name(record)}, which is {record.state}, with other arguments. "
        "Nothing ran now. A different request needs a key of its own.",
        actions.action(record),
    )


def _waiting(actions: ActionStore, record: Record, action: Action, reason: str) -> GuardError:
    deadline = f" by {action.deadline:%Y-%m-%d %H:%M} UTC" if action.deadline else ""
    who = f"{action.owner}{deadline}" + (f", and after that {action.next_owner}" if action.next_owner else "")
    tool = actions.tools.of(record)
    then = (
        "it will run by itself, so do not call it again"
        if tool and tool.run_when_approved
        else "make the same call again"
    )
    how = f"{record.id} is waiting for approval from {who}. Once it is approved, {then}."
    if record.request is None or record.request.repeats is None:
        return ApprovalPending(f"{record.tool} has not run. {reason}. Action {how}", action)
    first = actions.action(actions.find(record.request.repeats, None))
    shown = (
        first.state in HAPPENED
        and not record.hosted
        and not getattr(tool, "untrusted", True)
        and not actions.redactor(record).is_sensitive
    )
    result = _quoted_result(first) if shown else ""
    return Duplicate(
        f"This call was NOT run: it is identical to action {first.id}, which is {first.state}{result}. "
        f"If a second one is really meant, action {how}",
        action,
        first,
    )


def _quoted_result(action: Action) -> str:
    """For a message, which ends up in logs as well as with the model."""
    from tallystick.guard.tools.credentials import in_outcome

    try:
        return f", with the result {in_outcome(storable(action.result))!r:.500}"
    except ResultUnavailable:
        return ""


def _name(record: Record) -> str:
    return f"{record.tool} (action {record.id})"
