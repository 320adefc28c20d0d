"""Calibrates a suite's judge: by running it over labelled outputs, or from the labelled sample of a stored run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.calls import ModelFactory
from tallystick.evals.cases import Case, load_cases
from tallystick.evals.checks import Grader
from tallystick.evals.contest import entrants
from tallystick.evals.judges import calibration, verdict_files
from tallystick.evals.judges.bench import Bench
from tallystick.evals.judges.calibration import Calibration, Verdict
from tallystick.evals.judges.judge import Asked
from tallystick.evals.judges.records import UNSURE
from tallystick.evals.results import Ruling
from tallystick.evals.slices import OVERALL, ROLES, Slices
from tallystick.evals.suite import Suite
from tallystick.evals.tables import as_text
from tallystick.evals.templates import Templates

_WINNERS = {"output": "win", "candidate": "win", "baseline": "loss", "tie": "tie", "win": "win", "loss": "loss"}
_LETTERS = {"first": "A", "second": "B", "tie": "C"}


class Labelled(NamedTuple):
    ruling: Ruling
    human: str | None
    raters: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()


def figures_of(labelled: Iterable[Labelled], *, pairwise: bool) -> Calibration:
    """Of the rulings as the gate uses them, with order and stability taken from the single votes."""
    unique = list({each.ruling.question: each for each in labelled}.values())
    verdicts = [
        Verdict(
            ruling.question,
            None if ruling.verdict in ("abstain", "error") else ruling.verdict,
            human,
            raters,
            tuple(name for name in slices if name not in (OVERALL, *ROLES)),
        )
        for ruling, human, raters, slices in unique
    ]
    found = calibration.calibrate(verdicts, passing="win" if pairwise else "pass")
    rulings = [each.ruling for each in unique]
    calibration.measure_orders(found, both_orders(rulings))
    calibration.measure_stability(
        found, (Verdict(each.question, vote) for each in rulings for vote in each.votes or ())
    )
    return found


def both_orders(rulings: Iterable[Ruling]) -> Iterable[Verdict]:
    return (
        Verdict(ruling.question, _LETTERS.get(said), repeat=vote, is_swapped=bool(order))
        for ruling in rulings
        for vote, pair in enumerate(ruling.orders or ())
        for order, said in enumerate(pair)
    )


class Examination:
    """A judge, and the labelled outputs that it is about to be asked about. Raises `InputError` before any call."""

    def __init__(
        self, suite: Suite, folder: Path, place: Place, models: ModelFactory, file: Path, check: str | None
    ) -> None:
        templates, slices = Templates(folder), Slices(suite, place["slices"])
        first = entrants(suite, place)[0]
        self.bench = Bench(first.candidate, templates, first.place, models)
        Grader(suite.checks, templates, slices, place["checks"], self.bench.check)
        found = {each.version: each for each in self.bench.judges if check in (None, each.name, each.version)}
        if len(found) != 1:
            listed = ", ".join(f"{each.name} ({each.version})" for each in self.bench.judges) or "none"
            raise place["checks"].error(f"name one judge with --check. The suite's are: {listed}.")
        (self.judge,) = self.bench.judges = list(found.values())
        cases = load_cases([str(file.absolute())], folder, Place(str(file)), {"output", "human", *templates.columns})
        if slices.columns <= set().union(*(case.row for case in cases)):
            slices.assign(cases)
        self._labelled = [(self._asked(case), *self._label(case)) for case in cases]
        if not any(human for _, human, _ in self._labelled):
            raise InputError("no row has a label in `human`. Add people's labels.", str(file))
        for asked, _, _ in self._labelled:
            self.bench.note(self.judge, asked)

    def result(self) -> tuple[Calibration, list[Ruling]]:
        """The figures, and the rulings that could not be had."""
        found = [
            Labelled(self.bench.ruling(self.judge, asked), human, raters, asked.case.slices)
            for asked, human, raters in self._labelled
        ]
        errors = [each.ruling for each in found if each.ruling.verdict == "error"]
        return figures_of(found, pairwise=self.judge.pairwise), errors

    def _asked(self, case: Case) -> Asked:
        needed = ("output", "baseline")[: 1 + self.judge.pairwise]
        for column in needed:
            if column not in case.row:
                raise InputError(f"there is no column {column!r}, for the reply to be judged. Add it.", case.where)
        return self.judge.expect(case).about(*(as_text(case.row[column]).strip() for column in needed))

    def _label(self, case: Case) -> tuple[str | None, tuple[str, ...]]:
        cells = [case.row.get(column) for column in ("human", *verdict_files.rater_columns(case.row))]
        final, *raters = (
            verdict_files.choice(cell, _WINNERS, case.where)
            if self.judge.pairwise
            else verdict_files.pass_or_fail(cell, case.where)
            for cell in cells
        )
        return verdict_files.settled(final, [each for each in raters if each != UNSURE])
