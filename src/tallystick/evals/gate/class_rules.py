"""Rules on the precision, the recall and the F1 of one class or one field.

Each is a ratio of two sums over cases: what was earned, over what was earned or lost. A case need not weigh one. A
class that it was given in one try of four weighs a quarter in that class's precision, and a miss weighs a half in F1.
The mean of the cases' own ratios would ignore that, and flatter a candidate that is unsteady only when it is right.

So the rest of a case's weight is filled in with the bar itself. The mean of those scores reaches the bar exactly when
the ratio does, and it is a mean of values in [0, 1], which the usual bound and the sequential test hold for.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tallystick.evals.gate.evidence import Evidence, Tally
from tallystick.evals.gate.measures import WHOLE_CASE
from tallystick.evals.gate.rules import PassRate, cases_text, percent
from tallystick.evals.storage.results import RuleResult
from tallystick.locales.reasons import Reason
from tallystick.stats import bounds, sequential


class ClassRatio(PassRate):
    can_be_predicted = False  # Its scores are mostly the bar itself, so there is little to predict.

    def scores(self, tally: Tally) -> tuple[float, float]:
        own = tally.own
        rest = self.bar * (WHOLE_CASE - own.trials)
        return (own.passed + rest) / WHOLE_CASE, (own.passed + own.unscored + rest) / WHOLE_CASE

    def is_faulty(self, tally: Tally) -> bool:
        return tally.own.at_worst < 1

    def evaluate(self, evidence: Evidence) -> RuleResult:
        if not evidence.size and self._ratio == "precision":
            return self._result("INCONCLUSIVE", Reason.of("never_predicted"))
        return super().evaluate(evidence)

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        earned = sum(tally.own.passed * cases for tally, cases in evidence.tallies.items())
        scored = sum(tally.own.scored * cases for tally, cases in evidence.tallies.items())
        ratio = earned / scored if scored else None
        seen = Reason.of("not_known") if ratio is None else percent(ratio)
        cases = cases_text(evidence.valid_n)
        bar = percent(self.threshold)
        return ratio, Reason.of("class_ratio", ratio=Reason.of(self._ratio), seen=seen, cases=cases, bar=bar)

    def lower_bound(
        self, worst: Counter[float], evidence: Evidence, alpha: float, *, is_sequential: bool = False
    ) -> float:
        """The highest bar that would pass. The scores depend on the bar, so each one tried has its own."""
        clears = sequential.is_above if is_sequential else bounds.clears

        def is_cleared(bar: float) -> bool:
            return clears(replace(self, threshold=bar).views(evidence)[0], bar, alpha)

        return bounds.highest_bar(is_cleared, 0.0, 1.0)

    @property
    def _ratio(self) -> str:
        assert self.measure is not None
        return self.measure.reads
