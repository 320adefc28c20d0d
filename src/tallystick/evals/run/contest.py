"""Several candidates in one suite. Each is a run of its own, on the same cases."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations

import msgspec

from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.gate.gate import verdict_of
from tallystick.evals.reports.comparison import compare
from tallystick.evals.reports.report import Report
from tallystick.evals.storage.results import Verdict
from tallystick.evals.suite.candidate import Candidate, with_implied_inputs
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.values import given

MAX_CANDIDATES = 50
_KINDS = ("model", "python", "http", "recorded")


class NamedCandidate(msgspec.Struct, frozen=True):
    name: str | None
    """None for a suite's only candidate."""
    candidate: Candidate
    place: Place


class Match(msgspec.Struct):
    """Two candidates, over the cases that both have scored."""

    first: str
    second: str
    won: int
    lost: int
    tied: int


class SideBySide(msgspec.Struct):
    verdict: Verdict
    """PASS only if every candidate passes."""
    candidates: dict[str, Report]
    matches: list[Match]

    def to_dict(self) -> dict[str, object]:
        reports = {name: report.to_dict() for name, report in self.candidates.items()}
        return {"verdict": self.verdict, "candidates": reports, "matches": msgspec.to_builtins(self.matches)}


def named_candidates(suite: Suite, place: Place) -> list[NamedCandidate]:
    """Each of `candidates`, on top of what `candidate` gives them all, with each of `models`."""
    shared = given(suite.candidate) if suite.candidate else {}
    if suite.candidates is None and suite.models is None:
        if suite.candidate is None:
            raise place.error("the key 'candidate' is required. Add it.")
        return [NamedCandidate(None, with_implied_inputs(suite.candidate), place["candidate"])]
    found = []
    for name, own in ({"": Candidate()} if suite.candidates is None else suite.candidates).items():
        keys = given(own)
        if any(kind in keys for kind in _KINDS):
            keys = {key: value for key, value in shared.items() if key not in _KINDS} | keys
        else:
            keys = shared | keys
        where = place["candidates"][name] if name else place["candidate"]
        if suite.models is None:
            found.append(NamedCandidate(name, with_implied_inputs(Candidate(**keys)), where))
        elif any(kind in keys for kind in _KINDS):
            raise where.error("`models` gives each candidate its model. Remove the `model`, or other kind, here.")
        for model in dict.fromkeys(suite.models or ()):
            found.append(NamedCandidate(f"{name}/{model}".lstrip("/"), Candidate(**keys, model=model), where))
    if not 0 < len(found) <= MAX_CANDIDATES:
        raise place.error(f"the suite has {len(found)} candidates. Give from 1 to {MAX_CANDIDATES}.")
    return found


def chosen_candidates(every: list[NamedCandidate], wanted: Sequence[str]) -> list[NamedCandidate]:
    """Those that a name or a pattern such as `*/claude-haiku-*` picks, in the suite's order. With none, all."""
    names = [each.name for each in every if each.name]
    chosen: set[str] = set()
    for written in wanted:
        # A name may itself have a comma or a bracket in it.
        patterns = [written] if written in names else [each.strip() for each in written.split(",")]
        for pattern in patterns:
            matching = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
            if not matching:
                raise InputError(f"The suite has no candidate {pattern!r}. {suggest(pattern, names)}")
            chosen.update(matching)
    return [each for each in every if each.name in chosen or not wanted]


def side_by_side(reports: dict[str, Report]) -> SideBySide:
    matches = []
    for first, second in combinations(reports, 2):
        found = compare(reports[second], reports[first])
        matches.append(Match(first, second, len(found.won), len(found.lost), found.tied))
    return SideBySide(verdict_of([rule for report in reports.values() for rule in report.rules]), reports, matches)
