"""Applies the ruling on a call: writes its events, and the keys by which later calls find it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, assert_never

from tallystick.guard.actions import approvals, confirmations
from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.actions.names import request_key
from tallystick.guard.actions.records import ApprovalRequest, Charge, IdenticalWrites, Need, Payload, Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.actions.trust import taint_key
from tallystick.guard.execution import presumptions
from tallystick.guard.execution.call import Call
from tallystick.guard.execution.rulings import (
    Admitted,
    Ask,
    Clash,
    Deny,
    Dispatch,
    Hold,
    Lapse,
    NextStep,
    Presume,
    Proceed,
    Redeliver,
    Ruling,
    Withdraw,
)
from tallystick.guard.policy import limits, succession
from tallystick.guard.policy.pausing import PAUSE
from tallystick.guard.policy.policy import OBSERVED, Decision, Policy
from tallystick.ledger.continuity.access import newest_gap
from tallystick.ledger.continuity.gaps import LedgerGap
from tallystick.ledger.continuity.pauses import EVERY_TOOL, Pause
from tallystick.locales.reasons import Reason, joined


class AdmissionWriter:
    __slots__ = ("_call", "_policy", "_trust", "_txn")

    def __init__(self, txn: ActionTransaction, call: Call, policy: Policy, trust: str) -> None:
        self._txn = txn
        self._call = call
        self._policy = policy
        self._trust = trust

    def apply(self, ruling: Ruling) -> Admitted | None:
        """Gives what the caller is to do next, or None if the call must be decided again."""
        for request, reason in ruling.voids:
            self._txn.move(request, Move.VOID, reason=reason)
        record = ruling.record
        match ruling:
            case Dispatch():
                self._dispatch(record, ruling.decision, ruling.to_confirm, ruling.approved_as)
                step = NextStep.RUN
            case Proceed():
                step = ruling.step
            case Redeliver():
                self._redeliver(record, ruling.event)
                step = ruling.step
            case Ask():
                self._ask(ruling)
                step = NextStep.ASKED
            case Deny():
                self._deny(record, ruling.decision)
                step = NextStep.ANSWER
            case Hold():
                self._hold(record, ruling.pause)
                step = NextStep.PAUSED
            case Clash():
                self._txn.note(record, "conflict_refused", self._delivery_facts(), self._call.proposal_payload())
                step = NextStep.CLASH
            case Presume():
                self._presume(record, ruling.decision, ruling.gap)
                step = NextStep.SETTLE
            case Withdraw():
                reason = Reason.of("no_trace")
                self._txn.move(record, Move.REFUSE, {"by": "guard"}, reason=reason)
                return None
            case Lapse():
                self._txn.catch_up(record)
                return None
            case _:
                assert_never(ruling)
        return Admitted(step, [record])

    def _redeliver(self, earlier: Record, kind: str) -> None:
        call = self._call
        states = {call.delivery: earlier.id} if call.delivery else {}
        if kind == "replayed" and call.tool.untrusted:
            states[taint_key(call.vault, call.origin)] = earlier.id
        self._txn.note(earlier, kind, self._delivery_facts(), states=states)

    def _deny(self, record: Record, decision: Decision) -> None:
        txn = self._txn
        call = self._call
        txn.note(record, "proposed", self._delivery_facts(), call.proposal_payload())
        self._observed(record, decision)
        # Only the policy's refusal is final for the delivery. A preview that failed may work the next time.
        names = {call.delivery: record.id} if call.delivery and not call.refusal else {}
        reason = call.redactor.reason(decision.reason)
        txn.move(record, Move.DENY, self._decision_facts(decision), None, names, reason=reason)

    def _hold(self, record: Record, pause: Pause) -> None:
        txn = self._txn
        if record.request:
            # Once for each pause, since whatever runs approved actions will try again and again.
            noted = f"held/{record.id}"
            if txn.raw.state(noted, float) != pause.at:
                txn.note(record, "held_by_pause", {"tool": pause.tool}, states={noted: pause.at})
            return
        reason = Reason.of("paused") if pause.tool == EVERY_TOOL else Reason.of("paused_tool", tool=pause.tool)
        txn.note(record, "proposed", self._delivery_facts(), self._call.proposal_payload())
        # The delivery is not named, so that it is decided afresh once the pause is lifted.
        txn.move(record, Move.DENY, self._decision_facts(Decision("deny", PAUSE, ())), reason=reason)

    def _ask(self, ruling: Ask) -> None:
        record = ruling.record
        needs = ruling.needs
        txn = self._txn
        call = self._call
        record.request = ApprovalRequest(
            call.binds(self._policy.rules_digest),
            needs,
            deadline=txn.now + min(need.within for need in needs),
            expires=txn.now + min(need.expires for need in needs),
            repeats=ruling.repeats.id if ruling.repeats else None,
            grounds=ruling.grounds,
            terms=self._policy.terms_of(needs),
            after_gap=newest_gap(txn.raw),
            charges=_distinct(ruling.decision.charges),
        )
        names = self._names(record)
        if call.operations:
            names[request_key(call.vault, call.operations[0], call.fingerprint)] = record.id
        else:
            here = call.identical_keys[1]
            names[here] = IdenticalWrites(txn.identical_writes(here).ran, record.id)
        record.settles_within = call.tool.settles_within  # For a gap, in which it may run unrecorded.
        self._proposed(record, ruling.decision)
        facts = {"causes": [need.cause for need in needs]}
        reasons = [ruling.decision.reason, ruling.voided, *approvals.shortfalls(record, needs)]
        txn.move(record, Move.ASK, facts, None, names, reason=call.redactor.reason(joined("statements", reasons)))

    def _dispatch(
        self, record: Record, decision: Decision, to_confirm: Sequence[Need], approved_as: Record | None
    ) -> None:
        txn = self._txn
        call = self._call
        if was_approved := record.request is not None:
            txn.note(record, "permission_decided", self._decision_facts(decision) | self._delivery_facts())
        else:
            self._proposed(record, decision)
        if approved_as:
            record.request = approved_as.request
            was_approved = True
        if key := call.origin.continues:
            self._continue(record, key)
        if to_confirm:
            confirmations.ask(txn, record, to_confirm, str(call.redactor.reason(decision.reason)))
        if call.backup:
            txn.note(record, "backed_up", None, call.backup)
        record.operations = call.operations  # A deploy may have changed the key since the request was made.
        names = self._names(record) | self._charged(record, decision)
        if call.computed_key:
            names[call.computed_key] = record.id
        if not call.operations and (record.doubts or was_approved):
            anywhere, here = call.identical_keys
            names |= {anywhere: record.id, here: IdenticalWrites(record.id)}
        elif call.operations and call.tool.key is None:
            names[call.identical_keys[0]] = record.id  # A retry may come without the caller's operation id.
        if call.tool.hosted:
            record.thread = call.origin.thread
            record.awaits_readback = bool(call.tool.readback)
            record.judged = was_approved or bool(to_confirm) or decision.rule != "default"
            if call.tool.untrusted:  # Now, since the word after the call may never come.
                names[taint_key(call.vault, call.origin)] = record.id
        record.settles_within = call.tool.settles_within
        record.lock = call.lock
        record.order = txn.raw.head + 1
        txn.move(record, Move.DISPATCH, None, None, names)

    def _continue(self, record: Record, key: str) -> None:
        """Takes the earlier round's name away, so that no second call runs on its approval."""
        if earlier := self._txn.named_by(key):
            self._txn.note(record, "input_given", {"asked_by": earlier.id}, states={key: None})

    def _presume(self, record: Record, decision: Decision, gap: LedgerGap) -> None:
        txn = self._txn
        call = self._call
        self._proposed(record, decision)
        names: dict[str, Any] = dict.fromkeys(record.operations, record.id)
        names[presumptions.sought_key(call, gap, record.idempotency_key)] = record.id
        record.presumed = True
        record.ended = gap.found_steady  # No forgotten attempt can have been made once the gap was known.
        record.settles_within = call.tool.settles_within
        record.order = txn.raw.head + 1
        reason = Reason.of("presumed", cause=gap.cause)
        txn.move(record, Move.PRESUME, None, None, names | self._charged(record, decision), reason=reason)

    def _charged(self, record: Record, decision: Decision) -> dict[str, Any]:
        if not decision.charges:
            return {}
        record.charges = _distinct(decision.charges)
        states: dict[str, Any] = {charge.key: limits.charged(charge, self._txn) for charge in record.charges}
        if history := succession.extended(self._txn.wordings(), self._policy.wordings):
            states[succession.WORDINGS] = history
        return states

    def _proposed(self, record: Record, decision: Decision) -> None:
        txn = self._txn
        call = self._call
        txn.note(record, "proposed", self._delivery_facts(), call.proposal_payload())
        txn.note(record, "permission_decided", self._decision_facts(decision))
        self._observed(record, decision)
        if call.preview:
            txn.note(record, "previewed", None, call.preview_payload())

    def _observed(self, record: Record, decision: Decision) -> None:
        for each in decision.observed:
            reason = str(self._call.redactor.reason(each.reason))
            self._txn.note(record, OBSERVED, {"rule": each.rule, "would": each.would}, Payload(reason or None))

    def _names(self, record: Record) -> dict[str, Any]:
        names: dict[str, Any] = dict.fromkeys(record.operations, record.id)
        if self._call.delivery:
            names[self._call.delivery] = record.id
        return names

    def _delivery_facts(self) -> dict[str, Any]:
        origin = self._call.origin
        facts = {"principal": origin.principal}
        if origin.delivery is not None:
            facts["tool_use_id"] = origin.delivery
        if origin.request_id is not None:
            facts["request_id"] = origin.request_id
        return facts

    def _decision_facts(self, decision: Decision) -> dict[str, Any]:
        origin = self._call.origin
        facts: dict[str, Any] = {
            "decision": decision.outcome,
            "rule": decision.rule,
            "consulted": decision.consulted,
            "principal": origin.principal,
            "trust": self._trust,
            "policy": self._policy.digest,
        }
        if origin.host:
            facts["host"] = origin.host
        return facts


def _distinct(charges: Sequence[Charge]) -> tuple[Charge, ...]:
    """Limits that differ only in their maximum share one count."""
    return tuple({charge.key: charge for charge in charges}.values())
