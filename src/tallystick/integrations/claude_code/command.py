"""Answers the event that `tallystick hook` was given, in a resident or in the hook's own process.

It loads only what the event needs, and keeps the settings already parsed. Its callers turn errors into denials.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tallystick.errors import InputError, SetupError
from tallystick.integrations.claude_code.events import AFTER, HookEvent, known_event
from tallystick.integrations.claude_code.resident import kept
from tallystick.integrations.claude_code.resident.rescue import RESCUE

if TYPE_CHECKING:
    from tallystick.config import Project

HOST_TIMEOUT_SECONDS = 30
_NOTHING = b"{}"


def answer_to(data: bytes, options: dict[str, str], deadline: float) -> bytes:
    """`options` are those of the command line, such as `--config`. A flag's value is blank."""
    RESCUE.put_back()
    event = known_event(data)
    # Not the event's own folder, which the agent can change with cd.
    start = Path(os.environ.get("CLAUDE_PROJECT_DIR") or event.cwd or ".").absolute()
    config = options.get("--config")
    server = options.get("--server")
    if "--fallback" in options and _is_covered(start, config, server):
        return _NOTHING
    if server is not None:
        return _forwarded(server, event, start, options.get("--project"), deadline)
    if "--needs-policy" in options and not config:
        _require_policy(start)
    try:
        return _answer(event, start, config)
    finally:
        kept.LEDGER.put_aside()


def _require_policy(start: Path) -> None:
    from tallystick.integrations.claude_code.placement import policy_for

    if policy_for(start) is None:
        raise SetupError(f"There is no tallystick.yaml in {start} or above. Restore it, or have it committed.")


def _is_covered(start: Path, config: str | None, server: str | None) -> bool:
    from tallystick.integrations.claude_code.placement import is_covered

    return is_covered(start, Path(config) if config else server)


def _forwarded(server: str, event: HookEvent, start: Path, named: str | None, deadline: float) -> bytes:
    from tallystick.integrations.claude_code.forwarding import forward
    from tallystick.integrations.claude_code.placement import project_of

    return forward(server, event, start, project_of(start, named), deadline)


def _answer(event: HookEvent, start: Path, config: str | None) -> bytes:
    import msgspec

    from tallystick.config import cache
    from tallystick.guard.context import origin_of
    from tallystick.guard.registry import Registry
    from tallystick.guard.steps import drive
    from tallystick.integrations.claude_code.handler import Handler
    from tallystick.integrations.claude_code.host import Host
    from tallystick.integrations.claude_code.placement import policy_enforced, policy_for
    from tallystick.integrations.claude_code.setup.settings import config_folder
    from tallystick.release.running import StandingReleaseCheck, claude_codes_endpoint

    file = policy_enforced(Path(config).absolute(), start) if config else policy_for(start)
    if config and file is None:
        return _NOTHING
    project = _project_for(event, file) if file else cache.find(start)
    ledger = kept.LEDGER.open(project)
    registry = Registry.open(project, ledger, release_check=StandingReleaseCheck)
    if project.sources:
        cache.keep(project)
    origin = origin_of({}, {})
    origin.scope, origin.endpoint = "", claude_codes_endpoint({})
    answer = drive(Handler(registry, origin, Host(start, config_folder())).handle(event))
    RESCUE.follow(event, project, is_denied=answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny")
    return msgspec.json.encode(answer)


def _project_for(event: HookEvent, file: Path) -> Project:
    """The command that has just run may have removed or broken the policy, which must then be noticed."""
    from tallystick.config import cache
    from tallystick.config.project import as_last_used

    try:
        return cache.load(file)
    except InputError:
        if event.hook_event_name in AFTER and (project := as_last_used(file)):
            return project
        raise
