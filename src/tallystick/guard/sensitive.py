"""Keeps the values of sensitive arguments out of everything that is stored or shown."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar

T = TypeVar("T")

MASK = "[sensitive]"
_MARK = "tallystick.Sensitive"

Sensitive = Annotated[T, _MARK]
"""Marks a tool's argument, as in `card: Sensitive[str]`."""


def is_marked(hint: Any, seen: frozenset[type] = frozenset()) -> bool:
    """Whether the hint has the mark anywhere inside it, the fields of its classes included."""
    if _MARK in getattr(hint, "__metadata__", ()):
        return True
    inner = [*typing.get_args(hint), *filter(None, [typing.get_origin(hint), getattr(hint, "__value__", None)])]
    if isinstance(hint, type) and hint not in seen:
        seen |= {hint}
        pydantic_fields = getattr(hint, "model_fields", {}).values()
        inner += [field.rebuild_annotation() for field in pydantic_fields] or typing.get_type_hints(
            hint, include_extras=True
        ).values()
    return any(is_marked(each, seen) for each in inner)


def masked(arguments: dict[str, Any], paths: Sequence[Sequence[str]]) -> tuple[dict[str, Any], list[str]]:
    """The arguments with those paths hidden, and the texts that were hidden, longest first."""
    hidden: set[str] = set()

    def hide(value: Any, path: Sequence[str]) -> Any:
        if path and isinstance(value, list):
            return [hide(item, path) for item in value]
        if path and isinstance(value, dict) and path[0] in value:
            return {**value, path[0]: hide(value[path[0]], path[1:])}
        # The end of the path. Where it leads nowhere, as when misspelled, all that it might have meant is hidden.
        hidden.update(_texts(value))
        return MASK

    for name, *rest in paths:
        if name in arguments:
            arguments = {**arguments, name: hide(arguments[name], rest)}
    return arguments, sorted(hidden - {"", MASK}, key=len, reverse=True)


def scrubbed(value: Any, secrets: list[str]) -> Any:
    """JSON data with every secret replaced, wherever in its text it stands."""
    if not secrets or value is None or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {scrubbed(key, secrets): scrubbed(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item, secrets) for item in value]
    parts = [str(value)]
    for secret in secrets:
        parts = [piece for part in parts for piece in part.split(secret)]
    return value if len(parts) == 1 else MASK.join(parts)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        # Also as repr and JSON would spell it inside other text.
        yield from (str(value), repr(str(value))[1:-1], ascii(str(value))[1:-1])
