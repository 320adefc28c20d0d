"""A deploy changes a tool, and the caller makes the same request again. Each `Program` is one version of the code."""

import asyncio
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tallystick import (
    ApprovalPending,
    Conflict,
    Denied,
    Duplicate,
    Guard,
    InputError,
    OutcomeUnknown,
    Readback,
    current_action,
)
from tallystick.guard import context
from tallystick.guard.execution.deploys import Deployment

from support.shop import ALLOW, refused

pytestmark = pytest.mark.both_stores


class Bank:
    def __init__(self, project):
        self.project, self.sent, self.loses = project, [], False
        project.write("tallystick.yaml", ALLOW)

    def deploy(self, parameters, name="pay", types=(), **options):
        """A new program with one tool, which has these parameters."""
        scope = {"send": self._send, "Decimal": Decimal, "UUID": UUID, **dict(types)}
        exec(f"def {name}({parameters}): return send()", scope)
        self.guard = Guard(self.project.folder / "tallystick.yaml")
        return self.guard.tool(**options)(scope[name])

    def lose(self, tool, *args, **kwargs):
        """Makes a call whose answer is lost, in a conversation of its own."""
        self.loses = True
        with self.guard.context(scope="an earlier chat"):
            return refused(OutcomeUnknown, tool, *args, **kwargs)

    def _send(self):
        self.sent.append(current_action().idempotency_key)
        loses, self.loses = self.loses, False
        if loses:
            raise TimeoutError
        return len(self.sent)


@pytest.fixture
def bank(project):
    return Bank(project)


@pytest.mark.parametrize(
    ("first", "again", "later_default"),
    [({"to": {}}, {"to": {"country": "JP"}}, 1), ({"fee": 1}, {"fee": 1}, 2), ({}, {}, 2)],
)
def test_a_json_schemas_defaults_make_no_new_call_even_when_they_change(bank, first, again, later_default):
    def deploy(fee):
        schema = {"properties": {"fee": {"default": fee}, "to": {"properties": {"country": {"default": "JP"}}}}}
        return Guard(bank.project.folder / "tallystick.yaml").tool(lambda args: bank._send(), name="pay", schema=schema)

    deploy(1)(first)
    refused(Duplicate, deploy(later_default), again)


@dataclass
class Payee:
    name: str


@dataclass
class PayeeLater:
    name: str
    country: str = "JP"
    tags: list[str] = field(default_factory=list)


class Model(pydantic.BaseModel):
    name: str


class ModelLater(Model):
    urgent: bool = False


TYPES = {each.__name__: each for each in (Payee, PayeeLater, Model, ModelLater)}
BEFORE = "ticket: str, cents: int"
CALL = {"ticket": "T1", "cents": 5}
UPPER = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
CHANGES = {
    "an optional parameter": (BEFORE, CALL, f"{BEFORE}, memo: str = ''", CALL),
    "several, in the middle": (BEFORE, CALL, "ticket: str, *, tags: list[str] = [], cents: int, n: int = 3", CALL),
    "a default": (f"{BEFORE}, fee: int = 0", CALL, f"{BEFORE}, fee: Decimal = Decimal('1.50')", CALL),
    "a default that is then written out": (BEFORE, CALL, f"{BEFORE}, memo: str = ''", CALL | {"memo": ""}),
    "the order": (BEFORE, CALL, "cents: int, ticket: str", CALL),
    "an argument's name": (BEFORE, CALL, "ticket: str, amount: int", {"ticket": "T1", "amount": 5}),
    "the name of the key": (BEFORE, CALL, "ticket_id: str, cents: int", {"ticket_id": "T1", "cents": 5}),
    "to text": (BEFORE, CALL, "ticket: str, cents: str", CALL | {"cents": "5"}),
    "to a decimal": (BEFORE, CALL, "ticket: str, cents: Decimal", CALL | {"cents": "5.00"}),
    "to a list": (BEFORE, CALL, "ticket: str, cents: list[int]", CALL | {"cents": [5]}),
    "a nested field": (
        "ticket: str, to: list[Payee]",
        {"ticket": "T1", "to": [Payee("佐藤")]},
        "ticket: str, to: list[PayeeLater]",
        {"ticket": "T1", "to": [PayeeLater("佐藤")]},
    ),
    "a model's field": (
        "ticket: str, to: Model",
        {"ticket": "T1", "to": {"name": "佐藤"}},
        "ticket: str, to: ModelLater",
        {"ticket": "T1", "to": {"name": "佐藤"}},
    ),
    "to a UUID": ("ticket: str", {"ticket": UPPER}, "ticket: UUID", {"ticket": UPPER}),
}


