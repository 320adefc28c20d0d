"""Finds out whether a call is an earlier one over again. Like all of deciding, it only reads.

A `tool_use` id names a delivery, not an intent. So there are four checks, numbered as in the manual, and the first
answer stands:

1. Is it the same delivery? A host has sent the same call id again, or a person resumes a request.
2. Is it the same operation? The tool's key, or the caller's operation id, has been used before.
3. With no key: has the same principal made an identical write whose outcome is unknown or disputed?
4. With no key: is an identical write running, or did one run lately in this scope? A person may allow a repeat, so
   this check settles nothing, and only gives a reason to ask.

What a check finds without settling the call, such as a waiting request, is gathered in `CallHistory`. Each check is
also made under the names that other versions of the tool give the call (`aliases.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import msgspec

from tallystick.guard.actions import names
from tallystick.guard.actions.lifecycle import CLAIMED, HAPPENED, UNSETTLED, WAITING, State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionReader
from tallystick.guard.execution import presumptions
from tallystick.guard.execution.aliases import Aliases
from tallystick.guard.execution.call import Call
from tallystick.guard.execution.rulings import (
    Clash,
    Deny,
    NextStep,
    Proceed,
    Redeliver,
    Ruling,
    Withdraw,
)
from tallystick.guard.policy.policy import Decision
from tallystick.locales.reasons import Reason


class CallHistory(msgspec.Struct):
    """What the duplicate checks found that bears on a new intent."""

    requests: dict[str, Record] = {}
    """Earlier requests for approval that this call takes up, replaces or is answered by."""
    is_follow_up: bool = False
    """The caller is following up a request, so the call must not slip through without one."""
    voided: Reason | str = ""
    """Says so, if the request that it follows up is void."""
    repeats: Record | None = None
    """The identical write that this call would repeat."""
    doubtful: list[Record] = []
    """The scope's writes to this tool whose outcomes are unknown."""


