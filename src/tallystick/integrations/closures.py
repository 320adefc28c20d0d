"""Tells a function that was merely made again from one that closes over another request's user or session."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType

_DEEPEST = 12
_TOOLS_FIELDS = ("func", "coroutine", "function", "fn", "handler")


def are_interchangeable(one: object, other: object, depth: int = 0) -> bool:
    """Whether they are equal, or the same code over interchangeable values. False where that is not known."""
    if one is other:
        return True
    if type(one) is not type(other) or depth > _DEEPEST:
        return False
    with suppress(Exception):  # The user's own `__eq__`, an empty cell, or another number of parts
        if (parts := _parts_of(one)) is None:
            return bool(one == other)
        return all(are_interchangeable(*pair, depth + 1) for pair in zip(parts, _parts_of(other) or (), strict=True))
    return False


def _parts_of(value: object) -> tuple[object, ...] | None:
    """None for a value that is compared as a whole."""
    match value:
        case FunctionType():
            return value.__code__, id(value.__globals__), value.__defaults__, value.__kwdefaults__, value.__closure__
        case CellType():
            return (value.cell_contents,)
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case Mapping():
            return tuple(value.items())
        case tuple() | list():
            return tuple(value)
    return None


def holds_values(function: object, arguments: Collection[str]) -> bool:
    """Whether it may have been made for one request: a closure, a bound method, a partial or a callable object.

    The defaults of its `arguments` do not count, since a waiting action has stored them.
    """
    if not isinstance(function, FunctionType):
        return True
    if _is_defined_with_its_module(function):
        return False
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    hidden_defaults = [each.default for name, each in parameters.items() if name not in arguments]
    if any(each is not None and each is not inspect.Parameter.empty for each in hidden_defaults):
        return True
    return bool(function.__closure__)


def _is_defined_with_its_module(function: FunctionType) -> bool:
    """Also with decorators, whose wrappers are closures that have taken the name of the function inside."""
    if not function.__qualname__.isidentifier():
        return False
    named = getattr(sys.modules.get(function.__module__), function.__qualname__, None)
    # A framework's own decorator leaves its tool under that name, with the function as one of its fields.
    return named is function or any(getattr(named, field, None) is function for field in _TOOLS_FIELDS)
