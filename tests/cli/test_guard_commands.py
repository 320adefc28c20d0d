import hashlib
import json
import shutil
import subprocess
import sys
import time

import pytest

from tallystick import ApprovalPending, Denied, Duplicate, OutcomeUnknown
from tallystick.errors import InputError
from tallystick.ledger import Ledger, exists, verify
from tallystick.ledger.upkeep import erasure

from support import commands
from support.project import Project, numbered
from support.rows import edit, stored
from support.shop import ALLOW, ASK_ABOVE_5000, Shop, refused

DYING_AGENT = """
import os, agent, shop
shop.open_shop()
with agent.guard.context(scope="story"):
    agent.refund("T1", "A1", 100), agent.refund("T2", "A2", 100)
pay = shop.refund
shop.refund = lambda *args, **options: (pay(*args, **options), os._exit(9))
agent.refund("T5", "A3", 100)
"""


@pytest.fixture
def example(project, request):
    shutil.copytree(request.config.rootpath / "examples" / "refunds", "refunds", ignore=shutil.ignore_patterns(".*"))
    folder = Project(project.folder / "refunds")
    policy = (folder.folder / "tallystick.yaml").read_text()
    folder.write("tallystick.yaml", policy.replace("require_release", "# require_release"))
    return folder


def test_reconcile_and_undo_use_the_apps_tools_after_a_crash(example):
    assert subprocess.run([sys.executable, "-c", DYING_AGENT], cwd=example.folder, check=False).returncode == 9
    (lost,) = example.json("actions", "list", "--attention")[1]
    code, found = example.json("actions", "reconcile")
    assert (lost["state"], code, [(row["id"], row["state"]) for row in found["settled"]]) == (
        "EXECUTION_UNVERIFIED",
        0,
        [(lost["id"], "VERIFIED")],
    )
    call = '{"ticket_id": "T6", "order_id": "A1", "cents": 5}'
    assert example.json("policy", "test", "refund", "--args", call)[1][0]["decision"] == "allow"
    code, report = example.json("actions", "undo", lost["id"])
    assert (code, report["complete"], report["undone"][0]["state"]) == (0, True, "COMPENSATED")
    assert "Undone, and read back (2)" in example.cli("actions", "undo", "--scope", "story").stdout


def test_a_person_decides_from_the_terminal(project):
    assert project.json("actions", "list") == (0, [])
    shop = Shop(project, ASK_ABOVE_5000, key="ticket", preview=True)
    first, second = (refused(ApprovalPending, shop.refund, ticket, 6000) for ticket in ("T1\x1b[2J\u202e", "T2"))
    shown = project.cli("actions", "show", first.id[:-3]).stdout
    assert (
        "Refund 6000" in shown,
        "Next: tallystick actions approve" in shown,
        "\x1b" in shown or "\u202e" in shown,
    ) == (True, True, False)
    assert project.cli("actions", "approve", first.id, "--by", "agent").returncode == 2
    assert project.json("actions", "approve", first.id)[1]["state"] == "APPROVED"
    assert project.json("actions", "reject", second.id, "--reason", "Wrong order")[1]["state"] == "REJECTED"
    assert "Wrong order" in refused(Denied, shop.refund, "T2", 6000).reason

    shop.fault = "lose"
    refused(OutcomeUnknown, shop.guard.resume, first.id)
    done = project.cli("actions", "reconcile")
    assert (done.returncode, first.id in done.stdout, "No readback was tried" in done.stdout) == (3, True, True)
    assert project.cli("actions", "resolve", first.id).returncode == 2
    assert project.json("actions", "resolve", first.id, "--applied")[1]["state"] == "ACCEPTED"
    third = shop.guard.call("refund", {"ticket": "T3", "cents": 5}).action
    assert project.json("actions", "accept", third.id)[1]["events"][-1]["assurance"] == "local"
    assert [(row["tool"], row["state"]) for row in project.json("actions", "list", "--state", "rejected")[1]] == [
        ("refund", "REJECTED")
    ]


