"""What changed between two stored runs, case by case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

import msgspec

from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.gate.evidence import count
from tallystick.evals.reports.edits import SettingEdit
from tallystick.evals.reports.pass_rates import pass_rate_of
from tallystick.evals.storage.catalogue import is_withheld
from tallystick.evals.storage.listing import mean_scores
from tallystick.evals.storage.results import CaseResult, RunResult, Verdict


class Change(msgspec.Struct):
    id: str
    reason: str


class ScoreChange(msgspec.Struct):
    """One score, over the cases that have it in both runs."""

    cases: int
    before: float
    after: float
    higher: int
    lower: int


class Comparison(msgspec.Struct, kw_only=True):
    before: str
    after: str
    verdicts: tuple[Verdict, Verdict]
    changed: list[str]
    """Which of the candidate, baseline, dataset, checks and gate differ."""
    pass_rates: dict[str, tuple[float | None, float | None]]
    won: list[Change] = []
    lost: list[Change] = []
    tied: int = 0
    scores: dict[str, ScoreChange] = {}
    unscored: list[str] = []
    edited: list[str] = []
    added: list[str] = []
    removed: list[str] = []
    withheld: int = 0
    """Cases that are a holdout's in either run. Only the pass rates take them in."""
    not_run: int = 0
    """Cases that only one run has, because the other is partial."""
    edits: list[SettingEdit] | None = None
    """To the prompts and settings. None where a run is of format 1, which kept none."""
    files: list[str] = []
    """Those of the candidate's that differ."""


class _Outcome(msgspec.Struct, gc=False):
    """All that is compared of a case, so that a large run's replies need not be held."""

    id: str
    digest: str
    attached: str
    share: float | None
    """Of its scored trials that did not fail, if any was scored."""
    reason: str
    is_withheld: bool
    scores: dict[str, float] | None


def compare_openly(
    before: RunResult, after: RunResult, cases_of: Callable[[RunResult], Iterable[CaseResult]]
) -> Comparison:
    """For showing: it names no case of a holdout."""
    runs = _outcomes(cases_of(before)), _outcomes(cases_of(after))
    hidden = {case.digest for run in runs for case in run if case.is_withheld}
    then, now = ([case for case in run if case.digest not in hidden] for run in runs)
    return msgspec.structs.replace(_compare(before, after, then, now), withheld=len(hidden))


def compare(before: RunResult, after: RunResult) -> Comparison:
    return _compare(before, after, _outcomes(before.cases), _outcomes(after.cases))


def _outcomes(cases: Iterable[CaseResult]) -> list[_Outcome]:
    return list(map(_outcome, cases))


def _outcome(case: CaseResult) -> _Outcome:
    own = count(case.trials)
    scored = own.scored + own.measured
    share = (own.passed + own.measured) / scored if scored else None
    reason = case.worst_trial.reason
    return _Outcome(case.id, case.digest, case.attached, share, reason, is_withheld(case), mean_scores(case) or None)


def _compare(before: RunResult, after: RunResult, then: list[_Outcome], now: list[_Outcome]) -> Comparison:
    """Only a case with the same content, scored in both runs, is won or lost."""
    parts = [part for part in {**before.digests, **after.digests} if part != "run"]
    found = Comparison(
        before=before.run,
        after=after.run,
        verdicts=(before.verdict, after.verdict),
        changed=[part for part in parts if before.digests.get(part) != after.digests.get(part)],
        pass_rates={
            name: (pass_rate_of(before, name), pass_rate_of(after, name)) for name in {**before.slices, **after.slices}
        },
    )
    earlier: dict[str, list[_Outcome]] = {}
    for case in reversed(then):
        earlier.setdefault(case.digest, []).append(case)
    new = []
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for case in now:
        if not earlier.get(case.digest) or was_replaced(earlier[case.digest][-1].attached, case.attached):
            new.append(case.id)
            continue
        old = earlier[case.digest].pop()
        for name, value in (case.scores or {}).items():
            if old.scores and name in old.scores:
                pairs[name].append((old.scores[name], value))
        if old.share is None or case.share is None:
            found.unscored.append(case.id)
        elif case.share > old.share:
            found.won.append(Change(case.id, old.reason))
        elif case.share < old.share:
            found.lost.append(Change(case.id, case.reason))
        else:
            found.tied += 1
    found.scores = {name: _score_change(own) for name, own in pairs.items()}
    gone = dict.fromkeys(case.id for cases in reversed(earlier.values()) for case in cases)
    found.edited = [name for name in new if name in gone]
    found.added = [name for name in new if name not in gone]
    found.removed = sorted(gone.keys() - set(new))
    if before.partial:
        found.not_run += len(found.added)
        found.added = []
    if after.partial:
        found.not_run += len(found.removed)
        found.removed = []
    if before.partial or after.partial:
        # Rates over other cases cannot be compared, and to choose other cases is not to change the dataset.
        found.pass_rates = {}
        found.changed = [part for part in found.changed if part != "dataset" or found.edited]
    return found


def _score_change(pairs: list[tuple[float, float]]) -> ScoreChange:
    return ScoreChange(
        cases=len(pairs),
        before=fmean(before for before, _ in pairs),
        after=fmean(after for _, after in pairs),
        higher=sum(after > before for before, after in pairs),
        lower=sum(after < before for before, after in pairs),
    )
