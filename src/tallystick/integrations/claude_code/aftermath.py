"""Says what is left of a Claude Code session after an undo or a rewind. A file counts as restored only if read so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from os import fsdecode
from pathlib import Path
from typing import NamedTuple

from tallystick.guard.actions.action import Action
from tallystick.guard.actions.lifecycle import CLAIMED, Move, State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.recovery.commands import only_read
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import restoring
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import as_text, is_same
from tallystick.guard.snapshots.recorder import Recorder, store_of
from tallystick.guard.snapshots.recordings import recorded
from tallystick.guard.snapshots.store import CopyUnavailable
from tallystick.guard.snapshots.views import is_command
from tallystick.guard.steps import Flow
from tallystick.integrations.claude_code import files, tools
from tallystick.locales.reasons import Reason


@dataclass
class Aftermath:
    """What an undo or a rewind restored of a Claude Code session, and what remains.

    Fields:
        files_restored: Read back as they were before the first edit or command that changed them.
        files_not_restored: The other files that were changed.
        shell: Commands that were not undone, or that may have done more than change the project's files.
        subagents: Subagents that ran, and those of their writes that remain.
        remote: Writes through MCP servers and other tools that remain.
        conversation: A reminder that the conversation is not rewound.
        complete: No effect remains.

    Example:
        print(guard.undo(scope="the session's id").session.files_not_restored)
    """

    files_restored: list[str] = field(default_factory=list)
    files_not_restored: list[str] = field(default_factory=list)
    shell: list[Action] = field(default_factory=list)
    subagents: list[Action] = field(default_factory=list)
    remote: list[Action] = field(default_factory=list)
    conversation: str = "Not rewound: the model still believes that its changes stand."

    @property
    def complete(self) -> bool:
        """Of the effects. The conversation always remains."""
        return not (self.files_not_restored or self.shell or self.subagents or self.remote)


def effects(records: Iterable[Record]) -> list[Record]:
    """The writes that may have happened, first to last."""
    found = [each for each in records if each.effect == "write" and each.state in CLAIMED and not each.undoes]
    return sorted(found, key=lambda each: each.order)


def edits_by_file(registry: Registry, records: list[Record]) -> dict[Path, list[Action]]:
    found: dict[Path, list[Action]] = {}
    store = store_of(registry)
    for record in effects(records):
        if _is_edit(record) and (action := registry.actions.action(record)).backup:
            found.setdefault(files.edited_file(store, action.backup), []).append(action)
    return found


def note_restored(registry: Registry, records: list[Record]) -> Flow[None]:
    """Closes the edits of each file that something else, such as a rewind, has already put back."""
    gone = []
    # To undo a command that put a file back brings the edit back, which must then be undone itself.
    commands = _commands(registry, [each for each in effects(records) if each.state is not State.COMPENSATED])
    changed_by_commands = {fsdecode(change.path) for each in commands for change in each.changes}
    for path, edits in edits_by_file(registry, records).items():
        standing = [each for each in edits if each.state is not State.COMPENSATED]
        if (
            standing
            and path.as_posix() not in changed_by_commands
            and files.fingerprint(path) == standing[0].backup["digest"]
        ):
            gone += [each.id for each in standing]

    def work(txn: ActionTransaction) -> None:
        for record in map(txn.require, gone):
            if record.state in Move.COMPENSATE.sources:
                txn.move(record, Move.COMPENSATE, {"by": "readback"}, reason=Reason.of("file_as_before"))

    yield registry.commit(work)


def aftermath(registry: Registry, records: list[Record]) -> Aftermath:
    records, found, edits = [registry.actions.find(each.id, None) for each in effects(records)], Aftermath(), set()
    orders = {each.id: each.order for each in records}
    commands = {each.record.id: each for each in _commands(registry, records)}
    looks = list(_files_of_commands(registry, commands.values()))
    for path, actions in edits_by_file(registry, records).items():
        looks.append((orders[actions[0].id], path.as_posix(), files.fingerprint(path) == actions[0].backup["digest"]))
        edits |= {each.id for each in actions}
    # The first action to change a file says how it was.
    by_first_action = {name: is_back for _, name, is_back in sorted(looks, reverse=True)}
    for name, is_back in sorted(by_first_action.items()):
        (found.files_restored if is_back else found.files_not_restored).append(name)
    for record in records:
        if is_command(record):
            command = commands.get(record.id)
            is_gone = command and command.is_contained and (record.state is State.COMPENSATED or not command.changes)
            if is_gone or only_read(registry, record):
                continue
        elif record.state is State.COMPENSATED:
            continue
        is_own = record.hosted and not record.server
        is_in_subagent = record.thread is not None and "//" not in record.thread  # See `HookEvent.thread`.
        if is_own and (record.tool in tools.SUBAGENTS or is_in_subagent):
            found.subagents.append(registry.actions.action(record))
        elif is_own and record.tool in SHELLS:
            found.shell.append(registry.actions.action(record))
        elif not _is_edit(record):
            found.remote.append(registry.actions.action(record))
        elif record.id not in edits:
            found.files_not_restored.append(f"(the file of action {record.id}, which has no backup)")
    return found


class _Command(NamedTuple):
    record: Record
    changes: list[PathChange]
    is_contained: bool


def _commands(registry: Registry, records: list[Record]) -> list[_Command]:
    """Those whose copies are here."""
    recorder = Recorder(registry)
    found = []
    for record in filter(is_command, records):
        with suppress(CopyUnavailable), recorder.store.opened() as store:
            if own := recorded(store, record.id):
                changes = [each for each in recorder.changes_of(own) if each.author != "another"]
                found.append(_Command(record, changes, own.recording.is_contained))
    return found


def _files_of_commands(registry: Registry, commands: Iterable[_Command]) -> Iterator[tuple[int, str, bool]]:
    """For each change to a file or link: its command's order, the path, and whether it is as it was before."""
    store = store_of(registry)
    for command in commands:
        absent = restoring.absent_twins(change.path for change in command.changes)
        for change in command.changes:
            if any(side and side.kind != "folder" for side in (change.before, change.after)):
                found = None if change.path in absent else restoring.look(store, change.path)
                yield command.record.order, as_text(change.path), is_same(found, change.before)


def _is_edit(record: Record) -> bool:
    return record.hosted and not record.server and record.tool in files.PATHS
