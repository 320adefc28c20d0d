"""How far a run's judges may be believed, and what that makes of a rule that rests on them.

In order: a rule that is settled whatever the judge said needs no judge; a suite may waive; a labelled random sample of
this run corrects the figure; an earlier calibration widens it; and with none of these there is no answer.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

import msgspec

from tallystick.evals.gate.evidence import Evidence, Judged
from tallystick.evals.gate.measures import Measure
from tallystick.evals.gate.rules import Bounded, GateRule, MaxOverRefusal, WinRate, cases_text, percent
from tallystick.evals.judges import allowance
from tallystick.evals.judges.allowance import Rates
from tallystick.evals.storage.results import RuleResult, Verdict
from tallystick.locales.reasons import Reason, joined
from tallystick.stats import bounds, corrected
from tallystick.stats.corrected import Stratum
from tallystick.stats.error_rates import Rate

Basis = Literal["waived", "sample", "calibration", "uncalibrated"]
R = TypeVar("R", bound=GateRule)


class Errors(msgspec.Struct, frozen=True):
    """A calibrated judge's error rates as they bear on a trial: as seen, and their upper bounds."""

    false_pass: float
    false_fail: float
    false_pass_bound: float
    false_fail_bound: float
    rates: Rates | None = None
    """Evidence of format 1 has none. It was decided by taking the bounds off whole, and is verified in that way."""


class SliceJudge(msgspec.Struct, frozen=True):
    """One judge, in one slice."""

    name: str
    version: str
    pairwise: bool
    errors: Errors | None
    is_negated: bool = False
    is_inner: bool = False
    decides_refusal: bool = False
    score_errors: tuple[Errors, Errors] | None = None
    """Of its grades: where more is better, and where less is."""

    def for_measure(self, measure: Measure) -> SliceJudge:
        """That it tells passes from fails says nothing of how far its grades can be believed."""
        if measure.reads != "score":
            return self
        return msgspec.structs.replace(self, errors=self.score_errors and self.score_errors[measure.is_reversed])


class Estimate(NamedTuple):
    basis: Basis
    lower: float
    misses: bool
    """It is below the bar, with the judge's errors allowed for."""
    value: float | None = None
    """The corrected mean, where there is a sample."""


