"""How a trial of an agent stands between the guard and production."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

from tallystick.guard.errors import NotPermitted

if TYPE_CHECKING:
    from threading import Thread

    from tallystick.guard.answers import Outcome
    from tallystick.guard.call import Origin
    from tallystick.guard.records import Record
    from tallystick.guard.registry import Registry
    from tallystick.guard.steps import Flow
    from tallystick.guard.tool import Tool


class Rehearsal(Protocol):
    real: Registry

    def registry_for(self, real: Registry) -> Registry: ...

    def call(self, registry: Registry, tool: Tool, given: Any, origin: Origin) -> Flow[Outcome]: ...

    def decide(self, registry: Registry, record: Record) -> Flow[bool]:
        """Whether its script has answered the request."""

    def may_own(self, thread: Thread) -> bool:
        """Whether its agent may have started the thread."""

    def spoil(self, reason: str) -> None: ...


rehearsing: ContextVar[Rehearsal | None] = ContextVar("tallystick_rehearsal", default=None)
running: set[Rehearsal] = set()
left_behind: WeakSet[Thread] = WeakSet()
"""Threads that outlive the trial in which they were started."""


def refuse_strays(registry: Registry, tool: Tool) -> None:
    """A thread inherits no context, so an agent's call from one would look like production's."""
    from threading import current_thread

    thread = current_thread()
    suspects = [each for each in list(running) if each.real is registry or each.may_own(thread)]
    if suspects or thread in left_behind:
        problem = (
            f"{tool.name} was called from a thread that is outside the trial. Nothing ran. "
            "Start the thread's work with contextvars.copy_context().run."
        )
        for each in suspects:
            each.spoil(problem)
        raise NotPermitted(problem)
