"""A policy that is being saved, or whose save failed, never lets a denied tool run."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tallystick import Denied, Guard, InputError
from tallystick.config import find_project, saves
from tallystick.system.files import when_free

from support.claude_code import use
from support.hooks import Hook, decision
from support.systems import NEEDS_GIT, NEEDS_LINKS, not_on_windows

FLOW = """\
# 給与は読ませない
policy:
  - {tool: '*', then: allow}
  - {shell: "git push*", then: deny}
  - {tool: salaries, then: deny}
"""
BLOCK = """\
duplicate_window: 10m
policy:
  - tool: wipe
    then: deny
  - tool: '*'
    then: allow
    when: principal != 'bob'

  # The last word.
  - tool: drop
    then: deny
  - tool: salaries
    then: deny
"""
WITHOUT_LAST = FLOW.rpartition("  - ")[0]


def salaries_of(guard):
    @guard.tool(effect="read")
    def salaries() -> str:
        return "ran"

    return salaries


def outcome(tool=None):
    """Of a running guard's tool, or with none, of a guard that starts now."""
    try:
        if tool:
            return tool()
        with Guard() as guard:
            return salaries_of(guard)()
    except Denied:
        return "denied"
    except InputError as error:
        return str(error)


@pytest.fixture
def file(project):
    return project.write("tallystick.yaml", FLOW)


@pytest.fixture
def running(file):
    with Guard() as guard:
        yield salaries_of(guard)


@pytest.fixture
def no_waiting(monkeypatch):
    for name in ("QUIET_SECONDS", "PAUSE_SECONDS", "_WRITERS_SECONDS"):
        monkeypatch.setattr(saves, name, -1)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(saves, "PAUSE_SECONDS", 30)
    monkeypatch.setattr(saves, "SAVE_SECONDS", 30)


@pytest.mark.medium
@pytest.mark.parametrize("written", [FLOW, BLOCK, BLOCK.replace("\n", "\r\n")], ids=["flow", "block", "crlf"])
def test_a_policy_cut_at_any_byte_never_lets_a_denied_tool_run(running, file, no_waiting, written):
    whole, chance = (written + "# end").encode(), random.Random(15)
    file.write_bytes(whole)
    assert outcome(running) == "denied"
    for length in chance.sample(range(len(whole)), len(whole)):
        file.write_bytes(whole[:length] + b"\0" * chance.choice([0, 0, 0, len(whole) - length]))
        assert outcome(running) != "ran", length
        if chance.random() < 0.2:
            assert outcome() != "ran", length
        file.write_bytes(whole)
        assert outcome(running) == "denied"


def inside_a_line(text):
    return [at for at in range(1, len(text)) if "\n" not in text[at - 1 : at + 1]]


@pytest.mark.medium
@pytest.mark.parametrize("written", [FLOW, BLOCK], ids=["flow", "block"])
def test_with_no_mark_a_policy_cut_inside_a_line_is_refused(running, file, no_waiting, written):
    file.write_text(written)
    assert outcome(running) == "denied"
    for length in inside_a_line(written):
        file.write_text(written[:length])
        assert outcome(running) != "ran", length


def test_a_full_disk_that_cuts_between_two_rules_is_no_edit(running, file, no_waiting):
    remark = "#" * (4095 - len(WITHOUT_LAST.encode())) + "\n"
    file.write_text(remark + FLOW)
    assert outcome(running) == "denied"
    os.truncate(file, 4096)
    assert "lost its end" in outcome(running)


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(3))
def test_any_edit_of_a_policy_that_marks_its_end_is_refused_when_cut(running, file, no_waiting, seed):
    file.write_text(FLOW + "# end\n")
    assert outcome(running) == "denied"
    lines = FLOW.splitlines(keepends=True)
    lines.insert(random.Random(seed).randrange(2, 5), f"  - {{tool: new{seed}, then: ask}}\n")
    whole = "".join([*lines, "# end\n"]).encode()
    for length in range(len(whole) + 1):
        file.write_bytes(whole[:length])
        assert outcome(running) != "ran", length
    assert outcome(running) == "denied"


