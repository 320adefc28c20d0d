"""Approvals, duplicates and unknown outcomes, as an MCP client meets them."""

import json
import time
from pathlib import Path

import pytest

from tallystick.documents.settings import Place
from tallystick.guard.guard import BaseGuard
from tallystick.proxy.protocol import results
from tallystick.proxy.protocol.frames import Frame
from tallystick.proxy.tools.expressions import Formula, Undecided
from tallystick.proxy.tools.recovery import upstream_tools

from support.console import serving
from support.mcp_bank import TASKS, TOOLS, lines_of, text, tool
from support.mcp_clients import (
    BANK,
    MODERN,
    actions,
    approve,
    cli,
    code,
    configure,
    effects,
    eventually,
    ledger_bytes,
    states,
    words,
)

ALLOW = [{"tool": "*", "then": "allow"}]
FIND = {"call": "find", "args": {"ticket": "args.ticket"}, "absent": 'result.text == "not found"'}
CHECKED = {
    "find": {"effect": "read"},
    "pay": {
        "key": "ticket",
        "readback": FIND | {"match": "result.data.cents == args.cents"},
        "readback_for": 0,
        "compensate": {"call": "cancel", "args": {"ticket": "args.ticket"}},
    },
}


def payment(**arguments):
    return {"name": "pay", "arguments": arguments, "_meta": {"progressToken": "p"}}


def test_a_pending_call_says_what_to_do_and_runs_only_as_approved(proxy):
    configure(bank={"wait": "150ms"})
    client = proxy()
    reply = client.ask("tools/call", payment(cents=500))
    assert reply["result"]["isError"]
    assert "make the same call again" in words(reply)
    assert actions()[0].id in client.others[0]["params"]["message"]
    approve()
    assert code(client.call("pay", cents=5000)) == "approval_pending"
    assert words(client.call("pay", cents=500)) == "paid"
    assert effects() == [{"cents": 500}]


def test_a_rejection_ends_the_wait_and_a_cancelled_wait_runs_nothing(proxy):
    configure(bank={"wait": 30})
    client = proxy()
    number = client.start("tools/call", payment(cents=1))
    client.line()
    with BaseGuard() as guard:
        guard.reject(actions()[0].id, by="ann", reason="Not today")
    assert "Not today" in words(client.reply(number))

    number = client.start("tools/call", payment(cents=2))
    eventually(lambda: "PENDING" in states())
    client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
    client.ask("ping")
    approve()
    time.sleep(0.3)  # Three polls.
    assert (effects(), states()) == ([], ["REJECTED", "APPROVED"])


def test_an_approval_does_not_carry_over_to_another_server(proxy):
    Path("tallystick.yaml").write_text("servers: {staging: {wait: 0}, production: {wait: 0}}")
    staging, production = (proxy("--name", name, "--", *BANK, name) for name in ("staging", "production"))
    staging.call("purge")
    approve()
    assert code(production.call("purge")) == "approval_pending"
    assert words(staging.call("purge")) == "done"


def test_two_proxies_that_send_one_write_at_once_have_one_effect(proxy):
    configure(ALLOW, bank={})
    clients = proxy(), proxy()
    arguments = {"cents": 1, "then": "slow"}
    numbers = [
        client.start("tools/call", payment(**arguments) | {"_meta": {"claudecode/toolUseId": f"toolu_{n}"}})
        for n, client in enumerate(clients)
    ]
    assert {code(client.reply(n)) for client, n in zip(clients, numbers, strict=True)} == {None, "duplicate"}
    assert len(effects()) == 1
    approve()
    assert words(clients[0].call("pay", **arguments)) == "paid"
    assert len(effects()) == 2


def test_a_tool_use_id_names_a_delivery_and_a_json_rpc_id_does_not(proxy):
    configure(ALLOW, bank={})
    first, second = proxy(), proxy()
    assert [words(client.call("pay", cents=n)) for n, client in enumerate([first, second])] == ["paid", "paid"]
    first.call("pay", "toolu_1", cents=7)
    again = second.call("pay", "toolu_1", cents=7)
    assert (code(again), again["result"]["content"][0]["text"]) == ("replayed", "paid")
    assert code(second.call("pay", "toolu_1", cents=8)) == "conflict"
    assert len(effects()) == 3


def test_an_error_from_a_write_is_unknown_and_from_a_read_is_untouched(proxy):
    configure(ALLOW, bank={"tools": {"find": {"effect": "read"}}})
    client = proxy()
    reply = client.call("pay", cents=1, then="error")
    assert words(reply).startswith("the bank is on fire\npay (action")
    assert code(client.call("pay", cents=1, then="error")) == "outcome_unknown"
    assert code(client.call("pay", cents=1)) == "approval_pending"
    assert len(effects()) == 1
    assert client.call("find", ticket="T")["result"] == {
        "content": [{"type": "text", "text": "not found"}],
        "isError": True,
    }
    assert b"on fire" not in ledger_bytes()


