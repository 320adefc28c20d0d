"""Undoing what a command did to the project's files."""

import json
import os
import random
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from tallystick import Guard
from tallystick.guard.snapshots import disk, scanning, upkeep
from tallystick.guard.snapshots.recorder import Recorder, store_of
from tallystick.guard.snapshots.views import changes_of
from tallystick.integrations.claude_code import files
from tallystick.integrations.claude_code.events import read_event
from tallystick.integrations.claude_code.undo.watching import why_unsaved_elsewhere
from tallystick.system import nodes

from support.claude_code import bash, use
from support.hooks import tallystick
from support.residents import signal_residents
from support.sessions import WRECK, InProcessHook, fill, picture
from support.terminal import Terminal

NOT_AS_ROOT = pytest.mark.skipif(os.geteuid() == 0, reason="root can read and write anything")


@pytest.fixture
def session(guard, folder):
    fill(folder)
    return InProcessHook(guard, folder)


def listed(guard, action):
    found = changes_of(guard.registry, guard.registry.actions.find(action.id, None))
    return {each.path: (each.change, each.undo) for each in found.files}


def configure(folder, text):
    with (folder / "tallystick.yaml").open("a") as file:
        file.write(text + "\n")


def git(folder, words):
    subprocess.run(f"git -c user.name=a -c user.email=a@example.com {words}", shell=True, cwd=folder, check=True)


def test_a_script_wrecks_the_project_and_one_command_restores_it(claude, guard, folder):
    fill(folder)
    (folder / "tidy.sh").write_text(WRECK + "rm tallystick.yaml\nexit 1\n")
    assert tallystick("install", "claude-code").returncode == 0
    before = picture(folder)
    options = claude.options(setting_sources=["project", "local"], allowed_tools=["Bash"])
    done = claude.run(options, bash("ls"), bash("sh tidy.sh"))
    assert not (folder / "src").exists()
    (action,) = json.loads(tallystick("actions", "list", "--attention", "--json").stdout)
    shown = tallystick("actions", "show", action["id"]).stdout.decode()
    assert "deleted       資料/議事録.txt" in shown
    assert "tallystick.yaml, which is the policy" in shown
    undone = tallystick("actions", "undo", "--scope", done.result.session_id)
    assert undone.returncode == 0, undone
    assert picture(folder) == before
    assert guard.actions(needing_attention=True) == []


def test_in_a_terminal_a_wreck_is_restored_though_the_resident_dies_around_it(claude, guard, folder):
    fill(folder)
    (folder / "tidy.sh").write_text(WRECK)
    assert tallystick("install", "claude-code").returncode == 0
    before = picture(folder)
    kills = []

    def kill():
        kills.append(signal_residents())

    claude.script(bash("ls"), kill, bash("touch forbidden"), kill, bash("sh tidy.sh"), kill)
    with Terminal(claude, "--permission-mode", "default", "--allowedTools", "Bash") as terminal:
        terminal.say("Go.")
        terminal.wait_for("Done.")
    assert min(kills) >= 1
    assert [(folder / name).exists() for name in ("src", "forbidden")] == [False, False]
    assert tallystick("actions", "undo", guard.actions()[0].id).returncode == 0
    assert picture(folder) == before


@pytest.mark.both_stores
def test_what_a_script_changed_is_listed_restored_and_read_back(session, guard, folder):
    before = picture(folder)
    action = session.script(WRECK)
    assert listed(guard, action).items() >= {
        ("src/app.py", ("deleted", "restore")),
        (".env", ("modified", "restore")),
        ("run.sh", ("mode_changed", "restore")),
        ("junk/deep/file", ("created", "restore")),
    }
    wrecked = picture(folder)
    report = guard.undo(action.id)
    assert (report.complete, guard.action(action.id).state, picture(folder)) == (True, "COMPENSATED", before)
    (undo,) = guard.actions(tool="Bash.undo")
    assert undo.state == "VERIFIED"

    assert guard.undo(undo.id).complete
    assert picture(folder) == wrecked
    assert guard.undo(action.id).complete
    assert picture(folder) == before


