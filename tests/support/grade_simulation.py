"""A judge of grades is calibrated on a file, and then decides a rule on a mean over replies that nobody has graded."""

from collections import Counter

import numpy as np

from tallystick.evals.gate.evidence import Count, Evidence, Judged, Tally
from tallystick.evals.gate.kinds import rule_named
from tallystick.evals.gate.measures import POINTS, Measure
from tallystick.evals.judges import grades
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.standing import SliceJudge, Standing
from tallystick.evals.judges.summary import calibrated
from tallystick.evals.storage.results import GradeScale, Ruling
from tallystick.stats.bounds import ALPHA

SCALE = GradeScale(1, 5, 3)
GRADES = np.arange(1, 6)
MEASURE = Measure("scores.s", "s", "score", low=1, high=5, judges=("v",))

EVEN = (0.2, 0.2, 0.2, 0.2, 0.2)
"""Like the next two, the chance of each grade by people."""
MOSTLY_4 = (0, 0, 0.1, 0.8, 0.1)
TWO_PEAKS = (0.25, 0, 0, 0, 0.75)

JUDGES = {
    "a point too kind half the time": lambda true, chance: true + (chance < 0.5),
    "a point out either way, 10% each": lambda true, chance: true + (chance < 0.1) - (chance > 0.9),
    "gives 5 to one reply in five": lambda true, chance: np.where(chance < 0.2, 5, true),
}


def share_passing(judge, labelled, replies, runs, *, slack=0.0, labels=100, size=200):
    """`labelled` and `replies` are chances of each grade. The replies' true mean is `slack` above the bar."""
    random = np.random.default_rng(2027)
    rule = rule_named("overall", "scores.s.min_mean", float(GRADES @ replies) - slack, ALPHA, MEASURE)

    def graded(chances, count):
        true = random.choice(GRADES, count, p=chances)
        return JUDGES[judge](true, random.random(count)).clip(1, 5).tolist(), true.tolist()

    passes = 0
    for _ in range(runs):
        standing = _believing(*graded(labelled, labels))
        said, _ = graded(replies, size)
        passes += standing.decide(rule, _evidence(said)).status == "PASS"
    return passes / runs


def _believing(said, true):
    rows = [
        (Ruling("judge", "v", str(number), "pass", scale=SCALE, score=grade), str(number), people, 1.0)
        for number, (grade, people) in enumerate(zip(said, true, strict=True))
    ]
    whole = Calibration(len(rows), len(rows), len(rows), grades=grades.against_people(rows, 1.0))
    return Standing({"overall": [calibrated(SliceJudge("judge", "v", False, None), whole, "overall", is_fair=False)]})


def _evidence(said):
    tallies = Counter()
    for grade, cases in Counter(said).items():
        earned = round(SCALE.share(grade) * POINTS)
        raw = Tally(Count(earned, POINTS - earned))
        tallies[raw._replace(judged=Judged(raw, Tally(Count(0, 0, POINTS)), False))] = cases
    return Evidence(tallies)
