"""A pause holds writes until a person lifts it. It is a state in the ledger, so every host obeys it at its next call.

Witnesses remember the patterns that are paused. A ledger that has lost a pause, as an older backup has, gets it back
before it does any other work (`continuity.py`).
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

import msgspec

from tallystick.errors import InputError
from tallystick.ledger.continuity.gaps import moment
from tallystick.ledger.transaction import Transaction

PAUSES = "ledger/pauses"
"""The key of the state."""
EVERY_TOOL = "*"
# Both are bounded so that all the patterns fit in a witness.
MOST_PAUSES = 32
_PATTERN = re.compile(r"[\w*?\[\]!./-]{1,200}", re.ASCII)


class Pause(msgspec.Struct, frozen=True):
    tool: str
    """A tool's name or a pattern, as in a rule."""
    by: str | None
    """None for a pause that was put back after the ledger had lost it."""
    at: float
    """In seconds since 1970."""

    @property
    def what(self) -> str:
        return "All writes" if self.tool == EVERY_TOOL else f"Writes by {self.tool}"

    @property
    def notice(self) -> str:
        """What an operator is told."""
        if self.by is None:
            return f"{self.what} are paused, as they were before the ledger lost its newest events."
        return f"{self.what} are paused, by {self.by} since {moment(self.at)}."


class Pauses(msgspec.Struct, frozen=True):
    standing: list[Pause] = []
    lifted_at: float = 0
    """When a person last lifted one. What a witness saw before that is out of date."""


NO_PAUSES = Pauses()


def pauses_in(transaction: Transaction) -> Pauses:
    return transaction.state(PAUSES, Pauses) or NO_PAUSES


def record_pause(transaction: Transaction, tool: str, facts: dict[str, str], note: str) -> Pause:
    """`facts` say who pauses. Raises `InputError` for a pattern that can match no tool, or for one too many."""
    if not _PATTERN.fullmatch(tool):
        raise InputError(f"{tool[:200]!r} can match no tool, so nothing was paused. Give a name or a pattern: send_*.")
    earlier = pauses_in(transaction)
    others = [each for each in earlier.standing if each.tool != tool]
    if len(others) >= MOST_PAUSES and tool != EVERY_TOOL:
        raise InputError(f"{MOST_PAUSES} patterns are paused already, so this one was not. Pause all writes instead.")
    pause = Pause(tool, facts["by"], time.time())
    # Only an armed ledger has witnesses.
    states = {**transaction.arming, PAUSES: Pauses([*others, pause], earlier.lifted_at)}
    transaction.append("ledger", "paused", {**facts, "tool": tool}, payload=note or None, states=states)
    return pause


def lift_pauses(transaction: Transaction, lifted: list[Pause], facts: dict[str, str], note: str) -> None:
    """`facts` say who lifts them."""
    left = [each for each in pauses_in(transaction).standing if each not in lifted]
    recorded = {**facts, "tools": [each.tool for each in lifted]}
    transaction.append("ledger", "unpaused", recorded, payload=note or None, states={PAUSES: Pauses(left, time.time())})


def with_lost(pauses: Pauses, tools: Iterable[str]) -> Pauses:
    """`pauses`, and one more for each of the patterns that it lacks."""
    known = {each.tool for each in pauses.standing}
    lost = [Pause(tool, None, time.time()) for tool in dict.fromkeys(tools) if tool not in known]
    return Pauses([*pauses.standing, *lost], pauses.lifted_at)


def put_back(transaction: Transaction, tools: Iterable[str]) -> None:
    """Pauses again those of the patterns that the ledger has lost."""
    earlier = pauses_in(transaction)
    if (whole := with_lost(earlier, tools)) != earlier:
        facts = {"tools": [each.tool for each in whole.standing if each not in earlier.standing]}
        transaction.append("ledger", "pause_kept", facts, states={PAUSES: whole})
