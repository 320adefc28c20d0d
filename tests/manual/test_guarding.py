"""The pages on guarding tools and Claude Code, and on keeping the ledger."""

import json
import re
import shutil
import sqlite3
import subprocess
import types
from contextlib import closing
from pathlib import Path

import anthropic
import pytest

from tallystick import ApprovalPending, Guard
from tallystick.testing import call, in_turn

from support.claude_code import ClaudeCode, bash, use
from support.hooks import Hook, decision
from support.manual import follows
from support.mcp_clients import eventually
from support.postgres import PASSWORD
from support.receiver import SECRET, Receiver

ALLOW = "policy: [{tool: '*', then: allow}]\n"


def pay(**options):
    with Guard() as guard:
        return guard.tool(lambda ticket: "paid", name="pay", key="ticket", **options)(ticket="T1")


@follows("docs/how-to/guard-tools.md")
def test_guarding_tools(page, project, api):
    project.write("tallystick.yaml", ALLOW + page.take("sensitive: [card]"))
    page.copy_example("refunds", "shop")
    shop = types.ModuleType("shop")
    shop.__file__ = str(project.folder / "shop.py")
    exec(Path("shop/shop.py").read_text(encoding="utf-8"), vars(shop))
    Guard().close()
    shop.open_shop()
    api.script = in_turn(call("refund", ticket_id="T8", order_id="A1", cents=300), "Done.")
    names = page.execute("def show", {"shop": shop, "client": anthropic.Anthropic()})
    with names["guard"] as guard, closing(sqlite3.connect("shop.db")) as db:
        db.execute("create table credits (ticket, cents)")
        page.execute("Injected", names)["credit"]("T9", 100, db)
        page.execute("handle_message", names)
        assert [each.state for each in guard.actions()] == ["VERIFIED"] * 3
        guard.tool(lambda card: None, name="pay")(card="not for show")
        assert "not for show" not in project.cli("actions", "show", guard.actions()[0].id).stdout
    assert shop.refunded() == {"cents": 800}


@follows("docs/how-to/deploys.md")
def test_renaming_a_tool(page, project):
    def refund(ticket_id: str, cents: int) -> dict:
        return {"paid": cents}

    project.write("tallystick.yaml", ALLOW)
    with Guard() as guard:
        guard.tool(refund, key="ticket_id")("T1", 500)
    with Guard() as guard:
        assert page.execute("formerly", {"guard": guard})["refund_order"]("T1", 500) == {"paid": 500}


@follows("docs/how-to/claude-code.md")
def test_claude_code(page, project, api):
    subprocess.run(["git", "init", "--quiet"], check=True)
    page.type_all("doctor")
    hook = Hook(project.folder)
    project.write("tallystick.yaml", "policy: [{shell: git push, then: ask}]\n# end")
    hook.env["CLAUDE_CODE_SESSION_ATTENDED"] = "1"
    asked = json.loads(hook.send("PreToolUse", bash("git push origin main")).stdout)["hookSpecificOutput"]
    (ours,) = re.findall("Tallystick: .*", page.take("Do you want to proceed?"))
    assert asked["permissionDecisionReason"].startswith(ours.partition("act_")[0])

    project.write("tallystick.yaml", "policy: [{shell: git push, then: deny}]\n# end")
    page.save("Status: !", ".claude/skills/ship/SKILL.md")
    assert decision(hook.send("PreToolUse", use("Skill", skill="ship", args="main"))) == "deny"

    page.type_all("--portable")
    assert str(project.folder) not in Path(".claude/settings.json").read_text()
    page.type("--managed")
    assert "PreToolUse" in json.loads(Path("tallystick.json").read_text())["hooks"]

    project.cli("install", "claude-code", "--remove")
    project.write("tallystick.yaml", "policy: [{shell: touch released, then: ask}]\n# end")
    claude = ClaudeCode(project.folder, api)
    claude.script(bash("touch released"))
    page.instead["..."] = "guard.approve(action.id, by='lead')"
    page.instead["agent_options(ClaudeAgentOptions"] = "agent_options(isolated_options"
    with Guard() as guard:
        page.execute("agent_options", {"guard": guard, "isolated_options": claude.options})
        assert guard.actions()[0].state == "EXECUTED"
    assert Path("released").exists()


