import enum
import pickle
import uuid
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import jsonschema_rs
import msgspec
import pydantic
import pytest

from tallystick import (
    ApprovalPending,
    Denied,
    Duplicate,
    Guard,
    InputError,
    InvalidArguments,
    NotApplied,
    OutcomeUnknown,
    Preview,
    Readback,
    Sensitive,
    current_action,
)
from tallystick.guard.actions import timeline
from tallystick.guard.tools.arguments import JsonSignature
from tallystick.guard.tools.tool import Tool
from tallystick.ledger.upkeep.export import export

from support.shop import ALLOW, Shop, refused

CARD = "4111-2222-3333-4444"
T = TypeVar("T")


class Speed(enum.Enum):
    FAST = "fast"


@dataclass
class Line:
    品名: str
    price: Decimal


class Address(pydantic.BaseModel):
    city: str


@dataclass
class Wallet:
    number: Sensitive[str]


def everything_stored(project):
    """The ledger's files, and all that people are shown of its actions."""
    files = [path for path in project.ledger.parent.iterdir() if path.suffix != ".locks"]
    stored = b"".join(path.read_bytes() for path in files)
    registry = Guard(project.folder / "tallystick.yaml").registry
    return stored + repr([timeline.whole(registry, each) for each in registry.actions.records("", None)]).encode()


def test_rich_arguments_survive_an_approval_and_a_resume(project):
    shop, seen = Shop(project, "policy: []"), []

    @shop.guard.tool()
    def ship(
        id: int, /, lines: list[Line], to: Address, on: date, *, kg: float = 0.1, speed: Speed = Speed.FAST
    ) -> Line:
        seen.append((id, lines, to, on, kg, speed))
        return lines[0]

    arguments = (2**63 + 1, [Line("緑茶", Decimal("3.10"))], Address(city="大阪"), date(2027, 1, 2))
    action = refused(ApprovalPending, ship, *arguments)
    assert refused(ApprovalPending, ship, 2**63, *arguments[1:]).id != action.id
    shop.guard.approve(action.id, by="lead")
    assert shop.guard.resume(action.id) == shop.guard.resume(action.id) == Line("緑茶", Decimal("3.10"))
    assert seen == [(*arguments, 0.1, Speed.FAST)]

    schema = shop.guard.tool_definitions()[1]["input_schema"]
    given = {"id": 1, "lines": [{"品名": "a", "price": "1.5"}], "to": {"city": "b"}, "on": "2027-01-02"}
    assert (jsonschema_rs.is_valid(schema, given), jsonschema_rs.is_valid(schema, given | {"to": {}})) == (True, False)


def test_equal_values_are_an_identical_write_however_they_are_spelled(project):
    @Shop(project).guard.tool()
    def pay(amount: Decimal, tags: dict[str, int]) -> None:
        pass

    pay(Decimal("10.50"), {"a": 1, "b": 2})
    refused(Duplicate, pay, "10.5", {"b": 2, "a": 1})


@pytest.mark.parametrize(
    "given",
    [
        {"cents": "500"},
        {"cents": 5.5},
        {"cents": True},
        {},
        {"cents": 5, "extra": 1},
        {"cents": 5, "mode": "x"},
        [5],
        {"cents": 5, "note": "\ud800"},
    ],
)
def test_arguments_are_checked_before_policy_sees_them(project, given):
    shop, ran = Shop(project), []

    @shop.guard.tool()
    def pay(cents: int, mode: Literal["card"] = "card", note: str = "") -> None:
        ran.append(cents)

    result = shop.guard.handle({"id": "t", "name": "pay", "input": given})
    assert (result["is_error"], "not valid" in result["content"], ran) == (True, True, [])


@pytest.mark.parametrize(
    ("options", "function", "message"),
    [
        ({"key": "tiket"}, lambda ticket: None, "Did you mean 'ticket'"),
        ({"sensitive": ["crad"]}, lambda card: None, "Did you mean 'card'"),
        ({"effect": "read", "key": "a"}, lambda a: None, "is a read"),
        ({}, lambda **anything: None, "Name each argument"),
        ({}, lambda: (yield), "is a generator"),
        ({"name": "refund"}, lambda: None, "already has a tool"),
    ],
)
def test_a_declaration_that_would_protect_less_than_it_seems_is_refused(project, options, function, message):
    with pytest.raises(InputError, match=message):
        Shop(project).guard.tool(**{"name": "tool", **options})(function)