class Standing(msgspec.Struct, frozen=True):
    witnesses: dict[str, list[SliceJudge]] = {}
    """By slice."""
    is_waived: bool = False
    max_false_pass: float = 0.1
    is_stratified: bool = False
    """Flagged cases were likelier than others to be sampled."""
    looks: int = 0
    """How many samples have been drawn, each larger than the last. One sample of all the cases counts as none."""
    phrase_recall: float = 1.0
    """The share of refusals that phrases are taken to find. Evidence of format 1 took them to find all."""

    def decide(self, rule: GateRule, evidence: Evidence) -> RuleResult:
        if not isinstance(rule, MaxOverRefusal) or not (asked := evidence.to_be_answered()).size:
            return self._decide(rule, evidence)
        result = self._decide(rule, asked)
        if result.status != "PASS" or result.bound is None or (recall := self.recall(rule, asked)) == 1:
            return result
        bound = min(1.0, result.bound / recall)
        reason = result.why + Reason.of("unfound_refusals", bound=percent(bound))
        if bound <= rule.threshold:
            return result.because(reason, bound=round(bound, 6))
        reason += Reason.of("add_refusal_judge")
        return result.because(reason, status="INCONCLUSIVE", bound=round(bound, 6))

    def recall(self, rule: MaxOverRefusal, evidence: Evidence) -> float:
        """The share of refusals that are found, apart from a judge's errors: all, where it has read every answer."""
        answered = (
            tally
            for tally in evidence.to_be_answered().tallies
            if tally.own.scored + tally.own.measured > tally.refused
        )
        if self._behind(rule) and all(tally.judged for tally in answered):
            return 1.0
        return self.phrase_recall

    def _decide(self, rule: GateRule, evidence: Evidence) -> RuleResult:
        rule = self._at_this_look(rule, evidence)
        result = rule.evaluate(evidence)
        if not self.rests_on_judge(rule, evidence) or not evidence.valid_n:
            return result
        if result.status != "INCONCLUSIVE" and rule.evaluate(evidence.without_judges()).status == result.status:
            return result
        if self.is_waived:
            return result.because(result.why + Reason.of("calibration_waived"), judge="waived")
        if not isinstance(rule, Bounded) or rule.bar >= 1:
            return self._counted(rule, evidence, result)
        found = self._estimate(rule, evidence)
        reason = Reason.of("by_judge", finding=rule.finding(evidence.by_judges())[1])
        if found.basis == "uncalibrated":
            reason += self._advice(rule)
            return result.because(reason, status="INCONCLUSIVE", judge=found.basis, bound=None)
        status: Verdict = "PASS" if found.lower >= rule.bar else "BLOCK" if found.misses else "INCONCLUSIVE"
        bound, words = rule.from_score(found.lower)
        if found.value is None:
            reason += Reason.of("errors_allowed_for", rate=percent(self.margins(rule)[0]), bound=words)
        else:
            result.observed = rule.from_score(found.value)[0]
            labelled = evidence.total(lambda tally: bool(tally.judged and tally.judged.is_sampled))
            reason += Reason.of("corrected", cases=cases_text(labelled), figure=rule.figure(found.value), bound=words)
        if status == "INCONCLUSIVE":
            reason += Reason.of("more_labels")
        return result.because(reason, status=status, judge=found.basis, bound=round(bound, 6))

    def rests_on_judge(self, rule: GateRule, evidence: Evidence) -> bool:
        judged = [(tally, tally.judged.blind) for tally in evidence.tallies if tally.judged]
        reads_verdicts = rule.reads_verdicts or self.may_rest_on_judge(rule)
        return reads_verdicts and any(rule.reading(tally) != rule.reading(blind) for tally, blind in judged)

    def estimate(self, rule: Bounded, evidence: Evidence) -> Estimate:
        return self._estimate(self._at_this_look(rule, evidence), evidence)

    def is_below_by_labels(self, rule: Bounded, evidence: Evidence, alpha: float) -> bool:
        """Whether the labelled sample shows the score to be under the bar, but for a chance of `alpha`."""
        if isinstance(rule, MaxOverRefusal):
            evidence = evidence.to_be_answered()
        if self.is_waived or not (evidence.has_sample and self.rests_on_judge(rule, evidence)):
            return False
        return _upper_bound(_strata(rule, evidence, 1, is_stratified=self.is_stratified), alpha) < rule.bar

    def _at_this_look(self, rule: R, evidence: Evidence) -> R:
        """Labelling more until a rule passes gives it several tries, so each gets only a part of the error rate."""
        if self.looks and evidence.has_sample and self.may_rest_on_judge(rule) and not self.is_waived:
            return dataclasses.replace(rule, alpha=rule.alpha / (self.looks + 0.5))
        return rule

    def _estimate(self, rule: Bounded, evidence: Evidence) -> Estimate:
        if evidence.has_sample:
            worst, best = (_strata(rule, evidence, view, is_stratified=self.is_stratified) for view in (0, 1))
            # A few labels alone must not block what the judge has passed.
            is_low = bounds.mean(rule.views(evidence)[1]) < rule.bar or _upper_bound(best, bounds.ALPHA) < rule.bar
            misses = is_low and corrected.estimate(best, 1) < rule.bar
            return Estimate("sample", corrected.lower_bound(worst, rule.alpha), misses, corrected.estimate(worst, 0))
        is_calibrated = self.is_calibrated(rule, evidence)
        low, high = rule.views(evidence if is_calibrated else evidence.without_judges())
        less, more = self.margins(rule) if is_calibrated else (0, 0)
        if is_calibrated and (rates := self._rates(rule)):
            lower = allowance.lower_bound(rule, evidence, rates)
        else:
            lower = max(0.0, bounds.lower_bound(low, rule.alpha) - less)
        return Estimate("calibration" if is_calibrated else "uncalibrated", lower, bounds.mean(high) + more < rule.bar)

    def may_rest_on_judge(self, rule: GateRule) -> bool:
        return (rule.reads_verdicts or isinstance(rule, MaxOverRefusal)) and bool(self._behind(rule))

    def is_calibrated(self, rule: GateRule, evidence: Evidence) -> bool:
        """Not where people have overturned more of these very cases than the calibration allows for."""
        if not all(each.errors for each in self._behind(rule)):
            return False
        overturned: Counter[float] = Counter()
        for tally, cases in evidence.tallies.items():
            if tally.judged and tally.judged.blind.own.unscored <= tally.judged.raw.own.unscored:
                overturned[_overrated(rule, tally.judged)] += cases
        return not any(overturned) or bounds.lower_bound(overturned) <= self.margins(rule)[0]

    def margins(self, rule: GateRule) -> tuple[float, float]:
        """By how much the judges' errors may have raised the mean score, and by how much they likely lowered it."""
        errors = [each.errors for each in self._behind(rule) if each.errors]
        with_passes, with_fails = rule.raised_by
        less = sum(with_passes * each.false_pass_bound + with_fails * each.false_fail_bound for each in errors)
        return min(1.0, less), sum(with_passes * each.false_fail + with_fails * each.false_pass for each in errors)

    def allowance_at_bar(self, rule: Bounded, alpha: float) -> float:
        """By how much calibrated judges may raise the score of a candidate at the bar, but for a chance of `alpha`."""
        return allowance.at_the_bar(rule, self._rates(rule), alpha)

    def _rates(self, rule: GateRule) -> allowance.Judges:
        return [(each.errors.rates, each.pairwise) for each in self._behind(rule) if each.errors and each.errors.rates]

    def _counted(self, rule: GateRule, evidence: Evidence, result: RuleResult) -> RuleResult:
        """A count cannot be corrected. It takes the word of a judge that is shown to hide few faults."""
        if not evidence.has_sample and not self.is_calibrated(rule, evidence):
            reason = Reason.of("by_judge", finding=result.why) + self._advice(rule)
            return result.because(reason, status="INCONCLUSIVE", judge="uncalibrated")
        basis: Basis = "sample" if evidence.has_sample else "calibration"
        bound, false_fails = self.margins(rule)
        likely = 0.0
        if evidence.has_sample:
            bound, likely = _hidden_faults(rule, evidence, is_stratified=self.is_stratified)
            false_fails = 0
        elif rates := self._rates(rule):
            missed = min(0.99, sum(each.false_passes.mean or 0 for each, _ in rates))
            caught = evidence.total(lambda tally: bool(tally.judged and rule.is_faulty(tally)))
            likely = round(caught * missed / (1 - missed))
        if result.status == "PASS" and bound > self.max_false_pass:
            doubt = Reason.of("false_passes_too_many", bound=percent(bound), limit=percent(self.max_false_pass))
        elif result.status == "PASS" and likely and evidence.total(rule.is_faulty) + likely > rule.threshold:
            doubt = Reason.of("hidden_faults", bound=percent(bound), more=f"{likely:,.0f}")
        elif result.status == "BLOCK" and false_fails >= 0.5:
            doubt = Reason.of("false_fails", bound=percent(bound))
        else:
            return result.because(result.why + Reason.of("false_passes", bound=percent(bound)), judge=basis)
        return result.because(result.why + doubt, status="INCONCLUSIVE", judge=basis)

    def _behind(self, rule: GateRule) -> Sequence[SliceJudge]:
        witnesses = self.witnesses.get(rule.slice, ())
        if rule.measure:
            return [each.for_measure(rule.measure) for each in witnesses if each.version in rule.measure.judges]
        if isinstance(rule, MaxOverRefusal):
            return [each for each in witnesses if each.decides_refusal]
        return [each for each in witnesses if isinstance(rule, WinRate) or not each.pairwise]

    def _advice(self, rule: GateRule) -> Reason:
        uncalibrated = [each for each in self._behind(rule) if not each.errors]
        if not uncalibrated:
            return Reason.of("calibration_contradicted") + Reason.of("calibrate")
        names = (Reason.of("judge_version", name=each.name, version=each.version) for each in uncalibrated)
        return Reason.of("uncalibrated", judges=joined("and", names)) + Reason.of("calibrate")


