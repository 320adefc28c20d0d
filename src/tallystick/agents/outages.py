"""Tells an outage of the test system from an answer of it, in all of the user's code that one guarded call runs.

The guard turns an error in a tool, its preview, its readback or an approver into a refusal for the model. The agent
would then be scored on a call that the system never saw.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tallystick.agents.faults import InjectedError
from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.code.function import outside_failure
from tallystick.guard.steps import Flow, Invoke

T = TypeVar("T")


def noting_outages(flow: Flow[T], note: Callable[[CallFailed], None]) -> Flow[T]:
    """The same flow. Only a function's last try counts, since a readback looks again after an error."""
    last_tries: dict[int, CallFailed | None] = {}
    resume: Callable[[Any], Any] = flow.send
    value: Any = None
    try:
        while True:
            step = resume(value)
            try:
                value = yield step
                resume = flow.send
                outage = None
            except GeneratorExit:
                flow.close()
                raise
            except BaseException as error:  # noqa: BLE001 - the flow decides what it means
                value = error
                resume = flow.throw
                outage = _outage(error)
            if isinstance(step, Invoke):
                last_tries[id(step.function)] = outage
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        for outage in filter(None, last_tries.values()):
            note(outage)


def _outage(error: BaseException) -> CallFailed | None:
    """The error's text may hold a sensitive value. Most refusals are the system's answer to the agent."""
    if isinstance(error, InjectedError) or not isinstance(error, Exception):
        return None
    failure = outside_failure(error)
    if failure is None or (failure.status or 500) not in (401, 408, 429, *range(500, 600)):
        return None
    what = f"HTTP {failure.status}" if failure.status else type(error).__name__
    return CallFailed(failure.error.kind, f"a tool could not reach its system ({what})", Next.GIVE_UP)
