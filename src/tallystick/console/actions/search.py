"""Searches the history of actions, newest first, a bounded stretch at a time.

There is no index, since one would hold in clear what the ledger encrypts, and would outlive an erasure. An action is
opened in memory, only once the user may see it, and is matched as it would be shown. So no search can confirm a guess
at a sensitive value or a credential.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from itertools import islice
from math import inf
from typing import NamedTuple

from tallystick.console.actions import queues
from tallystick.console.actions.gists import Gist, gists_of
from tallystick.console.auth.users import User
from tallystick.console.refusal import Refusal
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ACTIONS
from tallystick.guard.registry import Registry
from tallystick.identity import folded
from tallystick.ledger.transaction import decode_state

QUERIES = {
    "q": "Words, all of which an action must have",
    "tool": "Part of a tool's name",
    "state": "A state, such as VERIFIED",
    "person": "Part of the name of the principal, or of someone who decided",
    "since": "The first day, as 2026-01-31",
    "until": "The last day",
    "since_offset": "Minutes by which the first day's time zone is ahead of UTC",
    "until_offset": "The same for the last day",
}
LONGEST_QUERY = 200
MOST_OPENED = 1000
MOST_BYTES = 4 * 2**20
"""With `queues.MOST_SCANNED`, these bound the work for one page."""
_OPENED_AT_ONCE = 50
_DAY = 86400
_CLOCK_SLACK = 600
"""Seconds by which an action's id, which begins with a time, may differ from when it was proposed."""


@dataclass(frozen=True)
class ActionFilter:
    """Its texts are folded, so that neither case nor the width of a character matters."""

    words: tuple[str, ...] = ()
    tool: str = ""
    state: State | None = None
    person: str = ""
    since: float = -inf
    until: float = inf

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> ActionFilter:
        """Raises `Refusal`."""
        if any(len(query.get(name, "")) > LONGEST_QUERY for name in QUERIES):
            raise Refusal(400, "A filter may have at most {n} characters. Shorten it.", n=LONGEST_QUERY)
        state = query.get("state", "").upper()
        if state and state not in State.__members__:
            raise Refusal(400, "There is no state {state}. Choose one from the list.", state=state)
        return cls(
            words=tuple(folded(query.get("q", "")).split()),
            tool=folded(query.get("tool", "")),
            state=State(state) if state else None,
            person=folded(query.get("person", "")),
            since=_start_of_day(query, "since", otherwise=-inf),
            until=_start_of_day(query, "until", otherwise=inf) + _DAY,
        )

    @property
    def needs_gist(self) -> bool:
        return bool(self.words or self.person)

    def admits(self, record: Record) -> bool:
        """By what is known without opening it."""
        if self.state not in (None, record.state) or not self.since <= record.wall_time < self.until:
            return False
        return not self.tool or self.tool in folded(f"{record.server}/{record.tool}")

    def matches(self, record: Record, gist: Gist) -> bool:
        people = [record.principal, *gist.people]
        if not any(self.person in folded(name) for name in people):
            return False
        names = [record.id, record.undoes or "", f"{record.server}/{record.tool}", record.scope, record.tenant or ""]
        text = folded("\n".join([*names, *people, *gist.texts()]))
        return all(word in text for word in self.words)


class HistoryPage(NamedTuple):
    records: list[Record]
    last: str | None
    """The id from which the next page goes on, if there is more to look at. It may be another tenant's."""


def search(registry: Registry, user: User, wanted: ActionFilter, before: str | None, size: int) -> HistoryPage:
    """Fewer than `size` actions together with a `last` means that it stopped early."""
    if wanted.state:
        registry.actions.refresh(user.tenant)  # So that a request which has expired is found as void.
    candidates, last = _candidates(registry, user, wanted, before, MOST_OPENED if wanted.needs_gist else size)
    if not wanted.needs_gist:
        return HistoryPage(queues.as_of_now(registry, candidates), last)
    found: list[Record] = []
    opened_bytes = 0
    for start in range(0, len(candidates), _OPENED_AT_ONCE):
        batch = candidates[start : start + _OPENED_AT_ONCE]
        gists = gists_of(registry, batch)
        for record in batch:
            if wanted.matches(record, gists[record.id]):
                found.append(record)
            opened_bytes += gists[record.id].size
            is_enough = len(found) == size or opened_bytes >= MOST_BYTES
            if is_enough and record is not candidates[-1]:
                return HistoryPage(queues.as_of_now(registry, found), record.id)
    return HistoryPage(queues.as_of_now(registry, found), last)


def _candidates(registry: Registry, user: User, wanted: ActionFilter, before: str | None, most: int) -> HistoryPage:
    # Ids are in the order of the ledger's steady time, so the days that were asked for are one stretch of them.
    # The wall clock has drifted from that time by `lag` so far, and an action may be from before or after the drift.
    steady = registry.vault.clock()
    lag = registry.clock.wall() - steady
    earliest = wanted.since - max(lag, 0) - _CLOCK_SLACK
    latest = wanted.until - min(lag, 0) + _CLOCK_SLACK
    if before is None and latest < steady:
        before = f"act_{max(0, int(latest * 1e6)):013x}"
    found: list[Record] = []
    with registry.ledger.store.read() as snapshot:
        rows = snapshot.states(ACTIONS, backwards=True, below=before)
        for key, value in islice(rows, queues.MOST_SCANNED):
            record = decode_state(key, value, Record)
            if record.at < earliest:
                return HistoryPage(found, None)
            if queues.may_see(user, record) and wanted.admits(record):
                found.append(record)
            if len(found) == most:
                break
        return HistoryPage(found, record.id if next(rows, None) else None)


def _start_of_day(query: Mapping[str, str], name: str, *, otherwise: float) -> float:
    if not query.get(name):
        return otherwise
    try:
        midnight = datetime.combine(date.fromisoformat(query[name]), time(), UTC).timestamp()
        offset = int(query.get(f"{name}_offset") or 0) * 60
        if abs(offset) > _DAY:
            raise ValueError(offset)
    except ValueError:
        raise Refusal(400, "That date cannot be used. Write it as 2026-01-31, and its offset in minutes.") from None
    return midnight - offset
