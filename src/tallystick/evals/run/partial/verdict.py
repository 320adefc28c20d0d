"""A partial run's cases were picked, often because they failed. So it decides no rule, and gives no bound."""

from __future__ import annotations

import dataclasses

import msgspec

from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.run.collection import Collected
from tallystick.evals.run.conclusion import Conclusion
from tallystick.evals.run.plan import Plan
from tallystick.evals.storage.results import RuleResult, SliceResult
from tallystick.locales.reasons import Reason


def undecided(conclusion: Conclusion, plan: Plan, collected: Collected) -> Conclusion:
    """The conclusion with one INCONCLUSIVE result in place of the gate's, and without the slices that were not run."""
    taken = len(plan.chosen)
    total = len(plan.cases)
    clear = sum(case.is_clear for case in conclusion.cases)
    reason = Reason.of("partial", taken=taken, total=total, passed=clear)
    rules = [
        RuleResult.of(OVERALL, "partial", "INCONCLUSIVE", reason, total, taken),
        *collected.unfinished,
        *collected.doubts,
    ]
    slices = {
        name: _without_bounds(figures)
        for name, figures in conclusion.slices.items()
        if figures.cases or name == OVERALL
    }
    basis = msgspec.structs.replace(conclusion.basis, declared=rules)
    return dataclasses.replace(conclusion, rules=rules, slices=slices, basis=basis)


def _without_bounds(figures: SliceResult) -> SliceResult:
    replace = msgspec.structs.replace
    checks = {name: replace(each, lower=None) for name, each in figures.checks.items()}
    scores = {name: replace(each, lower=None, upper=None) for name, each in figures.scores.items()}
    return replace(figures, lower=None, checks=checks, scores=scores)
