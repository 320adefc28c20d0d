"""What operators and deploys do between a call and its retry, as faults for the crash matrix.

Each is a generator over a `Site`. It yields when the first try is to run, and may yield something to run beside it.
`retry` makes the call again from a program that knows nothing of what was done.
"""

import contextlib
import io
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import typer

from tallystick import identity
from tallystick.cli import build_app

from support.processes import start, succeeded

EVENTS = {}
YEAR = 365 * 86400
VERSIONS = ["first", "optional parameter", "argument renamed", "argument retyped", "key reordered", "tool renamed"]
COMMANDS = typer.main.get_command(build_app())
_SECONDS, _NANOSECONDS = time.time, time.time_ns


@dataclass
class Site:
    """Where and how the next process runs."""

    root: Path
    folder: Path
    home: Path
    user: str = "app"
    version: str = "first"
    other_version: str | None = None
    """Of a program that retries while the first still runs."""
    clock: float = 0
    has_gap: bool = False
    is_busy: bool = False
    """Something is to happen while the tool runs."""
    starts_at: float = 0
    """When two processes that race make their calls."""
    is_spent: bool = False
    """Its ledger is left in a state that would hold later operations, so they get another site."""

    @property
    def data(self):
        return self.folder / ".tallystick"

    def enter(self):
        os.chdir(self.folder)
        os.environ.pop("XDG_STATE_HOME", None)
        os.environ.update(HOME=str(self.home), LOCALAPPDATA=str(self.home), LOGNAME=self.user)
        identity.account.cache_clear()
        time.time = lambda: _SECONDS() + self.clock
        time.time_ns = lambda: _NANOSECONDS() + int(self.clock * 1e9)

    def command(self, *words):
        self.enter()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            code = COMMANDS.main(["ledger", *map(str, words)], standalone_mode=False)
        assert not code, (words, code)

    def operate(self, *words):
        assert succeeded(start(self.command, *words)), words

    def new_path(self):
        return self.root / os.urandom(4).hex()

    def move_home(self):
        self.home = self.new_path()
        self.home.mkdir()


def event(name, *, finishes="readable"):
    """`finishes` says which honest operations must still end done exactly once: "readable", "keyed" ones, or "none"."""

    def register(function):
        EVENTS[name] = function, finishes
        return function

    return register


@event("restored after a loss", finishes="keyed")
def restored_after_a_loss(site, chance, retry):
    site.operate("backup", backup := site.new_path())
    yield
    shutil.rmtree(site.data)
    site.operate("restore", backup)
    site.has_gap = True


@event("restored while running", finishes="keyed")
def restored_while_running(site, chance, retry):
    site.operate("backup", backup := site.new_path())
    yield lambda: site.command("restore", backup)
    site.has_gap = True


@event("older files copied back", finishes="keyed")
def copied_back(site, chance, retry):
    shutil.copytree(site.data, older := site.new_path())
    yield
    shutil.rmtree(site.data)
    shutil.copytree(older, site.data)
    site.has_gap = True


@event("git clean", finishes="none")
def cleaned(site, chance, retry):
    yield
    shutil.rmtree(site.data)
    retry()
    site.operate("start-anew", "--note", "lost")
    site.has_gap = True


@event("ledger file lost", finishes="keyed")
def file_lost(site, chance, retry):
    yield
    for part in ("", "-wal", "-shm"):
        (site.data / f"ledger.db{part}").unlink(missing_ok=True)
    if chance.random() < 0.5:
        site.move_home()
    retry()
    site.operate("start-anew", "--note", "lost")
    site.has_gap = True


@event("locks file lost", finishes="none")
def locks_lost(site, chance, retry):
    def meanwhile():
        (site.data / "ledger.db.locks").unlink()
        retry()

    yield meanwhile


@event("another ledger named", finishes="none")
def another_ledger(site, chance, retry):
    yield
    settings = site.folder / "tallystick.yaml"
    written = settings.read_text()
    settings.write_text(f"{written}\nledger: other/ledger.db\n")
    retry()
    settings.write_text(written)


@event("key rotated")
def key_rotated(site, chance, retry):
    if chance.random() < 0.5:
        yield lambda: site.command("rotate-key")
    else:
        yield
        site.operate("rotate-key")


@event("key lost", finishes="none")
def key_lost(site, chance, retry):
    yield
    (site.data / "ledger.db.key").unlink()
    retry()
    site.operate("replace-key", "--note", "lost")
    site.has_gap = True


@event("folder moved")
def moved(site, chance, retry):
    yield
    site.folder = site.folder.rename(site.new_path())


@event("folder copied", finishes="keyed")
def copied(site, chance, retry):
    shutil.copytree(site.folder, copy := site.new_path())
    yield
    site.folder = copy
    site.has_gap = True


@event("home changed")
def home_changed(site, chance, retry):
    yield
    site.move_home()


@event("user changed", finishes="keyed")
def user_changed(site, chance, retry):
    yield
    site.user = chance.choice([each for each in ("app", "deploy", "www") if each != site.user])


@event("clock jumped")
def clock_jumped(site, chance, retry):
    jump = chance.choice([-1, 1]) * chance.choice([1, 3600, 2 * YEAR])
    site.clock = chance.choice([jump, 0])
    yield
    site.clock = jump - site.clock


@event("deploy")
def deployed(site, chance, retry):
    site.version, later = chance.sample(VERSIONS, 2)
    yield
    site.version = later


@event("rolling deploy")
def rolling(site, chance, retry):
    site.version, site.other_version = chance.sample(VERSIONS, 2)
    yield retry


@event("tool renamed in silence", finishes="none")
def renamed_in_silence(site, chance, retry):
    yield
    site.version = "tool renamed in silence"
    site.is_spent = True
