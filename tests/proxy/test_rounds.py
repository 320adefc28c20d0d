"""Writes whose server asks for input, or runs them as a task."""

import json
import time
from pathlib import Path

import pytest

from tallystick.guard.actions import approvals
from tallystick.guard.guard import BaseGuard

from support.mcp_bank import TOOLS, lines_of
from support.mcp_clients import (
    MODERN,
    actions,
    approve,
    code,
    configure,
    effects,
    eventually,
    node_program,
    states,
    words,
)

ALLOW = [{"tool": "*", "then": "allow"}]
KEYED = {"tools": {"pay": {"key": "ticket"}}}


def pay(client, answer=None, **arguments):
    more = {"requestState": "asked", "inputResponses": {"sure": {"action": answer}}} if answer else None
    return client.call("pay", None, more, **{"cents": 1, "ticket": "A", "then": "confirm"} | arguments)


def is_question(reply):
    return reply["result"].get("resultType") == "input_required"


def ask_with_approval(client, **arguments):
    assert code(pay(client, **arguments)) == "approval_pending"
    approve()
    assert is_question(pay(client, **arguments))


def test_a_question_that_is_abandoned_or_declined_holds_nothing(proxy):
    configure(ALLOW, bank=KEYED)
    client = proxy()
    assert is_question(pay(client))
    assert states() == ["NOT_APPLIED"]
    for answer in ("decline", "cancel"):
        assert is_question(pay(client))
        assert code(pay(client, answer)) == "input_declined"
    assert (effects(), set(states())) == ([], {"NOT_APPLIED"})
    assert words(pay(client, "accept")) == "paid"
    assert code(pay(client, "accept")) == "replayed"
    configure(ALLOW, bank={"tools": {"pay": {"optional_input": True}}})
    assert words(pay(client, "decline", ticket="B")) == "paid"
    assert len(effects()) == 2


def test_an_approved_call_is_continued_once_at_another_proxy(proxy):
    configure(bank={"tools": {"pay": {"repeatable": True}}})
    first = proxy()
    ask_with_approval(first)
    first.close()
    second = proxy()
    assert words(pay(second, "accept")) == "paid"
    assert [(each.state, each.approved_by) for each in actions()] == [("NOT_APPLIED", ["ann"]), ("EXECUTED", ["ann"])]
    assert code(pay(second, "accept")) == "approval_pending"
    assert len(effects()) == 1


def test_a_round_takes_over_only_an_approval_that_still_stands(proxy):
    configure(bank={})
    client = proxy()
    ask_with_approval(client, ticket="other arguments")
    assert code(pay(client, "accept", ticket="other arguments", cents=9)) == "approval_pending"
    ask_with_approval(client, ticket="declined")
    pay(client, "decline", ticket="declined")
    assert code(pay(client, "accept", ticket="declined")) == "approval_pending"
    ask_with_approval(client, ticket="approver removed")
    with BaseGuard() as guard:
        guard.registry.commit(lambda txn: approvals.withdraw_votes(txn, "ann")).run()
    assert code(pay(client, "accept", ticket="approver removed")) == "approval_pending"
    ask_with_approval(client, ticket="stricter")
    configure([{"tool": "pay", "then": "ask", "quorum": 2}], bank={})
    assert code(pay(client, "accept", ticket="stricter")) == "approval_pending"
    configure([{"tool": "pay", "then": "ask", "expires": "1s"}], bank={})
    ask_with_approval(client, ticket="expired")
    time.sleep(1)
    assert code(pay(client, "accept", ticket="expired")) == "approval_pending"
    assert effects() == []


@pytest.mark.parametrize("then", ["act and ask", "act and want a visit"])
def test_a_readback_catches_a_server_that_acts_before_it_asks(proxy, then):
    find = {"call": "find", "args": {"ticket": "args.ticket"}, "absent": 'result.text == "not found"'}
    checked = {"key": "ticket", "readback": find | {"match": "result.data.cents == args.cents"}}
    configure(ALLOW, bank={"tools": {"find": {"effect": "read"}, "pay": checked}})
    client = proxy()
    assert is_question(pay(client))
    for _ in range(2):
        assert code(pay(client, ticket="B", then=then)) == "recovered"
    assert (len(effects()), states()) == (1, ["NOT_APPLIED", "VERIFIED"])


@pytest.mark.parametrize("bank", [KEYED, {}], ids=["keyed", "plain"])
def test_a_retry_with_no_answer_gets_the_question_again_and_is_not_sent(proxy, bank):
    configure(ALLOW, bank=bank)
    client = proxy()
    first = pay(client, then="act and ask")
    assert pay(client, then="act and ask")["result"] == first["result"]
    assert code(pay(client, "decline", then="act and ask")) == "input_declined"
    assert is_question(pay(client, then="act and ask"))
    assert len(effects()) == 1


def test_a_write_that_runs_only_as_a_task_is_seen_to_its_end(proxy):
    configure(ALLOW, everything={"command": node_program("mcp-server-everything")})
    client = proxy("--name", "everything")
    listed = {each["name"]: each for each in client.ask("tools/list")["result"]["tools"]}
    assert listed["simulate-research-query"]["execution"] == {"taskSupport": "forbidden"}
    assert client.call("simulate-research-query", more={"task": {}}, topic="tea")["error"]["code"] == -32601
    assert "Research Report: tea" in words(client.call("simulate-research-query", topic="tea"))
    assert states() == ["EXECUTED"]


def test_a_task_that_is_cancelled_or_lost_is_unknown(proxy):
    Path("bank.json").write_text(json.dumps({"tools": [TOOLS[0] | {"execution": {"taskSupport": "required"}}]}))
    configure(ALLOW, bank={"tools": {"pay": {"key": "ticket", "not_applied": "true"}}})
    client = proxy()

    def seen(method):
        return [each for each in map(json.loads, lines_of("seen")) if each.get("method") == method]

    number = client.start("tools/call", {"name": "pay", "arguments": {"cents": 1, "ticket": "A"}})
    eventually(lambda: seen("tasks/result"))
    client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
    assert eventually(lambda: seen("tasks/cancel"))[0]["params"] == {"taskId": "t1"}
    number = client.start("tools/call", {"name": "pay", "arguments": {"cents": 1, "ticket": "B"}})
    (fetch,) = eventually(lambda: seen("tasks/result")[1:])
    client.ask("bank/say", {"id": fetch["id"], "error": {"code": -32602, "message": "no such task"}})
    assert "no such task" in words(client.reply(number))
    assert states() == ["EXECUTION_UNVERIFIED"] * 2


def test_a_refusal_is_a_protocol_error_where_a_task_is_expected(proxy):
    configure([{"tool": "find", "then": "deny"}, *ALLOW], bank={"tools": {"find": {"effect": "read"}}})
    client = proxy()
    refused = client.call("find", more={"task": {}}, ticket="A")["error"]
    assert refused["data"]["tallystick/action"]["code"] == "denied"
    assert client.call("pay", more={"_meta": MODERN}, cents=1, then="demand task")["error"]["code"] == -32021
    assert states() == ["DENIED", "NOT_APPLIED"]
