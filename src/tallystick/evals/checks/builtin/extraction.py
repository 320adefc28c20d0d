"""`fields`: the reply's JSON is compared with the expected JSON, field by field.

A field is named by its keys, as in `customer.name`. The items of a list share their fields, so `items.price` is right
only if every item's price is. That gives a reply one say in each field, however long its lists are, which the bounds on
precision and recall rest on.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from tallystick.documents.cells import as_list
from tallystick.evals.candidates.passages import typed_data
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks import classes, differences
from tallystick.evals.checks.builtin.structure import expected_data, parsed
from tallystick.evals.checks.kind import CheckContext, Finding, Measurement, Test
from tallystick.evals.checks.reading.statements import READING, without_thinking
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.suite.registration import register_check

MOST_COMPARISONS = 250_000
"""Of each value with each other. Beyond this many, the items that have no exact match are paired in their order."""

_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*)(?:\.[0-9]+)?")


class _Leaf(NamedTuple):
    """One place in the two values. None is a value that is not given."""

    field: str
    pointer: str
    expected: Any
    seen: Any
    is_same: bool


class _Comparison:
    def __init__(self, context: CheckContext) -> None:
        self._comparable = context.comparable
        self._in_order = context.check.in_order is not False
        self._reads_cells = isinstance(context.check.fields, dict)

    def leaves(self, expected: Any, seen: Any, field: str = "", pointer: str = "") -> Iterator[_Leaf]:
        expected = self._given(expected)
        seen = self._given(seen)
        shapes = {_shape(each) for each in (expected, seen) if each is not None}
        if len(shapes) > 1:
            yield from self.leaves(expected, None, field, pointer)
            yield from self.leaves(None, seen, field, pointer)
        elif dict in shapes:
            expected = expected or {}
            seen = seen or {}
            for key in expected | seen:
                name = f"{field}.{key}" if field else str(key)
                yield from self.leaves(expected.get(key), seen.get(key), name, differences.below(pointer, key))
        elif list in shapes:
            for index, wanted, given in self._paired(expected or [], seen or []):
                yield from self.leaves(wanted, given, field, differences.below(pointer, index))
        else:
            yield _Leaf(field, pointer, expected, seen, self._is_same(expected, seen))

    def _given(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if self._comparable(value) else None
        return None if value in ([], {}) else value

    def _is_same(self, expected: Any, seen: Any) -> bool:
        if isinstance(expected, str) and isinstance(seen, str):
            return self._comparable(expected) == self._comparable(seen)
        if self._reads_cells and isinstance(expected, str) and seen is not None:
            return _spells(self._comparable(expected), seen)
        return isinstance(expected, bool) == isinstance(seen, bool) and bool(expected == seen)

    def _paired(self, expected: list[Any], seen: list[Any]) -> list[tuple[int, Any, Any]]:
        """Each pair has the index of the reply's item, or of the expected one where the reply lacks it."""
        if self._in_order:
            return [(index, *pair) for index, pair in enumerate(zip_longest(expected, seen))]
        partners = self._exact_matches(expected, seen)
        lacking = [index for index in range(len(expected)) if index not in partners]
        spare = dict.fromkeys(sorted(set(range(len(seen))) - set(partners.values())))
        if _size(expected, lacking) * _size(seen, spare) <= MOST_COMPARISONS:
            costs = [(self._cost(expected[one], seen[other]), one, other) for one in lacking for other in spare]
            closest = [(one, other) for _, one, other in sorted(costs)]
        else:
            closest = list(zip(lacking, spare, strict=False))
        for one, other in closest:
            if one not in partners and other in spare:
                partners[one] = other
                del spare[other]
        pairs = [(other, expected[one], seen[other]) for one, other in sorted(partners.items())]
        pairs += [(one, expected[one], None) for one in lacking if one not in partners]
        return pairs + [(other, None, seen[other]) for other in spare]

    def _exact_matches(self, expected: list[Any], seen: list[Any]) -> dict[int, int]:
        places: dict[object, deque[int]] = defaultdict(deque)
        for index, item in enumerate(seen):
            places[self._key(item)].append(index)
        return {index: found.popleft() for index, item in enumerate(expected) if (found := places[self._key(item)])}

    def _key(self, value: Any) -> object:
        if isinstance(value, dict):
            return frozenset((key, self._key(each)) for key, each in value.items() if self._given(each) is not None)
        if isinstance(value, list):
            return tuple(map(self._key, value))
        return self._comparable(value) if isinstance(value, str) else (isinstance(value, bool), value)

    def _cost(self, expected: Any, seen: Any) -> int:
        return sum(not leaf.is_same for leaf in self.leaves(expected, seen))


