"""What `doctor` finds out about the OAuth sign-ins to a project's MCP servers."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from tallystick.config import Project
from tallystick.config.database import sign_ins_of
from tallystick.errors import TallystickError
from tallystick.guard.guard import BaseGuard
from tallystick.integrations.claude_code.setup.diagnosis import Diagnosis
from tallystick.proxy.oauth import Granted
from tallystick.proxy.tools.recovery import visit
from tallystick.proxy.upstream import Upstream


def examine_sign_ins(project: Project) -> Iterator[Diagnosis]:
    """Of each server that has a sign-in, or whose settings expect one."""
    kept = {each.name for each in sign_ins_of(project.ledger_path).glob("*/")}
    expected = {name for name, server in project.config.servers.items() if server.oauth}
    for name in sorted(expected - kept):
        yield Diagnosis("oauth", "failed", f"{name}: no one is signed in. Run `tallystick servers login {name}`.")
    if kept:
        with BaseGuard(project.file) as guard:
            yield from (_about(guard, name) for name in sorted(kept))


def _about(guard: BaseGuard, name: str) -> Diagnosis:
    try:
        upstream = Upstream.find(guard.registry, name)
    except TallystickError as error:  # Its URL may be in a client's settings alone, and not pinned yet.
        return Diagnosis("oauth", "unknown", f"{name}: its sign-in cannot be checked. {error}")
    if not upstream.sign_in.is_possible:
        unused = f"{name}: its settings leave its sign-in unused. Run `tallystick servers logout {name}`."
        return Diagnosis("oauth", "unknown", unused)
    try:
        granted = asyncio.run(_tried(upstream))
    except TallystickError as error:
        return Diagnosis("oauth", "failed", f"{name}: {str(error).rstrip('.')}.")
    return Diagnosis("oauth", "ok", f"{name}: {granted.summary}")


async def _tried(upstream: Upstream) -> Granted:
    """Only the server knows whether a token that has not expired is still good."""
    granted = await upstream.sign_in.check()
    async with visit(upstream):
        return granted
