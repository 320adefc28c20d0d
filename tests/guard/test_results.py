"""A body that did not run is no success, and a stored result comes back in its own shape or not at all."""

import asyncio
import contextlib
import enum
import functools
import math
import sqlite3
import subprocess
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
import sqlalchemy

from tallystick import Denied, InputError, OutcomeUnknown, Readback, ResultUnavailable
from tallystick.guard.actions.redactor import storable
from tallystick.guard.tools import shapes

from support.shop import Shop


def sends(ticket: str):
    yield ticket


async def sends_async(ticket: str):
    yield ticket


async def send(ticket: str):
    return ticket


class Sender:
    def __call__(self, ticket: str):
        yield ticket


class Transaction:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(sends),
        functools.partial(Sender()),
        Sender(),
        contextlib.contextmanager(sends),
        contextlib.asynccontextmanager(sends_async),
    ],
)
def test_a_generator_is_refused_when_it_is_declared(project, function):
    guard = Shop(project).guard
    with pytest.raises(InputError, match=r"unguarded|not a module, class, method"):
        guard.tool(name="send")(function)
    with pytest.raises(InputError, match=r"compensation.*unguarded"):
        guard.tool(compensate=function)(send)


DEFERRED = {
    "generator": lambda: sends("T1"),
    "async generator": lambda: sends_async("T1"),
    "context manager": lambda: contextlib.contextmanager(sends)("T1"),
    "own context manager": Transaction,
    "map": lambda: map(print, ["T1"]),
    "coroutines": lambda: [send("T1")],
    "nested": lambda: {"sent": (each for each in ["T1"])},
}


@pytest.mark.parametrize("driver", ["sync", "timed", "async"])
@pytest.mark.parametrize("kind", DEFERRED)
def test_work_that_was_only_promised_is_not_recorded_as_done(project, kind, driver):
    guard = Shop(project).guard
    guard.tool(name="send", timeout=60 if driver == "timed" else None)(lambda: DEFERRED[kind]())
    with pytest.raises(OutcomeUnknown, match="whose work had not been done"):
        asyncio.run(guard.acall("send", {})) if driver == "async" else guard.call("send", {})
    assert guard.actions()[0].state == "EXECUTION_UNVERIFIED"


def test_a_compensation_that_did_not_run_is_a_failed_undo(project):
    shop = Shop(project, compensate=lambda action: map(print, [action]))
    shop.refund("T1", 5)
    report = shop.guard.undo(shop.guard.actions()[0].id)
    assert (len(report.failed), report.unconfirmed) == (1, [])


def test_a_future_that_is_still_running_is_recorded_when_it_ends(project):
    guard, future = Shop(project).guard, Future()
    tool = guard.tool(name="send", key="ticket")(lambda ticket: future)
    with pytest.raises(OutcomeUnknown):
        tool("T1")
    future.set_result("sent")
    assert tool("T1") == "sent"


def test_a_coroutine_that_an_async_wrapper_forgot_is_awaited(project):
    @Shop(project).guard.tool()
    async def forgetful(ticket: str):
        return send(ticket)

    assert asyncio.run(forgetful("T1")) == "T1"


def test_work_that_was_done_is_a_success_whatever_gives_its_result(project):
    guard = Shop(project).guard
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        guard.tool(name="create")(lambda: database.execute("create table t (a)"))()
    assert guard.tool(name="collect")(functools.wraps(sends)(lambda ticket: list(sends(ticket))))("T1") == ["T1"]
    assert [action.state for action in guard.actions()] == ["EXECUTED"] * 2


