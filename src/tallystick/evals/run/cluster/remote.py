"""A candidate whose calls run on Ray, behind the same interface. It decides what follows when a worker dies."""

from __future__ import annotations

from tallystick.evals.candidates.calls import Caller, CallFailed, Next, Priced
from tallystick.evals.candidates.code.watch import watch_of
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.run.cluster.pool import Pool, WorkerLost

_DIED = "its Ray worker died"
_HELD_BY_THE_GUARD = ("ApprovalPending:", "Duplicate:", "OutcomeUnknown:", "Conflict:")


class RemoteCaller:
    def __init__(self, local: Caller, pool: Pool, number: int, *, may_repeat: bool) -> None:
        self.label = local.label
        self.identity = local.identity
        self.reuse = local.reuse
        self.timeout = local.timeout
        self.retries = local.retries
        self.start_slowly = local.start_slowly
        self.watch = watch_of(local)
        self._local = local
        self._pool = pool
        self._number = number
        self._may_repeat = may_repeat

    @property
    def priced(self) -> Priced | None:
        return self._local.priced

    def vet(self, prompt: Prompt, case: Case) -> None:
        self._local.vet(prompt, case)

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        try:
            return self._scorable(await self._pool.call(self._number, prompt, case))
        except WorkerLost as lost:
            node = lost.node
        if self.priced:
            # The call pool's own retry, which counts the lost call against the cap.
            raise CallFailed("harness", _DIED, Next.RETRY)
        if not self._may_repeat:
            raise CallFailed("harness", _DIED, Next.GIVE_UP)
        # On the same node, whose guard has the first try in its ledger. Then alone: a neighbour may be the cause.
        for alone in (False, True):
            try:
                return self._scorable(await self._pool.call(self._number, prompt, case, node=node, alone=alone))
            except WorkerLost:
                continue
        raise CallFailed("harness", f"{_DIED}, three times", Next.GIVE_UP)

    def _scorable(self, reply: Reply) -> Reply:
        """A write lost with a worker holds up other cases' writes too, since any of them may be its retry."""
        if self._pool.has_lost_a_worker and reply.crash and reply.crash.startswith(_HELD_BY_THE_GUARD):
            raise CallFailed("harness", f"a Ray worker died, and the guard held a write ({reply.crash})", Next.GIVE_UP)
        return reply

    async def aclose(self) -> None:
        await self._local.aclose()
