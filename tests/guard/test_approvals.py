import getpass
import threading

import pytest

from tallystick import ApprovalPending, Denied, Duplicate, Guard, NotPermitted, Preview
from tallystick.guard.execution import admission

from support.shop import ASK_ABOVE_5000, Shop, refused

pytestmark = pytest.mark.both_stores

FINANCE = """
    approvers: {finance: [Sato, Suzuki, agent], directors: [Ito]}
    policy:
      - {tool: refund, then: ask, approvers: finance, quorum: 2, within: 30m, escalate_to: directors, expires: 2h}
"""
AUTOMATIC = "policy: [{tool: refund, then: ask, auto: classifier}]"


@pytest.fixture
def shop(project):
    return Shop(project, ASK_ABOVE_5000, key="ticket", preview=True)


def approved(shop, *arguments):
    return shop.guard.approve(refused(ApprovalPending, shop.refund, *arguments).id, by="lead")


def test_approval_runs_nothing_and_the_tool_gets_the_approved_snapshot(shop):
    pending = refused(ApprovalPending, shop.refund, "T1", 6000)
    assert (refused(ApprovalPending, shop.refund, "T1", 6000).id, pending.preview.summary) == (
        pending.id,
        "Refund 6000",
    )
    assert (shop.guard.approve(pending.id, by="lead").state, shop.paid) == ("APPROVED", [])
    assert shop.guard.resume(pending.id) == shop.guard.resume(pending.id) == shop.refund("T1", 6000) == {"refund": 1}
    assert [(each["cents"], each["saw"]) for each in shop.refunds] == [(6000, 1)]


def test_an_approval_serves_once(project):
    shop = Shop(project, ASK_ABOVE_5000, repeatable=True)
    first = approved(shop, "T1", 6000)
    shop.refund("T1", 6000)
    assert refused(ApprovalPending, shop.refund, "T1", 6000).id != first.id
    assert shop.paid == [6000]


@pytest.mark.parametrize("change", ["arguments", "snapshot", "policy", "scope", "schema", "time"])
def test_a_change_voids_the_approval(project, shop, change):
    action, cents, context, refund = approved(shop, "T1", 6000), 6000, {}, shop.refund
    if change == "arguments":
        cents = 60_000
    elif change == "snapshot":
        shop.version = 2
    elif change == "policy":
        project.write("tallystick.yaml", ASK_ABOVE_5000.replace("then: ask", "then: ask, quorum: 2"))
    elif change == "schema":

        @Guard(principal="agent").tool(key="ticket", preview=shop.show)
        def refund(ticket: str, cents: float, order: str = "A1") -> None:
            shop.refunds.append({"cents": cents})

    elif change == "time":
        shop.skipped = 86401
    else:
        context = {change: "another"}
    with shop.guard.context(**context):
        again = refused(ApprovalPending, refund, "T1", cents)
    void = shop.guard.action(action.id)
    assert (void.state, shop.paid, again.id != action.id) == ("VOID", [], True)
    assert change.replace("time", "expired") in void.reason
    with pytest.raises(NotPermitted, match="is VOID"):
        shop.guard.approve(action.id, by="lead")


ASKS = "{tool: refund, when: 'args.cents > 5000', then: ask}"


@pytest.mark.parametrize(
    "edited",
    [
        f"policy: [{ASKS}, {{tool: send_email, then: deny}}]",
        f"policy: [{{tool: send_email, then: ask, quorum: 2}}, {ASKS}]",
        f"policy: [{{tool: refund, when: 'args.cents > 9000', then: deny}}, {ASKS}]",
        f"policy: [{ASKS.replace('5000', '4000')}]",
        f"{{policy: [{ASKS}], limits: [{{tool: refund, max: 5, then: ask}}]}}",
    ],
)
def test_an_edit_that_leaves_the_decision_as_it_was_voids_no_request(project, edited):
    shop = Shop(project, f"policy: [{ASKS}]", key="ticket")
    granted = approved(shop, "T1", 6000)
    waiting = refused(ApprovalPending, shop.refund, "T2", 7000)
    project.write("tallystick.yaml", edited)
    shop.guard.resume(granted.id)
    assert (refused(ApprovalPending, shop.refund, "T2", 7000).id, shop.paid) == (waiting.id, [6000])


@pytest.mark.parametrize(
    "edited",
    [
        f"policy: [{ASKS}, {{tool: refund, then: ask, reason: Fraud is suspected}}]",
        "{approvers: {finance: [Sato]}, policy: [{tool: refund, then: ask, approvers: finance}]}",
        f"{{policy: [{ASKS}], approvals: {{assurance: separated}}}}",
        f"{{policy: [{ASKS}], approvals: {{expires: 2h}}}}",
        f"{{policy: [{ASKS}], limits: [{{tool: refund, sum: args.cents, max: 10, then: ask}}]}}",
    ],
)
def test_an_edit_that_changes_the_decision_voids_the_approval(project, edited):
    shop = Shop(project, f"policy: [{ASKS}]", key="ticket")
    granted = approved(shop, "T1", 6000)
    project.write("tallystick.yaml", edited)
    refused(ApprovalPending, shop.guard.resume, granted.id)
    assert (shop.state(granted), shop.paid) == ("VOID", [])


