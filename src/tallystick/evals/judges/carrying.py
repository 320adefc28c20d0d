"""Calibrates a reworded judge, or another model, by running it over the replies that were labelled for the last one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from tallystick.errors import InputError
from tallystick.evals.datasets.cases import Case
from tallystick.evals.judges import records
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.judge import Asked, Judge
from tallystick.evals.judges.judge_set import JudgeSet
from tallystick.evals.judges.labels import examples
from tallystick.evals.judges.labels.label_files import Example, Examples, LabelFiles
from tallystick.evals.judges.measuring import Labelled, asked_of_row, labelled_rows
from tallystick.evals.storage.results import Ruling
from tallystick.ledger import Ledger


class Carried:
    """One judge, and the labelled replies that it is to be asked about."""

    def __init__(self, judge: Judge, earlier: list[Examples], cases: Sequence[Case]) -> None:
        self.judge = judge
        self.source = earlier[-1]
        self._earlier = earlier
        self._lost: list[Example] = []
        self.asked: list[tuple[Example, Asked]] = []
        if self.source.file is not None:
            cases = []
            with suppress(InputError):  # The run says that nothing could be carried over.
                cases = labelled_rows(judge.suite.parent / self.source.file, judge.suite.parent, set())
        # A case that has since been sealed must not be asked about in the open.
        by_digest = {case.digest: case for case in cases if not case.origin.seal}
        for example in self.source.examples:
            if asked := self._again(example, by_digest.get(example.case or "")):
                self.asked.append((example, asked))
            else:
                self._lost.append(example)

    def figures(self, rulings: Sequence[Ruling]) -> Calibration | None:
        """From a ruling for each of `asked`. None unless every one has a verdict or an abstention."""
        if not rulings or any(ruling.verdict == "error" for ruling in rulings):
            return None
        found = [(example, ruling) for (example, _), ruling in zip(self.asked, rulings, strict=True)]
        # Removing a case must not remove the judge's mistake on it.
        scale = self.judge.scale
        for each in self._lost:
            if examples.is_mistake(each.verdict, each.human) or each.score != each.grade:
                ruling = Ruling(self.judge.name, self.judge.version, each.about, each.verdict)
                found.append((each, replace(ruling, scale=scale, score=each.score)))
        labelled = []
        for each, ruling in found:
            # The threshold may have moved since.
            human = scale.verdict(each.grade) if scale and each.grade is not None else each.human
            labelled.append(Labelled(ruling, each.item, human, (), each.slices, each.weight, each.about, each.grade))
        return examples.untuned(labelled, self._earlier, self.judge.version, pairwise=self.judge.pairwise)[0]

    def _again(self, example: Example, case: Case | None) -> Asked | None:
        if case is None:
            return None
        try:
            if example.shown is None:
                return asked_of_row(self.judge, case)
            asked = self.judge.expect(case)
        except InputError:
            return None
        parts = {name: getattr(asked.question, name) for name in examples.FROM_THE_CASE}
        return asked._replace(question=replace(example.shown, **parts))


def to_carry(judge_set: JudgeSet, files: LabelFiles, ledger: Ledger | None, cases: Sequence[Case]) -> Iterator[Carried]:
    """For each judge that has no calibration of its own, and means what a labelled one did."""
    for judge in {judge.version: judge for judge in judge_set.judges}.values():
        known = records.versions(ledger, judge.version) if ledger else []
        if any(each.source != "carried" for version in known for each in version.calibrations):
            continue
        earlier = files.of(files.lineage(judge, judge_set.judges))
        # No one has labelled by a criterion that was added since.
        if earlier and judge.criteria <= earlier[-1].criteria:
            yield Carried(judge, earlier, cases)
