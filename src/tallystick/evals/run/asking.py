"""Gets the outcomes of calls to one model or function: from the ledger where it may, and otherwise by asking."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from tallystick.evals.candidates.calls import Caller, CallFailed
from tallystick.evals.candidates.replies import Outcome, Reply
from tallystick.evals.run.batches.intents import Intent, Intents
from tallystick.evals.run.call_pool import CallPool, PlannedCall, Role, Screen
from tallystick.evals.run.context import RunContext
from tallystick.evals.run.limits.turns import turn
from tallystick.evals.storage.reply_store import ReplyStore
from tallystick.ledger import Event, Transaction

if TYPE_CHECKING:
    from tallystick.evals.run.batches.collector import Collector


class Asker:
    def __init__(
        self,
        caller: Caller,
        store: ReplyStore,
        context: RunContext,
        role: Role,
        *,
        usable: Callable[[Reply], bool] | None = None,
        not_before: int = 0,
        screen: Screen | None = None,
    ) -> None:
        """A stored reply that is not `usable`, or is older than the event `not_before`, is asked for again."""
        self.caller = caller
        self.store = store
        self.known = dict[str, Outcome]()
        self.reused = set[str]()
        self.stop_reason: str | None = None
        self._context = context
        self._role = role
        self._usable = usable
        self._screen = screen
        self._stored: dict[str, Event] = {}
        self._seen = not_before
        self._intents = Intents(context.ledger, store.subject)
        self._catch_up()

    def due(self, calls: list[PlannedCall]) -> list[PlannedCall]:
        """Those of the calls that would have to be made."""
        unknown = [call for call in calls if call.key not in self.known]
        return [
            call for call in unknown if call.key not in self._stored or (self._usable and not self._reusable(call.key))
        ]

    async def take(self, call: PlannedCall, reply: Reply) -> None:
        """For a reply that was got before the run began. It never replaces a stored one."""
        if self.due([call]):
            await self.store.save(call.key, reply)
            self.known[call.key] = reply
            self._context.progress.total -= 1

    async def send_ahead(self, calls: list[PlannedCall]) -> None:
        """Starts batches for them, so that those of several models wait side by side."""
        if self._is_batched:
            async with self._turn(is_needed=self._context.batching.may_send and bool(self.due(calls))):
                self._catch_up()
                outcomes = await self._collector.run(self.due(calls), self._seen, wait=False)
            self.known |= {key: each for key, each in outcomes.items() if isinstance(each, Reply)}

    async def ask(self, calls: list[PlannedCall]) -> dict[str, Outcome]:
        due = self.due(calls)
        self._context.progress.total += len(due) * (self._role == "judge")
        # No turn is held while batches are waited for: `Intents` keeps other runs from repeating what they hold.
        async with self._turn(is_needed=bool(due) and not self._is_batched):
            return await self._ask(calls, len(due))

    def _turn(self, *, is_needed: bool) -> AbstractAsyncContextManager[None]:
        """Waiting for another run saves nothing unless its replies can be reused, as a model's can."""
        if not is_needed or self.caller.reuse != "always":
            return nullcontext()
        context = self._context
        return turn(context.ledger, f"{self.store.subject}/{context.dataset[-32:]}", context.progress.on_wait)

    async def _ask(self, calls: list[PlannedCall], expected: int) -> dict[str, Outcome]:
        """`expected` is how many of the calls the progress bar counts as due."""
        progress = self._context.progress
        known = self.known
        self._catch_up()
        due = self.due(calls)
        progress.total -= expected - len(due)
        keys = {call.key for call in due}
        for call in calls:
            if call.key not in known and call.key not in keys and (reply := self._reusable(call.key)):
                known[call.key] = reply
                self.reused.add(call.key)
                progress.reused += 1
        if self.caller.priced and (due or self._is_batched):
            # What an open batch holds is paid for, also when this run makes direct calls.
            held = self._intents.held()
            if (batched := [call for call in due if self._is_batched or call.key in held]) or self._is_batched:
                batching = self._context.batching
                known |= await self._collector.run(batched, self._seen, wait=batching.is_on and batching.wait)
                due = [call for call in due if call.key not in known]
                self.stop_reason = self._collector.stop_reason
        if due:
            known |= await self._call_pool.run(due)
            self.stop_reason = self._call_pool.stop_reason
        return {call.key: known[call.key] for call in calls}

    async def abandon(self, subject: str, intent: Intent) -> None:
        """Cancels a batch that no call here waits for."""
        assert self.caller.priced is not None
        assert intent.batch is not None
        with suppress(CallFailed):  # It is named again by the next run.
            await self.caller.priced.batches().cancel(intent.batch.id)
            intent.suite = ""
            await Intents(self._context.ledger, subject).save(intent, "batch_abandoned")

    def oldest(self) -> float | None:
        """The age, in seconds, of the oldest reply that was used. None if none was."""
        used = (key for key, outcome in self.known.items() if isinstance(outcome, Reply))
        return max(map(self.store.age_of, used), default=None)

    def end(self, transaction: Transaction) -> None:
        self._intents.end_round(transaction)

    @property
    def _is_batched(self) -> bool:
        return self._context.batching.is_on and self.caller.priced is not None

    @cached_property
    def _call_pool(self) -> CallPool:
        context = self._context
        has_worked = bool(self._stored)
        return CallPool(
            self.caller,
            self.store.save,
            context.progress,
            context.concurrency,
            self._role,
            has_worked,
            context.budget,
            self._ceiling,
            self._screen,
        )

    @cached_property
    def _collector(self) -> Collector:
        from tallystick.evals.run.batches.collector import Collector

        assert self.caller.priced is not None
        service = self.caller.priced.batches()
        return Collector(
            service, self._intents, self.store, self._context, self._role, lambda call: self._ceiling(call) / 2
        )

    def _ceiling(self, call: PlannedCall) -> float:
        priced = self.caller.priced
        return (priced.forecast(call.prompt).most or 0) if priced and self._context.budget.is_capped else 0

    def _catch_up(self) -> None:
        """Another candidate of the suite, or another process, may have stored replies meanwhile."""
        if self.caller.priced:
            self._intents.refresh()
        self._seen = self.store.update(self._stored, self._seen, self._context.max_reply_age)

    def _reusable(self, key: str) -> Reply | None:
        """One that came in this round of batches stands, usable or not: the next round may ask again."""
        reply = self.store.read(self._stored[key]) if key in self._stored else None
        return reply if reply and (self._usable is None or key in self._intents.sent or self._usable(reply)) else None
