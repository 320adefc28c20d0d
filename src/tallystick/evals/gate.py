"""Reads a suite's `gate` into rules, and joins their results into one verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tallystick.documents.settings import Place, seconds
from tallystick.evals import rules
from tallystick.evals.evidence import Evidence
from tallystick.evals.results import RuleResult, Verdict
from tallystick.evals.rules import Rule, cases_text
from tallystick.evals.slices import DEV, OVERALL, Slices
from tallystick.evals.suite import Rules, Suite, given
from tallystick.stats.bounds import ALPHA

_PLAIN: dict[str, type[Rule]] = {
    "pass_rate": rules.PassRate,
    "max_failures": rules.MaxFailures,
    "min_valid_n": rules.MinValidN,
    "max_drop": rules.MaxDrop,
    "max_regressions": rules.MaxRegressions,
    "win_rate": rules.WinRate,
    "max_over_refusal": rules.MaxOverRefusal,
    "max_flaky": rules.MaxFlaky,
}


class Gate:
    def __init__(self, suite: Suite, slices: Slices, place: Place, entrants: int = 1) -> None:
        """The best of several candidates is picked, so they share the error rate."""
        self.max_unscored = suite.max_unscored
        self.rules: list[Rule] = []
        written = {OVERALL: Rules(max_failures=0)} if suite.gate is None else suite.gate
        if not written:
            raise place.error("the gate is empty, and would pass anything. Add a rule, or remove `gate`.")
        for name, slice_rules in written.items():
            slices.require(name, place[name])
            if name == DEV:
                raise place[name].error("dev cases are for tuning, and cannot gate a release. Remove these rules.")
            if not (
                found := [
                    rule
                    for key, value in given(slice_rules).items()
                    for rule in _read(name, key, value, suite, place[name][key])
                ]
            ):
                raise place[name].error("the slice has no rules. Add one, such as `pass_rate: 0.9`.")
            self.rules += [replace(rule, alpha=rule.alpha / entrants) for rule in found]
        self.slices = list(written)

    def content(self) -> list[Any]:
        shared = {rule.alpha for rule in self.rules} - {ALPHA}
        return [self.max_unscored, [[rule.slice, rule.name, rule.threshold] for rule in self.rules], *shared]

    def hopeless(self, sizes: Mapping[str, int]) -> Iterator[str]:
        """Names the rules that this many cases can hardly meet."""
        for rule in self.rules:
            size, least = sizes.get(rule.slice, 0), rule.least_cases()
            written = f"{rule.slice}: `{rule.name}: {rule.threshold:g}`"
            if least is None:
                yield f"{written} passes only a proven gain. To forbid losses, use `max_regressions: 0`."
            elif size < least:
                even = {rules.MaxDrop: " even with no change", rules.MinValidN: ""}.get(
                    type(rule), " even if all are good"
                )
                yield f"{written} needs {cases_text(least)}{even}, and the slice has {size:,}."

    def judge(self, evidence: Mapping[str, Evidence], decide: Callable[[Rule], RuleResult]) -> list[RuleResult]:
        unscored = [
            rules.MaxUnscored(name, "max_unscored", self.max_unscored)
            for name in dict.fromkeys([OVERALL, *self.slices])
            if name in evidence and evidence[name].total(lambda tally: tally.own.unscored)
        ]
        return [*map(decide, self.rules), *(rule.judge(evidence[rule.slice]) for rule in unscored)]


def verdict_of(results: list[RuleResult]) -> Verdict:
    statuses = {result.status for result in results}
    return "BLOCK" if "BLOCK" in statuses else "PASS" if statuses == {"PASS"} else "INCONCLUSIVE"


def _read(slice_name: str, key: str, value: Any, suite: Suite, place: Place) -> Iterator[Rule]:
    if key in ("max_drop", "max_regressions", "win_rate") and suite.baseline is None:
        raise place.error("there is nothing to compare with. Add a `baseline`.")
    if key == "max_flaky" and suite.repeats < 2:
        raise place.error("one try cannot show flakiness. Set `repeats` to 2 or more.")
    if key in _PLAIN:
        yield _PLAIN[key](slice_name, key, value)
    elif key == "pass_hat_k":
        for k, bar in value.items():
            if not (str(k).isdecimal() and 1 <= int(k) <= suite.repeats):
                raise place.error(
                    f"k is {k}, but must be from 1 to `repeats`, which is {suite.repeats}. Change either."
                )
            yield rules.PassRate(slice_name, f"pass_hat_{k}", bar, int(k))
    elif "latency" in key:
        yield rules.MaxTail(slice_name, key, seconds(value, place), "latency", int(key[-2:]))
    else:
        yield rules.MaxTail(slice_name, key, value, "cost", int(key[-2:]))
