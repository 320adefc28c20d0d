"""Which cases of a run people label at random. The order comes from the run's digests, so no one chooses it.

A sample is every case up to a place in that order, fixed when it is queued. It counts only once all of it is labelled,
so neither skipping a hard case nor stopping at a good moment can tilt it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256

from tallystick.digest import digest
from tallystick.evals.results import CaseResult, Ruling


def draw_of(digests: Mapping[str, str]) -> str:
    return digest([digests["candidate"], digests.get("baseline"), digests["dataset"]])[-24:]


def rank(draw: str, case: CaseResult) -> str:
    return sha256(f"{draw} {case.digest} {case.id}".encode()).hexdigest()[:24]


def rulings_of(case: CaseResult) -> Iterator[Ruling]:
    return (ruling for trial in (*case.trials, *(case.baseline or ())) for ruling in trial.rulings or ())


def in_order(draw: str, cases: Sequence[CaseResult]) -> list[tuple[str, CaseResult]]:
    """The cases that a judge was asked about, each with its rank."""
    return sorted(((rank(draw, case), case) for case in cases if any(rulings_of(case))), key=lambda each: each[0])


def labelled_sample(
    draw: str, cases: Sequence[CaseResult], cutoffs: list[str], labelled: Container[str]
) -> list[CaseResult]:
    """The largest queued sample that is labelled whole."""
    ordered = in_order(draw, cases) if cutoffs else []
    asked = ((place, [each.question for each in rulings_of(case)]) for place, case in ordered)
    last = last_whole(asked, cutoffs, labelled)
    return [case for place, case in ordered if place <= last]


def last_whole(asked: Iterable[tuple[str, list[str]]], cutoffs: list[str], labelled: Container[str]) -> str:
    """The last cutoff up to which every question is labelled, or "". `asked` is each case's rank and questions."""
    first_gap = next((place for place, keys in asked if any(key not in labelled for key in keys)), "~")
    return max((cutoff for cutoff in cutoffs if cutoff < first_gap), default="")
