"""Finds actions for a user. Every page and API route looks through here, so no other tenant's action exists."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tallystick.console.routing import Refusal
from tallystick.console.users import AGENTS, User
from tallystick.guard.book import ACTIONS, Book
from tallystick.guard.lifecycle import WAITING, State
from tallystick.guard.records import Record
from tallystick.guard.registry import Registry
from tallystick.ledger.transaction import decode_state

MOST_SCANNED = 5000
"""For one page of the history, which keeps it quick for a tenant with few actions among many."""
_ID_START, _ID_DIGITS = "act_", "0123456789abcdef"


def may_see(user: User, record: Record) -> bool:
    if user.has(AGENTS):
        return record.authenticated and (record.principal, record.tenant) == (user.principal, user.tenant)
    return user.tenant in (None, record.tenant)


def find(registry: Registry, user: User, action_id: str) -> Record:
    """By its whole id, once a dead owner or a passed deadline has taken effect."""
    with suppress(StopIteration):
        record = next(registry.records(action_id, None))
        if record.id == action_id and may_see(user, record):
            return registry.current(action_id, None)
    raise Refusal(404, "There is no such action.")


def inbox(registry: Registry, user: User) -> list[Record]:
    """What waits for a decision, the nearest deadline first."""
    found = [each for each in registry.refresh(user.tenant) if each.state is State.PENDING]
    return sorted(found, key=lambda each: (each.request.deadline if each.request else 0, each.id))


def attention(registry: Registry, user: User) -> list[Record]:
    """Unknown, disputed and unrecovered outcomes, oldest first."""
    return sorted((each for each in registry.refresh(user.tenant) if each.state not in WAITING), key=lambda one: one.id)


def history(registry: Registry, user: User, before: str | None, size: int) -> tuple[list[Record], str | None]:
    """Newest first, and the id from which the next page goes on. That id may be another tenant's."""
    found: list[Record] = []
    with registry.ledger.store.read() as snapshot:
        rows = (row for prefix in _below(before) for row in snapshot.states(ACTIONS + prefix, backwards=True))
        for key, value in islice(rows, MOST_SCANNED):
            record = decode_state(key, value, Record)
            if may_see(user, record):
                found.append(record)
            if len(found) == size:
                break
        last = record.id if next(rows, None) else None

    def as_of_now(book: Book) -> list[Record]:
        book.collect_orphans(to_read_back=False)
        return [book.require(each.id) for each in found]

    return registry.commit(as_of_now).run(), last


def _below(action_id: str | None) -> Iterator[str]:
    """The prefixes of all lower ids, highest first."""
    if action_id is None:
        yield ""
        return
    for at in reversed(range(len(_ID_START), len(action_id))):
        yield from (action_id[:at] + digit for digit in reversed(_ID_DIGITS) if digit < action_id[at])