@pytest.mark.medium
@pytest.mark.parametrize("marked_by", ["hint", "option", "settings"])
def test_a_sensitive_field_reaches_the_tool_and_nothing_else(project, marked_by):
    settings = "tools: {pa*: {sensitive: [card]}}\n" * (marked_by == "settings")
    shop, charged = Shop(project, settings + "policy: [{tool: pay, when: 'int(args.card) > 0', then: ask}]"), []

    hint = Sensitive[str] if marked_by == "hint" else str

    @shop.guard.tool(
        key="card",
        resource="card",
        sensitive=["card"] * (marked_by == "option"),
        preview=lambda action: Preview(
            f"Charge {action.args['card']}", action.args["card"], {"card": action.args["card"]}
        ),
        backup=lambda action: action.args["card"],
        readback=lambda action: Readback.match(action.args["card"].replace("-", "")) if charged else Readback.absent(),
    )
    def pay(card: hint, note: str, fault: str = "") -> str:
        if fault:
            raise {"refuse": NotApplied, "crash": RuntimeError}[fault](f"bad card {card}")
        current_action().record_receipt(card)
        charged.append((card, current_action().snapshot))
        return card.replace("-", "")

    said = [refused(Denied, pay, CARD, f"use {CARD}").reason]
    for fault, error in (("refuse", NotApplied), ("crash", OutcomeUnknown), ("", None)):
        action = refused(ApprovalPending, pay, CARD, "note", fault)
        assert action.preview.summary == "Charge [sensitive]"
        shop.guard.approve(action.id, by="lead")
        if error:
            with pytest.raises(error) as raised:
                shop.guard.resume(action.id)
            said += [str(raised.value), str(raised.value.__cause__)]
        if fault == "crash":
            project.cli("actions", "resolve", action.id, "--not-applied", "--note", f"{CARD} was not charged")
    assert shop.guard.resume(action.id) == pay(CARD, "note") == CARD.replace("-", "")
    assert charged == [(CARD, CARD)]
    refused(InvalidArguments, pay, CARD, 5)
    said.append(project.cli("actions", "show", action.id).stdout)
    assert "4111" not in "".join(said)
    assert [secret for secret in (CARD, CARD.replace("-", "")) if secret.encode() in everything_stored(project)] == []


def test_a_mark_deep_in_a_type_is_found_and_a_misspelled_path_hides_the_whole_argument(project):
    @Shop(project).guard.tool(sensitive=["payee.acount"])
    def pay(wallets: list[Wallet], payee: dict, memo: str) -> None:
        pass

    pay([Wallet("secret-one")], {"account": "secret-two"}, "plain-memo")
    stored = everything_stored(project)
    assert (b"secret-" in stored, b"plain-memo" in stored) == (False, True)


def test_what_a_read_returns_is_not_stored(project):
    read = Shop(project, ALLOW).guard.tool(name="read_env", effect="read")(lambda: "API_KEY=hunter2")
    assert (read(), b"hunter2" in everything_stored(project)) == ("API_KEY=hunter2", False)


def test_an_error_can_cross_to_another_process(project):
    with pytest.raises(ApprovalPending) as raised:
        Shop(project, "policy: []").refund("T1", 5)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.action.id, copy.action.args["cents"]) == (str(raised.value), raised.value.action.id, 5)


class Transfer(pydantic.BaseModel):
    token: pydantic.SecretStr
    cents: pydantic.PositiveInt
    link: pydantic.HttpUrl | None = None
    dry_run: bool = pydantic.Field(False, alias="dryRun", exclude=True)


class Scaled(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda value: value * 100)]