@pytest.mark.parametrize(
    "said",
    [
        {"error": {"code": -32000, "message": "500 for https://bank.example/v1?api_key=s3cr3t"}},
        {"result": {"isError": True, "content": [{"type": "text", "text": "no https://u:s3cr3t@bank.example"}]}},
    ],
)
def test_a_servers_error_reaches_the_model_without_its_credentials(said):
    request, reply = Frame({"id": 1, "method": "tools/call"}), Frame({"id": 1, **said})
    for told in (results.without_credentials(reply), results.failed(request, reply, "Unknown.", None, "")):
        assert (b"bank.example" in told.raw, b"s3cr3t" in told.raw) == (True, False)


def test_a_timeout_a_cancellation_and_a_task_are_unknown_outcomes(proxy):
    configure(ALLOW, bank={"tools": {"pay": {"key": "ticket", "timeout": "500ms"}}})
    client = proxy()
    assert code(client.call("pay", cents=1, ticket="A", then="hang")) == "outcome_unknown"
    assert client.call("pay", cents=1, ticket="B", then="task")["result"] == {"resultType": "task", "taskId": "t1"}
    number = client.start("tools/call", payment(cents=1, ticket="C", then="hang"))
    eventually(lambda: len(effects()) == 3)
    client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
    eventually(lambda: states() == ["EXECUTION_UNVERIFIED"] * 3)


def test_an_error_that_the_settings_know_frees_the_call(proxy):
    configure(ALLOW, bank={"tools": {"pay": {"not_applied": 'result.text.contains("declined")'}}})
    client = proxy()
    assert [code(client.call("pay", cents=1, then=then)) for then in ("decline", "decline", "error")] == [
        "not_applied",
        "not_applied",
        "outcome_unknown",
    ]


def test_only_the_same_call_continues_after_input_required(proxy):
    configure(bank={})
    client, answer = proxy(), {"requestState": "asked", "inputResponses": {}}
    assert code(client.call("pay", "toolu_1", answer, cents=1, then="confirm")) == "approval_pending"
    approve()
    assert client.call("pay", "toolu_1", cents=1, then="confirm")["result"]["resultType"] == "input_required"
    assert code(client.call("pay", "toolu_1", answer, cents=9, then="confirm")) == "approval_pending"
    assert words(client.call("pay", "toolu_1", answer, cents=1, then="confirm")) == "paid"
    assert code(client.call("pay", "toolu_1", answer, cents=1, then="confirm")) == "replayed"
    assert (len(effects()), states()) == (1, ["NOT_APPLIED", "VOID", "EXECUTED"])


def test_a_readback_catches_a_lie_and_recovers_a_lost_result(proxy):
    configure(ALLOW, bank={"tools": CHECKED, "hide": ["find"]})
    client = proxy()
    assert code(client.call("pay", cents=1, ticket="A", then="lie")) == "readback_mismatch"
    recovered = client.call("pay", cents=1, ticket="B", then="error")
    assert (code(recovered), recovered["result"]["isError"]) == ("recovered", False)
    assert code(client.call("pay", cents=2, ticket="B")) == "conflict"
    assert states() == ["MISMATCH", "VERIFIED"]


def test_the_command_and_the_console_read_a_servers_action_back_before_settling_it(proxy):
    configure(ALLOW, bank={"tools": CHECKED})
    assert code(proxy().call("pay", cents=1, ticket="A", then="exit")) == "outcome_unknown"
    (action,) = actions()
    with serving(Path.cwd()) as console:
        finding = {"state": action.state, "applied": False}
        refusal = console.client("approver").post(f"/api/actions/{action.id}/resolve", json=finding)
    assert "found its effect" in refusal.json()["error"]["message"]
    status, settled = cli("actions", "resolve", action.id, "--applied")
    assert (status, [each["found"] for each in settled["events"][-3:-1]]) == (0, ["match", "match"])


def test_a_server_that_was_only_a_command_is_reconciled_and_undone_with_no_proxy(proxy):
    Path("tallystick.yaml").write_text(json.dumps({"policy": ALLOW, "tools": CHECKED}))
    client = proxy("--", *BANK, "--key=hunter2hunter2")
    assert code(client.call("pay", cents=1, ticket="A", then="exit")) == "outcome_unknown"
    assert len(cli("actions", "reconcile")[1]["settled"]) == 1
    assert cli("actions", "undo", actions()[0].id)[1]["complete"]
    assert effects()[1:] == [{"ticket": "A"}]
    assert b"hunter2" not in ledger_bytes()


