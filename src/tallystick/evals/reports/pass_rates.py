"""Whether a run has a pass rate to show. The terminal, the files and the console all ask here, so that they agree."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from tallystick.errors import InputError
from tallystick.evals.gate.kinds import kind_of, parts_of
from tallystick.evals.storage.history import report_of
from tallystick.evals.storage.results import RunResult, RunSummary
from tallystick.ledger import Ledger


def counts_failures(rule: str) -> bool:
    return parts_of(rule)[1] == "max_failures" or kind_of(rule).only_failures_count


def has_pass_rate(report: RunResult) -> bool:
    """Not where the checks only give scores. Nor with a pairwise judge alone, under which every reply "passes"."""
    slices = report.slices.values()
    if any(counts_failures(rule.rule) for rule in report.rules) or any(each.failed for each in slices):
        return True
    if any(judge.pairwise for judge in report.judges):
        return any(check.scored for each in slices for check in each.checks.values())
    return any(each.scored_trials for each in slices) or not any(each.measured for each in slices)


def pass_rate_of(report: RunResult, slice_name: str) -> float | None:
    """None also where the run has no such slice."""
    if slice_name in report.slices and has_pass_rate(report):
        return report.slices[slice_name].pass_rate
    return None


def without_empty_rate(ledger: Ledger) -> Callable[[RunSummary], RunSummary]:
    """A run with a pairwise judge alone is stored with a pass rate of 100%, although nothing was checked."""

    @cache
    def is_empty(run: str) -> bool:
        with suppress(InputError):  # It was erased.
            return not has_pass_rate(report_of(ledger, run))
        return False

    def as_shown(run: RunSummary) -> RunSummary:
        if run.pass_rate == 1 and run.other_replies and is_empty(run.run):
            return replace(run, pass_rate=None)
        return run

    return as_shown
