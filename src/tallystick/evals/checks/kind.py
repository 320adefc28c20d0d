"""The shape that every kind of check has."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tallystick.documents.nesting import decode_json
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.cases import Case
from tallystick.evals.normalise import normalise
from tallystick.evals.replies import NoScore, Reply
from tallystick.evals.suite import Check, Several
from tallystick.evals.tables import as_text
from tallystick.evals.templates import Templates

E = TypeVar("E")

_SPREADSHEET_ERRORS = frozenset({"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!"})

Finding = tuple[bool, str]
"""Whether the check holds, and what was seen. The words state a fact, so they serve under `not` as well."""


class Unreadable(Exception):
    """The reply lacks the thing to be checked. That fails the check, and `not` does not turn it into a pass."""


@dataclass(frozen=True)
class Test(Generic[E]):
    expect: Callable[[Case], E]
    """Works out what is expected. It runs for every case before any call, and raises `InputError`."""
    verify: Callable[[E, str, Reply], Finding]
    """Raises `NoScore` when the check cannot be evaluated."""


@dataclass(frozen=True)
class Setting:
    """One check as it was written."""

    check: Check
    place: Place
    templates: Templates
    content: list[Any]
    """Where a check adds what it read from files, for the digest of the checks."""
    judges: Callable[[Setting], Test[Any]]
    is_inner: bool = False
    is_negated: bool = False
    extractors: tuple[tuple[object, Callable[[str], str]], ...] = ()
    """What cuts the reply down before this check sees it, outermost first, each with its settings."""

    def comparable(self, text: str) -> str:
        if not self.check.exact:
            text = normalise(text).strip()
        return text.casefold() if self.check.ignore_case else text

    def refuse(self, case: Case, message: str) -> InputError:
        return InputError(f"for the check at {self.place}, {message}", case.where)

    def text(self, source: object, escape: Callable[[str], str] = str) -> Callable[[Case], str]:
        """One expected value, which may not be blank."""
        template = self.templates.make(source, self.place, escape)
        return lambda case: self._filled(template.value(case), case)

    def texts(self, source: object) -> tuple[bool, Callable[[Case], list[str]]]:
        """Whether any one value is enough, and the values. Text is never split at commas or into characters."""
        any_one, several = False, isinstance(source, Several)
        if isinstance(source, Several):
            if (source.any is None) == (source.all is None):
                raise self.place.error("give either `any` or `all`.")
            any_one = source.any is not None
            source = source.any if any_one else source.all
        templates = [
            self.templates.make(each, self.place) for each in (source if isinstance(source, list) else [source])
        ]

        def expect(case: Case) -> list[str]:
            values: list[Any] = []
            for template in templates:
                value = template.value(case)
                if several and isinstance(value, str) and not template.is_constant and value.lstrip().startswith('["'):
                    with suppress(ValueError):  # A list in a spreadsheet's cell.
                        value = decode_json(value, json.loads)
                values += value if isinstance(value, list) else [value]
            return [self._filled(value, case) for value in values or [""]]

        return any_one, expect

    def _filled(self, value: object, case: Case) -> str:
        text = as_text(value)
        if not normalise(text).strip():
            raise self.refuse(case, "the expected value is blank. Fill it in, or limit the check with `slice:`.")
        if text.strip() in _SPREADSHEET_ERRORS:
            raise self.refuse(case, f"the expected value is the spreadsheet error {text}. Fix its formula.")
        return text


def require_unhidden(reply: Reply, text: str) -> None:
    """That something is not there cannot be told from text in which a sensitive value was hidden."""
    if reply.trace and reply.trace.hides(text):
        raise NoScore("missing", "a sensitive value is hidden in what this check reads")


def nothing(_: Case) -> None:
    """For checks that expect the same of every case."""


def quote(text: str) -> str:
    return f'"{text}"' if len(text) <= 80 else f'"{text[:79]}…"'
