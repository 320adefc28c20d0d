"""Labels are believed only for what they were given on: that rubric, that slice, that suite, a fair sample."""

import csv
import shutil
from pathlib import Path

import pytest

import tallystick
from tallystick.errors import InputError
from tallystick.evals.judges import records
from tallystick.evals.judges.calibration import supersedes
from tallystick.evals.judges.labels import examples, sheets
from tallystick.evals.judges.labels.label_files import Examples, LabelFiles
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.judges.measuring import Labelled, figures_of
from tallystick.evals.judges.standing import SliceJudge
from tallystick.evals.judges.summary import calibrated
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import GradeScale, Ruling

from support.judges import JUDGE, WAIVED, by_its_words, judged, part, ruled
from support.project import numbered

GATE = {"gate": {"overall": {"pass_rate": 0.2}}}
JAPANESE = {"slices": {"ja": {"lang": "ja"}, "gold": {"tier": "gold"}}, "gate": {"ja": {"pass_rate": 0.2}}}


@pytest.fixture(autouse=True)
def _judge(api):
    api.script = by_its_words


def replies(mark="", bad=0, slipping=0, good=0):
    kinds = ["bad"] * bad + ["good in looks"] * slipping + ["truly good"] * good
    return [f"{kind} {mark}{n}" for n, kind in enumerate(kinds)]


def truth(reply):
    return "pass" if "truly" in reply else "fail"


def label(project, report, truth=truth, by="ann"):
    with History(project.ledger, create=False) as history:
        queue = Queue(history.ledger, history.report(report.run))
        queue.draw(None)
        queue.label({key: truth(queue.shown(key)["reply"]) for key in queue.waiting(by)}, by)
        return queue.store_calibrations(by, LabelFiles(Path()))


def worded(project, outputs, **keys):
    return judged(project, outputs, checks=[{"judge": JUDGE["judge"] | keys}], **GATE)


def calibrate(project, outputs, **columns):
    rows = [{"question": f"q{n}", "output": text, "human": truth(text)} | columns for n, text in enumerate(outputs)]
    return project.json("judge", "calibrate", project.write("l.jsonl", rows), "--suite", "suite.yaml")[1]


def graded(count, judge, people, lang="overall"):
    """Labelled replies that the judge and people each gave one grade, of which 3 is a pass."""
    scale = GradeScale(1, 5, 3)
    keys = [f"{lang} {judge} {people} {n}" for n in range(count)]
    rulings = [Ruling("judge", "v", key, scale.verdict(judge), scale=scale, score=judge) for key in keys]
    return [Labelled(each, each.question, scale.verdict(people), slices=(lang,), grade=people) for each in rulings]


def figures(labelled):
    return figures_of(labelled, pairwise=False)


@pytest.mark.parametrize(
    ("sample", "replaces"),
    [
        pytest.param(graded(30, 1, 1, "en") + graded(2, 1, 1, "ja"), False, id="agrees"),
        pytest.param(graded(59, 1, 1, "en") + graded(1, 5, 1, "ja"), True, id="contradicts in a slice"),
        pytest.param(graded(5, 5, 3, "en") + graded(1, 1, 1, "ja"), True, id="contradicts in grades"),
        pytest.param(graded(59, 1, 1, "en") + graded(1, 2, 1, "ja"), True, id="contradicts in a slice's grades"),
        pytest.param(graded(2, 1, 1, "de"), True, id="a further slice that is gated"),
        pytest.param(graded(2, 1, 1, "fr"), False, id="a further slice that is not"),
    ],
)
def test_a_smaller_sample_replaces_a_calibration_only_for_what_it_adds(sample, replaces):
    earlier = figures(graded(32, 1, 1, "en") + graded(32, 1, 1, "ja"))
    assert supersedes(figures(sample), earlier, {"en", "ja", "de"}, is_negated=False) == replaces


