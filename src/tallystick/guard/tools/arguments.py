"""A tool's arguments: a schema from its type hints, and one checked form for policy, approval and the tool."""

from __future__ import annotations

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from tallystick.digest import canonical, digest
from tallystick.documents.nesting import MAX_DEPTH, TooDeep
from tallystick.errors import InputError, describe
from tallystick.guard.tools.hints import PydanticHint, fields_of, needs_pydantic, parts_of, to_data
from tallystick.guard.tools.layouts import Layout, json_layout, python_layout
from tallystick.guard.tools.parameters import Parameters, unusable_hints
from tallystick.guard.tools.schema_defaults import defaults_in
from tallystick.guard.tools.sensitive import RESULT, marked_paths, secrets_in

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_ATOMS = frozenset({str, int, float, bool, type(None)})


class Arguments(NamedTuple):
    data: dict[str, Any]
    """As JSON data, with defaults filled in."""
    view: dict[str, Any]
    """The same for policy conditions, in which a decimal is a double."""
    unreadable: list[str]
    """Arguments that a condition would misread, and so may not read."""
    identity: bytes
    """What makes two calls the same. Duplicates and approvals both go by it, so what it leaves out is unapproved."""
    for_tool: tuple[list[Any], dict[str, Any]]
    """A copy in the hinted types, which nothing else has seen."""


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        divided = Parameters(function, name)
        parameters = divided.from_model
        written = divided.hints
        self.names = divided.names
        self._positional_only = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
        try:
            self.returns = written.get("return", Any)
            self.hints = {each.name: _hint_of(each, written) for each in parameters}
            self._pydantic = {key: PydanticHint(hint, key) for key, hint in self.hints.items() if needs_pydantic(hint)}
            self._has_records = any(fields_of(part) for hint in self.hints.values() for _, part in parts_of(hint))
            fields: list[Any] = [
                (each.name, Any if each.name in self._pydantic else self.hints[each.name], *_default(each))
                for each in parameters
            ]
            self._struct = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
            self.schema = self._schema()
        except (NameError, TypeError, RuntimeError) as error:
            raise unusable_hints(name, error) from None
        self.digest = digest(self.schema)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self.sensitive = [path for name, hint in self.hints.items() for path in marked_paths(hint, name)]
        """The paths that the hints mark."""
        with suppress(NameError):  # A result may be of any class at all.
            if marked_paths(self.returns, RESULT):
                self.sensitive += [RESULT]

    def layout(self) -> Layout:
        defaults: dict[str, Any] = {}
        for name, default in self._defaults.items():
            with suppress(TypeError, ValueError):  # A call that relies on such a default is refused.
                defaults |= view_of({name: to_data(default, keep=(Decimal,), order="deterministic")})[0]
        return python_layout(self.schema, defaults)

    def check(self, given: Any) -> Arguments:
        """Raises `ValueError`. Nothing is coerced: "500" is not an int."""
        try:
            if isinstance(given, dict):
                given = {
                    name: sorted(each, key=repr) if isinstance(each, set | frozenset) else each
                    for name, each in given.items()
                }
            typed = self.typed(given)
            if not self._pydantic and _ATOMS.issuperset(map(type, typed.values())):
                return self._arguments(typed, typed, typed.copy())  # They are JSON data already, and cannot change.
            # In a fixed order, since a set's own differs from one process to the next.
            ordered = to_data(typed, keep=(Decimal,), order="deterministic")
            data = to_data(typed)
            fresh = self.typed(data)
            if self._has_records or self._pydantic:
                _refuse_unknown_names(given, typed)
                # What runs now, what runs after an approval, and what a retry asks for must all be the same.
                if any(
                    to_data(again, keep=(Decimal,), order="deterministic") != ordered
                    for again in (fresh, self.typed(given))
                ):
                    raise ValueError(
                        "a validator or a generated default gives another value each time; give every field"
                    )
            return self._arguments(data, ordered, fresh)
        except RecursionError:
            raise TooDeep from None
        except (TypeError, ArithmeticError) as error:
            raise ValueError(describe(error)) from None

    def typed(self, data: Any) -> dict[str, Any]:
        """A fresh copy, in the hinted types. Raises `ValueError`."""
        values = msgspec.structs.asdict(msgspec.convert(to_data(data), self._struct, str_keys=True))
        for name, hint in self._pydantic.items():
            values[name] = hint.value(to_data(values[name]))
        return values

    def result(self, data: Any) -> Any:
        """A stored result in the hinted type, or as JSON data where it does not fit."""
        with suppress(ValueError, TypeError, NameError, RuntimeError):
            if needs_pydantic(self.returns):
                return PydanticHint(self.returns, "result").value(data)
            return msgspec.convert(data, self.returns, str_keys=True)
        return data

    def _arguments(self, data: dict[str, Any], ordered: dict[str, Any], fresh: dict[str, Any]) -> Arguments:
        view, unreadable = view_of(ordered)
        positional = [fresh.pop(name) for name in self._positional_only]
        return Arguments(data, view, unreadable, canonical(view), (positional, fresh))

    def _schema(self) -> dict[str, Any]:
        whole = msgspec.json.schema(self._struct)
        definitions = whole["$defs"]
        schema: dict[str, Any] = definitions.pop(whole["$ref"].rpartition("/")[2])
        schema.pop("title", None)
        for name, hint in self._pydantic.items():
            own = hint.schema()
            definitions |= own.pop("$defs", {})
            schema["properties"][name] |= own
        return to_data(schema | ({"$defs": definitions} if definitions else {}))  # type: ignore[no-any-return]


