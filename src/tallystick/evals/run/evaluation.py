"""Drives one candidate's run through its stages, and records it in the ledger.

    plan       planning.py     the suite               ->  Plan
    collect    collection.py   the plan                ->  Collected
    grade      grading.py      the replies             ->  Graded
    conclude   conclusion.py   all three               ->  Conclusion, from which the report is made

Collecting and grading take turns, a wave of cases at a time: get the replies, apply the plain checks, ask the judges
about what passed, apply their rulings. An ordinary run is one wave. A run that may stop early has many, and ends once
every rule is settled.

Only the calls need an event loop, so `steps` yields them for the caller to run. The rest runs on the caller's thread,
where checks can use signals, thread-bound connections or a loop of their own.
"""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from tallystick.evals.checks.awaiting import Rehearsal
from tallystick.evals.datasets import normalise
from tallystick.evals.datasets.custody import Custody
from tallystick.evals.gate.gate import verdict_of
from tallystick.evals.gate.rules import cases_text
from tallystick.evals.gate.stopping import EarlyStop
from tallystick.evals.judges.standing import Standing
from tallystick.evals.judges.summary import CalibrationState
from tallystick.evals.reports.report import Report
from tallystick.evals.run.collection import Collected, Collection, Step
from tallystick.evals.run.conclusion import Conclusion, conclude
from tallystick.evals.run.context import RunContext
from tallystick.evals.run.grading import Graded, Grading
from tallystick.evals.run.partial.verdict import undecided
from tallystick.evals.run.plan import Plan
from tallystick.evals.run.predictor import choose_predictor
from tallystick.evals.run.recording.case_inputs import InputRecorder
from tallystick.evals.storage import catalogue
from tallystick.evals.storage.activity import RunWorker
from tallystick.evals.storage.history import History, record_calls_due, record_finish, record_start
from tallystick.evals.storage.results import CaseResult, RunSummary
from tallystick.evals.storage.run_settings import record_settings
from tallystick.identity import account
from tallystick.ledger import Transaction
from tallystick.locales.reasons import note

ATTEMPTS_LISTED = 100

CaseOrder = Callable[[Mapping[int, CaseResult]], Iterable[Sequence[int]]]
"""Yields waves of cases by their indexes. It is given the results, which grow with each wave."""


