"""A person's OAuth sign-in to a server. Its tokens go to that server and its issuer, and into no record.

The `mcp` package does the protocol. It also keeps a lock in the store, so that of several proxies only one spends a
refresh token. The store is a folder beside the ledger, which self-protection covers and no backup copies, and its
values are encrypted under the ledger's key.

Importing `mcp` takes half a second, so nothing imports it for a server that has no folder there.
"""

from __future__ import annotations

import re
import shutil
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from tallystick.config.database import sign_ins_of
from tallystick.config.tools import OAuthSettings
from tallystick.config.variables import expanded
from tallystick.errors import InputError, SetupError
from tallystick.extras import missing_extra
from tallystick.guard.registry import Registry
from tallystick.guard.tools.sensitive import MASK
from tallystick.proxy.address import Address
from tallystick.proxy.tools.pins import server_event
from tallystick.system.files import make_private_folder

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import Challenge, OAuthError, ServerSettings, UserAuth

_MOST_MASKED = 64
_SHORTEST_MASKED = 8
"""A shorter token could be any word of a reply."""
_PLAIN_SCOPE = re.compile(r"\w[\w:./-]{0,99}", re.ASCII)
_MOST_SCOPES_NAMED = 10


class NoAccessToken(SetupError):
    """There is no token to send. Its text is stored in clear, so it holds nothing that a server said."""


class Granted(NamedTuple):
    """What may be shown of a sign-in."""

    issuer: str
    scopes: list[str]
    can_refresh: bool

    @property
    def summary(self) -> str:
        words = f"signed in at {self.issuer}"
        if self.scopes:
            words += f", with the scopes {' '.join(self.scopes)}"
        if not self.can_refresh:
            return f"{words}. It gave no refresh token, so you must sign in again when this one expires."
        return f"{words}."


