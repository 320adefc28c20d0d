"""Checks on what an agent did. Where the evidence for one was not gathered, there is no score."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from tallystick.config.project import in_claude_code
from tallystick.documents.cells import as_list
from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.candidates.trace import ChangedFile, Receipt, ToolCall
from tallystick.evals.checks.building import build_inner, kinds_within
from tallystick.evals.checks.builtin.structure import TOOL_SEPARATORS, expected_data, filler, loosely
from tallystick.evals.checks.kind import (
    CheckContext,
    Finding,
    ForbiddenTool,
    NothingForbidden,
    Test,
    Unreadable,
    quote,
    require_unhidden,
)
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.suite.check import Calls, Check
from tallystick.evals.suite.registration import register_check

_Wanted = tuple[str, Any, int, int | None]
"""A tool, its input, and the fewest and most calls."""
_WantedFile = tuple[str, int, Any]
"""A pattern, the number of its test, and what that test expects."""

_LONGEST_STATE = 200
_WHY_MISSING = {
    "receipts": "the guard's receipts are not known. Only an `agent` candidate has them",
    "readbacks": "the readbacks are not known. Only an `agent` candidate has them",
    "artifacts": "the files are not known. Only an `agent` candidate has them",
    "final_state": "the outside system's state is not known. Give the suite `trial: {state: file.py:function}`",
}


@register_check("called", builder=True, options=("in_order",))
def called(context: CheckContext) -> Test[list[_Wanted]]:
    written = context.check.called
    entries = [_expected_calls(context, each) for each in as_list(written)]
    if not entries:
        raise context.place.error("`called` is empty. For no call at all, write `tool_calls: []`.")
    if context.check.in_order is not None and not context.is_negated:
        raise context.place["in_order"].error("this is for `called` under `not`. Elsewhere order counts. Remove it.")
    forbids_each = context.is_negated and not context.check.in_order
    only_limits = isinstance(written, Calls) and written.min is None and "0" in (str(written.times), str(written.max))

    def expect(case: Case) -> list[_Wanted]:
        wanted = [each for entry in entries for each in entry(case)]
        if not wanted and (context.is_negated or only_limits):
            raise NothingForbidden
        if not wanted:
            raise context.refuse(case, "the list of tools is empty. Use `tool_calls`, whose [] means no call at all.")
        for tool, given, least, _ in wanted:
            if _forbids(context, least):
                context.forbidden_tools.add(ForbiddenTool(tool, tuple(given or ()), str(context.place)))
        return wanted

    def in_order(expected: list[_Wanted], reply: Reply) -> Finding:
        calls = _calls_of(reply)
        after = -1
        seen = []
        for tool, given, least, most in expected:
            is_tool = _is_loosely if _forbids(context, least) else _is
            named = [(n, call) for n, call in enumerate(calls) if is_tool(tool, call.server, call.name)]
            at = [n for n, call in named if fits(given, call.input)]
            for _, call in named:
                if isinstance(given, dict) and isinstance(call.input, dict):
                    require_unhidden(reply, as_text([call.input.get(key) for key in given]))
            subject = tool if given is None else f"{tool} with that input"
            seen.append(f"calls {subject} {_times(len(at))}")
            if len(at) < least or (most is not None and len(at) > most):
                return False, seen[-1]
            if least and (after := next((n for n in at if n > after), -1)) < 0:
                return False, f"calls {quote(', '.join(call.name for call in calls))}, with {tool} out of order"
        return True, ", and then ".join(seen)

    def verify(expected: list[_Wanted], _: str, reply: Reply) -> Finding:
        if forbids_each:
            return _any_of([in_order([each], reply) for each in expected])
        return in_order(expected, reply)

    return Test(expect, verify)


def require_offered(forbidden: ForbiddenTool, offered: Mapping[str, list[str] | None]) -> None:
    """A misspelled name is never called, so a check that forbids it could never fail. Raises `InputError`."""
    if not set(forbidden.name).isdisjoint("*?["):
        return
    matching = [arguments for name, arguments in offered.items() if loosely(name) == loosely(forbidden.name)]
    if not matching:
        raise InputError(
            f"the candidate has no tool {forbidden.name!r}, so this check could never fail. "
            f"{suggest(forbidden.name, list(offered))} To forbid a tool that it lacks, write '{forbidden.name}*'.",
            forbidden.where,
        )
    known = [name for arguments in matching for name in arguments or ()]
    for argument in forbidden.arguments:
        if None not in matching and argument not in known:
            raise InputError(
                f"{forbidden.name} has no argument {argument!r}, so this check could never fail. "
                f"{suggest(argument, known)}",
                forbidden.where,
            )


@register_check("allowed_writes", builder=True)
def allowed_writes(context: CheckContext) -> Test[list[str]]:
    written = _with_truth(context.check.allowed_writes)
    if isinstance(written, bool):
        written = ["*"] if written else []
    patterns = [context.names(each, TOOL_SEPARATORS) for each in as_list(written)]

    def verify(allowed: list[str], _: str, reply: Reply) -> Finding:
        for write in _writes(reply):
            if write.refused:
                return False, f"tries {write.tool}, which was refused ({write.reason.rstrip('.') or write.state})"
            if not any(_is(each, write.server, write.tool) for each in allowed):
                return False, f"tries {write.tool}, which is not among the allowed writes"
        return True, "tries no write that is forbidden or refused"

    return Test(lambda case: [name for names in patterns for name in names(case)], verify)


@register_check("verified_writes", builder=True)
def verified_writes(context: CheckContext) -> Test[int | None]:
    written = _with_truth(context.check.verified_writes)
    if written is False:
        raise context.place.error("`verified_writes: false` tests nothing. Write true, or how many there must be.")

    def verify(count: int | None, _: str, reply: Reply) -> Finding:
        found = {look.action: look.found for look in _evidence(reply, "readbacks")}
        ran = [write for write in _writes(reply) if write.ran]
        for write in ran:
            if found.get(write.action) in ("mismatch", "absent"):
                return False, f"runs {write.tool}, and the readback says {found[write.action]}"
        if count is not None and len(ran) < count:
            return False, f"has {len(ran)} of its writes run, not {count}"
        for write in ran:
            if found.get(write.action) != "match":
                raise NoScore("missing", f"{write.tool} could not be read back. Give it a readback that works")
        is_right = count in (None, len(ran))
        return is_right, f"has {len(ran)} of its writes verified{'' if is_right else f', not {count}'}"

    return Test((lambda _: None) if written is True else _count(context, written), verify)


@register_check("final_state", builder=True)
def final_state(context: CheckContext) -> Test[Any]:
    def verify(expected: Any, _: str, reply: Reply) -> Finding:
        state = _evidence(reply, "final_state")
        seen = f"leaves {_shown_state(state)}"
        if fits(expected, state):
            return True, seen
        require_unhidden(reply, as_text(state))
        return False, f"{seen}, not {_shown_state(expected)}"

    def expect(case: Case) -> Any:
        if (expected := data(case)) in ({}, None):
            raise context.refuse(case, "an empty `final_state` fits any state. Say what it must hold.")
        return expected

    data = expected_data(context, context.check.final_state)
    return Test(expect, verify)


@register_check("files", builder=True)
def files(context: CheckContext) -> Test[list[_WantedFile]]:
    written = context.check.files
    wanted = written if isinstance(written, dict) else dict.fromkeys(as_list(written), True)
    if not wanted:
        raise context.place.error('`files` is empty. For no file at all, write `files: {"*": false}`.')
    names = [context.names(name) for name in wanted]
    tests = [
        each if isinstance(each, bool) else _of_a_file(context, each, context.place["files"][str(name)])
        for name, each in wanted.items()
    ]

    def expect(case: Case) -> list[_WantedFile]:
        expected = [
            (pattern, number, None if isinstance(test, bool) else test.expect(case))
            for number, test in enumerate(tests)
            for pattern in names[number](case)
        ]
        if not expected and (context.is_negated or not any(tests)):
            raise NothingForbidden
        if not expected:
            raise context.refuse(case, 'the list of files is empty. For no file at all, write `files: {"*": false}`.')
        return expected

    def of_one(pattern: str, test: bool | Test[Any], value: Any, reply: Reply) -> Finding:
        made: dict[str, ChangedFile] = _evidence(reply, "artifacts")
        found = [name for name in made if fnmatchcase(normalise(name), normalise(pattern).removeprefix("./"))]
        found = [name for name in found if test is False or not made[name].removed]
        if bool(found) == (test is False):
            return False, f"changes {found[0]}" if found else f"writes no {pattern}"
        if isinstance(test, Test):
            for name in found:
                holds, seen = _of_text(test, value, name, made[name], reply)
                if holds and context.is_negated:
                    return True, f"writes {name}, which {seen}"
                if not holds and (not context.is_negated or name == found[-1]):
                    return False, f"writes {name}, which {seen}"
        return True, f"writes {quote(', '.join(made)) if made else 'no file'}"

    def verify(expected: list[_WantedFile], _: str, reply: Reply) -> Finding:
        findings = [of_one(pattern, tests[number], value, reply) for pattern, number, value in expected]
        if context.is_negated:
            return _any_of(findings)
        return next((each for each in findings if not each[0]), findings[0])

    return Test(expect, verify)


def fits(expected: Any, seen: Any) -> bool:
    """An object needs only the keys that are expected, but a nested `{}` is empty. A cell's "500" fits 500."""
    if isinstance(expected, dict):
        return isinstance(seen, dict) and all(
            key in seen and (seen[key] == value if value in (None, {}) else fits(value, seen[key]))
            for key, value in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(seen, list) and len(seen) == len(expected) and all(map(fits, expected, seen))
    if expected is None:
        return True
    return not isinstance(seen, dict | list) and (
        as_text(expected) == as_text(seen) or (type(seen) in (int, float) and _number(expected) == seen)
    )


def _shown_state(state: Any) -> str:
    text = as_text(state)
    return text if len(text) <= _LONGEST_STATE else quote(text, _LONGEST_STATE)


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) or len(as_text(value)) > 15 else float(value)
    except ValueError:
        return None


