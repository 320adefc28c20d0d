"""Sees what a candidate's code opens and connects to, through Python's audit events.

A `Watch` covers all of a candidate's calls, since a file that one call caches, or a connection that it keeps, serves
the next. The code is known by its context. A thread that has none counts for every watch with a call in flight.

Audit events come from Python itself. What a native library or another process opens raises none, so a program that is
started, or a native client that is imported, counts as an outside system.
"""

from __future__ import annotations

import importlib.util
import os
import re
import socket
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tallystick.config.saves import Version, version_if_there
from tallystick.evals.candidates.code.observed import ABSENT, Observed, fingerprint, note_file
from tallystick.evals.candidates.code.snapshot import HISTORY_FILE, is_users
from tallystick.system import audit
from tallystick.system.filenames import sqlite_file
from tallystick.system.processes import on_fork

_PROJECT_MARKS = ("tallystick.yaml", HISTORY_FILE, "pyproject.toml", ".git")
_NOT_INPUT = re.compile(r"/(\.tallystick|\.git|__pycache__|tallystick-trial-[^/]*)/|/tallystick\.history$|\.log$")
_IN_A_CACHE = re.compile(r"/([^/]*[._-])?caches?/.*(?<!\.py)$")
_MODEL_HOSTS = re.compile(
    r"api\.(anthropic|openai)\.com|bedrock[\w.-]*\.(amazonaws\.com|api\.aws)|[\w-]*aiplatform\.googleapis\.com"
)
_MODEL_VARIABLES = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")
# Python and the SDKs run these to describe the machine. Claude Code's version is in the candidate's digest.
_KNOWN_PROGRAMS = frozenset({"uname", "file", "lsb_release", "ldconfig", "ver", "claude"})
_PYTHONS_OWN = (sysconfig.get_path("stdlib"), "<frozen")
_TALLYSTICK = f"{Path(__file__).parents[3]}{os.sep}"
_RELAYS = ("threads.py", "lineage.py")
"""Our modules that only run what they were handed."""
_UNNAMED = "a host or program that a sealed case reached"

imported_late: set[Path] = set()
"""The modules that watched code loaded, which the next run must load again."""


class _Call(NamedTuple):
    watch: Watch
    is_sealed: bool
    home: threading.Thread


_current: ContextVar[_Call | None] = ContextVar("tallystick_watch", default=None)
_in_flight: dict[object, _Call] = {}
_busy = threading.local()


