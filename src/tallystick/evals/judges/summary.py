"""What a run's report says of its judges, and what the gate may assume of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from tallystick.evals.checks.reading.declining import RECALL
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import OVERALL, ROLES
from tallystick.evals.gate.evidence import counted_in
from tallystick.evals.judges import calibration, records
from tallystick.evals.judges.allowance import Rates
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.carrying import Carried, remeasured, to_carry
from tallystick.evals.judges.judge import Judge
from tallystick.evals.judges.judge_set import JudgeSet
from tallystick.evals.judges.labels import sampling
from tallystick.evals.judges.labels.label_files import LabelFiles
from tallystick.evals.judges.measuring import both_orders
from tallystick.evals.judges.standing import Errors, SliceJudge, Standing
from tallystick.evals.storage.results import CaseResult, JudgeResult
from tallystick.evals.suite.gate import Judging
from tallystick.identity import account
from tallystick.ledger import Ledger
from tallystick.locales.reasons import note


class CalibrationState:
    """The judges' calibrations and queued samples, as they stand when a run begins."""

    def __init__(
        self, judge_set: JudgeSet, settings: Judging, ledger: Ledger, digests: dict[str, str], cases: Sequence[Case]
    ) -> None:
        self._judge_set = judge_set
        self._ledger = ledger
        self.notes: list[str] = []
        self._carried: list[Carried] = []
        self._suite = ""
        self._lineages: dict[str, str] = {}
        self._measured: dict[str, records.Measured] = {}
        if judge_set.judges:
            files = LabelFiles(judge_set.judges[0].suite.parent)
            files.restore(ledger)
            self._suite = files.suite_of(judge_set.judges[0])
            self._carried = list(to_carry(judge_set, files, ledger, cases))
            self._lineages = {judge.version: files.lineage(judge, judge_set.judges) for judge in judge_set.judges}
            self._measured = dict(self._standing_calibrations(files))
        self._settings = settings
        self._subject = sampling.subject_of(digests)
        self._draw = sampling.draw_of(digests, (judge.version for judge in judge_set.judges))
        self.cutoffs = records.cutoffs(ledger, self._draw) if judge_set.judges else []
        if not self.cutoffs and any(each.draw == self._subject for each in self._measured.values()):
            self._draw = self._subject  # The sample was drawn from a run of format 1.
            self.cutoffs = records.cutoffs(ledger, self._draw)

    def _standing_calibrations(self, files: LabelFiles) -> Iterator[tuple[str, records.Measured]]:
        labels = records.all_labels(self._ledger)
        for judge in self._judge_set.judges:
            known = records.versions(self._ledger, judge.version)
            if not (known and (measured := known[0].standing(self._suite))):
                continue
            if measured.source == "run" and (figures := remeasured(judge, files.of(measured.lineage), labels)):
                figures.looks = measured.figures.looks
                measured = msgspec.structs.replace(measured, figures=figures, subject=None)
            yield judge.version, measured

    def note_labelled(self) -> None:
        """Lists for each changed judge the replies that were labelled for an earlier version."""
        for each in self._carried:
            for _, asked in each.asked:
                self._judge_set.note(each.judge, asked)

    def recalibrate(self) -> None:
        """Call it once those have been heard, and before any of the run's own replies is."""
        overriding: dict[str, str] = {}
        for each in self._carried:
            judge = each.judge
            rulings = [self._judge_set.ruling(judge, asked) for _, asked in each.asked]
            overriding |= each.overriding(rulings)
            figures = each.figures(rulings)
            stored = self._measured.pop(judge.version, None)
            if figures is None:
                self.notes.append(
                    note("note_no_verdicts" if each.asked else "note_labels_gone", check=repr(judge.name))
                )
                continue
            if stored is None or stored.figures != figures:
                stored = records.Measured(
                    records.now(), account(), "carried", figures, suite=self._suite, lineage=each.source.lineage
                )
                records.add_calibration(self._ledger, judge.version, stored)
            self._measured[judge.version] = stored
            self.notes.append(
                note(
                    "note_labels_carried", check=repr(judge.name), replies=len(each.asked), version=each.source.version
                )
            )
        self._judge_set.set_aside(overriding)

    @property
    def calibrations(self) -> list[Calibration | None]:
        found = (self._measured.get(judge.version) for judge in self._judge_set.judges)
        return [each.figures if each else None for each in found]

    def mark_sample(self, cases: list[CaseResult]) -> None:
        if not self.cutoffs:
            return
        labelled = {ruling.question for ruling in self._judge_set.rulings.values() if ruling.label}
        ordered = sampling.in_order(self._draw, cases)
        for each in filter(sampling.last_whole(ordered, self.cutoffs, labelled).holds, ordered):
            for number in each.numbers:
                cases[number].is_sampled = True

    def standing(self, groups: set[tuple[str, ...]]) -> Standing:
        """`groups` are the sets of slices that cases are in."""
        witnesses = {
            (name, judge.version, judge.is_negated, judge.decides_refusal): self._witness(judge, name)
            for slices in groups
            for judge in self._judge_set.judges
            if judge.slice in (None, *slices)
            for name in counted_in(slices)
        }
        slice_judges: dict[str, list[SliceJudge]] = {}
        for (name, *_), slice_judge in sorted(witnesses.items()):
            slice_judges.setdefault(name, []).append(slice_judge)
        return Standing(
            slice_judges,
            self._settings.waive_calibration is not None,
            self._settings.max_false_pass,
            is_stratified=self._draw != self._subject,
            looks=sampling.looks(self.cutoffs),
            phrase_recall=RECALL,
        )

    def results(self) -> Iterator[JudgeResult]:
        for version, judge in {judge.version: judge for judge in self._judge_set.judges}.items():
            # Not those on sealed cases, whose counts would get round the suppression of small slices.
            asked = self._judge_set.questions
            rulings = [each for (own, key), each in self._judge_set.rulings.items() if own == version and key in asked]
            seen = Calibration(0, 0, 0)
            calibration.measure_orders(seen, both_orders(rulings))
            yield JudgeResult(
                judge.name,
                version,
                judge.models,
                judge.pairwise,
                calibrated=version in self._measured,
                verdicts=dict(Counter(each.verdict for each in rulings)),
                labelled=sum(each.label is not None for each in rulings),
                position_consistency=seen.position_consistency,
                preference_fairness=seen.preference_fairness,
                flags=seen.flags,
                lineage=self._lineages[version],
                suite=self._suite,
            )

    def _witness(self, judge: Judge, slice_name: str) -> SliceJudge:
        slice_judge = SliceJudge(
            judge.name, judge.version, judge.pairwise, None, judge.is_negated, judge.is_inner, judge.decides_refusal
        )
        if measured := self._measured.get(judge.version):
            return calibrated(slice_judge, measured.figures, slice_name, is_fair=measured.subject == self._subject)
        return slice_judge


