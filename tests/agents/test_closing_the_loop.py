"""From production to test, and from test to production."""

import asyncio
import json
import os
import runpy
import subprocess
import sys
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import anthropic
import pytest
import yaml
from claude_agent_sdk import ClaudeAgentOptions

import tallystick
from tallystick.config import load_project
from tallystick.documents.settings import Place
from tallystick.evals.candidates.code.sources import Code
from tallystick.guard.execution.call import Origin
from tallystick.integrations.claude_code.tools import hosted_tool
from tallystick.release import running, verifying
from tallystick.testing import StandIn, call, error, in_turn

from support import warm
from support.agents import POLICY, TILL, pay, till
from support.mcp_clients import RawClient, configure, words

REQUIRED = POLICY + "require_release: {suite: suite, key: release.pub.pem}\n"
MODEL, SYSTEM = "claude-sonnet-5-6", "Pay people."
ROUNDING = TILL.replace('"cents": cents}', '"cents": cents // 10 * 10}')


def started(project):
    """The agent's program, as it would start now."""
    return Code(project.folder).named("till.py:guard", Place("test"), "guard")[0]


def known():
    """The agent as it is tested."""
    return {"model": MODEL, "system": SYSTEM, "effort": "default", "endpoint": os.environ.get("ANTHROPIC_BASE_URL")}


def attempt(guard, ticket, cents=100, **agent):
    """The action's state, and why."""
    with guard.context(**known() | agent):
        guard.handle({"id": ticket, "name": "pay", "input": {"ticket": ticket, "cents": cents, "card": "4242424242"}})
    action = guard.actions(limit=1)[0]
    return action.state, action.reason


def sign(project, *options, out="release.json"):
    if not (project.folder / "release.pem").exists():
        project.cli("ledger", "keygen", "release")
    return project.cli("release", "sign", "latest", "--key", "release.pem", "--out", out, *options).returncode


@pytest.fixture
def released(project, api):
    api.script = in_turn(pay(), "Paid.")
    till(project, policy=REQUIRED, candidate={"system": SYSTEM}).run()
    assert sign(project, "--expires", "1d") == 0
    return started(project)


def test_the_whole_loop(project, api):
    api.script = lambda request: in_turn(pay(int(request.said[0].split()[1])), "Paid.")(request)
    first = {
        "policy": REQUIRED,
        "candidate": {"system": SYSTEM},
        "cases": [{"id": "c0", "request": "Pay 100", "cents": 100}],
    }
    assert (till(project, code=ROUNDING, **first).run().verdict, sign(project)) == ("PASS", 0)
    assert attempt(started(project), "T1", 105)[0] == "MISMATCH"

    columns = "--set", "request=Pay {{ args.cents }}", "--set", "cents={{ args.cents }}"
    (added,) = project.json("actions", "harvest", "failures.jsonl", *columns)[1]["added"]
    assert project.json("actions", "harvest", "failures.jsonl")[1]["known"] == 1
    case = json.loads((project.folder / "failures.jsonl").read_text())
    assert (case["args"], case["fault"], case["provenance"]["action"]) == (
        {"ticket": "T1", "cents": 105},
        "MISMATCH",
        added,
    )
    assert "4242" not in str(case)

    datasets = [{"file": "cases.jsonl"}, {"file": "failures.jsonl", "role": "failure"}]
    blocked = till(project, code=ROUNDING, datasets=datasets, **first).run()
    assert (blocked.verdict, [each.id for each in blocked.cases if each.status == "failed"]) == ("BLOCK", [added])

    fixed = till(project, datasets=datasets, **first).run()
    guard = started(project)
    assert attempt(guard, "T2", 105) == ("PENDING", "The agent is not released: till.py has changed")
    assert (fixed.verdict, sign(project, out="second.json"), attempt(guard, "T3", 105)[0]) == ("PASS", 0, "VERIFIED")
    assert project.cli("release", "rollback", "last", "--reason", "A doubt").returncode == 0
    assert attempt(guard, "T4", 105)[0] == "PENDING"


