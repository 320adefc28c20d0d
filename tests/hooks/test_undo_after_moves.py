"""An undo loses nothing when files, a database's log or the whole project have moved."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tallystick import Guard
from tallystick.system.nodes import birth_of_sole_name

from support.claude_code import bash
from support.hooks import tallystick
from support.sessions import InProcessHook, fill, picture


@pytest.fixture
def session(guard, folder):
    fill(folder)
    return InProcessHook(guard, folder)


@pytest.fixture
def download():
    file = Path.home() / "Downloads" / "請求書.csv"
    file.parent.mkdir(parents=True)
    file.write_text("the only copy")
    return file


@pytest.mark.parametrize("command", ["mv ~/Downloads/*.csv src/", "mv ~/Downloads/請求書.csv x && rm x"])
def test_what_was_moved_in_from_outside_goes_back(session, guard, folder, download, command):
    before = picture(folder)
    assert guard.undo(session.run(command).id).complete
    assert (download.read_text(), picture(folder)) == ("the only copy", before)


@pytest.mark.parametrize("command", ["mkdir new; mv ~/Downloads/*.csv new", "mv .env new; mv ~/Downloads/*.csv .env"])
def test_a_moved_file_stays_while_its_old_place_is_taken(session, guard, folder, download, command):
    before = picture(folder)
    action = session.run(command)
    moved = picture(folder)
    download.write_text("a later download")
    assert not guard.undo(action.id).complete
    assert (download.read_text(), picture(folder)) == ("a later download", moved)
    download.unlink()
    assert guard.undo(action.id).complete
    assert (download.read_text(), picture(folder)) == ("the only copy", before)


def test_a_moved_file_stays_while_a_folder_in_use_has_its_name(session, guard, folder):
    action = session.run("mv .env old; mkdir .env")
    (folder / ".env/later").touch()
    assert not guard.undo(action.id).complete
    assert (folder / "old").read_text() == "KEY=1"


def test_what_a_script_moved_in_stays_and_what_it_copied_goes(session, guard, folder, download):
    if birth_of_sole_name(bytes(download)) is None:
        pytest.skip("this disk does not say when a file was made")
    time.sleep(0.05)
    action = session.script(f"cp -p {download} copied; mv {download} moved; mv .env renamed; ln run.sh linked")
    assert not guard.undo(action.id).complete
    assert [name for name in ("copied", "moved", "renamed", "linked") if (folder / name).exists()] == ["moved"]


def test_what_has_no_copy_is_followed_through_a_move(session, folder):
    (folder / "clone/.git").mkdir(parents=True)
    assert "clone/.git" in str(session.before(bash("mv clone a && mv a b && rm -rf b")))
    assert session.before(bash("mv clone a && rm -f a/notes.txt")) == {}


def test_each_file_of_a_move_is_followed_by_its_own_name(session, folder):
    (folder / "clone/.git").mkdir(parents=True)
    assert "clone/.git" in str(session.before(bash("mv clone src empty/ && rm -rf empty/clone")))
    assert session.before(bash("mv clone src empty/ && rm -rf empty/src")) == {}


def _left_in_log(database, value):
    """As a program does that is killed before SQLite has copied its log into the database."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE {value} (a)")
        files = {each: each.read_bytes() for each in (database, Path(f"{database}-wal"))}
    for file, content in files.items():
        file.write_bytes(content)


@pytest.mark.parametrize("command", ["rm app.db app.db-wal", "rm app.db-wal"])
def test_an_old_log_is_not_put_beside_a_newer_database(session, guard, folder, command):
    _left_in_log(folder / "app.db", "old")
    action = session.run(command)
    time.sleep(0.02)
    with closing(sqlite3.connect(folder / "app.db")) as connection:
        connection.execute("CREATE TABLE later (a)")
    assert not guard.undo(action.id).complete
    assert not (folder / "app.db-wal").exists()


def test_an_old_database_is_not_put_beside_a_newer_log(session, guard, folder):
    (folder / "app.db").write_text("old")
    action = session.run("echo new > app.db")
    time.sleep(0.02)
    (folder / "app.db-wal").write_text("later work")
    assert not guard.undo(action.id).complete
    assert (folder / "app.db").read_text() == "new\n"


def _worked_in(folder, settings="policy: []\n"):
    folder.mkdir()
    (folder / "tallystick.yaml").write_text(settings)
    fill(folder)
    with Guard(folder / "tallystick.yaml") as guard:
        before = picture(folder)
        session = InProcessHook(guard, folder)
        session.write(folder / ".env", "KEY=2")
        session.write(folder / "new.txt", "new")
        session.run("rm -r src; touch made")
    return before


def test_a_moved_project_is_restored_where_it_now_is(tmp_path):
    before = _worked_in(tmp_path / "old")
    moved = (tmp_path / "old").rename(tmp_path / "新")
    with Guard(moved / "tallystick.yaml") as guard:
        assert guard.undo(scope="s1").session.complete
    assert (picture(moved), (tmp_path / "old").exists()) == (before, False)


def test_a_project_that_left_its_ledger_behind_is_not_made_again(tmp_path):
    _worked_in(tmp_path / "old", "ledger: ../ledger/ledger.db\n")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with Guard(moved / "tallystick.yaml") as guard:
        assert not guard.undo(guard.actions(tool="Bash")[0].id).complete
    assert not (tmp_path / "old").exists()


@pytest.mark.medium
def test_a_command_is_found_and_undone_from_the_worktree_that_it_ran_in(session, folder, monkeypatch, tmp_path_factory):
    tree = tmp_path_factory.mktemp("trees").resolve() / "tree"
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm x"
    subprocess.run(f"git init -q; git add .; {commit}; git worktree add -q {tree}", shell=True, cwd=folder, check=True)
    call = session.start(bash("rm -r src"), cwd=str(tree))
    shutil.rmtree(tree / "src")
    session.report(call, cwd=str(tree))
    monkeypatch.chdir(tree)
    (action,) = json.loads(tallystick("actions", "list", "--json").stdout)
    assert tallystick("actions", "undo", action["id"]).returncode == 0
    assert (tree / "src/app.py").exists()
