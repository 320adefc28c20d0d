"""Which cases stand behind a verdict, so that a report with room for only some of them shows those first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tallystick.evals.datasets.slices import DEV
from tallystick.evals.gate.evidence import counted_in, tally_of
from tallystick.evals.gate.kinds import parts_of
from tallystick.evals.reports.pass_rates import counts_failures
from tallystick.evals.storage.catalogue import change_of, is_withheld
from tallystick.evals.storage.listing import CHANGE, COST, LATENCY, figures_of
from tallystick.evals.storage.results import CaseResult, RuleResult, RunResult


class ShownCase(NamedTuple):
    case: CaseResult
    rules: list[RuleResult]
    """The unmet rules that it counts against."""

    @property
    def blocks(self) -> bool:
        return any(rule.status == "BLOCK" for rule in self.rules)


class FigureLimit(NamedTuple):
    """Where one of a case's `figures_of` begins to count against a rule."""

    figure: str
    limit: float
    is_floor: bool

    def is_broken_by(self, case: CaseResult) -> bool:
        value = figures_of(case).get(self.figure)
        return value is not None and (value < self.limit if self.is_floor else value > self.limit)


def limit_of(rule: RuleResult) -> FigureLimit | None:
    """None for a rule that reads outcomes, and no figure."""
    subject, kind = parts_of(rule.rule)
    score = subject.removeprefix("scores.")
    if subject.startswith("scores.") and kind in ("max_drop", "max_rise"):
        return FigureLimit(CHANGE + score, 0, is_floor=kind == "max_drop")
    if kind in ("min_mean", "max_mean"):
        return FigureLimit(score, rule.threshold, is_floor=kind == "min_mean")
    if kind.startswith("max_latency_"):
        return FigureLimit(LATENCY, rule.threshold, is_floor=False)
    if kind.startswith("max_cost_"):
        return FigureLimit(COST, rule.threshold, is_floor=False)
    return None


def check_named(subject: str, checks: Sequence[str]) -> str:
    """The check that a rule on `checks.NAME…` reads. A name may hold a dot, so the longest that fits is taken."""
    fitting = (each for each in checks if f"{subject}.".startswith(f"checks.{each}."))
    return max(fitting, key=len, default="")


def checks_of(report: RunResult) -> list[str]:
    return list(dict.fromkeys(name for figures in report.slices.values() for name in figures.checks))


def worth_showing(report: RunResult, cases: Iterable[CaseResult]) -> list[CaseResult]:
    """Those that did not pass, and those that did and still count against a rule, as a slow one may."""
    on_figures = [rule for rule in report.rules if rule.status != "PASS" and limit_of(rule)]
    return [
        case
        for case in cases
        if not case.is_clear or _lost_a_duel(case) or any(_counts_against(case, rule, "") for rule in on_figures)
    ]


def _lost_a_duel(case: CaseResult) -> bool:
    return any(trial.duel and trial.duel.won is False for trial in case.trials)


def what_blocks_first(report: RunResult) -> list[ShownCase]:
    """The cases that may be shown, and are worth showing.

    Of the rules that block, the one with the fewest cases leads. Otherwise the hundreds of failures behind a pass
    rate would crowd out the few that break a rule with no tolerance.
    """
    worst = {case.id for case in report.worst}
    rest = [case for case in worth_showing(report, report.cases) if case.id not in worst]
    shown = [ShownCase(case, []) for case in (*report.worst, *rest) if not is_withheld(case)]
    checks = checks_of(report)
    weights: dict[str, tuple[int, int]] = {}
    for rule in report.rules:
        if rule.status == "PASS":
            continue
        check = check_named(parts_of(rule.rule)[0], checks)
        against = [each for each in shown if _counts_against(each.case, rule, check)]
        weight = (0 if rule.status == "BLOCK" else 1, len(against))
        for each in against:
            each.rules.append(rule)
            weights[each.case.id] = min(weight, weights.get(each.case.id, weight))

    def place(each: ShownCase) -> tuple[tuple[int, int], bool, bool, bool]:
        case = each.case
        return weights.get(case.id, (2, 0)), DEV in case.slices, change_of(case) != "lost", case.status != "failed"

    return sorted(shown, key=place)


def _counts_against(case: CaseResult, rule: RuleResult, check: str) -> bool:
    if rule.slice not in counted_in(case.slices):
        return False
    if limit := limit_of(rule):
        return limit.is_broken_by(case)
    subject, kind = parts_of(rule.rule)
    if subject and check not in case.failed_checks:
        return False
    match kind:
        case "max_regressions":
            return tally_of(case).regressed
        case "max_drop":
            return change_of(case) == "lost"
        case "max_flaky":
            return {"passed", "failed"} <= {trial.status for trial in case.trials}
        case "max_unscored":
            return not all(trial.is_scored for trial in case.trials)
        case "max_over_refusal":
            return not case.may_refuse and any(trial.refused for trial in case.trials)
        case "win_rate":
            return _lost_a_duel(case)
    return counts_failures(kind) and case.status == "failed"
