"""What an action changed and what an undo would restore, for people. The CLI and the console both show this."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal

import msgspec

from tallystick.guard.actions.lifecycle import CLAIMED, State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.transaction import ACTIONS
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import restoring
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import EntryKind, as_text
from tallystick.guard.snapshots.recorder import Recorder
from tallystick.guard.snapshots.recordings import recorded
from tallystick.guard.snapshots.restoring import Prospect, RestoreStep
from tallystick.guard.snapshots.store import CopyUnavailable
from tallystick.guard.tools.tool import UNDO
from tallystick.locales.reasons import Reason

EVENT = "files_changed"
LISTED_IN_LEDGER = 100

ChangeKind = Literal["created", "modified", "deleted", "mode_changed"]


class FileChange(msgspec.Struct, frozen=True):
    path: str
    """From the project's folder, where it is inside that."""
    change: ChangeKind
    kind: EntryKind = "file"
    size_before: int | None = None
    size_after: int | None = None
    undo: Prospect = "no_copy"
    """What an undo would do about it now."""
    shared_with: tuple[str, ...] = ()

    @property
    def remains(self) -> bool:
        """An undo would leave it as it is, though the action may have changed it."""
        return self.undo not in restoring.SETTLED

    @property
    def outlook(self) -> Reason:
        """`undo`, in words."""
        return Reason.of(f"undo_{self.undo}", others=", ".join(self.shared_with))


class ActionChanges(msgspec.Struct, frozen=True):
    files: list[FileChange]
    count: int
    """Of its own changes. Without the copies, `files` has only the first of them."""
    copies: Literal["kept", "gone", "elsewhere"]
    """They are elsewhere when a server decided, and the agent's machine has them."""
    is_final: bool = True
    """False for a command that may still be running, or whose end was not seen."""
    is_contained: bool = False
    """It did nothing but change these files."""

    @property
    def restorable(self) -> list[FileChange]:
        return [each for each in self.files if each.undo == "restore"]

    @property
    def remaining(self) -> list[FileChange]:
        return [each for each in self.files if each.remains]


class ListedChanges(msgspec.Struct):
    """The payload of the event, which outlasts the copies."""

    count: int
    first: list[tuple[ChangeKind, EntryKind, str]]


def is_command(record: Record) -> bool:
    """One of Claude Code's commands, or the undo of one."""
    if record.undoes:
        return not record.server and record.tool.removesuffix(UNDO) in SHELLS
    return record.hosted and not record.server and record.tool in SHELLS


def changes_of(registry: Registry, record: Record) -> ActionChanges | None:
    """None for an action that did not run, or of whose files nothing is known. It changes no file."""
    if record.state not in CLAIMED or not (record.hosted or is_command(record)):
        return None
    recorder = Recorder(registry)
    if not record.authenticated and recorder.store.path.exists():
        with suppress(CopyUnavailable), recorder.store.opened() as store:
            own = recorded(store, record.id)
            if own and (own.recording.edit is None or own.recording.edit.after):
                found = recorder.changes_of(own)
                steps = restoring.plan(store, found, undone_among(registry, found))
                files = [described(step, own.recording.project or recorder.project) for step in steps]
                count = sum(each.undo != "not_its_own" for each in files)
                return ActionChanges(files, count, "kept", not own.recording.before, own.recording.is_contained)
    for event in registry.ledger.events(record.subject, kind=EVENT):
        if event.has_payload:
            listed = msgspec.convert(registry.vault.open(event.payload(Payload)), ListedChanges)
            files = [FileChange(path, change, kind) for change, kind, path in listed.first]
            return ActionChanges(files, listed.count, "elsewhere" if record.authenticated else "gone")
    return None


def undone_among(registry: Registry, changes: list[PathChange]) -> set[str]:
    """Of the actions that these changes are shared with, those that no longer have an effect to lose."""
    others = {other for change in changes for other in change.shared_with}
    records = (record for each in others for record in registry.ledger.states(ACTIONS + each, Record))
    return {record.id for record in records if record.state in (State.COMPENSATED, State.NOT_APPLIED)}


def described(step: RestoreStep, project: bytes) -> FileChange:
    change = step.change
    before = change.before
    after = change.after
    return FileChange(
        as_text(change.path, project),
        *kinds_of(change),
        size_before=before.size if before and before.kind == "file" else None,
        size_after=after.size if after and after.kind == "file" else None,
        undo=step.prospect,
        shared_with=change.shared_with,
    )


def kinds_of(change: PathChange) -> tuple[ChangeKind, EntryKind]:
    before = change.before
    after = change.after
    if before is None:
        return "created", after.kind if after else "file"
    if after is None:
        return "deleted", before.kind
    has_same_content = before.kind == after.kind and (after.kind == "folder" or before.copy == after.copy != b"")
    return "mode_changed" if has_same_content else "modified", after.kind
