"""Runs Python in a process that the system stops if it takes too much memory or processor time."""

import os
import resource
import subprocess
import sys

MEMORY_BYTES, CPU_SECONDS = 2**30, 20


def _cap():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if sys.platform == "linux":  # macOS refuses this one.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def capped(*arguments, data=b""):
    """The exit code, and all that was printed."""
    # Threads reserve address space that they never use, the more so on a machine with many cores.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, input=data, capture_output=True, env=env, preexec_fn=_cap, timeout=300)
    return done.returncode, (done.stdout + done.stderr).decode()
