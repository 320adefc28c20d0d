"""A user's function as a check. Only a clear answer is a score: anything else that it returns or raises is not."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from tallystick.documents.settings import Place, convert, seconds
from tallystick.errors import describe
from tallystick.evals.candidates.passages import NO_CONTEXT
from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.checks.awaiting import TimedCheck
from tallystick.evals.checks.deadline import Overdue
from tallystick.evals.checks.kind import CheckContext, Finding, Test
from tallystick.evals.checks.model_use import model_reached
from tallystick.evals.checks.returned import declare_scores, finding
from tallystick.evals.datasets.tables import Row
from tallystick.evals.suite.registration import Registration

DEFAULT_TIMEOUT = 300.0
OPTIONS = ("extract", "threshold", "range", "timeout", "calls_model")


def registered(kind: Registration, context: CheckContext) -> Test[Row]:
    """A check that was registered as a plain function."""
    place = context.place[kind.name]
    # The node still has the YAML's bare words, so `007` stays text where text is wanted.
    written = place.node or (context.check.plugin or {})[kind.name]
    settings = convert(written, kind.settings_type, place)
    context.content.append([kind.name, context.templates.plugins.identity(kind), msgspec.to_builtins(settings)])
    return function_test(context, kind.function, kind.name, place, msgspec.structs.asdict(settings))


def function_test(
    context: CheckContext, function: Callable[..., Any], name: str, place: Place, settings: dict[str, Any]
) -> Test[Row]:
    """`settings` are the function's keyword arguments, and `place` is where it is named."""
    # An installed plugin's code is looked through like the user's, or a model's opinion could pass as a plain check.
    package = function.__module__.partition(".")[0] if context.check.plugin else None
    if context.check.calls_model is not False and (sign := model_reached(function, package)):
        raise place.error(
            f"{name} uses {sign}, so it is a model's opinion, which must be measured against people's. "
            f"Write it as `judge: {{python: {name}, rubric: WHAT IT DECIDES}}`. "
            "If no model decides its answer, add `calls_model: false`."
        )
    threshold = context.check.threshold
    declare_scores(context)
    timeout = context.check.timeout
    limit = DEFAULT_TIMEOUT if timeout is None else seconds(timeout, context.place["timeout"])
    if not 0.001 <= limit <= 86400:
        raise context.place["timeout"].error("a check's timeout runs from 1ms to 1d. Write one such as 30s.")
    signature = inspect.signature(function)
    takes_trace = "trace" in signature.parameters
    takes_context = "context" in list(signature.parameters)[2:] and "context" not in settings
    evidence = {key: None for key, is_taken in (("trace", takes_trace), ("context", takes_context)) if is_taken}
    try:
        signature.bind("", {}, **settings, **evidence)
    except TypeError as error:
        raise context.place.error(f"{name} cannot be called ({error}). Let it take (output, case).") from None
    timed = TimedCheck(function, limit, may_move=timeout is not None)

    def verify(row: Row, text: str, reply: Reply) -> Finding:
        if takes_trace and reply.trace is None:
            raise NoScore("missing", f"{name} takes a trace, and this reply has none")
        if takes_context and reply.context is None:
            raise NoScore("missing", NO_CONTEXT)
        extras = copy.deepcopy(settings) if settings else {}
        for key in evidence:
            extras[key] = copy.deepcopy(getattr(reply, key))
        try:
            result = timed.result(lambda: function(text, copy.deepcopy(row), **extras), (text, row, extras))
        except Overdue:
            raise NoScore("timeout", f"{name} took over {limit:g} s. Fix it, or raise `timeout`.") from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise NoScore("harness", f"{name} raised {describe(error)}") from error
        return finding(result, name, threshold, has_range=context.check.range is not None)

    return Test(lambda case: case.row, verify)
