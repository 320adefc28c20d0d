"""The real client, the real servers and the real conformance suite."""

import asyncio
import importlib.util
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import mcp
import pytest
import yaml
from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult, ListRootsResult, Root

from support import mcp_sdk_server
from support.mcp_clients import (
    ROOT,
    SDK_SERVER,
    TALLYSTICK,
    actions,
    approve,
    cli,
    code,
    configure,
    effects,
    http_proxy,
    ledger_bytes,
    missing,
    node_program,
    serving,
    states,
    token_for,
    words,
)

ALLOW = [{"tool": "*", "then": "allow"}]
WRITTEN = yaml.safe_load((ROOT / "examples" / "mcp" / "tallystick.yaml").read_text())
EXAMPLE = WRITTEN["servers"]


def client(name, **options):
    arguments = [*TALLYSTICK[1:], "proxy", "--name", name]
    return mcp.Client(
        mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)), **options
    )


async def approved_and_sent_twice(server, tool, arguments):
    """The same call under two tool_use ids, both waiting for one approval."""
    async with client(server) as session:
        waiting = [asyncio.Event(), asyncio.Event()]

        def send(number):
            async def progress(*_):
                waiting[number].set()

            meta = {"claudecode/toolUseId": f"toolu_{number}"}
            return asyncio.create_task(session.call_tool(tool, arguments, meta=meta, progress_callback=progress))

        calls = [send(0), send(1)]
        await asyncio.wait_for(asyncio.gather(*(each.wait() for each in waiting)), 30)
        assert states() == ["PENDING"]
        approve()
        results = await asyncio.gather(*calls)
        assert not any(each.is_error for each in results)
        assert sorted("Replay" in str(each.content[-1]) for each in results) == [False, True]
        return session.protocol_version


@pytest.fixture
def plan():
    Path("notes").mkdir()
    configure(files=EXAMPLE["files"] | {"command": [*node_program("mcp-server-filesystem"), "notes"], "wait": 30})
    file = Path("notes/plan.txt").resolve()
    file.write_text("the old secret plan")
    return file


def test_a_file_write_is_approved_run_once_read_back_and_undone(plan):
    arguments = {"path": str(plan), "content": "the new secret plan"}
    assert asyncio.run(approved_and_sent_twice("files", "write_file", arguments)) == "2025-11-25"
    (action,) = actions()
    assert (action.state, plan.read_text()) == ("VERIFIED", "the new secret plan")
    assert b"secret plan" not in ledger_bytes()

    plan.write_text("a person's edit")
    status, report = cli("actions", "undo", action.id)
    assert (status, plan.read_text()) == (3, "a person's edit")
    assert "changed since" in report["held"][0]["reason"]

    plan.write_text("the new secret plan")
    assert cli("actions", "undo", action.id)[1]["complete"]
    assert (states()[0], plan.read_text()) == ("COMPENSATED", "the old secret plan")


def test_a_git_write_is_approved_run_once_read_back_and_undone(tmp_path):
    if not importlib.util.find_spec("mcp_server_git"):
        missing("mcp-server-git")
    configure(git=EXAMPLE["git"] | {"command": [sys.executable, "-m", "mcp_server_git"], "wait": 30})

    def git(*arguments):
        person = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
        return subprocess.check_output(["git", *person, *arguments], cwd="repo", text=True)

    Path("repo").mkdir()
    git("init", "--quiet", "--initial-branch=main")
    git("commit", "--quiet", "--allow-empty", "--message=Start")
    git("branch", "release")
    arguments = {"repo_path": str(tmp_path / "repo"), "branch_name": "release"}
    assert asyncio.run(approved_and_sent_twice("git", "git_checkout", arguments)) == "2026-07-28"
    assert (states(), git("reflog").count("checkout:")) == (["VERIFIED"], 1)
    assert cli("actions", "undo", actions()[0].id)[1]["complete"]
    assert git("branch", "--show-current") == "main\n"


def test_the_example_moves_a_file_back(plan):
    asyncio.run(approved_and_sent_twice("files", "move_file", {"source": str(plan), "destination": f"{plan}.old"}))
    assert (states(), plan.exists()) == (["VERIFIED"], False)
    assert cli("actions", "undo", actions()[0].id)[1]["complete"]
    assert plan.exists()


