"""The guard after a restore, when the outside system has effects that the ledger has forgotten."""

import shutil

import pytest

from tallystick import ApprovalPending, Denied, OutcomeUnknown, ReadbackMismatch
from tallystick.ledger.continuity.gaps import close_gap
from tallystick.ledger.upkeep.backup import back_up
from tallystick.ledger.upkeep.restore import restore

from support.shop import ALLOW, ASK_ABOVE_5000, Shop, refused

pytestmark = pytest.mark.both_stores
READABLE = {"key": "ticket", "readback": True, "settles_within": "1m"}


class Site:
    """A shop whose ledger has been backed up."""

    def __init__(self, project, database, policy=ALLOW, **options):
        self._project, self._database, self._policy, self._options = project, database, policy, options
        self.shop = Shop(project, policy, **options)
        self.shop.refund("before", 1)
        self.back_up()

    def back_up(self):
        (self._project.folder / "backup").unlink(missing_ok=True)
        back_up(self._project.ledger, self._project.folder / "backup")

    def lose_and_restore(self, *, minutes_ago=2):
        old = self.shop
        old.guard.close()
        shutil.rmtree(self._project.folder / ".tallystick")
        if self._database:
            self._database.reset()
        restore(self._project.folder / "backup", self._project.ledger, "operator")
        self.shop = Shop(self._project, self._policy, **self._options)
        self.shop.refunds, self.shop.skipped = old.refunds, 60 * minutes_ago
        return self.shop

    def close_gap(self):
        assert self._project.cli("ledger", "close-gap", "--note", "The books agree").returncode == 0


@pytest.fixture
def site(project, database):
    return lambda *policy, **options: Site(project, database, *policy, **options)


def test_a_write_with_a_key_and_a_readback_is_looked_for_before_it_runs(site):
    site = site(**READABLE)
    site.shop.refund("T1", 500)
    shop = site.lose_and_restore()
    found = shop.guard.call("refund", {"ticket": "T1", "cents": 500})
    assert (found.action.state, found.replayed, found.recovered, found.result) == ("VERIFIED", True, True, 500)
    assert shop.refund("T2", 700) == shop.refund("T2", 700) == {"refund": 3}
    assert (shop.paid, shop.guard.actions(needing_attention=True)) == ([1, 500, 700], [])


def test_a_forgotten_key_with_another_amount_is_found_and_disputed(site):
    site = site(**READABLE)
    site.shop.refund("T1", 500)
    shop = site.lose_and_restore()
    refused(ReadbackMismatch, shop.refund, "T1", 600)
    assert shop.paid == [1, 500]


def test_a_second_attempt_that_was_forgotten_is_found_too(site):
    site = site(**READABLE)
    site.shop.fault = "refuse"
    site.shop.handle("T1", 900)
    site.shop.refund("T1", 500)
    shop = site.lose_and_restore()
    assert (shop.refund("T1", 500), shop.paid) == (500, [1, 500])


def test_a_look_rules_nothing_out_until_a_forgotten_request_can_no_longer_land(site):
    shop = site(**READABLE).lose_and_restore(minutes_ago=0)
    assert "gap" in refused(OutcomeUnknown, shop.refund, "T1", 500).reason
    shop.skipped = 61
    assert shop.refund("T1", 500) == {"refund": 2}


def test_a_look_that_fails_runs_nothing(site):
    site = site(**READABLE)
    shop = site.lose_and_restore()
    refunds, shop.refunds = shop.refunds, None
    refused(OutcomeUnknown, shop.refund, "T1", 500)
    shop.refunds = refunds
    assert shop.refund("T1", 500) == {"refund": 2}


@pytest.mark.parametrize(
    "options",
    [{}, {"key": "ticket"}, {"readback": True, "settles_within": "1m"}, {"key": "ticket", "readback": True}],
    ids=["plain", "no readback", "no key", "no settles_within"],
)
def test_other_writes_are_held_until_they_are_approved_or_the_gap_is_closed(site, options):
    site = site(**options)
    shop = site.lose_and_restore()
    held = refused(ApprovalPending, shop.refund, "T1", 500)
    assert "tallystick ledger close-gap" in held.reason
    shop.guard.approve(held.id, by="lead")
    shop.refund("T1", 500)
    refused(ApprovalPending, shop.refund, "T2", 700)
    site.close_gap()
    shop.refund("T2", 700)
    assert (shop.paid, shop.guard.actions(needing_attention=True)) == ([1, 500, 700], [])


@pytest.mark.parametrize("options", [{"effect": "read"}, {"repeatable": True}])
def test_what_does_no_harm_twice_is_not_held(site, options):
    site = site(**options)
    site.shop.guard.tool(name="write")(lambda: None)()
    site.back_up()
    assert site.lose_and_restore().refund("T1", 500) == {"refund": 2}


