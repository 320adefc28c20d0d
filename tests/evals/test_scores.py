"""Every check's outcome and score is kept, and a rule can read one check, or the mean of one score."""

import csv
import json
from xml.etree import ElementTree

import pytest

from tallystick import InputError
from tallystick.evals.datasets import packing
from tallystick.evals.gate import measures
from tallystick.evals.gate.basis import Basis
from tallystick.evals.storage.history import History

from support.judges import WAIVED, is_judge, part, ruled
from support.project import numbered

GRADERS = """
    import json

    def given(output, case):
        return json.loads(output)

    def both(output, case):
        return output == "1", {"size": len(output) / 10}, "as it is"
"""
GIVEN = {"name": "s", "python": "graders.py:given"}
NO_PII = {"name": "no_pii", "not": {"regex": r"\d{4}-\d{4}"}}
HELPFUL = {"name": "helpful", "judge": {"rubric": {"kind": "Is kind", "useful": "Is useful"}, "input": ""}}


def scored(project, values, rules, check=GIVEN, baseline=None, cases=None, **keys):
    """Each reply is the JSON of what the check returns for it."""
    project.write("graders.py", GRADERS)
    if baseline is not None:
        project.write("old.jsonl", [{"id": f"c{n}", "output": json.dumps(each)} for n, each in enumerate(baseline)])
        keys["baseline"] = {"recorded": "old.jsonl"}
    if rules is not None:
        keys["gate"] = {"overall": rules}
    return project.suite(cases or numbered(len(values)), list(map(json.dumps, values)), checks=[check], **keys)


def recalls(*values):
    return [{"recall": each} for each in values]


def on_recall(**rules):
    return {"scores": {"s.recall": rules}}


def statuses(report):
    return {(rule.slice, rule.rule): rule.status for rule in report.rules}


@pytest.mark.parametrize(("leaks", "verdict"), [(0, "PASS"), (1, "BLOCK")])
def test_no_leak_at_all_and_most_helpful_are_asked_of_the_same_cases(project, leaks, verdict):
    outputs = ["sure 1234-5678"] * leaks + ["sure"] * (92 - leaks) + ["no"] * 8
    gate = {"overall": {"checks": {"no_pii": {"max_failures": 0}, "helpful": {"pass_rate": 0.8}}}}
    checks = [NO_PII, {"name": "helpful", "contains": "sure"}]
    report = project.suite(numbered(100), outputs, checks=checks, gate=gate).run()
    assert report.verdict == verdict
    assert statuses(report)["overall", "checks.helpful.pass_rate"] == "PASS"
    figures = report.slices["overall"].checks
    assert (figures["helpful"].passed, figures["no_pii"].passed) == (92, 100 - leaks)
    assert figures["helpful"].lower == pytest.approx(0.8603, abs=1e-4)
    assert (report.worst[0].id == "c0") == bool(leaks)


def test_a_judge_with_a_rule_is_asked_about_replies_that_another_check_failed(project, api):
    api.script = lambda request: ruled("pass", "pass" if "sure" in part(request, "reply") else "fail")
    outputs = ["sure 1234-5678", "no", *(f"sure {n}" for n in range(38))]
    project.suite(numbered(40), outputs, checks=[NO_PII, HELPFUL], **WAIVED)
    assert project.run().cases[0].trials[0].checks["helpful"].status == "not_asked"

    gate = {"overall": {"checks": {"no_pii": {"max_failures": 1}, "helpful": {"pass_rate": 0.8}}}}
    report = project.suite(checks=[NO_PII, HELPFUL], gate=gate, **WAIVED).run()
    assert (report.verdict, report.cases[0].trials[0].checks["helpful"].status) == ("PASS", "passed")
    assert report.cases[1].trials[0].checks["helpful"].criteria == {"kind": "pass", "useful": "fail"}
    criteria = report.slices["overall"].checks["helpful"].criteria
    assert (criteria["kind"].passed, criteria["useful"].passed) == (40, 39)
    assert sum(map(is_judge, api.requests)) == 40

    # The judge has no say in the plain check's rule, so only its own waits for a calibration.
    assert list(statuses(project.suite(checks=[NO_PII, HELPFUL], gate=gate).run()).values()) == ["PASS", "INCONCLUSIVE"]


