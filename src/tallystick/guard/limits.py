"""Limits on a count or a sum over a rolling window.

Usage is kept in buckets of 1/24 of the window, and a bucket counts until all of it has left the window. So a limit is
never exceeded in any stretch of that length, and may hold on for up to 1/24 longer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Protocol

from tallystick.config import Limit
from tallystick.documents.settings import Place, seconds
from tallystick.guard.conditions import Expression, Facts, Unevaluable
from tallystick.guard.records import Charge

BUCKETS = 24

Buckets = dict[int, Decimal]


class Usage(Protocol):
    now: float

    def used(self, key: str) -> Buckets: ...


class Meter:
    def __init__(self, limit: Limit, place: Place) -> None:
        self._limit = limit
        self._per = Expression(limit.per, place["per"], "STRING", "INT", "UINT")
        self._sum = None if limit.sum is None else Expression(limit.sum, place["sum"], "INT", "UINT", "DOUBLE")
        self._width = math.inf if limit.every is None else seconds(limit.every, place["every"]) / BUCKETS
        if not self._width:
            raise place["every"].error("a window of no time limits nothing. Give one such as 1d, or remove the key.")
        self._max = Decimal(str(limit.max))
        # Not the maximum or the rule's place in the file: changing those must not wipe what was used.
        self._identity: tuple[object, ...] = (
            limit.tool,
            limit.server,
            limit.when,
            limit.per,
            limit.sum,
            str(self._width),
        )
        if limit.shell or limit.path:
            self._identity += (limit.shell, limit.path, limit.access)

    def measure(self, facts: Facts, usage: Usage, key: Callable[..., str]) -> tuple[Charge, str]:
        """What this call would use, and if that is too much, the words for it. Raises `Unevaluable`."""
        amount = Decimal(str(self._sum.value(facts))) if self._sum else Decimal(1)
        if self._sum and not (amount.is_finite() and amount >= 0):
            raise Unevaluable(f"`{self._sum.source}` is negative or not finite")
        name = "limit/" + key(facts.named["tenant"], self._identity, str(self._per.value(facts)))
        charge = Charge(name, int(usage.now // self._width), str(amount))
        if sum(charged(charge, usage).values()) <= self._max:
            return charge, ""
        limit = self._limit
        window = "" if limit.every is None else f" in {limit.every}"
        return charge, f"It would pass the limit of {limit.max:,} {limit.sum or 'calls'} per {limit.per}{window}"


def charged(charge: Charge, usage: Usage) -> Buckets:
    buckets = {bucket: used for bucket, used in usage.used(charge.key).items() if bucket >= charge.bucket - BUCKETS}
    buckets[charge.bucket] = buckets.get(charge.bucket, Decimal(0)) + Decimal(charge.amount)
    return buckets


def refunded(charge: Charge, usage: Usage) -> Buckets:
    buckets = usage.used(charge.key)
    if charge.bucket in buckets:
        buckets[charge.bucket] -= Decimal(charge.amount)
    return buckets
