"""Calibrates a suite's judge by running it over a file of labelled outputs."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.calls import ModelFactory
from tallystick.evals.checks import Grader
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import Slices
from tallystick.evals.datasets.tables import Row, as_text
from tallystick.evals.judges import records
from tallystick.evals.judges.judge import Asked
from tallystick.evals.judges.judge_set import JudgeSet
from tallystick.evals.judges.labels import examples, verdict_files
from tallystick.evals.judges.labels.label_files import Examples, LabelFiles
from tallystick.evals.judges.measuring import Labelled, about, asked_of_row, labelled_rows
from tallystick.evals.judges.records import Measured
from tallystick.evals.run.contest import named_candidates
from tallystick.evals.suite.plugins import PluginFiles
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.templates import Templates
from tallystick.identity import account
from tallystick.system.filenames import relative_name

_WINNERS = {"output": "win", "candidate": "win", "baseline": "loss", "tie": "tie", "win": "win", "loss": "loss"}


class _LabelledRow(NamedTuple):
    asked: Asked
    human: str | None
    raters: tuple[str, ...] = ()
    grade: float | None = None


def _assign_slices(slices: Slices, cases: list[Case]) -> None:
    """A file with none of the slices' columns stands for every slice. With some of them, the others are blank."""
    if slices.columns.isdisjoint(column for case in cases for column in case.row):
        return
    filled = [replace(case, row=Row(dict.fromkeys(slices.columns, "") | case.row)) for case in cases]
    slices.assign(filled)
    for case, assigned in zip(cases, filled, strict=True):
        case.slices = assigned.slices


class Examination:
    """A judge, and the labelled outputs that it is about to be asked about. Raises `InputError` before any call."""

    def __init__(
        self, suite: Suite, folder: Path, place: Place, models: ModelFactory, file: Path, check: str | None
    ) -> None:
        templates = Templates(folder, PluginFiles(suite.plugins, place["plugins"]))
        slices = Slices(suite, place)
        named = named_candidates(suite, place)[0]
        self.judge_set = JudgeSet(named.candidate, templates, named.place, models)
        Grader(suite.checks, templates, slices, place["checks"], self.judge_set.check)
        found = {each.version: each for each in self.judge_set.judges if check in (None, each.name, each.version)}
        if len(found) != 1:
            listed = ", ".join(f"{each.name} ({each.version})" for each in self.judge_set.judges) or "none"
            raise place["checks"].error(f"name one judge with --check. The suite's are: {listed}.")
        self._files = LabelFiles(folder)
        self._lineage = self._files.lineage(next(iter(found.values())), self.judge_set.judges)
        self._file = relative_name(file.resolve(), folder.resolve())
        (self.judge,) = self.judge_set.judges = list(found.values())
        cases = labelled_rows(file, folder, templates.columns)
        _assign_slices(slices, cases)
        self._rows = [self._read(case) for case in cases]
        if not any(row.human for row in self._rows):
            raise InputError("no row has a label in `human`. Add people's labels.", str(file))
        first: dict[str, _LabelledRow] = {}
        for row in self._rows:
            asked = row.asked
            if (earlier := first.setdefault(asked.key, row)).human != row.human:
                raise InputError(
                    f"{earlier.asked.case.where} gives the same reply another label. Use human_1 and human_2.",
                    asked.case.where,
                )
            if name := as_text(asked.case.row.get("slice")).strip():
                asked.case.slices = (*asked.case.slices, name)
            self.judge_set.note(self.judge, asked)

    def result(self) -> tuple[Measured, dict[str, str]]:
        """The calibration, and why a verdict could not be had, by the place of its row."""
        found = self._ruled()
        errors = {
            row.asked.case.where: each.ruling.reason
            for each, row in zip(found, self._rows, strict=True)
            if each.ruling.verdict == "error"
        }
        earlier = self._files.of(self._lineage)
        figures, _ = examples.untuned(found, earlier, self.judge.version, pairwise=self.judge.pairwise)
        suite = self._files.suite_of(self.judge)
        return Measured(records.now(), account(), "judged", figures, suite=suite, lineage=self._lineage), errors

    def keep(self) -> None:
        """Notes in the repository which rows were used, so that a later version of the judge is run over them."""
        kept = [
            examples.example(each, row.asked.case.digest, None)
            for each, row in zip(self._ruled(), self._rows, strict=True)
            if each.human
        ]
        found = Examples(self._lineage, self.judge.version, self.judge.criteria, records.now(), kept, self._file)
        self._files.add(calibrations=[found])

    def _ruled(self) -> list[Labelled]:
        return [
            Labelled(
                self.judge_set.ruling(self.judge, row.asked),
                row.asked.case.id,
                row.human,
                row.raters,
                row.asked.case.slices,
                about=about(row.asked.case.digest, row.asked.question),
                grade=row.grade,
            )
            for row in self._rows
        ]

    def _read(self, case: Case) -> _LabelledRow:
        """Its label is that under `human`, or else the raters' majority, or the mean of their grades."""
        asked = asked_of_row(self.judge, case)
        cells = [case.row.get(column) for column in ("human", *verdict_files.rater_columns(case.row))]
        if scale := self.judge.scale:
            final, *raters = (verdict_files.grade(cell, scale.low, scale.high, case.where) for cell in cells)
            grade = records.mean_grade([final] if final else raters)
            return _LabelledRow(asked, None if grade is None else scale.verdict(grade), grade=grade)
        final, *raters = (
            verdict_files.choice(cell, _WINNERS, case.where)
            if self.judge.pairwise
            else verdict_files.pass_or_fail(cell, case.where)
            for cell in cells
        )
        return _LabelledRow(asked, *verdict_files.settled(final, raters))
