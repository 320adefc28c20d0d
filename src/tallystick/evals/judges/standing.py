"""How far a run's judges may be believed, and what that makes of a rule that rests on them.

In order: a rule that is settled whatever the judge said needs no judge; a suite may waive; a labelled random sample of
this run corrects the figure; an earlier calibration widens it; and with none of these there is no answer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tallystick.evals.evidence import Evidence, Judged
from tallystick.evals.results import RuleResult, Verdict
from tallystick.evals.rules import Bounded, Rule, WinRate, cases_text, percent
from tallystick.stats import bounds, corrected
from tallystick.stats.corrected import Stratum

Basis = Literal["waived", "sample", "calibration", "uncalibrated"]


class Errors(msgspec.Struct, frozen=True):
    """A calibrated judge's error rates as they bear on a trial: as seen, and their upper bounds."""

    false_pass: float
    false_fail: float
    false_pass_bound: float
    false_fail_bound: float


class Witness(msgspec.Struct, frozen=True):
    """One judge, in one slice."""

    name: str
    version: str
    pairwise: bool
    errors: Errors | None


class Estimate(NamedTuple):
    basis: Basis
    lower: float
    misses: bool
    """It is below the bar, with the judge's errors allowed for."""
    value: float | None = None
    """The corrected mean, where there is a sample."""


