"""`tallystick policy`."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.actions import TenantOption, open_guard, with_tools
from tallystick.cli.output import Exit, JsonOption, LedgerOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.guard.policy.policy import Policy

app = typer.Typer(help="Try a policy without running anything.", no_args_is_help=True)

NameOption = Annotated[str | None, typer.Option(metavar="NAME")]
ExamplesOption = Annotated[int, typer.Option(metavar="N", min=0, help="How many calls to show for each rule.")]
SinceOption = Annotated[str | None, typer.Option(metavar="DURATION", help="Only calls this recent, such as 7d.")]
_HOSTED_HELP = "The call comes through Claude Code's hooks; by default, if the tool is one of its own."
_TRANSCRIPTS_HELP = "Replay the calls in Claude Code's transcripts, in place of the ledger's."
_FOLDER_HELP = "With --transcripts, where they are; by default, all that Claude Code has kept for you."
_POLICY_HELP = "The settings file with the policy; by default, the project's."
_OF_ONE_CALL = (
    *("--args", "--read", "--untrusted", "--hosted", "--cwd"),
    *("--server", "--principal", "--tenant", "--scope", "--resource"),
)


def _policy(file: Path | None) -> Policy:
    from tallystick.config import find_project, load_project
    from tallystick.guard.policy.policy import Policy

    return Policy(load_project(file) if file else find_project(Path()))


def _replay_transcripts(policy: Policy, folder: Path | None, since: float, examples: int, *, as_json: bool) -> None:
    from tallystick.cli import policy_views
    from tallystick.documents.transcripts import transcripts_in
    from tallystick.integrations.claude_code.setup.past_sessions import replay_sessions
    from tallystick.integrations.claude_code.setup.settings import config_folder

    found = replay_sessions(policy, transcripts_in(folder or config_folder() / "projects"), since, examples)
    output.answer(as_json, found, policy_views.replayed(found))
    _require_some(found.calls)


def _start(since: str | None) -> float:
    from tallystick.documents.settings import Place, seconds

    return time.time() - seconds(since, Place("--since")) if since else -math.inf


def _is_file_of_calls(what: str) -> bool:
    """A file that was taken for a tool's name would pass with none of its calls tried."""
    path = Path(what)
    return path.suffix.lower() in (".yaml", ".yml", ".json", ".jsonl") or (bool(path.suffix) and path.is_file())


def _require_some(replayed: int) -> None:
    if not replayed:
        print("No call was replayed, so this says nothing of the policy.", file=output.stderr())
        raise typer.Exit(Exit.INCONCLUSIVE)


@app.command("test")
def try_out(
    context: typer.Context,
    what: Annotated[str, typer.Argument(metavar="TOOL|CALLS.yaml", help="A tool's name, or a file that lists calls.")],
    args: Annotated[str, typer.Option(metavar="JSON", help="The tool's arguments.")] = "{}",
    read: Annotated[bool, typer.Option("--read", help="The tool is a read.")] = False,
    untrusted: Annotated[bool, typer.Option("--untrusted", help="Untrusted content is in the scope.")] = False,
    hosted: Annotated[bool | None, typer.Option("--hosted/--not-hosted", help=_HOSTED_HELP)] = None,
    cwd: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the call is made; by default, here.")] = None,
    server: NameOption = None,
    principal: NameOption = None,
    tenant: NameOption = None,
    scope: NameOption = None,
    resource: NameOption = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help=_POLICY_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what the policy decides. Exits 1 if a call in the file does not get what it expects."""
    import msgspec

    from tallystick.config import find_project
    from tallystick.documents import settings
    from tallystick.documents.layout import table_of
    from tallystick.documents.nesting import decode_json
    from tallystick.guard.policy.replay import TrialCall, try_calls

    if _is_file_of_calls(what):
        output.refuse_options(context, "on a file, where each call has its own settings", *_OF_ONE_CALL)
        calls, place = settings.load(Path(what), list[TrialCall])
        if not calls:
            raise place.error("there are no calls. List some, such as `- {tool: refund, expect: ask}`.")
    else:
        try:
            arguments = msgspec.convert(decode_json(args), dict)
        except ValueError as error:
            raise InputError(f"--args is not a JSON object ({error}). Write it like '{{\"cents\": 500}}'.") from None
        named = {"principal": principal, "tenant": tenant, "scope": scope, "resource": resource, "server": server}
        given = {"tool": what, "args": arguments, "hosted": hosted, "cwd": cwd, "effect": "read" if read else None}
        given["trust"] = "untrusted" if untrusted else "trusted"
        calls = [msgspec.convert(given | {key: value for key, value in named.items() if value}, TrialCall)]
    tools = with_tools(None, None).registry.tools if find_project(Path()).config.app else {}
    if not server and (declared := tools.get(what)) and declared.effect != "read":
        output.refuse_options(context, f"on {what}, which your guard declares as a write", "--read")
    found = list(try_calls(_policy(policy), calls, tools))
    surprises = [each.expected not in (None, each.decision) for each in found]
    rows = []
    for each, is_surprise in zip(found, surprises, strict=True):
        decision = f"{each.decision}, expected {each.expected}" if is_surprise else each.decision
        rows.append([decision, each.tool, each.rule, each.reason])
        rows += [[f"(would {would})", each.tool, rule, "It only observes"] for rule, would in each.observed.items()]
    output.answer(as_json, found, [table_of(["Decision", "Tool", "Rule", "Why"], rows, left=4)])
    raise typer.Exit(Exit.BLOCK if any(surprises) else Exit.PASS)


@app.command()
def observed(
    since: SinceOption = None,
    examples: ExamplesOption = 5,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Show what the rules that only observe would have done."""
    from tallystick.cli import policy_views
    from tallystick.guard.policy import tallies

    with open_guard(ledger) as guard:
        summary = tallies.observed(guard.registry, tenant, _start(since), examples)
    output.answer(as_json, summary, policy_views.observed(summary))


@app.command()
def replay(
    context: typer.Context,
    policy: Annotated[Path | None, typer.Argument(metavar="[FILE]", help=_POLICY_HELP)] = None,
    folder: Annotated[Path | None, typer.Argument(metavar="[FOLDER]", help=_FOLDER_HELP)] = None,
    transcripts: Annotated[bool, typer.Option("--transcripts", help=_TRANSCRIPTS_HELP)] = False,
    since: SinceOption = None,
    examples: ExamplesOption = 5,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Show which recorded decisions a policy would have changed, or what it would have held in past sessions.

    Exits 3 if no call could be replayed, unless the ledger has none.
    """
    from tallystick.cli import policy_views
    from tallystick.guard.policy import replay as trial

    if transcripts:
        output.refuse_options(context, "with --transcripts, which reads no ledger", "--tenant", "--ledger")
        if policy and not folder and policy.suffix not in (".yaml", ".yml"):
            folder = policy
            policy = None
        _replay_transcripts(_policy(policy), folder, _start(since), examples, as_json=as_json)
        return
    if folder:
        raise InputError("A folder goes with --transcripts. Add that, or leave it out.")
    output.refuse_options(context, "without --transcripts", "--since", "--examples")
    with open_guard(ledger) as guard:
        found = trial.replay(guard.registry, _policy(policy), tenant)
    output.answer(as_json, found, policy_views.changed(found))
    if found.skipped or tenant is not None:  # Otherwise every recorded decision was replayed, even if there are none.
        _require_some(found.replayed)
