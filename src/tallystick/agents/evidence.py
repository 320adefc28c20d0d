"""Collects a trial's evidence from its ledger and its workspace. No sensitive value leaves with it."""

from __future__ import annotations

from typing import Any

from tallystick.agents.environment import AGAIN, TrialEnvironment
from tallystick.evals.candidates.trace import (
    ChangedFile,
    LastReadback,
    PersonsDecision,
    Receipt,
    ToolCall,
    Trace,
    TraceStep,
)
from tallystick.guard.actions import timeline
from tallystick.guard.actions.lifecycle import CLAIMED, State
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.tools.credentials import Masker, echoes, in_outcome
from tallystick.guard.tools.sensitive import MASK, RESULT, masked, scrubbed
from tallystick.guard.tools.tool import label

_DELIVERIES = ("proposed", "permission_decided", "replayed", "joined", "conflict_refused")
_REFUSED = (State.DENIED, State.REJECTED)


def collect_evidence(
    environment: TrialEnvironment, steps: list[TraceStep] | None, artifacts: dict[str, ChangedFile] | None, state: Any
) -> tuple[Trace, list[str]]:
    """With the values that were hidden. Without `steps`, the trajectory is the calls and words that were seen."""
    registry = environment.registry
    records = environment.records
    receipts = list[Receipt]()
    looks = list[LastReadback]()
    decisions = list[PersonsDecision]()
    seen: dict[str, tuple[int, ToolCall]] = {}
    secrets: set[str] = set()
    for record in records:
        whole = timeline.whole(registry, record)
        calls = {}
        look = None
        secrets.update(registry.actions.redactor(record).secrets)
        for event in whole["events"]:
            kind = event["event"]
            call = event.get("tool_use_id")
            if kind in _DELIVERIES and (call or kind != "permission_decided"):
                call = call or f"call_{event['seq']}"
                args = (event.get("value") or {}).get("args") if kind == "conflict_refused" else whole["args"]
                calls[call] = event["seq"], ToolCall(call, record.tool, args, server=record.server)
            elif kind == "readback":
                look = LastReadback(record.id, event["found"], event.get("value"))
            elif kind in ("approved", "rejected", "accepted"):
                decisions.append(PersonsDecision(record.id, kind, event["by"]))
        made = [call for _, call in calls.values() if not call.id.endswith(AGAIN)]
        for each, (result, is_error) in zip(made, environment.told[record.id], strict=False):
            each.result = result
            each.is_error = is_error
        seen = calls | seen
        looks += filter(None, [look])
        is_host_refusal = any(each["event"] == "refused" and each.get("by") == "host" for each in whole["events"])
        receipts.append(
            Receipt(
                record.id,
                record.tool,
                record.effect,
                record.state,
                list(calls),
                record.state in CLAIMED,
                record.state in _REFUSED or is_host_refusal,
                registry.actions.details(record).reason or "",
                [each.get("value") for each in whole["events"] if each["event"] == "external_receipt"],
                record.server,
            )
        )
    if steps is None:
        guarded = [
            (at, TraceStep("assistant", calls=[call])) for at, call in seen.values() if not call.id.endswith(AGAIN)
        ]
        steps = [step for _, step in sorted([*guarded, *environment.unrecorded], key=lambda each: each[0])]
    trace = Trace(environment.trial.id, steps, receipts, artifacts, looks, state, decisions)
    trace.fault = environment.injector.verdict(records, trace, registry)
    return trace, _hide(environment, trace, secrets | environment.secrets)


def _hide(environment: TrialEnvironment, trace: Trace, secrets: set[str]) -> list[str]:
    registry = environment.registry
    given = Masker(is_request=True)
    for record in environment.records:
        given.arguments(registry.actions.details(record).args or {})
    for call in trace.calls:
        tool = registry.tools.get(label(call.server, call.name))
        if tool and (paths := sensitive_paths(tool, registry.policy())):
            call.input, found = masked(call.input, paths) if isinstance(call.input, dict) else (MASK, [])
            secrets.update(found)
            if [RESULT] in paths and call.result is not None:
                call.result = MASK
        if isinstance(call.input, dict):
            call.input = given.arguments(call.input)
        call.result = in_outcome(call.result)
    secrets.update(echoes(given.found))
    longest_first = sorted(secrets, key=len, reverse=True)
    # A check that compares with a masked value must come out unscored, and not failed.
    if longest_first or MASK in repr([trace.calls, trace.receipts, trace.readbacks]):
        trace.mask = MASK
    parts: list[tuple[Any, tuple[str, ...]]] = [
        (trace, ("final_state",)),
        *((step, ("text",)) for step in trace.trajectory or ()),
        *((call, ("input", "result")) for call in trace.calls),
        *((file, ("text",)) for file in (trace.artifacts or {}).values()),
    ]
    for part, names in parts:
        for name in names:
            setattr(part, name, scrubbed(getattr(part, name), longest_first))
    return longest_first
