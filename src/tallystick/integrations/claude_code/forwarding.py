"""Leaves a hook's decision to a server. Claude Code's own HTTP hooks let a call run when the server does not answer.

This is a command hook instead, and any failure here denies the call.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from tallystick.errors import InputError, SetupError
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.commands.pathnames import full
from tallystick.guard.commands.shell.wrappers import GIT_REVERTING
from tallystick.integrations.claude_code.events import BEFORE, BatchCall, HookEvent, reason_in
from tallystick.integrations.claude_code.host import Host
from tallystick.integrations.claude_code.placement import other_folders
from tallystick.integrations.claude_code.resident.connection import LOOPBACK, post
from tallystick.integrations.claude_code.setup.settings import config_folder

TOKEN = "TALLYSTICK_TOKEN"
MARK = "tallystick-hook"
"""The header on each answer of the server's."""
CHECKED, UNCHECKED = "1", "unchecked"
"""Its values. The second is on a denial that says only that the server failed."""
ACTION = "action"
"""The key under which the server gives a hook that saves files the id of the action that it has passed."""
UNREPORTED = "unreported"
"""The key of an answer that lists calls with no word of their end, for the hook to look up in the transcript."""
_MAY_REVERT = re.compile("|".join(GIT_REVERTING))


def private_url(url: str, *, may_have_path: bool = False) -> str:
    """A server's address, to which a secret may be sent. Raises `InputError`."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
        is_plain = not (parts.query or parts.fragment or parts.username) and (may_have_path or parts.path in ("", "/"))
        if is_private and is_plain and parts.hostname and parts.port != 0:
            return url if may_have_path else url.rstrip("/")
    raise InputError(f"{url!r} cannot be used. Give https://HOST[:PORT]; http:// is only for localhost.")


def forward(server: str, event: HookEvent, start: Path, project: Path, timeout: float) -> bytes:
    """`start` is where the session was started, and `project` where the rules' paths start from."""
    server = private_url(server)
    if not (token := os.environ.get(TOKEN, "").strip()):
        raise SetupError(f"{TOKEN} is not set. Set it to an agent's token from `tallystick users token`.")
    host = Host(start, config_folder())
    query = {"project": full(project), "home": full(Path.home()), "settings": full(host.config.absolute())}
    if copies := other_folders(start, project, server):
        query["worktrees"] = "\n".join(copies)
    if event.mcp_server:
        url = os.path.expandvars(str(host.server_entry(event, event.mcp_server).get("url")))
        if url.startswith(f"{server}/mcp/"):
            query["proxied"] = url.removeprefix(f"{server}/mcp/").rstrip("/")
    if event.may_embed or event.hook_event_name == BEFORE:
        event = _with_what_is_here(event, host, project)
    from tallystick.integrations.claude_code.undo.journal import HookJournal

    journal = HookJournal(project, host)
    event, told = journal.before_asking(event)
    data = msgspec.json.encode(event)
    answer = _post(server, token, query | {"transcript": "1"}, data, event, timeout)
    if event.hook_event_name != BEFORE and UNREPORTED in answer:
        answer = _post(server, token, query | _looked_up(event, answer[UNREPORTED]), data, event, timeout)
    action_id = answer.pop(ACTION, None)
    if event.may_block and (action_id or not answer):
        answer = journal.passed(event, action_id) or answer
    return msgspec.json.encode(answer or told)


def _with_what_is_here(event: HookEvent, host: Host, project: Path) -> HookEvent:
    """Adds what the server cannot see from where it is."""
    from tallystick.release.running import claude_codes_endpoint, host_of

    return msgspec.structs.replace(
        event,
        embedded=host.embedded(event) if event.may_embed else None,
        host_rules=host.rules()["seen"],
        api_host=host_of(claude_codes_endpoint({})),
        has_prompt=host.has_prompt(event),
        git_spares=_git_spares(event, project),
    )


def _git_spares(event: HookEvent, project: Path) -> bool:
    """Only the repository can say what `git stash` would put back, and it is here."""
    args = event.tool_input or {}
    if event.tool_name not in SHELLS or not _MAY_REVERT.search(str(args.get("command"))):
        return False
    from tallystick.config import FILE_NAME, Config, Project
    from tallystick.documents.settings import Place
    from tallystick.guard.commands.calls import effects_of
    from tallystick.guard.commands.parts import Budget
    from tallystick.guard.commands.protection import Protection

    cwd = event.cwd or str(project)
    effects = effects_of("", event.tool_name, args, "write", cwd, [], None, Budget())
    return Protection(Project(project, Config(), Place(FILE_NAME))).git_spares(effects, cwd, Budget())


def _looked_up(event: HookEvent, call_ids: list[str]) -> dict[str, str]:
    """What the transcript says of these calls, as the server's query takes it."""
    from tallystick.guard.steps import drive
    from tallystick.integrations.claude_code.refusals import prompt_answers, refusals

    found = drive(refusals(event, [BatchCall(each) for each in call_ids]))
    refused = [each for each, facts in found.items() if facts is not None]
    answers = drive(prompt_answers(event, call_ids))
    return {"refused": ",".join(refused), "answers": msgspec.json.encode(answers).decode()}


def _post(server: str, token: str, query: dict[str, str], data: bytes, event: HookEvent, timeout: float) -> Any:
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    response, body = post(server, f"/api/hook?{urlencode(query)}", data, headers, timeout)
    if response.status == 200 and response.getheader(MARK) is None:
        body = b""  # Some other service, whose "{}" must not pass for leave to run.
    answer = _answer_in(server, response.status, body, event)
    if response.getheader(MARK) == UNCHECKED:
        raise SetupError(f"{server} answered: {reason_in(answer):.500}")
    return answer


def _answer_in(server: str, status: int, body: bytes, event: HookEvent) -> Any:
    """Claude Code runs the call on any output that it does not understand, so only the known forms go on to it."""
    with suppress(ValueError, LookupError, TypeError):
        reply = msgspec.json.decode(body, type=dict[str, Any])
        if status != 200:
            raise SetupError(f"{server} answered {status}: {reply['error']['message']:.500}")
        is_passed = not reply.keys() - {ACTION}
        known = ("deny", "ask") if event.has_prompt else ("deny",)
        if event.hook_event_name != BEFORE or is_passed or reply["hookSpecificOutput"]["permissionDecision"] in known:
            return reply
    raise SetupError(f"{server} answered {status}, and not as Tallystick does. Check the address.")
