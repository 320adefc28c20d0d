"""Says in JSON Schema what OpenAPI says with `nullable: true`. Servers that are generated from an API keep the word."""

from __future__ import annotations

from typing import Any

from tallystick.proxy.protocol.frames import Json

_HOLD_SCHEMAS = frozenset(
    {
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties"),
    }
)
_HOLD_TABLES = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_MAY_REFUSE_NULL = ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not")


def with_nulls(schema: Any) -> Any:
    """The same schema, in which each place that is marked as nullable also takes null. Nothing else is loosened."""
    if isinstance(schema, list):
        return list(map(with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    # Only where a schema can stand: an argument, or a key of a constant, may be called `nullable` too.
    found = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            found[keyword] = with_nulls(value)
        elif keyword in _HOLD_TABLES and isinstance(value, dict):
            found[keyword] = _each_with_nulls(value)
        elif keyword == "components" and isinstance(value, dict) and isinstance(value.get("schemas"), dict):
            found[keyword] = value | {"schemas": _each_with_nulls(value["schemas"])}
    if schema.get("nullable") is True or schema.get("x-nullable") is True:
        return _or_null(found)
    return found


def _each_with_nulls(table: Json) -> Json:
    return {name: with_nulls(schema) for name, schema in table.items()}


def _or_null(schema: Json) -> Json:
    limits = {keyword: schema[keyword] for keyword in _MAY_REFUSE_NULL if keyword in schema}
    if not limits.keys() <= {"type", "enum"}:
        # The other keywords stay where they are, since a reference may point into them.
        others = {keyword: value for keyword, value in schema.items() if keyword not in limits}
        return others | {"anyOf": [limits, {"type": "null"}]}
    # The usual case is widened in place, so that a wrong value is still told what is wrong with it.
    widened = dict(schema)
    for keyword, null in (("type", "null"), ("enum", None)):
        allowed = schema.get(keyword)
        if isinstance(allowed, str):
            allowed = [allowed]
        if isinstance(allowed, list) and null not in allowed:
            widened[keyword] = [*allowed, null]
    return widened
