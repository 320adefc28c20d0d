"""`tallystick cases`."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tallystick.cli import output
from tallystick.cli.output import JsonOption
from tallystick.errors import InputError
from tallystick.system.filenames import relative_name

if TYPE_CHECKING:
    from tallystick.evals.conversations.sampling import CaseSample

app = typer.Typer(help="Make cases from real conversations.", no_args_is_help=True)


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs, or folders of .jsonl logs.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new .jsonl file for the cases.")],
    suite: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a suite that runs them.")] = None,
    size: Annotated[int, typer.Option("--sample", min=1, metavar="N", help="The most cases to take.")] = 500,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the sample.")] = 0,
    turn: Annotated[Literal["last", "first", "any"], typer.Option(help="Which reply a case asks for.")] = "last",
    keep: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="A log's field to make a column.")] = None,
    mask: Annotated[bool, typer.Option(help="Mask secrets, addresses, phone numbers and card numbers.")] = True,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The files', where it is not clear.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a sample of distinct cases from message logs, batches, Claude Code transcripts or OpenTelemetry spans."""
    from datetime import date

    from tallystick.evals.conversations.logs import LogReader
    from tallystick.evals.conversations.sampling import CaseSampler
    from tallystick.evals.conversations.suite import suite_for
    from tallystick.evals.datasets.tables import as_text

    _check_destinations(out, suite)
    today = date.today()
    reader = LogReader(keep or (), encoding)
    sampler = CaseSampler(size, seed, turn, today, _secrets_in if mask else None, keep or ())
    sample = sampler.sample(reader.read(_logs_in(files)))
    sample.read += reader.skipped.total()
    sample.skipped += reader.skipped
    if not sample.rows:
        raise InputError(f"No conversation can be a case, so nothing was written. {' '.join(_left_out(sample))}")
    with output.new_file(out) as cases:
        cases.writelines(as_text(row).encode() + b"\n" for row in sample.rows)
        if suite:
            provenance = f"{len(sample.rows):,} of {sample.read:,} logged conversations, sampled with seed {seed}"
            with output.new_file(suite) as file:
                file.write(suite_for(sample, relative_name(out, suite.parent), provenance, today).encode())
    counts = {"read": sample.read, "cases": len(sample.rows), "skipped": sample.skipped, "masked": sample.masked}
    output.answer(as_json, {"out": str(out), **counts}, _account(sample, out, suite, is_masked=mask))


def _check_destinations(out: Path, suite: Path | None) -> None:
    if out.suffix.lower() != ".jsonl":
        raise InputError("cases are written as JSON Lines. End the name with .jsonl.", str(out))
    for path in (out, suite):
        if path and path.exists():
            raise InputError("the file exists, and would be replaced. Choose another name.", str(path))


def _matching(path: Path) -> list[Path]:
    """Windows' shells leave a pattern such as logs/*.jsonl to the program."""
    if path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path)))) or [path]  # noqa: PTH207 - the pattern may be absolute


def _logs_in(paths: list[Path]) -> Iterator[Path]:
    for path in chain.from_iterable(map(_matching, paths)):
        if not path.is_dir():
            yield path
        elif found := sorted(path.rglob("*.jsonl")):
            yield from found
        else:
            raise InputError("there is no .jsonl file in this folder. Name the logs themselves.", str(path))


def _secrets_in(data: Any) -> set[str]:
    """The guard's own idea of a credential, so that there is only one."""
    from tallystick.guard.tools.credentials import Masker

    masker = Masker(is_request=False)
    masker.data(data)
    return masker.found


def _left_out(sample: CaseSample) -> list[str]:
    return [f"Left out as they {reason}: {count:,}." for reason, count in sample.skipped.most_common()]


def _account(sample: CaseSample, out: Path, suite: Path | None, *, is_masked: bool) -> Iterator[str]:
    yield f"Wrote {out}. Conversations read: {sample.read:,}. Cases: {len(sample.rows):,}."
    yield from _left_out(sample)
    if is_masked:
        counts = ", ".join(f"{kind.lower()} {count:,}" for kind, count in sample.masked.most_common())
        yield f"Masked: {counts or 'nothing was found'}. Names are not masked, so read the cases before you share them."
    if suite:
        yield f"Next: tallystick run {suite}"
    else:
        yield 'A candidate is asked them with `messages: "{{ messages }}"`.'
