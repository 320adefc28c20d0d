"""Which cases of a run people label at random. The order comes from the run's digests, so no one chooses it.

A sample is every case up to a place in that order, fixed when it is queued. It counts only once all of it is labelled,
so neither skipping a hard case nor stopping at a good moment can tilt it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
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
    gaps = (place for place, case in ordered if any(each.question not in labelled for each in rulings_of(case)))
    first_gap = next(gaps, "~")
    last = max((cutoff for cutoff in cutoffs if cutoff < first_gap), default="")
    return [case for place, case in ordered if place <= last]
