"""One run, in three phases: begin in the ledger, collect the replies, then grade them and store the verdict.

Only the middle phase needs an event loop. The others run on the caller's thread, where checks can use signals,
thread-bound connections or a loop of their own.
"""

from __future__ import annotations

import heapq
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from tallystick.digest import digest, digest_bytes
from tallystick.evals import normalise
from tallystick.evals.candidates import Source
from tallystick.evals.cases import Case
from tallystick.evals.checks.conduct import is_refusal
from tallystick.evals.evidence import Evidence, by_slice, figures, tally_of
from tallystick.evals.gate import verdict_of
from tallystick.evals.history import History, record_finish, record_start
from tallystick.evals.plan import Plan
from tallystick.evals.replies import InfraError
from tallystick.evals.results import Calls, CaseResult, Report, RuleResult, RunSummary, SliceResult, Trial, Usage
from tallystick.evals.rules import percent
from tallystick.evals.runner import Progress
from tallystick.evals.slices import DEV, OVERALL
from tallystick.evals.tables import as_text
from tallystick.ledger import Transaction

WORST_SHOWN = 10
ATTEMPTS_LISTED = 100


class Evaluation:
    def __init__(self, plan: Plan, history: History, *, fresh: bool) -> None:
        self.plan = plan
        self.progress = Progress()
        self._history = history
        self._clock = time.monotonic()
        identity = plan.candidate.identity
        self._earlier = [run for run in history.runs() if run.candidate.digest == identity.digest][:ATTEMPTS_LISTED]
        started = datetime.now(UTC).isoformat(timespec="microseconds")
        self._summary = RunSummary(
            secrets.token_hex(6), plan.name, started, identity, plan.digests["dataset"], len(plan.cases)
        )
        history.ledger.commit(lambda transaction: record_start(transaction, self._summary))
        for source in plan.sources:
            source.begin(history.ledger, self.progress, fresh)

    async def collect(self, concurrency: int) -> None:
        try:
            # One call to the baseline first, so that a mistake in it is found before the candidate is paid for.
            for source in self.plan.sources[1:]:
                await source.collect(self.progress, concurrency, at_most=1)
            for source in self.plan.sources:
                await source.collect(self.progress, concurrency)
        finally:
            for source in self.plan.sources:
                await source.aclose()

    def conclude(self) -> Report:
        plan, progress = self.plan, self.progress
        cases = [self._graded(index, case) for index, case in enumerate(plan.cases)]
        evidence = by_slice(cases)
        rules = plan.gate.judge(evidence)
        slices = self._slices(evidence)
        outcomes = msgspec.json.encode([[case.digest, [trial.status for trial in case.trials]] for case in cases])
        report = Report(
            run=self._summary.run,
            verdict=verdict_of(rules),
            suite=plan.name,
            started=self._summary.started,
            seconds=round(time.monotonic() - self._clock, 3),
            candidate=plan.candidate.identity,
            baseline=plan.baseline.identity if plan.baseline else None,
            repeats=plan.repeats,
            rules=rules,
            slices=slices,
            calls=Calls(progress.made, progress.reused, progress.retried),
            usage=_usage(progress),
            errors=dict(Counter(trial.error_kind for case in cases for trial in case.trials if trial.error_kind)),
            notes=[*(note for source in plan.sources for note in source.notes), *plan.warnings, *self._notes(slices)],
            earlier_attempts=self._earlier,
            worst=_worst(cases, rules),
            digests={**plan.digests, "run": digest([plan.digests, digest_bytes(outcomes)])},
            normalisation=normalise.DESCRIPTION,
            assurance="local",
            cases=cases,
        )

        def store(transaction: Transaction) -> None:
            for source in plan.sources:
                source.end(transaction, decided=report.verdict != "INCONCLUSIVE")
            record_finish(transaction, self._summary, report)

        self._history.ledger.commit(store)
        return report

    def _graded(self, index: int, case: Case) -> CaseResult:
        plan = self.plan
        trials = self._trials(plan.candidate, index)
        result = CaseResult(case.id, case.digest, case.slices, trials)
        result.may_refuse = plan.grader.accepts_refusal(plan.expected[index])
        if plan.baseline:
            result.baseline = self._trials(plan.baseline, index)
        if result.status != "passed":
            result.excerpt = " · ".join(as_text(cell)[:120] for key, cell in case.row.items() if key != "id")[:240]
        return result

    def _trials(self, source: Source, index: int) -> list[Trial]:
        trials = []
        for repeat, outcome in enumerate(source.outcomes[index]):
            if isinstance(outcome, InfraError):
                trials.append(Trial("INFRA_ERROR", outcome.message, outcome.kind))
                continue
            failure, error = self.plan.grader.grade(self.plan.expected[index], outcome)
            trial = Trial("passed", "", None, outcome, is_refusal(outcome), source.was_reused(index, repeat))
            if error:
                trial.status, trial.reason, trial.error_kind = "INFRA_ERROR", error.message, error.kind
            elif failure:
                trial.status, trial.reason = "failed", failure
            trials.append(trial)
        return trials

    def _slices(self, evidence: dict[str, Evidence]) -> dict[str, SliceResult]:
        plan = self.plan
        asked_for = {OVERALL, *plan.slices.declared, *plan.gate.slices}
        # With only the default role in use, its slice would repeat `overall`.
        roles = set(evidence) - asked_for
        shown = asked_for | (roles if roles != {"representative"} else set())
        return {
            name: figures(evidence.get(name, Evidence()), repeats=plan.repeats, paired=plan.baseline is not None)
            for name in plan.slices.names
            if name in shown
        }

    def _notes(self, slices: dict[str, SliceResult]) -> Iterator[str]:
        bars = [rule.threshold for rule in self.plan.gate.rules if (rule.slice, rule.name) == (OVERALL, "pass_rate")]
        for name, result in slices.items():
            if (
                name not in (*self.plan.gate.slices, DEV)
                and bars
                and result.pass_rate is not None
                and result.pass_rate < bars[0]
            ):
                yield f"{name} is at {percent(result.pass_rate)}, below the overall bar, with no rule of its own."
        overall = slices[OVERALL]
        if overall.truncated:
            yield f"Replies cut off by a token limit: {overall.truncated:,}. Raise `max_tokens` to give them room."
        if overall.baseline and overall.baseline.unscored:
            yield f"Cases that the baseline has not scored, and is given credit for: {overall.baseline.unscored:,}."


def _usage(progress: Progress) -> Usage:
    spent = progress.spent
    costs = [reply.cost for reply in spent if reply.cost is not None]
    return Usage(
        sum(reply.input_tokens for reply in spent),
        sum(reply.output_tokens for reply in spent),
        sum(reply.cache_read_tokens for reply in spent),
        sum(reply.cache_write_tokens for reply in spent),
        round(math.fsum(costs), 8) if len(costs) == len(spent) else None,
    )


def _worst(cases: list[CaseResult], rules: list[RuleResult]) -> list[CaseResult]:
    """First the cases behind the verdict, then regressions, then those that failed most often."""
    blocked = {rule.slice for rule in rules if rule.status == "BLOCK"}
    unscored_matter = not blocked and any(rule.rule == "max_unscored" and rule.status != "PASS" for rule in rules)

    def badness(case: CaseResult) -> tuple[object, ...]:
        tally = tally_of(case)
        decisive = tally.own.unscored > 0 if unscored_matter else tally.own.failed > 0
        return (
            DEV not in case.slices,
            decisive,
            len(blocked.intersection(case.slices)),
            tally.regressed,
            tally.own.failed,
        )

    return heapq.nlargest(WORST_SHOWN, (case for case in cases if case.status != "passed"), key=badness)
