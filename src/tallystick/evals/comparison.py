"""What changed between two stored runs, case by case."""

from __future__ import annotations

import msgspec

from tallystick.evals.catalogue import is_withheld
from tallystick.evals.evidence import count
from tallystick.evals.results import CaseResult, Report, Verdict


class Change(msgspec.Struct):
    id: str
    reason: str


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
    unscored: list[str] = []
    edited: list[str] = []
    added: list[str] = []
    removed: list[str] = []
    withheld: int = 0
    """Cases that are a holdout's in either run. Only the pass rates take them in."""


def compare_openly(before: Report, after: Report) -> Comparison:
    """For showing: it names no case of a holdout."""
    hidden = {case.digest for run in (before, after) for case in run.cases if is_withheld(case)}
    before, after = (
        msgspec.structs.replace(run, cases=[case for case in run.cases if case.digest not in hidden])
        for run in (before, after)
    )
    return msgspec.structs.replace(compare(before, after), withheld=len(hidden))


def compare(before: Report, after: Report) -> Comparison:
    """Only a case with the same content, scored in both runs, is won or lost."""
    parts = [part for part in {**before.digests, **after.digests} if part != "run"]
    found = Comparison(
        before=before.run,
        after=after.run,
        verdicts=(before.verdict, after.verdict),
        changed=[part for part in parts if before.digests.get(part) != after.digests.get(part)],
        pass_rates={name: (_rate(before, name), _rate(after, name)) for name in {**before.slices, **after.slices}},
    )
    earlier: dict[str, list[CaseResult]] = {}
    for case in reversed(before.cases):
        earlier.setdefault(case.digest, []).append(case)
    new = []
    for case in after.cases:
        if not earlier.get(case.digest):
            new.append(case.id)
            continue
        old = earlier[case.digest].pop()
        then, now = count(old.trials), count(case.trials)
        if not (then.scored and now.scored):
            found.unscored.append(case.id)
        elif now.share > then.share:
            found.won.append(Change(case.id, old.worst_trial.reason))
        elif now.share < then.share:
            found.lost.append(Change(case.id, case.worst_trial.reason))
        else:
            found.tied += 1
    gone = dict.fromkeys(case.id for cases in reversed(earlier.values()) for case in cases)
    found.edited = [name for name in new if name in gone]
    found.added = [name for name in new if name not in gone]
    found.removed = sorted(gone.keys() - set(new))
    return found


def _rate(report: Report, name: str) -> float | None:
    return report.slices[name].pass_rate if name in report.slices else None
