"""Says what a call's arguments would have been under another version of its tool.

A deploy adds, removes, renames or retypes a parameter, or changes a default. The caller's request is the same, and its
arguments are not. A layout is as much of a signature as it takes to translate between the two.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from tallystick.digest import canonical
from tallystick.guard.tools.schema_defaults import SchemaDefaults

_NOT_GIVEN = object()


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["any", "text", "number", "uuid", "record", "list", "mapping"] = "any"
    fields: dict[str, Layout] = {}
    required: list[str] = []
    defaults: dict[str, Any] = {}
    """What a field that is left out becomes."""
    item: Layout | None = None
    """Of a list's items, or of a mapping's values."""
    implied: SchemaDefaults | None = None
    """Of a tool with a JSON Schema: the defaults that do not count when calls are compared."""

    def identity(self, arguments: dict[str, Any]) -> bytes:
        """What `Arguments.identity` is under this version."""
        return canonical(self.implied.left_out(arguments) if self.implied else arguments)


_ANY = Layout()


class Translation(NamedTuple):
    arguments: dict[str, Any]
    is_whole: bool
    """Every argument that the other version needs has a value."""
    is_exact: bool
    """It is whole, and nothing that the caller said was left out."""


def python_layout(schema: dict[str, Any], defaults: Mapping[str, Any]) -> Layout:
    """`defaults` are those of the parameters, as JSON data. A schema leaves out the ones that are not plain values."""
    layout = _layout(schema, schema.get("$defs", {}), ())
    known = {name: _as_kind(value, layout.fields[name]) for name, value in defaults.items()}
    return msgspec.structs.replace(layout, defaults=known)


def json_layout(schema: dict[str, Any], implied: SchemaDefaults | None) -> Layout:
    """For a server's tool. Its arguments are passed on as they are given, so no default is ever filled in."""
    properties = schema.get("properties")
    required = schema.get("required")
    if not isinstance(properties, dict):
        return Layout("record", implied=implied)
    fields = {name: _scalar(each) for name, each in properties.items()}
    needed = sorted(name for name in fields if isinstance(required, list) and name in required)
    return Layout("record", fields, needed, implied=implied)


def _layout(schema: Any, definitions: dict[str, Any], within: tuple[str, ...]) -> Layout:
    if not isinstance(schema, dict):
        return _ANY
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        return _ANY if name in within else _layout(definitions.get(name), definitions, (*within, name))
    if "anyOf" in schema:
        choices = [each for each in schema["anyOf"] if each.get("type") != "null"]
        return _layout(choices[0], definitions, within) if len(choices) == 1 else _ANY
    if (properties := schema.get("properties")) is not None:
        fields = {name: _layout(each, definitions, within) for name, each in properties.items()}
        defaults = {
            name: _as_kind(each["default"], fields[name]) for name, each in properties.items() if "default" in each
        }
        return Layout("record", fields, sorted(schema.get("required", ())), defaults)
    if schema.get("type") == "array":
        return Layout("list", item=_layout(schema.get("items"), definitions, within))
    if schema.get("type") == "object":
        return Layout("mapping", item=_layout(schema.get("additionalProperties"), definitions, within))
    return _scalar(schema)


def _scalar(schema: Any) -> Layout:
    if not isinstance(schema, dict):
        return _ANY
    if schema.get("type") in ("integer", "number") or schema.get("format") == "decimal":
        return Layout("number")
    if schema.get("format") == "uuid":
        return Layout("uuid")
    return Layout("text") if schema.get("type") == "string" else _ANY


def translated(arguments: dict[str, Any], given: Any, source: Layout, target: Layout) -> Translation:
    """`arguments` are the checked ones, with `source`'s defaults filled in. `given` is what the caller passed."""
    translator = _Translator()
    found = translator.record(arguments, given, source, target)
    return Translation(found, translator.is_whole, translator.is_whole and translator.is_exact)


class _Translator:
    def __init__(self) -> None:
        self.is_whole = True
        self.is_exact = True

    def value(self, value: Any, given: Any, source: Layout, target: Layout) -> Any:
        if source == target or value is None:
            return value
        if isinstance(value, dict) and target.kind == "record":
            return self.record(value, given, source, target)
        if isinstance(value, dict) and target.kind == "mapping" and target.item:
            said = self._said(value, given, source)
            return {
                name: self.value(each, _part(given, name), source.item or _ANY, target.item)
                for name, each in value.items()
                if name in said
            }
        if target.kind == "list" and target.item:
            items = value if isinstance(value, list) else [value]
            item = (source.item or _ANY) if isinstance(value, list) else source
            return [self.value(each, _part(given, index), item, target.item) for index, each in enumerate(items)]
        if isinstance(value, list) and len(value) == 1 and target.kind != "any":
            return self.value(value[0], _part(given, 0), source.item or _ANY, target)
        if target.kind == "text" and type(given) in (str, Decimal):
            return str(given)  # As it was typed: a UUID or a date has since been put in its normal form.
        return _as_kind(value, target)

    def record(self, value: dict[str, Any], given: Any, source: Layout, target: Layout) -> dict[str, Any]:
        said = self._said(value, given, source)
        origins = {name: name for name in target.fields if name in value}
        spare = [name for name in value if name not in target.fields and name in said]
        vacant = [name for name in target.fields if name not in value and name not in source.fields]
        # A field that only one side has, for each that only the other has, was renamed.
        for names in (vacant, [name for name in vacant if name in target.required]):
            if spare and len(spare) == len(names):
                origins |= dict(zip(names, spare, strict=True))
                spare = []
        if any(value[name] != source.defaults.get(name, _NOT_GIVEN) for name in spare):
            self.is_exact = False

        found = {}
        for name, layout in target.fields.items():
            origin = origins.get(name)
            if origin is not None and (origin in said or name in target.required):
                found[name] = self.value(value[origin], _part(given, origin), source.fields.get(origin, _ANY), layout)
            elif name in target.defaults:
                found[name] = target.defaults[name]
            elif name in target.required:
                self.is_whole = False
            elif origin is not None and name not in (target.implied or ()):
                found[name] = value[origin]
        return found

    @staticmethod
    def _said(value: dict[str, Any], given: Any, source: Layout) -> set[str]:
        """The fields that the caller gave. An object does not say, so there a default counts as not given."""
        if isinstance(given, dict):
            return {name for name in value if name in given or source.kind != "record"}
        return {name for name, each in value.items() if each != source.defaults.get(name, _NOT_GIVEN)}


def _part(given: Any, name: str | int) -> Any:
    if isinstance(given, dict):
        return given.get(name)
    if isinstance(given, list | tuple) and isinstance(name, int) and name < len(given):
        return given[name]
    return None


def _as_kind(value: Any, target: Layout) -> Any:
    if target.kind == "text" and type(value) in (int, float):
        return canonical(value).decode()
    if target.kind == "uuid" and isinstance(value, str):
        return value.lower()
    if target.kind == "number" and isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return number if math.isfinite(number := float(value)) else value
    return value
