"""Holds a slice with no rule of its own to the overall bar, so that a good average cannot hide it.

Such a slice need not prove that it meets the bar, which a small one never could. It blocks only when it is surely
below. The slices share one error rate, so a candidate that is at the bar in all of them is blocked by one at most 5%
of the time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.gate import rules
from tallystick.evals.gate.evidence import Evidence
from tallystick.evals.gate.rules import Bounded, GateRule
from tallystick.evals.judges.standing import Standing
from tallystick.evals.storage.results import RuleResult, Verdict
from tallystick.locales.reasons import Reason
from tallystick.stats import bounds

INHERITED = (rules.PassRate, rules.MaxDrop, rules.WinRate, rules.MaxOverRefusal)
"""The overall rules that such a slice is held to. Time and cost differ from slice to slice by their nature."""


def is_own_bar(rule: GateRule) -> bool:
    """Whether the rule says how good its slice must be. One on size, time, cost or flakiness does not."""
    return rule.reads_verdicts and not isinstance(rule, rules.MaxFlaky | rules.MaxOverRefusal)


def inherited(written: Sequence[GateRule], groups: Sequence[tuple[str, ...]]) -> Iterator[Bounded]:
    """The bars for a slice whose cases are in those sets of slices.

    A gate often has no overall rule, as when it is all on `holdout`. Then the laxest of the bars that the slice's
    cases are under stands in, if each case is under one.
    """
    bars = [rule for rule in written if isinstance(rule, INHERITED)]
    for name in dict.fromkeys(rule.name for rule in bars):
        alike = [rule for rule in bars if rule.name == name]
        over = [rule for rule in alike if rule.slice == OVERALL]
        if not over and all(any(rule.slice in group for rule in alike) for group in groups):
            over = [rule for rule in alike if any(rule.slice in group for group in groups)]
        # Where the bar is 100%, any miss in the slice fails that rule already.
        if over and (laxest := min(over, key=lambda rule: rule.bar)).bar < 1:
            yield laxest


def breaches(floors: Sequence[GateRule], evidence: Mapping[str, Evidence], standing: Standing) -> Iterator[RuleResult]:
    """A floor that holds gives no result, since it has not shown that its slice meets the bar."""
    for floor in floors:
        assert isinstance(floor, Bounded)
        if found := _breach(floor, evidence.get(floor.source, Evidence()), standing, bounds.ALPHA / len(floors)):
            yield found


def _breach(floor: Bounded, evidence: Evidence, standing: Standing, alpha: float) -> RuleResult | None:
    if evidence.has_sample:
        alpha /= 2  # The other half is for the labels, which can show a slice to fail where the judge passes it.
    worst, best = floor.views(evidence)
    observed, finding = floor.finding(evidence)
    status: Verdict = "INCONCLUSIVE"
    basis = None
    if _is_surely_below(best, floor.bar, alpha) or standing.is_below_by_labels(floor, evidence, alpha):
        as_rule = standing.decide(floor, evidence)
        if as_rule.status == "PASS":
            return None  # People's labels show that the judge was too harsh on it.
        status = as_rule.status
        basis = as_rule.judge
        how = Reason.of("floor_by_judge")
        if status == "BLOCK":
            how = Reason.of("floor_missed")
        if basis == "sample" and status == "BLOCK":
            observed = as_rule.observed
            finding = as_rule.why
    elif _is_surely_below(worst, floor.bar, alpha):
        how = Reason.of("floor_unscored")
    else:
        return None
    reason = Reason.of("floor", finding=finding, how=how)
    return RuleResult.of(floor.slice, floor.name, status, reason, floor.threshold, observed, judge=basis)


def _is_surely_below(scores: Counter[float], bar: float, alpha: float) -> bool:
    if not scores or bounds.mean(scores) >= bar:
        return False
    return bounds.clears({1 - score: cases for score, cases in scores.items()}, 1 - bar, alpha)
