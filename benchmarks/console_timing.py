"""What the console's two benchmarks share: a project on either store, and each request's time and queries."""

import argparse
import contextlib
import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from tallystick.ledger import Ledger

from support.console import counting_queries, serving
from support.postgres import Postgres
from support.project import Project

LIMIT_MS = 200


class Cost(NamedTuple):
    ms: float
    queries: int


def parse(description, **numbers):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args()


@contextlib.contextmanager
def scratch_project(store):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(contextlib.chdir(folder))
        yield Project(folder, stack.enter_context(Postgres()).url if store == "postgresql" else None)


@contextlib.contextmanager
def timing(project):
    """A running console, and a function that gives the cost of one request to it."""
    with counting_queries() as queries, serving(project.folder) as console, Ledger(project.ledger) as elsewhere:

        def timed(ask, *arguments, **keywords):
            # Agents write all the time, and any write from elsewhere empties the server's cache of states.
            elsewhere.commit(lambda transaction: transaction.append("elsewhere", "noted"))
            queries.clear()
            started = time.perf_counter()
            answer = ask(*arguments, **keywords)
            if answer.status_code not in (200, 303):
                sys.exit(f"{answer.url} answered {answer.status_code}")
            return Cost((time.perf_counter() - started) * 1000, len(queries))

        gc.freeze()  # As `tallystick serve` does.
        yield console, timed


def report(found, exempt=()):
    """The fewest queries are given, since the notifier's polls can fall inside a request."""
    print("| Page | Median (ms) | Slowest (ms) | Queries |\n|---|--:|--:|--:|")
    for name, costs in found.items():
        times, queries = zip(*costs, strict=True)
        print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} | {min(queries):,} |")
    if slow := [name for name, costs in found.items() if max(costs).ms > LIMIT_MS and name not in exempt]:
        sys.exit(f"Over {LIMIT_MS} ms: {', '.join(slow)}")
