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
from tallystick.evals.evidence import Evidence, by_slice, figures, tally_of
from tallystick.evals.gate import verdict_of
from tallystick.evals.grading import Grading
from tallystick.evals.history import History, record_finish, record_start
from tallystick.evals.judges.standing import Standing
from tallystick.evals.judges.summary import Credentials
from tallystick.evals.plan import Plan
from tallystick.evals.replies import Reply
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
from tallystick.evals.rules import PassRate, percent
from tallystick.evals.runner import Role
from tallystick.evals.slices import DEV, OVERALL
from tallystick.ledger import Transaction

WORST_SHOWN = 10
ATTEMPTS_LISTED = 100


class Evaluation:
    def __init__(self, plan: Plan, history: History, *, fresh: bool, concurrency: int) -> None:
        self.plan, self._history, self._clock = plan, history, time.monotonic()
        means = Means(history.ledger, concurrency)
        self.progress, self._grading = means.progress, Grading(plan)
        self._credentials = Credentials(plan.bench, plan.judging, history.ledger, plan.digests)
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

    def steps(self) -> Iterator[Callable[[], Coroutine[Any, Any, None]]]:
        """Yields what must run on an event loop, and grades between those steps."""
        indexes = range(len(self.plan.cases))
        yield partial(self._collect, indexes)
        self._grading.check(indexes)
        if self.plan.bench.has_due:
            yield self.plan.bench.hear
        self._grading.apply_rulings()

    async def aclose(self) -> None:
        for asker in self._askers:
            await asker.caller.aclose()

    async def _collect(self, indexes: Sequence[int]) -> None:
        # One call to the baseline first, so that a mistake in it is found before the candidate is paid for.
        for source in self.plan.sources[1:]:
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
        standing, judges = (
            self._credentials.standing({case.slices for case in cases}),
            list(self._credentials.results()),
        )
        evidence = by_slice(cases)
        rules = plan.gate.judge(evidence, standing)
        slices = self._slices(evidence, standing)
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
            waivers=[f"judge calibration: {plan.judging.waive_calibration}"]
            * any(rule.judge == "waived" for rule in rules),
            cases=cases,
        )

        def store(transaction: Transaction) -> None:
            for source in plan.sources:
                source.end(transaction, decided=report.verdict != "INCONCLUSIVE")
            if transaction.state(self._fresh_key, int) and not report.errors:
                transaction.append("judges", "fresh_run_finished", states={self._fresh_key: None})
            record_finish(transaction, self._summary, report, list(plan.bench.questions.values()))

        self._history.ledger.commit(store)
        return report

    def _slices(self, evidence: dict[str, Evidence], standing: Standing) -> dict[str, SliceResult]:
        plan = self.plan
        asked_for = {OVERALL, *plan.slices.declared, *plan.gate.slices}
        # With only the default role in use, its slice would repeat `overall`.
        roles = set(evidence) - asked_for
        shown = asked_for | (roles if roles != {"representative"} else set())
        return {
            name: self._figures(name, evidence.get(name, Evidence()), standing)
            for name in plan.slices.names
            if name in shown
        }

    def _figures(self, name: str, evidence: Evidence, standing: Standing) -> SliceResult:
        found = figures(evidence, repeats=self.plan.repeats, paired=self.plan.baseline is not None)
        if found.valid_n and standing.rests_on_judge(rate := PassRate(name, "pass_rate", 0), evidence):
            found.judge = "waived"
            if not standing.is_waived:
                found.judge, lower, _, value = standing.estimate(rate, evidence)
                found.lower = round(lower, 6)
                if value is not None:
                    found.pass_rate, found.judge_pass_rate = value, found.pass_rate
        return found

    def _notes(self, slices: dict[str, SliceResult], judges: list[JudgeResult]) -> Iterator[str]:
        for reason in dict.fromkeys(filter(None, (asker.stop_reason for asker in self._askers))):
            yield f"Calls stopped early because {reason}. Run again to resume."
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
    costs = [reply.cost for reply in spent if reply.cost is not None]
    is_split = len(by_role) > 1 and by_role["judge"]
    return Usage(
        sum(reply.input_tokens for reply in spent),
        sum(reply.output_tokens for reply in spent),
        sum(reply.cache_read_tokens for reply in spent),
        sum(reply.cache_write_tokens for reply in spent),
        round(math.fsum(costs), 8) if len(costs) == len(spent) else None,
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
