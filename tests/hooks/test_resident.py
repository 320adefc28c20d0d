"""The resident process: it changes how long a hook takes, and never what the hook answers."""

import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest

import tallystick as package
from tallystick.integrations.claude_code.resident import server, unix
from tallystick.integrations.claude_code.resident.launch import python_command

from support.claude_code import bash, use
from support.hooks import decision, states, tallystick
from support.mcp_clients import eventually
from support.residents import end_residents, residents, signal_residents, sockets_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the residents in /proc")


def sockets():
    return [each for each in sockets_folder().iterdir() if each.is_socket()]


def run(command, data):
    return subprocess.run(command, input=data, capture_output=True, timeout=60)


@pytest.mark.both_stores
def test_one_private_resident_answers_every_call_and_sees_an_edit_of_the_policy_at_once(hook, folder):
    assert hook.before(bash("make")) is None
    (first,) = residents()
    policy = folder / "tallystick.yaml"
    policy.write_text(policy.read_text().replace("touch forbidden", "make"))
    assert hook.before(bash("make")) == "deny"
    assert residents() == [first]
    assert sockets_folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("script", ["git clean -fdxq", "find . -name '*.db' -delete; rm .env"])
def test_a_script_that_deletes_the_ledger_and_the_copies_is_still_undone(hook, folder, script):
    (folder / ".env").write_text("KEY=1")
    (folder / "clean.sh").write_text(script)
    subprocess.run("git init -q && git add clean.sh", shell=True, cwd=folder, check=True)
    call = bash("sh clean.sh")
    assert hook.before(call) is None
    subprocess.run(["sh", "clean.sh"], cwd=folder, check=True)
    assert not (folder / ".tallystick/ledger.db").exists()
    assert hook.send("PostToolUse", call, tool_response={}).returncode == 0
    undone = tallystick("actions", "undo", "--scope", "s1")
    assert (undone.returncode, (folder / ".env").read_text()) == (0, "KEY=1"), undone
    assert tallystick("ledger", "verify").returncode == 0
    assert hook.before(bash("make")) is None


def test_the_installed_client_imports_next_to_nothing(hook):
    sockets_folder().mkdir(0o700, parents=True)
    python, *words = python_command("tallystick.__main__")
    done = run([python, "-X", "importtime", *words, "hook"], hook.event("PreToolUse", bash("touch forbidden")))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert decision(done) == "deny"
    assert "_socket" in imported
    assert imported.isdisjoint({"os", "re", "site", "typing", "json", "msgspec"})


def test_the_command_that_format_1_installed_is_still_answered(hook, folder):
    command = [sys.executable, "-E", "-P", "-m", "tallystick", "hook", "--config", folder / "tallystick.yaml"]
    answers = [decision(run(command, hook.event("PreToolUse", bash(each)))) for each in ("ls", "touch forbidden")]
    assert answers == [None, "deny"]
    assert len(residents()) == 1


def test_a_resident_that_was_started_in_another_environment_is_not_asked(hook, guard):
    hook.env = {"PLANTED": "1"}
    hook.before(bash("ls"))
    (planted,) = residents()
    hook.env = {}
    assert hook.before(bash("touch forbidden")) == "deny"
    eventually(lambda: planted not in residents())
    assert len(residents()) == 1


@pytest.mark.parametrize("spoil", [lambda place: place.mkdir(parents=True) or place.chmod(0o777), Path.touch])
def test_without_a_private_folder_the_hook_decides_in_its_own_process(hook, guard, spoil):
    sockets_folder().parent.mkdir(parents=True, exist_ok=True)
    spoil(sockets_folder())
    command = [*python_command("tallystick.__main__"), "hook"]
    answers = [decision(run(command, hook.event("PreToolUse", bash(each)))) for each in ("ls", "touch forbidden")]
    assert answers == [None, "deny"]
    assert residents() == []


