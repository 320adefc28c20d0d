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
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Default: the project's tallystick.yaml.")] = None,
    deadline: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Then it denies. Default: 20.")
    ] = None,
    server: ServerOption = None,
) -> None:
    """Answer one Claude Code hook event from standard input. Any failure denies the call."""
    from tallystick.claude.hooks import command

    if config and server:
        raise InputError("With --server, the policy is the server's. Leave out --config.")
    command.main(config, command.DEADLINE_SECONDS if deadline is None else deadline, server)


@app.command("claude-code")
def claude_code(
    local: Annotated[
        bool, typer.Option("--local", help="Use .claude/settings.local.json, which is yours alone.")
    ] = False,
    user: Annotated[bool, typer.Option("--user", help="Use your own settings, for every project.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take the hooks out again.")] = False,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the guard's hooks to .claude/settings.json here, and a starter policy if there is none."""
    from importlib.resources import files

    from tallystick.claude.hooks import diagnosis, install
    from tallystick.claude.hooks.host import config_folder, settings_files
    from tallystick.config import FILE_NAME, find_project
    from tallystick.guard.policy import Policy

    if local and user:
        raise InputError("--local and --user name different files. Give one of them.")
    here = Path.cwd()
    file = settings_files(here, config_folder())["user" if user else "local" if local else "project"]
    if remove:
        removed = install.remove(file)
        said = f"Removed the hooks from {file}." if removed else f"{file} has no hooks of the guard's."
        output.write_json({"settings": str(file), "removed": removed}) if as_json else print(said)
        return
    install.read(file)  # Broken settings are refused before anything is written.
    if server is not None:
        from tallystick.claude.hooks.forwarding import private_url

        install.install(file, server := private_url(server))
        if not as_json:
            print(f"Added the hooks to {file}. They ask {server}, with the token in $TALLYSTICK_TOKEN.\n", flush=True)
        doctor.report(list(diagnosis.examine_hooks(here)), as_json, settings=str(file), server=server)
        return
    if (config := Policy(find_project(here)).project.file) is None:
        output.write_bytes((files(__package__) / "starter" / FILE_NAME).read_bytes(), config := here / FILE_NAME)
    install.install(file, config)
    if not as_json:
        print(f"Added the hooks to {file}. They name paths on this machine.")
        print(f"The policy is {config}. `tallystick doctor` proves that they run.\n", flush=True)
    doctor.report(list(diagnosis.examine_hooks(here, run=False)), as_json, settings=str(file), policy=str(config))
