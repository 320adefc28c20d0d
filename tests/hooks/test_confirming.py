"""A developer confirms their own command in Claude Code's prompt, and the ledger says who answered."""

import json
import subprocess
from importlib.resources import files

import pytest

from tallystick import InputError
from tallystick.config import load_project
from tallystick.guard.context import origin_of
from tallystick.guard.policy.policy import Policy
from tallystick.guard.steps import drive
from tallystick.integrations.claude_code.events import event_from
from tallystick.integrations.claude_code.handler import Handler
from tallystick.integrations.claude_code.host import Host

from support.claude_code import bash, use
from support.commands import run
from support.console import serving
from support.hooks import decision, states, tallystick
from support.terminal import DOWN, ENTER, ESCAPE, Terminal

GRANTING = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
ROBOT = {
    "hooks": {"PermissionRequest": [{"hooks": [{"type": "command", "command": f"echo '{json.dumps(GRANTING)}'"}]}]}
}


def shown(action):
    return json.loads(run("actions", "show", action.id, "--json"))


def answers(guard):
    return [(each.state, shown(each)["confirmation"]) for each in reversed(guard.actions())]


def answer(terminal, command, *keys):
    terminal.wait_until(lambda: terminal.shows(f"╌{command}╌") and terminal.shows("Do you want to proceed?"))
    assert terminal.shows("Tallystick: The rule policy[")
    for key in keys:
        terminal.press(key)


@pytest.fixture
def send(guard, hook, monkeypatch):
    """Handles an event in this process, as for a Claude Code that a person attends."""
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", "1")

    def send(name, call=None, **more):
        handler = Handler(guard.registry, origin_of({}, {}), Host(hook.folder, hook.folder / "home"))
        reply = drive(handler.handle(event_from(json.loads(hook.event(name, call, **more)))))
        return reply.get("hookSpecificOutput", {}).get("permissionDecision")

    return send


def test_a_yes_and_a_no_in_the_real_prompt_are_recorded(claude, guard, folder):
    assert tallystick("install", "claude-code").returncode == 0
    claude.script(bash("touch gated-yes"), bash("touch gated-no"), bash("touch gated-escape"))
    with Terminal(claude, "--permission-mode", "default", "--allowedTools", "Bash") as terminal:
        terminal.say("Go.")
        answer(terminal, "touch gated-yes", ENTER)
        answer(terminal, "touch gated-no", DOWN, ENTER)
        terminal.wait_for("Interrupted")
        terminal.say("Go on.")
        answer(terminal, "touch gated-escape", ESCAPE)
        terminal.leave()
    assert [each.name for each in folder.glob("gated*")] == ["gated-yes"]
    assert answers(guard) == [("EXECUTED", "confirmed"), ("NOT_APPLIED", "declined"), ("NOT_APPLIED", "declined")]
    first = guard.actions()[-1]
    assert f"Confirmed by {first.principal} in Claude Code" in run("actions", "show", first.id)


def test_a_prompt_that_another_hook_grants_is_not_put_down_to_a_person(claude, guard):
    assert tallystick("install", "claude-code").returncode == 0
    claude.script(bash("touch gated"))
    with Terminal(claude, "--permission-mode", "default", "--settings", json.dumps(ROBOT)) as terminal:
        terminal.say("Go.")
        terminal.wait_for("Done.")
    assert answers(guard) == [("MISMATCH", "granted_unasked")]
    assert shown(guard.actions()[0])["needs_attention"]


def test_a_session_with_no_terminal_is_held_though_its_parent_has_one(claude, guard):
    assert tallystick("install", "claude-code").returncode == 0
    options = claude.options(setting_sources=["project", "local"], env={"CLAUDE_CODE_SESSION_ATTENDED": "1"})
    claude.run(options, bash("touch gated"))
    assert states(guard) == [("Bash", "PENDING")]


@pytest.mark.parametrize(
    ("settings", "mode", "expected"),
    [
        *(("", mode, "ask") for mode in ("default", "acceptEdits", "plan", "auto")),
        *(("", mode, "deny") for mode in ("dontAsk", "bypassPermissions", "newMode", None)),
        (", approvers: ops", "default", "deny"),
        (", quorum: 2", "default", "deny"),
        (", assurance: separated", "default", "deny"),
        (", confirm: false", "default", "deny"),
        ("}, {shell: make, then: ask, approvers: ops", "default", "deny"),
    ],
)
def test_only_a_mode_with_a_prompt_and_a_rule_with_no_approver_ask_there(project, send, settings, mode, expected):
    project.write("tallystick.yaml", f"policy: [{{shell: make, then: ask{settings}}}]\n# end")
    assert send("PreToolUse", bash("make"), permission_mode=mode) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("", "ask"), ("approvals: {approvers: ops}", "deny"), ("protect: {cloud: deny}", "deny")],
)
def test_what_a_built_in_set_asks_about_is_confirmed_in_the_same_way(project, send, settings, expected):
    project.write("tallystick.yaml", f"policy: []\n{settings}\n# end")
    assert send("PreToolUse", bash("terraform destroy")) == expected


