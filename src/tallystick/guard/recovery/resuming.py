"""Runs approved actions whose caller has gone, for the tools that are declared `run_when_approved`.

Nothing here claims an action. Each is resumed as any caller would resume it, so admission still checks the approval
against the policy and the preview as they are now, and lets only one of any number of processes dispatch it.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tallystick.errors import LedgerError, TallystickError
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.outbox import AUTOMATIC_SECONDS
from tallystick.guard.actions.records import Record
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.policy.groups import AUTOMATIC
from tallystick.guard.policy.pausing import pause_on
from tallystick.guard.recovery import readbacks
from tallystick.guard.registry import Registry
from tallystick.guard.steps import Blocking, Flow, adrive

FIRST_WAIT = 5.0
LONGEST_WAIT = 300.0
"""Between two tries of an action that stays as it was, as while its preview fails."""
STOP_SECONDS = 30.0
"""How long a watcher that is stopped lets a running tool finish."""

_log = logging.getLogger("tallystick")


class Resumer:
    """`resume` gives the flow that makes an action's call again. With a `tenant`, no other's action is touched."""

    def __init__(self, registry: Registry, tenant: str | None, resume: Callable[[str], Flow[Outcome]]) -> None:
        self._registry = registry
        self._tenant = tenant
        self._resume = resume
        self._waits: dict[tuple[str, State], tuple[float, float]] = {}
        """For an action that was tried in that state: when it is next due, and how long that wait is."""
        self._is_stopping = False

    def run_approved(self) -> Flow[list[Record]]:
        """Tries each once, oldest first, and returns them as they then stand. One failure does not stop the rest."""
        tried = []
        for record in (yield from self._open_actions()):
            if self._is_left_to_run(record):
                yield from self._run(record)
                tried.append(self._registry.actions.find(record.id, None))
        return tried

    async def watch(self, poll: float, report: Callable[[Record], object]) -> None:
        """Until it is cancelled. `report` is given each action that has been tried or settled."""
        import asyncio

        last_problem = ""
        while True:
            working = asyncio.create_task(adrive(self._round(report)))
            try:
                await asyncio.shield(working)
                last_problem = ""
            except asyncio.CancelledError:
                # To cancel a tool in the middle of its write would leave the outcome unknown.
                self._is_stopping = True
                with suppress(Exception):
                    await asyncio.wait_for(working, STOP_SECONDS)
                raise
            except Exception as error:  # noqa: BLE001 - nobody awaits this task, so its end would go unseen
                if str(error) != last_problem:
                    _log.warning("Approved actions are not being run: %s", error)
                last_problem = str(error)
            await asyncio.sleep(poll)

    def _round(self, report: Callable[[Record], object]) -> Flow[None]:
        """Also reads back what a crash or a lost response left unknown, since no caller will come back for it."""
        registry = self._registry
        records = yield from self._open_actions()
        if any(record.state is State.APPROVED for record in records):
            records = yield Blocking(partial(self._without_paused, records))
        for record in self._due(records):
            if self._is_stopping:
                return
            if record.state is State.APPROVED:
                yield from self._run(record)
            else:
                yield from readbacks.settle(registry, [record], patience=0)
            current = registry.actions.find(record.id, None)
            if record.state is State.APPROVED or current.state is not record.state:
                report(current)

    def _open_actions(self) -> Flow[list[Record]]:
        registry = self._registry
        if not any(tool.run_when_approved for tool in registry.tools.offered().values()):
            return []
        registry.policy()  # While it is broken, that is one error, and not a failure of each action.
        found: list[Record] = yield Blocking(partial(registry.actions.refresh, self._tenant))
        return sorted(filter(self._outlives_its_caller, found), key=lambda record: record.id)

    def _without_paused(self, records: list[Record]) -> list[Record]:
        """Admission would hold them. Left out, they gather no wait, and run as soon as the pause is lifted."""
        pauses = self._registry.ledger.pauses()

        def is_paused(record: Record) -> bool:
            tool = self._registry.tools.of(record)
            return record.state is State.APPROVED and tool is not None and pause_on(tool, pauses) is not None

        return [record for record in records if not is_paused(record)]

    def _outlives_its_caller(self, record: Record) -> bool:
        if record.request is None or record.hosted:
            return False
        tool = self._registry.tools.of(record)
        return tool is not None and tool.run_when_approved and not tool.is_undo

    def _is_left_to_run(self, record: Record) -> bool:
        """An automatic approver answers inside the call, which then runs the tool with its own session and context."""
        if record.state is not State.APPROVED or record.request is None:
            return False
        votes = record.request.votes
        is_automatic = bool(votes) and all(vote.startswith(AUTOMATIC) for vote in votes)
        return not is_automatic or self._registry.clock() >= record.at + AUTOMATIC_SECONDS

    def _due(self, records: list[Record]) -> Iterator[Record]:
        """Those to work on now. Each is then put off for twice as long as before, in case it stays as it is."""
        present = {(record.id, record.state) for record in records}
        self._waits = {key: wait for key, wait in self._waits.items() if key in present}
        for record in records:
            is_in_doubt = record.state in (State.EXECUTION_UNVERIFIED, State.EXECUTED)
            due, waited = self._waits.get((record.id, record.state), (0, 0))
            if (is_in_doubt or self._is_left_to_run(record)) and time.monotonic() >= due:
                wait = min(max(FIRST_WAIT, waited * 2), LONGEST_WAIT)
                self._waits[record.id, record.state] = (time.monotonic() + wait, wait)
                yield record

    def _run(self, record: Record) -> Flow[None]:
        try:
            yield from self._resume(record.id)
        except LedgerError:
            raise
        except TallystickError as error:
            _log.warning("%s", error)
        except Exception as error:  # noqa: BLE001 - a repeatable tool's own, whose text may hold a secret
            _log.warning("%s (action %s) raised %s.", record.tool, record.id, type(error).__name__)
