"""A user who sets a webhook and runs nothing else gets the messages, or is told why not."""

from pathlib import Path

import pytest

from tallystick import Guard
from tallystick.notifications import backlog, undelivered

from support import warm
from support.agents import POLICY, pay, till
from support.claude_code import use
from support.hooks import Hook
from support.mcp_clients import BANK, RawClient, code, eventually

pytestmark = pytest.mark.both_stores

SCRIPT = """
from tallystick import ApprovalPending, Guard

pay = Guard().tool(name="pay")(lambda cents: cents)
for cents in range({}):
    try:
        pay(cents)
    except ApprovalPending:
        pass
"""


def from_python(calls=1):
    return warm.run(warm.python(SCRIPT.format(calls)), encoding="utf-8", check=True)


def from_hook():
    assert Hook(Path.cwd()).before(use("Bash", command="touch gated")) == "deny"


def from_proxy():
    client = RawClient("--name", "bank").greet()
    assert code(client.call("pay", cents=1)) == "approval_pending"
    client.close()


def courier_has_left(guard):
    return any(guard.registry.ledger.events("notifications", kind="deliverer_left"))


@pytest.mark.parametrize(
    ("call", "surface"), [(from_python, "python"), (from_hook, "claude_code"), (from_proxy, "mcp_proxy")]
)
def test_every_surface_has_its_message_sent_without_waiting_for_it(configure, receiver, call, surface):
    rules, bank = [{"shell": "touch gated", "then": "ask"}], {"command": BANK, "wait": 0}
    configure({"courier": True, "events": ["pending"]}, policy=rules, servers={"bank": bank})
    receiver.may_answer.clear()
    call()
    eventually(lambda: receiver.posts)
    with Guard() as guard:
        assert undelivered(guard.registry)[0].error is None
        receiver.may_answer.set()
        eventually(lambda: courier_has_left(guard))
    assert [each["data"]["surface"] for each in receiver.verified()] == [surface]


def test_one_courier_serves_many_calls_and_stays_for_their_escalation(configure, receiver):
    configure({"courier": True}, approvals={"within": "3s", "expires": "1h"})
    from_python(5)
    with Guard() as guard:
        eventually(lambda: courier_has_left(guard))
        assert len(list(guard.registry.ledger.events("notifications", kind="courier_summoned"))) == 1
    assert sorted(receiver.types()) == ["action.escalated"] * 5 + ["action.pending"] * 5


def test_a_missing_secret_is_said_aloud_and_a_later_process_sends_what_was_left(
    configure, receiver, project, monkeypatch
):
    configure({"courier": True, "events": ["pending"]})
    with monkeypatch.context() as without:
        without.delenv("HOOK_SECRET")
        assert "HOOK_SECRET is not set" in from_python().stderr
        without.setenv("HOOK_SECRET", "too short")
        assert "HOOK_SECRET is not a webhook secret" in from_python(2).stderr
        status, found = project.json("doctor")
        assert status == 1
        assert any(each["status"] == "failed" and "HOOK_SECRET" in each["detail"] for each in found["checks"])
        assert project.cli("notifications", "send", "--watch").returncode == 2
    with Guard() as guard:
        guard.actions()
        eventually(lambda: courier_has_left(guard))
        assert backlog(guard.registry).problems == []
    assert receiver.types() == ["action.pending"] * 2


def test_an_agents_trial_notifies_no_one(project, api, receiver, caplog):
    channel = f"notifications: {{ops: {{url: '{receiver.url}/hook', secret_env: HOOK_SECRET, courier: false}}}}"
    till(project, policy=POLICY + channel)
    api.script = lambda asked: pay(600) if len(asked.body["messages"]) == 1 else "It waits."
    project.run()
    assert "approv" in str(api.requests[-1].body["messages"][-1])
    assert "notification" not in caplog.text


def test_the_commands_show_and_send_what_waits(configure, receiver, project):
    configure()
    assert "nothing is sending it" in from_python().stderr
    receiver.status = 503
    status, found = project.json("notifications", "send")
    assert (status, found["delivered"], found["messages"][0]["error"]) == (1, 0, "HTTP 503")
    assert "HTTP 503" in project.cli("notifications", "list").stdout
    receiver.status = 200
    status, found = project.json("notifications", "send")
    assert (status, found["delivered"], found["messages"]) == (0, 1, [])
