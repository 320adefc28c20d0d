"""Reads recorded verdicts and people's labels from a table, in the words that people really type."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from tallystick.errors import InputError, suggest
from tallystick.evals.datasets.cases import id_of
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.tables import Row, as_text, column_key, read_rows
from tallystick.evals.judges.calibration import Verdict
from tallystick.evals.judges.records import UNSURE
from tallystick.stats.agreement import majority

MAX_LABELS = 50
MAX_SLICES = 200
_SAID = {
    "pass": "pass passed p true yes y ok correct 合格 正 正解 はい o ○ ◯ 〇",
    "fail": "fail failed f false no n ng incorrect wrong 不合格 誤 不正解 いいえ x × ✕ ✗",
    UNSURE: "unsure u abstain abstained unknown ? n/a na nan null 不明 保留 △",
}
_WORDS = {word: meaning for meaning, words in _SAID.items() for word in words.split()}
_BITS = {"1": "pass", "0": "fail"}
POSITIONS = {"a": "A", "b": "B", "c": "C", "first": "A", "second": "B", "tie": "C", "引き分け": "C", "同等": "C"}
_RATER = re.compile(r"human_?\d+")


def word(cell: Any) -> str | None:
    """A label in its plain form. None for a blank cell."""
    return _plain(cell if type(cell) is str else id_of(cell))


@lru_cache(maxsize=4096)
def _plain(text: str) -> str | None:
    return re.sub(r"^(\d+)\.0+$", r"\1", label(text)).rstrip("。") or None


def pass_or_fail(cell: Any, where: str) -> str | None:
    """pass, fail or unsure. None for a blank cell."""
    if (said := word(cell)) is not None and said not in _WORDS and said not in _BITS:
        raise InputError(f"the label {as_text(cell)!r:.60} is not understood. Write pass, fail or unsure.", where)
    return said and (_WORDS | _BITS)[said]


def grade(cell: Any, low: int, high: int, where: str) -> str | None:
    """A number on that scale, as text, or unsure. None for a blank cell."""
    if (said := word(cell)) is None or _WORDS.get(said) == UNSURE:
        return said and UNSURE
    if not (re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", said) and low <= float(said) <= high):
        problem = f"the grade {as_text(cell)!r:.60} is not understood. Write a number from {low} to {high}, or unsure."
        raise InputError(problem, where)
    return said


def choice(cell: Any, names: Mapping[str, str], where: str) -> str | None:
    """One of the values of `names`, or unsure. None for a blank cell."""
    if (said := word(cell)) is None or said in names:
        return said and names[said]
    if _WORDS.get(said) != UNSURE:
        raise InputError(f"the choice {as_text(cell)!r:.60} is not understood. {suggest(said, names)}", where)
    return UNSURE


def rater_columns(row: Mapping[str, Any]) -> list[str]:
    return [key for key in row if _RATER.fullmatch(key)]


def settled(final: str | None, raters: Sequence[str | None]) -> tuple[str | None, tuple[str, ...]]:
    """The label that stands, by `human` or else by a majority of the raters, and the raters' own."""
    given = tuple(each for each in raters if each and each != UNSURE)
    found = final or majority(given)
    return None if found == UNSURE else found, given


def read_verdicts(
    path: Path, passing: str | None, by: Sequence[str], encoding: str | None = None
) -> tuple[list[Verdict], str | None, bool, list[str]]:
    """The verdicts, the label that means a pass, whether they are of pairs, and the words not understood.

    Raises `InputError`."""
    rows = list(read_rows(path, {"id", "verdict", "human", "first", "second", "choice"}, encoding=encoding))
    if not rows:
        raise InputError("there are no verdicts here. Add a row for each, below a header.", str(path))
    columns = dict.fromkeys(key for _, row in rows for key in row)
    is_pairs = "choice" in columns and "verdict" not in columns
    for name in ("id", *(("first", "second") if is_pairs else ("verdict",)), *map(column_key, by)):
        if name not in columns:
            raise InputError(
                f"there is no column {name!r}. Recorded verdicts have id, verdict and human, or id, first, second and "
                "choice. To run a judge over labelled outputs, add --suite.",
                str(path),
            )
    slicing: list[str] = [*map(column_key, by)] or [str(name) for name in ("slice", "group") if name in columns][:1]
    if len({id_of(dict.get(row, name)) for name in slicing for _, row in rows}) > MAX_SLICES:
        if by:
            raise InputError(f"--slice gives over {MAX_SLICES} slices. Choose a column with fewer values.", str(path))
        slicing = []
    words = {} if is_pairs else _vocabulary(rows, ["verdict", "human", *rater_columns(columns)], path)
    verdicts = list(_each(rows, str(path), rater_columns(columns), slicing, None if is_pairs else words))
    if passing is not None and words.get(word(passing)) is None:
        raise InputError(f"no label is {passing!r}. {suggest(passing, filter(None, words))}", str(path))
    passing = words[word(passing)] if passing else "pass" if "pass" in words.values() else None
    unread = sorted(f"{said!r:.40}" for said, meaning in words.items() if meaning == UNSURE and said not in _WORDS)
    return verdicts, passing, is_pairs, unread


