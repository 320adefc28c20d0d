"""One judge as a suite sets it up: its version, the calls that a question takes, and the ruling that they make."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import Caller, ModelFactory, set_limits
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Attachment, Prompt, Prompts
from tallystick.evals.candidates.replies import InfraError, NoScore, Outcome, Reply
from tallystick.evals.checks.kind import CheckContext
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.seals import Seal
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.judges import grades, questions
from tallystick.evals.judges.function import FunctionJudge
from tallystick.evals.judges.presets import PRESETS
from tallystick.evals.judges.questions import Question
from tallystick.evals.run.call_pool import PlannedCall
from tallystick.evals.storage.reply_store import SEALED, ReplyStore
from tallystick.evals.storage.results import Ruling
from tallystick.evals.suite.check import JudgeModel, JudgeSettings
from tallystick.evals.suite.plugins import built_in
from tallystick.evals.suite.values import given
from tallystick.ledger import Ledger
from tallystick.stats.agreement import majority

DEFAULT_MODEL = "claude-sonnet-5-6"
MAX_CRITERIA = 50
_NOT_IN_VERSION = ("timeout", "retries", "cache", "api_key_env", "price", "stream")
_AS_A_TOOL_LINE = re.compile(r"\[\s*tool (?:call|result|error)\s*\]", re.IGNORECASE)
_PAIR_OUTCOMES = {("first", "second"): "win", ("second", "first"): "loss", ("tie", "tie"): "tie"}


class Asked(NamedTuple):
    """A question about one case, before there is a reply to put in it."""

    question: Question
    case: Case
    attachments: tuple[Attachment, ...]

    @property
    def key(self) -> str:
        seal = self.case.origin.seal
        return SEALED + seal.mark(self.question.key)[:24] if seal else self.question.key

    def about(self, output: str, baseline: str | None = None) -> Asked:
        return self._replace(question=msgspec.structs.replace(self.question, output=output, baseline=baseline))

    def with_context_of(self, reply: Reply, baseline: Reply | None = None) -> Asked:
        theirs = baseline.context if baseline else None
        question = msgspec.structs.replace(self.question, context=reply.context, baseline_context=theirs)
        return self._replace(question=question)


class Judge:
    def __init__(
        self, setting: CheckContext, models: ModelFactory, prompts: Callable[[], Prompts | None], *, compares: bool
    ) -> None:
        """Unless the run `compares` with a baseline, a pairwise judge has only its version, which takes no key."""
        written = setting.check.judge
        place = setting.place["judge"]
        templates = setting.templates
        settings = written if isinstance(written, JudgeSettings) else JudgeSettings(rubric=written or [])
        self.name = setting.check.name or "judge"
        self.slice = setting.check.slice
        self.pairwise = bool(settings.pairwise)
        self.is_asked = compares or not self.pairwise
        self.is_negated = setting.is_negated
        self.is_inner = setting.is_inner
        self.decides_refusal = bool(setting.check.decides_refusal)
        if self.decides_refusal and (self.is_inner or self.pairwise or setting.extractors):
            raise setting.place["decides_refusal"].error(
                "this judge must pass a whole reply that answers, and fail one that refuses. "
                "Make it a check of its own, with no `not`, `any_of`, `extract` or `pairwise`."
            )
        self._extractors = setting.extractors
        self._repeats = settings.repeats or 1
        rubric = _criteria(settings.rubric, settings.preset, place)
        self.needs_context = settings.preset == "faithfulness"
        if self.needs_context and self.pairwise:
            raise place["preset"].error("this rubric is for one reply at a time. Remove `pairwise`.")
        self.criteria = sorted(rubric)
        self.suite = templates.folder / Path(place.name).name
        self._meaning = "" if settings.meaning is None else str(settings.meaning)
        self._is_function = settings.python is not None
        self.role = [self.name, self.slice, self.pairwise, self._meaning, [each for each, _ in setting.extractors]]
        """What it is there to decide. Labels carry over to another version with the same role."""
        self.scale = grades.declared_scale(settings, setting)
        if self.scale:
            self.role.append([self.scale.low, self.scale.high])
        self._rubric = {name: setting.text(text) for name, text in rubric.items()}
        self._reference = None if settings.reference is None else setting.text(settings.reference)
        self._input = None if settings.input is None else templates.make(settings.input, place["input"])
        self._prompts = None if self._input else prompts()
        if not (self._input or self._prompts):
            raise place.error('the judge cannot see what was asked. Give it `input: "{{ question }}"`, or `input: ""`.')
        instructions = templates.make(settings.instructions or "", place["instructions"])
        if not instructions.is_constant:
            raise place["instructions"].error("these are the same for every case. Put a case's own in the rubric.")
        task = questions.PAIR_TASK if self.pairwise else questions.RUBRIC_TASK
        if self.scale:
            task = questions.GRADING_TASK.format(low=self.scale.low, high=self.scale.high)
        self._system = f"{task}\n\n{instructions.source}".strip()
        schema = questions.schema(len(rubric), self.scale, pairwise=self.pairwise)
        panel = []
        self.callers: list[Caller] = []
        if self._is_function:
            self.callers.append(function := FunctionJudge(settings, len(rubric), templates, place))
            self.needs_context |= function.takes_context
        elif settings.threshold is not None and not self.scale:
            raise place["threshold"].error("this is for a judge that is a `python` function, or has a `scale`.")
        else:
            panel = list(_panel(settings, place))
        for keys, where in panel:
            candidate = ModelCandidate(**keys, output_schema=schema)
            # A plugin's code is part of the version.
            if self.is_asked or candidate.provider not in (None, *built_in("provider")):
                self.callers.append(set_limits(models(candidate, templates, where), candidate, where))
        self.models = [caller.label for caller in self.callers]
        self.definition: dict[str, Any] = {
            "panel": [{key: keys[key] for key in keys if key not in _NOT_IN_VERSION} for keys, _ in panel],
            "prompt": [self._system, questions.LAYOUT, schema],
            "rubric": list(rubric.items()),
            "reference": settings.reference,
            "input": self._input and self._input.source,
            "extract": [pattern for pattern, _ in setting.extractors],
            "orders": 2 if self.pairwise else 1,
            "repeats": self._repeats,
        }
        if self._is_function:
            self.definition |= {"panel": [self.callers[0].identity], "prompt": None}
        if code := [caller.identity["plugin"] for caller in self.callers if "plugin" in caller.identity]:
            self.definition["plugins"] = code
        if self.scale:
            self.definition["scale"] = msgspec.structs.astuple(self.scale)
        if self._meaning:
            self.definition["meaning"] = self._meaning
        if setting.is_of_conversations and not setting.extractors:
            # A calibration on last replies alone says nothing of how it judges whole conversations.
            self.definition["shown"] = "the whole conversation"
        self.version = digest(self.definition).removeprefix("sha256:")[:20]
        setting.content.append(self.version)
        setting.declared.judges.append(self.version)

    def expect(self, case: Case) -> Asked:
        """Raises `InputError`."""
        prompt = self._prompts.render(case) if self._prompts else Prompt(None, [])
        question = Question(
            {name: text(case) for name, text in self._rubric.items()},
            self._input.text(case) if self._input else _transcript(prompt.turns),
            reference=self._reference(case) if self._reference else None,
            attachments={each.digest: each.path.name for each in prompt.attachments},
            # A function sees the whole case, so no two cases share its verdict.
            meaning=f"{self._meaning} {case.digest}" if self._is_function else self._meaning,
            scale=(self.scale.low, self.scale.high) if self.scale else None,
        )
        return Asked(question, case, prompt.attachments)

    def extract(self, output: str) -> str:
        """The part of a reply that it is shown. Raises `Unreadable`."""
        for _, extract in self._extractors:
            output = extract(output)
        return output

    def calls(self, asked: Asked) -> Iterator[tuple[int, PlannedCall]]:
        """Each with the number of the panel's member that answers it."""
        key = asked.key
        for order in range(1 + self.pairwise):
            text = questions.message(asked.question, swapped=bool(order))
            turn: dict[str, Any] = {"role": "user", "content": text}
            if self._is_function:
                turn |= {"content": asked.question.output, "context": asked.question.context}
            prompt = Prompt(self._system, [turn], asked.attachments)
            for member, repeat in self._votes():
                yield member, PlannedCall(f"{key}/{member}/{repeat}/{order}", asked.case, prompt)

    def store(self, ledger: Ledger, caller: Caller, seal: Seal | None = None) -> ReplyStore:
        return ReplyStore(ledger, digest([self.version, caller.identity]), "always", seal)

    def can_read(self, reply: Reply) -> bool:
        return not isinstance(self._read(reply), InfraError)

    def ruling(self, key: str, outcomes: Mapping[str, Outcome]) -> Ruling:
        """It takes more than half of the votes. One vote that is missing leaves no ruling, as it might have told."""
        ruling = Ruling(self.name, self.version, key, "error", scale=self.scale)
        ballots = []
        for member, repeat in self._votes():
            answers = []
            for order in range(1 + self.pairwise):
                outcome = outcomes[f"{key}/{member}/{repeat}/{order}"]
                if isinstance(answer := self._read(outcome), InfraError):
                    ruling.reason = answer.message
                    ruling.raw = getattr(outcome, "text", None)
                    ruling.waits_for = answer.kind if answer.kind in ("pending", "budget") else None
                    return ruling
                answers += answer
            ballots.append(answers)
        if self.scale:
            return grades.graded(ruling, list(self._rubric), ballots)
        if self.pairwise:
            votes = list(map(_pair_vote, ballots))
            ruling.orders = [(first, second) for (first, _), (second, _) in ballots]
        else:
            votes = [_rubric_vote(list(self._rubric), answers) for answers in ballots]
            ruling.criteria = dict(zip(self._rubric, map(_majority, zip(*ballots, strict=True)), strict=True))
        ((verdict, count),) = Counter(verdict for verdict, _ in votes).most_common(1)
        ruling.is_split = count < len(votes) or verdict == "inconsistent"
        ruling.votes = [verdict for verdict, _ in votes] if len(votes) > 1 else None
        if count * 2 > len(votes):
            ruling.verdict = verdict
            ruling.reason = next(reason for each, reason in votes if each == verdict)
        else:
            undecided = self.pairwise and "abstain" not in (ruling.votes or ())
            ruling.verdict = "inconsistent" if undecided else "abstain"
            ruling.reason = "the votes gave no majority"
        return ruling

    def _votes(self) -> Iterator[tuple[int, int]]:
        return ((member, repeat) for member in range(len(self.callers)) for repeat in range(self._repeats))

    def _read(self, outcome: Outcome) -> list[tuple[str, str]] | InfraError:
        if isinstance(outcome, InfraError):
            return outcome
        try:
            return questions.verdicts(outcome, len(self._rubric), self.scale, pairwise=self.pairwise)
        except NoScore as stop:
            return stop.error


