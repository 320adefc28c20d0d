"""The questions of a run that people are asked to answer. Nothing here shows what the judge said."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property
from typing import Any

from tallystick.digest import digest
from tallystick.errors import InputError
from tallystick.evals.datasets.normalise import label as plain
from tallystick.evals.gate.basis import Basis
from tallystick.evals.judges import records
from tallystick.evals.judges.calibration import Calibration, supersedes
from tallystick.evals.judges.labels import examples, sampling, verdict_files
from tallystick.evals.judges.labels.label_files import Examples, LabelFiles
from tallystick.evals.judges.labels.sampling import Cutoff, Ranked, Ranking
from tallystick.evals.judges.measuring import Labelled, about
from tallystick.evals.judges.questions import Question
from tallystick.evals.storage.catalogue import Catalogue, is_withheld
from tallystick.evals.storage.results import CaseResult, JudgeResult, Ruling, RunResult, Trial
from tallystick.ledger import Ledger

DEFAULT_SAMPLE = 100
COLUMNS = (
    *("key", "label", "scale", "rubric", "input", "reference", "context", "reply"),
    *("context_a", "reply_a", "context_b", "reply_b", "attachments"),
)


class Queue:
    def __init__(self, ledger: Ledger, report: RunResult) -> None:
        self._ledger = ledger
        self.report = report
        self._catalogue = Catalogue(self._ledger, self.report.run)
        if not (index := self._catalogue.question_index):
            raise InputError(f"No judge was asked anything in run {self.report.run}, so there is nothing to label.")
        self._subject = sampling.subject_of(report.digests)
        self._draw = index.draw or self._subject
        if report.partial:
            # Its cases were chosen, perhaps by the judge's own verdicts, so it shares no sample with a full run.
            self._draw = digest([self._draw, report.run])[-24:]
        self.judged_cases = index.judged_cases
        self._doubtful = index.doubtful
        self.withheld = set(index.withheld)
        """The questions on cases of a holdout that is not sealed."""

    def draw(self, size: int | None) -> None:
        """Queues a random sample of that many cases. A sample can grow, and never shrinks."""
        if size or (size is None and not self.cutoffs()):
            cutoff = self.ranking.cutoff_for(size or DEFAULT_SAMPLE)
            if self._draw == self._subject:
                cutoff = Cutoff(cutoff.cleared, cutoff.cleared)  # A run of format 1 has no strata.
            records.add_cutoff(self._ledger, self._draw, cutoff, self.whole(records.all_labels(self._ledger)))

    @cached_property
    def ranking(self) -> Ranking:
        return self._catalogue.ranking()

    def cutoffs(self) -> list[Cutoff]:
        return records.cutoffs(self._ledger, self._draw)

    def whole(self, labelled: Container[str]) -> Cutoff:
        """The largest sample that is labelled whole."""
        cutoffs = self.cutoffs()
        widest = Cutoff(*map(max, zip(sampling.NOTHING, *cutoffs, strict=True)))
        return sampling.last_whole(self.ranking.within(widest), cutoffs, labelled)

    def sample(self) -> list[Ranked]:
        """The cases that are queued, labelled or not."""
        return self.ranking.within(max(self.cutoffs(), default=sampling.NOTHING))

    def queued(self) -> list[str]:
        """The sample, then abstentions, then disagreements."""
        # By the keys, which are digests. In the order of their ranks the flagged cases would come last.
        sampled = sorted(key for case in self.sample() for key in case.questions)
        return list(dict.fromkeys([*sampled, *self._doubtful]))

    def waiting(self, by: str | None = None) -> list[str]:
        """What is queued, may be shown and has no label. With `by`, also those that only others have labelled."""
        labels = records.all_labels(self._ledger)
        own = [key for key in self.queued() if key not in self.withheld]
        return [key for key in own if key not in labels or (by and plain(by) not in labels[key].by)]

    def number_withheld(self) -> int:
        """Of those that are queued and have no label."""
        return len(self.withheld.intersection(self.queued()).difference(records.all_labels(self._ledger)))

    def show_holdout(self, by: str) -> None:
        """Stops withholding, once the ledger says who is about to see the cases."""
        if shown := self.withheld.intersection(self.queued()):
            facts = {"run": self.report.run, "by": by, "questions": len(shown)}
            self._ledger.commit(lambda transaction: transaction.append("labels", "holdout_shown", facts))
        self.withheld = set()

    def shown(self, key: str) -> dict[str, Any]:
        question = self._question(key)
        row = {"key": key, "label": "", "rubric": "\n".join(question.rubric.values()), "input": question.input}
        if question.scale:
            row["scale"] = "{} to {}".format(*question.scale)
        if question.reference is not None:
            row["reference"] = question.reference
        if question.attachments:
            row["attachments"] = ", ".join(question.attachments.values())
        sides = list(zip((question.output, question.baseline), question.listings, strict=True))
        suffixes = [""]
        if question.baseline is not None:
            suffixes = ["_a", "_b"]
            if _is_swapped(key):
                sides.reverse()
        for suffix, (reply, retrieved) in zip(suffixes, sides, strict=False):
            if retrieved is not None:
                row[f"context{suffix}"] = retrieved
            row[f"reply{suffix}"] = reply or ""
        return row

    def grades(self, key: str) -> range:
        """Those to choose from. Empty where the question asks for no grade."""
        scale = self._question(key).scale
        return range(scale[0], scale[1] + 1) if scale else range(0)

    def understood(self, key: str, cell: Any, where: str = "") -> str | None:
        """The label that a person's answer stands for. Raises `InputError`."""
        question = self._question(key, where)
        if question.scale:
            return verdict_files.grade(cell, *question.scale, where)
        if question.baseline is None:
            return verdict_files.pass_or_fail(cell, where)
        said = verdict_files.choice(cell, verdict_files.POSITIONS | {"t": "C"}, where)
        return said and {"C": "tie", records.UNSURE: said}.get(
            said, "win" if (said == "B") == _is_swapped(key) else "loss"
        )

    def label(self, labels: dict[str, str], by: str, assurance: str = "local") -> None:
        if not plain(by):
            raise InputError("The name is blank. Say who gives the labels, with --by.")
        records.add_labels(self._ledger, labels, plain(by), assurance)

    def store_calibrations(self, by: str, files: LabelFiles) -> list[str]:
        """Stores a fully labelled sample as a calibration of its judges, and gives their versions.

        An earlier calibration on more bad replies is kept instead, unless this sample contradicts it. The run's labels
        go to `files` whether or not the sample is whole.
        """
        labels = records.all_labels(self._ledger)
        sample = [] if self.report.partial else self._labelled(labels)
        whole = self.whole(labels)
        finished = [each for each in self.cutoffs() if each <= whole]
        measured = []
        kept = []
        for judge in self.report.judges:
            if not (own := [(each, case) for each, case in sample if each.ruling.version == judge.version]):
                continue
            measured.append(judge.version)
            earlier = files.of(judge.lineage)
            figures, added = examples.untuned(
                [each for each, _ in own], earlier, judge.version, pairwise=judge.pairwise
            )
            figures.looks = len(finished)
            if figures.labelled and self._replaces(figures, judge):
                subject = None if added else self._subject
                new = records.Measured(
                    records.now(), by, "run", figures, self._draw, subject, judge.suite, judge.lineage
                )
                records.add_calibration(self._ledger, judge.version, new)
                kept.append(self._examples(judge, own, labels))
        asked = {ruling.question for case in self._catalogue.asking(labels) for ruling in sampling.rulings_of(case)}
        files.add([labels[key] for key in sorted(asked) if key in labels], {self._draw: finished}, kept)
        return measured

    def standing_figures(self, version: str, figures: Calibration) -> tuple[Calibration, bool]:
        """The calibration that would stand if the sample gave `figures`, and whether it is of this run's candidate."""
        judge = next(each for each in self.report.judges if each.version == version)
        last = records.versions(self._ledger, version)[0].standing(judge.suite)
        is_stored = last is not None and last.draw == self._draw and last.figures.labelled == figures.labelled
        if last is None or (self._replaces(figures, judge) and not is_stored):
            return figures, True
        return last.figures, last.subject == self._subject

    @cached_property
    def basis(self) -> Basis:
        return next(self._ledger.events(f"run/{self.report.run}", kind="basis_recorded")).payload(Basis)

    @cached_property
    def negated(self) -> set[str]:
        """The versions of the judges that stand under `not`."""
        return {each.version for own in self.basis.standing.witnesses.values() for each in own if each.is_negated}

    def _examples(
        self, judge: JudgeResult, sample: list[tuple[Labelled, CaseResult]], labels: dict[str, records.Labels]
    ) -> Examples:
        kept = []
        for each, case in sample:
            if not each.human:
                continue
            key = each.ruling.question
            if is_withheld(case):
                example = examples.example(each, None, None)
            else:
                example = examples.example(each, case.digest, self._question(key))
            example.labels = key, labels[key].given
            kept.append(example)
        criteria = sorted(self._question(sample[0][0].ruling.question).rubric)
        return Examples(judge.lineage, judge.version, criteria, records.now(), kept)

    def _replaces(self, figures: Calibration, judge: JudgeResult) -> bool:
        stored = records.versions(self._ledger, judge.version)[0].made_for(judge.suite)
        if not stored or (last := stored[-1]).source == "carried":
            return True
        if figures == last.figures:
            return False
        if last.draw == self._draw:
            return True
        # Another look at an old run's sample must not bring it back over what has been learnt since.
        if figures == next((each.figures for each in reversed(stored) if each.draw == self._draw), None):
            return False
        gated = {rule.slice for rule in self.report.rules}
        return supersedes(figures, last.figures, gated, is_negated=judge.version in self.negated)

    def bears_on_calibration(self, key: str) -> bool:
        """Whether the question is in a sample that is labelled whole. It costs far less than calibrating."""
        whole = self.whole(records.all_labels(self._ledger))
        return any(key in case.questions for case in self.ranking.within(whole))

    def _question(self, key: str, where: str = "") -> Question:
        if (question := self._catalogue.question(key)) is None:
            raise InputError(
                f"run {self.report.run} has no question {key!r:.40}. Name the run that was exported.", where
            )
        return question

    def _labelled(self, labels: dict[str, records.Labels]) -> list[tuple[Labelled, CaseResult]]:
        """Each ruling in the sample beside its label. Empty until a sample is labelled whole."""

        def labelled(ruling: Ruling, trial: Trial, case: CaseResult, weight: float) -> Labelled:
            given = labels[ruling.question]
            label, grade = given.settled(ruling.scale)
            human = examples.in_doubt(ruling, trial) if label == records.UNSURE else label
            raters = tuple(each for each in given.by.values() if each != records.UNSURE)
            if scale := ruling.scale:
                raters = tuple(scale.verdict(float(each)) for each in raters)
            name = about(case.digest, self._question(ruling.question))
            return Labelled(ruling, case.copy_of or case.id, human, raters, case.slices, weight, name, grade)

        whole = self.ranking.within(self.whole(labels))
        weights = self.ranking.weights(whole)
        sample = {number: weights[each.is_flagged] for each in whole for number in each.numbers}
        # Not the baseline's replies: a weak one's plain faults would flatter the judge on the candidate's subtle ones.
        return [
            (labelled(ruling, trial, case, weight), case)
            for case, weight in zip(self._catalogue.cases(list(sample)), sample.values(), strict=True)
            for trial in case.trials
            for ruling in trial.rulings or ()
        ]


def _is_swapped(key: str) -> bool:
    return int(key[-1], 16) % 2 == 1
