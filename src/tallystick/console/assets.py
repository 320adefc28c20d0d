"""The few files that pages load. All are the package's own."""

from __future__ import annotations

from pathlib import Path

from starlette.responses import Response

from tallystick.console.refusal import Refusal
from tallystick.console.routing import Route, Visit

_HERE = Path(__file__).parent
_FILES = {
    "page.css": (_HERE.parent / "evals" / "reports" / "page.css", "text/css"),
    "console.css": (_HERE / "static" / "console.css", "text/css"),
    "console.js": (_HERE / "static" / "console.js", "text/javascript"),
    "actions.css": (_HERE / "static" / "actions.css", "text/css"),
    "icon.svg": (_HERE / "static" / "icon.svg", "image/svg+xml"),
}


def asset(visit: Visit) -> Response:
    if visit.params["name"] not in _FILES:
        raise Refusal(404, "There is no such page.")
    file, kind = _FILES[visit.params["name"]]
    return Response(file.read_bytes(), media_type=kind, headers={"cache-control": "max-age=300"})


ROUTES = [Route("GET", "/static/{name}", asset, None)]