def test_a_call_is_held_where_another_hook_could_grant_the_prompt(send, folder):
    (folder / ".claude").mkdir()
    (folder / ".claude/settings.json").write_text(json.dumps(ROBOT))
    assert send("PreToolUse", bash("touch gated")) == "deny"


@pytest.mark.both_stores
def test_an_event_that_comes_twice_asks_twice_and_silence_confirms_nothing(send, guard):
    call = bash("touch gated")
    assert [send("PreToolUse", call), send("PreToolUse", call)] == ["ask", "ask"]
    send("PostToolUse", call, tool_response={})
    send("Stop")
    (action,) = guard.actions()
    assert [each["answer"] for each in shown(action)["events"] if "answer" in each] == ["unknown"]
    assert not action.approved_by


def test_a_request_from_an_unattended_session_gives_way_to_the_prompt(send, guard, folder):
    def write(**more):
        return send("PreToolUse", use("Write", file_path=str(folder / "gated.txt"), content="x"), **more)

    assert [write(permission_mode="dontAsk"), write()] == ["deny", "ask"]
    assert [state for _, state in states(guard)] == ["VOID", "DISPATCHED"]


def test_a_repeat_needs_an_approver_even_where_there_is_a_prompt(project, send):
    project.write("tallystick.yaml", "policy: [{shell: make, then: ask, repeatable: false}]\n# end")
    first = bash("make")
    assert send("PreToolUse", first) == "ask"
    send("PostToolUse", first, tool_response={})
    assert send("PreToolUse", bash("make")) == "deny"


def test_ones_own_word_cannot_meet_a_quorum(project):
    project.write("tallystick.yaml", "policy: [{shell: make, then: ask, quorum: 2, confirm: true}]")
    with pytest.raises(InputError, match="quorum"):
        Policy(load_project(project.folder / "tallystick.yaml"))


def test_on_a_server_only_a_rule_can_let_the_principal_confirm(project, claude, tmp_path_factory, monkeypatch):
    rules = "policy: [{shell: touch own*, then: ask, confirm: true}, {shell: touch held, then: ask}]\n# end"
    project.write("tallystick.yaml", rules)
    there = tmp_path_factory.mktemp("agent").resolve()
    with serving(project.folder) as console:
        token = console.token("agent", acts_for="bob")
        with monkeypatch.context() as patch:
            patch.chdir(there)
            assert tallystick("install", "claude-code", "--server", console.url, TALLYSTICK_TOKEN=token).returncode == 0
        claude.script(bash("touch held"), bash("touch own-yes"), bash("touch own-no"))
        with Terminal(claude, "--permission-mode", "default", folder=there, TALLYSTICK_TOKEN=token) as terminal:
            terminal.say("Go.")
            answer(terminal, "touch own-yes", ENTER)
            answer(terminal, "touch own-no", ESCAPE)
            terminal.leave()
    found = [
        json.loads(run("actions", "show", row["id"], "--json")) for row in json.loads(run("actions", "list", "--json"))
    ]
    found = [each for each in reversed(found) if "touch" in each["args"].get("command", "")]
    assert [(each["state"], each["confirmation"]) for each in found] == [
        ("PENDING", None),
        ("EXECUTED", "confirmed"),
        ("NOT_APPLIED", "declined"),
    ]
    assert [each["by"] for each in found[1]["events"] if each.get("answer")] == ["bob"]


def test_on_a_server_git_is_judged_by_the_agents_own_repository(project, hook, tmp_path_factory):
    project.write("tallystick.yaml", (files("tallystick.cli") / "starter" / "tallystick.yaml").read_text())
    hook.folder = there = tmp_path_factory.mktemp("agent").resolve()
    (there / ".mcp.json").write_text("{}")
    git = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.com commit -qm x"
    subprocess.run(git, shell=True, cwd=there, check=True)
    with serving(project.folder) as console:
        env = {"TALLYSTICK_TOKEN": console.token("agent", acts_for="bob")}

        def decided(command):
            data = hook.event("PreToolUse", bash(command))
            return decision(tallystick("hook", "--server", console.url, data=data, **env))

        assert [decided("git checkout main"), decided("git stash")] == [None, None]
        assert decided("git read-tree -m -u HEAD") is None
        assert [decided("pnpm publish"), decided("docker image push acme/app")] == ["deny", "deny"]
        (there / ".mcp.json").write_text('{"mcpServers": {}}')
        assert [decided("git checkout main"), decided("git stash")] == [None, "deny"]