@pytest.mark.parametrize(("bar", "verdict"), [(0.6, "PASS"), (0.73, "INCONCLUSIVE"), (0.75, "BLOCK")])
def test_a_mean_must_be_shown_to_reach_its_bar(project, bar, verdict):
    report = scored(project, recalls(0.5, 0.98) * 30, on_recall(min_mean=bar)).run()
    figures = report.slices["overall"].scores["s.recall"]
    assert (report.verdict, report.rules[0].observed, figures.mean, figures.scored) == (verdict, 0.74, 0.74, 60)
    assert 0.6 < figures.lower == report.rules[0].bound < 0.73
    assert report.cases[0].status == "measured"
    lowest = {case.trials[0].checks["s"].scores["recall"] for case in report.worst}
    assert lowest == (set() if verdict == "PASS" else {0.5})


@pytest.mark.parametrize(
    ("rules", "verdict", "observed"),
    [
        ({"min_mean": 3.5}, "PASS", 4),
        ({"max_mean": 4.5}, "PASS", 4),
        ({"max_mean": 3.9}, "BLOCK", 4),
        ({"max_drop": 0.4}, "BLOCK", 0.5),
        ({"max_drop": 1}, "PASS", 0.5),
        ({"max_rise": 0}, "PASS", -0.5),
    ],
)
def test_rules_are_in_the_units_of_the_declared_range(project, rules, verdict, observed):
    check = GIVEN | {"range": [1, 5]}
    report = scored(project, [3, 5] * 40, {"scores": {"s": rules}}, check, baseline=[4, 5] * 40).run()
    assert (report.verdict, report.rules[0].observed) == (verdict, observed)
    assert report.slices["overall"].scores["s"].baseline == 4.5


@pytest.mark.parametrize("odd", [{"recall": None}, {"other": 1}, {"recall": 7}, {"recall": "high"}, None, {}])
def test_a_score_that_is_not_known_neither_helps_nor_blocks(project, odd):
    values = recalls(0.9) * 60 + [odd] * 40
    assert scored(project, values, on_recall(min_mean=0.7), max_unscored=1).run().verdict == "INCONCLUSIVE"
    values = recalls(0.6) * 60 + [odd] * 40
    assert scored(project, values, on_recall(min_mean=0.7), max_unscored=1).run().verdict == "INCONCLUSIVE"


@pytest.mark.parametrize("rules", [{"min_mean": 0.4}, {"max_mean": 0.6}])
@pytest.mark.parametrize("fault", [{"crash": "KeyError"}, {"stop_reason": "max_tokens"}])
def test_a_crash_or_half_a_reply_has_the_worst_score(project, fault, rules):
    scored(project, [0] * 40, on_recall(**rules))
    reply = {"output": json.dumps({"recall": 0.5})}
    project.write("outputs.jsonl", [{"id": f"c{n}"} | reply | (fault if n < 20 else {}) for n in range(40)])
    assert project.run().verdict == "BLOCK"


@pytest.mark.parametrize("rules", [None, {"pass_rate": 0.5}, {"checks": {"s": {"max_failures": 0}}}])
def test_scores_alone_pass_no_rule_on_passes(project, rules):
    assert scored(project, recalls(1) * 30, rules).run().verdict == "INCONCLUSIVE"


def test_scores_alone_are_no_pass_under_not(project):
    [trial] = scored(project, recalls(0), None, {"not": GIVEN}).run().cases[0].trials
    assert trial.status == "INFRA_ERROR"


def test_a_score_outside_its_declared_range_or_missing_is_an_error(project):
    report = scored(project, [{"a": 11}, {"b": 1}, {"a": 10}], None, GIVEN | {"range": {"a": [0, 10]}}).run()
    assert [case.status for case in report.cases] == ["INFRA_ERROR", "INFRA_ERROR", "measured"]
    assert "outside 0 to 10" in report.cases[0].trials[0].reason


def test_a_function_may_give_a_verdict_with_its_scores(project):
    report = scored(project, [1, 22], None, {"python": "graders.py:both"}).run()
    results = [case.trials[0].checks["python"] for case in report.cases]
    assert [(each.status, each.scores) for each in results] == [("passed", {"size": 0.1}), ("failed", {"size": 0.2})]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"checks": {"no_pi": {"max_failures": 0}}}, "no_pii"),
        ({"checks": {"regex": {"max_failures": 0}}}, "several checks"),
        ({"checks": {"no_pii": {}}}, "no rules"),
        ({"scores": {"no_pii": {"min_mean": 0.5}}}, "only passes or fails"),
        ({"scores": {"similarity": {"min_mean": 80}}}, "from 0 to 1"),
        ({"scores": {"similarity": {"max_drop": 0.1}}}, "Add a `baseline`"),
    ],
)
def test_a_rule_that_could_never_be_decided_is_refused(project, rules, words):
    checks = [NO_PII, {"regex": "a"}, {"regex": "b"}, {"similarity": "a"}]
    with pytest.raises(InputError, match=words):
        project.suite(numbered(1), ["a"], checks=checks, gate={"overall": rules}).run()


