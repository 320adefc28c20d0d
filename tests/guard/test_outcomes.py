import asyncio
import threading
import time

import pytest

from tallystick import (
    ApprovalPending,
    NotApplied,
    NotPermitted,
    OutcomeUnknown,
    Readback,
    ReadbackMismatch,
    ResultUnavailable,
    current_action,
)
from tallystick.ledger.upkeep import erasure

from support.shop import Shop, refused

pytestmark = pytest.mark.both_stores


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_result_receipt_readback_and_acceptance_are_separate_records(project):
    shop = Shop(project)

    @shop.guard.tool(
        preview=shop.show, readback=lambda action: Readback.match(action.receipts), accept=lambda action: True
    )
    def pay(cents: int) -> str:
        current_action().record_receipt({"transaction": 2**63})
        return "ok"

    action = shop.guard.call("pay", {"cents": 5}).action
    assert (action.state, action.result, action.evidence) == ("ACCEPTED", "ok", [{"transaction": 2**63}])
    assert " ".join(shop.events(action)) == (
        "proposed permission_decided previewed dispatched external_receipt executed tool_result readback accepted"
    )


def test_without_a_readback_an_action_ends_at_executed(project):
    shop = Shop(project)
    shop.fault = "lie"
    shop.refund("T1", 500)
    shop.guard.reconcile()
    assert shop.guard.actions()[0].state == "EXECUTED"


@pytest.mark.parametrize("fault", ["lie", "overpay"])
@pytest.mark.parametrize("key", ["ticket", None])
def test_a_tool_that_is_wrong_is_never_reported_as_done_nor_run_again(project, fault, key):
    shop = Shop(project, readback=True, key=key)
    shop.fault = fault
    action = refused(ReadbackMismatch, shop.refund, "T1", 500)
    shop.skipped = 3600
    assert refused(ReadbackMismatch, shop.refund, "T1", 500).id == action.id
    assert [each.id for each in shop.guard.actions(needing_attention=True)] == [action.id]
    assert shop.guard.accept(action.id, by="lead").state == "ACCEPTED"


def test_a_readback_is_retried_while_the_system_catches_up(project):
    shop, answers = Shop(project), iter([Readback.absent(), Readback.mismatch("stale"), None, Readback.match()])
    shop.guard.tool(name="send", readback=lambda action: next(answers), readback_for=20)(lambda: "ok")
    assert shop.guard.call("send", {}).action.state == "VERIFIED"


def test_a_readback_that_fails_verifies_nothing_and_is_tried_again(project):
    shop, answers = Shop(project), iter([True, Readback.match()])
    shop.guard.tool(name="send", readback=lambda action: next(answers), readback_for=0)(lambda: "ok")
    assert "could not be checked" in shop.guard.handle({"id": "t", "name": "send", "input": {}})["content"]
    assert [action.state for action in shop.guard.actions(needing_attention=True)] == ["EXECUTED"]
    assert [action.state for action in shop.guard.reconcile().settled] == ["VERIFIED"]


def test_success_that_cannot_be_seen_yet_is_unknown_until_the_time_to_settle_has_passed(project):
    shop = Shop(project, readback=True, settles_within="1h")
    shop.fault = "lie"
    action = refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.skipped = 3601
    shop.guard.reconcile()
    assert shop.state(action) == "MISMATCH"


def test_a_lost_response_is_recovered_by_readback(project):
    shop = Shop(project, readback=True, key="ticket")
    shop.fault = "lose"
    outcome = shop.guard.call("refund", {"ticket": "T1", "cents": 500})
    assert (outcome.result, outcome.recovered, outcome.action.state, shop.paid) == (500, True, "VERIFIED", [500])


def test_absence_proves_nothing_until_the_request_can_no_longer_land(project):
    shop = Shop(project, readback=True, key="ticket", settles_within="1h")
    shop.fault = "drop"
    lost = refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.skipped = 3500
    assert refused(OutcomeUnknown, shop.refund, "T1", 500).id == lost.id
    shop.skipped = 3601
    assert shop.refund("T1", 500) == {"refund": 1}
    assert (shop.state(lost), shop.refunds[0]["key"]) == ("NOT_APPLIED", lost.idempotency_key)


