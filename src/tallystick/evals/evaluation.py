"""One run: begin in the ledger, collect the replies, grade them, ask the judges, and store the verdict.

Only the calls need an event loop. The rest runs on the caller's thread, where checks can use signals,
thread-bound connections or a loop of their own.
"""

from __future__ import annotations

import heapq
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from tallystick.digest import digest, digest_bytes
from tallystick.evals import normalise
from tallystick.evals.asking import Means
from tallystick.evals.evidence import Evidence, by_slice, tally_of
from tallystick.evals.figures import slice_figures
from tallystick.evals.gate import verdict_of
from tallystick.evals.grading import Grading
from tallystick.evals.history import History, record_finish, record_start
from tallystick.evals.judges.summary import Credentials
from tallystick.evals.plan import Plan
from tallystick.evals.replies import InfraError, Reply
from tallystick.evals.results import (
    Calls,
    CaseResult,
    JudgeResult,
    Report,
    RuleResult,
    RunSummary,
    SliceResult,
    Usage,
)
from tallystick.evals.rules import cases_text, percent
from tallystick.evals.runner import Role
from tallystick.evals.slices import DEV, OVERALL
from tallystick.evals.stopping import EarlyStop
from tallystick.ledger import Transaction

Step = Callable[[], Coroutine[Any, Any, None]]

WORST_SHOWN = 10
ATTEMPTS_LISTED = 100


