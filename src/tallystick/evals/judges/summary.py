"""What a run's report says of its judges, and what the gate may assume of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tallystick.evals.evidence import counted_in
from tallystick.evals.judges import calibration, records, sampling
from tallystick.evals.judges.bench import Bench
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.judge import Judge
from tallystick.evals.judges.measuring import both_orders
from tallystick.evals.judges.standing import Errors, Standing, Witness
from tallystick.evals.results import CaseResult, JudgeResult
from tallystick.evals.suite import Judging
from tallystick.ledger import Ledger


class Credentials:
    """The judges' calibrations and queued samples, as they stand when a run begins."""

    def __init__(self, bench: Bench, settings: Judging, ledger: Ledger, digests: dict[str, str]) -> None:
        self._bench, self._settings, self._draw = bench, settings, sampling.draw_of(digests)
        self.cutoffs = records.cutoffs(ledger, self._draw) if bench.judges else []
        self._calibrations = {
            each.version: each.calibrations[-1].figures
            for judge in bench.judges
            for each in records.versions(ledger, judge.version)
            if each.calibrations
        }

    @property
    def calibrations(self) -> list[Calibration | None]:
        return [self._calibrations.get(judge.version) for judge in self._bench.judges]

    def mark_sample(self, cases: list[CaseResult]) -> None:
        labelled = {ruling.question for ruling in self._bench.rulings.values() if ruling.label}
        for case in sampling.labelled_sample(self._draw, cases, self.cutoffs, labelled):
            case.is_sampled = True

    def standing(self, groups: set[tuple[str, ...]]) -> Standing:
        """`groups` are the sets of slices that cases are in."""
        witnesses = {
            (name, judge.version, judge.is_negated): self._witness(judge, name)
            for slices in groups
            for judge in self._bench.judges
            if judge.slice in (None, *slices)
            for name in counted_in(slices)
        }
        by_slice: dict[str, list[Witness]] = {}
        for (name, *_), witness in sorted(witnesses.items()):
            by_slice.setdefault(name, []).append(witness)
        return Standing(by_slice, self._settings.waive_calibration is not None, self._settings.max_false_pass)

    def results(self) -> Iterator[JudgeResult]:
        for version, judge in {judge.version: judge for judge in self._bench.judges}.items():
            # Not those on sealed cases, whose counts would get round the suppression of small slices.
            asked = self._bench.questions
            rulings = [each for (own, key), each in self._bench.rulings.items() if own == version and key in asked]
            seen = Calibration(0, 0, 0)
            calibration.measure_orders(seen, both_orders(rulings))
            yield JudgeResult(
                judge.name,
                version,
                judge.models,
                judge.pairwise,
                calibrated=version in self._calibrations,
                verdicts=dict(Counter(each.verdict for each in rulings)),
                labelled=sum(each.label is not None for each in rulings),
                position_consistency=seen.position_consistency,
                preference_fairness=seen.preference_fairness,
                flags=seen.flags,
            )

    def _witness(self, judge: Judge, slice_name: str) -> Witness:
        errors = None
        if whole := self._calibrations.get(judge.version):
            # A judge can be worse in one language than overall.
            own = whole.slices.get(slice_name, whole)
            seen = zip(*((each.false_pass_rate, each.false_fail_rate) for each in (own, whole)), strict=True)
            rates = [next((rate for rate in both if rate is not None), 1.0) for both in seen]
            limits = [
                max(each.false_pass_bound for each in (whole, own)),
                max(each.false_fail_bound for each in (whole, own)),
            ]
            errors = Errors(*rates[::-1], *limits[::-1]) if judge.is_negated else Errors(*rates, *limits)
        return Witness(judge.name, judge.version, judge.pairwise, errors)
