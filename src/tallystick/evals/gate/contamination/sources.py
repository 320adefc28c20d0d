"""Finds the scores that an argument names: a score file or a stored run, with `:SLICE` for a part of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tallystick.errors import InputError, suggest
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.slices import DEV
from tallystick.evals.gate.contamination.references import SIDES, References, Side
from tallystick.evals.gate.contamination.scores import Score, read_scores, score_of
from tallystick.evals.storage.history import History


@dataclass(frozen=True)
class _ScoreSource:
    name: str
    models: dict[str, list[Score]]
    slice: str = ""
    is_run: bool = False


class Sources:
    """Its methods raise `InputError`, and gather in `notes` what a reader of the result should know."""

    def __init__(self, history: History, encoding: str | None = None) -> None:
        self.notes: list[str] = []
        self._history, self._encoding = history, encoding
        self._opened: dict[str, _ScoreSource] = {}
        self._candidate: set[str] = set()

    def candidate(self, public: str, fresh: str, model: str | None) -> tuple[Side, Side]:
        """`model` chooses among those of a file that has several."""
        first, second = self._find(public), self._find(fresh)
        names = [_chosen(source, model) for source in (first, second)]
        on_public, on_fresh = first.models[names[0]], second.models[names[1]]
        used = set(map(id, on_public))
        if shared := next((score for score in on_fresh if id(score) in used), None):
            raise InputError(
                f"the case {shared.id!r} is both public and fresh. Name two slices that share no case, "
                f"as in {first.name}:representative {first.name}:challenge."
            )
        for side, source, own in zip(SIDES, (first, second), (on_public, on_fresh), strict=True):
            known = {score.id for scores in source.models.values() for score in scores}
            if lacking := sorted(known - {score.id for score in own}):
                self.notes.append(
                    f"Left out, as only other models have a row for them: {len(lacking):,} of the {side} cases, "
                    f"such as {lacking[0]!r}. Check the spelling of the model's name there."
                )
        self._candidate = set(names) - {""}
        if len(self._candidate) > 1:
            self.notes.append(f"The public scores are of {names[0]} and the fresh of {names[1]}, which may differ.")
        return Side("public", on_public, first.slice), Side("fresh", on_fresh, second.slice)

    def references(self, arguments: Sequence[str]) -> References | None:
        """Each argument is one source with both sets of cases, or `PUBLIC,FRESH`. Call `candidate` first."""
        models: dict[str, list[Score]] = {}
        for argument in arguments:
            is_pair = "," in argument and not Path(argument).is_file()
            for name, scores in (self._pair(argument) if is_pair else self._find(argument).models).items():
                if name in self._candidate:
                    self.notes.append(f"{name} is the candidate, so it is not used as a reference.")
                elif models.setdefault(name or argument, scores) is not scores:
                    raise InputError(
                        f"the reference {name or argument!r} is given twice. If its public and fresh scores are "
                        "apart, join them with a comma: --reference PUBLIC,FRESH."
                    )
        return References(models) if arguments else None

    def _pair(self, argument: str) -> dict[str, list[Score]]:
        parts = [part.strip() for part in argument.split(",")]
        if len(parts) != 2 or not all(parts):
            raise InputError(f"{argument!r} is not PUBLIC,FRESH. Repeat --reference for each further model.")
        public, fresh = (self._find(part).models for part in parts)
        if len(public) == len(fresh) == 1:
            fresh = dict(zip(public, fresh.values(), strict=True))
        if odd := sorted(public.keys() ^ fresh.keys()):
            raise InputError(
                f"the reference {odd[0]!r} is in only one of {argument}. Add it to the other, or remove it."
            )
        return {
            name: [
                replace(score, slices=(side,))
                for side, models in zip(SIDES, (public, fresh), strict=True)
                for score in models[name]
            ]
            for name in public
        }

    def _find(self, argument: str) -> _ScoreSource:
        name, _, part = argument.rpartition(":")
        if not name or Path(argument).is_file() or {"/", "\\"}.intersection(part):
            name, part = argument, ""
        if name not in self._opened:
            is_file = Path(name).is_file() or {".", "/", "\\"}.intersection(name)
            self._opened[name] = (
                _ScoreSource(name, read_scores(Path(name), self._encoding)) if is_file else self._run(name)
            )
        source, part = self._opened[name], label(part)
        if not part:
            return source
        known = sorted({each for scores in source.models.values() for score in scores for each in score.slices})
        if part not in known:
            advice = suggest(part, known) if known else "Add a `benchmark` column that names it."
            raise InputError(f"no case is in the slice {part!r}. {advice}", name)
        models = {model: [each for each in scores if part in each.slices] for model, scores in source.models.items()}
        return replace(source, models=models, slice=part)

    def _run(self, name: str) -> _ScoreSource:
        report = self._history.report(name, with_cases=True)
        if not report.cases:
            raise InputError(
                f"run {report.run} keeps no scores of single cases. Use a run on cases that are not sealed."
            )
        if any(result.skipped for result in report.slices.values()):
            raise InputError(f"run {report.run} stopped early, which biases its scores. Run all of its cases.")
        if any(trial.on_judges_word for case in report.cases for trial in case.trials):
            self.notes.append(
                f"Run {report.run} rests on a judge's verdicts, whose errors the bounds do not allow for."
            )
        # As in the gate, a dev case counts in no other slice.
        scores = [replace(each, slices=(DEV,)) if DEV in each.slices else each for each in map(score_of, report.cases)]
        model = f"{report.candidate.label} ({report.candidate.digest.rpartition(':')[2][:8]})"
        return _ScoreSource(name, {model: scores}, is_run=True)


def _chosen(source: _ScoreSource, model: str | None) -> str:
    names = list(source.models)
    if len(names) == 1 and (model is None or source.is_run or not names[0]):
        name = names[0]
    elif model is None:
        raise InputError(f"there are scores of several models. Choose with --model. {suggest('', names)}", source.name)
    elif (name := label(model)) not in names:
        raise InputError(f"there are no scores of {model!r}. {suggest(model, names)}", source.name)
    seen: set[str] = set()
    for score in source.models[name]:
        if score.id in seen:
            raise InputError(
                f"the case {score.id!r} is in several benchmarks. Name one, as in {source.name}:BENCHMARK.", source.name
            )
        seen.add(score.id)
    return name