def _vocabulary(rows: list[tuple[int, Row]], columns: list[str], path: Path) -> dict[str | None, str | None]:
    """What each word in the file stands for. Labels may be any few words, as long as both sides use the same."""
    judged, *labelled = ({each for _, row in rows if (each := word(dict.get(row, column)))} for column in columns)
    people = set[str]().union(*labelled)
    if len(people or judged) > MAX_LABELS:
        raise InputError(f"there are over {MAX_LABELS} different labels. Give verdicts, not whole replies.", str(path))
    is_bits = (people or judged) - _WORDS.keys() <= _BITS.keys() and not any(
        each.isdigit() for each in judged - _BITS.keys()
    )
    known = _WORDS | (_BITS if is_bits else {})
    judge, human = ({known.get(each, each) for each in some} - {UNSURE} for some in (judged, people))
    if {"pass", "fail"} < human:
        odd = min(human - {"pass", "fail"})
        line = next(line for line, row in rows if odd in (word(dict.get(row, each)) for each in columns[1:]))
        raise InputError(f"the label {odd!r:.60} is not pass, fail or unsure. Correct it.", f"{path}:{line}")
    allowed = {"pass", "fail"} if human and human <= {"pass", "fail"} else human if len(human) > 1 else judge | human
    if judge and not judge & allowed:
        raise InputError(
            f"the judge says {sorted(judge)[:4]} and people say {sorted(human)[:4]}. Use the same words in both.",
            str(path),
        )
    return {
        None: None,
        **{each: meant if (meant := known.get(each, each)) in allowed else UNSURE for each in judged | people},
    }


def _each(
    rows: list[tuple[int, Row]],
    name: str,
    raters: list[str],
    slicing: list[str],
    words: dict[str | None, str | None] | None,
) -> Iterator[Verdict]:
    originals: dict[Hashable, str] = {}
    seen: dict[Hashable, int] = {}
    get = dict.get
    for line, row in rows:
        if not (given := id_of(get(row, "id"))):
            raise InputError("the id is blank. Give one, or remove the row.", f"{name}:{line}")
        group = word(get(row, "group"))
        repeat = word(get(row, "repeat"))
        is_swapped = False
        unit = None
        item: Hashable = group, given
        if words is not None:
            said, final, *others = (words[word(get(row, column))] for column in ("verdict", "human", *raters))
        else:
            first = word(get(row, "first"))
            second = word(get(row, "second"))
            if not first or not second or first == second:
                raise InputError("`first` and `second` must name two different replies.", f"{name}:{line}")
            unit = group, *sorted((first, second))
            item = given, unit
            is_swapped = originals.setdefault(item, first) != first
            said = choice(get(row, "choice"), POSITIONS, f"{name}:{line}")
            if get(row, "human") and (POSITIONS.get(first, "A"), POSITIONS.get(second, "B")) != ("A", "B"):
                raise InputError(
                    "with replies named like positions, `human` could mean either. Rename them.", f"{name}:{line}"
                )
            names = POSITIONS | {first: "A", second: "B"}
            final, *others = (choice(get(row, column), names, f"{name}:{line}") for column in ("human", *raters))
        if (earlier := seen.setdefault((item, repeat, is_swapped), line)) != line:
            raise InputError(f"this repeats line {earlier}. Remove it, or number them in `repeat`.", f"{name}:{line}")
        slices = tuple(f"{each}={id_of(get(row, each))}" if slicing[1:] else id_of(get(row, each)) for each in slicing)
        human, rated = settled(final, others)
        yield Verdict(item, None if said == UNSURE else said, human, rated, slices, repeat, is_swapped, unit)
