"""`tallystick ledger`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import continuity, output
from tallystick.cli.output import Exit, JsonOption, LedgerOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.config.database import Address
    from tallystick.evals.storage.history import History
    from tallystick.ledger import Verification
    from tallystick.ledger.continuity.gaps import LedgerGap

app = typer.Typer(
    help="Check, back up, restore, sign, export, erase, upgrade and move the ledger.", no_args_is_help=True
)
app.add_typer(continuity.app)


def _report(result: Verification, path: Address, as_json: bool, gap: LedgerGap | None = None) -> None:
    import msgspec

    if as_json and gap:
        output.write_json(msgspec.structs.asdict(result) | {"gap": gap})
    elif as_json:
        output.write_json(result)
    elif result.ok:
        print(f"OK: {result.events:,} events and {result.states:,} states in {path}\nHead: {result.head}")
    else:
        print(f"FAILED: {path} cannot be shown to be as it was written.", *result.problems, sep="\n  ")
    if gap and not as_json:
        print(gap.notice)
    if gap and not gap.is_recorded:
        raise typer.Exit(Exit.INCONCLUSIVE)
    raise typer.Exit(Exit.PASS if result.ok else Exit.BLOCK)


@app.command()
def verify(
    checkpoint: Annotated[Path | None, typer.Option(metavar="FILE", help="A checkpoint that it must reach.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="PUBLIC.pem", help="The key that signed the checkpoint.")] = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Check the hash chain and every payload, and rebuild every state from the events. Exits 3 if events are lost."""
    from tallystick.ledger import Verification, verify

    path, signed = output.ledger_path(ledger), None
    if checkpoint and key:
        from tallystick.ledger.upkeep import checkpoints

        if (signed := checkpoints.read(checkpoint, key)) is None:
            _report(Verification(problems=[f"{checkpoint} is not a checkpoint that {key} signed"]), path, as_json)
    elif checkpoint or key:
        raise InputError("--checkpoint and --key go together. Give both.")
    result = verify(path, signed)
    _report(result, path, as_json, continuity.gap_in(ledger) if result.ok else None)


@app.command()
def keygen(name: Annotated[str, typer.Argument(help="Writes NAME.pem and NAME.pub.pem.")] = "checkpoint") -> None:
    """Make a pair of keys for signing checkpoints or releases."""
    from tallystick.ledger import envelopes

    envelopes.make_keys(Path(f"{name}.pem"), Path(f"{name}.pub.pem"))
    output.keep_from_git(Path(f"{name}.pem"))
    print(f"Wrote {name}.pem and {name}.pub.pem. Git ignores the first; keep it from whoever can write the ledger.")


