"""A long list that takes little memory.

As objects, a million short cases with their outputs and results take about 1.5 GB. Packing costs CPU time, so it
starts only past `_LOOSE` cases, where it holds the cases' rows, the recorded outputs and the results. `PackedList`
alone knows when that is, and how items are kept.
"""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_LOOSE = 20_000
"""Up to this many cases, nothing is packed."""
_PER_PACK = 500


class PackedList(Sequence[T]):
    """Quick to read in order. What is read may be a copy, so a change to it is lost. No pack leaves this process."""

    def __init__(self) -> None:
        self._packs: list[bytes] = []
        self._last: list[T] = []
        self._open: tuple[int, list[T]] = -1, []

    @staticmethod
    def suits(cases: int) -> bool:
        """Whether that many cases are worth packing."""
        return cases > _LOOSE

    @classmethod
    def or_plain(cls, cases: int) -> PackedList[T] | list[T]:
        """An empty list of the sort that suits a run of that many cases."""
        return cls() if cls.suits(cases) else []

    def append(self, item: T) -> None:
        self._last.append(item)
        if len(self._last) == _PER_PACK:
            self._packs.append(zlib.compress(pickle.dumps(self._last, pickle.HIGHEST_PROTOCOL), 1))
            self._last = []

    def __len__(self) -> int:
        return len(self._packs) * _PER_PACK + len(self._last)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        pack, place = divmod(index if index >= 0 else range(len(self))[index], _PER_PACK)
        opened = self._open
        return (opened[1] if opened[0] == pack else self._pack(pack))[place]

    def __iter__(self) -> Iterator[T]:
        for pack in range(len(self._packs) + 1):
            yield from self._pack(pack)

    def _pack(self, pack: int) -> list[T]:
        if pack == len(self._packs):
            return self._last
        items: list[T] = pickle.loads(zlib.decompress(self._packs[pack]))
        self._open = pack, items
        return items
