"""Checks a call's arguments against the tool's schema, and refuses those that a server could read another way."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import jsonschema_rs

from tallystick.digest import digest
from tallystick.guard.tools.arguments import Arguments, JsonSignature, require_valid
from tallystick.guard.tools.schema_defaults import COMBINERS, alternatives, under
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Json
from tallystick.proxy.protocol.nullable import with_nulls
from tallystick.proxy.upstream import Unavailable

_DIALECTS = {"pattern": str, "required": bool, "exclusiveMinimum": bool, "exclusiveMaximum": bool}


class SchemaSignature(JsonSignature):
    def __init__(self, definition: Json, pinned: str) -> None:
        """`pinned` is a digest of the server's pin, so that a change there voids approvals. Raises `Unavailable`."""
        super().__init__(frames.member(definition, "inputSchema"))
        self.digest = digest([definition, pinned])
        self._shape = _Shape([self.schema], self.schema)
        meant = with_nulls(self.schema)
        for schema in (meant, _portable(meant)):
            with suppress(ValueError, jsonschema_rs.ReferencingError):
                self._validator = jsonschema_rs.validator_for(
                    schema, validate_formats=False, mask="the value", offline=True
                )
                return
        raise Unavailable(f"The schema of {definition['name']} is invalid, or refers to another file.")

    def check(self, given: Any) -> Arguments:
        arguments = super().check(given)
        if twin := self._shape.lookalike(given):
            raise ValueError(f"`{twin}` differs only in case from another name")
        if names := self._shape.decoded_by_servers(given):
            raise ValueError(f"`{names[0]}` is JSON inside text, which a server may decode. Give the value itself")
        require_valid(self._validator, given)
        return arguments


def ambiguous_argument(definition: Json, given: Json) -> str | None:
    """One whose text the tool allows as it is, and which its server may yet decode."""
    schema = frames.member(definition, "inputSchema")
    shape = _Shape([schema], schema)
    return next((name for name in shape.decoded_by_servers(given) if shape.members[name].may_be("string")), None)


class _Shape:
    """All that a schema says of one place in the arguments, across its references and alternatives."""

    def __init__(self, schemas: list[Any], root: Json) -> None:
        self._root = root
        self._schemas = alternatives(schemas, root)

    @cached_property
    def members(self) -> dict[str, _Shape]:
        tables = [frames.member(each, "properties") for each in self._schemas]
        return {name: _Shape([each.get(name) for each in tables], self._root) for table in tables for name in table}

    @cached_property
    def items(self) -> _Shape | None:
        """Those of a list, and the members of an object that it does not name."""
        keywords = ("items", "prefixItems", "additionalProperties")
        found = [part for each in self._schemas for part in under(each, keywords)]
        return _Shape(found, self._root) if found else None

    @property
    def is_described(self) -> bool:
        """Whether the schema says anything of what is inside the value."""
        return bool(self.members or self.items)

    @cached_property
    def _described_members(self) -> dict[str, _Shape]:
        return {name: shape for name, shape in self.members.items() if shape.is_described}

    def decoded_by_servers(self, given: Json) -> list[str]:
        """The Python SDK's server takes the text `["a"]` for a list, and `null` for null, where those are allowed."""
        names = [name for name in self._compound_members if _is_json_as_text(given.get(name))]
        for name, value in given.items():
            is_null = isinstance(value, str) and value.strip() == "null"
            if is_null and name in self.members and self.members[name].may_be("null"):
                names.append(name)
        return names

    @cached_property
    def _compound_members(self) -> list[str]:
        return [name for name, shape in self.members.items() if shape.may_be("array", "object")]

    def may_be(self, *wanted: str) -> bool:
        for each in self._schemas:
            if each.get("not") == {}:  # No value fits it. That is how zod writes that one may be left out.
                continue
            kinds = each.get("type")
            if kinds is None and not each.keys() & {"$ref", "enum", "const", *COMBINERS}:
                return True
            if kinds is not None and any(kind in kinds for kind in wanted):
                return True
        return not self._schemas

    def lookalike(self, given: Any) -> str | None:
        """A key, at any depth, that a server which ignores case would take for one that the schema names."""
        if isinstance(given, list) and self.items and self.items.is_described:
            return next(filter(None, map(self.items.lookalike, given)), None)
        if not isinstance(given, dict):
            return None
        inner = self._described_members
        if not given.keys() <= self.members.keys():
            if twin := frames.lookalike(given, self.members):
                return twin
            inner = inner | {name: self.items for name in given if self.items and name not in self.members}
        for name, shape in inner.items():
            if name in given and (twin := shape.lookalike(given[name])):
                return twin
        return None


def _is_json_as_text(value: Any) -> bool:
    try:
        return isinstance(value, str) and isinstance(frames.decoded(value), list | dict | None)
    except ValueError:
        return False


def _portable(schema: Any) -> Any:
    """Without the keywords that only a server's own regular expressions or an early draft give a meaning to."""
    if isinstance(schema, dict):
        return {key: _portable(value) for key, value in schema.items() if type(value) is not _DIALECTS.get(key)}
    return list(map(_portable, schema)) if isinstance(schema, list) else schema
