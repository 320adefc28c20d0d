"""Decides what becomes of a call: an earlier outcome, a refusal, a wait, or a claim to run.

How it works. `decide` takes the facts (the ledger's actions, the call, the policy) and returns one ruling
(`rulings.py`). It sees the ledger through `ActionReader`, which has no way to write. `AdmissionWriter` applies the
ruling in the same transaction, so two processes can never both be told to run.

A `tool_use` id names a delivery, not an intent. So the questions come in this order, and the first answer stands:

1. Is it the same delivery? A host has sent the same call id again, or a person resumes a request.
2. Is it the same operation? The tool's key, or the caller's operation id, has been used before.
3. Is it an identical write? It has no key, and the same principal has made it with the same arguments.
4. Otherwise it is a new intent. Only this reaches the policy, and is denied, asked about or dispatched.

A question that does not settle the call may still find things that the fourth needs, such as a waiting request, or
the write that this one would repeat. They are gathered in `_History`.

Each question is also asked under the names that other versions of the tool give the call (`aliases.py`). While the
ledger has a gap, "it is new" is not believed (`presumptions.py`). Whatever needs the outside world, such as a preview
or a readback, is not done here: the ruling sends the caller to do it, and the call is then decided afresh.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tallystick.guard.actions import names
from tallystick.guard.actions.approvals import changed_parts
from tallystick.guard.actions.lifecycle import CLAIMED, HAPPENED, UNSETTLED, WAITING, State
from tallystick.guard.actions.records import ApprovalRequest, Need, Record
from tallystick.guard.actions.transaction import ActionReader
from tallystick.guard.actions.trust import taint_key
from tallystick.guard.execution import presumptions
from tallystick.guard.execution.aliases import Aliases, lookalike
from tallystick.guard.execution.call import Call
from tallystick.guard.execution.rulings import (
    Ask,
    Clash,
    Deny,
    Dispatch,
    NextStep,
    Presume,
    Proceed,
    Redeliver,
    Ruling,
    Void,
    Withdraw,
)
from tallystick.guard.policy.conditions import Facts, declared_by
from tallystick.guard.policy.groups import has_lost_quorum
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.tools.tool import Tool
from tallystick.ledger.continuity.gaps import LedgerGap
from tallystick.locales.reasons import Reason, joined

_PASSING_CAUSES = frozenset({"release", "gap", "lookalike"})
"""Reasons to ask that can end by themselves."""


def decide(
    actions: ActionReader, call: Call, policy: Policy, aliases: Aliases, tools: Mapping[str, Tool], trust: str
) -> Ruling:
    """`tools` are all that the program declares, and `trust` is that of the call's scope."""
    return _Admission(actions, call, policy, aliases, tools, trust).ruling()


def trust_of(actions: ActionReader, call: Call) -> str:
    return "untrusted" if actions.is_tainted(taint_key(call.vault, call.origin)) else "trusted"


def decision_on(
    actions: ActionReader, call: Call, policy: Policy, trust: str = "", *, server: str | None = None
) -> Decision:
    """What the policy alone says. `server` stands in for the tool's own."""
    tool = call.tool
    origin = call.origin
    if policy.surfaces is not None and origin.surface not in policy.surfaces and not tool.is_undo:
        return Decision("deny", "organisation", (), Reason.of("surface_not_adopted", surface=origin.surface))
    facts = Facts(
        call.arguments.view,
        call.arguments.unreadable,
        declared_by(tool),
        tool=tool.name,
        server=server or tool.server,
        principal=origin.principal,
        tenant=origin.tenant,
        scope=origin.scope,
        resource=call.resource,
        trust=trust or trust_of(actions, call),
        effect=tool.effect,
        cwd=origin.cwd,
        bases="\n".join(origin.bases),
    )
    unless_named = tool.effect == "read" or tool.is_undo
    return policy.decide(
        facts, runs_unless_named=unless_named, usage=actions, key=call.vault.digest, hosted=tool.hosted
    )


class _History(msgspec.Struct):
    """What the first three questions found that bears on a new intent."""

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


