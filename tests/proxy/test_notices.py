"""What a client is told besides its replies: changes to the list of tools, progress and log messages."""

import json
import time
from pathlib import Path

import httpx2

from tallystick.guard.guard import BaseGuard
from tallystick.proxy.protocol import frames
from tallystick.proxy.tools.calls import POLL_SECONDS
from tallystick.proxy.tools.pins import Pins

from support.mcp_bank import TOOLS, lines_of, tool
from support.mcp_clients import (
    HELLO,
    MODERN,
    approve,
    configure,
    effects,
    eventually,
    http_proxy,
    states,
    token_for,
    words,
)

ACCEPT = {"accept": "application/json, text/event-stream"}
LISTEN = {"notifications": {"toolsListChanged": True}, "_meta": MODERN}


def request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def events(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {"))


def accept_a_new_tool(list_tools):
    Path("bank.json").write_text(json.dumps({"tools": [tool("refund"), *TOOLS]}))
    list_tools()
    with BaseGuard() as guard:
        pins = Pins(guard.registry)
        pins.accept("bank", pins.difference("bank").digest, "ann")


def modern(url, token, method, params):
    sent = {"authorization": f"Bearer {token}", "mcp-protocol-version": "2026-07-28", "mcp-method": method}
    if "name" in params:
        sent["mcp-name"] = params["name"]
    return httpx2.stream("POST", url, json=request(method, params), headers=ACCEPT | sent, timeout=20)


def test_a_client_is_told_when_a_change_is_accepted_or_a_tool_hidden(proxy):
    configure(bank={})
    client = proxy()
    assert client.ask("initialize", HELLO)["result"]["capabilities"]["tools"] == {"listChanged": True}
    client.tools()
    accept_a_new_tool(client.tools)
    assert json.loads(client.line())["method"] == frames.LIST_CHANGED
    assert "refund" in client.tools()
    configure(bank={"hide": ["refund"]})
    assert json.loads(client.line())["method"] == frames.LIST_CHANGED


def test_a_subscription_gets_changes_and_leaves_log_messages_to_their_request():
    configure([{"tool": "*", "then": "allow"}], bank={})
    token = token_for("bank", "ann")
    with http_proxy("bank") as url, modern(url, token, frames.LISTEN, LISTEN) as subscription:

        def answer(method, **params):
            with modern(url, token, method, {"_meta": MODERN} | params) as response:
                return list(events(response))

        notices = events(subscription)
        assert next(notices)["method"] == frames.SUBSCRIBED
        answer(frames.LIST)
        logged, reply = answer(frames.CALL, name="pay", arguments={"cents": 1, "then": "log"})
        assert (logged["method"], words(reply)) == (frames.LOG, "paid")
        accept_a_new_tool(lambda: answer(frames.LIST))
        assert next(notices) == frames.notification(frames.LIST_CHANGED, {"_meta": {frames.SUBSCRIPTION: 1}}).body


def test_progress_rises_from_the_wait_for_approval_through_the_servers_own(proxy):
    configure(bank={"wait": "20s"})
    client = proxy()
    call = {"name": "pay", "arguments": {"cents": 1, "then": "report"}, "_meta": {"progressToken": "p"}}
    number = client.start("tools/call", call)
    client.others.append(json.loads(client.line()))
    approve()
    assert words(client.reply(number)) == "paid"
    reported = [each["params"]["progress"] for each in client.others]
    assert reported == sorted(set(reported))
    assert (len(reported) >= 4, reported[-2:]) == (True, [50, 100])


def test_a_wait_for_approval_goes_on_when_its_response_is_resumed():
    configure(bank={"wait": "20s"})
    sent = ACCEPT | {"authorization": f"Bearer {token_for('bank', 'bot')}"}
    pay = request("tools/call", {"name": "pay", "arguments": {"cents": 1}})
    with http_proxy("bank") as url:
        session = httpx2.post(url, json=request("initialize", HELLO), headers=sent).headers["mcp-session-id"]
        sent |= {"mcp-session-id": session, "mcp-protocol-version": "2025-11-25"}
        with httpx2.stream("POST", url, json=pay, headers=sent) as response:
            last = next(response.iter_lines()).removeprefix("id: ")
        eventually(lambda: lines_of("seen") and states() == ["PENDING"])
        approve()
        time.sleep(3 * POLL_SECONDS)
        assert effects() == []  # No one would hear of it.
        with httpx2.stream("GET", url, headers=sent | {"last-event-id": last}, timeout=20) as response:
            assert words(next(events(response))) == "paid"
