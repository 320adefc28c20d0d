"""Signing in and out, and choosing a language."""

from __future__ import annotations

import re

from starlette.responses import Response

from tallystick.console.accounts import SESSION_SECONDS
from tallystick.console.pages import LANGUAGES
from tallystick.console.routing import Page, Refusal, Reply, Route, Visit, redirect
from tallystick.console.users import PEOPLE


def own_path(given: str | None) -> str:
    """Where to go next, if that is on this server."""
    return given if given and re.fullmatch(r"/(?!/)[!-\[\]-~]*", given) else "/"


def welcome(visit: Visit, session: str, target: str | None) -> Response:
    response = redirect(own_path(target))
    visit.site.set_cookie(response, "session", session, SESSION_SECONDS)
    return response


def show(visit: Visit) -> Page:
    # Opening a link does not spend it, since chat programs open links to preview them.
    return _form(visit, visit.query.get("link", ""), visit.query.get("next"))


def sign_in(visit: Visit) -> Reply:
    if session := visit.site.accounts.sign_in(visit.form.get("secret", "").strip()):
        return welcome(visit, session, visit.form.get("next"))
    return _form(visit, "", visit.form.get("next"), failed=True)


def sign_out(visit: Visit) -> Response:
    visit.site.accounts.sign_out(visit.request.cookies[visit.site.cookie("session")])
    response = redirect("/sign-in")
    visit.site.set_cookie(response, "session", "", 0)
    return response


def choose_language(visit: Visit) -> Response:
    if (language := visit.form.get("language", "")) not in LANGUAGES:
        raise Refusal(400, "Choose English or Japanese.")
    response = redirect(own_path(visit.form.get("next")))
    visit.site.set_cookie(response, "language", language, 365 * 86400)
    return response


def _form(visit: Visit, link: str, target: str | None, *, failed: bool = False) -> Page:
    values = {"link": link, "next": own_path(target), "failed": failed}
    return Page("sign_in.html", values, 400 if failed else 200)


ROUTES = [
    Route("GET", "/sign-in", show, None),
    Route("POST", "/sign-in", sign_in, None),
    Route("POST", "/sign-out", sign_out, PEOPLE, by_tenant=True),
    Route("POST", "/language", choose_language, None),
]