def test_an_untested_agent_may_read_and_its_writes_wait_for_a_person(project):
    guard = started(till(project, policy=REQUIRED))
    assert guard.call("balance", {}).result == "There is enough."
    assert attempt(guard, "T1") == ("PENDING", "The agent is not released: no release of suite stands")
    waiting = guard.approve(guard.actions(limit=1)[0].id, by="lead")
    assert guard.resume(waiting.id) == "Paid."


def test_the_writes_of_a_release_that_a_recheck_suspended_wait_for_a_person(released, project, api):
    assert project.cli("release", "recheck").returncode == 0
    assert attempt(released, "T1")[0] == "VERIFIED"
    api.script = lambda _: error(404, f"model: {MODEL}")
    assert project.cli("release", "recheck").returncode == 1
    state, reason = attempt(released, "T2")
    assert state == "PENDING"
    assert "is suspended (Its model is no longer served" in reason


def test_only_the_model_prompt_and_tools_that_were_tested_may_write(released, api):
    assert attempt(released, "T1")[0] == "VERIFIED"
    assert "its model is not the one" in attempt(released, "T2", model="claude-haiku-4-5")[1]
    assert "its system prompt is not the one" in attempt(released, "T3", system="Pay more.")[1]
    assert "its model is not known" in attempt(released, "T4", model=None)[1]
    api.script = in_turn(pay(ticket="T5"), "Paid.")
    asked = {"max_tokens": 99, "messages": [{"role": "user", "content": "Go."}]}
    released.tool_runner(anthropic.Anthropic(), model=MODEL, system=SYSTEM, **asked).until_done()
    assert released.actions(limit=1)[0].state == "VERIFIED"
    released.tool(lambda: None, name="extra")
    assert "its tools are not" in attempt(released, "T6")[1]


@pytest.mark.medium
def test_an_own_loop_may_write_only_for_a_model_that_it_was_tested_with(project, monkeypatch):
    """Its files do not hold a model that comes from the environment."""
    loop = """
import os

def agent(prompt):
    with guard.context(model=os.environ["TILL_MODEL"]):
        return pay("T1", 100)
"""
    monkeypatch.setenv("TILL_MODEL", MODEL)
    till(project, code=TILL + loop, policy=REQUIRED, candidate={"model": None, "python": "till.py:agent"}).run()
    assert sign(project) == 0
    guard = started(project)
    assert attempt(guard, "T1")[0] == "VERIFIED"
    assert "its model is not the one" in attempt(guard, "T2", model="claude-haiku-4-5")[1]


def test_a_released_agents_approved_call_can_be_resumed(released):
    assert attempt(released, "T1", 700)[0] == "PENDING"
    assert released.resume(released.approve(released.actions(limit=1)[0].id, by="lead").id) == "Paid."


@pytest.mark.parametrize(
    ("name", "edit", "why"),
    [
        ("tallystick.yaml", lambda text: text.replace("9000", "90000"), "tallystick.yaml has changed"),
        ("suite.yaml", lambda text: text.replace(SYSTEM, "Pay more."), "`system` in suite.yaml has changed"),
        (
            "release.json",
            lambda text: text.replace('"sig":"', '"sig":"AAAA').replace('"sig": "', '"sig": "AAAA'),
            "has changed",
        ),
        ("till.py", lambda text: text, "restart it"),
    ],
)
@pytest.mark.both_stores
def test_a_change_on_disk_holds_the_very_next_write(project, released, name, edit, why):
    assert attempt(released, "T1")[0] == "VERIFIED"
    path = project.write(name, edit((project.folder / name).read_text()))
    os.utime(path, (later := time.time() + 1, later))
    state, reason = attempt(released, "T2")
    assert (state, why in reason) == ("PENDING", True)


def test_an_expired_release_holds_writes(released, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=2)

    monkeypatch.setattr(running, "FRESH_SECONDS", 0)
    assert attempt(released, "T1")[0] == "VERIFIED"
    monkeypatch.setattr(verifying, "datetime", Later)
    assert "it expired" in attempt(released, "T2")[1]


def test_claude_codes_hook_holds_an_unreleased_agent_too(project):
    project.write("tallystick.yaml", REQUIRED)
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(project.folder), "tool_use_id": "t"}
    event |= {"tool_name": "Bash", "tool_input": {"command": "make"}}
    command = [sys.executable, "-m", "tallystick", "hook"]
    done = subprocess.run(command, input=json.dumps(event), capture_output=True, text=True, check=False)
    assert "no release of suite stands" in done.stdout + done.stderr


