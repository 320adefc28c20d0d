"""Approved actions get run, once, after their caller has gone."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tallystick import ApprovalPending, Guard, Injected, InputError
from tallystick.guard.recovery import resuming

from support import commands
from support.console import serving
from support.mcp_clients import eventually
from support.shop import ASK_ABOVE_5000, Shop, refused
from support.systems import ON_WINDOWS

APP = """
    from pathlib import Path
    from tallystick import Guard, NotApplied

    guard = Guard(principal="agent")

    @guard.tool(key="ticket", run_when_approved=True)
    def refund(ticket: str) -> None:
        if ticket == "refused":
            raise NotApplied("card expired")
        with Path("paid").open("a") as paid:
            print(ticket, file=paid)
"""


@pytest.fixture
def shop(project):
    return Shop(project, ASK_ABOVE_5000, key="ticket", preview=True, readback=True, run_when_approved=True)


def approved(guard, tool="refund", **args):
    return guard.approve(refused(ApprovalPending, guard.call, tool, args).id, by="lead")


async def watching_until(guard, is_done):
    task = asyncio.create_task(guard.keep_resuming(poll=0.01))
    async with asyncio.timeout(60):
        while not is_done():
            await asyncio.sleep(0.01)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


@pytest.mark.both_stores
def test_an_approved_action_runs_once_however_many_resume_it(shop):
    first = approved(shop.guard, ticket="T1", cents=6000)
    second = approved(shop.guard, ticket="T2", cents=7000)
    waiting = refused(ApprovalPending, shop.refund, "T3", 8000)
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(shop.guard.resume_approved) for _ in range(4)]:
            each.result()
    assert [shop.state(each) for each in (first, second, waiting)] == ["VERIFIED", "VERIFIED", "PENDING"]
    assert (shop.guard.resume_approved(), shop.refund("T1", 6000), shop.paid) == ([], {"refund": 1}, [6000, 7000])


def test_a_tool_that_is_not_declared_to_outlive_its_chat_is_left_to_its_caller(shop):
    sent = []
    shop.guard.tool(lambda: sent.append(1), name="send")
    action = approved(shop.guard, "send")
    assert (shop.guard.resume_approved(), shop.state(action), sent) == ([], "APPROVED", [])


def test_one_failure_stops_no_other_and_a_changed_target_is_asked_about_again(shop):
    approved(shop.guard, ticket="T0", cents=9000)
    shop.version = 2
    approved(shop.guard, ticket="T1", cents=6000)
    approved(shop.guard, ticket="T2", cents=7000)
    shop.fault = "refuse"
    tried = asyncio.run(shop.guard.aresume_approved())
    assert ([each.state for each in tried], shop.paid) == (["VOID", "NOT_APPLIED", "VERIFIED"], [7000])
    assert [each.args["ticket"] for each in shop.guard.actions(state="PENDING")] == ["T0"]


def test_only_the_tenants_own_actions_run(shop):
    for tenant, cents in (("a", 6000), ("b", 7000)):
        with shop.guard.context(tenant=tenant):
            approved(shop.guard, ticket="T1", cents=cents)
    with shop.guard.context(tenant="b"):
        assert ([each.tenant for each in shop.guard.resume_approved()], shop.paid) == (["b"], [7000])


def test_the_model_is_told_not_to_call_again(shop):
    with pytest.raises(ApprovalPending, match="it will run by itself"):
        shop.refund("T1", 6000)


def test_a_tool_that_could_not_run_without_its_caller_is_refused_when_it_is_declared(shop):
    def credit(db: Injected[dict]) -> None: ...

    with pytest.raises(InputError, match="provide="):
        shop.guard.tool(credit, run_when_approved=True)
    with pytest.raises(InputError, match="is a read"):
        shop.guard.tool(lambda: 1, name="look", effect="read", run_when_approved=True)


def test_the_watcher_reads_back_an_outcome_that_was_lost(project, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_WAIT", 0)
    shop = Shop(project, ASK_ABOVE_5000, key="ticket", readback=True, run_when_approved=True, settles_within=60)
    action = approved(shop.guard, ticket="T1", cents=6000)
    shop.fault = "drop"
    asyncio.run(watching_until(shop.guard, lambda: shop.state(action) == "EXECUTION_UNVERIFIED"))
    shop.skipped = 61
    asyncio.run(watching_until(shop.guard, lambda: shop.state(action) == "NOT_APPLIED"))
    assert (shop.paid, len(shop.guard.actions())) == ([], 1)


def test_the_watcher_puts_off_an_action_whose_preview_fails(shop, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_WAIT", 300)
    stuck = approved(shop.guard, ticket="T1", cents=6000)
    shop.version = object()
    rounds = iter(range(20))
    asyncio.run(watching_until(shop.guard, lambda: shop.guard.actions(state="DENIED") and next(rounds, None) is None))
    assert (shop.state(stuck), len(shop.guard.actions(state="DENIED"))) == ("APPROVED", 1)


def test_the_watcher_runs_nothing_in_a_pause_and_goes_on_once_it_is_lifted(shop, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_WAIT", 300)
    action = approved(shop.guard, ticket="T1", cents=6000)
    commands.run("pause")
    assert [each.state for each in shop.guard.resume_approved()] == ["APPROVED"]
    looks = iter(range(20))

    def is_done():
        if next(looks, None) == 19:
            assert shop.paid == []
            commands.run("unpause")
        return shop.state(action) == "VERIFIED"

    asyncio.run(watching_until(shop.guard, is_done))
    assert (next(looks, None), shop.paid) == (None, [6000])


@pytest.mark.medium
def test_a_watcher_that_is_stopped_lets_its_tool_finish(shop):
    started = threading.Event()

    @shop.guard.tool(run_when_approved=True)
    async def slow() -> None:
        started.set()
        await asyncio.sleep(0.2)

    action = approved(shop.guard, "slow")
    asyncio.run(watching_until(shop.guard, started.is_set))
    assert shop.state(action) == "EXECUTED"


@pytest.mark.medium
def test_the_server_runs_what_is_approved_in_it(project, shop):
    with serving(project.folder, guard=shop.guard) as console:
        action = console.client("agent").refund()["action"]
        console.client("approver").approve(action)
        eventually(lambda: shop.guard.action(action).state == "VERIFIED")
    assert shop.paid == [6000]


@pytest.fixture
def ask(project):
    """Asks from a program that cannot pay, as one whose chat has ended."""
    project.write("tallystick.yaml", "{app: 'app.py:guard', policy: []}")
    project.write("app.py", APP)
    with Guard(principal="agent") as guard:

        @guard.tool(key="ticket")
        def refund(ticket: str) -> None: ...

        def asking(ticket, *, approve=True):
            action = refused(ApprovalPending, refund, ticket)
            return guard.approve(action.id, by="lead").id if approve else action.id

        yield asking


@pytest.mark.medium
def test_the_command_runs_one_action_or_all_and_says_how_they_ended(project, ask):
    def resume(*arguments):
        code, found = project.json("actions", "resume", *arguments)
        return code, [each["state"] for each in (found if isinstance(found, list) else [found])]

    assert resume(ask("T1")) == (0, ["EXECUTED"])
    assert resume(ask("T2", approve=False)) == (3, ["PENDING"])
    ask("refused")
    ask("T3")
    assert resume("--approved") == (1, ["NOT_APPLIED", "EXECUTED"])
    assert (project.folder / "paid").read_text() == "T1\nT3\n"


@pytest.mark.medium
def test_the_command_watches_until_it_is_stopped(project, ask):
    with project.start("actions", "resume", "--approved", "--watch", "--json") as watcher:
        try:
            assert "until stopped" in watcher.stderr.readline()
            action = ask("T1")
            line = json.loads(watcher.stdout.readline())
        finally:
            watcher.terminate()
    assert (line["id"], line["state"]) == (action, "EXECUTED")
    assert watcher.returncode == 0 or ON_WINDOWS, "only Windows' terminate gives a process no say"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [([], "either"), (["x", "--approved"], "either"), (["x", "--watch"], "--watch goes"), (["--approved"], "--app")],
)
def test_the_command_says_what_it_lacks(shop, arguments, problem):
    with pytest.raises(InputError, match=problem):
        commands.run("actions", "resume", *arguments)
