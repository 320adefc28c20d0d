"""The gate's rules. Each looks at a slice twice: with everything unknown going against the candidate, and going for it.

A rule passes only in the first view and blocks only in the second. So an error can neither help a release nor be
held against it, and between the two the answer is INCONCLUSIVE.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tallystick.evals.gate.evidence import Count, Evidence, Tally, gain, known_share, observed_pass_hat_k
from tallystick.evals.gate.measures import Measure, is_only_rounded
from tallystick.evals.storage.results import RuleResult, Verdict
from tallystick.locales.reasons import Reason
from tallystick.stats import bounds, sequential
from tallystick.stats.repeats import pass_hat_k, percentile

_SLACK = 1e-12
_UNSCORED = Count(0, 0, 1)

Views = tuple[Counter[float], Counter[float]]


def percent(share: float) -> str:
    """Never rounds to 0% or 100% a share that is neither."""
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def amount(value: float) -> str:
    """A score, to four figures or to the whole number."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cases_text(number: float) -> Reason:
    """Such as "1 case" or "12 cases"."""
    return Reason.of("cases", n=number)


def some_of(some: float, total: float) -> Reason:
    """Such as "3 of 12 cases"."""
    return Reason.of("some_cases", some=some, cases=cases_text(total))


def _cases_in(sample: Counter[float], evidence: Evidence) -> Reason:
    some = round(sample.total())
    return some_of(some, evidence.size) if some < evidence.size else cases_text(evidence.size)


@dataclass(frozen=True)
class GateRule:
    slice: str
    name: str
    threshold: float
    alpha: float = field(default=bounds.ALPHA, kw_only=True)
    measure: Measure | None = field(default=None, kw_only=True)
    """The one check or score that it reads. None for a rule on whole trials."""
    reads_verdicts: ClassVar[bool] = False
    """A judge's verdict can change its answer."""

    raised_by: ClassVar[tuple[float, float]] = 1, 0
    """By how much a judge's false pass, and its false fail, can raise a case's score."""

    @property
    def source(self) -> str:
        """The key of its evidence."""
        return self.measure.within(self.slice) if self.measure else self.slice

    def is_faulty(self, tally: Tally) -> bool:
        """Whether the case may count against the candidate."""
        return False

    def reading(self, tally: Tally) -> object:
        """All that the rule takes from a case."""
        return tally

    def evaluate(self, evidence: Evidence) -> RuleResult:
        if not evidence.size:
            return self._result("INCONCLUSIVE", Reason.of("not_measured" if self.measure else "no_cases"))
        if not evidence.valid_n and self.measure and self.measure.reads == "score":
            return self._result("INCONCLUSIVE", Reason.of("no_such_score", cases=cases_text(evidence.size)))
        if not evidence.valid_n:
            return self._result("INCONCLUSIVE", Reason.of("none_scored", cases=cases_text(evidence.size)))
        result = self._judge(evidence)
        is_open = result.status == "INCONCLUSIVE" and self.reads_verdicts
        if is_open and evidence.total(lambda each: each.own.measured):
            return result.because(result.why + Reason.of("only_measured"))
        return result

    def least_cases(self) -> int | None:
        """The fewest cases with which a candidate that does nothing wrong passes; None when no number will do."""
        return 1

    def _judge(self, evidence: Evidence) -> RuleResult:
        raise NotImplementedError

    def _result(
        self, status: Verdict, reason: Reason, observed: float | None = None, bound: float | None = None
    ) -> RuleResult:
        return RuleResult.of(self.slice, self.name, status, reason, self.threshold, observed, bound)


class MinValidN(GateRule):
    def least_cases(self) -> int:
        return max(1, int(self.threshold))

    def _judge(self, evidence: Evidence) -> RuleResult:
        scored = evidence.valid_n
        reason = Reason.of("scored", scored=scored, cases=cases_text(evidence.size), least=f"{self.threshold:,.0f}")
        return self._result("PASS" if scored >= self.threshold else "INCONCLUSIVE", reason, scored)


class MaxUnscored(GateRule):
    def _judge(self, evidence: Evidence) -> RuleResult:
        unscored = evidence.total(lambda tally: tally.own.missing > 0)
        share = unscored / evidence.size
        some = some_of(unscored, evidence.size)
        if share <= self.threshold + _SLACK:
            return self._result("PASS", Reason.of("unscored_allowed", some=some, limit=percent(self.threshold)), share)
        if evidence.total(lambda tally: tally.own.missing - tally.abstained):
            return self._result("INCONCLUSIVE", Reason.of("unscored_errors", some=some), share)
        return self._result("INCONCLUSIVE", Reason.of("unscored_abstained", some=some), share)


