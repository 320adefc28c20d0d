"""Tells the files from which Claude Code takes commands to run: those of skills, commands, subagents and plugins."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from tallystick.guard.commands.paths import caseless

_KINDS = ("skills", "commands", "agents")
_PLUGIN_FILES = ("hooks/hooks.json", "monitors/monitors.json", ".mcp.json", ".lsp.json", "settings.json")
_MANIFESTS = ".claude-plugin"
_MAX_BYTES = 4 * 2**20
# An inline or fenced command, or an exclamation mark that an argument can make one.
_COMMAND = re.compile(r"(?<![^\s\ufeff])![`$]|```!")
_FRONTMATTER = re.compile(r"[\s\ufeff]*---.*?(\n\s*---|\Z)", re.DOTALL)
_CONFIGURED = re.compile(r"""(^|[{,])\s*["']?(hooks|mcpServers)["']?\s*:""", re.MULTILINE)


def is_extension(path: str, homes: Iterable[str], *, is_remote: bool) -> bool:
    """Whether writing there can add or change one. `homes` are the folders besides `.claude` that are laid out so."""
    given = path
    path = caseless(path)
    below = [path[len(home) + 1 :] for home in homes if path.startswith(f"{home}/")]
    if "/.claude/" in path:
        below += [path[found.end() :] for found in re.finditer(r"/\.claude(?=/)/?", path)]
    for names in (each.split("/") for each in below):
        if names[0] == "plugins" or _is_definition(names):
            return True
    if _MANIFESTS in path.split("/"):
        return True
    return not is_remote and _is_in_plugin(given)


def may_run_code(tool: str, args: dict[str, Any], path: str, *, is_remote: bool) -> bool:
    """For one of Claude Code's file tools. False where it leaves a Markdown file with nothing but prose."""
    if not path.lower().endswith(".md"):
        return True
    try:
        if tool == "Write":
            return _has_code(args["content"])
        if is_remote or not os.path.isfile(path) or os.path.getsize(path) > _MAX_BYTES:
            return True
        with open(path, encoding="utf-8") as file:
            text = file.read()
        for edit in args.get("edits") or [args]:
            if edit["old_string"] not in text:
                return True  # Claude Code matches loosely, so the result is not known.
            text = text.replace(edit["old_string"], edit["new_string"], -1 if edit.get("replace_all") else 1)
        return _has_code(text)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return True


def holds_code(path: str) -> bool:
    """Whether there is a file that is more than prose."""
    as_it_is = {"old_string": "", "new_string": ""}
    return os.path.isfile(path) and may_run_code("Edit", as_it_is, path, is_remote=False)


def _has_code(text: str) -> bool:
    head = _FRONTMATTER.match(text.replace("\r", "\n"))
    return bool(_COMMAND.search(text) or (head and _CONFIGURED.search(head[0])))


def _is_definition(names: list[str]) -> bool:
    """Also a folder of them, which can be put in place whole. A skill's scripts and notes are ordinary files."""
    if names[0] not in _KINDS:
        return False
    if names[0] == "skills":
        return names[-1] == "skill.md" or len(names) == 1 or (len(names) == 2 and not names[1].endswith(".md"))
    return names[-1].endswith(".md") or "." not in names[-1]


def _is_in_plugin(path: str) -> bool:
    """A plugin can be in any folder, which its manifest marks."""
    names = path.split("/")
    roots = [path.removesuffix(f"/{each}") for each in _PLUGIN_FILES if path.endswith(f"/{each}")]
    if path.lower().endswith(".md"):
        folded = caseless(path).split("/")
        roots += ["/".join(names[:at]) for at in range(len(names)) if _is_definition(folded[at:])]
    return any(os.path.isdir(f"{root}/{_MANIFESTS}") for root in roots)