@pytest.mark.medium
def test_a_policy_that_was_edited_at_the_top_and_cut_further_down_is_refused(running, file, no_waiting):
    file.write_text(BLOCK)
    assert outcome(running) == "denied"
    edited = BLOCK.replace("10m", "15m")
    for length in inside_a_line(edited)[edited.index("policy") :]:
        file.write_text(edited[:length])
        assert outcome(running) != "ran", edited[:length]


@pytest.mark.parametrize("text", ["", "\n \n", "# policy\n", "---\n", "\ufeff", "\0" * 64])
def test_an_empty_policy_stops_a_guard_that_has_never_seen_another(project, no_waiting, text):
    project.write("tallystick.yaml", text.encode())
    assert "tallystick.yaml" in outcome()
    project.write("tallystick.yaml", "policy: []")
    assert outcome() == "ran"


def test_an_empty_file_still_serves_the_release_gate(project):
    project.write("tallystick.yaml", "")
    project.suite([{"id": f"c{n}", "answer": "a"} for n in range(3)], ["a"] * 3, gate={"overall": {"max_failures": 0}})
    assert project.run().verdict == "PASS"


@pytest.mark.medium
@pytest.mark.parametrize("edited", [WITHOUT_LAST, WITHOUT_LAST.rstrip(), WITHOUT_LAST + "# end\n"])
def test_the_last_rule_is_removed_like_any_other(running, file, edited):
    file.write_text(edited)
    assert [outcome(running), outcome()] == ["ran", "ran"]


@not_on_windows("no other program can open such a temporary file there")
def test_a_policy_in_a_temporary_file_is_used_while_that_is_open(project):
    with tempfile.NamedTemporaryFile("w", dir=project.folder, suffix=".yaml") as temporary:
        print(FLOW, file=temporary, flush=True)
        with Guard(temporary.name) as guard:
            assert outcome(salaries_of(guard)) == "denied"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FLOW + "  - {tool: more, then: allow}\n", FLOW),
        (FLOW + "# A remark\n", FLOW),
        (FLOW + "# end\n", FLOW + "# end\n  - {tool: more, then: deny}\n"),
        (FLOW, FLOW.replace('  - {shell: "git push*", then: deny}\n', "")),
        (FLOW + "retention: 30d\n", "retention: 30d\n" + FLOW),
        (FLOW + "retention: 30d\n", FLOW + "retention: 3d\n"),
    ],
)
def test_other_edits_need_no_mark(running, file, no_waiting, before, after):
    for text in (before, after):
        file.write_text(text)
        assert outcome(running) == "denied"


@pytest.mark.medium
def test_calls_wait_out_ordinary_saves(running, file, patient):
    def save():
        # On Windows a step is refused at the instant when the guard has the file open.
        when_free(lambda: file.write_text(WITHOUT_LAST))
        time.sleep(0.2)
        when_free(lambda: file.rename(file.with_suffix(".bak")))
        time.sleep(0.2)
        when_free(lambda: shutil.copyfile(os.devnull, file))
        time.sleep(0.2)
        when_free(lambda: file.write_text(FLOW))

    saver = threading.Thread(target=save)
    saver.start()
    found = {outcome(running)}
    while saver.is_alive():
        found |= {outcome(running), outcome()}
    assert found == {"denied"}


@pytest.mark.medium
@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not show who has a file open")
def test_a_first_policy_is_not_used_while_its_writer_has_it_open(project):
    with (project.folder / "tallystick.yaml").open("w") as writer:
        print(WITHOUT_LAST, end="", file=writer, flush=True)
        assert "still writing" in outcome()
        writer.write(FLOW.removeprefix(WITHOUT_LAST))
    assert outcome() == "denied"


