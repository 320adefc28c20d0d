"""`tallystick ledger`: backing up and restoring, gaps, and the key."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import ByOption, Exit, JsonOption, LedgerOption, NoteOption

if TYPE_CHECKING:
    from tallystick.config import Project
    from tallystick.config.database import Address
    from tallystick.ledger import Ledger
    from tallystick.ledger.continuity.gaps import LedgerGap

app = typer.Typer()


def _located(ledger: str | None) -> tuple[Address, Project | None]:
    """The project comes along when the ledger is its own, so that a change of its `ledger:` is noticed."""
    from tallystick.config import find_project

    if ledger:
        return output.ledger_path(ledger), None
    project = find_project(Path())
    return project.ledger_path, project


def _open(ledger: str | None) -> Ledger:
    from tallystick.ledger import Ledger

    address, project = _located(ledger)
    return Ledger(address, create=False, project=project)


def gap_in(ledger: str | None) -> LedgerGap | None:
    """The gap of the ledger that a command was given."""
    with _open(ledger) as opened:
        return opened.gap()


def _tell(done: str, set_aside: list[str], ledger: str | None) -> None:
    print(done)
    for file in set_aside:
        print(f"What was there is kept in {file}. Delete it when you are satisfied.")
    if gap := gap_in(ledger):
        print(gap.notice)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file. Keep it away from the ledger.")],
    without_key: Annotated[bool, typer.Option("--without-key", help="Leave out the key, if you keep it.")] = False,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Copy the ledger and its key into one private file, and verify it. Programs can go on running."""
    from tallystick.ledger.upkeep.backup import back_up

    output.require_leave_to_export()
    address = output.ledger_path(ledger)
    result = back_up(address, file, with_key=not without_key)
    if result.ok and any((folder / ".git").exists() for folder in file.resolve().parents):
        output.keep_from_git(file)
    if as_json:
        output.write_json(result)
    elif not result.ok:
        print(f"FAILED: {address} is not as it was written, so no backup was made.", *result.problems, sep="\n  ")
    elif without_key:
        print(f"Backed up {result.events:,} events to {file}. The guard cannot use them without the key.")
    else:
        print(f"Backed up {result.events:,} events to {file}. It holds the key too, so keep it private.")
    raise typer.Exit(Exit.PASS if result.ok else Exit.BLOCK)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or a copy of a SQLite ledger.")],
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Restore a backup, keep the later events that are still there, and open a gap. Exits 3 if the key is missing."""
    from tallystick.config.database import key_file_of
    from tallystick.ledger.continuity.access import HOW_TO_CONFIRM
    from tallystick.ledger.upkeep import restore

    address, project = _located(ledger)
    result = restore.restore(file, address, output.who(by), project)
    if as_json:
        output.write_json(result)
    else:
        done = f"Restored {result.events:,} events to {address}."
        if result.kept:
            done += f" The {result.kept:,} later events that it still had were kept."
        if result.key_was_replaced:
            done += " They include a `replace-key`, so the backup's actions are still not recognised."
        if not result.has_key:
            done += f" The backup does not hold the ledger's key: put that at {key_file_of(address)}."
        _tell(done, result.set_aside, ledger)
        print(HOW_TO_CONFIRM)
    raise typer.Exit(Exit.PASS if result.has_key else Exit.INCONCLUSIVE)


@app.command("start-anew")
def start_anew(note: NoteOption, by: ByOption = None, ledger: LedgerOption = None) -> None:
    """Go on without a ledger that is lost, damaged or left behind, and open a gap. What it knew can run again."""
    from tallystick.ledger.upkeep import restore

    address, project = _located(ledger)
    set_aside = restore.start_anew(address, output.who(by), note, project)
    _tell(f"Started anew at {address}.", set_aside, ledger)


@app.command("close-gap")
def close_gap(
    note: Annotated[str, typer.Option(metavar="TEXT", help="What you checked, and what you found.")],
    by: ByOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Say that what ran in the ledger's gap is accounted for. Writes are then no longer held."""
    from tallystick.ledger.continuity import gaps

    who = output.who(by)
    with _open(ledger) as opened:
        opened.commit(lambda transaction: gaps.close_gap(transaction, who, note))
    print("The gap is closed. An action that the ledger does not know will run when it is asked for.")


@app.command("rotate-key")
def rotate_key(
    old_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The key until now, if you have put the new one in its place.")
    ] = None,
    by: ByOption = None,
    ledger: LedgerOption = None,
) -> None:
    """Change to a new key. Earlier actions are still recognised, and running programs follow."""
    from tallystick.guard.recovery import rekeying

    with _open(ledger) as opened:
        path = rekeying.rotate_key(opened, output.who(by), old_key)
    print(f"The ledger now uses the key in {path}. Give that file to every host, and take a new backup.")


@app.command("replace-key")
def replace_key(note: NoteOption, by: ByOption = None, ledger: LedgerOption = None) -> None:
    """Go on after the key is lost for good, and open a gap.

    Earlier actions are no longer recognised, so they can run again. Waiting ones are voided, and what was encrypted is
    erased. The ledger as it was is kept in a backup, in case the key is found.
    """
    from tallystick.guard.recovery import rekeying

    with _open(ledger) as opened:
        kept = rekeying.replace_key(opened, output.who(by), note)
    done = "The ledger has a new key. Restart its programs, issue tokens and sign-ins again, and review MCP servers."
    _tell(done, [str(kept)], ledger)