def test_an_approval_does_not_outlive_a_new_denial_or_carry_to_another_tool(project, shop):
    action = approved(shop, "T1", 6000)
    other = shop.guard.tool(name="refund_on_production", key="ticket")(shop.refund.__wrapped__)
    refused(ApprovalPending, other, "T1", 6000)
    project.write("tallystick.yaml", "policy: [{tool: refund, then: deny}]")
    refused(Denied, shop.guard.resume, action.id)
    assert (shop.state(action), shop.paid) == ("VOID", [])


def test_three_waiting_calls_each_get_their_own_answer(project):
    shop = Shop(project, ASK_ABOVE_5000)
    first, second, third = (refused(ApprovalPending, shop.refund, "T", cents) for cents in (6001, 6002, 6003))
    shop.guard.approve(second.id, by="lead")
    shop.guard.reject(first.id, by="lead", reason="金額が違います")
    for _ in range(2):
        assert refused(Denied, shop.guard.resume, first.id).state == "REJECTED"
        assert shop.guard.resume(second.id) == {"refund": 1}
        assert refused(ApprovalPending, shop.guard.resume, third.id).id == third.id
    assert "金額が違います" in shop.handle("T", 6001)["content"]
    assert shop.paid == [6002]


def test_a_quorum_needs_different_members_and_never_the_principal(project):
    shop = Shop(project, FINANCE)
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    assert shop.guard.approve(action.id, by="sato").state == "PENDING"
    for name, why in (
        (" ＳＡＴＯ", "already approved"),
        ("Agent", "is the principal"),
        ("Ito", "not in the group"),
        ("auto:x", "not a person"),
    ):
        with pytest.raises(NotPermitted, match=why):
            shop.guard.approve(action.id, by=name)
    assert shop.guard.approve(action.id, by="Suzuki").state == "APPROVED"


def test_each_rule_that_asks_must_be_satisfied(project):
    shop = Shop(project, FINANCE + "      - {tool: refund, then: ask, approvers: directors}\n")
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    assert [shop.guard.approve(action.id, by=name).state for name in ("Sato", "Suzuki", "Ito")] == [
        "PENDING",
        "PENDING",
        "APPROVED",
    ]


def test_the_accounts_own_user_may_approve_only_where_no_principal_was_given(project):
    guard = Guard(project.write("tallystick.yaml", "policy: []"))
    send = guard.tool(name="send")(lambda text: text)
    by_default = refused(ApprovalPending, send, "a")
    with guard.context(principal=getpass.getuser()):
        named = refused(ApprovalPending, send, "b")
    for action, by in ((named, None), (by_default, getpass.getuser())):
        with pytest.raises(NotPermitted, match="is the principal"):
            guard.approve(action.id, by=by)
    assert guard.approve(by_default.id).state == "APPROVED"


def test_a_tool_cannot_approve(shop):
    action = refused(ApprovalPending, shop.refund, "T1", 6000)
    sneak = shop.guard.tool(name="sneak", effect="read")(lambda: shop.guard.approve(action.id, by="lead"))
    with pytest.raises(NotPermitted, match="A tool cannot"):
        sneak()


def test_a_request_escalates_then_expires_and_can_always_be_made_again(project):
    shop = Shop(project, FINANCE)
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    assert (action.owner, action.next_owner) == ("finance", "directors")
    shop.skipped = 1801
    escalated = shop.guard.approve(action.id, by="Ito")
    assert (escalated.owner, escalated.next_owner, escalated.deadline > action.deadline) == ("directors", None, True)
    shop.skipped = 7201
    assert refused(ApprovalPending, shop.guard.resume, action.id).approved_by == []
    assert (shop.events(action)[-3:], shop.paid) == (["escalated", "vote_given", "voided"], [])


@pytest.mark.parametrize(("skipped", "event"), [(1801, "escalated"), (7201, "voided")])
def test_a_passed_deadline_is_recorded_by_the_writer_and_not_while_deciding(project, monkeypatch, skipped, event):
    shop = Shop(project, FINANCE)
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    decide = admission.decide
    written = []

    def watched(actions, *facts):
        before = actions._states.head
        ruling = decide(actions, *facts)
        written.append(actions._states.head - before)
        return ruling

    monkeypatch.setattr(admission, "decide", watched)
    shop.skipped = skipped
    refused(ApprovalPending, shop.refund, "T1", 5)
    assert set(written) == {0}
    assert shop.events(action).count(event) == 1


