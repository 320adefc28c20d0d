"""Simulated runs of a rule on one check or score, decided by the gate's own readers, rules and early stopping.

A population is a list of outcomes, each a case's result with the baseline's or None, and the chance of each.
"""

from types import SimpleNamespace

import numpy as np

from tallystick.evals.gate.evidence import Count, Evidence, Tally
from tallystick.evals.gate.kinds import rule_named
from tallystick.evals.gate.measures import Measure, by_measure
from tallystick.evals.gate.stopping import EarlyStop
from tallystick.evals.judges.standing import Standing
from tallystick.evals.storage.results import CaseResult, CheckResult, Trial
from tallystick.stats.bounds import ALPHA

SCORE = Measure("scores.s", "s", "score")
_VALUES = np.linspace(0, 1, 21)
SHAPES = {
    "skewed towards 1": _VALUES**7,
    "skewed towards 0": (1 - _VALUES) ** 5,
    "two peaks": 0.3 * np.exp(-(((_VALUES - 0.15) / 0.1) ** 2)) + 0.7 * np.exp(-(((_VALUES - 0.9) / 0.1) ** 2)),
    "0.9, with a rare 0": 0.96 * np.isclose(_VALUES, 0.9) + 0.04 * (_VALUES == 0),
}


def _score(value):
    return CheckResult("measured", float(value))


def mean_at_its_bar(shape, slack=0.0):
    """A `min_mean` rule, and a population whose mean is `slack` above it."""
    chances = SHAPES[shape] / SHAPES[shape].sum()
    rule = rule_named("overall", "scores.s.min_mean", float(chances @ _VALUES) - slack, ALPHA, SCORE)
    return rule, [(_score(value), None) for value in _VALUES], chances


def drop_at_its_limit(shape):
    """A `max_drop` rule, and a candidate that scores as the baseline does but loses everything on 15% of cases."""
    chances = SHAPES[shape] / SHAPES[shape].sum()
    outcomes = [(_score(value * kept), _score(value)) for kept in (1, 0) for value in _VALUES]
    rule = rule_named("overall", "scores.s.max_drop", 0.15 * float(chances @ _VALUES), ALPHA, SCORE)
    return rule, outcomes, np.concatenate([0.85 * chances, 0.15 * chances])


def share_that_pass(rule, outcomes, chances, size, runs, *, stop_early=False):
    random = np.random.default_rng(size)
    cases = [_case(rule.measure.check, *each) for each in outcomes]
    if stop_early:
        planned = [SimpleNamespace(id=n, digest="", copy_of="", slices=("overall",)) for n in range(size)]
        tallies = [list(_evidence(rule, [(case, 1)]).tallies) for case in cases]
        draws = (random.choice(len(cases), size, p=chances) for _ in range(runs))
        statuses = [_Stopping(rule, planned, [tallies[each] for each in drawn]).status() for drawn in draws]
    else:
        draws = random.multinomial(size, chances, runs).tolist()
        groups = ([(case, count) for case, count in zip(cases, drawn, strict=True) if count] for drawn in draws)
        statuses = [rule.status(rule.views(_evidence(rule, each))) for each in groups]
    return statuses.count("PASS") / runs


def _case(check, own, baseline):
    theirs = baseline and [Trial("measured", checks={check: baseline})]
    return CaseResult("", "", ("overall",), [Trial("measured", checks={check: own})], theirs)


def _evidence(rule, groups):
    return by_measure(groups, [rule.measure]).get(rule.source, Evidence())


class _Stopping(EarlyStop):
    """The real waves, looks and last decision. Only the tallying of each case is done beforehand, for speed."""

    def __init__(self, rule, planned, tallies):
        super().__init__([rule], planned, Standing(), "seed", 0, has_sample=False)
        self._rule = rule
        self._tallies = tallies

    def _see(self, cases, results):
        self.prefixes["overall"].tallies[Tally(Count(1, 0))] += len(cases)
        self.prefixes[self._rule.source].tallies.update(tally for [index] in cases for tally in self._tallies[index])
        super()._see([], results)

    def status(self):
        results = {}
        for wave in self.waves(results, batched=False):
            results.update(dict.fromkeys(wave))
        return self.decide(self._rule).status