def test_later_work_is_left_and_the_rest_restored_until_a_person_overrides(session, guard, folder):
    before = picture(folder)
    action = session.script("rm -r src; echo broken > .env; mkdir new; touch new/a")
    (folder / ".env").write_text("a person's")
    (folder / "new/mine").write_text("a person's")
    report = guard.undo(action.id)
    assert ".env (changed again since)" in report.reasons[action.id]
    assert (report.complete, guard.action(action.id).state) == (False, "EXECUTED")
    assert [(folder / name).read_text() for name in (".env", "new/mine")] == ["a person's"] * 2
    assert [(folder / name).exists() for name in ("src/app.py", "new/a")] == [True, False]

    shutil.rmtree(folder / "new")
    assert guard.undo(action.id, override=True, note="That was me").complete
    assert picture(folder) == before
    guard.undo(guard.actions(tool="Bash.undo")[0].id)
    assert (folder / ".env").read_text() == "a person's"


def test_nothing_is_restored_through_a_link_in_a_folders_place(session, guard, folder, tmp_path_factory):
    action = session.script("rm src/app.py")
    shutil.rmtree(folder / "src")
    (folder / "src").symlink_to(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    assert not guard.undo(action.id, override=True, note="Anyway").complete
    assert list(elsewhere.iterdir()) == []


def test_edits_and_commands_of_a_session_are_undone_together(session, guard, folder):
    before = picture(folder)
    original = (folder / ".env").read_text()
    session.write(folder / ".env", "edited")
    session.script(f"printf '{original}' > .env; mv src lib")
    session.run("cat .env")
    session.write(folder / "lib/app.py", "edited")
    report = guard.undo(scope="s1")
    assert (report.complete, report.session.files_not_restored, picture(folder)) == (True, [], before)


def test_a_change_that_keeps_size_and_time_is_seen(session, guard, folder, monkeypatch):
    """As on a file system whose clock has not ticked between two writes."""
    monkeypatch.setattr(nodes, "_stamp_of", lambda found: (10**9, 10**9, found.st_size, found.st_ino))
    monkeypatch.setattr(disk, "now", lambda: 10**9)
    (folder / "a").write_text("one")
    action = session.script("printf two > a")
    assert guard.undo(action.id).complete
    assert (folder / "a").read_text() == "one"


def test_a_settled_file_is_not_read_again_and_its_change_is_still_seen(session, guard, folder, monkeypatch):
    monkeypatch.setattr(disk, "is_settled", lambda *_: True)
    session.run("touch first")
    read = []
    monkeypatch.setattr(nodes, "read", lambda path, most, real=nodes.read: read.append(path) or real(path, most))
    scanning._loaded.clear()  # As in another process.
    action = session.run("sh -c 'echo more >> src/app.py'")
    assert (list(listed(guard, action)), set(read)) == (["src/app.py"], {bytes(folder / "src/app.py")})


def test_what_others_did_while_a_command_ran_is_not_undone_with_it(session, guard, folder):
    slow = session.start(session.script_call("rm .env"))
    session.write(folder / "by-edit", "edit", agent_id="other")
    session.run("echo x > by-command", agent_id="other")
    action = session.end(slow)
    assert guard.undo(action.id).complete
    assert [(folder / name).exists() for name in (".env", "by-edit", "by-command")] == [True] * 3

    call = session.start(bash("rm run.sh"))
    (folder / ".env").write_text("a person's")
    assert guard.undo(session.end(call).id).complete
    assert ((folder / "run.sh").exists(), (folder / ".env").read_text()) == (True, "a person's")


def test_what_a_person_did_before_the_command_started_is_not_undone(session, guard, folder, monkeypatch):
    call = session.start(session.script_call("rm src/app.py"))
    (folder / ".env").write_text("a person's")
    edited_at = (folder / ".env").stat().st_ctime_ns
    while (folder / "src").stat().st_ctime_ns <= edited_at + 1:
        os.utime(folder / "src")
    monkeypatch.setattr(disk, "now", lambda: edited_at + 1 + 3 * 10**9)
    assert guard.undo(session.end(call, duration_ms=0).id).complete
    assert ((folder / "src/app.py").exists(), (folder / ".env").read_text()) == (True, "a person's")


def test_changes_of_two_scripts_at_once_are_undone_only_together(session, guard, folder):
    before = picture(folder)
    calls = [session.start(session.script_call(f"echo x > {name}")) for name in "ab"]
    for call in calls:
        session.perform(call)
    for action in [session.report(call) for call in calls]:
        assert not guard.undo(action.id).complete
    assert [(folder / name).exists() for name in "ab"] == [True, True]
    assert (guard.undo(scope="s1").complete, picture(folder)) == (True, before)


@pytest.mark.parametrize("ending", ["PostToolBatch", "UserPromptSubmit"])
def test_a_command_whose_end_was_not_reported_loses_no_later_work(session, guard, folder, ending):
    call = session.start(session.script_call("rm -r src; echo broken > .env"))
    session.perform(call)
    session.send(ending, tool_calls=[{"tool_use_id": call["id"]}])
    report = guard.undo(scope="s1")
    assert (folder / "src/app.py").exists()
    assert report.complete == ((folder / ".env").read_text() != "broken\n") == (ending == "PostToolBatch")


def test_what_a_background_command_destroys_later_is_restored(session, guard, folder):
    call = session.start(use("Bash", command="sh watch.sh", run_in_background=True))
    action = session.report(call)
    shutil.rmtree(folder / "src")
    (folder / ".env").write_text("a person's")
    session.run("rm run.sh")
    assert not guard.undo(action.id).complete
    assert [(folder / name).exists() for name in ("src/app.py", "run.sh")] == [True, False]
    assert (folder / ".env").read_text() == "a person's"


def test_what_is_rebuilt_is_saved_only_where_it_is_tracked_or_named(session, guard, folder):
    for name in ("node_modules/p/index.js", "dist/out.js", "build/script.py", "data/app.db"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(name)
    (folder / ".gitignore").write_text("node_modules\ndist\nbuild\ndata\n")
    git(folder, "init -q && git add -f build")
    action = session.script("rm -r data build; echo > dist/out.js; touch node_modules/new")
    assert sorted(listed(guard, action)) == ["build", "build/script.py", "data", "data/app.db"]
    action = session.run("rm -r dist node_modules/p/index.js")
    assert guard.undo(action.id).complete
    assert [(folder / name).exists() for name in ("dist/out.js", "node_modules/p/index.js")] == [True, True]
    assert session.before(bash("rm -rf node_modules")) == {}

    (folder / ".gitignore").write_text("node_modules\ntallystick.yaml\n")
    action = session.run("git clean -fdq")
    assert listed(guard, action)["dist/out.js"] == ("deleted", "restore")


def test_a_command_that_would_destroy_what_could_not_be_saved_asks(session, guard, folder):
    configure(folder, "snapshots: {max_file_mb: 1}")
    (folder / "src/big.bin").write_bytes(bytes(2**20 + 1))
    (folder / "lib/clone/.git").mkdir(parents=True)
    (folder / ".gitignore").write_text("*.bin\nout\n")
    (folder / "out").mkdir()
    (folder / "out/weights").write_bytes(bytes(2**20 + 1))
    git(folder, "init -q && git add .")
    git(folder, "commit -qm first")
    held = (
        "rm -rf src",
        "rm src/*.bin",
        "echo > src/big.bin",
        "cp .env src/big.bin",
        "git clean -fdx src",
        "rm -r lib",
    )
    for command in (*held, "rm -r out"):
        assert "could not be saved" in str(session.before(bash(command))), command
    for command in ("rm src/app.py", "echo >> src/big.bin", "git clean -fd src", "git restore src", "sh run.sh"):
        assert session.before(bash(command)) == {}, command
    assert "could not be saved" in str(session.before(use("Write", file_path="src/big.bin", content="")))


def test_a_build_folder_is_saved_however_a_command_reaches_it(session, guard, folder):
    (folder / "trial/out").mkdir(parents=True)
    (folder / "trial/out/results.csv").write_text("a week's")
    (folder / ".gitignore").write_text("out\n")
    git(folder, "init -q")
    before = picture(folder)
    for command in ("rm -r trial", "rm trial/out/*.csv", "find . -name '*.csv' -delete", "git clean -fdxq trial"):
        shutil.rmtree(folder / "trial")
        (folder / "trial/out").mkdir(parents=True)
        (folder / "trial/out/results.csv").write_text("a week's")
        action = session.run(command)
        assert not (folder / "trial/out/results.csv").exists()
        report = guard.undo(action.id)
        assert (report.complete, picture(folder)) == (True, before), (command, report.reasons)


def test_discarding_work_in_a_repository_or_worktree_that_was_not_saved_asks(session, folder):
    git(folder, "init -q && git add .")
    git(folder, "commit -qm first")
    for name in ("one", "two"):
        git(folder, f"worktree add -q .claude/worktrees/{name}")
    git(folder, "init -q lib/clone")
    (folder / ".git/info/exclude").write_text(".claude\n")
    one = str(folder / ".claude/worktrees/one")
    for command in (
        "git -C .claude/worktrees/two reset --hard",
        "git clean -ffd lib",
        "cd .claude/worktrees/two && git clean -fd",
    ):
        assert "could not be saved" in str(session.before(bash(command))), command
    assert "could not be saved" in str(session.before(bash("rm -r ../two/src"), cwd=one))
    for command in ("git reset --hard", "git clean -fd lib"):
        assert session.before(bash(command)) == {}, command
    for command in ("git reset --hard", "rm -r src"):
        assert session.before(bash(command), cwd=one) == {}, command


def test_a_script_that_removes_the_repository_is_told_and_needs_attention(session, guard, folder):
    git(folder, "init -q")
    action = session.script("rm -rf .git")
    assert (action.state, ".git" in str(session.told)) == ("MISMATCH", True)


def test_an_undo_never_removes_a_file_of_which_there_is_no_copy(session, guard, folder):
    configure(folder, "snapshots: {max_file_mb: 1}")
    (folder / "big.bin").write_bytes(bytes(2**20 + 1))
    action = session.run("mv big.bin moved.bin")
    assert not guard.undo(action.id, override=True, note="Anyway").complete
    assert (folder / "moved.bin").exists()


def test_a_full_or_damaged_store_lets_nothing_be_destroyed_unasked(session, guard, folder):
    configure(folder, "snapshots: {max_mb: 1}")
    for name in "abc":
        (folder / f"src/{name}").write_bytes(random.Random(name).randbytes(400_000))
    assert "snapshots.max_mb" in str(session.before(bash("rm -r src")))
    path = store_of(guard.registry).path
    assert path.stat().st_size < 2**20
    for each in path.parent.glob(f"{path.name}*"):
        each.rename(folder / each.name)
    path.write_bytes(b"not a database" * 100)
    assert "could not be saved" in str(session.before(bash("sh run.sh")))
    assert session.before(bash("ls")) == {}


@NOT_AS_ROOT
def test_a_script_that_takes_away_permissions_is_undone(session, guard, folder):
    session.run("touch first")
    before = picture(folder)
    action = session.script("rm src/app.py; chmod 500 src; chmod 0 資料")
    assert (guard.undo(action.id).complete, picture(folder)) == (True, before)


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("echo x > private/key", "private/key, which the rule policy[4] secrets forbids"),
        ("echo x > gated.txt", "gated.txt without the approval"),
        ("echo 'policy: []' > tallystick.yaml", "which is the policy"),
        ("echo '[' > tallystick.yaml", "which is the policy"),
        ("mkdir -p .claude; echo {} > .claude/settings.json", "hook or MCP settings"),
    ],
)
def test_a_forbidden_change_from_inside_a_script_is_told_and_needs_attention(session, guard, folder, script, told):
    (folder / "private").mkdir()
    configure(folder, "  - {name: secrets, path: private/**, then: deny}")
    session.script("echo fine > a")
    assert (session.told, guard.registry.actions.refresh(None)) == ({}, [])
    call = session.start(session.script_call(script))
    session.perform(call)
    answer = session.send("PostToolUse", call, tool_response={})
    assert told in answer["hookSpecificOutput"]["additionalContext"]
    assert [each.state for each in guard.registry.actions.refresh(None)] == ["MISMATCH"]


