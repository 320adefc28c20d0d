"""Backups, restores and changes of key, with programs running."""

import shutil
import stat
import threading
from pathlib import Path

import pytest

from tallystick import ApprovalPending, InputError, LedgerError, OutcomeUnknown
from tallystick.config import find_project
from tallystick.config.database import key_file_of
from tallystick.ledger import Ledger, verify
from tallystick.ledger.continuity import gaps
from tallystick.ledger.upkeep import backup, restore
from tallystick.ledger.upkeep.erasure import erase_subjects

from support.project import Project
from support.rows import edit, lose
from support.shop import ASK_ABOVE_5000, Shop, refused
from support.systems import ON_WINDOWS, REMOVES_OPEN_FILES

both_stores = pytest.mark.both_stores


def shop_in(project):
    return Shop(project, ASK_ABOVE_5000, key="ticket", sensitive=["order"])


def gap_of(shop):
    return shop.guard.registry.ledger.commit(gaps.open_gap)


def close_gap(shop):
    shop.guard.registry.ledger.commit(lambda transaction: gaps.close_gap(transaction, "me", "checked"))


@pytest.fixture
def shop(project):
    shop = shop_in(project)
    shop.refund("T1", 5, "返品\\\t\n")
    return shop


@pytest.fixture
def file(shop, project, tmp_path_factory):
    file = tmp_path_factory.mktemp("backups") / ("月曜 #1%3F.backup" if ON_WINDOWS else "月曜 #1?.backup")
    assert backup.back_up(project.ledger, file).ok
    return file


@pytest.mark.only_on("postgresql")
def test_one_file_restores_on_a_new_machine_into_either_store(project, database, tmp_path_factory):
    source, last = Project(tmp_path_factory.mktemp("source")), Project(tmp_path_factory.mktemp("last"))
    shop_in(source).refund("T1", 5, "返品\\\t\n")
    for old, new in ((source, project), (project, last)):
        file = old.folder / "ledger.backup"
        assert old.cli("ledger", "backup", file).returncode == 0
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert "close-gap" in new.cli("ledger", "restore", file).stdout
        shop = shop_in(new)
        assert shop.refund("T1", 5, "返品\\\t\n") == {"refund": 1}
        assert (shop.paid, gap_of(shop).keys_changed, verify(new.ledger).ok) == ([], False, True)


@both_stores
def test_a_restore_after_a_loss_brings_the_key_and_opens_one_gap(project, shop, file):
    shop.refund("T2", 7)
    shop.guard.close()
    lose(project)
    restore.restore(file, project.ledger, "me", find_project(project.folder))
    new = shop_in(project)
    assert (len(new.guard.actions()), "restored from a backup" in gap_of(new).cause) == (1, True)
    close_gap(new)
    assert gap_of(shop_in(project)) is None


@both_stores
def test_a_restore_keeps_later_events_erasures_and_the_action_in_flight(project, shop, file):
    ledger = shop.guard.registry.ledger
    erase_subjects(ledger, [f"action/{shop.guard.actions()[0].id}"])
    shop.refund("T2", 7)
    edit(project.ledger, "UPDATE events SET kind = 'damaged' WHERE seq = 2")

    @shop.guard.tool(effect="read")
    def slow() -> int:
        return restore.restore(file, project.ledger, "me").kept

    assert slow() > 0
    close_gap(shop)
    shop.refund("T2", 7)
    assert (shop.paid, verify(project.ledger).ok, shop.guard.actions()[-1].args) == ([5, 7], True, {})
    assert {each.state for each in shop.guard.actions()} == {"EXECUTED"}


@pytest.mark.medium
@both_stores
def test_backups_that_are_taken_during_writes_are_whole(project, shop, tmp_path):
    writer = threading.Thread(target=lambda: [shop.refund(f"K{n}", 1) for n in range(60)])
    writer.start()
    assert all(backup.back_up(project.ledger, tmp_path / str(n)).ok for n in range(4))
    writer.join()
    assert backup.back_up(project.ledger, tmp_path / "last").head == verify(project.ledger).head


@both_stores
def test_another_ledger_is_set_aside_with_its_key_and_its_programs_stop(project, shop, file):
    shop.guard.close()
    lose(project)
    restore.start_anew(project.ledger, "me", "no backup was found")
    other = shop_in(project)
    close_gap(other)

    @other.guard.tool(effect="read")
    def slow() -> None:
        with pytest.raises(InputError, match="an action is running"):
            restore.restore(file, project.ledger, "me")

    slow()
    rows, key = map(Path, restore.restore(file, project.ledger, "me").set_aside)
    with backup.opened(rows) as (snapshot, kept_key):
        assert (backup.verify_rows(snapshot).ok, kept_key.hex()) == (True, key.read_text().strip())
    with pytest.raises(LedgerError, match="another key"):
        other.refund("T1", 5)
    assert gap_of(shop_in(project)).keys_changed


