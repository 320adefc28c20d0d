"""Keeps a write that ended in MCP's `input_required` from running again before its question is answered.

The question is taken as the tool's word that it has done nothing yet, and with no readback nothing can check that. To
hold a retry for a person would break every tool that does ask first, since questions are often dropped. So a retry that
carries no answer gets the same question again, and the tool is not run. That costs a tool that asks first nothing.

Questions are kept in memory, and only for a while. A server's `requestState` may not outlive its process, and the
Python SDK's lasts ten minutes. The answer to a state that has lapsed is an error, which leaves the outcome unknown.
"""

from __future__ import annotations

import json
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from tallystick.guard.actions.action import Action

T = TypeVar("T")

KEPT_SECONDS = 300.0
MOST_KEPT = 10_000


def question_key(action: Action, request: object) -> Hashable:
    """The same for each attempt at one write. `request` is JSON data: all else that the question may depend on."""
    return action.tenant, action.principal, action.idempotency_key, json.dumps(request, sort_keys=True, default=repr)


class OpenQuestions(Generic[T]):
    """It is false while it is empty, so that an ordinary call need not work out a key."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._kept)

    def keep(self, key: Hashable, question: T) -> None:
        """For a call's first question only. A later one's state holds answers, which a new start must not inherit."""
        self._kept.setdefault(key, (time.monotonic() + KEPT_SECONDS, question))
        if len(self._kept) > MOST_KEPT:
            self._kept.popitem(last=False)

    def to_ask_again(self, key: Hashable, *, is_answered: bool) -> T | None:
        """What to reply in place of running the tool, if anything. An answer closes the question."""
        now = time.monotonic()
        while self._kept and next(iter(self._kept.values()))[0] <= now:
            self._kept.popitem(last=False)
        if is_answered:
            self._kept.pop(key, None)
        kept = self._kept.get(key)
        return kept[1] if kept else None
