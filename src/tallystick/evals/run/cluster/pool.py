"""A run's Ray actors. Ray itself never restarts one or repeats a call: it cannot know what the call has done."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tallystick.errors import SetupError
from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.code.watch import Watch
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.run.cluster.worker import Failed, Order, Worker

START_SECONDS = 180.0
_SAME_SETUP = "Every node needs this folder at the same path, the same packages, and the same provider's variables."


class WorkerLost(Exception):
    def __init__(self, node: str) -> None:
        self.node = node


@dataclass(eq=False)
class _Actor:
    handle: Any
    greeting: Any
    node: str
    is_ready: bool = False
    load: int = 0


class Pool:
    def __init__(self, orders: list[Order], watches: list[Watch | None], concurrency: int) -> None:
        """What the code of an order is seen to do on a worker is added to its watch here."""
        self._watches = watches
        self._concurrency = concurrency
        self._actors = list[_Actor]()
        self.has_lost_a_worker = False
        try:
            self._orders = ray.put(orders)
        except TypeError:
            raise SetupError("A function in the suite cannot be sent to Ray. Name it as file.py:function.") from None

    def start(self) -> None:
        """One actor for each free CPU. Raises `SetupError`, before any call, unless each has the driver's candidate."""
        size = max(1, min(self._concurrency, int(ray.available_resources().get("CPU", 0))))
        self._actors = [self._actor("", cpus=1) for _ in range(size)]
        try:
            greetings = ray.get([each.greeting for each in self._actors], timeout=START_SECONDS)
        except GetTimeoutError:
            raise SetupError(
                f"Ray started no worker in {START_SECONDS:g} s. Check `ray status` for free CPUs."
            ) from None
        except RayError as error:
            raise SetupError(f"A Ray worker could not start ({str(error)[-400:].strip()}). {_SAME_SETUP}") from None
        for actor, (node, problem) in zip(self._actors, greetings, strict=True):
            if problem:
                raise SetupError(f"A Ray worker cannot run this suite: {problem}. {_SAME_SETUP}")
            actor.node = node
            actor.is_ready = True

    def close(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop().handle)

    async def call(self, caller: int, prompt: Prompt, case: Case, *, node: str = "", alone: bool = False) -> Reply:
        """One try, on that node if one is named. Raises `WorkerLost` when it may or may not have run."""
        with self._chosen(node, alone) as actor:
            try:
                await self._ready(actor, node)
                pending = actor.handle.call.remote(caller, prompt, case)
                try:
                    answer, observed = await pending
                except asyncio.CancelledError:
                    ray.cancel(pending)
                    raise
            except RayActorError:
                self.has_lost_a_worker = True
                if actor in self._actors:
                    self._actors[self._actors.index(actor)] = self._actor(actor.node, cpus=1)
                    ray.kill(actor.handle)  # It may only be out of reach, and still running.
                raise WorkerLost(node or actor.node) from None
            except RayError as error:
                raise CallFailed("harness", f"Ray failed: {str(error)[-400:].strip()}", Next.GIVE_UP) from None
        if watch := self._watches[caller]:
            watch.add(observed)
        if isinstance(answer, Reply):
            return answer
        raise answer.exception() if isinstance(answer, Failed) else answer

    @contextmanager
    def _chosen(self, node: str, alone: bool) -> Iterator[_Actor]:
        fitting = [] if alone else [each for each in self._actors if node in ("", each.node)]
        actor = min(fitting, key=lambda each: each.load) if fitting else self._actor(node, cpus=0)
        actor.load += 1
        try:
            yield actor
        finally:
            actor.load -= 1
            if not fitting:
                ray.kill(actor.handle)

    async def _ready(self, actor: _Actor, node: str) -> None:
        if not actor.is_ready:
            actor.node, problem = await asyncio.shield(actor.greeting)
            if problem:
                raise CallFailed("harness", f"a new Ray worker cannot run this suite: {problem}", Next.GIVE_UP)
            actor.is_ready = True
        if node not in ("", actor.node):
            raise CallFailed("harness", "its Ray node is gone, perhaps with the record of what it did", Next.GIVE_UP)

    def _actor(self, node: str, *, cpus: int) -> _Actor:
        kind: Any = ray.remote(Worker)
        handle = kind.options(
            num_cpus=cpus,
            max_restarts=0,
            max_task_retries=0,
            max_concurrency=self._concurrency * 4,  # A call that timed out may not have ended.
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True) if node else "SPREAD",
        ).remote(str(Path.cwd()), self._orders)
        return _Actor(handle, handle.greet.remote(), node)
