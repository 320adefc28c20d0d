"""One row for each trial: CSV for a spreadsheet, and JSON Lines that can serve as `recorded` outputs."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from tallystick.evals.replies import Reply
from tallystick.evals.results import Report, status_of

_COLUMNS = (
    *("id", "repeat", "status", "reason", "output", "error", "stop_reason", "latency", "cost"),
    *("input_tokens", "output_tokens", "reused", "baseline_status", "slices"),
)
_FORMULA = re.compile(r"[\s\x00-\x1f\u200b\ufeff]*[-=+@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NO_REPLY = Reply("")


def _rows(report: Report) -> Iterator[dict[str, Any]]:
    for case in report.cases:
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
                "baseline_status": case.baseline and status_of(case.baseline),
                "slices": case.slices,
                "case_digest": case.digest,
                **({"trace": reply.trace} if reply.trace else {}),
            }


def render_jsonl(report: Report) -> str:
    return msgspec.json.Encoder().encode_lines(_rows(report)).decode()


def render_csv(report: Report) -> str:
    return spreadsheet(_COLUMNS, (row | {"slices": " ".join(row["slices"])} for row in _rows(report)))


def spreadsheet(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> str:
    # Excel takes a file as UTF-8 only with the byte-order mark. Quoting every cell keeps a `;` from starting a new one.
    text = io.StringIO("\ufeff", newline="")
    text.seek(1)
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