def versions(change, rollback):
    old, old_call, new, new_call = CHANGES[change]
    return [(new, new_call), (old, old_call)] if rollback else [(old, old_call), (new, new_call)]


@pytest.mark.parametrize("rollback", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_an_action_keeps_its_identity_when_the_signature_changes(bank, change, rollback):
    (first, call), (second, retry) = versions(change, rollback)
    keyed = bank.deploy(first, "refund", TYPES, key=next(iter(call)), distinct_from="pay")
    assert keyed(**call) == 1
    lost = bank.lose(bank.deploy(first, types=TYPES), **call)

    assert bank.deploy(second, "refund", TYPES, key=next(iter(retry)), distinct_from="pay")(**retry) == 1
    assert refused(OutcomeUnknown, bank.deploy(second, types=TYPES), **retry).id == lost.id
    assert len(bank.sent) == 2


def test_other_requests_still_run_after_a_deploy_and_other_arguments_still_conflict(bank):
    bank.deploy(BEFORE, "refund", key="ticket", distinct_from="pay")("T1", 5)
    bank.lose(bank.deploy(BEFORE), "T1", 5)
    refund = bank.deploy(f"{BEFORE}, memo: str = ''", "refund", key="ticket", distinct_from="pay")
    refused(Conflict, refund, "T1", 6)
    refused(Conflict, refund, "T1", 5, memo="again")
    assert refund("T2", 5) == 3
    assert bank.deploy(f"{BEFORE}, memo: str = ''")("T1", 6) == 4


def test_two_versions_side_by_side_know_each_others_writes(bank):
    old, new = bank.deploy(BEFORE), bank.deploy(f"{BEFORE}, memo: str = ''")
    old("T1", 5)
    new("T2", 5)
    assert refused(Duplicate, new, "T1", 5).state == refused(Duplicate, old, "T2", 5).state == "PENDING"
    assert len(bank.sent) == 2


@pytest.mark.parametrize(
    ("first", "call", "second", "retry"),
    [
        (BEFORE, CALL, f"{BEFORE}, memo: str = ''", CALL | {"memo": "the model fills it in"}),
        (BEFORE, CALL, f"{BEFORE}, currency: str", CALL | {"currency": "JPY"}),
        (f"{BEFORE}, reason: str", CALL | {"reason": "late"}, BEFORE, CALL),
    ],
)
def test_a_call_that_only_may_be_an_unknown_write_asks_until_that_is_settled(bank, first, call, second, retry):
    lost = bank.lose(bank.deploy(first), **call)
    pay = bank.deploy(second)
    assert lost.id in refused(ApprovalPending, pay, **retry).reason
    bank.guard.resolve(lost.id, applied=False, by="lead")
    assert pay(**retry) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["ticket", "cents"], ["cents", "ticket"]),
        ("ticket", ["ticket", "cents"]),
        (["ticket", "cents"], "ticket"),
        ("ticket", lambda args: args["ticket"]),
    ],
)
def test_a_key_that_is_made_another_way_still_replays(bank, old, new):
    bank.deploy(BEFORE, key=old)("T1", 5)
    assert (bank.deploy(BEFORE, key=new)("T1", 5), len(bank.sent)) == (1, 1)


def test_a_key_that_was_widened_lets_the_new_requests_run(bank):
    bank.deploy(BEFORE, key="ticket")("T1", 5)
    assert bank.deploy(BEFORE, key=["ticket", "cents"])("T1", 6) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (None, "ticket"),
        ("ticket", None),
        ("ticket", lambda args: f"refund-{args['ticket']}"),
        (lambda args: f"a-{args['ticket']}", lambda args: f"b-{args['ticket']}"),
        (lambda args: f"a-{args['ticket']}", "ticket"),
    ],
)
def test_a_key_that_cannot_be_translated_asks_before_the_same_arguments_run_again(bank, old, new):
    bank.deploy(BEFORE, key=old)("T1", 5)
    pay = bank.deploy(BEFORE, key=new)
    held = refused(ApprovalPending, pay, "T1", 5)
    assert pay("T2", 5) == 2
    bank.guard.approve(held.id, by="lead")
    assert pay("T1", 5) == 3