def test_with_no_time_to_settle_only_a_person_can_rule_an_effect_out(project):
    shop = Shop(project, readback=True, key="ticket")
    shop.fault = "drop"
    lost = refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.skipped = 365 * 86400
    assert [action.id for action in shop.guard.reconcile().unsettled] == [lost.id]


def test_a_late_receipt_is_recorded_and_reopens_what_was_ruled_out(project):
    shop = Shop(project, readback=True, key="ticket", settles_within=0)
    shop.fault = "drop"
    action = refused(NotApplied, shop.refund, "T1", 500)
    shop.guard.record_receipt(action.id, "txn_9")
    reopened = refused(ReadbackMismatch, shop.refund, "T1", 500)
    assert (reopened.receipts, shop.paid) == (["txn_9"], [])


@pytest.mark.parametrize("from_a_loop", [False, True])
def test_a_tool_that_outlives_its_timeout_cannot_be_ruled_out_and_its_late_result_is_kept(project, from_a_loop):
    shop, release, effects = Shop(project), threading.Event(), []

    def look(action):
        return Readback.match() if effects else Readback.absent()

    @shop.guard.tool(key="name", timeout=0.2, readback=look, settles_within=0)
    def send(name: str) -> str:
        release.wait()
        effects.append(name)
        return "late"

    call = (lambda: asyncio.run(shop.guard.acall("send", {"name": "a"}))) if from_a_loop else lambda: send("a")
    action = refused(OutcomeUnknown, call)
    refused(OutcomeUnknown, call)
    with pytest.raises(NotPermitted, match="still running"):
        shop.guard.resolve(action.id, applied=False, by="lead")
    release.set()
    wait_for(lambda: "tool_result" in shop.events(action))
    assert (send("a"), effects, shop.state(action)) == ("late", ["a"], "VERIFIED")


@pytest.mark.parametrize(("during", "state"), [("the claim", "NOT_APPLIED"), ("the tool", "EXECUTION_UNVERIFIED")])
def test_a_cancellation_is_passed_on_and_recorded_for_what_it_is(project, during, state):
    shop, started = Shop(project), asyncio.Event()

    @shop.guard.tool()
    async def send(hangs: bool) -> None:
        if hangs:
            started.set()
            await asyncio.sleep(99)

    async def cancel():
        await send(hangs=False)  # A tool's first call waits for a look at earlier versions before its claim.
        task = asyncio.create_task(send(hangs=True))
        await (started.wait() if during == "the tool" else asyncio.sleep(0))
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())
    assert sorted(action.state for action in shop.guard.actions()) == sorted(["EXECUTED", state])
    assert started.is_set() == (during == "the tool")


def test_async_tools_and_callbacks_work_from_sync_code_too(project):
    shop = Shop(project)

    async def look(action):
        return Readback.match()

    @shop.guard.tool(readback=look)
    async def send(text: str) -> str:
        return current_action().args["text"]

    async def inside_a_loop():
        return await send("a"), shop.guard.call("send", {"text": "b"}).result

    assert (*asyncio.run(inside_a_loop()), shop.guard.call("send", {"text": "c"}).result) == ("a", "b", "c")
    assert {action.state for action in shop.guard.actions()} == {"VERIFIED"}


def test_a_result_with_no_json_form_does_not_lose_the_action(project):
    shop, thing = Shop(project), object()
    send = shop.guard.tool(name="send", key="name")(lambda name: thing)
    assert send("a") is thing
    assert refused(ResultUnavailable, send, "a").state == "EXECUTED"


def test_a_late_receipt_stops_a_retry_that_was_already_approved(project):
    shop = Shop(project, "policy: []", key="ticket")

    def approved():
        return shop.guard.approve(refused(ApprovalPending, shop.refund, "T1", 500).id, by="lead")

    first, shop.fault = approved(), "lose"
    refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.guard.resolve(first.id, applied=False, by="lead")
    retry = approved()
    project.write("tallystick.yaml", "a broken: [policy")
    shop.guard.record_receipt(first.id, "txn_1")
    project.write("tallystick.yaml", "policy: []")
    assert (refused(ReadbackMismatch, shop.guard.resume, retry.id).id, shop.paid) == (first.id, [500])


