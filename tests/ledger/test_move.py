import pytest

from tallystick import ApprovalPending, InputError, LedgerError
from tallystick.config import find_project
from tallystick.guard.actions.courier import DELIVERERS, Deliverer
from tallystick.ledger import Ledger, exists, migrations, verify
from tallystick.ledger.postgres import move as moving
from tallystick.ledger.upkeep.erasure import erase_subjects

from support.postgres import PASSWORD
from support.project import Project, numbered
from support.rows import edit
from support.shop import ASK_ABOVE_5000, Shop, refused

pytestmark = pytest.mark.only_on("postgresql")


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = Shop(Project(tmp_path), ASK_ABOVE_5000, key="ticket", sensitive=["order"])
    shop.refund("T1", 500, "返品\\\t\n")
    return shop


@pytest.fixture
def target(old, database):
    return find_project(old.project.folder).ledger_at(database.url)


def test_a_moved_ledger_has_lost_nothing_and_the_file_takes_no_more(old, database):
    project = old.project
    old.refund("T2", 7)
    erase_subjects(old.guard.registry.ledger, [f"action/{old.guard.actions()[0].id}"])
    old.guard.approve(refused(ApprovalPending, old.refund, "T3", 6000).id, by="lead")
    project.suite(numbered(2), ["a0", "a1"]).run()
    exported = project.cli("ledger", "export", "--payloads").stdout

    done = project.cli("ledger", "move", database.url)
    assert (done.returncode, verify(project.ledger).head in done.stdout, PASSWORD in done.stdout) == (0, True, False)
    with pytest.raises(LedgerError, match=r"it was moved to postgresql://tally@.* to that\)\.$"):
        old.refund("T4", 5)

    new = Shop(Project(project.folder, database.url), ASK_ABOVE_5000, key="ticket", sensitive=["order"])
    assert project.cli("ledger", "export", "--payloads").stdout == exported
    assert new.refund("T1", 500, "返品\\\t\n") == {"refund": 1}
    new.refund("T3", 6000)
    assert (old.paid, new.paid, verify(new.project.ledger).ok) == ([500, 7], [6000], True)


def test_a_table_that_a_later_format_adds_is_moved_too(old, target, database, monkeypatch):
    step = ("CREATE TABLE added (name TEXT PRIMARY KEY, at REAL, data BLOB) STRICT, WITHOUT ROWID",)
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])
    with Ledger(old.project.ledger) as ledger:
        ledger.commit(lambda _: None)
    edit(old.project.ledger, "INSERT INTO added VALUES ('a', 1798880000.123456, x'00ff')")
    assert moving.move(old.project.ledger, target).ok
    assert database.sql("SELECT * FROM added") == [("a", 1798880000.123456, b"\x00\xff")]


def test_a_database_that_holds_a_ledger_is_refused(old, target):
    with Ledger(target) as ledger:
        ledger.commit(lambda transaction: transaction.append("s", "k"))
    with pytest.raises(InputError, match="already holds a ledger"):
        moving.move(old.project.ledger, target)
    assert (verify(target).events, old.refund("T2", 7)) == (1, {"refund": 2})


def test_a_ledger_that_does_not_verify_is_not_moved(old, target):
    edit(old.project.ledger, "UPDATE events SET kind = 'other' WHERE seq = 2")
    status, result = old.project.json("ledger", "move", target.url)
    assert (status, "event 2 was changed" in result["problems"][0], exists(target)) == (1, True, False)


def test_a_faulty_copy_is_taken_back(old, target, monkeypatch):
    def copy_badly(table, source, new, copy=moving._copy):
        copy(table, source, new)
        new.execute("UPDATE events SET payload = NULL")

    monkeypatch.setattr(moving, "_copy", copy_badly)
    assert not moving.move(old.project.ledger, target).ok
    assert (exists(target), old.refund("T2", 7)) == (False, {"refund": 2})


def test_nothing_is_moved_from_under_a_running_tool(old, target):
    move = old.guard.tool(name="move", effect="read")(lambda: old.project.cli("ledger", "move", target.url).stderr)
    assert ("Stop it or wait" in move(), exists(target)) == (True, False)


def test_another_ledgers_key_is_not_replaced(old, target):
    target.key_file.write_text("ab" * 32)
    with pytest.raises(InputError, match="another ledger's key"):
        moving.move(old.project.ledger, target)
    assert (target.key_file.read_text(), exists(target), old.refund("T2", 7)) == ("ab" * 32, False, {"refund": 2})


def test_a_move_can_be_run_again_but_not_to_a_second_place(old, target, database):
    moving.move(old.project.ledger, target)
    database.reset()
    with pytest.raises(InputError, match="already moved"):
        moving.move(old.project.ledger, find_project(old.project.folder).ledger_at(database.url_of("template1")))
    assert moving.move(old.project.ledger, target).ok


def test_a_courier_that_holds_up_a_move_is_named(old, target):
    registry = old.guard.registry
    courier = Deliverer(lock := registry.locks.take(), ["ops"], 4242)
    registry.ledger.commit(
        lambda each: each.append("notifications", "started", states={f"{DELIVERERS}{lock}": courier})
    )
    assert "Process 4242 delivers notifications" in old.project.cli("ledger", "move", target.url).stderr
    registry.locks.release(lock)
    assert old.project.cli("ledger", "move", target.url).returncode == 0
