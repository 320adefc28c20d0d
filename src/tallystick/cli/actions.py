"""`tallystick actions`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tallystick.cli import output
from tallystick.cli.output import ByOption, Exit, JsonOption, LedgerOption, NoteOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.config import Project
    from tallystick.guard.actions.action import Action
    from tallystick.guard.actions.records import Record
    from tallystick.guard.guard import BaseGuard

app = typer.Typer(help="See guarded actions, and decide on them.", no_args_is_help=True)

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="An action's id, or the start of one.")]
OptionalIdArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="An action's id, or the start of one.")]
OverrideOption = Annotated[bool, typer.Option("--override", help="Do it against the evidence. Needs --note.")]
TenantOption = Annotated[str | None, typer.Option(metavar="NAME", help="See only this tenant's actions.")]
AppOption = Annotated[
    str | None, typer.Option("--app", metavar="FILE.py:NAME", help="The guard with your tools, in place of `app`.")
]

LISTED = 50


def open_guard(ledger: str | None) -> BaseGuard:
    """With no tools declared. It never starts a ledger, so that a wrong folder is not mistaken for an empty queue."""
    from tallystick.integrations.guard import Guard

    output.open_ledger(ledger).close()
    return Guard(ledger=ledger)


def _session_guard(action: str | None, scope: str | None, ledger: str | None) -> BaseGuard | None:
    """For Claude Code's actions, where the project's own guard cannot reach them.

    That is when a server decided on them, in a linked worktree, or when one has removed or broken tallystick.yaml.
    """
    from tallystick.config import find_project
    from tallystick.config.project import as_last_used
    from tallystick.integrations.claude_code.placement import policy_for
    from tallystick.integrations.claude_code.undo.journal import find_journal
    from tallystick.integrations.guard import Guard

    if ledger:
        return None
    others = [(find_journal(Path()), policy_for(Path()) is None), _main_trees_project()]
    for other, is_the_only_one in others:
        if other is None:
            continue
        guard = Guard(other)
        is_listing = action is None and scope is None and is_the_only_one
        if is_listing or ((action or scope) and any(guard.registry.actions.records(action or "", None, scope=scope))):
            return guard
        guard.close()
    try:
        if not find_project(Path()).is_empty:
            return None
    except InputError:
        pass
    if (file := policy_for(Path())) and (project := as_last_used(file)):
        print(f"{file} cannot be used, so this goes by the settings that the guard last used.", file=output.stderr())
        return Guard(project)
    return None


def _main_trees_project() -> tuple[Project | None, bool]:
    """The one whose ledger the hooks use, from a linked worktree. Also says whether the worktree has no ledger."""
    from tallystick.config import find_project
    from tallystick.guard.commands.repository import in_main_tree
    from tallystick.ledger import exists

    here = Path.cwd().resolve()
    if (main_folder := Path(in_main_tree(str(here)))) != here:
        with suppress(InputError):
            own = find_project(here).ledger_path
            main = find_project(main_folder)
            if main.ledger_path != own and exists(main.ledger_path):
                return main, not exists(own)
    return None, False


def with_tools(target: str | None, ledger: str | None) -> BaseGuard:
    """The user's own guard, which `target` or else `app:` names. With neither, one that has no tools."""
    from tallystick.config import find_project
    from tallystick.documents.settings import Place
    from tallystick.evals.candidates.code.sources import Code
    from tallystick.guard.guard import BaseGuard

    project = find_project(Path())
    if not (target or project.config.app):
        return open_guard(ledger)
    output.reserve_stdout()
    folder, place = (Path(), Place("--app")) if target else (project.folder, project.place["app"])
    guard, _ = Code(folder).named(target or str(project.config.app), place, "guard")
    if not isinstance(guard, BaseGuard):
        raise place.error("this is not a Guard. Name the variable that holds yours.")
    used, given = guard.registry.ledger.store.address, ledger and project.ledger_at(ledger)
    if given and used != (given.resolve() if isinstance(given, Path) else given):
        raise place.error(f"that guard uses {used}, not {given}. Leave out --ledger.")
    return guard


def _servers_of(guard: BaseGuard, records: list[Record]) -> AbstractContextManager[None]:
    """Connects to the MCP servers that ran these writes, for their readbacks and undos."""
    if not (servers := {each.server for each in records if each.server and each.effect == "write"}):
        return nullcontext()
    from tallystick.proxy.tools.recovery import upstream_tools

    return upstream_tools(guard.registry, servers)


def _summaries(guard: BaseGuard, actions: list[Action]) -> list[dict[str, Any]]:
    from tallystick.guard.actions import timeline

    return [timeline.summary(guard.registry, guard.registry.actions.find(action.id, None)) for action in actions]


