"""Stands between a run and the history: opens holdouts, retires what has leaked, and spends from the budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import msgspec

from tallystick.config import Project
from tallystick.documents.settings import Place
from tallystick.evals.basis import Basis
from tallystick.evals.cases import Case
from tallystick.evals.custody import Opened, Screening
from tallystick.evals.history import History
from tallystick.evals.judges import records
from tallystick.evals.results import CaseResult, Report, RunSummary
from tallystick.evals.slices import DEV, HOLDOUT
from tallystick.identity import account
from tallystick.ledger import Ledger
from tallystick.release import entries, holdouts, leaks, releases
from tallystick.release.holdouts import CustodyError, Key
from tallystick.release.journal import Journal
from tallystick.release.overlap import found_in


class Custodian:
    def __init__(self, project: Project, history: History, key_file: Path | None) -> None:
        self._project, self._history, self._key_file = project, history, key_file
        self._queries: dict[str, str] = {}

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._project.folder, self._history.ledger if self._history.exists else None)

    def open(self, path: Path) -> Opened:
        header, journal = holdouts.read_header(path)[0], self._journal
        if not journal.path.exists() or header.id not in [each.holdout for each in journal.of(entries.Sealed)]:
            raise CustodyError(
                f"its record is not in {journal.path}, so what is spent or exposed is not known. Restore that file.",
                str(path),
            )
        key = Key.require(self._key_file, "--holdout-key")
        return Opened(header.id, key, holdouts.unsealed(path, key)[1], header.min_slice, header)

    def screen(self, cases: Sequence[Case], documents: Sequence[str]) -> Screening:
        exposures, roles = self._journal.of(entries.Exposed), {case.origin.role for case in cases}
        if not (exposures or HOLDOUT in roles or (DEV in roles and len(roles) > 1)):
            return Screening(set(), set())
        telling = _telling(cases)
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
        others = (
            [text for case in cases if case.origin.role != HOLDOUT for text in leaks.cells(case.row)] if needles else []
        )
        leaked = (
            {needles[each][0] for each in found_in([text for _, text in needles], others, documents)}
            if needles
            else set()
        )
        return Screening(known | leaked, leaked)

    def released(self, name: str, suite: str, place: Place) -> tuple[str, Mapping[str, str], list[CaseResult]]:
        release = releases.recorded(self._journal, self._project.folder, name, suite, place)
        return release.run, release.digests, release.cases

    def prepare(self, ledger: Ledger) -> None:
        self._journal.ledger = ledger
        records.restore(ledger, [each.judge for each in self._journal.of(entries.Calibrated)])

    def begin(self, run: RunSummary, cases: Sequence[Case], leaked: set[int], query: str, *, fresh: bool) -> None:
        ids, ledger = sorted({case.origin.holdout for case in cases if case.origin.seal}), self._history.ledger
        if not (ids or leaked):
            return
        self._queries[run.run] = key = f"query/{query[-32:]}"
        # A run that was cut short showed no whole answer, so finishing it is not another query.
        is_resumed = not fresh and next(ledger.states(key, str), None) is not None
        with self._journal.writing() as added:
            for holdout in ids if not is_resumed else ():
                budget, spent = budget_of(self._journal, holdout)
                if spent >= budget:
                    raise CustodyError(
                        f"The holdout {holdout} has answered all {budget} queries of its budget. Seal new cases."
                    )
                added.append(entries.Spent(by=account(), holdout=holdout, run=run.run, candidate=run.candidate.digest))
            if leaked:
                telling = _telling(cases)
                marks = sorted({leaks.mark(text) for index in leaked for text in telling[index]})
                added.append(
                    entries.Exposed(
                        by=account(), to="overlap", marks=marks, source=f"run {run.run}", holdout_cases=len(leaked)
                    )
                )
        if ids:
            ledger.commit(lambda transaction: transaction.append("holdouts", "queried", ids, states={key: run.run}))

    def finish(self, report: Report, basis: Basis) -> None:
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
                counts=basis.sealed,
            )
        )
        if not report.errors.keys() & {"pending", "budget"}:
            key = self._queries[report.run]
            self._history.ledger.commit(
                lambda transaction: transaction.append("holdouts", "answered", states={key: None})
            )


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
    kin = {each.holdout for each in seals if each is own or leaks.is_kin(each.sketch, own.sketch)}
    return own.budget, len({each.run for each in journal.of(entries.Spent) if each.holdout in kin})


def _telling(cases: Sequence[Case]) -> list[list[str]]:
    datasets = groupby(cases, key=lambda case: case.origin.number)
    return [texts for _, own in datasets for texts in leaks.telling([case.row for case in own])]
