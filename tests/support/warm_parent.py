"""The process that `warm` forks from. Requests come on its standard input, each with four descriptors."""

import atexit
import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import threading
import traceback
import types
from contextlib import suppress

LIBRARIES = (
    *("anthropic.resources.messages", "aiohttp", "httpcore2", "genai_prices.data", "psycopg", "rfc8785"),
    *("rich.table", "rich.progress", "typer._adapters", "encodings.cp932", "encodings.cp1252", "encodings.utf_16"),
    *("numpy.ma", "numpy.random", "tallystick.api", "tallystick.integrations.guard"),
)
PACKAGES = (
    *("cli", "config", "console.actions", "console.auth", "documents", "evals", "guard", "integrations.claude_code"),
    *("ledger", "notifications", "providers", "proxy", "release", "stats"),
)
NOT_AHEAD = ("oauth", "oidc", "openai", "cluster", "worker", "windows")  # Slow and seldom needed, or for Windows.


def serve(longest_request):
    line = socket.socket(fileno=os.dup(0))
    import_ahead()
    signal.signal(signal.SIGCHLD, reap)
    while True:
        request, descriptors, _, _ = socket.recv_fds(line, longest_request, 4)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            line.close()
            supervise(*json.loads(request), descriptors)
        for each in descriptors:
            os.close(each)


def import_ahead():
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    for name in PACKAGES:
        package = importlib.import_module(f"tallystick.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(word in module.name for word in NOT_AHEAD):
                importlib.import_module(module.name)
    importlib.import_module("chardet").detect(b"policy: []")  # Its first answer takes a tenth of a second.
    importlib.import_module("pydantic").TypeAdapter(int)  # So does the first of these, with which Typer reads options.
    assert "ray" not in sys.modules, "Ray reads its settings as it is imported, so a fork would not get the test's."
    gc.freeze()  # A collection would touch, and so copy, every page of the parent.
    gc.enable()


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def supervise(arguments, cwd, env, descriptors):
    """Starts the program, and tells its id and how it ended."""
    *streams, telling = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (child := os.fork()) == 0:
        os.close(telling)
        enter(cwd, env, streams)
        os._exit(run_to_the_end(arguments))
    for each in streams:
        os.close(each)
    with suppress(BrokenPipeError):
        os.write(telling, b"%d\n" % child)
        os.write(telling, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def enter(cwd, env, streams):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdin = sys.__stdin__ = stream(0, "r", "surrogateescape")
    sys.stdout = sys.__stdout__ = stream(1, "w", "surrogateescape")
    sys.stderr = sys.__stderr__ = stream(2, "w", "backslashreplace")


def stream(number, mode, errors):
    binary = os.fdopen(number, f"{mode}b", closefd=False)
    return io.TextIOWrapper(binary, "utf-8", errors, newline="\n", line_buffering=number == 2)


def run_to_the_end(arguments):
    """Ends as the interpreter would, short of freeing its modules. Gives the exit code."""
    code = 0
    try:
        run_as_main(arguments)
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    for each in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            each.flush()
    return code


def run_as_main(arguments):
    match arguments:
        case ["-m", module, *rest]:
            sys.path.insert(0, os.path.realpath("."))
            sys.argv = ["-m", *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", program, *rest]:
            sys.path.insert(0, "")
            sys.argv = ["-c", *rest]
            main = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(program, vars(main))
        case [script, *_]:
            sys.path.insert(0, os.path.split(os.path.realpath(script))[0])
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    serve(int(sys.argv[1]))
