"""Finds out whether the installed hooks would stop a call. A hook that never starts cannot say so itself."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tallystick.claude.hooks import events, install
from tallystick.claude.hooks.command import HOST_TIMEOUT_SECONDS
from tallystick.claude.hooks.host import config_folder, settings_files
from tallystick.config import find_project
from tallystick.errors import InputError

OLDEST_CLI = (2, 1, 295)
"""The first to honour `onFailure` in settings."""
_AGAIN = "Run `tallystick install claude-code` again."


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "failed", "unknown"]
    detail: str


def examine_hooks(project: Path, *, run: bool = True) -> Iterator[Finding]:
    sources = {}
    for path in settings_files(project, config_folder()).values():
        try:
            sources[path] = install.read(path)
        except InputError as error:
            yield Finding("settings", "failed", f"{error} Until then Claude Code runs none of its hooks.")
    ours = {path: hooks for path, settings in sources.items() if (hooks := install.installed(settings))}
    if not ours:
        yield Finding(
            "hooks", "unknown", "Claude Code is not guarded here. `tallystick install claude-code` does that."
        )
        return
    yield _switched_on(sources, ours)
    for path, hooks in ours.items():
        yield _complete(path, hooks)
        if run and events.BEFORE in hooks:
            yield from _same_policy(path, hooks[events.BEFORE]["command"], project)
            yield _denies(hooks[events.BEFORE]["command"], project)


def examine_cli(program: str | None) -> Finding:
    if (found := shutil.which(program or "claude")) is None:
        return Finding("cli", "unknown", f"There is no `{program or 'claude'}` to check. Name yours with --claude.")
    said = ""
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run([found, "--version"], capture_output=True, text=True, errors="replace", timeout=20).stdout
    if (version := re.search(r"(\d+)\.(\d+)\.(\d+)", said)) is None:
        return Finding("cli", "unknown", f"{found} did not give its version.")
    if tuple(map(int, version.groups())) < OLDEST_CLI:
        needed = ".".join(map(str, OLDEST_CLI))
        return Finding(
            "cli", "failed", f"Claude Code {version[0]} runs a tool whose hook times out. Update to {needed}."
        )
    return Finding("cli", "ok", f"Claude Code {version[0]} blocks a call whose hook fails.")


def _switched_on(sources: dict[Path, dict[str, Any]], ours: dict[Path, Any]) -> Finding:
    for key in ("disableAllHooks", "allowManagedHooksOnly"):
        path = next((path for path in reversed(sources) if key in sources[path]), None)
        if path and sources[path][key] and not (key == "allowManagedHooksOnly" and path in ours):
            return Finding("enabled", "failed", f"{path} sets {key}, so the guard is never asked. Remove that.")
    return Finding("enabled", "ok", "No settings file switches hooks off.")


def _complete(path: Path, hooks: dict[str, dict[str, Any]]) -> Finding:
    partial = [name for name in events.ALL if hooks.get(name, {"matcher": "none"})["matcher"] not in (None, "", "*")]
    if partial:
        return Finding("hooks", "failed", f"{path} does not send every {' and '.join(partial)} to the guard. {_AGAIN}")
    before = hooks[events.BEFORE]
    if before.get("onFailure") != "block" or before.get("async") or "if" in before:
        return Finding("hooks", "failed", f"In {path}, a call can run without the guard's answer. {_AGAIN}")
    return Finding("hooks", "ok", f"{path} sends every call to the guard, and blocks when that fails.")


def _same_policy(settings: Path, command: str, project: Path) -> Iterator[Finding]:
    """A copied project's hooks still name the policy of the original."""
    with suppress(ValueError, IndexError, InputError):
        words = shlex.split(command)
        named, own = (project / words[words.index("--config") + 1]).resolve(), find_project(project).file
        if own and named != own.resolve() and settings.is_relative_to(project / ".claude"):
            yield Finding("policy", "failed", f"The hooks in {settings} enforce {named}, not {own}. {_AGAIN}")
        elif not own or named != own.resolve():
            yield Finding("policy", "ok", f"The hooks in {settings} enforce {named}, and use its ledger.")


def _denies(command: str, project: Path) -> Finding:
    """Runs the command as Claude Code would, on a call that no policy allows. The refusal is recorded."""
    event = {
        "hook_event_name": events.BEFORE,
        "session_id": "doctor",
        "cwd": str(project),
        "tool_name": "Bash",
        "tool_input": {"command": "tallystick actions approve 検査"},
        "tool_use_id": f"doctor_{uuid.uuid4().hex}",
    }
    try:
        done = subprocess.run(
            command,
            shell=True,
            input=json.dumps(event, ensure_ascii=False).encode(),
            capture_output=True,
            cwd=project,
            env=os.environ | {"CLAUDE_PROJECT_DIR": str(project)},
            timeout=HOST_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Finding("denies", "failed", f"The hook gave no answer in {HOST_TIMEOUT_SECONDS} s. {_AGAIN}")
    with suppress(ValueError, LookupError, TypeError):
        if done.returncode == 0 and json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny":
            return Finding("denies", "ok", "The installed hook ran, and denied a call that it must.")
    with suppress(ValueError):
        if "$" not in (program := shlex.split(command)[0]) and not shutil.which(program):
            return Finding("denies", "failed", f"The hook's program, {program}, has been moved or removed. {_AGAIN}")
    if done.returncode == 0:
        return Finding("denies", "failed", f"The hook let a forbidden call pass. {_AGAIN}")
    said = done.stderr.decode(errors="replace").strip()[-600:]
    return Finding("denies", "failed", f"The hook fails on every call (status {done.returncode}): {said}")
