"""A wall clock that jumps, either way, repeats no effect and passes no rule. Time that really passes still counts."""

import itertools
import random
import time
from datetime import datetime

import pytest

from tallystick import ApprovalPending, Denied, Duplicate, Guard, OutcomeUnknown, Readback
from tallystick.console.auth.accounts import Accounts
from tallystick.guard.actions import timeline
from tallystick.ledger import Ledger, verify
from tallystick.proxy.tokens import Holder, Tokens

from support.clocks import DAY, HOUR, YEAR, Clocks
from support.shop import ALLOW, refused

pytestmark = pytest.mark.both_stores
either_way = pytest.mark.parametrize("jump", [YEAR, -YEAR])

ASK = "policy: [{tool: pay, then: ask}]"
ONE_A_DAY = "policy: [{tool: pay, then: allow}]\nlimits: [{tool: pay, max: 1, every: 1d}]"


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


class Till:
    """A program that pays, with the guard's own clock. Its readback never finds anything."""

    def __init__(self, project, policy=ALLOW, *, lose=False, **options):
        project.write("tallystick.yaml", policy)
        self.guard = Guard(principal="agent")
        self.paid = []

        @self.guard.tool(**options)
        def pay(ticket: str) -> str:
            self.paid.append(ticket)
            if lose:
                raise ConnectionResetError("no answer")
            return "paid"

        self.pay = pay


def unsettled(project):
    options = {"readback": lambda action: Readback.absent(), "settles_within": "10m", "readback_for": 0}
    return Till(project, lose=True, key="ticket", **options)


def assert_retried_only_after_ten_minutes(project, clocks):
    till = unsettled(project)
    refused(OutcomeUnknown, till.pay, "T1")
    assert till.paid == []
    clocks.wait(601)
    refused(OutcomeUnknown, till.pay, "T1")
    assert till.paid == ["T1"]


@pytest.mark.parametrize(("before", "after"), [(0, YEAR), (-YEAR, 0), (0, -YEAR)])
@pytest.mark.parametrize("reboots", [False, True])
def test_an_absent_effect_is_ruled_out_only_when_its_time_has_really_passed(project, clocks, before, after, reboots):
    clocks.wrong_by = before
    refused(OutcomeUnknown, unsettled(project).pay, "T1")
    if reboots:
        clocks.reboot(off_for=60)
    clocks.wrong_by = after
    assert_retried_only_after_ten_minutes(project, clocks)


@either_way
def test_a_jump_does_not_end_the_duplicate_window(project, clocks, jump):
    till = Till(project)
    till.pay("T1")
    clocks.wrong_by = jump
    refused(Duplicate, till.pay, "T1")
    clocks.wait(30 * DAY)
    till.pay("T1")
    assert till.paid == ["T1", "T1"]


@pytest.mark.medium
def test_a_limit_follows_the_time_that_really_passed_whatever_the_clock_does(project, clocks):
    till = Till(project, ONE_A_DAY)
    dice = random.Random(1)
    paid_at = []
    for ticket in range(150):
        clocks.wrong_by = dice.choice([0, HOUR, DAY, YEAR]) * dice.choice([1, -1])
        clocks.wait(HOUR)
        try:
            till.pay(str(ticket))
        except Denied:
            continue
        paid_at.append(ticket)
    assert len(paid_at) >= 6
    assert all(24 <= later - earlier <= 26 for earlier, later in itertools.pairwise(paid_at))


@either_way
def test_a_rejection_stands_through_a_jump(project, clocks, jump):
    till = Till(project, ASK)
    till.guard.reject(refused(ApprovalPending, till.pay, "T1").id, by="ann")
    clocks.wrong_by = jump
    refused(Denied, till.pay, "T1")


@pytest.mark.parametrize("how", ["set back", "off", "off and set back"])
def test_an_approval_never_outlives_its_expiry(project, clocks, how):
    till = Till(project, ASK)
    till.guard.approve(refused(ApprovalPending, till.pay, "T1").id, by="ann")
    if "off" in how:
        clocks.reboot(off_for=30 * DAY)
    else:
        clocks.wait(30 * DAY)
    if "set back" in how:
        clocks.wrong_by = -YEAR
    refused(ApprovalPending, till.pay, "T1")
    assert till.paid == []


