"""`tallystick release`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import ByOption, Exit, JsonOption, LedgerOption, NoteOption
from tallystick.cli.runs import RunArgument

if TYPE_CHECKING:
    from tallystick.release.signing import ReleaseService

app = typer.Typer(help="Sign what was tested, and verify what is about to ship.", no_args_is_help=True)

ReleaseArgument = Annotated[str, typer.Argument(help="A release's id, its evidence file, or `last`.")]
SuiteOption = Annotated[str | None, typer.Option(metavar="NAME", help="Whose `last`, if several suites have releases.")]


@contextmanager
def _service(ledger: str | None, by: str | None) -> Iterator[ReleaseService]:
    from tallystick.config import find_project
    from tallystick.evals.storage.history import History
    from tallystick.release.signing import ReleaseService

    project = find_project(Path())
    with History(project.ledger_at(ledger), create=False) as history:
        yield ReleaseService(project, history, output.who(by))


def _refuse_suite(context: typer.Context, release: str) -> None:
    from tallystick.release.releases import LAST

    if release != LAST:
        output.refuse_options(context, "except on `last`", "--suite")


def _seconds(duration: str) -> float:
    from tallystick.documents.settings import Place, seconds

    lasts = seconds(duration, place := Place("--expires"))
    if not (lasts and duration.strip()[-1].isalpha()):  # A bare 90 would be seconds.
        raise place.error(f"{duration!r} would expire at once, or has no unit. Give a time such as 90d.")
    return lasts


@app.command()
def sign(
    run: RunArgument,
    key: Annotated[Path, typer.Option(metavar="PRIVATE.pem", help="An Ed25519 private key.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the evidence.")],
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90d. Default: never.")] = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Sign a run that passed, pooled with its candidate's other attempts. Exits 1 or 3 if it cannot be."""
    from tallystick.cli import release_views
    from tallystick.release.signing import NotReleasable

    with _service(ledger, by) as service:
        try:
            entry, release = service.sign(run, key, out, None if expires is None else _seconds(expires))
        except NotReleasable as refusal:
            output.fail(refusal.code, str(refusal), Exit[refusal.verdict])
    result = {"file": str(out), **release_views.facts(entry.release, release)}
    output.answer(as_json, result, release_views.release(f"Signed {out}", entry.release, release))


@app.command()
def verify(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="The evidence, or `last` for the newest release that was not rolled back.")
    ],
    key: Annotated[Path, typer.Option(metavar="PUBLIC.pem", help="The key that you trust.")],
    suite: SuiteOption = None,
    without_history: Annotated[
        bool, typer.Option("--without-history", help="Pass even where a rollback would not be seen.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the signature, the verdict, and the prompts and code here. Exits 1 on a difference."""
    from tallystick.cli import release_views
    from tallystick.config import find_project
    from tallystick.evals.storage.history import History
    from tallystick.release.releases import LAST
    from tallystick.release.verifying import verify_last, verify_release

    project = find_project(Path())
    with History(project.ledger_path, create=False) as history:
        ledger = history.ledger if history.exists else None
        if str(file) == LAST:
            output.refuse_options(context, "on `last`, which only the history can name", "--without-history")
            found = verify_last(suite, key, project, ledger)
        else:
            found = verify_release(file, key, project, ledger, with_history=not without_history)
    if suite is not None and found.evidence and found.evidence.suite != suite:
        found.problems.append(f"it is a release of {found.evidence.suite}, and not of {suite!r}")
    facts = release_views.facts(found.release, found.evidence) if found.evidence else {}
    result = {"ok": found.ok, "problems": found.problems, "notes": found.notes, **facts}
    output.answer(as_json, result, release_views.verification(found))
    raise typer.Exit(Exit.PASS if found.ok else Exit.BLOCK)


@app.command()
def waive(
    run: RunArgument,
    rule: Annotated[str, typer.Option(metavar="SLICE.RULE", help="Such as japanese.pass_rate.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="The authority who takes this on.")],
    reason: NoteOption,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="Such as 14d.")],
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Waive one rule for one candidate, for a time. Its release is always shown as waived."""
    with _service(ledger, by) as service:
        entry = service.waive(run, rule, reason, _seconds(expires))
    output.answer(as_json, entry, f"Waived {rule} until {entry.expires}. A release will say WAIVED.")


@app.command()
def void(
    run: RunArgument,
    reason: NoteOption,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Leave an attempt out of its candidate's pool. The evidence still lists it, with the reason."""
    with _service(ledger, by) as service:
        entry = service.void(run, reason)
    output.answer(as_json, entry, f"Voided run {entry.run}.")


@app.command()
def rollback(
    context: typer.Context,
    release: ReleaseArgument,
    reason: NoteOption,
    suite: SuiteOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Withdraw a release, and name the one that stands."""
    from tallystick.release.releases import what_stands

    _refuse_suite(context, release)
    with _service(ledger, by) as service:
        gone, stands = service.roll_back(release, reason, suite)
    if as_json:
        output.write_json({"withdrawn": gone, "stands": stands})
    else:
        now = what_stands(service.journal, gone.suite)
        print(f"Withdrew release {gone.release[:12]}, and {now}. Commit {service.journal.path.name}.")


@app.command()
def recheck(
    suite: SuiteOption = None,
    key: Annotated[Path | None, typer.Option(metavar="PUBLIC.pem", help="Also check the evidence's signature.")] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", help="Calls at once.")] = 16,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="A cap on what it spends.")] = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Ask the release that stands again, and suspend it if it is worse. Exits 1 if suspended, 3 after an outage."""
    from tallystick import api
    from tallystick.cli import release_views

    output.reserve_stdout()
    found = api.recheck(
        suite, key, output.who(by), {"concurrency": concurrency, "max_cost": max_cost, "ledger": ledger}
    )
    output.answer(as_json, found, release_views.recheck(found))
    raise typer.Exit({"HOLDS": Exit.PASS, "SUSPENDED": Exit.BLOCK}.get(found.verdict, Exit.INCONCLUSIVE))


@app.command()
def reinstate(
    context: typer.Context,
    release: ReleaseArgument,
    reason: NoteOption,
    suite: SuiteOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Lift a release's suspension."""
    _refuse_suite(context, release)
    with _service(ledger, by) as service:
        entry = service.reinstate(release, reason, suite)
    output.answer(as_json, entry, f"Reinstated release {entry.release[:12]}. Commit {service.journal.path.name}.")


@app.command("list")
def list_releases(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """List releases and waivers, newest first."""
    from tallystick.cli import release_views
    from tallystick.release.releases import listed, waivers

    with _service(ledger, None) as service:
        rows = listed(service.journal)
    output.answer(as_json, rows, release_views.releases(rows, waivers(service.journal)))
