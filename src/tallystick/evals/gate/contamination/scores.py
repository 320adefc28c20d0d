"""Per-case scores, from a file or from a run's results. What was not scored stays apart from what was wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tallystick.errors import InputError
from tallystick.evals.datasets.cases import id_of
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.tables import Row, as_text, read_rows
from tallystick.evals.gate.evidence import count
from tallystick.evals.storage.results import CaseResult

_COLUMNS = {
    "id": ("id", "case_id", "item_id", "question_id", "task_id", "doc_id", "index"),
    "digest": ("case_digest", "digest"),
    "score": ("score", "is_correct", "correct", "passed", "pass", "acc", "exact_match", "status"),
    "model": ("model", "model_name"),
    "slices": ("benchmark", "slice", "slices", "dataset"),
    "repeat": ("repeat", "trial", "epoch"),
}
_WORDS: dict[str, float | None] = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct", "正解", "○"), 1.0),
    **dict.fromkeys(("false", "no", "n", "fail", "failed", "incorrect", "wrong", "不正解", "×"), 0.0),
    **dict.fromkeys(("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "error", "infra_error", "abstained")),
}
_SUMS = frozenset({"total", "totals", "sum", "mean", "average", "合計", "総計", "計", "平均"})


@dataclass(frozen=True, slots=True)
class Score:
    """One model on one case."""

    id: str
    digest: str
    """Empty where the source does not say."""
    slices: tuple[str, ...]
    points: float
    scored: int
    unscored: int

    @property
    def share(self) -> float:
        return self.points / self.scored

    @property
    def at_worst(self) -> float:
        return self.points / (self.scored + self.unscored)

    @property
    def at_best(self) -> float:
        return (self.points + self.unscored) / (self.scored + self.unscored)


def score_of(case: CaseResult) -> Score:
    own = count(case.trials)
    slices = tuple(map(label, case.slices))
    return Score(case.id, case.digest, slices, own.passed, own.scored, own.unscored if own.trials else 1)


def read_scores(path: Path, encoding: str | None = None) -> dict[str, list[Score]]:
    """Each model's scores. In a file that names no model, the name is empty. Raises `InputError`."""
    rows = list(read_rows(path, {name for names in _COLUMNS.values() for name in names}, encoding=encoding))
    if not rows:
        raise InputError("there are no scores here. Add a row for each case, below a header.", str(path))
    present = list(dict.fromkeys(name for _, row in rows for name in row))
    columns = {role: next((name for name in names if name in present), "") for role, names in _COLUMNS.items()}
    models = _model_columns(columns, present, str(path))
    found: dict[str, dict[tuple[Any, ...], Score]] = {}
    lines: dict[tuple[Any, ...], int] = {}
    for line, row in rows:
        where = f"{path}:{line}"
        case_id, digest, slices = _case(row, columns, where)
        case, repeat = (case_id or digest, slices), id_of(row.get(columns["repeat"]))
        for model, column in _cells(row, columns, models, where):
            if (key := (model, case, repeat)) in lines:
                raise InputError(
                    f"the case {case[0]!r} is also at line {lines[key]}. Remove one, or tell them apart "
                    "with a `model`, `benchmark` or `repeat` column.",
                    where,
                )
            lines[key] = line
            scores = found.setdefault(model, {})
            old = scores.get(case) or Score(case[0], digest, slices, 0.0, 0, 0)
            if (value := _value(row.get(column), column, where)) is None:
                scores[case] = replace(old, unscored=old.unscored + 1)
            else:
                scores[case] = Score(old.id, old.digest, slices, old.points + value, old.scored + 1, old.unscored)
    return {model: list(scores.values()) for model, scores in found.items()}


def _model_columns(columns: dict[str, str], present: list[str], where: str) -> list[str]:
    """In a file with no score column, each column with no other meaning is a model's."""
    listed = f"The columns are: {', '.join(present[:20])}."
    if not (columns["id"] or columns["digest"]):
        raise InputError(f"there is no `id` column, and cases are never matched by position. Add one. {listed}", where)
    if columns["score"]:
        return []
    # pandas calls its row numbers "Unnamed: 0" when it reads its own file back.
    others = [
        name for name in present if not any(name in each for each in _COLUMNS.values()) and "unnamed:" not in name
    ]
    if columns["model"] or not others:
        raise InputError(f"there is no `score` column. Give that name to the one with the scores. {listed}", where)
    return others


def _case(row: Row, columns: dict[str, str], where: str) -> tuple[str, str, tuple[str, ...]]:
    case_id, digest = id_of(row.get(columns["id"])), as_text(row.get(columns["digest"])).strip()
    if not (case_id or digest):
        raise InputError("the id is blank. Give the case's id, or remove the row.", where)
    if any(label(as_text(row.get(columns[role]))) in _SUMS for role in ("id", "model")):
        raise InputError("this looks like a row of totals, not a case. Remove it.", where)
    cell = row.get(columns["slices"])
    if not isinstance(cell, list):
        cell = as_text(cell).split() if columns["slices"] == "slices" else [cell]
    return case_id, digest, tuple(name for each in cell if (name := label(as_text(each))))


def _cells(row: Row, columns: dict[str, str], models: list[str], where: str) -> Iterator[tuple[str, str]]:
    """Each model that the row scores, with the column of its score."""
    if models:
        yield from zip(models, models, strict=True)
        return
    model = label(as_text(row.get(columns["model"])))
    if columns["model"] and not model:
        raise InputError("the model is blank. Name it on every row.", where)
    yield model, columns["score"]


def _value(cell: Any, column: str, where: str) -> float | None:
    text = label(as_text(cell))
    if text in _WORDS:
        return _WORDS[text]
    # No score reaches a thousand, so a comma can only be a decimal one.
    if match := re.fullmatch(r"([-+0-9.,e]+) ?(%?)", text):
        with suppress(ValueError):
            if 0 <= (value := float(match[1].replace(",", ".")) / (100 if match[2] else 1)) <= 1:
                return value
    raise InputError(
        f"{as_text(cell)[:40]!r} under `{column}` is not a score. Write a number from 0 to 1, true or false, or "
        "nothing for an unscored case. If the scores are in another column, name it `score`.",
        where,
    )
