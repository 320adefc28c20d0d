"""`tallystick ledger`."""

from __future__ import annotations

import typer

from tallystick.cli import output
from tallystick.cli.output import Exit, JsonOption, LedgerOption

app = typer.Typer(help="Check the ledger.", no_args_is_help=True)


@app.command()
def verify(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """Check the hash chain and every payload, and rebuild every state from the events."""
    from tallystick.ledger import verify

    path = output.ledger_path(ledger)
    result = verify(path)
    if as_json:
        output.write_json(result)
    elif result.ok:
        print(f"OK: {result.events:,} events and {result.states:,} states in {path}\nHead: {result.head}")
    else:
        print(f"FAILED: {path} is not as it was written.", *result.problems, sep="\n  ")
    raise typer.Exit(Exit.PASS if result.ok else Exit.BLOCK)
