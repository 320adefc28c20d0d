"""The forwarding hook under the real CLI, in a project that shares no folder with the server's."""

import json
import subprocess

import pytest

from support.claude_code import ClaudeCode, bash, use
from support.console import serving
from support.hooks import states, tallystick
from support.sessions import WRECK, fill, picture


@pytest.fixture
def policy():
    return """
        policy:
          - {shell: touch forbidden, then: deny, reason: Not that file}
          - {shell: touch gated, then: ask, assurance: separated, repeatable: false}
          - {path: gated.txt, then: ask}
          - {path: private/**, then: deny}
    """


@pytest.fixture
def there(tmp_path_factory):
    return tmp_path_factory.mktemp("agent").resolve()


@pytest.fixture
def connect(there, api, monkeypatch):
    def connect(console):
        token, claude = console.token("agent", acts_for="bob"), ClaudeCode(there, api)
        monkeypatch.chdir(there)
        assert tallystick("install", "claude-code", "--server", console.url, TALLYSTICK_TOKEN=token).returncode == 0

        def run(*turns, allowed=("Bash", "Write"), prompt="Go.", **more):
            given = {"setting_sources": ["project"], "allowed_tools": list(allowed), "env": {"TALLYSTICK_TOKEN": token}}
            return claude.run(claude.options(**given | more), *turns, prompt=prompt)

        return run

    return connect


def test_calls_run_are_denied_or_wait_as_the_server_says(shop, connect, there):
    run, ann = connect(shop.console), shop.console.client("approver")

    def approve():
        assert not list(there.glob("gated*"))
        for action in shop.guard.actions(state="PENDING"):
            ann.approve(action.id).raise_for_status()

    def gated():
        return bash("touch gated"), use("Write", file_path=str(there / "gated.txt"), content="承認\n")

    session = run(bash("touch free"), forbidden := bash("touch forbidden"), *gated(), approve, *gated())
    assert sorted(each.name for each in there.iterdir()) == [".claude", "free", "gated", "gated.txt"]
    assert "Not that file" in session.told[forbidden["id"]]
    assert [state for _, state in states(shop.guard)[1:]] == ["EXECUTED", "DENIED", "EXECUTED", "EXECUTED"]


def test_edits_and_commands_are_undone_where_the_files_are_when_a_server_decides(shop, connect, there):
    run = connect(shop.console)
    fill(there)
    (there / "tidy.sh").write_text(WRECK + "mkdir private; touch private/key")
    before = picture(there)
    with (there / "huge.bin").open("wb") as sparse:
        sparse.truncate(2**28)
    calls = use("Write", file_path=str(there / "new.txt"), content="a"), bash("sh tidy.sh"), bash("rm huge.bin")
    session = run(*calls)
    assert "huge.bin, which could not be saved" in session.told[calls[2]["id"]]
    (there / "huge.bin").unlink()
    (wrecked,) = shop.guard.actions(state="MISMATCH")
    assert "private/key, which the rule" in wrecked.reason
    assert "agent's machine" in shop.guard.undo(wrecked.id).reasons[wrecked.id]

    shown = json.loads(tallystick("actions", "show", wrecked.id, "--json").stdout)
    assert "資料/議事録.txt" in [each["path"] for each in shown["changes"]["files"]]
    assert tallystick("actions", "undo", "--scope", wrecked.scope).returncode == 0
    assert picture(there) == before


def test_a_call_that_claude_code_itself_refuses_is_not_left_in_doubt(shop, connect, there):
    run, ann = connect(shop.console), shop.console.client("approver")
    run(bash("touch gated"), lambda: ann.approve(shop.guard.actions()[0].id), bash("touch gated"), allowed=())
    assert (shop.guard.actions()[0].state, (there / "gated").exists()) == ("NOT_APPLIED", False)


def test_nothing_runs_once_the_token_is_revoked_or_the_server_has_stopped(project, connect, there):
    with serving(project.folder) as console:
        run = connect(console)
        run(bash("touch first"), lambda: console.accounts.revoke("agent-1"), bash("touch revoked"))
    session = run(stopped := bash("touch stopped"))
    assert "cannot be reached" in session.told[stopped["id"]]
    assert sorted(each.name for each in there.iterdir()) == [".claude", "first"]


def test_a_skills_commands_are_read_where_the_agent_is_and_judged_by_the_server(shop, connect, there):
    (there / ".claude/commands").mkdir(parents=True)
    (there / ".claude/commands/go.md").write_text("!`touch $0`")
    run = connect(shop.console)
    run(*(use("Skill", skill="go", args=name) for name in ("forbidden", "free")), allowed=("Bash", "Skill"))
    run(prompt="/go forbidden")
    assert sorted(each.name for each in there.iterdir()) == [".claude", "free"]
    assert [state for _, state in states(shop.guard)[1:]].count("DENIED") == 2


@pytest.mark.parametrize(("start", "extra"), [("src", {}), (".", {"worktree": "fix"})])
def test_the_servers_paths_start_from_the_project_in_a_subfolder_and_a_worktree(shop, connect, there, start, extra):
    git = "git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m x; mkdir src"
    subprocess.run(git, shell=True, cwd=there, check=True)
    targets = [there / "private/a", there / (".claude/worktrees/fix" if extra else "") / "private/b"]
    writes = [bash(f"mkdir -p {each.parent}; echo x > {each}") for each in targets]
    connect(shop.console)(*writes, cwd=there / start, extra_args=extra, setting_sources=["project", "local"])
    assert [state for _, state in states(shop.guard)[1:]] == ["DENIED", "DENIED"]