def _with_arguments(guard: BaseGuard, actions: list[Action]) -> list[dict[str, Any]]:
    from tallystick.guard.actions import timeline

    registry = guard.registry
    records = (registry.actions.find(action.id, None) for action in actions)
    return [timeline.summary(registry, each) | {"args": timeline.whole(registry, each)["args"]} for each in records]


def _act(verb: Callable[[BaseGuard], Action], tenant: str | None, as_json: bool, ledger: str | None) -> None:
    """Does something to one action, and shows how it then stands."""
    with open_guard(ledger) as guard, guard.context(tenant=tenant):
        _show(guard, verb(guard), as_json)


def _show(guard: BaseGuard, action: Action, as_json: bool) -> None:
    from tallystick.cli import action_views, change_views
    from tallystick.console.actions.queues import undos_of
    from tallystick.console.actions.standing import waits
    from tallystick.guard.actions import timeline
    from tallystick.guard.policy import groups
    from tallystick.guard.snapshots.views import changes_of

    record = groups.for_showing(guard.registry.actions.find(action.id, None), guard.registry.policy)
    whole = timeline.whole(guard.registry, record)
    changes = changes_of(guard.registry, record)
    undos = [timeline.summary(guard.registry, each) for each in undos_of(guard.registry, record)]
    view = chain(action_views.one(whole, waits(record), undos), change_views.listed(record.id, changes))
    output.answer(as_json, whole | {"changes": changes, "undos": undos}, view)


@app.command("list")
def list_actions(
    attention: Annotated[bool, typer.Option("--attention", help="Only those waiting, unknown or disputed.")] = False,
    state: Annotated[str | None, typer.Option(metavar="STATE")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    tenant: TenantOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"Default: {LISTED}, or all with --json.")
    ] = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """List actions, newest first."""
    from tallystick.cli import action_views
    from tallystick.guard.actions import timeline
    from tallystick.guard.context import named
    from tallystick.ledger import exists

    # An unset shell variable must not read as an empty queue.
    named(tenant=tenant, state=state, tool=tool, scope=scope)
    for_session = _session_guard(None, scope, ledger)
    if not (ledger or for_session or exists(path := output.ledger_path(None))):
        output.answer(as_json, [], [f"No actions: there is no ledger at {path} yet."])
        return
    with for_session or open_guard(ledger) as guard:
        found = guard.registry.actions.select(tenant, state, tool, scope, attention)
        most = limit or (None if as_json else LISTED)
        rows = [timeline.summary(guard.registry, each) for each in islice(found, most)]
        if gap := guard.registry.ledger.gap():
            print(gap.notice, file=output.stderr())
    output.answer(as_json, rows, action_views.table(rows, cut=len(rows) == most))


@app.command()
def show(
    action: IdArgument, tenant: TenantOption = None, as_json: JsonOption = False, ledger: LedgerOption = None
) -> None:
    """Show an action's preview, arguments and timeline, and the files that it changed."""
    with _session_guard(action, None, ledger) or open_guard(ledger) as guard, guard.context(tenant=tenant):
        _show(guard, guard.action(action), as_json)


