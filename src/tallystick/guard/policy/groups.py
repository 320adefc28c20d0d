"""Who may decide on an action: the approver groups as the policy has them now, not as they were when it asked.

A request stores its groups' members. They are replaced whenever it is read for a decision or a dispatch, and votes are
counted against the result. Nothing is voided on a reader's word, since a reader may have another policy than the
caller. The caller's own policy has the last word, when the approved call comes again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from tallystick.errors import InputError
from tallystick.guard.actions.lifecycle import WAITING, State
from tallystick.guard.actions.records import ApprovalRequest, Need, Record
from tallystick.identity import folded

if TYPE_CHECKING:
    from tallystick.guard.policy.policy import Policy

AUTOMATIC = "auto:"


def as_of_now(request: ApprovalRequest, policy: Policy) -> ApprovalRequest:
    """A copy of the request, with the present members of its groups."""
    groups = policy.project.config.approvers or {}

    def members(group: str | None, stored: tuple[str, ...] | None) -> tuple[str, ...] | None:
        # A policy that lacks the group, as in another folder, must not open the request to anyone.
        if group is None or group not in groups:
            return stored
        return tuple(dict.fromkeys(map(folded, groups[group])))

    needs = [
        msgspec.structs.replace(
            need, members=members(need.group, need.members), next_members=members(need.next_group, need.next_members)
        )
        for need in request.needs
    ]
    return msgspec.structs.replace(request, needs=needs)


def with_present_members(record: Record, policy: Policy) -> Record:
    """A copy of the action for deciding on or showing. While it is pending, former members' votes are left out."""
    if record.request is None:
        return record
    request = as_of_now(record.request, policy)
    if record.state is State.PENDING:
        request.votes = [
            vote for vote in request.votes if any(may_answer(need, request, vote) for need in request.needs)
        ]
    return msgspec.structs.replace(record, request=request)


def for_showing(record: Record, policy: Callable[[], Policy]) -> Record:
    """The same, where the policy can be read. Where it cannot, the action is still shown, and no one can decide."""
    if record.state in WAITING:
        with suppress(InputError):
            return with_present_members(record, policy())
    return record


def may_answer(need: Need, request: ApprovalRequest, name: str) -> bool:
    """`name` is folded, as votes are."""
    if name.startswith(AUTOMATIC):
        return need.auto is not None and name == folded(AUTOMATIC + need.auto)
    return (
        need.members is None
        or name in need.members
        or (need.cause in request.escalated and name in (need.next_members or ()))
    )


def votes_for(need: Need, request: ApprovalRequest) -> int:
    return sum(may_answer(need, request, vote) for vote in request.votes)


def has_quorum(request: ApprovalRequest) -> bool:
    return all(votes_for(need, request) >= need.quorum for need in request.needs)


def has_lost_quorum(request: ApprovalRequest, policy: Policy) -> bool:
    """Of an approved request: it rests on someone who has since left the group. A trial's script casts no vote."""
    return bool(request.votes) and not has_quorum(as_of_now(request, policy))
