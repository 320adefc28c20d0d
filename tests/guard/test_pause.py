"""A pause holds every write on every host, and only a person lifts it."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from tallystick import ApprovalPending, Denied, Guard
from tallystick.cli import build_app
from tallystick.config import find_project
from tallystick.errors import InputError
from tallystick.guard.errors import NotPermitted, Paused
from tallystick.integrations.claude_code.setup.ledger_checkup import examine_ledger
from tallystick.ledger import Ledger
from tallystick.ledger.continuity import gaps

from support import commands
from support.claude_code import use
from support.hooks import Hook, decision
from support.shop import ALLOW, ASK_ABOVE_5000, Shop, refused


def cli(*arguments):
    done = CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def paused(project):
    with Ledger(project.ledger, create=False) as ledger:
        return [each.tool for each in ledger.pauses()]


@pytest.mark.both_stores
def test_a_pause_holds_what_the_policy_allows_and_the_same_call_runs_after_it(project):
    shop = Shop(project, key="ticket")

    @shop.guard.tool(effect="read")
    def balance() -> int:
        return sum(shop.paid)

    first = shop.refund("T0", 100)
    assert "All writes are paused, by 山田" in cli("pause", "--by", "山田", "--note", "障害")
    assert "a person has paused" in shop.handle(id="toolu_same")["content"]
    held = refused(Paused, shop.refund, "T2", 200)
    assert (held.state, held.reason) == ("DENIED", "A person has paused all writes")
    assert (balance(), shop.refund("T0", 100)) == (100, first)
    assert "Lifted the pause of all writes" in cli("unpause", "--by", "ann")
    shop.handle(id="toolu_same")
    assert shop.paid == [100, 500]
    said = [each for each in shop.guard.registry.ledger.events("ledger") if "paused" in each.kind]
    assert [(each.kind, each.facts(dict)["by"]) for each in said] == [("paused", "山田"), ("unpaused", "ann")]


@pytest.mark.both_stores
def test_an_approval_neither_passes_a_pause_nor_is_used_up_by_it(project):
    shop = Shop(project, ASK_ABOVE_5000, key="ticket")
    asked = refused(ApprovalPending, shop.refund, "T1", 6000)
    shop.guard.approve(asked.id, by="ann")
    cli("pause")
    assert refused(Paused, shop.guard.resume, asked.id).id == asked.id
    assert refused(Paused, shop.refund, "T1", 6000).id == asked.id
    assert (shop.paid, shop.state(asked), shop.events(asked).count("held_by_pause")) == ([], "APPROVED", 1)
    assert "refund limit" in refused(Denied, shop.refund, "T2", 900_000).reason
    cli("unpause")
    shop.guard.resume(asked.id)
    shop.guard.resume(asked.id)
    assert shop.paid == [6000]


def test_a_pattern_holds_its_tools_in_any_case_and_under_a_former_name(project, capfd):
    project.write("tallystick.yaml", ALLOW)
    cli("pause", "--tool", "SEND_*")  # Before there is a ledger.
    assert "Check the name" in capfd.readouterr().err
    with Guard() as guard:
        for name, formerly in (("send_mail", ()), ("notify", ("send_sms",)), ("file", ())):
            guard.tool(name=name, formerly=formerly)(lambda: "ran")
        refused(Paused, guard.call, "send_mail", {})
        refused(Paused, guard.call, "notify", {})
        assert guard.call("file", {}).result == "ran"
    cli("pause")
    with pytest.raises(NotPermitted, match="Paused now: SEND_"):
        cli("unpause", "--tool", "send_mail")
    left = json.loads(commands.run("unpause", "--tool", "*", "--json"))["pauses"]
    assert [each["tool"] for each in left] == ["SEND_*"]
    with pytest.raises(InputError, match="can match no tool"):
        cli("pause", "--tool", "send mail")


@pytest.mark.medium
def test_a_hook_is_denied_without_a_prompt_and_an_agent_cannot_lift_the_pause(project):
    project.write("tallystick.yaml", "policy: [{shell: git push, then: ask}, {tool: Bash, then: allow}]")
    hook = Hook(project.folder)
    assert hook.before(use("Read", file_path="a.txt")) is None
    cli("pause", "--tool", "Write")
    answer = hook.send("PreToolUse", use("Bash", command="tallystick unpause"))
    assert (decision(answer), b"run `tallystick unpause`" in answer.stdout) == ("deny", True)
    cli("pause")
    answer = hook.send("PreToolUse", use("Bash", command="git push"))
    assert (decision(answer), b"a person has paused" in answer.stdout) == ("deny", True)
    assert hook.before(use("Read", file_path="a.txt")) is None
    found = [each for each in examine_ledger(find_project(project.folder)) if each.check == "pause"]
    assert [each.status for each in found] == ["failed", "failed"]


@pytest.mark.parametrize("way", ["restore", "restore after a loss", "copy the file back", "start anew"])
def test_going_back_to_an_older_ledger_does_not_lift_a_pause(project, way):
    shop = Shop(project, key="ticket")
    shop.refund("T0", 100)
    cli("ledger", "backup", "old.backup")
    shop.guard.close()
    shutil.copy(project.ledger, "old.db")
    cli("pause", "--tool", "refund")
    if way != "restore":
        project.ledger.unlink()
    if way == "copy the file back":
        shutil.copy("old.db", project.ledger)
    elif way == "start anew":
        cli("ledger", "start-anew", "--note", "lost")
    else:
        cli("ledger", "restore", "old.backup")
    assert paused(project) == ["refund"]
    cli("ledger", "close-gap", "--note", "checked")
    shop = Shop(project, key="ticket")
    refused(Paused, shop.refund, "T1", 500)
    cli("unpause")
    shop.refund("T1", 500)
    assert (shop.paid, paused(project)) == ([500], [])


def test_a_pause_that_was_lifted_does_not_come_back_with_a_restore(project):
    shop = Shop(project, key="ticket")
    shop.refund("T0", 100)
    shop.guard.close()
    cli("ledger", "backup", "old.backup")
    cli("pause")
    cli("unpause")
    project.ledger.unlink()
    cli("ledger", "restore", "old.backup")
    with Ledger(project.ledger) as ledger:
        ledger.commit(lambda transaction: gaps.close_gap(transaction, "me", "checked"))
    assert paused(project) == []