def _size(items: list[Any], indexes: Iterable[int]) -> int:
    """At least the number of values in those items."""
    return sum(as_text(items[index]).count(",") + 1 for index in indexes)


def _shape(value: Any) -> type:
    return next((shape for shape in (dict, list) if isinstance(value, shape)), object)


def _spells(cell: str, value: Any) -> bool:
    """A spreadsheet's cell is text, whatever it stands for. `007` is no number, since its zeros are part of it."""
    if isinstance(value, bool):
        return cell.lower() == as_text(value)
    return bool(_NUMERAL.fullmatch(cell)) and Decimal(cell.replace(",", "")) == Decimal(as_text(value))


@register_check("fields", builder=True, options=("extract", "ignore_case", "exact", "in_order"))
def fields(context: CheckContext) -> Test[Any]:
    context.content.append(READING)
    written = context.check.fields
    if not written:
        raise context.place.error('name the fields, as in {total: "{{ total }}"}, or a column that holds their JSON.')
    data = _expected(context)
    comparison = _Comparison(context)
    known = classes.ClassNames("field", ignores_case=False)
    context.declared.class_names = known
    context.declared.summarise = lambda facts: {"fields": classes.by_class(facts, known)}

    def facts_without_reply(expected: Any) -> tuple[classes.Fact, ...]:
        return _facts(comparison.leaves(expected, None), known)

    context.declared.facts_without_reply = facts_without_reply

    def expect(case: Case) -> Any:
        expected = data(case)
        for leaf in comparison.leaves(expected, None):
            if leaf.field:
                known.add(leaf.field, case)
        return expected

    def verify(expected: Any, text: str, _: Reply) -> Finding:
        seen = parsed(text if context.check.exact else without_thinking(text))
        if isinstance(written, dict) and isinstance(seen, dict):
            seen = {key: seen.get(key) for key in written}
        if _shape(seen) is not _shape(expected):
            shape = "an object" if isinstance(expected, dict) else "a list"
            return Measurement(False, f"is JSON, but not {shape}", facts=facts_without_reply(expected))
        leaves = list(comparison.leaves(expected, seen))
        facts = _facts(leaves, known)
        if faults := differences.listed(_described(leaf) for leaf in leaves if not leaf.is_same):
            return Measurement(False, faults, facts=facts)
        return Measurement(True, "has every field as expected", facts=facts)

    return Test(expect, verify)


def _expected(context: CheckContext) -> Callable[[Case], Any]:
    written = context.check.fields
    data = expected_data(context, written, fix="Write a JSON object, such as {}.")

    def expect(case: Case) -> Any:
        value = data(case)
        if isinstance(written, dict):
            return {key: typed_data(cell) if isinstance(cell, str) else cell for key, cell in value.items()}
        if not all(isinstance(each, dict) for each in as_list(value)):
            raise context.refuse(case, "the expected value has no fields. Give a JSON object, or a list of them.")
        return value

    return expect


def _facts(leaves: Iterable[_Leaf], known: classes.ClassNames) -> tuple[classes.Fact, ...]:
    by_field: dict[str, list[_Leaf]] = defaultdict(list)
    for leaf in leaves:
        by_field[known.find(leaf.field) or classes.OTHER].append(leaf)
    facts: list[classes.Fact] = []
    for name, places in by_field.items():
        is_expected = any(leaf.expected is not None for leaf in places)
        if is_expected and all(leaf.is_same for leaf in places):
            facts.append((name, name))
            continue
        if is_expected:
            facts.append((name, None))
        if any(leaf.seen is not None for leaf in places):
            facts.append((None, name))
    return tuple(facts)


def _described(leaf: _Leaf) -> str:
    if leaf.seen is None:
        return f"lacks {leaf.pointer}"
    if leaf.expected is None:
        return f"has an extra {leaf.pointer}"
    return differences.unequal(leaf.expected, leaf.seen, leaf.pointer)
