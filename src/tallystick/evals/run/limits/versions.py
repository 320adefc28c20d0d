"""Holds a run to one version of an app.

A version is part of the candidate's identity, and only a reply says it. So one case is asked before the run is
recorded, and its reply is kept for the run. Every later reply must name the same version, or is not stored.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import Sequence

from tallystick.evals.candidates.calls import Caller, CallFailed, Next
from tallystick.evals.candidates.code.builds import RULE
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import HOLDOUT, OVERALL
from tallystick.evals.run.call_pool import CallPool, PlannedCall
from tallystick.evals.run.context import RunContext
from tallystick.evals.storage.results import RuleResult
from tallystick.locales.reasons import Reason

_MOST_CASES_ASKED = 3


class PinnedVersion:
    def __init__(self) -> None:
        self.name: str | None = None
        """None until a reply has said it. A run that begins so takes no reply at all."""
        self.first_replies: dict[int, Reply] = {}
        """By the case's index."""
        self._other: str | None = None

    def learn(self, caller: Caller, calls: dict[int, PlannedCall], context: RunContext) -> None:
        """Closes the caller afterwards. Raises `SetupError` for a wrong key or address."""
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # It leaves the thread's own loop alone.
            runner.run(self._ask(caller, calls, context))

    def screen(self, reply: Reply, case: Case) -> None:
        """Raises `CallFailed` for a reply of any other version, and so stops the run."""
        others = [each for each in _versions_of(reply) if each != self.name]
        if not others:
            return
        # An app could put a holdout's text there.
        self._other = self._other or ("?" if case.origin.role == HOLDOUT else others[0])
        problem = "the app's version changed" if self.name else "the app's version was not known at the start"
        failure = CallFailed("harness", problem, Next.STOP)
        failure.paid_for = reply
        raise failure

    def unmet(self) -> RuleResult | None:
        if self.name is None:
            reason = Reason.of("version_unknown")
        elif self._other is not None:
            reason = Reason.of("two_versions", old=self.name, new=self._other)
        else:
            return None
        return RuleResult.of(OVERALL, RULE, "INCONCLUSIVE", reason, 0)

    async def _ask(self, caller: Caller, calls: dict[int, PlannedCall], context: RunContext) -> None:
        async def keep_nothing(key: str, reply: Reply) -> None:
            pass  # Where it belongs is not known yet.

        pool = CallPool(caller, keep_nothing, context.progress, 1, "candidate", False, context.budget, lambda _: 0)
        try:
            for index in _first_and_some(list(calls)):
                context.progress.total += 1
                [outcome] = (await pool.run([calls[index]])).values()
                if isinstance(outcome, Reply) and (versions := _versions_of(outcome)):
                    self.name = versions[0]
                    if len(versions) > 1:
                        self._other = versions[1]
                    else:
                        self.first_replies[index] = outcome
                    return
        finally:
            await caller.aclose()


def _first_and_some(indexes: Sequence[int]) -> list[int]:
    """At random, so that a few cases which always fail cannot keep every run from starting."""
    rest = indexes[1:]
    return [indexes[0], *random.sample(rest, min(len(rest), _MOST_CASES_ASKED - 1))]


def _versions_of(reply: Reply) -> list[str]:
    return reply.version.split("\n") if reply.version else []