def test_policy_test_tries_calls_without_a_ledger(project):
    project.write("tallystick.yaml", ASK_ABOVE_5000 + "    limits: [{tool: refund, max: 1}]\n")
    (tried,) = project.json("policy", "test", "refund", "--args", '{"cents": 6000}')[1]
    assert (tried["decision"], tried["rule"]) == ("ask", "policy[1]")
    project.write("calls.yaml", "- {tool: refund, args: {cents: 5}, expect: allow}\n" * 2)
    done = project.cli("policy", "test", "calls.yaml")
    assert (done.returncode, done.stdout.count("deny, expected allow"), exists(project.ledger)) == (1, 1, False)


def test_policy_replay_shows_what_a_new_policy_would_have_changed(project):
    shop = Shop(project, ASK_ABOVE_5000)
    for cents in (100, 3000, 6000, 200_000):
        shop.handle(cents=cents)
    assert project.json("policy", "replay")[1] == {"replayed": 4, "skipped": 0, "changed": []}
    project.write("new.yaml", ASK_ABOVE_5000.replace("5000", "2000").replace("100000", "300000"))
    changed = project.json("policy", "replay", "new.yaml")[1]["changed"]
    assert ([(each["before"], each["after"]) for each in changed], shop.paid) == (
        [("allow", "ask"), ("deny", "ask")],
        [100, 3000],
    )


@pytest.mark.both_stores
def test_a_checkpoint_shows_a_cut_tail_and_a_rewritten_chain(project):
    shop = Shop(project)
    shop.refund("T1", 1)
    edit(project.ledger, "CREATE TABLE earlier AS SELECT * FROM states")
    kept = verify(project.ledger).events
    shop.refund("T2", 2)
    signed = verify(project.ledger).events
    project.cli("ledger", "keygen")
    project.cli("ledger", "keygen", "other")
    assert project.cli("ledger", "checkpoint", "--key", "checkpoint.pem", "--out", "signed.json").returncode == 0

    def check(key="checkpoint.pub.pem"):
        code, result = project.json("ledger", "verify", "--checkpoint", "signed.json", "--key", key)
        return code, "".join(result["problems"])

    assert (check(), check("other.pub.pem")[0]) == ((0, ""), 1)
    edit(
        project.ledger,
        f"DELETE FROM events WHERE seq > {kept}; DELETE FROM scopes WHERE seq > {kept};"
        "DELETE FROM states; INSERT INTO states SELECT * FROM earlier",
    )
    assert verify(project.ledger).ok
    assert check() == (1, f"the end was cut off: events {kept + 1} to {signed} of the checkpoint are missing")
    for ticket in ("T3", "T4"):  # The guard has noticed the cut too, and holds them.
        refused(ApprovalPending, shop.refund, ticket, 3)
    assert f"event {signed} is not the checkpoint's" in check()[1]


@pytest.mark.both_stores
def test_editing_an_actions_state_is_named(project):
    action = refused(ApprovalPending, Shop(project, "policy: []").refund, "T1", 5)
    edit(project.ledger, "UPDATE states SET value = replace(value, 'PENDING', 'APPROVED')")
    done = project.cli("ledger", "verify")
    assert (done.returncode, action.id in done.stdout) == (1, True)


@pytest.mark.both_stores
def test_an_export_holds_the_whole_chain_and_payloads_only_when_asked(project):
    Shop(project).refund("返金-private", 5)
    plain = project.cli("ledger", "export").stdout
    previous = bytes(32)
    for event in map(json.loads, plain.splitlines()):
        record = json.dumps(event["record"], separators=(",", ":"), ensure_ascii=False)
        previous = hashlib.sha256(
            previous + f"{event['seq']}\0{event['subject']}\0{event['kind']}\0{record}".encode()
        ).digest()
    assert previous.hex() == verify(project.ledger).head
    assert ("private" in plain, "private" in str(project.json("ledger", "export", "--payloads")[1])) == (False, True)


