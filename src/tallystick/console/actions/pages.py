"""The inbox, the queue of doubtful outcomes, the history, and each action's own page."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

import msgspec

from tallystick.console import gestures
from tallystick.console.actions import arrivals, decisions, queues, recovery, recovery_views, search, standing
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
    every = queues.BY_NAME[name](visit.site.open_actions, visit.user)
    mine = standing.approvable(visit.registry, visit.user, every) if name == "inbox" else []
    is_mine = name == "inbox" and "mine" in visit.query
    records = mine if is_mine else every
    last = max(1, -(-len(records) // CARDS))
    asked = max(1, action_views.number_in(visit.query, "page"))
    page = min(asked, last)
    cards = [action_views.card(visit, each, is_listed=True) for each in records[(page - 1) * CARDS : page * CARDS]]
    # The notice stands where the decided card stood. If that was the last page's only card, that is after all others.
    place = min(action_views.number_in(visit.query, "place"), len(cards)) if page == asked else len(cards)
    overdue = sum(bool(each.request and each.request.escalated) for each in every)
    values: dict[str, Any] = {"queue": name, "cards": cards, "page": page, "last": last, "place": place, "note": ""}
    values |= {"total": len(every), "mine": len(mine), "overdue": overdue, "is_mine": is_mine}
    values |= {"done": _just_decided(visit), **gestures.page_values(visit, f"/{name}")}
    values["source"] = arrivals.address_for(_ids(every), [card["id"] for card in cards], is_mine=is_mine)
    values["after"] = visit.query.get("after")
    failed = [each for each in undelivered(visit.registry, visit.user.tenant) if each.error]
    return Page("queue.html", values | {"undelivered": len(failed), "obstacle": failed[-1].error if failed else ""})


def inbox_changes(visit: Visit) -> Page:
    every = queues.inbox(visit.site.open_actions, visit.user)
    listed = standing.approvable(visit.registry, visit.user, every) if "mine" in visit.query else every
    return Page("arrivals.html", arrivals.changes(visit, _ids(every), _ids(listed), CARDS))


def _ids(records: list[Record]) -> list[str]:
    return [each.id for each in records]


def _just_decided(visit: Visit) -> dict[str, Any] | None:
    if action_id := visit.query.get("done"):
        with suppress(Refusal):
            return action_views.rows(visit, [queues.find(visit.registry, visit.user, action_id)])[0]
    return None


def page_of_history(visit: Visit) -> tuple[list[Record], str | None]:
    """One page of the actions that the address asks for, and the `before` that asks for the next page."""
    before = visit.site.opened("before", visit.query["before"]) if "before" in visit.query else None
    if "before" in visit.query and before is None:
        raise Refusal(400, "That is not a page of this list. Start again from the newest.")
    records, last = search.search(visit.site, visit.user, search.ActionFilter.from_query(visit.query), before, ROWS)
    return records, last and visit.site.sealed("before", last)


def history(visit: Visit) -> Page:
    records, older = page_of_history(visit)
    given = {name: visit.query.get(name, "") for name in search.QUERIES}
    values = {
        "rows": action_views.rows(visit, records),
        "older": older,
        "is_first": "before" not in visit.query,
        "stopped_early": older is not None and len(records) < ROWS,
        "given": given,
        "filters": "".join(f"{urlencode({name: value})}&" for name, value in given.items() if value),
        "states": [(str(state), visit.t(label)) for state, (label, _) in action_views.STATES.items()],
    }
    return Page("actions.html", values)


def one(visit: Visit, refusal: Refusal | NotPermitted | None = None) -> Page:
    """With the refusal of a form that was sent from it, or from a list."""
    record = action_views.named_action(visit)
    here = f"/actions/{record.id}"
    told = visit.site.opened(f"result {record.id}", visit.query["result"]) if "result" in visit.query else None
    result = told and recovery.RecoveryResult(*told)
    values = {
        "action": action_views.card(visit, record),
        "panel": recovery_views.panel(visit, record),
        "problem": refusal and _explained(visit, refusal),
        "is_repeat": isinstance(refusal, decisions.AlreadyRecorded),
        "new_preview": refusal.preview if isinstance(refusal, decisions.OutdatedApproval) else None,
        "result": result and {"text": visit.t(result.text), "tone": result.tone, "reason": result.reason},
        "offers_override": bool(result and result.can_override) or "override" in visit.form,
        "queue": "",
        "back": _place_in_queue(visit.form),
        "here": here,
        "note": _unrecorded_words(visit, refusal),
        "done": _just_decided(visit),
    }
    return Page("action.html", values | gestures.page_values(visit, here), 409 if refusal else 200)


def _explained(visit: Visit, refusal: Refusal | NotPermitted) -> str:
    if isinstance(refusal, AgainstEvidence):  # The card lists that evidence, and has a box to override it.
        return visit.t("The evidence says otherwise, so your finding was not recorded. See below.")
    return visit.worded(refusal)


def _unrecorded_words(visit: Visit, refusal: Refusal | NotPermitted | None) -> str:
    if isinstance(refusal, decisions.AlreadyRecorded) and not refusal.has_new_words:
        return ""
    return visit.form.get("note") or visit.form.get("reason", "")


def decide(kind: type[decisions.DecisionBody], visit: Visit) -> Reply:
    return gestures.deliberately(visit, visit.params["id"], partial(_decide, kind, visit))


def _decide(kind: type[decisions.DecisionBody], visit: Visit) -> Reply:
    visit.require_policy()
    # A request's card has one field for words. They are a rejection's reason, and an approval's note.
    given = {"note": visit.form.get("reason", ""), **visit.form}
    fields = {name: value for name, value in given.items() if name in kind.__struct_fields__}
    try:
        decision = msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(400, "The form cannot be used: {why}. Reload the page and try again.", why=error) from None
    try:
        record = decisions.decide(visit.registry, visit.user, visit.params["id"], decision)
    except (Refusal, NotPermitted) as refusal:
        return one(visit, refusal)
    return redirect(_place_in_queue(visit.form, done=record.id) or f"/actions/{record.id}?done={record.id}")


def _place_in_queue(form: Mapping[str, str], **query: str) -> str | None:
    """The address of the card whose form this is, if that was in a queue."""
    if form.get("queue") not in queues.BY_NAME:
        return None
    page = action_views.number_in(form, "page")
    place = action_views.number_in(form, "place")
    if form.get("mine"):
        query["mine"] = "1"
    if page > 1:
        query["page"] = str(page)
    if not place:
        return f"/{form['queue']}?{urlencode(query)}"
    return f"/{form['queue']}?{urlencode({**query, 'place': place})}#place"


def check_again(visit: Visit) -> Reply:
    visit.require_policy()
    return _tell(visit, recovery.check_again(visit.registry, visit.user, visit.params["id"]))


def undo(visit: Visit) -> Reply:
    return gestures.deliberately(visit, visit.params["id"], partial(_undo, visit))


def _undo(visit: Visit) -> Reply:
    visit.require_policy()
    form = visit.form
    try:
        result = recovery.undo(
            visit.registry,
            visit.user,
            visit.params["id"],
            state=form.get("state", ""),
            seen=form.get("seen", ""),
            override_note=form.get("note", "") if "override" in form else None,
            language=visit.language,
        )
    except (Refusal, NotPermitted) as refusal:
        return one(visit, refusal)
    return _tell(visit, result)


def _tell(visit: Visit, result: recovery.RecoveryResult) -> Reply:
    """By a redirect, so that a reload runs nothing again. It is sealed, so that no link can claim an undo."""
    action_id = visit.params["id"]
    return redirect(f"/actions/{action_id}?result={visit.site.sealed(f'result {action_id}', list(result))}")


ROUTES = [
    Route("GET", "/", lambda _: redirect("/inbox"), PEOPLE, by_tenant=True),
    *(Route("GET", f"/{name}", partial(queue, name), PEOPLE, by_tenant=True) for name in queues.BY_NAME),
    Route("GET", "/inbox/arrivals", inbox_changes, PEOPLE, by_tenant=True),
    Route("GET", "/actions", history, PEOPLE, by_tenant=True),
    Route("GET", "/actions/{id}", one, PEOPLE, by_tenant=True),
    Route("POST", "/actions/{id}/check", check_again, APPROVERS, by_tenant=True),
    Route("POST", "/actions/{id}/undo", undo, APPROVERS, by_tenant=True),
    *(
        Route("POST", f"/actions/{{id}}/{kind.verb}", partial(decide, kind), APPROVERS, by_tenant=True)
        for kind in decisions.KINDS
    ),
]
