"""Actions that a host runs: the guard is asked before each call, and told after it, if all goes well.

The host's process owns such an action. When the word after never comes, the outcome is unknown, never a success.
"""

from __future__ import annotations

from typing import Any

from tallystick.guard.actions.lifecycle import Move, State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.transaction import RUNNING, ActionTransaction
from tallystick.guard.execution import outcomes, spans
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Call
from tallystick.guard.recovery import readbacks
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow
from tallystick.locales.reasons import Reason

UNREPORTED = (State.DISPATCHED, State.EXECUTION_UNVERIFIED)


def in_flight(txn: ActionTransaction, thread: str) -> list[Record]:
    """The actions that the host has been given and has not reported on, in the threads that start with `thread`."""
    running = [txn.require(key.removeprefix(RUNNING)) for key in txn.raw.states(RUNNING, int)]
    return [each for each in running if each.state is State.DISPATCHED and (each.thread or "").startswith(thread)]


def backup_of(registry: Registry, record: Record) -> Any:
    """Without opening the action's other payloads, which can be as large. None if it has none."""
    backups = [event for event in registry.ledger.events(record.subject, kind="backed_up") if event.has_payload]
    return registry.vault.open(backups[-1].payload(Payload)) if backups else None


def reported(registry: Registry, action_id: str, ran: Call, said: Payload, *, failed: bool) -> Flow[Record]:
    """`ran` is the call as the host says that it ran, which another hook or a callback may have rewritten."""
    policy = registry.policy()

    def work(txn: ActionTransaction) -> tuple[Record, bool]:
        record = txn.require(action_id)
        if record.reported:
            return record, False  # The hook is installed twice.
        record.reported = True
        txn.save(record, "host_reported")
        if ran.backup:
            txn.note(record, "backed_up", None, ran.backup)
        if not record.order:  # It was never dispatched: the host ran what the guard had not passed.
            return outcomes.ran_unadmitted(txn, record, said), False
        if failed:
            outcomes.failed(txn, action_id, Move.LOSE, "The tool reported an error, and may have had effects", {})
            txn.note(record, "tool_result", None, said)
        else:
            outcomes.executed(txn, action_id, said, {}, will_read_back=bool(ran.tool.readback))
        record = txn.require(action_id)
        if record.fingerprint == ran.fingerprint or record.effect == "read":
            return record, True
        txn.note(record, "arguments_changed", None, ran.proposal_payload())
        if record.judged or decision_on(txn, ran, policy).rule != "default":
            record.lock = None
            record.awaits_readback = False
            record.needs_a_person = True
            if record.state in Move.DIVERGE.sources:
                txn.move(record, Move.DIVERGE, reason=Reason.of("diverged"))
            return record, False
        return record, True

    record, may_read_back = yield registry.commit(work)
    if may_read_back and ran.tool.readback:
        record = yield from readbacks.read_back(registry, ran.tool, record, ran.redactor, lock=record.lock)
    spans.reported(ran, record)
    return record  # type: ignore[no-any-return]


def refused(txn: ActionTransaction, record: Record, facts: dict[str, Any], reason: Reason) -> None:
    """The host did not start the call."""
    if record.state in UNREPORTED and not record.reported:
        record.lock = None
        record.ended = txn.now
        record.awaits_readback = False
        txn.move(record, Move.REFUSE, facts, reason=reason)


def never_reported(registry: Registry, refusals: dict[str, dict[str, Any] | None]) -> Flow[None]:
    """Settles calls that the host has finished with. One with no facts of a refusal may have run."""

    def work(txn: ActionTransaction) -> list[Record]:
        for action_id, facts in refusals.items():
            record = txn.require(action_id)
            if facts is not None:
                refused(txn, record, {"by": "host", **facts}, Reason.of("host_refused"))
            elif record.state is State.DISPATCHED:
                outcomes.failed(txn, action_id, Move.LOSE, "Claude Code never said how the call ended", {})
        return [txn.require(each) for each in refusals]

    if refusals:
        records = yield registry.commit(work)
        yield from readbacks.settle(registry, [each for each in records if each.is_unknown], patience=0)