def test_an_undo_is_decided_by_the_policy(session, guard, folder):
    configure(folder, "  - {tool: Bash.undo, then: ask}")
    action = session.run("rm .env")
    assert (guard.undo(action.id).complete, (folder / ".env").exists()) == (False, False)
    guard.approve(guard.actions(state="PENDING")[0].id, by="ann")
    assert (guard.undo(action.id).complete, (folder / ".env").exists()) == (True, True)


def size_of(folder):
    return sum(each.stat().st_size for each in (folder / ".tallystick").iterdir())


def test_copies_are_encrypted_and_a_one_word_edit_adds_under_a_third_of_the_file(session, guard, folder):
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnop", k=chance.randint(3, 9))) for _ in range(3000)]
    text = "\n".join(" ".join(chance.choices(words, k=12)) for _ in range(25_000)) + "\nfirst second"
    (path := folder / "large.txt").write_text(text)
    session.write(folder / "small.txt", "warm")
    sizes = [size_of(folder)]
    for old, new in (("first", "1st"), (text[:30], "2nd")):
        call = session.start(use("Edit", file_path=str(path), old_string=old, new_string=new))
        path.write_text(path.read_text().replace(old, new, 1))
        session.report(call)
        sizes.append(size_of(folder))
    assert sizes[1] - sizes[0] < len(text) / 3
    assert sizes[2] - sizes[1] < len(text) / 6
    (folder / "noise").write_bytes(noise := chance.randbytes(4000))
    session.run("rm noise")
    stored = b"".join(each.read_bytes() for each in (folder / ".tallystick").glob("*.snapshots*"))
    assert noise[:32] not in stored
    assert b"large.txt" not in stored
    assert (guard.undo(scope="s1").complete, path.read_text()) == (True, text)


