"""An app behind a URL, in conversation with a simulated user."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from tallystick.agents.harnesses.harness import Conversation, Harness, Scene, with_retries
from tallystick.agents.harnesses.own_code import TurnByTurn
from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import Next
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.providers.http.app import AppCaller, AppConversation


class DeployedApp(Harness[AppCaller]):
    def __init__(self, app: AppCaller, place: Place) -> None:
        if app.request.names.isdisjoint({"prompt", "messages"}):
            raise place["http"].error(
                "the user's later messages would not be sent. Give the candidate a `prompt`, and put "
                '"{{ messages }}" in the body, or "{{ prompt }}" if the app keeps the conversation.'
            )
        super().__init__(app)

    def start(self, scene: Scene) -> AbstractAsyncContextManager[Conversation]:
        conversation = AppConversation(self.caller)
        # An app that keeps the conversation may have taken a turn that failed, and would then hear it twice.
        again = (Next.RETRY, Next.SLOW_DOWN) if self.caller.sends_history else (Next.SLOW_DOWN,)

        async def turn(prompt: Prompt, case: Case) -> Reply:
            request = partial(conversation.turn, prompt, case)
            return await with_retries(request, self.caller.retries, scene.meter.paid, again)

        return nullcontext(TurnByTurn(turn, scene))
