"""Describes a tool that Claude Code runs. What is not known to be a read is a write."""

from __future__ import annotations

from typing import Any

from tallystick.config import Config
from tallystick.config.project import in_claude_code
from tallystick.config.tools import ToolSettings
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.snapshots.store import SnapshotStore
from tallystick.guard.tools.arguments import JsonSignature
from tallystick.guard.tools.sensitive import secrets_in
from tallystick.guard.tools.tool import Tool
from tallystick.integrations.claude_code import files
from tallystick.integrations.claude_code.events import HookEvent

SUBAGENTS = ("Agent", "Task", "Workflow")
# These change nothing outside the conversation.
READS = frozenset(
    {
        *("Read", "Glob", "Grep", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Skill", "AskUserQuestion"),
        *("ListMcpResourcesTool", "ReadMcpResourceTool", "ListAgents", "CronList", "EnterPlanMode", "ExitPlanMode"),
        *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput", "StructuredOutput"),
    }
)
# A model words these anew each time that it makes the same call.
_REMARKS = ("description", "timeout")


def named(event: HookEvent) -> tuple[str, str]:
    """The server and the tool."""
    if not event.tool_name.startswith("mcp__"):
        return "", event.tool_name
    rest = event.tool_name.removeprefix("mcp__")
    if event.mcp_server:
        start = in_claude_code(event.mcp_server.name, "")
        if event.tool_name.startswith(start):
            return event.mcp_server.name, event.tool_name.removeprefix(start)
    server, _, tool = rest.partition("__")
    return (event.mcp_server.name if event.mcp_server else server), tool


def hosted_tool(
    config: Config, server: str, name: str, args: dict[str, Any] | None = None, *, store: SnapshotStore | None = None
) -> Tool:
    """With the `store` for its copies, a file tool can be backed up, read back and undone."""
    written = config.tool_settings(server, name)
    settings, is_own = written or ToolSettings(), not server
    effect = settings.effect or ("read" if is_own and name in READS else "write")
    is_file_tool = is_own and name in files.PATHS and effect == "write"
    source = config.servers.get(server or (str((args or {}).get("server")) if name == "ReadMcpResourceTool" else ""))
    repeatable = True if is_own else None if written is None else False
    texts = {key: {"type": "string"} for key, value in (args or {}).items() if isinstance(value, str)}
    return Tool(
        name=name,
        server=server,
        function=_run_by_the_host,
        signature=JsonSignature({}, remarks=_REMARKS if is_own and name in SHELLS else ()),
        effect=effect,
        repeatable=repeatable if settings.repeatable is None else settings.repeatable,
        untrusted=(settings.trust or getattr(source, "trust", None)) == "untrusted",
        key=settings.key if effect == "write" else None,
        resource=settings.resource or (files.PATHS[name] if is_file_tool else None),
        # The host gives no schema, so the call's own arguments have to say which are secrets.
        sensitive=tuple(secrets_in({"properties": texts})),
        private=True,
        hosted=True,
        **(files.callbacks(store) if is_file_tool and store else {}),
    )


def _run_by_the_host(*_: Any) -> None:
    raise RuntimeError("Claude Code runs this tool")
