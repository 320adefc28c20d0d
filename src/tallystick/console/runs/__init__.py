"""The console's pages on runs, judges and releases."""

from pathlib import Path

from tallystick.console import report
from tallystick.console.auth.users import PEOPLE
from tallystick.console.routing import Route
from tallystick.console.runs import cases, downloads, given_labels, judges, labelling, releases, verdicts

ROUTES = [
    Route("GET", "/runs", verdicts.list_runs, PEOPLE),
    Route("GET", "/runs/{run}", verdicts.show_run, PEOPLE),
    Route("GET", "/runs/{run}/cases", cases.list_cases, PEOPLE),
    Route("GET", "/runs/{run}/cases/{id:path}", cases.show_case, PEOPLE),
    Route("GET", "/runs/{run}/label", labelling.next_question, labelling.LABELLERS),
    Route("POST", "/runs/{run}/label", labelling.store_label, labelling.LABELLERS),
    Route("POST", "/runs/{run}/sample", labelling.draw_sample, labelling.LABELLERS),
    Route("GET", "/runs/{run}/labels", given_labels.list_own, labelling.LABELLERS),
    Route("GET", "/runs/{run}/differences", given_labels.list_differences, PEOPLE),
    Route("GET", "/runs/{run}/download", downloads.download, PEOPLE),
    Route("GET", "/judges", judges.list_judges, PEOPLE),
    Route("GET", "/releases", releases.list_releases, PEOPLE),
]
TEMPLATES = [report.TEMPLATES, Path(__file__).parent / "templates"]