class Census(GateRule):
    """A limit on a number of cases. It speaks of these cases alone, so it needs no bound."""

    code: ClassVar[str]
    """Of its reason."""
    reads_verdicts = True

    def reading(self, tally: Tally) -> object:
        return self.certain(tally), self.possible(tally)

    def is_faulty(self, tally: Tally) -> bool:
        return self.possible(tally)

    def certain(self, tally: Tally) -> bool:
        raise NotImplementedError

    def possible(self, tally: Tally) -> bool:
        raise NotImplementedError

    def _judge(self, evidence: Evidence) -> RuleResult:
        certain = evidence.total(self.certain)
        possible = evidence.total(self.possible)
        reason = Reason.of(self.code, some=some_of(certain, evidence.size), limit=f"{self.threshold:,.0f}")
        if certain > self.threshold:
            return self._result("BLOCK", reason, certain)
        if possible <= self.threshold:
            return self._result("PASS", reason, certain)
        return self._result("INCONCLUSIVE", reason + Reason.of("more_open", more=possible - certain), certain)


class MaxFailures(Census):
    code = "failures"

    def certain(self, tally: Tally) -> bool:
        return tally.own.failed > 0

    def possible(self, tally: Tally) -> bool:
        return tally.own.at_worst < 1


class MaxRegressions(Census):
    code = "regressions"
    raised_by = 1, 1

    def certain(self, tally: Tally) -> bool:
        return tally.regressed

    def possible(self, tally: Tally) -> bool:
        return (tally.baseline or _UNSCORED).failed == 0 and tally.own.at_worst < 1


class Bounded(GateRule):
    """The mean of a per-case score in [0, 1] must be shown, with 95% confidence, to reach `bar`."""

    faultless: ClassVar[float] = 1.0
    """The score of a case with nothing against it."""
    to_learn: ClassVar[str] = "score_the_rest"
    """The code of the advice on what is unknown."""
    reads_verdicts = True

    @property
    def bar(self) -> float:
        return self.threshold

    def views(self, evidence: Evidence) -> Views:
        """The cases' scores at worst and at best."""
        worst = evidence.sample(lambda tally: self.scores(tally)[0])
        best = evidence.sample(lambda tally: self.scores(tally)[1])
        return worst, best

    def scores(self, tally: Tally) -> tuple[float, float]:
        raise NotImplementedError

    def reading(self, tally: Tally) -> object:
        return self.scores(tally)

    def is_faulty(self, tally: Tally) -> bool:
        return self.scores(tally)[0] < self.faultless

    def figure(self, score: float) -> Reason | str:
        return percent(self.from_score(score)[0])

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        """The observed figure, and the words for it and for the threshold."""
        raise NotImplementedError

    def from_score(self, score: float) -> tuple[float, Reason]:
        """A bound on the mean score, in the rule's own terms."""
        return score, Reason.of("at_least", figure=percent(score))

    def least_cases(self) -> int | None:
        return 1 if self.bar >= 1 else bounds.cases_needed({self.faultless: 1}, self.bar, self.alpha)

    def lower_bound(
        self, worst: Counter[float], evidence: Evidence, alpha: float, *, is_sequential: bool = False
    ) -> float:
        """Of the mean score. `worst` is that view of `evidence`."""
        return sequential.lower_bound(worst, alpha) if is_sequential else bounds.lower_bound(worst, alpha)

    def status(self, views: Views) -> Verdict:
        worst, best = views
        if not worst:
            return "INCONCLUSIVE"
        # No sample can prove a rate of 100%, so that bar asks only that every case here meets it.
        if bounds.mean(worst) == 1 if self.bar >= 1 else bounds.clears(worst, self.bar, self.alpha):
            return "PASS"
        return "BLOCK" if bounds.mean(best) < self.bar - _SLACK else "INCONCLUSIVE"

    def _judge(self, evidence: Evidence) -> RuleResult:
        worst, best = views = self.views(evidence)
        status = self.status(views)
        observed, reason = self.finding(evidence)
        if not worst or (self.bar >= 1 and status != "INCONCLUSIVE"):
            return self._result(status, reason, observed)
        bound, bound_text = self.from_score(self.lower_bound(worst, evidence, self.alpha))
        unknown = bounds.mean(worst) < bounds.mean(best) - _SLACK
        if self.measure and self.measure.reads == "score" and all(map(is_only_rounded, evidence.tallies)):
            unknown = False
        if status != "BLOCK":
            reason += Reason.of("bound_with_unscored" if unknown else "bound", bound=bound_text)
        if status == "INCONCLUSIVE" and unknown and self.status((best, best)) == "PASS":
            reason += Reason.of(self.to_learn)
        elif status == "INCONCLUSIVE" and (needed := bounds.cases_needed(best, self.bar, self.alpha)):
            reason += Reason.of("more_cases", more=max(1, needed - round(best.total())))
        elif status == "INCONCLUSIVE":
            reason += Reason.of("too_close")
        return self._result(status, reason, observed, round(bound, 6))


