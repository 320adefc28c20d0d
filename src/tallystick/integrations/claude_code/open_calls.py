"""Finds the calls and prompts that an event shows to be over, though Claude Code has not said how they went."""

from __future__ import annotations

from collections.abc import Callable

from tallystick.guard.actions import confirmations
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.execution import hosting
from tallystick.integrations.claude_code import events
from tallystick.integrations.claude_code.events import BatchCall, HookEvent

REWRITTEN = "/rewritten"
"""Ends the id of the call that is made for a call's rewritten arguments."""

RecordFinder = Callable[[ActionTransaction, str], Record | None]


def unreported(txn: ActionTransaction, event: HookEvent, record_of: RecordFinder) -> list[tuple[Record, BatchCall]]:
    """The calls that Claude Code has finished with by this event, and has said nothing of."""
    if event.hook_event_name in events.TURN_ENDS:
        running = [(each, BatchCall(_call_id(each))) for each in hosting.in_flight(txn, ended_threads(event))]
        if event.hook_event_name != events.PROMPT:
            return running
        # Another hook may already have passed what this very prompt is about to run.
        return [(each, call) for each, call in running if not call.tool_use_id.startswith(f"{event.prompt_id}~")]
    found = [(record_of(txn, call.tool_use_id), call) for call in event.tool_calls]
    return [(one, call) for one, call in found if one and one.state in hosting.UNREPORTED and not one.reported]


def unanswered(txn: ActionTransaction, event: HookEvent) -> dict[str, str]:
    """The calls whose prompts are over by this event, each with its action's id. A refusal ends no batch."""
    waiting = [each for each in confirmations.unanswered(txn) if (each.thread or "").startswith(ended_threads(event))]
    listed = {call.tool_use_id for call in event.tool_calls}
    is_over = event.hook_event_name in events.TURN_ENDS
    return {_call_id(each): each.id for each in waiting if is_over or _call_id(each) in listed}


def ended_threads(event: HookEvent) -> str:
    """How they begin. The end of a session ends its subagents too."""
    return f"{event.session_id}/" if event.hook_event_name == "SessionEnd" else event.thread


def _call_id(record: Record) -> str:
    return (record.thread or "").removesuffix(REWRITTEN).rpartition("/")[2]
