"""A signed-in person's decisions. Each names what was on the screen, and counts only if that still stands."""

from __future__ import annotations

from typing import Annotated, ClassVar

import msgspec

from tallystick.console.queues import find
from tallystick.console.routing import Refusal
from tallystick.console.standing import signer_of
from tallystick.console.users import User
from tallystick.digest import digest
from tallystick.guard import approvals
from tallystick.guard.book import Book
from tallystick.guard.lifecycle import WAITING, State
from tallystick.guard.records import Record
from tallystick.guard.registry import Registry

Words = Annotated[str, msgspec.Meta(max_length=4000)]


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    verb: ClassVar[str]


class Approval(Decision):
    verb = "approve"
    digest: str


class Rejection(Decision):
    """`reason` is what the model is told."""

    verb = "reject"
    digest: str
    reason: Words = ""


class Resolution(Decision):
    """`state` is the one that was seen. After `applied: false`, the operation may run again."""

    verb = "resolve"
    state: State
    applied: bool
    note: Words = ""


class Acceptance(Decision):
    verb = "accept"
    state: State
    note: Words = ""


KINDS: tuple[type[Decision], ...] = (Approval, Rejection, Resolution, Acceptance)


def decide(registry: Registry, user: User, action_id: str, decision: Decision) -> Record:
    """Raises `Refusal` for a decision on something that has changed, and `NotPermitted` as the guard does."""
    found = find(registry, user, action_id)
    signer = signer_of(user, found)
    words = registry.keeper(found).text(getattr(decision, "reason", "") or getattr(decision, "note", ""))

    def work(book: Book) -> Record:
        record = book.require(found.id)
        match decision:
            case Approval(shown):
                _require_request(record, shown)
                approvals.approve(book, record, signer)
            case Rejection(shown):
                _require_request(record, shown)
                approvals.reject(book, record, signer, words)
            case Resolution(seen, applied):
                _require_state(record, seen)
                approvals.resolve(book, record, signer, applied, words)
            case Acceptance(seen):
                _require_state(record, seen)
                approvals.accept(book, record, signer, words)
        return record

    decided: Record = registry.commit(work).run()
    return decided


def _require_request(record: Record, shown: str) -> None:
    if record.request is None or record.state not in WAITING:
        raise Refusal(409, "This request is no longer waiting, so your decision was not recorded.")
    if digest(record.request.parts) != shown:
        raise Refusal(409, "This is not the request that was shown, so your decision was not recorded.")


def _require_state(record: Record, seen: State) -> None:
    if record.state is not seen:
        raise Refusal(409, "This action has changed since it was shown, so your decision was not recorded.")
