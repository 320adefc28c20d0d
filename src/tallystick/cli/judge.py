"""`tallystick judge`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import Exit, JsonOption, LedgerOption
from tallystick.cli.runs import RunArgument
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.evals.judges.labels.labelling import Queue

app = typer.Typer(help="Measure model judges against people's labels.", no_args_is_help=True)

ByOption = Annotated[str | None, typer.Option(metavar="NAME", help="Who gives the labels; by default, your account.")]
EncodingOption = Annotated[str | None, typer.Option(metavar="NAME", help="The file's, where it is not clear.")]


@app.command()
def calibrate(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Recorded verdicts, or with --suite, labelled outputs.")],
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this suite's judge, and store the result.")
    ] = None,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the suite's judges.")] = None,
    version: Annotated[str | None, typer.Option(metavar="ID", help="Store recorded verdicts as this judge's.")] = None,
    passing: Annotated[str | None, typer.Option("--pass", metavar="LABEL", help="The label that is a pass.")] = None,
    slices: Annotated[list[str] | None, typer.Option("--slice", metavar="COLUMN", help="Also by this column.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="The most calls in flight.")] = 16,
    encoding: EncodingOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Measure a judge. Exits 3, and stores nothing, if some verdicts could not be had."""
    import msgspec

    from tallystick.cli import judge_views
    from tallystick.config import find_project
    from tallystick.evals.judges import calibration, records
    from tallystick.evals.judges.labels import verdict_files
    from tallystick.evals.storage.history import History
    from tallystick.identity import account
    from tallystick.release.holdout_access import share_calibrations

    if suite and (version or passing or slices or encoding):
        raise InputError(
            "--version, --pass, --slice and --encoding are for recorded verdicts. Leave out --suite or them."
        )
    if not suite:
        output.refuse_options(context, "without --suite", "--check")
    problem, project = None, find_project(suite.parent if suite else Path())
    with History(project.ledger_at(ledger), create=bool(suite)) as history:
        if suite:
            from tallystick.api import examine_judge

            output.reserve_stdout()
            version, measured, errors = examine_judge(suite, file, check, history, concurrency)
            figures = measured.figures
            if errors:
                rows = "; ".join(f"{Path(where).name} {why[:200]}" for where, why in list(errors.items())[:5])
                problem = f"Rows with no verdict: {len(errors):,} ({rows}). Run it again to retry them."
        else:
            verdicts, passing, is_pairs, unread = verdict_files.read_verdicts(file, passing, slices or (), encoding)
            figures = calibration.calibrate(verdicts, passing=passing, pairs=is_pairs)
            figures.flags += [f"taken as no verdict: {', '.join(unread[:8])}"] * bool(unread)
            if version and passing is None:
                raise InputError("The gate needs a false-pass rate. Give verdicts and labels, and name --pass.")
            measured = records.Measured(records.now(), account(), "declared", figures)
        if version and not problem:
            version = records.add_calibration(history.ledger, version, measured).version
            share_calibrations(project.folder, history.ledger)
    stored_for = None if problem else version
    result = msgspec.to_builtins(figures) | {"stored_for": stored_for, "problem": problem}
    output.answer(as_json, result, judge_views.calibration(figures, stored_for, problem))
    raise typer.Exit(Exit.INCONCLUSIVE if problem else Exit.PASS)


