"""What is known of each dataset, and the rules that look at whole datasets and not at outcomes."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from tallystick.digest import digest_list
from tallystick.errors import InputError
from tallystick.evals.candidates.artifact import relative
from tallystick.evals.datasets.cases import Case, DatasetOrigin
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.gate.evidence import counted_in
from tallystick.evals.gate.rules import some_of
from tallystick.evals.storage.results import DatasetResult, RuleResult
from tallystick.locales.reasons import Reason

ADDED = "added"
_DATE = re.compile(r"(\d{4})\s*[-/.年]\s*(\d{1,2})\s*[-/.月]\s*(\d{1,2})(?!\d)")


@dataclass(frozen=True)
class MinRecent:
    slice: str
    age: str
    seconds: float
    cases: int

    def evaluate(self, cases: Sequence[Case]) -> RuleResult:
        """Raises `InputError` for a date that cannot be read."""
        since = (datetime.now(UTC) - timedelta(seconds=self.seconds)).date()
        dates = [date_of(case) for case in cases if self.slice in counted_in(case.slices)]
        recent = sum(each is not None and each >= since for each in dates)
        reason = Reason.of("recent", some=some_of(recent, len(dates)), since=str(since), least=self.cases)
        if recent < self.cases:
            reason += Reason.of("date_them", column=ADDED) if None in dates else Reason.of("add_recent")
        return RuleResult.of(
            self.slice,
            f"min_recent_{self.age}",
            "PASS" if recent >= self.cases else "INCONCLUSIVE",
            reason,
            self.cases,
            recent,
        )


def date_of(case: Case) -> date | None:
    text = as_text(case.row.get(ADDED)).strip() or case.origin.provenance.date
    return read_date(text, case.where) if text else None


def read_date(text: str, where: str) -> date:
    if match := _DATE.match(normalise(text)):
        with suppress(ValueError):
            found = date(*map(int, match.groups()))
            if found <= datetime.now(UTC).date() + timedelta(days=1):
                return found
    raise InputError(f"{text!r:.40} is not a date up to today. Write it year first, as in 2027-01-31.", where)


def described(cases: Sequence[Case], project: Path) -> tuple[list[DatasetResult], str]:
    """Each dataset, and a digest of all the cases' content and roles. Neither depends on the order of the cases."""
    origins: dict[tuple[int, str, str], DatasetOrigin] = {}
    digests = defaultdict(list)
    for case in cases:
        origin = case.origin
        origins.setdefault(key := (origin.number, origin.role, origin.fault), origin)
        digests[key].append(case.digest)
    for own in digests.values():
        own.sort()
    datasets = [_dataset(origin, digests[key], project) for key, origin in origins.items() if not origin.fault]
    with_roles = (map(f"{role} ".__add__, own) for (_, role, _), own in digests.items())
    return datasets, digest_list(heapq.merge(*with_roles))


def _dataset(origin: DatasetOrigin, digests: list[str], project: Path) -> DatasetResult:
    name = relative(Path(origin.name), project)
    known = origin.provenance
    is_sealed = origin.seal is not None
    return DatasetResult(
        name, origin.role, len(digests), digest_list(digests), is_sealed, known.provenance, known.owner, known.date
    )
