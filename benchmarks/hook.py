"""Times the installed hook, with the starter policy, beside other guards' hooks and beside `git status`.

Each is run through a shell, as Claude Code runs it, and they take turns. The time is the wall clock's, which includes
the resident's work and its waits for the disk. A file is edited before each round, so there is always one to save.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from command_peers import peer_environment, peer_hooks

from support.residents import end_residents

PROGRAM = Path(sys.executable).with_name("tallystick")
COMMAND = "cd src && python -m pytest -x tests/ 2>&1 | tail -n 20"
WARM_UP = 3
BEFORE = "before Bash"
_ids = itertools.count()


class Repository:
    def __init__(self, scratch, files, *options):
        self.folder = scratch / "project"
        self.env = peer_environment(scratch / "home")
        self.env["PATH"] = f"{PROGRAM.parent}{os.pathsep}{self.env['PATH']}"
        self.env |= {"CLAUDE_PID": str(os.getpid()), "CLAUDE_PROJECT_DIR": str(self.folder)}
        self.sources = [self.folder / f"src/part{n // 500}/package{n // 20}/module{n}.py" for n in range(files)]
        for number, source in enumerate(self.sources):
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text(f"def f{number}():\n    return {number}\n" * 40)
        self.times = defaultdict(list)
        self.run("git init -q && git add . && git -c user.name=a -c user.email=a@a -c gc.auto=0 commit -qm x")
        self.run(f"tallystick install claude-code {' '.join(options)}")
        settings = json.loads((self.folder / ".claude/settings.json").read_text())
        self.hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
        time.sleep(2)  # Git and the hook both read a file again while it is as young as their record of it.
        self.run("git status")

    def run(self, command, data=b""):
        return subprocess.run(
            command, shell=True, input=data, cwd=self.folder, env=self.env, check=True, capture_output=True
        )

    def time(self, label, command, data=b""):
        start = time.perf_counter()
        done = self.run(command, data)
        self.times[label].append(time.perf_counter() - start)
        assert b'"deny"' not in done.stdout, done.stdout

    def event(self, name, call, **more):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(self.folder), "permission_mode": "default"}
        return json.dumps(event | call | more, ensure_ascii=False).encode()  # Claude Code sends no escapes for UTF-8.

    def time_call(self, label, tool, arguments):
        call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"toolu_{next(_ids)}"}
        self.time(f"before {label}", self.hook, self.event("PreToolUse", call))
        response = {"stdout": "ok"}
        if tool == "Write":
            file = Path(arguments["file_path"])
            response = {"type": "update", "content": arguments["content"], "originalFile": file.read_text()}
            file.write_text(arguments["content"])
        self.time(f"after {label}", self.hook, self.event("PostToolUse", call, tool_response=response))

    def round(self, number, others, every_tool):
        with self.sources[number].open("a") as source:
            source.write("# edited\n")
        self.time_call("Bash", "Bash", {"command": COMMAND})
        call = {"tool_name": "Bash", "tool_input": {"command": COMMAND}, "tool_use_id": f"toolu_{next(_ids)}"}
        for label, command in others.items():
            self.time(label, command, self.event("PreToolUse", call))
        if every_tool:
            file = str(self.sources[-1])
            self.time_call("Read", "Read", {"file_path": file})
            self.time_call("Write", "Write", {"file_path": file, "content": f"x = {number}\n" * 500})

    def median(self, label):
        return statistics.median(self.times[label][WARM_UP:])


def measure(files, rounds, others, *options, every_tool=False):
    with tempfile.TemporaryDirectory() as name:
        repository = Repository(Path(name).resolve(), files, *options)
        try:
            for number in range(WARM_UP + rounds):
                repository.round(number, others, every_tool)
        finally:
            end_residents(repository.env["HOME"])
    print(f"\n{files:,} files {' '.join(options)}")
    print(f"  {'the first call':18}{repository.times[BEFORE][0] * 1000:9.1f} ms")
    for label in repository.times:
        least = min(repository.times[label])
        print(f"  {label:18}{repository.median(label) * 1000:9.1f} ms   at best {least * 1000:.1f}")
    return repository


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--large", type=int, default=50_000, help="files in the large repository; 0 leaves it out")
    given = parser.parse_args()
    peers = peer_hooks()
    for options in ([], ["--portable"]):
        small = measure(1000, given.rounds, peers, *options, every_tool=not options)
        print(f"  {min(map(small.median, peers)) / small.median(BEFORE):.2f}x as fast as the faster peer")
    if given.large:
        large = measure(given.large, given.rounds, {"git status": "git status"})
        print(f"  {large.median(BEFORE) / large.median('git status'):.2f}x as long as git status")


if __name__ == "__main__":
    main()
