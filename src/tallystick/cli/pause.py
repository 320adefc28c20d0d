"""`tallystick pause` and `tallystick unpause`."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import ByOption, JsonOption, LedgerOption, NoteOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.guard.actions.approvals import Signer
    from tallystick.ledger import Ledger
    from tallystick.ledger.continuity.pauses import Pause


_RECENT_ACTIONS = 5000


def pause(
    tool: Annotated[
        str, typer.Option(metavar="PATTERN", help="Hold only the tools that match, such as send_*.", show_default=False)
    ] = "*",
    note: NoteOption = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Hold every write on every host, whatever the policy says, until `unpause`. Reads go on."""
    from tallystick.guard.recovery.decisions import PauseDecider

    with _open(ledger) as opened:
        made = PauseDecider(opened, _signer(by)).pause(tool, note)
        _tell(opened, f"Paused on every host that uses {opened.store.address}. `tallystick unpause` ends it.", as_json)
        if tool != "*" and not _has_been_called(opened, made):
            print(f"No recent action is by a tool that matches {tool}. Check the name.", file=output.stderr())


def unpause(
    tool: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Lift only the pause that was given this pattern.")
    ] = None,
    note: NoteOption = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Lift every pause. A call that was held runs when it is made again, if the policy allows it."""
    from tallystick.guard.recovery.decisions import PauseDecider

    with _open(ledger) as opened:
        lifted = PauseDecider(opened, _signer(by)).unpause(tool, note)
        done = "\n".join(f"Lifted the pause of {each.what[0].lower()}{each.what[1:]}." for each in lifted)
        _tell(opened, done or "Nothing was paused.", as_json)


def _open(ledger: str | None) -> Ledger:
    """A project can be paused before its first call. In any other folder, a new ledger would hold nobody."""
    from tallystick.config import FILE_NAME, find_project
    from tallystick.integrations.claude_code.placement import policy_for
    from tallystick.integrations.claude_code.undo.journal import find_journal
    from tallystick.ledger import Ledger, exists

    if ledger:
        return output.open_ledger(ledger)
    project = find_project((policy_for(Path()) or Path(FILE_NAME)).parent)
    if not exists(project.ledger_path) and find_journal(Path()):
        raise InputError("A server decides on this project's calls, so nothing was changed. Use the server's console.")
    return Ledger(project.ledger_path, create=project.file is not None, project=project)


def _signer(by: str | None) -> Signer:
    from tallystick.guard.actions.approvals import Signer

    return Signer(output.who(by), is_account=by is None)


def _tell(ledger: Ledger, done: str, as_json: bool) -> None:
    standing = ledger.pauses()
    output.answer(as_json, {"pauses": standing}, "\n".join([done, *(each.notice for each in standing)]))


def _has_been_called(ledger: Ledger, pause: Pause) -> bool:
    """A misspelled pattern holds nothing, and nothing else would show it."""
    from tallystick.guard.actions.records import Record
    from tallystick.guard.actions.transaction import ACTIONS
    from tallystick.guard.policy.pausing import covers

    recent = islice(ledger.states(ACTIONS, Record, backwards=True), _RECENT_ACTIONS)
    return any(covers(pause, each.server, [each.tool]) for each in recent)
