"""`tallystick doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import Exit, JsonOption

if TYPE_CHECKING:
    from tallystick.integrations.claude_code.setup.diagnosis import Diagnosis


def doctor(
    claude: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="The Claude Code to check; default: claude.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the settings and the ledger, and prove that the installed hook runs and denies. Exits 1 on a fault."""
    from tallystick.cli.actions import with_tools
    from tallystick.cli.sign_in_checkup import examine_sign_ins
    from tallystick.integrations.claude_code.setup.checkup import examine

    findings = examine(Path.cwd(), claude, lambda: with_tools(None, None).registry.tools, examine_sign_ins)
    report(list(findings), as_json)


def report(findings: list[Diagnosis], as_json: bool, **facts: str) -> None:
    from rich.text import Text

    from tallystick.documents.printing import one_line

    failed = any(each.status == "failed" for each in findings)
    styles = {"ok": "green", "failed": "bold red", "unknown": "yellow"}
    lines = (
        Text.assemble((f"{each.status:8}", styles[each.status]), f"{each.check:9}{one_line(each.detail, 2000)}")
        for each in findings
    )
    output.answer(as_json, {"ok": not failed, **facts, "checks": [each._asdict() for each in findings]}, lines)
    raise typer.Exit(Exit.BLOCK if failed else Exit.PASS)
