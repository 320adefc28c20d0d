"""One row for each trial: CSV for a spreadsheet, and JSON Lines that can serve as `recorded` outputs."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import msgspec

from tallystick.evals.candidates.replies import Reply
from tallystick.evals.reports import measures
from tallystick.evals.storage.results import CaseResult, RunResult, Trial, status_of

_COLUMNS = (
    *("id", "repeat", "status", "reason", "output", "error", "stop_reason", "latency", "cost"),
    *("input_tokens", "output_tokens", "reused", "baseline_status", "slices", "age"),
)
_FORMULA = re.compile(r"[\s\x00-\x1f\u200b\ufeff]*[-=+@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NO_REPLY = Reply("")


def _rows(cases: Iterable[CaseResult], of_checks: Callable[[Trial], dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for case in cases:
        for repeat, trial in enumerate(case.trials):
            reply = trial.reply or _NO_REPLY
            yield {
                "id": case.id,
                "repeat": repeat,
                "status": trial.status,
                "reason": trial.reason,
                "output": trial.reply and reply.text,
                "error": None if trial.reply else trial.reason,
                "crash": reply.crash,
                "stop_reason": reply.stop_reason,
                "tool_calls": reply.tool_calls,
                "latency": reply.latency,
                "cost": reply.cost,
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "reused": trial.reused,
                "age": trial.age,
                "baseline_status": case.baseline and status_of(case.baseline),
                "slices": case.slices,
                "case_digest": case.digest,
                **({"case_files": case.attached} if case.attached else {}),
                **of_checks(trial),
                **({"trace": reply.trace} if reply.trace else {}),
                **({} if reply.context is None else {"context": reply.context}),
            }


def json_lines(cases: Iterable[CaseResult]) -> Iterator[bytes]:
    return (msgspec.json.encode(row) + b"\n" for row in _rows(cases, lambda trial: {"checks": trial.checks}))


def csv_lines(report: RunResult, cases: Iterable[CaseResult]) -> Iterator[str]:
    """Each check, score and criterion has a column."""
    return spreadsheet((*_COLUMNS, *measures.columns(report)), _csv_rows(cases))


def csv_lines_of_several(runs: Mapping[str, tuple[RunResult, Iterable[CaseResult]]]) -> Iterator[str]:
    """One table for several candidates, with each one's name and run in two more columns."""
    measured = dict.fromkeys(column for report, _ in runs.values() for column in measures.columns(report))
    rows = (
        row | {"candidate": name, "run": report.run}
        for name, (report, cases) in runs.items()
        for row in _csv_rows(cases)
    )
    return spreadsheet((*_COLUMNS, "candidate", "run", *measured), rows)


def _csv_rows(cases: Iterable[CaseResult]) -> Iterator[dict[str, Any]]:
    for row in _rows(cases, lambda trial: dict(measures.cells(trial))):
        yield row | {"slices": " ".join(row["slices"])}


def spreadsheet(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The lines of a CSV file."""
    # Excel takes a file as UTF-8 only with the byte-order mark. Quoting every cell keeps a `;` from starting a new one.
    # `writerow` returns what `write` does, which here is the line itself.
    line = csv.writer(SimpleNamespace(write=str), quoting=csv.QUOTE_ALL).writerow
    yield "\ufeff" + line(columns)
    for row in rows:
        yield line([_inert(row.get(column)) for column in columns])


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