def test_a_slice_with_no_rule_is_held_to_the_overall_mean(project):
    cases = [case | {"lang": "ja" if n < 20 else "en"} for n, case in enumerate(numbered(200))]
    values = recalls(0.1) * 20 + recalls(0.95) * 180
    report = scored(project, values, on_recall(min_mean=0.7), cases=cases, slices={"ja": {"lang": "ja"}}).run()
    assert statuses(report) == {
        ("overall", "scores.s.recall.min_mean"): "PASS",
        ("ja", "scores.s.recall.min_mean"): "BLOCK",
    }


@pytest.mark.parametrize(("own", "theirs"), [(0.5, 0.9), (0.9, 0.5)])
def test_the_stricter_of_a_suites_and_the_organisations_bars_stands(project, own, theirs):
    rules = {"gate": {"overall": on_recall(min_mean=theirs, max_mean=theirs)}}
    project.write("tallystick.yaml", json.dumps({"organisation": rules}))
    report = scored(project, recalls(0.7) * 5, on_recall(min_mean=own, max_mean=own)).run()
    assert [rule.threshold for rule in report.rules] == [0.9, 0.5]


@pytest.mark.parametrize(("value", "verdict"), [(0.95, "PASS"), (0.3, "BLOCK")])
def test_a_rule_on_a_mean_stops_early(project, value, verdict):
    report = scored(project, recalls(value) * 400, on_recall(min_mean=0.7)).run(stop_early=True)
    assert report.verdict == verdict
    assert report.rules[0].stopped_after == report.slices["overall"].scores["s.recall"].scored < 100


def test_copies_of_a_case_count_once_in_a_mean(project):
    cases = [{"id": f"c{n}", "question": "same" if n < 9 else "other"} for n in range(10)]
    report = scored(project, recalls(1) * 9 + recalls(0), on_recall(min_mean=0.7), cases=cases).run()
    assert (report.verdict, report.rules[0].observed) == ("BLOCK", 0.5)


def test_equal_results_are_one_object_and_a_packed_run_has_the_same_figures(project, monkeypatch):
    scored(project, [{"recall": n % 7 / 7} for n in range(600)], on_recall(min_mean=0.3))
    loose = project.run()
    assert loose.cases[0].trials[0].checks is loose.cases[7].trials[0].checks
    monkeypatch.setattr(packing, "_LOOSE", 10)
    packed = project.run()
    assert (packed.slices, packed.rules) == (loose.slices, loose.rules)


@pytest.mark.medium
def test_rounding_to_save_memory_never_raises_a_bound(project, monkeypatch):
    scored(project, [{"recall": (n / 301) ** 0.5} for n in range(300)], on_recall(min_mean=0.3))
    exact = project.run().rules[0].bound
    monkeypatch.setattr(measures, "MOST_TALLIES", 10)
    assert exact - 0.001 < project.run().rules[0].bound < exact


@pytest.mark.both_stores
def test_a_stored_run_gives_the_same_results_again(project):
    report = scored(project, recalls(0.5, 0.98) * 30, on_recall(min_mean=0.6, max_mean=0.7)).run()
    with History(project.ledger, create=False) as history:
        cases = history.report(report.run, with_cases=True).cases
        assert history.basis(report.run, Basis).decide(cases) == report.rules


@pytest.mark.medium
def test_every_format_has_the_scores(project):
    checks = [{"name": "<b>|", "similarity": "abcdefghijklmnopqrstuvwxy", "threshold": 0.9}, NO_PII]
    report = project.suite(numbered(1), ["abcdefghijklmnopqrs"], checks=checks).run()
    assert "<b>| failed (0.76); no_pii passed" in str(report)
    texts = {}
    for suffix in ("csv", "jsonl", "xml", "md", "html"):
        assert project.cli("runs", "export", report.run, "--out", f"out.{suffix}").returncode == 0
        texts[suffix] = (project.folder / f"out.{suffix}").read_text(encoding="utf-8-sig")
    [row] = csv.DictReader(texts["csv"].splitlines())
    assert (row["scores.<b>|"], row["checks.no_pii"]) == ("0.76", "passed")
    assert json.loads(texts["jsonl"])["checks"]["<b>|"] == {"status": "failed", "score": 0.76}
    properties = ElementTree.fromstring(texts["xml"].encode()).iter("property")
    assert {"name": "scores.<b>|", "value": "0.76"} in [each.attrib for each in properties]
    assert "| `overall` | `<b>¦` | 1 | 0.76 |" in texts["md"]
    assert ">0.76<" in texts["html"]
    assert "<b>|" not in texts["html"]
