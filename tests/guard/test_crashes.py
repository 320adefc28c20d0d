import asyncio
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tallystick import ApprovalPending, Duplicate, Guard, LedgerError, OutcomeUnknown, Readback, current_action
from tallystick.config.database import key_file_of
from tallystick.ledger import verify

from support import crashes, upkeep
from support.shop import ALLOW, Shop, refused
from support.systems import FORKS

pytestmark = pytest.mark.both_stores


@FORKS
@pytest.mark.slow
def test_a_quick_share_of_the_crash_matrix(request):
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath / "tests")}
    command = [sys.executable, "-m", "support.crashes", "160", "4"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["broken"]) == (0, []), done.stderr
    assert report["faults"].keys() == {*crashes.FAULTS, *upkeep.EVENTS}


@pytest.mark.only_on("sqlite")
def test_the_tool_does_not_run_when_the_ledger_is_locked_or_full(project):
    shop = Shop(project)
    writer = shop.guard.registry.ledger.store._writer
    writer.execute("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(project.ledger, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(LedgerError, match="locked"):
            shop.refund("T1", 500)
        assert "Nothing ran" in shop.handle()["content"]
    writer.execute("PRAGMA max_page_count = 1")
    with pytest.raises(LedgerError, match="full"):
        shop.refund("T" * 20_000, 500)
    assert shop.paid == []


@pytest.mark.only_on("sqlite")
def test_an_outcome_that_cannot_be_stored_is_unknown_and_is_found_later(project):
    shop = Shop(project)
    writer, effects = shop.guard.registry.ledger.store._writer, []

    @shop.guard.tool(key="name", readback=lambda action: Readback.match("sent"))
    def send(name: str) -> str:
        effects.append(name)
        writer.execute("PRAGMA query_only = ON")
        return "sent"

    action = refused(OutcomeUnknown, send, "a")
    writer.execute("PRAGMA query_only = OFF")
    shop.refund("T1", 500)
    assert (shop.state(action), send("a"), effects) == ("VERIFIED", "sent", ["a"])


def test_a_lost_key_stops_the_guard_instead_of_forgetting_what_ran(project):
    Shop(project).refund("T1", 500)
    key_file_of(project.ledger).write_text("00" * 32)
    with pytest.raises(LedgerError, match="not this ledger's key"):
        Guard()


def test_threads_and_tasks_that_race_for_one_key_share_one_effect(project):
    shop = Shop(project, key="ticket")
    start = threading.Barrier(16)
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(lambda _: (start.wait(), shop.refund("T1", 500))[1], range(16))) == [{"refund": 1}] * 16

    async def race():
        return await asyncio.gather(*(shop.guard.acall("refund", {"ticket": "T2", "cents": 7}) for _ in range(16)))

    assert sorted(outcome.replayed for outcome in asyncio.run(race())) == [False, *[True] * 15]
    assert shop.paid == [500, 7]


@pytest.mark.medium
@FORKS
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_share_keys_and_limits(project):
    shop = Shop(project, "{policy: [{tool: '*', then: allow}], limits: [{tool: pay, max: 25}]}")

    @shop.guard.tool(key="name")
    def pay(name: str) -> None:
        with (project.folder / "effects").open("a") as file:
            file.write(name + "\n")

    def work(child):
        for number in range(40):
            shop.guard.handle({"id": f"{child}-{number}", "name": "pay", "input": {"name": str(number)}})

    children = [multiprocessing.get_context("fork").Process(target=work, args=[child]) for child in range(3)]
    for child in children:
        child.start()
    work("parent")
    assert [child.join() or child.exitcode for child in children] == [0] * 3
    effects = (project.folder / "effects").read_text().split()
    assert len(effects) == len(set(effects)) == 25
    assert verify(project.ledger).ok


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has locks that belong to a descriptor")
def test_a_running_action_is_neither_taken_for_dead_nor_erased(project):
    @Shop(project).guard.tool()
    def deploy() -> tuple:
        next(project.folder.glob(".tallystick/*.locks")).read_bytes()
        return project.json("actions", "list")[1][0]["state"], project.json("ledger", "erase", current_action().id)[1][
            "erased"
        ]

    assert deploy() == ("DISPATCHED", 0)


@pytest.mark.medium
def test_looking_at_the_list_does_not_use_up_a_dead_actions_readback(project):
    guard = Shop(project).guard
    die_while_sending("a")
    guard.tool(name="send", readback=lambda action: Readback.match())(lambda text: None)
    assert [action.state for action in guard.actions()] == ["EXECUTION_UNVERIFIED"]
    guard.call("refund", {"ticket": "T1", "cents": 5})
    assert guard.actions(tool="send")[0].state == "VERIFIED"


def die_while_sending(text):
    program = f"import os, tallystick; tallystick.Guard().tool(name='send')(lambda text: os._exit(9))({text!r})"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9


@pytest.mark.medium
def test_the_time_to_settle_counts_from_when_the_death_was_noticed(project):
    shop = Shop(project)
    die_while_sending("a")
    shop.guard.tool(name="send", readback=lambda action: Readback.absent(), settles_within="1m")(lambda text: None)
    shop.skipped = 3600
    assert len(shop.guard.reconcile().unsettled) == 1
    shop.skipped += 61
    assert [action.state for action in shop.guard.reconcile().settled] == ["NOT_APPLIED"]


@pytest.mark.medium
@pytest.mark.parametrize(
    ("text", "scope", "error"), [("a", "a new chat", Duplicate), ("a, reworded", None, ApprovalPending)]
)
def test_the_call_that_recovers_a_lost_write_is_taken_for_its_retry(project, text, scope, error):
    guard, sent = Guard(project.write("tallystick.yaml", ALLOW)), []
    die_while_sending("a")
    send = guard.tool(name="send", readback=lambda action: Readback.match())(lambda text: sent.append(text))
    with guard.context(scope=scope):
        refused(error, send, text)
    assert (guard.actions()[-1].state, sent) == ("VERIFIED", [])


@FORKS
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.only_on("sqlite")
def test_a_forked_child_inherits_no_connection(project):
    shop, context = Shop(project), multiprocessing.get_context("fork")
    shop.refund("T1", 5)
    ours, theirs = context.Pipe()
    store = shop.guard.registry.ledger.store
    child = context.Process(target=lambda: theirs.send(not (store._writer or store._idle.take())))
    child.start()
    disconnected = ours.recv()
    child.join()
    assert disconnected is True


@pytest.mark.parametrize("fault", ["overpay", "lose"])
@pytest.mark.only_on("sqlite")
def test_a_ledger_that_fails_after_the_tool_ran_is_never_reported_as_nothing_ran(project, monkeypatch, fault):
    shop = Shop(project, readback=True)

    def look_then_break(action):
        found = shop.look(action)
        monkeypatch.setattr(shop.guard.registry.ledger.store, "path", project.folder / "gone.db")
        shop.guard.registry.ledger.store._idle.close()
        return found

    shop.guard.tool(name="pay", readback=look_then_break, readback_for=0)(shop.refund.__wrapped__)
    shop.fault = fault
    result = shop.guard.handle({"id": "t", "name": "pay", "input": {"ticket": "T1", "cents": 5}})
    assert (len(shop.paid), "Nothing ran" in result["content"], "was started" in result["content"]) == (1, False, True)