def test_a_renamed_tool_asks_until_it_says_what_it_was(bank):
    bank.deploy(BEFORE, key="ticket")("T1", 5)
    held = refused(ApprovalPending, bank.deploy(BEFORE, "send_money", key="ticket"), "T1", 5)
    assert 'formerly="pay"' in held.reason
    renamed = bank.deploy(f"{BEFORE}, memo: str = ''", "send_money", key="ticket", formerly="pay")
    assert (renamed("T1", 5), renamed("T2", 5)) == (1, 2)
    assert bank.deploy(BEFORE, key="ticket")("T2", 5) == 2  # The old version is still running somewhere.


def test_a_renamed_tool_reads_back_and_resumes_the_actions_of_its_old_name(bank):
    lost = bank.lose(bank.deploy(BEFORE, key="ticket"), "T1", 5)
    bank.deploy(BEFORE, "send_money", key="ticket", formerly="pay", readback=lambda action: Readback.match("found"))
    assert [(action.id, action.state) for action in bank.guard.reconcile().settled] == [(lost.id, "VERIFIED")]
    assert (bank.guard.resume(lost.id), len(bank.sent)) == ("found", 1)


def test_after_a_rollback_the_old_name_reads_back_the_actions_of_the_new(bank):
    bank.lose(bank.deploy(BEFORE, "send_money", key="ticket", formerly="pay"), "T1", 5)
    pay = bank.deploy(BEFORE, key="ticket", readback=lambda action: Readback.match("found"))
    assert (pay("T1", 5), len(bank.sent)) == ("found", 1)


def test_tools_that_are_known_to_differ_never_hold_each_other(bank):
    charge = bank.deploy(BEFORE, "charge", key="ticket")

    @bank.guard.tool(key="ticket")
    def refund(ticket: str, cents: int) -> None:
        bank.sent.append("refund")

    charge("T1", 5)
    refund("T1", 5)
    charge("T2", 5)
    bank.deploy(BEFORE, "refund", key="ticket")("T2", 5)  # `charge` has been removed.
    bank.deploy(BEFORE, "invoice", key="ticket", distinct_from=["charge", "refund"])("T1", 5)  # Another service.
    assert len(bank.sent) == 5


def test_another_programs_tool_that_shares_only_some_arguments_holds_nothing(bank):
    @Guard(bank.project.folder / "tallystick.yaml").tool(key="ticket")
    def close_ticket(ticket: str) -> None: ...

    close_ticket("T1")
    assert bank.deploy(BEFORE, key="ticket")("T1", 5) == 1
    # In the module that had `pay`, it may be that tool under a new name.
    refused(ApprovalPending, bank.deploy(f"{BEFORE}, memo: str", "send_money", key="ticket"), "T1", 5, "sorry")


def test_a_former_name_cannot_also_be_a_tool(bank):
    bank.deploy(BEFORE)
    with pytest.raises(InputError, match="both go by pay"):
        bank.guard.tool(name="send_money", formerly="pay")(lambda: None)


def test_an_operation_id_outlasts_a_rename(bank):
    old, new = bank.deploy(BEFORE), bank.deploy(BEFORE, "send_money", formerly="pay")
    with bank.guard.context(operation_id="job-1"):
        assert old("T1", 5) == new("T1", 5) == 1


def test_a_request_approved_before_its_key_changed_does_not_run_a_second_time(bank):
    bank.project.write("tallystick.yaml", "policy: [{tool: pay, then: ask}]")
    held = refused(ApprovalPending, bank.deploy(BEFORE, key=lambda args: f"a-{args['ticket']}"), "T1", 5)
    bank.guard.approve(held.id, by="lead")
    pay = bank.deploy(BEFORE, key="ticket")
    assert bank.guard.resume(held.id) == pay("T1", 5) == 1


def test_a_rejection_outlasts_a_deploy(bank):
    bank.project.write("tallystick.yaml", "policy: [{tool: pay, then: ask}]")
    held = refused(ApprovalPending, bank.deploy(BEFORE), "T1", 5)
    bank.guard.reject(held.id, by="lead")
    assert refused(Denied, bank.deploy(f"{BEFORE}, memo: str = ''"), "T1", 5).id == held.id


def test_a_program_that_runs_under_another_account_repeats_nothing(bank, monkeypatch):
    monkeypatch.setattr(context, "account", lambda: "root")
    bank.deploy(BEFORE, "refund", key="ticket", distinct_from="pay")("T1", 5)
    pay = bank.deploy(BEFORE)
    pay("T2", 5)
    bank.lose(pay, "T3", 5)
    monkeypatch.setattr(context, "account", lambda: "app")
    assert bank.deploy(BEFORE, "refund", key="ticket", distinct_from="pay")("T1", 5) == 1
    pay = bank.deploy(BEFORE)
    refused(ApprovalPending, pay, "T2", 5)
    refused(ApprovalPending, pay, "T3", 5)
    assert pay("T4", 5) == 4


