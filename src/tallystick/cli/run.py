"""`tallystick run`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli.exports import export, export_several
from tallystick.cli.output import (
    Exit,
    Format,
    JsonOption,
    LanguageOption,
    LedgerOption,
    answer,
    check_destination,
    refuse_options,
    require_leave_to_export,
    reserve_stdout,
    show,
    stderr,
    write_json,
)
from tallystick.cli.telemetry import export_if_asked
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.config.database import Address
    from tallystick.evals.run.session import Session

USUAL_SUITE = Path("suite.yaml")


def run(
    context: typer.Context,
    suite: Annotated[Path, typer.Argument(help="The suite's YAML file.")] = USUAL_SUITE,
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most calls in flight.")] = 16,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask for new replies instead of reusing stored ones.")] = False,
    batch: Annotated[bool, typer.Option("--batch", help="Call through Message Batches, at half the price.")] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Send or collect batches, and leave.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel open batches, and keep what is done.")] = False,
    stop_early: Annotated[bool, typer.Option("--stop-early", help="Skip cases once their rules are settled.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For the order of the cases.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="A cap on what this run spends.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the calls and cost, and send nothing.")] = False,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these of the suite's: names or patterns. Repeatable.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="A partial run of the first N cases.")] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A partial run of this case. Repeatable.")
    ] = None,
    slices: Annotated[
        list[str] | None, typer.Option("--slice", metavar="NAME", help="A partial run of this slice. Repeatable.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="A partial run of the cases that last failed.")] = False,
    holdout_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: $TALLYSTICK_HOLDOUT_KEY.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the calls over a Ray cluster.")] = None,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every trial as CSV.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one page.")] = None,
    language: LanguageOption = "en",
    ledger: LedgerOption = None,
) -> None:
    """Run a suite and give the verdict. Running it again resumes."""
    from tallystick.evals.run import garbage

    wanted = {Format.JUNIT: junit, Format.MARKDOWN: markdown, Format.CSV: csv, Format.HTML: html}
    files = {form: path for form, path in wanted.items() if path}
    if len({path.resolve() for path in files.values()}) < len(files):
        raise InputError("Two reports have the same file, so one would overwrite the other. Give each its own.")
    if not html:
        refuse_options(context, "without --html", "--language")
    garbage.pause()  # Until `_watch`.
    from tallystick import api
    from tallystick.evals.candidates.code import watchdog
    from tallystick.evals.run.session import Options

    reserve_stdout()
    if suite == USUAL_SUITE and not suite.exists():
        fix = "Name your suite's file, or run `tallystick init` to write a starter."
        raise InputError(f"there is no such file. {fix}", str(suite))
    watchdog.exit_as_inconclusive(stderr().fileno())
    options = Options(
        concurrency=concurrency,
        fresh=fresh,
        ledger=ledger,
        candidate=candidate,
        stop_early=stop_early,
        seed=seed,
        batch=batch,
        wait=not no_wait,
        cancel=cancel,
        max_cost=max_cost,
        holdout_key=holdout_key,
        ray=ray,
        limit=limit,
        case=case or None,
        slice=slices or None,
        failed=failed,
    )
    export_if_asked()
    if dry_run:
        from tallystick.evals.reports import sessions

        found = api.dry_run(suite, **options)
        answer(as_json, found, sessions.dry_run(found))
        if files:
            print(f"A dry run writes no report: {', '.join(map(str, files.values()))}.", file=stderr())
        return
    if csv or junit or html:
        require_leave_to_export(suite.parent)
    for form, path in files.items():
        check_destination(path, form)
    try:
        reports = api.run_each(suite, options, watch=_watch)
        garbage.resume()  # The process ends soon, and need not search the run's objects for garbage first.
    except KeyboardInterrupt:
        batches = " Open batches go on, and --cancel stops them." * batch
        print(f"Interrupted. Every reply received is stored; the same command resumes.{batches}", file=stderr())
        raise typer.Exit(Exit.INTERRUPTED) from None
    report, *others = reports.values()
    if others:
        from tallystick.evals.reports import sessions
        from tallystick.evals.run.contest import side_by_side

        several = side_by_side(reports)
        for form, path in files.items():
            export_several(several, form, language, path, _ledger_of(suite, ledger))
        write_json(several.to_dict()) if as_json else show(sessions.side_by_side(several))
        raise typer.Exit(Exit[several.verdict])
    for form, path in files.items():
        export(report, report.cases, form, language, path, _ledger_of(suite, ledger))
    if as_json:
        write_json(report.to_dict())
    else:
        from tallystick.evals.reports import terminal

        show(terminal.summary(report))
    raise typer.Exit(Exit[report.verdict])


@contextmanager
def _watch(session: Session) -> Iterator[None]:
    from tallystick.evals.run import garbage

    garbage.resume()
    first, runs = next(iter(session.plans.values())), [each.progress for each in session.evaluations.values()]
    if not (any(each.total for each in runs) or first.judge_set.judges):
        yield
        return
    from tallystick.cli.progress import showing
    from tallystick.evals.run.limits.turns import WAITING

    for warning in first.warnings:
        print(f"Warning: {warning}", file=stderr())
    say_once = cache(lambda: print(WAITING, file=stderr()))
    for each in runs:
        each.on_wait = say_once
    with showing(runs):
        yield


def _ledger_of(suite: Path, given: str | None) -> Address:
    from tallystick.config import find_project

    return find_project(suite.parent).ledger_at(given)
