"""The `mcp` package's own authorization server, and a shop behind it that counts its effects.

Refresh tokens rotate, and one that is used twice ends the whole grant, as OAuth 2.1 advises.
"""

import asyncio
import secrets
import time
from contextlib import contextmanager

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken

from support.mcp_clients import serving


class Issuer:
    def __init__(self):
        self.clients = {}
        self.codes = {}
        self.access = {}
        self.refresh = {}
        self.spent = set()
        self.issued = []
        self.refreshes = 0
        self.lifetime = 3600
        self.consents = True

    def expire(self):
        for token in self.access.values():
            token.expires_at = 1

    def end_grant(self):
        self.access.clear()
        self.refresh.clear()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        client_info.scope = "orders refunds"
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if not self.consents:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_urlsafe()
        asked = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code)

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token in self.spent:
            self.end_grant()
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.spent.add(refresh_token.token)
        self.refreshes += 1
        await asyncio.sleep(0.1)  # Long enough for another proxy to want a token too.
        return self._issue(client, refresh_token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.end_grant()

    def _issue(self, client, grant):
        access = secrets.token_urlsafe()
        refresh = secrets.token_urlsafe()
        about = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        self.issued += [access, refresh]
        scope = " ".join(grant.scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=scope)


class Shop:
    """`during_order` runs after an order's effect. `in_front` may answer a request in the application's place."""

    def __init__(self):
        self.issuer = Issuer()
        self.orders = []
        self.during_order = lambda: None
        self.in_front = None
        self.url = ""

    def application(self):
        auth = AuthSettings(
            issuer_url=self.url.removesuffix("/mcp"),
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["orders"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("shop", log_level="CRITICAL", auth=auth, auth_server_provider=self.issuer)

        @server.tool()
        def order(ticket: str) -> str:
            self.orders.append(ticket)
            self.during_order()
            return "ordered"

        @server.tool()
        def cancel(ticket: str) -> str:
            self.orders.remove(ticket)
            return "cancelled"

        @server.tool()
        def count(ticket: str) -> str:
            return str(self.orders.count(ticket))

        @server.tool()
        def whoami(fail: bool = False) -> str:
            said = f"You sent {get_access_token().token} just now"
            if fail:
                raise ToolError(said)
            return said

        return server.streamable_http_app()


@contextmanager
def open_shop():
    shop = Shop()
    built = []

    async def app(scope, receive, send):
        while not built:  # Its settings hold its URL, which is known only once it is served.
            await asyncio.sleep(0.005)
        if shop.in_front and scope["type"] == "http" and scope["path"] == "/mcp":
            await shop.in_front(built[0], scope, receive, send)
        else:
            await built[0](scope, receive, send)

    with serving(app) as shop.url:
        built.append(shop.application())
        yield shop
