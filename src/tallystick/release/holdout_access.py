"""Stands between a run and the history: opens holdouts, retires what has leaked, and spends from the budget."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import msgspec

from tallystick.config import Project
from tallystick.documents.settings import Place
from tallystick.evals.candidates.artifact import relative
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.custody import NoRelease, Screening, Signed
from tallystick.evals.datasets.seals import Opened
from tallystick.evals.datasets.slices import DEV, HOLDOUT
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.rules import counted
from tallystick.evals.judges import records
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import RunResult, RunSummary
from tallystick.identity import account
from tallystick.ledger import Ledger, Transaction
from tallystick.locales.reasons import Reason, note
from tallystick.release import entries, releases
from tallystick.release.attempts import alpha_spending, recency
from tallystick.release.holdouts import holdouts, leaks
from tallystick.release.holdouts.holdouts import CustodyError, Key
from tallystick.release.holdouts.overlap import found_in
from tallystick.release.journal import Journal


class HoldoutAccess:
    def __init__(self, project: Project, history: History, key_file: Path | None) -> None:
        self._project = project
        self._history = history
        self._key_file = key_file
        self._queries: dict[str, str] = {}
        self._seen: list[str] = []
        """When each exposure that the screening knew of was recorded."""
        self._leaked: list[list[str]] = []
        """The telling cells of each case that it found."""

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._project.folder, self._history.ledger_if_any)

    def open(self, path: Path) -> Opened:
        header = holdouts.read_header(path)
        journal = self._journal
        if not (journal.path.exists() and journal.has_holdout(header.id)):
            raise CustodyError(
                f"its record is not in {journal.path}, so what is spent or exposed is not known. Restore that file.",
                str(path),
            )
        key = Key.require(self._key_file, "--holdout-key")
        _, rows, attachments = holdouts.unsealed_whole(path, key)
        return Opened(header.id, key, rows, header.min_slice, header, attachments)

    def size_of(self, path: Path) -> int:
        return holdouts.read_header(path).cases

    def screen(self, cases: Sequence[Case], documents: Iterable[str], asked: set[str], expected: set[str]) -> Screening:
        exposures = self._journal.of(entries.Exposed)
        roles = {case.origin.role for case in cases}
        self._seen = [each.at for each in exposures]
        if not (exposures or HOLDOUT in roles or (DEV in roles and len(roles) > 1)):
            return Screening(set(), set())
        datasets = groupby(cases, key=lambda case: case.origin.number)
        telling = [texts for _, own in datasets for texts in leaks.telling([case.row for case in own], asked, expected)]
        marks = [set(map(leaks.mark, texts)) for texts in telling]
        # A copy in another dataset retires the holdout's case, and not the copy.
        for_holdouts = {mark for each in exposures for mark in each.marks}
        for_all = {mark for each in exposures if each.to != "overlap" for mark in each.marks}
        for_all |= {
            leaks.mark(text)
            for index, case in enumerate(cases)
            if case.origin.role == DEV
            for text in telling[index][:1]
            if len(text.encode()) >= leaks.LONG
        }
        roles_of = {index: case.origin.role for index, case in enumerate(cases) if case.origin.role != DEV}
        known = {
            index for index, role in roles_of.items() if marks[index] & (for_holdouts if role == HOLDOUT else for_all)
        }
        needles = [
            (index, text)
            for index, role in roles_of.items()
            if role == HOLDOUT and index not in known
            for text in telling[index]
        ]
        if not needles:
            return Screening(known, set())
        others = [text for case in cases if case.origin.role != HOLDOUT for text in leaks.cells(case.row)]
        leaked = {needles[each][0] for each in found_in([text for _, text in needles], others, list(documents))}
        self._leaked = [telling[index] for index in leaked]
        return Screening(known | leaked, leaked)

    def released(self, name: str, suite: str, datasets: Iterable[Path], place: Place) -> Signed | NoRelease:
        if name == releases.LAST and releases.newest(self._journal, suite) is None:
            return self._absence(suite, {relative(each, self._project.folder) for each in datasets})
        release = releases.recorded(self._journal, name, suite, place)
        expired = release.ends if release.ends and releases.has_passed(release.ends) else None
        return Signed(release.run, release.digests, release.basis.checks, release.cases, expired)

    def _absence(self, suite: str, datasets: set[str]) -> NoRelease:
        """Renaming a suite must not be a way round its last release."""
        every = self._journal.of(entries.Released)
        if any(each.suite == suite for each in every):
            return NoRelease(Reason.of("all_rolled_back", suite=suite), is_certain=True)
        for entry in reversed(every):
            if not datasets.isdisjoint(releases.datasets_of(self._journal, entry)):
                reason = Reason.of("released_under_other_name", suite=suite, other=entry.suite)
                return NoRelease(reason, is_certain=False)
        return NoRelease(Reason.of("first_release", journal=self._journal.path.name, suite=suite), is_certain=True)

    def prepare(self, ledger: Ledger) -> None:
        self._journal.ledger = ledger
        records.restore(ledger, [each.judge for each in self._journal.of(entries.Calibrated)])

    def begin(self, runs: Sequence[tuple[RunSummary, str]], cases: Sequence[Case], *, fresh: bool) -> None:
        ids = sorted({case.origin.holdout for case in cases if case.origin.seal})
        ledger = self._history.ledger
        self._queries = {run.run: f"query/{query[-32:]}" for run, query in runs if ids}
        if self._leaked:
            marks = sorted({leaks.mark(text) for texts in self._leaked for text in texts})
            source = f"run {runs[0][0].run}"
            count = len(self._leaked)
            found = entries.Exposed(by=account(), to="overlap", marks=marks, source=source, holdout_cases=count)
            self._journal.add(found)
            self._seen.append(found.at)
        if ids:
            # A run that was cut short showed nothing, so finishing it is not another query.
            due = [run for run, _ in runs if fresh or next(ledger.states(self._queries[run.run], str), None) is None]
            self._spend(ids, due)

        def work(transaction: Transaction) -> None:
            for run, _ in runs:
                states = {self._queries[run.run]: run.run} if ids else {}
                transaction.append(f"screening/{run.run}", "screened", self._seen, states=states)

        if ids or self._seen:
            ledger.commit(work)

    def _spend(self, ids: list[str], runs: list[RunSummary]) -> None:
        with self._journal.writing() as added:
            for holdout in ids if runs else ():
                budget, spent = budget_of(self._journal, holdout)
                if spent >= budget:
                    raise CustodyError(
                        f"The holdout {holdout} has spent its budget of {counted(budget, 'run')}. Seal new cases."
                    )
                if spent + len(runs) > budget:
                    raise CustodyError(
                        f"The holdout {holdout} has {counted(budget - spent, 'run')} left, and the candidates need "
                        f"{len(runs)}. Nothing was spent. Choose one with --candidate."
                    )
                added += [
                    entries.Spent(by=account(), holdout=holdout, run=run.run, candidate=run.candidate.digest)
                    for run in runs
                ]

    def finish(self, report: RunResult, basis: Basis, *, goes_on: bool) -> None:
        if report.partial:
            return
        self._note_attempt(report, basis, goes_on=goes_on)
        if not basis.holdouts:
            return
        self._journal.add(
            entries.Answered(
                by=account(),
                holdouts=basis.holdouts,
                run=report.run,
                candidate=report.candidate.digest,
                checks=report.digests["checks"],
                verdict=report.verdict,
                blocked_on=[(rule.slice, rule.rule) for rule in report.rules if rule.status == "BLOCK"],
                counts=basis.sealed,
                replies=basis.replies,
                open_failures=sum(case.status == "failed" and DEV not in case.slices for case in report.cases),
            )
        )
        if not goes_on:
            key = self._queries[report.run]
            self._history.ledger.commit(
                lambda transaction: transaction.append("holdouts", "answered", states={key: None})
            )

    def _note_attempt(self, report: RunResult, basis: Basis, *, goes_on: bool) -> None:
        """A folder with no project in it gets no history until something is signed there."""
        if not (self._project.file or self._journal.path.exists()):
            return
        if report.candidate.kind == "recorded" and not (report.calls.made or report.calls.reused):
            return  # It comes out the same every time.
        is_reusable = goes_on or recency.is_reusable(report, basis.artifact)
        try:
            attempt = alpha_spending.tried(self._history.ledger, report, basis)
            share_attempts(self._journal, [attempt], is_reusable=is_reusable)
        except CustodyError as error:
            report.notes.append(note("note_unshared", error=str(error)))


def share_attempts(journal: Journal, attempts: Sequence[entries.Tried], *, is_reusable: bool) -> None:
    """Puts into the history those of one candidate's attempts that a signing elsewhere has to know of."""

    def news() -> list[entries.Tried]:
        recorded = [each for each in journal.of(entries.Tried) if each.candidate == attempts[0].candidate]
        known = len(recorded)
        for attempt in attempts:
            is_recorded = any(each.run == attempt.run for each in recorded)
            if not is_recorded and alpha_spending.is_news(attempt, recorded, is_reusable=is_reusable):
                recorded.append(attempt)
        return recorded[known:]

    if attempts and news():
        with journal.writing() as added:
            added += news()


