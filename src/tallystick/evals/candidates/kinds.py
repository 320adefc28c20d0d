"""Turns the `candidate` or `baseline` of a suite into a source of outcomes with a digest of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path

import msgspec

from tallystick.digest import digest, digest_bytes
from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.evals.candidates.artifact import Artifact
from tallystick.evals.candidates.calls import CallerFactory, Recipe
from tallystick.evals.candidates.code.binding import bind, bound_inputs
from tallystick.evals.candidates.code.builds import Build
from tallystick.evals.candidates.code.resuming import Sittings
from tallystick.evals.candidates.code.watch import watch_of
from tallystick.evals.candidates.definitions import (
    KINDS,
    HttpCandidate,
    LiveCandidate,
    ModelCandidate,
    PythonCandidate,
    RecordedCandidate,
    RunBaseline,
)
from tallystick.evals.candidates.prompts import INPUT_KEYS, Prompt, Prompts
from tallystick.evals.candidates.recorded import Outputs, read_recorded
from tallystick.evals.candidates.replies import InfraError, Outcome, Reply
from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.datasets.cases import Case, refuse_copies
from tallystick.evals.datasets.copies import Attached
from tallystick.evals.datasets.seals import Seal
from tallystick.evals.datasets.slices import HOLDOUT
from tallystick.evals.run.asking import Asker
from tallystick.evals.run.call_pool import PlannedCall
from tallystick.evals.run.context import RunContext
from tallystick.evals.run.limits.versions import PinnedVersion
from tallystick.evals.storage.history import History
from tallystick.evals.storage.reply_store import SEALED, ReplyStore
from tallystick.evals.storage.results import CaseResult, Identity, RuleResult, Trial
from tallystick.evals.suite.candidate import Candidate, with_implied_inputs
from tallystick.evals.suite.templates import Templates
from tallystick.ledger import Ledger, Transaction
from tallystick.locales.reasons import note

_EDITED = InfraError("missing", "the case is new or was edited since the baseline's run")
_REPLACED = InfraError("missing", "the case's attachment was replaced since the baseline's run")


def with_inputs_of(baseline: Candidate, candidate: Candidate) -> Candidate:
    """A called baseline that states no prompt of its own is asked what the candidate is asked."""
    if baseline.http is not None:
        return _app_with_inputs_of(baseline, candidate)
    called = baseline.model is not None or baseline.python is not None
    if not called or baseline.prompt is not None or baseline.messages is not None:
        return baseline
    shared = [key for key in INPUT_KEYS if getattr(baseline, key) is None and (key != "system" or baseline.model)]
    return msgspec.structs.replace(baseline, **{key: getattr(candidate, key) for key in shared})


def _app_with_inputs_of(baseline: Candidate, candidate: Candidate) -> Candidate:
    """Only a request that has `{{ prompt }}` or `{{ messages }}` in it can be asked what the candidate is asked."""
    own = with_implied_inputs(baseline)
    is_open = own.messages is not None or "".join(str(own.prompt).split()) == "{{prompt}}"
    if own is baseline or not is_open or (candidate.prompt is None and candidate.messages is None):
        return own
    return msgspec.structs.replace(baseline, prompt=candidate.prompt, messages=candidate.messages)


class OutcomeSource:
    """Outcomes that already exist. Each step is a phase of the run: `prepare` refuses bad input before any call."""

    identity: Identity
    outcomes: list[list[Outcome]] | Outputs

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.askers: list[Asker] = []
        self._stored_age: float | None = None

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        raise NotImplementedError

    def narrow_to(self, indexes: Sequence[int]) -> None:
        """For a partial run, which asks only about these cases."""

    def identify(self, context: RunContext) -> None:
        """Completes `identity` with what only a call can show. It comes before the run is recorded."""

    def begin(self, context: RunContext, fresh: bool) -> None:
        pass

    async def probe(self, indexes: Sequence[int]) -> None:
        """Makes one call, if any is due."""

    async def send_ahead(self, indexes: Sequence[int]) -> None:
        pass

    async def collect(self, indexes: Sequence[int]) -> None:
        pass

    def outcomes_of(self, index: int) -> list[Outcome]:
        return self.outcomes[index]

    def graded(self, index: int) -> list[Trial] | None:
        """Where only the results are known, and not the replies."""
        return None

    def end(self, transaction: Transaction, *, decided: bool) -> None:
        """`decided` is whether the verdict is PASS or BLOCK."""

    def was_reused(self, index: int, repeat: int) -> bool:
        return False

    def age_of(self, index: int, repeat: int) -> int:
        """In seconds, of a reply that was reused."""
        raise NotImplementedError

    def oldest(self) -> float | None:
        """The age of its oldest reply, in seconds. None where that is not known."""
        return self.askers[0].oldest() if self.askers else self._stored_age

    def settle(self) -> RuleResult | None:
        """For when the calls are over. Gives a result if the replies cannot be trusted to be of one build."""
        return None

    def bind(self, artifact: Artifact, root: Path) -> None:
        """Adds what only the run has shown. `root` is the project's folder."""


