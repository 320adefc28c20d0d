"""A filled-in export of a labelling queue. It comes back days later, and has been through a spreadsheet."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tallystick.errors import InputError
from tallystick.evals.datasets.normalise import label as plain
from tallystick.evals.datasets.tables import as_text, read_rows
from tallystick.evals.judges import records
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.storage.history import report_of, runs_in
from tallystick.evals.storage.results import RunResult
from tallystick.ledger import Ledger

_TEXTS = ("input", "reply", "reply_a", "reply_b")


class Sheet:
    """Raises `InputError` for any row that is wrong, so that none is half taken."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path = path
        self._rows = []
        for line, row in read_rows(path, {"key", "label"}, encoding=encoding):
            where = f"{path}:{line}"
            if "key" not in row or "label" not in row:
                raise InputError("the columns `key` and `label` are needed. Start from --export.", where)
            self._rows.append((plain(as_text(row["key"])), row, where))

    def exported_run(self, ledger: Ledger) -> RunResult | None:
        """The latest run that has queued all of its questions. The runs since may have drawn other samples."""
        keys = {key for key, _, _ in self._rows}
        for run in runs_in(ledger):
            if run.verdict and run.other_replies:
                with suppress(InputError):  # It was erased, or asked nothing.
                    if keys.issubset((queue := Queue(ledger, report_of(ledger, run.run))).queued()):
                        return queue.report
        return None

    def labels(self, queue: Queue) -> dict[str, str]:
        labels: dict[str, str] = {}
        for key, row, where in self._rows:
            if (given := queue.understood(key, row["label"], where)) and labels.setdefault(key, given) != given:
                raise InputError("an earlier row gives this question another label. Remove one.", where)
        if not labels:
            raise InputError("no row has a label. Fill in the `label` column, and save the file.", str(self._path))
        self._refuse_moved_rows(queue)
        return labels

    def _refuse_moved_rows(self, queue: Queue) -> None:
        """Spreadsheets alter text, so only text that is plainly another row's shows that the keys were left behind."""
        columns = [name for name in _TEXTS if name in self._rows[0][1]]

        def texts(row: Mapping[str, Any]) -> tuple[str, ...]:
            return tuple(as_text(row.get(name)).replace("\r\n", "\n") for name in columns)

        exported = {key: texts(queue.shown(key)) for key, _, _ in self._rows}
        every = set(exported.values())
        for key, row, where in self._rows:
            if (found := texts(row)) != exported[key] and found in every and any(found):
                problem = "this row has another key's text, as after sorting only some columns."
                raise InputError(f"{problem} Undo the sort, or copy the labels into a new export.", where)


def refuse_overwriting(ledger: Ledger, labels: Mapping[str, str], account: str) -> None:
    """For labels that came with no name. One account often imports several people's sheets."""
    known = records.all_labels(ledger)
    changed = sum(key in known and known[key].by.get(plain(account), label) != label for key, label in labels.items())
    if changed:
        raise InputError(
            f"This would replace {changed:,} of the labels that are stored as {account}'s, so nothing was stored. "
            f"Say whose these are with --by NAME, or correct the earlier ones with --by {account}."
        )
