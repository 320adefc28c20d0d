"""How long the console takes to answer each page on runs, with one very large run in a very large ledger.

The run is a real one, with a baseline and a judge. The judge and the labels are scripted.
"""

import multiprocessing
import os
import re

from console_timing import parse, report, scratch_project, timing

from tallystick.evals.judges.labels.label_files import LabelFiles
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.storage.history import report_of
from tallystick.ledger import Ledger

from support.batches import BatchStandIn
from support.clean import clean_environment
from support.judges import JUDGE, by_its_words
from support.project import numbered
from support.releases import seal, secret_cases, sign

FINISHING = "storing a sample's last label, which calibrates the judge"
WORDS = "The parcel left the warehouse on Monday, and should arrive within three days. " * 6


def large_run(project, size):
    """One case in 50 fails, so that a page of failures is spread over the run."""
    cases = [case | {"lang": "ja" if n % 4 == 0 else "en"} for n, case in enumerate(numbered(size))]
    outputs = [f"{'poor' if n % 50 == 0 else 'good'} {n}. {WORDS}" for n in range(size)]
    earlier = [{"id": f"c{n}", "output": "good" if n % 1000 == 0 else each} for n, each in enumerate(outputs)]
    project.write("old.jsonl", earlier)
    gate = {"overall": {"pass_rate": 0.9, "max_drop": 0.02}, "japanese": {"pass_rate": 0.9}}
    keys = {"baseline": {"recorded": "old.jsonl"}, "slices": {"japanese": {"lang": "ja"}}, "gate": gate}
    return project.suite(cases, outputs, checks=[JUDGE], **keys).run(concurrency=64).run


def fill(ledger, events):
    def work(transaction):
        for seq in range(transaction.head, min(events, transaction.head + 20_000)):
            subject = f"other/{seq // 5}"
            transaction.append(subject, "noted", {"seq": seq}, payload=WORDS[:100], states={subject: seq})
        return transaction.head

    while (head := ledger.commit(work)) < events:
        pass
    return head


def prepare(project, options):
    project.write("tallystick.yaml", "policy: []\n")
    seal(project, secret_cases(30))
    project.suite(numbered(20), [f"a{n}" for n in range(20)]).run()
    sign(project).check_returncode()
    for number in range(options.runs - 2):
        project.suite(outputs=[f"a{n}" if n else str(number) for n in range(20)]).run()
    run = large_run(project, options.cases)
    with Ledger(project.ledger) as ledger:
        queue = Queue(ledger, report_of(ledger, run))
        queue.draw(options.labels)
        queue.label(dict.fromkeys(queue.waiting(), "pass"), "script")
        queue.store_calibrations("script", LabelFiles(project.folder))
        queue.draw(options.labels + options.rounds + 1)
        return run, fill(ledger, options.events)


def prepare_against_stand_in(project, options):
    with BatchStandIn(by_its_words) as api:
        wanted = clean_environment(project.folder, api.url)
        os.environ.clear()
        os.environ.update(wanted)
        return prepare(project, options)


def measure(client, timed, run, options):
    ends = ["", "/cases", f"/cases?page={options.cases // 25}", "/cases?slice=japanese&outcome=failed"]
    ends += ["/cases?outcome=lost", f"/cases/c{options.cases - 1}", "/cases?q=poor", "/label"]
    for path in ["/runs", *(f"/runs/{run}{end}" for end in ends), "/judges", "/releases"]:
        yield path.replace(run, "RUN"), [timed(client.get, path) for _ in range(options.rounds)]

    def label():
        form = dict(re.findall(r'name="(csrf|key)" value="(\w+)"', client.get(f"/runs/{run}/label").text))
        return timed(client.post, f"/runs/{run}/label", data=form | {"answer": "pass"})

    yield "storing a label", [label() for _ in range(options.rounds)]
    yield FINISHING, [label()]


def main():
    options = parse(__doc__, cases=100_000, events=1_000_000, runs=300, labels=500, rounds=20)
    with scratch_project(options.store) as project:
        # In a process of its own, as a run is: the server's memory must not hold what the run left behind.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            run, events = pool.apply(prepare_against_stand_in, (project, options))
        with timing(project) as (console, timed):
            found = dict(measure(console.client("approver"), timed, run, options))
    print(f"{options.cases:,} cases, {events:,} events, {options.runs:,} runs, {options.labels:,} labels")
    report(found, exempt=[FINISHING])


if __name__ == "__main__":
    main()
