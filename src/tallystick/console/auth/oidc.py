"""Asks a team's identity provider who someone is: the code flow, with PKCE. What they may do is for `users` to say."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tallystick.console import log
from tallystick.console.auth.users import User
from tallystick.console.refusal import Refusal
from tallystick.integrations.claude_code.forwarding import private_url

_VOUCHERS = frozenset({"email_verified", "xms_edov"})
"""The claims that say an address is the person's own. The second is Microsoft Entra's."""


class Provider:
    """`claim` is the one in the ID token that a user's `oidc` is compared with."""

    def __init__(self, issuer: str, client_id: str, secret: str | None, claim: str = "email") -> None:
        from authlib.integrations.starlette_client import OAuth

        issuer, self._claim = private_url(issuer, may_have_path=True), claim
        self._client: Any = OAuth().register(
            "provider",
            client_id=client_id,
            client_secret=secret,
            server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid email profile", "code_challenge_method": "S256", "timeout": 10},
        )

    async def begin(self, callback: str, target: str, *, afresh: bool) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what it must bring back. `afresh` sets the provider's own session aside."""
        options = {"prompt": "login"} if afresh else {}
        with _explained():
            made = await self._client.create_authorization_url(callback, **options)
        return made["url"], {name: made[name] for name in ("state", "nonce", "code_verifier")} | {"next": target}

    async def finish(self, callback: str, attempt: dict[str, str], code: str) -> str:
        """The person's identity. Authlib checks the ID token's signature, issuer, audience, nonce and expiry."""
        with _explained():
            token = await self._client.fetch_access_token(callback, code=code, code_verifier=attempt["code_verifier"])
            claims = await self._client.parse_id_token(token, attempt["nonce"])
            if self._claim not in claims or (self._claim == "email" and _VOUCHERS.isdisjoint(claims)):
                claims = await self._with_user_info(claims, token)
            identity = claims[self._claim]
        # Some providers let people type in any address.
        if self._claim == "email" and not _is_verified(claims):
            raise Refusal(403, "The identity provider has not verified the address {name}.", name=identity)
        return str(identity)

    async def _with_user_info(self, claims: dict[str, Any], token: dict[str, Any]) -> dict[str, Any]:
        """Okta's org server, for one, keeps its ID token thin."""
        if "userinfo_endpoint" not in await self._client.load_server_metadata():
            return claims
        info = dict(await self._client.userinfo(token=token))
        if info.get("sub") != claims["sub"]:
            raise ValueError("UserInfo is about someone else than the ID token")
        # An address and the word that it is verified must come from the same answer.
        return info if self._claim in info else claims

    def names(self, identity: str, user: User) -> bool:
        if self._claim == "email" and identity.isascii() and (user.oidc or "").isascii():
            return user.oidc is not None and identity.lower() == user.oidc.lower()
        return identity == user.oidc


def _is_verified(claims: dict[str, Any]) -> bool:
    said = [claims[name] for name in _VOUCHERS if name in claims]
    return bool(said) and all(each is True for each in said)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - the provider, the network and the library's checks
        log.error("Sign-in with the identity provider failed: %r", error)
        raise Refusal(502, "The identity provider's answer could not be accepted. The server's log says why.") from None
