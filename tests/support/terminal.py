"""The bundled Claude Code as a person runs it: interactive, in a pseudo-terminal, with a scripted model on loopback.

told = claude.script(bash("touch gated"))
with Terminal(claude, "--permission-mode", "default") as terminal:
    terminal.say("Go.")
    terminal.wait_for("Do you want to proceed?")
    terminal.press(ENTER)
    terminal.wait_for("Done.")
    terminal.leave()
"""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

from support.claude_code import CLI, QUIET

ENTER = "\r"
ESCAPE = "\x1b"
DOWN = "\x1b[B"
_ROWS = 60
_COLUMNS = 200
_PATIENCE = 90
_STILL_SECONDS = 0.4


class Terminal:
    """`claude` is a `ClaudeCode`, which gives the folder and the scratch settings. `arguments` are the CLI's."""

    def __init__(self, claude, *arguments, folder=None, **env):
        self._folder = folder or claude.folder
        self._config = claude.config
        self._command = [str(CLI), "--model", "claude-sonnet-5-6", *arguments]
        self._env = {"CLAUDE_CONFIG_DIR": str(claude.config), "TERM": "xterm", **dict.fromkeys(QUIET, "1"), **env}
        self._screen = pyte.Screen(_COLUMNS, _ROWS)
        self._stream = pyte.ByteStream(self._screen)

    def __enter__(self):
        self._answer_first_questions()
        self._terminal, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", _ROWS, _COLUMNS, 0, 0))
        self.process = subprocess.Popen(
            self._command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=self._folder,
            env=os.environ | self._env,
            start_new_session=True,
        )
        os.close(theirs)
        return self

    def __exit__(self, *_):
        self.kill()
        os.close(self._terminal)

    @property
    def text(self):
        """What is on the screen now."""
        return "\n".join(line.rstrip() for line in self._screen.display).strip()

    def say(self, prompt):
        """Types a prompt, and sends it."""
        self.wait_for("❯")
        self.press(prompt)
        self.wait_for(prompt)
        self.press(ENTER)

    def press(self, keys):
        """Waits a moment first, since Claude Code ignores keys that come just as a question appears."""
        until = time.monotonic() + _STILL_SECONDS
        while time.monotonic() < until:
            self._read()
        os.write(self._terminal, keys.encode())

    def wait_for(self, *texts):
        """Gives the first of them that appears on the screen, wherever its lines are broken."""
        self.wait_until(lambda: any(map(self.shows, texts)))
        return next(filter(self.shows, texts))

    def shows(self, text):
        return "".join(text.split()) in "".join(self.text.replace("│", " ").split())

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"It did not happen. The screen shows:\n{self.text}"
            self._read()

    def leave(self):
        """Ends the session as a person does, so that the last hooks run."""
        self.say("/exit")
        self.wait_until(lambda: self.process.poll() is not None)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _read(self):
        if select.select([self._terminal], [], [], 0.05)[0]:
            with suppress(OSError):  # The program has ended.
                self._stream.feed(os.read(self._terminal, 1 << 16))
            time.sleep(0.02)

    def _answer_first_questions(self):
        """A new user is asked for a theme, whether to use the key, and whether to trust the folder."""
        file = self._config / ".claude.json"
        self._config.mkdir(parents=True, exist_ok=True)
        answers = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [os.environ["ANTHROPIC_API_KEY"][-20:]], "rejected": []},
            "projects": {str(self._folder): {"hasTrustDialogAccepted": True}},
        }
        earlier = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(earlier | answers))
