"""Wherever the real CLI is started in a project, the project's policy holds, and `doctor` says whether it does."""

import json
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tallystick import Guard
from tallystick.integrations.claude_code.setup import diagnosis, managed, settings
from tallystick.integrations.claude_code.setup.entries import HookEntry
from tallystick.integrations.claude_code.setup.install import Installation

from support.claude_code import ClaudeCode, bash, use
from support.hooks import states, tallystick

POLICY = """
policy:
  - {shell: touch forbidden, then: deny}
  - {shell: touch gated, then: ask}
  - {path: private/**, then: deny}
"""


def sh(command, cwd):
    subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True)


def commit(root):
    sh("git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm x", root)


def failures(start):
    return " ".join(each.detail for each in diagnosis.examine_hooks(start) if each.status == "failed")


def recorded(project):
    with Guard(project / "tallystick.yaml") as guard:
        return [state for _, state in states(guard)]


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("outer").resolve() / "案件 (a)"


@pytest.fixture
def install(monkeypatch):
    def install(project, *options):
        (project / "src").mkdir(parents=True, exist_ok=True)
        (project / "src" / "a.py").touch()
        (project / "tallystick.yaml").write_text(POLICY)
        monkeypatch.chdir(project)
        done = tallystick("install", "claude-code", *options)
        assert done.returncode == 0, done

    return install


@pytest.fixture
def run(api):
    def run(start, *turns, **given):
        claude = ClaudeCode(start, api)
        sources = ["user", "project", "local"]
        return claude.run(claude.options(setting_sources=sources, allowed_tools=["Bash", "Write"], **given), *turns)

    return run


@pytest.mark.parametrize(
    ("prepare", "start"),
    [
        (None, "src"),
        ("true", "."),
        ("true", "src"),
        ("git init -q src", "src"),
        ("git worktree add inside", "inside"),
        ("git worktree add ../beside", "../beside/src"),
    ],
)
def test_a_denied_command_does_not_run_wherever_claude_code_is_started(root, install, run, prepare, start):
    root.mkdir()
    if prepare:
        sh("mkdir src && touch src/a.py", root)
        commit(root)
    install(root)
    sh(prepare or "true", root)
    start = (root / start).resolve()
    run(start, bash("touch forbidden"), bash("touch free"))
    assert [(start / name).exists() for name in ("forbidden", "free")] == [False, True]
    assert recorded(root) == ["DENIED", "EXECUTED"]
    assert failures(start) == ""


@pytest.mark.parametrize("below", [".", "services/shop"])
def test_rules_and_self_protection_hold_under_the_worktree_option(root, install, run, below):
    install(root / below)
    commit(root)
    install(root / below)
    tree = root / ".claude/worktrees/fix" / below
    session = run(
        root / below,
        bash("touch forbidden"),
        use("Write", file_path=str(tree / "private/plan.txt"), content="x"),
        use("Write", file_path=str(tree / "tallystick.yaml.bak"), content="x"),
        bash(f"echo > {below}/tallystick.yaml"),
        bash(f"echo > {below}/src/.claude/settings.json"),
        bash(f"rm '{root}/.claude/settings.local.json'"),
        gated := bash("touch gated"),
        extra_args={"worktree": "fix"},
    )
    assert recorded(root / below) == ["DENIED", "DENIED", "VERIFIED", "DENIED", "DENIED", "DENIED", "PENDING"]
    assert f"--ledger '{root / below}/.tallystick" in session.told[gated["id"]]
    assert not (tree / ".tallystick").exists()


def test_rules_follow_a_session_into_a_worktree_and_out_of_the_project(root, install, run):
    install(root)
    commit(root)
    isolated = use("Agent", description="Help", prompt="Help.", isolation="worktree", run_in_background=False)
    inside = [bash("echo > private/a"), bash("echo > tallystick.yaml")]
    run(root, isolated, *inside)
    run(root, use("EnterWorktree"), bash("touch forbidden"))
    run(root, bash("cd .."), bash(f"cat '{root.name}/private/a'"), add_dirs=[root.parent])
    assert recorded(root) == ["EXECUTED", "DENIED", "DENIED", *["EXECUTED", "DENIED"] * 2]


def test_another_project_is_left_alone_even_when_the_python_is_gone(root, install, run):
    install(root)
    user = settings.config_folder() / "settings.json"
    user.write_text(user.read_text().replace(sys.executable, "/gone/python"))
    (other := root.with_name(f"{root.name}2")).mkdir()
    run(other, bash("touch forbidden"))
    run(root / "src", bash("touch free"))
    assert [(other / "forbidden").exists(), (root / "src/free").exists()] == [True, False]
    assert "/gone/python, has been moved" in failures(root / "src")