class Evaluation:
    def __init__(self, plan: Plan, history: History, means: Means, *, fresh: bool, seed: int | None) -> None:
        """With a `seed`, the run stops early where it can."""
        self.plan, self._history, self._clock = plan, history, time.monotonic()
        self._means, self._seed = means, seed
        self.progress, self._grading = means.progress, Grading(plan)
        self._credentials = Credentials(plan.bench, plan.judging, history.ledger, plan.digests)
        self._standing = self._credentials.standing({case.slices for case in plan.cases})
        self._early = None
        if seed is not None:
            has_sample = bool(self._credentials.cutoffs)
            self._early = EarlyStop(plan.gate.rules, plan.cases, self._standing, str(seed), has_sample=has_sample)
        identity = plan.candidate.identity
        self._earlier = [run for run in history.runs() if run.candidate.digest == identity.digest][:ATTEMPTS_LISTED]
        self._fresh_key = f"fresh/{digest([plan.digests[part] for part in ('candidate', 'dataset', 'checks')])[-32:]}"
        plan.bench.begin(
            means, history.ledger.commit(lambda each: self._judges_since(each, fresh)) if plan.bench.judges else 0
        )
        started = datetime.now(UTC).isoformat(timespec="microseconds")
        self._summary = RunSummary(
            secrets.token_hex(6),
            plan.name,
            started,
            identity,
            plan.digests["dataset"],
            len(plan.cases),
            other_replies=[asker.store.subject for asker in plan.bench.askers],
        )
        history.ledger.commit(lambda transaction: record_start(transaction, self._summary))
        for source in plan.sources:
            source.begin(means, fresh)
        self._askers = [*(asker for source in plan.sources for asker in source.askers), *plan.bench.askers]

    def steps(self) -> Iterator[Step]:
        """Yields what must run on an event loop, and grades between those steps."""
        is_batched, grading = self._means.batching.is_on, self._grading
        waves = self._early.waves(grading.results, batched=is_batched) if self._early else [range(len(self.plan.cases))]
        for wave in waves:
            if is_batched:
                yield partial(self._send_ahead, wave)
            yield partial(self._collect, wave)
            grading.check(wave)
            if self.plan.bench.has_due:
                yield self.plan.bench.hear
            grading.apply_rulings()
            if self._early and (any(asker.stop_reason for asker in self._askers) or any(self._unfinished())):
                self._early.halt()

    async def aclose(self) -> None:
        for asker in self._askers:
            await asker.caller.aclose()

    async def _collect(self, indexes: Sequence[int]) -> None:
        # One call to the baseline first, so that a mistake in it is found before the candidate is paid for.
        for source in self.plan.sources[1:] if not (self._means.batching.is_on or self._grading.results) else ():
            await source.probe(indexes)
        for source in self.plan.sources:
            await source.collect(indexes)

    def _judges_since(self, transaction: Transaction, fresh: bool) -> int:
        """Where a fresh run began, also one that is being resumed. Earlier verdicts do not serve it."""
        since = transaction.state(self._fresh_key, int)
        if since is None and fresh:
            transaction.append("judges", "fresh_run_started", states={self._fresh_key: (since := transaction.head)})
        return since or 0

    def conclude(self) -> Report:
        plan, progress = self.plan, self.progress
        cases = self._grading.finished()
        self._credentials.mark_sample(cases)
        standing, early, judges = self._standing, self._early, list(self._credentials.results())
        evidence = by_slice(cases)
        decide = early.decide if early else lambda rule: standing.decide(rule, evidence.get(rule.slice, Evidence()))
        rules = [*plan.gate.judge(evidence, decide), *self._unfinished()]
        slices = slice_figures(plan, evidence, standing, early)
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
            usage=_usage(progress.spent),
            errors=dict(Counter(trial.error_kind for case in cases for trial in case.trials if trial.error_kind)),
            notes=[
                *(note for source in plan.sources for note in source.notes),
                *plan.warnings,
                *self._notes(slices, judges),
            ],
            earlier_attempts=self._earlier,
            worst=_worst(cases, rules),
            digests={**plan.digests, "run": digest([plan.digests, digest_bytes(outcomes)])},
            normalisation=normalise.DESCRIPTION,
            assurance="local",
            judges=judges,
            seed=self._seed,
            batches=list(progress.batches.values()),
            waivers=[f"judge calibration: {plan.judging.waive_calibration}"]
            * any(rule.judge == "waived" for rule in rules),
            cases=cases,
        )

        def store(transaction: Transaction) -> None:
            for source in plan.sources:
                source.end(transaction, decided=report.verdict != "INCONCLUSIVE")
            for asker in self._askers if not self._waiting_for("pending") else ():
                asker.end(transaction)
            if transaction.state(self._fresh_key, int) and not report.errors:
                transaction.append("judges", "fresh_run_finished", states={self._fresh_key: None})
            record_finish(transaction, self._summary, report, list(plan.bench.questions.values()))

        self._history.ledger.commit(store)
        return report

    async def _send_ahead(self, indexes: Sequence[int]) -> None:
        for source in self.plan.sources:
            await source.send_ahead(indexes)

    def _waiting_for(self, kind: str) -> int:
        return sum(
            isinstance(each, InfraError) and each.kind == kind
            for asker in self._askers
            for each in asker.known.values()
        )

    def _unfinished(self) -> Iterator[RuleResult]:
        """However many unscored cases the suite allows, a run that is waiting or was cut off has not passed."""
        budget = self._means.budget
        if budget.is_reached and (calls := self._waiting_for("budget")):
            reason = (
                f"The cap of ${budget.limit:g} was reached with {calls:,} calls to go. Run again to go on. "
                "A call counts at its `max_tokens` until it ends, so a lower one lets more of the cap be used."
            )
            yield RuleResult(OVERALL, "max_cost", "INCONCLUSIVE", reason, budget.limit, round(budget.spent, 6))
        if (self.progress.batches or self._means.batching.is_on) and (calls := self._waiting_for("pending")):
            reason = (
                f"{calls:,} calls are waiting in batches. Run again with --batch to collect them, or with --cancel."
            )
            yield RuleResult(OVERALL, "batch", "INCONCLUSIVE", reason, 0, calls)

    def _notes(self, slices: dict[str, SliceResult], judges: list[JudgeResult]) -> Iterator[str]:
        for reason in dict.fromkeys(filter(None, (asker.stop_reason for asker in self._askers))):
            yield f"Calls stopped early because {reason}. Run again to resume."
        if skipped := len(self.plan.cases) - len(self._grading.results):
            yield (
                f"Stopped early, with {skipped:,} of {cases_text(len(self.plan.cases))} not run (seed {self._seed}). "
                "A rate at the moment of stopping tends to be further from the bar than the truth; the bounds hold."
            )
        yield from (f"The judge {judge.name} shows {flag}." for judge in judges for flag in judge.flags)
        if abstained := slices[OVERALL].abstained:
            yield f"Trials on which the judge abstained: {abstained:,}. `tallystick judge label` lets a person decide."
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


def _usage(by_role: Mapping[Role, list[Reply]]) -> Usage:
    spent = [reply for replies in by_role.values() for reply in replies]
    costs = [reply.paid for reply in spent if reply.paid is not None]
    is_split = len(by_role) > 1 and by_role["judge"]
    return Usage(
        sum(reply.input_tokens for reply in spent),
        sum(reply.output_tokens for reply in spent),
        sum(reply.cache_read_tokens for reply in spent),
        sum(reply.cache_write_tokens for reply in spent),
        round(math.fsum(costs), 8) if len(costs) == len(spent) else None,
        round(math.fsum(reply.discount for reply in spent), 8),
        {role: _usage({role: replies}) for role, replies in by_role.items()} if is_split else {},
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
