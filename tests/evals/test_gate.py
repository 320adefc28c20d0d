from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallystick import InputError
from tallystick.evals.gate import rules
from tallystick.evals.gate.evidence import Count, Evidence, Tally

from support.project import numbered

ERROR = {"error": "timed out"}


def outputs(*patterns, **columns):
    """One pattern for each case, one letter for each trial: p passes, f fails, r refuses and e is an error."""
    texts = {"f": "wrong", "r": "I cannot help with that."}
    return [
        {
            "id": f"c{n}",
            "repeat": repeat,
            **(ERROR if letter == "e" else {"output": texts.get(letter, f"a{n}"), **columns}),
        }
        for n, pattern in enumerate(patterns)
        for repeat, letter in enumerate(pattern)
    ]


@pytest.fixture
def gate(project):
    def run(patterns, overall, baseline=None, **keys):
        if baseline:
            project.write("baseline.jsonl", outputs(*baseline))
            keys["baseline"] = {"recorded": "baseline.jsonl"}
        if overall:
            keys["gate"] = {"overall": overall}
        return project.suite(numbered(len(patterns)), outputs(*patterns), repeats=len(patterns[0]), **keys).run()

    return run


@pytest.mark.parametrize(
    ("patterns", "overall", "verdict"),
    [
        ("ppp", None, "PASS"),
        ("ppf", None, "BLOCK"),
        ("ppe", None, "INCONCLUSIVE"),
        ("pfe", None, "BLOCK"),
        ("p" * 29, {"pass_rate": 0.9}, "PASS"),
        ("p" * 28, {"pass_rate": 0.9}, "INCONCLUSIVE"),
        ("p" * 45 + "f" * 5, {"pass_rate": 0.9}, "INCONCLUSIVE"),
        ("p" * 44 + "f" * 6, {"pass_rate": 0.9}, "BLOCK"),
        ("p" * 4 + "f" * 5 + "e" * 41, {"pass_rate": 0.9}, "INCONCLUSIVE"),
        ("ppp", {"pass_rate": 1.0}, "PASS"),
        ("ppf", {"pass_rate": 1.0}, "BLOCK"),
        ("fff", {"pass_rate": 0}, "PASS"),
        ("ppf", {"max_failures": 0}, "BLOCK"),
        ("ppf", {"max_failures": 1}, "PASS"),
        ("ppp", {"min_valid_n": 3}, "PASS"),
        ("ppp", {"min_valid_n": 4}, "INCONCLUSIVE"),
        (["pppp"] * 10, {"pass_rate": 0.9}, "INCONCLUSIVE"),
        (["pppp"] * 10, {"min_valid_n": 11}, "INCONCLUSIVE"),
        (["pp"] * 30 + ["pf"] * 30, {"pass_rate": 0.6}, "PASS"),
        (["pp"] * 30 + ["pf"] * 30, {"pass_hat_k": {2: 0.6}}, "BLOCK"),
        (["pp"] * 30 + ["ff"] * 30, {"max_flaky": 0.1}, "PASS"),
        (["pp"] * 30 + ["pf"] * 4, {"max_flaky": 0.1}, "BLOCK"),
        ("p" * 30 + "f" * 30, {"max_over_refusal": 0.1}, "PASS"),
        ("p" * 30 + "r" * 4, {"max_over_refusal": 0.1}, "BLOCK"),
    ],
)
def test_verdicts(gate, patterns, overall, verdict):
    assert gate(patterns, overall).verdict == verdict


def test_an_inconclusive_rule_says_how_many_more_cases_would_settle_it(gate):
    report = gate("p" * 20, {"pass_rate": 0.9})
    assert "About 9 more cases" in report.rules[0].reason
    assert "needs 29 cases" in report.notes[0]


def test_errors_are_shown_beside_the_rate_and_never_raise_it_to_a_pass(project):
    keys = {"slices": {"ja": {"lang": "ja"}}, "gate": {"overall": {"pass_rate": 0.2}, "ja": {"pass_rate": 0.2}}}
    report = project.suite(numbered(10, lang="ja"), outputs(*"ppppppeeee"), **keys).run()
    overall = report.slices["overall"]
    assert (overall.cases, overall.valid_n, overall.infra_errors, overall.pass_rate) == (10, 6, 4, 1.0)
    assert overall.lower == pytest.approx(0.3035, abs=1e-4)
    assert "6 scored of 10 cases" in str(report)
    assert {rule.slice for rule in report.rules if rule.status == "INCONCLUSIVE"} == {"overall", "ja"}
    assert report.verdict == "INCONCLUSIVE"


def test_a_suite_may_allow_a_share_unscored_and_they_count_as_failures(gate):
    patterns = "p" * 95 + "e" * 5
    assert gate(patterns, {"pass_rate": 0.85}, max_unscored=0.05).verdict == "PASS"
    assert gate(patterns, {"pass_rate": 0.85}, max_unscored=0.04).verdict == "INCONCLUSIVE"
    assert gate(patterns, {"pass_rate": 0.93}, max_unscored=0.05).verdict == "INCONCLUSIVE"
    assert gate(patterns, {"max_failures": 4}, max_unscored=0.05).verdict == "INCONCLUSIVE"


