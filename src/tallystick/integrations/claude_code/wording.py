"""What the hooks tell the model and the user about a refusal, or about a call that went wrong."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tallystick.config import FILE_NAME
from tallystick.config.database import Database
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Record
from tallystick.guard.errors import GuardError
from tallystick.guard.registry import Registry
from tallystick.integrations.claude_code.events import Answer, HookEvent
from tallystick.locales.reasons import Reason

Refusal = tuple[HookEvent, GuardError]


def of_refusals(event: HookEvent, refusals: list[Refusal], worded: Callable[[GuardError], str]) -> str:
    """A refused call that is not the event's own came from a skill or a prompt, and its source is named."""
    lines = []
    for call, error in refusals:
        if call is not event and (embedded := call.tool_input):
            about = embedded.get("unread") or "It has a command or an @file that the guard did not pass."
            lines.append(f"{embedded['source']}: {about}")
        lines.append(worded(error))
    return "\n".join(lines)


def with_next_step(registry: Registry, start: Path, error: GuardError) -> str:
    """The refusal, and where a person can settle it. The session began in `start`."""
    action = error.action
    if action.state not in (State.PENDING, State.EXECUTION_UNVERIFIED, State.MISMATCH):
        return str(error)
    project = registry.policy().project
    address = registry.ledger.store.address
    # A worktree has its own tallystick.yaml, so a command typed there may open another ledger.
    nearest = next((each for each in (start, *start.parents) if (each / FILE_NAME).is_file()), start)
    option = folder = ""
    if nearest != project.folder and isinstance(address, Database):
        folder = f" in {project.folder}"
    elif nearest != project.folder:
        option = f" --ledger '{address}'"
    return (
        f"{error} You cannot settle this, and must not reach the same end in another way. Tell the user, who can "
        f"see it, and what to do next, with `tallystick actions show {action.id}{option}` in a terminal{folder}."
    )


def of_breach(event: HookEvent, record: Record, breach: Reason) -> Answer:
    next_step = f"`tallystick actions show {record.id}` lists its changes, and `actions undo` restores them."
    found = f"Tallystick: this command did what the policy does not allow. {breach}"
    warning = f"{found} Do not build on that, or change those files again. Tell the user: {next_step}"
    return _to_model(event, warning) | {"systemMessage": f"{found} {next_step}"}


def of_mismatch(event: HookEvent, record: Record) -> Answer:
    warning = (
        f"Tallystick: what {record.tool} (action {record.id}) left is not what was asked for; another hook may "
        "have changed it. Look at it before you report it as done."
    )
    return _to_model(event, warning) | ({"systemMessage": warning} if record.needs_attention else {})


def _to_model(event: HookEvent, text: str) -> Answer:
    return {"hookSpecificOutput": {"hookEventName": event.hook_event_name, "additionalContext": text}}
