"""A judge's figures, from its rulings on replies that people have labelled."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.passages import passages_in_file
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.candidates.trace import Trace
from tallystick.evals.candidates.trajectories import read_trajectory
from tallystick.evals.checks.kind import Unreadable
from tallystick.evals.datasets.cases import Case, load_cases
from tallystick.evals.datasets.slices import OVERALL, ROLES
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.judges import calibration, grades
from tallystick.evals.judges.calibration import Calibration, Verdict
from tallystick.evals.judges.judge import Asked, Judge, shown
from tallystick.evals.judges.questions import Question
from tallystick.evals.storage.results import Ruling

_LETTERS = {"first": "A", "second": "B", "tie": "C"}


class Labelled(NamedTuple):
    ruling: Ruling
    case: str
    human: str | None
    raters: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    weight: float = 1.0
    about: tuple[str, ...] = ()
    """Names for the case and the reply, whichever judge is asked."""
    grade: float | None = None
    """People's, where the judge has a scale."""


def about(case_digest: str, question: Question) -> tuple[str, ...]:
    """One name outlasts a change of prompt, and the other an edit to the row, such as a column of notes."""
    return tuple(digest([asked, question.output, question.baseline])[-24:] for asked in (case_digest, question.input))


def figures_of(labelled: Iterable[Labelled], *, pairwise: bool) -> Calibration:
    """Of the rulings as the gate uses them. The case is the item, however many of its replies were judged."""
    unique = list({each.ruling.question: each for each in labelled}.values())
    heaviest = max((each.weight for each in unique), default=1.0)
    whole = _figures(unique, pairwise, heaviest)
    whole.is_sliced = any(each.slices for each in unique)
    for name in dict.fromkeys(name for each in unique for name in each.slices if name not in (OVERALL, *ROLES)):
        whole.slices[name] = _figures([each for each in unique if name in each.slices], pairwise, heaviest)
    return whole


def _figures(labelled: list[Labelled], pairwise: bool, heaviest: float) -> Calibration:
    verdicts = [
        Verdict(case, None if ruling.verdict in ("abstain", "error") else ruling.verdict, human, raters, weight=weight)
        for ruling, case, human, raters, _, weight, *_ in labelled
    ]
    found = calibration.against_labels(verdicts, "win" if pairwise else "pass", heaviest)
    found.grades = grades.against_people(
        [(each.ruling, each.case, each.grade, each.weight) for each in labelled], heaviest
    )
    rulings = [each.ruling for each in labelled]
    calibration.measure_orders(found, both_orders(rulings))
    calibration.measure_stability(
        found, (Verdict(each.question, vote) for each in rulings for vote in each.votes or ())
    )
    return found


def both_orders(rulings: Iterable[Ruling]) -> Iterable[Verdict]:
    return (
        Verdict(ruling.question, _LETTERS.get(said), repeat=vote, is_swapped=bool(order))
        for ruling in rulings
        for vote, pair in enumerate(ruling.orders or ())
        for order, said in enumerate(pair)
    )


def labelled_rows(file: Path, folder: Path, columns: set[str]) -> list[Case]:
    return load_cases([str(file.absolute())], folder, Place(str(file)), {"output", "human", *columns})


def asked_of_row(judge: Judge, case: Case) -> Asked:
    """The question about a labelled output. Raises `InputError`."""
    needed = ("output", "baseline")[: 1 + judge.pairwise]
    for column in needed:
        if column not in case.row and not (column == "output" and case.row.get("trajectory")):
            raise InputError(f"there is no column {column!r}, for the reply to be judged. Add it.", case.where)
    try:
        replies = [_labelled_reply(case, column) for column in needed]
        if judge.needs_context and replies[0].context is None:
            raise InputError("there is no `context`, which this judge goes by. Add what was retrieved.", case.where)
        asked = judge.expect(case).about(*(shown(reply, judge.extract(reply.text)) for reply in replies))
        return asked.with_context_of(*replies)
    except Unreadable as error:
        raise InputError(f"the output {error}, so no judge would see it. Remove the row.", case.where) from None


def _labelled_reply(case: Case, column: str) -> Reply:
    """A labelled conversation is shown as it would be in a run."""
    text = as_text(case.row.get(column))
    try:
        context = passages_in_file(case.row.get("context" if column == "output" else "baseline_context"))
        if column != "output" or not (written := case.row.get("trajectory")):
            return Reply(text, context=context)
        trace = Trace(trajectory=read_trajectory(written))
    except ValueError as error:
        raise InputError(str(error), case.where) from None
    return Reply(text or trace.answer, tool_calls=trace.tool_calls, trace=trace, context=context)
