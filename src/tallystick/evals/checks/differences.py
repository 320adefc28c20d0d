"""Where two JSON values differ. Text is compared as in the text checks, so widths do not count."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tallystick.digest import canonical
from tallystick.documents.nesting import map_texts
from tallystick.evals.checks.kind import quote
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.tables import as_text

MOST_SHOWN = 10


def folded(value: Any) -> Any:
    """Keys stay as they are, since a program looks them up exactly."""
    return map_texts(value, normalise)


def described(expected: Any, seen: Any) -> str:
    """The first few differences, each at its JSON Pointer."""
    return listed(_differences(expected, seen, ""))


def listed(found: Iterator[str]) -> str:
    shown = "; ".join(islice(found, MOST_SHOWN))
    if more := sum(1 for _ in found):
        return f"{shown}; and differs in {more:,} more places"
    return shown


def below(path: str, key: object) -> str:
    return f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}"


def unequal(expected: Any, seen: Any, path: str) -> str:
    shown, wanted = _apart(seen, expected)
    return f"has {shown} at {path}, not {wanted}" if path else f"is {shown}, not {wanted}"


def _differences(expected: Any, seen: Any, path: str) -> Iterator[str]:
    if isinstance(expected, list) and isinstance(seen, list):
        expected = dict(enumerate(expected))
        seen = dict(enumerate(seen))
    elif not (isinstance(expected, dict) and isinstance(seen, dict)):
        if canonical(expected) != canonical(seen):
            yield unequal(expected, seen, path)
        return
    for key in expected | seen:
        inner = below(path, key)
        if key not in seen:
            yield f"lacks {inner}"
        elif key not in expected:
            yield f"has an extra {inner}"
        else:
            yield from _differences(expected[key], seen[key], inner)


def _apart(*values: Any) -> list[str]:
    """Two values, cut to the part where they begin to differ."""
    one, other = (as_text([value])[1:-1] for value in values)
    shared = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), 0)
    start = shared - 20 if shared > 60 else 0
    return [_cut(text, start) for text in (one, other)]


def _cut(text: str, start: int) -> str:
    """A part of a value is no longer JSON, so it is quoted."""
    if not start and len(text) <= 80:
        return text
    part = "…" + text[start:] if start else text.removeprefix('"')
    return quote(part.removesuffix('"'))
