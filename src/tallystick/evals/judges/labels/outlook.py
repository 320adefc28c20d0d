"""What a run's labels will show: here, and in a fresh checkout whose replies are new and have no labels.

It is a forecast, made by putting imagined labels through the gate's own rules. Labels still to come are taken to
differ from the judge as often as the last whole sample's did. A sample that is half done is not looked at, so nothing
here changes with one label, or tells what the judge said of it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from typing import Literal

import msgspec
from msgspec.structs import replace

from tallystick.evals.gate import gate
from tallystick.evals.gate.basis import tallied
from tallystick.evals.gate.evidence import Evidence, Tally
from tallystick.evals.judges import records
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.labels import sampling
from tallystick.evals.judges.labels.examples import OPPOSITE, in_doubt
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.judges.labels.sampling import Cutoff
from tallystick.evals.judges.measuring import Labelled, figures_of
from tallystick.evals.judges.summary import calibrated
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.evals.storage.results import CaseResult, Duel, Ruling, Trial, Verdict
from tallystick.ledger import Ledger

LEAST_TO_FORECAST = 20
"""The forecast for a smaller sample would give away the judge's verdicts on it."""
_GROWTH = (1.5, 2, 3, 5, 10)


class Prospect(msgspec.Struct, frozen=True):
    """For the rules that rest on a judge."""

    verdict: Verdict
    """With the sample that is queued."""
    sample: int | None = None
    """Where that is INCONCLUSIVE, the size of a sample that would likely settle it."""
    more: int | None = None
    """The labels that this sample would add."""


class Outlook(msgspec.Struct, frozen=True):
    here: Prospect
    in_ci: Prospect
    is_whole: bool
    """The queued sample is labelled, so only the larger ones are imagined."""
    bad_replies: int
    """In the queued sample. The judge's false passes are measured on these."""


def is_wanted(queue: Queue) -> bool:
    return bool(queue.cutoffs()) and any(rule.judge not in (None, "waived") for rule in queue.report.rules)


def outlook(ledger: Ledger, queue: Queue) -> Outlook | None:
    """None where no sample is queued, or no rule needs one."""
    if not is_wanted(queue):
        return None
    cutoffs = queue.cutoffs()
    labels = records.all_labels(ledger)
    is_whole = queue.whole(labels) == cutoffs[-1]
    size = len(queue.sample())
    if not is_whole and size < LEAST_TO_FORECAST:
        return None
    forecast = _Forecast(ledger, queue, labels)
    verdicts, bad_replies = forecast.at(cutoffs[-1], sampling.looks(cutoffs))
    prospects = [Prospect(each) for each in verdicts]
    for larger in sorted({min(round(size * each), queue.judged_cases) for each in _GROWTH} - {size}):
        unsettled = [place for place, each in enumerate(prospects) if each == Prospect("INCONCLUSIVE")]
        if not unsettled:
            break
        cutoff = queue.ranking.cutoff_for(larger)
        added = {key for case in queue.ranking.within(cutoff) for key in case.questions}
        more = len(added.difference(queue.queued(), labels))
        verdicts, _ = forecast.at(cutoff, len(cutoffs) + 1)
        for place in unsettled:
            if verdicts[place] != "INCONCLUSIVE":
                prospects[place] = Prospect("INCONCLUSIVE", larger, more)
    return Outlook(prospects[0], prospects[1], is_whole, bad_replies)


