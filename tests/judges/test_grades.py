"""A judge can grade on a scale, and its grades decide a rule only as far as people's bear them out."""

import pytest

from tallystick import InputError

from support.judges import WAIVED, label_queue, part, ruled
from support.project import numbered

JUDGE = {"rubric": {"kind": "Is kind", "useful": "Is useful"}, "input": "", "scale": [1, 5]}


def graded(project, api, grades, rules, judge=JUDGE, **keys):
    """The judge gives each reply the grade that it starts with."""
    api.script = lambda request: ruled(*[part(request, "reply").split()[0]] * 2)
    outputs = [f"{grade} for {n}" for n, grade in enumerate(grades)]
    gate = {"overall": {"scores": {"helpful": rules}}}
    return project.suite(
        numbered(len(outputs)), outputs, checks=[{"name": "helpful", "judge": judge}], gate=gate, **keys
    )


def test_the_score_is_the_mean_of_the_criteria_and_a_threshold_makes_a_verdict(project, api):
    graded(project, api, [0], {"min_mean": 2}, JUDGE | {"threshold": 4}, **WAIVED)
    api.script = lambda _: ruled("5", "2")
    report = project.run()
    result = report.cases[0].trials[0].checks["helpful"]
    assert (result.status, result.score, result.criteria) == ("failed", 3.5, {"kind": 5, "useful": 2})
    assert report.slices["overall"].checks["helpful"].criteria["useful"].mean == 2


@pytest.mark.parametrize(("said", "status"), [("6", "INFRA_ERROR"), ("pass", "INFRA_ERROR"), ("abstain", "abstained")])
def test_what_is_no_grade_on_the_scale_is_no_score(project, api, said, status):
    report = graded(project, api, [said], {"min_mean": 1}, **WAIVED).run()
    assert (report.verdict, report.cases[0].status) == ("INCONCLUSIVE", status)


@pytest.mark.parametrize(("less", "verdict"), [(0, "PASS"), (2, "BLOCK")])
def test_grades_decide_nothing_until_people_have_graded_a_sample(project, api, less, verdict):
    [rule] = graded(project, api, [4, 5] * 25, {"min_mean": 3.5}).run().rules
    assert (rule.status, rule.judge) == ("INCONCLUSIVE", "uncalibrated")
    waiting = label_queue(project, lambda row: int(row["reply"][0]) - less, "--sample", 40)
    assert waiting[0]["scale"] == "1 to 5"
    report = project.run()
    assert report.verdict == verdict
    assert report.slices["overall"].scores["helpful"].mean == pytest.approx(4.5 - less, abs=0.15)


@pytest.mark.parametrize(
    ("more", "rules", "verdict"),
    [(0, {"min_mean": 3.5}, "PASS"), (1, {"min_mean": 3.5}, "INCONCLUSIVE"), (-1, {"max_mean": 4.7}, "INCONCLUSIVE")],
)
def test_a_calibration_allows_for_the_points_that_the_judge_gets_wrong(project, api, more, rules, verdict):
    """The judge agrees with people on every pass and fail, so only a calibration of its grades can tell these apart."""
    graded(project, api, [4] * 60, rules, JUDGE | {"threshold": 2})
    people = [3, 4] * 30
    project.write("graded.jsonl", [{"output": f"{each + more} of {n}", "human": each} for n, each in enumerate(people)])
    done = project.cli("judge", "calibrate", "graded.jsonl", "--suite", "suite.yaml")
    assert "Of the points that people withheld" in done.stdout, done.stderr
    [rule] = project.run().rules
    assert (rule.status, rule.judge) == (verdict, "calibration")


def test_a_function_can_give_the_grades(project, api):
    project.write("grader.py", "def grade(output, case):\n    return int(output[0]) - 0.25\n")
    report = graded(project, api, [4] * 40, {"min_mean": 3}, JUDGE | {"python": "grader.py:grade"}, **WAIVED).run()
    assert (report.verdict, report.rules[0].observed) == ("PASS", 3.75)


@pytest.mark.parametrize("keys", [{"scale": [5, 1]}, {"scale": [1]}, {"threshold": 0.8}, {"pairwise": True}])
def test_a_scale_that_cannot_be_used_is_refused(project, api, keys):
    with pytest.raises(InputError, match=r"scale|threshold"):
        graded(project, api, [4], {"min_mean": 3}, JUDGE | keys).run()