@app.command()
def checkpoint(
    key: Annotated[Path, typer.Option(metavar="PRIVATE.pem", help="An Ed25519 private key.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it; keep it away from the ledger.")],
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Verify the ledger, and sign its length and head."""
    from tallystick.ledger import verify
    from tallystick.ledger.upkeep import checkpoints

    path = output.ledger_path(ledger)
    with output.new_file(out) as file:
        if (result := verify(path)).ok and not result.events:
            raise InputError("The ledger has no events yet, so there is nothing to sign.")
        if not result.ok:
            _report(result, path, as_json)
        file.write(checkpoints.sign(result, key))
    _report(result, path, as_json)


@app.command()
def export(
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of standard output.")] = None,
    payloads: Annotated[bool, typer.Option("--payloads", help="Include arguments, results and replies.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON list in place of JSON Lines.")] = False,
    ledger: LedgerOption = None,
) -> None:
    """Write every event as a line of JSON."""
    from tallystick.guard.actions.exported import ShownPayloads
    from tallystick.ledger.upkeep.export import export

    output.require_leave_to_export()
    with output.open_ledger(ledger) as opened, output.new_file(out) as file:
        shown = ShownPayloads(opened) if payloads else None
        if shown and shown.problem:
            print(f"Warning: the actions' payloads stay encrypted. {shown.problem}", file=output.stderr())
        lines = export(opened, payloads=payloads, opened=shown)
        if as_json:
            lines = chain([b"[", next(lines, b"")], (b"," + line for line in lines), [b"]\n"])
        file.writelines(lines)


@app.command()
def erase(
    context: typer.Context,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Actions or runs, by their whole ids.")
    ] = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="Every action of this scope.")] = None,
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Every action of this principal.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only, or all of, this tenant's actions.")] = None,
    expired: Annotated[bool, typer.Option("--expired", help="Everything that is past its retention.")] = False,
    sole_owner: Annotated[
        bool, typer.Option("--sole-owner", help="With --expired: withdraw what other projects asked to have kept.")
    ] = False,
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="With --expired: go by this clock and the events' own dates.")
    ] = False,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Erase payloads for good. The events stay, and the chain stays whole. Exits 3 if any had to be spared."""
    from tallystick.config import find_project
    from tallystick.guard.snapshots import upkeep
    from tallystick.ledger.upkeep import erasure, retention

    filters = {"scope": scope, "principal": principal, "tenant": tenant}
    wanted = {name: value for name, value in filters.items() if value is not None}
    # An unset shell variable must not widen what is erased.
    if "" in (*(ids or ()), *wanted.values()):
        raise InputError("An id or a name is empty, so nothing was erased. Check the command's variables.")
    if not (ids or wanted or expired):
        raise InputError("Nothing was named. Give ids, --scope, --principal, --tenant or --expired.")
    if not expired:
        output.refuse_options(context, "without --expired", "--sole-owner", "--trust-clock")
    if expired and wanted:
        # It reads as "those of theirs that have expired", and would erase all of theirs.
        raise InputError(
            f"--expired cannot be narrowed by --{next(iter(wanted))}, so nothing was erased. Give only one of them."
        )
    kept_longer: list[str] = []
    with output.open_history(ledger) as history:
        opened = history.ledger
        erased, spared = erasure.erase_subjects(opened, list(_subjects(history, ids or [], wanted)))
        if expired:
            project = find_project(Path())
            retention.record(opened, project, at_once=True, alone=sole_owner)
            erased += retention.apply_all(opened, project, by_wall_clock=trust_clock)
            kept_longer = retention.why_kept_longer(opened, project)
        upkeep.follow_erasure(opened, project if expired else None)
        purged = opened.store.purge()
    if as_json:
        output.write_json(
            {"erased": erased, "spared": spared, "purged": purged}
            | ({"kept_longer": kept_longer} if kept_longer else {})
        )
    else:
        print(f"Erased {erased:,} payloads.", *(f"Spared {each}: it is not settled yet." for each in spared), sep="\n")
        for reason in kept_longer:
            print(reason)
        if purged is None:
            print("PostgreSQL's write-ahead log, free space, replicas and backups may still hold copies.")
        elif not purged:
            print("Another program is reading the ledger, so copies remain in its -wal file. Run this again later.")
    raise typer.Exit(Exit.PASS if purged is not False and not spared else Exit.INCONCLUSIVE)


def _subjects(history: History, ids: list[str], wanted: dict[str, str]) -> Iterator[str]:
    """Of the runs and actions with these ids, or with no ids, of all the actions that have the `wanted` fields."""
    from tallystick.guard.actions.records import Record
    from tallystick.guard.actions.transaction import ACTIONS

    def actions(action_id: str | None) -> list[str]:
        found = [
            record.subject
            for record in history.ledger.states(ACTIONS + (action_id or ""), Record, holding=list(wanted.values()))
            if action_id in (None, record.id) and all(getattr(record, name) == value for name, value in wanted.items())
        ]
        if not found:
            asked = " ".join([action_id or "", *(f"--{name} {value}" for name, value in wanted.items())]).strip()
            raise InputError(f"No action or run matches `{asked}`, so nothing was erased. Check the name.")
        return found

    if wanted and not ids:
        yield from actions(None)
    runs = {run.run: run for run in history.runs()}
    for each in ids:
        if each in runs and wanted:
            raise InputError(
                f"{each} is a run, which has no {next(iter(wanted))}, so nothing was erased. Name it alone."
            )
        yield from history.subjects_of(runs[each]) if each in runs else actions(each)


@app.command()
def upgrade(
    pack: Annotated[
        bool, typer.Option("--pack", help="Also store the earlier actions as compactly as new ones.")
    ] = False,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Bring the ledger to the newest format now, and not at its next write. It is safe to interrupt."""
    from tallystick.ledger.migrations import EVENTS_AT_ONCE
    from tallystick.ledger.upkeep.repacking import repack

    with output.open_ledger(ledger) as opened:
        store = opened.store
        earlier = store.format
        opened.commit(lambda _: None)
        saved = 0
        if pack:
            saved = repack(store)
            if saved > EVENTS_AT_ONCE:
                print("Freeing the space that was saved. This can take a while.", file=output.stderr())
            store.purge()
    if as_json:
        output.write_json({"format": store.format, "earlier_format": earlier, "rows_saved": saved})
        return
    done = "was already in" if earlier == store.format else f"was upgraded from format {earlier} to"
    print(f"{store.address} {done} format {store.format}.")
    if pack:
        print(f"It now takes {saved:,} fewer rows." if saved else "Nothing was left to pack.")


@app.command()
def move(
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL database. ${NAME} is a variable.")],
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Move a SQLite ledger to PostgreSQL whole, verify it there, and close the file to writing."""
    from tallystick.ledger.postgres.move import move

    source, target = output.ledger_path(ledger), output.ledger_path(url)
    if not url or isinstance(target, Path):
        raise InputError("A ledger is moved to PostgreSQL. Give a URL such as postgresql://USER@HOST/DATABASE.")
    if not isinstance(source, Path):
        raise InputError(f"The ledger is already at {source}. Name the SQLite file to move with --ledger.")
    output.require_leave_to_export()
    _require_no_deliverer(source)
    result = move(source, target)
    if result.ok and not as_json:
        print(f"Moved. Set `ledger:` in tallystick.yaml to this URL, and give every host {target.key_file}.")
    _report(result, target if result.ok else source, as_json)


def _require_no_deliverer(source: Path) -> None:
    """A courier outlives the agent that started it, so it may be running though every agent has been stopped."""
    from tallystick.guard.actions.courier import DELIVERERS, Deliverer
    from tallystick.ledger import Ledger

    with Ledger(source, create=False) as ledger:
        for each in list(ledger.states(DELIVERERS, Deliverer)):
            if ledger.store.locks().is_held(each.lock):
                raise InputError(
                    f"Process {each.pid} delivers notifications from {source}. Stop it, then move again. "
                    "Messages that wait are moved too."
                )
