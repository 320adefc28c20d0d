"""Each calibration that some suite goes by, and the runs whose replies can be labelled."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import Any

from tallystick.console.report import view
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import page_of
from tallystick.console.runs.labelling import LABELLERS
from tallystick.console.runs.trust import MAX_FALSE_PASS, trust_in
from tallystick.errors import InputError
from tallystick.evals.judges import records
from tallystick.evals.storage.history import report_of, runs_in
from tallystick.evals.storage.results import RunSummary
from tallystick.ledger import Ledger

JUDGES_PER_PAGE = 20
RUNS_OFFERED = 5
SUITES_READ = 30


def list_judges(visit: Visit) -> Page:
    versions, pager = page_of(visit, records.versions(visit.ledger), JUDGES_PER_PAGE)
    judged = [run for run in runs_in(visit.ledger) if run.verdict and run.other_replies]
    users = _latest_users(visit.ledger, judged)
    described = [
        {
            "judge": each,
            "rubric": _rubric(visit.ledger, each.version),
            "measured": measured,
            "trust": trust_in(measured.figures if measured else None),
            "runs": [run for run, suite in users[each.version] if each.standing(suite) is measured],
        }
        for each in versions
        for measured in each.in_use() or (None,)
    ]
    values = {
        "versions": described,
        "pager": pager,
        "limit": MAX_FALSE_PASS,
        "runs": judged[:RUNS_OFFERED] if visit.user.has(LABELLERS) else [],
    }
    return Page("runs/judges.html", view.HELPERS | values)


def _rubric(ledger: Ledger, version: str) -> list[str]:
    """Empty where the judge was erased, or is known only from another ledger's calibration."""
    for event in list(ledger.events(f"judge/{version}", kind="judge_registered")):
        if event.has_payload:
            return [text for _, text in event.payload(dict[str, Any])["rubric"]]
    return []


def _latest_users(ledger: Ledger, judged: list[RunSummary]) -> dict[str, list[tuple[RunSummary, str]]]:
    """By a judge's version, each suite's latest run and its file, where that run used it."""
    latest: dict[str, RunSummary] = {}
    for run in judged:
        latest.setdefault(run.suite, run)
    users = defaultdict(list)
    for run in list(latest.values())[:SUITES_READ]:
        with suppress(InputError):  # It was erased.
            for judge in report_of(ledger, run.run).judges:
                users[judge.version].append((run, judge.suite))
    return users
