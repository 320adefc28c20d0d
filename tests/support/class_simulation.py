"""Simulated classifiers whose precision, recall or F1 is exactly at the bar, put to the gate's own rules."""

from collections import Counter
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from tallystick.evals.datasets.cases import Case, DatasetOrigin
from tallystick.evals.gate.evidence import Evidence
from tallystick.evals.gate.kinds import rule_named
from tallystick.evals.gate.measures import Measure, measured
from tallystick.evals.gate.stopping import EarlyStop
from tallystick.evals.judges.standing import Standing
from tallystick.evals.storage.results import CaseResult, CheckResult, Trial

SLICES = ("overall",)
_ORIGIN = DatasetOrigin("simulated", Path(), "representative")

# The tries of a case, and for each sort of case: its share, its class, and a try's chance of being called "a".
CLASSIFIERS = {
    "a common class": (1, [(0.5, "a", 0.8), (0.5, "b", 0.2)]),
    "a rare class": (1, [(0.1, "a", 0.7), (0.9, "b", 0.03)]),
    "easy and hard cases, 4 tries": (4, [(0.4, "a", 0.98), (0.1, "a", 0.1), (0.4, "b", 0.01), (0.1, "b", 0.9)]),
    "unsteady only when right, 4 tries": (4, [(0.8, "a", 0.4), (0.1, "b", 1.0), (0.1, "b", 0.0)]),
}


def rule_at_the_truth(ratio, classifier):
    sorts = CLASSIFIERS[classifier][1]
    right = sum(share * chance for share, name, chance in sorts if name == "a")
    predicted = sum(share * chance for share, _, chance in sorts)
    expected = sum(share for share, name, _ in sorts if name == "a")
    bar = {"precision": right / predicted, "recall": right / expected, "f1": 2 * right / (expected + predicted)}[ratio]
    measure = Measure("checks.it.classes.a", "it", ratio, "a")
    return rule_named("overall", f"{measure.name}.min_{ratio}", bar, 0.05, measure)


@cache
def _outcomes(classifier):
    """Every way that a case can come out, and the chance of each."""
    tries, sorts = CLASSIFIERS[classifier]
    chances = Counter()
    for (share, expected, chance), said in product(sorts, product("ab", repeat=tries)):
        chances[expected, tuple(sorted(said))] += share * prod(chance if each == "a" else 1 - chance for each in said)
    cases = [CaseResult("", "", SLICES, [_trial(expected, each) for each in said]) for expected, said in chances]
    return cases, list(chances.values())


def _trial(expected, predicted):
    status = "passed" if expected == predicted else "failed"
    return Trial(status, checks={"it": CheckResult(status, facts=((expected, predicted),))})


def share_passed(rule, classifier, size, runs):
    cases, chances = _outcomes(classifier)
    tallies = [measured(case, rule.measure) for case in cases]
    passed = 0
    for numbers in np.random.default_rng(2027).multinomial(size, chances, runs).tolist():
        drawn = Counter()
        for tally, number in zip(tallies, numbers, strict=True):
            if tally and number:
                drawn[tally] += number
        passed += rule.status(rule.views(Evidence(drawn))) == "PASS"
    return passed / runs


class _WaveAtOnce(EarlyStop):
    """Tallies a wave in one go, which is quicker, and the same where no case is unscored or a copy."""

    def _see(self, cases, results):
        super()._see([[index for rows in cases for index in rows]], results)


def share_passed_stopping_early(rule, classifier, size, runs):
    outcomes, chances = _outcomes(classifier)
    cases = [Case(str(n), {}, "", _ORIGIN, n, SLICES) for n in range(size)]
    random = np.random.default_rng(2027)
    passed = 0
    for seed in range(runs):
        drawn = random.choice(len(outcomes), size, p=chances).tolist()
        early = _WaveAtOnce([rule], cases, Standing(), str(seed), 0, has_sample=False)
        results = {}
        for wave in early.waves(results, batched=False):
            results |= {n: outcomes[drawn[n]] for n in wave}
        passed += early.decide(rule).status == "PASS"
    return passed / runs
