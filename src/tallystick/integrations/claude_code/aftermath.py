"""Says what is left of a Claude Code session after an undo or a rewind. A file counts as restored only if read so."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tallystick.guard.actions.action import Action
from tallystick.guard.actions.lifecycle import CLAIMED, Move, State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.commands.calls import SHELLS
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow
from tallystick.integrations.claude_code import files, tools
from tallystick.locales.reasons import Reason


@dataclass
class Aftermath:
    """What an undo or a rewind restored of a Claude Code session, and what remains.

    Fields:
        files_restored: Read back as they were before the first of the edits.
        files_not_restored: The other files that were edited.
        shell: Commands that ran. What they changed is not known, and remains.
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
    for record in effects(records):
        if _is_edit(record) and (action := registry.actions.action(record)).backup:
            found.setdefault(Path(action.backup["path"]), []).append(action)
    return found


def note_restored(registry: Registry, records: list[Record]) -> Flow[None]:
    """Closes the edits of each file that something else, such as a rewind, has already put back."""
    gone = []
    for path, edits in edits_by_file(registry, records).items():
        standing = [each for each in edits if each.state is not State.COMPENSATED]
        if standing and files.fingerprint(path) == standing[0].backup["digest"]:
            gone += [each.id for each in standing]

    def work(txn: ActionTransaction) -> None:
        for record in map(txn.require, gone):
            if record.state in Move.COMPENSATE.sources:
                txn.move(record, Move.COMPENSATE, {"by": "readback"}, reason=Reason.of("file_as_before"))

    yield registry.commit(work)


def aftermath(registry: Registry, records: list[Record]) -> Aftermath:
    records, found, edits = [registry.actions.find(each.id, None) for each in effects(records)], Aftermath(), set()
    for path, actions in edits_by_file(registry, records).items():
        is_back = files.fingerprint(path) == actions[0].backup["digest"]
        (found.files_restored if is_back else found.files_not_restored).append(str(path))
        edits |= {each.id for each in actions}
    for record in records:
        if record.state is State.COMPENSATED:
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


def _is_edit(record: Record) -> bool:
    return record.hosted and not record.server and record.tool in files.PATHS
