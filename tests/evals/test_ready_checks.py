"""`label`, `fields` and `retrieval`: how they read a reply, and what their figures and rules make of it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

import tallystick
from tallystick import InputError
from tallystick.evals.datasets import packing
from tallystick.evals.gate.basis import Basis
from tallystick.evals.reports import markdown
from tallystick.evals.storage.history import History
from tallystick.stats import ranking

from support import class_simulation
from support.simulation import allowed

LABEL = {"name": "it", "label": "{{ expected }}"}
FIELDS = {"name": "it", "fields": "{{ expected }}"}
RETRIEVAL = {"name": "it", "retrieval": "{{ expected }}", "k": 2}


def run(project, check, pairs, rules=None, **keys):
    """Each pair is what is expected, and the reply: its text, or its row of the recording."""
    cases = [{"id": f"c{n}", "question": n, "expected": expected} for n, (expected, _) in enumerate(pairs)]
    outputs = [each if isinstance(each, str) else {"id": f"c{n}", **each} for n, (_, each) in enumerate(pairs)]
    if rules:
        keys["gate"] = {"overall": {"checks": {"it": rules}}}
    return project.suite(cases, outputs, checks=[check], **keys).run()


def trials(report):
    return [case.trials[0] for case in report.cases]


def class_rule(report):
    [rule] = [each for each in report.rules if each.rule.startswith("checks.it.")]
    return rule


def test_a_class_is_read_through_its_decoration_and_never_out_of_prose(project):
    right = [
        ("billing", each) for each in ("Billing", "**billing.**", "Category: billing", '["billing"]', "ｂｉｌｌｉｎｇ")
    ]
    right += [("billing", "<think>refund?</think>billing"), ("返品", "分類：「返品」です。"), ("C++", "C++"), (5, "5")]
    led_in = (
        "分類結果：cancel",
        "【判定】cancel",
        "最終的な分類は、cancelになります。",
        "The predicted label is cancel.",
    )
    right += [("cancel", each) for each in led_in]
    wrong = [("billing", each) for each in ("not billing", "billing or 返品", "billing_error", "", "返品")]
    wrong += [("返品", "返品不可"), ("C", "C#"), (5, ".5"), (5, "-5")]
    report = run(project, LABEL, right + wrong)
    assert [each.status for each in trials(report)] == ["passed"] * len(right) + ["failed"] * len(wrong)
    assert report.slices["overall"].checks["it"].confusion["billing"] == {"(other)": 4, "billing": 6, "返品": 1}


def test_each_case_is_held_to_its_own_options(project):
    cases = [{"id": f"c{n}", "expected": "a", "offered": each} for n, each in enumerate([["a", "b"], ["b", "c"]])]
    project.suite(cases, ["a", "a"], checks=[LABEL | {"options": "{{ offered }}"}])
    with pytest.raises(InputError, match="not among the options b, c"):
        project.run()


def test_options_are_named_in_a_report_once_enough_of_a_holdouts_cases_have_them(project):
    check, holdout = LABEL | {"options": ["a", "b"]}, [{"file": "cases.jsonl", "role": "holdout"}]
    report = run(project, check, [("a", "a")] * 30 + [("a", "b")], datasets=holdout)
    assert report.slices["holdout"].checks["it"].confusion == {"a": {"a": 30, "b": 1}}


def test_a_crash_is_a_miss_and_an_error_is_in_no_figure(project):
    pairs = [("a", "a"), ("a", {"output": "", "crash": "boom"}), ("a", {"output": "", "error": "529"}), ("b", "a")]
    classes = run(project, LABEL, pairs).slices["overall"].checks["it"].classes
    assert (classes["a"].precision, classes["a"].recall, classes["a"].f1) == (0.5, 0.5, 0.5)
    assert (classes["b"].precision, classes["b"].recall, classes["b"].f1) == (None, 0, 0)


@pytest.mark.parametrize(
    ("rule", "bar", "status", "observed"),
    [
        ("min_recall", 0.9, "PASS", 1),
        ("min_precision", 0.9, "BLOCK", 0.75),
        ("min_precision", 0.7, "INCONCLUSIVE", 0.75),
        ("min_precision", 0.6, "PASS", 0.75),
        ("min_f1", 0.7, "PASS", 6 / 7),
        ("min_f1", 0.9, "BLOCK", 6 / 7),
    ],
)
def test_a_rule_names_a_class(project, rule, bar, status, observed):
    pairs = [("refund", "refund")] * 30 + [("other", "refund")] * 10 + [("other", "other")] * 60
    result = class_rule(run(project, LABEL, pairs, {"classes": {"Refund": {rule: bar}}}))
    assert (result.status, result.observed) == (status, pytest.approx(observed))


def test_a_precision_is_bounded_by_the_cases_that_it_rests_on(project):
    pairs = [("a", "a")] * 18 + [("b", "a")] * 2 + [("b", "b")] * 200
    result = class_rule(run(project, LABEL, pairs, {"classes": {"a": {"min_precision": 0.8}}}))
    assert (result.status, result.bound) == ("INCONCLUSIVE", pytest.approx(beta.ppf(0.05, 18, 3), abs=1e-5))


@pytest.mark.parametrize("rule", ["min_precision", "min_recall", "min_f1"])
def test_an_error_never_helps_a_rule_on_a_class(project, rule):
    known = [("a", "a")] * 40 + [("b", "b")] * 5
    rules = {"classes": {"a": {rule: 0.9}}}
    assert class_rule(run(project, LABEL, known, rules)).status == "PASS"
    lost = [(each, {"output": "", "error": "529"}) for each in "ab" * 5]
    assert class_rule(run(project, LABEL, known + lost, rules)).status == "INCONCLUSIVE"


def test_a_class_that_is_never_predicted_has_no_precision_to_pass(project):
    pairs = [("a", "b")] * 50 + [("b", "b")] * 50
    for bar in (0.1, 1):
        result = class_rule(run(project, LABEL, pairs, {"classes": {"a": {"min_precision": bar}}}))
        assert (result.status, result.observed) == ("INCONCLUSIVE", None)


def test_a_class_named_in_one_try_of_four_weighs_a_quarter(project):
    """Case by case, 100 of 120 predictions are right. Try by try, as users would meet them, it is 100 of 180."""
    cases = [{"id": f"c{n}", "question": n, "expected": "a" if n < 100 else "b"} for n in range(120)]
    outputs = [
        {"id": f"c{n}", "repeat": repeat, "output": "a" if n >= 100 or not repeat else "b"}
        for n in range(120)
        for repeat in range(4)
    ]
    gate = {"overall": {"checks": {"it": {"classes": {"a": {"min_precision": 0.7}}}}}}
    report = project.suite(cases, outputs, checks=[LABEL], repeats=4, gate=gate).run()
    assert (class_rule(report).status, class_rule(report).observed) == ("BLOCK", pytest.approx(100 / 180))
    assert report.slices["overall"].checks["it"].classes["a"].precision == pytest.approx(100 / 180)


@pytest.mark.parametrize(
    ("check", "expected", "rules", "message"),
    [
        (LABEL, "refund", {"classes": {"refnud": {"min_recall": 0.5}}}, "no class 'refnud'.*refund"),
        (LABEL, "refund", {"fields": {"refund": {"min_recall": 0.5}}}, "only a `fields` check"),
        (LABEL, "refund", {"classes": {"refund": {}}}, "min_precision"),
        (LABEL, ["a", "b"], None, "one class"),
        (LABEL | {"options": ["a", "b"]}, "c", None, "not among the options"),
        (FIELDS, {"total": 1}, {"fields": {"totl": {"min_f1": 0.5}}}, "no field 'totl'.*total"),
        (FIELDS, "total: 1", None, "is not JSON"),
        (FIELDS, [1, 2], None, "has no fields"),
        (RETRIEVAL, "", None, "no document is relevant"),
        (RETRIEVAL, {"a": 0}, None, "no document is relevant"),
        (RETRIEVAL, {"a": "high"}, None, "not a number"),
        (RETRIEVAL, "#N/A", None, "spreadsheet error"),
        ({"not": {"retrieval": "{{ expected }}"}}, "a", None, "threshold"),
    ],
)
def test_a_slip_is_refused_before_any_call(project, check, expected, rules, message):
    with pytest.raises(InputError, match=message):
        run(project, check, [(expected, "x")], rules)


def test_fields_gives_the_path_of_each_difference_and_figures_for_each_field(project):
    expected = {
        "total": 1200,
        "to": {"name": "ＡＢ商事", "fax": None},
        "items": [{"sku": "a"}, {"sku": "b"}],
        "paid": True,
    }
    same = {"total": 1200.0, "to": {"name": "AB商事"}, "items": [{"sku": "a"}, {"sku": "b"}], "paid": True, "x": ""}
    other = {"total": "1200", "to": {"fax": "03"}, "items": [{"sku": "a"}, {"sku": "c"}], "paid": 1, "Mia's key": 1}
    replies = [json.dumps(same), json.dumps(other), "Sorry", json.dumps([same])]
    report = run(project, FIELDS, [(expected, each) for each in replies])
    assert [each.status for each in trials(report)] == ["passed", "failed", "failed", "failed"]
    assert trials(report)[1].reason == (
        'it: the reply has "1200" at /total, not 1200; lacks /to/name; has an extra /to/fax; '
        'has "c" at /items/1/sku, not "b"; has 1 at /paid, not true; has an extra /Mia\'s key'
    )
    figures = report.slices["overall"].checks["it"].fields
    assert {name: (each.precision, each.recall) for name, each in figures.items()} == {
        "(other)": (0, None),
        "items.sku": (0.5, 0.25),
        "paid": (0.5, 0.25),
        "to.fax": (0, None),
        "to.name": (1, 0.25),
        "total": (0.5, 0.25),
    }


def test_fields_from_columns_read_a_cell_as_the_value_that_it_spells(project):
    right = [("1,200", 1200), ("１２", 12), ("TRUE", True), ("", None), ("0.10", 0.1), ('["a"]', ["a"]), ("007", "007")]
    wrong = [("007", 7), ("1", True), ("0", None), ("", 0), ("1,2", 12)]
    pairs = [(cell, json.dumps({"value": value, "unnamed": 1})) for cell, value in right + wrong]
    report = run(project, {"fields": {"value": "{{ expected }}"}}, pairs)
    assert [each.status for each in trials(report)] == ["passed"] * len(right) + ["failed"] * len(wrong)


def test_items_in_any_order_are_paired_with_the_closest(project):
    items = [{"sku": "a", "n": 1, "unit": "box"}, {"sku": "b", "n": 2, "unit": "each"}]
    replies = [items[::-1], [items[1] | {"n": 1}, items[0] | {"n": 2}], [*items, items[0]], items[1:]]
    pairs = [(items, json.dumps(each)) for each in replies]
    assert trials(run(project, FIELDS, pairs))[0].status == "failed"
    swapped, crossed, doubled, short = trials(run(project, FIELDS | {"in_order": False}, pairs))
    assert swapped.status == "passed"
    assert crossed.reason == "it: the reply has 2 at /1/n, not 1; has 1 at /0/n, not 2"
    assert "has an extra /2/sku" in doubled.reason
    assert "lacks /0/sku" in short.reason


def test_relevant_documents_and_rankings_are_read_however_they_are_written(project):
    context = {"output": "text", "context": [{"id": 1, "text": "one"}, "Washington, D.C.", "3"]}
    cells = ["1, 3", "１、３", "[1, 3]", "['1', '3']", [1, 3], {"1": 1, "3": "1", "9": None}]
    pairs = [(cell, context) for cell in cells] + [("1; 3", "[1, 2, 3]"), ("Washington, D.C.", context)]
    pairs += [("1", {"output": "[1]", "context": []}), ("1", "no list")]
    report = run(project, RETRIEVAL | {"threshold": 0.5}, pairs)
    assert [each.status for each in trials(report)] == ["passed"] * 8 + ["failed", "INFRA_ERROR"]
    assert report.slices["overall"].scores["it.recall"].mean == pytest.approx((7 * 0.5 + 1) / 9)


@given(st.lists(st.sampled_from("abcde")), st.dictionaries(st.sampled_from("abcde"), st.integers(1, 3), min_size=1))
def test_repeating_a_hit_raises_no_measure(found, grades):
    once = ranking.measures(list(dict.fromkeys(found)), grades, 4)
    assert all(0 <= value <= once[name] <= 1 for name, value in ranking.measures(found, grades, 4).items())


@pytest.mark.parametrize("classifier", class_simulation.CLASSIFIERS)
@pytest.mark.parametrize("ratio", ["precision", "recall", "f1"])
@pytest.mark.slow
def test_a_class_at_its_bar_passes_at_most_one_time_in_twenty(ratio, classifier):
    rule = class_simulation.rule_at_the_truth(ratio, classifier)
    for size in (20, 200, 2000):
        assert class_simulation.share_passed(rule, classifier, size, 400) <= allowed(400)
    assert class_simulation.share_passed_stopping_early(rule, classifier, 150, 80) <= allowed(80)


@pytest.mark.parametrize(("reply", "verdict"), [("b", "PASS"), ("a", "BLOCK")])
def test_a_rule_on_a_class_stops_early(project, reply, verdict):
    run(project, LABEL, [("a", "a"), ("b", reply)] * 200, {"classes": {"a": {"min_precision": 0.8}}})
    report = project.run(stop_early=True)
    assert report.verdict == verdict
    assert class_rule(report).stopped_after < 200


@pytest.mark.both_stores
def test_a_packed_and_a_stored_run_give_the_same_results_by_class(project, monkeypatch):
    pairs = [(n % 3, str(n % 3 if n % 10 else 1)) for n in range(90)]
    loose = run(project, LABEL, pairs, {"classes": {1: {"min_precision": 0.6, "min_recall": 0.9, "min_f1": 0.99}}})
    assert [rule.status for rule in loose.rules] == ["PASS", "PASS", "BLOCK"]
    monkeypatch.setattr(packing, "_LOOSE", 10)
    packed = project.run()
    assert (packed.slices, packed.rules) == (loose.slices, loose.rules)
    with History(project.ledger, create=False) as history:
        cases = history.report(packed.run, with_cases=True).cases
        assert history.basis(packed.run, Basis).decide(cases) == packed.rules


def test_a_dry_run_counts_only_the_cases_that_a_rule_on_a_class_rests_on(project):
    run(project, LABEL, [("a", "a")] * 12 + [("b", "b")] * 88, {"pass_rate": 0.5, "classes": {"a": {"min_f1": 0.9}}})
    whole, of_class = tallystick.dry_run("suite.yaml").rules
    assert (whole.cases, of_class.cases) == (100, 12)
    assert "No candidate is likely to pass" in of_class.reason


def test_a_class_name_stays_text_in_every_report(project):
    name = "[/b]<i>|"
    report = run(project, LABEL, [(name, name), ("Cases", name)])
    assert str(report).count(name) >= 3
    assert "| Check | Expected | `Cases` | `[/b]<i>¦` |" in markdown.render(report)
    assert project.cli("runs", "export", report.run, "--out", "out.html").returncode == 0
    page = (project.folder / "out.html").read_text(encoding="utf-8")
    assert "Confusion" in page
    assert name not in page


def test_with_many_classes_a_report_shows_the_weakest_and_the_commonest_mistakes(project):
    pairs = [(f"k{n}", f"k{n}") for n in range(60)] + [("k59", "k7")] * 3
    text = markdown.render(run(project, LABEL, pairs))
    assert "| `overall` | `k59` | 4 | 1 | 100.0% | 25.0% | 40.0% |" in text
    assert "| `…` | `+20` |" in text
    assert "| `it: k59` | `k7` | 3 |" in text