class Evaluation:
    def __init__(
        self,
        plan: Plan,
        history: History,
        custody: Custody,
        context: RunContext,
        *,
        fresh: bool,
        seed: int | None,
        order: CaseOrder | None = None,
    ) -> None:
        """With a `seed`, the run stops early where it can. With an `order`, a partial run asks only its cases."""
        self.plan = plan
        self.progress = context.progress
        self._history = history
        self._custody = custody
        self._order = order
        self._is_batched = context.batching.is_on
        self._clock = time.monotonic()
        self._grading = Grading(plan, in_order=seed is None and order is None)
        self._rehearsal = Rehearsal(context.concurrency)
        self._calibration = CalibrationState(plan.judge_set, plan.judging, history.ledger, plan.digests, plan.cases)
        runs = history.runs()
        self._early = None
        if seed is not None:
            self._early = EarlyStop(
                plan.gate.rules,
                plan.cases,
                self._standing(),
                str(seed),
                plan.gate.max_unscored,
                has_sample=bool(self._calibration.cutoffs),
                floors=plan.floors,
                predictor=choose_predictor(plan, history, runs, seed, fresh=fresh),
            )
        self._earlier = [
            msgspec.structs.replace(run, datasets=[], other_replies=[])
            for run in runs
            if run.candidate.digest == plan.candidate.identity.digest and not run.partial
        ][:ATTEMPTS_LISTED]
        self._collection = Collection(plan, context, fresh=fresh)
        self.summary = RunSummary(
            run=secrets.token_hex(6),
            suite=plan.name,
            started=datetime.now(UTC).isoformat(timespec="microseconds"),
            candidate=plan.candidate.identity,
            dataset=plan.digests["dataset"],
            cases=len(plan.chosen),
            other_replies=[asker.store.subject for asker in plan.judge_set.askers],
            by=account(),
            datasets=plan.datasets,
            partial=plan.is_partial,
            command=context.command,
            is_aside=plan.is_partial and fresh,
            seed=seed,
            predictor=self._early.predictor if self._early else None,
        )

    def start(self, lock: int) -> None:
        """Records the run, which goes on while `lock` is held. The holdouts' budget must have been spent for it."""
        ledger = self._history.ledger
        ledger.commit(lambda transaction: record_start(transaction, self.summary, RunWorker(lock)))
        self._collection.begin()
        if self.progress.total:
            subjects = [asker.store.subject for source in self.plan.sources for asker in source.askers]
            worker = RunWorker(lock, self.progress.total, subjects)
            ledger.commit(lambda transaction: record_calls_due(transaction, self.summary.run, worker))

    def steps(self) -> Iterator[Step]:
        """Yields what must run on an event loop, and grades between those steps."""
        collection = self._collection
        yield from collection.strays()
        yield from self._recalibrate()
        for wave in self._waves():
            yield from collection.replies(wave, is_first=not self._grading.count)
            self._check(wave)
            yield from collection.rulings()
            self._grading.apply_rulings()
            if self._early and collection.is_cut_off:
                self._early.halt()
            elif self._order and collection.is_cut_off:
                break

    @property
    def is_unfinished(self) -> bool:
        return any(self._collection.unfinished())

    async def aclose(self) -> None:
        await self._collection.aclose()

    def conclude(self, *, goes_on: bool) -> Report:
        """`goes_on` is whether any of the command's runs is to be resumed, so that what was paid for must be kept."""
        if self._order and self._grading.results:
            self.plan = self.plan.narrowed_to(sorted(self._grading.results))
        plan = self.plan
        graded = self._grading.finish()
        collected = self._collection.finish()
        conclusion = conclude(
            plan, collected, graded, self._calibration, self._standing(), self._early, goes_on=goes_on
        )
        if plan.is_partial:
            conclusion = undecided(conclusion, plan, collected)
        report = self._report(collected, graded, conclusion)
        recorder = InputRecorder(plan)
        case_index = catalogue.record_cases(self._history.ledger, report, recorder.beside(report.cases))
        question_index = catalogue.record_questions(self._history.ledger, report, plan.judge_set.questions)

        def store(transaction: Transaction) -> None:
            is_decided = report.verdict != "INCONCLUSIVE"
            self._collection.end(transaction, goes_on=goes_on, is_decided=is_decided, has_errors=bool(report.errors))
            record_settings(transaction, report.run, recorder.settings)
            record_finish(transaction, self.summary, report, case_index, question_index, conclusion.basis)

        self._custody.finish(report, conclusion.basis, goes_on=goes_on)
        self._history.ledger.commit(store)
        return report

    def _check(self, wave: Sequence[int]) -> None:
        if self.plan.grader.uses("python"):
            self._rehearsal.grade(wave, self._grading.rehearse, self._grading.check)
        else:
            self._grading.check(wave)

    def _standing(self) -> Standing:
        return self._calibration.standing({case.slices for case in self.plan.cases})

    def _recalibrate(self) -> Iterator[Step]:
        """Runs each changed judge over the replies that people labelled for an earlier version."""
        self._calibration.note_labelled()
        yield from self._collection.rulings()
        self._calibration.recalibrate()
        if self._early:
            self._early.believe(self._standing())

    def _waves(self) -> Iterable[Sequence[int]]:
        if self._early:
            return self._early.waves(self._grading.results, batched=self._is_batched)
        return self._order(self._grading.results) if self._order else [self.plan.chosen]

    def _report(self, collected: Collected, graded: Graded, conclusion: Conclusion) -> Report:
        plan = self.plan
        judges = list(self._calibration.results())
        is_waived = any(rule.judge == "waived" for rule in conclusion.rules)
        errors = Counter(trial.error_kind for case in graded.outlines for trial in case.trials if trial.error_kind)
        return Report(
            run=self.summary.run,
            verdict=verdict_of(conclusion.rules),
            suite=plan.name,
            started=self.summary.started,
            seconds=round(time.monotonic() - self._clock, 3),
            candidate=plan.candidate.identity,
            baseline=plan.baseline.identity if plan.baseline else None,
            repeats=plan.repeats,
            rules=conclusion.rules,
            slices=conclusion.slices,
            calls=collected.calls,
            usage=collected.usage,
            errors={str(kind): number for kind, number in errors.items()},
            notes=[
                *(each for source in plan.sources for each in source.notes),
                *plan.warnings,
                *collected.notes,
                *self._notes_on_left_out(graded),
                *(note("note_flag", check=repr(judge.name), flag=flag) for judge in judges for flag in judge.flags),
                *self._calibration.notes,
                *conclusion.notes,
            ],
            earlier_attempts=self._earlier,
            worst=conclusion.worst,
            digests={**plan.digests, "run": conclusion.digest},
            normalisation=normalise.DESCRIPTION,
            assurance="local",
            judges=judges,
            seed=self.summary.seed,
            predictor=self.summary.predictor,
            batches=collected.batches,
            waivers=[f"judge calibration: {plan.judging.waive_calibration}"] if is_waived else [],
            datasets=plan.datasets,
            reply_ages=collected.reply_ages,
            partial=plan.is_partial,
            cases=conclusion.cases,
        )

    def _notes_on_left_out(self, graded: Graded) -> Iterator[str]:
        if graded.spared:
            counts = ", ".join(f"{name} {count:,}" for name, count in graded.spared.items())
            yield note("note_spared", counts=counts)
        total = len(self.plan.chosen)
        if skipped := total - len(graded.cases) - graded.spared.total():
            yield note("note_stopped_early", skipped=skipped, cases=cases_text(total), seed=str(self.summary.seed))
        if predictor := self.summary.predictor:
            yield note("note_predictor", run=predictor)
