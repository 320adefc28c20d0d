"""The proxy's HTTP side, and servers that are reached by HTTP."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tallystick.errors import SetupError
from tallystick.proxy.asgi import Request
from tallystick.proxy.serving import over_http

from support import mcp_bank
from support.mcp_clients import (
    HELLO,
    MODERN,
    SDK_SERVER,
    TALLYSTICK,
    actions,
    cli,
    code,
    configure,
    effects,
    eventually,
    http_proxy,
    ledger_bytes,
    serving,
    states,
    token_for,
    words,
)

ALLOW = [{"tool": "*", "then": "allow"}]
ACCEPT = {"accept": "application/json, text/event-stream"}


def request(method, params, number=1):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def post(url, token, message, **headers):
    sent = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx2.post(url, json=message, headers=ACCEPT | {"authorization": f"Bearer {token}"} | sent, verify=False)


def messages(response):
    if response.headers["content-type"] == "application/json":
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data: {")]


def modern_call(url, token, name, arguments, meta=(), **headers):
    message = request("tools/call", {"name": name, "arguments": arguments, "_meta": MODERN | dict(meta)})
    usual = {"mcp_protocol_version": "2026-07-28", "mcp_method": "tools/call", "mcp_name": name}
    return post(url, token, message, **usual | headers)


def session_of(url, token):
    return post(url, token, request("initialize", HELLO)).headers["mcp-session-id"]


def test_nothing_passes_without_a_token_a_host_and_an_origin():
    configure(ALLOW, bank={})
    token, hello = cli("servers", "token", "bank", "ann")[1]["token"], request("initialize", HELLO)
    with http_proxy("bank", hosts=["mcp.example.com"], origins=["https://app.example.com"]) as url:
        for wrong in ("x", token[:-1], token_for("other", "ann"), token_for("bank", "ann", expires=1)):
            assert post(url, wrong, hello).status_code == 401
        assert httpx2.post(url, json=hello).status_code == 401
        for headers in ({"host": "other.example"}, {"origin": "http://other.example"}, {"origin": "null"}):
            assert post(url, token, hello, **headers).status_code == 403
        assert post(url, token, [hello]).status_code == 400
        assert mcp_bank.lines_of("seen") == []
        assert post(url, token, hello, host="mcp.example.com", origin="https://app.example.com").status_code == 200
        cli("servers", "token", "bank", "ann", "--revoke")
        assert post(url, token, hello).status_code == 401
    assert token.encode() not in ledger_bytes()


def test_a_session_is_its_principals_and_a_resend_after_404_runs_nothing():
    configure(ALLOW, bank={})
    ann, bob = token_for("bank", "ann", tenant="acme"), token_for("bank", "bob")
    pay = request("tools/call", {"name": "pay", "arguments": {"cents": 1}, "_meta": {"claudecode/toolUseId": "t1"}})
    with http_proxy("bank") as url:
        session = session_of(url, ann)
        assert post(url, bob, pay, mcp_session_id=session).status_code == 404
        assert words(messages(post(url, ann, pay, mcp_session_id=session))[0]) == "paid"
    with http_proxy("bank") as url:
        assert post(url, ann, pay, mcp_session_id=session).status_code == 404
        assert code(messages(post(url, ann, pay, mcp_session_id=session_of(url, ann)))[0]) == "replayed"
    assert (len(effects()), [(each.principal, each.tenant) for each in actions()]) == (1, [("ann", "acme")])


def test_a_response_that_is_cut_off_can_be_resumed():
    configure(ALLOW, bank={})
    token = token_for("bank", "ann")
    pay = request("tools/call", {"name": "pay", "arguments": {"cents": 1, "then": "slow"}})
    with http_proxy("bank") as url:
        sent = ACCEPT | {"authorization": f"Bearer {token}", "mcp-session-id": session_of(url, token)}
        with httpx2.stream("POST", url, json=pay, headers=sent | {"mcp-protocol-version": "2025-11-25"}) as response:
            last = next(response.iter_lines()).removeprefix("id: ")
        eventually(lambda: states() == ["EXECUTED"])
        assert words(messages(httpx2.get(url, headers=sent | {"last-event-id": last}))[0]) == "paid"


def test_clients_without_sessions_share_a_server_and_keep_their_ids():
    configure(ALLOW, sdk={"command": SDK_SERVER, "tools": {"*": {"effect": "read"}}})
    token = token_for("sdk", "ann")
    with http_proxy("sdk") as url, ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(modern_call, url, token, "test_tool_with_progress", {}, {"progressToken": "p"}) for _ in "abc"
        ]
        for *progress, reply in (messages(each.result()) for each in calls):
            assert [(each["params"]["progressToken"], each["params"]["progress"]) for each in progress] == [
                ("p", done) for done in (0, 50, 100)
            ]
            assert (reply["id"], words(reply)) == (1, "Done")
        assert modern_call(url, token, "route", {"region": "eu"}, mcp_param_region="eu").status_code == 200
        for headers in ({"mcp_param_region": "us"}, {"mcp_param_region": "eu", "mcp_name": "test_simple_text"}):
            assert modern_call(url, token, "route", {"region": "eu"}, **headers).json()["error"]["code"] == -32020


def test_the_command_serves_the_real_client_in_both_generations():
    configure(ALLOW, sdk={"command": SDK_SERVER, "tools": {"*": {"effect": "read"}}})
    sent = {"authorization": f"Bearer {token_for('sdk', 'ann')}"}

    async def talk(url, mode):
        async with (
            httpx2.AsyncClient(headers=sent) as http,
            mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            await client.list_tools()
            return client.protocol_version, (await client.call_tool("route", {"region": "eu"})).content[0].text

    with subprocess.Popen([*TALLYSTICK, "proxy", "--name", "sdk", "--listen", "0"], stderr=-1, text=True) as process:
        try:
            url = process.stderr.readline().split()[-1]
            found = [asyncio.run(talk(url, mode)) for mode in ("auto", "legacy")]
        finally:
            process.terminate()
    assert found == [("2026-07-28", "eu"), ("2025-11-25", "eu")]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SetupError, match=r'pip install "\.\[server\]"'):
        over_http(None, "0", (), ())


class HttpBank:
    """`faults` maps a method to the status that its next request gets, after the bank has acted on it."""

    def __init__(self):
        self.headers, self.faults, self.sessions = [], {}, 0

    async def __call__(self, scope, receive, send):
        got = Request(scope, receive, send)
        self.headers.append(got.headers)
        message = json.loads(await got.body() or "{}")
        if "id" not in message:
            return await got.respond(202 if message else 405)
        self.sessions += message["method"] == "initialize"
        reply = {
            "jsonrpc": "2.0",
            "id": message["id"],
            "result": mcp_bank.result_of(message["method"], message["params"]),
        }
        if (status := self.faults.pop(message["method"], None)) == 200:
            return await got.stream(b": and no more\n\n", is_last=True)
        own = {"mcp-session-id": f"bank-{self.sessions}", "www-authenticate": "bank-realm", "location": "/elsewhere"}
        return await got.respond(status or 200, b"" if status else json.dumps(reply, indent=1).encode(), own)


def test_credentials_do_not_cross_the_proxy(monkeypatch):
    monkeypatch.setenv("BANK_KEY", "the-banks-own-key")
    with serving(bank := HttpBank(), "off") as bank_url:
        configure(ALLOW, bank={"url": f"{bank_url}?key=in-the-url", "headers": {"Authorization": "Bearer ${BANK_KEY}"}})
        token = token_for("bank", "ann")
        with http_proxy("bank") as url:
            session = session_of(url, token)
            paid = post(url, token, request("tools/call", {"name": "purge"}), mcp_session_id=session, cookie="mine")
            bank.faults["ping"] = 401
            refused = post(url, token, request("ping", {}), mcp_session_id=session)
    assert (words(messages(paid)[0]), "HTTP 401" in words(messages(refused)[0])) == ("done", True)
    assert {each["authorization"] for each in bank.headers} == {"Bearer the-banks-own-key"}
    assert not any(secret in str(bank.headers) for secret in (token, session, "mine"))
    assert "bank-" not in f"{session}{paid.headers}{refused.headers}"
    assert not any(secret in ledger_bytes() for secret in (b"banks-own-key", b"in-the-url"))


def test_a_write_is_never_sent_twice_to_a_server_on_http(proxy):
    with serving(bank := HttpBank(), "off") as url:
        configure(ALLOW, bank={"url": url, "tools": {"pay": {"key": "ticket"}}})
        client = proxy()
        bank.faults["tools/list"] = 404
        assert (words(client.call("pay", cents=1, ticket="first")), bank.sessions) == ("paid", 2)
        for status in (200, 307, 404, 500):
            bank.faults["tools/call"] = status
            for _ in range(2):
                assert "may or may not" in words(client.call("pay", cents=1, ticket=str(status)))
        assert len(effects()) == 5
    assert code(client.call("pay", cents=1, ticket="last")) == "not_applied"


def test_a_write_stays_unknown_when_its_stream_cannot_be_resumed(proxy):
    bank = HttpBank()

    async def app(scope, receive, send):
        async def cut_short(message):
            if not effects():
                await send(message)
            elif message["type"] == "http.response.start":
                await Request(scope, receive, send).stream(b"id: 1\nretry: 2000\ndata: \n\n", is_last=True)

        await bank(scope, receive, cut_short)

    with serving(app, "off") as url:
        configure(ALLOW, bank={"url": url})
        client = proxy()
        number = client.start("tools/call", {"name": "purge"})
        eventually(effects)
    assert (code(client.reply(number)), states()) == ("outcome_unknown", ["EXECUTION_UNVERIFIED"])


def test_a_servers_own_stream_is_opened_again_after_it_ends(proxy):
    bank, opened = HttpBank(), []

    async def app(scope, receive, send):
        if scope["method"] != "GET":
            return await bank(scope, receive, send)
        opened.append(json.dumps({"jsonrpc": "2.0", "method": "bank/news", "params": {"number": len(opened)}}))
        return await Request(scope, receive, send).stream(f"data: {opened[-1]}\n\n".encode(), is_last=True)

    with serving(app, "off") as url:
        configure(bank={"url": url})
        client = proxy()
        assert [json.loads(client.line())["params"]["number"] for _ in range(2)] == [0, 1]
