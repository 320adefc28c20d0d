"""Sign-in through an identity provider, against one on loopback that can be made to misbehave."""

import base64
import hashlib
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from tallystick.console.auth.oidc import Provider
from tallystick.ledger.continuity.gaps import record_gap

from support.console import listening, serving


class IdentityProvider:
    def __init__(self):
        self.published = self.key = ECKey.generate_key("P-256", {"kid": "one"})
        self.claims, self.codes, self.info = {}, {}, {"sub": "u1"}

    def app(self, url):
        self.url = url
        described = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "userinfo")}
        described |= {"issuer": url, "jwks_uri": f"{url}/keys", "id_token_signing_alg_values_supported": ["ES256"]}
        self.described = described
        routes = [
            Route("/.well-known/openid-configuration", lambda _: JSONResponse(described)),
            Route("/keys", lambda _: JSONResponse({"keys": [self.published.as_dict(private=False)]})),
            Route("/authorization", self.authorize),
            Route("/userinfo", lambda _: JSONResponse(self.info)),
            Route("/token", self.token, methods=["POST"]),
        ]
        return Starlette(routes=routes)

    def authorize(self, request):
        asked = self.codes[code := f"code{time.time_ns()}"] = request.query_params
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}")

    async def token(self, request):
        form = dict(parse_qsl((await request.body()).decode()))
        asked = self.codes.pop(form["code"], {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        is_client = request.headers["authorization"] == f"Basic {base64.b64encode(b'console:shh').decode()}"
        if not is_client or proof.decode() != asked.get("code_challenge"):
            return JSONResponse({"error": "invalid_grant"}, 400)
        claims = {"iss": self.url, "aud": "console", "sub": "u1", "nonce": asked["nonce"], "iat": int(time.time())}
        claims |= {"exp": int(time.time()) + 60, "email": "Ann@example.com", "email_verified": True} | self.claims
        claims = {name: value for name, value in claims.items() if value is not None}
        signed = jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.key)
        return JSONResponse({"access_token": "a", "token_type": "Bearer", "id_token": signed})


@pytest.fixture
def team(project):
    idp = IdentityProvider()
    with listening(idp.app) as issuer, serving(project.folder, provider=Provider(issuer, "console", "shh")) as console:
        console.user("approver", name="ann", oidc="ann@example.com")
        console.user("approver", name="bob@example.com")
        yield idp, console


def callback(client):
    return client.get(client.get("/sign-in/provider?next=/attention").headers["location"]).headers["location"]


def test_a_known_person_signs_in_and_a_code_serves_once(team):
    client = team[1].client()
    assert "/sign-in/provider" in client.get("/sign-in").text
    address, thief = callback(client), team[1].client()
    thief.cookies.update(client.cookies)
    assert client.get(address).headers["location"] == "/attention"
    assert "<span>ann</span>" in client.get("/attention").text
    assert thief.get(address).status_code == 502


def test_an_address_may_be_vouched_for_as_entra_and_okta_do(team):
    idp, console = team
    ann = {"sub": "u1", "email": "ann@example.com", "email_verified": True}
    for claims, info, is_let_in in [
        ({"xms_edov": True}, {}, True),
        ({"xms_edov": False}, ann, False),
        ({}, ann, True),
        ({"email": None}, ann, True),
        ({}, ann | {"sub": "u2"}, False),
        ({}, ann | {"email": "eve@example.com"}, False),
        ({}, {"sub": "u1", "email_verified": True}, False),
        ({}, {"sub": "u1", "email": "ann@example.com"}, False),
    ]:
        idp.claims, idp.info, client = {"email_verified": None} | claims, info, console.client()
        assert (client.get(callback(client)).status_code < 400) == is_let_in, (claims, info)


def test_anything_but_a_valid_token_for_a_known_person_is_refused(team):
    idp, console = team
    for claims, status in [
        ({"aud": "another", "azp": "console"}, 502),
        ({"iss": "https://other.example"}, 502),
        ({"nonce": "another", "nonce_supported": False}, 502),
        ({"exp": int(time.time()) - 3600}, 502),
        ({"email_verified": False}, 403),
        ({"email": "bob@example.com"}, 403),
        ({"email": "ａｎｎ@example.com"}, 403),
        (None, 502),
    ]:
        idp.claims, client = claims or {}, console.client()
        if claims is None:
            idp.key = ECKey.generate_key("P-256", {"kid": "one"})
        assert client.get(callback(client)).status_code == status, claims
        assert client.get("/inbox").status_code == 303


def test_a_provider_cannot_name_another_issuer_than_the_one_configured(team):
    idp, client = team[0], team[1].client()
    idp.described["issuer"] = "https://other.example"
    assert client.get("/sign-in/provider").status_code == 502


def test_an_answer_counts_only_in_the_browser_that_asked(team):
    asker, victim = team[1].client(), team[1].client()
    address = callback(asker)
    assert victim.get(address).status_code == 400
    callback(victim)
    assert victim.get(address).status_code == 400
    assert victim.get(f"/sign-in/callback?{urlsplit(address).query.split('&')[1]}&error=denied").status_code == 400


def test_a_session_ends_when_its_identity_is_no_longer_the_users(team):
    console, client = team[1], team[1].client()
    client.get(callback(client))
    console.user("viewer", name="ann", oidc="ann@example.com")
    assert client.get("/inbox").status_code == 200
    console.user("viewer", name="ann", oidc="another-ann@example.com")
    assert client.get("/inbox").status_code == 303


def test_after_a_gap_nobody_signs_in_until_the_users_are_confirmed(team):
    console = team[1]
    console.registry.ledger.commit(lambda transaction: record_gap(transaction, "An older copy was put in place"))
    client = console.client()
    assert "users confirm" in client.get(callback(client)).text
    console.accounts.confirm()
    assert client.get(callback(client)).headers["location"] == "/attention"