@pytest.mark.both_stores
def test_erasure_removes_the_text_keeps_the_chain_and_never_frees_a_key(project):
    shop = Shop(project, ASK_ABOVE_5000, key="ticket")
    shop.handle("T1-personal", principal="sato")
    shop.handle("T2-waiting", 6000, principal="sato")
    shop.handle("T3-other")
    with shop.guard.registry.ledger.store.read() as snapshot:
        proposals = [bytes(row.payload) for row in snapshot.all_rows() if row.kind == "proposed"]
    code, found = project.json("ledger", "erase", "--principal", "sato")
    assert (code, found["erased"], len(found["spared"])) == (3, 2, 1)
    assert [payload in stored(project.ledger) for payload in proposals] == [False, True, True]
    with shop.guard.context(principal="sato"):
        refused(Duplicate, shop.refund, "T1-personal", 500)
    assert (verify(project.ledger).ok, shop.paid) == (True, [500, 500])


@pytest.mark.both_stores
def test_an_erased_run_is_gone_and_says_so(project):
    run = project.suite(numbered(1), ["a private reply"]).run().run
    assert project.cli("ledger", "erase", run).returncode == 0
    assert ("erased" in project.cli("runs", "show").stderr, b"a private reply" in stored(project.ledger)) == (
        True,
        False,
    )


@pytest.mark.both_stores
def test_payloads_expire_by_themselves_except_while_an_action_is_open(project):
    shop = Shop(project, ASK_ABOVE_5000)
    done = shop.guard.call("refund", {"ticket": "T1", "cents": 5}).action
    waiting = refused(ApprovalPending, shop.refund, "T2", 6000)
    Shop(project, ALLOW + "\nretention: 0s").refund("T3", 7)
    assert [shop.guard.action(each.id).args.get("cents") for each in (done, waiting)] == [None, 6000]
    shop.guard.reject(waiting.id, by="lead")
    with Ledger(project.ledger) as ledger:
        erasure.expire(ledger, time.time())
    assert (shop.guard.action(waiting.id).args, verify(project.ledger).ok) == ({}, True)


def test_a_new_private_key_is_kept_out_of_git(project):
    project.write(".gitignore", "build")
    subprocess.run(["git", "init", "--quiet"], check=True)
    project.cli("ledger", "keygen", "my [key]")
    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert seen.splitlines() == [".gitignore", "my [key].pub.pem"]


@pytest.mark.parametrize("words", [[""], ["--principal", "agent", "--scope", ""]])
def test_an_empty_name_erases_nothing(project, words):
    shop = Shop(project)
    shop.handle()
    assert project.cli("ledger", "erase", *words).returncode == 2
    assert shop.guard.actions()[0].args["ticket"] == "T1"


def test_an_approver_at_the_terminal_sees_characters_that_draw_nothing(project):
    action = refused(ApprovalPending, Shop(project, ASK_ABOVE_5000).refund, "返\u200b金\U000e0041", 6000)
    assert r"返\u200b金\U000e0041" in project.cli("actions", "show", action.id).stdout


def test_a_long_scope_does_not_break_the_id_in_a_list(project):
    shop = Shop(project)
    shop.handle(scope="chat" * 100, principal="lead" * 100, tenant="acme" * 100)
    _, row = project.cli("actions", "list").stdout.splitlines()
    assert row.startswith(shop.guard.actions()[0].id + " ")


def test_an_export_as_one_list_has_the_same_events(project):
    Shop(project).handle()
    lines = project.cli("ledger", "export").stdout.splitlines()
    assert project.json("ledger", "export") == (0, list(map(json.loads, lines)))


@pytest.mark.parametrize("command", [("users", "token", "ann"), ("servers", "token", "bank", "ann")])
def test_no_token_is_made_that_would_never_work(project, command):
    with pytest.raises(InputError, match="would never work"):
        commands.run(*command, "--expires", "0s", "--json")
