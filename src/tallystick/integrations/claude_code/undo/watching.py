"""The steps around a command: save the files before it, and afterwards record and judge what it changed."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.execution.call import Call
from tallystick.guard.policy.conditions import Facts
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import disk, upkeep, views
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import as_text, is_below_any
from tallystick.guard.snapshots.footprint import Footprint
from tallystick.guard.snapshots.recorder import Recorder, SavedFiles, store_of, why_unsaved
from tallystick.guard.snapshots.store import CopyUnavailable
from tallystick.guard.steps import Blocking, Flow
from tallystick.integrations.claude_code.events import ChangedPath, HookEvent
from tallystick.integrations.claude_code.host import Host
from tallystick.locales.reasons import Reason
from tallystick.system.folders import state_folder


def is_command(event: HookEvent) -> bool:
    return event.tool_name in SHELLS and event.tool_input is not None


def command_of(event: HookEvent) -> str:
    """Blank for a call that is not one."""
    return str((event.tool_input or {}).get("command", ""))


class CommandWatch:
    """For one event, on the machine that has the files."""

    def __init__(self, registry: Registry, host: Host) -> None:
        self._registry = registry
        watched = [host.config / "settings.json"]
        if not host.project.is_relative_to(registry.policy().project.folder):
            watched.append(host.project)
        # Claude Code writes its transcripts there while a command runs, and the project may be the home folder.
        self._recorder = Recorder(registry, watched, ignored=[host.config, state_folder()])
        self._saved: dict[str, SavedFiles | None] = {}
        """By the command, since a skill may have several."""

    def save(self, event: HookEvent) -> Flow[Reason | None]:
        """Gives the reason to ask, if the command could destroy something that has no copy."""
        try:
            saved = yield from self.saved_for(event)
        except CopyUnavailable as error:
            return Reason.of("nothing_saved", error=str(error))
        return saved and why_unsaved(saved.unsaved)

    def saved_for(self, event: HookEvent) -> Flow[SavedFiles | None]:
        """Raises `CopyUnavailable`."""
        args = event.tool_input or {}
        command = command_of(event)
        if command not in self._saved:
            self._saved[command] = None  # A failure is not tried again.
            self._saved[command] = yield Blocking(lambda: self._recorder.save(event.tool_name, args, event.cwd))
        return self._saved[command]

    def begin(self, event: HookEvent, record: Record) -> Flow[None]:
        if saved := (yield from self.saved_for(event)):
            yield Blocking(lambda: self._recorder.begin(record.id, saved))

    def finish(self, event: HookEvent, record: Record, *, is_late: bool = False) -> Flow[list[ChangedPath]]:
        """Notes in the ledger what the command changed, and gives the changes that are surely or possibly its own."""
        if not self._recorder.store.path.exists():
            return []
        seconds = None if event.duration_ms is None else event.duration_ms / 1000
        was_prompted = any(self._registry.ledger.events(record.subject, kind="gate_consulted"))
        found: list[PathChange] | None = yield Blocking(
            lambda: self._recorder.finish(record.id, seconds=seconds, is_late=is_late, was_prompted=was_prompted)
        )
        changed = [
            ChangedPath(as_text(each.path), *views.kinds_of(each)) for each in found or () if each.author != "another"
        ]
        yield from note_changes(self._registry, record, changed)
        return changed


def tidy(registry: Registry) -> Flow[None]:
    """After a call, where it keeps nothing waiting."""
    store = store_of(registry)
    if store.path.exists():
        yield Blocking(lambda: upkeep.sweep_if_due(store, registry.ledger, registry.policy().project))


def note_changes(registry: Registry, record: Record, changed: list[ChangedPath]) -> Flow[None]:
    if not changed or any(registry.ledger.events(record.subject, kind=views.EVENT)):
        return
    folder = as_text(disk.real(registry.policies.latest().project.folder))
    first = [
        (each.change, each.kind, each.path.removeprefix(f"{folder}/")) for each in changed[: views.LISTED_IN_LEDGER]
    ]
    listed = registry.vault.seal(msgspec.to_builtins(views.ListedChanges(len(changed), first)))
    yield registry.commit(lambda txn: txn.note(record, views.EVENT, {"count": len(changed)}, listed))


def judge_changes(registry: Registry, record: Record, ran: Call, changed: list[ChangedPath]) -> Flow[Reason | None]:
    """Puts the action under attention if it changed what the policy would not have let it, and says why."""
    if not changed:
        return None
    from tallystick.guard.policy.breaches import breaches

    policy = registry.policy()
    origin = ran.origin
    cwd = origin.cwd or str(policy.project.folder)
    # The policy has already had its say on what the command names.
    footprint = Footprint(ran.tool.name, ran.arguments.data, cwd, is_remote=policy.project.remote_home is not None)
    named = set(footprint.mentioned) if record.request or record.judged else set()
    written = footprint.written if named else []
    paths = [
        each.path
        for each in changed
        if (path := os.fsencode(each.path)) not in named and not is_below_any(path, written)
    ]
    about = {"principal": origin.principal, "tenant": origin.tenant, "scope": origin.scope, "effect": "write"}
    facts = Facts(ran.arguments.view, [], tool=ran.tool.name, server="", cwd=cwd, **about)
    approved = [need.cause for need in record.request.needs] if record.request else []
    reason = breaches(policy, facts, paths, approved) or _lost_repository(policy.project.folder, changed, named)
    if reason is None:
        return None

    def work(txn: ActionTransaction) -> None:
        current = txn.require(record.id)
        if current.state in Move.DIVERGE.sources:
            current.needs_a_person = True
            txn.move(current, Move.DIVERGE, reason=reason)

    yield registry.commit(work)
    return reason


def _lost_repository(project: Path, changed: list[ChangedPath], named: set[bytes]) -> Reason | None:
    """No undo brings it back, so someone must hear of it at once."""
    own = as_text(disk.real(project)) + "/.git"
    if os.fsencode(own) not in named and any(each.path == own and each.change == "deleted" for each in changed):
        return Reason.of("removed_repository")
    return None


def why_unsaved_elsewhere(event: HookEvent, project: str) -> Reason | None:
    """For a server, which has only the hook's word on what was saved."""
    args = event.tool_input or {}
    if event.unsaved is not None:
        return event.unsaved.get(command_of(event))
    if not is_command(event):
        return None
    # Claude Code's own HTTP hook, or that of an earlier version, saves nothing.
    destroyed = Footprint(event.tool_name, args, event.cwd or project, is_remote=True).destroyed()
    return Reason.of("hook_saves_nothing") if any(each.covers(project, is_folder=True) for each in destroyed) else None