def shown(reply: Reply, text: str) -> str:
    """A conversation is shown whole, unless `extract` has cut `text` out of its last reply."""
    if reply.trace and not reply.trace.is_one_turn and text == reply.text:
        return reply.trace.transcript(text)
    # A model that only writes that it called a tool must not look like one that did.
    text = _AS_A_TOOL_LINE.sub(r"(only the reply's own text:) \g<0>", text)
    calls = (f"[tool call] {msgspec.json.encode(call).decode()}" for call in reply.tool_calls or ())
    return "\n".join([text, *calls]).strip()


def _majority(answers: tuple[tuple[str, str], ...]) -> str:
    return majority([said for said, _ in answers]) or "abstain"


def _rubric_vote(names: list[str], answers: list[tuple[str, str]]) -> tuple[str, str]:
    for verdict in ("fail", "abstain"):
        if found := [f"{name}: {why}" for name, (said, why) in zip(names, answers, strict=True) if said == verdict]:
            return verdict, "; ".join(found)
    return "pass", " ".join(why for _, why in answers)


def _pair_vote(answers: list[tuple[str, str]]) -> tuple[str, str]:
    (one, why), (other, _) = answers
    return "abstain" if "abstain" in (one, other) else _PAIR_OUTCOMES.get((one, other), "inconsistent"), why


