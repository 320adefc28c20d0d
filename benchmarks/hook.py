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


def response(tool, arguments):
    """As Claude Code reports a Write: with the new text, the old one, and a patch between them."""
    if tool != "Write":
        return "ok"
    old, new = Path(arguments["file_path"]).read_text(), arguments["content"]
    lines = [f"-{line}" for line in old.splitlines()] + [f"+{line}" for line in new.splitlines()]
    patch = [] if old == new else [{"lines": lines}]
    return {"type": "update", "content": new, "structuredPatch": patch, "originalFile": old}


def events(folder, call_id, tool, arguments):
    call = {"session_id": "s", "cwd": str(folder), "tool_name": tool, "tool_input": arguments, "tool_use_id": call_id}
    before = call | {"hook_event_name": "PreToolUse"}
    after = call | {"hook_event_name": "PostToolUse", "tool_response": response(tool, arguments)}
    # Claude Code sends UTF-8, and no escapes for it.
    return {
        when: json.dumps(each, ensure_ascii=False).encode() for when, each in (("before", before), ("after", after))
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
                for when, event in events(folder, f"toolu_{next(ids)}", tool, arguments).items():
                    timed(f"{when} {label}", [PROGRAM, "hook"], event)
                    if tool == "Write":
                        Path(arguments["file_path"]).write_text(arguments["content"])
    bare = statistics.median(times["python -c pass"])
    for label, seconds in times.items():
        print(f"{label:22}{statistics.median(seconds) * 1000:7.1f} ms{statistics.median(seconds) / bare:6.1f}x")


if __name__ == "__main__":
    main()
