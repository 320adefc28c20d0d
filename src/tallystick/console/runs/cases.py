"""A run's cases, as a table or one whole, beside those of the other candidates of the same command."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tallystick.console.refusal import Refusal
from tallystick.console.report import view
from tallystick.console.report.blocking import checks_of
from tallystick.console.routing import Page, Visit
from tallystick.console.runs.addresses import named_report, page_of
from tallystick.console.runs.filters import BY_OUTCOME, DIFFER, NOT_WON, USED, AddressedFilter, filter_in, scores_of
from tallystick.console.runs.labelling import may_label
from tallystick.console.runs.word_diff import word_diff
from tallystick.errors import InputError
from tallystick.evals.datasets.copies import QUESTION_COLUMNS
from tallystick.evals.datasets.slices import HOLDOUT, OVERALL
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.reports.pass_rates import has_pass_rate
from tallystick.evals.storage.catalogue import OUTCOMES
from tallystick.evals.storage.history import report_of, runs_beside
from tallystick.evals.storage.listing import CHANGE, figures_of
from tallystick.evals.storage.results import WORST_FIRST, CheckResult, RunResult
from tallystick.evals.storage.whole_cases import CaseFilter, RunCases, WholeCase

CASES_PER_PAGE = 25
_BRIEF_REPLY = 10
_BRIEF_CHECKS = 2


class _Candidates:
    """The run that was asked for, and those beside it that have the same cases in the same places."""

    def __init__(self, visit: Visit) -> None:
        self.report = named_report(visit)
        self.own = RunCases(visit.ledger, self.report)
        self._searches = visit.site.searches
        self.others: list[tuple[RunResult, RunCases]] = []
        for run in runs_beside(visit.ledger, self.report.run):
            with suppress(InputError):  # It was erased.
                self.others.append((other := report_of(visit.ledger, run), RunCases(visit.ledger, other)))
        # A run that stopped early has only the cases that it needed, so its places are its own.
        self.are_aligned = all(each.seed is None for each in (self.report, *(other for other, _ in self.others)))
        rivals = [cases for _, cases in self.others]
        if self.are_aligned and rivals and any(map(_may_differ, (self.own, *rivals))):
            ids = list(self.own.catalogue.ids())
            self.are_aligned = all(list(cases.catalogue.ids()) == ids for cases in rivals)
        self._sides = [self.own, *rivals] if self.are_aligned else [self.own]

    def find(self, chosen: AddressedFilter) -> Sequence[int]:
        if not chosen.order:
            return self._filtered(chosen)
        # Sorting reads a figure of every case, so it is kept as a search is.
        return self._searches.get((self.report.run, chosen.query), lambda: array("I", self._sorted(chosen)))

    def _sorted(self, chosen: AddressedFilter) -> list[int]:
        numbers = self._filtered(chosen)
        if chosen.order != BY_OUTCOME:
            return self.own.in_order(numbers, chosen.order, highest_first=chosen.is_reversed)
        outcomes = [*WORST_FIRST, "passed"]
        if chosen.is_reversed:
            outcomes.reverse()
        listed = set(numbers)
        return [number for each in outcomes for number in self.own.find(CaseFilter(outcome=each)) if number in listed]

    def _filtered(self, chosen: AddressedFilter) -> Sequence[int]:
        numbers = self._found(chosen.wanted)
        if chosen.given["outcome"] == NOT_WON:
            wanted = set(self.own.catalogue.beaten())
        elif chosen.given["outcome"] == DIFFER:
            passed = [set(cases.find(CaseFilter(outcome="passed"))) for cases in self._sides]
            wanted = set.union(*passed) - set.intersection(*passed)
        else:
            return numbers
        return [number for number in numbers if number in wanted]

    def rows(self, numbers: Sequence[int]) -> list[tuple[WholeCase, ...]]:
        return list(zip(*(cases.whole(numbers) for cases in self._sides), strict=True))

    def beside(self, case: WholeCase) -> list[WholeCase]:
        """The same case, as the other candidates did on it."""
        if self.are_aligned:
            return [each for _, cases in self.others for each in cases.whole([case.number])]
        return [found for _, cases in self.others if (found := cases.with_id(case.id))]

    def _found(self, wanted: CaseFilter) -> Sequence[int]:
        """What reads some of every case is kept, for its next page and for stepping through its cases."""
        if not (wanted.words or wanted.check or wanted.score):
            return self.own.find(wanted)
        return self._searches.get((self.report.run, wanted), lambda: array("I", self.own.find(wanted)))


def _may_differ(cases: RunCases) -> bool:
    """A case is left out of one candidate's run where its fault found no call to strike."""
    return any(OVERALL not in each for each in cases.catalogue.slice_sets())


