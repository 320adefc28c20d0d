"""Times `tallystick hook`, installed with the starter policy, beside a bare `python -c pass`."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.clean import clean_environment

ROUNDS = 60
PROGRAM = str(Path(sys.executable).with_name("tallystick"))


def calls(folder):
    source = folder / "module.py"
    source.write_text("def f():\n    return 1\n" * 500)
    return {
        "Read": ("Read", {"file_path": str(source)}),
        "Bash": ("Bash", {"command": "cd src && pytest -x tests/ 2>&1 | tail -n 20"}),
        "Write": ("Write", {"file_path": str(source), "content": source.read_text()}),
        "Write, 1 MB": ("Write", {"file_path": str(source), "content": "返品は七日以内です。\n" * 33_000}),
    }


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, ids, times = Path(name).resolve(), itertools.count(), {}
        env = clean_environment(folder / "home") | {"CLAUDE_PID": str(os.getpid())}
        subprocess.run([PROGRAM, "install", "claude-code"], cwd=folder, env=env, check=True, capture_output=True)

        def timed(label, command, data=b""):
            start = time.perf_counter()
            done = subprocess.run(command, input=data, cwd=folder, env=env, check=True, capture_output=True)
            times.setdefault(label, []).append(time.perf_counter() - start)
            assert done.stdout in (b"", b"{}"), done.stdout

        for _ in range(ROUNDS):
            timed("python -c pass", [sys.executable, "-c", "pass"])
            for label, (tool, arguments) in calls(folder).items():
                event = {"session_id": "s", "cwd": str(folder), "tool_name": tool, "tool_input": arguments}
                event |= {"tool_use_id": f"toolu_{next(ids)}", "tool_response": "ok"}
                for when, kind in (("before", "PreToolUse"), ("after", "PostToolUse")):
                    timed(f"{when} {label}", [PROGRAM, "hook"], json.dumps(event | {"hook_event_name": kind}).encode())
                    if tool == "Write":
                        Path(arguments["file_path"]).write_text(arguments["content"])
    bare = statistics.median(times["python -c pass"])
    for label, seconds in times.items():
        print(f"{label:22}{statistics.median(seconds) * 1000:7.1f} ms{statistics.median(seconds) / bare:6.1f}x")


if __name__ == "__main__":
    main()
