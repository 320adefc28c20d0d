"""Checks that leave the decision to something else: other checks, a judge or the user's function."""

from __future__ import annotations

from typing import Any

from tallystick.evals.candidates.replies import Abstained, NoScore, Reply
from tallystick.evals.checks import custom
from tallystick.evals.checks.building import build_inner, kinds_within
from tallystick.evals.checks.kind import CheckContext, Finding, Test, Unreadable
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.registration import register_check


@register_check("python", builder=True, options=custom.OPTIONS)
def python(context: CheckContext) -> Test[Any]:
    place = context.place["python"]
    function = context.templates.code.function(context.check.python, place)
    context.content.append([function.name, function.files])
    return custom.function_test(context, function.call, function.name, place, {})


@register_check("judge", builder=True, options=("extract", "decides_refusal"))
def judge(context: CheckContext) -> Test[Any]:
    return context.judges(context)


@register_check("not", builder=True, options=("extract",))
def negation(context: CheckContext) -> Test[Any]:
    test = build_inner(context, context.check.not_ or Check(), context.place["not"])

    def verify(expected: Any, output: str, reply: Reply) -> Finding:
        holds, seen = test.verify(expected, output, reply)
        return not holds, seen

    return Test(test.expect, verify)


@register_check("any_of", builder=True, options=("extract",))
def any_of(context: CheckContext) -> Test[list[Any]]:
    checks = context.check.any_of
    if not checks:
        raise context.place.error("`any_of` is empty. List the checks of which one must pass.")
    tests = [build_inner(context, check, context.place["any_of"][index]) for index, check in enumerate(checks)]
    is_judged = ["judge" in kinds_within(check) for check in checks]
    plain_first = sorted(range(len(tests)), key=is_judged.__getitem__)
    plain_count = is_judged.count(False)

    def verify(expected: list[Any], output: str, reply: Reply) -> Finding:
        findings: list[Finding] = []
        unscored: list[NoScore] = []
        is_unreadable = False
        for index in plain_first:
            # An error in any branch must surface, so the only short cut is past a judge that is not needed.
            if is_judged[index] and any(holds for holds, _ in findings[:plain_count]):
                break
            try:
                findings.append(tests[index].verify(expected[index], output, reply))
            except Unreadable as error:
                findings.append((False, str(error)))
                is_unreadable = True
            except NoScore as stop:
                unscored.append(stop)
        for each in unscored:
            if not isinstance(each, Abstained):
                raise each
        for holds, seen in findings:
            if holds:
                return True, seen
        if unscored:
            raise unscored[0]
        seen = ", and ".join(seen for _, seen in findings)
        if is_unreadable:
            raise Unreadable(seen)
        return False, seen

    return Test(lambda case: [test.expect(case) for test in tests], verify)