class Standing(msgspec.Struct, frozen=True):
    witnesses: dict[str, list[Witness]] = {}
    """By slice."""
    is_waived: bool = False
    max_false_pass: float = 0.1

    def decide(self, rule: Rule, evidence: Evidence) -> RuleResult:
        result = rule.judge(evidence)
        if not self.rests_on_judge(rule, evidence) or not evidence.valid_n:
            return result
        if result.status != "INCONCLUSIVE" and rule.judge(evidence.without_judges()).status == result.status:
            return result
        if self.is_waived:
            return replace(result, reason=f"{result.reason} The judge's calibration is waived.", judge="waived")
        if not isinstance(rule, Bounded) or rule.bar >= 1:
            return self._counted(rule, evidence, result)
        found, (_, seen) = self.estimate(rule, evidence), rule.finding(evidence.by_judges())
        if found.basis == "uncalibrated":
            reason = f"By the judge's word: {seen} {self._advice(rule)}"
            return replace(result, status="INCONCLUSIVE", reason=reason, judge=found.basis, bound=None)
        status: Verdict = "PASS" if found.lower >= rule.bar else "BLOCK" if found.misses else "INCONCLUSIVE"
        bound, words = rule.from_score(found.lower)
        if found.value is None:
            how = f"Less the judge's error bound of {percent(self.margins(rule)[0])}"
        else:
            result.observed = rule.from_score(found.value)[0]
            labelled = evidence.total(lambda tally: bool(tally.judged and tally.judged.is_sampled))
            how = f"Corrected by the labels on {cases_text(labelled)}, it is {rule.figure(found.value)}"
        more = " `tallystick judge label` with a larger --sample, or more cases, could settle it."
        reason = f"By the judge's word: {seen} {how}; with 95% confidence, {words}.{more * (status == 'INCONCLUSIVE')}"
        return replace(result, status=status, reason=reason, judge=found.basis, bound=round(bound, 6))

    def rests_on_judge(self, rule: Rule, evidence: Evidence) -> bool:
        judged = [(tally, tally.judged.blind) for tally in evidence.tallies if tally.judged]
        return rule.reads_verdicts and any(rule.reading(tally) != rule.reading(blind) for tally, blind in judged)

    def estimate(self, rule: Bounded, evidence: Evidence) -> Estimate:
        if evidence.has_sample:
            worst, best = _strata(rule, evidence, 0), _strata(rule, evidence, 1)
            # A few labels alone must not block what the judge has passed.
            flipped = [Stratum(each.size, {1 - value: n for value, n in each.sample.items()}) for each in best]
            is_low = bounds.mean(rule.views(evidence)[1]) < rule.bar or 1 - corrected.lower_bound(flipped) < rule.bar
            misses = is_low and corrected.estimate(best, 1) < rule.bar
            return Estimate("sample", corrected.lower_bound(worst, rule.alpha), misses, corrected.estimate(worst, 0))
        is_calibrated = self.is_calibrated(rule, evidence)
        low, high = rule.views(evidence if is_calibrated else evidence.without_judges())
        less, more = self.margins(rule) if is_calibrated else (0, 0)
        lower = max(0.0, bounds.lower_bound(low, rule.alpha) - less)
        return Estimate("calibration" if is_calibrated else "uncalibrated", lower, bounds.mean(high) + more < rule.bar)

    def may_rest_on_judge(self, rule: Rule) -> bool:
        return rule.reads_verdicts and bool(self._behind(rule))

    def is_calibrated(self, rule: Rule, evidence: Evidence) -> bool:
        """Not where people have overturned more of these very cases than the calibration allows for."""
        if not all(each.errors for each in self._behind(rule)):
            return False
        overturned: Counter[float] = Counter()
        for tally, cases in evidence.tallies.items():
            if tally.judged and tally.judged.blind.own.unscored <= tally.judged.raw.own.unscored:
                overturned[float(_is_hidden(rule, tally.judged))] += cases
        return not overturned[1] or bounds.lower_bound(overturned) <= self.margins(rule)[0]

    def margins(self, rule: Rule) -> tuple[float, float]:
        """By how much the judges' errors may have raised the mean score, and by how much they likely lowered it."""
        errors = [each.errors for each in self._behind(rule) if each.errors]
        with_passes, with_fails = rule.raised_by
        less = sum(with_passes * each.false_pass_bound + with_fails * each.false_fail_bound for each in errors)
        return min(1.0, less), sum(with_passes * each.false_fail + with_fails * each.false_pass for each in errors)

    def _counted(self, rule: Rule, evidence: Evidence, result: RuleResult) -> RuleResult:
        """A count cannot be corrected. It takes the word of a judge that is shown to hide few faults."""
        if not evidence.has_sample and not self.is_calibrated(rule, evidence):
            reason = f"By the judge's word: {result.reason} {self._advice(rule)}"
            return replace(result, status="INCONCLUSIVE", reason=reason, judge="uncalibrated")
        basis: Basis = "sample" if evidence.has_sample else "calibration"
        (bound, false_fails), likely = self.margins(rule), 0.0
        if evidence.has_sample:
            clean = [
                (each.judged, n)
                for each, n in evidence.tallies.items()
                if each.judged and not rule.is_faulty(each.judged.raw)
            ]
            hidden = Counter(
                float(_is_hidden(rule, each)) for each, n in clean if each.is_sampled for _ in range(int(n))
            )
            bound, false_fails = 1 - bounds.lower_bound({1: hidden[0], 0: hidden[1]}) if hidden else 1.0, 0
            likely = bounds.mean(hidden) * sum(n for each, n in clean if not each.is_sampled) if hidden else 0
        reason = f"{result.reason} The judge's false passes are at most {percent(bound)}"
        if result.status == "PASS" and bound > self.max_false_pass:
            reason += f", and a count needs {percent(self.max_false_pass)} or less. Label more, or improve the judge."
        elif result.status == "PASS" and likely and evidence.total(rule.is_faulty) + likely > rule.threshold:
            reason += f", and the sample suggests {likely:,.0f} more faults among the rest. Label those too."
        elif result.status == "BLOCK" and false_fails >= 0.5:
            reason += ", but its false fails are many, or unmeasured. Label the failures."
        else:
            return replace(result, reason=f"{reason}.", judge=basis)
        return replace(result, status="INCONCLUSIVE", reason=reason, judge=basis)

    def _behind(self, rule: Rule) -> Sequence[Witness]:
        return [each for each in self.witnesses.get(rule.slice, ()) if isinstance(rule, WinRate) or not each.pairwise]

    def _advice(self, rule: Rule) -> str:
        names = " and ".join(f"{each.name} (version {each.version})" for each in self._behind(rule) if not each.errors)
        doubt = f"{names} is not calibrated" if names else "people's labels on these cases contradict its calibration"
        return (
            f"But {doubt}. Label a sample with `tallystick judge label` and run again, "
            "or use `tallystick judge calibrate FILE --suite SUITE`."
        )


def _is_hidden(rule: Rule, judged: Judged) -> bool:
    """The judge saw no fault, and people did."""
    return rule.is_faulty(judged.blind) and not rule.is_faulty(judged.raw)


def _strata(rule: Bounded, evidence: Evidence, view: int) -> list[Stratum]:
    """By the judge's own verdicts. A label outside the sample was not given at random, so it changes nothing here."""
    known: Counter[float] = Counter()
    sizes: Counter[int] = Counter()
    samples: dict[int, Counter[float]] = {group: Counter() for group in range(3)}
    for tally, cases in evidence.tallies.items():
        if tally.judged is None:
            known[rule.scores(tally)[view]] += cases
            continue
        score = rule.scores(tally.judged.raw)[0]
        sizes[group := (score > 0) + (score == 1)] += cases
        if tally.judged.is_sampled:
            samples[group][rule.scores(tally.judged.blind)[view]] += cases
    whole = [Stratum(known.total(), known)] if known else []
    return whole + [Stratum(sizes[group], samples[group]) for group in sorted(sizes)]
