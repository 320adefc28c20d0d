"""One limit on how deep JSON may nest, whatever the Python version, and low enough for any code to walk the value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

MAX_DEPTH = 200


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"values are nested more than {MAX_DEPTH} deep")


def decode_json(text: str, decode: Callable[[str], Any] = msgspec.json.decode) -> Any:
    """Raises `ValueError`."""
    try:
        value = decode(text)
    except RecursionError:
        raise TooDeep from None
    refuse_depth(value)
    return value


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of JSON data, with each text in it changed. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def refuse_depth(value: Any) -> None:
    """Raises `TooDeep`."""
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(MAX_DEPTH):
        if not level:
            return
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if type(item) is not str and isinstance(item, (dict, list))
        ]
    if level:
        raise TooDeep