def test_no_other_policy_takes_the_place_of_a_missing_one(project, monkeypatch, no_waiting):
    project.write("tallystick.yaml", "policy: []")
    inner = project.write("app/tallystick.yaml", FLOW)
    monkeypatch.chdir(inner.parent)
    assert outcome() == "denied"
    inner.unlink()
    told = outcome()
    assert "Restore the file" in told
    Path(told.rpartition("delete ")[2].rstrip(".")).unlink()
    assert outcome() == "ran"


def test_a_policy_that_appears_is_taken_up(project):
    with Guard() as guard:
        salaries = salaries_of(guard)
        project.write("tallystick.yaml", FLOW)
        assert outcome(salaries) == "denied"


@not_on_windows("a link to a folder cannot be replaced in one step there")
def test_a_config_map_is_swapped_with_no_mark(project):
    def publish(name, text):
        project.write(f"{name}/tallystick.yaml", text)
        (project.folder / "..next").symlink_to(name)
        (project.folder / "..next").replace(project.folder / "..data")

    publish("..1", FLOW)
    (project.folder / "tallystick.yaml").symlink_to("..data/tallystick.yaml")
    with Guard() as guard:
        salaries = salaries_of(guard)
        assert outcome(salaries) == "denied"
        publish("..2", WITHOUT_LAST)
        assert outcome(salaries) == "ran"


@pytest.mark.medium
def test_the_organisations_file_is_followed_and_never_used_in_part(project, monkeypatch, no_waiting):
    outer = project.write("tallystick.yaml", "organisation:\n  max_retries: 1\n")
    monkeypatch.chdir(project.write("app/tallystick.yaml", "policy: []").parent)
    with Guard() as guard:
        salaries = salaries_of(guard)
        assert outcome(salaries) == "ran"
        whole = "organisation:\n  max_retries: 1\n  surfaces: [mcp_proxy]\n# end"
        outer.write_text(whole)
        assert outcome(salaries) == "denied"
        for length in range(len(whole)):
            outer.write_text(whole[:length])
            assert "ran" not in (outcome(salaries), outcome()), length
        outer.unlink()
        assert "Restore the file" in outcome(salaries)
        assert "Restore the file" in outcome()


@NEEDS_LINKS
def test_a_linked_policy_is_under_the_organisation_of_the_links_place(project):
    project.write("company/tallystick.yaml", "organisation: {surfaces: [mcp_proxy]}")
    link = project.folder / "company" / "app" / "tallystick.yaml"
    link.parent.mkdir()
    link.symlink_to(project.write("shared/policy.yaml", "policy: []"))
    assert find_project(link.parent).organisation[0].surfaces == ["mcp_proxy"]


@pytest.mark.medium
def test_the_hook_denies_under_a_cut_empty_or_missing_policy(project, file):
    hook = Hook(project.folder)
    assert [hook.before(use("Bash", command="ls")) for _ in range(2)] == [None, None]
    for damage in (lambda: file.write_text(FLOW.partition("- {shell")[0]), lambda: file.write_text(""), file.unlink):
        damage()
        done = hook.send("PreToolUse", use("Bash", command="git push"))
        assert (done.returncode, decision(done)) == (2, "deny")


@pytest.mark.parametrize("settings", ["ledger: data/ledger.db", "policy: []"])
@NEEDS_GIT
def test_what_is_remembered_stays_out_of_git(project, settings):
    project.write("tallystick.yaml", settings)
    assert outcome() == "ran"
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.run(["git", "status", "--porcelain"], capture_output=True, text=True, check=True).stdout
    assert listed == "?? tallystick.yaml\n"


@pytest.mark.medium
def test_the_hook_takes_no_outer_policy_for_a_missing_one(project):
    project.write("tallystick.yaml", "policy: []")
    inner = project.write("app/tallystick.yaml", FLOW)
    hook = Hook(inner.parent)
    assert hook.before(use("Bash", command="git push")) == "deny"
    inner.unlink()
    assert hook.before(use("Bash", command="git push")) == "deny"