def _upper_bound(strata: Sequence[Stratum], alpha: float) -> float:
    flipped = [Stratum(each.size, {1 - value: n for value, n in each.sample.items()}) for each in strata]
    return 1 - corrected.lower_bound(flipped, alpha)


def _overrated(rule: GateRule, judged: Judged) -> float:
    """By how much the judge's word is better than people's, from 0 to 1."""
    if isinstance(rule, Bounded) and rule.measure and rule.measure.reads == "score":
        return max(0.0, rule.scores(judged.raw)[0] - rule.scores(judged.blind)[0])
    return float(_is_hidden(rule, judged))


def _is_hidden(rule: GateRule, judged: Judged) -> bool:
    """The judge saw no fault, and people did."""
    return rule.is_faulty(judged.blind) and not rule.is_faulty(judged.raw)


def _hidden_faults(rule: GateRule, evidence: Evidence, *, is_stratified: bool) -> tuple[float, float]:
    """Of the cases where the judge saw no fault: at most what share has one, and how many unlabelled ones likely do."""
    samples: dict[bool, Counter[float]] = defaultdict(Counter)
    unsampled: Counter[bool] = Counter()
    for tally, cases in evidence.tallies.items():
        if tally.judged and not rule.is_faulty(tally.judged.raw):
            stratum = is_stratified and tally.is_flagged
            if tally.judged.is_sampled:
                samples[stratum][float(_is_hidden(rule, tally.judged))] += int(cases)
            else:
                unsampled[stratum] += cases
    if not samples or unsampled.keys() - samples.keys():
        return 1.0, 0
    weights = {stratum: 1 + unsampled[stratum] / sample.total() for stratum, sample in samples.items()}
    kinds = [(value, weights[stratum], count) for stratum, own in samples.items() for value, count in own.items()]
    likely = sum(bounds.mean(sample) * unsampled[stratum] for stratum, sample in samples.items())
    return Rate(sorted(kinds), max(weights.values())).upper_bound(), likely


def _strata(rule: Bounded, evidence: Evidence, view: int, *, is_stratified: bool) -> list[Stratum]:
    """By the judge's own verdicts. A label outside the sample was not given at random, so it changes nothing here."""
    known: Counter[float] = Counter()
    sizes: Counter[tuple[int, bool]] = Counter()
    samples: dict[tuple[int, bool], Counter[float]] = defaultdict(Counter)
    for tally, cases in evidence.tallies.items():
        if tally.judged is None:
            known[rule.scores(tally)[view]] += cases
            continue
        score = rule.scores(tally.judged.raw)[0]
        # Within a group, every case must have been as likely as any other to be sampled.
        group = (score > 0) + (score == 1), is_stratified and tally.is_flagged
        sizes[group] += cases
        if tally.judged.is_sampled:
            samples[group][rule.scores(tally.judged.blind)[view]] += cases
    whole = [Stratum(known.total(), known)] if known else []
    return whole + [Stratum(sizes[group], samples[group]) for group in sorted(sizes)]
