"""Runs in the ledger. A verdict and all its cases are stored in one commit, so a run is whole or has no verdict."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self, TypeVar

import msgspec

from tallystick.config.database import Address
from tallystick.errors import InputError
from tallystick.evals.reply_store import replies_subject
from tallystick.evals.results import CaseResult, DatasetResult, Report, RunSummary
from tallystick.evals.slices import OVERALL
from tallystick.ledger import Ledger, Transaction, exists

T = TypeVar("T")

_CASES_PER_EVENT = 500


class History:
    """Opens the ledger on first use, so that bad input leaves nothing behind."""

    def __init__(self, path: Address, *, create: bool) -> None:
        self._path, self._create = path, create

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._path, create=self._create)

    @property
    def exists(self) -> bool:
        return "ledger" in self.__dict__ or exists(self._path)

    def accesses(self) -> list[dict[str, Any]]:
        """Each dataset that has been run, with when and by whom."""
        found: dict[DatasetResult, list[dict[str, Any]]] = {}
        for run in self.runs():
            for dataset in run.datasets:
                found.setdefault(dataset, []).append({"at": run.started, "by": run.by, "run": run.run})
        return [msgspec.to_builtins(dataset) | {"access": access} for dataset, access in found.items()]

    def basis(self, run: str, kind: type[T]) -> T:
        for event in self.ledger.events(f"run/{run}", kind="basis_recorded"):
            return event.payload(kind)
        raise InputError(f"Run {run} has no record of what its verdict rests on. Run its suite again.")

    def runs(self) -> list[RunSummary]:
        """Newest first."""
        return sorted(self.ledger.states("run/", RunSummary), key=lambda run: run.started, reverse=True)

    def report(self, name: str, *, with_cases: bool = False) -> Report:
        """`name` is a run's id, the start of one, or `latest`. Raises `InputError`."""
        if name == "latest":
            found = [run for run in self.runs() if run.verdict][:1]
        else:
            found = [run for run in self.runs() if name and run.run.startswith(name)]
        if len(found) != 1:
            problem = "several runs start with" if found else "there is no finished run"
            raise InputError(f"{problem} {name!r} in {self._path}. `tallystick runs list` shows the ids.")
        subject = f"run/{found[0].run}"
        finished = list(self.ledger.events(subject, kind="run_finished"))
        if any(event.is_erased for event in finished):
            raise InputError(f"the report of run {found[0].run} was erased. Run its suite again.")
        reports = [event.payload(Report) for event in finished]
        if not reports:
            raise InputError(f"run {found[0].run} has not finished. Run its suite again to resume.")
        if with_cases:
            events = self.ledger.events(subject, kind="cases_graded")
            reports[0].cases = [case for event in events for case in event.payload(list[CaseResult])]
        return reports[0]

    def questions(self, run: str, kind: type[list[T]]) -> list[T]:
        """What the run's judges were asked."""
        return [each for event in self.ledger.events(f"run/{run}", kind="judges_asked") for each in event.payload(kind)]

    @staticmethod
    def subjects_of(run: RunSummary) -> list[str]:
        """Where a run's text is: its report and cases, and all the stored replies of its candidate and judges."""
        return [f"run/{run.run}", replies_subject(run.candidate.digest), *run.other_replies]

    def close(self) -> None:
        if "ledger" in self.__dict__:
            self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def record_start(transaction: Transaction, summary: RunSummary) -> None:
    subject = f"run/{summary.run}"
    transaction.append(subject, "run_started", states={subject: summary})


def record_finish(
    transaction: Transaction, summary: RunSummary, report: Report, questions: list[Any], basis: object
) -> None:
    subject = f"run/{summary.run}"
    transaction.append(subject, "basis_recorded", payload=basis)
    for start in range(0, len(questions), _CASES_PER_EVENT):
        transaction.append(subject, "judges_asked", payload=questions[start : start + _CASES_PER_EVENT])
    for start in range(0, len(report.cases), _CASES_PER_EVENT):
        transaction.append(subject, "cases_graded", payload=report.cases[start : start + _CASES_PER_EVENT])
    summary = msgspec.structs.replace(summary, verdict=report.verdict, pass_rate=report.slices[OVERALL].pass_rate)
    transaction.append(subject, "run_finished", report.digests, payload=report.to_dict(), states={subject: summary})
