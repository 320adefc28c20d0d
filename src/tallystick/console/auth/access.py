"""The checks that every request passes before its handler runs, in order: host, origin, user, role, form token."""

from __future__ import annotations

import hmac
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import Request

from tallystick.console.auth.users import User
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Route, Visit
from tallystick.console.site import Site

LARGEST_FORM, LARGEST_JSON = 2**20, 64 * 2**20


def check_address(site: Site, request: Request) -> None:
    """A name that someone else points at this address is refused, and so is a request that another site starts."""
    host = ", ".join(request.headers.getlist("host")).lower()
    try:
        parts = urlsplit(f"//{host}")
        is_plain = parts.netloc == host and "@" not in host and parts.port != 0
        is_known = is_plain and (parts.hostname in site.hosts or _is_probe(request, parts.hostname or ""))
    except ValueError:
        is_known = False
    if not is_known:
        raise Refusal(403, "This host name is not the console's. Start the server with --url to allow it.")
    origin = request.headers.get("origin")
    if origin is not None and origin.lower() not in (site.url.lower(), f"{request.scope['scheme']}://{host}"):
        raise Refusal(403, "This request came from another site, and was refused.")


def _is_probe(request: Request, hostname: str) -> bool:
    """An orchestrator checks health at the pod's own address. No other site can have an address for its name."""
    try:
        ip_address(hostname)
    except ValueError:
        return False
    return bool(request.scope["path"] == "/healthz")


def identify(site: Site, request: Request, route: Route) -> User | None:
    if route.kind == "page":
        session = request.cookies.get(site.cookie("session"))
        return site.accounts.holder(session, "session") if session else None
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    user = site.accounts.holder(token.strip(), "token")
    if user is None and route.roles is not None and site.accounts.is_in_doubt():
        raise Refusal(401, "A valid bearer token is required. After a restore, `tallystick users confirm` is needed.")
    return user


def check_role(visit: Visit, route: Route) -> None:
    if route.roles is None:
        return
    if visit.signed_in is None and route.kind != "page":
        raise Refusal(401, "A valid bearer token is required. `tallystick users token` makes one.")
    if not visit.user.has(route.roles):
        roles = " / ".join(sorted(route.roles))
        raise Refusal(403, "This needs the role {roles}. Ask whoever runs the server for it.", roles=roles)
    if visit.user.tenant is not None and not route.by_tenant:
        raise Refusal(403, "This belongs to no tenant, so a tenant's users cannot see it.")


def form_cookie(site: Site, request: Request) -> str | None:
    """What a form's token is bound to: the session, or before there is one, a cookie of the sign-in page's."""
    return request.cookies.get(site.cookie("session")) or request.cookies.get(site.cookie("form"))


async def read_body(visit: Visit, route: Route) -> None:
    if route.method == "GET" or route.kind == "stream":
        return
    body, limit = bytearray(), LARGEST_FORM if route.kind == "page" else LARGEST_JSON
    async for chunk in visit.request.stream():
        body += chunk
        if len(body) > limit:
            raise Refusal(413, "A request may have at most {limit} bytes. Send less.", limit=f"{limit:,}")
    visit.body = bytes(body)
    if route.kind == "page":
        fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
        visit.form = {name: value.replace("\r\n", "\n") for name, value in fields}  # A browser adds the CR.
        cookie, given = form_cookie(visit.site, visit.request), visit.form.get("csrf", "")
        if not cookie or not hmac.compare_digest(given.encode(), visit.site.form_token(cookie).encode()):
            raise Refusal(403, "This form is out of date, or came from another site. Reload the page and try again.")
