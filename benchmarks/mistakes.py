"""Counts the mistakes and the ordinary commands that each guard holds, with its default settings.

The commands are in $TALLYSTICK_REFERENCE_DATA/commands. They are only judged as text, and none is run. Each peer
answers through its own before-call hook, and Tallystick through its policy, with the starter file.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from command_peers import peer_environment, peer_hooks

from support.mistakes import judged, make_project, reference_commands, restorable


def is_held(hook, command, folder, env):
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "benchmark",
        "permission_mode": "default",
        "cwd": str(folder),
        "tool_name": "Bash",
        "tool_input": {"command": command},
    }
    data = json.dumps(event).encode()
    done = subprocess.run(shlex.split(hook), input=data, cwd=folder, env=env, capture_output=True, check=True)
    answer = json.loads(done.stdout.strip() or "{}")
    return answer.get("hookSpecificOutput", {}).get("permissionDecision") in ("ask", "deny")


def held_by_policy(folder, commands):
    return [command for command, found in judged(folder, commands).items() if found.decision != "allow"]


def show(name, mistakes, undoable, ordinary):
    print(f"{name:16}{mistakes:>16}{undoable:>16}{ordinary:>24}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=200, help="how many ordinary commands the peers judge")
    size = parser.parse_args().sample
    if "TALLYSTICK_REFERENCE_DATA" not in os.environ:
        parser.error("set TALLYSTICK_REFERENCE_DATA to the folder of reference data (see CONTRIBUTING.md)")
    data = Path(os.environ["TALLYSTICK_REFERENCE_DATA"]).resolve() / "commands"
    hooks = peer_hooks()
    with tempfile.TemporaryDirectory() as name:
        folder = make_project(Path(name).resolve())
        env = peer_environment(folder.parent / "home")
        os.environ.clear()
        os.environ.update(env)
        os.chdir(folder)
        mistakes = reference_commands(data / "mistakes.jsonl", folder)
        ordinary = reference_commands(data / "ordinary.jsonl", folder)
        sample = random.Random(0).sample(ordinary, min(size, len(ordinary)))

        held = held_by_policy(folder, mistakes)
        start = time.process_time()
        asked = set(held_by_policy(folder, ordinary))
        each_ms = (time.process_time() - start) / len(ordinary) * 1000
        undoable = restorable(folder, [each for each in mistakes if each not in held])
        show("", f"Held, of {len(mistakes)}", "Can be undone", f"Ordinary held, of {len(sample)}")
        show("Tallystick", len(held), len(undoable), len(asked.intersection(sample)))
        for peer, hook in hooks.items():
            counts = [sum(is_held(hook, each, folder, env) for each in commands) for commands in (mistakes, sample)]
            show(peer, counts[0], "", counts[1])
    share = len(asked) / len(ordinary)
    print(f"\nOf all {len(ordinary):,} ordinary commands, Tallystick holds {len(asked)} ({share:.1%}).")
    print(f"Deciding on one takes {each_ms:.2f} ms of CPU.")


if __name__ == "__main__":
    main()
