"""Runs Python in a process that the system stops if it takes too much memory or processor time."""

import os

from support import warm

MORE_MEMORY_BYTES, CPU_SECONDS = 800 * 2**20, 20

# The cap on memory is beyond what the process starts with, since a warm one has imported far more than it needs.
_CAP = f"""
import resource, runpy, sys

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
if sys.platform == "linux":  # macOS refuses this one.
    with open("/proc/self/statm") as sizes:
        most = int(sizes.read().split()[0]) * resource.getpagesize() + {MORE_MEMORY_BYTES}
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
how, what = sys.argv[1:3]
del sys.argv[1:3]
if how == "-m":
    runpy.run_module(what, run_name="__main__", alter_sys=True)
else:
    exec(what)
"""


def capped(*arguments, data=b""):
    """The exit code, and all that was printed. The arguments are Python's own, and begin with `-m` or `-c`."""
    # Threads reserve address space that they never use, the more so on a machine with many cores.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    done = warm.run(warm.python(_CAP, *arguments), data=data, env=env, timeout=300)
    return done.returncode, (done.stdout + done.stderr).decode()
