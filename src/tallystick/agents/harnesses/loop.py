"""An agent as a tool loop over any built-in provider, in the Messages API's form."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext

from tallystick.agents.harnesses.harness import Conversation, Harness, Scene, ask
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.candidates.trace import TraceStep
from tallystick.evals.candidates.trajectories import read_trajectory
from tallystick.providers.chat_model import ChatModel


class Loop(Harness[ChatModel]):
    def start(self, scene: Scene) -> AbstractAsyncContextManager[Conversation]:
        return nullcontext(_LoopTalk(self.caller, scene))


class _LoopTalk:
    def __init__(self, model: ChatModel, scene: Scene) -> None:
        self._model = model
        self._scene = scene
        self._messages = list(scene.prompt.messages())
        self._given = len(self._messages) - 1
        """Earlier turns in the prompt are not the agent's doing."""

    async def answer(self, said: str | None) -> Reply:
        messages, (_, tools, prompt, _, meter) = self._messages, self._scene
        if said is not None:
            messages.append({"role": "user", "content": said})
        while not (limit := meter.limit_reached):
            parts, reply = await ask(self._model, Prompt(prompt.system, messages), meter.paid)
            meter.turns += 1
            blocks = [block for part in parts for block in part.content]
            messages.append({"role": "assistant", "content": blocks or [{"type": "text", "text": "…"}]})
            calls = [block for block in blocks if block.get("type") == "tool_use"]
            # The calls of a reply that was cut off may be incomplete, and are not run.
            if reply.stop_reason != "tool_use" or not calls:
                return reply
            # In order, as the SDK's tool runner does. Side by side they would race, and the agent be scored on that.
            results = [await tools.use(*tools.named(call["name"]), call.get("input"), call["id"]) for call in calls]
            messages.append({"role": "user", "content": results})
        return Reply("", limit)

    def steps(self) -> list[TraceStep]:
        steps = read_trajectory(self._messages[self._given :])
        tools = self._scene.tools
        for call in (call for step in steps for call in step.calls):
            call.server, call.name = tools.named(call.name)
            call.input = tools.own_input(call.server, call.name, call.input)
        return steps
