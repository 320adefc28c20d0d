"""Reads a type hint all the way down, and converts between its values and JSON data."""

from __future__ import annotations

import dataclasses
import math
import re
import sqlite3
import typing
from collections import UserList, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, Literal

import msgspec

from tallystick.documents.nesting import MAX_DEPTH

RECURSION = object()
"""Stands for a type inside itself."""
UNNAMED = ".*"
"""In a path, a step that has no known name, such as into a mapping or a named tuple."""


def parts_of(hint: Any, path: str = "", within: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each type and annotation inside a hint, with the dotted field names that lead to it in JSON data."""
    if any(hint is outer for outer in within):
        yield path, RECURSION
        return
    yield path, hint
    origin = typing.get_origin(hint)
    within = (*within, hint)
    is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
    is_generic = hasattr(origin, "__value__") or bool(fields_of(origin))
    for inner in typing.get_args(hint):
        yield from parts_of(inner, path + UNNAMED if is_mapping or is_generic else path, within)
    for inner in (origin, getattr(hint, "__value__", None)):
        if inner is not None:
            yield from parts_of(inner, path, within)
    for name, inner in fields_of(hint).items():
        parent = path + UNNAMED if _is_array(hint) or "." in name else path
        yield from parts_of(inner, f"{parent}.{name}", within)


def _is_array(record: type) -> bool:
    return issubclass(record, tuple) or (issubclass(record, msgspec.Struct) and record.__struct_config__.array_like)


def fields_of(hint: Any) -> dict[str, Any]:
    if not isinstance(hint, type):
        return {}
    if hasattr(hint, "model_fields"):
        # A framework passes on a model's arguments as they were written, under their aliases.
        return {
            spelling: field.rebuild_annotation()
            for name, field in hint.model_fields.items()
            for spelling in (name, field.validation_alias)
            if isinstance(spelling, str)
        }
    if issubclass(hint, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(hint)}
    is_record = dataclasses.is_dataclass(hint) or issubclass(hint, dict | tuple)
    return typing.get_type_hints(hint, include_extras=True) if is_record else {}


def to_data(value: Any, keep: tuple[type, ...] = (), order: Literal["deterministic"] | None = None) -> Any:
    """Raises `TypeError` for what has no JSON form."""
    return msgspec.to_builtins(value, enc_hook=_simplified, str_keys=True, builtin_types=keep, order=order)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether JSON gives the value back as it is, and not as something like it."""
    kind = type(value)
    if kind is str:
        return value.isascii() or not re.search("[\ud800-\udfff]", value)
    if kind is int:
        return abs(value) < 2**53  # type: ignore[no-any-return]
    if kind is float:
        return math.isfinite(value)
    if kind is dict and depth < MAX_DEPTH:
        for key, item in value.items():
            if type(key) is not str or not (key.isascii() or is_plain(key)) or not is_plain(item, depth + 1):
                return False
        return True
    if kind is list and depth < MAX_DEPTH:
        return all(is_plain(item, depth + 1) for item in value)
    return value is None or kind is bool


def _simplified(value: Any) -> Any:
    if hasattr(type(value), "model_fields"):
        return dict(value)  # Not model_dump, which may rename, drop or add fields.
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, float | int | str):
        return next(kind for kind in (float, int, str) if isinstance(value, kind))(value)
    if isinstance(value, PurePath) or type(value).__module__.startswith(("pydantic", "ipaddress")):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def result_data(value: Any) -> Any:
    """As `to_data`, for what a tool or a callback gives. Unlike an argument, that may hold a database's rows."""
    return msgspec.to_builtins(value, enc_hook=_simplified_result, str_keys=True)


def container_of(value: Any) -> dict[Any, Any] | list[Any] | None:
    """The dict or list that a row, or a container of another class, stands for."""
    if isinstance(value, sqlite3.Row):
        return _by_column(value.keys(), value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, deque | UserList):
        return list(value)
    kind = type(value)
    if hasattr(kind, "_fields") and hasattr(kind, "_mapping"):  # SQLAlchemy's
        return _by_column(value._fields, value)
    # As asyncpg's `Record`. A data frame has these methods too, and is no row.
    if all(hasattr(kind, name) for name in ("keys", "values", "__getitem__")) and not hasattr(kind, "__array__"):
        return _by_column(value.keys(), value.values())
    return None


def _by_column(names: Iterable[Any], values: Iterable[Any]) -> dict[Any, Any]:
    """A join can give two columns one name. The later ones are numbered, as SQLite numbers those of a view."""
    columns: dict[Any, Any] = {}
    for name, value in zip(names, values, strict=True):
        unique = name
        number = 0
        while unique in columns:
            number += 1
            unique = f"{name}:{number}"
        columns[unique] = value
    return columns


def _simplified_result(value: Any) -> Any:
    container = container_of(value)
    return _simplified(value) if container is None else container


def needs_pydantic(hint: Any) -> bool:
    """Whether the hint has a part that msgspec would refuse, or a constraint that it would silently skip."""
    modules = ("pydantic", "annotated_types", "pathlib", "ipaddress")
    return any(
        hasattr(part, "model_fields") or (part if isinstance(part, type) else type(part)).__module__.startswith(modules)
        for _, part in parts_of(hint)
    )


class PydanticHint:
    def __init__(self, hint: Any, name: str) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter(hint)
        self._name = name
        self._open = any(getattr(part, "model_config", {}).get("extra") == "allow" for _, part in parts_of(hint))

    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    def value(self, data: Any) -> Any:
        """Raises `ValueError`, whose message never quotes the data: pydantic's own would, cut so that no mask fits."""
        import pydantic

        try:
            return self._adapter.validate_json(
                msgspec.json.encode(data),
                strict=True,
                by_name=True,
                by_alias=True,
                extra=None if self._open else "forbid",
            )
        except pydantic.ValidationError as error:
            problems = (
                f"{each['msg']} at `{'.'.join(map(str, (self._name, *each['loc'])))}`" for each in error.errors()
            )
            raise ValueError("; ".join(problems)) from None