class Watch:
    """`folders` are the suite's folder and those that the code is imported from."""

    def __init__(self, *folders: Path) -> None:
        self._roots = {root for folder in folders for root in _project_folders(folder.resolve())}
        self._seen = Observed()
        self._versions: dict[str, Version | None] = {}
        self._databases: set[str] = set()
        self._names: dict[int, set[str]] = {}
        """The hosts that were looked up, by port. A connection itself shows only a number."""
        self._lock = threading.RLock()
        self.model_addresses = [os.environ.get(name, "") for name in _MODEL_VARIABLES]
        self.changes = 0
        """Grows whenever more may have been seen."""

    @contextmanager
    def entered(self, *, is_sealed: bool = False) -> Iterator[None]:
        """With `is_sealed`, no name is kept that the case's text may have supplied."""
        _listen()
        call = _Call(self, is_sealed, threading.current_thread())
        token = _current.set(call)
        _in_flight[key := object()] = call
        try:
            yield
        finally:
            del _in_flight[key]
            _current.reset(token)

    def seen(self) -> Observed:
        """A copy of all that was seen so far."""
        found = Observed()
        with self._lock:
            found.add(self._seen)
            # SQLite opens a database in the same way to read it and to write it.
            for name in self._databases:
                log = version_if_there(f"{name}-wal")
                if version_if_there(name) != self._versions[name] or (log and log[1]):
                    found.written.add(name)
        return found

    def add(self, observed: Observed) -> None:
        """For what the same code did elsewhere: as it was imported, on a worker, or in a run that is being resumed."""
        with self._lock:
            self._seen.add(observed)
            self.changes += 1

    def include(self, other: Watch) -> None:
        """For more code of the same candidate."""
        self._roots |= other._roots
        self.add(other.seen())

    def responsible(self) -> Watch:
        """The watch that an event of this moment belongs to."""
        return self

    def _own_path(self, name: object) -> Path | None:
        """None unless it is in the project, and the candidate's code asked for it."""
        if not isinstance(name, str | bytes | os.PathLike):
            return None
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100 - a link is bound under its own name
        if not is_users(path) or _is_tallysticks_doing():
            return None
        real = path.parent.resolve() / path.name
        for root in self._roots:
            for each in (path, real):
                if each.is_relative_to(root):
                    inside = f"/{each.relative_to(root).as_posix()}"
                    return None if _NOT_INPUT.search(inside) or _IN_A_CACHE.search(inside) else real
        return None

    def _opened(self, is_sealed: bool, name: object, _mode: object = None, flags: int = 0) -> None:
        is_write = flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        if isinstance(name, str) and name.endswith(".pyc") and not is_write:
            name = importlib.util.source_from_cache(name)
        if (path := self._own_path(name)) is None:
            return
        key = str(path)
        if is_write or flags & os.O_RDWR:
            if not is_sealed or key in self._seen.files:
                self._seen.written.add(key)
            else:
                self._versions[key] = _WRITTEN_IN_SECRET
            return
        version = version_if_there(key)
        is_known = key in self._versions and self._versions[key] in (version, _WRITTEN_IN_SECRET)
        if is_known or key in self._seen.written or (version is None and is_sealed):
            return
        if version is None or path.is_file():
            self._versions[key] = version
            note_file(self._seen.files, key, fingerprint(path) if version else ABSENT)
        if path.suffix == ".py" and _is_importing():
            imported_late.add(path.resolve())

    def _renamed(self, is_sealed: bool, source: object, target: object, *_: object) -> None:
        for name in (source, target):
            self._opened(is_sealed, name, None, os.O_WRONLY)

    def _removed(self, is_sealed: bool, name: object, *_: object) -> None:
        self._opened(is_sealed, name, None, os.O_WRONLY)

    def _opened_database(self, is_sealed: bool, name: Any) -> None:
        path = self._own_path(sqlite_file(os.fsdecode(name)))
        # Only once: closing a file gives up every lock that the process has on it.
        if path is None or path.name == ":memory:" or str(path) in self._databases:
            return
        self._opened(is_sealed, path, None, 0 if path.is_file() else os.O_CREAT)
        if str(path) in self._versions:
            self._databases.add(str(path))

    def _listed(self, _is_sealed: bool, name: object) -> None:
        if (path := self._own_path(name)) and not _is_importing() and path.is_dir():
            self._seen.listed.add(str(path))

    def _looked_up(self, _is_sealed: bool, host: Any, port: Any, *_: object) -> None:
        if host and port:
            self._names.setdefault(int(port), set()).add(os.fsdecode(host).lower())

    def _connected(self, is_sealed: bool, connection: socket.socket, address: Any) -> None:
        if connection.type != socket.SOCK_STREAM or audit.is_socket_pair(next(_frames())):
            return
        if not isinstance(address, tuple):
            self._reached(is_sealed, f"the socket {Path(os.fsdecode(address)).name}")
            return
        port = address[1]
        for host in self._names.get(port) or [address[0]]:
            if model := self._model_at(host, port):
                self._seen.models.add(model)
            else:
                self._reached(is_sealed, _with_port(host, port))

    def _started(self, is_sealed: bool, program: Any, arguments: Any, folder: Any = None, *_: object) -> None:
        name, words = audit.started_program(program, arguments)
        if name in _KNOWN_PROGRAMS:
            return
        self._reached(is_sealed, f"the program {name}")
        start = Path(folder) if isinstance(folder, str | Path) else Path()
        for word in words:
            script = start / word
            if script.suffix in (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb") and script.is_file():
                self._opened(is_sealed, script)

    def _forked(self, is_sealed: bool, *_: object) -> None:
        self._reached(is_sealed, "another process")

    def _spawned(self, is_sealed: bool, *_: object) -> None:
        """How `multiprocessing` starts a process on Windows. `subprocess` has raised an event of its own."""
        if next(_frames()).f_globals.get("__name__") != "subprocess":
            self._forked(is_sealed)

    def _reached(self, is_sealed: bool, name: str) -> None:
        if name not in self._seen.outside:
            self._seen.outside.add(_UNNAMED if is_sealed else name)

    def _model_at(self, host: str, port: int) -> str | None:
        for address in map(urlsplit, self.model_addresses):
            if (address.hostname, address.port or (80 if address.scheme == "http" else 443)) == (host, port):
                return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        return f"https://{host}" if port == 443 and _MODEL_HOSTS.fullmatch(host) else None


class ImportWatch(Watch):
    """Keeps apart what each of the user's modules does as it loads, since a check may be the first to import one."""

    def __init__(self, by_module: dict[Path, Watch], entry: Path, *folders: Path) -> None:
        super().__init__(*folders)
        self._by_module = by_module
        self._entry = entry
        self._folders = folders

    def responsible(self) -> Watch:
        loading = (Path(frame.f_code.co_filename) for frame in _frames() if frame.f_code.co_name == "<module>")
        module = next((path.resolve() for path in loading if _is_loadable(path)), self._entry)
        if module not in self._by_module:
            self._by_module[module] = Watch(*self._folders)
        return self._by_module[module]


def watch_of(caller: object) -> Watch | None:
    """Only a caller that runs the user's code has one."""
    return getattr(caller, "watch", None)


_WRITTEN_IN_SECRET = (0, 0, 0, 0)
"""In place of the version of a file that a sealed case wrote, whose name is not to be stored."""
_HANDLERS: dict[str, Callable[..., None]] = {
    "open": Watch._opened,
    "os.rename": Watch._renamed,
    "os.remove": Watch._removed,
    "os.listdir": Watch._listed,
    "os.scandir": Watch._listed,
    "sqlite3.connect": Watch._opened_database,
    "socket.getaddrinfo": Watch._looked_up,
    "socket.connect": Watch._connected,
    "subprocess.Popen": Watch._started,
    "os.system": Watch._forked,
    "os.fork": Watch._forked,
    "os.spawn": Watch._forked,
    "os.startfile": Watch._forked,
    "_winapi.CreateProcess": Watch._spawned,
}


@cache
def _listen() -> None:
    """A hook cannot be removed, so there is one, which does nothing between runs."""
    sys.addaudithook(_on_event)
    audit.report_every_connection()
    # A lock that another thread held at the fork would never be released, and what a child sees is lost anyway.
    on_fork(after_in_child=_HANDLERS.clear)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _HANDLERS or getattr(_busy, "is_set", False):
        return
    _busy.is_set = True
    try:
        for watch, is_sealed in _watching().items():
            target = watch.responsible()
            # The operation itself is about to refuse such arguments, in its own words.
            with target._lock, suppress(OSError, ValueError, TypeError):
                target.changes += 1
                _HANDLERS[event](target, is_sealed, *arguments)
    finally:
        _busy.is_set = False


def _watching() -> dict[Watch, bool]:
    """The watches that this thread may be working for, and whether on a sealed case."""
    if call := _current.get():
        return {call.watch: call.is_sealed}
    thread = threading.current_thread()
    found: dict[Watch, bool] = {}
    if thread is not threading.main_thread() and not thread.name.startswith(("tallystick", "Otel")):
        for call in list(_in_flight.values()):
            if call.home is not thread:
                found[call.watch] = call.is_sealed or found.get(call.watch, False)
    return found


def _frames() -> Iterator[FrameType]:
    """From the code that raised the event, outwards."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_filename != __file__:
            yield frame
        frame = frame.f_back


def _is_tallysticks_doing() -> bool:
    """As when it reads a case's attachment. A thread that was handed `path.read_text` is doing the code's work."""
    for frame in _frames():
        file = frame.f_code.co_filename
        if "-packages" in file or not file.startswith(_PYTHONS_OWN):
            return file.startswith(_TALLYSTICK) and not file.endswith(_RELAYS)
    return False


def _is_importing() -> bool:
    return next(_frames()).f_code.co_filename.startswith("<frozen importlib")


def _is_loadable(path: Path) -> bool:
    return path.is_absolute() and is_users(path)


def _project_folders(folder: Path) -> set[Path]:
    found = {folder}
    for mark in _PROJECT_MARKS:
        found.add(next((each for each in (folder, *folder.parents) if (each / mark).exists()), folder))
    return found


def _with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