@REMOVES_OPEN_FILES
@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_lost_ledger_is_not_restored_while_a_tool_still_runs(project, shop, file, monkeypatch, whole_folder):
    if whole_folder and not Path("/proc/locks").exists():
        pytest.skip("only Linux lists locks")
    monkeypatch.setattr(restore, "QUIET_SECONDS", 0)

    @shop.guard.tool(effect="read")
    def slow() -> None:
        lose(project) if whole_folder else project.ledger.unlink()
        with pytest.raises((InputError, LedgerError), match="still at work"):
            restore.restore(file, project.ledger, "me")

    with pytest.raises(OutcomeUnknown):
        slow()
    restore.restore(file, project.ledger, "me")
    assert verify(project.ledger).ok


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_file_is_moved_aside(project, shop, file, start):
    shop.guard.close()
    whole = project.ledger.read_bytes()
    project.ledger.write_bytes(damaged := whole[:start].ljust(len(whole), b"x"))
    [kept] = restore.restore(file, project.ledger, "me").set_aside
    assert (Path(kept).read_bytes(), verify(project.ledger).ok) == (damaged, True)


def test_a_copy_of_a_ledger_and_its_key_restores_too(project, shop, tmp_path_factory):
    shop.guard.close()
    copy = shutil.copytree(project.ledger.parent, tmp_path_factory.mktemp("copies") / "copy")
    lose(project)
    assert restore.restore(copy / "ledger.db", project.ledger, "me").has_key


@pytest.mark.parametrize("spoil", [lambda _: b"", lambda _: b"text", lambda whole: whole[:9000], "edit", "remove"])
def test_a_backup_that_is_not_whole_changes_nothing(project, shop, file, spoil):
    before = verify(project.ledger)
    if spoil == "edit":
        edit(file, "DELETE FROM events WHERE seq = 2")
    elif spoil == "remove":
        file.unlink()
    else:
        file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(InputError, match="backup"):
        restore.restore(file, project.ledger, "me")
    assert verify(project.ledger) == before


def test_a_backup_is_never_overwritten_used_as_a_ledger_or_made_of_a_changed_ledger(project, file, tmp_path):
    with pytest.raises(InputError, match="exists"):
        backup.back_up(project.ledger, file)
    with pytest.raises(LedgerError, match="is a backup"):
        Ledger(file)
    edit(project.ledger, "DELETE FROM events WHERE seq = 2")
    assert (project.cli("ledger", "backup", "bad").returncode, list(tmp_path.glob("bad*"))) == (1, [])


@pytest.mark.medium
def test_a_backup_without_the_key_says_that_it_is_needed(project, shop):
    project.cli("ledger", "backup", "keyless", "--without-key")
    assert bytes.fromhex(key_file_of(project.ledger).read_text()) not in Path("keyless").read_bytes()
    shop.guard.close()
    lose(project)
    done = project.cli("ledger", "restore", "keyless")
    assert (done.returncode, "does not hold the ledger's key" in done.stdout) == (3, True)


@pytest.mark.medium
@both_stores
def test_rotation_keeps_actions_recognised_and_shuts_the_old_key_out(project, shop):
    path, reader = key_file_of(project.ledger), shop_in(project)
    first = path.read_text()
    assert project.cli("ledger", "rotate-key").returncode == 0
    shop.refund("T2", 7, "under the second key")
    assert (
        reader.guard.registry.actions.action(next(reader.guard.registry.actions.records("", None))).args["cents"] == 7
    )

    project.write("second.key", path.read_text())
    path.write_text("ab" * 32)
    with pytest.raises(LedgerError, match="rotate-key --old-key"):
        shop_in(project)
    assert project.cli("ledger", "rotate-key", "--old-key", "second.key").returncode == 0
    new = shop_in(project)
    assert [new.refund("T1", 5, "返品\\\t\n"), new.refund("T2", 7, "under the second key")] == [
        {"refund": 1},
        {"refund": 2},
    ]
    assert (new.paid, gap_of(new)) == ([], None)
    path.write_text(first)
    with pytest.raises(LedgerError, match="not this ledger's key"):
        shop_in(project)


@pytest.mark.medium
@both_stores
def test_a_lost_key_is_replaced_through_a_gap(project, shop):
    waiting = refused(ApprovalPending, shop.refund, "T2", 6000)
    assert "rotate-key" in project.cli("ledger", "replace-key", "--note", "not lost").stderr
    key_file_of(project.ledger).unlink()
    assert project.cli("ledger", "replace-key", "--note", "lost").returncode == 0
    with pytest.raises(LedgerError, match="Restart"):
        shop.refund("T3", 5)
    new = shop_in(project)
    assert (gap_of(new).keys_changed, new.state(waiting), verify(project.ledger).ok) == (True, "VOID", True)
    assert [project.cli("actions", "show", each.id).returncode for each in new.guard.actions()] == [0, 0]
    close_gap(new)
    new.refund("T3", 9)
    assert new.paid == [9]
    (saved,) = project.folder.glob(".tallystick/*before-new-key*.backup")
    assert "still not recognised" in project.cli("ledger", "restore", saved).stdout


@both_stores
def test_a_ledger_of_format_1_restores(project, tmp_path_factory):
    old = shutil.copytree(Path(__file__).parent / "format1", tmp_path_factory.mktemp("old") / "format1")
    assert restore.restore(old / "ledger.db", project.ledger, "me").has_key
    assert [each.state for each in shop_in(project).guard.actions()] == ["DENIED", "VERIFIED"]
