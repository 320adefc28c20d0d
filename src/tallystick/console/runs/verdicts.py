"""The list of runs, and one run's verdict."""

from __future__ import annotations

from tallystick.console.report import view
from tallystick.console.report.plots import trend_of
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import named_report, page_of
from tallystick.console.runs.filters import cases_against
from tallystick.console.runs.labelling import may_label
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.evals.storage.history import runs_in

RUNS_PER_PAGE = 50
TRENDS_SHOWN = 2
WORST_SHOWN = 5


def list_runs(visit: Visit) -> Page:
    runs, suite = runs_in(visit.ledger), visit.query.get("suite") or None
    suites = list(dict.fromkeys(run.suite for run in runs))
    shown, pager = page_of(visit, [run for run in runs if suite in (None, run.suite)], RUNS_PER_PAGE)
    trends = filter(None, (trend_of(runs, name) for name in dict.fromkeys(run.suite for run in shown)))
    values = {"runs": shown, "pager": pager, "suites": suites, "suite": suite, "trends": list(trends)[:TRENDS_SHOWN]}
    return Page("runs/list.html", view.HELPERS | values)


def show_run(visit: Visit) -> Page:
    report = named_report(visit)
    values, catalogue = view.summary(report), Catalogue(visit.ledger, report.run)
    worst = catalogue.worst[:WORST_SHOWN]
    so_far = [run for run in runs_in(visit.ledger) if run.started <= report.started]
    values |= {
        "worst": catalogue.cases(worst),
        "cases_against": cases_against,
        "so_far": trend_of(so_far, report.suite),
        "may_label": may_label(visit, report),
    }
    return Page("runs/run.html", values)
