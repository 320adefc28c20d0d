"""Releases, waivers and holdouts, as the history has them. The console never takes a holdout's key."""

from __future__ import annotations

from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import page_of
from tallystick.evals.storage.history import runs_in
from tallystick.release import entries, releases
from tallystick.release.holdouts import operations
from tallystick.release.journal import Journal

ROWS_SHOWN = 25


def list_releases(visit: Visit) -> Page:
    journal = Journal(visit.project.folder, visit.ledger)
    shown, pager = page_of(visit, releases.listed(journal), ROWS_SHOWN)
    values = {
        "releases": shown,
        "pager": pager,
        "withdrawn": releases.suspended(journal) | releases.withdrawn(journal),
        "stored": list({run.run for run in runs_in(visit.ledger)} & {each["run"] for each in shown}),
        "waivers": releases.waivers(journal)[:ROWS_SHOWN],
        "holdouts": list(operations.status(journal, None)),
        "exposures": journal.of(entries.Exposed)[::-1][:ROWS_SHOWN],
    }
    return Page("runs/releases.html", values)
