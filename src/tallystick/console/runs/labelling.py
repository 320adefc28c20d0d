"""The blind labelling queue. Its page is given a question, and nothing of the case or of what a judge said."""

from __future__ import annotations

from functools import partial
from urllib.parse import urlencode

from starlette.responses import Response

from tallystick.console import gestures
from tallystick.console.auth.users import APPROVERS, RELEASE_OWNERS
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Page, Reply, Visit, redirect
from tallystick.console.runs.addresses import named_report, whole_number
from tallystick.evals.datasets.normalise import label as plain
from tallystick.evals.judges import records
from tallystick.evals.judges.labels.label_files import LabelFiles
from tallystick.evals.judges.labels.labelling import DEFAULT_SAMPLE, Queue
from tallystick.evals.storage.results import RunResult
from tallystick.release.holdout_access import share_calibrations

LABELLERS = APPROVERS | RELEASE_OWNERS
_EXCERPT = 120


def may_label(visit: Visit, report: RunResult) -> bool:
    return bool(report.judges) and visit.user.has(LABELLERS)


def named_queue(visit: Visit) -> Queue:
    return Queue(visit.ledger, named_report(visit))


def next_question(visit: Visit) -> Page:
    queue, again = named_queue(visit), bool(visit.query.get("again"))
    waiting = queue.waiting(visit.user.name if again else None)
    total = len(set(queue.queued()) - queue.withheld)
    own = {each.question: each.by[plain(visit.user.name)] for each in own_labels(visit, queue)}
    earlier = list(own)
    key = waiting[0] if waiting else None
    given = None
    if "key" in visit.query:
        key = visit.query["key"]
        if key not in own:
            raise Refusal(404, "You have not labelled that question. Choose one from your labels.")
        given = answer_for(queue, key, own[key])
        earlier = earlier[earlier.index(key) + 1 :]
    forecast = visit.site.forecasts.of(visit.ledger, queue)
    is_forecast = forecast.done()
    values = {
        "run": queue.report.run,
        "suite": queue.report.suite,
        "question": queue.shown(key) if key else None,
        "given": given,
        "back": earlier[0] if earlier else None,
        "grades": list(map(str, queue.grades(key))) if key else [],
        "done": total - len(waiting),
        "total": total,
        "withheld": queue.number_withheld(),
        "sampled": len(queue.sample()),
        "judged": queue.judged_cases,
        "step": DEFAULT_SAMPLE,
        "again": again,
        "outlook": forecast.result() if is_forecast else None,
        "awaits_outlook": not is_forecast,
        "labelled": _just_labelled(visit, queue),
    }
    return Page("runs/label.html", values | gestures.page_values(visit, f"/runs/{queue.report.run}/label"))


def own_labels(visit: Visit, queue: Queue) -> list[records.Labels]:
    """The questions of the queue that may be shown and that this user has labelled, the latest first."""
    name = plain(visit.user.name)
    labels = records.all_labels(visit.ledger)
    shown = (labels[key] for key in queue.queued() if key in labels and key not in queue.withheld)
    return sorted((each for each in shown if name in each.by), key=lambda each: each.at.get(name, ""), reverse=True)


def answer_for(queue: Queue, key: str, label: str) -> str:
    """The answer that gave a label. A pair's is told as A or B, so that the candidate's side stays hidden."""
    if label not in ("win", "loss"):
        return label
    return "a" if queue.understood(key, "a") == label else "b"


def about(queue: Queue, key: str) -> str:
    question = queue.shown(key)
    # The input where there is one, so that the last reply does not stand beside the next and sway its label.
    text: str = question["input"] or question.get("reply") or question.get("reply_a", "")
    return text[:_EXCERPT] + "…" if len(text) > _EXCERPT else text


def _just_labelled(visit: Visit, queue: Queue) -> dict[str, str] | None:
    """The answer just given, and the start of what it was given on. That says no more than the question did."""
    key, answer = visit.site.opened("label", visit.query.get("done", "")) or ("", "")
    if key not in queue.queued() or key in queue.withheld:
        return None
    return {"answer": answer, "about": about(queue, key)}


def store_label(visit: Visit) -> Reply:
    return gestures.deliberately(visit, visit.form.get("key", ""), partial(_store_label, visit))


def _store_label(visit: Visit) -> Response:
    queue, key, user = named_queue(visit), visit.form.get("key", ""), visit.user
    if key not in queue.queued() or key in queue.withheld:
        raise Refusal(404, "That question is not in this run's queue. Open the queue again.")
    if (label := queue.understood(key, visit.form.get("answer", ""))) is None:
        raise Refusal(400, "No answer was given. Go back and choose one.")
    queue.label({key: label}, user.name, "local" if user.is_account else "separated")
    if queue.bears_on_calibration(key) or not queue.waiting():
        _calibrate(visit, queue)
    query = {"done": visit.site.sealed("label", [key, visit.form["answer"]])}
    if visit.form.get("again"):
        query["again"] = "1"
    return redirect(f"/runs/{queue.report.run}/label?{urlencode(query)}")


def draw_sample(visit: Visit) -> Reply:
    return gestures.deliberately(visit, visit.request.url.path, partial(_draw_sample, visit))


def _draw_sample(visit: Visit) -> Response:
    queue = named_queue(visit)
    if not (size := whole_number(visit.form.get("size", ""))):
        raise Refusal(400, "Give the size of the sample as a number of cases, such as 100.")
    queue.draw(size)
    if queue.bears_on_calibration(queue.sample()[-1].questions[0]):  # Its replies were labelled in other runs.
        _calibrate(visit, queue)
    return redirect(f"/runs/{queue.report.run}/label")


def _calibrate(visit: Visit, queue: Queue) -> None:
    if queue.store_calibrations(visit.user.name, LabelFiles(visit.project.folder)):
        share_calibrations(visit.project.folder, visit.ledger)
