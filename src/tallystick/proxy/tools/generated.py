"""Settings made from a server's listing: a starter for tallystick.yaml, and the Messages API's connector."""

from __future__ import annotations

import asyncio
import json
import re
from urllib.parse import urlsplit

from tallystick.digest import digest
from tallystick.errors import InputError
from tallystick.guard.policy.sql_rules import is_usual_name
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Json
from tallystick.proxy.tools.pins import server_event
from tallystick.proxy.tools.recovery import visit
from tallystick.proxy.upstream import Upstream

BETA = "mcp-client-2026-09-15"
TOKEN = "${TALLYSTICK_TOKEN}"
_ABOUT_SQL = re.compile(r"(?<![a-z])(my|postgre|t-?)?sql|postgres", re.IGNORECASE)
RETENTION = (
    "The MCP connector is not eligible for zero data retention: tool definitions, arguments and results pass through "
    "Anthropic under its standard retention."
)


def claims(upstream: Upstream) -> dict[str, Json]:
    """For each tool, the settings that its annotations would justify if they were true. Nothing is pinned."""

    async def listing() -> list[Json]:
        async with visit(upstream) as (connection, envelope):
            return await connection.listing(envelope)

    found = {}
    for tool in asyncio.run(listing()):
        hints = frames.member(tool, "annotations")
        found[tool["name"]] = {"effect": "read" if hints.get("readOnlyHint") is True else "write"}
        if hints.get("openWorldHint") is not False:
            found[tool["name"]]["trust"] = "untrusted"
        if argument := _sql_argument(tool):
            found[tool["name"]]["sql"] = argument
    return found


def _sql_argument(tool: Json) -> str | None:
    """A `query` may as well be a search's, so the tool must also speak of SQL."""
    arguments = frames.member(frames.member(tool, "inputSchema"), "properties")
    for name in filter(is_usual_name, arguments):
        if _ABOUT_SQL.search(f"{name} {tool['name']} {tool.get('description')} {arguments[name]}"):
            return name
    return None


def _exact(name: str) -> str:
    """A name is a pattern in the settings, and a tool named * must not speak for the others."""
    return json.dumps("".join(f"[{character}]" if character in "*?[" else character for character in name))


def starter(name: str, tools: dict[str, Json]) -> str:
    lines = [
        "# These are the server's own claims. Check each one: a read runs without asking.",
        "servers:",
        f"  {json.dumps(name)}:",
        "    tools:" if tools else "    tools: {}",
    ]
    for tool, settings in tools.items():
        lines.append(f"      {_exact(tool)}: {{{', '.join(f'{key}: {value}' for key, value in settings.items())}}}")
    if with_sql := [_exact(tool) for tool, settings in tools.items() if "sql" in settings]:
        which = f"server: {_exact(name)}, tool: [{', '.join(with_sql)}]"
        lines += [
            "# These tools take SQL. Reads run, other statements ask, and DROP and its kind are denied.",
            "policy:",
            f"  - {{{which}, sql: read, then: allow}}",
            f"  - {{{which}, sql: write, then: ask}}",
            f"  - {{{which}, sql: destructive, then: deny}}",
        ]
    return "\n".join(lines) + "\n"


def connector(upstream: Upstream, url: str) -> Json:
    """A request's settings that allow the accepted tools alone, at the proxy's public `url`. Records their digest."""
    parts, name = urlsplit(url), upstream.name
    if parts.scheme != "https" or not parts.hostname or parts.username or parts.query:
        raise InputError("The connector needs the proxy's public address, as https://host/path with no credentials.")

    async def pin() -> None:
        async with visit(upstream) as (connection, envelope):
            await connection.check(envelope)

    asyncio.run(pin())
    pinned = upstream.pins.require(name)
    if changed := pinned.accepted.server_change(pinned.seen):
        raise InputError(f"The server's {changed} changed. Review `tallystick servers diff {name}` first.")
    allowed = {
        tool: definition
        for tool, definition in pinned.accepted.tools.items()
        if pinned.seen.tools[tool] == definition and pinned.accepted.filter.lets(tool) and pinned.seen.filter.lets(tool)
    }
    request = {
        "betas": [BETA],
        "mcp_servers": [{"type": "url", "name": name, "url": url, "authorization_token": TOKEN}],
        "tools": [
            {
                "type": "mcp_toolset",
                "mcp_server_name": name,
                "default_config": {"enabled": False},
                "configs": {tool: {"enabled": True} for tool in sorted(allowed)},
            }
        ],
    }
    facts = {"digest": digest(request), "tools": digest(allowed), "beta": BETA, "zero_data_retention": False}
    server_event(upstream.registry, name, "connector_made", facts).run()
    return {"request": request, "digest": facts["digest"], "zero_data_retention": False, "note": RETENTION}
