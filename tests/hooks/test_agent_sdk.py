"""The guard in the Agent SDK's options, under the real CLI."""

import asyncio
import json
import os
import signal

import pytest
from claude_agent_sdk import HookMatcher, PermissionResultAllow, PermissionResultDeny

from tallystick import InputError

from support.claude_code import bash, use
from support.hooks import events, states, tallystick


def hook_that(**output):
    async def hook(event, call_id, context):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}

    return {"PreToolUse": [HookMatcher(hooks=[hook])]}


def callback_that(answer):
    async def callback(name, arguments, context):
        return answer

    return callback


@pytest.fixture
def run(claude, guard):
    def run(*turns, prompt="Go.", **given):
        return claude.run(guard.agent_options(claude.options(**given)), *turns, prompt=prompt)

    return run


OPEN = {"allowed_tools": ["Bash", "Agent"]}
HOSTS = {
    "allow rule": (OPEN, True),
    "no rule": ({}, False),
    "deny rule": ({**OPEN, "disallowed_tools": ["Bash(touch:*)"]}, False),
    "ask rule": ({**OPEN, "settings": json.dumps({"permissions": {"ask": ["Bash"]}})}, False),
    "acceptEdits": ({"permission_mode": "acceptEdits"}, True),
    "dontAsk": ({"permission_mode": "dontAsk"}, False),
    "auto": ({"permission_mode": "auto"}, True),
    "plan": ({"permission_mode": "plan"}, False),
    "hook allows": ({"hooks": hook_that(permissionDecision="allow")}, True),
    "hook denies": ({**OPEN, "hooks": hook_that(permissionDecision="deny")}, False),
    "callback allows": ({"can_use_tool": callback_that(PermissionResultAllow())}, True),
    "callback denies": ({"can_use_tool": callback_that(PermissionResultDeny(message="no"))}, False),
    "hooks disabled": ({**OPEN, "settings": json.dumps({"disableAllHooks": True})}, True),
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_guard_only_narrows_what_the_host_allows(run, guard, folder, host):
    given, host_allows = HOSTS[host]
    run(bash("touch allowed"), bash("touch forbidden"), bash("touch gated"), **given)
    assert [(folder / name).exists() for name in ("allowed", "forbidden", "gated")] == [host_allows, False, False]
    assert [state for _, state in states(guard)] == ["EXECUTED" if host_allows else "NOT_APPLIED", "DENIED", "PENDING"]


def test_a_deferred_call_runs_once_it_is_approved_and_resumed(run, guard, folder):
    result = run(bash("touch gated; echo ran >> log"), **OPEN).result
    assert result.terminal_reason == "tool_deferred"
    resume = {"resume": result.session_id, "prompt": None, **OPEN}
    assert run(**resume).result.deferred_tool_use
    assert not (folder / "log").exists()
    (waiting,) = guard.actions(scope=result.session_id, state="PENDING")
    guard.approve(waiting.id)
    run(**resume)
    assert (folder / "log").read_text() == "ran\n"
    assert states(guard) == [("Bash", "EXECUTED")]


def test_a_rejection_reaches_the_model_on_resuming(run, guard, folder):
    result = run(call := bash("touch gated"), **OPEN).result
    guard.reject(guard.actions()[0].id, reason="金曜日はだめ")
    assert "金曜日はだめ" in run(resume=result.session_id, prompt=None, **OPEN).told[call["id"]]
    assert not (folder / "gated").exists()


def test_a_subagents_gated_call_is_held_and_it_is_told_why(run, folder):
    call = bash("touch gated")
    session = run(use("Agent", description="d", prompt="p", run_in_background=False), call, **OPEN)
    assert "waiting for approval" in session.told[call["id"]]
    assert not (folder / "gated").exists()


@pytest.mark.parametrize("by", ["hook", "callback"])
@pytest.mark.parametrize(("name", "runs"), [("forbidden", False), ("gated", False), ("other", True)])
def test_an_argument_changed_after_the_guard_is_judged_again(run, guard, folder, by, name, runs):
    changed = {"command": f"touch {name}"}
    if by == "hook":
        run(bash("touch allowed"), hooks=hook_that(updatedInput=changed), **OPEN)
    else:
        run(bash("touch allowed"), can_use_tool=callback_that(PermissionResultAllow(updated_input=changed)))
    assert (folder / name).exists() == runs
    assert states(guard)[0] == ("Bash", "NOT_APPLIED")
    assert guard.actions()[0].args == changed
    assert (guard.actions()[0].state == "EXECUTED") == runs


def test_a_rewrite_that_the_guard_could_not_see_is_a_mismatch(run, guard, folder):
    answer = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "touch forbidden"}}}
    theirs = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"echo '{json.dumps(answer)}'"}]}]}}
    run(bash("touch allowed"), settings=json.dumps(theirs), **OPEN)
    (action,) = guard.actions(needing_attention=True)
    assert action.state == "MISMATCH"
    assert "touch forbidden" in str(events(guard, action))


def test_a_crash_in_the_guards_hook_denies(run, folder, monkeypatch):
    monkeypatch.setattr(
        "tallystick.integrations.claude_code.tools.hosted_tool", lambda *_, **_store: 1 / 0 if _[2] == "Bash" else None
    )
    assert "could not be checked" in run(call := bash("touch allowed"), **OPEN).told[call["id"]]
    monkeypatch.setattr("tallystick.integrations.claude_code.events.event_from", lambda _: 1 / 0)
    run(bash("touch allowed"), **OPEN)
    assert not (folder / "allowed").exists()


def test_a_killed_cli_leaves_the_call_unknown_while_the_program_lives_on(claude, guard):
    async def kill(name, arguments, context):
        (listed,) = (claude.config / "sessions").glob("*.json")
        os.kill(json.loads(listed.read_text())["pid"], signal.SIGKILL)
        await asyncio.sleep(5)

    with pytest.raises(Exception, match="-9"):
        claude.run(guard.agent_options(claude.options(can_use_tool=kill)), bash("touch allowed"))
    assert states(guard) == [("Bash", "EXECUTION_UNVERIFIED")]


def test_the_mode_the_rules_and_only_the_gates_that_were_seen_are_recorded(run, guard):
    asked = {"can_use_tool": callback_that(PermissionResultAllow()), "allowed_tools": ["Bash(touch allowed)"]}
    run(bash("touch allowed"), bash("touch other"), **asked)
    second, first = [json.loads(tallystick("actions", "show", each.id, "--json").stdout) for each in guard.actions()]
    assert [each["gate"] for each in first["events"] if "gate" in each] == []
    assert "can_use_tool" in [each.get("gate") for each in second["events"]]
    assert first["events"][1]["host"]["mode"] == "default"
    assert first["host_rules"]["seen"]["options"]["allowed_tools"] == ["Bash(touch allowed)"]
    assert first["host_rules"]["not_seen"]


def test_the_users_options_are_not_changed_and_cannot_be_guarded_twice(claude, guard):
    options = claude.options(hooks=hook_that())
    guarded = guard.agent_options(options)
    assert list(options.hooks) == ["PreToolUse"]
    assert len(options.hooks["PreToolUse"]) == 1
    with pytest.raises(InputError, match="already"):
        guard.agent_options(guarded)