def calibrated(slice_judge: SliceJudge, whole: Calibration, slice_name: str, *, is_fair: bool) -> SliceJudge:
    """With its errors in that slice. `is_fair` is whether they were measured on this candidate and these cases."""
    errors = _errors(whole, slice_name, is_negated=slice_judge.is_negated, is_fair=is_fair and not slice_judge.is_inner)
    if whole.grades is None:
        return msgspec.structs.replace(slice_judge, errors=errors)
    slices = {name: each.grades for name, each in whole.slices.items() if each.grades}
    points = msgspec.structs.replace(whole.grades, slices=slices, is_sliced=whole.is_sliced, looks=whole.looks)
    # Where less is better, a point that the judge withholds is one in the candidate's favour, as under `not`.
    # These rates are the worst band's, which would give back more points than the judge has withheld.
    upward, downward = (_errors(points, slice_name, is_negated=each, is_fair=False) for each in (False, True))
    return msgspec.structs.replace(slice_judge, errors=errors, score_errors=(upward, downward))


def _errors(whole: Calibration, slice_name: str, *, is_negated: bool, is_fair: bool) -> Errors:
    own = whole.slices.get(slice_name) if slice_name in (OVERALL, *ROLES) else whole.in_slice(slice_name)
    is_fair = is_fair and (own is not None or slice_name == OVERALL)
    own = own or whole
    seen = zip(*((each.false_pass_rate, each.false_fail_rate) for each in (own, whole)), strict=True)
    false_pass, false_fail = (next((rate for rate in both if rate is not None), 1.0) for both in seen)
    # A judge can be worse in one language than overall.
    for_passes = max(own, whole, key=lambda each: each.false_pass_bound)
    for_fails = max(own, whole, key=lambda each: each.false_fail_bound)
    passes = for_passes.rates()[0]
    fails = for_fails.rates()[1]
    if is_negated:
        rates = Rates(fails, passes, looks=whole.looks)
        return Errors(false_fail, false_pass, for_fails.false_fail_bound, for_passes.false_pass_bound, rates)
    rates = Rates(passes, fails, is_fair and for_fails is own, whole.looks)
    return Errors(false_pass, false_fail, for_passes.false_pass_bound, for_fails.false_fail_bound, rates)
