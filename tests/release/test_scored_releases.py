"""Rules on one check or score are sealed, signed and waived as any other is."""

import json

from tallystick.config.organisation import Organisation
from tallystick.evals.gate.measures import POINTS
from tallystick.release import entries
from tallystick.release.journal import Journal

from support.project import numbered
from support.releases import KEY, holdout_suite, seal, secret_cases, sign, statement, verify

GRADERS = "def grade(output, case):\n    return {'quality': float(case['worth'])}\n"
CHECKS = [{"name": "s", "python": "graders.py:grade"}, {"name": "short", "length": {"max": 99}}]


def test_sealed_scores_are_signed_only_coarsely_and_only_where_a_rule_reads_them(project, api):
    project.write("graders.py", GRADERS)
    seal(project, secret_cases(40, worth=0.876543))
    gate = {"holdout": {"scores": {"s.quality": {"min_mean": 0.7}}}}
    report = holdout_suite(project, checks=CHECKS, gate=gate).run(**KEY)
    assert (report.verdict, report.slices["holdout"].checks) == ("PASS", {})
    [answer] = Journal(project.folder, None).of(entries.Answered)
    [(tally, cases)] = answer.counts["holdout\tscores.s.quality"].tallies
    assert (tally.own.passed / POINTS, cases) == (0.87, 40)
    assert sign(project).returncode == verify(project).returncode == 0
    assert "876543" not in json.dumps([statement(project), report.to_dict(with_cases=True)])


def test_a_rule_on_a_check_of_few_sealed_cases_gives_none_away(project, api):
    seal(project, secret_cases(30, lang="en") + secret_cases(1, 100, lang="fr"))
    checks = [CHECKS[1], {"name": "french", "contains": "é", "slice": "fr"}]
    gate = {"holdout": {"checks": {"french": {"max_failures": 0}}}}
    report = holdout_suite(project, checks=checks, slices={"fr": {"lang": "fr"}}, gate=gate).run(**KEY)
    assert report.verdict == "INCONCLUSIVE"
    assert not any(each.checks for each in report.slices.values())


def test_a_rule_on_a_mean_is_signed_only_with_its_waiver(project):
    project.write("graders.py", GRADERS)
    gate = {"overall": {"scores": {"s.quality": {"min_mean": 0.7}}, "checks": {"short": {"max_failures": 0}}}}
    report = project.suite(numbered(30, worth=0.5), ["a"] * 30, checks=CHECKS, gate=gate).run()
    assert "scores.s.quality.min_mean" in sign(project).stderr
    rule = "overall.scores.s.quality.min_mean"
    waived = project.cli(
        "release", "waive", report.run, "--rule", rule, "--by", "owner", "--reason", "known", "--expires", "1d"
    )
    assert waived.returncode == 0, waived.stderr
    assert sign(project).returncode == 0
    assert statement(project)["predicate"]["verdict"] == "WAIVED"
    assert verify(project).returncode == 0


def test_a_zero_tolerance_kind_of_rule_covers_that_rule_of_one_check():
    rules = Organisation(zero_tolerance=["safety.max_failures"])
    assert rules.is_zero_tolerance("safety", "checks.no_pii.max_failures")
    assert not rules.is_zero_tolerance("safety", "checks.no_pii.pass_rate")
