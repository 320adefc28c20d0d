"""What the terminal shows of a whole command: several candidates side by side, or a dry run."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tallystick.documents.layout import COLOURS, coloured, section, table_of
from tallystick.documents.printing import one_line
from tallystick.evals.reports import measures, wording
from tallystick.evals.reports.pass_rates import pass_rate_of
from tallystick.evals.reports.wording import rate
from tallystick.evals.run.contest import SideBySide
from tallystick.evals.run.dry_run import DryRun


def side_by_side(found: SideBySide) -> Iterator[RenderableType]:
    yield Text.assemble(
        (found.verdict, f"bold reverse {COLOURS[found.verdict]}"), f"  {len(found.candidates)} candidates"
    )
    slices = list(next(iter(found.candidates.values())).slices)
    rows = [
        [
            name,
            report.verdict,
            report.run,
            *(rate(pass_rate_of(report, each)) for each in slices),
            _dollars(report.usage.cost_usd),
        ]
        for name, report in found.candidates.items()
    ]
    yield section(table_of(["Candidate", "Verdict", "Run", *map(one_line, slices), "Spent"], rows, left=3))
    if means := measures.means_side_by_side(found.candidates.values()):
        yield section(table_of(["Score", *found.candidates], means))
    rows = [[each.first, each.second, f"{each.won:,}", f"{each.lost:,}", f"{each.tied:,}"] for each in found.matches]
    yield section(table_of(["Candidate", "Against", "Won", "Lost", "Tied"], rows, left=2))
    yield Text()
    for name, report in found.candidates.items():
        unmet = [rule for rule in wording.rules_by_weight(report) if rule.status != "PASS"]
        for rule in [each for each in unmet if each.rule in ("batch", "max_cost")] or unmet[:1]:
            yield Text.assemble(
                coloured(rule.status), " ", one_line(f"{name}, {rule.slice} {rule.rule}: {rule.reason}")
            )
    yield from map(
        Text, dict.fromkeys(note for each in found.candidates.values() for note in wording.batch_notes(each))
    )
    yield Text("The candidates share the 5% error rate. `tallystick runs show RUN` has each report.", "dim")
    yield Text("`tallystick runs show --case ID` sets their replies to one case side by side.", "dim")


def dry_run(found: DryRun) -> Iterator[RenderableType]:
    yield Text(
        f"{one_line(found.suite)}: {found.calls:,} calls, about {_dollars(found.cost_usd)}. Nothing was sent.", "bold"
    )
    rows = [
        [each.role, each.model, f"{each.calls:,}", f"{each.reused:,}"]
        + ["-" if tokens is None else f"{tokens:,}" for tokens in (each.input_tokens, each.output_tokens)]
        + ["stored replies" if each.is_measured else "assumed", _dollars(each.cost_usd), _dollars(each.max_cost_usd)]
        for each in found.spending
    ]
    if rows:
        yield section(
            table_of(
                ["", "Model", "Calls", "Reused", "Tokens in", "Out", "Out is from", "About", "At most"], rows, left=2
            )
        )
    yield Text()
    yield from (Text(one_line(f"{each.slice} {each.rule}: {each.reason}")) for each in found.rules)
    yield from (Text.assemble(("Note: ", "yellow"), one_line(note)) for note in found.notes)


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.4f}"