class Recorded(OutcomeSource):
    def __init__(self, candidate: RecordedCandidate, folder: Path, place: Place) -> None:
        super().__init__()
        self._candidate = candidate
        self._folder = folder
        self._place = place

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        candidate = self._candidate
        self.outcomes = read_recorded(candidate, self._folder, self._place, cases, repeats, self.notes)
        if self.notes and any(case.origin.seal for case in cases):
            self.notes[:] = [note("note_unknown_outputs", file=str(candidate.recorded))]
        content = [digest_bytes(read_bytes(self._folder / candidate.recorded)), candidate.columns, candidate.sheet]
        self.identity = Identity("recorded", str(candidate.recorded), digest(content))


class StoredRun(OutcomeSource):
    """An earlier run's replies, graded by today's checks. A case that has changed since has no outcome."""

    def __init__(self, run: str, place: Place) -> None:
        super().__init__()
        self._run = run
        self._place = place

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        if self._run == "latest":
            raise self._place["run"].error("a baseline must not move with each run. Give a run's id.")
        try:
            report = history.report(self._run, with_cases=True)
        except InputError as error:
            raise self._place["run"].error(error.message) from None
        if report.partial:
            raise self._place["run"].error(f"run {report.run} is partial. Give a run of all the cases.")
        stored: dict[str, list[CaseResult]] = defaultdict(list)
        for result in reversed(report.cases):
            stored[result.digest].append(result)
        self.outcomes = [_outcomes_in(stored.get(case.digest, []), case) for case in cases]
        self.identity = Identity("run", f"run {report.run}", report.candidate.digest)
        since = datetime.now(UTC) - datetime.fromisoformat(report.started)
        self._stored_age = max(0, since.total_seconds()) + report.reply_ages.get("candidate", 0)


def _outcomes_in(unclaimed: list[CaseResult], case: Case) -> list[Outcome]:
    """Takes the next of the stored results that have the case's row."""
    if not unclaimed:
        return [_EDITED]
    result = unclaimed.pop()
    if was_replaced(result.attached, case.attached):
        return [_REPLACED]
    return [trial.reply or InfraError(trial.error_kind or "missing", trial.reason) for trial in result.trials]


class Unasked(OutcomeSource):
    """A baseline with no replies, for the rules and judges that expect one."""

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        self.identity = Identity("run", "not asked", "")
        self.outcomes = [[InfraError("missing", "it was not asked")]] * len(cases)


