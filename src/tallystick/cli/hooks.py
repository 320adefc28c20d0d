"""`tallystick hook` and `tallystick install`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tallystick.cli import doctor, output
from tallystick.cli.output import JsonOption
from tallystick.errors import InputError

app = typer.Typer(help="Put the guard into a host's settings.", no_args_is_help=True)

ServerOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Leave each decision to that server, with $TALLYSTICK_TOKEN.")
]


def hook(
    context: typer.Context,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Default: the project's tallystick.yaml.")] = None,
    deadline: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Then it denies. Default: 20.")
    ] = None,
    server: ServerOption = None,
    project: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="With --server: where the rules' paths start from.")
    ] = None,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Do nothing if other settings of the session have the same hook.")
    ] = False,
    needs_policy: Annotated[
        bool, typer.Option("--needs-policy", help="Deny every call if the project has no tallystick.yaml.")
    ] = False,
) -> None:
    """Answer one Claude Code hook event from standard input. Any failure denies the call."""
    from tallystick.integrations.claude_code.resident import client

    if config and server:
        raise InputError("With --server, the policy is the server's. Leave out --config.")
    if not server:
        output.refuse_options(context, "without --server", "--project")
    given = {"--config": config, "--server": server, "--project": project}
    flags = {"--fallback": fallback, "--needs-policy": needs_policy}
    options = {name: value for name, value in given.items() if value is not None}
    options |= {name: "" for name, is_set in flags.items() if is_set}
    client.main(options, client.DEADLINE_SECONDS if deadline is None else deadline)


@app.command("claude-code")
def claude_code(
    local: Annotated[bool, typer.Option("--local", help="Leave the shared .claude/settings.json alone.")] = False,
    user: Annotated[bool, typer.Option("--user", help="Use your own settings, for every project.")] = False,
    portable: Annotated[
        bool, typer.Option("--portable", help="Name no path of this machine, so that the hooks can be committed.")
    ] = False,
    managed: Annotated[
        bool, typer.Option("--managed", help="Only print the hooks, for an organisation's managed settings.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take the hooks out again.")] = False,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Guard Claude Code in this folder, its subfolders and its worktrees. Adds a starter policy if there is none."""
    from importlib.resources import files

    from tallystick.config import FILE_NAME, load_project
    from tallystick.guard.policy.policy import Policy
    from tallystick.integrations.claude_code.forwarding import private_url
    from tallystick.integrations.claude_code.placement import policy_for
    from tallystick.integrations.claude_code.setup import diagnosis
    from tallystick.integrations.claude_code.setup.entries import HookEntry
    from tallystick.integrations.claude_code.setup.install import Installation, managed_settings

    if local and user:
        raise InputError("--local and --user name different files. Give one of them.")
    if managed:
        if local or user or remove:
            raise InputError("--managed prints settings and changes no file. Leave out --local, --user and --remove.")
        output.write_json(managed_settings(server and private_url(server)))
        return
    here = Path.cwd()
    installation = Installation(here, "user" if user else "local" if local else "project")
    config, settings = policy_for(here), str(installation.files[0])
    if remove:
        changed = installation.remove(config.parent if config else here)
        if as_json:
            output.write_json({"settings": settings, "removed": bool(changed)})
        elif changed:
            print("Removed the hooks from:", *changed, sep="\n  ")
        else:
            print(f"{settings} has no hooks of the guard's.")
            if config and config.parent != here and not user:
                print(f"To take out the project's, run this in {config.parent}.")
        return
    if server is not None:
        server = private_url(server)
        entry = HookEntry(server=server, project=None if user else here)
        facts = {"server": server}
        said = f"They ask {server}, with the token in $TALLYSTICK_TOKEN."
    else:
        if config is None:
            output.write_bytes((files(__package__) / "starter" / FILE_NAME).read_bytes(), config := here / FILE_NAME)
        Policy(load_project(config))  # A broken policy is refused before the hooks are written.
        entry = HookEntry(config)
        facts = {"policy": str(config)}
        said = f"The policy is {config}. `tallystick doctor` proves that they run."
    portable = portable or installation.is_portable()
    if portable and server is None and user:
        said = "Each session has its nearest policy."
    if portable:
        said += " They need `tallystick` on the PATH, and deny every call without it."
    elif not (local or user):
        said += " They name paths on this machine. For hooks that can be committed, add --portable."
    installation.add(entry, portable=portable)
    if not as_json:
        print("Added the hooks to:", *installation.files, sep="\n  ")
        print(said, end="\n\n", flush=True)
    doctor.report(
        list(diagnosis.examine_hooks(here, run=portable or server is not None)), as_json, settings=settings, **facts
    )
