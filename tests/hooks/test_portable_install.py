"""Hooks that name no path of one machine: committed with a project, or given by an organisation."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tallystick.integrations.claude_code.setup import diagnosis, settings

from support.claude_code import ClaudeCode, bash
from support.hooks import tallystick

SHARED = ".claude/settings.json"


def failures(start):
    return " ".join(each.detail for each in diagnosis.examine_hooks(start) if each.status == "failed")


@pytest.fixture
def programs(tmp_path_factory, monkeypatch):
    """The one folder on the PATH that has `tallystick`."""
    programs = tmp_path_factory.mktemp("bin")
    (programs / "tallystick").symlink_to(Path(sys.executable).with_name("tallystick"))
    others = [each for each in os.get_exec_path() if not Path(each, "tallystick").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), *others]))
    return programs


@pytest.fixture
def clone(folder, programs, tmp_path_factory, monkeypatch):
    """A teammate's, who has run no install."""
    subprocess.run(["git", "init", "-q"], check=True)
    assert tallystick("install", "claude-code", "--portable").returncode == 0
    clone = tmp_path_factory.mktemp("teammate").resolve() / "案件 (a)"
    commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm x"
    subprocess.run(f"{commit} && git clone -q . '{clone}'", shell=True, check=True)
    shutil.rmtree(settings.config_folder())
    monkeypatch.chdir(clone)
    return clone


def run(api, start, *turns, **given):
    claude = ClaudeCode(start, api)
    sources = ["user", "project", "local"]
    return claude.run(claude.options(setting_sources=sources, allowed_tools=["Bash"], **given), *turns)


def test_committed_hooks_guard_a_clone_with_its_own_ledger(api, folder, clone):
    committed = (clone / SHARED).read_text()
    assert [path for path in (folder, sys.prefix, os.environ["HOME"]) if str(path) in committed] == []
    run(api, clone, bash("touch forbidden"), bash("touch free"))
    assert [(clone / name).exists() for name in ("forbidden", "free", ".tallystick/ledger.db")] == [False, True, True]


@pytest.mark.parametrize(("lacking", "told"), [("program", "not on the PATH"), ("policy", "no tallystick.yaml")])
def test_committed_hooks_deny_every_call_without_tallystick_or_the_policy(api, clone, programs, lacking, told):
    (programs / "tallystick" if lacking == "program" else clone / "tallystick.yaml").unlink()
    session = run(api, clone, call := bash("touch free"))
    assert not (clone / "free").exists()
    assert told in session.told[call["id"]]
    assert told in failures(clone)


def test_a_teammates_install_reaches_subfolders_and_leaves_the_committed_hooks_as_they_are(api, clone):
    committed = (clone / SHARED).read_text()
    assert "in a subfolder" in failures(clone)
    assert tallystick("install", "claude-code").returncode == 0
    assert (clone / SHARED).read_text() == committed
    (below := clone / "src").mkdir()
    run(api, below, bash("touch forbidden"), bash("touch free"))
    assert [(below / name).exists() for name in ("forbidden", "free")] == [False, True]
    checks = list(diagnosis.examine_hooks(below))
    assert [each.check for each in checks if each.status == "ok"] == ["enabled", "reach", "hooks", "denies"]


def test_an_install_in_a_subproject_leaves_the_repositorys_portable_hooks(folder, clone, monkeypatch):
    (below := folder / "service").mkdir()
    monkeypatch.chdir(below)
    for options in ([], ["--remove"]):
        assert tallystick("install", "claude-code", *options).returncode == 0
    assert (folder / ".claude/settings.local.json").read_text() == (folder / SHARED).read_text()


def test_managed_hooks_guard_a_project_that_has_none_and_doctor_knows_them(api, folder, programs, monkeypatch):
    given = tallystick("install", "claude-code", "--managed").stdout.decode()
    assert not (folder / ".claude").exists()
    assert "/" not in json.loads(given)["hooks"]["PreToolUse"][0]["hooks"][0]["command"].replace("/dev/null", "")
    (programs / "managed-settings.d").mkdir()
    (file := programs / "managed-settings.d/tallystick.json").write_text(given)
    # The real managed folder is the machine's, so the CLI gets the same file through --settings.
    run(api, folder, bash("touch forbidden"), bash("touch free"), settings=str(file))
    assert [(folder / name).exists() for name in ("forbidden", "free")] == [False, True]
    monkeypatch.setattr(settings, "MANAGED", (programs,))
    checks = list(diagnosis.examine_hooks(folder))
    assert [each.check for each in checks if each.status == "ok"] == ["enabled", "reach", "hooks", "denies"]
