"""Every kind of rule, with its label, its unit and its direction. Results and evidence name a rule by its key here."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tallystick.evals.gate import rules
from tallystick.evals.gate.class_rules import ClassRatio
from tallystick.evals.gate.measures import Measure
from tallystick.evals.gate.rules import GateRule
from tallystick.evals.suite.gate import MAX_REPEATS

SMALL_SLICES = "small_slices"


class Unit(enum.Enum):
    SHARE = enum.auto()
    POINTS = enum.auto()
    """A difference between two shares."""
    COUNT = enum.auto()
    SECONDS = enum.auto()
    DOLLARS = enum.auto()
    SCORE = enum.auto()
    """That of the score which the rule reads."""


@dataclass(frozen=True)
class RuleKind:
    label: str
    """In English. The catalogues translate it."""
    unit: Unit = Unit.COUNT
    """Of the threshold, and of what was observed."""
    make: Callable[..., GateRule] | None = None
    """None where the result rests on something other than the cases' outcomes."""
    is_floor: bool = False
    """More than the threshold passes."""
    only_failures_count: bool = False
    """Nothing but a failed try can count against it."""


def _pass_rate(label: str, k: int) -> RuleKind:
    return RuleKind(label, Unit.SHARE, partial(rules.PassRate, k=k), is_floor=True, only_failures_count=True)


KINDS = {
    "pass_rate": _pass_rate("Pass rate", 1),
    "win_rate": RuleKind("Win rate", Unit.SHARE, rules.WinRate, is_floor=True),
    "min_valid_n": RuleKind("Scored cases", Unit.COUNT, rules.MinValidN, is_floor=True),
    "max_failures": RuleKind("Failed cases", Unit.COUNT, rules.MaxFailures),
    "max_regressions": RuleKind("Regressions", Unit.COUNT, rules.MaxRegressions),
    "max_drop": RuleKind("Drop from the baseline", Unit.POINTS, rules.MaxDrop, only_failures_count=True),
    "max_flaky": RuleKind("Flaky cases", Unit.SHARE, rules.MaxFlaky, only_failures_count=True),
    "max_over_refusal": RuleKind("Over-refusal", Unit.SHARE, rules.MaxOverRefusal),
    "max_unscored": RuleKind("Unscored cases", Unit.SHARE, rules.MaxUnscored),
    "max_latency_p95": RuleKind("Latency, p95", Unit.SECONDS, partial(rules.MaxLatencyTail, level=95)),
    "max_latency_p99": RuleKind("Latency, p99", Unit.SECONDS, partial(rules.MaxLatencyTail, level=99)),
    "max_cost_p95": RuleKind("Cost, p95", Unit.DOLLARS, partial(rules.MaxCostTail, level=95)),
    "max_cost_p99": RuleKind("Cost, p99", Unit.DOLLARS, partial(rules.MaxCostTail, level=99)),
    "min_mean": RuleKind("Mean", Unit.SCORE, rules.MinMean, is_floor=True),
    "max_mean": RuleKind("Mean", Unit.SCORE, rules.MinMean),
    "max_mean_drop": RuleKind("Drop from the baseline", Unit.SCORE, rules.MeanDrop),
    "max_rise": RuleKind("Rise from the baseline", Unit.SCORE, rules.MeanDrop),
    "min_precision": RuleKind("Precision", Unit.SHARE, ClassRatio, is_floor=True, only_failures_count=True),
    "min_recall": RuleKind("Recall", Unit.SHARE, ClassRatio, is_floor=True, only_failures_count=True),
    "min_f1": RuleKind("F1", Unit.SHARE, ClassRatio, is_floor=True, only_failures_count=True),
    "max_gap": RuleKind("Gap between public and fresh cases", Unit.POINTS),
    "max_cost": RuleKind("Spending cap", Unit.DOLLARS),
    "max_disagreement": RuleKind("Judge against people", Unit.SHARE),
    "human_sample": RuleKind("Labelled cases", is_floor=True),
    "min_sealed": RuleKind("Sealed cases", is_floor=True),
    SMALL_SLICES: RuleKind("Slices too small to show"),
    "min_cases": RuleKind("Cases left in the holdout", is_floor=True),
    "on_leak": RuleKind("Leaked cases"),
    "batch": RuleKind("Calls waiting in batches"),
    "unfinished": RuleKind("Unfinished"),
    "partial": RuleKind("Partial run"),
}


def pass_hat_name(k: int) -> str:
    """The name of the rule on pass^k."""
    return f"pass_hat_{k}"


_K_BY_NAME = {pass_hat_name(k): k for k in range(1, MAX_REPEATS + 1)}


def parts_of(name: str) -> tuple[str, str]:
    """What a rule reads, and its kind, as in `checks.no_pii` and `max_failures`. Most read no one thing."""
    if not name.startswith(("checks.", "scores.")):
        return "", name
    subject, _, kind = name.rpartition(".")
    return subject, kind


def kind_of(name: str) -> RuleKind:
    """A rule that is not listed, such as `min_recent_30d`, is a count whose label is its name."""
    subject, name = parts_of(name)
    if subject.startswith("scores.") and name == "max_drop":
        name = "max_mean_drop"
    if k := _K_BY_NAME.get(name):
        return _pass_rate(f"pass^{k}", k)
    return KINDS.get(name) or RuleKind(name)


def rule_named(slice_name: str, name: str, threshold: float, alpha: float, measure: Measure | None = None) -> GateRule:
    """Raises `ValueError` for a name that no rule on outcomes has."""
    make = kind_of(name).make
    if make is None:
        raise ValueError(f"there is no rule called {name!r}")
    return make(slice_name, name, threshold, alpha=alpha, measure=measure)
