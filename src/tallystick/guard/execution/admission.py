"""Decides what becomes of a call: an earlier outcome, a refusal, a wait, or a claim to run.

How it works. `decide` takes the facts (the ledger's actions, the call, the policy) and returns one ruling
(`rulings.py`). It sees the ledger through `ActionReader`, which has no way to write and holds one reading of the
clock. `AdmissionWriter` applies the ruling in the same transaction, so two processes can never both be told to run.

The four duplicate checks come first (`duplicates.py`). A call that they do not settle is a new intent, which the rest
of this module denies, asks about or dispatches.

While the ledger has a gap, "it is new" is not believed (`presumptions.py`). Whatever needs the outside world, such as
a preview or a readback, is not done here: the ruling sends the caller to do it, and the call is then decided afresh.
So it is, too, once the writer has recorded that a deadline or a gap has overtaken a request.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tallystick.guard.actions import confirmations
from tallystick.guard.actions.approvals import changed_parts
from tallystick.guard.actions.lifecycle import HAPPENED, WAITING, State
from tallystick.guard.actions.records import ApprovalRequest, Need, Record
from tallystick.guard.actions.transaction import ActionReader, OverdueRequest
from tallystick.guard.actions.trust import taint_key
from tallystick.guard.execution import presumptions
from tallystick.guard.execution.aliases import Aliases, lookalike
from tallystick.guard.execution.call import Call
from tallystick.guard.execution.duplicates import CallHistory, DuplicateChecks
from tallystick.guard.execution.rulings import (
    Ask,
    Deny,
    Dispatch,
    Hold,
    Lapse,
    NextStep,
    Presume,
    Proceed,
    Redeliver,
    Ruling,
    Void,
)
from tallystick.guard.policy.conditions import Facts, declared_by
from tallystick.guard.policy.groups import has_lost_quorum
from tallystick.guard.policy.pausing import pause_on
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.tools.tool import Tool
from tallystick.ledger.continuity.gaps import LedgerGap
from tallystick.locales.reasons import Reason, joined

_PASSING_CAUSES = frozenset({"release", "unsaved", "gap", "lookalike"})
"""Reasons to ask that can end by themselves."""


def decide(
    actions: ActionReader, call: Call, policy: Policy, aliases: Aliases, tools: Mapping[str, Tool], trust: str
) -> Ruling:
    """`tools` are all that the program declares, and `trust` is that of the call's scope."""
    try:
        return _Admission(actions, call, policy, aliases, tools, trust).ruling()
    except OverdueRequest as overdue:
        return Lapse(overdue.record)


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


