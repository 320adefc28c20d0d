"""Keeps a candidate's replies in the ledger, and decides which of them a run may reuse.

A reply serves until an event says that it is forgotten. `--fresh` forgets a run's replies as it begins. A Python
function's are forgotten once the run is finished, since its answers can depend on more than its files. Suites that
share a candidate therefore touch only the replies to their own cases.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Iterator
from typing import Literal

import msgspec

from tallystick.digest import digest_bytes
from tallystick.evals.custody import Seal
from tallystick.evals.replies import Reply
from tallystick.ledger import Event, Ledger, Transaction

RESUMABLE_SECONDS = 24 * 3600
SEALED = "s"
"""Starts the key of each call about a sealed case."""


def replies_subject(candidate: str) -> str:
    return f"candidate/{candidate[-32:]}"


class ReplyStore:
    def __init__(
        self, ledger: Ledger, candidate: str, reuse: Literal["always", "to resume", "never"], seal: Seal | None = None
    ) -> None:
        self._seal = seal
        self.ledger, self._reuse, self.subject = ledger, reuse, replies_subject(candidate)
        self._keys: list[str] = []

    def begin(self, keys: list[str], *, fresh: bool) -> None:
        """For a candidate, all of whose calls are known beforehand."""
        self._keys = keys
        self._unfinished_fresh = f"{self.subject}/fresh/{digest_bytes(' '.join(sorted(keys)).encode())[-32:]}"

        def forget(transaction: Transaction) -> None:
            if not transaction.state(self._unfinished_fresh, bool):
                transaction.append(self.subject, "forgotten", keys, states={self._unfinished_fresh: True})

        if fresh and self._reuse != "never":
            self.ledger.commit(forget)

    def stored(self, after: int = 0) -> dict[str, Event]:
        """The event with the latest reply to each call, of those that may be reused."""
        self.update(latest := dict[str, Event](), after)
        return latest

    def update(self, latest: dict[str, Event], after: int) -> int:
        """Brings `latest` up to date from the events after that one. Returns the last event's number."""
        if self._reuse == "never":
            return after
        oldest = 0 if self._reuse == "always" else time.time() - RESUMABLE_SECONDS
        for event in self.ledger.events(self.subject, after=after):
            after = event.seq
            if event.kind == "forgotten":
                for key in event.facts(list[str]):
                    latest.pop(key, None)
            elif event.kind == "replied" and event.has_payload and event.at > oldest:
                latest[event.facts(str)] = event
        return after

    def replies_after(self, seq: int) -> Iterator[Event]:
        return (event for event in self.ledger.events(self.subject, after=seq, kind="replied") if event.has_payload)

    def save(self, key: str, reply: Reply) -> Awaitable[None]:
        return self.save_all([(key, reply)])

    def save_all(self, replies: list[tuple[str, Reply]]) -> Awaitable[None]:
        def work(transaction: Transaction) -> None:
            for key, reply in replies:
                # What may never be reused is stored under no key, so that no other run takes it up either.
                transaction.append(
                    self.subject, "replied", "" if self._reuse == "never" else key, payload=self._kept(key, reply)
                )

        return self.ledger.submit(work)

    def read(self, event: Event) -> Reply:
        reply = event.payload(Reply)
        if self._seal and event.facts(str).startswith(SEALED):
            return msgspec.json.decode(self._seal.unlock(reply.text), type=Reply)
        return reply

    def _kept(self, key: str, reply: Reply) -> Reply:
        if not key.startswith(SEALED):
            return reply
        assert self._seal is not None
        return Reply(self._seal.lock(msgspec.json.encode(reply)), output_tokens=reply.output_tokens)

    def finish(self, transaction: Transaction) -> None:
        """Part of the commit that stores the verdict, so that a kill while grading still resumes."""
        if self._reuse == "to resume":
            transaction.append(self.subject, "forgotten", self._keys)
        if transaction.state(self._unfinished_fresh, bool):
            transaction.append(self.subject, "fresh_run_finished", states={self._unfinished_fresh: None})