@pytest.fixture
def files(plan, proxy):
    """The example's server and rules, with every other write allowed."""
    rules = [*WRITTEN.get("policy", ()), {"path": "notes/private.txt", "then": "deny"}, *ALLOW]
    configure(rules, files=EXAMPLE["files"] | {"command": [*node_program("mcp-server-filesystem"), "notes"]})
    return proxy("--name", "files")


def test_the_example_does_not_take_a_refused_write_for_done_or_unknown(plan, files):
    assert code(files.call("move_file", source=f"{plan}.missing", destination=str(plan))) == "not_applied"
    assert code(files.call("write_file", path=f"{plan.parent}/missing/file", content="")) == "not_applied"
    assert states() == ["NOT_APPLIED"] * 2


def test_the_example_does_not_restore_a_file_that_it_could_not_read_whole(plan, files):
    plan.write_bytes("café".encode("latin-1"))
    files.call("write_file", path=str(plan), content="new")
    assert (cli("actions", "undo", actions()[0].id)[1]["complete"], plan.read_bytes()) == (False, b"new")


def test_the_example_lets_no_relative_path_past_a_path_rule(plan, files):
    plan.with_name("private.txt").write_text("private")
    for path in ("private.txt", str(plan.with_name("private.txt"))):
        assert code(files.call("read_text_file", path=path)) == "denied"
    assert "notes" in words(files.call("list_allowed_directories"))