def test_a_rejection_is_harvested_and_a_success_is_not(project):
    guard = started(till(project))
    attempt(guard, "T1"), attempt(guard, "T2", 700)
    guard.reject(guard.actions(limit=1)[0].id, by="lead", reason="Wrong customer")
    assert "New cases in f.jsonl: 1." in project.cli("actions", "harvest", "f.jsonl").stdout
    case = json.loads((project.folder / "f.jsonl").read_text())
    assert (case["fault"], case["found"], "lead" in str(case)) == ("REJECTED", "Wrong customer", False)


def test_the_readmes_story_runs_to_its_end(project, request, monkeypatch, capfd):
    def run_warm(command, cwd, check):
        with warm.start(command, cwd=cwd) as process:
            return process

    story = request.config.rootpath / "examples" / "refunds" / "story.py"
    monkeypatch.syspath_prepend(story.parent)
    monkeypatch.setattr(sys, "argv", [str(story)])
    monkeypatch.setattr(subprocess, "run", run_warm)
    with patch.dict(os.environ):
        runpy.run_path(str(story), run_name="__main__")
    del sys.modules["scripted_model"]
    told = capfd.readouterr().out
    with tallystick.Guard(project.folder / "build" / "demo" / "tallystick.yaml") as guard:
        assert [each.state for each in guard.actions(tool="refund")] == ["PENDING", "VERIFIED", "VOID"]
    assert ("BLOCK  talker" in told, "PASS  refunds" in told, "not Claude" in told) == (True, True, True)


def test_a_tool_that_the_release_never_had_is_held(project, released):
    project_file = project.folder / "tallystick.yaml"
    origin = Origin(principal="p", scope="s", **known() | {"effort": ""})
    settings = load_project(project_file)
    why = released.registry.why_unreleased
    assert "not tested with Bash" in why(settings, hosted_tool(settings.config, "", "Bash"), origin)
    assert "not tested with notes/put" in why(settings, hosted_tool(settings.config, "notes", "put"), origin)
    origin.effort = "low"
    assert "its effort" in why(settings, released.registry.tools["pay"], origin)


def test_a_field_that_was_marked_after_the_action_is_not_harvested(project):
    guard = started(till(project))
    attempt(guard, "alice@example.com", 700)
    guard.reject(guard.actions(limit=1)[0].id, by="lead", reason="Not alice@example.com")
    project.write("tallystick.yaml", POLICY + "tools: {pay: {sensitive: [ticket]}}")
    assert len(project.json("actions", "harvest", "f.jsonl")[1]["added"]) == 1
    assert "alice" not in (project.folder / "f.jsonl").read_text()


def test_nor_is_one_that_was_given_a_sensitive_type_after_the_action(project):
    guard = started(till(project, policy=POLICY + "app: till.py:guard"))
    attempt(guard, "alice@example.com", 700)
    guard.reject(guard.actions(limit=1)[0].id, by="lead")
    project.write("till.py", TILL.replace("ticket: str", "ticket: Sensitive[str]"))
    assert len(project.json("actions", "harvest", "f.jsonl")[1]["added"]) == 1
    assert "alice" not in (project.folder / "f.jsonl").read_text()


def test_the_proxy_lets_a_released_agent_use_the_server_that_it_was_tested_with(project, api):
    configure([{"tool": "pay", "then": "allow"}], bank={"wait": 0})
    settings = yaml.safe_load((project.folder / "tallystick.yaml").read_text())
    settings["require_release"] = {"suite": "suite", "key": "release.pub.pem", "compare": []}
    api.script = in_turn(call("pay", cents=5), "Paid.")
    agent = {"servers": ["bank"]}
    till(
        project,
        policy=json.dumps(settings),
        code=TILL.replace("def pay", "def spend"),
        agent=agent,
        checks=[{"allowed_writes": ["pay"]}],
    ).run()
    with closing(RawClient("--name", "bank").greet()) as client:
        assert "no release of suite stands" in words(client.call("pay", cents=1))
        assert (sign(project), words(client.call("pay", cents=2))) == (0, "paid")