def exposed_since(journal: Journal, ledger: Ledger, report: RunResult) -> list[entries.Exposed]:
    """Those that the run did not know of, and that may hold its cases. Without the key, no more can be told."""
    seen = {at for event in ledger.events(f"screening/{report.run}") for at in event.facts(list[str])}
    has_holdout = any(each.role == HOLDOUT for each in report.datasets)
    exposures = [each for each in journal.of(entries.Exposed) if has_holdout or each.to != "overlap"]
    known = {mark for each in exposures if each.at in seen and each.to != "overlap" for mark in each.marks}
    return [each for each in exposures if each.at not in seen and not known.issuperset(each.marks)]


def share_calibrations(folder: Path, ledger: Ledger) -> None:
    """Puts the ledger's calibrations into the history, for a CI that starts with none."""
    with (journal := Journal(folder, ledger)).writing() as added:
        shared = {(each.judge.version, each.judge.calibrations[0].at) for each in journal.of(entries.Calibrated)}
        added += [
            entries.Calibrated(by=each.by, judge=msgspec.structs.replace(version, calibrations=[each]))
            for version in records.versions(ledger)
            for each in version.calibrations
            if (version.version, each.at) not in shared
        ]


def budget_of(journal: Journal, holdout: str) -> tuple[int, int]:
    """Its budget, and the queries spent on it or on any other sealing of the same cases."""
    seals = journal.of(entries.Sealed)
    own = next(each for each in seals if each.holdout == holdout)
    kin = {each.holdout for each in seals if each is own or leaks.is_kin(each.sketches, own.sketches)}
    return own.budget, len({each.run for each in journal.of(entries.Spent) if each.holdout in kin})