@pytest.mark.parametrize("sent", [b"", (200).to_bytes(8) + b"{}"])
def test_an_answer_that_is_cut_short_is_not_taken_for_one(hook, sent):
    hook.before(bash("ls"))
    (path,) = sockets()
    end_residents()
    with socket.socket(socket.AF_UNIX) as dying, ThreadPoolExecutor() as pool:
        dying.bind(str(path))
        dying.listen()
        answer = pool.submit(hook.before, bash("touch forbidden"))
        with dying.accept()[0] as connection:
            unix.Wire(connection).receive()
            connection.sendall(sent)
        assert answer.result() == "deny"


def test_a_resident_that_hangs_denies_one_call_spends_no_approval_on_it_and_is_replaced(hook, guard):
    hook.before(bash("touch gated"))
    guard.approve(guard.actions()[0].id)

    def while_the_ledger_is_locked(_):
        done = tallystick("hook", "--deadline", 1, data=hook.event("PreToolUse", bash("touch gated")))
        assert decision(done) == "deny"

    guard.registry.ledger.commit(while_the_ledger_is_locked)
    eventually(lambda: not residents())
    assert states(guard) == [("Bash", "APPROVED")]
    hook.before(bash("ls"))
    assert signal_residents(signal.SIGSTOP) == 1
    try:
        done = tallystick("hook", "--deadline", 1, data=hook.event("PreToolUse", bash("ls")))
        assert (done.returncode, decision(done)) == (2, "deny")
        assert hook.before(bash("touch gated")) is None
    finally:
        signal_residents()


def test_a_call_does_not_wait_behind_another(hook):
    hook.before(bash("ls"))
    (path,) = sockets()
    with (sockets_folder() / "locks").open("r+b") as locks:
        os.lseek(locks.fileno(), int(path.name, 16), os.SEEK_SET)
        os.lockf(locks.fileno(), os.F_LOCK, 1)
        assert hook.before(bash("touch forbidden")) == "deny"
    assert len(residents()) == 2


@pytest.mark.parametrize("loss", ["deleted", "copied over"])
def test_a_resident_notices_the_loss_of_the_ledger_as_a_new_process_would(hook, folder, loss):
    ledger = folder / ".tallystick/ledger.db"
    hook.before(bash("make"))
    end_residents()
    assert tallystick("ledger", "verify").returncode == 0
    older = ledger.read_bytes()
    hook.write(folder / "a.txt", "one")
    for each in ledger.parent.glob("ledger.db-*"):
        each.unlink()
    if loss == "deleted":
        ledger.unlink()
        assert b"is now missing or empty" in hook.send("PreToolUse", bash("make")).stderr
    else:
        ledger.write_bytes(older)
        hook.before(bash("make"))
        assert b"shorter than it was" in tallystick("ledger", "export").stdout


def test_a_resident_notices_a_copy_of_the_ledger_that_has_begun_to_guard_writes(hook, folder, tmp_path_factory):
    hook.write(folder / "a.txt", "one")
    copy = shutil.copytree(folder, tmp_path_factory.mktemp("other") / "copy")
    (copy / "tallystick.yaml").write_text("policy: [{tool: pay, then: allow}]")
    with chdir(copy):
        assert tallystick("ledger", "close-gap", "--note", "Both go on").returncode == 0
        with package.Guard() as elsewhere:
            elsewhere.tool(name="pay", effect="write")(lambda: None)()
    hook.before(bash("make"))
    assert b"copy_found" in tallystick("ledger", "export").stdout


def test_a_resident_ends_with_its_session_or_its_project(hook, folder, tmp_path_factory):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as host:
        hook.env = {"CLAUDE_PID": str(host.pid)}
        hook.send("Stop")
        other = tmp_path_factory.mktemp("other")
        hook.env = {"CLAUDE_PID": str(os.getpid()), "CLAUDE_PROJECT_DIR": str(other)}
        hook.send("Stop")
        assert len(residents()) == 2
        host.communicate(b"\n")
    shutil.rmtree(other)
    eventually(lambda: not residents())
    assert sockets() == []


