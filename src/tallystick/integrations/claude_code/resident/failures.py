"""What a command hook says when it has no decision. It needs no library, since a missing one may be the cause."""

from __future__ import annotations

_BLOCK = 2
_WARN = 1


def failure(data: bytes, problem: str | BaseException) -> tuple[int, bytes, str]:
    """The exit status, the output and the complaint, for the event in `data`."""
    if isinstance(problem, BaseException):
        problem = _worded(problem)
    may_block, is_call = _kind_of(data)
    # After a call there is nothing left to block, and blocking a Stop would keep the model going.
    if not may_block:
        return _WARN, b"", f"Tallystick could not record this event: {problem}\n"
    what = "call" if is_call else "prompt"
    reason = f"Tallystick could not check this {what}, so it was denied: {problem} `tallystick doctor` may say more."
    if not is_call:
        # Claude Code takes an answer for another event as a hook's mistake, and then goes on whatever the status.
        return _BLOCK, b"", reason + "\n"
    import json

    denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return _BLOCK, json.dumps({"hookSpecificOutput": denial}).encode(), reason + "\n"


def _worded(error: BaseException) -> str:
    if type(error).__module__.startswith("tallystick."):
        return str(error)
    return f"{type(error).__name__}: {str(error)[:300]}."


def _kind_of(data: bytes) -> tuple[bool, bool]:
    """Whether the event must be stopped, and whether it is a call."""
    try:
        from tallystick.integrations.claude_code.events import BEFORE, known_event

        event = known_event(data)
    except Exception:  # noqa: BLE001 - an event that is not known to be another may be the one before a call
        return True, True
    return event.may_block, event.hook_event_name == BEFORE
