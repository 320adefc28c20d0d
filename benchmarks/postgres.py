"""Times guarded calls beside DBOS on one PostgreSQL server, which has its default durability for both."""

import argparse
import statistics
import sys
import tempfile

from guard import MODES, POLICY, rate
from peers import peer_python

from support.postgres import Postgres
from support.project import Project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--calls", type=int, default=1000, help="for each figure; Tallystick makes 8x with 64 in flight"
    )
    options = parser.parse_args()
    dbos, found = peer_python("dbos", "dbos==3.9.*"), {}
    with Postgres() as server, tempfile.TemporaryDirectory() as scratch:
        Project(scratch, server.url).write("tallystick.yaml", POLICY)
        server.sql("CREATE DATABASE dbos")
        for _ in range(options.rounds):
            for mode in MODES:
                calls = options.calls * (1 if mode == "single" else 8)
                for name, arguments in {
                    "DBOS, a workflow of one step": (dbos, "dbos", mode, options.calls),
                    "DBOS, a workflow with no step": (dbos, "dbos-bare", mode, options.calls),
                    "Tallystick": (sys.executable, "keyed", mode, calls),
                    "Tallystick, no key": (sys.executable, "unkeyed", mode, calls),
                }.items():
                    measured = rate(*arguments, scratch, server.url_of("dbos"))
                    found.setdefault(name, {}).setdefault(mode, []).append(measured)

    medians = {name: [statistics.median(rates[mode]) for mode in MODES] for name, rates in found.items()}
    print(f"| Calls a second | {' | '.join(MODES.values())} |\n|---|{'--:|' * len(MODES)}")
    peer = next(iter(medians.values()))
    for name, rates in medians.items():
        print("|", name, *(f"| {own:,.0f} ({own / base:.1f}x)" for own, base in zip(rates, peer, strict=True)), "|")


if __name__ == "__main__":
    main()