@app.command()
def approve(
    action: IdArgument,
    by: ByOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Approve an action as it was previewed. This runs nothing: `resume` does."""
    _act(lambda guard: guard.approve(action, by=by), tenant, as_json, ledger)


@app.command()
def resume(
    action: OptionalIdArgument = None,
    approved: Annotated[bool, typer.Option("--approved", help="All those of `run_when_approved` tools.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="With --approved: go on until stopped.")] = False,
    target: AppOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Run approved actions, once each. Exits 1 if one was not applied, and 3 if one waits or is in doubt."""
    from tallystick.cli import action_views, resuming

    if approved == (action is not None):
        raise InputError("Give either an action's id or --approved.")
    if watch and not approved:
        raise InputError("--watch goes with --approved, and not with an id.")
    with with_tools(target, ledger) as guard, guard.context(tenant=tenant):
        resuming.require_tools(guard, action)
        if watch:
            resuming.watch(guard, as_json=as_json)
        if action is None:
            tried = guard.resume_approved()
            rows = _summaries(guard, tried)
            output.answer(as_json, rows, action_views.table(rows))
        else:
            tried = [resuming.resume_one(guard, action)]
            _show(guard, tried[0], as_json)
        raise typer.Exit(resuming.exit_for(guard, tried))


@app.command()
def reject(
    action: IdArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    by: ByOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Reject a waiting action."""
    _act(lambda guard: guard.reject(action, by=by, reason=reason), tenant, as_json, ledger)


@app.command()
def resolve(
    action: IdArgument,
    applied: Annotated[bool, typer.Option("--applied/--not-applied", help="What you found in the outside system.")],
    note: NoteOption = "",
    override: OverrideOption = False,
    by: ByOption = None,
    target: AppOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Read back an unknown or disputed outcome, and settle it. After --not-applied, the operation may run again."""
    with with_tools(target, ledger) as guard, guard.context(tenant=tenant):
        with _servers_of(guard, [guard.registry.actions.find(action, tenant)]):
            settled = guard.resolve(action, applied=applied, by=by, note=note, override=override)
        _show(guard, settled, as_json)


@app.command()
def accept(
    action: IdArgument,
    note: NoteOption = "",
    by: ByOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Accept an action's outcome as it is."""
    _act(lambda guard: guard.accept(action, by=by, note=note), tenant, as_json, ledger)


@app.command()
def reconcile(
    target: AppOption = None, tenant: TenantOption = None, as_json: JsonOption = False, ledger: LedgerOption = None
) -> None:
    """Settle the unknown outcomes that readbacks can, and list the rest. Exits 3 while any remain."""
    from tallystick.cli import action_views

    with with_tools(target, ledger) as guard, guard.context(tenant=tenant):
        has_tools = bool(guard.registry.tools)
        with _servers_of(guard, guard.registry.actions.refresh(tenant)):
            found = guard.reconcile()
        groups = {"settled": _summaries(guard, found.settled), "unsettled": _summaries(guard, found.unsettled)}
    output.answer(as_json, groups, action_views.reconciliation(groups, has_tools=has_tools))
    raise typer.Exit(Exit.INCONCLUSIVE if found.unsettled else Exit.PASS)


@app.command()
def undo(
    context: typer.Context,
    action: OptionalIdArgument = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="Undo all of a scope's writes, last first.")] = None,
    override: Annotated[
        bool, typer.Option("--override", help="Undo one action even if its target has changed. Needs --note.")
    ] = False,
    note: NoteOption = "",
    by: ByOption = None,
    target: AppOption = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Undo an action or a scope. Exits 1 if an undo failed, and 3 if anything else remains."""
    from tallystick.cli import action_views
    from tallystick.guard.snapshots.views import is_command

    if not override:
        output.refuse_options(context, "without --override", "--by", "--note")
    # A server puts the agent's name before the session's id.
    session = scope and scope.rpartition("/")[2]
    if for_session := _session_guard(action, session, ledger):
        scope = session
    with for_session or with_tools(target, ledger) as guard, guard.context(tenant=tenant):
        records = guard.selected(action, scope)
        if not guard.registry.tools and not any(each.hosted or each.server or is_command(each) for each in records):
            raise InputError(
                "An undo needs your tools. Name their guard with `app: file.py:guard` in tallystick.yaml, or --app."
            )
        with _servers_of(guard, [] if for_session else records):
            report = guard.undo(action, scope=scope, override=override, by=by, note=note)
        left = report.session and {
            name: _with_arguments(guard, value) if name in action_views.REMAINING else value
            for name, value in vars(report.session).items()
        }
        groups = {
            name: [row | {"reason": report.reasons.get(row["id"])} for row in _summaries(guard, getattr(report, name))]
            for name in action_views.UNDO_HEADINGS
        }
    output.answer(as_json, {"complete": report.complete, **groups, "session": left}, action_views.undo(groups, left))
    raise typer.Exit(Exit.BLOCK if report.failed else Exit.PASS if report.complete else Exit.INCONCLUSIVE)


@app.command()
def harvest(
    out: Annotated[Path, typer.Argument(metavar="FILE.jsonl", help="The failure corpus. New cases are appended.")],
    columns: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="COLUMN=TEMPLATE", help="Adds a column, as in 'order={{ args.order_id }}'."),
    ] = None,
    unmarked: Annotated[
        bool, typer.Option("--unmarked", help="Also MCP and Claude Code tools that have no `sensitive` setting.")
    ] = False,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Turn mismatched, rejected and unrecovered actions into cases."""
    from tallystick.agents import failure_cases
    from tallystick.cli import action_views

    for written in columns or ():
        if not all(written.partition("=")):
            raise InputError(f"--set {written!r} names no column. Write it as COLUMN=TEMPLATE.")
    with with_tools(None, ledger) as guard:
        templates = {name.strip(): source for name, _, source in (each.partition("=") for each in columns or ())}
        found = failure_cases.add_cases(guard.registry, out, templates, tenant, unmarked=unmarked)
    output.answer(as_json, found, action_views.harvested(found, out))