def test_an_undo_is_not_sent_to_a_server_that_has_moved(proxy):
    configure(ALLOW, bank={"tools": CHECKED})
    proxy().call("pay", cents=1, ticket="A")
    configure(ALLOW, bank={"tools": CHECKED, "command": [*BANK, "elsewhere"]})
    proxy().tools()
    cli("servers", "accept", "bank", cli("servers", "diff", "bank")[1]["digest"])
    with BaseGuard() as guard, upstream_tools(guard.registry, ["bank", "unknown"]):
        (reason,) = guard.undo(actions()[0].id).reasons.values()
    assert "address has changed" in reason
    assert len(effects()) == 1


def undo_by_restoring(proxy, value):
    """Overwrites a target that held `value`, and undoes that with a tool which takes any value."""
    Path("bank.json").write_text(json.dumps({"tools": [*TOOLS, tool("restore", value={})]}))
    Path("effects").write_text(json.dumps({"ticket": "A", "cents": value}) + "\n")
    pay = {"backup": FIND, "compensate": {"call": "restore", "args": {"value": "backup.data.cents"}}}
    configure(ALLOW, bank={"tools": {"find": {"effect": "read"}, "pay": pay}})
    proxy().call("pay", cents=1, ticket="A")
    with BaseGuard() as guard, upstream_tools(guard.registry, ["bank"]):
        return guard.undo(actions()[0].id)


def test_an_undo_restores_an_object_with_its_keys_in_their_order(proxy):
    value = {"steps": [dict.fromkeys("qwertyuiop", 1)], "name": "deploy"}
    undo_by_restoring(proxy, value)
    assert json.dumps(effects()[2:]) == json.dumps([{"value": value}])


def test_an_undo_is_not_sent_with_text_that_its_server_may_decode(proxy):
    (reason,) = undo_by_restoring(proxy, '{"a": 1}').reasons.values()
    assert "JSON inside text" in reason
    assert effects()[2:] == []


def test_the_text_null_is_refused_where_a_server_may_take_it_for_null(proxy):
    optional = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    Path("bank.json").write_text(json.dumps({"tools": [tool("purge", owner=optional, note={"type": "string"})]}))
    configure(ALLOW, bank={})
    client = proxy()
    assert "JSON inside text" in words(client.call("purge", owner="null"))
    client.call("purge", owner="[1]", note="null")
    assert effects() == [{"owner": "[1]", "note": "null"}]


def with_defaults(currency="USD"):
    line = {"type": "object", "properties": {"count": {"default": 1}}}
    pay = tool("pay", cents={}, currency={"default": currency}, lines={"items": {"$ref": "#/$defs/line"}})
    pay["inputSchema"]["$defs"] = {"line": line}
    Path("bank.json").write_text(json.dumps({"tools": [pay]}))


def test_a_retry_that_spells_out_a_default_is_the_same_call(proxy):
    with_defaults()
    configure(ALLOW, bank={})
    client = proxy()
    client.call("pay", cents=5, lines=[{}])
    assert code(client.call("pay", cents=5, currency="USD", lines=[{}])) == "duplicate"
    assert code(client.call("pay", cents=5, lines=[{"count": 1}])) == "duplicate"
    client.call("pay", cents=5, currency="USD", lines=[{"count": True}])
    assert effects() == [{"cents": 5, "lines": [{}]}, {"cents": 5, "currency": "USD", "lines": [{"count": True}]}]


def test_a_server_is_sent_only_the_spelling_that_was_approved(proxy):
    with_defaults()
    configure(bank={})
    client = proxy()
    client.call("pay", cents=5, currency="USD")
    approve()
    assert code(client.call("pay", cents=5)) == "approval_pending"
    assert effects() == []


def test_a_changed_target_voids_the_approval(proxy):
    configure(bank={"tools": {"find": {"effect": "read"}, "pay": {"preview": FIND}}})
    client = proxy()
    client.call("pay", cents=1, ticket="A")
    approve()
    Path("effects").write_text('{"ticket": "A", "cents": 9}\n')
    assert "snapshot" in words(client.call("pay", cents=1, ticket="A"))
    assert states() == ["VOID", "PENDING"]


def test_a_change_in_what_is_not_text_voids_the_approval(proxy):
    configure(bank={"tools": {"find": {"effect": "read"}, "pay": {"preview": FIND}}})
    client = proxy()
    Path("scan").write_text("AAAA")
    client.call("pay", cents=1, ticket="scan")
    approve()
    Path("scan").write_text("BBBB")
    assert (code(client.call("pay", cents=1, ticket="scan")), effects()) == ("approval_pending", [])