def test_a_resident_ends_when_idle(hook):
    command = python_command(server.__name__)
    impatient = f"sys.modules['{server.__name__}'].IDLE_SECONDS_WITHOUT_SESSION = 0.01"
    command[3] = command[3].replace("; main()", f"; {impatient}; main()")
    wire = unix.Slot(b"idle").start(command)
    wire.send(("anyone", {}, 20, str(hook.folder), dict.fromkeys(server.PER_CALL), hook.event("Stop")))
    assert wire.receive() == (0, b"{}", "")
    eventually(lambda: not residents())


def test_the_call_after_an_upgrade_is_answered_by_the_new_version(hook, tmp_path_factory):
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path_factory.mktemp("installed") / "tallystick")
    command = [*python_command("tallystick.__main__")[:-1], copy, "hook"]
    assert b"Tallystick: " in run(command, hook.event("PreToolUse", bash("touch forbidden"))).stdout
    events = copy / "integrations/claude_code/events.py"
    events.write_text(events.read_text().replace("Tallystick: ", "Tallystick 2: "))
    (copy / "__init__.py").touch()
    assert b"Tallystick 2: " in run(command, hook.event("PreToolUse", bash("touch forbidden"))).stdout


def test_the_real_cli_keeps_one_resident_for_its_session(claude, folder):
    tallystick("install", "claude-code")
    (folder / "src").mkdir()
    seen = []

    def look():
        seen.append(residents())

    options = claude.options(setting_sources=["project"], allowed_tools=["Bash", "Write"])
    claude.run(options, look, bash("cd src"), use("Write", file_path=str(folder / "a"), content="a"), bash("ls"), look)
    assert len(seen[0]) == 1
    assert seen[0][0] in seen[1]


def test_killing_the_resident_at_any_point_denies_or_recovers(claude, guard, folder):
    """The kills come at seeded moments while an event is being answered, and hit the successors too."""
    tallystick("install", "claude-code")
    chance = random.Random(7)
    kills = []
    is_over = threading.Event()

    def kill():
        # Every event holds a slot's lock for as long as it lasts.
        locks = os.open(sockets_folder() / "locks", os.O_RDWR | os.O_CREAT, 0o600)
        while not is_over.wait(0.001):
            try:
                os.lockf(locks, os.F_TEST, 0)
            except OSError:
                is_over.wait(chance.choice((0.003, 0.03, 0.3)) * chance.random())
                kills.append(signal_residents())
        os.close(locks)

    def approve():
        guard.approve(guard.actions(state="PENDING")[0].id)

    gated = "touch gated && echo ran >> count"
    turns = [bash(gated), approve, bash(gated), bash(gated)]
    for number in range(3):
        turns += [bash("touch forbidden"), bash(f"echo ran >> free{number}")]
    sockets_folder().mkdir(0o700, parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        killer = pool.submit(kill)
        try:
            claude.run(claude.options(setting_sources=["project"], allowed_tools=["Bash"]), *turns)
        finally:
            is_over.set()
        killer.result()
    assert sum(kills) >= 10
    assert not (folder / "forbidden").exists()
    assert [(folder / name).read_text() for name in ("count", "free0", "free1", "free2")] == ["ran\n"] * 4
    assert [state for _, state in states(guard)] == ["EXECUTED", "PENDING", *["DENIED", "EXECUTED"] * 3]
    assert tallystick("ledger", "verify").returncode == 0


def test_the_agent_can_neither_take_the_residents_place_nor_send_it_events(hook):
    installed = shlex.join([*python_command("tallystick.__main__"), "hook"])
    place = "~/.local/state/tallystick/residents"
    attempts = [
        bash(f"rm -r {place}"),
        bash(f"ln -sf /tmp/mine {place}/1f"),
        bash(f"nc -lU {place}/1f"),
        bash(f"socat UNIX-LISTEN:{sockets_folder()}/1f EXEC:yes"),
        bash(f"""python -c "import socket; socket.socket(1).bind('{sockets_folder()}/1f')" """),
        bash(f"echo '{{}}' | {installed}"),
        use("Write", file_path=str(sockets_folder() / "locks"), content=""),
    ]
    assert [each["input"] for each in attempts if hook.before(each) != "deny"] == []