@app.command()
def label(
    run: RunArgument = "latest",
    sample: Annotated[int | None, typer.Option(min=0, metavar="N", help="Random cases to queue; at first 100.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write the queue for a spreadsheet.")] = None,
    filled: Annotated[Path | None, typer.Option("--import", metavar="FILE", help="Read a filled-in export.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Also those that only others have labelled.")] = False,
    with_holdout: Annotated[
        bool,
        typer.Option("--with-holdout", help="Also show an unsealed holdout's cases. The ledger records who saw them."),
    ] = False,
    by: ByOption = None,
    encoding: EncodingOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Label a run's replies, blind to the judge: a random sample, then abstentions and disagreements."""
    from tallystick.cli import judge_views
    from tallystick.config import find_project
    from tallystick.evals.judges.labels import sheets
    from tallystick.evals.judges.labels.label_files import LabelFiles
    from tallystick.evals.judges.labels.labelling import COLUMNS, Queue
    from tallystick.evals.judges.labels.outlook import outlook
    from tallystick.evals.reports.rows import spreadsheet
    from tallystick.release.holdout_access import share_calibrations

    if export and (filled or export.suffix.lower() != ".csv"):
        raise InputError("--export writes a .csv file, which spreadsheets open. Use --import in a later command.")
    is_named = by is not None
    by = output.who(by)
    with output.open_history(ledger) as history:
        report = history.report(run)
        files = LabelFiles(Path())
        files.restore(history.ledger)
        sheet = sheets.Sheet(filled, encoding) if filled else None
        if sheet and run == "latest":
            report = sheet.exported_run(history.ledger) or report
        queue = Queue(history.ledger, report)
        labels = sheet.labels(queue) if sheet else {}
        if not is_named:
            sheets.refuse_overwriting(history.ledger, labels, by)
        queue.draw((sample or 0) if filled else sample)
        if with_holdout:
            queue.show_holdout(by)
        waiting = queue.waiting(by if again else None)
        if export:
            output.require_leave_to_export()
            rows = [queue.shown(key) for key in waiting]
            with output.new_file(export) as file:
                columns = [name for name in COLUMNS if name in COLUMNS[:2] or any(name in row for row in rows)]
                file.writelines(map(str.encode, spreadsheet(columns, rows)))
        elif filled:
            queue.label(labels, by)
        elif not as_json:
            if waiting:
                output.show(judge_views.outlook(outlook(history.ledger, queue)))
            labels = _ask(queue, waiting, by)
        if calibrated := queue.store_calibrations(by, files):
            share_calibrations(find_project(Path()).folder, history.ledger)
        left, withheld = [queue.shown(key) for key in queue.waiting(by if again else None)], queue.number_withheld()
        has_sample = bool(queue.cutoffs())
        ahead = outlook(history.ledger, queue)
    if as_json:
        output.write_json(
            {
                "run": queue.report.run,
                "labelled": len(labels),
                "calibrated": calibrated,
                "waiting": left,
                "withheld": withheld,
                "outlook": ahead,
            }
        )
        return
    if export:
        words = "A, B, tie" if any("reply_a" in row for row in left) else "pass, fail"
        if any("scale" in row for row in left):
            words = "a grade where there is a `scale`, and otherwise pass, fail"
        print(f"Wrote {len(left):,} to {export}. Put {words} or unsure under `label`, and read it back with --import.")
    else:
        done = " The sample is whole: run the suite again for the corrected verdict." if calibrated else ""
        print(f"Labels stored: {len(labels):,}. Waiting: {len(left):,}.{done}")
    output.show(judge_views.outlook(ahead))
    if queue.report.partial:
        print("This run is partial, so its labels override the judge and calibrate nothing. Label a full run for that.")
    elif filled and not has_sample:
        print("No sample is queued for this run, so the labels calibrate nothing yet. Run `tallystick judge label`.")
    if calibrated and labels:
        print(f"Commit {files.path.name}/ and tallystick.history for CI. The first holds the sampled replies' text.")
    if withheld:
        print(
            f"{withheld:,} more are on a holdout's cases, and the sample counts once they are labelled too. "
            "Have someone who does not write the prompts run this with --with-holdout."
        )


def _ask(queue: Queue, keys: list[str], by: str) -> dict[str, str]:
    """Each label is stored as it is given."""
    from tallystick.cli import judge_views

    labels: dict[str, str] = {}
    for number, key in enumerate(keys, 1):
        output.show(judge_views.question(row := queue.shown(key), number, len(keys)))
        choices = "[a], [b], [t]ie" if "reply_a" in row else "[p]ass, [f]ail"
        if "scale" in row:
            choices = f"a grade from {row['scale']}"
        while key not in labels:
            print(f"{choices}, [u]nsure or [q]uit: ", end="", flush=True)
            if (said := sys.stdin.readline()).strip().lower() == "q" or not said:
                print()
                return labels
            try:
                if given := queue.understood(key, said):
                    queue.label({key: given}, by)
                    labels[key] = given
            except InputError as error:
                print(error)
    return labels


@app.command("list")
def list_judges(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """List the judges' versions, each with its calibrations."""
    from tallystick.cli import judge_views
    from tallystick.evals.judges import records

    with output.open_history(ledger) as history:
        versions = records.versions(history.ledger) if ledger or history.exists else []
    output.answer(as_json, versions, judge_views.versions(versions))
