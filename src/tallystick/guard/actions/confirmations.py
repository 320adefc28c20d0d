"""A principal's answer to the host's own prompt, which can stand in for an approval.

The host shows its prompt only after the guard has answered. So the action is dispatched first, as is every call that
the host may still refuse, and the answer is recorded when the host has said what it was. That the call ran proves
nothing about who let it: with no word from the host, the answer is unknown.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tallystick.guard.actions.lifecycle import Move, State
from tallystick.guard.actions.records import Need, Payload, Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.locales.reasons import Reason

PromptAnswer = Literal["confirmed", "declined", "granted_unasked", "refused_unasked", "unknown"]
"""The first two are a person's. The next two are the host's, or another hook's."""

ASKED = "confirmation_asked"
ANSWERED = "confirmation_answered"
_OPEN = "confirming/"
_ABANDONED_SECONDS = 86400.0
_FOR_AN_APPROVER = frozenset({"release", "repeat", "gap", "lookalike", "doubt"})
"""To answer one of these takes a look at the ledger, which a prompt cannot give."""


def can_answer(needs: Sequence[Need], *, is_on_server: bool) -> bool:
    """Whether a confirmation would answer every one of these reasons to ask."""
    enough = ("anywhere",) if is_on_server else ("anywhere", "locally")
    return all(need.confirmable in enough and need.cause not in _FOR_AN_APPROVER for need in needs)


def ask(txn: ActionTransaction, record: Record, needs: Sequence[Need], reason: str) -> None:
    """For a record that is about to be dispatched."""
    record.is_confirming = True
    facts = {"causes": [need.cause for need in needs], "principal": record.principal}
    txn.note(record, ASKED, facts, Payload(reason), {_OPEN + record.id: record.id})


def unanswered(txn: ActionTransaction) -> list[Record]:
    return [txn.require(each) for each in txn.raw.states(_OPEN, str).values()]


def record_answers(txn: ActionTransaction, answers: dict[str, PromptAnswer]) -> None:
    """By the actions' ids. Also gives up on those of sessions that ended long ago without a word."""
    for record in unanswered(txn):
        if record.id in answers:
            _record(txn, record, answers[record.id])
        elif record.state is not State.DISPATCHED and txn.now - record.at > _ABANDONED_SECONDS:
            _record(txn, record, "unknown")


def _record(txn: ActionTransaction, record: Record, answer: PromptAnswer) -> None:
    facts: dict[str, str] = {"answer": answer}
    if answer in ("confirmed", "declined"):
        # Never "separated": it rests on what the agent's own machine says.
        facts |= {"by": record.principal, "assurance": "local"}
    txn.note(record, ANSWERED, facts, states={_OPEN + record.id: None})
    if answer == "granted_unasked" and record.state in Move.DIVERGE.sources:
        record.needs_a_person = True
        record.awaits_readback = False
        txn.move(record, Move.DIVERGE, reason=Reason.of("granted_unasked"))
