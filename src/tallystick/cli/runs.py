"""`tallystick runs`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import exports, output
from tallystick.cli.output import Format, JsonOption, LanguageOption, LedgerOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.evals.storage.history import History
    from tallystick.evals.storage.results import CaseResult, RunResult

app = typer.Typer(help="List, show, compare and export stored runs.", no_args_is_help=True)

RunArgument = Annotated[str, typer.Argument(help="A run's id, the start of one, or `latest`.")]

_BY_SUFFIX = {
    ".jsonl": Format.JSONL,
    ".json": Format.JSON,
    ".xml": Format.JUNIT,
    ".md": Format.MARKDOWN,
    ".html": Format.HTML,
    ".htm": Format.HTML,
}


@app.command("list")
def list_runs(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """List runs, newest first."""
    from tallystick.evals.reports import terminal
    from tallystick.evals.reports.pass_rates import without_empty_rate

    with output.open_history(ledger) as history:
        runs = list(map(without_empty_rate(history.ledger), history.runs())) if ledger or history.exists else []
    if as_json:
        output.write_json(runs)
    else:
        output.show(
            [terminal.run_list(runs) if runs else "No runs are stored for this folder. --ledger names another."]
        )


@app.command()
def show(
    context: typer.Context,
    run: RunArgument = "latest",
    others: Annotated[list[str] | None, typer.Argument(help="With --case, more runs to show beside it.")] = None,
    failures: Annotated[bool, typer.Option("--failures", help="Show every case that did not pass.")] = False,
    case: Annotated[str | None, typer.Option(metavar="ID", help="Show one case, its request and its replies.")] = None,
    search: Annotated[str | None, typer.Option(metavar="WORDS", help="Show the cases that have these words.")] = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Show a run's report."""
    from tallystick.evals.reports import terminal
    from tallystick.evals.storage.catalogue import without_holdouts
    from tallystick.evals.storage.whole_cases import CaseFilter, RunCases

    if others and case is None:
        raise InputError("Several runs are shown for one case. Add --case ID, or use `tallystick runs diff`.")
    if case is not None:
        output.refuse_options(context, "with --case", "--failures", "--search")
    with output.open_history(ledger) as history:
        report = history.report(run)
        if case is not None:
            _show_case(history, report, others, case, as_json=as_json)
            return
        cases: Iterable[CaseResult] = ()
        if search is not None:
            stored = RunCases(history.ledger, report)
            cases = stored.whole(stored.find(CaseFilter(words=search)))
        elif failures:
            cases = without_holdouts(history.cases(report))
        report.cases = [each for each in cases if not failures or not each.is_clear]
    lists_cases = failures or search is not None
    if as_json:
        output.write_json(report.to_dict(with_cases=lists_cases))
    else:
        output.show(terminal.summary(report, report.cases if lists_cases else None))


def _show_case(history: History, report: RunResult, others: list[str] | None, case: str, *, as_json: bool) -> None:
    """Beside `others`, or else beside the candidates that were run with it."""
    from msgspec import to_builtins

    from tallystick.evals.reports import whole_case
    from tallystick.evals.storage.whole_cases import RunCases

    reports = [report]
    for name in others or history.runs_beside(report.run):
        try:
            reports.append(history.report(name))
        except InputError:
            if others:
                raise  # A run that nobody named may have been erased.
    found = []
    for each in reports:
        if whole := RunCases(history.ledger, each).with_id(case):
            found.append(whole)
        elif others or each is report:
            raise InputError(
                f"Run {each.run} has no case {case!r}, or it is a holdout's. `runs export` lists the others' ids."
            )
    output.answer(as_json, to_builtins(found[0]) | {"beside": found[1:]}, whole_case.render(found))


@app.command()
def diff(
    before: RunArgument, after: RunArgument = "latest", as_json: JsonOption = False, ledger: LedgerOption = None
) -> None:
    """Show what was edited between two runs, and which cases were won and lost."""
    from tallystick.evals.reports import edits, terminal
    from tallystick.evals.reports.comparison import compare_openly

    with output.open_history(ledger) as history:
        found = compare_openly(history.report(before), history.report(after), history.cases)
        found.edits = edits.edits_between(history, found.before, found.after)
        found.files = edits.changed_files(history, found.before, found.after)
    output.answer(as_json, found, terminal.comparison(found))


@app.command()
def export(
    context: typer.Context,
    run: RunArgument = "latest",
    form: Annotated[Format | None, typer.Option("--format", help="By default, from the file's name, or csv.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of standard output.")] = None,
    language: LanguageOption = "en",
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    ledger: LedgerOption = None,
) -> None:
    """Write a run with all its trials. The jsonl form can serve as a recorded baseline."""
    from tallystick.evals.storage.catalogue import withholding_note

    output.require_leave_to_export()
    if as_json and form is not Format.JSON:
        output.refuse_options(context, "with --json", "--format")
    form = Format.JSON if as_json else form or _BY_SUFFIX.get(out.suffix.lower() if out else "", Format.CSV)
    if form is not Format.HTML:
        output.refuse_options(context, f"on a {form} report", "--language")
    with output.open_history(ledger) as history:
        report = history.report(run)
        if out:
            output.check_destination(out, form)
        exports.export(report, history.cases(report), form, language, out, history.ledger.store.address)
    if note := withholding_note(report.datasets):
        print(note, file=output.stderr())
