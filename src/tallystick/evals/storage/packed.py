"""The results of a run that has too many cases to keep them all as objects."""

from __future__ import annotations

import msgspec

from tallystick.evals.candidates.replies import ErrorKind, ReplyOutline
from tallystick.evals.datasets.packing import PackedList
from tallystick.evals.storage.results import CaseResult, Status, Trial

MOST_OUTLINES_SHARED = 50_000


class PackedResults:
    """Keeps each result twice: whole but compressed, for the report, and as an outline, for the rules.

    An outline is a result without its id and text, so cases that came out alike share one object.
    """

    def __init__(self) -> None:
        self.whole = PackedList[CaseResult]()
        self.outlines: list[CaseResult] = []
        self.has_checks_in_outlines = True
        """Not once a check has given scores or facts, which differ too often for outlines to be shared."""
        self._shared: dict[object, CaseResult] = {}

    def append(self, result: CaseResult) -> None:
        """`result` must be final: a later change to it is lost."""
        self.whole.append(result)
        outline = self._outline(result)
        if result.copy_of:
            outline = msgspec.structs.replace(outline, copy_of=result.copy_of)  # It still shares its trials.
        self.outlines.append(outline)

    def _outline(self, result: CaseResult) -> CaseResult:
        own = tuple(map(_bare, result.trials))
        theirs = tuple(map(_bare, result.baseline or ()))
        every = result.trials + result.baseline if result.baseline else result.trials
        # Equal results are one object, which the outline keeps alive.
        checks = tuple([id(each.checks) for each in every]) if self.has_checks_in_outlines else ()
        key = (result.slices, result.may_refuse, own, theirs, checks)
        outline = self._shared.get(key)
        if outline is None:
            trials = [_trial(*each) for each in own]
            baseline = [_trial(*each) for each in theirs] or None
            outline = CaseResult("", "", result.slices, trials, baseline, result.may_refuse)
            if self.has_checks_in_outlines:
                self.has_checks_in_outlines = not any(map(_has_scores, every))
                for bare, trial in zip((*trials, *(baseline or ())), every, strict=True):
                    bare.checks = trial.checks
            if len(self._shared) < MOST_OUTLINES_SHARED:
                self._shared[key] = outline
        return outline


def _has_scores(trial: Trial) -> bool:
    return any(each.score is not None or each.scores or each.facts for each in (trial.checks or {}).values())


def _bare(trial: Trial) -> tuple[Status, ErrorKind | None, bool, ReplyOutline | None]:
    reply = None if trial.reply is None else ReplyOutline.of(trial.reply)
    return trial.status, trial.error_kind, trial.refused, reply


def _trial(status: Status, kind: ErrorKind | None, refused: bool, reply: ReplyOutline | None) -> Trial:
    return Trial(status, "", kind, None if reply is None else reply.as_reply(), refused)
