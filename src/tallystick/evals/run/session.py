"""One command's runs: a run for each of the suite's candidates, under the same options and the same cap."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Self, TypedDict

from tallystick import tracing
from tallystick.config import Project, find_project
from tallystick.digest import digest
from tallystick.documents.settings import Place, seconds
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates.calls import AgentFactory, ModelFactory
from tallystick.evals.datasets import secrecy
from tallystick.evals.datasets.custody import Custody
from tallystick.evals.datasets.seals import SEALED_SUFFIX
from tallystick.evals.reports.report import Report
from tallystick.evals.run.cluster import spreading
from tallystick.evals.run.collection import Step
from tallystick.evals.run.context import Batching, RunContext
from tallystick.evals.run.dry_run import DryRun, dry_run
from tallystick.evals.run.evaluation import CaseOrder, Evaluation
from tallystick.evals.run.limits.budget import SpendingCap
from tallystick.evals.run.partial.selection import CaseSelection
from tallystick.evals.run.planning import SuiteContext, make_plans
from tallystick.evals.run.recording.masking import Masking
from tallystick.evals.storage.history import History
from tallystick.evals.suite import organisation
from tallystick.evals.suite.suite import Suite
from tallystick.ledger.upkeep import retention

DEFAULT_CONCURRENCY = 16
MAX_CONCURRENCY = 1000


class Options(TypedDict, total=False):
    concurrency: int
    fresh: bool
    ledger: str | PathLike[str] | None
    candidate: str | Sequence[str] | None
    """Some of the suite's several, by name or pattern."""
    limit: int | None
    case: str | Sequence[str] | None
    slice: str | Sequence[str] | None
    failed: bool
    batch: bool
    wait: bool
    """With False, batches are sent or collected, and not waited for."""
    cancel: bool
    stop_early: bool
    seed: int | None
    max_cost: float | None
    holdout_key: str | PathLike[str] | None
    ray: str | None
    """The address of a Ray cluster, over which the calls are spread."""


