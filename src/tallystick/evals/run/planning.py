"""The first stage of a run. Whatever is wrong with the input is found here, before any call is made or stored.

`make_plans` goes through three steps:

1. Each candidate is read into a `_Draft`: its checks, gate, sources and cases. Every prompt is rendered and every
   expectation is worked out, so that a mistake in the last case costs nothing.
2. The cases are screened once, against the prompts and code of all the candidates. A holdout case that is found
   there has leaked, and counts only as a dev case.
3. That fixes each case's role. What depends on the roles (the slices' sizes, the floors and the digests) is worked
   out last, and goes into a frozen `Plan`. No draft leaves this module.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tallystick.config import Project
from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.evals.candidates.artifact import Artifact, artifact_of
from tallystick.evals.candidates.calls import AgentFactory, ModelFactory, World
from tallystick.evals.candidates.definitions import ReleaseBaseline, definition_of
from tallystick.evals.candidates.kinds import Called, OutcomeSource, Unasked, source_for, with_inputs_of
from tallystick.evals.candidates.released import ReleasedRun, Unreleased
from tallystick.evals.checks.grader import Expectations, Grader
from tallystick.evals.datasets import corpora, exposure, normalise
from tallystick.evals.datasets.cases import load_cases
from tallystick.evals.datasets.copies import QUESTION_COLUMNS, mark_copies, slice_sizes
from tallystick.evals.datasets.custody import Custody, NoRelease, Screening
from tallystick.evals.datasets.faults import under_faults
from tallystick.evals.datasets.packing import PackedList
from tallystick.evals.datasets.slices import DEV, HOLDOUT, Slices
from tallystick.evals.gate.evidence import counted_in
from tallystick.evals.gate.gate import Gate
from tallystick.evals.gate.rules import WinRate, cases_text
from tallystick.evals.judges.judge_set import JudgeSet
from tallystick.evals.run.contest import NamedCandidate, chosen_candidates, named_candidates
from tallystick.evals.run.partial.selection import CaseSelection, only_holdouts
from tallystick.evals.run.plan import Plan
from tallystick.evals.run.recording.masking import Masking
from tallystick.evals.run.recording.settings import written_settings
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import RuleResult
from tallystick.evals.suite import organisation
from tallystick.evals.suite.candidate import Agent, Candidate
from tallystick.evals.suite.gate import Gap
from tallystick.evals.suite.plugins import PluginFiles
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.templates import Templates
from tallystick.locales.reasons import Reason, note

if TYPE_CHECKING:
    from tallystick.evals.gate.contamination.references import References

_Coverage = tuple[tuple[str, ...], bool, bool]
"""A case's slices, whether a pairwise judge sees it, and whether any other check does."""


class SuiteContext(NamedTuple):
    """What all of a suite's candidates share. `folder` is where its file names start from."""

    suite: Suite
    file: Path | None
    folder: Path
    place: Place
    project: Project
    history: History
    custody: Custody
    models: ModelFactory
    agents: AgentFactory
    selection: CaseSelection
    masking: Masking


def make_plans(shared: SuiteContext, wanted: Sequence[str], *, asks_baseline: bool = True) -> dict[str, Plan]:
    """A plan for each of the suite's candidates by its name, or only for the `wanted` ones. Raises `InputError`."""
    every = named_candidates(shared.suite, shared.place)
    drafts = {
        each.name or "": _Draft(shared, each, len(every), asks_baseline=asks_baseline)
        for each in chosen_candidates(every, wanted)
    }
    screening = _screen(shared, every, list(drafts.values()))
    plans = {name: draft.plan(screening) for name, draft in drafts.items()}
    if not shared.selection.is_partial:
        return plans
    # All the candidates get the same cases, so that they can be compared.
    first = next(iter(plans.values()))
    chosen = shared.selection.among(first.cases, first.slices, shared.history, [each.name for each in plans.values()])
    return {name: plan.narrowed_to(chosen) for name, plan in plans.items()}


def _screen(shared: SuiteContext, every: list[NamedCandidate], drafts: list[_Draft]) -> Screening:
    """Whoever wrote one candidate's prompt has seen what is in it, so a leak there counts for them all."""
    files = (shared.project.folder / name for draft in drafts for name in draft.artifact.files)
    asked = exposure.columns_asked(every, shared.suite.checks, shared.folder, shared.place["checks"])
    documents = exposure.prompt_texts(every, shared.folder, files)
    return shared.custody.screen(drafts[0].cases, documents, asked, drafts[0].checked_columns)


