"""The blind labelling queue. Its page is given a question, and nothing of the case or of what a judge said."""

from __future__ import annotations

from starlette.responses import Response

from tallystick.console.routing import Page, Refusal, Visit, redirect
from tallystick.console.runs.addresses import named_report, whole_number
from tallystick.console.users import APPROVERS, RELEASE_OWNERS
from tallystick.evals.judges.labelling import DEFAULT_SAMPLE, Queue
from tallystick.evals.results import Report
from tallystick.release.custodian import share_calibrations

LABELLERS = APPROVERS | RELEASE_OWNERS


def may_label(visit: Visit, report: Report) -> bool:
    return bool(report.judges) and visit.user.has(LABELLERS)


def next_question(visit: Visit) -> Page:
    queue, again = Queue(visit.ledger, named_report(visit)), bool(visit.query.get("again"))
    waiting = queue.waiting(visit.user.name if again else None)
    total = len(set(queue.queued()) - queue.withheld)
    values = {
        "run": queue.report.run,
        "suite": queue.report.suite,
        "question": queue.shown(waiting[0]) if waiting else None,
        "done": total - len(waiting),
        "total": total,
        "withheld": queue.number_withheld(),
        "sampled": len(queue.sample()),
        "judged": queue.judged_cases,
        "step": DEFAULT_SAMPLE,
        "again": again,
    }
    return Page("runs/label.html", values)


def store_label(visit: Visit) -> Response:
    queue, key, user = Queue(visit.ledger, named_report(visit)), visit.form.get("key", ""), visit.user
    if key not in queue.queued() or key in queue.withheld:
        raise Refusal(404, "That question is not in this run's queue. Open the queue again.")
    if (label := queue.understood(key, visit.form.get("answer", ""))) is None:
        raise Refusal(400, "No answer was given. Go back and choose one.")
    queue.label({key: label}, user.name, "local" if user.is_account else "separated")
    if queue.bears_on_calibration(key):
        _calibrate(visit, queue)
    return redirect(f"/runs/{queue.report.run}/label" + "?again=1" * bool(visit.form.get("again")))


def draw_sample(visit: Visit) -> Response:
    queue = Queue(visit.ledger, named_report(visit))
    if not (size := whole_number(visit.form.get("size", ""))):
        raise Refusal(400, "Give the size of the sample as a number of cases, such as 100.")
    queue.draw(size)
    if queue.bears_on_calibration(queue.sample()[-1].questions[0]):  # Its replies were labelled in other runs.
        _calibrate(visit, queue)
    return redirect(f"/runs/{queue.report.run}/label")


def _calibrate(visit: Visit, queue: Queue) -> None:
    if queue.store_calibrations(visit.user.name):
        share_calibrations(visit.project.folder, visit.ledger)