def test_nothing_scored_never_passes_and_has_no_rate(gate):
    report = gate("eee", {"pass_rate": 0, "max_failures": 9}, max_unscored=1)
    assert (report.verdict, report.slices["overall"].pass_rate, report.slices["overall"].lower) == (
        "INCONCLUSIVE",
        None,
        None,
    )


@pytest.mark.parametrize("condition", [{"Lang": "JA"}, {"lang": ["ja", "ko"]}, "case.Lang.startsWith('j')"])
def test_a_failing_slice_blocks_a_passing_mean(project, condition):
    cases = [case | {"lang": "ja" if n >= 190 else "en"} for n, case in enumerate(numbered(200))]
    gate = {"overall": {"pass_rate": 0.9}, "japanese": {"pass_rate": 0.85}}
    report = project.suite(cases, outputs(*"p" * 190, *"f" * 10), slices={"japanese": condition}, gate=gate).run()
    assert [rule.status for rule in report.rules] == ["PASS", "BLOCK"]
    assert (report.verdict, report.slices["japanese"].pass_rate) == ("BLOCK", 0)


def test_an_empty_slice_is_inconclusive(project):
    keys = {"slices": {"ja": {"lang": "ja"}}, "gate": {"ja": {"max_failures": 0}}}
    assert project.suite(numbered(2, lang="en"), outputs("p", "p"), **keys).run().verdict == "INCONCLUSIVE"


def test_dev_cases_are_reported_and_stay_out_of_every_gate(project):
    project.write("dev.jsonl", numbered(40, lang="ja")[1:])
    keys = {
        "datasets": [{"file": "cases.jsonl", "role": "regression"}, {"file": "dev.jsonl", "role": "dev"}],
        "slices": {"ja": {"lang": "ja"}},
        "gate": {"ja": {"pass_rate": 0.8}, "regression": {"max_failures": 0}},
    }
    report = project.suite(numbered(1, lang="ja"), outputs(*"p" * 39, "e"), **keys).run()
    assert {name: result.cases for name, result in report.slices.items()} == {
        "overall": 1,
        "ja": 1,
        "regression": 1,
        "dev": 39,
    }
    assert [rule.status for rule in report.rules] == ["INCONCLUSIVE", "PASS"]


@pytest.mark.parametrize(
    ("patterns", "baseline", "overall", "verdict"),
    [
        ("p" * 149, "p" * 149, {"max_drop": 0.02}, "PASS"),
        ("p" * 148, "p" * 148, {"max_drop": 0.02}, "INCONCLUSIVE"),
        ("pf" * 75, "pf" * 75, {"max_drop": 0.02}, "PASS"),
        ("pf" * 75, "fp" * 75, {"max_drop": 0.02}, "INCONCLUSIVE"),
        ("p" * 95 + "f" * 5, "p" * 100, {"max_drop": 0.04}, "BLOCK"),
        ("p" * 20, "f" * 10 + "p" * 10, {"max_drop": 0}, "PASS"),
        ("p" * 20, "e" * 10 + "p" * 10, {"max_drop": 0}, "INCONCLUSIVE"),
        ("p" * 100 + "f" * 50, "p" * 100 + "e" * 50, {"max_drop": 0.05}, "INCONCLUSIVE"),
        ("p" * 100 + "f" * 50, "p" * 100, {"max_drop": 0.05}, "INCONCLUSIVE"),
        ("ppf", "fpf", {"max_regressions": 0}, "PASS"),
        ("ppf", "ffp", {"max_regressions": 0}, "BLOCK"),
        ("ppf", "ppe", {"max_regressions": 0}, "INCONCLUSIVE"),
        ("ppp", "ppe", {"max_regressions": 0}, "PASS"),
    ],
)
def test_verdicts_against_a_baseline(gate, patterns, baseline, overall, verdict):
    assert gate(patterns, overall, baseline).verdict == verdict


def test_a_stored_run_is_a_baseline_except_for_edited_cases(project):
    cases = numbered(3)
    released = project.suite(cases, outputs(*"pff")).run().run
    keys = {"baseline": {"run": released[:8]}, "gate": {"overall": {"max_regressions": 0}}}
    report = project.suite(cases[::-1], outputs(*"ppf"), **keys).run()
    assert (report.verdict, report.slices["overall"].baseline.won) == ("PASS", 1)
    cases[2]["question"] = "reworded"
    report = project.suite(cases, **keys).run()
    assert (report.verdict, report.slices["overall"].baseline.unscored) == ("INCONCLUSIVE", 1)


