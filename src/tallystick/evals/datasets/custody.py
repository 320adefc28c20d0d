"""What a run needs from those who keep its holdouts and releases. The `release` package provides it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tallystick.documents.settings import Place
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.seals import Opened
from tallystick.evals.gate.basis import Basis
from tallystick.evals.storage.results import CaseResult, RunResult, RunSummary
from tallystick.ledger import Ledger
from tallystick.locales.reasons import Reason


class Screening(NamedTuple):
    to_dev: set[int]
    """The cases that may no longer gate."""
    leaked: set[int]
    """Those of them that this screening has found."""


class Signed(NamedTuple):
    """A release, as far as a comparison needs it."""

    run: str
    digests: Mapping[str, str]
    checks: Sequence[str]
    cases: list[CaseResult]
    expired: str | None


class NoRelease(NamedTuple):
    reason: Reason
    is_certain: bool
    """False where the suite may have a release under another name."""


class Custody(Protocol):
    def open(self, path: Path) -> Opened: ...

    def size_of(self, path: Path) -> int:
        """The number of a sealed holdout's cases, which takes no key."""

    def screen(self, cases: Sequence[Case], documents: Iterable[str], asked: set[str], expected: set[str]) -> Screening:
        """Stores nothing. `documents` are the candidates' prompts and code; the sets, their columns and the checks'."""

    def released(self, name: str, suite: str, datasets: Iterable[Path], place: Place) -> Signed | NoRelease:
        """Only `last` may be missing. Raises `InputError` for any other name that is."""

    def prepare(self, ledger: Ledger) -> None:
        """Brings into the ledger what only the history has."""

    def begin(self, runs: Sequence[tuple[RunSummary, str]], cases: Sequence[Case], *, fresh: bool) -> None:
        """Records the leaks, and spends for all the runs or for none. Raises `InputError` when a budget is short.

        Each run comes with a digest of what it asks.
        """

    def finish(self, report: RunResult, basis: Basis, *, goes_on: bool) -> None: ...
