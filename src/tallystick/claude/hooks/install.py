"""Puts the guard's hooks into a Claude Code settings file, or takes them out. Everything else in it stays as it is."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from tallystick.claude.hooks import events
from tallystick.claude.hooks.command import HOST_TIMEOUT_SECONDS
from tallystick.documents.text import read_text
from tallystick.errors import InputError

_OURS = re.compile(r"(^|[\s/])tallystick['\"]? hook(\s|$)")


def install(file: Path, judge: Path | str) -> None:
    """`judge` is the policy's file, or the URL of a server that has the policy."""
    option = "--config" if isinstance(judge, Path) else "--server"
    # -E and -P keep the environment and the project's own files from standing in for a module.
    command = shlex.join([sys.executable, "-E", "-P", "-m", "tallystick", "hook", option, str(judge)])
    settings = _without_ours(read(file))
    for name in events.ALL:
        hook: dict[str, Any] = {"type": "command", "command": command, "timeout": HOST_TIMEOUT_SECONDS}
        if name == events.BEFORE:
            # Status 2 blocks in every version, also when the program is missing. onFailure covers a timeout.
            hook |= {"command": f"{command} || exit 2", "onFailure": "block"}
        settings.setdefault("hooks", {}).setdefault(name, []).append({"hooks": [hook]})
    _write(file, settings)


def remove(file: Path) -> bool:
    """Whether there was anything to remove."""
    if not installed(settings := read(file)):
        return False
    _write(file, _without_ours(settings))
    return True


def installed(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The guard's hook for each event, with its group's matcher."""
    return {
        name: hook | {"matcher": group.get("matcher")}
        for name, groups in settings.get("hooks", {}).items()
        for group in groups
        for hook in filter(_is_ours, group.get("hooks", []))
    }


def read(file: Path) -> dict[str, Any]:
    """Raises `InputError` for a file that Claude Code could not use either."""
    text = read_text(file, "utf-8") if file.exists() else ""
    try:
        settings: dict[str, Any] = json.loads(text) if text.strip() else {}
        installed(settings)
    except json.JSONDecodeError as error:
        raise InputError(
            f"this is not JSON ({error.msg}), and was left alone. Correct it.", f"{file}:{error.lineno}"
        ) from None
    except (AttributeError, TypeError):
        raise InputError(
            "`hooks` is not as Claude Code expects it, and was left alone. Correct it.", str(file)
        ) from None
    return settings


def _is_ours(hook: dict[str, Any]) -> bool:
    return bool(_OURS.search(str(hook.get("command", ""))))


def _without_ours(settings: dict[str, Any]) -> dict[str, Any]:
    for name in installed(settings):
        for group in list(groups := settings["hooks"][name]):
            if any(map(_is_ours, group.get("hooks", []))):
                group["hooks"] = [hook for hook in group["hooks"] if not _is_ours(hook)]
                if not group["hooks"]:
                    groups.remove(group)
        if not groups:
            del settings["hooks"][name]
        if not settings["hooks"]:
            del settings["hooks"]
    return settings


def _write(file: Path, settings: dict[str, Any]) -> None:
    file = file.resolve()
    draft = file.with_name(f".{file.name}.new")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        if file.exists():
            shutil.copymode(file, draft)
        draft.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        draft.replace(file)
    except OSError as error:
        raise InputError(f"cannot write the file ({error.strerror}). Check its permissions.", str(file)) from None
