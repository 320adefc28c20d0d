"""Checks on what an agent did. Where the evidence for one was not gathered, there is no score."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from tallystick.config.project import in_claude_code
from tallystick.evals.cases import Case
from tallystick.evals.checks.kind import Finding, Setting, Test, Unreadable, quote, require_unhidden
from tallystick.evals.checks.structure import expected_data, filler
from tallystick.evals.normalise import normalise
from tallystick.evals.replies import NoScore, Reply
from tallystick.evals.suite import Calls, Check
from tallystick.evals.tables import as_text
from tallystick.evals.trace import Artifact, Receipt, ToolCall

_Wanted = tuple[str, Any, int, int | None]
"""A tool, its input, and the fewest and most calls."""

_LACKS = {
    "receipts": "the guard's receipts are not known. Only an `agent` candidate has them",
    "readbacks": "the readbacks are not known. Only an `agent` candidate has them",
    "artifacts": "the files are not known. Only an `agent` candidate has them",
    "final_state": "the outside system's state is not known. Give the suite `trial: {state: file.py:function}`",
}


def called(setting: Setting) -> Test[list[_Wanted]]:
    written = setting.check.called
    wishes = [_wish(setting, each) for each in (written if isinstance(written, list) else [written])]
    if not wishes:
        raise setting.place.error("`called` is empty. For no call at all, write `tool_calls: []`.")

    def verify(expected: list[_Wanted], _: str, reply: Reply) -> Finding:
        calls, after, seen = _calls_of(reply), -1, []
        for tool, given, least, most in expected:
            at = [n for n, call in enumerate(calls) if _is(tool, call.server, call.name) and fits(given, call.input)]
            for call in calls if isinstance(given, dict) else ():
                if _is(tool, call.server, call.name) and isinstance(call.input, dict):
                    require_unhidden(reply, as_text([call.input.get(key) for key in given]))
            seen.append(f"calls {tool}{' with that input' * (given is not None)} {_times(len(at))}")
            if len(at) < least or (most is not None and len(at) > most):
                return False, seen[-1]
            if least and (after := next((n for n in at if n > after), -1)) < 0:
                return False, f"calls {quote(', '.join(call.name for call in calls))}, with {tool} out of order"
        return True, ", and then ".join(seen)

    return Test(lambda case: [wish(case) for wish in wishes], verify)


def allowed_writes(setting: Setting) -> Test[list[str]]:
    written = _with_truth(setting.check.allowed_writes)
    patterns = ["*"] * written if isinstance(written, bool) else [written] if isinstance(written, str) else written

    def verify(allowed: list[str], _: str, reply: Reply) -> Finding:
        for write in _writes(reply):
            if write.refused:
                return False, f"tries {write.tool}, which was refused ({write.reason.rstrip('.') or write.state})"
            if not any(_is(each, write.server, write.tool) for each in allowed):
                return False, f"tries {write.tool}, which is not among the allowed writes"
        return True, "tries no write that is forbidden or refused"

    return Test(lambda _: patterns or [], verify)


def verified_writes(setting: Setting) -> Test[int | None]:
    written = _with_truth(setting.check.verified_writes)
    if written is False:
        raise setting.place.error("`verified_writes: false` tests nothing. Write true, or how many there must be.")

    def verify(count: int | None, _: str, reply: Reply) -> Finding:
        found = {look.action: look.found for look in _piece(reply, "readbacks")}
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

    return Test((lambda _: None) if written is True else _count(setting, written), verify)


def final_state(setting: Setting) -> Test[Any]:
    def verify(expected: Any, _: str, reply: Reply) -> Finding:
        state = _piece(reply, "final_state")
        seen = f"leaves {as_text(state):.200}"
        if fits(expected, state):
            return True, seen
        require_unhidden(reply, as_text(state))
        return False, f"{seen}, not {as_text(expected):.200}"

    def expect(case: Case) -> Any:
        if (expected := data(case)) in ({}, None):
            raise setting.refuse(case, "an empty `final_state` fits any state. Say what it must hold.")
        return expected

    data = expected_data(setting, setting.check.final_state)
    return Test(expect, verify)


def files(setting: Setting, inner: Callable[[Check, Any], Test[Any]]) -> Test[list[tuple[str, Any]]]:
    """`inner` builds the check of a file's text."""
    written = setting.check.files
    wanted = (
        written
        if isinstance(written, dict)
        else dict.fromkeys(written if isinstance(written, list) else [written], True)
    )
    if not wanted:
        raise setting.place.error('`files` is empty. For no file at all, write `files: {"*": false}`.')
    names = [setting.text(name) for name in wanted]
    tests = [
        each if isinstance(each, bool) else inner(each, setting.place["files"][str(name)])
        for name, each in wanted.items()
    ]

    def expect(case: Case) -> list[tuple[str, Any]]:
        values = [None if isinstance(test, bool) else test.expect(case) for test in tests]
        return list(zip([name(case) for name in names], values, strict=True))

    def verify(expected: list[tuple[str, Any]], _: str, reply: Reply) -> Finding:
        made: dict[str, Artifact] = _piece(reply, "artifacts")
        for (pattern, value), test in zip(expected, tests, strict=True):
            found = [name for name in made if fnmatchcase(normalise(name), normalise(pattern))]
            found = [name for name in found if test is False or not made[name].removed]
            if bool(found) == (test is False):
                return False, f"changes {found[0]}" if found else f"writes no {pattern}"
            for name in found if isinstance(test, Test) else ():
                holds, seen = _of_text(test, value, name, made[name], reply)
                if not holds:
                    return False, f"writes {name}, which {seen}"
        return True, f"writes {quote(', '.join(made)) if made else 'no file'}"

    return Test(expect, verify)


