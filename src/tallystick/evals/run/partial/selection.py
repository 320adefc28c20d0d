"""Chooses the cases of a partial run. No holdout's case is ever among them, as its outcome would then be known."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tallystick.errors import InputError, suggest
from tallystick.evals.datasets.cases import Case, id_of
from tallystick.evals.datasets.slices import HOLDOUT, Slices
from tallystick.evals.gate.evidence import counted_in
from tallystick.evals.gate.kinds import parts_of
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.evals.storage.history import History, report_of
from tallystick.evals.storage.results import CaseResult, RuleResult, RunSummary
from tallystick.evals.storage.whole_cases import CaseFilter, RunCases

_NOT_PASSED = ("failed", "INFRA_ERROR", "abstained")
_MOST_SUGGESTED_FROM = 5000


@dataclass(frozen=True)
class CaseSelection:
    """A case is taken if it meets each kind of condition that is given. `limit` comes last."""

    limit: int | None = None
    ids: Sequence[str] = ()
    slices: Sequence[str] = ()
    failed: bool = False

    @property
    def is_partial(self) -> bool:
        return self.limit is not None or bool(self.ids or self.slices or self.failed)

    def among(self, cases: Sequence[Case], slices: Slices, history: History, run_names: Sequence[str]) -> list[int]:
        """The indexes of the chosen cases. `run_names` are those under which the candidates' runs are stored.

        Raises `InputError` rather than choose none.
        """
        chosen = [index for index, case in enumerate(cases) if case.origin.role != HOLDOUT]
        if not chosen:
            raise only_holdouts()
        if self.ids:
            chosen = self._with_ids(cases, chosen)
        if self.slices:
            self._require_slices(slices)
            wanted = set(self.slices)
            chosen = [index for index in chosen if not wanted.isdisjoint(counted_in(cases[index].slices))]
        if self.failed:
            failures = _Failures(history, run_names)
            chosen = [index for index in chosen if failures.include(cases[index])]
        if not chosen:
            raise InputError("No case outside a holdout meets these options, so nothing was run. Leave one out.")
        return chosen[: self.limit]

    def _with_ids(self, cases: Sequence[Case], chosen: list[int]) -> list[int]:
        indexes = {cases[index].id: index for index in chosen}
        wanted = [id_of(each) for each in self.ids]
        for case_id in wanted:
            if case_id not in indexes:
                hint = suggest(case_id, list(islice(indexes, _MOST_SUGGESTED_FROM)))
                raise InputError(f"The suite has no case {case_id!r} outside a holdout. {hint}")
        return sorted({indexes[case_id] for case_id in wanted})

    def _require_slices(self, slices: Slices) -> None:
        for name in self.slices:
            if name == HOLDOUT:
                raise InputError("A holdout is only run whole, with the rest of its suite. Choose another slice.")
            if name not in slices.names:
                raise InputError(f"The suite has no slice {name!r}. {suggest(name, slices.names)}")


def only_holdouts() -> InputError:
    return InputError("A partial run takes no holdout's cases, and the suite has no others. Add a `dev` dataset.")


class _Failures:
    """The cases that did not pass when each was last run, by any of the candidates.

    Trying one case in between does not make the others forgotten: the search goes back to the last full run. Where
    that run missed a bar on a mean, a case on the wrong side of the bar has not passed either.
    """

    def __init__(self, history: History, run_names: Sequence[str]) -> None:
        finished = [run for run in history.runs() if run.verdict] if history.exists else []
        if not any(run.suite in run_names for run in finished):
            raise InputError(f"No finished run of {run_names[0]} is stored, so none has failed. Run it first.")
        self._ids: set[str] = set()
        self._digests: set[str] = set()
        for name in run_names:
            for case in _last_failed(history, [run for run in finished if run.suite == name]):
                self._ids.add(case.id)
                self._digests.add(case.digest)
        if not self._ids:
            raise InputError("Every case outside a holdout passed when it was last run. Run without --failed.")

    def include(self, case: Case) -> bool:
        # An id stays when the case is edited. A case that has none gets another number when a row is added above it.
        if case.has_id:
            return case.id in self._ids
        return case.digest in self._digests


def _last_failed(history: History, newest_first: Sequence[RunSummary]) -> Iterator[CaseResult]:
    short_of_bars = _short_of_bars(history, newest_first)
    tried_since: set[str] = set()  # Ids and digests.
    for run in newest_first:
        catalogue = Catalogue(history.ledger, run.run)
        try:
            numbers = {number for status in _NOT_PASSED for number in catalogue.chosen(outcome=status)}
            for wanted in short_of_bars:
                numbers.update(RunCases(history.ledger, report_of(history.ledger, run.run)).find(wanted))
            cases = catalogue.cases(sorted(numbers))
            yield from (case for case in cases if tried_since.isdisjoint((case.id, case.digest)))
            if not run.partial:
                return
            for case in catalogue.all_cases():
                tried_since.update((case.id, case.digest))
        except InputError:
            if tried_since:
                return  # An older run was erased. The newer ones still say what failed.
            raise


def _short_of_bars(history: History, newest_first: Sequence[RunSummary]) -> list[CaseFilter]:
    """One for each rule on a mean that the last full run did not pass."""
    last = next((run for run in newest_first if not run.partial), None)
    try:
        rules = report_of(history.ledger, last.run).rules if last else []
    except InputError:  # It was erased.
        return []
    return [wanted for rule in rules if rule.status != "PASS" and (wanted := _short_of(rule))]


def _short_of(rule: RuleResult) -> CaseFilter | None:
    subject, kind = parts_of(rule.rule)
    score = subject.removeprefix("scores.")
    if kind == "min_mean":
        return CaseFilter(slice=rule.slice, score=score, below=rule.threshold)
    if kind == "max_mean":
        return CaseFilter(slice=rule.slice, score=score, at_least=math.nextafter(rule.threshold, math.inf))
    return None
