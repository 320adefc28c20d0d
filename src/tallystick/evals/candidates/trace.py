"""What an agent did in one trial: five pieces of evidence, none inferred from another, joined by ids.

A piece that was not gathered is None. That is not the same as an empty one, and a check that needs it gives no score.
"""

from __future__ import annotations

from itertools import dropwhile
from typing import Any, Literal

import msgspec

from tallystick.evals.datasets.tables import as_text

LIMITS = ("max_turns", "max_cost")
"""The stop reasons of an agent that used up its allowance."""
_WHOLE = "[A whole conversation. All that the assistant said and did in it is the reply.]"


class ToolCall(msgspec.Struct, omit_defaults=True):
    """What the model asked for, and what it was told. Neither proves anything."""

    id: str
    name: str
    input: Any
    result: str | None = None
    is_error: bool = False
    server: str = ""


class TraceStep(msgspec.Struct, omit_defaults=True):
    role: Literal["user", "assistant"]
    text: str = ""
    calls: list[ToolCall] = []


class Receipt(msgspec.Struct, omit_defaults=True):
    """One action, as the guard recorded it."""

    action: str
    tool: str
    effect: Literal["read", "write"]
    state: str
    calls: list[str]
    """The ids of the calls that led to it. A retry that the guard answered from its record is among them."""
    ran: bool = False
    """It was dispatched, and is not known to have had no effect."""
    refused: bool = False
    """By the policy, an approver or the host."""
    reason: str = ""
    external: list[Any] = []
    """What the outside system gave as proof."""
    server: str = ""


class ChangedFile(msgspec.Struct, omit_defaults=True):
    """A file that the trial made, changed or removed. The text of a large or binary one is not kept."""

    digest: str
    size: int
    text: str | None = None
    removed: bool = False


class LastReadback(msgspec.Struct, omit_defaults=True):
    """The last readback of an action."""

    action: str
    found: Literal["match", "mismatch", "absent", "failed"]
    evidence: Any = None


class PersonsDecision(msgspec.Struct):
    action: str
    kind: Literal["approved", "rejected", "accepted"]
    by: str


class Struck(msgspec.Struct, omit_defaults=True):
    """The fault that a trial was run under."""

    name: str
    reached: bool = False
    """False when the agent made no call that it could strike."""
    problem: str = ""
    unknown: str = ""
    """Why it cannot be told whether the fault was withstood."""


class Trace(msgspec.Struct, omit_defaults=True):
    """The evidence of what an agent did in one trial. A piece that was not gathered is None, which is not empty.

    Fields:
        trial: The trial's id.
        trajectory: What was said and called, turn by turn.
        receipts: The guard's record of each action.
        artifacts: Each new, changed or removed file, by its path.
        readbacks: The last readback of each action.
        final_state: What the suite's `state` function found in the outside system. It belongs with the readbacks.
        acceptance: Who approved, rejected or accepted what.
        fault: The fault that the trial was run under.
        mask: What stands in place of sensitive values, where any was hidden.

    Example:
        def refunds_once(output: str, case: dict, trace: Trace) -> bool:
            return [call.name for call in trace.calls].count("refund") == 1
    """

    trial: str = ""
    trajectory: list[TraceStep] | None = None
    receipts: list[Receipt] | None = None
    artifacts: dict[str, ChangedFile] | None = None
    readbacks: list[LastReadback] | None = None
    final_state: Any = None
    acceptance: list[PersonsDecision] | None = None
    fault: Struck | None = None
    mask: str = ""

    def hides(self, text: str) -> bool:
        return bool(self.mask) and self.mask in text

    @property
    def calls(self) -> list[ToolCall]:
        return [call for step in self.trajectory or () for call in step.calls]

    @property
    def is_one_turn(self) -> bool:
        """Whether a reply's text and its calls are all there is to see."""
        steps = list(dropwhile(lambda step: step.role == "user", self.trajectory or ()))
        has_results = any(call.result is not None for call in self.calls)
        return len(steps) <= 1 and not has_results

    def transcript(self, answer: str) -> str:
        """The whole conversation, for a judge or a person, ending with `answer`. It has no ids, which vary by trial."""
        entries = []
        for step in self.trajectory or ():
            if step.text:
                entries.append(f"[{step.role}] {step.text}")
            for call in step.calls:
                entries.append(f"[tool call] {as_text({'name': call.name, 'input': call.input})}")
                if call.result is not None:
                    entries.append(f"[tool {'error' if call.is_error else 'result'}] {call.result}")
        if answer and answer != self.answer:
            entries.append(f"[assistant] {answer}")
        # Later lines are indented, so that no one's text can pose as another's turn.
        return "\n".join([_WHOLE, *("\n  ".join(entry.splitlines()) for entry in entries)])

    @property
    def answer(self) -> str:
        """The last thing that the agent said."""
        said = (step.text for step in reversed(self.trajectory or ()) if step.role == "assistant" and step.text)
        return next(said, "")

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """In the form of a reply's."""
        return [{"name": call.name, "input": call.input} for call in self.calls]
