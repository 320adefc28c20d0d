"""Reads and checks everything that a run needs. Whatever is wrong with the input is found here, before any call."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals import normalise
from tallystick.evals.calls import ModelFactory
from tallystick.evals.candidates import Called, source_for, with_inputs_of
from tallystick.evals.cases import load_cases
from tallystick.evals.checks import Grader
from tallystick.evals.contest import Entrant
from tallystick.evals.evidence import counted_in
from tallystick.evals.gate import Gate
from tallystick.evals.history import History
from tallystick.evals.judges.bench import Bench
from tallystick.evals.rules import WinRate
from tallystick.evals.slices import Slices
from tallystick.evals.suite import Suite
from tallystick.evals.templates import Templates


class Plan:
    """Raises `InputError`. `folder` is where the suite's file names start from."""

    def __init__(
        self,
        suite: Suite,
        entrant: Entrant,
        entrants: int,
        folder: Path,
        place: Place,
        history: History,
        models: ModelFactory,
    ) -> None:
        self.suite_name = suite.name or Path(place.name).stem
        self.name = f"{self.suite_name} [{entrant.name}]" if entrant.name else self.suite_name
        self.repeats = suite.repeats
        templates = Templates(folder)
        self.slices = Slices(suite, place["slices"])
        self.gate = Gate(suite, self.slices, place["gate"], entrants)
        self.judging, self.bench = suite.judging, Bench(entrant.candidate, templates, entrant.place, models)
        self.grader = Grader(suite.checks, templates, self.slices, place["checks"], self.bench.check)
        if entrant.candidate.run is not None:
            raise entrant.place["run"].error(
                "only a baseline can be a stored run. Use `runs export` to get its outputs."
            )
        self.candidate = source_for(entrant.candidate, templates, entrant.place, models)
        self.baseline = None
        if suite.baseline is not None:
            baseline = with_inputs_of(suite.baseline, entrant.candidate)
            self.baseline = source_for(baseline, templates, place["baseline"], models)
        self.sources = [self.candidate, *filter(None, [self.baseline])]

        self.cases = load_cases(suite.datasets, folder, place["datasets"], templates.columns | self.slices.columns)
        self.warnings = self.slices.assign(self.cases)
        self.expected = [self.grader.expect(case) for case in self.cases]
        self.grader.require_cases(set().union(*{case.slices for case in self.cases}))
        self._require_comparisons(place)
        for source in self.sources:
            source.prepare(self.cases, suite.repeats, history)
        if isinstance(self.baseline, Called) and self.baseline.identity.digest == self.candidate.identity.digest:
            # Asked twice, the two would store their replies over each other's.
            self.baseline, self.sources = self.candidate, [self.candidate]

        self.sizes = sizes = Counter[str]()
        for slices, cases in Counter(case.slices for case in self.cases).items():
            sizes.update(dict.fromkeys(counted_in(slices), cases))
        self.warnings += self.gate.hopeless(sizes)
        self.digests = {
            "candidate": self.candidate.identity.digest,
            **({"baseline": self.baseline.identity.digest} if self.baseline else {}),
            "dataset": digest(sorted(f"{case.origin.role} {case.digest}" for case in self.cases)),
            "checks": digest([self.grader.digest, normalise.DESCRIPTION]),
            "gate": digest(
                [self.gate.content(), suite.slices, suite.repeats, *[suite.judging] * bool(self.bench.judges)]
            ),
        }

    def require(self, *, batches: bool, prices: bool) -> None:
        """Raises `InputError` unless the run can go through batches, or be held to a cap."""
        callers = [source.caller for source in self.sources if isinstance(source, Called)]
        for caller in (*callers, *(caller for judge in self.bench.judges for caller in judge.callers)):
            priced = caller.priced
            if batches and priced and priced.unbatchable:
                raise InputError(f"{caller.label} cannot be batched: {priced.unbatchable}. Run without --batch.")
            why = (
                "it is your own code"
                if not priced
                else priced.unbounded
                if priced.price(1, 1)
                else "it has no known price"
            )
            if prices and why:
                raise InputError(f"What {caller.label} spends cannot be capped: {why}. Run without --max-cost.")
        is_timed = self.grader.uses("latency") or any("latency" in rule.name for rule in self.gate.rules)
        if batches and is_timed and any(caller.priced for caller in callers):
            raise InputError("A batch's replies have no latency, and the suite tests it. Run without --batch.")

    def _require_comparisons(self, place: Place) -> None:
        """A pairwise judge feeds `win_rate`, and no other rule."""
        if self.bench.comparer and not any(isinstance(rule, WinRate) for rule in self.gate.rules):
            raise place["gate"].error(
                "no rule uses the pairwise judge. Add a `baseline`, and `overall: {win_rate: 0.5}`."
            )
        kinds = {
            (case.slices, bool(each.compared), bool(each.plain or each.judged))
            for case, each in zip(self.cases, self.expected, strict=True)
        }
        for rule in self.gate.rules:
            for slices, is_compared, is_checked in kinds if rule.reads_verdicts else ():
                if rule.slice in counted_in(slices) and not (is_compared if isinstance(rule, WinRate) else is_checked):
                    lack = "no judge with `pairwise: true`" if is_checked else "only a pairwise judge, which fails none"
                    raise place["gate"][rule.slice][rule.name].error(f"some of its cases have {lack}. Add a check.")
