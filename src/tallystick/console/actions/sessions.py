"""A session of Claude Code, or any other scope, as one timeline."""

from __future__ import annotations

from itertools import islice

from tallystick.console.actions import queues, views
from tallystick.console.actions.recovery_views import changed_files
from tallystick.console.auth.users import PEOPLE
from tallystick.console.routing import Page, Route, Visit
from tallystick.guard.snapshots.views import changes_of

STEPS = 30
MOST_STEPS = 10_000
FILES_LISTED = 10


def session(visit: Visit) -> Page:
    """The scope of the action in the address, oldest first. It opens at the page that has that action."""
    registry = visit.registry
    chosen = views.named_action(visit)
    # A scope's name means something only within its tenant.
    named = registry.actions.records("", chosen.tenant, scope=chosen.scope)
    newest = list(islice((each for each in named if each.tenant == chosen.tenant), MOST_STEPS + 1))
    records = newest[:MOST_STEPS][::-1]
    place = next((index for index, each in enumerate(records) if each.id == chosen.id), 0)
    last = -(-len(records) // STEPS)
    page = min(views.number_in(visit.query, "page") or place // STEPS + 1, last)
    shown = queues.as_of_now(registry, records[(page - 1) * STEPS : page * STEPS])
    steps = [
        row | {"changes": changed_files(visit, changes_of(registry, record), FILES_LISTED)}
        for record, row in zip(shown, views.rows(visit, shown), strict=True)
    ]
    values = {"chosen": views.row(visit, chosen), "steps": steps, "total": len(records), "page": page, "last": last}
    return Page("session.html", values | {"is_cut": len(newest) > MOST_STEPS})


ROUTES = [Route("GET", "/actions/{id}/session", session, PEOPLE, by_tenant=True)]
