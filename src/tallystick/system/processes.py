"""Other processes: whether one lives, starting one that outlives this one, and being told to stop."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import subprocess

if sys.platform == "win32":
    import _winapi
    import ctypes

    from tallystick.system import win32

    PID_BITS = 32
    """Every process id is below two to this power."""

    _WATCH = 0x00101000  # SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION
    _process_times = win32.declare("GetProcessTimes", *[ctypes.c_void_p] * 5)

    def is_running(pid: int) -> bool:
        """Never use `os.kill(pid, 0)` for this. On Windows it sends Ctrl-C."""
        try:
            with win32.closing(_winapi.OpenProcess(_WATCH, False, pid)) as process:
                return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
        except OSError as error:
            return isinstance(error, PermissionError)

    def start_time(pid: int) -> int:
        """Tells a process from a later one with its id. It is 0 where it cannot be read."""
        times = [ctypes.c_uint64() for _ in ("start", "end", "kernel", "user")]
        with suppress(OSError), win32.closing(_winapi.OpenProcess(_WATCH, False, pid)) as process:
            _process_times(process, *map(ctypes.byref, times))
        return times[0].value

    def host_name() -> str:
        import socket

        return socket.gethostname()

    def on_fork(**hooks: Callable[[], object]) -> None:
        """`os.register_at_fork`, where there are forks."""

    def start_detached(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Neither Ctrl-C nor the end of this process or its terminal ends it. The options are those of `Popen`."""
        import subprocess

        # With a hidden console, and not with none: a venv's python.exe starts a second program, which would open one.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        options = _without_streams() | options
        try:
            return subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
        except PermissionError:  # This process is in a job that lets none leave.
            return subprocess.Popen(command, creationflags=flags, **options)

    def on_stop(stop: Callable[[], object], *, or_interrupt: bool = False) -> None:
        """Has the running loop call `stop` at SIGTERM, or on Windows at Ctrl-Break. `or_interrupt` adds Ctrl-C."""
        import asyncio
        import signal

        loop = asyncio.get_running_loop()

        def handle(*_: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop)

        signal.signal(signal.SIGBREAK, handle)
        signal.signal(signal.SIGTERM, handle)
        if or_interrupt:
            signal.signal(signal.SIGINT, handle)

    def allow_ending_with_3() -> int:
        """Returns what another process gives `os.kill` to end this one, even if it is frozen, with exit code 3."""
        return 3

    KILL = 137
    """What `os.kill` is given to end a process at once. On Windows it becomes the exit code."""

else:
    PID_BITS = 23
    KILL = 9

    def is_running(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True

    def start_time(pid: int) -> int:
        """Tells a process from a later one with its id. It is 0 where it cannot be read, and once it has ended."""
        with suppress(OSError):
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            return 0 if state == b"Z" else int(fields[18])
        return 0

    def host_name() -> str:
        return os.uname().nodename

    on_fork = os.register_at_fork

    def start_detached(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        import subprocess

        return subprocess.Popen(command, start_new_session=True, **(_without_streams() | options))

    def on_stop(stop: Callable[[], object], *, or_interrupt: bool = False) -> None:
        import asyncio
        import signal

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, stop)
        if or_interrupt:
            loop.add_signal_handler(signal.SIGINT, stop)

    def allow_ending_with_3() -> int:
        """The handler is the C library's `_exit`, which needs no interpreter. It is given its signal's number, 3."""
        import ctypes
        import signal

        libc = ctypes.CDLL(None)
        libc.signal(int(signal.SIGQUIT), libc._exit)
        return int(signal.SIGQUIT)


def namespace_marks() -> list[object]:
    """With the host's name, these are the same for processes that can see each other's ids. Containers may not."""
    if sys.platform == "linux":
        with suppress(OSError):
            return [Path("/proc/sys/kernel/random/boot_id").read_bytes(), Path("/proc/self/ns/pid").readlink()]
    return []


def _without_streams() -> dict[str, Any]:
    import subprocess

    return dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
