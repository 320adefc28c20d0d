"""Builds a suite's checks, and grades one reply with all that apply to its case.

A check works in two steps. `expect` reads a case before any call is made, so a bad case is refused for free. `verify`
then compares a reply with what was expected. A check that cannot be evaluated gives an error, which is never a score.
Judges cost money, so `grade` runs the plain checks alone and `grade_judged` the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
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
from tallystick.evals.checks.kind import CheckContext, Declaration, ForbiddenTool, Measurement, Test, Unreadable
from tallystick.evals.checks.outcomes import CheckEntry, entry_of, shared
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.slices import Slices
from tallystick.evals.storage.results import CheckResult, CheckStatus
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.templates import Templates

TRUNCATED = ("max_tokens", "model_context_window_exceeded")


class Grade(NamedTuple):
    failure: str | None = None
    error: InfraError | None = None
    is_abstention: bool = False
    checks: dict[str, CheckResult] | None = None
    is_measured: bool = False
    """Its checks gave scores, and none passed or failed it."""


@dataclass(frozen=True)
class _Built:
    name: str
    slice: str | None
    test: Test[Any]
    kinds: frozenset[str]
    """Its own kind, and those of the checks inside it."""
    decides_refusal: bool
    declared: Declaration
    passed: CheckEntry
    """Its result for a bare pass, made once. The name in it is one that no other check has."""

    def without_reply(self, status: CheckStatus, expected: Any) -> CheckEntry:
        facts = self.declared.facts_without_reply
        return CheckEntry(self.passed.name, status, facts(expected) if facts else ())


class Expectations(NamedTuple):
    plain: list[tuple[_Built, Any]]
    judged: Sequence[tuple[_Built, Any]] = ()
    compared: Any = None
    """The question for the pairwise judge."""

    @property
    def on_refusal(self) -> Expectations:
        """Only the judges that decide whether a reply is a refusal."""
        return Expectations([], [each for each in self.judged if each[0].decides_refusal])

    def judged_among(self, names: Container[str]) -> Expectations:
        return Expectations([], [each for each in self.judged if each[0].passed.name in names])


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
        self.declarations: dict[str, Declaration] = {}
        """By the name that each check has in a trial's results. The second `regex` is `regex#2`."""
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
            passed = CheckEntry(self._own_name(name), "passed")
            if "pairwise" not in kinds:
                self.declarations[passed.name] = context.declared
            decides_refusal = bool(check.decides_refusal)
            self._checks.append(_Built(name, check.slice, test, kinds, decides_refusal, context.declared, passed))
        self._has_judges = self.uses("judge")
        self.digest = digest([_as_written(checks), content])

    def _own_name(self, name: str) -> str:
        if name not in self.declarations:
            return name
        self.declarations[name].is_ambiguous = True
        return next(own for number in count(2) if (own := f"{name}#{number}") not in self.declarations)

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
            return Grade(f"crashed: {reply.crash}", checks=unchecked(expected, "failed"))
        if reply.trace and (fault := reply.trace.fault):
            if fault.problem:
                return Grade(f"{fault.name}: {fault.problem}", checks=unchecked(expected, "failed"))
            if fault.unknown:
                error = InfraError("missing", f"{fault.name}: {fault.unknown}")
                return Grade(error=error, checks=unchecked(expected, "INFRA_ERROR"))
        grade = _verified(expected.plain, reply, expected.judged)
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
        return Grade("; ".join(filter(None, (problem, grade.failure))), checks=unchecked(expected, "failed"))

    @staticmethod
    def grade_judged(expected: Expectations, reply: Reply) -> Grade:
        return _verified(expected.judged, reply)

    @staticmethod
    def accepts_refusal(expected: Expectations) -> bool:
        """Whether the case has refusal checks, and a bare refusal satisfies them."""
        about_refusal = [(check, value) for check, value in expected.plain if "refusal" in check.kinds]
        if not about_refusal:
            return False
        grade = _verified(about_refusal, _REFUSAL)
        return grade.failure is None and grade.error is None


def unchecked(expected: Expectations, status: CheckStatus) -> dict[str, CheckResult]:
    """One status for every check, where there is no whole reply to check."""
    return shared(tuple(check.without_reply(status, value) for check, value in (*expected.plain, *expected.judged)))


def _as_written(checks: Check | list[Check]) -> Any:
    return msgspec.to_builtins(checks, enc_hook=lambda _: "function")


def _verified(expected: Sequence[tuple[_Built, Any]], reply: Reply, later: Sequence[tuple[_Built, Any]] = ()) -> Grade:
    """Every check runs, and an error outranks a failure, so the order of the checks does not matter.

    The `later` checks are only listed, as not asked.
    """
    failures: list[str] = []
    errors: list[InfraError] = []
    abstentions: list[InfraError] = []
    entries: list[CheckEntry] = []
    measured = 0
    for check, value in expected:
        try:
            found = check.test.verify(value, reply.text, reply)
            holds, seen = found
            if isinstance(found, Measurement):
                entry = entry_of(check.passed.name, found, check.declared)
            else:
                entry = check.passed if holds else CheckEntry(check.passed.name, "failed")
        except Unreadable as error:
            entry = check.without_reply("failed", value)
            seen = str(error)
        except Abstained as stop:
            abstentions.append(InfraError(stop.error.kind, f"{check.name}: {stop}"))
            entry = check.without_reply("abstained", value)
        except NoScore as stop:
            errors.append(InfraError(stop.error.kind, f"{check.name}: {stop}"))
            entry = check.without_reply("INFRA_ERROR", value)
        except Exception as error:  # noqa: BLE001 - whatever a reply does to a check, it is not a score
            errors.append(InfraError("harness", f"{check.name}: {describe(error)}"))
            entry = check.without_reply("INFRA_ERROR", value)
        entries.append(entry)
        if entry.status == "failed":
            failures.append(f"{check.name}: the reply {seen}")
        elif entry.status == "measured":
            measured += 1
    for check, _ in later:
        entries.append(CheckEntry(check.passed.name, "not_asked"))
    checks = shared(tuple(entries))
    if errors:
        return Grade(error=errors[0], checks=checks)
    if failures:
        return Grade("; ".join(failures), checks=checks)
    if abstentions:
        return Grade(error=abstentions[0], is_abstention=True, checks=checks)
    return Grade(None, None, False, checks, 0 < measured == len(expected))
