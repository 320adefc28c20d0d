"""The third stage of a run: turns the outcome of each call into a trial that passed, failed or has no score.

A judge's call takes time and money, so each wave of cases is graded in two passes:

1. `check` applies the plain checks. Where a reply passes them, the judged checks are walked only to list their
   questions, and the trial is put aside.
2. Once the judges have been asked, `apply_rulings` walks the same checks with the verdicts. It does so by the judges'
   word alone, and again with people's labels where there are any. The gate needs both to allow for a judge's errors.

Pairwise comparisons wait for the second pass too, since they depend on how both sides' trials came out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from tallystick.evals.candidates.kinds import OutcomeSource
from tallystick.evals.candidates.replies import Abstained, InfraError, NoScore, Reply
from tallystick.evals.checks.builtin.completion import is_refusal, is_silent
from tallystick.evals.checks.grader import Expectations, Grade, unchecked
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.judges.judge import Asked, Judge, shown
from tallystick.evals.judges.judge_set import Consult, consulting, verdict_of
from tallystick.evals.run.plan import Plan
from tallystick.evals.storage.catalogue import is_withheld
from tallystick.evals.storage.packed import PackedResults
from tallystick.evals.storage.results import CaseResult, CheckResult, Duel, Ruling, Status, Trial

_UNFAULTED = ("passed", "measured")


@dataclass(frozen=True)
class Graded:
    cases: Sequence[CaseResult]
    """In the suite's order."""
    outlines: list[CaseResult]
    """The same, as the rules need them. In a packed run they have no text; otherwise they are `cases` itself."""
    sizes: Counter[str]
    """The plan's, less the cases that were spared."""
    spared: Counter[str]
    """By fault, the cases that it found nothing to strike in."""
    checked: Sequence[CaseResult]
    """With each check's result: the outlines where they have those, since they are quicker to read."""


