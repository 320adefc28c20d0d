import asyncio
import inspect
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import pytest

from tallystick import (
    ApprovalPending,
    Guard,
    Injected,
    InputError,
    InvalidArguments,
    NotApplied,
    OutcomeUnknown,
    Preview,
    Readback,
    State,
)

if TYPE_CHECKING:
    import sqlite3

POLICY = "policy: [{tool: refund, when: 'args.cents > 100', then: ask}, {tool: refund, then: allow}]"


class Books:
    """Stands for a session. Sessions that share `rows` are of one database."""

    def __init__(self, name, rows=None):
        self.name = name
        self.rows = [] if rows is None else rows

    def __repr__(self):
        return f"books-{self.name}"


@pytest.fixture
def guard(project):
    with Guard(project.write("tallystick.yaml", POLICY)) as made:
        yield made


def look(action, db):
    return Readback.match() if action.args["ticket"] in db.rows else Readback.absent()


def test_an_injected_argument_is_in_no_schema_digest_or_record_and_a_model_cannot_set_it(guard, project):
    @guard.tool(key="ticket", provide={"user": "provided"})
    def refund(ticket: str, user: Injected[str], cents: int) -> None:
        users.append(user)

    users = []
    refund("T1", "only-the-application-knows", 5)
    refund("T1", "another", 5)
    with pytest.raises(InvalidArguments, match="user"):
        guard.call("refund", {"ticket": "T2", "cents": 5, "user": "root"})
    guard.call("refund", {"ticket": "T3", "cents": 5}, inject={"user": "given"})
    guard.handle({"id": "toolu_1", "name": "refund", "input": {"ticket": "T4", "cents": 5}})

    assert users == ["only-the-application-knows", "given", "provided"]
    assert list(guard.tool_definitions()[0]["input_schema"]["properties"]) == ["ticket", "cents"]
    assert list(inspect.signature(refund).parameters) == ["ticket", "cents"]
    assert not any(b"only-the-application" in file.read_bytes() for file in project.ledger.parent.glob("ledger.db*"))


@pytest.mark.both_stores
def test_provide_serves_resume_reconcile_and_undo_and_closes_what_it_opens(guard):
    rows = []
    log = []

    def open_books(action):
        log.append(f"open for {action.principal}")
        yield Books("provided", rows)
        log.append("close")

    @guard.tool(
        key="ticket",
        provide={"db": open_books},
        preview=lambda action, db: log.append(db.name) or Preview("Refund"),
        readback=look,
        compensate=lambda action, db: db.rows.remove(action.args["ticket"]),
    )
    def refund(ticket: str, cents: int, db: Injected[Books]) -> None:
        db.rows.append(ticket)
        if ticket == "lost":
            raise KeyboardInterrupt

    with guard.context(principal="ann"), pytest.raises(ApprovalPending) as asked:
        refund("T1", 500, Books("the caller's", rows))
    guard.approve(asked.value.action.id, by="lead")
    guard.resume(asked.value.action.id)
    assert log == ["the caller's", "open for ann", "provided", "close", *["open for ann", "close"] * 2]
    with pytest.raises(KeyboardInterrupt):
        refund("lost", 5, Books("the caller's", rows))
    assert [each.state for each in guard.reconcile().settled] == [State.VERIFIED]
    assert guard.undo(asked.value.action.id).complete
    assert rows == ["lost"]


def test_a_resume_that_lacks_an_injected_argument_keeps_the_approval(guard):
    @guard.tool
    def refund(ticket: str, cents: int, db: "Injected[sqlite3.Connection]") -> None:
        db.rows.append(ticket)

    books = Books("a")
    with pytest.raises(ApprovalPending) as asked:
        refund("T1", 500, books)
    guard.approve(asked.value.action.id, by="lead")
    with pytest.raises(InputError, match="provide="):
        guard.resume(asked.value.action.id)
    refund("T1", 500, books)
    guard.resume(asked.value.action.id)
    assert books.rows == ["T1"]


def test_a_callers_session_reads_back_its_own_earlier_attempt_and_no_one_elses(guard):
    looked = []

    class Shop(Books):
        def find(self, action):
            looked.append((self.name, action.args["ticket"]))
            return look(action, self)

        @guard.tool(key="ticket", readback=find)
        def refund(self, ticket: str, cents: int) -> None:
            self.rows.append(ticket)
            if ticket == "lost":
                raise KeyboardInterrupt

    europe = Shop("europe")
    with pytest.raises(KeyboardInterrupt):
        europe.refund("lost", 5)
    with suppress(ApprovalPending):
        Shop("japan").refund("T2", 5)
    assert guard.reconcile().unsettled
    europe.refund("lost", 5)
    assert ("japan", "lost") not in looked
    assert ("europe", "lost") in looked
    assert europe.rows == ["lost"]


def test_a_provider_that_fails_applied_nothing_and_one_that_swallows_an_error_makes_no_success(guard):
    @contextmanager
    def open_books(action):
        if action.args["ticket"] == "down":
            raise ConnectionError("postgresql://shop/main")
        with suppress(TimeoutError):
            yield Books("a")

    @guard.tool(provide={"db": open_books})
    def refund(ticket: str, cents: int, db: Injected[Books]) -> None:
        raise TimeoutError

    with pytest.raises(NotApplied, match=r"`db` could not be provided \(ConnectionError\)"):
        refund(ticket="down", cents=5)
    with pytest.raises(OutcomeUnknown):
        refund(ticket="T1", cents=5)


@pytest.mark.medium
def test_fastapis_depends_is_injected_and_serves_a_resume(guard):
    from fastapi import Depends, FastAPI, Request
    from fastapi.testclient import TestClient

    app = FastAPI()
    books = Books("a")

    async def open_books():
        yield books

    @app.post("/refund")
    @guard.tool(provide={"request": None})
    async def refund(request: Request, ticket: str, cents: int, db: Annotated[Books, Depends(open_books)]) -> int:
        db.rows.append(ticket)
        return cents

    assert TestClient(app).post("/refund?ticket=T1&cents=5").json() == 5
    with pytest.raises(ApprovalPending) as asked:
        TestClient(app).post("/refund?ticket=T2&cents=500")
    guard.approve(asked.value.action.id, by="lead")
    assert asyncio.run(guard.aresume(asked.value.action.id)) == 500
    assert books.rows == ["T1", "T2"]
    assert asked.value.action.args == {"ticket": "T2", "cents": 500}


@pytest.mark.parametrize(("name", "said"), [("cents", "which a model gives"), ("bd", "not an injected argument")])
def test_provide_names_only_injected_arguments(guard, name, said):
    def refund(cents: int, db: Injected[Books]) -> None: ...

    with pytest.raises(InputError, match=said):
        guard.tool(refund, provide={name: Books})
