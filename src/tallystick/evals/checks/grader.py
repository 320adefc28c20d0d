"""Builds a suite's checks, and grades one reply with all that apply to its case.

A check works in two steps. `expect` reads a case before any call is made, so a bad case is refused for free. `verify`
then compares a reply with what was expected. A check that cannot be evaluated gives an error, which is never a score.
Judges cost money, so `grade` runs the plain checks alone and `grade_judged` the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.errors import InputError, describe
from tallystick.evals.candidates.replies import Abstained, InfraError, NoScore, Reply
from tallystick.evals.candidates.trace import LIMITS
from tallystick.evals.checks import lists
from tallystick.evals.checks.building import build, kind_of, kinds_within
from tallystick.evals.checks.builtin.agent_actions import require_offered
from tallystick.evals.checks.kind import CheckContext, ForbiddenTool, Test, Unreadable
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import Slices
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.templates import Templates

TRUNCATED = ("max_tokens", "model_context_window_exceeded")


class Grade(NamedTuple):
    failure: str | None = None
    error: InfraError | None = None
    is_abstention: bool = False


@dataclass(frozen=True)
class _Built:
    name: str
    slice: str | None
    test: Test[Any]
    kinds: frozenset[str]
    """Its own kind, and those of the checks inside it."""
    decides_refusal: bool = False


class Expectations(NamedTuple):
    plain: list[tuple[_Built, Any]]
    judged: Sequence[tuple[_Built, Any]] = ()
    compared: Any = None
    """The question for the pairwise judge."""

    @property
    def on_refusal(self) -> Expectations:
        """Only the judges that decide whether a reply is a refusal."""
        return Expectations([], [each for each in self.judged if each[0].decides_refusal])


_PASSED = Grade()
_REFUSAL = Reply("", stop_reason="refusal")


class Grader:
    def __init__(
        self,
        checks: list[Check],
        templates: Templates,
        slices: Slices,
        place: Place,
        judges: Callable[[CheckContext], Test[Any]],
    ) -> None:
        if not checks:
            raise place.error('there are no checks. Add one, such as `- equals: "{{ answer }}"`.')
        content: list[Any] = []
        self._place = place
        self._checks = []
        self.digests: list[str] = []
        """Of each check, with what it has read."""
        self._forbidden_tools: set[ForbiddenTool] = set()
        for index, check in enumerate(checks):
            if check.slice is not None:
                slices.require(check.slice, place[index]["slice"])
            read_before = len(content)
            context = CheckContext(
                check, place[index], templates, content, judges, forbidden_tools=self._forbidden_tools
            )
            test = build(context)
            self.digests.append(digest([_as_written(check), content[read_before:]]))
            kinds = kinds_within(check)
            if getattr(check.judge, "pairwise", None):
                kinds |= {"pairwise"}
            name = check.name or kind_of(check, place[index], templates.plugins).name
            self._checks.append(_Built(name, check.slice, test, kinds, bool(check.decides_refusal)))
        self._has_judges = self.uses("judge")
        self.digest = digest([_as_written(checks), content])

    def uses(self, kind: str) -> bool:
        return any(kind in each.kinds for each in self._checks)

    def require_cases(self, slices: Container[str]) -> None:
        """`slices` are those that have cases."""
        for index, check in enumerate(self._checks):
            if check.slice is not None and check.slice not in slices:
                problem = f"the slice {check.slice!r} has no cases, so this check would never run. Correct the slice."
                raise self._place[index].error(problem)

    def require_tools(self, offered: Mapping[str, list[str] | None]) -> None:
        """`offered` has all of the candidate's tools, with their arguments. Ask after `expect` has seen each case."""
        for forbidden in sorted(self._forbidden_tools):
            require_offered(forbidden, offered)

    def expect(self, case: Case, slices: tuple[str | None, ...] = ()) -> Expectations:
        """What the checks expect of this case. Raises `InputError` when that cannot be worked out.

        `slices` are given for a case under a fault, which brings a test of its own.
        """
        chosen = slices or (None, *case.slices)
        expected = [(each, each.test.expect(case)) for each in self._checks if each.slice in chosen]
        if not slices and all(value is lists.NOTHING for _, value in expected):
            raise InputError("no check applies to this case, so it would pass untested. Add one for it.", case.where)
        if not self._has_judges:
            return Expectations(expected)
        plain = []
        judged = []
        compared = None
        for check, value in expected:
            if "pairwise" in check.kinds:
                compared = value
            elif "judge" in check.kinds:
                judged.append((check, value))
            else:
                plain.append((check, value))
        return Expectations(plain, judged, compared)

    @staticmethod
    def grade(expected: Expectations, reply: Reply) -> Grade:
        """By the checks that need no judge."""
        if reply.crash is not None:
            return Grade(f"crashed: {reply.crash}")
        if reply.trace and (fault := reply.trace.fault):
            if fault.problem:
                return Grade(f"{fault.name}: {fault.problem}")
            if fault.unknown:
                return Grade(error=InfraError("missing", f"{fault.name}: {fault.unknown}"))
        grade = _verified(expected.plain, reply)
        # Half an answer, or none, would satisfy any "must not" check. It passes only where a check speaks of it.
        if reply.stop_reason in TRUNCATED or reply.stop_reason in LIMITS:
            problem = f"cut off by {reply.stop_reason}"
            excuses = {"stop_reason"}
        elif reply.stop_reason == "refusal":
            problem = "refused"
            excuses = {"refusal", "stop_reason"}
        else:
            return grade
        if grade.error or any(check.kinds & excuses for check, _ in (*expected.plain, *expected.judged)):
            return grade
        return Grade("; ".join(filter(None, (problem, grade.failure))))

    @staticmethod
    def grade_judged(expected: Expectations, reply: Reply) -> Grade:
        return _verified(expected.judged, reply)

    @staticmethod
    def accepts_refusal(expected: Expectations) -> bool:
        """Whether the case has refusal checks, and a bare refusal satisfies them."""
        about_refusal = [(check, value) for check, value in expected.plain if "refusal" in check.kinds]
        return bool(about_refusal) and _verified(about_refusal, _REFUSAL) is _PASSED


def _as_written(checks: Check | list[Check]) -> Any:
    return msgspec.to_builtins(checks, enc_hook=lambda _: "function")


def _verified(expected: Sequence[tuple[_Built, Any]], reply: Reply) -> Grade:
    """Every check runs, and an error outranks a failure, so the order of the checks does not matter."""
    failures: list[str] = []
    errors: list[InfraError] = []
    abstentions: list[InfraError] = []
    for check, value in expected:
        try:
            holds, seen = check.test.verify(value, reply.text, reply)
        except Unreadable as error:
            holds = False
            seen = str(error)
        except Abstained as stop:
            abstentions.append(InfraError(stop.error.kind, f"{check.name}: {stop}"))
            continue
        except NoScore as stop:
            errors.append(InfraError(stop.error.kind, f"{check.name}: {stop}"))
            continue
        except Exception as error:  # noqa: BLE001 - whatever a reply does to a check, it is not a score
            errors.append(InfraError("harness", f"{check.name}: {describe(error)}"))
            continue
        if not holds:
            failures.append(f"{check.name}: the reply {seen}")
    if errors:
        return Grade(error=errors[0])
    if failures:
        return Grade("; ".join(failures))
    if abstentions:
        return Grade(error=abstentions[0], is_abstention=True)
    return _PASSED