class _Objections(msgspec.Struct):
    """Every reason to ask a person about a call: the policy's, and the guard's own."""

    needs: list[Need]
    reasons: list[Reason | str]
    grounds: list[str] = []
    """The particular gap or lookalike. A request about one does not answer for another."""

    def add(self, need: Need, reason: Reason) -> None:
        self.needs.append(need)
        self.reasons.append(reason)


class _Admission:
    def __init__(
        self, actions: ActionReader, call: Call, policy: Policy, aliases: Aliases, tools: Mapping[str, Tool], trust: str
    ) -> None:
        self._actions = actions
        self._call = call
        self._policy = policy
        self._aliases = aliases
        self._tools = tools
        self._trust = trust
        self._record = call.record(actions.now)
        """A draft, which is stored only if the call becomes an action of its own."""
        self._history = _History()
        self._decided: Decision | None = None

    def ruling(self) -> Ruling:
        if self._call.is_invalid:
            reason = Reason.of("invalid_arguments", about_arguments=self._call.refusal)
            return Deny(self._record, Decision("deny", "arguments", (), reason))
        return self._same_delivery() or self._same_operation() or self._identical_write() or self._new_intent()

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
        if not resumed and not self._is_same(earlier):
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
                return self._again(earlier, NextStep.REPLAY) if self._is_same(earlier) else self._clash(earlier)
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
            if (earlier := self._actions.named_by(key)) and self._is_same(earlier):
                yield earlier

    def _idempotency_key_after(self, earlier: Record) -> str:
        call = self._call
        if earlier.presumed:  # It was never sent, so it does not count as a first attempt.
            return names.idempotency_key(call.vault, call.operations[0])
        if self._is_same(earlier):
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

    # 3. An identical write

    def _identical_write(self) -> Ruling | None:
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
            if unsettled := self._look_among(actions.named_by(anywhere), actions.get(each.ran)):
                return self._again(unsettled, NextStep.ANSWER)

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

    def _look_among(self, last: Record | None, ran: Record | None) -> Record | None:
        """Gives the one that is not settled, if either is, and notes the one that this call would repeat.

        `last` is the principal's latest identical write, and `ran` is the latest in this scope.
        """
        history = self._history
        for earlier in filter(None, (last, ran)):
            if earlier.is_unsettled:
                return earlier
            if earlier.state is State.DISPATCHED:
                history.repeats = earlier
            elif earlier.state is State.NOT_APPLIED and earlier is ran:
                self._record.idempotency_key = earlier.idempotency_key
            elif earlier.id in self._call.looked_at and earlier.state in HAPPENED and earlier.seen == "match":
                # Its outcome was lost and this call has just recovered it, so this call is the retry.
                history.repeats = history.repeats or earlier
        if ran and ran.state in (*HAPPENED, State.RECOVERY_FAILED):
            age = self._actions.now - (ran.ended or ran.at)
            if age < self._policy.duplicate_window:
                history.repeats = history.repeats or ran
        return None

    # 4. A new intent

    def _new_intent(self) -> Ruling:
        if refusal := self._rejected_before() or self._refused():
            return refusal
        gap = None if self._record.effect == "read" else self._actions.gap()
        if gap and (presumption := self._maybe_forgotten(gap)):
            return presumption
        return self._ask_or_run(self._objections(gap))

    def _rejected_before(self) -> Ruling | None:
        """A person's rejection answers the same call for as long as an approval would have."""
        for earlier in self._history.requests.values():
            is_rejected = earlier.state is State.REJECTED and earlier.principal == self._call.origin.principal
            if (
                is_rejected
                and self._is_same(earlier)
                and earlier.request
                and self._actions.now < earlier.request.expires
            ):
                return Redeliver(earlier, "joined")
        return None

    def _refused(self) -> Ruling | None:
        """By the policy, or because the call's preview or backup failed."""
        call = self._call
        decision = self._decision()
        if decision.outcome == "deny":
            reason = Reason.of("refused_again")
            voids = [Void(each, reason) for each in self._waiting() if each.principal == call.origin.principal]
            return Deny(self._record, decision, voids=voids)
        if call.refusal:
            reason = Reason.of("preparation_failed", about_preparation=call.refusal)
            return Deny(self._record, Decision("deny", "preparation", decision.consulted, reason))
        return None

    def _maybe_forgotten(self, gap: LedgerGap) -> Ruling | None:
        """In a gap of the ledger, an earlier attempt is presumed, and looked for before any new one."""
        call = self._call
        if not (key := presumptions.unsought_key(self._actions, call, self._aliases, gap)):
            return None
        reason = Reason.of("forgotten")
        voids = [Void(each, reason) for each in self._waiting()]
        return Presume(call.presumed_record(self._actions.now, key), self._decision(), gap, voids=voids)

    def _ask_or_run(self, objections: _Objections) -> Ruling:
        call = self._call
        history = self._history
        decision = replace(self._decision(), reason=joined("clauses", objections.reasons))
        needs = objections.needs

        # An approval binds the preview, so that comes first. A host's tool takes no snapshot, so its preview is only
        # for an approver.
        involves_approver = needs or history.requests or history.is_follow_up
        if call.tool.preview and call.preview is None and (involves_approver or not call.tool.hosted):
            return Proceed(self._record, NextStep.PREVIEW)

        standing, voids = self._standing_request(objections)
        if standing and standing.state is State.PENDING:
            return Redeliver(standing, "joined", voids=voids)
        if standing and history.repeats and history.repeats.state is State.DISPATCHED:
            # An approved repeat still waits for the first to finish, so that there is never more than one in doubt.
            return Proceed(history.repeats, NextStep.JOIN, voids=voids)
        if standing:
            return self._run(standing, decision, voids)
        if needs:
            return self._ask(decision, needs, objections.grounds, voids)
        if history.is_follow_up:
            decision = replace(decision, reason=Reason.of("renewal"))
            return self._ask(decision, [self._policy.need("renewal")], objections.grounds, voids)
        return self._run(self._record, decision, voids)

    def _ask(self, decision: Decision, needs: list[Need], grounds: list[str], voids: Sequence[Void]) -> Ruling:
        if obscured := self._call.obscured():
            reason = Reason.of("obscured", argument=obscured[0])
            return Deny(self._record, Decision("deny", "arguments", decision.consulted, reason), voids=voids)
        voided = self._history.voided
        if voids:
            voided = Reason.of("earlier_voided", why=voids[-1].reason, action=voids[-1].request.id)
        return Ask(self._record, decision, needs, self._history.repeats, grounds, voided, voids=voids)

    def _run(self, record: Record, decision: Decision, voids: Sequence[Void]) -> Ruling:
        if self._call.tool.backup and self._call.backup is None:
            return Proceed(record, NextStep.BACK_UP, voids=voids)
        return Dispatch(record, decision, voids=voids)

    # Reasons to ask

    def _objections(self, gap: LedgerGap | None) -> _Objections:
        call = self._call
        policy = self._policy
        decision = self._decision()
        found = _Objections(list(decision.needs), [decision.reason])
        if call.unreleased:
            found.add(policy.need("release"), Reason.of("unreleased", why=call.unreleased))
        if first := self._history.repeats:
            found.add(policy.need("repeat"), Reason.of("repeat", action=first.id))
        if gap and self._is_held_by(gap):
            found.add(policy.need("gap"), Reason.of("held_by_gap", about_gap=presumptions.why_held(gap)))
            found.grounds.append(f"gap {gap.found_at}")
        if not self._record.is_harmless and (
            other := lookalike(self._actions, call, self._aliases, policy.duplicate_window)
        ):
            found.add(policy.need("lookalike"), _why_alike(other, call))
            found.grounds.append(other.id)
        # A model rewords its retry, so while one outcome is unknown, any write like it may be that one again.
        recovered = filter(self._is_recovered_sibling, call.looked_at)
        if others := [*recovered, *(each.id for each in self._history.doubtful)]:
            found.add(policy.need("doubt"), Reason.of("retry", action=others[0]))
        return found

    def _is_held_by(self, gap: LedgerGap) -> bool:
        decision = self._decision()
        is_safe = self._record.is_harmless or presumptions.is_ruled_out_by_looking(self._call, self._aliases, gap)
        # What the forgotten actions used of a limit is forgotten with them, as is any untrusted content that they read.
        return bool(decision.charges) or not is_safe or self._rests_on_trust(decision)

    def _rests_on_trust(self, decision: Decision) -> bool:
        """Whether this program can read untrusted content, after which the policy would decide otherwise."""
        declared = dict(self._tools)  # Another thread may declare one meanwhile.
        if not any(tool.untrusted for tool in declared.values()):
            return False
        return decision_on(self._actions, self._call, self._policy, "untrusted").outcome != decision.outcome

    def _is_recovered_sibling(self, action_id: str) -> bool:
        earlier = self._actions.require(action_id)
        similar = self._record.doubts and earlier.doubts == self._record.doubts
        return bool(similar and not self._is_same(earlier) and earlier.state in HAPPENED)

    # Earlier requests for approval

    def _note_request(self, earlier: Record | None) -> None:
        if earlier and earlier.state in (*WAITING, State.REJECTED):
            self._history.requests[earlier.id] = earlier
        elif earlier and earlier.state is State.VOID and self._history.is_follow_up:
            self._history.voided = Reason.of("earlier_void", action=earlier.id)

    def _waiting(self) -> list[Record]:
        return [each for each in self._history.requests.values() if each.state in WAITING]

    def _standing_request(self, objections: _Objections) -> tuple[Record | None, Sequence[Void]]:
        """The waiting request that covers exactly this call, and all the others that it takes up, which are void."""
        if not self._history.requests:
            return None, ()
        parts = self._call.binds(self._policy.rules_digest)
        standing = None
        voids = []
        for earlier in self._waiting():
            if earlier.request is None:
                continue
            if reason := self._why_outdated(earlier, earlier.request, parts, objections):
                voids.append(Void(earlier, reason))
            elif standing:
                voids.append(Void(earlier, Reason.of("covered_by_another")))
            else:
                standing = earlier
        return standing, voids

    def _why_outdated(
        self, earlier: Record, request: ApprovalRequest, parts: dict[str, str], objections: _Objections
    ) -> Reason | None:
        """Why a waiting request no longer covers the call. None if it does."""
        if changed := changed_parts(request, parts, self._call.vault, self._policy):
            return Reason.of("changed", parts=joined("and", changed))
        if earlier.state is State.APPROVED and has_lost_quorum(request, self._policy):
            return Reason.of("approver_left")

        causes = {need.cause for need in request.needs}
        new_causes = {need.cause for need in objections.needs} - causes
        new_grounds = set(objections.grounds) - set(request.grounds)
        repeats = self._history.repeats
        if new_causes or new_grounds or (repeats and repeats.id != request.repeats):
            return Reason.of("new_reason")

        if objections.needs or self._history.is_follow_up:
            return None
        if request.repeats:
            return Reason.of("no_longer_a_repeat")
        if earlier.state is State.PENDING and causes <= _PASSING_CAUSES:
            return Reason.of("now_released" if "release" in causes else "no_reason_left")
        return None

    # Shared by the questions

    def _decision(self) -> Decision:
        """The policy's. It is asked at most once, and not at all for a replay."""
        if self._decided is None:
            self._decided = decision_on(self._actions, self._call, self._policy, self._trust)
        return self._decided

    def _is_same(self, earlier: Record) -> bool:
        """Whether it has this call's arguments."""
        return earlier.fingerprint == self._call.fingerprint or earlier.fingerprint in self._aliases.fingerprints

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


def _why_alike(earlier: Record, call: Call) -> Reason:
    tool = call.tool
    state = str(earlier.state)
    if earlier.server != tool.server:
        return Reason.of("alike_on_another_server", action=earlier.id, state=state, server=earlier.server)
    if earlier.tool == tool.name or earlier.tool in tool.formerly:
        return Reason.of("alike_from_another_version", action=earlier.id, state=state)
    return Reason.of("alike_of_another_tool", action=earlier.id, state=state, old=earlier.tool, new=tool.name)
