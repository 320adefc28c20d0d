"""Releases, waivers and holdouts, as the history has them. The console never takes a holdout's key."""

from __future__ import annotations

from typing import Any

from tallystick.console import log
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import named_run, page_of
from tallystick.errors import InputError
from tallystick.evals.storage.history import runs_in
from tallystick.evals.storage.results import RunResult
from tallystick.release import entries, releases
from tallystick.release.holdouts import operations
from tallystick.release.holdouts.holdouts import CustodyError
from tallystick.release.journal import Journal

ROWS_SHOWN = 25


def list_releases(visit: Visit) -> Page:
    journal = Journal(visit.project.folder, visit.ledger)
    shown, pager = page_of(visit, releases.listed(journal), ROWS_SHOWN)
    values = {
        "releases": shown,
        "pager": pager,
        "withdrawn": releases.suspended(journal) | releases.withdrawn(journal, in_any_suite=True),
        "stored": [run.run for run in runs_in(visit.ledger)],
        "waivers": releases.waivers(journal)[:ROWS_SHOWN],
        "holdouts": list(operations.status(journal, None)),
        "exposures": journal.of(entries.Exposed)[::-1][:ROWS_SHOWN],
    }
    return Page("runs/releases.html", values)


def history_of(visit: Visit, report: RunResult) -> dict[str, Any] | None:
    """What became of a run. None where the history cannot be read, which must not hide the run itself."""
    try:
        journal = Journal(visit.project.folder, visit.ledger)
    except (Refusal, CustodyError, InputError) as error:
        log.error("%s", error)
        return None
    ended = releases.suspended(journal) | releases.withdrawn(journal, in_any_suite=True)
    rows = [
        row | {"address": _address(place, row["release"]), "ended": ended.get(row["release"])}
        for place, row in enumerate(releases.listed(journal))
    ]
    own = [row for row in rows if row["run"] == report.run]
    waived = {row["candidate"] for row in own if row["verdict"] == "WAIVED"}
    unmet = {(rule.slice, rule.rule) for rule in report.rules if rule.status != "PASS"}
    recheck = named_run(visit).recheck
    return {
        "releases": own,
        "rechecked": [row for row in rows if recheck and row["release"] == recheck.release],
        "recheck": recheck,
        # A waiver is for a candidate, so a release may rest on one that was given on an earlier run.
        "waivers": [
            each
            for each in releases.waivers(journal)
            if each["run"] == report.run or (each["candidate"] in waived and (each["slice"], each["rule"]) in unmet)
        ],
        "voided": [each for each in journal.of(entries.Voided) if each.run == report.run],
    }


def _address(place: int, release: str) -> str:
    return f"/releases?page={place // ROWS_SHOWN + 1}#release-{release}"
