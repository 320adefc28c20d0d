"""What the user says after the first message: scripted lines, or a model that plays the part."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, cast

from tallystick.agents.harnesses.harness import TrialUsage, ask
from tallystick.documents.cells import as_list
from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import CallFailed, ModelFactory, Next, set_limits
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.trajectories import text_of
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.trial import PlayedUser
from tallystick.evals.suite.values import given
from tallystick.providers.chat_model import ChatModel

END = "[END]"
_PART = (
    "You play the user of an assistant, in a test. Write only what that user would say next. When the user has what "
    f"they came for, or would give up, write {END} and nothing else.\n\nThe user:\n"
)
_CHOOSE = (
    f"This is the test, not the assistant. If the assistant must still act on your message, repeat it without {END}. "
    f"Otherwise write {END} and nothing else."
)

Speaker = Callable[[str], Awaitable[str | None]]
"""Given the agent's answer, gives the user's next message, or None for no more."""


class SimulatedUser:
    def __init__(
        self, written: str | list[str] | PlayedUser | None, templates: Templates, place: Place, models: ModelFactory
    ) -> None:
        self.model: ChatModel | None = None
        sources: list[Any] = written if isinstance(written, list) else [written] if written else []
        if isinstance(written, PlayedUser):
            if written.model is None:
                raise place.error("say which `model` plays the user.")
            player = ModelCandidate(**{key: value for key, value in given(written).items() if key != "instructions"})
            self.model = cast(ChatModel, set_limits(models(player, templates, place), player, place))
            sources = [written.instructions]
        self._templates = [templates.make(each, place) for each in sources]
        self.identity = [[each.source for each in self._templates], self.model and self.model.identity]

    def lines(self, case: Case) -> list[str]:
        """A value that is a list gives several messages, and a blank one gives none."""
        values = [template.value(case) for template in self._templates]
        texts = (as_text(each) for value in values for each in as_list(value))
        return [text for text in texts if text.strip()]

    def speaker(self, case: Case, opening: Prompt, meter: TrialUsage) -> Speaker:
        lines = self.lines(case)
        model = self.model
        remaining = iter(lines)
        turns = [
            {"role": "user", "content": "Begin."},
            {"role": "assistant", "content": text_of(opening.turns[-1]["content"]) or "…"},
        ]

        async def say(model: ChatModel, *asides: dict[str, str]) -> str:
            _, reply = await ask(model, Prompt(_PART + "\n".join(lines), [*turns, *asides]), meter.paid_for_user)
            if reply.stop_reason != "end_turn" or not reply.text.strip():
                raise _no_turn(f"gave no turn ({reply.stop_reason})")
            return reply.text

        async def speak(answer: str) -> str | None:
            if model is None:
                return next(remaining, None)
            turns.append({"role": "user", "content": answer or "…"})
            text = await say(model)
            if _speaks_and_ends(text):
                text = await say(model, {"role": "assistant", "content": text}, {"role": "user", "content": _CHOOSE})
            if _speaks_and_ends(text):
                raise _no_turn(f"went on writing a message together with {END}")
            turns.append({"role": "assistant", "content": text})
            return None if END in text else text

        return speak


def _speaks_and_ends(text: str) -> bool:
    """The words may be a goodbye, whose answer would be graded, or a confirmation that the agent is waiting for."""
    return END in text and any(map(str.isalnum, text.replace(END, "")))


def _no_turn(why: str) -> CallFailed:
    return CallFailed("harness", f"the model that plays the user {why}", Next.GIVE_UP)
