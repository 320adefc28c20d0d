"""A suite's judges, with every question put to them and every ruling that came back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec

from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import ModelFactory
from tallystick.evals.candidates.passages import NO_CONTEXT
from tallystick.evals.candidates.prompts import INPUT_KEYS, Prompts
from tallystick.evals.candidates.recorded import holds_conversations
from tallystick.evals.candidates.replies import Abstained, NoScore, Outcome, Reply
from tallystick.evals.checks.grader import Expectations
from tallystick.evals.checks.kind import CheckContext, Finding, Measurement, Test
from tallystick.evals.judges import records
from tallystick.evals.judges.judge import Asked, Judge, shown
from tallystick.evals.judges.questions import Question
from tallystick.evals.run.asking import Asker
from tallystick.evals.run.call_pool import PlannedCall
from tallystick.evals.run.context import RunContext
from tallystick.evals.storage.results import Ruling
from tallystick.evals.suite.candidate import Candidate
from tallystick.evals.suite.templates import Templates

Consult = Callable[[Judge, Asked], str]
"""How a judged check learns its verdict. Raises `NoScore` where there is none."""


class _Consultation(NamedTuple):
    asked: Asked
    consult: Consult
    with_label: bool


def consulting(expected: Expectations, consult: Consult, *, with_label: bool = False) -> Expectations:
    """The judged checks' expectations, ready to be graded: each question is paired with the way to its verdict."""

    def paired(value: Any) -> Any:
        if isinstance(value, Asked):
            return _Consultation(value, consult, with_label)
        if isinstance(value, list):  # The branches of an `any_of`.
            return [paired(each) for each in value]
        return value

    return Expectations([], [(check, paired(value)) for check, value in expected.judged])


class JudgeSet:
    def __init__(
        self, candidate: Candidate, templates: Templates, place: Place, models: ModelFactory, *, compares: bool = True
    ) -> None:
        """Unless the run `compares` with a baseline, a pairwise judge is left out."""
        self.judges: list[Judge] = []
        self.questions: dict[str, Question] = {}
        self.rulings: dict[tuple[str, str], Ruling] = {}
        """By the judge's version and the question's key."""
        self._models = models
        self._compares = compares
        self._has_turns = cache(lambda: candidate.agent is not None or holds_conversations(candidate, templates.folder))
        self._due: dict[tuple[str, str], tuple[Judge, Asked]] = {}
        self._askers: dict[str, list[Asker]] = {}
        self._labels: dict[str, records.Labels] = {}
        has_prompt = any(getattr(candidate, key) is not None for key in INPUT_KEYS if key != "system")
        self._prompts = cache(lambda: Prompts(candidate, templates, place) if has_prompt else None)

    def check(self, setting: CheckContext) -> Test[Any]:
        setting = replace(setting, is_of_conversations=self._has_turns())
        judge = Judge(setting, self._models, self._prompts, compares=self._compares)
        if judge.pairwise and (setting.is_inner or self.comparer or setting.check.extract):
            raise setting.place.error("a suite can have one pairwise judge, outside `not`, `any_of` and `extract`.")
        if judge.is_asked:
            self.judges.append(judge)

        def verify(expected: Any, output: str, reply: Reply) -> Finding:
            assert isinstance(expected, _Consultation), "judged checks are graded through `consulting`"
            if judge.needs_context and reply.context is None:
                raise NoScore("missing", NO_CONTEXT)
            asked = expected.asked.about(shown(reply, output)).with_context_of(reply)
            verdict = expected.consult(judge, asked)
            if (ruling := self.rulings.get((judge.version, asked.key))) is None:
                return True, ""  # The question has only been noted.
            if judge.scale:
                score = ruling.grade if expected.with_label and ruling.label else ruling.score
                holds = verdict == "pass" if setting.declared.decides else None
                seen = f"is graded {score:.3g}; the threshold is {judge.scale.threshold:g} ({ruling.account})"
                return Measurement(holds, seen, score=score, criteria=ruling.criteria)
            seen = f"{'meets' if verdict == 'pass' else 'misses'} the rubric ({ruling.account})"
            return Measurement(verdict == "pass", seen, criteria=ruling.criteria)

        return Test(judge.expect if judge.is_asked else lambda _: None, verify)

    @property
    def comparer(self) -> Judge | None:
        return next((judge for judge in self.judges if judge.pairwise), None)

    @property
    def askers(self) -> list[Asker]:
        return [asker for askers in self._askers.values() for asker in askers]

    def begin(self, context: RunContext, not_before: int = 0) -> None:
        """Replies from before the event `not_before` are not reused."""
        if self.judges:
            context.ledger.commit(lambda transaction: records.register(transaction, self.judges))
            self._labels = records.all_labels(context.ledger)
        for judge in self.judges:
            self._askers[judge.version] = [
                Asker(
                    caller,
                    judge.store(context.ledger, caller, context.seal),
                    context,
                    "judge",
                    usable=judge.can_read,
                    not_before=not_before,
                )
                for caller in judge.callers
            ]

    def note(self, judge: Judge, asked: Asked) -> str:
        """Puts the question on the list for `hear`. What it returns is a placeholder."""
        if (key := (judge.version, asked.key)) not in self.rulings:
            self._due[key] = judge, asked
        return "pass"

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    async def send_ahead(self) -> None:
        for (version, member), calls in self._calls().items():
            await self._askers[version][member].send_ahead(calls)

    async def hear(self) -> None:
        outcomes: dict[str, dict[str, Outcome]] = {version: {} for version, _ in self._due}
        for (version, member), calls in self._calls().items():
            outcomes[version] |= await self._askers[version][member].ask(calls)
        for (version, key), (judge, asked) in self._due.items():
            ruling = judge.ruling(key, outcomes[version])
            if not asked.case.origin.seal:
                self.questions[key] = asked.question
            if labels := self._labels.get(key):
                label, grade = labels.settled(judge.scale)
                ruling = msgspec.structs.replace(ruling, label=label, grade=grade, labelled_by=sorted(labels.by))
            self.rulings[version, key] = ruling
        self._due = {}

    def set_aside(self, labels: dict[str, str]) -> None:
        """Forgets the rulings so far, which were on labelled replies and not on the run's own.

        Where the run has one of those replies again, its label in `labels` still overrides the judge.
        """
        self.rulings.clear()
        self.questions.clear()
        for key, label in labels.items():
            self._labels.setdefault(key, records.Labels(key, {"an earlier labeller": label}))

    def _calls(self) -> dict[tuple[str, int], list[PlannedCall]]:
        """By each judge's version and the number of its panel's member."""
        calls: dict[tuple[str, int], list[PlannedCall]] = {}
        for judge, asked in self._due.values():
            for member, call in judge.calls(asked):
                calls.setdefault((judge.version, member), []).append(call)
        return calls

    def ruling(self, judge: Judge, asked: Asked) -> Ruling:
        return self.rulings[judge.version, asked.key]


def verdict_of(ruling: Ruling, *, with_label: bool) -> str:
    """Raises `NoScore` where there is none."""
    verdict = (with_label and ruling.label) or ruling.verdict
    if verdict == "error":
        raise NoScore(
            ruling.waits_for or "judge", ruling.reason + ("" if ruling.raw is None else f": {ruling.raw[:300]}")
        )
    if verdict in ("abstain", records.UNSURE):
        raise Abstained("judge", f"no verdict was given ({ruling.account})")
    return verdict