def has_copy(guard, data):
    with store_of(guard.registry).opened() as store:
        return store.has(store.id_of(data))


@pytest.mark.both_stores
def test_erasure_and_expiry_reach_the_copies(session, guard, folder, monkeypatch):
    from tallystick.cli import build_app

    for name in "ab":
        (folder / name).write_text(f"secret {name}")
    erased, expired = session.run("rm a"), session.run("rm b")
    CliRunner().invoke(build_app("ledger"), ["ledger", "erase", erased.id], catch_exceptions=False)
    assert [has_copy(guard, b"secret a"), has_copy(guard, b"secret b")] == [False, True]
    monkeypatch.setattr(upkeep, "_lifetime", lambda _: 0)
    session.run("touch c")
    assert not has_copy(guard, b"secret b")
    assert listed(guard, expired) == {"b": ("deleted", "no_copy")}
    assert [each.id for each in guard.undo(expired.id).no_undo] == [expired.id]


def test_an_edit_that_format_1_stored_is_still_undone(session, guard, folder, monkeypatch):
    def back_up_as_format_1_did(store, action, back_up=files._back_up):
        backup = back_up(store, action)
        del backup["copy"]
        return backup | {"content": (folder / ".env").read_bytes()}

    with monkeypatch.context() as patch:
        patch.setattr(files, "_back_up", back_up_as_format_1_did)
        action = session.write(folder / ".env", "edited")
    for each in (folder / ".tallystick").glob("*.snapshots*"):
        each.unlink()
    assert (guard.undo(action.id).complete, (folder / ".env").read_text()) == (True, "KEY=1")