class Called(OutcomeSource):
    def __init__(self, candidate: LiveCandidate, templates: Templates, place: Place, callers: CallerFactory) -> None:
        super().__init__()
        self._candidate = candidate
        self._templates = templates
        self._place = place
        self._prompts = Prompts(candidate, templates, place)
        self.recipe = Recipe(callers, candidate, templates.folder, templates.plugins.written, place)
        self._calls: list[list[PlannedCall]] = []
        self._chosen: Sequence[int] | None = None
        self._build: Build | None = None
        self._sittings: Sittings | None = None
        has_version = isinstance(candidate, HttpCandidate) and candidate.http.version is not None
        self._version = PinnedVersion() if has_version else None

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        candidate = self._candidate
        self._prompts.check_against(cases[0])
        prompts = [self._prompts.render(case) for case in cases]
        refuse_copies(cases)
        self.caller = self.recipe.caller(self._templates)
        for case, prompt in zip(cases, prompts, strict=True):
            self.caller.vet(prompt, case)
            if prompt.attachments:
                case.attached = " ".join(sorted({*case.attached.split(), *self._prompts.marks_of(case)}))
            request = _request_key(case, prompt)
            self._calls.append([PlannedCall(f"{request}/{repeat}", case, prompt) for repeat in range(repeats)])
        kind = next(name for name, definition in KINDS.items() if isinstance(candidate, definition))
        if candidate.agent and not getattr(self.caller, "is_chatbot", False):
            kind = "agent"
        content: list[object] = [self.caller.identity, self._prompts.identity()]
        if candidate.build is not None:
            self._build = Build(candidate.build, self._templates.code, self._place["build"])
            content.append(self._build.name)
        self.identity = Identity(kind, self.caller.label, digest(content))

    def attached(self) -> Attached:
        """Once it is prepared."""
        return Attached(
            self._templates.columns_only_in(self._prompts.files),
            lambda index: [each.digest for each in self._calls[index][0].prompt.attachments],
        )

    def identify(self, context: RunContext) -> None:
        if self._version is None:
            return
        # Not a holdout's case, which may be sent only once its budget has been spent.
        indexes = range(len(self._calls)) if self._chosen is None else self._chosen
        calls = {index: self._calls[index][0] for index in indexes}
        calls = {index: call for index, call in calls.items() if call.case.origin.role != HOLDOUT}
        calls = {index: call for index, call in calls.items() if not call.case.origin.seal}
        if not calls:
            raise self._place["http"]["version"].error(
                "the version is learnt from a case that is not held out. Add a `dev` case, or use `build` in its place."
            )
        # A caller of its own, since connections belong to the event loop that opened them.
        self._version.learn(self.recipe.caller(self._templates), calls, context)
        name = self._version.name
        label = f"{self.identity.label} at {name}" if name else self.identity.label
        self.identity = Identity(self.identity.kind, label, digest([self.identity.digest, name]))

    def store_in(self, ledger: Ledger, seal: Seal | None = None) -> ReplyStore:
        if watch := watch_of(self.caller):
            inputs = partial(bound_inputs, candidate=self._candidate, folder=self._templates.folder)
            self._sittings = Sittings(watch, inputs, knows_build=bool(self._build or self._version))
        return ReplyStore(ledger, self.identity.digest, self.caller.reuse, seal, self._sittings)

    def narrow_to(self, indexes: Sequence[int]) -> None:
        self._chosen = indexes

    def begin(self, context: RunContext, fresh: bool) -> None:
        self._store = self.store_in(context.ledger, context.seal)
        if self._chosen is None:
            every = self.calls_of(range(len(self._calls)))
        else:
            self._set_aside(self._chosen, context.max_reply_age, fresh=fresh)
            every = self.calls_of(self._chosen)
        self._store.begin([call.key for call in every], fresh=fresh, may_resume=context.may_resume)
        screen = self._version.screen if self._version else None
        self._asker = Asker(self.caller, self._store, context, "candidate", screen=screen)
        self.askers = [self._asker]
        context.progress.total += len(self._asker.due(every))

    def _set_aside(self, chosen: Sequence[int], max_age: float, *, fresh: bool) -> None:
        """A partial run never replaces a reply, or the failed cases alone could be asked again until they passed.

        Where it has to ask a second time, it does so under a key that no full run looks for.
        """
        lapsed = self._store.lapsed(max_age)
        for index in chosen:
            self._calls[index] = [
                PlannedCall(f"{call.key}/aside", call.case, call.prompt) if fresh or call.key in lapsed else call
                for call in self._calls[index]
            ]

    def calls_of(self, indexes: Sequence[int]) -> list[PlannedCall]:
        return [call for index in indexes for call in self._calls[index]]

    async def probe(self, indexes: Sequence[int]) -> None:
        await self._keep_first_reply(indexes)
        await self._asker.ask(self._asker.due(self.calls_of(indexes))[:1])

    async def send_ahead(self, indexes: Sequence[int]) -> None:
        await self._asker.send_ahead(self.calls_of(indexes))

    async def collect(self, indexes: Sequence[int]) -> None:
        await self._keep_first_reply(indexes)
        await self._asker.ask(self.calls_of(indexes))

    async def _keep_first_reply(self, indexes: Sequence[int]) -> None:
        """The reply that gave the version is paid for, and serves its case unless a stored one does."""
        replies = self._version.first_replies if self._version else {}
        for index in [each for each in replies if each in indexes]:
            await self._asker.take(self._calls[index][0], replies.pop(index))

    def outcomes_of(self, index: int) -> list[Outcome]:
        return [self._asker.known[call.key] for call in self._calls[index]]

    def end(self, transaction: Transaction, *, decided: bool) -> None:
        if decided or all(isinstance(outcome, Reply) for outcome in self._asker.known.values()):
            self._store.finish(transaction)

    def was_reused(self, index: int, repeat: int) -> bool:
        return self._calls[index][repeat].key in self._asker.reused

    def age_of(self, index: int, repeat: int) -> int:
        return int(self._store.age_of(self._calls[index][repeat].key))

    def settle(self) -> RuleResult | None:
        if self._sittings and self._sittings.doubts:
            self.notes.append(note("note_not_reused", cause=min(self._sittings.doubts.values())))
        unmet = self._build.unmet() if self._build else None
        if unmet and self._chosen is not None:
            self._store.forget(sorted(self._asker.known.keys() - self._asker.reused))
        elif unmet:
            self._store.ledger.commit(self._store.finish)
        return unmet or (self._version.unmet() if self._version else None)

    def bind(self, artifact: Artifact, root: Path) -> None:
        if watch := watch_of(self.caller):
            bind(artifact, watch.seen(), self._candidate, self._templates.folder, root)
            artifact.was_preloaded = getattr(self.caller, "was_preloaded", self.caller.reuse == "never")
        if isinstance(self._candidate, HttpCandidate):
            artifact.outside = artifact.outside or list(self.caller.identity["endpoint"])
        names = [each.name for each in (self._build, self._version) if each and each.name]
        artifact.build = ", ".join(names) or None


def _request_key(case: Case, prompt: Prompt) -> str:
    """Together with the candidate's digest, this covers the endpoint, the whole request and the whole case."""
    key = sha256(msgspec.json.encode([case.digest, prompt.content()])).hexdigest()[:32]
    return SEALED + key if case.origin.seal else key


def source_for(
    definition: LiveCandidate | RecordedCandidate | RunBaseline,
    templates: Templates,
    place: Place,
    callers: CallerFactory,
) -> OutcomeSource:
    match definition:
        case ModelCandidate() | PythonCandidate() | HttpCandidate():
            return Called(definition, templates, place, callers)
        case RecordedCandidate():
            return Recorded(definition, templates.folder, place)
        case RunBaseline():
            return StoredRun(definition.run, place)
