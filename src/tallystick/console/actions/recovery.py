"""Undo and "check again" on an action's page: what is offered, and what a press does.

Both run code in this server, so each is offered only where the server has the tool, or the copies of the files.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tallystick.console.actions import queues, standing
from tallystick.console.actions.decisions import require_state, with_tool_of
from tallystick.console.auth.users import User
from tallystick.console.refusal import Refusal
from tallystick.guard.actions.lifecycle import WAITING, Move, State
from tallystick.guard.actions.records import Record
from tallystick.guard.execution.call import Origin
from tallystick.guard.recovery.decisions import Decider
from tallystick.guard.recovery.undo import Override, undo_all
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import restoring
from tallystick.guard.snapshots.views import ActionChanges, changes_of, is_command
from tallystick.guard.steps import drive
from tallystick.guard.tools.tool import UNDO
from tallystick.integrations.claude_code import files

UNDO_OUTCOMES = {
    "undone": ("It was undone, and a readback agrees.", "good"),
    "unconfirmed": ("The undo ran, and no readback confirms it.", "warn"),
    "no_undo": ("It cannot be undone here.", "warn"),
    "failed": ("The undo failed, or left something behind.", "bad"),
    "held": ("It has not been undone, or not all of it.", "warn"),
}
FINDINGS = {
    "match": ("Checked again: the outside system shows what was intended.", "good"),
    "mismatch": ("Checked again: the outside system shows something else.", "bad"),
    "absent": ("Checked again: the outside system shows no sign of it.", "warn"),
    "failed": ("It could not be checked just now. Try again later.", "warn"),
}
NO_TOOL = "This server has no undo for this tool. A program that declares one can run `tallystick actions undo`."
NO_COPIES = "This server has no copies of its files. Run `tallystick actions undo` on the machine that has them."
ASKED_BY_ANOTHER = "Someone else has asked for this undo. To ask for it yourself, have their request rejected first."
_HOW_TO_OVERRIDE = re.compile(r" To (undo it|restore them) anyway: --override.*")
"""The end of a reason, in the command line's terms. The page has a box to tick in its place."""
_LONGEST_REASON = 600


class RecoveryOffer(NamedTuple):
    changes: ActionChanges | None
    can_undo: bool
    can_check: bool
    why_no_undo: str | None
    seen: str
    """A digest of what an undo would do, which its form brings back."""

    @property
    def can_override(self) -> bool:
        return _has_overridable(self.changes)


class RecoveryResult(NamedTuple):
    text: str
    tone: str
    reason: str = ""
    can_override: bool = False


def offer_for(registry: Registry, record: Record) -> RecoveryOffer:
    """Raises `InputError` while the policy cannot be read."""
    with with_tool_of(registry, record) as equipped:
        return _offer(equipped, record)


def is_asked_by_another(user: User, undos: list[Record]) -> bool:
    """An approval binds who asked. To ask again under another name would void that request, and its votes."""
    return any(each.state in WAITING and each.principal != user.name for each in undos)


def check_again(registry: Registry, user: User, action_id: str) -> RecoveryResult:
    record = queues.find(registry, user, action_id)
    if record.state not in Move.CONFIRM.sources:
        return RecoveryResult("Its outcome is not in doubt now, so it was not checked again.", "info")
    earlier = _readbacks(registry, record)
    with with_tool_of(registry, record) as equipped:
        drive(Decider(equipped, record, standing.signer_of(user, record)).check_again())
    new = _readbacks(registry, record)[len(earlier) :]
    return RecoveryResult(*FINDINGS[new[-1] if new else "failed"])


def undo(
    registry: Registry, user: User, action_id: str, *, state: str, seen: str, override_note: str | None
) -> RecoveryResult:
    """`state` and `seen` are what the page showed. Raises `Refusal`, and `NotPermitted` as the guard does."""
    record = queues.find(registry, user, action_id)
    signer = standing.signer_of(user, record)
    require_state(record, state)
    if is_asked_by_another(user, queues.undos_of(registry, record)):
        raise Refusal(409, ASKED_BY_ANOTHER)
    if override_note is not None and not override_note.strip():
        raise Refusal(400, "An override needs a note that says why. Nothing was recorded.")
    with with_tool_of(registry, record) as equipped:
        Decider(equipped, record, signer).require_may_undo()
        offer = _offer(equipped, record)
        if offer.seen != seen:
            raise Refusal(409, "The files have changed since they were shown, so nothing was undone. Look again.")
        if not offer.can_undo:
            raise Refusal(409, offer.why_no_undo or UNDO_OUTCOMES["no_undo"][0])
        origin = Origin(principal=user.name, by_default=user.is_account, scope=record.scope, surface="console")
        override = None if override_note is None else Override(signer, override_note)
        report = drive(undo_all(equipped, [record], origin, override))
    group = next((name for name in UNDO_OUTCOMES if getattr(report, name)), None)
    if group is None:
        return RecoveryResult("It had no effect, so there is nothing to undo.", "info")
    if group == "held" and any(each.state is State.PENDING for each in queues.undos_of(registry, record)):
        return RecoveryResult("The undo waits for approval.", "info")  # The guard's own reason speaks to a model.
    if group == "unconfirmed":
        return RecoveryResult(*UNDO_OUTCOMES[group])
    reason, hints = _HOW_TO_OVERRIDE.subn("", report.reasons.get(record.id, ""))
    return RecoveryResult(*UNDO_OUTCOMES[group], reason[:_LONGEST_REASON], can_override=bool(hints))


def _offer(registry: Registry, record: Record) -> RecoveryOffer:
    tool = registry.tools.of(record)
    can_check = bool(tool and tool.readback) and record.state in Move.CONFIRM.sources and not record.needs_a_person
    changes = changes_of(registry, record)
    seen = registry.vault.digest(changes)
    has_effect = record.effect == "write" and record.state in Move.COMPENSATE.sources
    why_not = None
    if is_command(record) or (record.hosted and not record.server):
        has_effect = has_effect or (is_command(record) and record.state is State.EXECUTION_UNVERIFIED)
        can_undo = has_effect and changes is not None and bool(changes.restorable or _has_overridable(changes))
        lacks_copies = changes.copies != "kept" if changes else record.tool in files.PATHS
        if has_effect and lacks_copies:
            why_not = NO_COPIES
    else:
        can_undo = has_effect and registry.tools.of(record, UNDO) is not None
        if has_effect and not can_undo and not record.undoes:
            why_not = NO_TOOL
    return RecoveryOffer(changes, can_undo, can_check, why_not, seen)


def _has_overridable(changes: ActionChanges | None) -> bool:
    return changes is not None and any(each.undo in restoring.OVERRIDABLE for each in changes.files)


def _readbacks(registry: Registry, record: Record) -> list[str]:
    events = registry.ledger.events(record.subject, kind="readback")
    return [event.facts(dict[str, Any])["found"] for event in events]