@pytest.mark.parametrize("name", ["tallystick.history", "release.pub.pem"])
def test_an_agent_cannot_change_what_its_release_is_checked_against(project, name):
    project.write("tallystick.yaml", REQUIRED)
    (tried,) = project.json("policy", "test", "Bash", "--args", json.dumps({"command": f"echo > {name}"}))[1]
    assert (tried["decision"], tried["rule"]) == ("deny", "self-protection")


def test_an_agent_that_calls_another_endpoint_than_the_tested_one_is_held(released):
    asked = {"model": MODEL, "system": SYSTEM, "max_tokens": 99, "messages": [{"role": "user", "content": "Go."}]}
    with StandIn(in_turn(pay(), "Paid.")) as other:
        released.tool_runner(anthropic.Anthropic(base_url=other.url), **asked).until_done()
    action = released.actions(limit=1)[0]
    assert (action.state, "its endpoint" in action.reason) == ("PENDING", True)


TESTED = {"allowed_tools": ["Bash(make:*)", "Read"], "disallowed_tools": ["Bash(git push:*)"]}


def release_claude_code(project, compare):
    policy = POLICY + f"require_release: {{suite: suite, key: release.pub.pem, compare: {compare}}}"
    till(project, policy=policy, agent={"harness": "claude_code", **TESTED}, checks=[{"tool_calls": []}]).run()
    assert sign(project) == 0
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(project.folder), "model": MODEL}
    return event | {"tool_name": "Bash", "tool_input": {"command": "make"}, "permission_mode": "default"}


def test_claude_code_with_wider_permissions_than_the_tested_ones_is_held(project, api):
    api.script = lambda _: "Done."
    event, guard = release_claude_code(project, "[permissions, endpoint]"), started(project)

    def why_held(mode="default", **changes):
        options = guard.agent_options(ClaudeAgentOptions(setting_sources=[], **TESTED | changes), defer=False)
        call_id = uuid.uuid4().hex
        sent = event | {"permission_mode": mode, "tool_use_id": call_id, "session_id": call_id}
        return asyncio.run(options.hooks["PreToolUse"][0].hooks[0](sent, call_id, None)) and guard.actions()[0].reason

    assert not why_held()
    assert not why_held("dontAsk", allowed_tools=["Read(src/**)", "mcp__tools__pay"], disallowed_tools=["Bash"])
    assert "mode, bypassPermissions," in why_held("bypassPermissions")
    assert "allows more of Bash" in why_held(allowed_tools=["Bash"])
    assert "allows more of Edit" in why_held(settings='{"permissions": {"allow": ["Edit"]}}')
    assert "denies less of Bash" in why_held(disallowed_tools=[])
    assert "its endpoint" in why_held(env={"ANTHROPIC_BASE_URL": "https://gateway.example"})