@dataclass(frozen=True)
class PassRate(Bounded):
    """pass^k: the chance that k tries of a case all pass. With k = 1, the pass rate."""

    k: int = 1
    can_be_predicted: ClassVar[bool] = True
    """An earlier run's results can shorten its sequential test."""

    def scores(self, tally: Tally) -> tuple[float, float]:
        own = tally.own
        return pass_hat_k(own.passed, own.trials, self.k), pass_hat_k(own.trials - own.failed, own.trials, self.k)

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        rate = observed_pass_hat_k(evidence, self.k)
        cases = cases_text(evidence.size)
        if evidence.valid_n != evidence.size:
            cases = Reason.of("scored_cases", scored=evidence.valid_n, cases=cases)
        bar = percent(self.threshold)
        seen = Reason.of("not_known") if rate is None else percent(rate)
        if rate is not None and seen == bar and abs(rate - self.threshold) > _SLACK:
            seen = f"{rate * 100:.6g}%"
        if self.k == 1:
            return rate, Reason.of("pass_rate", seen=seen, cases=cases, bar=bar)
        return rate, Reason.of("pass_hat_k", k=self.k, seen=seen, cases=cases, bar=bar)


class MaxDrop(Bounded):
    """Each case's difference from the baseline, moved from [-1, 1] to [0, 1]."""

    faultless = 0.5
    raised_by = 0.5, 0.5

    @property
    def bar(self) -> float:
        return (1 - self.threshold) / 2

    def scores(self, tally: Tally) -> tuple[float, float]:
        own = tally.own
        baseline = tally.baseline or _UNSCORED
        return (1 + own.at_worst - baseline.at_best) / 2, (1 + own.at_best - baseline.at_worst) / 2

    def figure(self, score: float) -> Reason | str:
        return Reason.of("points", points=f"{(2 * score - 1) * 100:+.1f}")

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        gains = evidence.sample(gain)
        limit = Reason.of("points", points=f"{self.threshold * 100:.1f}")
        if not gains:
            return None, Reason.of("drop_unknown", limit=limit)
        change = bounds.mean(gains)
        points = Reason.of("points", points=f"{change * 100:+.1f}")
        return 0.0 - change, Reason.of("drop", change=points, cases=_cases_in(gains, evidence), limit=limit)

    def from_score(self, score: float) -> tuple[float, Reason]:
        return 1 - 2 * score, Reason.of("no_worse", figure=self.figure(score))


class MinMean(PassRate):
    """A score's mean. Each case's is moved from the score's range to [0, 1], with 1 at the better end."""

    @property
    def _range(self) -> Measure:
        assert self.measure is not None
        return self.measure

    @property
    def bar(self) -> float:
        return self._range.share_of(self.threshold)

    def scores(self, tally: Tally) -> tuple[float, float]:
        return tally.own.at_worst, tally.own.at_best

    def figure(self, score: float) -> Reason | str:
        return amount(self._range.value_of(score))

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        shares = evidence.sample(lambda tally: known_share(tally.own))
        mean = round(self._range.value_of(bounds.mean(shares)), 9) if shares else None
        bar = amount(self.threshold)
        seen = Reason.of("not_known") if mean is None else amount(mean)
        if seen == bar and mean != self.threshold:
            seen = f"{mean:.9g}"
        code = "mean_under" if self._range.is_reversed else "mean"
        return mean, Reason.of(code, seen=seen, cases=_cases_in(shares, evidence), bar=bar)

    def from_score(self, score: float) -> tuple[float, Reason]:
        code = "at_most" if self._range.is_reversed else "at_least"
        return self._range.value_of(score), Reason.of(code, figure=self.figure(score))


