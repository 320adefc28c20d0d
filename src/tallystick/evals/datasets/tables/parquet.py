"""Rows from Parquet, with each value as JSON would hold it. A row's line is its number, from 1.

A few kilobytes of Parquet can stand for more than memory holds, so a file is weighed by its footer before it is read.
The footer counts a repeated text once, so texts are weighed again as they are read, while they are still shared.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from tallystick.documents.text import MAX_FILE_BYTES, read_bytes
from tallystick.errors import InputError, describe
from tallystick.evals.datasets.tables.rows import Row, Spelled, as_text, column_key, refuse_repeats

MAX_VALUES = 50_000_000
"""Each item of a list counts as one."""
MAX_UNPACKED_BYTES = MAX_FILE_BYTES

_BATCH_ROWS = 2048
_PANDAS_INDEX = re.compile(r"__index_level_[0-9]+__")
_IDLE_ZEROS = re.compile(r"(?:\.0+|(\.[0-9]*[1-9])0+)(?![0-9])")
_TOO_LARGE = f"the file unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MB. Split it, or drop the unused columns."


def read(path: Path) -> Iterator[tuple[int, Row]]:
    data = pa.py_buffer(read_bytes(path))
    try:
        yield from _rows(data, str(path))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = f"this is not a readable Parquet file ({describe(error)}). Write it again, with no encryption."
        raise InputError(problem, str(path)) from None


def _rows(data: Any, name: str) -> Iterator[tuple[int, Row]]:
    footer = pq.read_metadata(pa.BufferReader(data))
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(footer.num_columns)]
    if max(footer.num_rows, sum(chunk.num_values for chunk in chunks)) > MAX_VALUES:
        raise InputError(f"the file has over {MAX_VALUES:,} values. Split it, or drop the unused columns.", name)
    if sum(chunk.total_uncompressed_size for chunk in chunks) > MAX_UNPACKED_BYTES:
        raise InputError(_TOO_LARGE, name)
    shared = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    file = pq.ParquetFile(pa.BufferReader(data), metadata=footer, read_dictionary=sorted(shared))
    columns = file.schema_arrow.names
    refuse_repeats(columns, name)
    # The index that pandas adds would make each row differ from its own copy.
    kept = [column for column in columns if column_key(column) and not _PANDAS_INDEX.fullmatch(column)]
    keys = [column_key(column) for column in kept]
    converter = _Converter(name)
    line = 0
    for number in range(footer.num_row_groups):  # A batch cannot span two groups' dictionaries inside a list.
        for batch in file.iter_batches(_BATCH_ROWS, row_groups=[number], use_threads=False):
            cells = [converter.column(column, batch.column(column)) for column in kept]
            for values in zip(*cells, strict=True):
                line += 1
                if any(value is not None for value in values):
                    yield line, Row(zip(keys, values, strict=True))


class _Converter:
    """Turns Arrow's arrays into JSON's values, and weighs their text."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._weight = 0

    def column(self, name: str, array: Any) -> list[Any]:
        try:
            return self._values(array)
        except UnicodeDecodeError:
            problem = "holds bytes that are not UTF-8 text. Drop it. To send a picture, name its file in `attachments`."
        except (ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
            problem = f"cannot be read ({error}). Store it as text, or drop it."
        raise InputError(f"the column {name!r} {problem}", self._file)

    def _values(self, array: Any) -> list[Any]:
        kind = array.type
        if isinstance(kind, pa.UuidType):
            return [value and str(value) for value in array.to_pylist()]
        if isinstance(kind, pa.BaseExtensionType):
            return self._values(array.storage)
        if types.is_dictionary(kind):
            return self._shared(array)
        if types.is_struct(kind):
            return self._objects(array)
        if types.is_map(kind):
            return self._maps(array)
        if types.is_nested(kind):
            return self._lists(array)
        return _scalars(array)

    def _shared(self, array: Any) -> list[Any]:
        used = pc.unique(array.indices).drop_null()  # Each batch comes with its group's whole dictionary.
        words = dict(zip(used.to_pylist(), self._values(array.dictionary.take(used)), strict=True))
        values = [words.get(index) for index in array.indices.to_pylist()]
        self._weight += sum(len(value) for value in values if isinstance(value, str))
        if self._weight > MAX_UNPACKED_BYTES:
            raise InputError(_TOO_LARGE, self._file)
        return values

    def _objects(self, array: Any) -> list[Any]:
        names = [field.name for field in array.type]
        members = zip(*map(self._values, array.flatten()), strict=True)
        rows = zip(array.is_valid().to_pylist(), members, strict=True)
        return [_object(list(zip(names, values, strict=True))) if is_there else None for is_there, values in rows]

    def _maps(self, array: Any) -> list[Any]:
        entry = pa.struct([array.type.key_field, array.type.item_field])
        maps = self._lists(array.cast(pa.list_(entry)))
        return [None if pairs is None else _object([tuple(pair.values()) for pair in pairs]) for pairs in maps]

    def _lists(self, array: Any) -> list[Any]:
        items = iter(self._values(array.flatten()))
        lengths = pc.list_value_length(array).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]


def _object(pairs: list[tuple[Any, ...]]) -> dict[str, Any]:
    found = {as_text(key): value for key, value in pairs}
    if len(found) < len(pairs):
        raise ValueError("one of its objects has the same key twice")
    return found


def _scalars(array: Any) -> list[Any]:
    kind = array.type
    if types.is_floating(kind):
        # By way of its text, or a 32-bit 0.1 would become 0.10000000149.
        return [text and _float(text) for text in array.cast(pa.string()).to_pylist()]
    if types.is_duration(kind):
        return [None if value is None else str(value) for value in array.cast(pa.duration("us")).to_pylist()]
    if types.is_temporal(kind):
        # Arrow's text keeps the nanoseconds, which Python's own types cannot hold.
        return [text and _moment(text) for text in array.cast(pa.string()).to_pylist()]
    values: list[Any] = array.to_pylist()
    if types.is_decimal(kind):
        return [None if value is None else _decimal(value) for value in values]
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def _float(text: str) -> float | None:
    number = float(text)
    if math.isinf(number):
        raise ValueError("it holds an infinite number")
    return None if math.isnan(number) else number  # pandas writes NaN for an empty cell.


def _decimal(value: Decimal) -> int | float:
    text = f"{value:f}"
    return Spelled(text) if "." in text else int(text)


def _moment(text: str) -> str:
    """pandas stores a date as its midnight, as a spreadsheet does."""
    text = _IDLE_ZEROS.sub(lambda found: found[1] or "", text).removesuffix(" 00:00:00")
    return re.sub(r"(:[0-9.]+[-+][0-9]{2})([0-9]{2})$", r"\1:\2", text)
