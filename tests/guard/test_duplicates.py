import threading

import pytest

from tallystick import (
    ApprovalPending,
    Conflict,
    Denied,
    Duplicate,
    Guard,
    InputError,
    InvalidArguments,
    NotApplied,
    NotPermitted,
    OutcomeUnknown,
)

from support.shop import ASK_ABOVE_5000, Shop, refused

pytestmark = pytest.mark.both_stores


def test_the_same_delivery_gets_the_stored_outcome(project):
    shop = Shop(project)
    first = shop.handle(id="toolu_A")
    shop.skipped = 3600
    assert (
        shop.handle(id="toolu_A")
        == first
        == {"type": "tool_result", "tool_use_id": "toolu_A", "content": '{"refund":1}'}
    )
    assert "already used" in shop.handle(cents=9, id="toolu_A")["content"]
    assert shop.paid == [500]


def test_the_same_key_replays_for_good_and_is_marked(project):
    shop = Shop(project, key="ticket")
    assert shop.refund("T1", 500) == {"refund": 1}
    shop.skipped = 30 * 86400
    assert shop.refund(cents=500, order="A1", ticket="T1") == {"refund": 1}
    assert shop.handle(scope="another chat")["content"].startswith("[Replay")
    assert refused(Conflict, shop.refund, "T1", 5000).state == "EXECUTED"
    assert (shop.refund("T2", 500), shop.paid) == ({"refund": 2}, [500, 500])


def test_a_blank_key_is_refused(project):
    assert refused(InvalidArguments, Shop(project, key="ticket").refund, " ", 500).state == "DENIED"


def test_an_operation_id_is_a_key_and_does_not_replace_the_tools_own(project):
    shop = Shop(project, key="ticket")
    shop.handle("T1", operation_id="job-1")
    assert shop.handle("T2", operation_id="job-1")["is_error"]
    assert shop.handle("T1", operation_id="job-2")["content"].startswith("[Replay")
    assert shop.paid == [500]


def test_an_identical_write_is_held_and_can_be_repeated_on_purpose(project):
    shop = Shop(project)
    shop.refund("T1", 500)
    shop.refund("T1", 600)
    with pytest.raises(Duplicate, match="NOT run") as held:
        shop.refund("T1", 500)
    assert (held.value.first.result, held.value.action.state, shop.paid) == ({"refund": 1}, "PENDING", [500, 600])
    shop.guard.approve(held.value.action.id, by="lead")
    shop.refund("T1", 500)
    refused(Duplicate, shop.refund, "T1", 500)
    assert shop.paid == [500, 600, 500]
    assert len({each["key"] for each in shop.refunds}) == 3


def test_the_hold_ends_with_its_window_and_its_scope(project):
    shop = Shop(project, "{policy: [{tool: refund, then: allow}], duplicate_window: 1m}")
    assert [bool(shop.handle(scope=scope).get("is_error")) for scope in "aba"] == [False, False, True]
    shop.skipped = 61
    assert "is_error" not in shop.handle(scope="a")


def test_a_held_repeat_does_not_slip_through_by_being_resumed_later(project):
    shop = Shop(project)
    shop.refund("T1", 500)
    held = refused(Duplicate, shop.refund, "T1", 500)
    for shop.skipped in (601, 2 * 86400):
        refused((Duplicate, ApprovalPending), shop.guard.resume, held.id)
    assert shop.paid == [500]


def test_an_identical_write_that_is_running_holds_the_call_in_any_scope(project):
    shop, started, finish = Shop(project), threading.Event(), threading.Event()

    @shop.guard.tool()
    def deploy() -> None:
        started.set()
        finish.wait()

    first = threading.Thread(target=deploy)
    first.start()
    started.wait()
    with shop.guard.context(scope="other"), pytest.raises(Duplicate) as held:
        deploy()
    finish.set()
    first.join()
    assert held.value.first.state == "DISPATCHED"


