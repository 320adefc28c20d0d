"""examples/service runs as its how-to says, with FastAPI, SQLAlchemy and SMTP."""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "service"
PAGE = (ROOT / "docs" / "how-to" / "web-service.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_a_refund_approved_after_its_request_runs_once_is_read_back_and_the_customer_is_told(project):
    copy = shutil.copytree(EXAMPLE, project.folder / "service", ignore=shutil.ignore_patterns(".*", "*.db"))
    done = subprocess.run([sys.executable, copy / "story.py"], capture_output=True, text=True, timeout=200, check=False)
    shown = blocks("console")[0].partition("story.py\n")[2]
    assert re.fullmatch(re.escape(shown).replace("…", r"\w+"), done.stdout), (done.stdout, done.stderr)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_examples_mail_can_be_sent_again_after_a_refused_connection(project, monkeypatch):
    copy = shutil.copytree(EXAMPLE, project.folder / "service", ignore=shutil.ignore_patterns(".*", "*.db"))
    command = [sys.executable, "-c", "import app; app.send_mail('T1', 'hanako@example.com', 'Paid.')"]
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHOP_SMTP_PORT", str(not_listening.getsockname()[1]))
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True, timeout=200, check=False)
    assert re.search(r"NotApplied: .* a new attempt is safe", done.stderr.splitlines()[-1])


def test_the_how_to_shows_the_examples_own_code_and_under_20_lines_of_it_are_tallysticks():
    source = (EXAMPLE / "app.py").read_text(encoding="utf-8")
    settings = (EXAMPLE / "tallystick.yaml").read_text(encoding="utf-8")
    assert ([block for block in blocks("python") if block not in source], blocks("yaml")) == ([], [settings])
    ours = re.compile(r"tallystick|\bguard\b|Readback|Injected|ApprovalPending|current_action|\baction\.")
    assert len([line for line in source.splitlines() if ours.search(line)] + settings.splitlines()) < 20
