"""Undoes actions. Each compensation is an action of its own: decided by policy, run at most once, and read back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tallystick.guard.actions.action import Action
from tallystick.guard.actions.approvals import Signer
from tallystick.guard.actions.lifecycle import CLAIMED, WAITING, Move, State
from tallystick.guard.actions.records import Record
from tallystick.guard.errors import ApprovalPending, Denied, Duplicate, GuardError, NotApplied
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import Execution
from tallystick.guard.recovery import commands, readbacks
from tallystick.guard.recovery.decisions import Decider
from tallystick.guard.recovery.overwrites import UndoCheck
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots.views import is_command
from tallystick.guard.steps import Flow
from tallystick.guard.tools.tool import UNDO


@dataclass
class UndoReport:
    """The original actions of an undo, by what became of each. Only those under `undone` are known to be gone.

    Fields:
        undone: Compensated, and read back.
        unconfirmed: The compensation ran, and no readback confirms it.
        no_undo: The tool has no compensation, or the action was erased.
        failed: RECOVERY_FAILED.
        held: Not tried: the target has changed or cannot be read, the policy holds the undo, or the outcome is
            unsettled. Also a command of which only some files could be restored.
        reasons: Why, by the action's id.
        session: For the actions of Claude Code, an `Aftermath`.
        complete: Every action is under `undone`.

    Example:
        undone = guard.undo(scope="chat-81")
        for action in undone.held:
            print(action.id, undone.reasons[action.id])
    """

    undone: list[Action] = field(default_factory=list)
    unconfirmed: list[Action] = field(default_factory=list)
    no_undo: list[Action] = field(default_factory=list)
    failed: list[Action] = field(default_factory=list)
    held: list[Action] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    session: Any = None

    @property
    def complete(self) -> bool:
        return not (self.unconfirmed or self.no_undo or self.failed or self.held)


class Override(NamedTuple):
    """A person's word that an undo is to run even if it overwrites a later change."""

    signer: Signer
    note: str


def undo_all(
    registry: Registry, records: list[Record], origin: Origin, override: Override | None = None
) -> Flow[UndoReport]:
    """Last done, first undone. One that fails does not stop the rest."""
    report = UndoReport()
    writes = [each for each in records if each.effect == "write" and each.state in (*CLAIMED, *WAITING)]
    together = {each.id for each in writes}
    for record in sorted(writes, key=lambda each: each.order, reverse=True):
        record = registry.actions.find(record.id, None)
        if override:
            Decider(registry, record, override.signer).require_may_override_undo(override.note)
        if record.needs_attention:
            record = yield from _settle(registry, record)
        if record.state not in (*CLAIMED, *WAITING):
            continue
        if is_command(record) and record.state not in WAITING:
            within = _origin_for(record, origin)
            group, reason = yield from commands.undo_command(registry, record, within, together, override)
        else:
            group, reason = yield from _undo_one(registry, record, origin, override)
        if group == commands.NO_EFFECT:
            continue
        getattr(report, group).append(registry.actions.action(registry.actions.find(record.id, None)))
        if reason:
            report.reasons[record.id] = reason
    return report


def _settle(registry: Registry, record: Record) -> Flow[Record]:
    (settled,) = yield from readbacks.settle(registry, [record], patience=0)
    if settled.state is State.MISMATCH and record.state is not State.MISMATCH:
        # Nobody had seen this mismatch when the undo was asked for, and it may well be someone's later change.
        yield registry.commit(lambda txn: txn.note(settled, "undo_held"))
    return settled


def _why_held(registry: Registry, record: Record, override: Override | None) -> Flow[str]:
    """Looks at the target, and records the override if one is needed and given."""
    tool = registry.tools.of(record)
    assert tool is not None
    if _is_undo_taken(registry, record):
        return ""  # The change is then the undo's own, and its outcome is only told again.
    check = UndoCheck(registry.actions, tool, record)
    target = yield from check.look()
    refusal = check.refusal(target)
    if refusal and override:
        yield from Decider(registry, record, override.signer).override_undo(check.digest(target), override.note)
        return ""
    return refusal and f"{refusal}."


def _is_undo_taken(registry: Registry, record: Record) -> bool:
    dispatches = registry.ledger.events(record.subject, kind="undo_dispatched")
    undos = [event.facts(dict[str, Any])["undo"] for event in dispatches]
    return any(registry.actions.find(each, None).state in CLAIMED for each in undos)


def _undo_one(registry: Registry, record: Record, origin: Origin, override: Override | None) -> Flow[tuple[str, str]]:
    if record.state is State.COMPENSATED:
        return "undone", ""
    if record.state in WAITING:
        return "held", "It has not run, and still may. Reject it."
    if record.hosted and record.authenticated and not record.server and record.tool.endswith(("Edit", "Write")):
        return "no_undo", commands.elsewhere(record)
    if (tool := registry.tools.of(record, UNDO)) is None:
        why = "has no compensation" if record.hosted or registry.tools.of(record) else "is not declared in this program"
        return "no_undo", f"The tool {record.tool} {why}."
    # To reverse what never happened would be a new harm.
    doubtful = record.awaits_readback or record.seen == "absent" or (record.needs_a_person and record.needs_attention)
    if record.state not in Move.COMPENSATE.sources or doubtful or registry.locks.is_held(record.lock):
        return "held", "It is still running, or not known to have happened. Reconcile or resolve it first."
    if registry.actions.details(record).args is None:
        return "no_undo", "Its arguments and backup have been erased."
    if record.presumed and (original := registry.tools.of(record)) and original.backup:
        return "no_undo", "It ran in a gap of the ledger, and its backup was lost with that."
    if record.hosted and commands.has_lost_its_copy(registry, record):
        return "no_undo", "Its copy of the file has expired, or is on another machine."
    if reason := (yield from _why_held(registry, record, override)):
        return "held", reason
    within = _origin_for(record, origin)
    reason = "The compensation ran, and no readback confirms it."
    try:
        yield from Execution(registry, tool, {"action": record.id}, within).flow()
    except (Denied, ApprovalPending, Duplicate) as error:
        return "held", str(error)
    except NotApplied as error:
        reason = f"The undo changed nothing: {error.action.reason or 'it did not take effect'}."
    except GuardError as error:
        reason = str(error)
    state = registry.actions.find(record.id, None).state
    if state is State.COMPENSATED:
        return "undone", ""
    return "failed" if state is State.RECOVERY_FAILED else "unconfirmed", reason


def _origin_for(record: Record, asker: Origin) -> Origin:
    """An undo is made by whoever asks for it, in the scope of what it undoes."""
    return Origin(
        principal=asker.principal,
        by_default=asker.by_default,
        scope=record.scope,
        tenant=record.tenant,
        surface=asker.surface,
    )
