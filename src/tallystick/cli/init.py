"""`tallystick init` and `tallystick schema`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import JsonOption
from tallystick.errors import InputError

_STARTER = ("tallystick.yaml", "suite.yaml", "cases.csv", "starter_agent.py")
_SCHEMA = "suite.schema.json"


def init(as_json: JsonOption = False) -> None:
    """Write tallystick.yaml and a starter suite here. It runs with no API key."""
    from importlib.resources import files

    from tallystick.evals.suite.schema import suite_schema

    contents = {name: (files(__package__) / "starter" / name).read_bytes() for name in _STARTER}
    contents[_SCHEMA] = output.json_bytes(suite_schema())
    if Path("tallystick.yaml").exists():
        del contents["tallystick.yaml"]
    if taken := [name for name in contents if Path(name).exists()]:
        raise InputError(f"Nothing was written, as {', '.join(taken)} would be replaced. Start in another folder.")
    for name, data in contents.items():
        output.write_bytes(data, Path(name))
    done = f"Wrote {', '.join(contents)}.\nNext: tallystick run suite.yaml"
    output.answer(as_json, {"written": list(contents)}, done)


def schema(
    suite: Annotated[Path | None, typer.Argument(help="A suite whose own `plugins` are to be included.")] = None,
) -> None:
    """Print the JSON Schema of a suite, for editors."""
    from tallystick.evals.suite.schema import suite_schema

    output.write_json(suite_schema(suite))
