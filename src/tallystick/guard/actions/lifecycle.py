"""Every state that an action can be in, and every move between them. No other code assigns a state.

How it works. An action's usual path is the first line, with a detour through the second when a person is asked:

    PROPOSED -> DISPATCHED -> EXECUTED -> VERIFIED
    PROPOSED -> PENDING -> APPROVED -> DISPATCHED

DISPATCHED is committed before the tool starts, and no move leads back to a state before it. So an action runs at
most once, and a retry is always a new action.

EXECUTED is only the tool's own word; VERIFIED means that a readback agreed, and MISMATCH that it did not. When the
tool's word never comes, the action is EXECUTION_UNVERIFIED: it may or may not have happened. It keeps its key, as
every state in `CLAIMED` does, until a late report, a readback or a person settles it. Of the states that follow a
dispatch, only NOT_APPLIED frees the key for another attempt.

`ActionTransaction.move` refuses any move that is not in `Move`, and stores the event and the new state together.
"""

from __future__ import annotations

import enum


class State(enum.StrEnum):
    """Where an action stands. Each member equals its name as text.

    Fields:
        PROPOSED: Only inside the transaction that decides on the call. It is never stored.
        DENIED, REJECTED: Refused by policy; by a person.
        PENDING, APPROVED, VOID: Waiting for people; approved and not yet run; expired or stale.
        DISPATCHED: The intent is on disk, and the tool is running.
        EXECUTION_UNVERIFIED: It may or may not have happened.
        NOT_APPLIED: Proven not to have happened.
        EXECUTED: The tool says that it happened, and nothing else does.
        VERIFIED, MISMATCH: A readback agrees; disagrees.
        ACCEPTED: A person or a rule accepted the outcome. That is not a verification.
        COMPENSATED, RECOVERY_FAILED: Undone and read back; the undo failed or left a residue.

    Example:
        waiting = guard.actions(state=State.PENDING)
    """

    PROPOSED = "PROPOSED"
    DENIED = "DENIED"
    REJECTED = "REJECTED"
    PENDING = "PENDING"
    APPROVED = "APPROVED"
    VOID = "VOID"
    DISPATCHED = "DISPATCHED"
    EXECUTION_UNVERIFIED = "EXECUTION_UNVERIFIED"
    NOT_APPLIED = "NOT_APPLIED"
    EXECUTED = "EXECUTED"
    VERIFIED = "VERIFIED"
    MISMATCH = "MISMATCH"
    ACCEPTED = "ACCEPTED"
    COMPENSATED = "COMPENSATED"
    RECOVERY_FAILED = "RECOVERY_FAILED"


WAITING = frozenset({State.PENDING, State.APPROVED})
UNSETTLED = frozenset({State.EXECUTION_UNVERIFIED, State.MISMATCH})
HAPPENED = frozenset({State.EXECUTED, State.VERIFIED, State.ACCEPTED})
UNDONE = frozenset({State.COMPENSATED, State.RECOVERY_FAILED})
CLAIMED = frozenset({State.DISPATCHED, *UNSETTLED, *HAPPENED, *UNDONE})
"""The action may have had its effect, so its operation is taken."""


class Move(enum.Enum):
    """The event that records the move, the state that it leads to, and the states that it may start from."""

    DENY = "permission_decided", State.DENIED, {State.PROPOSED}
    ASK = "approval_requested", State.PENDING, {State.PROPOSED}
    APPROVE = "approved", State.APPROVED, {State.PENDING}
    REJECT = "rejected", State.REJECTED, WAITING
    VOID = "voided", State.VOID, WAITING
    # Nothing leads back to PROPOSED or APPROVED, so no action is dispatched twice. A new attempt is a new action.
    DISPATCH = "dispatched", State.DISPATCHED, {State.PROPOSED, State.APPROVED}
    REPORT = "executed", State.EXECUTED, {State.DISPATCHED, State.EXECUTION_UNVERIFIED}
    REFUSE = "refused", State.NOT_APPLIED, {State.DISPATCHED, State.EXECUTION_UNVERIFIED}
    LOSE = "outcome_lost", State.EXECUTION_UNVERIFIED, {State.DISPATCHED}
    PRESUME = "presumed", State.EXECUTION_UNVERIFIED, {State.PROPOSED, *WAITING}
    """The ledger has a gap, in which the operation may have run."""
    CONFIRM = "readback", State.VERIFIED, {State.EXECUTED, *UNSETTLED}
    DISPUTE = "readback", State.MISMATCH, {State.EXECUTED, State.EXECUTION_UNVERIFIED}
    RULE_OUT = "readback", State.NOT_APPLIED, {State.EXECUTION_UNVERIFIED}
    CONTRADICT = "contradicted", State.MISMATCH, {State.NOT_APPLIED}
    DIVERGE = "contradicted", State.MISMATCH, {State.EXECUTED, State.EXECUTION_UNVERIFIED, State.VERIFIED}
    OVERRULE = "contradicted", State.MISMATCH, {State.DENIED, State.REJECTED, State.VOID, *WAITING}
    """A host ran a call that the guard had not passed."""
    RESOLVE_APPLIED = "resolved", State.ACCEPTED, {State.EXECUTED, *UNSETTLED}
    RESOLVE_NOT_APPLIED = "resolved", State.NOT_APPLIED, {State.EXECUTED, *UNSETTLED}
    ACCEPT = "accepted", State.ACCEPTED, {State.EXECUTED, State.VERIFIED, State.MISMATCH, State.RECOVERY_FAILED}
    COMPENSATE = "compensated", State.COMPENSATED, {*HAPPENED, State.MISMATCH, State.RECOVERY_FAILED}
    RESTORE = "compensated", State.COMPENSATED, {State.EXECUTION_UNVERIFIED}
    """A command failed or was cut off, so what it changed is known only from its snapshots, and that was put back."""
    FAIL_RECOVERY = "recovery_failed", State.RECOVERY_FAILED, {*HAPPENED, State.MISMATCH}

    def __init__(self, event: str, target: State, sources: frozenset[State]) -> None:
        self.event = event
        self.target = target
        self.sources = frozenset(sources)