class Colour(enum.StrEnum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    tags: frozenset


class Invoice(pydantic.BaseModel):
    number: int = pydantic.Field(alias="no")
    lines: list
    key: pydantic.SecretStr


class Point(NamedTuple):
    x: int


class Packed(msgspec.Struct):
    at: tuple


VALUES = [
    (1, ("a", [2])),
    {1},
    b"\xff\x00",
    Decimal("1.10"),
    datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    [datetime(2026, 1, 2, tzinfo=UTC), date(2026, 1, 2), timedelta(1, 2, 3)],
    {1: "a", "1": "b", (2, 3): None},
    {"ratio": math.nan, "limit": -math.inf},
    10**30,
    "caf\udce9",
    [uuid.UUID(int=1), Path("a/b"), Colour.RED, Point(1), Packed((1,))],
    [OrderedDict(a=1), Counter("aa"), defaultdict(list, a=[1])],
    Invoice(no=1, lines=[Line(Decimal(5), frozenset("a"))], key="k"),
    ["tuple", 1],
    None,
]


@pytest.mark.medium
@pytest.mark.both_stores
def test_a_replay_and_a_compensation_get_values_in_their_own_types(project):
    guard, seen = Shop(project).guard, []

    @guard.tool(
        key="index",
        backup=lambda action: VALUES[action.args["index"]],
        compensate=lambda action: seen.append((action.result, action.backup)),
    )
    def make(index: int):
        return VALUES[index]

    for index, value in enumerate(VALUES):
        assert make(index) is value
        shapes._written.clear()  # As in another process.
        replay = guard.call("make", {"index": index})
        assert (replay.replayed, repr(replay.result)) == (True, repr(value))
        guard.undo(replay.action.id)
        assert repr(seen.pop()) == repr((value, value))


def test_a_hint_does_not_change_the_shape_of_a_replay(project):
    @Shop(project).guard.tool(key="ticket")
    def loosely_hinted(ticket: str) -> tuple[float, ...]:
        return [1]

    assert repr(loosely_hinted("T1")) == repr(loosely_hinted("T1")) == "[1]"


@pytest.mark.parametrize("kind", ["sqlite3", "sqlalchemy", "mapping", "namespace"])
def test_rows_are_stored_and_shown_by_their_columns(project, kind):
    query = "SELECT 7 AS id, 'Ann' AS name"
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        row = db.execute(query).fetchone()
        if kind == "sqlalchemy":
            with sqlalchemy.create_engine("sqlite://", creator=lambda: db).connect() as connection:
                row = connection.exec_driver_sql(query).one()
    if kind in ("mapping", "namespace"):
        row = MappingProxyType(dict(row)) if kind == "mapping" else SimpleNamespace(**row)
    guard = Shop(project).guard
    tool = guard.tool(name="make", key="ticket")(lambda ticket: [row])
    for call_id in "12":
        told = guard.handle({"id": call_id, "name": "make", "input": {"ticket": "T1"}})
        assert told["content"].endswith('[{"id":7,"name":"Ann"}]')
    if kind == "sqlalchemy":  # A dict would not unpack as the row did.
        with pytest.raises(ResultUnavailable):
            tool("T1")
    else:
        assert tool("T1") == [row]


def test_no_column_of_a_join_is_lost():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        row = db.execute('SELECT 1 AS id, 2 AS id, 9e999 AS "a""b"').fetchone()
    assert storable(row) == {"id": 1, "id:1": 2, 'a"b': "inf"}
    assert shapes.rebuilt(shapes.shape_of(row)) == row


def looped():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize("make", [object, lambda: {"id": 1, "lock": threading.Lock()}, looped])
def test_a_result_that_cannot_be_stored_is_not_replayed_as_its_repr(project, make):
    guard, runs = Shop(project).guard, []
    tool = guard.tool(name="make", key="ticket")(lambda ticket: runs.append(ticket) or make())
    tool("T1")
    with pytest.raises(ResultUnavailable, match="already ran, and was not run again, but its result cannot be given"):
        tool("T1")
    told = guard.handle({"id": "1", "name": "make", "input": {"ticket": "T1"}})
    assert (told["is_error"], runs, guard.actions()[0].state) == (True, ["T1"], "EXECUTED")


def test_a_backup_that_could_not_be_given_back_stops_the_call(project):
    shop = Shop(project, backup=lambda action: object())
    with pytest.raises(Denied, match="backup failed"):
        shop.refund("T1", 5)
    assert shop.paid == []


@pytest.mark.medium
def test_a_class_that_the_ledger_names_is_never_imported(project):
    guard = Shop(project).guard
    project.write("receipts.py", "import dataclasses\n@dataclasses.dataclass\nclass Slip:\n    number: int\n")
    program = (
        "import receipts, tallystick\n"
        "tallystick.Guard(principal='agent').tool(name='pay', key='ticket')(lambda ticket: receipts.Slip(7))('T1')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=project.folder, check=True)
    pay = guard.tool(name="pay", key="ticket")(lambda ticket: None)
    with pytest.raises(ResultUnavailable, match="has not loaded the class Slip"):
        pay("T1")
    assert guard.handle({"id": "1", "name": "pay", "input": {"ticket": "T1"}})["content"].endswith('{"number":7}')


def test_evidence_that_stands_in_for_a_lost_result_has_its_own_types(project):
    @Shop(project).guard.tool(readback=lambda action: Readback.match((Decimal(5),)))
    def pay() -> tuple[Decimal]:
        raise ConnectionResetError

    assert pay() == (Decimal(5),)


def test_an_undo_is_confirmed_by_finding_a_backup_that_is_not_plain_json(project):
    guard, prices = Shop(project).guard, {"A1": Decimal(5)}

    @guard.tool(
        backup=lambda action: prices["A1"],
        readback=lambda action: (Readback.match if prices["A1"] == 7 else Readback.mismatch)(prices["A1"]),
        compensate=lambda action: prices.update(A1=action.backup),
    )
    def reprice() -> None:
        prices["A1"] = Decimal(7)

    reprice()
    assert (guard.undo(guard.actions()[0].id).complete, prices) == (True, {"A1": Decimal(5)})
