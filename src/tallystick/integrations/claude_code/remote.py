"""Answers the hooks of a Claude Code on another machine. No file that an event names is opened here.

So an edit is previewed from its arguments alone. The hook there keeps the copies for an undo (`undo/journal.py`), and
says what it could not save and what each command changed.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from difflib import unified_diff
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from tallystick.guard.actions.action import Action, Preview
from tallystick.guard.actions.confirmations import PromptAnswer
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.errors import GuardError
from tallystick.guard.execution import hosting
from tallystick.guard.execution.call import Origin
from tallystick.guard.policy.policy import Policy
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow, drive
from tallystick.guard.tools.tool import Tool
from tallystick.integrations.claude_code import events, files, open_calls
from tallystick.integrations.claude_code.events import Answer, ChangedPath, Embedded, HookEvent, McpServer
from tallystick.integrations.claude_code.forwarding import ACTION, UNREPORTED
from tallystick.integrations.claude_code.handler import Handler
from tallystick.integrations.claude_code.host import Host
from tallystick.integrations.claude_code.skills.invocation import unseen_in
from tallystick.integrations.claude_code.undo import watching
from tallystick.ledger.host.liveness import Locks
from tallystick.locales.reasons import Reason

SILENCE_SECONDS = 3600.0
"""A session that sends nothing for this long is taken for dead, and its running calls for unknown."""
SWEEP_SECONDS = 60.0


class RemoteAgent(NamedTuple):
    agent: str
    origin: Origin
    project: str
    home: str
    proxied: str | None
    """The hosted MCP server to which Claude Code is configured to send this call."""
    has_transcript: bool = False
    """It can look calls up there, and will then send the event again."""
    refused: tuple[str, ...] = ()
    """The calls that, by the transcript, Claude Code did not start."""
    settings: str | None = None
    """Its CLAUDE_CONFIG_DIR."""
    worktrees: tuple[str, ...] = ()
    """The project's folder in each other working tree of its repository."""
    answers: Mapping[str, PromptAnswer] = {}
    """By the transcript, how Claude Code's prompt for each call was answered."""


class RemoteHooks:
    def __init__(self, registry: Registry, url: str) -> None:
        self.url, self._registry = url, registry
        self._leases: dict[str, tuple[int, float]] = {}
        self._leasing = threading.Lock()
        self._seen_from = lru_cache(256)(partial(_elsewhere, registry))

    def answer(self, event: HookEvent, caller: RemoteAgent) -> Answer:
        # An agent chooses its session's id, so the id counts only under the agent's own name.
        session = f"{quote(caller.agent, safe='')}/{event.session_id}"
        event = replace(event, session_id=session, transcript_path=None)
        if session in self._leases:
            self.lease(session)
        places = caller.project, caller.home, caller.settings, caller.worktrees
        registry = self._seen_from(self._registry.policy(), *places, event.git_spares)
        origin = replace(caller.origin, endpoint=event.api_host, host_rules=event.host_rules)
        handler = _RemoteHandler(registry, origin, _RemoteHost(self, caller, session))
        if caller.has_transcript and (unreported := drive(handler.unreported(event))):
            return {UNREPORTED: unreported}
        if caller.refused:
            drive(handler.note_refused(caller.refused))
        answer = drive(handler.handle(event))
        if event.unsaved is not None and event.tool_use_id in handler.passed:
            return answer | {ACTION: handler.passed[event.tool_use_id]}
        return answer

    def lease(self, session: str) -> int:
        """No process here dies with a remote one, so the server holds a lock for each session that it hears from."""
        with self._leasing:
            lock = self._leases[session][0] if session in self._leases else self._registry.locks.take()
            self._leases[session] = lock, self._registry.clock()
            return lock

    def sweep(self, silence: float) -> None:
        with self._leasing:
            for session, (lock, heard) in list(self._leases.items()):
                if self._registry.clock() - heard >= silence:
                    self._registry.locks.release(lock)
                    del self._leases[session]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def keep_sweeping() -> None:
            while True:
                await asyncio.sleep(SWEEP_SECONDS)
                await asyncio.to_thread(self.sweep, SILENCE_SECONDS)

        sweeper = asyncio.create_task(keep_sweeping())
        try:
            yield
        finally:
            sweeper.cancel()
            self.sweep(float("-inf"))


def _elsewhere(
    registry: Registry,
    policy: Policy,
    folder: str,
    home: str,
    settings: str | None,
    worktrees: tuple[str, ...],
    git_spares: bool,
) -> Registry:
    """The same ledger and rules, with the rules' paths starting from the agent's own folders."""
    project = policy.project
    there = replace(
        project, folder=Path(folder), remote_home=home, remote_settings=settings, remote_worktrees=worktrees
    )
    moved = Policy(replace(there, remote_git_spares=git_spares, config=project.anchored_config))
    # The release's files are the server's own.
    return registry.under(moved, lambda _, tool, origin: registry.why_unreleased(project, tool, origin))


