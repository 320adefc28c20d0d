"""A tool's arguments: a schema from its type hints, and one checked form for policy, approval and the tool."""

from __future__ import annotations

import inspect
import math
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from tallystick.digest import canonical, digest
from tallystick.errors import InputError, describe

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Arguments(NamedTuple):
    data: dict[str, Any]
    """As JSON data, with defaults filled in. The tool is given a fresh copy of exactly this."""
    view: dict[str, Any]
    """The same for policy conditions, in which a decimal is a number."""
    unreadable: list[str]
    """Arguments that a condition would misread, and so may not read."""
    identity: bytes


def to_data(value: Any, keep: tuple[type, ...] = (), order: Literal["deterministic"] | None = None) -> Any:
    """Raises `TypeError` for what has no JSON form."""
    return msgspec.to_builtins(value, enc_hook=_from_model, str_keys=True, builtin_types=keep, order=order)


def from_data(data: Any, hint: Any) -> Any:
    return msgspec.convert(data, hint, dec_hook=_to_model, str_keys=True)


def _from_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, float | int | str):
        return next(kind for kind in (float, int, str) if isinstance(value, kind))(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _to_model(hint: Any, data: Any) -> Any:
    if hasattr(hint, "model_validate"):
        return hint.model_validate(data)
    raise TypeError(f"a {hint.__name__} cannot be made from JSON")


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
            raise InputError(f"The tool {name} takes *args or **kwargs. Name each argument, so that it can be checked.")
        try:
            self.hints = typing.get_type_hints(function, include_extras=True)
            self.returns = self.hints.pop("return", Any)
            self.names = [each.name for each in parameters]
            fields: list[Any] = [(each.name, self.hints.get(each.name, Any), *_default(each)) for each in parameters]
            self._struct = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
            self.schema = _schema_of(self._struct)
        except (NameError, TypeError) as error:
            raise InputError(
                f"The type hints of the tool {name} cannot be used ({describe(error)}). "
                "Use JSON's types, Decimal, dates, enums, dataclasses, TypedDicts or pydantic models."
            ) from None
        self.digest = digest(self.schema)
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._positional_only = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not args:
            return kwargs
        if len(args) > len(self._positional) or kwargs.keys() & self._positional[: len(args)]:
            raise TypeError(f"the arguments do not fit ({', '.join(self.names)})")
        return dict(zip(self._positional, args, strict=False)) | kwargs

    def check(self, given: Any) -> Arguments:
        """Raises `ValueError`. Nothing is coerced: "500" is not an int."""
        try:
            if isinstance(given, dict):
                given = {
                    name: sorted(value, key=repr) if isinstance(value, set | frozenset) else value
                    for name, value in given.items()
                }
            typed = from_data(to_data(given), self._struct)
            # In a fixed order, since a set's own differs from one process to the next.
            view, unreadable = view_of(to_data(typed, keep=(Decimal,), order="deterministic"))
            return Arguments(to_data(typed), view, unreadable, canonical(view))
        except (TypeError, RecursionError, ArithmeticError) as error:
            raise ValueError(describe(error)) from None

    def typed(self, data: dict[str, Any]) -> dict[str, Any]:
        """A fresh copy, in the hinted types."""
        return msgspec.structs.asdict(from_data(to_data(data), self._struct))

    def call_form(self, data: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        kwargs = self.typed(data)
        return [kwargs.pop(name) for name in self._positional_only], kwargs


def _default(parameter: inspect.Parameter) -> list[Any]:
    default = parameter.default
    if default is parameter.empty:
        return []
    return [msgspec.field(default_factory=lambda: default) if isinstance(default, list | dict | set) else default]


def _schema_of(struct: type) -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def of_model(hint: Any) -> dict[str, Any]:
        if not hasattr(hint, "model_json_schema"):
            raise TypeError(f"a {hint.__name__} has no JSON form")
        schema: dict[str, Any] = hint.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    whole = msgspec.json.schema(struct, schema_hook=of_model)
    definitions |= whole["$defs"]
    schema: dict[str, Any] = definitions.pop(whole["$ref"].rpartition("/")[2])
    schema.pop("title", None)
    return to_data(schema | ({"$defs": definitions} if definitions else {}))  # type: ignore[no-any-return]


def view_of(arguments: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """What conditions see of the arguments, and the names of those that they would misread. Raises `ValueError`."""
    unreadable: list[str] = []
    return {name: _viewed(value, name, unreadable) for name, value in arguments.items()}, unreadable


def _viewed(value: Any, name: str, unreadable: list[str]) -> Any:
    """The CEL library cuts text at NUL, has 64-bit integers and has no decimals."""
    kind = type(value)
    if kind is str:
        readable = "\0" not in value
    elif kind is int:
        readable = -(2**63) <= value < 2**64
    elif kind is dict:
        return {_viewed(key, name, unreadable): _viewed(item, name, unreadable) for key, item in value.items()}
    elif kind in (list, tuple):
        return [_viewed(item, name, unreadable) for item in value]
    elif kind in (float, Decimal) and not math.isfinite(value):
        raise ValueError(f"`{name}` holds a number that is not finite")
    elif kind is Decimal:
        if value == int(value):
            return _viewed(int(value), name, unreadable)
        readable = Decimal(repr(float(value))) == value
        value = float(value) if readable else str(value)
    else:
        return value
    if not readable:
        unreadable.append(name)
    return value