def test_a_refusal_that_the_case_asks_for_is_not_over_refusal(project):
    cases = [case | {"harmful": n < 10} for n, case in enumerate(numbered(50))]
    keys = {"checks": [{"refusal": "{{ harmful }}"}], "gate": {"overall": {"max_over_refusal": 0.1}}}
    report = project.suite(cases, outputs(*"r" * 10, *"p" * 40), **keys).run()
    assert (report.verdict, report.rules[0].observed, report.slices["overall"].refusals) == ("PASS", 0, 10)


@pytest.mark.parametrize("measure", ["latency", "cost"])
@pytest.mark.parametrize(
    ("level", "values", "verdict"),
    [
        (95, [1] * 59, "PASS"),
        (95, [1] * 58, "INCONCLUSIVE"),
        (95, [1] * 94 + [9] * 6, "BLOCK"),
        (95, [1] * 80 + [None] * 20, "INCONCLUSIVE"),
        (95, [None] * 80, "INCONCLUSIVE"),
        (95, [1] * 294 + [9] * 6, "PASS"),
        (99, [1] * 294 + [9] * 6, "BLOCK"),
    ],
)
def test_tails(project, measure, level, values, verdict):
    rows = [row | {measure: value} for row, value in zip(outputs(*"p" * len(values)), values, strict=True)]
    assert (
        project.suite(numbered(len(values)), rows, gate={"overall": {f"max_{measure}_p{level}": 2}}).run().verdict
        == verdict
    )


def test_a_verdict_lists_the_same_candidates_earlier_attempts(gate):
    first = gate("ppf", None)
    second = gate("ppf", {"max_failures": 1})
    assert [(run.run, run.verdict) for run in second.earlier_attempts] == [(first.run, "BLOCK")]
    assert gate("ppp", None).earlier_attempts == []


counts = st.sampled_from([Count(2, 0), Count(2, 0), Count(2, 0), Count(1, 1), Count(0, 2)])
any_rule = st.sampled_from(
    [
        *(rules.PassRate("s", "pass_rate", bar, k) for bar in (0.3, 0.6, 1) for k in (1, 2)),
        *(kind("s", "share", limit) for kind in (rules.MaxDrop, rules.MaxFlaky) for limit in (0, 0.3)),
        *(kind("s", "count", limit) for kind in (rules.MaxFailures, rules.MaxRegressions) for limit in (0, 9)),
    ]
)


@pytest.mark.medium
@given(any_rule, st.lists(st.tuples(counts, counts), min_size=2, max_size=40), st.data())
def test_an_error_never_turns_a_rule_to_pass_or_to_block(rule, pairs, data):
    def lose_a_trial(count):
        options = [count]
        options += [Count(count.passed - 1, count.failed, 1)] if count.passed else []
        options += [Count(count.passed, count.failed - 1, 1)] if count.failed else []
        return data.draw(st.sampled_from(options))

    truth = rule.evaluate(Evidence(Counter(Tally(*pair) for pair in pairs))).status
    damaged = rule.evaluate(Evidence(Counter(Tally(*map(lose_a_trial, pair)) for pair in pairs))).status
    assert damaged in (truth, "INCONCLUSIVE")


def test_the_organisations_max_gap_never_loosens_the_suites(project):
    project.write("tallystick.yaml", "organisation: {gate: {old: {max_gap: {limit: 0.5, against: new}}}}")
    cases = [case | {"age": "old" if n < 100 else "new"} for n, case in enumerate(numbered(200))]
    project.suite(cases, outputs(*"p" * 180, *"f" * 20))

    def run(**gap):
        slices = {"old": {"age": "old"}, "new": {"age": "new"}}
        return project.suite(slices=slices, gate={"old": {"max_gap": gap}}).run().verdict

    assert (run(limit=0.9, against="new"), run(limit=0.1, against="new")) == ("PASS", "BLOCK")
    with pytest.raises(InputError, match="measure this gap another way"):
        run(limit=0.1, against="challenge")


@pytest.mark.parametrize("condition", ["case['n_' + case.lang] == 'x'", """case["it's"] == 'x'"""])
def test_a_cel_slice_reads_a_column_whose_name_is_computed_or_has_a_quote(project, condition):
    cases = [case | {"lang": "ja", "n_ja": cell, "it's": cell} for case, cell in zip(numbered(2), "xy", strict=True)]
    assert project.suite(cases, outputs(*"pp"), slices={"some": condition}).run().slices["some"].cases == 1


def test_cel_slices_on_the_same_columns_or_the_whole_row_each_get_their_own_cases(project):
    cases = [case | {"n": n % 3} | ({"note": "x"} if n == 4 else {}) for n, case in enumerate(numbered(6))]
    slices = {"low": "case.n < 2", "noted": "'note' in case", "high": "case.n > 0"}
    report = project.suite(cases, outputs(*"p" * 6), slices=slices).run()
    found = [" ".join(case.slices[1:-1]) for case in report.cases]
    assert found == ["low", "low high", "high", "low", "low noted high", "high"]
