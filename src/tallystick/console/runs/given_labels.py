"""The labels that were given on a run: one's own, and those that differ from what the judge said."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tallystick.console.report import view
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import page_of
from tallystick.console.runs.labelling import about, answer_for, may_label, named_queue, own_labels
from tallystick.evals.datasets.normalise import label as plain
from tallystick.evals.judges import records
from tallystick.evals.judges.labels import sampling
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.ledger import Event

LABELS_PER_PAGE = 25


def list_own(visit: Visit) -> Page:
    """As blind as the queue."""
    queue = named_queue(visit)
    labels, pager = page_of(visit, own_labels(visit, queue), LABELS_PER_PAGE)
    name = plain(visit.user.name)
    given = _given(visit, [each.question for each in labels], name)
    rows = [
        {
            "key": each.question,
            "about": about(queue, each.question),
            "answer": answer_for(queue, each.question, each.by[name]),
            "at": each.at.get(name),
            "earlier": [answer_for(queue, each.question, label) for label in given[each.question][:-1]],
        }
        for each in labels
    ]
    return Page("runs/own_labels.html", {"report": queue.report, "rows": rows, "pager": pager})


def list_differences(visit: Visit) -> Page:
    """Nothing is shown while a sample is being labelled, since the judge's verdicts would sway the rest of it."""
    queue = named_queue(visit)
    labels = records.all_labels(visit.ledger)
    waiting = {key for case in queue.sample() for key in case.questions} - labels.keys() - queue.withheld
    catalogue = Catalogue(visit.ledger, queue.report.run)
    compared = [] if waiting else list(_beside_the_judge(catalogue, queue, labels))
    differing = [each for each in compared if each["ruling"].verdict != each["label"]]
    rows, pager = page_of(visit, differing, LABELS_PER_PAGE)
    values = {
        "report": queue.report,
        "rows": [each | {"question": catalogue.question(each["ruling"].question)} for each in rows],
        "pager": pager,
        "compared": len(compared),
        "waiting": len(waiting),
        "may_label": may_label(visit, queue.report),
    }
    return Page("runs/differences.html", view.HELPERS | values)


def _given(visit: Visit, keys: list[str], name: str) -> dict[str, list[str]]:
    """For each of the questions, the labels that one person has given it, oldest first."""
    given: dict[str, list[str]] = {key: [] for key in keys}
    with visit.ledger.store.read() as snapshot:
        for event in map(Event, snapshot.rows_of([f"label/{key}" for key in keys], ())):
            facts = event.facts(dict[str, str])
            if facts["by"] == name:
                given[event.subject.removeprefix("label/")].append(facts["label"])
    return given


def _beside_the_judge(
    catalogue: Catalogue, queue: Queue, labels: dict[str, records.Labels]
) -> Iterator[dict[str, Any]]:
    """Each question that both the judge and people have decided."""
    labelled = labels.keys() - queue.withheld
    seen: set[tuple[str, str]] = set()
    for case in catalogue.asking(labelled):
        for ruling in sampling.rulings_of(case):
            key = ruling.question
            if key not in labelled or (key, ruling.version) in seen or ruling.verdict in ("abstain", "error"):
                continue
            seen.add((key, ruling.version))
            label, grade = labels[key].settled(ruling.scale)
            if label != records.UNSURE:
                yield {"case": case.id, "ruling": ruling, "label": label, "grade": grade, "by": labels[key].by}