def _criteria(rubric: str | list[str] | dict[str, str] | None, preset: str | None, place: Place) -> dict[str, str]:
    if not isinstance(rubric, dict):
        texts = [rubric] if isinstance(rubric, str) else rubric or []
        rubric = {f"criterion {number}": text for number, text in enumerate(texts, 1)}
    if preset:
        for name in rubric.keys() & PRESETS[preset]:
            raise place["rubric"].error(f"the preset has a criterion {name!r} too. Rename yours.")
        rubric = PRESETS[preset] | rubric
    if not 0 < len(rubric) <= MAX_CRITERIA:
        raise place.error(f"a rubric has from 1 to {MAX_CRITERIA} criteria. Say what a good reply does.")
    return rubric


def _panel(settings: JudgeSettings, place: Place) -> Iterator[tuple[dict[str, Any], Place]]:
    shared = {key: value for key, value in given(settings).items() if key in JudgeModel.__struct_fields__}
    if settings.panel is None:
        yield {"model": DEFAULT_MODEL} | shared, place
    elif settings.model is not None or not settings.panel:
        raise place["panel"].error("give either one `model`, or a `panel` that lists some.")
    for index, member in enumerate(settings.panel or ()):
        own = {"model": member} if isinstance(member, str) else given(member)
        yield {"model": DEFAULT_MODEL} | shared | own, place["panel"][index]


def _transcript(turns: list[dict[str, Any]]) -> str:
    if len(turns) == 1:
        return as_text(turns[0]["content"])
    return "\n\n".join(f"{turn['role']}: {as_text(turn['content'])}" for turn in turns)
