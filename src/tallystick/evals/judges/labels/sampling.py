"""Which cases of a run people label at random. The order comes from the run's digests, so no one chooses it.

The cases are in two strata: those that a judge flagged, and those that it cleared. A good candidate has few of the
first, and they are what shows that the judge can tell a bad reply, so they get more than their share of the labels.

A sample is every case up to a place in each stratum's order, fixed when it is queued. It counts only once all of it is
labelled, so neither skipping a hard case nor stopping at a good moment can tilt it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from heapq import merge
from itertools import islice, takewhile, tee
from operator import attrgetter
from typing import NamedTuple

import msgspec

from tallystick.digest import digest
from tallystick.evals.gate.evidence import tally_of
from tallystick.evals.storage.results import CaseResult, Ruling

FLAGGED_SHARE = 0.3
"""Of a sample, the least that goes to flagged cases while there are any."""


class Ranked(msgspec.Struct, array_like=True):
    """A case that a judge was asked about."""

    rank: str
    number: int
    questions: list[str]
    is_flagged: bool = False
    copies: list[int] = []
    """The numbers of its other rows. They count as one case, so they are sampled together."""

    @property
    def numbers(self) -> list[int]:
        return [self.number, *self.copies]


class Cutoff(NamedTuple):
    """A sample, as the rank of its last case in each stratum."""

    cleared: str
    flagged: str

    def holds(self, case: Ranked) -> bool:
        return case.rank <= self[case.is_flagged]


NOTHING = Cutoff("", "")
EVERYTHING = Cutoff("~", "~")


def subject_of(digests: Mapping[str, str]) -> str:
    """Whose replies, to which cases."""
    return digest([digests["candidate"], digests.get("baseline"), digests["dataset"]])[-24:]


def draw_of(digests: Mapping[str, str], versions: Iterable[str]) -> str:
    """A changed judge gets a new order. It may have been tuned on the last sample, which is then not random to it."""
    return digest([subject_of(digests), sorted(set(versions))])[-24:]


def rulings_of(case: CaseResult) -> Iterator[Ruling]:
    return (ruling for trial in (*case.trials, *(case.baseline or ())) for ruling in trial.rulings or ())


def in_order(draw: str, cases: Iterable[CaseResult]) -> list[Ranked]:
    """The cases that a judge was asked about."""
    found: dict[str | int, Ranked] = {}
    for number, case in enumerate(cases):
        if not (questions := [ruling.question for ruling in rulings_of(case)]):
            continue
        rank = sha256(f"{draw} {case.digest} {case.id}".encode()).hexdigest()[:24]
        ranked = found.setdefault(case.copy_of or number, Ranked(rank, number, []))
        ranked.questions += questions
        ranked.is_flagged |= tally_of(case).is_flagged
        if number != ranked.number:
            ranked.copies.append(number)
    return sorted(found.values(), key=lambda each: each.rank)


class RankedStratum:
    """Its cases in the order of their ranks. They are read only as far as they are followed, and only once."""

    def __init__(self, size: int, cases: Iterable[Ranked]) -> None:
        self.size = size
        self._from_start = iter(cases)

    def __iter__(self) -> Iterator[Ranked]:
        self._from_start, cases = tee(self._from_start)
        return cases

    def last_rank(self, number: int) -> str:
        """Of its first `number` cases."""
        return max((case.rank for case in islice(self, number)), default="")


class Ranking(NamedTuple):
    """The order of a run's judged cases. A sample costs what its own cases do, however many the run has."""

    cleared: RankedStratum
    flagged: RankedStratum

    @classmethod
    def of(cls, ordered: Sequence[Ranked]) -> Ranking:
        strata = ([case for case in ordered if case.is_flagged == flagged] for flagged in (False, True))
        return cls(*(RankedStratum(len(cases), cases) for cases in strata))

    def within(self, cutoff: Cutoff) -> list[Ranked]:
        """The cases of that sample, in order."""
        return list(merge(*(takewhile(cutoff.holds, stratum) for stratum in self), key=attrgetter("rank")))

    def cutoff_for(self, size: int) -> Cutoff:
        """The sample of that many cases. A larger one holds every smaller one."""
        cleared, flagged = self
        if size >= (total := cleared.size + flagged.size):
            return EVERYTHING
        share = max(FLAGGED_SHARE, flagged.size / total)
        from_cleared = min(cleared.size, size - min(flagged.size, int(size * share)))
        return Cutoff(cleared.last_rank(from_cleared), flagged.last_rank(size - from_cleared))

    def weights(self, sample: Iterable[Ranked]) -> dict[bool, float]:
        """How many cases each of the sample's stands for, by stratum."""
        sampled = Counter(case.is_flagged for case in sample)
        return {stratum: 1 + (self[stratum].size - number) / number for stratum, number in sampled.items()}


def last_whole(ordered: Sequence[Ranked], cutoffs: Sequence[Cutoff], labelled: Container[str]) -> Cutoff:
    """The largest of the samples in which every question is labelled."""
    for cutoff in sorted(cutoffs, reverse=True):
        if all(key in labelled for case in ordered if cutoff.holds(case) for key in case.questions):
            return cutoff
    return NOTHING


def looks(cutoffs: Sequence[Cutoff]) -> int:
    """How many tries at a verdict the samples give. Labelling everything at once leaves no second try."""
    return 0 if list(cutoffs) == [EVERYTHING] else len(cutoffs)


def weights(strata: Iterable[tuple[bool, bool]]) -> dict[bool, float]:
    """How many cases each sampled one stands for, by stratum. From whether each case is flagged, and is sampled."""
    sizes = Counter(strata)
    return {
        stratum: 1 + sizes[stratum, False] / sizes[stratum, True] for stratum in (False, True) if sizes[stratum, True]
    }


def weighted(cases: Sequence[CaseResult]) -> list[tuple[CaseResult, float]]:
    """The sampled cases, each with the number of judged cases that it stands for."""
    judged = [(case, tally_of(case).is_flagged) for case in cases if any(rulings_of(case))]
    found = weights((stratum, case.is_sampled) for case, stratum in judged)
    return [(case, found[stratum]) for case, stratum in judged if case.is_sampled]
