"""Undo and "check again" in the JSON API. They are offered and done just as on an action's page."""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response

from tallystick.console.actions import queues, recovery
from tallystick.console.actions.decisions import Words
from tallystick.console.actions.views import named_action
from tallystick.console.auth.users import APPROVERS, PEOPLE
from tallystick.console.routing import Route, Visit, json_reply
from tallystick.guard.actions import timeline
from tallystick.guard.actions.lifecycle import State


class UndoOffer(msgspec.Struct):
    """`state` and `seen` go back with the undo. `files` are those that a command or an edit changed."""

    state: State
    seen: str
    may_undo: bool
    why_not: str | None
    files: list[dict[str, Any]] | None
    undos: list[dict[str, Any]]


class UndoBody(msgspec.Struct, forbid_unknown_fields=True):
    """`state` and `seen` are the offer's. To overwrite a later change, give `override` and a `note` that says why."""

    state: State
    seen: str
    override: bool = False
    note: Words = ""


class RecoveryAnswer(msgspec.Struct):
    """`state` is the action's afterwards. `can_override` says that an override would let the undo go on."""

    outcome: str
    message: str
    can_override: bool
    state: State


def offer_undo(visit: Visit) -> Response:
    """Whether the token's user may undo an action, what that would restore, and the undos asked for so far."""
    visit.require_policy()
    registry = visit.registry
    record = named_action(visit)
    offer = recovery.offer_for(registry, record)
    why_not = recovery.why_no_undo(registry, visit.user, record, offer)
    files = msgspec.to_builtins(offer.changes.files) if offer.changes else None
    undos = [timeline.summary(registry, each) for each in queues.undos_of(registry, record)]
    return json_reply(UndoOffer(record.state, offer.seen, offer.can_undo and not why_not, why_not, files, undos))


def undo_action(visit: Visit) -> Response:
    """Undo an action as it was offered; 409 if that has changed. Only the outcome `undone` means that it is gone.

    The others are `unconfirmed`, `waiting` (for approval: ask again then), `held`, `failed`, `no_undo` and `no_effect`.
    """
    visit.require_policy()
    body = visit.json(UndoBody)
    note = body.note if body.override else None
    result = recovery.undo(
        visit.registry, visit.user, visit.params["id"], state=body.state, seen=body.seen, override_note=note
    )
    return _answer(visit, result)


def check_action(visit: Visit) -> Response:
    """Read a doubtful action back, and send nothing again. Outcomes: match, mismatch, absent, failed, settled."""
    visit.require_policy()
    return _answer(visit, recovery.check_again(visit.registry, visit.user, visit.params["id"]))


def _answer(visit: Visit, result: recovery.RecoveryResult) -> Response:
    state = named_action(visit).state
    message = f"{result.text} {result.reason}".strip()
    return json_reply(RecoveryAnswer(result.outcome, message, result.can_override, state))


_route = partial(Route, by_tenant=True, kind="api")
ROUTES = [
    _route("GET", "/api/actions/{id}/undo", offer_undo, PEOPLE, gives=UndoOffer),
    _route("POST", "/api/actions/{id}/undo", undo_action, APPROVERS, takes=UndoBody, gives=RecoveryAnswer),
    _route("POST", "/api/actions/{id}/check", check_action, APPROVERS, gives=RecoveryAnswer),
]