class _RemoteHost(Host):
    def __init__(self, hooks: RemoteHooks, caller: RemoteAgent, session: str) -> None:
        super().__init__(Path(caller.project), Path(caller.home))
        self.hooks, self.session, self._proxied = hooks, session, caller.proxied
        self.answers = caller.answers

    def has_prompt(self, event: HookEvent) -> bool:
        return event.has_prompt

    def owner(self, event: HookEvent, locks: Locks) -> int:
        return self.hooks.lease(self.session)

    def rules(self) -> dict[str, Any]:
        return {"seen": {}, "not_seen": ["all settings, which are on another machine"]}

    def embedded(self, event: HookEvent) -> list[Embedded]:
        return unseen_in(event) if event.embedded is None else event.embedded

    def server_entry(self, event: HookEvent, server: McpServer) -> dict[str, Any]:
        return {"url": f"{self.hooks.url}/mcp/{self._proxied}"} if self._proxied else {}


class _RemoteHandler(Handler):
    _host: _RemoteHost

    def __init__(self, registry: Registry, origin: Origin, host: _RemoteHost) -> None:
        super().__init__(registry, origin, host)
        self.passed: dict[str, str] = {}
        """The action of each call that was let through."""

    def unreported(self, event: HookEvent) -> Flow[list[str]]:
        """The ids of the calls that this event would leave unknown."""
        if event.hook_event_name not in ("PostToolBatch", *events.TURN_ENDS):
            return []
        found = yield self._registry.commit(lambda txn: open_calls.unreported(txn, event, self._record))
        unanswered = yield self._registry.commit(lambda txn: open_calls.unanswered(txn, event))
        return list(dict.fromkeys([*(call.tool_use_id for _, call in found), *unanswered]))

    def _prompt_answers(self, event: HookEvent, call_ids: list[str]) -> Flow[dict[str, PromptAnswer]]:
        yield from ()  # The hook has already looked them up.
        return {each: self._host.answers.get(each, "unknown") for each in call_ids}

    def note_refused(self, call_ids: tuple[str, ...]) -> Flow[None]:
        def work(txn: ActionTransaction) -> None:
            for record in filter(None, (self._record(txn, each) for each in call_ids)):
                hosting.refused(txn, record, {"by": "host"}, Reason.of("host_refused"))

        yield self._registry.commit(work)

    def _admit(self, event: HookEvent, *, has_prompt: bool = False) -> Flow[Record | None]:
        if record := (yield from super()._admit(event, has_prompt=has_prompt)):
            self.passed[event.tool_use_id] = record.id
        return record

    def _watch(self) -> None:
        return None

    def _why_unsaved(self, event: HookEvent, watch: object) -> Flow[Reason | None]:
        yield from ()  # The hook has already saved the files.
        return watching.why_unsaved_elsewhere(event, str(self._host.project))

    def _changes(self, event: HookEvent, record: Record, *, is_late: bool = False) -> Flow[list[ChangedPath]]:
        yield from watching.note_changes(self._registry, record, event.changed)
        return event.changed

    def _tool(self, event: HookEvent) -> Tool:
        tool = super()._tool(event)
        if tool.backup is None:
            return tool
        return replace(tool, preview=_preview, backup=None, readback=None, compensate=None, undo_readback=None)

    def _record(self, txn: ActionTransaction, call_id: str) -> Record | None:
        found = super()._record(txn, call_id)
        return found if found and found.scope == self._host.session else None

    def _with_next_step(self, error: GuardError) -> str:
        if not self._registry.actions.find(error.action.id, None).needs_attention:
            return str(error)
        return (
            f"{error} You cannot settle this, and must not reach the same end in another way. "
            f"Tell the user that it is at {self._host.hooks.url}/actions/{error.action.id}"
        )


def _preview(action: Action) -> Preview:
    args, path = action.args, action.args[files.PATHS[action.tool]]
    if action.tool == "NotebookEdit":
        verb = {"delete": "Delete", "insert": "Insert"}.get(args.get("edit_mode", ""), "Replace")
        return Preview(f"{verb} a cell in {path}", None, None if verb == "Delete" else _added(args["new_source"]))
    if action.tool == "Write":
        return Preview(f"Write {path}, replacing what is there", None, _added(args["content"]))
    lines = []
    for edit in args["edits"] if action.tool == "MultiEdit" else [args]:
        old, new = edit["old_string"].split("\n"), edit["new_string"].split("\n")
        lines.append("@@ every occurrence @@" if edit.get("replace_all") else "@@ one occurrence @@")
        lines += list(unified_diff(old, new, n=len(old), lineterm=""))[3:]
    return Preview(f"Change {path}", None, "\n".join(lines))


def _added(text: str) -> str:
    """As a diff, since text that only looked like one would have its lines coloured as removed."""
    return "@@ the whole text @@\n+" + text.replace("\n", "\n+")
