"""Makes a run's calls. A worker stores each reply before its next call, so a kill loses only calls in flight."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from tallystick.errors import SetupError
from tallystick.evals.candidates.calls import Caller, CallFailed, Next
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import InfraError, Outcome, Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import HOLDOUT
from tallystick.evals.run.limits.budget import SpendingCap
from tallystick.evals.run.limits.pacing import Pacer
from tallystick.evals.run.limits.reported import ReportedCosts
from tallystick.evals.run.limits.turns import WAITING
from tallystick.evals.run.spans import traced_call
from tallystick.evals.storage.results import BatchResult
from tallystick.locales.reasons import note

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_RETRY_AFTER = 300.0
INTERRUPT_GRACE = 3.0
OUTAGE_TRIALS = 32
"""With this many failures in a row beyond those in flight together, the rest are left for a later run."""
LONG_OUTAGE_TRIALS = 8
LONG_OUTAGE_SECONDS = 60.0


Role = Literal["candidate", "judge"]
Screen = Callable[[Reply, Case], None]
"""Raises `CallFailed` for a reply that must not be stored or graded."""


class PlannedCall(NamedTuple):
    key: str
    case: Case
    prompt: Prompt


@dataclass
class Progress:
    """Running totals for a run. `spent` holds this run's own replies, not reused ones."""

    total: int = 0
    done: int = 0
    errors: int = 0
    made: int = 0
    retried: int = 0
    reused: int = 0
    spent: dict[Role, list[Reply]] = field(default_factory=lambda: {"candidate": [], "judge": []})
    tokens: int = 0
    cost: float = 0.0
    batches: dict[str, BatchResult] = field(default_factory=dict)
    missing_model: str = ""
    """What the API said, if it has not got the candidate's model."""
    on_wait: Callable[[], None] = lambda: logging.getLogger("tallystick").warning(WAITING)
    """Called when the run starts to wait for another that is making the same calls."""

    def spend(self, role: Role, reply: Reply) -> None:
        self.spent[role].append(reply)
        self.tokens += reply.input_tokens + reply.output_tokens
        self.cost += reply.paid or 0


def pause_after(failure: CallFailed, tries: int) -> float:
    if failure.retry_after is not None:
        return failure.retry_after
    return min(LONGEST_BACKOFF, FIRST_WAIT * 2.0 ** (tries - 1)) * random.uniform(0.5, 1)