def test_an_unknown_write_is_refused_at_any_age_and_scope_until_it_is_settled(project):
    shop = Shop(project)
    shop.fault = "lose"
    lost = refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.skipped = 365 * 86400
    with shop.guard.context(scope="another chat"):
        assert refused(OutcomeUnknown, shop.refund, "T1", 500).id == lost.id
    shop.guard.resolve(lost.id, applied=False, by="lead")
    shop.refund("T1", 500)
    assert [each["key"] for each in shop.refunds] == [lost.idempotency_key] * 2


@pytest.mark.parametrize("readback", [False, True])
def test_a_reworded_retry_asks_even_once_the_first_is_found(project, readback):
    shop = Shop(project, readback=readback)
    shop.fault = "drop"
    lost = refused(OutcomeUnknown, shop.refund, "T1", 500)
    reworded = refused(ApprovalPending, shop.refund, "T1 (again)", 500)
    shop.guard.resolve(lost.id, applied=True, by="lead")
    assert refused(ApprovalPending, shop.refund, "T1 (again)", 500).id == reworded.id
    assert shop.paid == []


def test_a_refusal_by_the_outside_system_is_its_own_and_frees_the_key(project):
    shop = Shop(project, key="ticket")
    shop.fault = "refuse"
    assert "refused by the outside system: card expired" in shop.handle(id="toolu_A")["content"]
    assert shop.handle(id="toolu_A")["is_error"]
    assert (shop.guard.actions()[0].state, shop.refund("T1", 400), shop.paid) == ("NOT_APPLIED", {"refund": 1}, [400])


def test_an_inner_tools_refusal_proves_nothing_of_the_outer_one(project):
    shop = Shop(project)

    @shop.guard.tool()
    def close_ticket() -> None:
        shop.refund("T1", 500)
        shop.fault = "refuse"
        shop.refund("T2", 500)

    with shop.guard.context(principal="sato", scope="job"):
        assert refused(OutcomeUnknown, close_ticket).state == "EXECUTION_UNVERIFIED"
    assert {(action.principal, action.scope) for action in shop.guard.actions()} == {("sato", "job")}
    shop.fault = "refuse"
    refused(NotApplied, shop.refund, "T3", 500)


@pytest.mark.parametrize("options", [{"effect": "read"}, {"repeatable": True}])
def test_reads_and_repeatable_tools_are_not_held_and_their_failures_bother_no_one(project, options):
    shop = Shop(project, **options)
    shop.fault = "lose"
    with pytest.raises(ConnectionResetError):
        shop.refund("T1", 500)
    shop.refund("T1", 500)
    shop.refund("T1", 500)
    assert (shop.paid, shop.guard.actions(needing_attention=True)) == ([500] * 3, [])


def test_nothing_is_matched_or_shown_across_tenants(project):
    shop = Shop(project, key="ticket")
    assert [shop.handle(id="toolu_A", tenant=tenant)["content"] for tenant in "ab"] == ['{"refund":1}', '{"refund":2}']
    of_b, of_a = shop.guard.actions()
    with shop.guard.context(tenant="a"):
        assert [action.id for action in shop.guard.actions()] == [of_a.id]
        with pytest.raises(NotPermitted, match="no action"):
            shop.guard.accept(of_b.id, by="lead")


def test_a_principal_who_may_not_call_does_not_get_the_replay(project):
    policy = "policy: [{tool: refund, then: allow}, {tool: refund, when: principal == 'guest', then: deny}]"
    shop = Shop(project, policy, key="ticket")
    shop.refund("T1", 500)
    with shop.guard.context(principal="guest"):
        assert refused(Denied, shop.refund, "T1", 500).result is None


def test_the_order_of_a_set_or_of_a_keys_fields_does_not_make_a_new_write(project):
    guard = Shop(project).guard

    @guard.tool()
    def mail(to: set[int]) -> None:
        pass

    mail({0, 8, 16})
    refused(Duplicate, mail, [16, 8, 0])
    keyed = guard.tool(name="keyed", key="request")(lambda request: list(request))
    assert keyed({"a": 1, "b": 2}) == keyed({"b": 2, "a": 1}) == ["a", "b"]


def test_a_call_id_that_recurs_in_another_scope_is_marked_as_a_replay(project):
    shop = Shop(project)
    assert ["Replay" in shop.handle(id="call_1", scope=scope)["content"] for scope in "ab"] == [False, True]


