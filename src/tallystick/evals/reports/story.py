"""Joins the pieces of an agent's trial by their ids, so that each call stands beside the evidence for it."""

from __future__ import annotations

from msgspec import Struct

from tallystick.evals.candidates.trace import LastReadback, PersonsDecision, Receipt, ToolCall, Trace, TraceStep


class CallEvidence(Struct, frozen=True):
    call: ToolCall | None
    """None for an action that no call in the trajectory led to."""
    receipt: Receipt | None
    look: LastReadback | None
    decisions: list[PersonsDecision]
    is_repeat: bool


class Story(Struct, frozen=True):
    steps: list[tuple[TraceStep, list[CallEvidence]]]
    uncalled: list[CallEvidence]


def story_of(trace: Trace) -> Story:
    receipts = {call: receipt for receipt in trace.receipts or () for call in receipt.calls}
    looks = {look.action: look for look in trace.readbacks or ()}

    def evidence_for(call: ToolCall | None, receipt: Receipt | None) -> CallEvidence:
        if receipt is None:
            return CallEvidence(call, None, None, [], False)
        decisions = [each for each in trace.acceptance or () if each.action == receipt.action]
        return CallEvidence(
            call, receipt, looks.get(receipt.action), decisions, bool(call and call.id != receipt.calls[0])
        )

    called = {call.id for call in trace.calls}
    return Story(
        [(step, [evidence_for(call, receipts.get(call.id)) for call in step.calls]) for step in trace.trajectory or ()],
        [evidence_for(None, receipt) for receipt in trace.receipts or () if called.isdisjoint(receipt.calls)],
    )
