"""Lets a limit that was edited go on from what its earlier wordings had counted.

Usage is stored under a limit's whole wording. So the ledger also keeps each set of limits that has been in force, and
a limit adds the usage of the one that it replaced in each earlier set. A call was counted under one set only, so
nothing is counted twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from tallystick.config.rules import Names
from tallystick.guard.commands.matching import listed

WORDINGS = "limit-wordings"
_MOST_SETS = 100


class Wording(msgspec.Struct, frozen=True, omit_defaults=True):
    """What decides which calls a limit counts, and how. The maximum does not, nor the limit's place in the file."""

    per: str
    width: str
    """Of a bucket, in seconds."""
    tool: Names | None = None
    server: str | None = None
    when: str | None = None
    sum: str | None = None
    shell: Names | None = None
    path: Names | None = None
    access: str | None = None
    restart: str | None = None
    sql: str | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Stored usage is found by this, so it must stay as it is."""
        identity: tuple[object, ...] = (self.tool, self.server, self.when, self.per, self.sum, self.width)
        if self.shell or self.path:
            identity += (self.shell, self.path, self.access)
        if self.sql:
            identity += ("sql", self.sql)
        return identity if self.restart is None else (*identity, self.restart)


History = list[list[Wording]]
"""The sets of limits under which calls have been counted, oldest first."""


def extended(history: History, current: list[Wording]) -> History | None:
    """The history to store once a call is counted under `current`, or None if it has all of those."""
    if all(any(wording in each for each in history) for wording in current):
        return None
    return [*history, current][-_MOST_SETS:]


def replaced_by(
    wording: Wording, current: Sequence[Wording], history: History, covers: Callable[[str], bool]
) -> list[Wording]:
    """The earlier wordings of a limit. `covers` says whether a tool pattern names the tool that is being called."""
    found: list[Wording] = []
    for earlier in history:
        if wording in earlier:
            continue
        alike = [each for each in earlier if each not in current and _counts_the_same(each, wording, covers)]
        if alike and not any(each in found for each in alike):
            found.append(max(alike, key=lambda each: _likeness(each, wording)))
    return found


def _counts_the_same(old: Wording, new: Wording, covers: Callable[[str], bool]) -> bool:
    if old.restart != new.restart or (old.sum is None) != (new.sum is None):
        return False
    if old.width == "inf" and new.width != "inf":
        return False  # A count for all time has no dates, so it would never leave a window.
    old_parts = {*listed(old.shell), *listed(old.path)}
    new_parts = {*listed(new.shell), *listed(new.path)}
    if old_parts or new_parts:
        return any(one.startswith(other) or other.startswith(one) for one in old_parts for other in new_parts)
    return any(pattern in listed(new.tool) or covers(pattern) for pattern in listed(old.tool))


def _likeness(old: Wording, new: Wording) -> int:
    return sum(getattr(old, name) == getattr(new, name) for name in Wording.__struct_fields__)
