"""Installs the other command guards for Claude Code, each in a folder of its own, and gives their before-call hooks."""

import shlex
import subprocess
from pathlib import Path

from peers import peer_python

from support.clean import clean_environment

NAH = "nah==0.11.0"
SAFETY_NET = "cc-safety-net@2.4.5"


def peer_hooks():
    """Each peer's name, with the shell command that answers one PreToolUse event on standard input."""
    nah = Path(peer_python("nah", NAH)).with_name("nah")
    return {
        "nah": shlex.join([str(nah), "_claude-hook"]),
        "cc-safety-net": shlex.join([str(_safety_net()), "hook", "--coding-cli"]),
    }


def peer_environment(home):
    """The peers get their default settings, and write their logs under `home`."""
    Path(home).mkdir(parents=True, exist_ok=True)
    return clean_environment(home)


def _safety_net():
    folder = Path(__file__).resolve().parent / ".peers" / "cc-safety-net"
    program = folder / "node_modules" / ".bin" / "cc-safety-net"
    if not program.exists():
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, SAFETY_NET], check=True)
    return program
