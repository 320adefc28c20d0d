"""Calibrates a reworded judge, or another model, by running it over the replies that were labelled for the last one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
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
        for each in self._lost:
            if examples.is_mistake(each.verdict, each.human) or each.score != each.grade:
                found.append((each, _as_ruled(self.judge, each)))
        return _figures(self.judge, found, self._earlier)

    def overriding(self, rulings: Sequence[Ruling]) -> dict[str, str]:
        """The labels that still override the judge, by the new questions' keys.

        The new wording may be stricter than what people labelled by, so no old label lifts a reply that it fails.
        Whether a grade helps the candidate depends on the rule, so one stays only beside the score that it corrected.
        """

        def stays(example: Example, ruling: Ruling) -> bool:
            if self.judge.scale:
                return ruling.score == example.score
            return not _helps(self.judge, example.human)

        found = zip(self.asked, rulings, strict=True)
        return {asked.key: example.label for (example, asked), ruling in found if stays(example, ruling)}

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
        if any(each.source != "carried" for version in known for each in version.made_for(files.suite_of(judge))):
            continue
        earlier = files.of(files.lineage(judge, judge_set.judges))
        # No one has labelled by a criterion that was added since, and one that was removed may be why they failed it.
        if earlier and judge.criteria == earlier[-1].criteria:
            labels = records.all_labels(ledger) if ledger else {}
            yield Carried(judge, [_relabelled(judge, each, labels) for each in earlier], cases)


def remeasured(judge: Judge, earlier: list[Examples], labels: Mapping[str, records.Labels]) -> Calibration | None:
    """The figures of the judge's last sample, if its labels have changed since, as when two branches are merged."""
    own = next((each for each in reversed(earlier) if each.version == judge.version), None)
    if own is None or (now := _relabelled(judge, own, labels)) == own:
        return None
    return _figures(judge, [(each, _as_ruled(judge, each)) for each in now.examples], earlier)


def _relabelled(judge: Judge, source: Examples, labels: Mapping[str, records.Labels]) -> Examples:
    kept = []
    for each in source.examples:
        now = each.labels and labels.get(each.labels[0])
        if not now or (now.question, now.given) == each.labels:
            kept.append(each)
            continue
        human, grade = now.settled(judge.scale)
        if human == records.UNSURE:
            if not _helps(judge, each.verdict):
                continue
            human = examples.OPPOSITE[each.verdict]
        kept.append(replace(each, human=human, grade=grade))
    return replace(source, examples=kept)


def _helps(judge: Judge, verdict: str) -> bool:
    """Whether it is in the candidate's favour."""
    return verdict in ("win", "fail" if judge.is_negated else "pass")


def _as_ruled(judge: Judge, example: Example) -> Ruling:
    """As the judge of the time ruled."""
    key = example.labels[0] if example.labels else example.about[0]
    return Ruling(judge.name, judge.version, key, example.verdict, scale=judge.scale, score=example.score)


def _figures(judge: Judge, found: list[tuple[Example, Ruling]], earlier: list[Examples]) -> Calibration:
    labelled = []
    for each, ruling in found:
        # The threshold may have moved since.
        human = judge.scale.verdict(each.grade) if judge.scale and each.grade is not None else each.human
        labelled.append(Labelled(ruling, each.item, human, (), each.slices, each.weight, each.about, each.grade))
    return examples.untuned(labelled, earlier, judge.version, pairwise=judge.pairwise)[0]
