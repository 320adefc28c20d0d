"""`tallystick contamination`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import JsonOption, LedgerOption
from tallystick.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tallystick.evals.gate.contamination.gap import GapResult


def contamination(
    public: Annotated[str, typer.Argument(help="Scores on cases that may have been seen: RUN or FILE, and :SLICE.")],
    fresh: Annotated[str, typer.Argument(help="The same model's scores on cases that it cannot have seen.")],
    references: Annotated[
        list[str] | None,
        typer.Option("--reference", metavar="SOURCE", help="Other models' scores on both sets, or PUBLIC,FRESH."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The candidate, in a file of several.")] = None,
    chance: Annotated[float, typer.Option(metavar="SHARE", help="What guessing scores; 0.25 of four choices.")] = 0.0,
    fresh_chance: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The same on the fresh cases, where it differs.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1000, max=1_000_000, metavar="N", help="Of the bootstrap.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="Of the bootstrap.")] = 0,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The files', where it is not clear.")] = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Bound how much better a model does on public cases than on fresh ones. Exits 0 whatever the gap."""
    from tallystick.evals.gate.contamination.gap import measure
    from tallystick.evals.gate.contamination.sources import Sources

    chances = chance, chance if fresh_chance is None else fresh_chance
    if not all(0 <= each < 1 for each in chances):
        raise InputError("a chance score is at least 0 and below 1. For four choices, write 0.25.")
    with output.open_history(ledger) as history:
        sources = Sources(history, encoding)
        sides = sources.candidate(public, fresh, model)
        others = sources.references(references or ())
    gap = measure(*sides, others, chances, rounds=rounds, seed=seed)
    gap.notes += sources.notes
    output.answer(as_json, gap, _view(gap))


def _view(gap: GapResult) -> Iterator[RenderableType]:
    from rich.text import Text

    from tallystick.documents.layout import section, table_of
    from tallystick.documents.printing import one_line
    from tallystick.evals.gate.contamination.gap import points
    from tallystick.evals.reports.wording import rate

    is_corrected = gap.corrected_for_hardness
    yield Text(f"Gap: {points(gap.delta)}, {gap.basis}.", "bold")
    p_value = "p < 0.001" if gap.p_value < 0.001 else f"p = {gap.p_value:.3f}"
    yield Text(f"At least {points(gap.lower)} and at most {points(gap.upper)}, each with 95% confidence; {p_value}.")
    rows = [
        [name, f"{side.cases:,}", rate(side.score)] for name, side in (("Public", gap.public), ("Fresh", gap.fresh))
    ]
    yield section(table_of(["", "Cases", "Score"], rows))
    yield Text()
    if gap.lower <= 0:
        yield Text("No advantage on the public cases is shown. One up to the upper bound is not ruled out.")
    elif is_corrected:
        yield Text("The public score is higher than the fresh score predicts. The test cannot say why.")
    else:
        yield Text("The public score is higher. The fresh cases may just be harder: --reference corrects for that.")
    yield from (Text(one_line(note), "yellow") for note in gap.notes)
    if is_corrected:
        yield Text(f"ConStat · {gap.rounds:,} rounds · seed {gap.seed}", "dim")
