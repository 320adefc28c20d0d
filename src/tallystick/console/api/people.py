"""The JSON API for people's programs: see actions, and decide on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response

from tallystick.console.actions import decisions, pauses, queues, search
from tallystick.console.actions.pages import page_of_history
from tallystick.console.actions.views import named_action
from tallystick.console.api import agents, openapi, undoing
from tallystick.console.auth.users import AGENTS, APPROVERS, PEOPLE, User
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Route, Visit, json_reply
from tallystick.guard.actions import timeline
from tallystick.guard.actions.lifecycle import State


class Summary(msgspec.Struct):
    id: str
    tool: str
    server: str | None
    state: State
    at: str
    effect: str
    principal: str
    tenant: str | None
    scope: str
    surface: str
    needs_attention: bool
    owner: str | None
    deadline: str | None
    next_owner: str | None
    approved_by: list[str]
    quorum: int | None


class Whole(Summary):
    digest: str | None
    idempotency_key: str
    args: dict[str, Any] | None
    resource: str | None
    folder: str | None
    preview: dict[str, Any] | None
    confirmation: str | None
    host_rules: dict[str, Any] | None
    undoes: dict[str, Any] | None
    events: list[dict[str, Any]]


class Listing(msgspec.Struct):
    actions: list[Summary]
    before: str | None


def me(visit: Visit) -> Response:
    """The token's user."""
    return json_reply(visit.user)


def list_actions(visit: Visit) -> Response:
    """A whole queue, or else the history that matches, newest first. While `before` is given, there is more."""
    if (name := visit.query.get("queue")) is None:
        records, before = page_of_history(visit)
    elif name in queues.BY_NAME:
        records, before = queues.BY_NAME[name](visit.site.open_actions, visit.user), None
    else:
        raise Refusal(400, "There is no such queue. Use inbox or attention.")
    return json_reply({"actions": [timeline.summary(visit.registry, each) for each in records], "before": before})


def show_action(visit: Visit) -> Response:
    """One action, with its preview, digest and timeline."""
    return json_reply(timeline.whole(visit.registry, named_action(visit)))


def follow_action(visit: Visit) -> Response:
    """Where an action stands. An agent sees only those that were proposed for its own principal."""
    return json_reply(timeline.summary(visit.registry, named_action(visit)))


def _deciding(kind: type[decisions.DecisionBody]) -> Callable[[Visit], Response]:
    def handler(visit: Visit) -> Response:
        visit.require_policy()
        record = decisions.decide(visit.registry, visit.user, visit.params["id"], visit.json(kind))
        return json_reply(timeline.summary(visit.registry, record))

    handler.__name__ = f"{kind.verb}_action"
    handler.__doc__ = f"{kind.verb.capitalize()} an action as it was shown. It runs nothing; 409 if that has changed."
    return handler


def describe(visit: Visit) -> Response:
    """This description."""
    return json_reply(openapi.document([*ROUTES, *agents.ROUTES]))


_route = partial(Route, by_tenant=True, kind="api")
_QUERIES = {"queue": "inbox or attention", "before": "From the previous page", **search.QUERIES}
ROUTES = [
    _route("GET", "/api/openapi.json", describe, PEOPLE | AGENTS, gives=dict[str, Any]),
    _route("GET", "/api/me", me, PEOPLE | AGENTS, gives=User),
    _route("GET", "/api/actions", list_actions, PEOPLE, gives=Listing, queries=_QUERIES),
    _route("GET", "/api/actions/{id}", show_action, PEOPLE, gives=Whole),
    _route("GET", "/api/actions/{id}/state", follow_action, PEOPLE | AGENTS, gives=Summary),
    *(
        _route("POST", f"/api/actions/{{id}}/{kind.verb}", _deciding(kind), APPROVERS, takes=kind, gives=Summary)
        for kind in decisions.KINDS
    ),
    *undoing.ROUTES,
    *pauses.API_ROUTES,
]