class DuplicateChecks:
    """Fills in `history`, and what the checks learn about `record`, the call's draft. `decision` asks the policy."""

    def __init__(
        self,
        actions: ActionReader,
        call: Call,
        aliases: Aliases,
        record: Record,
        history: CallHistory,
        decision: Callable[[], Decision],
    ) -> None:
        self._actions = actions
        self._call = call
        self._aliases = aliases
        self._record = record
        self._history = history
        self._decision = decision

    def ruling(self, duplicate_window: float) -> Ruling | None:
        """None for a new intent."""
        return self._same_delivery() or self._same_operation() or self._identical_write(duplicate_window)

    # 1. The same delivery

    def _same_delivery(self) -> Ruling | None:
        call = self._call
        resumed = call.origin.resumes
        if resumed:
            earlier = self._actions.get(resumed.id)
        elif call.delivery:
            earlier = self._actions.named_by(call.delivery)
        else:
            return None
        if earlier is None:
            return None

        is_in_scope = earlier.scope == call.origin.scope
        if earlier.hosted and not resumed:
            if not is_in_scope or (earlier.is_harmless and earlier.ended):
                return None
            if earlier.state is State.DISPATCHED and earlier.fingerprint == call.fingerprint:
                return Proceed(earlier, NextStep.RUN)  # The hook is installed twice, and the host runs the call once.

        may_have_written = earlier.state in CLAIMED and earlier.effect == "write"
        was_refused = earlier.state is State.NOT_APPLIED and earlier.refused
        if not resumed and not self._aliases.is_same(earlier, self._call):
            if not is_in_scope:
                return None  # Some hosts number their calls anew in each conversation.
            if may_have_written:
                return self._clash(earlier)
        elif was_refused or earlier.state in (State.DENIED, State.REJECTED):
            return Proceed(earlier, NextStep.ANSWER)
        elif may_have_written:  # A read's result is not kept, so it runs again.
            return self._again(earlier, NextStep.ANSWER if is_in_scope else NextStep.REPLAY)
        else:
            self._history.is_follow_up = resumed is not None or earlier.state in (*WAITING, State.VOID)
        self._note_request(earlier)
        return None

    # 2. The same operation

    def _same_operation(self) -> Ruling | None:
        call = self._call
        if not call.operations:
            return None
        for earlier in self._attempts():
            if presumptions.is_idle(self._actions, earlier, call):
                return Withdraw(earlier)
            if earlier.state in (*CLAIMED, *WAITING) and not self._is_callers(earlier):
                return self._taken_by_another(earlier)
            if earlier.state in CLAIMED:
                if self._aliases.is_same(earlier, call):
                    return self._again(earlier, NextStep.REPLAY)
                return self._clash(earlier)
            self._note_request(earlier)
            # The key's latest action may be for other arguments, and these may have been rejected before it.
            request_key = names.request_key(call.vault, call.operations[0], call.fingerprint)
            self._note_request(self._actions.named_by(request_key))
            self._record.idempotency_key = self._idempotency_key_after(earlier)
        return None

    def _attempts(self) -> Iterator[Record]:
        """The latest attempt under each name of the call's operation."""
        for key in dict.fromkeys((*self._call.operations, *self._aliases.operations)):
            if earlier := self._actions.named_by(key):
                yield earlier
        for key in self._aliases.former_keys:
            if (earlier := self._actions.named_by(key)) and self._aliases.is_same(earlier, self._call):
                yield earlier

    def _idempotency_key_after(self, earlier: Record) -> str:
        call = self._call
        if earlier.presumed and not earlier.request:  # It was made up for a look, and is no first attempt.
            return names.idempotency_key(call.vault, call.operations[0])
        if self._aliases.is_same(earlier, self._call):
            return earlier.idempotency_key
        return names.idempotency_key(call.vault, call.operations[0], call.fingerprint)

    def _is_callers(self, earlier: Record) -> bool:
        origin = self._call.origin
        if earlier.principal == origin.principal or self._call.tool.is_undo:
            return True
        # A program that names no principal is one caller, under whatever account it runs.
        return earlier.by_default and origin.by_default and not (earlier.hosted or earlier.server)

    def _taken_by_another(self, earlier: Record) -> Ruling:
        """A tenant's principals share keys, so that nothing runs twice. They share no result and no request."""
        if (decision := self._decision()).outcome == "deny":
            return Deny(self._record, decision)
        if earlier.state is State.EXECUTION_UNVERIFIED and earlier.id not in self._call.looked_at:
            return Proceed(earlier, NextStep.SETTLE)
        if earlier.state in WAITING:
            how = Reason.of("is_waiting")
        elif earlier.state is State.DISPATCHED or earlier.is_unsettled:
            how = Reason.of("may_have_run")
        else:
            how = Reason.of("already_ran")
        taken = Reason.of("key_taken", action=earlier.id, how=how)
        return Deny(self._record, Decision("deny", "key", (), taken))

    # 3 and 4. An identical write

    def _identical_write(self, duplicate_window: float) -> Ruling | None:
        call = self._call
        actions = self._actions
        if call.operations:
            return None
        keys = dict.fromkeys((call.identical_keys, *self._aliases.identical))
        identical = {anywhere: actions.identical_writes(in_scope) for anywhere, in_scope in keys}
        for each in identical.values():
            self._note_request(actions.get(each.asked))
        self._record.repeatable = call.tool.effect == "write" and self._is_repeatable()
        if call.tool.effect == "read" or self._record.repeatable:
            return None

        for anywhere, each in identical.items():
            last = actions.named_by(anywhere)
            ran = actions.get(each.ran)
            for earlier in (last, ran):
                if earlier and earlier.is_unsettled:  # Check 3.
                    return self._again(earlier, NextStep.ANSWER)
            self._note_repeat(last, ran, duplicate_window)  # Check 4.

        doubts = names.doubts_key(call.vault, call.origin.tenant, call.origin.scope, call.tool.server, call.tool.name)
        self._record.doubts = doubts
        for key in dict.fromkeys((doubts, *self._aliases.doubts)):
            self._history.doubtful += actions.doubtful(key)
        return None

    def _is_repeatable(self) -> bool:
        """A rule's `repeatable` decides, and then the tool's. With neither, it is so only if no rule matched."""
        decision = self._decision()
        if decision.repeatable is not None:
            return decision.repeatable
        if self._call.tool.repeatable is not None:
            return self._call.tool.repeatable
        return decision.rule == "default"

    def _note_repeat(self, last: Record | None, ran: Record | None, duplicate_window: float) -> None:
        """Notes the write that this call would repeat.

        `last` is the principal's latest identical write, and `ran` is the latest in this scope.
        """
        history = self._history
        for earlier in filter(None, (last, ran)):
            if earlier.state is State.DISPATCHED:
                history.repeats = earlier
            elif earlier.state is State.NOT_APPLIED and earlier is ran:
                self._record.idempotency_key = earlier.idempotency_key
            elif earlier.id in self._call.looked_at and earlier.state in HAPPENED and earlier.seen == "match":
                # Its outcome was lost and this call has just recovered it, so this call is the retry.
                history.repeats = history.repeats or earlier
        if last and last.operations and last.scope == self._call.origin.scope and last.state in HAPPENED:
            ran = last  # It had an operation id, which this call lacks, so the scope's own entry does not name it.
        if ran and ran.state in (*HAPPENED, State.RECOVERY_FAILED):
            age = self._actions.now - (ran.ended or ran.at)
            if age < duplicate_window:
                history.repeats = history.repeats or ran

    # Shared by the checks

    def _note_request(self, earlier: Record | None) -> None:
        if earlier and earlier.state in (*WAITING, State.REJECTED):
            self._history.requests[earlier.id] = earlier
        elif earlier and earlier.state is State.VOID and self._history.is_follow_up:
            self._history.voided = Reason.of("earlier_void", action=earlier.id)

    def _again(self, earlier: Record, step: NextStep) -> Ruling:
        """The call is `earlier` over again. It gets that outcome, once there is one and it has been looked for."""
        if earlier.state is State.DISPATCHED or (earlier.state is State.EXECUTED and earlier.lock is not None):
            return Proceed(earlier, NextStep.JOIN)
        if (earlier.state in UNSETTLED or earlier.awaits_readback) and earlier.id not in self._call.looked_at:
            return Proceed(earlier, NextStep.SETTLE)
        return Redeliver(earlier, "replayed", step)

    def _clash(self, earlier: Record) -> Ruling:
        if earlier.state is State.EXECUTION_UNVERIFIED and earlier.id not in self._call.looked_at:
            return Proceed(earlier, NextStep.SETTLE)  # If it never happened, its key is free.
        return Clash(earlier)