class JsonSignature:
    """For a tool that is not a Python function. Its arguments are any JSON object, which it is given unchanged."""

    def __init__(self, schema: dict[str, Any], remarks: tuple[str, ...] = ()) -> None:
        """Two calls that differ only in the arguments named in `remarks` are the same call."""
        self.schema = schema
        self.digest = digest(schema)
        self._remarks = remarks
        self._implied = defaults_in(schema)
        self.names = list(schema.get("properties") or ())
        self.sensitive = secrets_in(schema)

    def check(self, given: Any) -> Arguments:
        """Raises `ValueError`."""
        if not isinstance(given, dict):
            raise ValueError("the arguments are not an object")
        try:
            view, unreadable = view_of(given)
            meant = self._implied.left_out(view) if self._implied else view
            if self._remarks:
                meant = {name: value for name, value in meant.items() if name not in self._remarks}
            return Arguments(given, view, unreadable, canonical(meant), ([given], {}))
        except TypeError as error:
            raise ValueError(describe(error)) from None

    def layout(self) -> Layout:
        return json_layout(self.schema, self._implied)

    def typed(self, data: dict[str, Any]) -> dict[str, Any]:
        return data

    def result(self, data: Any) -> Any:
        return data


class CheckedJsonSignature(JsonSignature):
    """For a function that takes its arguments as one dict, which a JSON Schema describes."""

    def __init__(self, schema: dict[str, Any], name: str, hints: dict[str, Any]) -> None:
        """`hints` say only what is sensitive, which a schema cannot."""
        import jsonschema_rs

        super().__init__(to_data(schema))
        for argument, hint in hints.items():
            with suppress(NameError, TypeError):
                if argument in self.names:
                    self.sensitive += [path for path in marked_paths(hint, argument) if path not in self.sensitive]
                elif argument == "return" and marked_paths(hint, RESULT):
                    self.sensitive += [RESULT]
        # A framework drops a name that it does not know, and a repeat could pass for a new call by adding one.
        closed = {"unevaluatedProperties": False} | self.schema if "properties" in schema else self.schema
        try:
            self._validator = jsonschema_rs.validator_for(
                closed, validate_formats=False, mask="the value", offline=True
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(f"The schema of the tool {name} is invalid, or refers to another file.") from error
        self._defaults = {
            key: each["default"]
            for key, each in self.schema.get("properties", {}).items()
            if isinstance(each, dict) and "default" in each
        }

    def check(self, given: Any) -> Arguments:
        """Raises `ValueError`. Policy sees the defaults, and the tool is left to fill them in."""
        if not isinstance(given, dict):
            raise ValueError("the arguments are not an object")
        try:
            data = to_data(given)
            whole = super().check(to_data(self._defaults | data))
        except RecursionError:
            raise TooDeep from None
        except TypeError as error:
            raise ValueError(describe(error)) from None
        # A default need not fit its own schema, and comes back among the arguments when an action is resumed.
        if not self._validator.is_valid(data):
            data = {key: value for key, value in data.items() if not self._is_default(key, value)}
        require_valid(self._validator, data)
        return whole._replace(for_tool=([data], {}))

    def _is_default(self, key: str, value: Any) -> bool:
        return key in self._defaults and type(value) is type(self._defaults[key]) and value == self._defaults[key]


def require_valid(validator: Validator, arguments: dict[str, Any]) -> None:
    """Raises `ValueError` with the first thing that a JSON Schema finds wrong."""
    if not validator.is_valid(arguments):
        problem = next(validator.iter_errors(arguments))
        where = ".".join(map(str, problem.instance_path))
        raise ValueError(f"`{where}`: {problem.message}" if where else problem.message)


def _hint_of(parameter: inspect.Parameter, written: dict[str, Any]) -> Any:
    hint = written.get(parameter.name, Any)
    return typing.Optional[hint] if parameter.default is None and hint is not Any else hint  # noqa: UP045


def _default(parameter: inspect.Parameter) -> list[Any]:
    default = parameter.default
    if default is parameter.empty:
        return []
    if type(default).__name__ == "FieldInfo":
        raise TypeError(f"write the Field of `{parameter.name}` inside Annotated[…], not as its default")
    # Never shared: the tool is given a copy made from JSON data.
    return [
        default if isinstance(default, str | int | float | None) else msgspec.field(default_factory=lambda: default)
    ]


def _refuse_unknown_names(given: Any, typed: Any) -> None:
    """msgspec drops them from a nested record, and a misspelled `dry_run` must not be dropped."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(given, list) and isinstance(typed, list | tuple):
        pairs = zip(given, typed, strict=False)
    elif (
        isinstance(given, dict)
        and isinstance(typed, dict)
        and len(typed) == len(given)
        and given.keys() != typed.keys()
    ):
        pairs = zip(given.values(), typed.values(), strict=True)  # A mapping whose keys are not text.
    elif isinstance(given, dict) and (known := _fields(typed)) is not None:
        if unknown := given.keys() - known.keys():
            raise ValueError(f"there is no field `{min(unknown)}`")
        pairs = ((value, known[name]) for name, value in given.items())
    for value, made in pairs:
        if type(value) not in _ATOMS:
            _refuse_unknown_names(value, made)


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return value if isinstance(value, dict) else None


def view_of(arguments: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """What conditions see of the arguments, and the names of those that they would misread. Raises `ValueError`."""
    unreadable: list[str] = []
    return {name: _viewed(value, name, unreadable) for name, value in arguments.items()}, unreadable


def _viewed(value: Any, name: str, unreadable: list[str], depth: int = 1) -> Any:
    """The CEL library cuts text at NUL, has 64-bit integers and has no decimals."""
    kind = type(value)
    if kind is str:
        readable = "\0" not in value
    elif kind is int:
        readable = -(2**63) <= value < 2**64
    elif kind is dict and depth < MAX_DEPTH:
        if "\0" in "".join(value):
            unreadable.append(name)
        return {key: _viewed(item, name, unreadable, depth + 1) for key, item in value.items()}
    elif kind in (list, tuple) and depth < MAX_DEPTH:
        return [_viewed(item, name, unreadable, depth + 1) for item in value]
    elif kind in (dict, list, tuple):
        raise TooDeep
    elif kind in (float, Decimal) and not math.isfinite(value):
        raise ValueError(f"`{name}` holds a number that is not finite")
    elif kind is Decimal:
        readable = Decimal(repr(float(value))) == value
        value = float(value) if readable else str(value)
    else:
        return value
    if not readable:
        unreadable.append(name)
    return value
