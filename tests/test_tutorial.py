"""The tutorial is followed as a reader would: each file is saved, and each command is typed and its output compared."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tallystick.testing import call, in_turn

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")


def type_in(command, shown):
    """In `shown`, `…` stands for any text and `ID` for an action's id, which is returned."""
    done = subprocess.run(["bash", "-c", command], capture_output=True, encoding="utf-8", timeout=120, check=False)
    assert done.returncode == command.endswith("# exits 1"), (command, done.stdout, done.stderr)
    pattern = re.escape(shown.strip()).replace("…", ".*").replace("ID", r"(\w+)")
    found = re.fullmatch(pattern, done.stdout.strip(), re.DOTALL)
    assert found, (command, done.stdout)
    return found[1] if found.groups() else None


def test_the_tutorial_does_what_it_shows(project, api, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    action = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language != "console":
            project.write(block.splitlines()[0].removeprefix("# "), block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            action = type_in(command.replace("ID", action), shown) or action
    assert (project.folder / "refunds.txt").read_text() == "T1 500\nT2 9000\nT4 700\n"
    assert api.requests == []

    def refund_as_asked(request):
        ticket, cents = re.findall(r"T\d+|\d+", request.said[0])
        return in_turn(call("refund", ticket=ticket, cents=int(cents)), "Done.")(request)

    api.script = refund_as_asked
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    model = re.search(r"`python:` line with `(.*?)`", PAGE)[1]
    project.write("refunds.yaml", re.sub("python: .*", model, (project.folder / "refunds.yaml").read_text()))
    type_in("tallystick run refunds.yaml", "PASS…")