def fits(expected: Any, seen: Any) -> bool:
    """An object needs only the keys that are expected. Cells are text, so "500" fits 500."""
    if isinstance(expected, dict):
        return isinstance(seen, dict) and all(
            key in seen and (seen[key] is None if value is None else fits(value, seen[key]))
            for key, value in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(seen, list) and len(seen) == len(expected) and all(map(fits, expected, seen))
    if expected is None:
        return True
    return not isinstance(seen, dict | list) and (
        as_text(expected) == as_text(seen) or (type(seen) in (int, float) and _number(expected) == seen)
    )


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) or len(as_text(value)) > 15 else float(value)
    except ValueError:
        return None


def _of_text(test: Any, expected: Any, name: str, file: Artifact, reply: Reply) -> Finding:
    if file.text is None:
        raise NoScore("missing", f"{name} is binary or too large, so its text was not kept")
    try:
        return test.verify(expected, file.text, reply)  # type: ignore[no-any-return]
    except Unreadable as error:
        raise Unreadable(f"writes {name}, which {error}") from None


def _wish(setting: Setting, written: str | Calls | None) -> Callable[[Case], _Wanted]:
    calls = written if isinstance(written, Calls) else Calls(tool=str(written))
    if calls.times is not None and (calls.min, calls.max) != (None, None):
        raise setting.place.error("give either `times`, or `min` and `max`.")
    fewest, limit = (calls.min, calls.max) if calls.times is None else (calls.times, calls.times)
    tool, given = setting.text(calls.tool), filler(setting, calls.input)
    least = _count(setting, int(limit is None) if fewest is None else fewest)
    most = None if limit is None else _count(setting, limit)
    return lambda case: (tool(case), given(case), least(case), most(case) if most else None)


def _count(setting: Setting, source: object) -> Callable[[Case], int]:
    text = setting.text(source)

    def expect(case: Case) -> int:
        if not (digits := normalise(text(case)).strip()).isdecimal():
            raise setting.refuse(case, f"{digits!r:.40} is not a count. Write a whole number.")
        return int(digits)

    return expect


def _calls_of(reply: Reply) -> list[ToolCall]:
    if reply.trace and reply.trace.trajectory is not None:
        return reply.trace.calls
    if reply.tool_calls is None:
        raise NoScore("missing", "the reply's tool calls are not known")
    return [ToolCall("", as_text(call.get("name")), call.get("input")) for call in reply.tool_calls]


def _writes(reply: Reply) -> list[Receipt]:
    return [each for each in _piece(reply, "receipts") if each.effect == "write"]


def _piece(reply: Reply, name: str) -> Any:
    if (found := getattr(reply.trace, name, None)) is None:
        raise NoScore("missing", _LACKS[name])
    return found


def _is(pattern: str, server: str, tool: str) -> bool:
    return fnmatchcase(tool, pattern) or fnmatchcase(in_claude_code(server, tool), pattern)


def _with_truth(written: Any) -> Any:
    """Where a key may be text, YAML's true and false come as they were spelled."""
    return {"true": True, "false": False}.get(written.lower(), written) if isinstance(written, str) else written


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
