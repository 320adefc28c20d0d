"""The defaults of a JSON Schema, at any depth. A call that spells one out is the same as one that leaves it out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from tallystick.digest import canonical

COMBINERS = ("allOf", "anyOf", "oneOf")
_Schema = dict[str, Any]


class _Place(msgspec.Struct, omit_defaults=True):
    """One place in the arguments. It names the others by their numbers, since a schema may refer to itself."""

    defaults: dict[str, Any] = {}
    members: dict[str, int] = {}
    item: int | None = None
    """Of a list's items, and of the members of an object that its schema does not name."""


class SchemaDefaults(msgspec.Struct, frozen=True):
    places: list[_Place]
    """The first is the arguments' own."""

    def __contains__(self, argument: str) -> bool:
        return argument in self.places[0].defaults

    def left_out(self, value: Any, number: int | None = 0) -> Any:
        """The value without each member that equals its default."""
        if number is None or not isinstance(value, dict | list):
            return value
        place = self.places[number]
        if isinstance(value, list):
            return [self.left_out(item, place.item) for item in value]
        kept = {}
        for name, member in value.items():
            short = self.left_out(member, place.members.get(name, place.item))
            if name not in place.defaults or not _is_same(short, place.defaults[name]):
                kept[name] = short
        return kept


def defaults_in(root: _Schema) -> SchemaDefaults | None:
    """None for a schema that has none, whose calls then pay nothing."""
    numbers: dict[frozenset[int], int] = {}
    found: list[list[_Schema]] = []

    def number_of(schemas: list[_Schema]) -> int:
        key = frozenset(map(id, schemas))
        if key not in numbers:
            numbers[key] = len(found)
            found.append(schemas)
        return numbers[key]

    number_of(alternatives([root], root))
    places = []
    for schemas in found:  # It grows as they are read.
        place = _Place()
        tables = [each["properties"] for each in schemas if isinstance(each.get("properties"), dict)]
        for name in sorted({name for table in tables for name in table}):
            member = alternatives([table.get(name) for table in tables], root)
            place.members[name] = number_of(member)
            declared = [each["default"] for each in member if _has_default(each)]
            # Where alternatives disagree, it is not known what a call that leaves it out means.
            if declared and all(_is_same(each, declared[0]) for each in declared):
                place.defaults[name] = declared[0]
        if items := [part for each in schemas for part in under(each, ("items", "additionalProperties"))]:
            place.item = number_of(alternatives(items, root))
        places.append(place)
    return _shortened(SchemaDefaults(places)) if any(place.defaults for place in places) else None


def _shortened(found: SchemaDefaults) -> SchemaDefaults:
    """A default that is an object may itself spell out its members' defaults, and those theirs."""
    has_changed = True
    while has_changed:
        has_changed = False
        for place in found.places:
            shorter = {name: found.left_out(each, place.members[name]) for name, each in place.defaults.items()}
            has_changed |= shorter != place.defaults
            place.defaults = shorter
    return found


def alternatives(schemas: Iterable[Any], root: _Schema) -> list[_Schema]:
    """Those schemas, and all that they refer to or combine."""
    waiting = list(schemas)
    found: list[_Schema] = []
    while waiting:
        if isinstance(each := waiting.pop(), dict) and not any(each is seen for seen in found):
            found.append(each)
            waiting += [*under(each, COMBINERS), _referred(each.get("$ref"), root)]
    return found


def under(schema: _Schema, keywords: tuple[str, ...]) -> list[_Schema]:
    """The schemas that those keywords hold, alone or in a list."""
    held = (found if isinstance(found := schema.get(keyword), list) else [found] for keyword in keywords)
    return [each for found in held for each in found if isinstance(each, dict)]


def _referred(reference: Any, root: _Schema) -> _Schema | None:
    if not isinstance(reference, str):
        return None
    from urllib.parse import unquote

    schema = root
    for step in reference.split("/")[1:]:
        inner = schema.get(unquote(step).replace("~1", "/").replace("~0", "~"))
        schema = inner if isinstance(inner, dict) else {}
    return schema


def _has_default(schema: _Schema) -> bool:
    """One that no call could spell out, such as NaN, counts as none."""
    try:
        canonical(schema["default"])
    except (KeyError, TypeError, ValueError):
        return False
    return True


def _is_same(one: Any, other: Any) -> bool:
    """As JSON, in which true is not 1."""
    if one != other:
        return False
    return (type(one) is type(other) and not isinstance(one, dict | list)) or canonical(one) == canonical(other)
