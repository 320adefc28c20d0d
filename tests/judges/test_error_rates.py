"""A share of the simulations in benchmarks/judges.py: how often a judged rule passes, rightly and wrongly."""

import pytest

from support import grade_simulation
from support.judge_simulation import share_passing


@pytest.mark.parametrize(
    "attempt",
    [
        lambda team: team.labels_until_it_passes(0.8, [100, 150, 200]),
        lambda team: team.in_ci(0.8),
        lambda team: team.in_ci(0.8, labelled_rate=0.95),
    ],
    ids=["labelling until it passes", "in CI", "after the candidate got worse"],
)
def test_a_generous_judge_passes_a_candidate_at_the_bar_at_most_one_time_in_twenty(attempt):
    assert share_passing(100, (0.3, 0.05), attempt) <= 0.05


@pytest.mark.parametrize(
    "attempt", [lambda team: team.in_ci(0.95), lambda team: team.after_a_file(0.95, 0.5)], ids=["label", "calibrate"]
)
def test_a_hundred_labels_let_a_good_candidate_pass_on_new_replies_three_times_in_four(attempt):
    assert share_passing(60, (0.05, 0.02), attempt) >= 0.75


@pytest.mark.parametrize(
    ("judge", "slack", "share"), [("a point too kind half the time", 0, 0), ("a point out either way, 10% each", 1, 1)]
)
def test_a_calibration_on_other_grades_passes_a_good_mean_and_not_one_at_its_bar(judge, slack, share):
    mixes = grade_simulation.EVEN, grade_simulation.MOSTLY_4
    assert grade_simulation.share_passing(judge, *mixes, 5, slack=slack) == share