class CallPool:
    def __init__(
        self,
        caller: Caller,
        save: Callable[[str, Reply], Awaitable[None]],
        progress: Progress,
        concurrency: int,
        role: Role,
        has_worked: bool,
        budget: SpendingCap,
        ceiling: Callable[[PlannedCall], float],
        screen: Screen | None = None,
    ) -> None:
        self._screen = screen
        self._reported = None
        if budget.is_capped and not caller.priced:
            self._reported = ReportedCosts(budget, caller.label)
        self._budget = budget
        self._ceiling = ceiling
        self._role = role
        self._has_worked = has_worked
        self.stop_reason: str | None = None
        self._caller = caller
        self._save = save
        self._progress = progress
        self._concurrency = concurrency
        self._pacer = Pacer(concurrency, start_slowly=caller.start_slowly)
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._bad_setup: str | None = None
        self._any_success = False
        self._failures_in_a_row = 0
        self._last_success = time.monotonic()

    async def run(self, calls: list[PlannedCall]) -> dict[str, Outcome]:
        """Every call's outcome, by key. Raises `SetupError` for a wrong key or model name."""
        with self._reported.capping_requests() if self._reported else nullcontext():
            return await self._run(calls)

    async def _run(self, calls: list[PlannedCall]) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        if len(calls) > LONG_OUTAGE_TRIALS:
            # In file order, a block of cases that always fail would look like an outage, and starve those behind it.
            calls = random.sample(calls, len(calls))
        pending = iter(calls)

        async def work() -> None:
            for call in pending:
                if (outcome := await self._trial(call)) is None:
                    return
                if isinstance(outcome, Reply):
                    await self._save(call.key, outcome)
                outcomes[call.key] = outcome
                self._count(outcome)
                if self._reported and isinstance(outcome, Reply):
                    self._reported.require_report(outcome)

        workers = [asyncio.create_task(work()) for _ in range(min(self._concurrency, len(calls)))]
        try:
            finished, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
            for worker in finished:
                worker.result()
        except asyncio.CancelledError:
            # The calls in flight are paid for. Give them a moment to land.
            self._stop(note("cause_interrupted"))
            await asyncio.wait(workers, timeout=INTERRUPT_GRACE)
            raise
        finally:
            self._pacer.release_all()
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        if self._bad_setup and not self._any_success:
            raise SetupError(self._bad_setup)
        skipped = InfraError("api", f"not tried: the run stopped because {self.stop_reason}")
        return {call.key: outcomes.get(call.key, skipped) for call in calls}

    async def _trial(self, call: PlannedCall) -> Outcome | None:
        """None when the run stopped before this trial was tried."""
        error: InfraError | None = None
        tries = 0
        while not self._stopped.done():
            level = await self._pacer.enter(first_in_line=tries > 0)
            if self._stopped.done():
                break
            if (most := await self._reserve(call)) is None:
                self._pacer.leave()
                return error or self._budget.refusal
            if most and self._stopped.done():  # It stopped while this call waited for room.
                self._pacer.leave()
                self._budget.land(most, 0)
                break
            cost = most
            self._progress.made += 1
            self._progress.retried += tries > 0
            tries += 1
            try:
                reply = await self._timed(call)
            except CallFailed as failure:
                if call.case.origin.seal:
                    failure.withhold()
                cost = most * failure.may_be_billed
                if self._reported:
                    cost = self._reported.cost_of_failure(failure)
                error = failure.error
                wait = self._after_failure(failure, call.case, level, tries)
            else:
                cost = most if reply.paid is None else reply.paid
                if self._reported:
                    cost = self._reported.cost_of_answer(reply)
                self._any_success = True
                self._failures_in_a_row = 0
                self._last_success = time.monotonic()
                self._pacer.speed_up(level)
                return reply
            finally:
                self._pacer.leave()
                if most:
                    self._budget.land(most, cost)
            if wait is None:
                break
            if wait:
                await asyncio.wait([self._stopped], timeout=wait)
        return error

    async def _reserve(self, call: PlannedCall) -> float | None:
        """What was set aside for the call. None when the cap has no room for it."""
        if self._reported:
            return await self._reported.reserve()
        most = self._ceiling(call)
        return most if not most or await self._budget.reserve(most) else None

    async def _timed(self, call: PlannedCall) -> Reply:
        limit = self._caller.timeout
        started = time.perf_counter()
        try:
            async with asyncio.timeout(limit) as deadline:
                reply = await traced_call(self._caller, call.prompt, call.case, self._role)
            if deadline.expired():
                raise TimeoutError  # The function swallowed its cancellation.
        except TimeoutError as late:
            failure = CallFailed("timeout", f"no reply within {limit:g} s", Next.RETRY)
            failure.paid_for = getattr(late.__context__, "paid_for", None)  # A trial's earlier turns.
            raise failure from None
        if reply.latency is None:
            reply = msgspec.structs.replace(reply, latency=round(time.perf_counter() - started, 6))
        if self._screen:
            self._screen(reply, call.case)
        return reply

    def _after_failure(self, failure: CallFailed, case: Case, level: int, tries: int) -> float | None:
        """How long to wait before the next try, or None for no more."""
        then = failure.then
        retry_after = failure.retry_after
        if failure.paid_for:
            self._progress.spend(self._role, failure.paid_for)
        if failure.is_model_missing and self._role == "candidate":
            self._progress.missing_model = str(failure)
        if not self._any_success and (then is Next.FIX_SETUP or (then is Next.DOUBT_SETUP and not self._has_worked)):
            self._bad_setup = str(failure)
            self._stop(str(failure))
        elif then is Next.STOP and failure.error.kind == "harness":
            self._stop(str(failure))
        elif then is Next.STOP:
            self._stop(note("cause_no_more_calls", error=str(failure)))
        elif then in (Next.RETRY, Next.SLOW_DOWN) and (retry_after or 0) > LONGEST_RETRY_AFTER:
            self._stop(note("cause_long_wait", seconds=f"{retry_after:,.0f}"))
        elif then is Next.SLOW_DOWN:
            # A case that is refused every time must not hold up the others again and again.
            if tries == 1:
                self._pacer.slow_down(level, retry_after)
        else:
            self._pacer.speed_up(level)

        # A call that timed out may still be billed, so it is repeated only once. Being told to wait costs nothing.
        allowed = {Next.RETRY: self._caller.retries, Next.SLOW_DOWN: self._caller.retries}.get(then, 0)
        if failure.error.kind == "timeout":
            allowed = min(allowed, 1)
        elif then is Next.SLOW_DOWN and retry_after is not None:
            allowed *= 2
        if tries > allowed:
            if then is not Next.GIVE_UP:
                self._note_outage(failure, case)
            return None
        return pause_after(failure, tries)

    def _note_outage(self, failure: CallFailed, case: Case) -> None:
        self._failures_in_a_row += 1
        lasting = time.monotonic() - self._last_success > LONG_OUTAGE_SECONDS
        if self._failures_in_a_row >= (LONG_OUTAGE_TRIALS if lasting else self._concurrency + OUTAGE_TRIALS):
            # The reason goes into the report, and an error may quote its case.
            said = f"{failure.summary} on a holdout's case" if case.origin.role == HOLDOUT else str(failure)
            self._stop(note("cause_no_replies", trials=self._failures_in_a_row, error=said))

    def _stop(self, reason: str) -> None:
        if not self._stopped.done():
            self.stop_reason = reason
            self._stopped.set_result(None)
            self._pacer.release_all()

    def _count(self, outcome: Outcome) -> None:
        self._progress.done += 1
        if isinstance(outcome, Reply):
            self._progress.spend(self._role, outcome)
        else:
            self._progress.errors += 1