def _of_a_file(outer: CheckContext, check: Check, place: Place) -> Test[Any]:
    if "judge" in kinds_within(check):
        raise place.error("a judge cannot be asked about a file. Use a python check.")
    return build_inner(replace(outer, is_of_a_file=True), check, place)


def _of_text(test: Test[Any], expected: Any, name: str, file: ChangedFile, reply: Reply) -> Finding:
    if file.text is None:
        raise NoScore("missing", f"{name} is binary or too large, so its text was not kept")
    try:
        return test.verify(expected, file.text, reply)
    except Unreadable as error:
        raise Unreadable(f"writes {name}, which {error}") from None


def _expected_calls(context: CheckContext, written: str | Calls | None) -> Callable[[Case], list[_Wanted]]:
    calls = written if isinstance(written, Calls) else Calls(tool=str(written))
    if calls.times is not None and (calls.min, calls.max) != (None, None):
        raise context.place.error("give either `times`, or `min` and `max`.")
    fewest, limit = (calls.min, calls.max) if calls.times is None else (calls.times, calls.times)
    if str(fewest) == "0" and limit is None:
        raise context.place.error("`min: 0` with no `max` tests nothing. For no call at all, write `times: 0`.")
    tools = context.names(calls.tool, TOOL_SEPARATORS)
    given = filler(context, calls.input)
    least = _count(context, int(limit is None) if fewest is None else fewest)
    most = None if limit is None else _count(context, limit)
    return lambda case: [(tool, given(case), least(case), most(case) if most else None) for tool in tools(case)]


