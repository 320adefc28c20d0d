"""Sends calls as batches, waits for them, stores each success, and sends again only what can be retried."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator

from tallystick.errors import SetupError
from tallystick.evals.candidates.calls import RESULTS_LAST, BatchService, CallFailed, Line, Next
from tallystick.evals.candidates.replies import InfraError, Outcome, Reply
from tallystick.evals.run.batches.finding import find_again
from tallystick.evals.run.batches.intents import BatchFailure, Intent, Intents
from tallystick.evals.run.batches.joining import joined
from tallystick.evals.run.call_pool import PlannedCall, Role
from tallystick.evals.run.context import RunContext
from tallystick.evals.storage.reply_store import SEALED, ReplyStore
from tallystick.evals.storage.results import BatchResult
from tallystick.locales.reasons import note

MAX_REQUESTS = 100_000
MAX_BYTES = 64_000_000
"""A quarter of the API's limit, since a request's body is in memory more than once."""
FIRST_POLL = 0.2
LONGEST_POLL = 30.0
MAX_FAULTS = 8
_SAVED_AT_ONCE = 2000
_SETUP = (Next.FIX_SETUP, Next.DOUBT_SETUP)


class Collector:
    def __init__(
        self,
        service: BatchService,
        intents: Intents,
        store: ReplyStore,
        context: RunContext,
        role: Role,
        ceiling: Callable[[PlannedCall], float],
    ) -> None:
        self.stop_reason: str | None = None
        self._service = service
        self._intents = intents
        self._store = store
        self._context = context
        self._role = role
        self._ceiling = ceiling
        self._locks = context.ledger.store.locks()
        self._reserved: dict[str, float] = {}
        self._collected: dict[str, Reply] = {}
        self._cancelled: set[str] = set()
        self._over_cap: set[str] = set()
        self._watched: dict[str, Intent] = {}
        self._faults = 0

    async def run(self, calls: list[PlannedCall], since: int, *, wait: bool) -> dict[str, Outcome]:
        """`since` is the last event of the store that the caller has seen. With `wait`, nothing is left open."""
        intents = self._intents
        outcomes = dict[str, Outcome]()
        pause = FIRST_POLL
        wanted = {call.key: call for call in calls}
        while True:
            intents.refresh()
            # After the intents, since a batch's replies are stored before it is closed.
            for event in self._store.replies_after(since):
                since = event.seq
                if call := wanted.pop(event.facts(str), None):
                    reply = self._collected.pop(call.key, None)
                    outcomes[call.key] = reply or self._store.read(event)
                    self._context.progress.done += 1
            ours = [each for each in intents.open.values() if not wanted.keys().isdisjoint(intents.keys[each.nonce])]
            try:
                if await self._advance(ours, wanted):
                    pause = FIRST_POLL
                    continue
                self._faults = 0
            except CallFailed as failure:
                self._note_fault(failure)
                if not self.stop_reason:
                    await asyncio.sleep(max(failure.retry_after or 0, pause := min(pause * 2, LONGEST_POLL)))
                    continue
                intents.refresh()
                break
            if not (ours and wait):
                break
            await asyncio.sleep(pause := min(pause * 1.3, LONGEST_POLL))
        self._release_collected()
        waiting = {key: each for each in intents.open.values() for key in intents.keys[each.nonce]}
        return outcomes | {key: self._unscored(key, waiting.get(key)) for key in wanted}

    async def _advance(self, ours: list[Intent], wanted: dict[str, PlannedCall]) -> bool:
        """Does the next thing that is due. False when there is only waiting left."""
        self._release_collected()
        for intent in ours:
            self._watched[intent.nonce] = intent
            if intent.nonce not in self._reserved:
                known = (wanted[key] for key in self._intents.keys[intent.nonce] if key in wanted)
                self._reserved[intent.nonce] = self._context.budget.commit_to(sum(map(self._ceiling, known)))
            if await self._look_at(intent):
                return True
        return await self._send(self._unsent(wanted))

    def _release_collected(self) -> None:
        """Gives back the money reserved for batches that another run has collected."""
        for nonce in self._reserved.keys() - self._intents.open.keys():
            self._context.budget.settle(self._reserved.pop(nonce), 0)
            self._show(self._watched[nonce], "ended")

    def _unsent(self, wanted: dict[str, PlannedCall]) -> list[PlannedCall]:
        intents = self._intents
        settings = self._context.batching
        if not settings.may_send or self.stop_reason:
            return []
        sent = {key for nonce in intents.open for key in intents.keys[nonce]}
        return [
            call
            for key, call in wanted.items()
            if key not in sent
            and not self._is_late(intents.sent.get(key))
            and intents.tries[key] < settings.tries
            and (key not in intents.failures or intents.failures[key].may_retry)
        ]

    async def _send(self, calls: list[PlannedCall]) -> bool:
        nonce = f"t{secrets.token_hex(8)}"
        budget = self._context.budget
        parts = list(self._fitting(nonce, calls))
        self._over_cap = {call.key for call in calls} if not parts else set()
        if not parts:
            budget.least = self._ceiling(calls[0]) if calls else budget.least
            return False
        requests = [request for request, _ in parts]
        keys = [call.key for _, call in parts]
        newest = (await self._service.page(None, 1))[0]
        size = sum(map(len, requests)) / 1e6
        lock = self._locks.take()
        intent = Intent(
            nonce=nonce,
            size=len(keys),
            megabytes=size,
            at=time.time(),
            lock=lock,
            newest_before=newest[0].created_at if newest else None,
            replies=self._store.subject,
            suite=self._context.suite,
        )
        try:
            if not await self._intents.add(intent, keys):
                return True
            self._watched[nonce] = intent
            self._reserved[nonce] = budget.commit_to(sum(self._ceiling(call) for _, call in parts))
            try:
                intent.batch = await self._service.create(requests)
            except CallFailed as failure:
                if not failure.may_be_billed:
                    await self._close(intent, {})
                raise
            await self._intents.save(intent, "batch_created")
        finally:
            self._locks.release(lock)
        self._context.progress.made += len(keys)
        self._context.progress.retried += sum(key in self._intents.tries for key in keys)
        return True

    def _fitting(self, nonce: str, calls: list[PlannedCall]) -> Iterator[tuple[bytes, PlannedCall]]:
        """The requests of as many calls as one batch, and what is left of the cap, can hold."""
        room = MAX_BYTES
        money = self._context.budget.left
        for index, call in enumerate(calls[:MAX_REQUESTS]):
            request = self._service.request(f"{nonce}-{index}", call.prompt)
            room -= len(request) + 1
            money -= self._ceiling(call)
            if (room < 0 and index) or money < 0:
                return
            yield request, call

    async def _look_at(self, intent: Intent) -> bool:
        """Polls, cancels or collects its batch, whichever is due. Returns whether its state has changed."""
        if intent.batch is None:
            return not self._locks.is_held(intent.lock) and await self._recover(intent)
        keys = self._intents.keys[intent.nonce]
        batch = await self._service.get(intent.batch.id)
        ended = batch is None or batch.processing_status == "ended"
        self._show(intent, batch.processing_status if batch else "unknown")
        if batch and not ended:
            is_unwanted = self._context.batching.cancel or self._is_late(self._intents.sent.get(keys[0], intent.at))
            if is_unwanted and batch.id not in self._cancelled:
                await self._service.cancel(batch.id)
                self._cancelled.add(batch.id)
            return False
        if batch is None or batch.results_url is None:
            is_gone = time.time() > (intent.batch.created_at + RESULTS_LAST).timestamp()
            if not (is_gone or batch or self._context.batching.cancel):
                problem = f"the batch {intent.batch.id} is not known to this key. Use the one that made it, or --cancel"
                raise CallFailed("api", problem, Next.STOP)
            failure = BatchFailure("expired", "the batch's results are gone", may_retry=True)
            await self._close(intent, dict.fromkeys(keys, failure), ["expired"] * len(keys))
            return True
        await self._collect(intent, await joined(self._service, batch, intent))
        return True

    async def _collect(self, intent: Intent, lines: list[Line]) -> None:
        """Stores an ended batch's replies, and only then closes it."""
        keys = self._intents.keys[intent.nonce]
        # A process that was killed may have stored some. Since then --fresh may have put them aside.
        stored = {event.facts(str) for event in self._store.replies_after(self._intents.made_at[intent.nonce])}
        new = {key: line.outcome for key, line in zip(keys, lines, strict=True) if key not in stored}
        paid = [(key, outcome) for key, outcome in new.items() if isinstance(outcome, Reply)]
        for start in range(0, len(paid), _SAVED_AT_ONCE):
            await self._store.save_all(paid[start : start + _SAVED_AT_ONCE], self._intents.sent_at[intent.nonce])
        self._collected.update(paid)
        failures = {}
        for key, outcome in new.items():
            if isinstance(outcome, CallFailed):
                if key.startswith(SEALED):
                    outcome.withhold()
                failures[key] = BatchFailure(
                    outcome.error.kind, str(outcome), outcome.then in (Next.RETRY, Next.SLOW_DOWN)
                )
            if reply := outcome.paid_for if isinstance(outcome, CallFailed) else outcome:
                self._context.progress.spend(self._role, reply)
        # Where a result was lost, all that is known of its cost is the most that it can have been.
        is_whole = all(isinstance(each.outcome, Reply) or not each.outcome.may_be_billed for each in lines)
        spent = sum(reply.paid or 0 for _, reply in paid) if is_whole else self._reserved[intent.nonce]
        await self._close(intent, failures, [line.ending for line in lines], spent)
        refused = [each.outcome for each in lines if isinstance(each.outcome, CallFailed)]
        if len(refused) == len(lines) and all(each.then in _SETUP for each in refused):
            self._note_fault(refused[0])  # The key or the model is wrong.

    async def _recover(self, intent: Intent) -> bool:
        taken = {each.batch.id for each in self._intents.open.values() if each.batch}
        before = list(intent.not_ours), intent.unseen_since
        found = await find_again(self._service, intent, taken)
        if found is False:
            failure = BatchFailure("api", "the batch could not be made", may_retry=True)
            await self._close(intent, dict.fromkeys(self._intents.keys[intent.nonce], failure))
        elif found or before != (intent.not_ours, intent.unseen_since):
            await self._intents.save(intent, "batch_found" if found else "batch_sought")
        return found is not None

    async def _close(
        self, intent: Intent, failures: dict[str, BatchFailure], endings: list[str] | None = None, spent: float = 0
    ) -> None:
        await self._intents.close(intent, failures, endings or ())
        self._context.budget.settle(self._reserved.pop(intent.nonce, 0), spent)
        self._show(intent, "ended", Counter(endings))

    def _show(self, intent: Intent, status: str, endings: dict[str, int] | None = None) -> None:
        if batch := intent.batch:
            times = (batch.created_at, batch.expires_at, batch.created_at + RESULTS_LAST)
            made, expires, until = (each.isoformat(timespec="seconds") for each in times)
            self._context.progress.batches[batch.id] = BatchResult(
                batch.id, self._role, status, intent.size, made, expires, until, endings or {}
            )

    def _note_fault(self, failure: CallFailed) -> None:
        self._faults += 1
        if failure.then in _SETUP and not self._context.progress.tokens:
            self._context.ledger.commit(self._intents.end_round)
            raise SetupError(str(failure))
        if failure.then not in (Next.RETRY, Next.SLOW_DOWN) or self._faults >= MAX_FAULTS:
            self.stop_reason = note("cause_batches_failed", error=str(failure))

    def _is_late(self, first_sent: float | None) -> bool:
        return first_sent is not None and time.time() > first_sent + self._context.batching.deadline

    def _unscored(self, key: str, intent: Intent | None) -> InfraError:
        if intent:
            return InfraError(
                "pending", f"waiting in {intent.batch.id if intent.batch else 'a batch not yet found again'}"
            )
        if key in self._over_cap:
            return self._context.budget.refusal
        if failure := self._intents.failures.get(key):
            return InfraError(failure.kind, failure.message)
        return InfraError("api", f"not sent: {self.stop_reason or 'the batches were cancelled, or ran out of time'}")
