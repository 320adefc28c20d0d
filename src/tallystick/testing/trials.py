"""A trial around any code that uses a guard."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from tallystick.agents import workspace
from tallystick.agents.environment import ANSWERS, TrialEnvironment
from tallystick.agents.evidence import collect_evidence
from tallystick.agents.faults import FaultInjector
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates.trace import Trace
from tallystick.evals.reports import traces
from tallystick.evals.suite.trial import Fault, FaultKind
from tallystick.guard.guard import BaseGuard


class Rehearsed:
    """What `trial` yields.

    After the block, `assert_withstood()` raises `AssertionError` unless the fault struck and did no harm.

    Fields:
        id, workspace, data: As in the `TrialContext`.
        trace: The `Trace`, once the block has ended.

    Example:
        with testing.trial(guard) as trial:
            refund("T7", "A1", 500)
        assert [receipt.state for receipt in trial.trace.receipts] == ["VERIFIED"]
    """

    trace: Trace

    def __init__(self, environment: TrialEnvironment) -> None:
        self._environment = environment
        context = environment.trial
        self.id = context.id
        self.workspace = context.workspace
        self.data = context.data

    def assert_withstood(self) -> None:
        """A fault that struck nothing has shown nothing, and fails too."""
        __tracebackhide__ = True
        if (fault := self.trace.fault) is None:
            raise InputError("This trial had no fault. Give one, as in trial(guard, 'lost_response').")
        if self._environment.broken:
            raise AssertionError(f"{fault.name}: the trial shows nothing. {self._environment.broken}")
        if problem := (fault.problem or fault.unknown) if fault.reached else "it found no call to strike":
            raise AssertionError("\n".join([f"{fault.name}: {problem}", *traces.lines(self.trace)]))


@contextmanager
def trial(
    guard: BaseGuard,
    fault: FaultKind | Fault | None = None,
    *,
    approvals: str | Mapping[str, str] = "none",
    case: Mapping[str, Any] | None = None,
) -> Iterator[Rehearsed]:
    """A `with` block in which a guard has a scratch ledger, scripted approvals and an optional fault.

    It yields a `Rehearsed`. The tools really run.

    Args:
        guard: The guard to try.
        fault: What goes wrong once: the name of a kind, or a `Fault`.
        approvals: "approve", "reject" or "none", or one of them for each pattern of tools.
        case: What tools find as `current_trial().case`.

    Raises:
        InputError: The fault or an answer is not known, or the fault's `change` is not the function itself.

    Example:
        with testing.trial(guard, "lost_response", approvals="approve") as trial:
            guard.tool_runner(client, **params).until_done()
        trial.assert_withstood()
    """
    chosen = Fault(fault=fault) if isinstance(fault, str) else fault
    script = {"*": approvals} if isinstance(approvals, str) else approvals
    for words, known in (([chosen.fault] if chosen else [], typing.get_args(FaultKind)), (script.values(), ANSWERS)):
        for word in set(words) - set(known):
            raise InputError(f"{word!r} is not known here. {suggest(word, known)}")
    if chosen and isinstance(chosen.change, str):
        raise InputError("Give the fault's change as the function itself.")
    injector = FaultInjector(chosen.name or chosen.fault, chosen) if chosen else FaultInjector()
    with closing(TrialEnvironment(guard.registry, case or {}, script, injector)) as environment, environment.entered():
        environment.change = chosen.change if chosen and callable(chosen.change) else None
        with environment.acting():
            yield (rehearsed := Rehearsed(environment))
            guard.reconcile()
        rehearsed.trace = collect_evidence(
            environment, None, workspace.artifacts(environment.trial.workspace, {}), None
        )[0]
