"""An action as the templates need it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tallystick.console.actions import queues, standing
from tallystick.console.actions.gists import Gist, gists_of
from tallystick.console.auth.users import APPROVERS
from tallystick.console.pages import as_text
from tallystick.console.routing import Visit
from tallystick.console.visible import has_hidden
from tallystick.errors import InputError
from tallystick.guard.actions import timeline
from tallystick.guard.actions.lifecycle import Move, State
from tallystick.guard.actions.records import Record
from tallystick.guard.policy import groups
from tallystick.guard.policy.policy import PROTECTION
from tallystick.guard.recovery.decisions import settlers
from tallystick.guard.recovery.findings import OBJECTIONS, EffectEvidence

STATES = {
    State.DENIED: ("Denied", "plain"),
    State.REJECTED: ("Rejected", "plain"),
    State.PENDING: ("Waiting", "info"),
    State.APPROVED: ("Approved, not yet run", "info"),
    State.VOID: ("Void", "plain"),
    State.DISPATCHED: ("Running", "info"),
    State.EXECUTION_UNVERIFIED: ("Outcome unknown", "warn"),
    State.NOT_APPLIED: ("Not applied", "plain"),
    State.EXECUTED: ("Reported done", "info"),
    State.VERIFIED: ("Verified", "good"),
    State.MISMATCH: ("Mismatch", "bad"),
    State.ACCEPTED: ("Accepted", "good"),
    State.COMPENSATED: ("Undone", "plain"),
    State.RECOVERY_FAILED: ("Undo failed", "bad"),
}
_BUILT_IN_CAUSES = {"default", "untrusted", PROTECTION, "release", "repeat", "doubt", "gap", "lookalike", "renewal"}
"""Of a request for approval. Any other cause is the name of a written rule."""
ADVICE = {
    State.EXECUTION_UNVERIFIED: "It may or may not have happened. Look in the outside system, and say what you find.",
    State.EXECUTED: "The tool says that it happened, and no readback has agreed yet.",
    State.MISMATCH: "The outside system does not show what was intended.",
    State.RECOVERY_FAILED: "The undo failed, or left something behind.",
}
LONGEST_IN_A_LIST = 6000
"""Characters. A longer action is decided on its own page, since nobody may approve what was cut short."""
_EXCERPT = 200
_ENDING = 50
"""Of an excerpt. What a long command or path does is often at its end."""
_NOTES = ("approval_noted", "rejected", "resolved", "accepted", "undo_overridden")
"""The events whose value is a person's own words."""
_LINES = {"+": "add", "-": "del", "@": "hunk"}
_LIKE_DATA = re.compile(r'|true|false|null|[-+.\deE]+|["\[{].*', re.DOTALL)
_OWN_WORDS = ("decision", "trust", "found", "would", "answer", "assurance")
"""The facts whose values are the guard's own words."""


def named_action(visit: Visit) -> Record:
    """The one in the address, if the user may see it."""
    return queues.find(visit.registry, visit.user, visit.params["id"])


def row(visit: Visit, record: Record) -> dict[str, Any]:
    label, tone = STATES[record.state]
    record = groups.for_showing(record, visit.registry.policy)
    if record.state is State.PENDING and record.request and record.request.votes:
        label = "Needs more approvals"
    return timeline.summary(visit.registry, record) | {
        "state": str(record.state),
        "label": visit.t(label),
        "tone": tone,
        "name": _excerpt(_name(record)),
    }


def rows(visit: Visit, records: list[Record]) -> list[dict[str, Any]]:
    """Each with what was done, in words that tell it from its neighbours, and with who decided."""
    registry = visit.registry
    originals = {record.id: original for record in records if (original := timeline.original_of(registry, record))}
    gists = gists_of(registry, [*records, *originals.values()])
    found = []
    for record in records:
        gist = gists[record.id]
        told: dict[str, Any] = {"what": _what(gist), "approvers": gist.approvers, "ended_by": None, "undoes": None}
        if gist.ended_by:
            told["ended_by"] = (visit.t(gist.ended_by[0]), gist.ended_by[1])
        if original := originals.get(record.id):
            told["undoes"] = {"id": original.id, "name": _excerpt(_name(original)), "what": _what(gists[original.id])}
        found.append(row(visit, record) | told)
    return found


def number_in(fields: Mapping[str, str], name: str) -> int:
    """0 for anything but a small whole number."""
    text = fields.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 9 else 0


def _what(gist: Gist) -> str:
    arguments = _excerpt(", ".join(f"{name}: {_argument(value)}" for name, value in gist.arguments.items()))
    summary = _excerpt(gist.summary)
    return f"{summary} ({arguments})" if summary and arguments else summary or arguments