def list_cases(visit: Visit) -> Page:
    candidates = _Candidates(visit)
    report = candidates.report
    chosen = filter_in(visit, report)
    numbers, pager = page_of(visit, candidates.find(chosen), CASES_PER_PAGE)
    catalogue = candidates.own.catalogue
    totals = {each: catalogue.total(chosen.wanted.slice, each) for each in OUTCOMES}
    if not has_pass_rate(report) and chosen.wanted.outcome != "passed":
        del totals["passed"]  # Nothing was checked.
    others = [other for other, _ in candidates.others if candidates.are_aligned]
    rows = [(_question_of(row[0]), figures_of(row[0]), row) for row in candidates.rows(numbers)]
    in_view = (chosen.order, chosen.wanted.score)
    used = [name for name in USED if name in in_view or any(name in figures for _, figures, _ in rows)]
    scores = scores_of(report)
    values = {
        "report": report,
        "rivals": others,
        "rows": rows,
        "is_brief": not others and all(_is_brief(row[0]) for _, _, row in rows),
        "figures": [*scores, *used],
        "columns": [name for name in scores if name in in_view] + used,
        "pager": pager,
        "shown_score": partial(_shown_score, (chosen.wanted.score or chosen.order).removeprefix(CHANGE)),
        "given": chosen.given,
        "sorted_by": chosen.sorted_by,
        "query": chosen.query,
        "outcomes": [(each, total) for each, total in totals.items() if total or each == chosen.wanted.outcome],
        "checks": checks_of(report),
        "scores": scores,
        "has_holdout": any(each.role == HOLDOUT for each in report.datasets),
        "may_label": may_label(visit, report),
    }
    return Page("runs/cases.html", view.HELPERS | values)


def show_case(visit: Visit) -> Page:
    candidates = _Candidates(visit)
    if (case := candidates.own.with_id(visit.params["id"])) is None:
        raise Refusal(404, "This run has no such case to show. Choose one from its list of cases.")
    chosen = filter_in(visit, candidates.report)
    numbers = candidates.find(chosen)
    place = _place_of(case.number, numbers, is_sorted=bool(chosen.order))
    is_listed = case.number in numbers[place : place + 1]
    earlier = numbers[:place][-1:]
    later = numbers[place + is_listed :][:1]
    values = {
        "report": candidates.report,
        "case": case,
        "rivals": candidates.beside(case),
        "diff": _against_baseline(case),
        "query": chosen.query,
        "place": place + 1 if is_listed else None,
        "total": len(numbers),
        "page": place // CASES_PER_PAGE + 1 if is_listed else 1,
        "earlier": next(iter(candidates.own.whole(earlier)), None),
        "later": next(iter(candidates.own.whole(later)), None),
    }
    return Page("runs/case.html", view.HELPERS | values)


def _place_of(number: int, numbers: Sequence[int], *, is_sorted: bool) -> int:
    """For a case that is not listed, the place of the one that follows it. In a sorted list, that is the first."""
    if not is_sorted:
        return bisect_left(numbers, number)
    return numbers.index(number) if number in numbers else 0


def _question_of(case: WholeCase) -> str:
    """A prompt starts alike in every case, so the case's own cells tell it apart better."""
    cells: dict[str, Any] = {key: value for key, value in (case.cells or {}).items() if key != "id"}
    asked = [value for key, value in cells.items() if key in QUESTION_COLUMNS or key == "last_message"]
    return as_text(asked[-1]) if asked else " · ".join(map(as_text, cells.values())) or case.excerpt


def _is_brief(case: WholeCase) -> bool:
    """Whether its replies are labels or numbers, whose column can leave its room to the question."""
    return all(
        trial.reply and 0 < len(trial.reply.text) <= _BRIEF_REPLY and len(trial.checks or ()) <= _BRIEF_CHECKS
        for trial in (*case.trials, *(case.baseline or ()))
    )


def _shown_score(filtered: str, check: str, result: CheckResult) -> float | None:
    """A mark has room for one: that which the list is filtered or sorted by, or else the check's first."""
    scores = {check: result.score} | {f"{check}.{key}": value for key, value in (result.scores or {}).items()}
    if filtered in scores:
        return scores[filtered]
    return next((value for value in scores.values() if value is not None), None)


def _against_baseline(case: WholeCase) -> list[tuple[str, str]]:
    """From the baseline's first reply to the candidate's."""
    replies = [trials[0].reply for trials in (case.baseline, case.trials) if trials]
    texts = [reply.text for reply in replies if reply]
    return word_diff(*texts) if len(texts) == 2 else []