def test_identity_outlasts_erasure(bank, project):
    bank.deploy(BEFORE, key=["ticket", "cents"])("T1", 5)
    assert project.cli("ledger", "erase", bank.guard.actions()[0].id).returncode == 0
    refused(Duplicate, bank.deploy(f"{BEFORE}, memo: str = ''", key=["cents", "ticket"]), "T1", 5)


@pytest.mark.medium
@pytest.mark.only_on("sqlite")
def test_a_default_is_not_stored_in_clear_and_one_that_changes_at_each_start_is_bounded(bank, project):
    for start in range(40):
        assert bank.deploy(f"{BEFORE}, salt: str = 'DUMMY-{start}'", key="ticket")(f"T{start}", 5) == start + 1
    assert len(bank.guard.registry.tools.versions.known) == 32
    assert b"DUMMY" not in b"".join(each.read_bytes() for each in project.ledger.parent.glob("ledger.db*"))


def test_versions_that_start_at_once_pay_once(bank):
    async def pay(ticket: str, cents: int) -> None:
        bank.sent.append(ticket)

    async def later(ticket: str, cents: int, memo: str = "") -> None:
        bank.sent.append(ticket)

    async def race():
        tools = [Guard().tool(name="pay")(each) for each in (pay, later)]
        await asyncio.gather(*(tool(f"T{n}", 5) for n in range(20) for tool in tools), return_exceptions=True)

    asyncio.run(race())
    assert sorted(bank.sent) == sorted(f"T{n}" for n in range(20))


OPTIONAL = ["memo: str = ''", "memo: str = 'none'", "fee: int = 0", "tags: list[str] = []", "rate: float | None = None"]
SIGNATURES = st.tuples(
    st.sampled_from(["cents", "amount"]),
    st.sampled_from([int, str, float]),
    st.lists(st.sampled_from(OPTIONAL), unique_by=lambda each: each.partition(":")[0], max_size=3),
)
_used = []


@pytest.mark.medium
@pytest.mark.only_on("sqlite")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(SIGNATURES, min_size=2, max_size=4), st.booleans())
def test_no_series_of_deploys_repeats_a_write(bank, signatures, is_keyed):
    name, before = f"pay{len(_used)}", len(bank.sent)
    _used.append(name)
    for number, (amount, kind, optional) in enumerate(signatures):
        parameters = ", ".join([f"ticket: str, {amount}: {kind.__name__}", *optional])
        pay = bank.deploy(parameters, name, key="ticket" if is_keyed else None, distinct_from=_used[:-1])
        if is_keyed or not number:
            assert pay("T1", kind(5)) == before + 1
        else:
            refused(Duplicate, pay, "T1", kind(5))
        bank.guard.close()
    assert len(bank.sent) == before + 1


def test_a_new_version_reads_earlier_actions_once_and_off_the_event_loop(project, monkeypatch):
    readers = []
    monkeypatch.setattr(Deployment, "_unsettled", lambda _: readers.append(threading.current_thread()) or {})
    project.write("tallystick.yaml", ALLOW)
    guard = Guard(project.folder / "tallystick.yaml")

    @guard.tool(key="ticket")
    async def refund(ticket: str) -> str:
        return ticket

    async def first_calls():
        return await asyncio.gather(refund("T1"), refund("T2"))

    assert asyncio.run(first_calls()) == ["T1", "T2"]
    assert len(readers) == 1
    assert threading.current_thread() not in readers


def test_calls_keep_their_order_behind_a_look_back_even_if_its_own_call_is_cancelled(project):
    project.write("tallystick.yaml", "policy: [{tool: '*', then: allow}]")
    guard = Guard(project.folder / "tallystick.yaml")
    ran = []

    @guard.tool()
    async def known(n: int) -> None:
        ran.append(n)

    @guard.tool()
    async def deployed(n: int) -> None:
        ran.append(n)

    async def calls():
        await known(0)
        tasks = [asyncio.create_task(each) for each in (deployed(1), deployed(2), known(3), deployed(4))]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.wait(tasks)

    asyncio.run(calls())
    assert ran == [0, 2, 3, 4]
