"""No partial run, and no sum of slices, shows how one sealed case did. The budget is spent fairly."""

import json

import pytest

import tallystick
from tallystick import InputError
from tallystick.evals.gate.suppression import too_small
from tallystick.release import entries
from tallystick.release.holdouts import leaks
from tallystick.release.journal import Journal
from tallystick.testing.stand_in import error, message

from support.judges import JUDGE, WAIVED, is_judge
from support.project import MODEL
from support.releases import KEY, failing, holdout_suite, seal, secret_cases

CASES = secret_cases(12)


def spent(project):
    return len(Journal(project.folder, None).of(entries.Spent))


@pytest.mark.parametrize("candidates", [{"a": {}}, {"a": {}, "b": {"system": "Be brief."}}])
def test_a_capped_run_shows_and_stores_no_sealed_figures_until_it_is_whole(project, api, candidates):
    seal(project, secret_cases(30), "--budget", len(candidates))
    holdout_suite(project, candidate=MODEL | {"max_tokens": 50}, candidates=candidates)
    api.script = lambda request: message(request.prompt.upper(), usage={"input_tokens": 1000, "output_tokens": 50})
    seen = []
    while len(seen) < 20 and 30 not in seen:
        found = tallystick.compare("suite.yaml", max_cost=0.05, concurrency=1, **KEY)
        seen += {each.slices["holdout"].valid_n for each in found.candidates.values()}
    assert (set(seen[:-1]), seen[-1], spent(project)) == ({0}, 30, len(candidates))
    stored = [each.counts["holdout"].tallies for each in Journal(project.folder, None).of(entries.Answered)]
    assert {sum(tally.own.passed * n for tally, n in each) for each in stored} == {0, 30}


def test_a_slice_with_too_few_scored_cases_is_suppressed(project, api):
    seal(project, CASES)
    api.script = lambda request: request.prompt.upper() if request.prompt == CASES[3]["question"] else error(400)
    report = holdout_suite(project).run(**KEY)
    assert {(each.passed, each.suppressed) for each in report.slices.values()} == {(0, 12)}
    assert (report.verdict, Journal(project.folder, None).of(entries.Answered)[0].counts) == ("INCONCLUSIVE", {})


def test_a_baseline_with_one_output_does_not_single_a_case_out(project, api):
    seal(project, CASES)
    api.script = failing([])
    project.write("one.jsonl", [{"id": CASES[3]["id"], "output": "no"}])
    report = holdout_suite(project, baseline={"recorded": "one.jsonl"}).run(**KEY)
    assert {each.baseline.won for each in report.slices.values()} == {0}


def test_a_judges_counts_leave_out_sealed_cases(project, api):
    seal(project, secret_cases(1, kind="rare") + secret_cases(11, 1, kind="rest"))
    api.script = lambda request: json.dumps({"verdict": "pass"}) if is_judge(request) else request.prompt.upper()
    checks = [{"equals": "{{ answer }}"}, JUDGE | {"slice": "rare"}]
    report = holdout_suite(project, slices={"rare": {"kind": "rare"}}, checks=checks, **WAIVED).run(**KEY)
    assert (any(map(is_judge, api.requests)), report.judges[0].verdicts) == (True, {})


@pytest.mark.parametrize(
    ("groups", "gated", "hidden"),
    [
        ({"en": 15, "ja": 15, "fr": 1}, [], ["fr", "ja"]),
        ({"en": 15, "ja": 15, "fr": 1}, ["ja"], ["en", "fr"]),
        ({"en": 15, "ja": 15, "fr": 10}, [], []),
        ({"a": 15, "a b c": 15, "b": 15, "": 1}, [], ["c"]),
        ({"en x": 6, "en y": 6, "ja x": 6, "ja y": 6}, [], []),
        ({"en x": 15, "en y": 15, "ja x": 15, "ja y": 15, "x": 1, "y": 1}, ["x", "y"], ["ja"]),
    ],
)
def test_no_small_remainder_can_be_had_by_subtraction(groups, gated, hidden):
    cases = [("overall", *names.split(), "holdout") for names, size in groups.items() for _ in range(size)]
    assert too_small(cases, 10, gated) == hidden


def test_a_second_slice_is_suppressed_in_the_report(project, api):
    seal(project, secret_cases(15, lang="en") + secret_cases(15, 15, lang="ja") + secret_cases(1, 30, lang="fr"))
    report = holdout_suite(project, slices={each: {"lang": each} for each in ("en", "ja", "fr")}).run(**KEY)
    assert [report.slices[each].suppressed for each in ("en", "ja", "fr")] == [0, 15, 1]


def test_several_candidates_spend_together_or_not_at_all(project, api):
    seal(project, CASES, "--budget", 1)
    holdout_suite(project, candidates={"a": {}, "b": {"system": "Be brief."}})
    with pytest.raises(InputError, match="1 run left, and the candidates need 2"):
        tallystick.compare("suite.yaml", **KEY)
    assert (spent(project), project.run(candidate="b", **KEY).slices["holdout"].valid_n) == (0, 12)


def test_adding_a_column_does_not_reset_the_budget(project, api):
    seal(project, CASES, "--budget", 1)
    holdout_suite(project).run(**KEY)
    (project.folder / "holdout.sealed").unlink()
    seal(
        project,
        [case | {"note": f"{'Checked against the ticket. ' * 4}{n}"} for n, case in enumerate(CASES)],
        "--budget",
        1,
    )
    with pytest.raises(InputError, match="its budget of 1 run\\."):
        project.run(**KEY)


def test_unrelated_holdouts_are_no_kin_by_their_serial_numbers_and_labels():
    def sketches(start):
        cases = enumerate(secret_cases(40, start))
        return leaks.sketches([case | {"n": n, "ticket": f"T-{n}", "kind": "ab"[n % 2]} for n, case in cases])

    assert not leaks.is_kin(sketches(0), sketches(40))


@pytest.mark.parametrize(("size", "blocked"), [(12, ("japanese", "pass_rate")), (9, ("holdout", "small_slices"))])
def test_a_failing_slice_blocks_and_is_named_only_if_it_is_large_enough_to_speak_of(project, api, size, blocked):
    """With one French case, only one of the other two languages can be shown."""
    japanese = secret_cases(size, lang="ja")
    seal(project, japanese + secret_cases(70, 100, lang="en") + secret_cases(1, 200, lang="fr"))
    api.script = failing(japanese)
    slices = {"english": {"lang": "en"}, "japanese": {"lang": "ja"}}
    report = holdout_suite(project, slices=slices, gate={"holdout": {"pass_rate": 0.7}}).run(**KEY)
    [rule] = [rule for rule in report.rules if rule.status != "PASS"]
    assert (report.verdict, (rule.slice, rule.rule)) == ("BLOCK", blocked)
    assert any(report.slices[name].suppressed for name in slices)
    if size < 10:
        assert (rule.observed, rule.bound, "japanese" in rule.reason) == (None, None, False)
        assert "japanese" not in (project.folder / "tallystick.history").read_text()
