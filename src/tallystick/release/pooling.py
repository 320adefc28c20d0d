"""Joins all of a candidate's attempts, so that running again until it passes gains nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from tallystick.errors import InputError
from tallystick.evals.basis import Basis, Counts, averaged
from tallystick.evals.history import History
from tallystick.evals.replies import Reply
from tallystick.evals.results import CaseResult, Report, Ruling, Trial
from tallystick.evals.slices import DEV
from tallystick.release import entries
from tallystick.release.journal import Journal
from tallystick.release.statement import Attempt


class Pooled(NamedTuple):
    report: Report
    basis: Basis
    cases: list[CaseResult]
    """With no text."""
    attempts: list[Attempt]


def pooled(history: History, journal: Journal, run: str) -> Pooled:
    """Another attempt's replies join each case as more tries, where the checks were the same."""
    report = history.report(run, with_cases=True)
    basis = history.basis(report.run, Basis)
    voided = {each.run: each.reason for each in journal.of(entries.Voided)}
    if report.run in voided:
        raise InputError(f"Run {report.run} was voided. Run the suite again.")
    cases = {case.digest: case for case in report.cases if DEV not in case.slices}
    attempts: dict[str, Attempt] = {}
    for other in reversed(history.runs()):
        if other.candidate.digest == report.candidate.digest and other.run != report.run:
            attempt = attempts[other.run] = Attempt(other.run, other.started, other.verdict, "listed")
            if other.verdict and other.run not in voided:
                with suppress(InputError):  # Its report has been erased.
                    if _join(cases, history.report(other.run, with_cases=True), report):
                        attempt.treatment = "pooled"
    counts = [basis.sealed]
    for each in journal.of(entries.Answered):
        if each.candidate == report.candidate.digest and each.run != report.run:
            is_same = (each.checks, each.holdouts) == (report.digests["checks"], basis.holdouts)
            attempt = attempts.setdefault(each.run, Attempt(each.run, each.at, each.verdict, "listed"))
            if each.run not in voided and is_same and _is_whole(each.counts) and each.counts not in counts:
                counts.append(each.counts)
            if not is_same:
                attempt.treatment = "listed"
    for name in attempts.keys() & voided.keys():
        attempts[name].treatment, attempts[name].reason = "voided", voided[name]
    basis = msgspec.structs.replace(basis, sealed=averaged(counts))
    return Pooled(report, basis, [_without_text(case) for case in report.cases], list(attempts.values()))


def _join(cases: dict[str, CaseResult], other: Report, report: Report) -> bool:
    """Whether all that it found now counts."""
    if other.digests["checks"] != report.digests["checks"]:
        return False
    is_paired = other.digests.get("baseline") == report.digests.get("baseline")
    gating = [case for case in other.cases if DEV not in case.slices]
    for theirs in gating:
        if own := cases.get(theirs.digest):
            own.trials += [
                each if is_paired else msgspec.structs.replace(each, duel=None)
                for each in _new(theirs.trials, own.trials)
            ]
            if is_paired and own.baseline:
                own.baseline += _new(theirs.baseline or [], own.baseline)
    return all(case.digest in cases for case in gating)


def _new(theirs: list[Trial], own: list[Trial]) -> Iterator[Trial]:
    """A reused reply is the same try, unless a judge has since been asked about it again."""

    def identity(trial: Trial) -> object:
        return trial.reply, trial.by_judge, trial.duel and trial.duel.won_by_judge

    seen = list(map(identity, own))
    return iter([each for each in theirs if each.status in ("passed", "failed") and identity(each) not in seen])


def _is_whole(counts: dict[str, Counts]) -> bool:
    return not any(tally.own.unscored for each in counts.values() for tally, _ in each.tallies)


def _without_text(case: CaseResult) -> CaseResult:
    def bare(trial: Trial) -> Trial:
        reply = trial.reply and Reply("", trial.reply.stop_reason, latency=trial.reply.latency, cost=trial.reply.cost)
        rulings = [
            Ruling(
                each.judge, each.version, each.question, each.verdict, label=each.label, labelled_by=each.labelled_by
            )
            for each in trial.rulings or ()
        ]
        return msgspec.structs.replace(trial, reason="", reply=reply, rulings=rulings or None, reused=False)

    baseline = case.baseline and list(map(bare, case.baseline))
    return msgspec.structs.replace(case, trials=list(map(bare, case.trials)), baseline=baseline, excerpt="")
