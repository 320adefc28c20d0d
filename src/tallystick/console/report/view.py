"""What the report's templates are given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from tallystick.console.pages import as_text
from tallystick.console.report.plots import plots_of, shades_of
from tallystick.evals.datasets.slices import DEV, OVERALL
from tallystick.evals.reports import measures, wording
from tallystick.evals.reports.pass_rates import has_pass_rate
from tallystick.evals.reports.story import story_of
from tallystick.evals.storage.catalogue import change_of
from tallystick.evals.storage.results import RunResult, Trial, status_of

_ON_PASSING = ("Passed", "Rate", "Lower 95%", "Baseline", "Won/lost")


def duel_outcome(trials: list[Trial]) -> str:
    """Against the baseline's replies, by the worst try. Blank where no judge compared them."""
    results = {trial.duel.won for trial in trials if trial.duel}
    if False in results:
        return "not_won"
    if None in results:
        return "abstained"
    return "win" if results else ""


def is_unchecked(trials: list[Trial]) -> bool:
    """No check applied, as under a pairwise judge alone. A fault is a test too, and a run of format 1 does not say."""
    return all(
        each.checks == {} and not (each.reply and each.reply.trace and each.reply.trace.fault) for each in trials
    )


HELPERS = {
    "BRIEF": 500,
    "as_text": as_text,
    "story_of": story_of,
    "rate": wording.rate,
    "change_of": change_of,
    "check_details": measures.details,
    "has_checks_to_show": measures.in_a_line,
    "status_of": status_of,
    "duel_outcome": duel_outcome,
    "is_unchecked": is_unchecked,
}


def summary(report: RunResult, slice_sets: Iterable[tuple[str, ...]]) -> dict[str, Any]:
    """`slice_sets` are those of the cases at hand. They tell which slices are faults, and so lie outside `overall`."""
    header, rows = wording.slice_table(report)
    is_rated = has_pass_rate(report)
    columns = [place for place, title in enumerate(header) if is_rated or title not in _ON_PASSING]
    faults = {name for each in slice_sets if OVERALL not in each and DEV not in each for name in each}
    return HELPERS | {
        "report": report,
        "rules": wording.rules_by_weight(report),
        "plots": plots_of(report),
        "has_pass_rate": is_rated,
        "comparer": next((judge for judge in report.judges if judge.pairwise), None),
        "faults": [name for name in report.slices if name in faults],
        "header": [header[place] for place in columns],
        "tables": [
            table._asdict() | {"shades": shades_of(report, table) if table.has_named_columns else None}
            for table in measures.tables(report)
        ],
        "rows": [(name, [row[place] for place in columns]) for name, row in zip(report.slices, rows, strict=True)],
        # The template tells the errors and the earlier runs itself, in the page's language.
        "notes": wording.notes(replace(report, errors={}, earlier_attempts=[])),
    }
