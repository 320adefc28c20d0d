"""The figures of checks and scores as tables, and one trial's results in a line, for every kind of report."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from tallystick.evals.gate.rules import amount
from tallystick.evals.reports.wording import rate
from tallystick.evals.storage.results import CheckFigures, CheckResult, ClassFigures, RunResult, Trial

MOST_CLASSES_SHOWN = 40
WIDEST_MATRIX = 10


class FigureTable(NamedTuple):
    title: str
    header: list[str]
    """The first two columns hold names, which are the user's text."""
    rows: list[list[str]]
    has_named_columns: bool = False
    """The header is the user's text too, from its third column on."""


def tables(report: RunResult) -> Iterator[FigureTable]:
    for title, rows in (("Checks", _checks(report)), ("Scores", _scores(report)), ("Criteria", _criteria(report))):
        if found := list(rows):
            header = [key for key in found[0] if any(row[key] != "-" for row in found)]
            yield FigureTable(title, header, [[row[key] for key in header] for row in found])
    yield from _by_class(report, "Classes", "Class", lambda figures: figures.classes)
    yield from _confusion(report)
    yield from _by_class(report, "Fields", "Field", lambda figures: figures.fields)


def means_side_by_side(reports: Collection[RunResult]) -> list[list[str]]:
    """A row for each score: its name, and its mean in each run. They are of the widest slice that has it."""
    widest: dict[str, str] = {}
    for report in reports:
        for slice_name, result in report.slices.items():
            for score in result.scores:
                widest.setdefault(score, slice_name)

    def mean(report: RunResult, score: str) -> str:
        result = report.slices.get(widest[score])
        figures = result.scores.get(score) if result else None
        return _amount(figures.mean if figures else None)

    return [[score, *(mean(report, score) for report in reports)] for score in widest]


def _by_class(
    report: RunResult, title: str, noun: str, of: Callable[[CheckFigures], dict[str, ClassFigures] | None]
) -> Iterator[FigureTable]:
    """Where there are too many, the other slices are left to the JSON, and then all but the weakest classes."""
    found = [
        (slice_name, check, name, own)
        for slice_name, result in report.slices.items()
        for check, figures in result.checks.items()
        for name, own in (of(figures) or {}).items()
    ]
    total = len(found)
    if total > MOST_CLASSES_SHOWN:
        widest = [each for each in found if each[0] == found[0][0]]
        found = sorted(widest, key=lambda each: each[3].f1)[:MOST_CLASSES_SHOWN]
    has_one_check = len({check for _, check, _, _ in found}) == 1
    rows = [
        [
            slice_name,
            name if has_one_check else f"{check}: {name}",
            *map(amount, (own.expected, own.predicted)),
            *map(rate, (own.precision, own.recall, own.f1)),
        ]
        for slice_name, check, name, own in found
    ]
    if len(rows) < total:
        rows.append(["…", f"+{total - len(rows):,}", "", "", "", "", ""])
    if rows:
        yield FigureTable(title, ["Slice", noun, "Expected", "Predicted", "Precision", "Recall", "F1"], rows)


def _confusion(report: RunResult) -> Iterator[FigureTable]:
    """Of the first slice, which is the widest. A matrix too wide to read gives way to its largest mistakes."""
    for result in islice(report.slices.values(), 1):
        for check, figures in result.checks.items():
            if not (matrix := figures.confusion):
                continue
            columns = list(dict.fromkeys([*matrix, *(given for row in matrix.values() for given in row)]))
            if len(columns) <= WIDEST_MATRIX:
                rows = [[check, name, *(amount(row.get(each, 0)) for each in columns)] for name, row in matrix.items()]
                yield FigureTable("Confusion", ["Check", "Expected", *columns], rows, has_named_columns=True)
                continue
            pairs = [(cases, name, given) for name, row in matrix.items() for given, cases in row.items()]
            mistakes = heapq.nlargest(WIDEST_MATRIX, (each for each in pairs if each[1] != each[2]))
            if rows := [[f"{check}: {name}", given, amount(cases)] for cases, name, given in mistakes]:
                yield FigureTable("Confusion", ["Expected", "Predicted", "Cases"], rows)


def _checks(report: RunResult) -> Iterator[dict[str, str]]:
    if len({check for result in report.slices.values() for check in result.checks}) < 2:
        return  # One check's figures are those of the slices.
    for name, result in report.slices.items():
        for check, figures in result.checks.items():
            if figures.scored:
                yield {
                    "Slice": name,
                    "Check": check,
                    "Passed": f"{figures.passed:,}/{figures.scored:,}",
                    "Rate": rate(figures.pass_rate),
                    "Lower 95%": rate(figures.lower),
                    "Baseline": rate(figures.baseline),
                }


def _scores(report: RunResult) -> Iterator[dict[str, str]]:
    for name, result in report.slices.items():
        for score, figures in result.scores.items():
            yield {
                "Slice": name,
                "Score": score,
                "Cases": f"{figures.scored:,}",
                "Mean": _amount(figures.mean),
                "Lower 95%": _amount(figures.lower),
                "Upper 95%": _amount(figures.upper),
                "Unscored": f"{figures.unscored:,}" if figures.unscored else "-",
                "Baseline": _amount(figures.baseline),
            }


def _criteria(report: RunResult) -> Iterator[dict[str, str]]:
    for name, result in report.slices.items():
        for check, figures in result.checks.items():
            criteria = figures.criteria or {}
            if len(criteria) < 2:
                continue
            for criterion, own in criteria.items():
                yield {
                    "Slice": name,
                    "Criterion": f"{check}: {criterion}",
                    "Passed": "-" if own.passed is None else f"{own.passed:,}/{own.scored:,}",
                    "Judge said": rate(own.pass_rate),
                    "Mean": _amount(own.mean),
                }


def _amount(value: float | None) -> str:
    return "-" if value is None else amount(value)


def cells(trial: Trial) -> Iterator[tuple[str, str | float | None]]:
    """Each outcome, score and criterion of a trial, under the name that a rule would give it."""
    for check, result in (trial.checks or {}).items():
        yield f"checks.{check}", result.status
        if result.score is not None:
            yield f"scores.{check}", result.score
        for key, value in (result.scores or {}).items():
            yield f"scores.{check}.{key}", value
        for criterion, verdict in (result.criteria or {}).items():
            yield f"criteria.{check}.{criterion}", verdict


def details(result: CheckResult) -> str:
    """Its scores and its criteria, such as "0.74, recall 0.8"."""
    parts = [] if result.score is None else [amount(result.score)]
    parts += [f"{key} {_amount(value)}" for key, value in (result.scores or {}).items()]
    if result.criteria and len(result.criteria) > 1:
        for criterion, said in result.criteria.items():
            parts.append(f"{criterion}: {said if isinstance(said, str) else amount(said)}")
    return ", ".join(parts)


def in_a_line(trial: Trial) -> str:
    """Blank where it would only repeat the trial's status."""
    checks = trial.checks or {}
    if len(checks) < 2 and not any(map(details, checks.values())):
        return ""
    parts = []
    for check, result in checks.items():
        more = details(result)
        parts.append(f"{check} {result.status.replace('_', ' ')}" + (f" ({more})" if more else ""))
    return "; ".join(parts)


def columns(report: RunResult) -> list[str]:
    """The names that `cells` gives in this run."""
    found = []
    for result in report.slices.values():
        found += [f"checks.{check}" for check in result.checks]
        found += [f"scores.{score}" for score in result.scores]
        found += [f"criteria.{check}.{each}" for check, own in result.checks.items() for each in own.criteria or ()]
    return list(dict.fromkeys(found))
