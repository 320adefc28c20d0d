"""Times guarded calls beside airlock-sdk, both at synchronous=FULL, and again with a large ledger and policy."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import peer_python

from support.clean import clean_environment

WORKER = str(Path(__file__).resolve().with_name("guard_worker.py"))
POLICY = """policy:
  - {tool: refund, when: "args.cents > 100000", then: deny}
  - {tool: refund, when: "args.cents > 5000", then: ask}
  - {tool: refund, then: allow}
"""
MODES = {"single": "One at a time", "tasks": "64 tasks", "threads": "64 threads"}


def rate(python, library, mode, calls, folder, *more):
    command = [python, WORKER, library, mode, str(calls), *more]
    return float(subprocess.check_output(command, cwd=folder, env=clean_environment(folder)))


def project(scratch, other_rules=0):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    rules = (f'  - {{tool: tool_{n // 4}, when: "args.cents > {n}", then: ask}}\n' for n in range(other_rules))
    (folder / "tallystick.yaml").write_text(POLICY + "".join(rules))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=1_000_000, help="actions in the large ledger")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    airlock = peer_python("airlock", "airlock-sdk==0.3.*")
    found, floors = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        large = project(scratch, other_rules=997)
        rate(sys.executable, "keyed", "tasks", options.stored, large)
        for _ in range(options.rounds):
            floors.append(rate(sys.executable, "floor", "single", 4000, project(scratch)))
            for mode in MODES:
                calls = 4000 if mode == "single" else 16_000
                for name, arguments in {
                    "airlock-sdk": (airlock, "airlock", mode, 2000, project(scratch)),
                    "Tallystick": (sys.executable, "keyed", mode, calls, project(scratch)),
                    "Tallystick, no key": (sys.executable, "unkeyed", mode, calls, project(scratch)),
                    f"Tallystick, {options.stored:,} stored and 1,000 rules": (
                        sys.executable,
                        "keyed",
                        mode,
                        calls,
                        large,
                    ),
                }.items():
                    found.setdefault(name, {}).setdefault(mode, []).append(rate(*arguments))
        started = time.perf_counter()
        verified = subprocess.check_output(
            [sys.executable, "-m", "tallystick", "ledger", "verify"], cwd=large, text=True
        )
        seconds, size = time.perf_counter() - started, (large / ".tallystick" / "ledger.db").stat().st_size

    medians = {name: [statistics.median(rates[mode]) for mode in MODES] for name, rates in found.items()}
    print(f"| Calls a second | {' | '.join(MODES.values())} |\n|---|{'--:|' * len(MODES)}")
    for name, rates in medians.items():
        cells = (f"{own:,.0f} ({own / peer:.1f}x)" for own, peer in zip(rates, medians["airlock-sdk"], strict=True))
        print(f"| {name} | {' | '.join(cells)} |")
    floor = statistics.median(floors)
    print(f"| Two bare SQLite commits | {floor:,.0f} ({floor / medians['airlock-sdk'][0]:.1f}x) | | |")
    _, small, _, big = medians.values()
    print("\nCost of a call, large over small:", *(f"{a / b:.2f}x" for a, b in zip(small, big, strict=True)))
    print(f"ledger verify: {verified.partition(' in ')[0]}, {size / 2**20:,.0f} MB, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