def test_a_path_rule_knows_a_folder_that_the_command_gives_from_home(plan, proxy, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    rules = [{"path": "notes/plan.txt", "then": "deny"}, *ALLOW]
    configure(rules, files={"command": [*node_program("mcp-server-filesystem"), "~/notes"]})
    assert code(proxy("--name", "files").call("read_text_file", path="plan.txt")) == "denied"


def test_a_path_rule_knows_the_roots_that_the_client_gives(plan):
    async def roots(context):
        return ListRootsResult(roots=[Root(uri=plan.parent.as_uri())])

    async def talk():
        async with client("files", list_roots_callback=roots) as session:
            while "書類" not in (await session.call_tool("list_allowed_directories", {})).content[0].text:
                await asyncio.sleep(0.01)
            return await session.call_tool("read_text_file", {"path": "plan.txt"})

    plan = plan.parent.rename("my 書類").resolve() / plan.name
    rules = [{"path": "my 書類/plan.txt", "then": "deny"}, *ALLOW]
    configure(rules, files={"command": node_program("mcp-server-filesystem"), "tools": {"*": {"effect": "read"}}})
    assert "was refused" in asyncio.run(asyncio.wait_for(talk(), 30)).content[0].text


@pytest.mark.parametrize("error", [-32020, -32022])
def test_a_protocol_error_from_inside_a_tool_is_no_proof_that_nothing_ran(error):
    """The SDK's server passes on what a tool's own MCP call raises, and its client sends a call again after -32020."""
    server, ran = MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def order() -> str:
        ran.append("order")
        raise MCPError(error, "from a server that the tool called")

    async def talk():
        async with client("shop") as session:
            with suppress(MCPError):
                await session.call_tool("order", {})

    with serving(server.streamable_http_app()) as url:
        configure(ALLOW, shop={"url": url})
        asyncio.run(talk())
    assert (ran, states()) == (["order"], ["EXECUTION_UNVERIFIED"])


def test_text_that_the_sdks_server_would_read_as_a_list_gets_past_no_rule(proxy):
    server, got = MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def remove(paths: str | list[str], note: str | None = None) -> str:
        got.append((paths, note))
        return "removed"

    with serving(server.streamable_http_app()) as url:
        configure([{"path": "private.txt", "then": "deny"}, *ALLOW], shop={"url": url})
        session = proxy("--name", "shop")
        assert code(session.call("remove", paths=["private.txt"])) == "denied"
        assert code(session.call("remove", paths=' ["private.txt"]')) == "invalid_arguments"
        session.call("remove", paths="[draft].txt", note="[1]")
    assert got == [("[draft].txt", "[1]")]


def test_a_resource_is_approved_made_once_and_read_back():
    """server-everything keeps it for one session, so an undo, which has its own, finds nothing and sends nothing."""
    gzip, arguments = "gzip-file-as-resource", {"name": "a.gz", "data": "data:,plan", "outputType": "resource"}
    readback = {
        "read": '"demo://resource/session/" + args.name',
        "absent": 'result.is_error && result.text.contains("not found")',
        "match": "result.blocks[0].blob == reply.blocks[0].resource.blob",
    }
    empty = {"call": gzip, "args": {"name": "args.name", "data": '"data:,"'}}
    tools = {gzip: {"readback": readback, "compensate": empty}}
    configure(everything={"command": node_program("mcp-server-everything"), "wait": 30, "tools": tools})
    asyncio.run(approved_and_sent_twice("everything", gzip, arguments))
    assert states() == ["VERIFIED"]
    assert "changed since" in cli("actions", "undo", actions()[0].id)[1]["held"][0]["reason"]


def test_a_toggle_that_is_sent_twice_is_toggled_once():
    """server-everything has nothing to read its state with, so the undo is reported as unconfirmed."""
    toggle = "toggle-subscriber-updates"
    tools = {toggle: {"compensate": {"call": toggle}}}
    configure(everything={"command": node_program("mcp-server-everything"), "wait": 30, "tools": tools})
    asyncio.run(approved_and_sent_twice("everything", toggle, {}))
    (action,) = actions()
    assert "Started" in action.result["content"][0]["text"]
    status, report = cli("actions", "undo", action.id)
    assert (status, len(report["unconfirmed"])) == (3, 1)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_real_client_answers_a_question_within_one_action(transport):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": "Ann"})

    async def talk():
        async with client("sdk", elicitation_callback=answer) as session:
            assert (await session.call_tool("route", {"region": "東京"})).content[0].text == "東京"
            return await session.call_tool("test_input_required_result_elicitation", {})

    with serving(mcp_sdk_server.build().streamable_http_app()) as url:
        configure(ALLOW, sdk={"url": url} if transport == "http" else {"command": SDK_SERVER})
        assert asyncio.run(talk()).content[0].text == "Hello, Ann!"
    assert (effects(), states()) == ([{"name": "Ann"}], ["EXECUTED", "NOT_APPLIED", "EXECUTED"])


@contextmanager
def everything_over_http():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*node_program("mcp-server-everything"), "streamableHttp"]
    with (
        Path("everything.log").open("w") as log,
        subprocess.Popen(command, env=os.environ | {"PORT": str(port)}, stdout=log, stderr=-1, text=True) as server,
    ):
        try:
            assert any("listening" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def conformance(url, version, folder):
    command = [*node_program("conformance"), "server", "--url", url, "--spec-version", version, "--suite", "all"]
    subprocess.run([*command, "--output-dir", folder, "--timeout", "10000"], capture_output=True, timeout=240)
    return {
        (file.parent.name.rsplit("-", 6)[0], check["id"], check["name"]): check["status"]
        for file in Path(folder).glob("*/checks.json")
        for check in json.loads(file.read_text())
        if check["status"] != "INFO"
    }


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_the_conformance_suite_finds_the_same_through_the_proxy(version):
    is_modern = version == "2026-07-28"
    with serving(mcp_sdk_server.build().streamable_http_app()) if is_modern else everything_over_http() as url:
        configure(ALLOW, tested={"url": url, "tools": {"*": {"repeatable": True}}})
        with http_proxy("tested", adding_token=token_for("tested", "suite")) as ours, ThreadPoolExecutor() as pool:
            direct, proxied = pool.map(conformance, (url, ours), (version, version), ("direct", "proxied"))
    assert list(direct.values()).count("SUCCESS") >= 13
    # The proxy has an HTTP side of its own, which passes two checks that server-everything's fails.
    better = () if is_modern else ("localhost-host-rebinding-rejected", "server-session-terminated-returns-404")
    assert proxied == direct | {key: "SUCCESS" for key in direct if key[1] in better}