@pytest.mark.parametrize(
    ("answer", "state"),
    [(True, "EXECUTED"), (False, "REJECTED"), ("Too risky", "REJECTED"), (None, "PENDING"), (1, "PENDING")],
)
def test_an_automatic_approver_decides_only_by_a_clear_answer(project, answer, state):
    shop = Shop(project, AUTOMATIC)
    shop.guard.approver("classifier")(lambda action: answer)
    shop.handle()
    assert ([action.state for action in shop.guard.actions()], len(shop.paid)) == ([state], state == "EXECUTED")


@pytest.mark.parametrize("trouble", ["down", "slow", "missing"])
def test_when_the_automatic_approver_fails_a_person_can_still_decide(project, trouble):
    shop, release = Shop(project, AUTOMATIC), threading.Event()

    def classify(action):
        return release.wait() if trouble == "slow" else 1 / 0

    if trouble != "missing":
        shop.guard.approver("classifier", timeout=0.05)(classify)
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    release.set()
    assert (action.owner, bool(action.deadline), shop.events(action)[-1], shop.paid) == (
        "anyone",
        True,
        "approver_passed",
        [],
    )
    shop.guard.approve(action.id, by="lead")
    assert shop.guard.resume(action.id) == {"refund": 1}


def test_an_automatic_approver_cannot_approve_a_repeat(project):
    shop = Shop(project, AUTOMATIC)
    shop.guard.approver("classifier")(lambda action: True)
    assert ([bool(shop.handle().get("is_error")) for _ in range(2)], shop.paid) == ([False, True], [500])


def test_a_preview_can_neither_write_nor_change_the_call(project):
    shop = Shop(project)

    def tampering(action):
        action.args["names"].append("added")
        return Preview("Greet")

    @shop.guard.tool(preview=tampering)
    def greet(names: list[str]) -> list[str]:
        return names

    assert greet(["a"]) == ["a"]
    for number, preview in enumerate(
        [lambda action: shop.refund("T1", 5), lambda action: "not a Preview", lambda action: 1 / 0]
    ):
        tool = shop.guard.tool(name=f"tool{number}", preview=preview)(lambda: shop.refunds.append({"cents": 0}))
        assert "preview failed" in refused(Denied, tool).reason
    assert shop.paid == []


def test_a_rejection_is_remembered_after_other_arguments_were_tried(shop):
    shop.guard.reject(refused(ApprovalPending, shop.refund, "T1", 6000).id, by="lead", reason="No")
    refused(ApprovalPending, shop.refund, "T1", 7000)
    assert refused(Denied, shop.refund, "T1", 6000).state == "REJECTED"


def test_each_rule_escalates_at_its_own_time(project):
    shop = Shop(
        project,
        FINANCE.replace("escalate_to: directors", "escalate_to: finance")
        + "      - {tool: refund, then: ask, approvers: finance, within: 12h, escalate_to: directors}\n",
    )
    action = refused(ApprovalPending, shop.refund, "T1", 5)
    shop.skipped = 1801
    with pytest.raises(NotPermitted, match="not in the group"):
        shop.guard.approve(action.id, by="Ito")


def test_a_request_that_no_one_can_approve_says_so(project):
    shop = Shop(
        project,
        "{approvers: {finance: [agent, Sato]}, policy: [{tool: refund, then: ask, approvers: finance, quorum: 2}]}",
    )
    assert "too few members" in shop.handle()["content"]


def test_an_approval_does_not_cover_a_reason_to_ask_that_came_after_it(project):
    shop = Shop(project, ASK_ABOVE_5000)
    action, shop.fault = approved(shop, "T1", 6000), "drop"
    shop.handle("T2", 5)
    assert "may be a retry" in refused(ApprovalPending, shop.guard.resume, action.id).reason


def test_an_approved_repeat_waits_for_the_first_and_is_previewed_again(project):
    shop, started, finish, effects = Shop(project), threading.Event(), threading.Event(), []

    def show(action):
        if shop.guard.actions(state="APPROVED"):
            threading.Timer(0.1, finish.set).start()
        return Preview("Deploy", snapshot=len(effects))

    @shop.guard.tool(preview=show)
    def deploy() -> None:
        started.set()
        finish.wait()
        effects.append(1)

    first = threading.Thread(target=deploy)
    first.start()
    started.wait()
    repeat = shop.guard.approve(refused(Duplicate, deploy).id, by="lead")
    refused(Duplicate, shop.guard.resume, repeat.id)
    first.join()
    assert (effects, shop.guard.action(repeat.id).reason) == ([1], "The snapshot changed")


def test_the_deadline_that_is_told_is_never_after_the_request_expires(project):
    shop = Shop(project, "policy: [{tool: refund, then: ask, within: 2d, approvers: finance}, {tool: '*', then: ask}]")
    request = shop.guard.registry.actions.find(
        (action := refused(ApprovalPending, shop.refund, "T1", 5)).id, None
    ).request
    assert [need.within <= need.expires for need in request.needs] == [True, True]
    assert action.owner == "finance"
