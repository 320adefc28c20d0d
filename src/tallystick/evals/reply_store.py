"""Keeps a candidate's replies in the ledger, and decides which of them a run may reuse.

An attempt is a stretch of calls that belong together. It stays open until every trial has a reply, and a run that finds
it open takes it up again. A model's replies also serve later attempts; a Python function's do not, since its answers
can depend on more than its files.
"""

from __future__ import annotations

from collections.abc import Awaitable, Container
from typing import Literal

import msgspec

from tallystick.evals.replies import Reply
from tallystick.ledger import Ledger, Transaction


class _Attempt(msgspec.Struct, frozen=True):
    after: int
    """Only replies stored after this event belong to it."""
    fresh: bool
    status: Literal["running", "incomplete", "complete"]


class ReplyStore:
    def __init__(
        self, ledger: Ledger, candidate: str, reuse: Literal["always", "to resume", "never"], fresh: bool
    ) -> None:
        self._ledger = ledger
        self._subject = f"candidate/{candidate.partition(':')[2][:32]}"

        def begin(transaction: Transaction) -> _Attempt:
            last = transaction.state(self._subject, _Attempt)
            if reuse == "never":
                after = transaction.head
            elif fresh:
                after = last.after if last and last.fresh and last.status == "running" else transaction.head
            elif last and last.status != "complete":
                after = last.after
            else:
                after = 0 if reuse == "always" else transaction.head
            attempt = _Attempt(after, fresh, "running")
            transaction.append(self._subject, "calls_began", states={self._subject: attempt})
            return attempt

        self._attempt = ledger.commit(begin)

    def reusable(self, keys: Container[str]) -> dict[str, Reply]:
        events = self._ledger.events(self._subject, after=self._attempt.after, kind="replied")
        return {key: event.payload(Reply) for event in events if (key := event.facts(str)) in keys}

    def save(self, key: str, reply: Reply) -> Awaitable[None]:
        return self._ledger.submit(lambda transaction: transaction.append(self._subject, "replied", key, payload=reply))

    def end(self, transaction: Transaction, *, complete: bool) -> None:
        """Part of the commit that stores the verdict, so that a kill while scoring still resumes."""
        attempt = msgspec.structs.replace(self._attempt, status="complete" if complete else "incomplete")
        transaction.append(self._subject, "calls_ended", states={self._subject: attempt})
