"""Writes down a value that JSON would flatten, such as a tuple or a dataclass, and builds it again.

A shape is JSON: `None`, booleans, numbers and text stand for themselves, and all else is a list that starts with a tag.
Nothing is unpickled, and nothing that a shape names is imported. A class is looked for among those that the program
has loaded itself, and must be a plain holder of data, of the kind that the tag says.
"""

from __future__ import annotations

import dataclasses
import enum
import math
import sqlite3
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import msgspec

_COLLECTIONS: dict[str, Any] = {each.__name__: each for each in (list, tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {each.__name__: each for each in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, Any] = {each.__name__: each for each in (list, set, dict, int, float, str)}
_MADE_FROM_TEXT = ("uuid", "pathlib", "ipaddress", "fractions", "pydantic.networks", "pydantic_core")
"""The modules whose classes can be made again from their `str`."""

_SCALARS: dict[str, Callable[..., Any]] = {
    "int": lambda digits: int(digits, 16),
    "float": float,
    "complex": complex,
    "Decimal": Decimal,
    "str": lambda data: b64decode(data).decode(errors="surrogatepass"),
    "bytes": b64decode,
    "bytearray": lambda data: bytearray(b64decode(data)),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": timedelta,
    "range": range,
}

_written: WeakValueDictionary[str, type] = WeakValueDictionary()
"""The classes that this process has written or found, by name. It tells apart two classes of one name."""


class NoShape(TypeError):
    """The value cannot be written down, or built again. The message says which part of it."""


def shape_of(value: Any) -> Any:
    """Raises `NoShape`."""
    try:
        return _shape(value)
    except RecursionError:
        raise NoShape("it contains itself, or is nested too deeply") from None


def rebuilt(shape: Any) -> Any:
    """Raises `NoShape`."""
    if not isinstance(shape, list):
        return shape
    tag, *parts = shape
    if tag in _SCALARS:
        return _SCALARS[tag](*parts)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(rebuilt, parts))
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](_entries(parts))
    if tag == "defaultdict":
        return defaultdict(_FACTORIES.get(parts[0]), _entries(parts[1:]))
    if tag == "namespace":
        return SimpleNamespace(**_entries(parts))
    if tag == "sqlite3.Row":
        return sqlite3.Row(_cursor_over(tuple(parts[0])), tuple(map(rebuilt, parts[1:])))
    if tag == "datetime":
        return _datetime(*parts)
    name, content = parts
    kind = _class_named(name, tag)
    inside = rebuilt(content)
    try:
        return _instance(tag, kind, inside)
    except (TypeError, ValueError, AttributeError):
        raise NoShape(f"the class {kind.__name__} has changed since") from None


def _shape(value: Any) -> Any:
    kind = type(value)
    if value is None or kind is bool:
        return value
    if tag := _tag_of_class(kind):
        _written[_name_of(kind)] = kind
        return [tag, _name_of(kind), _shape(_content(tag, value))]
    if isinstance(value, sqlite3.Row):
        return ["sqlite3.Row", value.keys(), *map(_shape, value)]
    if isinstance(value, Mapping):
        entries = [[_shape(key), _shape(item)] for key, item in value.items()]
        if isinstance(value, defaultdict):
            return ["defaultdict", getattr(value.default_factory, "__name__", None), *entries]
        return [kind.__name__ if kind in _MAPPINGS.values() else "dict", *entries]
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return [name, *map(_shape, value)]
    if kind is SimpleNamespace:
        return ["namespace", *_shape(vars(value))[1:]]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    match value:
        case str():
            return _text(str.__str__(value))
        case int():
            return int(value) if abs(value) < 2**63 else ["int", hex(value)]
        case float():
            return float(value) if math.isfinite(value) else ["float", str(float(value))]
        case Decimal():
            return ["Decimal", str(value)]
        case complex():
            return ["complex", str(value)]
        case bytearray():
            return ["bytearray", b64encode(value).decode()]
        case bytes() | memoryview():
            return ["bytes", b64encode(bytes(value)).decode()]
        case datetime():
            return ["datetime", datetime.isoformat(value), getattr(value.tzinfo, "key", None)]
        case date():
            return ["date", value.isoformat()]
        case time():
            return ["time", value.isoformat()]
        case timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
        case range():
            return ["range", value.start, value.stop, value.step]
    raise NoShape(f"the type {type(value).__name__} cannot be stored")


