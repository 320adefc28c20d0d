"""Pairs each result with the cells and the requests that led to it. Nothing of a holdout's case is kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tallystick.evals.candidates.artifact import relative
from tallystick.evals.candidates.kinds import Called, OutcomeSource
from tallystick.evals.run.plan import Plan
from tallystick.evals.storage.catalogue import is_withheld
from tallystick.evals.storage.inputs import CaseInput, SentFile, SentRequest
from tallystick.evals.storage.results import CaseResult
from tallystick.evals.storage.run_settings import RunSettings


class InputRecorder:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        parameters: dict[str, Any] = {}
        for role, source in (("candidate", plan.candidate), ("baseline", plan.baseline)):
            if isinstance(source, Called) and (own := getattr(source.caller, "parameters", None)):
                parameters[role] = own
        masked, self._credentials = plan.masking.cleaned([plan.written, parameters])
        self.settings = RunSettings(*masked)

    def beside(self, results: Iterable[CaseResult]) -> Iterator[tuple[CaseResult, CaseInput]]:
        """`results` are in the suite's order, and may leave cases out."""
        plan = self._plan
        indexes = iter(plan.chosen)
        for result in results:
            index = next(indexes)
            while plan.cases[index].id != result.id:
                index = next(indexes)
            yield result, CaseInput() if is_withheld(result) else self._input(index)

    def _input(self, index: int) -> CaseInput:
        plan = self._plan
        cells, credentials = plan.masking.cleaned(plan.cases[index].row)
        # A request is made of the settings and the cells, so it has no credential that they do not have.
        if self._credentials:
            credentials = sorted([*credentials, *self._credentials], key=len, reverse=True)
        return CaseInput(
            cells, self._request(plan.candidate, index, credentials), self._request(plan.baseline, index, credentials)
        )

    def _request(self, source: OutcomeSource | None, index: int, credentials: list[str]) -> SentRequest | None:
        if not isinstance(source, Called):
            return None
        prompt = source.calls_of([index])[0].prompt
        system = prompt.system
        turns = prompt.turns
        if credentials:
            system, turns = self._plan.masking.scrubbed([system, turns], credentials)
        files = [
            SentFile(relative(each.path, self._plan.root), each.media_type, each.digest) for each in prompt.attachments
        ]
        return SentRequest(system, turns, tuple(files))
