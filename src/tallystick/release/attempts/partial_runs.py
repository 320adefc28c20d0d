"""Keeps a partial run from being a free look whose failures can be thrown away.

A partial run is no attempt, because the full run reuses its replies and so owns its failures. But `--fresh`, or time,
can take those replies away again. Whoever did that only after a bad look would have two chances. So each failure that
the full run did not take up joins its case as one more try. The passes do not, or they would make up for failures.
Where a rule reads a score, a reply that scored worse than its case now does is such a failure. So is one over
the limit of a rule on latency or cost.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec

from tallystick.errors import InputError, LedgerError
from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.measures import Measure, measured
from tallystick.evals.gate.rules import MaxTail
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import CaseResult, RunResult, RunSummary, Trial
from tallystick.release.attempts import recency
from tallystick.release.statement import Attempt


def join_dropped_failures(
    history: History, report: RunResult, basis: Basis, pool: Mapping[str, CaseResult], voided: Mapping[str, str]
) -> Iterator[Attempt]:
    """Adds them to `pool`, which has the gating cases by digest. Yields the partial runs that had any."""
    artifact = basis.artifact
    measures = set(basis.measures.values())
    tails = [rule for each in basis.rules if isinstance(rule := basis.rule(*each), MaxTail)]
    if recency.has_unknown_build(artifact):
        return  # No reply of such a candidate is ever reused, so nobody had a choice.
    runs = [run for run in history.runs() if run.verdict and run.candidate.digest == report.candidate.digest]
    for run in reversed(runs):
        if not run.partial or run.is_aside or run.started > report.started:
            continue
        attempt = Attempt(run.run, run.started, run.verdict, has_failures=True)
        try:
            partial = history.report(run.run, with_cases=True)
            theirs = history.basis(run.run, Basis).artifact
        except (InputError, LedgerError):
            is_told_by_rate = not (tails or any(each.reads == "score" for each in measures))
            had_no_failure = is_told_by_rate and run.pass_rate in (None, 1)
            if had_no_failure or _was_followed(run, runs, report):
                continue
            attempt.reason = "It was partial, and its report was erased."
            yield _unless_voided(attempt, voided)
            continue
        dropped = list(_dropped(partial.cases, pool, measures, tails))
        if not dropped or recency.read_otherwise(artifact, theirs):
            continue
        attempt.reason = f"It was partial, and had failures whose replies were not reused: {len(dropped):,}."
        if partial.digests["checks"] != report.digests["checks"]:
            attempt.reason += " Its checks were different."
        elif run.run not in voided:
            attempt.treatment = "pooled"
            for case, trial in dropped:
                case.trials.append(trial)
        yield _unless_voided(attempt, voided)


def _dropped(
    cases: Sequence[CaseResult], pool: Mapping[str, CaseResult], measures: Collection[Measure], tails: list[MaxTail]
) -> Iterator[tuple[CaseResult, Trial]]:
    for case in cases:
        if (own := pool.get(case.digest)) is None or was_replaced(case.attached, own.attached):
            continue
        kept = [trial.reply for trial in own.trials]
        for trial in case.trials:
            if trial.reply in kept:
                continue
            alone = msgspec.structs.replace(own, trials=[trial])
            is_worse = any(_lost(alone, each) > _lost(own, each) for each in measures)
            is_over = any(
                rule.slice in own.slices and (getattr(trial.reply, rule.quantity, None) or 0) > rule.threshold
                for rule in tails
            )
            if trial.status == "failed" or is_worse or is_over:
                yield own, trial


def _lost(case: CaseResult, measure: Measure) -> float:
    """The share of the measure that the case is known to have lost."""
    tally = measured(case, measure)
    return tally.own.failed / tally.own.trials if tally else 0.0


def _was_followed(partial: RunSummary, runs: Sequence[RunSummary], report: RunResult) -> bool:
    """Whether an earlier attempt came after it, and so answers for its replies."""
    return any(not run.partial and partial.started < run.started < report.started for run in runs)


def _unless_voided(attempt: Attempt, voided: Mapping[str, str]) -> Attempt:
    if attempt.run in voided:
        attempt.treatment = "voided"
        attempt.reason = voided[attempt.run]
    return attempt
