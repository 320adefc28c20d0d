"""Runs a command of the CLI in this process, which saves starting Python."""

import io
from unittest.mock import patch

from typer.testing import CliRunner

from tallystick.cli import build_app, output


def run(*arguments):
    """What it printed. It must succeed."""
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with patch.object(output, "_stdout", lambda: printed), patch.object(output, "reserve_stdout"):
        done = CliRunner().invoke(build_app(arguments[0]), [str(each) for each in arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return printed.buffer.getvalue().decode()
