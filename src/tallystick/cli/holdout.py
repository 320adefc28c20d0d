"""`tallystick holdout`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tallystick.cli import output
from tallystick.cli.judge import EncodingOption
from tallystick.cli.output import ByOption, JsonOption, LedgerOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.release.journal import Journal

app = typer.Typer(help="Seal holdouts, and record what has been seen of them.", no_args_is_help=True)

_ATTACH_HELP = "Also seal its pictures and PDFs. Those that a cell names in full need no option."
KeyOption = Annotated[Path | None, typer.Option("--key", metavar="FILE", help="Default: $TALLYSTICK_HOLDOUT_KEY.")]
TextOption = Annotated[str | None, typer.Option(metavar="TEXT")]
Audience = Literal["improver", "generator", "person"]


@contextmanager
def _journal(ledger: str | None, custodian: str | None = None) -> Iterator[Journal]:
    from tallystick.config import find_project
    from tallystick.evals.storage.history import History
    from tallystick.release.journal import Journal

    project = find_project(Path())
    if custodian is not None:
        project.organisation[0].require("hold", custodian)
    with History(project.ledger_at(ledger), create=False) as history:
        yield Journal(project.folder, history.ledger if history.exists else None)


@app.command()
def seal(
    file: Annotated[Path, typer.Argument(help="The cases, in any form that a dataset can have.")],
    key_file: Annotated[Path | None, typer.Option("--key", metavar="FILE", help="It is made if it is missing.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.sealed", help="Default: beside the cases.")] = None,
    budget: Annotated[int, typer.Option(min=0, metavar="N", help="How many runs it answers.")] = 20,
    min_slice: Annotated[int, typer.Option(min=2, metavar="N", help="The fewest cases behind a figure.")] = 10,
    attach: Annotated[list[Path] | None, typer.Option(metavar="FOLDER", help=_ATTACH_HELP)] = None,
    provenance: TextOption = None,
    owner: TextOption = None,
    date: TextOption = None,
    sheet: TextOption = None,
    encoding: EncodingOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Encrypt cases under a custodian's key, so that the file can be committed."""
    from tallystick.evals.datasets.seals import SEALED_SUFFIX
    from tallystick.evals.gate.rules import counted
    from tallystick.evals.suite.suite import Dataset
    from tallystick.release.holdouts import operations
    from tallystick.release.holdouts.attachments import as_few_paths
    from tallystick.release.holdouts.holdouts import Key
    from tallystick.release.publishing import publish

    if (out := out or file.with_suffix(SEALED_SUFFIX)).suffix != SEALED_SUFFIX:
        raise InputError(f"a sealed holdout's name ends in {SEALED_SUFFIX}. Change --out.", str(out))
    dataset = Dataset(file=str(file), provenance=provenance, owner=owner, date=date, sheet=sheet, encoding=encoding)
    with _journal(ledger, by := output.who(by)) as journal:
        if is_new := key_file is not None and not key_file.exists():
            Key.make(key_file)
            output.keep_from_git(key_file)
        key = Key.require(key_file)
        data, entry, included, attached, not_found = operations.seal(
            journal, dataset, out, key, by, budget=budget, min_slice=min_slice, attach=attach or ()
        )
        for plain in (file, *included, *as_few_paths(attached)):
            output.keep_from_git(plain)
        publish(journal, entry, out, data, lambda found: operations.is_unrecorded(journal, entry, key, found))
    if as_json:
        output.write_json({"holdout": entry.holdout, "file": str(out), "cases": entry.cases, "budget": budget})
        return
    cases, runs = counted(entry.cases, "case"), counted(budget, "run")
    print(f"Sealed {cases} in {out}, for {runs}. Commit it with {journal.path.name}.")
    secrets = str(file)
    beside = {"included file": included, "attachment": attached}
    if counts := [counted(len(files), noun) for noun, files in beside.items() if files]:
        secrets += f" with its {' and '.join(counts)}"
    if is_new:
        secrets += f" and the new key, {key_file},"
    print(f"Keep {secrets} away from whoever writes the prompts, and out of git: .gitignore now says so.")
    if not_found:
        print(
            f"No file was found for {counted(not_found, 'cell')} that may name a picture or PDF. "
            "If a suite attaches those, seal again, with --attach FOLDER and a new --out."
        )


@app.command()
def expose(
    file: Annotated[Path, typer.Argument(help="The file that was shown.")],
    to: Annotated[Audience, typer.Option(help="To a prompt improver, an example generator or a person.")] = "person",
    key_file: KeyOption = None,
    encoding: EncodingOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Record that a file's cases were shown. From now on they count only as dev cases."""
    from tallystick.release.holdouts import operations
    from tallystick.release.holdouts.holdouts import Key

    with _journal(ledger) as journal:
        entry, unsearched = operations.expose(journal, file, to, key := Key.find(key_file), output.who(by), encoding)
    if as_json:
        names = [each.holdout for each in unsearched]
        output.write_json(
            {"to": entry.to, "holdout_cases": entry.holdout_cases if key else None, "not_searched": names}
        )
        return
    print("Recorded. Each run retires the cases that are a whole cell, value or line of it.")
    if key:
        print(f"Sealed cases that it holds, in any form, and that are now retired: {entry.holdout_cases:,}.")
    for each in unsearched:
        why = "it is missing, or under another key" if key else "that needs --key"
        print(f"Not searched for near copies: {each.file} ({each.holdout}), as {why}.")


@app.command()
def reveal(
    file: Annotated[Path, typer.Argument(help="The sealed holdout.")],
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="A case to reveal.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="That many at random.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="Default: standard output.")] = None,
    key_file: KeyOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Show sealed cases, which retires them for good."""
    from tallystick.evals.datasets.tables import as_text
    from tallystick.evals.gate.rules import cases_text
    from tallystick.release.holdouts import operations
    from tallystick.release.holdouts.holdouts import Key

    if bool(ids) == bool(sample):
        raise InputError("Say which cases to reveal, with either --id or --sample.")
    with _journal(ledger, by := output.who(by)) as journal, output.new_file(out) as shown:
        rows = operations.reveal(journal, file, Key.require(key_file), by, ids or (), sample)
        shown.write("".join(f"{as_text(each)}\n" for each in ([rows] if as_json and not out else rows)).encode())
    if out and as_json:
        output.write_json({"revealed": len(rows)})
    elif out:
        print(f"Wrote {cases_text(len(rows))}, now retired, to {out}.")


@app.command()
def status(key_file: KeyOption = None, as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """Show each holdout's budget and leaks, and who has used each dataset."""
    from tallystick.cli import release_views
    from tallystick.release import entries
    from tallystick.release.holdouts import operations
    from tallystick.release.holdouts.holdouts import Key

    with _journal(ledger) as journal, output.open_history(ledger) as history:
        found = {
            "holdouts": list(operations.status(journal, Key.find(key_file))),
            "exposures": [
                {
                    "at": each.at,
                    "by": each.by,
                    "to": each.to,
                    "source": each.source,
                    "holdout_cases": each.holdout_cases,
                }
                for each in journal.of(entries.Exposed)
            ],
            "datasets": history.accesses() if history.exists else [],
        }
    output.answer(as_json, found, release_views.holdouts(**found))  # type: ignore[arg-type]
