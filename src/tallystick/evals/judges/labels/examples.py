"""Keeps the labelled replies behind a calibration, and keeps a judge from gaining by being tuned on them.

People reword a rubric after reading its mistakes, so a new version does better on those replies than on others. An
earlier version's mistake therefore still counts on the reply where it was made. Only new replies show an improvement.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tallystick.digest import digest
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.labels.label_files import Example, Examples
from tallystick.evals.judges.measuring import Labelled, figures_of
from tallystick.evals.judges.questions import Question
from tallystick.evals.storage.results import Ruling, Trial
from tallystick.locales.reasons import note

_NO_VERDICT = ("abstain", "error")
OPPOSITE = {"pass": "fail", "fail": "pass", "win": "loss"}
FROM_THE_CASE = ("rubric", "input", "reference", "attachments", "meaning")
"""The parts of a question that each version of a judge makes for itself."""


def example(labelled: Labelled, case: str | None, question: Question | None) -> Example:
    """Of a reply that has a label. It holds no text unless `question` is given."""
    assert labelled.human is not None
    blank = {name: getattr(Question({}, ""), name) for name in FROM_THE_CASE}
    shown = question and replace(question, **blank)
    item = digest(labelled.case)[-16:]
    verdict = labelled.ruling.verdict
    found = Example(labelled.about, item, verdict, labelled.human, labelled.slices, labelled.weight, case, shown)
    return replace(found, score=labelled.ruling.score, grade=labelled.grade)


def in_doubt(ruling: Ruling, trial: Trial) -> str | None:
    """The label to count where people are unsure, or split: against a verdict that helps the candidate, or none."""
    if ruling.verdict == "win" or trial.by_judge == "passed":
        return OPPOSITE.get(ruling.verdict)
    return None


def is_mistake(verdict: str, human: str | None) -> bool:
    """Of a pair, only a win counts, so a tie taken for a loss is none."""
    return verdict not in _NO_VERDICT and (verdict in ("pass", "win")) != (human in ("pass", "win"))


def untuned(
    labelled: Sequence[Labelled], earlier: Sequence[Examples], version: str, *, pairwise: bool
) -> tuple[Calibration, int]:
    """The figures with other versions' mistakes on these replies counted too, and how many that adds."""
    mistakes = {
        (name, each.human): each.verdict
        for examples in earlier
        for each in examples.examples
        if examples.version != version and is_mistake(each.verdict, each.human)
        for name in each.about
    }
    counted = []
    added = 0
    for each in _with_earlier_scores(labelled, earlier, version):
        verdict = next(filter(None, (mistakes.get((name, each.human or "")) for name in each.about)), None)
        if verdict and not is_mistake(each.ruling.verdict, each.human):
            counted.append(each._replace(ruling=replace(each.ruling, verdict=verdict)))
            added += 1
        else:
            counted.append(each)
    figures = figures_of(counted, pairwise=pairwise)
    if added:
        figures.flags.append(note("flag_earlier_mistakes", mistakes=added))
    return figures, added


def _with_earlier_scores(labelled: Sequence[Labelled], earlier: Sequence[Examples], version: str) -> Iterator[Labelled]:
    """Of the scores that any version gave a reply, the furthest from people's grade."""
    scores: dict[str, list[float]] = {}
    for examples in earlier:
        for old in examples.examples:
            if examples.version != version and old.score is not None:
                for name in old.about:
                    scores.setdefault(name, []).append(old.score)
    for each in labelled:
        if each.grade is None or each.ruling.score is None:
            yield each
            continue
        given = [each.ruling.score, *(score for name in each.about for score in scores.get(name, ()))]
        _, furthest = max((abs(score - each.grade), score) for score in given)
        yield each._replace(ruling=replace(each.ruling, score=furthest))