class Session:
    """Raises `InputError` for whatever is wrong with the suite or the options, before anything is stored."""

    def __init__(
        self,
        written: tuple[Suite, Place, Path | None],
        options: Options,
        models: ModelFactory,
        agents: AgentFactory,
        custodian: Callable[[Project, History, Path | None], Custody],
        masking: Masking,
        resources: ExitStack,
        *,
        owns_process: bool,
        asks_baseline: bool = True,
    ) -> None:
        _check(options)
        selection = _selection(options)
        suite, place, file = written
        folder = file.parent if file else Path()
        self._options = options
        self._project = find_project(folder)
        given = self._project.ledger_at(options.get("ledger"))
        path = given.absolute() if isinstance(given, Path) else given
        self._history = resources.enter_context(History(path, create=True))
        key = options.get("holdout_key")
        self._custody = custodian(self._project, self._history, Path(key) if key else None)
        suite = organisation.tightened(suite, place, *self._project.organisation)
        files = [
            str(folder / name) for each in suite.datasets if (name := each if isinstance(each, str) else each.file)
        ]
        if any(name.endswith(SEALED_SUFFIX) for name in files):
            open_files = [
                place.name,
                self._project.place.name,
                *(name for name in files if not name.endswith(SEALED_SUFFIX)),
            ]
            resources.enter_context(secrecy.withheld_errors(open_files))
            if not selection.is_partial:  # A partial run leaves them shut.
                resources.enter_context(secrecy.muted(for_good=owns_process))
                resources.enter_context(tracing.silenced(for_good=owns_process))
        shared = SuiteContext(
            suite, file, folder, place, self._project, self._history, self._custody, models, agents, selection, masking
        )
        self.plans = make_plans(shared, _listed(options.get("candidate")), asks_baseline=asks_baseline)
        is_batched = options.get("batch", False) or options.get("cancel", False)
        deadline = seconds(suite.batch.deadline, place["batch"]["deadline"])
        self._max_reply_age = seconds(suite.max_reply_age, place["max_reply_age"])
        self._batching = Batching(
            is_batched, options.get("wait", True), options.get("cancel", False), suite.batch.tries, deadline
        )
        for plan in self.plans.values():
            plan.require(
                batches=is_batched,
                prices=options.get("max_cost") is not None,
                stop_early=options.get("stop_early", False),
            )
        if (address := options.get("ray")) is not None:
            spreading.check(address, self.plans, is_batched=is_batched, is_capped=options.get("max_cost") is not None)
        self._resources = resources
        self.evaluations: dict[str, Evaluation] = {}

    def dry_run(self) -> DryRun:
        options = self._options
        ledger = self._history.ledger_if_any
        flags = {name: bool(options.get(name)) for name in ("fresh", "batch", "stop_early")}
        return dry_run(list(self.plans.values()), ledger, options.get("max_cost"), self._max_reply_age, **flags)

    def begin(self, *, only_one: bool, order: CaseOrder | None = None) -> Self:
        options = self._options
        ledger = self._history.ledger
        if only_one and len(self.plans) > 1:
            raise InputError("This gives one report, and the suite has several candidates. Name one, or compare them.")
        concurrency = options.get("concurrency", DEFAULT_CONCURRENCY)
        if address := options.get("ray"):
            self._resources.enter_context(spreading.spread(address, self.plans, concurrency))
        retention.apply_all(ledger, self._project)
        self._custody.prepare(ledger)
        budget = SpendingCap(options.get("max_cost"))
        seed = None
        if options.get("stop_early"):
            # Several candidates share an order, so that they are compared on the same cases.
            name, plan = next(iter(self.plans.items()))
            digests = [plan.digests["dataset"], None if name else plan.digests["candidate"]]
            seed = int(digest(digests)[-12:], 16) if options.get("seed") is None else options["seed"]
        command = secrets.token_hex(6) if len(self.plans) > 1 else ""
        for name, plan in self.plans.items():
            context = RunContext(
                ledger=ledger,
                concurrency=concurrency,
                budget=budget,
                batching=self._batching,
                seal=plan.seal,
                suite=plan.name,
                dataset=plan.digests["dataset"],
                max_reply_age=self._max_reply_age,
                command=command,
                may_resume=order is None,
            )
            self.plans[name] = plan = plan.identified(context)
            self.evaluations[name] = Evaluation(
                plan, self._history, self._custody, context, fresh=options.get("fresh", False), seed=seed, order=order
            )
        runs = [(each.summary, digest(each.plan.digests)) for each in self.evaluations.values()]
        self._custody.begin(runs, next(iter(self.plans.values())).cases, fresh=options.get("fresh", False))
        locks = ledger.store.locks()
        lock = locks.take()
        self._resources.callback(locks.release, lock)
        for evaluation in self.evaluations.values():
            evaluation.start(lock)
        return self

    @property
    def suite_name(self) -> str:
        return next(iter(self.plans.values())).suite_name

    def steps(self) -> Iterator[Step]:
        """Yields what must run on an event loop. The rest happens between those steps, on the caller's thread."""
        running = [evaluation.steps() for evaluation in self.evaluations.values()]
        while running:  # In turn, so that all the candidates' batches are sent before any is waited for.
            for steps in list(running):
                if step := next(steps, None):
                    yield step
                else:
                    running.remove(steps)

    async def aclose(self) -> None:
        for evaluation in self.evaluations.values():
            await evaluation.aclose()

    def conclude(self) -> dict[str, Report]:
        goes_on = any(each.is_unfinished for each in self.evaluations.values())
        return {name: evaluation.conclude(goes_on=goes_on) for name, evaluation in self.evaluations.items()}


def _selection(options: Options) -> CaseSelection:
    limit = options.get("limit")
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give the number of cases to run, 1 or more.")
    for name in ("case", "slice"):
        if options.get(name) in ([], ()):  # It would otherwise pay for a run of every case.
            raise InputError(f"`{name}` is an empty list. Name at least one, or leave it out.")
    ids = _listed(options.get("case"))
    selection = CaseSelection(limit, ids, _listed(options.get("slice")), options.get("failed", False))
    if selection.is_partial and options.get("stop_early"):
        raise InputError("A partial run settles no rule, so it cannot stop early. Run without --stop-early.")
    return selection


def _listed(names: str | Sequence[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str | int) else list(names)


def _check(options: Options) -> None:
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"There is no option {name!r}. {suggest(name, Options.__optional_keys__)}")
    if not 1 <= (concurrency := options.get("concurrency", DEFAULT_CONCURRENCY)) <= MAX_CONCURRENCY:
        raise InputError(f"The concurrency is {concurrency}. Choose from 1 to {MAX_CONCURRENCY}.")
    if (cap := options.get("max_cost")) is not None and not 0 <= cap < math.inf:
        raise InputError(f"The cap is {cap}. Give it in US dollars, such as 5 or 0.50.")
    if options.get("seed") is not None and not options.get("stop_early"):
        raise InputError("--seed sets the order of the cases for --stop-early. Add that, or leave it out.")
    if not options.get("wait", True) and not (options.get("batch") or options.get("cancel")):
        raise InputError("--no-wait is for batches. Add --batch, or leave it out.")
