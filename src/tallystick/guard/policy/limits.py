"""Limits on a count or a sum over a rolling window.

Usage is kept in buckets of 1/24 of the window, and a bucket counts until all of it has left the window. So a limit is
never exceeded in any stretch of that length, and may hold on for up to 1/24 longer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from typing import Protocol

from tallystick.config import Limit
from tallystick.config.project import in_claude_code
from tallystick.documents.settings import Place, seconds
from tallystick.guard.actions.records import Charge
from tallystick.guard.policy.conditions import Expression, Facts, Unevaluable
from tallystick.guard.policy.succession import History, Wording, replaced_by
from tallystick.identity import folded
from tallystick.locales.reasons import Reason

BUCKETS = 24

Buckets = dict[int, Decimal]


class Usage(Protocol):
    now: float

    def used(self, key: str) -> Buckets: ...

    def wordings(self) -> History: ...


class Meter:
    def __init__(self, limit: Limit, place: Place) -> None:
        self._limit = limit
        self._per = Expression(limit.per, place["per"], "STRING", "INT", "UINT")
        self._sum = None if limit.sum is None else Expression(limit.sum, place["sum"], "INT", "UINT", "DOUBLE")
        self._width = math.inf if limit.every is None else seconds(limit.every, place["every"]) / BUCKETS
        if not self._width:
            raise place["every"].error("a window of no time limits nothing. Give one such as 1d, or remove the key.")
        self._max = Decimal(str(limit.max))
        self.wording = Wording(
            per=limit.per,
            width=str(self._width),
            tool=limit.tool,
            server=limit.server,
            when=limit.when,
            sum=limit.sum,
            shell=limit.shell,
            path=limit.path,
            access=limit.access,
            restart=limit.restart,
            sql=limit.sql,
        )
        self._identity = self.wording.identity

    def measure(
        self, facts: Facts, usage: Usage, key: Callable[..., str], current: list[Wording]
    ) -> tuple[Charge, Reason | None]:
        """What this call would use, and if that is too much, the reason. Raises `Unevaluable`.

        `current` are all the limits in force.
        """
        amount = Decimal(str(self._sum.value(facts))) if self._sum else Decimal(1)
        if self._sum and not (amount.is_finite() and amount >= 0):
            raise Unevaluable(f"`{self._sum.source}` is negative or not finite")
        tenant = facts.named["tenant"]
        per = str(self._per.value(facts))
        charge = Charge("limit/" + key(tenant, self._identity, per), int(usage.now // self._width), str(amount))
        total = sum(charged(charge, usage).values())
        for earlier in replaced_by(self.wording, current, usage.wordings(), partial(_names_the_tool, facts)):
            buckets = usage.used("limit/" + key(tenant, earlier.identity, per))
            total += self._still_counting(buckets, float(earlier.width), usage.now)
        if total <= self._max:
            return charge, None
        limit = self._limit
        most = f"{limit.max:,}"
        what = limit.sum or Reason.of("calls")
        if limit.every is None:
            return charge, Reason.of("over_limit", limit=most, what=what, per=limit.per)
        return charge, Reason.of("over_limit_in_window", limit=most, what=what, per=limit.per, window=f"{limit.every}")

    def _still_counting(self, buckets: Buckets, width: float, now: float) -> Decimal:
        """What an earlier wording used in buckets that are at least partly in this one's window."""
        start = now - self._width * BUCKETS
        return sum((used for bucket, used in buckets.items() if (bucket + 1) * width > start), Decimal(0))


def _names_the_tool(facts: Facts, pattern: str) -> bool:
    tool = facts.named["tool"] or ""
    names = tool, in_claude_code(facts.named["server"] or "", tool), *facts.declared.formerly
    return any(fnmatchcase(folded(name), folded(pattern)) for name in names)


def charged(charge: Charge, usage: Usage) -> Buckets:
    buckets = {bucket: used for bucket, used in usage.used(charge.key).items() if bucket >= charge.bucket - BUCKETS}
    buckets[charge.bucket] = buckets.get(charge.bucket, Decimal(0)) + Decimal(charge.amount)
    return buckets


def refunded(charge: Charge, usage: Usage) -> Buckets:
    buckets = usage.used(charge.key)
    if charge.bucket in buckets:
        buckets[charge.bucket] -= Decimal(charge.amount)
    return buckets
