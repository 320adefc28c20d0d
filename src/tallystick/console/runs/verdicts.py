"""The list of runs, and one run's verdict."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from tallystick.console.report import view
from tallystick.console.report.plots import Trend, trend_of
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import named_report, named_run, page_of
from tallystick.console.runs.downloads import may_export
from tallystick.console.runs.filters import cases_against
from tallystick.console.runs.labelling import may_label
from tallystick.console.runs.releases import history_of
from tallystick.evals.reports.pass_rates import without_empty_rate
from tallystick.evals.storage.activity import activity_of
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.evals.storage.history import runs_in
from tallystick.evals.storage.results import RunSummary
from tallystick.evals.storage.whole_cases import RunCases

RUNS_PER_PAGE = 50
TRENDS_SHOWN = 2
TREND_RUNS = 30
WORST_SHOWN = 5


def list_runs(visit: Visit) -> Page:
    runs = runs_in(visit.ledger)
    suite = visit.query.get("suite") or None
    shown, pager = page_of(visit, [run for run in runs if suite in (None, run.suite)], RUNS_PER_PAGE)
    as_shown = without_empty_rate(visit.ledger)
    trends = filter(None, (_trend(runs, name, as_shown) for name in dict.fromkeys(run.suite for run in shown)))
    values = {
        "runs": list(map(as_shown, shown)),
        "activities": {run.run: activity_of(visit.ledger, run.run) for run in shown if run.verdict is None},
        "pager": pager,
        "suites": list(dict.fromkeys(run.suite for run in runs)),
        "suite": suite,
        "trends": list(islice(trends, TRENDS_SHOWN)),
    }
    return Page("runs/list.html", view.HELPERS | values)


def show_run(visit: Visit) -> Page:
    run = named_run(visit)
    if run.verdict is None:
        progress = visit.site.unfinished_runs.progress_of(run)
        return Page("runs/unfinished.html", {"run": run, "progress": progress, "follows": "follow" in visit.query})
    report = named_report(visit)
    catalogue = Catalogue(visit.ledger, report.run)
    so_far = [each for each in runs_in(visit.ledger) if each.started <= report.started]
    values = {
        "cases_run": run.cases,
        "worst": RunCases(visit.ledger, report).whole(catalogue.worst[:WORST_SHOWN]),
        "cases_against": cases_against,
        "so_far": None if report.partial else _trend(so_far, report.suite, without_empty_rate(visit.ledger)),
        "history": history_of(visit, report),
        "may_label": may_label(visit, report),
        "may_export": may_export(visit),
    }
    return Page("runs/run.html", view.summary(report, catalogue.slice_sets()) | values)


def _trend(runs: list[RunSummary], suite: str, as_shown: Callable[[RunSummary], RunSummary]) -> Trend | None:
    rated = [run for run in runs if run.suite == suite and not run.partial and run.pass_rate is not None]
    return trend_of(list(map(as_shown, rated[:TREND_RUNS])), suite)