def test_claude_codes_own_files_are_not_undone_with_a_command_in_the_home_folder(guard, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    (folder / ".claude").mkdir()
    (folder / ".local/state").mkdir(parents=True)
    session = InProcessHook(guard, folder)
    call = session.start(session.script_call("touch a"))
    (folder / ".claude/transcript.jsonl").write_text("{}")
    assert list(listed(guard, session.end(call))) == ["a"]


def test_whether_a_command_could_be_undone_is_told_without_running_it(session, guard, folder):
    (folder / "clone/.git").mkdir(parents=True)
    answers = {"rm -r src": True, "cat .env": True, "rm ../other": False, "rm -r clone": False, "rm -r $X": False}
    recorder = Recorder(guard.registry)
    assert {each: recorder.can_undo("Bash", {"command": each}, str(folder)) for each in answers} == answers


def test_a_server_asks_about_destruction_when_the_hook_saves_nothing(hook):
    def why(command, **more):
        return why_unsaved_elsewhere(read_event(hook.event("PreToolUse", bash(command), cwd="/app", **more)), "/app")

    assert "saves no copies" in str(why("rm -r src"))
    assert [why("npm test"), why("rm /tmp/a"), why("rm -r src", unsaved={})] == [None] * 3


def test_any_run_of_random_changes_is_undone_whole(folder):
    chance = random.Random(7)
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/名", "b/$(printf '\\377')"]
    steps = ["mkdir -p {0}", "rm -rf {0}", "echo {2} > {0}", "mv {0} {1}", "ln -s {1} {0}", "chmod 750 {0}"]
    with Guard() as guard:
        session = InProcessHook(guard, folder)
        pictures = []
        for _ in range(25):
            lines = [chance.choice(steps).format(*chance.sample(names, 2), chance.random()) for _ in range(6)]
            pictures.append((picture(folder), session.script("\n".join(lines))))
        for before, action in reversed(pictures):
            guard.undo(action.id)
            assert picture(folder) == before