class Stamped(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@pytest.mark.medium
def test_a_pydantic_argument_reaches_the_tool_as_it_was_checked(project):
    guard, seen = Shop(project).guard, []

    @guard.tool
    def send(to: Transfer | Address, times: Annotated[int, pydantic.Field(gt=0)] = 1, cc: str = None) -> None:  # noqa: RUF013
        seen.append(to)

    given = {"token": "sk_live_" + "0123456789" * 5, "cents": 5, "link": "https://example.com/a", "dryRun": True}
    action = guard.call("send", {"to": given}).action
    assert seen == [Transfer(**given)]
    assert project.json("actions", "show", action.id)[1]["args"]["to"] == {
        "token": "[sensitive]",
        "cents": 5,
        "link": given["link"],
        "dry_run": True,
    }
    for wrong in ({"cents": -5}, {"cents": "5"}, {"dryrun": True}):
        refused(InvalidArguments, send, given | wrong)
    refused(InvalidArguments, send, given, times=0)
    assert (len(seen), b"0123456789" in everything_stored(project)) == (1, False)


@pytest.mark.parametrize(
    ("hint", "given"), [(Scaled, {"cents": 50}), (Stamped, {}), (Line, {"品名": "a", "price": "1", "dryrun": True})]
)
def test_an_argument_that_would_not_stay_as_it_was_given_is_refused(project, hint, given):
    @Shop(project).guard.tool
    def send(value: hint) -> None:
        pass

    assert refused(InvalidArguments, send, given).state == "DENIED"


def test_a_short_secret_is_masked_only_where_it_stands_alone(project):
    def pay(cents: int, cvv: Sensitive[str], currency: str) -> None:
        pass

    tool = Shop(project, "policy: []").guard.tool(
        preview=lambda action: Preview("Pay {cents}, cvv {cvv}".format(**action.args))
    )
    assert (
        refused(ApprovalPending, tool(partial(pay, currency="JPY")), 90000, "900").preview.summary
        == "Pay 90000, cvv [sensitive]"
    )


@dataclass
class Login:
    user: str
    clientSecret: str


def test_text_under_a_secrets_name_is_sensitive_without_a_mark(project):
    guard = Shop(project, "policy: []").guard

    @guard.tool()
    def connect(login: Login, new_password: str | None, api_key, reset_password: bool, token: str):
        return new_password

    given = Login("sato", "s3cr3t-one"), "s3cr3t-two", "s3cr3t-three", True, "ETH"
    action = refused(ApprovalPending, connect, *given)
    assert timeline.whole(guard.registry, guard.registry.actions.find(action.id, None))["args"] == {
        "login": {"user": "sato", "clientSecret": "[sensitive]"},
        "new_password": "[sensitive]",
        "api_key": "[sensitive]",
        "reset_password": True,
        "token": "ETH",
    }
    guard.approve(action.id, by="lead")
    assert connect(*given) == "s3cr3t-two"
    assert b"s3cr3t" not in b"".join(export(guard.registry.ledger, payloads=True))


class Database(TypedDict):
    host: str
    password: NotRequired[str | None]


@pytest.mark.parametrize(
    "given", [{"host": "production"}, {"host": "production", "password": None}, "production", [{"host": "production"}]]
)
def test_leaving_a_secret_out_hides_nothing_from_the_approver(project, given):
    guard = Shop(project, "policy: []").guard

    @guard.tool(preview=lambda _: Preview("Drop production"))
    def drop(database: Database | list[Database] | str):
        pass

    action = refused(ApprovalPending, drop, given)
    assert project.json("actions", "show", action.id)[1]["args"] == {"database": given}
    assert action.preview.summary == "Drop production"


class Pair(NamedTuple):
    user: str
    password: str


class Packed(msgspec.Struct, array_like=True):
    password: str


@dataclass
class Box(Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (dict[str, Login], {"a": {"user": "sato", "clientSecret": "s3cr3t"}}),
        (Box[Login], {"item": {"user": "sato", "clientSecret": "s3cr3t"}}),
        (Pair, ["sato", "s3cr3t"]),
        (Packed, ["s3cr3t"]),
        (TypedDict("Dotted", {"db.password": str}), {"db.password": "s3cr3t"}),
    ],
)
def test_a_secret_to_which_no_names_lead_is_hidden_with_what_holds_it(project, hint, given):
    @Shop(project).guard.tool
    def connect(value: hint, memo: str) -> None:
        pass

    connect(given, "plain-memo")
    stored = everything_stored(project)
    assert (b"s3cr3t" in stored, b"plain-memo" in stored) == (False, True)


def test_a_servers_text_argument_under_a_secrets_name_is_sensitive():
    properties = {
        "password": {"type": ["string", "null"]},
        "has_password": {"type": "boolean"},
        "secret": {},
        "user": {},
    }
    for name, kind in (("api_key", "string"), ("is_secret", "boolean")):
        properties[name] = {"anyOf": [{"type": kind}, {"type": "null"}]}
    tool = Tool(name="login", function=print, signature=JsonSignature({"properties": properties}))
    assert tool.sensitive_paths([]) == [["password"], ["api_key"]]


def test_arguments_past_the_size_limit_are_refused_and_not_stored(project, monkeypatch):
    monkeypatch.setattr("tallystick.guard.execution.call.MAX_ARGUMENT_BYTES", 2**20)
    shop = Shop(project)
    with pytest.raises(InvalidArguments, match="over 1 MB"):
        shop.refund("T" * 2**20, 500)
    assert len(b"".join(export(shop.guard.registry.ledger, payloads=True))) < 5000


def test_an_argument_given_only_by_position_is_shown_to_the_approver(project):
    @Shop(project, "policy: []").guard.tool
    def pay(cents: int, /, memo: str) -> None:
        pass

    assert refused(ApprovalPending, pay, 5, "rent").args == {"cents": 5, "memo": "rent"}
