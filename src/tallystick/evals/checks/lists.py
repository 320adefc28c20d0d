"""What a list of expected values means, whether it is written in the suite, given by a template or typed in a cell.

Under `not`, a list forbids each of its items, and an empty one forbids nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks.kind import CheckContext, Finding, ListGiven, Measurement, NothingForbidden, Test
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import Row
from tallystick.evals.suite.templates import Templates

Build = Callable[[CheckContext], Test[Any]]

NOTHING = object()
"""What a check expects of a case whose list of forbidden things is empty."""

_ITEM = "tallystick_item"


class _Items(list[Any]):
    """What a check expects for each item of a list."""


def unless_empty(test: Test[Any], *, holds: bool) -> Test[Any]:
    """Lets a check that forbids things meet an empty list. `holds` is what it then finds."""

    def expect(case: Case) -> Any:
        try:
            return test.expect(case)
        except NothingForbidden:
            return NOTHING

    def verify(expected: Any, text: str, reply: Reply) -> Finding:
        if expected is NOTHING:
            return holds, "has nothing to avoid"
        return test.verify(expected, text, reply)

    return Test(expect, verify)


def item_by_item(
    context: CheckContext, key: str, build: Build, needs: Callable[[list[bool]], bool] | None
) -> Test[Any]:
    """For a kind of check that takes one value, under `key`. `needs` is `any` or `all`, or None to refuse a list."""
    whole = build(replace(context, reports_lists=True))
    if "{{" not in str(getattr(context.check, key)):
        return whole
    # With templates of its own, so that the item is not taken for a column that the cases must have.
    check = msgspec.structs.replace(context.check, **{key: f"{{{{ {_ITEM} }}}}"})
    single = build(replace(context, check=check, templates=Templates(context.templates.folder)))
    enough = any if context.is_negated else needs

    def expect(case: Case) -> Any:
        try:
            return whole.expect(case)
        except ListGiven as given:
            items = given.items
        if enough is None and len(items) > 1:
            raise context.refuse(case, f"the expected value is a list. Give one {key}, or use `any_of`.")
        rows = (Row({**case.row, _ITEM: item}) for item in items)
        return _Items(single.expect(Case(case.id, row, case.digest, case.origin, case.line)) for row in rows)

    def verify(expected: Any, text: str, reply: Reply) -> Finding:
        if not isinstance(expected, _Items):
            return whole.verify(expected, text, reply)
        findings = [single.verify(each, text, reply) for each in expected]
        holds = (enough or all)([found for found, _ in findings])
        seen = ", and ".join(seen for found, seen in findings if found == holds)
        scores = [each.score for each in findings if isinstance(each, Measurement) and each.score is not None]
        if scores:
            return Measurement(holds, seen, score=max(scores) if enough is any else min(scores))
        return holds, seen

    return Test(expect, verify)


def alone_or_together(context: CheckContext, build: Build) -> Test[Any]:
    """For `choice`, whose list is one answer of several options. Under `not`, each option is forbidden too."""
    alone = build(context)
    if not context.is_negated:
        return alone
    together = build(replace(context, is_negated=False))

    def verify(expected: tuple[Any, Any], text: str, reply: Reply) -> Finding:
        found = alone.verify(expected[0], text, reply)
        return found if found[0] else together.verify(expected[1], text, reply)

    return Test(lambda case: (alone.expect(case), together.expect(case)), verify)