class MeanDrop(MaxDrop):
    """How far a score's mean is on the worse side of the baseline's, in the score's own units."""

    @property
    def _width(self) -> float:
        assert self.measure is not None
        return self.measure.high - self.measure.low

    @property
    def _is_reversed(self) -> bool:
        return self.measure is not None and self.measure.is_reversed

    @property
    def bar(self) -> float:
        return (1 - self.threshold / self._width) / 2

    def figure(self, score: float) -> Reason | str:
        gained = round((2 * score - 1) * self._width, 9)
        change = 0.0 - gained if self._is_reversed else gained
        return amount(change) if change < 0 else f"+{amount(abs(change))}"

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        gains = evidence.sample(gain)
        limit = amount(self.threshold)
        if not gains:
            return None, Reason.of("mean_change_unknown", limit=limit)
        score = (1 + bounds.mean(gains)) / 2
        code = "mean_rise" if self._is_reversed else "mean_drop"
        reason = Reason.of(code, change=self.figure(score), cases=_cases_in(gains, evidence), limit=limit)
        return round(self.from_score(score)[0], 9), reason

    def from_score(self, score: float) -> tuple[float, Reason]:
        return (1 - 2 * score) * self._width, Reason.of("no_worse", figure=self.figure(score))


class WinRate(Bounded):
    """The share of replies that beat the baseline's. A tie is not a win, and neither are orders that disagree."""

    to_learn = "score_or_label"

    def scores(self, tally: Tally) -> tuple[float, float]:
        wins = tally.wins or _UNSCORED
        return wins.at_worst, wins.at_best

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        shares = evidence.sample(lambda tally: known_share(tally.wins))
        if not shares:
            return None, Reason.of("win_rate_unknown", bar=percent(self.threshold))
        rate = bounds.mean(shares)
        cases = _cases_in(shares, evidence)
        return rate, Reason.of("win_rate", seen=percent(rate), cases=cases, bar=percent(self.threshold))


class _Ceiling(Bounded):
    """A share of something unwanted. A case's score is 1 less its share."""

    @property
    def bar(self) -> float:
        return 1 - self.threshold

    def from_score(self, score: float) -> tuple[float, Reason]:
        return 1 - score, Reason.of("at_most", figure=percent(1 - score))


class MaxFlaky(_Ceiling):
    raised_by = 1, 1

    def scores(self, tally: Tally) -> tuple[float, float]:
        return float(not (tally.is_flaky or tally.own.unscored)), float(not tally.is_flaky)

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        share = evidence.total(lambda tally: tally.is_flaky) / evidence.valid_n
        return share, Reason.of("flaky", seen=percent(share), limit=percent(self.threshold))


class MaxOverRefusal(_Ceiling):
    """Of the refusals that were found. `Standing` allows for those that the phrases, or a judge, have missed."""

    reads_verdicts = False

    def views(self, evidence: Evidence) -> Views:
        return super().views(evidence.to_be_answered())

    def scores(self, tally: Tally) -> tuple[float, float]:
        return 1 - (tally.refused + tally.own.missing) / tally.own.trials, 1 - tally.refused / tally.own.trials

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        def refused(tally: Tally) -> float | None:
            answered = tally.own.trials - tally.own.missing
            return None if tally.may_refuse or not answered else tally.refused / answered

        share = evidence.mean(refused)
        if share is None:
            return None, Reason.of("refused_unknown")
        return share, Reason.of("refused", seen=percent(share), limit=percent(self.threshold))


@dataclass(frozen=True)
class MaxTail(Bounded):
    """A p95 is within a limit exactly when 95% of replies are, and that share can be bounded like any other.

    A new quantity is a subclass, and a field of `ReplyOutline`.
    """

    level: int
    quantity: ClassVar[Literal["latency", "cost"]]
    written: ClassVar[str]
    """The format of a value, with its unit."""
    reads_verdicts = False
    to_learn = "measure_the_rest"

    @property
    def bar(self) -> float:
        return self.level / 100

    def views(self, evidence: Evidence) -> Views:
        worst, best = (each.copy() for each in evidence.tails.get(self.name, (Counter(), Counter())))
        for case in evidence.cases:
            values = [getattr(trial.reply, self.quantity, None) for trial in case.trials]
            over = sum(value is not None and value > self.threshold for value in values)
            worst[1 - (over + values.count(None)) / len(values)] += 1
            best[1 - over / len(values)] += 1
        return worst, best

    def finding(self, evidence: Evidence) -> tuple[float | None, Reason]:
        known = sorted(value for reply in evidence.replies() if (value := getattr(reply, self.quantity)) is not None)
        value = percentile(known, self.level) if known else None
        seen = Reason.of("not_known") if value is None else self.written.format(value)
        limit = self.written.format(self.threshold)
        return value, Reason.of("tail", level=self.level, measure=Reason.of(self.quantity), seen=seen, limit=limit)

    def from_score(self, score: float) -> tuple[float, Reason]:
        return score, Reason.of("replies_within", figure=percent(score))


class MaxLatencyTail(MaxTail):
    quantity = "latency"
    written = "{:.4g} s"


class MaxCostTail(MaxTail):
    quantity = "cost"
    written = "${:.4g}"
