"""A scripted judge for the API stand-in, and suites that use one."""

import json
import re

from support.project import numbered

JUDGE = {"judge": {"rubric": "Is right", "input": "{{ question }}"}}
WAIVED = {"judging": {"waive_calibration": "A trial run"}}


def part(request, name):
    """What the judge was shown under a name."""
    return re.search(rf"<{name}-(\w+)>\n(.*?)\n</{name}-\1>", request.prompt, re.DOTALL)[2]


def is_judge(request):
    return "format" in request.body.get("output_config", {})


def ruled(*verdicts):
    return json.dumps({f"c{n}": {"reason": "So it is.", "verdict": each} for n, each in enumerate(verdicts, 1)})


def chose(verdict):
    return json.dumps({"reason": "So it is.", "verdict": verdict})


def by_its_words(request):
    """Passes a reply that holds "good", and abstains on one that holds "odd"."""
    reply = part(request, "reply")
    return ruled("abstain" if "odd" in reply else "pass" if "good" in reply else "fail")


def judged(project, outputs, **keys):
    return project.suite(numbered(len(outputs)), outputs, **{"checks": [JUDGE]} | keys)


def label_queue(project, truth, *options, by="reviewer"):
    """Answers all that `judge label` queues, through a spreadsheet. `truth` gives the label for a row."""
    waiting = project.json("judge", "label", *options)[1]["waiting"]
    project.write("labels.csv", "key,label\n" + "".join(f"{row['key']},{truth(row)}\n" for row in waiting))
    assert project.cli("judge", "label", "--import", "labels.csv", "--by", by).returncode == 0
    return waiting


def compared(project, outputs, baseline, checks=(), **keys):
    project.write("old.jsonl", [{"id": f"c{n}", "output": each} for n, each in enumerate(baseline)])
    pairwise = {"judge": JUDGE["judge"] | {"pairwise": True}}
    settings = {"baseline": {"recorded": "old.jsonl"}, "gate": {"overall": {"win_rate": 0.5}}} | keys
    return judged(project, outputs, checks=[pairwise, *checks], **settings)


def prefers_good(request):
    first, second = ("good" in part(request, name) for name in ("first-reply", "second-reply"))
    return chose("tie" if first == second else "first" if first else "second")
