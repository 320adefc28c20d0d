"""Runs in the ledger. A verdict is stored after all its cases, so a run is whole or has no verdict."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self, TypeVar

import msgspec

from tallystick.config.database import Address
from tallystick.errors import InputError
from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.storage import catalogue
from tallystick.evals.storage.activity import RunWorker, worker_key
from tallystick.evals.storage.reply_store import replies_subject
from tallystick.evals.storage.results import CaseResult, DatasetResult, RecheckResult, RunResult, RunSummary
from tallystick.ledger import Ledger, Transaction, exists

T = TypeVar("T")


class History:
    """Opens the ledger on first use, so that bad input leaves nothing behind."""

    def __init__(self, path: Address, *, create: bool) -> None:
        self._path = path
        self._create = create

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._path, create=self._create)

    @property
    def exists(self) -> bool:
        return "ledger" in self.__dict__ or exists(self._path)

    @property
    def ledger_if_any(self) -> Ledger | None:
        """It never makes one."""
        return self.ledger if self.exists else None

    def accesses(self) -> list[dict[str, Any]]:
        """Each dataset that has been run, with when and by whom."""
        found: dict[DatasetResult, list[dict[str, Any]]] = {}
        for run in self.runs():
            for dataset in run.datasets:
                found.setdefault(dataset, []).append({"at": run.started, "by": run.by, "run": run.run})
        return [msgspec.to_builtins(dataset) | {"access": access} for dataset, access in found.items()]

    def basis(self, run: str, kind: type[T]) -> T:
        if event := self.ledger.last_event(f"run/{run}", "basis_recorded"):
            return event.payload(kind)
        raise InputError(f"Run {run} has no record of what its verdict rests on. Run its suite again.")

    def runs(self) -> list[RunSummary]:
        return runs_in(self.ledger)

    def report(self, name: str, *, with_cases: bool = False) -> RunResult:
        """`name` is a run's id, the start of one, or `latest`. Raises `InputError`."""
        if name == "latest":
            found = [run for run in self.runs() if run.verdict][:1]
        else:
            found = [run for run in self.runs() if name and run.run.startswith(name)]
        if len(found) != 1:
            problem = "several runs start with" if found else "there is no finished run"
            raise InputError(f"{problem} {name!r} in {self._path}. `tallystick runs list` shows the ids.")
        report = report_of(self.ledger, found[0].run)
        if with_cases:
            report.cases = list(self.cases(report))
        return report

    def runs_beside(self, run: str) -> list[str]:
        return runs_beside(self.ledger, run)

    def cases(self, report: RunResult) -> Iterator[CaseResult]:
        """Read as they are asked for, until this is closed."""
        return catalogue.Catalogue(self.ledger, report.run).all_cases()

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


def runs_in(ledger: Ledger) -> list[RunSummary]:
    """Newest first."""
    return sorted(ledger.states("run/", RunSummary), key=lambda run: run.started, reverse=True)


def runs_beside(ledger: Ledger, run: str) -> list[str]:
    """The finished runs of the other candidates that the same command ran, in the suite's order."""
    runs = runs_in(ledger)
    command = next(each.command for each in runs if each.run == run)
    return [each.run for each in reversed(runs) if each.command == command != "" and each.verdict and each.run != run]


def report_of(ledger: Ledger, run: str) -> RunResult:
    """Without its cases. Raises `InputError` for a run that has not finished, or was erased."""
    finished = ledger.last_event(f"run/{run}", "run_finished")
    if finished is None:
        raise InputError(f"run {run} has not finished. Run its suite again to resume.")
    if finished.is_erased:
        raise InputError(f"the report of run {run} was erased. Run its suite again.")
    return finished.payload(RunResult)


def record_start(transaction: Transaction, summary: RunSummary, worker: RunWorker) -> None:
    subject = f"run/{summary.run}"
    transaction.append(subject, "run_started", states={subject: summary, worker_key(summary.run): worker})


def record_calls_due(transaction: Transaction, run: str, worker: RunWorker) -> None:
    transaction.append(f"run/{run}", "calls_counted", states={worker_key(run): worker})


def record_recheck(ledger: Ledger, run: str, found: RecheckResult) -> None:
    """For a run that has finished."""
    subject = f"run/{run}"

    def work(transaction: Transaction) -> None:
        if summary := transaction.state(subject, RunSummary):
            states = {subject: msgspec.structs.replace(summary, recheck=found)}
            transaction.append(subject, "release_rechecked", msgspec.to_builtins(found), states=states)

    ledger.commit(work)


def record_finish(
    transaction: Transaction,
    summary: RunSummary,
    report: RunResult,
    index: catalogue.CaseIndex,
    questions: catalogue.QuestionIndex | None,
    basis: object,
) -> None:
    subject = f"run/{summary.run}"
    transaction.append(subject, "basis_recorded", payload=basis)
    catalogue.record(transaction, report.run, index, questions)
    summary = msgspec.structs.replace(summary, verdict=report.verdict, pass_rate=report.slices[OVERALL].pass_rate)
    payload = report.to_dict() | {"rules": msgspec.to_builtins(report.rules)}  # With their reasons' codes.
    states = {subject: summary, worker_key(summary.run): None}
    transaction.append(subject, "run_finished", report.digests, payload=payload, states=states)