class _Forecast:
    def __init__(self, ledger: Ledger, queue: Queue, labels: dict[str, records.Labels]) -> None:
        self._queue = queue
        report = queue.report
        self._basis = queue.basis
        judged = {(rule.slice, rule.rule) for rule in report.rules if rule.judge}
        self._rules = [self._basis.rule(*each) for each in self._basis.rules if each[:2] in judged]
        self._measures = [rule.measure for rule in self._rules if rule.measure]
        self._pairwise = {judge.version for judge in report.judges if judge.pairwise}
        witnesses = self._basis.standing.witnesses.values()
        self._negated = queue.negated
        self._of_refusals = {each.version for own in witnesses for each in own if each.decides_refusal}
        self._cases = [_changed(case, _unlabelled, False) for case in Catalogue(ledger, report.run).all_cases()]
        self._tallies = {name: each.tallies for name, each in tallied(self._cases, self._measures).items()}
        for name, counts in self._basis.sealed.items():
            self._tallies.setdefault(name, Counter()).update(dict(counts.tallies))

        self._known: dict[str, str] = {}
        self._grades: dict[str, float | None] = {}
        differences: dict[bool, list[bool]] = {False: [], True: []}
        for ranked in queue.ranking.within(queue.whole(labels)):
            for ruling in self._rulings(ranked):
                label, self._grades[ruling.question] = labels[ruling.question].settled(ruling.scale)
                self._known[ruling.question] = label
                differences[ranked.is_flagged].append(label != ruling.verdict)
        self._differing = {stratum: sum(own) / max(1, len(own)) for stratum, own in differences.items()}

    def at(self, cutoff: Cutoff, looks: int) -> tuple[list[Verdict], int]:
        """The verdict here and in CI, and the number of bad replies in the sample."""
        sample = self._queue.ranking.within(cutoff)
        labels = self._imagined(sample)
        weights = self._queue.ranking.weights(sample)
        cases = [(self._cases[number], weights[each.is_flagged]) for each in sample for number in each.numbers]
        figures = {
            judge.version: self._figures(judge.version, cases, labels, looks) for judge in self._queue.report.judges
        }
        witnesses = {
            name: [calibrated(each, figures[each.version][0], name, is_fair=figures[each.version][1]) for each in own]
            for name, own in self._basis.standing.witnesses.items()
        }
        standing = replace(self._basis.standing, witnesses=witnesses, looks=looks)

        before = tallied([case for case, _ in cases], self._measures)
        relabelled = [_changed(case, lambda trial: self._labelled(trial, labels), True) for case, _ in cases]
        after = tallied(relabelled, self._measures)
        here = []
        in_ci = []
        for rule in self._rules:
            tallies: Counter[Tally] = self._tallies.get(rule.source, Counter())
            labelled = tallies - before[rule.source].tallies + after[rule.source].tallies
            here.append(standing.decide(rule, Evidence(labelled)))
            in_ci.append(standing.decide(rule, Evidence(tallies)))
        bad_replies = min(each.rates()[version in self._negated].cases for version, (each, _) in figures.items())
        return [gate.verdict_of(here), gate.verdict_of(in_ci)], bad_replies

    def _rulings(self, ranked: sampling.Ranked) -> Iterable[Ruling]:
        return (ruling for number in ranked.numbers for ruling in sampling.rulings_of(self._cases[number]))

    def _imagined(self, sample: list[sampling.Ranked]) -> dict[str, str]:
        labels = dict(self._known)
        owed = {False: 0.5, True: 0.5}
        for ranked in sample:
            for ruling in self._rulings(ranked):
                if ruling.question in labels:
                    continue
                owed[ranked.is_flagged] += self._differing[ranked.is_flagged]
                labels[ruling.question] = ruling.verdict
                if owed[ranked.is_flagged] >= 1:
                    owed[ranked.is_flagged] -= 1
                    labels[ruling.question] = OPPOSITE.get(ruling.verdict, "win")
        return labels

    def _figures(
        self, version: str, cases: list[tuple[CaseResult, float]], labels: dict[str, str], looks: int
    ) -> tuple[Calibration, bool]:
        def human(ruling: Ruling, trial: Trial) -> str | None:
            label = labels[ruling.question]
            return in_doubt(ruling, trial) if label in (records.UNSURE, "abstain", "error") else label

        labelled = [
            Labelled(
                ruling,
                case.copy_of or case.id,
                human(ruling, trial),
                (),
                case.slices,
                weight,
                grade=self._grade(ruling),
            )
            for case, weight in cases
            for trial in case.trials
            for ruling in trial.rulings or ()
            if ruling.version == version
        ]
        figures = figures_of(labelled, pairwise=version in self._pairwise)
        figures.looks = max(1, looks)
        return self._queue.standing_figures(version, figures)

    def _labelled(self, trial: Trial, labels: dict[str, str]) -> Trial:
        """Where people differ from a judge, every judge is taken to be needed for a pass."""
        trial = copy(trial)
        trial.on_judges_word = False
        trial.rulings = trial.rulings and [replace(each, label=labels[each.question]) for each in trial.rulings]
        rulings = [each for each in trial.rulings or () if each.version not in self._pairwise]
        self._label_checks(trial)
        trial.status = self._overruled(rulings) or trial.status
        if of_refusals := [each.label for each in rulings if each.version in self._of_refusals]:
            trial.refused = "fail" in of_refusals
        if trial.duel:
            said = [each.label for each in trial.rulings or () if each.version in self._pairwise]
            won = said == ["win"] if said else trial.duel.won
            trial.duel = Duel(won, trial.duel.won_by_judge, False)
        return trial

    def _overruled(self, rulings: list[Ruling]) -> Literal["abstained", "passed", "failed"] | None:
        """The status by people's labels. None where they agree with every ruling."""
        if any(each.label == records.UNSURE for each in rulings):
            return "abstained"
        if all(each.label == each.verdict for each in rulings):
            return None
        is_good = all((each.label == "pass") != (each.version in self._negated) for each in rulings)
        return "passed" if is_good else "failed"

    def _grade(self, ruling: Ruling) -> float | None:
        """People are taken to give the judge's grade, where they have given none yet."""
        return self._grades.get(ruling.question, ruling.score)

    def _label_checks(self, trial: Trial) -> None:
        """The same for each check that a rule reads."""
        for measure in self._measures:
            rulings = [each for each in trial.rulings or () if each.version in measure.judges]
            if not (rulings and trial.checks and (result := trial.checks.get(measure.check))):
                continue
            status = self._overruled(rulings) or result.status
            score = self._grade(rulings[0]) if result.score is not None else None
            labelled = replace(result, status=status, score=score, by_judge=result.by_judge or result)
            trial.checks = trial.checks | {measure.check: labelled}


def _unlabelled(trial: Trial) -> Trial:
    duel = trial.duel and Duel(trial.duel.won_by_judge, trial.duel.won_by_judge, bool(trial.rulings))
    status = trial.by_judge or trial.status
    if trial.refused_by_judge is not None:
        trial = replace(trial, refused=trial.refused_by_judge)
    if trial.checks and trial.rulings:
        checks = {name: result.by_judge or result for name, result in trial.checks.items()}
        trial = replace(trial, checks=checks, rulings=[replace(each, label=None) for each in trial.rulings])
    return replace(trial, status=status, reply=None, on_judges_word=trial.by_judge is not None, duel=duel)


def _changed(case: CaseResult, change: Callable[[Trial], Trial], is_sampled: bool) -> CaseResult:
    baseline = case.baseline and list(map(change, case.baseline))
    return replace(case, trials=list(map(change, case.trials)), baseline=baseline, is_sampled=is_sampled)
