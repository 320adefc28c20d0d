"""Gives a form that is submitted twice in a moment the first one's answer. `gestures.py` says why."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.responses import Response

T = TypeVar("T")

REPEAT_SECONDS = 2.0


@dataclass
class _Submission:
    lock: threading.Lock = field(default_factory=threading.Lock)
    redirect: Response | None = None
    """The answer that the browser was given once the form had been dealt with."""
    last_seen: float = field(default_factory=time.monotonic)


class Repeats:
    """The forms that were just submitted. Another server process would refuse a repeat as stale, which is safe too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: dict[Hashable, _Submission] = {}

    def once(self, form: Hashable, decide: Callable[[], T]) -> T | Response:
        with self._lock:
            oldest = time.monotonic() - REPEAT_SECONDS
            self._recent = {
                key: each for key, each in self._recent.items() if each.last_seen > oldest or each.lock.locked()
            }
            submission = self._recent.setdefault(form, _Submission())
        with submission.lock:
            reply = submission.redirect or decide()
            if isinstance(reply, Response):  # A refusal is a page, and its form may be corrected and sent again.
                submission.redirect = reply
            submission.last_seen = time.monotonic()
        return reply