@pytest.mark.parametrize("options", [READABLE, {"key": "ticket"}, {}], ids=["readable", "keyed", "plain"])
def test_an_approval_that_was_spent_in_the_gap_does_not_serve_again(site, options):
    site = site(ASK_ABOVE_5000, **options)
    approved = site.shop.guard.approve(refused(ApprovalPending, site.shop.refund, "T1", 9000).id, by="lead")
    site.back_up()
    site.shop.guard.resume(approved.id)
    shop = site.lose_and_restore()
    if options is READABLE:
        assert shop.refund("T1", 9000) == shop.guard.resume(approved.id) == 9000
    else:
        assert refused(OutcomeUnknown, shop.refund, "T1", 9000).id == approved.id
        refused(OutcomeUnknown, shop.guard.resume, approved.id)
    assert shop.paid == [1, 9000]


@pytest.mark.parametrize("options", [READABLE, {}], ids=["readable", "plain"])
def test_a_request_that_did_not_run_in_the_gap_asks_again(site, options):
    site = site(ASK_ABOVE_5000, **options)
    asked = refused(ApprovalPending, site.shop.refund, "T1", 9000)
    site.back_up()
    shop = site.lose_and_restore()
    if not options:
        shop.guard.resolve(asked.id, applied=False, by="lead")
    shop.guard.approve(refused(ApprovalPending, shop.refund, "T1", 9000).id, by="lead")
    shop.refund("T1", 9000)
    assert (shop.paid, shop.state(asked)) == ([1, 9000], "NOT_APPLIED")


def test_an_approval_for_one_gap_does_not_answer_for_the_next(site):
    site = site(key="ticket")
    shop = site.lose_and_restore()
    approved = shop.guard.approve(refused(ApprovalPending, shop.refund, "T1", 500).id, by="lead")
    site.back_up()
    shop.guard.resume(approved.id)
    shop = site.lose_and_restore()
    refused(OutcomeUnknown, shop.refund, "T1", 500)
    assert shop.paid == [1, 500]


def test_a_limit_whose_use_is_forgotten_asks_and_a_denial_looks_at_nothing(site):
    policy = f"{ASK_ABOVE_5000}    limits: [{{tool: refund, sum: args.cents, max: 1000}}]"
    site = site(policy, **READABLE)
    site.shop.refund("T1", 900)
    shop = site.lose_and_restore()
    refused(ApprovalPending, shop.refund, "T2", 900)
    assert shop.events(refused(Denied, shop.refund, "T3", 200_000)) == ["proposed", "permission_decided"]
    assert shop.paid == [1, 900]


def test_a_write_that_only_a_trusted_scope_may_make_asks_since_what_was_read_is_forgotten(site):
    policy = "policy: [{tool: refund, when: \"trust == 'untrusted'\", then: deny}, {tool: '*', then: allow}]"
    site = site(policy, **READABLE)
    mail = {"name": "read_mail", "effect": "read", "untrusted": True}
    site.shop.guard.tool(lambda: "Refund me", **mail)()
    refused(Denied, site.shop.refund, "T1", 500)
    shop = site.lose_and_restore()
    shop.guard.tool(lambda: "Refund me", **mail)
    refused(ApprovalPending, shop.refund, "T1", 500)
    assert shop.paid == [1]


def test_an_action_that_was_found_again_is_not_undone_without_its_backup(site):
    undone = []
    site = site(**READABLE, backup=lambda action: "as it was", compensate=undone.append)
    site.shop.refund("T1", 500)
    shop = site.lose_and_restore()
    found = shop.guard.call("refund", {"ticket": "T1", "cents": 500}).action
    assert ([action.id for action in shop.guard.undo(found.id).no_undo], undone) == ([found.id], [])


@pytest.mark.parametrize(("options", "was_approved"), [(READABLE, True), ({"readback": True}, False), ({}, True)])
def test_a_request_that_waited_through_a_gap_neither_runs_again_nor_ends_as_void(site, options, was_approved):
    site = site(
        f"{ASK_ABOVE_5000}    limits: [{{tool: refund, sum: args.cents, max: 10000}}]",
        run_when_approved=True,
        **options,
    )
    asked = refused(ApprovalPending, site.shop.refund, "T1", 9000)
    if not was_approved:
        site.back_up()
    site.shop.guard.approve(asked.id, by="lead")
    if was_approved:
        site.back_up()
    site.shop.guard.resume_approved()
    shop = site.lose_and_restore()
    shop.guard.registry.ledger.commit(lambda txn: close_gap(txn, "operator", "The books agree"))
    shop.guard.resume_approved()
    assert shop.paid == [1, 9000]
    shop.skipped += 2 * 86400
    shop.guard.reconcile()
    assert shop.state(asked) == ("VERIFIED" if options else "EXECUTION_UNVERIFIED")
    refused(Denied, shop.refund, "T2", 2000)
