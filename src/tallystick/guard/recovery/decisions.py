"""The one way in for people's decisions. Python, the command line, the console and the API all come through here.

Each decision on an action is checked against the policy as it is now, in the transaction that makes it.
"""

from __future__ import annotations

from collections.abc import Callable

from tallystick.errors import InputError
from tallystick.guard.actions import approvals
from tallystick.guard.actions.approvals import Signer
from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.actions.records import ApprovalRequest, Payload, Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.errors import NotPermitted
from tallystick.guard.policy import groups
from tallystick.guard.recovery import readbacks
from tallystick.guard.recovery.findings import AgainstEvidence, EffectEvidence
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow
from tallystick.ledger import Ledger, Transaction
from tallystick.ledger.continuity.pauses import Pause, lift_pauses, pauses_in, record_pause
from tallystick.locales.reasons import Reason


class Decider:
    """One person, deciding on one action. Raises `NotPermitted`, or `InputError` while the policy cannot be read.

    `as_shown` is given the action as it is when the decision is made, and raises if the person saw something else.
    """

    def __init__(
        self, registry: Registry, record: Record, signer: Signer, as_shown: Callable[[Record], None] = lambda _: None
    ) -> None:
        self._registry = registry
        self._record = record
        self._signer = signer
        self._as_shown = as_shown
        self._policy = registry.policy()

    def approve(self) -> Flow[Record]:
        return self._commit(lambda txn, record: approvals.approve(txn, record, self._signer))

    def approve_with_note(self, note: str) -> Flow[Record]:
        """The note is stored together with the approval, or not at all."""
        kept = Payload(self._scrubbed(note))

        def approve(txn: ActionTransaction, record: Record) -> None:
            approvals.approve(txn, record, self._signer)
            txn.note(record, "approval_noted", self._signer.facts, kept)

        return self._commit(approve)

    def reject(self, reason: str) -> Flow[Record]:
        reason = self._scrubbed(reason)
        return self._commit(lambda txn, record: approvals.reject(txn, record, self._signer, reason))

    def accept(self, note: str) -> Flow[Record]:
        self._require_standing(needs_another=False)
        note = self._scrubbed(note)
        return self._commit(lambda txn, record: approvals.accept(txn, record, self._signer, note))

    def resolve(self, *, applied: bool, note: str, override: bool) -> Flow[Record]:
        """Reads back first, where this program has the tool. Raises `AgainstEvidence`."""
        registry = self._registry
        self._as_shown(self._record)
        self._require_standing(needs_another=override or not applied)
        if override:
            _require_note(note)
        if self._record.state in Move.RESOLVE_APPLIED.sources:
            yield from readbacks.look_without_settling(registry, self._record)
        evidence = EffectEvidence(registry, self._record)
        note = self._scrubbed(note)

        def settle(txn: ActionTransaction, record: Record) -> None:
            objections = []
            # Otherwise the move is refused anyway, for a plainer reason.
            if record.state in Move.RESOLVE_APPLIED.sources and not txn.locks.is_held(record.lock):
                if record.state is not self._record.state:
                    raise NotPermitted(Reason.of("just_moved", action=record.id, state=str(record.state)))
                objections = evidence.against(record, applied, txn.now)
            if objections and not override:
                raise AgainstEvidence(record.id, objections)
            approvals.resolve(txn, record, self._signer, applied, note, overrode=objections)

        return (yield from self._commit(settle))

    def check_again(self) -> Flow[Record]:
        """Reads an unsettled action back, where this program has the tool. What is found decides, so anyone may ask."""
        (record,) = yield from readbacks.settle(self._registry, [self._record], patience=0)
        return record

    def require_may_undo(self) -> None:
        """For a person who is known by name: only the group that decides on an action takes it back."""
        approvals.require_member(self._record, settlers(self._registry, self._record), self._signer)

    def require_may_override_undo(self, note: str) -> None:
        _require_note(note)
        self.require_may_undo()

    def override_undo(self, target: str, note: str) -> Flow[Record]:
        """Lets the undo run although its target has changed. `target` is a digest of what will be overwritten."""
        expires = self._registry.clock() + self._policy.need("default").expires
        facts = {**self._signer.facts, "digest": target, "expires": expires, "lag": self._registry.clock.lag()}
        kept = Payload(self._scrubbed(note))
        return self._commit(lambda txn, record: txn.note(record, "undo_overridden", facts, kept))

    def _require_standing(self, *, needs_another: bool) -> None:
        asked = settlers(self._registry, self._record)
        approvals.require_may_settle(self._record, asked, self._signer, needs_another=needs_another)

    def _scrubbed(self, words: str) -> str:
        return self._registry.actions.redactor(self._record).text(words)

    def _commit(self, decision: Callable[[ActionTransaction, Record], None]) -> Flow[Record]:
        def work(txn: ActionTransaction) -> Record:
            record = groups.with_present_members(txn.require(self._record.id), self._policy)
            self._as_shown(record)
            decision(txn, record)
            return record

        decided: Record = yield self._registry.commit(work)
        return decided


class PauseDecider:
    """One person, pausing writes or lifting a pause. It needs neither the policy nor the ledger's key."""

    def __init__(self, ledger: Ledger, signer: Signer) -> None:
        if not (signer.name.strip() and signer.name.isprintable()):
            raise InputError(f"{signer.name!r} names nobody, so nothing was changed. Give your name, for the record.")
        self._ledger = ledger
        self._signer = signer

    def pause(self, tool: str, note: str) -> Pause:
        """Once this returns, no host starts a write by a tool that matches. Raises `InputError` for a bad pattern."""
        return self._ledger.commit(lambda txn: record_pause(txn, tool, self._signer.facts, note))

    def unpause(self, tool: str | None, note: str, was_shown: Callable[[Pause], bool] = lambda _: True) -> list[Pause]:
        """Lifts the pause with that very pattern, or all, and returns them. Raises `NotPermitted` if none has it."""

        def work(txn: Transaction) -> list[Pause]:
            standing = pauses_in(txn).standing
            lifted = [each for each in standing if tool in (None, each.tool) and was_shown(each)]
            if lifted:
                lift_pauses(txn, lifted, self._signer.facts, note)
            elif tool is not None:
                paused = ", ".join(each.tool for each in standing) or "nothing"
                raise NotPermitted(f"No pause has the pattern {tool!r}, so none was lifted. Paused now: {paused}.")
            return lifted

        return self._ledger.commit(work)


def settlers(registry: Registry, record: Record) -> ApprovalRequest:
    """Who settles an action: the groups that were asked to approve it, or else the policy's default group."""
    policy = registry.policy()
    request = record.request
    if request is None and record.undoes:
        request = registry.actions.find(record.undoes, None).request
    needs = groups.as_of_now(request, policy).needs if request else []
    # A reason to ask that anyone may answer, such as a repeat, does not open a group's action to everyone.
    needs = [need for need in needs if need.members is not None] or needs or [policy.need("default")]
    overdue = [need.cause for need in needs if registry.clock() >= record.at + need.within]
    return ApprovalRequest({}, needs, deadline=0, expires=0, escalated=overdue)


def _require_note(note: str) -> None:
    if not note.strip():
        raise InputError("An override needs a note that says why, for the record. Nothing was changed.")
