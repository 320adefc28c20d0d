"""Installs a peer in an environment of its own."""

import subprocess
import sys
from pathlib import Path


def peer_python(name, *requirements):
    folder = Path(__file__).resolve().parent / ".peers" / name
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return str(python)