def test_an_unknown_write_also_refuses_a_retry_that_lacks_its_operation_id(project):
    shop = Shop(project)
    shop.fault = "lose"
    shop.handle(operation_id="job-1")
    refused(OutcomeUnknown, shop.refund, "T1", 500)


def test_a_write_that_had_an_operation_id_holds_an_identical_one_that_lacks_it(project):
    shop = Shop(project)
    shop.handle(operation_id="job-1")
    refused(Duplicate, shop.refund, "T1", 500)
    shop.handle(scope="another")
    assert shop.paid == [500, 500]


def test_success_that_cannot_be_seen_holds_retries_like_any_unknown_outcome(project):
    shop = Shop(project, readback=True, settles_within="1h")
    shop.fault = "lie"
    refused(OutcomeUnknown, shop.refund, "T1", 500)
    refused(ApprovalPending, shop.refund, "T1, reworded", 500)
    assert (shop.handle(scope="another")["is_error"], shop.paid) == (True, [])


def test_a_context_inside_a_tool_is_honoured_and_a_guards_own_tenant_is_binding(project):
    shop = Shop(project, key="ticket")

    @shop.guard.tool
    def bill_everyone() -> None:
        for tenant in "ab":
            with shop.guard.context(tenant=tenant):
                shop.refund("January", 500)

    bill_everyone()
    assert shop.paid == [500, 500]
    with shop.guard.context(tenant="a"), pytest.raises(InputError, match="serves the tenant 'b'"):
        Guard(tenant="b").actions()


def test_a_principal_who_would_have_to_ask_does_not_get_anothers_result(project):
    policy = "policy: [{tool: refund, then: allow}, {tool: refund, when: principal == 'guest', then: ask}]"
    shop = Shop(project, policy, key="ticket")
    first = shop.refund("T1", 500)
    with shop.guard.context(principal="guest"):
        action = refused(Denied, shop.refund, "T1", 500)
    assert action.result is None
    assert "another principal" in action.reason
    assert project.json("policy", "replay")[1]["changed"] == []
    assert shop.refund("T1", 500) == first


def test_another_principal_is_told_that_a_key_ran_and_gets_no_result(project):
    shop = Shop(project, key="ticket")
    shop.refund("T1", 500)
    with shop.guard.context(principal="colleague"):
        for cents in (500, 1):
            action = refused(Denied, shop.refund, "T1", cents)
            assert ("already ran" in action.reason, action.result, action.args["cents"]) == (True, None, cents)
    assert shop.paid == [500]


@pytest.mark.parametrize("cents", [1, 9000])
def test_another_principal_voids_no_request_and_cannot_spend_its_approval(project, cents):
    shop = Shop(project, ASK_ABOVE_5000, key="ticket")
    waiting = refused(ApprovalPending, shop.refund, "T1", 9000)
    shop.guard.approve(waiting.id, by="lead")
    with shop.guard.context(principal="colleague"):
        assert "is waiting" in refused(Denied, shop.refund, "T1", cents).reason
    assert (shop.state(waiting), shop.refund("T1", 9000), shop.paid) == ("APPROVED", {"refund": 1}, [9000])


def test_another_principal_may_use_a_key_once_its_attempt_is_ruled_out(project):
    shop = Shop(project, key="ticket", readback=True, settles_within="1m")
    shop.fault = "drop"
    refused(OutcomeUnknown, shop.refund, "T1", 500)
    with shop.guard.context(principal="colleague"):
        assert "may have run" in refused(Denied, shop.refund, "T1", 500).reason
        shop.skipped = 61
        assert shop.refund("T1", 500) == {"refund": 1}


def test_a_write_cannot_be_declared_where_its_ledger_would_follow_the_working_folder(project):
    (project.folder / "tallystick.yaml").unlink(missing_ok=True)
    with Guard() as guard:
        assert guard.tool(name="look", effect="read")(lambda: 1)() == 1
        with pytest.raises(InputError, match="tallystick init"):
            guard.tool(name="pay")(lambda: 1)
    with Guard(ledger=project.folder / "own.db") as guard:
        refused(ApprovalPending, guard.tool(name="pay")(lambda: 1))
