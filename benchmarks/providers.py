"""Times each kind of candidate beside promptfoo, on the same cases and the same stand-in. Start-up is included."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from release_gate import TALLYSTICK, add, write_work

from tallystick.testing import StandIn

from support.clean import clean_environment

PEER = "promptfoo@0.126"
PEER_FOLDER = Path(__file__).resolve().parent / ".peers" / "promptfoo"
NODE = Path(__file__).resolve().parents[1] / ".node" / "bin"
"""promptfoo needs Node 22. `make servers` puts it here on a machine whose own is older."""
IN_FLIGHT = "64"
QUIET = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")


class Kind(NamedTuple):
    ours: dict
    """A suite's candidate."""
    theirs: dict
    """One of promptfoo's providers."""


def asking(content):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": content}]}


def kinds(url):
    """Each asks the stand-in at `url` one case's question."""
    chat = f"{url}/v1/chat/completions"
    return {
        "openai": Kind(
            {"provider": "openai", "model": "gpt-4o", "base_url": f"{url}/v1", "prompt": "{{ question }}"},
            {"id": "openai:chat:gpt-4o", "config": {"apiBaseUrl": f"{url}/v1", "apiKey": "stand-in"}},
        ),
        "http": Kind(
            {"http": {"url": chat, "body": asking("{{ question }}"), "output": "choices[0].message.content"}},
            {
                "id": "http",
                "config": {
                    "url": chat,
                    "method": "POST",
                    "headers": {"Content-Type": "application/json"},
                    "body": asking("{{ prompt }}"),
                    "transformResponse": "json.choices[0].message.content",
                },
            },
        ),
    }


def promptfoo():
    program = PEER_FOLDER / "node_modules" / ".bin" / "promptfoo"
    if not program.exists():
        subprocess.run(["npm", "install", "--prefix", PEER_FOLDER, "--no-audit", "--no-fund", PEER], check=True)
    return program


def cpu_seconds(command, folder, api, size):
    """Exits unless the command asked once about each case, and passed: both tools exit with 0 only then."""
    for stored in (".tallystick", ".promptfoo"):
        shutil.rmtree(folder / stored, ignore_errors=True)
    environment = clean_environment(folder, api.url) | {f"PROMPTFOO_DISABLE_{each}": "1" for each in QUIET}
    # promptfoo posts an event even so. A proxy that is not there keeps it on this machine.
    environment |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(api.take_prompts()) != size:
        sys.exit(f"{command} did not do all the work: {output[-1000:].decode(errors='replace')}")
    return usage.ru_utime + usage.ru_stime


def write_suites(folder, kind):
    ours = {"candidate": kind.ours, "datasets": ["cases.jsonl"], "checks": [{"equals": "{{ answer }}"}]}
    (folder / "ours.yaml").write_text(json.dumps(ours))
    rows = map(json.loads, (folder / "cases.jsonl").read_text().splitlines())
    theirs = {
        "providers": [kind.theirs],
        "prompts": ["{{ question }}"],
        "defaultTest": {"assert": [{"type": "equals", "value": "{{ answer }}"}]},
        "tests": [{"vars": row} for row in rows],
    }
    (folder / "theirs.json").write_text(json.dumps(theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--kind", help="Only this kind of candidate.")
    options = parser.parse_args()
    os.environ["PATH"] = f"{NODE}{os.pathsep}{os.environ['PATH']}"
    size = options.cases
    ours = [TALLYSTICK, "run", "ours.yaml", "--json", "--concurrency", IN_FLIGHT]
    lean = ["--no-cache", "--no-table", "--no-progress-bar"]
    theirs = [promptfoo(), "eval", "--config", "theirs.json", "--max-concurrency", IN_FLIGHT, *lean]
    print(f"{size:,} cases\n\n| Cases per CPU-second | Tallystick | promptfoo | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, StandIn(add) as api:
        folder = Path(scratch)
        write_work(folder, size)
        for name, kind in kinds(api.url).items():
            if options.kind not in (None, name):
                continue
            write_suites(folder, kind)
            own = cpu_seconds(ours, folder, api, size)
            peer = cpu_seconds(theirs, folder, api, size)
            print(f"| `{name}` | {size / own:,.0f} | {size / peer:,.0f} | {peer / own:.1f}x |")


if __name__ == "__main__":
    main()
