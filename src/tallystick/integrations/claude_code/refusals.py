"""Tells a call that Claude Code refused from one whose after-call event was lost, and who answered its prompt.

PostToolBatch lists both alike, with only the text that the model was given, and a tool can print any text. The
transcript has Claude Code's own record of each permission, a moment later. Its fixed wordings count only without one.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick.guard.steps import Flow, Sleep
from tallystick.integrations.claude_code.events import BatchCall, HookEvent

if TYPE_CHECKING:
    from tallystick.guard.actions.confirmations import PromptAnswer

_TAIL_BYTES = 16 * 2**20
_FLUSH_SECONDS = 1.0
_WORDINGS = (
    r"Permission to use \S+ (with command .* )?has been denied|Claude requested permissions to |"
    r"The user doesn't want to proceed with this tool use|PreToolUse:\S+ hook error: "
)

Facts = dict[str, Any]


def refusals(event: HookEvent, calls: list[BatchCall]) -> Flow[dict[str, Facts | None]]:
    """For each call's id, the facts of its refusal, or None if it may have run."""
    results = yield from _results(event, {call.tool_use_id for call in calls})
    found = {call_id: _refusal(entry) for call_id, entry in results.items()}
    return {call.tool_use_id: found.get(call.tool_use_id, _by_wording(call)) for call in calls}


def prompt_answers(event: HookEvent, call_ids: Collection[str]) -> Flow[dict[str, PromptAnswer]]:
    """For each call's id, who answered Claude Code's prompt, and how. Wordings never count: they name nobody."""
    results = yield from _results(event, set(call_ids))
    return {each: _prompt_answer(results.get(each, {})) for each in call_ids}


def _results(event: HookEvent, wanted: set[str]) -> Flow[dict[str, dict[str, Any]]]:
    """The transcript's line for the result of each call. Those of a batch that has just ended are waited for."""
    path = _transcript(event)
    give_up = time.monotonic()
    if path and path.parent.exists() and event.tool_calls:
        give_up += _FLUSH_SECONDS
    while len(found := dict(_written(path, wanted))) < len(wanted) and time.monotonic() < give_up:
        yield Sleep(0.03)
    return found


def entries(path: Path | None, marks: Collection[str], tail: int | None = _TAIL_BYTES) -> Iterator[dict[str, Any]]:
    """The lines in the transcript's last `tail` bytes that hold one of `marks`."""
    data = b""
    if path:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail) if tail else 0)
            data = file.read()
    for line in data.split(b"\n"):
        if any(mark.encode() in line for mark in marks):
            with suppress(ValueError):  # The first and the last may be parts of lines.
                yield msgspec.json.decode(line, type=dict[str, Any])


def _transcript(event: HookEvent) -> Path | None:
    if not event.transcript_path:
        return None
    main = Path(event.transcript_path)
    return main.with_suffix("") / "subagents" / f"agent-{event.agent_id}.jsonl" if event.agent_id else main


def _written(path: Path | None, wanted: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for entry in entries(path, wanted):
        with suppress(LookupError, TypeError, AttributeError):
            if (call_id := entry["message"]["content"][0]["tool_use_id"]) in wanted:
                yield call_id, entry


def _permission(entry: dict[str, Any]) -> dict[str, Any]:
    decided = entry.get("permissionDecision")
    return decided if isinstance(decided, dict) else {}


def _refusal(entry: dict[str, Any]) -> Facts | None:
    decided = _permission(entry)
    if decided.get("decision") != "reject" and entry.get("toolDenialBeforeRun") is not True:
        return None
    return {"gate": decided.get("source"), "code": decided.get("reasonCode", entry.get("toolDenialKind"))}


def _prompt_answer(entry: dict[str, Any]) -> PromptAnswer:
    decided = _permission(entry)
    source = str(decided.get("source") or "")
    is_a_persons = source.startswith("user_")
    if decided.get("decision") == "accept" and source:
        return "confirmed" if is_a_persons else "granted_unasked"
    if _refusal(entry) is None:
        return "unknown"
    if is_a_persons or entry.get("toolDenialByPerson") is True:
        return "declined"
    return "refused_unasked" if source else "unknown"


def _by_wording(call: BatchCall) -> Facts | None:
    told = call.tool_response
    return {"known_from": "wording"} if isinstance(told, str) and re.match(_WORDINGS, told, re.DOTALL) else None