def _text(text: str) -> Any:
    try:
        text.encode()
    except UnicodeEncodeError:  # As a file's name can be.
        return ["str", b64encode(text.encode(errors="surrogatepass")).decode()]
    return text


def _datetime(text: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text)
    if zone is None:
        return moment
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return moment.astimezone(ZoneInfo(zone))
    except ZoneInfoNotFoundError:
        return moment  # The same instant, at the same offset.


@lru_cache(maxsize=16)
def _cursor_over(columns: tuple[str, ...]) -> sqlite3.Cursor:
    """A row can take its columns' names only from a cursor."""
    quoted = (name.replace('"', '""') for name in columns)
    with closing(sqlite3.connect(":memory:")) as db:
        return db.execute("SELECT " + ", ".join(f'NULL AS "{name}"' for name in quoted) + " WHERE 0")


def _entries(pairs: list[Any]) -> dict[Any, Any]:
    return {rebuilt(key): rebuilt(item) for key, item in pairs}


def _tag_of_class(kind: type) -> str | None:
    """For the classes that a shape gives by name."""
    if kind.__module__ == "builtins":
        return None
    if issubclass(kind, enum.Enum):
        return "enum"
    if hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_construct"):
        return "model"
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "namedtuple"
    if dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct) or hasattr(kind, "__attrs_attrs__"):
        return "record"
    if kind.__module__.startswith("pydantic.") and hasattr(kind, "get_secret_value"):
        return "secret"
    if any(f"{kind.__module__}.".startswith(f"{module}.") for module in _MADE_FROM_TEXT):
        return "text"
    return None


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(getattr(kind, "__struct_fields__", None) or getattr(kind, "_fields", ()))


def _content(tag: str, value: Any) -> Any:
    match tag:
        case "enum":
            return value.value
        case "secret":
            return value.get_secret_value()
        case "text":
            return str(value)
        case "model":
            return value.__getstate__()
    # With what `__post_init__` has added, since that will not run again.
    return getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in _field_names(type(value))}


def _instance(tag: str, kind: Any, content: Any) -> Any:
    if tag in ("enum", "secret", "text"):
        return kind(content)
    if tag == "model":
        if not kind.model_fields.keys() <= content["__dict__"].keys():
            raise ValueError("it has a new field")
        model = kind.__new__(kind)
        model.__setstate__(content)
        return model
    if tag == "namedtuple" or issubclass(kind, msgspec.Struct):
        return kind(**content)
    if not set(_field_names(kind)) <= content.keys():
        raise ValueError("it has a new field")
    record = object.__new__(kind)
    for name, item in content.items():
        object.__setattr__(record, name, item)
    return record


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str, tag: str) -> type:
    if (known := _written.get(name)) and _tag_of_class(known) == tag:
        return known
    module, _, qualified = name.partition(":")
    namesakes = [each for each in _loaded_classes() if each.__qualname__ == qualified and _tag_of_class(each) == tag]
    found = [each for each in namesakes if each.__module__ == module]
    # A script is `__main__` when it is run, and has its own name when the command line imports it.
    found = found or [each for each in namesakes if "__main__" in (module, each.__module__)]
    if not found or len({each.__module__ for each in found}) > 1:
        raise NoShape(f"this program has not loaded the class {qualified}")
    _written[name] = found[-1]  # The latest: `slots=True` and a reload each leave an earlier one behind.
    return found[-1]


def _loaded_classes() -> Iterator[type]:
    seen: set[int] = set()
    waiting: deque[type] = deque([object])
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.popleft())
        for each in subclasses:
            if id(each) not in seen:
                seen.add(id(each))
                waiting.append(each)
                yield each
