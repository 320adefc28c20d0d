"""The `tallystick` command. A command imports what it needs when it runs, so that help and start-up stay quick."""

from __future__ import annotations

import sys
from pkgutil import resolve_name
from typing import Annotated

import typer

from tallystick.cli.output import Exit, fail
from tallystick.documents.printing import make_inert
from tallystick.errors import TallystickError
from tallystick.system import streams

COMMANDS = {
    "init": "init:init",
    "run": "run:run",
    "schema": "init:schema",
    "doctor": "doctor:doctor",
    "hook": "hooks:hook",
    "install": "hooks:app",
    "runs": "runs:app",
    "cases": "cases:app",
    "judge": "judge:app",
    "contamination": "contamination:contamination",
    "holdout": "holdout:app",
    "release": "release:app",
    "actions": "actions:app",
    "pause": "pause:pause",
    "unpause": "pause:unpause",
    "notifications": "notifications:app",
    "policy": "policy:app",
    "proxy": "proxy:proxy",
    "servers": "servers:app",
    "serve": "serve:serve",
    "users": "users:app",
    "ledger": "ledger:app",
}
"""Where in this package each command or group of commands is, in the order of `--help`."""


def build_app(first_word: str = "") -> typer.Typer:
    """Only the command that `first_word` names, or else all. Typer is slow to read every command's options."""
    app = typer.Typer(
        name="tallystick",
        help="Make Claude agents prove what they did.",
        epilog="Exit codes: 0 PASS or success, 1 BLOCK or failed verification, 2 bad usage or input, 3 INCONCLUSIVE.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        command = resolve_name(f"{__name__}.{COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tallystick {version('tallystick')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        streams.prepare(stream)
        make_inert(stream)
    try:
        app = build_app(*sys.argv[1:2])
        # Or on Windows, `--tool 'send_*'` would become the names of files, and `$HOME` in a note its value.
        app(prog_name="tallystick", windows_expand_args=False)
    except TallystickError as error:
        fail(error.code, str(error), Exit.BAD_INPUT)
    except Exception as error:  # noqa: BLE001 - Python's own exit code, 1, would read as BLOCK
        import traceback

        traceback.print_exc()
        fail("internal", f"Tallystick itself failed ({error!r}), so there is no verdict.", Exit.INCONCLUSIVE)