class SignIn:
    """Of one named server at one URL. All the clients of its proxies act under it."""

    def __init__(self, registry: Registry, name: str, address: Address) -> None:
        self._registry = registry
        self._name = name
        self._address = address
        self._url = address.url or ""
        self._folder = sign_ins_of(registry.ledger.store.address) / name
        self._sent: deque[bytes] = deque(maxlen=_MOST_MASKED)
        self._command = f"tallystick servers login {name}"

    @property
    def is_kept(self) -> bool:
        """Asked for each request, so that a running proxy follows a sign-in or a sign-out."""
        return self.is_possible and self._folder.is_dir()

    @property
    def is_possible(self) -> bool:
        """False for a server on stdio, and for one whose settings give it credentials."""
        has_header = any(name.lower() == "authorization" for name in self._address.headers)
        return bool(self._url) and not has_header and urlsplit(self._url).username is None

    async def begin(self, by: str, more_scopes: Sequence[str], seconds: float) -> Granted:
        """Has the person authorize in a browser. Raises `InputError` or `SetupError`, and keeps an earlier sign-in."""
        if not self._url:
            raise InputError(f"The server {self._name} is on stdio, which has no OAuth. Give it credentials in `env`.")
        if not self.is_possible:
            raise InputError(f"The server {self._name} has credentials in its `headers` or `url`. Remove them first.")
        auth = self._auth
        from mcp.client.oauth import Challenge, OAuthError, authorize_in_browser

        step_up = None
        if more_scopes:
            wanted = {"error": "insufficient_scope", "scope": " ".join(more_scopes)}
            step_up = Challenge(server_url=self._url, params=wanted)
        was_kept = self.is_kept
        try:
            make_private_folder(self._folder.parent)
            await authorize_in_browser(auth, step_up, timeout=seconds)
            granted = await self._granted()
        except (OAuthError, OSError) as error:
            if not was_kept:
                shutil.rmtree(self._folder, ignore_errors=True)
            raise SetupError(f"The sign-in to {self._name} failed. {_explained(error)}") from None
        facts = {"by": by, "issuer": granted.issuer, "scopes": granted.scopes}
        await server_event(self._registry, self._name, "signed_in", facts).arun()
        return granted

    async def end(self, by: str) -> bool:
        """Deletes the tokens. Returns whether their issuer revoked them too. Raises `InputError` or `SetupError`."""
        if not self._folder.is_dir():
            raise InputError(f"No one is signed in to {self._name}.")
        is_revoked = False
        if self._url:
            auth = self._auth
            from mcp.client.oauth import OAuthError

            with suppress(OAuthError):  # A store that cannot be read can still be deleted.
                is_revoked = await auth.delete_tokens()
        shutil.rmtree(self._folder)
        await server_event(self._registry, self._name, "signed_out", {"by": by, "revoked": is_revoked}).arun()
        return is_revoked

    async def check(self) -> Granted:
        """Refreshes the token if it is due, as a call would. Raises `NoAccessToken`."""
        if await self.token() is None:
            raise NoAccessToken(f"no one is signed in. A person must run `{self._command}`")
        return await self._granted()

    async def token(self, rejected: str | None = None) -> str | None:
        """The access token, or one in place of `rejected`. None with no sign-in. Raises `NoAccessToken`."""
        if not self.is_kept:
            return None
        try:
            auth = self._auth
        except (SetupError, InputError) as error:
            raise NoAccessToken(str(error).rstrip(".")) from None
        from mcp.client.oauth import OAuthError

        try:
            token = await auth.get_access_token(rejected_token=rejected)
        except OAuthError as error:
            raise NoAccessToken(self._why_none(error)) from None
        for spelling in {token.encode(), token.replace("/", "\\/").encode()}:  # JSON may escape a slash.
            if len(spelling) >= _SHORTEST_MASKED and spelling not in self._sent:
                self._sent.append(spelling)
        return token

    def masked(self, data: bytes) -> bytes:
        """A server's message without the tokens that it was sent, which an error or a debugging tool may repeat."""
        for token in self._sent:
            data = data.replace(token, MASK.encode())
        return data

    def advice(self, status: int, www_authenticate: str) -> str:
        """What a person can do about the server's 401 or 403."""
        if not self.is_possible:
            return "Check the `headers` that the proxy sends it"
        if not self.is_kept:
            return f"A person must run `{self._command}`, or check the `headers` that the proxy sends it"
        challenge = self._challenge(status, www_authenticate)
        if challenge is None:
            return "The account that is signed in may not do this"
        lacking = challenge.scopes[:_MOST_SCOPES_NAMED] if challenge.insufficient_scope else ()
        # The person will paste this into a shell, and the server chose the words.
        options = [f" --add-scope {scope}" for scope in lacking if _PLAIN_SCOPE.fullmatch(scope)]
        return f"A person must run `{self._command}{''.join(options)}`"

    def _challenge(self, status: int, www_authenticate: str) -> Challenge | None:
        import httpx2
        from mcp.client.oauth import Challenge

        header = www_authenticate.encode("ascii", errors="replace")
        return Challenge.from_response(httpx2.Response(status, headers=[(b"www-authenticate", header)]), self._url)

    def _why_none(self, error: OAuthError) -> str:
        from mcp.client.oauth import OAuthUnavailableError

        if isinstance(error, OAuthUnavailableError):
            return f"the token could not be refreshed or read just now ({error.reason}). Try again later"
        return f"the sign-in is missing or has ended ({error.reason}). A person must run `{self._command}`"

    async def _granted(self) -> Granted:
        if (tokens := await self._auth.get_tokens()) is None:
            raise NoAccessToken("someone has just signed out")
        return Granted(tokens.authorization_server.issuer, sorted(tokens.scopes), tokens.refresh_token is not None)

    @cached_property
    def _auth(self) -> UserAuth:
        try:
            from mcp.client.oauth import FileOAuthStore, OAuthApp
        except ImportError:
            raise missing_extra("OAuth", "oauth") from None
        store = FileOAuthStore(self._folder, encryption_key=self._registry.vault.digest("oauth store"))
        settings = {self._url: self._settings()}
        app = OAuthApp("Tallystick", store=store, server_settings=settings, http_client_factory=_http_client)
        return app.auth(self._url, user_id=self._name)

    def _settings(self) -> ServerSettings:
        from mcp.client.oauth import RegisteredClient, ServerSettings

        project = self._registry.policy().project
        server = project.config.servers.get(self._name)
        written = (server and server.oauth) or OAuthSettings()
        place = project.place["servers"][self._name]["oauth"]
        if written.client_secret and not written.client_id:
            raise place["client_secret"].error("this needs a `client_id`.")
        client = None
        if written.client_id:
            # Otherwise the server could name any issuer, which would then be sent the client's secret.
            if not written.issuer:
                raise place["client_id"].error("this needs the `issuer` with which the client is registered.")
            client = RegisteredClient(
                issuer=written.issuer,
                client_id=expanded(written.client_id),
                client_secret=written.client_secret and expanded(written.client_secret),
            )
        if written.redirect_uri and not written.issuer:
            raise place["redirect_uri"].error("this needs an `issuer`, so that no other can answer there.")
        try:
            return ServerSettings(
                client=client,
                issuer=written.issuer,
                scopes=written.scopes,
                redirect_uri=written.redirect_uri,
                allow_fixed_redirect_uri=written.redirect_uri is not None,
            )
        except ValueError as error:
            raise place.error(f"{error}.") from None


def _http_client() -> httpx2.AsyncClient:
    """Like the connection to the server itself, it goes through the environment's proxy except to loopback."""
    import httpx2

    return httpx2.AsyncClient(mounts={f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")})


def _explained(error: Exception) -> str:
    from mcp.client.oauth import PreRegistrationRequiredError

    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"Register a client with {error.issuer}, and give its `issuer`, `client_id` and `redirect_uri` "
            "under the server's `oauth`."
        )
    return f"{str(error).rstrip('.')}."
