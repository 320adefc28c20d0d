"""Sends what is in the outbox. Any number of deliverers may run, in any processes that share the ledger."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tallystick.config.channels import Channel
from tallystick.errors import TallystickError
from tallystick.guard.actions.courier import DELIVERERS, SUMMONED, Deliverer
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.outbox import OUTBOX, Message
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry
from tallystick.notifications import attempts
from tallystick.notifications.backlog import undelivered
from tallystick.notifications.bodies import body_of
from tallystick.notifications.endpoint import DeliveryFailure, post

if TYPE_CHECKING:
    import aiohttp

POLL_SECONDS = 0.5
POLLS_PER_SWEEP = 10
"""A sweep takes the write lock, to let deadlines and dead owners take effect. A poll only reads."""
_MOST_FAILURES_IN_A_ROW = 60
_FAILURES_TO_STEP_DOWN = 5

_log = logging.getLogger("tallystick")


async def deliver_forever(registry: Registry, *, poll: float = POLL_SECONDS) -> None:
    """Delivers notifications until it is cancelled. Run it as a task in your own server.

    It notices passed deadlines and dead processes though nobody makes a call, and follows changes to tallystick.yaml.
    It outlasts a broken file or ledger, which it logs to `tallystick`.

    Args:
        registry: A guard's `registry`.
        poll: The seconds between looks at the outbox.

    Example:
        import asyncio

        from tallystick.notifications import deliver_forever

        task = asyncio.create_task(deliver_forever(guard.registry))
    """
    async with aclosing(_Sender(registry)) as sender:
        failures = 0
        while True:
            try:
                await sender.send_round(poll)
                failures = 0
            except Exception as error:  # noqa: BLE001 - nobody awaits this task, so its end would go unseen
                sender.complain(f"Notifications are not being sent: {error}")
                if (failures := failures + 1) == _FAILURES_TO_STEP_DOWN:
                    sender.step_down()
            await asyncio.sleep(poll)


async def deliver_until_done(registry: Registry) -> None:
    """Returns once nothing is left that it could send, and no waiting action is yet to escalate."""
    async with aclosing(_Sender(registry)) as sender:
        failures = 0
        while True:
            try:
                await sender.send_round(POLL_SECONDS)
                if sender.has_swept and await sender.sign_off_if_done():
                    return
                failures = 0
            except TallystickError:
                # A file may be half saved, or the ledger busy. A project that is gone for good ends it.
                if (failures := failures + 1) > _MOST_FAILURES_IN_A_ROW:
                    raise
            await asyncio.sleep(POLL_SECONDS)


async def deliver_once(registry: Registry) -> int:
    """Tries every message once, due or not. Returns how many were delivered."""
    async with aclosing(_Sender(registry)) as sender:
        return await sender.send_round(0, everything=True)


class _Sender:
    """One deliverer."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._lock: int | None = None
        """Shows others that it is delivering."""
        self._channels: dict[str, Channel] = {}
        """Those that it can send to."""
        self._sending: dict[str, asyncio.Task[int]] = {}
        """By channel. A task can outlast its round, so that a slow receiver holds up no other, and no sweep."""
        self._announced: list[str] | None = None
        self._next_sweep = 0.0
        self._quiet_until: dict[str, float] = {}
        self.has_swept = False
        """Whether the latest round was a sweep."""

    def complain(self, problem: str) -> None:
        """Logs each problem at most once in ten minutes."""
        if time.monotonic() >= self._quiet_until.get(problem, 0):
            self._quiet_until = {text: until for text, until in self._quiet_until.items() if until > time.monotonic()}
            self._quiet_until[problem] = time.monotonic() + 600
            _log.warning("%s", problem)

    async def send_round(self, poll: float, *, everything: bool = False) -> int:
        """Sends what is due, or `everything`, and returns how many messages were delivered.

        Unless it is `everything`, a channel that takes over `poll` seconds goes on, and counts in a later round.
        """
        registry = self._registry
        self.has_swept = time.monotonic() >= self._next_sweep
        if self.has_swept and self._announced and not await asyncio.to_thread(self._is_listed):
            self._announced = None
        await self._announce()
        if self.has_swept and registry.policy().project.config.notifications:
            await asyncio.to_thread(registry.actions.refresh, None)
        if self.has_swept:
            self._next_sweep = time.monotonic() + poll * POLLS_PER_SWEEP
        queues: dict[str, list[Message]] = {}
        for message in await asyncio.to_thread(undelivered, registry):
            if message.channel in self._channels and (everything or message.due <= registry.clock()):
                queues.setdefault(message.channel, []).append(message)
            elif self.has_swept and message.channel not in self._channels:
                await self._commit(partial(attempts.claim, seen=message, lock=None))
        for name, messages in queues.items():
            if name not in self._sending:
                self._sending[name] = asyncio.create_task(self._send_all(messages, everything))
        if not self._sending:
            return 0
        await asyncio.wait(self._sending.values(), timeout=None if everything else poll)
        # One channel's error does not cut off another's request, and is then raised as itself, not in a group.
        return sum(self._sending.pop(name).result() for name, task in list(self._sending.items()) if task.done())

    def step_down(self) -> None:
        """Stops counting as a deliverer until it can sign on again, so that a courier may start. It writes nothing."""
        if self._lock is not None:
            with suppress(TallystickError):
                self._registry.locks.release(self._lock)
        self._lock = None
        self._announced = None

    async def aclose(self) -> None:
        for task in self._sending.values():
            task.cancel()
        self.step_down()
        await asyncio.gather(*self._sending.values(), return_exceptions=True)

    async def sign_off_if_done(self) -> bool:
        def work(txn: ActionTransaction) -> bool:
            transaction = txn.raw
            if any(map(self._will_escalate, txn.open_actions())) or any(
                each.channel in self._channels for each in transaction.states(OUTBOX, Message).values()
            ):
                return False
            transaction.append("notifications", "deliverer_left", states={f"{DELIVERERS}{self._lock}": None})
            return True

        return bool(await self._commit(work))

    def _will_escalate(self, record: Record) -> bool:
        request = record.request
        if request is None or record.state is not State.PENDING or request.deadline >= request.expires:
            return False
        return any(each.wants("escalated", record.tenant) for each in self._channels.values())

    def _is_listed(self) -> bool:
        """While a lost connection leaves its lock free, another host may strike it off as dead."""
        return self._lock in [each.lock for each in self._registry.ledger.states(DELIVERERS, Deliverer)]

    async def _announce(self) -> None:
        """Records which channels this process serves, so that no courier is started for them."""
        self._channels, channels = {}, self._registry.policy().project.config.notifications
        for name, channel in channels.items():
            if obstacle := channel.obstacle():
                self.complain(f"Notifications to {name} cannot be sent: {obstacle}")
            else:
                self._channels[name] = channel
        if self._lock is None:
            self._lock = self._registry.locks.take()
        own = Deliverer(self._lock, list(self._channels), os.getpid())

        def work(txn: ActionTransaction) -> None:
            others = txn.raw.states(DELIVERERS, Deliverer)
            states: dict[str, Any] = {key: None for key, each in others.items() if not txn.locks.is_held(each.lock)}
            states |= {SUMMONED: None, f"{DELIVERERS}{own.lock}": own}
            txn.raw.append("notifications", "deliverer_started", states=states)

        if own.channels != (self._announced or []):
            await self._commit(work)
            self._announced = own.channels

    async def _send_all(self, messages: list[Message], everything: bool) -> int:
        """One channel's, in order. After a failure the rest wait for the next round."""
        import aiohttp

        sent = 0
        name = messages[0].channel
        # Not `trust_env`, which would also hand the receiver a password from ~/.netrc.
        async with aiohttp.ClientSession() as session:
            for message in messages:
                if (channel := self._channels.get(name)) is None:
                    break  # tallystick.yaml has changed meanwhile.
                with _new_lock(self._registry) as lock:
                    claimed = await self._commit(partial(attempts.claim, seen=message, lock=lock))
                    if claimed is None:
                        continue
                    failure = await self._send(session, channel, message, claimed.record)
                    await self._commit(partial(attempts.finish, claimed=message, failure=failure))
                sent += failure is None
                if failure:
                    self.complain(f"A notification to {name} failed ({failure.error}), and will be tried again.")
                    if not everything:
                        break
        return sent

    async def _send(
        self, session: aiohttp.ClientSession, channel: Channel, message: Message, record: Record | None
    ) -> DeliveryFailure | None:
        try:
            body = await asyncio.to_thread(body_of, self._registry, channel, message, record)
        except TallystickError as error:
            return DeliveryFailure(f"its action cannot be read: {error.code}")
        return await post(session, channel, message.id, body)

    async def _commit(self, work: Callable[[ActionTransaction], Any]) -> Any:
        return await self._registry.commit(work, summons=False).arun()


@contextmanager
def _new_lock(registry: Registry) -> Iterator[int]:
    lock = registry.locks.take()
    try:
        yield lock
    finally:
        with suppress(TallystickError):
            registry.locks.release(lock)
