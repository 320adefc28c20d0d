"""What a suite says about its gate: the rules of a slice, and what it asks of a judge."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from tallystick.documents.settings import Count, Duration, FileName, Settings, Share
from tallystick.evals.suite.values import Dollars

if TYPE_CHECKING:
    RepeatCount = int
else:
    RepeatCount = str

MAX_REPEATS = 1000


class Gap(Settings, frozen=True, kw_only=True):
    """How much better than on fresh cases a slice may score.

    Fields:
        limit: The greatest gap that `max_gap` allows.
        against: The slice of fresh cases.
        references: A file of reference models' scores on every case of both slices.
        chance: What guessing scores: 0.25 for four choices.

    Example:
        Rules(max_gap=Gap(limit=0.05, against="challenge"))
    """

    limit: Share
    against: str
    references: FileName | None = None
    chance: Share = 0.0


class ClassRules(Settings, frozen=True, kw_only=True):
    """What one class of a `label` check, or one field of a `fields` check, must show in a slice.

    Fields:
        min_precision, min_recall, min_f1: The least precision, recall and F1. Each holds only when its bound does.

    Example:
        CheckRules(classes={"refund": ClassRules(min_recall=0.9)})
    """

    min_precision: Share | None = None
    min_recall: Share | None = None
    min_f1: Share | None = None


class OutcomeRules(Settings, frozen=True, kw_only=True):
    """The rules on passes and failures, which a slice and one check in it can both be held to."""

    pass_rate: Share | None = None
    max_failures: Count | None = None
    min_valid_n: Count | None = None
    max_drop: Share | None = None
    max_regressions: Count | None = None


class CheckRules(OutcomeRules, frozen=True, kw_only=True):
    """What one check must show in a slice, whatever the other checks make of the same replies.

    Fields:
        pass_rate, max_failures, min_valid_n, max_drop, max_regressions: As for `Rules`, by this check alone.
        classes, fields: For a class of a `label` check, or a field of a `fields` check, its `ClassRules`.

    Example:
        Rules(checks={"no_pii": CheckRules(max_failures=0), "helpful": CheckRules(pass_rate=0.8)})
    """

    classes: dict[str, ClassRules] | None = None
    fields: dict[str, ClassRules] | None = None


class ScoreRules(Settings, frozen=True, kw_only=True):
    """What the mean of one score must show in a slice, in the score's own units.

    Fields:
        min_mean, max_drop: The least mean, and how far it may be below the baseline's, paired by case.
        max_mean, max_rise: The same for a score of which less is better.

    Example:
        Rules(scores={"retrieval.recall": ScoreRules(min_mean=0.7, max_drop=0.05)})
    """

    min_mean: float | None = None
    max_drop: float | None = None
    max_mean: float | None = None
    max_rise: float | None = None


class Rules(OutcomeRules, frozen=True, kw_only=True):
    """What one slice must show.

    A rule on a rate or a percentile holds only when its confidence bound does. A rule on a count is taken as it is.

    Fields:
        pass_rate: The least mean of each case's share of passes.
        max_failures: The most cases with a failed trial.
        min_valid_n: The fewest cases with a scored trial. With fewer, the verdict is INCONCLUSIVE.
        max_drop: How far the pass rate may be below the baseline's, paired by case.
        max_regressions: The most cases that passed every try with the baseline, and now have a failed one.
        win_rate: The least share of replies that beat the baseline's, by a pairwise judge.
        max_over_refusal: The greatest share of refusals, leaving out cases whose checks accept one.
        max_flaky: The greatest share of cases that both pass and fail across repeats.
        pass_hat_k: For a number of tries, the least chance that all of them pass, as `{3: 0.8}`.
        max_latency_p95, max_latency_p99: The time within which 95% or 99% of replies come.
        max_cost_p95, max_cost_p99: The same for cost, in US dollars at list prices.
        min_recent: For an age, the fewest cases that are newer, as `{"90d": 20}`.
        max_gap: A `Gap`.
        checks: For a check's name, its `CheckRules`.
        scores: For a score's name, as `similarity` or `retrieval.recall`, its `ScoreRules`.

    Example:
        Rules(pass_rate=0.9, max_drop=0.02, max_latency_p95="5s")
    """

    win_rate: Share | None = None
    max_over_refusal: Share | None = None
    max_flaky: Share | None = None
    pass_hat_k: dict[RepeatCount, Share] | None = None
    max_latency_p95: Duration | None = None
    max_latency_p99: Duration | None = None
    max_cost_p95: Dollars | None = None
    max_cost_p99: Dollars | None = None
    min_recent: dict[str, Count] | None = None
    max_gap: Gap | None = None
    checks: dict[str, CheckRules] | None = None
    scores: dict[str, ScoreRules] | None = None


class Judging(Settings, frozen=True, kw_only=True):
    """What the gate asks of a judge before it takes its word.

    Fields:
        waive_calibration: A reason to take the judge's word with no labels. The report shows it.
        max_false_pass: The greatest share of bad replies that the judge may pass, for a rule on a count.

    Example:
        Judging(max_false_pass=0.05)
    """

    waive_calibration: Annotated[str, Meta(pattern=r"\S")] | None = None
    max_false_pass: Share = 0.1