def _forbids(context: CheckContext, least: int) -> bool:
    """Whether the check is content when the tool is never called."""
    return context.is_negated == (least > 0)


def _any_of(findings: list[Finding]) -> Finding:
    return next((each for each in findings if each[0]), (False, ", and ".join(seen for _, seen in findings)))


def _count(context: CheckContext, source: object) -> Callable[[Case], int]:
    text = context.text(source)

    def expect(case: Case) -> int:
        if not (digits := normalise(text(case)).strip()).isdecimal():
            raise context.refuse(case, f"{digits!r:.40} is not a count. Write a whole number.")
        return int(digits)

    return expect


def _calls_of(reply: Reply) -> list[ToolCall]:
    if reply.trace and reply.trace.trajectory is not None:
        return reply.trace.calls
    if reply.tool_calls is None:
        raise NoScore("missing", "the reply's tool calls are not known")
    return [ToolCall("", as_text(call.get("name")), call.get("input")) for call in reply.tool_calls]


def _writes(reply: Reply) -> list[Receipt]:
    return [each for each in _evidence(reply, "receipts") if each.effect == "write"]


def _evidence(reply: Reply, name: str) -> Any:
    if (found := getattr(reply.trace, name, None)) is None:
        raise NoScore("missing", _WHY_MISSING[name])
    return found


def _is(pattern: str, server: str, tool: str) -> bool:
    return fnmatchcase(tool, pattern) or fnmatchcase(in_claude_code(server, tool), pattern)


def _is_loosely(pattern: str, server: str, tool: str) -> bool:
    """A recorded trajectory has a server's tool only under its whole name, `mcp__server__tool`."""
    spellings = (tool, in_claude_code(server, tool), tool.rpartition("__")[2])
    return _is(pattern, server, tool) or loosely(pattern) in map(loosely, spellings)


def _with_truth(written: Any) -> Any:
    """Where a key may be text, YAML's true and false come as they were spelled."""
    return {"true": True, "false": False}.get(written.lower(), written) if isinstance(written, str) else written


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
