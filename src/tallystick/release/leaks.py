"""Knows a case by its words, whatever its id, its place, its columns' names or the key that it is sealed under."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from tallystick.evals.tables import Row, as_text
from tallystick.release.overlap import squeezed

LONG = 24
"""In bytes: about five words, or eight Japanese characters."""
SKETCH = 32


def cells(row: Row) -> list[str]:
    return [text for key, value in row.items() if key != "id" for text in _texts(value) if text.strip()]


def telling(rows: Sequence[Row]) -> list[list[str]]:
    """For each row, the cells that set it apart: the longest that no other row has, and any other such that is long."""
    every = [cells(row) for row in rows]
    uses = Counter(text for own in every for text in set(own))
    found = []
    for own in every:
        unique = sorted({text for text in own if uses[text] == 1}, key=lambda text: (-len(text), text))
        longest = max(own, key=len, default="")
        # Two rows that ask the same thing are both given away by it.
        shared = [longest] if longest and not unique and uses[longest] * 10 <= max(20, len(rows)) else []
        found.append(
            [*unique[:1], *(text for text in unique[1:] if len(text.encode()) >= LONG), *shared] or [whole(own)]
        )
    return found


def whole(texts: Iterable[str]) -> str:
    return "\n".join(sorted(map(squeezed, texts)))


def mark(text: str) -> str:
    return sha256(f"tallystick exposed\0{squeezed(text) or text}".encode()).hexdigest()[:16]


def marks_of_shown(rows: Sequence[Row]) -> set[str]:
    """For rows that were shown to someone, of which it is not known which cells tell."""
    return {mark(text) for row in rows for text in (*cells(row), whole(cells(row)))}


def sketch(rows: Sequence[Row]) -> list[str]:
    """Too short to confirm a guess at any case."""
    return [each[-5:] for each in sorted({mark(texts[0]) for texts in telling(rows)})[:SKETCH]]


def is_kin(one: list[str], other: list[str]) -> bool:
    return len(set(one) & set(other)) * 4 > min(len(one), len(other))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield as_text(value)
