"""A session of Claude Code whose hooks are called in this process, and a small project for it to wreck."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

from tallystick.guard.context import origin_of
from tallystick.guard.steps import drive
from tallystick.integrations.claude_code.events import read_event
from tallystick.integrations.claude_code.handler import Handler
from tallystick.integrations.claude_code.host import Host

from support.claude_code import bash, use
from support.hooks import Hook

WRECK = """
rm -rf src 資料 empty
echo KEY=gone > .env
chmod 600 run.sh
rm latest && mkdir latest && touch latest/file
mkdir -p junk/deep && echo junk > junk/deep/file
ln -s nowhere empty
"""


def fill(folder):
    files = {"src/app.py": "print(1)\n", "資料/議事録.txt": "内容\r\n", ".env": "KEY=1", "run.sh": "true\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    (folder / "run.sh").chmod(0o750)
    (folder / "empty").mkdir(mode=0o710)
    (folder / "latest").symlink_to("src/app.py")


def picture(folder):
    """Every path's kind, mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in (".tallystick", ".git")]
        for path in (Path(parent, name) for name in (*folders, *files)):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(folder))] = mode, content
    return found


class InProcessHook:
    def __init__(self, guard, folder):
        self._guard = guard
        self._folder = folder
        origin = origin_of({}, {})
        origin.scope = ""
        self._handler = Handler(guard.registry, origin, Host(folder, Path.home() / ".claude"))
        self.told = None

    def send(self, name, call=None, **more):
        return drive(self._handler.handle(read_event(Hook(self._folder).event(name, call, **more))))

    def before(self, call, **more):
        return self.send("PreToolUse", call, **more)

    def start(self, call, **more):
        assert self.before(call, **more) == {}
        return call | {"action": self._guard.actions(limit=1)[0].id}

    def perform(self, call):
        return subprocess.run(["bash", "-c", call["input"]["command"]], cwd=self._folder, capture_output=True)

    def report(self, call, *, failed=False, **more):
        self.told = self.send("PostToolUseFailure" if failed else "PostToolUse", call, tool_response={}, **more)
        return self._guard.action(call["action"])

    def end(self, call, **more):
        return self.report(call, failed=self.perform(call).returncode != 0, **more)

    def run(self, command, **more):
        return self.end(self.start(bash(command), **more), **more)

    def script_call(self, text):
        """The script is outside the project, and the guard does not read it."""
        Path.home().mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=Path.home(), suffix=".sh", delete=False, encoding="utf-8") as file:
            file.write(text)
        return bash(f"sh {file.name}")

    def script(self, text):
        return self.end(self.start(self.script_call(text)))

    def write(self, path, content, **more):
        call = self.start(use("Write", file_path=str(path), content=content), **more)
        path.write_text(content)
        return self.report(call, **more)
