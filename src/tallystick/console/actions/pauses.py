"""Pausing writes and lifting a pause, on a page and in the API. A pause spans tenants, so no tenant's user may."""

from __future__ import annotations

from functools import partial

import msgspec
from starlette.responses import Response

from tallystick.console import gestures
from tallystick.console.actions.decisions import Words
from tallystick.console.auth.users import APPROVERS, PEOPLE
from tallystick.console.routing import Page, Reply, Route, Visit, json_reply, redirect
from tallystick.guard.actions.approvals import Signer
from tallystick.guard.errors import NotPermitted
from tallystick.guard.recovery.decisions import PauseDecider
from tallystick.ledger.continuity.pauses import EVERY_TOOL, Pause


class PauseBody(msgspec.Struct, forbid_unknown_fields=True):
    """`tool` is a name or a pattern."""

    tool: str = EVERY_TOOL
    note: Words = ""


class UnpauseBody(msgspec.Struct, forbid_unknown_fields=True):
    """`tool` is the pattern of one pause. Without it, all are lifted."""

    tool: str | None = None
    note: Words = ""


class PauseListing(msgspec.Struct):
    pauses: list[Pause]


def _decider(visit: Visit) -> PauseDecider:
    user = visit.user
    return PauseDecider(visit.ledger, Signer(user.name, user.is_account, is_separated=not user.is_account))


def page(visit: Visit, problem: str | None = None) -> Page:
    values = {"problem": problem, "here": "/pause", **gestures.page_values(visit, "/pause")}
    return Page("pause.html", values, 409 if problem else 200)


def pause(visit: Visit) -> Reply:
    _decider(visit).pause(visit.form.get("tool", "").strip() or EVERY_TOOL, visit.form.get("note", ""))
    return redirect("/pause")


def unpause(visit: Visit) -> Reply:
    tool = visit.form.get("tool", "")
    return gestures.deliberately(visit, f"pause {tool}", partial(_unpause, visit, tool))


def _unpause(visit: Visit, tool: str) -> Reply:
    """Only the pause that was on the screen. Someone may have paused again since, for a new reason."""
    shown = visit.form.get("at")
    try:
        _decider(visit).unpause(tool, "", was_shown=lambda each: repr(each.at) == shown)
    except NotPermitted:
        return page(visit, visit.t("That pause has changed since it was shown, so nothing was lifted."))
    return redirect("/pause")


def list_pauses(visit: Visit) -> Response:
    """The pauses that stand."""
    return json_reply(PauseListing(visit.ledger.pauses()))


def pause_writes(visit: Visit) -> Response:
    """Hold every write on every host, or those of the tools that match."""
    body = visit.json(PauseBody)
    _decider(visit).pause(body.tool, body.note)
    return list_pauses(visit)


def unpause_writes(visit: Visit) -> Response:
    """Lift one pause, or all. It runs nothing."""
    body = visit.json(UnpauseBody)
    _decider(visit).unpause(body.tool, body.note)
    return list_pauses(visit)


ROUTES = [
    Route("GET", "/pause", page, PEOPLE),
    Route("POST", "/pause", pause, APPROVERS),
    Route("POST", "/unpause", unpause, APPROVERS),
]
API_ROUTES = [
    Route("GET", "/api/pause", list_pauses, PEOPLE, kind="api", gives=PauseListing),
    Route("POST", "/api/pause", pause_writes, APPROVERS, kind="api", takes=PauseBody, gives=PauseListing),
    Route("POST", "/api/unpause", unpause_writes, APPROVERS, kind="api", takes=UnpauseBody, gives=PauseListing),
]