@follows("docs/how-to/undo.md")
def test_undo(page, project):
    page.save("snapshots:", "tallystick.yaml")
    for name in (".env", "run.sh", "src/app.py"):
        project.write(name, "As it was.")
    project.write("tidy.sh", "echo Changed > .env; chmod +x run.sh; rm -r src")
    hook = Hook(project.folder)
    command = bash("sh tidy.sh")
    assert hook.before(command) is None
    subprocess.run(["sh", "tidy.sh"], check=True)
    hook.send("PostToolUse", command, tool_response={})
    project.write(".env", "Later work.")

    action = re.search(r"act_\w+", page.type("actions list"))[0]
    page.instead = {"ID": action, "act_66420a97c836ef0773baf": action, "SESSION": "s1"}
    page.shows("Files changed", page.type("actions show"))
    page.type("undo ID", exits=3)
    assert (Path("src/app.py").read_text(), Path(".env").read_text()) == ("As it was.", "Later work.")
    project.write(".env", "Changed\n")
    page.type("--scope")
    assert Path(".env").read_text() == "As it was."


@follows("docs/how-to/pause.md")
def test_pausing(page, project):
    project.write("tallystick.yaml", ALLOW)
    Guard().close()
    page.type("--note")
    assert "send_*" in page.type("--tool")
    assert project.cli("doctor").returncode == 1
    page.type("unpause")
    assert pay() == "paid"


@follows("docs/how-to/notifications.md")
def test_notifications(page, project, monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OPS_WEBHOOK_SECRET", SECRET)
        monkeypatch.setenv("APP_WEBHOOK_SECRET", SECRET)
        monkeypatch.setenv("FINANCE_SLACK_URL", f"{receiver.url}/slack")
        page.instead = dict.fromkeys(["https://ops.example.com", "https://shop.example.com"], receiver.url)
        settings = page.take("ops:") + page.take("app:").removeprefix("notifications:\n")
        project.write("tallystick.yaml", re.sub(r"(?m)^  \w+:$", r"\g<0>\n    courier: false", settings))
        with pytest.raises(ApprovalPending) as pending:
            pay()
        assert "finance" in page.type("notifications list")
        page.type("# try everything now")
        with page.started("--watch"), Guard() as guard:
            guard.reject(pending.value.action.id, by="lead", reason="No")
            eventually(lambda: len(receiver.posts) == 3)
    assert len(receiver.slack()) == 1
    _, headers, body = receiver.posts[-1]
    names = page.execute("Webhook", {"secret": SECRET, "request_body": body, "request_headers": headers})
    assert names["message"]["type"] == "action.rejected"


@follows("docs/how-to/back-up.md")
def test_backing_up(page, project, tmp_path_factory, monkeypatch):
    project.write("tallystick.yaml", ALLOW)
    pay()
    page.instead["/backups"] = folder = Path.home() / "backups"
    refusal = project.cli("ledger", "backup", folder / "one").stderr
    assert refusal.endswith("one: this cannot be written (No such file or directory). Create its folder first.\n")
    folder.mkdir()
    page.type("ledger backup")
    shutil.rmtree(".tallystick")
    page.type("ledger restore")
    page.type("payment log")
    assert len(project.json("actions", "list")[1]) == 1

    shutil.rmtree(".tallystick")
    page.type_all("start-anew")
    assert pay() == "paid"

    page.instead["FOUND_KEY"] = Path(".tallystick/ledger.db.key").rename(folder / "found.key")
    assert project.cli("ledger", "replace-key", "--note", "lost").returncode == 0
    (page.instead["SAVED_BACKUP"],) = project.folder.glob(".tallystick/*before-new-key*")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert "pay" in page.type_all("FOUND_KEY")[-1]


@follows("docs/how-to/postgresql.md")
def test_postgresql(page, project, postgres, monkeypatch):
    postgres.reset()
    monkeypatch.setenv("LEDGER_PASSWORD", PASSWORD)
    page.instead = {
        "postgresql://tallystick": "postgresql://tally",
        "db.example.com/agents": f"127.0.0.1:{postgres.port}/postgres",
        "verify-full": "disable",
        "/run/secrets": Path.home(),
    }
    settings = page.take("ledger_key:")
    key = re.search("ledger_key:.*\n", settings)[0]
    project.write("tallystick.yaml", ALLOW + key)
    pay()
    page.type("ledger move")
    for each in (settings, page.take("durable_storage") + key):
        project.write("tallystick.yaml", ALLOW + each)
        assert pay() == "paid"
        assert len(project.json("actions", "list")[1]) == 1