def _as_tried(candidate: Candidate, suite: Suite) -> Candidate:
    """A chatbot meets the simulated user in a trial, as an agent with no tools."""
    is_called = any(kind is not None for kind in (candidate.model, candidate.python, candidate.http))
    if is_called and candidate.agent is None and suite.trial and suite.trial.user and not suite.faults:
        return msgspec.structs.replace(candidate, agent=Agent())
    return candidate


class _Draft:
    """One candidate's input, read and checked, before it is known which cases were exposed."""

    def __init__(
        self, shared: SuiteContext, named: NamedCandidate, candidate_count: int, *, asks_baseline: bool
    ) -> None:
        suite = shared.suite
        place = shared.place
        self._shared = shared
        self._named = named
        self._tried = _as_tried(named.candidate, suite)
        self._suite_name = suite.name or Path(place.name).stem
        self._organisation = shared.project.organisation[0]
        self._templates = Templates(shared.folder, PluginFiles(suite.plugins, place["plugins"]))

        # The gate and the checks. The templates note each column that is used, so the checks' come first.
        self._slices = Slices(suite, place)
        judges = self._models(for_judges=True)
        self._judge_set = JudgeSet(self._tried, self._templates, named.place, judges, compares=asks_baseline)
        self._grader = Grader(suite.checks, self._templates, self._slices, place["checks"], self._judge_set.check)
        self._gate = Gate(suite, self._slices, self._grader.declarations, place["gate"], candidate_count)
        self.checked_columns = set(self._templates.columns)
        for index, name in enumerate(self._gate.report_only):
            self._slices.require(name, place["report_only"][index])
        self._checks_digest = digest([self._grader.digest, normalise.DESCRIPTION])
        self._each_check = [digest([each, normalise.DESCRIPTION])[-16:] for each in self._grader.digests]

        # Where the replies come from.
        self._vet_candidate()
        self._candidate = self._source(named.candidate, named.place)
        self._sources = [self._candidate]
        if suite.baseline:
            self._sources.append(self._source(with_inputs_of(suite.baseline, named.candidate), place["baseline"]))

        # The cases, and what is expected of each.
        is_recorded = not any(isinstance(source, Called) for source in self._sources)
        columns = self._templates.columns | self._slices.columns
        self._shut: list[Path] = []
        self.cases = load_cases(
            suite.datasets,
            shared.folder,
            place["datasets"],
            columns,
            self._leave_shut if shared.selection.is_partial else shared.custody.open,
            in_order=is_recorded,
        )
        if not self.cases:
            raise only_holdouts()
        self._sealed = {case.origin.holdout: case.origin for case in self.cases if case.origin.seal}
        self._seal = next((origin.seal for origin in self._sealed.values()), None)
        self._min_slice = max((origin.min_slice for origin in self._sealed.values()), default=0)
        self._warnings = self._slices.assign(self.cases)
        self._expectations = self._expect_all(asks_baseline=asks_baseline)

        # Each source meets the cases: prompts are rendered, and recorded outputs are joined.
        if suite.baseline and not asks_baseline:
            self._sources[1] = Unasked()
        for source in self._sources:
            source.prepare(self.cases, suite.repeats, shared.history)
            if self._shut:
                source.notes.clear()  # They would name the sealed cases, as unknown ones that have outputs.
        if isinstance(self._candidate, Called):
            tools = getattr(self._candidate.caller, "tools", None)
            if tools is not None:
                self._grader.require_tools(tools)
        self._warnings += self._mark_copies()
        self.artifact = self._artifact()

    def plan(self, screening: Screening) -> Plan:
        suite = self._shared.suite
        root = self._shared.project.folder
        gate = self._gate
        had_holdout = any(case.origin.role == HOLDOUT for case in self.cases)
        self._retire_exposed(screening)
        declared = list(self._holdout_results(screening, had_holdout=had_holdout))

        sources = self._sources
        baseline = sources[1] if suite.baseline else None
        if isinstance(baseline, Called) and baseline.identity.digest == self._candidate.identity.digest:
            # Asked twice, the two would store their replies over each other's.
            baseline = self._candidate
            sources = [self._candidate]
        if isinstance(baseline, Unreleased):
            declared += baseline.set_aside(gate.rules)
            if not self._judge_set.comparer:  # A pairwise judge needs another side, if only an empty one.
                baseline = None

        declared += [rule.evaluate(self.cases) for rule in gate.recent]
        gaps = {}
        if not self._shared.selection.is_partial:
            gaps = {name: (gap, self._references(name, gap)) for name, gap in gate.gaps.items()}
        sizes = slice_sizes(self.cases)
        datasets, dataset_digest = corpora.described(self.cases, root)

        gate_content: list[object] = [gate.content(), suite.slices, suite.repeats]
        if self._judge_set.judges or self._grader.uses("pairwise"):
            gate_content.append(suite.judging)
        gate_content += [references.digest for _, references in gaps.values() if references]
        digests = {"candidate": self._candidate.identity.digest}
        if baseline:
            digests["baseline"] = baseline.identity.digest
        digests["dataset"] = dataset_digest
        digests["checks"] = self._checks_digest
        digests["gate"] = digest(gate_content)
        digests["organisation"] = digest(self._organisation)

        warnings = [*self._warnings, *_exposure_warnings(screening)]
        if not self._shared.selection.is_partial:
            warnings += gate.hopeless(sizes)

        return Plan(
            suite_name=self._suite_name,
            name=f"{self._suite_name} [{self._named.name}]" if self._named.name else self._suite_name,
            root=root,
            organisation=self._organisation,
            digests=digests,
            warnings=tuple(warnings),
            written=written_settings(suite, self._named.candidate, self._templates),
            masking=self._shared.masking,
            cases=self.cases,
            chosen=range(len(self.cases)),
            repeats=suite.repeats,
            datasets=datasets,
            slices=self._slices,
            sizes=sizes,
            holdouts=sorted(self._sealed),
            seal=self._seal,
            min_slice=self._min_slice,
            candidate=self._candidate,
            baseline=baseline,
            sources=tuple(sources),
            artifact=self.artifact,
            grader=self._grader,
            expectations=self._expectations,
            each_check=self._each_check,
            judge_set=self._judge_set,
            judging=suite.judging,
            gate=gate,
            floors=gate.floors(sizes, {case.slices for case in self.cases}),
            gaps=gaps,
            declared=tuple(declared),
        )

    def _leave_shut(self, path: Path) -> int:
        self._shut.append(path)
        return self._shared.custody.size_of(path)

    def _models(self, *, for_judges: bool) -> ModelFactory:
        return organisation.within_rules(self._shared.models, self._organisation, for_judges=for_judges)

    def _vet_candidate(self) -> None:
        candidate = self._named.candidate
        place = self._named.place
        for key in ("run", "release"):
            if getattr(candidate, key) is not None:
                raise place[key].error(f"only a baseline can be a {key}. `runs export` gives a run's outputs.")
        organisation.check_kind(candidate, place, self._organisation)
        if self._tried.agent is not None or candidate.recorded:
            return
        for key in ("trial", "faults"):
            if getattr(self._shared.suite, key) is not None:
                raise self._shared.place[key].error(
                    "this is for agents. Give the candidate an `agent`, or a chatbot's trial a `user`, or remove this."
                )

    def _source(self, candidate: Candidate, place: Place) -> OutcomeSource:
        candidate = _as_tried(candidate, self._shared.suite)
        if isinstance(definition := definition_of(candidate, place), ReleaseBaseline):
            return self._release(definition.release, place)
        shared = self._shared
        models = self._models(for_judges=False)
        if candidate.agent is not None or candidate.model is None:
            players = self._models(for_judges=True)
            world = World(shared.suite.trial, self._slices.faults, shared.place, shared.project, models, players)
            models = partial(shared.agents, world)
        if candidate.http is not None:
            models = organisation.app_within_rules(models, self._organisation)
        return source_for(definition, self._templates, place, models)

    def _release(self, name: str, place: Place) -> OutcomeSource:
        shared = self._shared
        names = [each if isinstance(each, str) else each.file for each in shared.suite.datasets]
        files = [shared.folder / each for each in names if each]
        found = shared.custody.released(name, self._suite_name, files, place["release"])
        if isinstance(found, NoRelease):
            return Unreleased(found)
        return ReleasedRun(place, found, self._checks_digest, self._each_check)

    def _expect_all(self, *, asks_baseline: bool) -> list[Expectations] | None:
        """Also adds the cases that are run under faults.

        A packed run does not keep what it works out here, but its mistakes are still found before it starts.
        """
        faults = self._slices.faults
        is_packed = PackedList.suits(len(self.cases)) and not (self._judge_set.judges or self._sealed or faults)
        expectations = []
        coverage: set[_Coverage] = set()
        for case in self.cases:
            expected = self._grader.expect(case)
            coverage.add((case.slices, bool(expected.compared), bool(expected.plain or expected.judged)))
            if not is_packed:
                expectations.append(expected)
        if not self._shut:  # A slice may have all its cases in a holdout.
            self._grader.require_cases(set(faults).union(*{case.slices for case in self.cases}))
            self._gate.require_classes(self._grader.declarations)
        if asks_baseline:
            self._require_comparisons(coverage)
        for case, checked_as in list(under_faults(self.cases, faults)):
            self.cases.append(case)
            expectations.append(self._grader.expect(case, checked_as))
        return None if is_packed else expectations

    def _require_comparisons(self, coverage: set[_Coverage]) -> None:
        """A pairwise judge feeds `win_rate`, and no other rule."""
        place = self._shared.place["gate"]
        if self._judge_set.comparer and not any(isinstance(rule, WinRate) for rule in self._gate.rules):
            raise place.error("no rule uses the pairwise judge. Add a `baseline`, and `overall: {win_rate: 0.5}`.")
        uncompared = {name for slices, is_compared, _ in coverage if not is_compared for name in counted_in(slices)}
        unchecked = {name for slices, _, is_checked in coverage if not is_checked for name in counted_in(slices)}
        for rule in self._gate.rules:
            is_pairwise = isinstance(rule, WinRate)
            if rule.reads_verdicts and not rule.measure and rule.slice in (uncompared if is_pairwise else unchecked):
                lack = "no judge with `pairwise: true`" if is_pairwise else "only a pairwise judge, which fails none"
                raise place[rule.slice][rule.name].error(f"some of its cases have {lack}. Add a check.")

    def _mark_copies(self) -> list[str]:
        templated = self._templates.columns
        if not isinstance(self._candidate, Called):
            return mark_copies(self.cases, templated, QUESTION_COLUMNS, whole_rows=True)
        attached = self._candidate.attached()
        if self._tried.agent is not None or getattr(self._candidate.caller, "takes_case", False):
            # Code that is given the case may look the request up by its id.
            asked = QUESTION_COLUMNS | (templated - self.checked_columns)
            return mark_copies(self.cases, templated, asked, attached, whole_rows=True)
        whole_rows = self._grader.uses("python") or self._templates.use_whole_cases
        return mark_copies(self.cases, templated, None, attached, whole_rows=whole_rows)

    def _artifact(self) -> Artifact:
        shared = self._shared
        identity = self._candidate.caller.identity if isinstance(self._candidate, Called) else {}
        code = identity.get("files", ())
        artifact = artifact_of(
            self._named.candidate, self._named.name, shared.file, shared.folder, shared.project.folder, code
        )
        artifact.agent = identity.get("runs_as", {})
        return artifact

    def _retire_exposed(self, screening: Screening) -> None:
        for index in screening.to_dev:
            case = self.cases[index]
            case.origin = msgspec.structs.replace(case.origin, role=DEV)
            case.slices = (*case.slices[:-1], DEV)  # A case's last slice is its role.

    def _holdout_results(self, screening: Screening, *, had_holdout: bool) -> Iterator[RuleResult]:
        left = sum(case.origin.role == HOLDOUT for case in self.cases)
        least = max(1, self._min_slice)
        if had_holdout and left < least:
            reason = Reason.of("holdout_too_small", cases=cases_text(left), least=least)
            yield RuleResult.of(HOLDOUT, "min_cases", "INCONCLUSIVE", reason, least, left)
        retired = sum(self.cases[index].origin.was_holdout for index in screening.to_dev)
        answer = self._organisation.on_leak
        if retired and answer in ("inconclusive", "block"):
            reason = Reason.of("holdout_leaked", cases=cases_text(retired))
            yield RuleResult.of(
                HOLDOUT, "on_leak", "BLOCK" if answer == "block" else "INCONCLUSIVE", reason, 0, retired
            )

    def _references(self, name: str, gap: Gap) -> References | None:
        place = self._shared.place["gate"][name]["max_gap"]
        public = [case.id for case in self.cases if name in counted_in(case.slices)]
        fresh = [case.id for case in self.cases if gap.against in counted_in(case.slices)]
        if not set(public).isdisjoint(fresh):
            raise place["against"].error("the two slices share cases. Compare public cases with fresh ones.")
        if gap.references is None:
            return None
        if self._seal:
            raise place["references"].error("these would list a sealed holdout's cases. Leave them out.")
        if not all(case.has_id for case in self.cases):
            raise place["references"].error("these are joined to the cases by id. Give every case one.")
        from tallystick.evals.gate.contamination import read_references

        references = read_references(self._shared.folder / gap.references)
        references.require(public, fresh, place["references"])
        return references


def _exposure_warnings(screening: Screening) -> Iterator[str]:
    if screening.to_dev and screening.leaked:
        yield note("note_just_exposed", exposed=len(screening.to_dev), leaked=len(screening.leaked))
    elif screening.to_dev:
        yield note("note_exposed", exposed=len(screening.to_dev))