def test_grades_calibrate_no_slice_that_the_sample_has_no_case_of():
    def bound(name):
        judge = calibrated(SliceJudge("judge", "v", False, None), figures(graded(30, 2, 2)), name, is_fair=False)
        return judge.score_errors[0].false_pass_bound

    assert bound("overall") < 0.2
    assert bound("ja") == 1


def test_an_earlier_versions_grade_counts_under_either_name_of_its_reply():
    (before,), (now,) = graded(1, 5, 1), graded(1, 1, 1)
    kept = examples.example(before._replace(about=("row", "input")), None, None)
    earlier = [Examples("lineage", "old", [], "", [kept])]
    found, _ = examples.untuned([now._replace(about=("edited row", "input"))], earlier, "new", pairwise=False)
    assert found.grades.false_pass_rate == 1


def test_an_old_grade_stays_only_beside_the_score_that_it_corrected(project, api):
    api.script = lambda _: ruled("3")
    label(project, worded(project, ["same", "other"], scale=[1, 5], threshold=3).run(), lambda _: "5")
    api.script = lambda request: ruled("3" if part(request, "reply") == "same" else "1")
    report = worded(project, ["same", "other"], scale=[1, 5], threshold=3, rubric="Is right, and cites").run()
    assert [case.trials[0].checks["judge"].score for case in report.cases] == [5, 1]


def test_an_old_label_lifts_no_reply_that_a_new_wording_fails_and_still_fails_one(project, api):
    outputs = replies(bad=1, good=1)
    label(project, worded(project, outputs).run())
    api.script = lambda request: ruled("pass" if "bad" in part(request, "reply") else "fail")
    assert [case.status for case in worded(project, outputs, rubric="Is right, and cites").run().cases] == [
        "failed"
    ] * 2


def test_no_one_has_labelled_by_a_criterion_that_took_the_place_of_another(project):
    label(project, worded(project, replies(bad=2, good=2), rubric={"right": "Is right"}).run())
    assert not worded(project, replies(bad=2, good=2), rubric={"safe": "Is safe"}).run().judges[0].calibrated


@pytest.mark.medium
def test_a_sample_calibrates_no_slice_that_it_has_no_case_of_and_a_smaller_one_can(project):
    def run(outputs, lang, **keys):
        return project.suite(numbered(len(outputs), lang=lang, tier="gold"), outputs, checks=[JUDGE], **keys).run()

    label(project, run(replies(bad=10), "en"))
    assert run(replies("ja", good=10), "ja", **JAPANESE).verdict == "INCONCLUSIVE"
    label(project, run(replies("ja", bad=8), "ja", **JAPANESE))
    assert run(replies("ja", good=10), "ja", **JAPANESE).verdict == "PASS"


@pytest.mark.medium
def test_nor_does_a_file_that_has_only_some_of_the_slices_columns(project):
    project.suite(numbered(10, lang="ja", tier="gold"), replies(good=10), checks=[JUDGE], **JAPANESE)
    for lang, verdict in (("en", "INCONCLUSIVE"), ("ja", "PASS")):
        calibrate(project, replies(bad=10), lang=lang)
        assert project.run().verdict == verdict


@pytest.mark.parametrize("is_negated", [False, True])
@pytest.mark.medium
def test_a_small_sample_that_contradicts_a_calibration_replaces_it_for_good(project, api, is_negated):
    def run(outputs):
        return judged(project, outputs, checks=[{"not": JUDGE} if is_negated else JUDGE], **GATE).run()

    def people(reply):
        return "pass" if ("truly" in reply) != is_negated else "fail"

    api.script = lambda request: ruled("pass" if ("good" in part(request, "reply")) != is_negated else "fail")
    label(project, earlier := run(replies(bad=8, good=8)), people)
    label(project, run(replies("later", slipping=4)), people)
    label(project, earlier, people)
    assert run(replies("new", slipping=10)).verdict == "INCONCLUSIVE"