class Grading:
    def __init__(self, plan: Plan, *, in_order: bool) -> None:
        self.results: dict[int, CaseResult] = {}
        """By the case's index. Empty where they are packed."""
        self.count = 0
        self._plan = plan
        self._judge_set = plan.judge_set
        self._packed = PackedResults() if plan.is_packed and in_order else None
        self._sizes = plan.sizes.copy()
        self._spared = Counter[str]()
        self._ruled_checks = {measure.check for measure in plan.gate.measures}
        self._second_pass: list[Callable[[], None]] = []

    def check(self, indexes: Iterable[int]) -> None:
        """Applies the plain checks, and lists the questions for the judges."""
        plan = self._plan
        for index in indexes:
            case = plan.cases[index]
            expected = plan.expected(index)
            result = CaseResult(case.id, case.digest, case.slices, self._trials(plan.candidate, index, expected))
            if case.origin.fault:
                # A trial that its fault never struck says nothing about it.
                result.trials = [each for each in result.trials if not _was_spared(each)]
                if not result.trials:
                    self._spared[case.origin.fault] += 1
                    self._sizes.subtract(result.slices)
                    continue
            result.may_refuse = plan.grader.accepts_refusal(expected)
            result.is_sealed = case.origin.seal is not None
            result.copy_of = case.copy_of
            result.attached = case.attached
            if plan.baseline:
                result.baseline = self._trials(plan.baseline, index, expected)
            if expected.compared:
                self._note_comparisons(result, expected.compared)
            self.count += 1
            if self._packed is None:
                self.results[index] = result
            else:
                self._packed.append(self._with_excerpt(result, index))

    def rehearse(self, index: int) -> None:
        """Walks the plain checks and keeps no grade, so that the async ones can note their calls."""
        plan = self._plan
        expected = plan.expected(index)
        for source in (plan.candidate, plan.baseline):
            if source is None or source.graded(index):
                continue
            for outcome in source.outcomes_of(index):
                if isinstance(outcome, Reply):
                    plan.grader.grade(expected, outcome)

    def apply_rulings(self) -> None:
        for step in self._second_pass:
            step()
        self._second_pass.clear()

    def finish(self) -> Graded:
        if self._packed is not None:
            packed = self._packed
            checked = packed.outlines if packed.has_checks_in_outlines else packed.whole
            return Graded(packed.whole, packed.outlines, self._sizes, self._spared, checked)
        cases = [self._with_excerpt(self.results[index], index) for index in sorted(self.results)]
        return Graded(cases, cases, self._sizes, self._spared, cases)

    def _with_excerpt(self, result: CaseResult, index: int) -> CaseResult:
        if not result.is_clear and not is_withheld(result):
            row, _ = self._plan.masking.cleaned(self._plan.cases[index].row)
            cells = (_start_of(as_text(cell), 120) for key, cell in row.items() if key != "id")
            result.excerpt = _start_of(" · ".join(cells), 240)
        return result

    def _trials(self, source: OutcomeSource, index: int, expected: Expectations) -> list[Trial]:
        if graded := source.graded(index):
            return graded
        trials = []
        for repeat, outcome in enumerate(source.outcomes_of(index)):
            if isinstance(outcome, InfraError):
                trials.append(
                    Trial("INFRA_ERROR", outcome.message, outcome.kind, checks=unchecked(expected, "INFRA_ERROR"))
                )
                continue
            refused = is_refusal(outcome) or is_silent(outcome)
            trial = Trial("passed", "", None, outcome, refused, source.was_reused(index, repeat))
            if trial.reused:
                trial.age = source.age_of(index, repeat)
            _set_grade(trial, self._plan.grader.grade(expected, outcome))
            if expected.judged:
                self._note_questions(trial, expected, is_candidate=source is self._plan.candidate)
            trials.append(trial)
        return trials

    def _note_questions(self, trial: Trial, expected: Expectations, *, is_candidate: bool) -> None:
        """Of a reply that has failed already, judges are asked only what some rule needs to know."""
        assert trial.reply is not None
        wanted = expected
        on_refusal = expected.on_refusal
        if trial.status == "failed":
            unasked = {name for name, result in (trial.checks or {}).items() if result.status == "not_asked"}
            wanted = expected.judged_among(unasked & self._ruled_checks)
            if not (is_candidate and _may_hide_refusal(trial, expected)):
                on_refusal = Expectations([])
        if trial.is_scored and (wanted.judged or on_refusal.judged):
            for each in (wanted, on_refusal):
                self._grade_judged(each, trial.reply, self._judge_set.note)
            self._second_pass.append(partial(self._judge, trial, wanted, on_refusal))

    def _grade_judged(
        self, expected: Expectations, reply: Reply, consult: Consult, *, with_label: bool = False
    ) -> Grade:
        return self._plan.grader.grade_judged(consulting(expected, consult, with_label=with_label), reply)

    def _judge(self, trial: Trial, expected: Expectations, on_refusal: Expectations) -> None:
        used: dict[int, Ruling] = {}
        plain = trial.checks or {}
        failure = Grade(trial.reason) if trial.status == "failed" else None

        def grade(*, with_label: bool) -> None:
            def consult(judge: Judge, asked: Asked) -> str:
                ruling = self._judge_set.ruling(judge, asked)
                used[id(ruling)] = ruling
                return verdict_of(ruling, with_label=with_label)

            assert trial.reply is not None
            judged = self._grade_judged(expected, trial.reply, consult, with_label=with_label)
            checks = plain | (judged.checks or {})
            is_measured = all(each.status == "measured" for each in checks.values())
            _set_grade(trial, (failure or judged)._replace(checks=checks, is_measured=is_measured))
            if not on_refusal.judged or trial.reply.stop_reason == "refusal":
                return
            answered = self._grade_judged(on_refusal, trial.reply, consult)
            trial.refused = answered.failure is not None
            if answered.error and trial.status == "failed":
                # A scored trial that is not marked as refused would count as an answer.
                _set_grade(trial, answered._replace(checks=None))

        grade(with_label=False)
        trial.by_judge = trial.status if used else None
        if on_refusal.judged:
            trial.refused_by_judge = trial.refused
        if any(each.label for each in used.values()):
            by_judge = trial.checks or {}
            grade(with_label=True)
            labelled = {each.version for each in used.values() if each.label}
            trial.checks = self._with_judges_word(trial.checks or {}, by_judge, labelled)
        trial.rulings = list(used.values())
        # A plain check's failure stands whatever a judge says of another check, and a grade alone fails nothing.
        has_a_say = failure is None and any(check.declared.decides for check, _ in expected.judged)
        is_settled = not (has_a_say or on_refusal.judged)
        trial.on_judges_word = not (is_settled or all(each.label for each in used.values()))

    def _with_judges_word(
        self, checks: dict[str, CheckResult], by_judge: dict[str, CheckResult], labelled: set[str]
    ) -> dict[str, CheckResult]:
        """`labelled` are the versions of the judges whose questions people have answered."""
        found = dict(checks)
        for name, result in checks.items():
            if labelled.intersection(self._plan.grader.declarations[name].judges):
                found[name] = msgspec.structs.replace(result, by_judge=by_judge[name])
        return found

    def _note_comparisons(self, result: CaseResult, asked: Asked) -> None:
        """The judge is asked only where both replies passed the plain checks, and differ."""
        judge = self._judge_set.comparer
        assert judge is not None
        theirs = result.baseline or []
        for repeat, own in enumerate(result.trials):
            other = theirs[repeat % len(theirs)]
            question = None
            if own.status in _UNFAULTED and other.status in _UNFAULTED and own.reply and other.reply:
                own_text = shown(own.reply, own.reply.text)
                other_text = shown(other.reply, other.reply.text)
                if own_text != other_text:
                    question = asked.about(own_text, other_text).with_context_of(own.reply, other.reply)
                    self._judge_set.note(judge, question)
            self._second_pass.append(partial(self._compare, own, other, judge, question))

    def _compare(self, own: Trial, other: Trial, judge: Judge, asked: Asked | None) -> None:
        """A reply that fails a check never wins, and one that passes wins against one that fails."""
        ruling = self._judge_set.ruling(judge, asked) if asked else None

        def won(own_status: Status, other_status: Status, *, with_label: bool) -> bool | None:
            """None where it is not known."""
            if own_status == "failed":
                return False
            if own_status not in _UNFAULTED or other_status not in (*_UNFAULTED, "failed"):
                return None
            if other_status == "failed":
                return True
            if ruling is None:
                # The two replies are the same, unless the baseline's was not kept.
                return False if other.reply else None
            try:
                return verdict_of(ruling, with_label=with_label) == "win"
            except NoScore as stop:
                if with_label and not isinstance(stop, Abstained):
                    _set_grade(own, Grade(error=InfraError(stop.error.kind, f"{judge.name}: {stop}")))
                return None

        won_by_judge = won(own.by_judge or own.status, other.by_judge or other.status, with_label=False)
        on_judges_word = own.on_judges_word or other.on_judges_word or bool(ruling and not ruling.label)
        own.duel = Duel(won(own.status, other.status, with_label=True), won_by_judge, on_judges_word)
        if ruling:
            own.rulings = [*(own.rulings or ()), ruling]


def _may_hide_refusal(trial: Trial, expected: Expectations) -> bool:
    """A wrong answer and a refusal fail the plain checks alike, so the judge of refusals is asked all the same."""
    if trial.reply is None or not expected.on_refusal.judged:
        return False
    return trial.reply.crash is None and trial.reply.stop_reason != "refusal"


def _was_spared(trial: Trial) -> bool:
    fault = trial.reply and trial.reply.trace and trial.reply.trace.fault
    return bool(fault and not fault.reached)


def _set_grade(trial: Trial, grade: Grade) -> None:
    trial.error_kind = None
    if grade.checks is not None:
        trial.checks = grade.checks
    if grade.is_measured:
        trial.status = "measured"
        trial.reason = ""
    elif grade.error is None:
        trial.status = "failed" if grade.failure else "passed"
        trial.reason = grade.failure or ""
    elif grade.is_abstention:
        trial.status = "abstained"
        trial.reason = grade.error.message
    else:
        trial.status = "INFRA_ERROR"
        trial.reason = grade.error.message
        trial.error_kind = grade.error.kind


def _start_of(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
