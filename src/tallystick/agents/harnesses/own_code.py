"""An agent that is the user's own function. The guard sees its calls, whatever loop or framework makes them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from msgspec.structs import replace

from tallystick.agents.harnesses.harness import Conversation, Harness, Scene
from tallystick.evals.candidates.code.function import FunctionCaller
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.candidates.trajectories import text_of
from tallystick.evals.datasets.cases import Case
from tallystick.guard.steps import adrive


class OwnCode(Harness[FunctionCaller]):
    def start(self, scene: Scene) -> AbstractAsyncContextManager[Conversation]:
        return nullcontext(TurnByTurn(self.caller.call, scene))


class TurnByTurn:
    """A conversation with something that is given all of it so far, and gives the next reply."""

    def __init__(self, call: Callable[[Prompt, Case], Awaitable[Reply]], scene: Scene) -> None:
        self._call = call
        self._scene = scene
        self._prompt = scene.prompt
        self._last = ""

    async def answer(self, said: str | None) -> Reply:
        meter = self._scene.meter
        if limit := meter.limit_reached:
            return Reply("", limit)
        if said is not None:
            more = [{"role": "assistant", "content": self._last}, {"role": "user", "content": said}]
            self._prompt = replace(self._prompt, turns=[*self._prompt.messages(), *more], attachments=())
        environment = self._scene.environment
        asked = self._prompt.turns[-1]
        if asked["role"] == "user":
            await adrive(environment.note_words("user", text_of(asked["content"])))
        reply = await self._call(self._prompt, self._scene.case)
        for text in reply.said:
            await adrive(environment.note_words("assistant", text))
        self._last = reply.text
        meter.turns += 1
        meter.paid.append(reply)
        return reply

    def steps(self) -> None:
        return None
