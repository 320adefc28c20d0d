"""How far an unfinished run has got. The ledger knows what it stored, and not whether its process still lives."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tallystick.evals.storage.history import runs_in
from tallystick.evals.storage.reply_store import replies_subject
from tallystick.evals.storage.results import RunSummary
from tallystick.ledger import Ledger


@dataclass
class RunProgress:
    successor: RunSummary | None
    """The next run of the same candidate. From its start on, replies cannot be told apart, and are not counted."""
    replies: int = 0
    """Those of the candidate that were stored since it began. Reused and recorded ones are not stored again."""
    last_reply: float | None = None


def progress_of(ledger: Ledger, run: RunSummary) -> RunProgress:
    later = [each for each in runs_in(ledger) if each.candidate == run.candidate and each.started > run.started]
    progress = RunProgress(later[-1] if later else None)
    end = _start(ledger, progress.successor) if progress.successor else math.inf
    for event in ledger.events(replies_subject(run.candidate.digest), after=_start(ledger, run), kind="replied"):
        if event.seq < end:
            progress.replies += 1
            progress.last_reply = event.at
    return progress


def _start(ledger: Ledger, run: RunSummary) -> int:
    return min(event.seq for event in ledger.events(f"run/{run.run}", kind="run_started"))