def card(visit: Visit, record: Record, *, is_listed: bool = False) -> dict[str, Any]:
    record = groups.for_showing(record, visit.registry.policy)
    whole = timeline.whole(visit.registry, record)
    preview, events = whole["preview"] or {}, whole["events"]
    details = preview.get("details")
    arguments = [(name, _argument(value)) for name, value in (whole["args"] or {}).items()]
    summary = as_text(preview.get("summary") or "")
    names = {"name": _name(record), "resource": whole["resource"] or "", "folder": whole["folder"] or ""}
    shown = "".join([summary, as_text(details), *names.values(), *(name + value for name, value in arguments)])
    is_cut = is_listed and len(shown) > LONGEST_IN_A_LIST
    may_decide = visit.user.has(APPROVERS) and not is_cut
    is_in_doubt = record.needs_attention and record.state in ADVICE
    obstacle = _obstacle_to_settling(visit, record) if is_in_doubt else standing.obstacle(visit.user, record)
    may_settle = may_decide and is_in_doubt and not obstacle
    may_resolve = may_settle and record.state in Move.RESOLVE_APPLIED.sources
    found = [each["value"] for each in events if each["event"] == "readback" and each.get("value") is not None]
    needs = record.request.needs if record.request else []
    backups = [each["value"] for each in events if each["event"] == "backed_up" and each.get("value") is not None]
    if not visit.user.has(APPROVERS) and (is_in_doubt or record.state is State.PENDING):
        obstacle = standing.OBSTACLES["role"]
    return rows(visit, [record])[0] | {
        "backup": as_text(backups[-1]) if backups and not is_listed else None,
        **{key: whole[key] for key in ("digest", "idempotency_key")},
        **{key: _excerpt(text) if is_cut else text for key, text in (names | {"summary": summary}).items()},
        "diff": None if is_cut else _diff(details),
        "details": None if is_cut else details,
        "arguments": [] if is_cut else arguments,
        "is_erased": events[0].get("payload") == "erased",
        "is_cut": is_cut,
        "has_hidden": has_hidden(shown),
        "reason": timeline.last_reason(visit.registry, record, events, visit.language),
        "rules": [need.cause for need in needs if need.cause not in _BUILT_IN_CAUSES],
        "waits": standing.waits(record),
        "is_overdue": bool(record.state is State.PENDING and record.request and record.request.escalated),
        "found": as_text(found[-1]) if found and not is_cut else None,
        "advice": visit.t(ADVICE[record.state]) if is_in_doubt else None,
        "left": _time_left(visit, record),
        "obstacle": visit.t(obstacle) if obstacle else None,
        "may_approve": may_decide and record.state is State.PENDING and not obstacle,
        "may_reject": may_decide and standing.may_reject(visit.user, record),
        "may_resolve": may_resolve,
        "objections": _objections(visit, record) if may_resolve else [],
        "may_accept": may_settle and record.state in Move.ACCEPT.sources,
        "events": [] if is_listed else [_event(visit, record, each) for each in events],
    }


def _obstacle_to_settling(visit: Visit, record: Record) -> str | None:
    try:
        return standing.obstacle_to_settling(visit.user, record, settlers(visit.registry, record))
    except InputError:
        return "The policy cannot be read. The server's log says why."


def _objections(visit: Visit, record: Record) -> list[tuple[str, list[str]]]:
    """Each finding that the stored evidence contradicts, with what does."""
    evidence = EffectEvidence(visit.registry, record)
    return [
        (finding, [visit.t(OBJECTIONS[code]) for code in codes])
        for finding, applied in ((visit.t("It happened"), True), (visit.t("It did not; allow a retry"), False))
        if (codes := evidence.against(record, applied, visit.registry.clock()))
    ]


def _name(record: Record) -> str:
    return "/".join(filter(None, (record.server, record.tool)))


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[: _EXCERPT - _ENDING]}…{text[-_ENDING:]}"


def _argument(value: Any) -> str:
    """Text is in quotes where it could pass for another value, as "5" for 5, or where its ends cannot be seen."""
    if isinstance(value, str) and (value != value.strip() or _LIKE_DATA.fullmatch(value)):
        return f'"{value}"'
    return as_text(value)


def _time_left(visit: Visit, record: Record) -> str | None:
    if (deadline := visit.registry.actions.action(record).deadline) is None:
        return None
    minutes = max(0, round((deadline.timestamp() - visit.registry.clock.wall()) / 60))
    return visit.t("{n} min left", n=minutes) if minutes < 120 else visit.t("{n} h left", n=round(minutes / 60))


def _diff(details: Any) -> list[tuple[str, str]] | None:
    if not isinstance(details, str) or not details.startswith(("@@ ", "--- ", "diff ")):
        return None
    return [(_LINES.get(line[:1], ""), line) for line in details.removesuffix("\n").split("\n")]


def _fact(visit: Visit, key: str, value: Any) -> Any:
    if key in _OWN_WORDS or (key, value) == ("by", "outside system"):
        return visit.t(value)
    if key == "payload":
        size, _, fate = value.partition(" ")
        return visit.t("{n} " + fate, n=size) if fate else visit.t(value)
    if key == "overrode":
        return " ".join(visit.t(OBJECTIONS[code]) for code in value)
    return ", ".join(map(as_text, value)) if isinstance(value, list) else value


def _event(visit: Visit, record: Record, entry: dict[str, Any]) -> dict[str, Any]:
    if timeline.has_reason(entry):
        entry = entry | {"value": timeline.reason_in(visit.registry, record, entry, visit.language)}
    label, tone = STATES[State(entry["state"])] if "state" in entry else ("", "plain")
    is_on_the_card = entry["event"] in ("proposed", "previewed")
    return {
        "at": entry["at"],
        "name": visit.t(entry["event"]),
        "label": label and visit.t(label),
        "tone": tone,
        "is_note": entry["event"] in _NOTES,
        "facts": [
            (visit.t(key), _fact(visit, key, value)) for key, value in timeline.facts_of(entry).items() if key != "host"
        ],
        "value": None if is_on_the_card or entry.get("value") in (None, "") else as_text(entry["value"]),
    }
