"""What a route declares, what its handler is given, and what it may answer. No handler checks a role itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from tallystick.config import Project
from tallystick.console import log
from tallystick.console.auth.users import Role, User
from tallystick.console.refusal import Refusal
from tallystick.console.site import Site
from tallystick.errors import InputError, TallystickError
from tallystick.guard.errors import reason_of
from tallystick.guard.policy.policy import Policy
from tallystick.guard.registry import Registry
from tallystick.ledger import Ledger

T = TypeVar("T")


@dataclass(frozen=True)
class Page:
    template: str
    values: Mapping[str, Any] = field(default_factory=dict)
    status: int = 200


@dataclass
class Visit:
    """One request. By the time that a handler sees it, its host, user, role and form token have been checked."""

    site: Site
    request: Request
    language: str
    signed_in: User | None = None
    body: bytes = b""
    form: Mapping[str, str] = field(default_factory=dict)

    @property
    def user(self) -> User:
        if self.signed_in is None:
            raise Refusal(401, "Sign in first.")
        return self.signed_in

    @property
    def params(self) -> Mapping[str, str]:
        return self.request.path_params

    @property
    def query(self) -> Mapping[str, str]:
        return self.request.query_params

    @property
    def registry(self) -> Registry:
        return self.site.registry

    @property
    def ledger(self) -> Ledger:
        return self.site.registry.ledger

    @property
    def project(self) -> Project:
        return self.require_policy().project

    def require_policy(self) -> Policy:
        """A broken policy gives a 503. Its error goes only to the log, since it may quote the file."""
        try:
            return self.site.registry.policy()
        except InputError as error:
            log.error("%s", error)
            raise Refusal(503, "The policy cannot be read. The server's log says why.") from None

    def json(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, "The body cannot be used: {why}. See /api/openapi.json.", why=error) from None

    def t(self, text: str, /, **values: object) -> str:
        return self.site.pages.translate(self.language, text, **values)

    def worded(self, error: Refusal | TallystickError) -> str:
        """Its message, in the user's language where it has one."""
        if isinstance(error, Refusal):
            return self.t(error.message, **error.values)
        return reason_of(error).worded(self.language)


Reply = Page | Response | ASGIApp


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST", "DELETE"]
    path: str
    handler: Callable[[Visit], Reply | Awaitable[Reply]]
    """A plain function runs in a worker thread."""
    roles: frozenset[Role] | None
    """Any one of them admits. None needs no sign-in."""
    by_tenant: bool = False
    """The handler shows only the user's tenant. Any other route is closed to users who have one."""
    kind: Literal["page", "api", "stream"] = "page"
    """A page takes a session cookie and nothing else. The others take a bearer token and nothing else."""
    takes: type | None = None
    gives: Any = None
    """With `takes`, the types of an API route's JSON. Its handler's docstring completes its OpenAPI entry."""
    queries: Mapping[str, str] = field(default_factory=dict)


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def redirect(path: str) -> Response:
    return Response(status_code=303, headers={"location": path})
