"""Runs Python in a process of its own, forked from one that has already done the imports.

Most of a short command's time goes to importing, a second of it to Claude's SDK, and the tests run thousands.
The fork has the test's folder, environment and pipes, and shares no state with the test or with another command.

Python is started the usual way where a fork would differ: on Windows and macOS, and when a variable that Python reads
as it starts is set. `TALLYSTICK_TESTS_COLD=1` starts every process so. A test of what is imported, or of a process's
parent or terminal, uses `subprocess` itself.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

COMMAND = [sys.executable, "-m", "tallystick"]
_ALWAYS_COLD = sys.platform != "linux" or bool(os.environ.get("TALLYSTICK_TESTS_COLD"))
_READ_AT_START = ("PYTHON", "LC_", "TZ", "TERM", "COLUMNS")
_LONGEST_REQUEST = 200_000


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def start(command, *, cwd=None, env=None, stdin=None, stdout=None, stderr=None, encoding=None):
    """As `subprocess.Popen`, for `COMMAND`, `python(...)`, or Python and a script."""
    command, env = [str(each) for each in command], dict(os.environ if env is None else env)
    request = json.dumps([command[1:], os.path.realpath(cwd or "."), env]).encode()
    starts_alike = env.get("LANG") == "C.UTF-8" and not any(name.startswith(_READ_AT_START) for name in env)
    if _ALWAYS_COLD or not starts_alike or len(request) > _LONGEST_REQUEST:
        return subprocess.Popen(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, encoding=encoding)
    return _Fork(command, request, (stdin, stdout, stderr), encoding)


def run(command, *, data=None, timeout=120, check=False, **options):
    """As `subprocess.run` with the output captured."""
    with start(command, stdin=DEVNULL if data is None else PIPE, stdout=PIPE, stderr=PIPE, **options) as process:
        try:
            stdout, stderr = process.communicate(data, timeout)
        finally:
            process.kill()
    assert not (check and process.returncode), stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


class _Fork:
    """The part of `Popen` that the tests use. Its id, and later its exit code, come as lines on a pipe."""

    def __init__(self, command, request, streams, encoding):
        self.args, self.returncode, self._encoding = command, None, encoding
        with ExitStack() as lent:
            ends = [self._ends(number, kind, lent) for number, kind in enumerate(streams)]
            news, telling = os.pipe()
            lent.callback(os.close, telling)
            socket.send_fds(_parent(), [request], [*(theirs for _, theirs in ends), telling])
        self.stdin, self.stdout, self.stderr = (ours for ours, _ in ends)
        self._news = os.fdopen(news, "rb", buffering=0)
        self.pid = int(self._news.readline())

    def _ends(self, number, kind, lent):
        """Our end of one standard stream, if it is a pipe, and the descriptor that the fork gets."""
        if kind is None:
            return None, number
        if kind == DEVNULL:
            ours, theirs = None, os.open(os.devnull, os.O_RDWR)
        else:
            reading, writing = os.pipe()
            mode, kept, theirs = ("r", reading, writing) if number else ("w", writing, reading)
            ours = os.fdopen(kept, mode if self._encoding else f"{mode}b", encoding=self._encoding)
        lent.callback(os.close, theirs)
        return ours, theirs

    def wait(self, timeout=None):
        if self.returncode is None:
            news = select.poll()  # `select` refuses descriptors past 1023.
            news.register(self._news, select.POLLIN)
            if not news.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._news.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def communicate(self, data=None, timeout=None):
        """Unlike `Popen`, this kills a process that is late."""
        with ThreadPoolExecutor(3) as pool:
            pool.submit(self._feed, data)
            said = [pipe and pool.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
        return tuple(each and each.result() for each in said)

    def _feed(self, data):
        if self.stdin:
            with suppress(BrokenPipeError), self.stdin:
                if data:
                    self.stdin.write(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, (self.stdout, self.stderr, self.stdin)):
            pipe.close()
        self.wait()
        self._news.close()


@functools.cache
def _parent():
    """The line to the process that forks. It ends when this one does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", Path(__file__).with_name("warm_parent.py"), str(_LONGEST_REQUEST)]
        env = {"LANG": "C.UTF-8", "HOME": "/nonexistent", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
        process = subprocess.Popen(command, stdin=theirs, cwd="/", env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours
