"""Gets the outcomes of calls to one model or function: from the ledger where it may, and otherwise by asking."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from tallystick.evals.calls import Caller
from tallystick.evals.replies import Outcome, Reply
from tallystick.evals.reply_store import ReplyStore
from tallystick.evals.runner import Call, Progress, Role, Runner
from tallystick.ledger import Ledger


@dataclass
class Means:
    """What all the calls of a run share."""

    ledger: Ledger
    concurrency: int
    progress: Progress = field(default_factory=Progress)


class Asker:
    def __init__(
        self,
        caller: Caller,
        store: ReplyStore,
        means: Means,
        role: Role,
        *,
        usable: Callable[[Reply], bool] | None = None,
        not_before: int = 0,
    ) -> None:
        """A stored reply that is not `usable`, or is older than the event `not_before`, is asked for again."""
        self.caller, self.known, self.reused = caller, dict[str, Outcome](), set[str]()
        self.store, self._means, self._role, self._usable = store, means, role, usable
        self.stored = store.stored(not_before)

    def due(self, calls: list[Call]) -> list[Call]:
        """Those of the calls that would have to be made."""
        unknown = [call for call in calls if call.key not in self.known]
        return [
            call for call in unknown if call.key not in self.stored or (self._usable and not self._reusable(call.key))
        ]

    async def ask(self, calls: list[Call]) -> dict[str, Outcome]:
        progress, known, due = self._means.progress, self.known, []
        for call in calls:
            if call.key in known:
                continue
            if reply := self._reusable(call.key):
                known[call.key] = reply
                self.reused.add(call.key)
                progress.reused += 1
            else:
                due.append(call)
        if due:
            progress.total += len(due) * (self._role == "judge")
            known |= await self._runner.run(due)
        return {call.key: known[call.key] for call in calls}

    @property
    def stop_reason(self) -> str | None:
        return self._runner.stop_reason if "_runner" in self.__dict__ else None

    @cached_property
    def _runner(self) -> Runner:
        means = self._means
        return Runner(self.caller, self.store.save, means.progress, means.concurrency, self._role, bool(self.stored))

    def _reusable(self, key: str) -> Reply | None:
        reply = self.stored[key].payload(Reply) if key in self.stored else None
        return reply if reply and (self._usable is None or self._usable(reply)) else None
