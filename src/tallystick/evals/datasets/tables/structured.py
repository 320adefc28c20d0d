"""Rows from JSON, JSON Lines and YAML. A list in a cell is one value, and never makes more cases."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tallystick.documents import yaml_tree
from tallystick.documents.nesting import MAX_DEPTH, TooDeep, map_texts, refuse_depth
from tallystick.documents.text import read_text, refuse_fence
from tallystick.errors import InputError
from tallystick.evals.datasets.tables.rows import Row, Spelled, row_of

_SPACE = re.compile(r"\s*")
_GAP = re.compile(r"[\s,]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_EXPECTED = 'expected a list of rows, each with named values such as {"id": 1, "question": "…"}.'


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is there twice")
    return found


def _number(text: str) -> float:
    return float(text) if repr(float(text)) == text else Spelled(text)


def _constant(text: str) -> None:
    # pandas writes NaN for an empty cell.
    if text != "NaN":
        raise ValueError(f"{text} is not a JSON value")


_decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_number, parse_constant=_constant)


def read_json(path: Path, encoding: str | None) -> Iterator[tuple[int, Row]]:
    """One object after another, or one list of them. Only the newline ends a line: U+2028 is text."""
    refuse_fence(text := read_text(path, encoding), str(path))
    at, end = _SPACE.match(text).end(), len(text)  # type: ignore[union-attr]
    while end and text[end - 1].isspace():
        end -= 1
    if text[at : at + 1] == "[":
        if text[end - 1] != "]":
            raise InputError("the list has no closing `]`. Is the file cut short?", f"{path}:{text.count(chr(10)) + 1}")
        at += 1
        end -= 1
    name = str(path)
    for line, value, is_alone in json_values(text, path, at, end):
        rows = _unwrapped(value) if is_alone else None
        if is_alone and not rows and path.suffix.lower() == ".json" and _is_by_column(value):
            raise InputError(f'{_EXPECTED} From pandas, write it with orient="records".', f"{path}:{line}")
        for cells in rows or [value]:
            yield line, _row(cells, f"{name}:{line}")


def json_values(text: str, path: Path, at: int, end: int) -> Iterator[tuple[int, Any, bool]]:
    """Each value between two places in the text, with its line and whether it is the only one."""
    line = 1
    counted = 0
    first = True
    while (at := _GAP.match(text, at).end()) < end:  # type: ignore[union-attr]
        line += text.count("\n", counted, at)
        counted = at
        try:
            value, at = _decoder.raw_decode(text, at)
            if at - counted > 2 * MAX_DEPTH and (
                text.find("[", counted, at) >= 0 or text.find("{", counted + 1, at) > 0
            ):
                refuse_depth(value)
            if _SURROGATE.search(text, counted, at):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            # A line that was cut short is noticed only on the next one.
            cut = path.suffix.lower() != ".json" and text[counted + 1 : counted + 2] not in "\r\n"
            where = f"{path}:{line if cut else error.lineno}"
            raise InputError(f"this is not valid JSON ({error.msg}). Fix or remove the row.", where) from None
        except (ValueError, RecursionError) as error:
            why = TooDeep() if isinstance(error, RecursionError) else error
            raise InputError(f"this JSON cannot be used ({why}). Fix or remove the row.", f"{path}:{line}") from None
        yield line, value, first and bool(_SPACE.fullmatch(text, min(at, end), end))
        first = False


def read_yaml(path: Path, encoding: str | None) -> Iterator[tuple[int, Row]]:
    tree = yaml_tree.parse(read_text(path, encoding), str(path))
    if tree is None:
        return
    tree = _unwrapped(tree) or tree
    if not isinstance(tree, yaml_tree.Sequence):
        raise InputError(_EXPECTED, f"{path}:1")
    for line, cells in zip(tree.lines, tree, strict=True):
        yield line, yaml_row(cells, f"{path}:{line}")


def yaml_row(cells: Any, where: str) -> Row:
    """A bare cell is text, or null. Inside a list or an object, a number stays one unless that would respell it."""
    row = _row(cells, where)
    nested = map_texts(row, _resolved)
    return Row({key: str(row[key]) if isinstance(value, int | float) else value for key, value in nested.items()})


def _resolved(node: str) -> Any:
    value = yaml_tree.resolve(node)
    if isinstance(value, float) and re.fullmatch(r"-?[0-9]+\.[0-9]+", node):
        return _number(str(node))
    return value if value is None or json.dumps(value) == node else str(node)


def _unwrapped(value: Any) -> list[Any] | None:
    """The list in a document of the form `{"cases": [...]}`."""
    if isinstance(value, dict):
        for key in ("cases", "data", "rows", "outputs"):
            if isinstance(rows := value.get(key), list) and all(isinstance(row, dict) for row in rows):
                return rows
    return None


def _is_by_column(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict | list) for each in value.values())


def _row(cells: Any, where: str) -> Row:
    if not isinstance(cells, dict):
        raise InputError(_EXPECTED, where)
    return row_of(cells, where)