def test_two_projects_of_one_repository_keep_their_own_hooks_and_ledgers(root, install, run):
    sh(f"git init -q '{root}'", root.parent)
    install(root / "a")
    install(root / "b")
    run(root / "a/src", bash("touch forbidden"))
    assert [recorded(root / "a"), recorded(root / "b")] == [["DENIED"], []]
    assert tallystick("install", "claude-code", "--remove").returncode == 0
    assert failures(root / "a/src") == ""
    assert str(root / "b") not in (settings.config_folder() / "settings.json").read_text()
    assert str(root / "b") not in (root / ".claude/settings.local.json").read_text()


def test_removing_the_hooks_leaves_nothing_in_the_repository_or_the_users_settings(root, install):
    sh(f"git init -q '{root}'", root.parent)
    excluded = (root / ".git/info/exclude").read_text()
    install(root / "a")
    assert tallystick("install", "claude-code", "--remove").returncode == 0
    assert [(root / ".claude").exists(), (settings.config_folder() / "settings.json").exists()] == [False, False]
    assert (root / ".git/info/exclude").read_text() == excluded


def test_removing_in_a_subfolder_leaves_the_projects_own_hooks(root):
    sh(f"git init -q '{root}'", root.parent)
    Installation(root, "project").add(HookEntry(root / "tallystick.yaml"))
    assert Installation(root / "src", "project").remove(root) == []


def test_a_copied_project_is_guarded_by_its_own_policy(root, install, run):
    install(root)
    copy = shutil.copytree(root, root.with_name("copy"))
    run(copy, use("Write", file_path=str(copy / "private/plan.txt"), content="x"))
    assert [recorded(root), recorded(copy)] == [[], ["DENIED"]]
    assert "in a subfolder is not guarded" in failures(copy)


def test_a_moved_repository_runs_nothing_until_the_hooks_are_installed_again(root, install, run):
    sh(f"git init -q '{root}'", root.parent)
    install(root)
    moved = root.rename(root.with_name("moved"))
    run(moved / "src", bash("touch free"))
    assert not (moved / "src/free").exists()
    install(moved)
    assert failures(moved / "src") == ""


def test_a_nested_policy_cannot_loosen_the_projects_and_doctor_says_that_it_is_not_in_force(root, install, run):
    install(root)
    (root / "src/tallystick.yaml").write_text("policy: [{tool: Bash, then: allow}]")
    run(root / "src", bash("touch forbidden"))
    assert recorded(root) == ["DENIED"]
    assert f"not {root}/src/tallystick.yaml" in failures(root / "src")


def test_hooks_in_the_projects_settings_alone_still_work_and_doctor_names_what_they_miss(root, install, run):
    install(root)
    (settings.config_folder() / "settings.json").unlink()
    commit(root)
    run(root, bash("touch forbidden"))
    assert recorded(root) == ["DENIED"]
    assert "in a subfolder or in a worktree is not guarded. Run `tallystick install" in failures(root)
    assert f"started here is not guarded: it does not read the hooks in {root}" in failures(root / "src")


@pytest.fixture
def organisation(root, install, monkeypatch):
    install(root)
    monkeypatch.setattr(settings, "MANAGED", (root.parent / "etc",))
    monkeypatch.setattr(managed, "PREFERENCES", root.parent / "preferences")
    monkeypatch.setenv("LOGNAME", "ann")

    def give(name, value):
        file = Path(root.parent, name.replace("~", str(settings.config_folder())))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(plistlib.dumps(value) if name.endswith(".plist") else json.dumps(value).encode())
        found = diagnosis.examine_hooks(root, run=False)
        return " ".join(each.detail for each in found if each.status == "failed")

    return give


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("etc/managed-settings.json", {"strictPluginOnlyCustomization": True}),
        ("etc/managed-settings.d/10-hooks.json", {"strictPluginOnlyCustomization": ["mcp", "hooks"]}),
        ("preferences/com.anthropic.claudecode.plist", {"allowManagedHooksOnly": True}),
        ("preferences/ann/com.anthropic.claudecode.plist", {"disableAllHooks": True}),
        ("~/remote-settings.json", {"allowManagedHooksOnly": True}),
        ("~/remote-settings.json", {"env": {"CLAUDE_CODE_SIMPLE": "1"}}),
    ],
)
def test_doctor_finds_managed_settings_that_silence_the_hooks(organisation, name, value):
    assert f"{Path(name).name} sets" in organisation(name, value)


def test_doctor_passes_managed_settings_that_leave_the_hooks_on(organisation, root):
    assert organisation("etc/managed-settings.json", {"strictPluginOnlyCustomization": ["skills"]}) == ""
    assert organisation("etc/managed-settings.d/10.json", {"allowManagedHooksOnly": True}) != ""
    hooks = json.loads((root / ".claude/settings.json").read_text())
    assert organisation("etc/managed-settings.d/20.json", hooks) == ""
    # A higher source hides the lower one, and its hooks with it.
    assert organisation("~/remote-settings.json", {"allowManagedHooksOnly": True}) != ""
    assert "not a property list" in organisation("preferences/com.anthropic.claudecode.plist", ["x"])
