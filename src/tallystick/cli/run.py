"""`tallystick run`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli.output import (
    Exit,
    Format,
    JsonOption,
    LedgerOption,
    check_destination,
    exported,
    reserve_stdout,
    show,
    write_bytes,
    write_json,
)

if TYPE_CHECKING:
    from tallystick.evals.evaluation import Evaluation


def run(
    suite: Annotated[Path, typer.Argument(help="The suite's YAML file.")] = Path("suite.yaml"),
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most calls in flight.")] = 16,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask for new replies instead of reusing stored ones.")] = False,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every trial as CSV.")] = None,
    ledger: LedgerOption = None,
) -> None:
    """Run a suite and give the verdict. Running it again resumes."""
    from tallystick import api

    reserve_stdout()
    files = {
        form: path for form, path in {Format.JUNIT: junit, Format.MARKDOWN: markdown, Format.CSV: csv}.items() if path
    }
    for form, path in files.items():
        check_destination(path, form)
    try:
        report = api.run(suite, concurrency=concurrency, fresh=fresh, ledger=ledger, watch=_watch)
        gc.freeze()  # The process ends soon, and need not search the run's objects for garbage first.
    except KeyboardInterrupt:
        print("Interrupted. Every reply received is stored; the same command resumes.", file=sys.stderr)
        raise typer.Exit(Exit.INTERRUPTED) from None
    for form, path in files.items():
        write_bytes(exported(report, form), path)
    if as_json:
        write_json(report.to_dict())
    else:
        from tallystick.evals.reports import terminal

        show(terminal.summary(report))
    raise typer.Exit(Exit[report.verdict])


@contextmanager
def _watch(evaluation: Evaluation) -> Iterator[None]:
    if not (evaluation.progress.total or evaluation.plan.bench.judges):
        yield
        return
    from tallystick.cli.progress import showing

    for warning in evaluation.plan.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    with showing(evaluation.progress):
        yield