def test_an_approval_survives_a_short_reboot(project, clocks):
    till = Till(project, ASK)
    till.guard.approve(refused(ApprovalPending, till.pay, "T1").id, by="ann")
    clocks.reboot(off_for=60)
    assert till.pay("T1") == "paid"
    assert verify(project.ledger).ok


@pytest.mark.parametrize(("vouched_before", "vouched_after"), [(True, True), (True, False), (False, True)])
def test_time_switched_off_counts_only_if_something_vouches_for_it(
    project, database, clocks, vouched_before, vouched_after
):
    clocks.is_synchronised = vouched_before
    Till(project, ONE_A_DAY).pay("T1")
    clocks.reboot(off_for=2 * DAY)
    clocks.is_synchronised = vouched_after
    till = Till(project, ONE_A_DAY)
    if database or (vouched_before and vouched_after):
        assert till.pay("T2") == "paid"
    else:
        refused(Denied, till.pay, "T2")


def test_people_are_shown_the_right_time_once_the_clock_is_right(project, clocks):
    clocks.wrong_by = -YEAR
    till = Till(project, ASK)
    refused(ApprovalPending, till.pay, "T1")
    clocks.wrong_by = 0
    action = refused(ApprovalPending, till.pay, "T2")
    shown = timeline.summary(till.guard.registry, till.guard.registry.actions.find(action.id, None))
    assert datetime.fromisoformat(shown["at"]).timestamp() == pytest.approx(time.time(), abs=60)
    assert 0 < action.deadline.timestamp() - time.time() <= 7 * DAY


def test_actions_are_listed_in_the_order_in_which_they_came(project, clocks):
    till = Till(project)
    for ticket, clocks.wrong_by in enumerate([0, YEAR, -YEAR, 0]):
        till.pay(str(ticket))
    assert [action.args["ticket"] for action in till.guard.actions()] == ["3", "2", "1", "0"]


def test_a_token_ends_on_time_when_the_clock_is_set_back_and_is_not_lost_when_it_is_set_forward(
    project, database, clocks
):
    registry = Till(project).guard.registry
    accounts, tokens = Accounts(registry), Tokens(registry, "bank")
    secret, _ = accounts.issue(None, "token", DAY)
    bearer = tokens.issue(Holder("agent", expires=time.time() + DAY))
    clocks.wrong_by = YEAR
    accounts.issue(None, "link", 60)
    clocks.wrong_by = -YEAR
    assert accounts.holder(secret, "token")
    assert tokens.holder_of(bearer)
    clocks.wait(DAY + 1)
    assert (accounts.holder(secret, "token"), tokens.holder_of(bearer)) == (None, None)


@either_way
@pytest.mark.only_on("postgresql")
def test_a_jump_of_the_database_servers_clock_is_not_counted(project, clocks, jump):
    refused(OutcomeUnknown, unsettled(project).pay, "T1")
    clocks.set_server(wrong_by=jump)
    assert_retried_only_after_ten_minutes(project, clocks)


@pytest.mark.only_on("sqlite")
def test_steady_time_does_not_go_back_with_a_virtual_machines_snapshot(project, clocks):
    till = Till(project)
    clocks.wait(DAY)
    till.pay("T1")
    reached = till.guard.registry.clock()
    clocks.wait(-DAY)
    with Ledger(project.ledger) as ledger:
        assert ledger.store.clock() == pytest.approx(reached, abs=60)


@pytest.mark.medium
def test_a_backup_from_an_earlier_boot_restores_with_its_limits(project, clocks):
    Till(project, ONE_A_DAY).pay("T1")
    assert project.cli("ledger", "backup", "ledger.backup").returncode == 0
    done = project.cli("ledger", "restore", "ledger.backup")
    assert done.returncode == 0, done.stderr
    assert project.cli("ledger", "close-gap", "--note", "Nothing ran since").returncode == 0
    refused(Denied, Till(project, ONE_A_DAY).pay, "T2")