def test_trust_and_sensitive_fields_come_from_the_settings(proxy):
    tools = {"echo": {"effect": "read", "trust": "untrusted"}, "pay": {"sensitive": ["card"]}}
    configure(ALLOW, bank={"tools": tools})
    client = proxy()
    client.call("echo")
    assert "Untrusted" in words(client.call("pay", cents=1, card="4111111111111111"))
    shown = json.dumps(cli("actions", "show", actions()[1].id))
    assert "[sensitive]" in shown
    assert "4111111111111111" not in shown


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"preview": {"call": "purge"}}, "may only call a read"),
        ({"preview": FIND | {"summary": "two words"}}, "not valid CEL"),
        ({"preview": {"call": "find", "args": {"ticket": "args.ticket"}}}, "does not explain"),
        ({"preview": FIND | {"read": '"bank://all"'}}, "either `call`"),
        ({"sensitive": ["crad"]}, "Did you mean 'card'"),
        ({"effect": "read", "key": "ticket"}, "no use in a read"),
    ],
)
def test_settings_that_cannot_work_stop_the_call(proxy, settings, problem):
    configure(ALLOW, bank={"tools": {"find": {"effect": "read"}, "pay": settings}})
    assert problem in words(proxy().call("pay", cents=1, ticket="A"))
    assert effects() == []


def test_a_misspelled_argument_is_caught_under_claude_codes_name_for_the_tool(proxy):
    Path("tallystick.yaml").write_text(
        json.dumps({"policy": ALLOW, "tools": {"mcp__bank__pay": {"sensitive": ["crad"]}}})
    )
    assert "Did you mean 'card'" in words(proxy("--name", "bank", "--", *BANK).call("pay", cents=1, card="4111"))


def test_text_that_cel_would_cut_short_is_never_compared():
    match = Formula('result.text == "paid"', Place("match"), ("result",))
    assert match.holds({"result": {"text": "paid"}})
    with pytest.raises(Undecided):
        match.holds({"result": {"text": "paid\0 twice"}})


def test_a_late_answer_is_not_taken_for_that_of_a_later_call_with_the_same_id(proxy):
    pay = {"key": "ticket", "timeout": "1s", "not_applied": 'result.text == "card declined"'}
    configure(ALLOW, bank={"tools": {"pay": pay}})
    client = proxy()

    def send(**arguments):
        client.send({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": payment(cents=1, **arguments)})

    send(ticket="A", then="hang")
    assert code(client.reply(1)) == "outcome_unknown"
    send(ticket="B", then="hang")
    eventually(lambda: len(effects()) == 2)
    client.ask("bank/say", {"id": 1, "result": text("card declined", isError=True)})
    assert code(client.reply(1)) == "outcome_unknown"
    send(ticket="C")
    assert words(client.reply(1)) == "paid"
    seen = [json.loads(line) for line in lines_of("seen")]
    cancelled = [each["params"]["requestId"] for each in seen if each["method"] == "notifications/cancelled"]
    assert cancelled == [each["id"] for each in seen if each["method"] == "tools/call"][:2]


def test_a_server_is_not_offered_a_task_for_a_write(proxy):
    configure(ALLOW, bank={"tools": CHECKED})
    offer = {"extensions": {TASKS: {}, "com.example/other": {}}, "roots": {}}
    meta = {"_meta": MODERN | {"io.modelcontextprotocol/clientCapabilities": offer}}
    client = proxy()
    assert words(client.call("pay", more=meta, cents=1, ticket="A")) == "paid"
    client.call("find", more=meta, ticket="A")
    calls = [line for line in lines_of("seen") if "tools/call" in line]
    assert [(TASKS in line, "com.example/other" in line) for line in calls] == [(False, True)] * 2 + [(True, True)]


def test_a_next_round_that_is_cancelled_at_once_is_not_sent(proxy):
    configure(ALLOW, bank={})
    client = proxy()
    client.call("pay", cents=1, then="confirm")
    again = {"id": 1, "method": "tools/call", "params": payment(cents=1, then="confirm") | {"requestState": "asked"}}
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
    client.send("\n".join(json.dumps({"jsonrpc": "2.0", **each}) for each in (again, cancel)).encode())
    eventually(lambda: states() == ["NOT_APPLIED"] * 2)
    assert effects() == []


def test_a_next_round_cannot_turn_a_write_into_a_task(proxy):
    configure(ALLOW, bank={})
    client = proxy()
    client.call("pay", cents=1, then="confirm")
    assert "task" in words(client.call("pay", more={"requestState": "asked", "task": {}}, cents=1, then="confirm"))
    assert effects() == []
