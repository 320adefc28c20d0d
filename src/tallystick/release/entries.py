"""The kinds of line in `tallystick.history`."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tallystick.evals.gate.basis import Counts
from tallystick.evals.judges.records import JudgeVersion

Audience = Literal["improver", "generator", "person", "overlap"]


class Entry(msgspec.Struct, kw_only=True, tag_field="kind", tag=str.lower):
    by: str
    at: str = ""


class Sealed(Entry, kw_only=True):
    holdout: str
    file: str
    cases: int
    budget: int
    content: str
    sketches: list[list[str]]
    """A few short digests, by which the same cases are known when they are sealed again."""


class Spent(Entry, kw_only=True):
    holdout: str
    run: str
    candidate: str


class Answered(Entry, kw_only=True):
    """How a run on sealed holdouts came out."""

    holdouts: list[str]
    run: str
    candidate: str
    checks: str
    verdict: str
    blocked_on: list[tuple[str, str]]
    counts: dict[str, Counts]
    replies: str | None
    open_failures: int


class Finding(msgspec.Struct, array_like=True):
    """How one rule came out."""

    slice: str
    rule: str
    threshold: float
    status: str
    could_pass: bool
    """False where it rested on a judge that was not calibrated."""
    bound: float | None = None
    """Of a rule on one check or score. By it, a bar that was edited since is still decided."""


class Tried(Entry, kw_only=True):
    """One attempt of a candidate. Digests are cut short, since a line is written for many runs."""

    run: str
    candidate: str
    checks: str
    dataset: str = ""
    inputs: tuple[str, str] | None = None
    """A digest of the names of the files that it read, and one of their contents."""
    sample: str
    """A digest of its replies."""
    timing: str = ""
    """One of their latencies and costs, if it has `highest`."""
    continues: str | None = None
    """The run whose replies it reused, and perhaps completed."""
    verdict: str
    rules: list[Finding] = []
    lowers: dict[str, float] = {}
    """The lower bound of each slice's pass rate, by which a bar that was edited since is still decided."""
    scored: int
    failures: int
    """Tries, like `scored`, with those of sealed cases."""
    open_failures: int = 0
    failed: list[str] = []
    """The digests of the first of those open cases."""
    failed_by_check: dict[str, list[str]] = {}
    """The same for each check that failed any."""
    unruled: dict[str, dict[str, float | None]] = {}
    """By slice, the bound of each rule that its gate lacked, on a figure that it showed. None if that is not known.
    For latency and cost, the lowest limit that it would have passed."""
    has_more_unruled: bool = False
    highest: dict[str, float | None] = {}
    """The greatest latency and cost of a reply, if it had cases enough to pass a rule on them. None if not known."""


class Exposed(Entry, kw_only=True):
    to: Audience
    marks: list[str]
    source: str = ""
    holdout_cases: int = 0


class Calibrated(Entry, kw_only=True):
    judge: JudgeVersion
    """With the one calibration."""


class Waived(Entry, kw_only=True):
    candidate: str
    slice: str
    rule: str
    threshold: float
    run: str
    reason: str
    expires: str


class Voided(Entry, kw_only=True):
    run: str
    reason: str


class Released(Entry, kw_only=True):
    release: str
    suite: str
    candidate: str
    run: str
    verdict: str
    file: str
    expires: str | None = None
    """When it or the first of its waivers does. A line of format 1 leaves that to the evidence."""
    datasets: list[str] | None = None
    """Their names, by which a suite is recognised after it was renamed. None in a line of format 1."""


class Withdrawn(Entry, kw_only=True):
    release: str
    reason: str


class Suspended(Entry, kw_only=True):
    """A recheck found the release worse than it was signed, or its model gone."""

    release: str
    reason: str
    run: str | None = None


class Reinstated(Entry, kw_only=True):
    release: str
    reason: str


ANY_ENTRY: Any = Sealed | Spent | Answered | Tried | Exposed | Calibrated | Waived | Voided
ANY_ENTRY |= Released | Withdrawn | Suspended | Reinstated
