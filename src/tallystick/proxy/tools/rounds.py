"""Calls whose server answers `input_required`.

Under 2026-07-28 a question ends its request, and the client's answer is a new request, which may come late, at
another proxy, or never. So each round is an action of its own, which the policy judges afresh. One that ended in a
question is NOT_APPLIED, and holds no key and no share of a limit.

The ledger names that action by the call and the server's `requestState`. The round that answers it takes over its
approval, if that still covers the call, and removes the name as it is dispatched. So an approval is used up once.

Only the question itself is kept in the proxy's memory, for a retry that has no answer (`guard/questions.py`).
"""

from __future__ import annotations

import json
from collections.abc import Hashable
from contextlib import suppress

from tallystick.guard.actions.action import Action, current_action
from tallystick.guard.actions.names import ROUNDS
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.execution.call import Origin
from tallystick.guard.questions import question_key
from tallystick.guard.tools.tool import Tool
from tallystick.guard.vault import Vault
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame
from tallystick.proxy.tools.expressions import Undecided
from tallystick.proxy.transports.link import Link


def is_question(reply: Frame) -> bool:
    return not reply.failed and reply.result.get("resultType") == "input_required"


def is_answer(request: Frame) -> bool:
    return "requestState" in request.params or "inputResponses" in request.params


def opens_exchange(request: Frame, question: Frame) -> bool:
    """Whether it is the call's first question, and one whose answer can be told from a retry."""
    return not is_answer(request) and bool(question.result.get("requestState") or question.result.get("inputRequests"))


def key_in_memory(action: Action, link: Link, request: Frame) -> Hashable:
    """A question may hold only for the server's process that asked it, and for a client that can do as this one can."""
    return link, question_key(action, [frames.member(request.params, "arguments"), frames.envelope_of(request)])


def is_declined(request: Frame) -> bool:
    """Whether the user refused or dismissed any of the server's questions."""
    answers = frames.member(request.params, "inputResponses").values()
    return any(isinstance(each, dict) and each.get("action") in ("decline", "cancel") for each in answers)


def key_of(vault: Vault, server: str, origin: Origin, request: Frame, state: object) -> str:
    """Names the round of that call which gave `state` as its `requestState`."""
    who = origin.tenant, origin.principal, origin.scope, origin.delivery
    call = server, request.params["name"], frames.member(request.params, "arguments")
    return ROUNDS + vault.digest_bytes(json.dumps([who, call, state], sort_keys=True).encode())


def note_question(txn: ActionTransaction, action_id: str, key: str) -> None:
    record = txn.require(action_id)
    # A refusal is final for its delivery, whereas the answer comes under the same `tool_use` id.
    record.refused = False
    txn.save(record, "input_requested", states={key: record.id})


def note_declined(txn: ActionTransaction, key: str) -> Record | None:
    """Ends the round that asked, and with it its approval."""
    if asked := txn.named_by(key):
        txn.note(asked, "input_declined", states={key: None})
    return asked


async def has_left_effect(tool: Tool) -> bool:
    """Whether the running action's readback shows that the server acted before it asked."""
    if tool.readback is None:
        return False
    with suppress(Undecided, TimeoutError):
        status = (await tool.readback(current_action())).status
        # With no backup to compare it with, a target that the call has yet to overwrite is a mismatch too.
        return bool(status == "match" or (status == "mismatch" and tool.backup))
    return False