def test_a_readback_cannot_clear_an_attempt_on_a_later_attempts_evidence(project):
    shop = Shop(project, readback=True, key="ticket", settles_within=0)
    shop.fault = "drop"
    first = refused(NotApplied, shop.refund, "T1", 500)
    shop.refund("T1", 500)
    shop.guard.record_receipt(first.id, "txn_1")
    assert [(action.id, action.state) for action in shop.guard.reconcile().unsettled] == [(first.id, "MISMATCH")]


def test_a_refusal_after_a_receipt_proves_nothing(project):
    @Shop(project).guard.tool()
    def pay() -> None:
        current_action().record_receipt("txn_1")
        raise NotApplied("the second half failed")

    assert refused(OutcomeUnknown, pay).state == "EXECUTION_UNVERIFIED"


def test_a_mismatch_is_not_forgotten_when_later_looks_fail(project):
    answers = iter([Readback.mismatch(5000)])
    pay = Shop(project).guard.tool(name="pay", readback=lambda action: next(answers), readback_for=0.1)(lambda: "paid")
    assert refused(ReadbackMismatch, pay).evidence == 5000


def test_accepting_an_absent_effect_does_not_make_it_a_success(project):
    shop = Shop(project, readback=True, key="ticket")
    shop.fault = "lie"
    shop.guard.accept(refused(ReadbackMismatch, shop.refund, "T1", 500).id, by="lead")
    assert refused(ReadbackMismatch, shop.refund, "T1", 500).state == "ACCEPTED"


def test_resume_and_reconcile_work_from_async_code(project):
    shop = Shop(project, "policy: []", key="ticket", readback=True, settles_within="1m")
    action = shop.guard.approve(refused(ApprovalPending, shop.refund, "T1", 500).id, by="lead")
    shop.fault = "drop"
    refused(OutcomeUnknown, asyncio.run, shop.guard.aresume(action.id))
    shop.skipped = 61
    assert [each.state for each in asyncio.run(shop.guard.areconcile()).settled] == ["NOT_APPLIED"]


@pytest.mark.parametrize("key", ["ticket", None])
@pytest.mark.parametrize("is_retried", [True, False])
def test_a_slow_readback_does_not_take_a_retrys_effect_for_the_first_attempts(project, key, is_retried):
    quick, slow = Shop(project, readback=True, key=key, settles_within=60), Shop(project, name="other")
    quick.fault = "drop"
    first = refused(OutcomeUnknown, quick.refund, "T1", 500)
    slow.skipped = quick.skipped = 61

    def look(action):
        other = threading.Thread(target=(lambda: quick.refund("T1", 500)) if is_retried else quick.guard.reconcile)
        other.start()
        other.join()
        return Readback.match()

    slow.guard.tool(name="refund", key=key, readback=look, settles_within=60)(lambda ticket, cents, order: None)
    slow.guard.reconcile()
    assert (quick.state(first), quick.paid) == (("NOT_APPLIED", [500]) if is_retried else ("MISMATCH", []))


def test_erasing_what_has_expired_does_not_hold_up_the_event_loop(project, monkeypatch):
    guard, threads = Shop(project).guard, []
    monkeypatch.setattr(erasure, "expire", lambda *_: threads.append(threading.current_thread()) or (0, False))

    @guard.tool(effect="read")
    async def look():
        return 1

    assert asyncio.run(look()) == 1
    assert [thread is threading.current_thread() for thread in threads] == [False]


def test_calls_that_start_together_run_in_their_order(project):
    guard, ran = Shop(project).guard, []

    @guard.tool()
    async def note(n: int):
        ran.append(n)

    async def together():
        await asyncio.gather(*map(note, range(5)))

    asyncio.run(together())
    assert ran == [0, 1, 2, 3, 4]
