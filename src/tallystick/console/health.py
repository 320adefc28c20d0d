"""Whether the server can decide on a call, and figures for Prometheus. Neither reveals an action's content."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from starlette.responses import PlainTextResponse, Response

from tallystick.console import log
from tallystick.console.auth.users import PEOPLE
from tallystick.console.routing import Route, Visit, json_reply
from tallystick.errors import TallystickError
from tallystick.guard.actions.lifecycle import UNSETTLED, WAITING, State
from tallystick.notifications import undelivered

_OPEN = sorted({*WAITING, *UNSETTLED, State.EXECUTED, State.RECOVERY_FAILED})


def health(visit: Visit) -> Response:
    registry, found = visit.registry, {}
    for name, check in (
        ("ledger", lambda: next(registry.actions.records("-", None), None)),
        ("policy", registry.policy),
    ):
        try:
            check()
            found[name] = "ok"
        except TallystickError as error:
            log.error("%s", error)
            found[name] = "failed"
    return json_reply(found, 503 if "failed" in found.values() else 200)


def metrics(visit: Visit) -> Response:
    registry = visit.registry
    records = visit.site.open_actions.of(None)
    counts = Counter(each.state for each in records)
    waits = [registry.clock() - each.at for each in records if each.state is State.PENDING]
    requests = {
        f'{{method="{method}",route="{route}",status="{status}"}}': count
        for (method, route, status), count in visit.site.answered.copy().items()
    }
    lines = [
        *_family("open_actions", "Actions that wait or are in doubt.", {f'{{state="{s}"}}': counts[s] for s in _OPEN}),
        *_family("oldest_pending_seconds", "The longest wait for an approval.", {"": round(max(waits, default=0), 3)}),
        *_family("undelivered_notifications", "Messages in the outbox.", {"": len(undelivered(registry))}),
        *_family("ledger_events_total", "Events in the ledger.", {"": visit.ledger.commit(lambda each: each.head)}),
        *_family("http_requests_total", "Requests that this process has answered.", requests),
    ]
    return PlainTextResponse("\n".join(lines) + "\n", media_type="text/plain; version=0.0.4")


def _family(name: str, meaning: str, samples: Mapping[str, float]) -> Iterator[str]:
    yield f"# HELP tallystick_{name} {meaning}"
    yield f"# TYPE tallystick_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    yield from (f"tallystick_{name}{labels} {value}" for labels, value in samples.items())


ROUTES = [Route("GET", "/healthz", health, None, kind="api"), Route("GET", "/metrics", metrics, PEOPLE, kind="api")]
