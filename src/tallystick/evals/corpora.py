"""What is known of each dataset, and the rules that look at whole datasets and not at outcomes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from tallystick.digest import digest_list
from tallystick.errors import InputError
from tallystick.evals.cases import Case
from tallystick.evals.evidence import counted_in
from tallystick.evals.normalise import normalise
from tallystick.evals.results import DatasetResult, RuleResult
from tallystick.evals.rules import cases_text
from tallystick.evals.tables import as_text

ADDED = "added"
_DATE = re.compile(r"(\d{4})\s*[-/.年]\s*(\d{1,2})\s*[-/.月]\s*(\d{1,2})(?!\d)")


@dataclass(frozen=True)
class MinRecent:
    slice: str
    age: str
    seconds: float
    cases: int

    def judge(self, cases: Sequence[Case]) -> RuleResult:
        """Raises `InputError` for a date that cannot be read."""
        since = (datetime.now(UTC) - timedelta(seconds=self.seconds)).date()
        dates = [date_of(case) for case in cases if self.slice in counted_in(case.slices)]
        recent = sum(each is not None and each >= since for each in dates)
        reason = f"{recent:,} of {cases_text(len(dates))} were added since {since}; at least {self.cases:,} must be."
        if recent < self.cases:
            reason += (
                " Add new ones."
                if None not in dates
                else f" Date them, by a column `{ADDED}` or their dataset's `date`."
            )
        return RuleResult(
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
    try:
        found = date(*map(int, match.groups())) if (match := _DATE.match(normalise(text))) else None
    except ValueError:
        found = None
    if found is None or found > datetime.now(UTC).date() + timedelta(days=1):
        raise InputError(f"{text!r:.40} is not a date up to today. Write it year first, as in 2027-01-31.", where)
    return found


def digest_of(cases: Sequence[Case]) -> str:
    """Of their content and roles, in any order."""
    return digest_list(sorted(f"{case.origin.role} {case.digest}" for case in cases))


def described(cases: Sequence[Case], names: dict[str, str]) -> Iterator[DatasetResult]:
    """`names` gives each origin's name as it is shown."""
    groups: dict[tuple[int, str], list[Case]] = {}
    for case in cases:
        if not case.origin.fault:
            groups.setdefault((case.origin.number, case.origin.role), []).append(case)
    for (_, role), own in groups.items():
        origin, content = own[0].origin, digest_list(sorted(case.digest for case in own))
        known = origin.provenance
        yield DatasetResult(
            names[origin.name],
            role,
            len(own),
            content,
            origin.seal is not None,
            known.provenance,
            known.owner,
            known.date,
        )
