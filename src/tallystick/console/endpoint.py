"""Serves one route: passes the request through the door, calls the handler, and sends what it answers."""

from __future__ import annotations

import inspect
import secrets
from contextlib import nullcontext
from urllib.parse import urlencode

from minijinja import Markup
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tallystick.console import log
from tallystick.console.auth import access
from tallystick.console.auth.users import PEOPLE
from tallystick.console.pages import language_of
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Page, Route, Visit, redirect
from tallystick.console.site import Site
from tallystick.errors import LedgerError, TallystickError
from tallystick.guard.errors import NotPermitted
from tallystick.proxy.protocol import authorization

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; require-trusted-types-for 'script'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_CODES = {400: "bad_input", 401: "not_signed_in", 403: "forbidden", 404: "not_found", 409: "not_permitted"}
_LEDGER_IS_DOWN = "The ledger is not available. The server's log says why."
_MAYBE_RECORDED = (
    "The ledger could not be reached, so it is not known whether this was recorded. "
    "Look at it again once the ledger is back. Sending it again is safe."
)
"""A database may have committed, and only its answer been lost."""


class Endpoint:
    def __init__(self, site: Site, route: Route) -> None:
        self._site, self._route = site, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        site, route, request = self._site, self._route, Request(scope, receive)
        language = language_of(request.cookies.get(site.cookie("language")), request.headers.get("accept-language", ""))
        visit = Visit(site, request, language if route.kind == "page" else "en")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                site.answered[route.method, route.path, message["status"]] += 1
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            # Not for an agent's call, which lasts as long as its tool does.
            with site.upkeep.held_back() if route.kind == "page" else nullcontext():
                reply = await self._answer(visit)
        except ClientDisconnect:
            return
        except Refusal as refusal:
            reply = self._refuse(visit, refusal.status, visit.worded(refusal), refusal.code)
        except LedgerError as error:
            log.error("%s", error)
            is_decision = route.method == "POST" and bool(route.roles and route.roles <= PEOPLE)
            reply = self._refuse(visit, 503, visit.t(_MAYBE_RECORDED if is_decision else _LEDGER_IS_DOWN))
        except TallystickError as error:
            reply = self._refuse(visit, 409 if isinstance(error, NotPermitted) else 400, visit.worded(error))
        except Exception:  # noqa: BLE001 - the request's boundary
            log.exception("%s %s failed", route.method, route.path)
            reply = self._refuse(visit, 500, visit.t("Tallystick itself failed. The server's log says why."))
        await reply(scope, receive, send_guarded)

    async def _answer(self, visit: Visit) -> ASGIApp:
        route = self._route
        access.check_address(self._site, visit.request)
        visit.signed_in = await run_in_threadpool(access.identify, self._site, visit.request, route)
        access.check_role(visit, route)
        await access.read_body(visit, route)
        reply = await run_in_threadpool(route.handler, visit)
        if inspect.isawaitable(reply):
            reply = await reply
        return await run_in_threadpool(self._render_with_notices, visit, reply) if isinstance(reply, Page) else reply

    def _render_with_notices(self, visit: Visit, page: Page) -> Response:
        """Not for a refusal, which must not need the ledger. A gap's cause names paths, so only the CLI gives it."""
        if visit.signed_in is None:
            return self._render(visit, page)
        pauses = [
            {"tool": each.tool, "by": each.by, "at": each.at, "mark": repr(each.at)} for each in visit.ledger.pauses()
        ]
        notices = {"has_gap": visit.ledger.gap() is not None, "pauses": pauses}
        return self._render(visit, Page(page.template, {**page.values, **notices}, page.status))

    def _refuse(self, visit: Visit, status: int, message: str, code: str = "") -> Response:
        if self._route.kind != "page":
            code = code or _CODES.get(status, "error")
            error = {"code": code, "message": message.encode(errors="replace").decode()}
            challenge = {"www-authenticate": self._challenge(visit.request)} if status == 401 else None
            return JSONResponse({"error": error}, status, challenge)
        if status == 401:
            return redirect("/sign-in?" + urlencode(_after_signing_in(visit)))
        return self._render(visit, Page("refused.html", {"status": status, "message": message}, status))

    def _challenge(self, request: Request) -> str:
        if self._route.kind != "stream":
            return 'Bearer realm="tallystick"'
        had_token = request.headers.get("authorization", "").lower().startswith("bearer ")
        return authorization.challenge(self._site.url, request.scope["path"], had_token=had_token)

    def _render(self, visit: Visit, page: Page) -> Response:
        site, user = self._site, visit.signed_in
        had = access.form_cookie(site, visit.request)
        cookie = had or secrets.token_urlsafe(24)
        shared = {
            "user": user and {"name": user.name, "roles": [str(each) for each in user.roles], "tenant": user.tenant},
            "csrf": Markup(f'<input type="hidden" name="csrf" value="{site.form_token(cookie)}">'),
            "path": visit.request.scope["path"],
            "here": _here(visit),
        }
        response = HTMLResponse(
            site.pages.render(page.template, visit.language, shared | dict(page.values)), page.status
        )
        if not had:
            site.set_cookie(response, "form", cookie)
        return response


def _after_signing_in(visit: Visit) -> dict[str, str]:
    """A form that came too late was not acted on. The sign-in page says so, and leads back to where it was."""
    request = visit.request
    if request.method == "GET" or request.scope["path"] == "/sign-out":
        return {"next": _here(visit)}
    came_from = "/" + request.headers.get("referer", "").partition("://")[2].partition("/")[2]
    if "id" in visit.params and came_from.startswith("/actions/"):  # It may be the address of a refused form.
        came_from = f"/actions/{visit.params['id']}"
    return {"next": came_from, "lost": "1"}


def _here(visit: Visit) -> str:
    """The page to come back to. After a POST, whose address shows no page, that is the inbox."""
    scope = visit.request.scope
    if scope["method"] != "GET":
        return "/"
    return b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")
