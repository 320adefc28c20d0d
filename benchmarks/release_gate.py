"""Times the release gate beside pydantic-evals. Every figure is of a whole process, start-up included."""

import argparse
import json
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from peers import peer_python

from tallystick.testing.stand_in import StandIn, message

from support.clean import clean_environment

HERE = Path(__file__).resolve().parent
PEER = "pydantic-evals==2.85.*"
TALLYSTICK = str(Path(sys.executable).with_name("tallystick"))
SUITE = """
candidate: {%s, prompt: "{{ question }}"}
datasets: [cases.jsonl]
checks: [{equals: "{{ answer }}"}]
gate: {overall: {pass_rate: 0.9}}
"""
FROM_PYTHON = "import json, tallystick; print(json.dumps(tallystick.run('model.yaml', concurrency=64).to_dict()))"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def write_work(folder, size):
    rows = [{"id": f"c{n}", "question": f"What is {n} + {n % 97}?", "answer": str(n + n % 97)} for n in range(size)]
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    outputs = [json.dumps({"id": row["id"], "output": row["answer"]}) + "\n" for row in rows]
    (folder / "outputs.jsonl").write_text("".join(outputs))
    (folder / "model.yaml").write_text(SUITE % "model: claude-sonnet-5-6")
    (folder / "recorded.yaml").write_text(SUITE % "recorded: outputs.jsonl")


def add(request):
    first, second = request.prompt.removeprefix("What is ").removesuffix("?").split(" + ")
    # Token counts vary as real ones do, so that working out the price is part of the cost.
    usage = {"input_tokens": random.randint(10, 60), "output_tokens": random.randint(5, 200)}
    return message(str(int(first) + int(second)), usage=usage)


def measure(command, folder, url, passes):
    shutil.rmtree(folder / ".tallystick", ignore_errors=True)
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=clean_environment(folder, url), stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
    if status or (passes and json.loads(output)["slices"]["overall"]["passed"] != passes):
        sys.exit(f"{command} did not do all the work: {output[-500:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    size = options.cases
    peer = [
        peer_python("pydantic-evals", PEER, f"anthropic[aiohttp]=={version('anthropic')}"),
        str(HERE / "pydantic_evals_peer.py"),
    ]
    commands = {
        "tallystick run, model": [TALLYSTICK, "run", "model.yaml", "--json", "--concurrency", "64"],
        "tallystick.run(), model": [sys.executable, "-c", FROM_PYTHON],
        "pydantic-evals, default SDK": peer,
        "pydantic-evals, SDK on aiohttp": [*peer, "--aiohttp"],
        "tallystick run, recorded": [TALLYSTICK, "run", "recorded.yaml", "--json"],
    }
    costs = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as scratch, StandIn(add) as api:
        folder = Path(scratch)
        write_work(folder, size)
        helps = [measure([TALLYSTICK, "--help"], folder, api.url, 0).wall for _ in range(11)]
        for _ in range(options.rounds):
            for name, command in commands.items():
                costs[name].append(measure(command, folder, api.url, size))
                api.requests.clear()

    print(f"{size:,} cases, median of {options.rounds}; {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| | Cases per CPU-second | Cases per second | Peak MB |\n|---|--:|--:|--:|")
    medians = {name: Cost(*map(statistics.median, zip(*found, strict=True))) for name, found in costs.items()}
    for name, cost in medians.items():
        print(f"| {name} | {size / cost.cpu:,.0f} | {size / cost.wall:,.0f} | {cost.megabytes:,.0f} |")
    print()
    for name in ("pydantic-evals, default SDK", "pydantic-evals, SDK on aiohttp"):
        print(f"{medians[name].cpu / medians['tallystick run, model'].cpu:.2f}x {name}")
    print(f"--help: {statistics.median(helps) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
