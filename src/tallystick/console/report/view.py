"""What the report's templates are given."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from tallystick.console.pages import as_text
from tallystick.console.report.plots import plots_of
from tallystick.evals.reports import measures, wording
from tallystick.evals.reports.story import story_of
from tallystick.evals.storage.catalogue import change_of
from tallystick.evals.storage.results import RunResult, status_of

HELPERS = {
    "BRIEF": 500,
    "as_text": as_text,
    "story_of": story_of,
    "rate": wording.rate,
    "change_of": change_of,
    "check_details": measures.details,
    "has_checks_to_show": measures.in_a_line,
    "status_of": status_of,
}


def summary(report: RunResult) -> dict[str, Any]:
    header, rows = wording.slice_table(report)
    return HELPERS | {
        "report": report,
        "rules": wording.rules_by_weight(report),
        "plots": plots_of(report),
        "header": header,
        "tables": [table._asdict() for table in measures.tables(report)],
        "rows": list(zip(report.slices, rows, strict=True)),
        # The template tells the errors and the earlier runs itself, in the page's language.
        "notes": wording.notes(replace(report, errors={}, earlier_attempts=[])),
    }
