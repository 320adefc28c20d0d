"""A user's function as a judge. It is called as a model is, so its verdicts are stored and a sample stays whole."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import re
from functools import partial
from typing import Any, Literal

from tallystick.documents.settings import Place, seconds
from tallystick.errors import describe
from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.code.function import outside_failure
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.checks import custom
from tallystick.evals.checks.kind import Measurement
from tallystick.evals.checks.returned import finding
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.check import JudgeSettings
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import given
from tallystick.threads import DaemonThreads

_KEYS = (
    "python",
    "threshold",
    "rubric",
    "preset",
    "reference",
    "input",
    "meaning",
    "repeats",
    "timeout",
    "retries",
    "scale",
)
_LABEL_COLUMN = re.compile(r"human(_\d+)?")


class FunctionJudge:
    reuse: Literal["always", "to resume", "never"] = "always"
    start_slowly = False
    priced = None

    def __init__(self, settings: JudgeSettings, criteria: int, templates: Templates, place: Place) -> None:
        for key in given(settings):
            if key not in _KEYS:
                raise place[key].error("a judge that is a Python function has no such option. Remove it.")
        function = templates.code.function(settings.python, place["python"])
        try:
            signature = inspect.signature(function.call)
            self.takes_context = "context" in list(signature.parameters)[2:]
            signature.bind("", {}, **({"context": None} if self.takes_context else {}))
        except TypeError as error:
            problem = f"{function.name} cannot be called ({error}). Let it take (output, case)."
            raise place["python"].error(problem) from None
        self.label = function.name
        self.identity: dict[str, Any] = {
            "python": function.name,
            "files": function.files,
            "threshold": settings.threshold,
        }
        self.timeout = custom.DEFAULT_TIMEOUT
        if settings.timeout is not None:
            self.timeout = seconds(settings.timeout, place["timeout"])
        self.retries = settings.retries or 0
        self._function = function.call
        self._threshold = settings.threshold
        self._criteria = criteria
        self._gives_grades = settings.scale is not None
        self._threads = DaemonThreads()

    def vet(self, prompt: Prompt, case: Case) -> None:
        pass

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        # A row of labelled outputs holds the answer that the judge is being tested on.
        row = {name: copy.deepcopy(cell) for name, cell in case.row.items() if not _LABEL_COLUMN.fullmatch(name)}
        [turn] = prompt.turns
        extras = {"context": copy.deepcopy(turn["context"])} if self.takes_context else {}
        call = partial(self._function, turn["content"], row, **extras)
        try:
            result = await asyncio.wrap_future(self._threads.submit(call))
            if inspect.isawaitable(result):
                result = await result
        except (Exception, SystemExit) as error:
            problem = f"{self.label} raised {describe(error)}"
            raise outside_failure(error) or CallFailed("judge", problem, Next.GIVE_UP) from error
        try:
            found = finding(result, self.label, self._threshold, has_range=self._gives_grades)
        except NoScore as stop:
            raise CallFailed("judge", str(stop), Next.GIVE_UP) from None
        holds, reason = found
        verdict = "pass" if holds else "fail"
        if self._gives_grades:
            if not isinstance(found, Measurement) or found.score is None:
                raise CallFailed("judge", f"{self.label} returned no grade. Return one number.", Next.GIVE_UP)
            verdict = f"{found.score:.9f}"
        elif isinstance(found, Measurement) and found.holds is None:
            problem = f"{self.label} returned only scores. Give the judge a `threshold`."
            raise CallFailed("judge", problem, Next.GIVE_UP)
        vote = {"reason": reason, "verdict": verdict}
        votes = {f"c{number}": vote for number in range(1, self._criteria + 1)}
        return Reply(json.dumps(votes), stop_reason="end_turn")

    async def aclose(self) -> None:
        pass
