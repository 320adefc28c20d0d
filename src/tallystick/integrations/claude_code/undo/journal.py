"""Keeps edits and commands undoable when a server decides on them.

The server cannot reach the agent's files, and should not be sent them. So the hook keeps a *journal*: a small ledger
of this user's own, with the copies beside it. It has each call that the server passed, under the server's id for it,
and decides nothing. `tallystick actions show` and `undo` find it from the project's folder.
"""

from __future__ import annotations

import os
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tallystick.config import FILE_NAME, Project
from tallystick.config.project import Config
from tallystick.documents.settings import Place
from tallystick.guard.actions.records import Record
from tallystick.guard.commands.repository import in_main_tree
from tallystick.guard.context import origin_of
from tallystick.guard.execution.call import Call, Origin
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Flow, drive
from tallystick.integrations.claude_code import events, files
from tallystick.integrations.claude_code.events import Answer, ChangedPath, HookEvent
from tallystick.integrations.claude_code.handler import Handler
from tallystick.integrations.claude_code.host import Host
from tallystick.integrations.claude_code.undo.watching import CommandWatch, command_of, is_command
from tallystick.ledger import Ledger
from tallystick.locales.reasons import Reason
from tallystick.system.folders import state_folder

_open: dict[Path, tuple[Ledger, int]] = {}
"""With the inode of its file. A resident process uses it from one call to the next."""


def journal_of(folder: Path) -> Project:
    """The settings under which the journal of that project is kept."""
    folder = Path(os.path.realpath(folder))
    name = sha256(os.fsencode(folder)).hexdigest()[:24]
    ledger = state_folder() / "journals" / name / ".tallystick" / "ledger.db"
    return Project(folder, Config(ledger=str(ledger)), Place(FILE_NAME))


def find_journal(start: Path) -> Project | None:
    """That of the nearest project, at or above `start`, that has one."""
    start = start.resolve()
    main = Path(in_main_tree(str(start)))
    journals = map(journal_of, (start, *start.parents, main, *main.parents))
    return next((each for each in journals if _file_of(each).exists()), None)


class HookJournal:
    """For one event."""

    def __init__(self, folder: Path, host: Host) -> None:
        self._project = journal_of(folder)
        self._host = host
        self._handler: _JournalHandler | None = None

    def before_asking(self, event: HookEvent) -> tuple[HookEvent, Answer]:
        """The event with what the server needs to know of the files, and what the model is to be told of them."""
        if event.may_block:
            if not self._is_kept(event):
                return event, {}
            return replace(event, unsaved=drive(self._opened().unsaved(event))), {}
        is_of_interest = self._is_kept(event) or not event.tool_name
        if not (is_of_interest and _file_of(self._project).exists()):
            return event, {}
        handler = self._opened()
        answer = drive(handler.handle(event))
        if event.hook_event_name in events.AFTER:
            return replace(event, changed=handler.changed), answer if "hookSpecificOutput" in answer else {}
        return event, {}

    def passed(self, event: HookEvent, action_id: str | None) -> Answer:
        """Records a call that the server has let through. A denial, if its files cannot be saved after all."""
        if not (event.may_block and self._is_kept(event)):
            return {}
        handler = self._opened()
        handler.ids = {event.tool_use_id: action_id}
        return drive(handler.handle(event))

    def _is_kept(self, event: HookEvent) -> bool:
        has_commands = any(each.command for each in event.embedded or ())
        return is_command(event) or event.tool_name in files.PATHS or has_commands

    def _opened(self) -> _JournalHandler:
        if self._handler is None:
            project = self._project
            registry = Registry.open(project, _ledger_of(project)).under(_DecidedElsewhere(project), lambda *_: "")
            origin = origin_of({}, {})
            origin.scope = ""
            self._handler = _JournalHandler(registry, origin, self._host)
        return self._handler


def _file_of(journal: Project) -> Path:
    return Path(journal.config.ledger)


def _ledger_of(project: Project) -> Ledger:
    path = _file_of(project)
    if path in _open and not (path.exists() and path.stat().st_ino == _open[path][1]):
        _open.pop(path)[0].close()
    if path not in _open:
        _open[path] = Ledger(path, patience=5, project=project), path.stat().st_ino
    return _open[path][0]


class _DecidedElsewhere(Policy):
    def decide(self, *_: Any, **__: Any) -> Decision:
        return Decision("allow", "default", ())


class _JournalHandler(Handler):
    def __init__(self, registry: Registry, origin: Origin, host: Host) -> None:
        super().__init__(registry, origin, host)
        self.ids: dict[str, str | None] = {}
        self.changed: list[ChangedPath] = []
        self._one_watch = CommandWatch(registry, host)
        """It saves before the server is asked, and keeps that snapshot once the server has answered."""

    def unsaved(self, event: HookEvent) -> Flow[dict[str, Reason]]:
        """Saves the files. Gives, for each of the event's commands that the server should ask about, the reason."""
        found = {}
        embedded = self._embedded_calls(event) if event.may_embed else []
        for call in (event, *embedded):
            if reason := (yield from super()._why_unsaved(call, self._one_watch)):
                found[command_of(call)] = reason
        return found

    def _watch(self) -> CommandWatch:
        return self._one_watch

    def _why_unsaved(self, event: HookEvent, watch: CommandWatch | None) -> Flow[Reason | None]:
        yield from ()  # The server has already been told, and has had its answer.
        return None

    def _judge(self, record: Record, ran: Call, changed: list[ChangedPath]) -> Flow[Reason | None]:
        self.changed = changed
        yield from ()
        return None

    def _origin(self, event: HookEvent) -> Origin:
        return replace(super()._origin(event), action_id=self.ids.get(event.tool_use_id))