class _Objections(msgspec.Struct):
    """Every reason to ask a person about a call: the policy's, and the guard's own."""

    needs: list[Need]
    reasons: list[Reason | str]
    grounds: list[str] = []
    """The particular lookalike. A request about one does not answer for another."""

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
        self._history = CallHistory()
        self._decided: Decision | None = None

    def ruling(self) -> Ruling:
        if self._call.is_invalid:
            reason = Reason.of("invalid_arguments", about_arguments=self._call.refusal)
            return Deny(self._record, Decision("deny", "arguments", (), reason))
        checks = DuplicateChecks(self._actions, self._call, self._aliases, self._record, self._history, self._decision)
        return checks.ruling(self._policy.duplicate_window) or self._new_intent()

    def _new_intent(self) -> Ruling:
        if refusal := self._rejected_before() or self._refused() or self._paused():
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
                and self._aliases.is_same(earlier, self._call)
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

    def _paused(self) -> Ruling | None:
        """Before any approval or confirmation is looked at, so that none can let the call through or be used up."""
        if (pause := pause_on(self._call.tool, self._actions.pauses())) is None:
            return None
        requests = (each for each in self._waiting() if each.principal == self._call.origin.principal)
        own = next((each for each in requests if self._aliases.is_same(each, self._call)), None)
        return Hold(own or self._record, pause)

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
        if self._can_confirm(needs) and (standing is None or standing.state is State.PENDING):
            if standing:
                voids = [*voids, Void(standing, Reason.of("asked_in_prompt"))]
            return self._run(self._record, decision, voids, to_confirm=needs)
        if standing and standing.state is State.PENDING:
            return Redeliver(standing, "joined", voids=voids)
        if standing and history.repeats and history.repeats.state is State.DISPATCHED:
            # An approved repeat still waits for the first to finish, so that there is never more than one in doubt.
            return Proceed(history.repeats, NextStep.JOIN, voids=voids)
        if standing:
            return self._run(standing, decision, voids)
        if needs and (earlier_round := self._approved_round(objections)):
            return self._run(self._record, decision, voids, approved_as=earlier_round)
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

    def _can_confirm(self, needs: list[Need]) -> bool:
        origin = self._call.origin
        if not (needs and origin.has_prompt) or self._history.is_follow_up:
            return False
        return confirmations.can_answer(needs, is_on_server=origin.authenticated)

    def _run(
        self,
        record: Record,
        decision: Decision,
        voids: Sequence[Void],
        to_confirm: Sequence[Need] = (),
        approved_as: Record | None = None,
    ) -> Ruling:
        if self._call.tool.backup and self._call.backup is None:
            return Proceed(record, NextStep.BACK_UP, voids=voids)
        return Dispatch(record, decision, to_confirm, approved_as, voids=voids)

    # Reasons to ask

    def _objections(self, gap: LedgerGap | None) -> _Objections:
        call = self._call
        policy = self._policy
        decision = self._decision()
        found = _Objections(list(decision.needs), [decision.reason])
        if call.origin.unsaved:
            found.add(policy.need("unsaved"), call.origin.unsaved)
        if call.unreleased:
            found.add(policy.need("release"), Reason.of("unreleased", why=call.unreleased))
        if first := self._history.repeats:
            found.add(policy.need("repeat"), Reason.of("repeat", action=first.id))
        if gap and self._is_held_by(gap):
            found.add(policy.need("gap"), Reason.of("held_by_gap", about_gap=presumptions.why_held(gap)))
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
        return bool(similar and not self._aliases.is_same(earlier, self._call) and earlier.state in HAPPENED)

    # Earlier requests for approval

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

    def _approved_round(self, objections: _Objections) -> Record | None:
        """The round whose question this call answers, if it was approved and that approval would still stand."""
        key = self._call.origin.continues
        earlier = self._actions.named_by(key) if key else None
        if earlier is None or earlier.state is not State.NOT_APPLIED or (request := earlier.request) is None:
            return None
        if self._actions.has_expired(earlier, request) or has_lost_quorum(request, self._policy):
            return None
        if self._actions.may_have_been_used(earlier, request):
            return None
        parts = self._call.binds(self._policy.rules_digest)
        return None if self._why_outdated(earlier, request, parts, objections) else earlier

    def _why_outdated(
        self, earlier: Record, request: ApprovalRequest, parts: dict[str, str], objections: _Objections
    ) -> Reason | None:
        """Why a waiting request no longer covers the call. None if it does."""
        changed = changed_parts(request, parts, self._call.vault, self._policy)
        is_decided_alike = "policy" in changed and self._asks_as_before(request, objections)
        if is_decided_alike:
            changed.remove("policy")
        if changed:
            return Reason.of("changed", parts=joined("and", changed))
        if earlier.state is State.APPROVED and has_lost_quorum(request, self._policy):
            return Reason.of("approver_left")

        causes = {need.cause for need in request.needs}
        # A rule's cause has its position in it, which an edit elsewhere in the file moves.
        new_causes = set() if is_decided_alike else {need.cause for need in objections.needs} - causes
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

    def _asks_as_before(self, request: ApprovalRequest, objections: _Objections) -> bool:
        """Whether the policy, which has been edited, would make this very request again."""
        needs = objections.needs or [self._policy.need("renewal")]
        return self._policy.terms_of(needs) == request.terms

    def _decision(self) -> Decision:
        """The policy's. It is asked at most once, and not at all for a replay."""
        if self._decided is None:
            self._decided = decision_on(self._actions, self._call, self._policy, self._trust)
        return self._decided


def _why_alike(earlier: Record, call: Call) -> Reason:
    tool = call.tool
    state = str(earlier.state)
    if earlier.server != tool.server:
        return Reason.of("alike_on_another_server", action=earlier.id, state=state, server=earlier.server)
    if earlier.tool == tool.name or earlier.tool in tool.formerly:
        return Reason.of("alike_from_another_version", action=earlier.id, state=state)
    return Reason.of("alike_of_another_tool", action=earlier.id, state=state, old=earlier.tool, new=tool.name)