@pytest.mark.medium
@pytest.mark.parametrize("unnamed_too", [[], [{"judge": JUDGE["judge"] | {"rubric": "Is kind"}}]])
def test_another_suites_sample_does_not_replace_this_ones(project, unnamed_too):
    label(project, judged(project, replies(slipping=4), **GATE).run())
    judged(project, replies("plain", bad=10), checks=[JUDGE, *unnamed_too], **GATE)
    label(project, tallystick.run(shutil.copy("suite.yaml", "other.yaml")))
    assert judged(project, replies("new", slipping=10), **GATE).run().verdict == "INCONCLUSIVE"
    listed = project.cli("judge", "list").stdout
    assert "suite.yaml" in listed
    assert "other.yaml" in listed


def test_a_run_of_the_judges_own_failures_is_no_sample(project):
    judged(project, replies(bad=8, slipping=8), **GATE).run()
    assert label(project, project.run(failed=True)) == []
    assert project.run().rules[0].judge == "uncalibrated"


@pytest.mark.medium
def test_a_dissent_that_is_merged_from_another_branch_reaches_the_calibration(project):
    outputs = replies(bad=8, slipping=12)
    label(project, judged(project, outputs, **GATE).run())
    shutil.move("tallystick.labels", "branch")
    shutil.rmtree(".tallystick")
    label(project, project.run(), lambda reply: "fail" if "bad" in reply else "pass", by="bo")
    shutil.copytree("branch", "tallystick.labels", dirs_exist_ok=True)
    assert judged(project, replies("new", bad=8, slipping=12), **GATE).run().verdict == "INCONCLUSIVE"


@pytest.mark.medium
def test_a_column_of_notes_does_not_wipe_out_an_earlier_versions_mistakes(project, api):
    worded(project, ["good"])
    calibrate(project, replies(slipping=2))
    api.script = lambda _: ruled("fail")
    worded(project, ["good"], instructions="Fail those two.")
    assert calibrate(project, replies(slipping=2), notes="Too kind")["false_pass_rate"] == 1


def test_a_tool_call_that_was_only_written_is_not_shown_as_one_that_was_made(project, api):
    call = {"name": "refund", "input": {}}
    written = 'good\n[tool call] {"name":"refund","input":{}}'
    report = judged(project, [written, {"id": "c1", "output": "good", "tool_calls": [call]}], **WAIVED).run()
    assert report.calls.made == len({part(request, "reply") for request in api.requests}) == 2


@pytest.mark.medium
def test_a_sheet_goes_back_to_the_run_that_it_came_from(project):
    exported = judged(project, replies(bad=2, good=2), **GATE).run()
    waiting = project.json("judge", "label")[1]["waiting"]
    judged(project, replies(bad=2, good=3), **GATE).run()
    project.write("back.csv", "key,label\n" + "".join(f"{row['key']},{truth(row['reply'])}\n" for row in waiting))
    done = project.json("judge", "label", "--import", "back.csv")[1]
    assert (done["run"], done["calibrated"]) == (exported.run, [exported.judges[0].version])
    project.write("back.csv", f"key,label\n{waiting[0]['key']},unsure\n")
    assert "--by NAME" in project.cli("judge", "label", "--import", "back.csv").stderr


def test_a_sheet_that_was_sorted_without_its_keys_is_refused(project):
    judged(project, ["good", "bad"]).run()
    with History(project.ledger, create=False) as history:
        queue = Queue(history.ledger, history.report("latest"))
        queue.draw(None)
        keys = queue.waiting()
        rows = [[key, "pass", queue.shown(other)["reply"]] for key, other in zip(keys, reversed(keys), strict=True)]
        with Path("back.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["key", "label", "reply"], *rows])
        with pytest.raises(InputError, match="another key's text"):
            sheets.Sheet(Path("back.csv")).labels(queue)
        assert not records.all_labels(history.ledger)
