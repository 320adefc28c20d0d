"""Keeps a cap where a call's cost is known only afterwards: an agent's trial, a function or an app.

Such calls go one at a time until one has reported a cost. From then on each counts at twice the dearest so far while
it is in flight, and none starts unless the dearest would fit. That is an estimate. The requests that a trial makes to
a model have a ceiling, so each of those is also reserved by itself, through `REQUEST_CAP`, which makes the cap exact.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tallystick.errors import SetupError
from tallystick.evals.candidates.calls import CallFailed
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.run.limits.budget import SpendingCap

REQUEST_CAP: ContextVar[SpendingCap | None] = ContextVar("request_cap", default=None)
_MARGIN = 2
_ROUNDING = 1e-12
_BLIND_CALLS = 8
"""How many calls may crash or time out before any has reported a cost. Each may have been paid for."""


class ReportedCosts:
    def __init__(self, budget: SpendingCap, label: str) -> None:
        self._budget = budget
        self._label = label
        self._is_silent = False
        self._blind_calls = 0

    @property
    def _dearest(self) -> float | None:
        return self._budget.dearest.get(self._label)

    def require_report(self, reply: Reply) -> None:
        """Raises `SetupError` if the first answer does not say what it cost. A crash is no answer."""
        if self._is_silent and reply.crash is None:
            raise SetupError(
                f"What {self._label} spends cannot be capped: its reply has no cost. "
                "Return `Reply(text, cost=…)`, or run without --max-cost."
            )

    async def reserve(self) -> float | None:
        """What was set aside for one call. None when the cap has no room for it."""
        budget = self._budget
        while True:
            if self._is_silent or (self._dearest is None and self._blind_calls >= _BLIND_CALLS):
                return None
            dearest = self._dearest or 0
            if budget.is_idle:
                if budget.left <= _ROUNDING or budget.left + _ROUNDING < dearest:
                    budget.least = dearest
                    return None
                most = min(budget.left, _MARGIN * dearest or budget.left)
                break
            most = _MARGIN * dearest
            if 0 < most <= budget.left:
                break
            await budget.changed()
        await budget.reserve(most)
        return most

    def cost_of_answer(self, reply: Reply) -> float:
        self._is_silent |= self._dearest is None and reply.paid is None and reply.crash is None
        if reply.paid is None:
            self._blind_calls += 1
            return self._dearest or 0
        self._budget.dearest[self._label] = max(self._dearest or 0, reply.paid)
        return reply.paid

    def cost_of_failure(self, failure: CallFailed) -> float:
        """What it reports may be only its start, so that never sets the first estimate, or lowers its own."""
        reported = (failure.paid_for and failure.paid_for.paid) or 0
        if self._dearest is None:
            self._blind_calls += failure.error.kind == "timeout"
            return reported
        dearest = self._budget.dearest[self._label] = max(self._dearest, reported)
        is_whole = not failure.may_be_billed or (reported and failure.error.kind != "timeout")
        return reported if is_whole else dearest

    @contextmanager
    def capping_requests(self) -> Iterator[None]:
        """For the tasks that are started inside it. Nothing else spends meanwhile, since a run's steps take turns."""
        budget = self._budget
        requests = SpendingCap(budget.limit)
        requests.spent = budget.spent
        requests.reserved = budget.reserved
        token = REQUEST_CAP.set(requests)
        try:
            yield
        finally:
            REQUEST_CAP.reset(token)
            budget.spent = max(budget.spent, requests.spent)  # A trial that timed out has reported nothing.
            budget.least = max(budget.least, requests.least)