@pytest.mark.parametrize(("compare", "is_held"), [("[model, permissions]", True), ("[model]", False)])
def test_the_hook_compares_the_permissions_in_settings_files_unless_told_not_to(project, api, compare, is_held):
    api.script = lambda _: "Done."
    event = release_claude_code(project, compare) | {"tool_use_id": "t"}
    project.write(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash"], "deny": ["WebFetch"]}}))
    command = [sys.executable, "-m", "tallystick", "hook"]
    done = subprocess.run(command, input=json.dumps(event), capture_output=True, text=True, check=True)
    assert ("allows more of Bash" in done.stdout, "deny" in done.stdout) == (is_held, is_held)


def test_what_a_loop_does_not_show_of_its_agent_is_not_taken_as_tested(released, api):
    assert "its endpoint is not known" in attempt(released, "T1", endpoint=None)[1]
    assert "its effort is not known" in attempt(released, "T2", effort=None)[1]

    def loop(ticket, client, **changes):
        api.script = in_turn(pay(ticket=ticket))
        request = {"model": MODEL, "system": SYSTEM, "max_tokens": 99, "messages": [{"role": "user", "content": "Go."}]}
        request |= changes
        released.handle_message(anthropic.Anthropic().messages.create(**request), client=client, request=request)
        return released.actions(limit=1)[0]

    assert loop("T3", anthropic.Anthropic()).state == "VERIFIED"
    assert "its effort is not the one" in loop("T4", anthropic.Anthropic(), output_config={"effort": "low"}).reason
    assert (
        "its endpoint, gateway.example," in loop("T5", anthropic.Anthropic(base_url="https://gateway.example")).reason
    )


def test_a_tool_runner_that_changes_its_model_midway_is_held(released):
    asked = {"model": MODEL, "system": SYSTEM, "max_tokens": 99, "messages": [{"role": "user", "content": "Go."}]}
    runner = released.tool_runner(anthropic.Anthropic(), **asked)
    runner.set_messages_params(lambda params: {**params, "model": "claude-haiku-4-5"})
    runner.until_done()
    assert "its model is not the one" in released.actions(limit=1)[0].reason


def test_an_in_process_tool_of_the_agent_sdk_is_seen_through_its_options(project, api):
    api.script = lambda _: "Done."
    release_claude_code(project, "[model, effort, endpoint, permissions]")
    guard = started(project)

    def paid(ticket, **changes):
        with guard.agent_context(ClaudeAgentOptions(model=MODEL, setting_sources=[], **TESTED | changes)):
            return attempt(guard, ticket, **dict.fromkeys(known()))

    assert "permissions are not known" in attempt(guard, "T1")[1]
    assert paid("T2")[0] == "VERIFIED"
    assert "mode, bypassPermissions," in paid("T3", permission_mode="bypassPermissions")[1]


def test_a_hook_tells_a_server_its_endpoint_and_permissions(project, api):
    api.script = lambda _: "Done."
    event = release_claude_code(project, "[model, endpoint, permissions]")
    project.cli("users", "add", "bot", "--role", "agent")
    token = project.cli("users", "token", "bot").stdout.strip()

    def answer(url, name, endpoint=api.url, **rules):
        project.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(git push:*)"], **rules}}))
        sent = json.dumps(event | {"tool_use_id": name, "session_id": name})
        env = os.environ | {"TALLYSTICK_TOKEN": token, "ANTHROPIC_BASE_URL": endpoint}
        command = [sys.executable, "-m", "tallystick", "hook", "--server", url]
        return subprocess.run(command, input=sent, capture_output=True, text=True, check=True, env=env).stdout

    with project.start("serve", "--port", 0) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert "deny" not in answer(url, "a")
            assert "allows more of Bash" in answer(url, "b", allow=["Bash"])
            assert "its endpoint, gateway.example," in answer(url, "c", "https://gateway.example")
        finally:
            server.terminate()


LIMITED = "import rules\n" + TILL
RULES = "LIMIT = 5\ndef allowed(cents): return cents < LIMIT"


@pytest.mark.parametrize(
    ("old", "why"), [(RULES.replace("<", ">"), "another version of rules.py"), (RULES.replace("5", "9"), "LIMIT in")]
)
def test_a_program_that_imported_the_old_files_before_the_deploy_is_held(project, api, old, why):
    api.script = in_turn(pay(), "Paid.")
    project.write("rules.py", RULES)
    till(project, code=LIMITED, policy=REQUIRED, candidate={"system": SYSTEM}).run()
    assert sign(project) == 0
    project.write("rules.py", old)
    loading = Code(project.folder)
    loading.named("rules.py:allowed", Place("test"), "function")
    project.write("rules.py", RULES)
    guard = loading.named("till.py:guard", Place("test"), "guard")[0]
    assert why in attempt(guard, "T1")[1]


def test_files_that_are_deployed_with_their_old_dates_are_seen_to_be_new(project, released):
    path = project.folder / "till.py"
    path.write_bytes(path.read_bytes())
    os.utime(path, (0, 0))
    assert "till.py has been replaced" in attempt(released, "T1")[1]


def test_a_program_that_runs_its_own_copy_of_the_tools_is_held(project, released):
    copy = TILL.replace("Paid.", "Sent.").replace("Path(__file__).with_name(", "Path(__file__).parents[1].joinpath(")
    project.write("old/copy_of_till.py", copy)
    guard = Code(project.folder).named("old/copy_of_till.py:guard", Place("test"), "guard")[0]
    assert "copy_of_till.py, which is not a file that was tested" in attempt(guard, "T1")[1]
