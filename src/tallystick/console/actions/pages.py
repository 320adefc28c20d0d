"""The inbox, the queue of doubtful outcomes, the history, and each action's own page."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from tallystick.console import gestures
from tallystick.console.actions import decisions, queues
from tallystick.console.actions import views as action_views
from tallystick.console.auth.users import APPROVERS, PEOPLE
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Page, Reply, Route, Visit, redirect
from tallystick.guard.actions.records import Record
from tallystick.guard.errors import NotPermitted
from tallystick.guard.recovery.findings import AgainstEvidence
from tallystick.notifications import undelivered

CARDS, ROWS = 15, 50


def queue(name: str, visit: Visit) -> Page:
    records = queues.BY_NAME[name](visit.registry, visit.user)
    last = max(1, -(-len(records) // CARDS))
    asked = visit.query.get("page", "")
    page = min(max(1, int(asked)), last) if asked.isdecimal() and len(asked) < 9 else 1
    cards = [action_views.card(visit, each, is_listed=True) for each in records[(page - 1) * CARDS : page * CARDS]]
    values = {"queue": name, "cards": cards, "total": len(records), "page": page, "last": last, "note": ""}
    values |= {"done": _just_decided(visit), **gestures.page_values(visit, f"/{name}")}
    failed = [each for each in undelivered(visit.registry, visit.user.tenant) if each.error]
    return Page("queue.html", values | {"undelivered": len(failed), "obstacle": failed[-1].error if failed else ""})


def _just_decided(visit: Visit) -> dict[str, Any] | None:
    if action_id := visit.query.get("done"):
        with suppress(Refusal):
            return action_views.decided(visit, queues.find(visit.registry, visit.user, action_id))
    return None


def page_of_history(visit: Visit) -> tuple[list[Record], str | None]:
    """One page of actions, and the `before` that asks for the next page."""
    before = visit.site.opened("before", visit.query["before"]) if "before" in visit.query else None
    if "before" in visit.query and before is None:
        raise Refusal(400, "That is not a page of this list. Start again from the newest.")
    records, last = queues.history(visit.registry, visit.user, before, ROWS)
    return records, last and visit.site.sealed("before", last)


def history(visit: Visit) -> Page:
    records, older = page_of_history(visit)
    rows = [action_views.row(visit, each) for each in records]
    return Page("actions.html", {"rows": rows, "older": older, "is_first": "before" not in visit.query})


def one(visit: Visit, problem: str | None = None) -> Page:
    action = action_views.card(visit, queues.find(visit.registry, visit.user, visit.params["id"]))
    here = f"/actions/{action['id']}"
    values = {"action": action, "problem": problem, "queue": "", "here": here, "note": visit.form.get("note", "")}
    values |= {"done": _just_decided(visit), **gestures.page_values(visit, here)}
    return Page("action.html", values, 409 if problem else 200)


def decide(kind: type[decisions.DecisionBody], visit: Visit) -> Reply:
    return gestures.deliberately(visit, visit.params["id"], partial(_decide, kind, visit))


def _decide(kind: type[decisions.DecisionBody], visit: Visit) -> Reply:
    visit.require_policy()
    fields = {name: value for name, value in visit.form.items() if name in kind.__struct_fields__}
    try:
        decision = msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(400, "The form cannot be used: {why}. Reload the page and try again.", why=error) from None
    try:
        record = decisions.decide(visit.registry, visit.user, visit.params["id"], decision)
    except Refusal as refusal:
        return one(visit, visit.t(refusal.message, **refusal.values))
    except AgainstEvidence:
        return one(visit, visit.t("The evidence says otherwise, so your finding was not recorded. See below."))
    except NotPermitted as error:
        return one(visit, str(error))
    back = visit.form.get("queue")
    path = f"/{back}" if back in queues.BY_NAME else f"/actions/{record.id}"
    return redirect(f"{path}?done={record.id}")


ROUTES = [
    Route("GET", "/", lambda _: redirect("/inbox"), PEOPLE, by_tenant=True),
    *(Route("GET", f"/{name}", partial(queue, name), PEOPLE, by_tenant=True) for name in queues.BY_NAME),
    Route("GET", "/actions", history, PEOPLE, by_tenant=True),
    Route("GET", "/actions/{id}", one, PEOPLE, by_tenant=True),
    *(
        Route("POST", f"/actions/{{id}}/{kind.verb}", partial(decide, kind), APPROVERS, by_tenant=True)
        for kind in decisions.KINDS
    ),
]
