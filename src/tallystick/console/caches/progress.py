"""How far an unfinished run has got, by the replies that the ledger has gained since it began.

Its page asks every few seconds, and a large run has hundreds of thousands. So each count goes on from the last.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tallystick.console.caches.following import LedgerPosition
from tallystick.evals.storage.activity import RunActivity, activity_of, worker_of
from tallystick.evals.storage.history import runs_in
from tallystick.evals.storage.reply_store import replies_subject
from tallystick.evals.storage.results import RunSummary
from tallystick.ledger import Event, Ledger
from tallystick.ledger.snapshot import LedgerSnapshot

_COUNTS_KEPT = 256
_RUNS_FOLLOWED = 8
_FOLLOWING_SECONDS = 60


@dataclass(frozen=True)
class RunProgress:
    activity: RunActivity
    successor: RunSummary | None
    """The next run of the same candidate. From its start on, replies cannot be told apart, and are not counted."""
    calls: int
    """Those that it set out to make, or 0 where that is not known."""
    replies: int
    """Reused and recorded ones are not stored again, and so are not counted."""
    rulings: int
    last_reply: float | None


class _ReplyCount(NamedTuple):
    position: LedgerPosition = LedgerPosition()
    replies: int = 0
    last: int = 0
    """The number of the last reply's event."""


class _ReplyCounter:
    """Of one subject's replies between two events. Its count is replaced whole, so requests need no lock."""

    def __init__(self, subject: str, start: int, end: int | None) -> None:
        self._subject = subject
        self._start = start
        self._end = end
        self._known = _ReplyCount()

    def count(self, snapshot: LedgerSnapshot) -> _ReplyCount:
        known = self._known
        if not known.position.is_in(snapshot):
            known = _ReplyCount()
        position = LedgerPosition.at_end_of(snapshot)
        after = max(self._start, known.position.seq)
        more, last = snapshot.count_between(self._subject, "replied", after, self._end or position.seq)
        self._known = known = _ReplyCount(position, known.replies + more, last or known.last)
        return known


class UnfinishedRuns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._counter = lru_cache(_COUNTS_KEPT)(_ReplyCounter)
        self._due = time.monotonic()

    def progress_of(self, run: RunSummary) -> RunProgress:
        ledger = self._ledger
        later = [each for each in runs_in(ledger) if each.candidate == run.candidate and each.started > run.started]
        successor = later[-1] if later else None
        start = self._start_of(run)
        end = self._start_of(successor) if successor else None
        worker = worker_of(ledger, run.run)
        sides = set(worker.subjects if worker else [replies_subject(run.candidate.digest)])
        judges = set(run.other_replies)
        with ledger.store.read() as snapshot:
            counts = {each: self._counter(each, start, end).count(snapshot) for each in sides | judges}
            last = snapshot.rows_at([each.last for each in counts.values() if each.last])
            last_reply = max((Event(row).at for row in last), default=None)
        return RunProgress(
            activity=activity_of(ledger, run.run),
            successor=successor,
            calls=worker.calls if worker else 0,
            replies=sum(counts[each].replies for each in sides),
            rulings=sum(counts[each].replies for each in judges),
            last_reply=last_reply,
        )

    def follow(self) -> None:
        """Counts for the newest runs now and then, so that the first look at one is as quick as the next."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _FOLLOWING_SECONDS
        unfinished = [run for run in runs_in(self._ledger) if run.verdict is None]
        for run in unfinished[:_RUNS_FOLLOWED]:
            self.progress_of(run)

    def _start_of(self, run: RunSummary) -> int:
        return next(event.seq for event in self._ledger.events(f"run/{run.run}", kind="run_started"))
