"""A call that passes both a hook and the proxy, under the real CLI."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tallystick import NotPermitted

from support.claude_code import use
from support.hooks import states, tallystick

SERVER = """
from mcp.server import MCPServer

server = MCPServer("orders")


@server.tool()
def order(item: str) -> str:
    with open("orders.log", "a") as log:
        print(item, file=log)
    return "ordered"


server.run()
"""
ALLOWED = ["mcp__shop__order"]


@pytest.fixture
def direct(folder, project):
    (folder / "server.py").write_text(SERVER)
    project.write("tallystick.yaml", "policy: [{tool: order, then: ask}]\n")
    return [sys.executable, str(folder / "server.py")]


def proxied(direct, *options):
    return {"command": sys.executable, "args": ["-m", "tallystick", "proxy", *options, "--", *direct]}


def order_with_approvals(claude, guard, options, times=1):
    done = threading.Event()

    def approve():
        for action in guard.actions(state="PENDING"):
            with suppress(NotPermitted):
                guard.approve(action.id)

    def keep_approving():
        while not done.wait(0.05):
            approve()

    with ThreadPoolExecutor() as pool:
        pool.submit(keep_approving)
        try:
            turns = [turn for _ in range(times) for turn in (use("mcp__shop__order", item="茶"), approve)]
            return claude.run(options, *turns).result.session_id
        finally:
            done.set()


@pytest.mark.parametrize(("surface", "name"), [("sdk", ["--name", "shop"]), ("sdk", []), ("flag", []), ("file", [])])
def test_it_is_one_action_with_one_approval(claude, guard, folder, direct, surface, name):
    servers = {"shop": proxied(direct, *name)}
    if surface == "sdk":
        options = guard.agent_options(claude.options(mcp_servers=servers, allowed_tools=ALLOWED))
    else:
        tallystick("install", "claude-code")
        (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers if surface == "file" else {}}))
        given = {"mcp_servers": servers} if surface == "flag" else {}
        options = claude.options(setting_sources=["project"], allowed_tools=ALLOWED, **given)
    session = order_with_approvals(claude, guard, options)
    assert (folder / "orders.log").read_text() == "茶\n"
    (action,) = guard.actions()
    assert (action.state, action.scope, len(action.approved_by)) == ("EXECUTED", session, 1)


def test_a_running_proxy_does_not_excuse_a_server_that_is_reached_directly(claude, guard, folder, direct):
    servers = {"shop": {"command": direct[0], "args": direct[1:]}, "other": proxied(direct, "--name", "shop")}
    claude.run(guard.agent_options(claude.options(mcp_servers=servers, allowed_tools=ALLOWED)), use(*ALLOWED, item="x"))
    assert not (folder / "orders.log").exists()
    assert states(guard) == [("order", "PENDING")]


@pytest.mark.both_stores
def test_a_proxy_that_the_hook_cannot_recognise_still_runs_the_call_once(claude, guard, folder, direct):
    entry = proxied(direct, "--name", "shop")
    (script := folder / "start.sh").write_text(" ".join(["exec", entry["command"], *entry["args"]]))
    servers = {"shop": {"command": "sh", "args": [str(script)]}}
    options = guard.agent_options(claude.options(mcp_servers=servers, allowed_tools=ALLOWED), defer=False)
    order_with_approvals(claude, guard, options, times=2)
    assert (folder / "orders.log").read_text() == "茶\n"
    assert [state for _, state in states(guard)] == ["NOT_APPLIED", "EXECUTED"]
