"""Runs a suite from Python. The command line is a thin layer over the same steps."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from os import PathLike
from pathlib import Path
from typing import Unpack

from tallystick.agents.no_trial import FencedFunction, UnfencedFunction
from tallystick.config import find_project
from tallystick.documents import settings
from tallystick.documents.settings import Place
from tallystick.errors import SetupError
from tallystick.evals.candidates.calls import Caller, World
from tallystick.evals.candidates.definitions import HttpCandidate, LiveCandidate, PythonCandidate
from tallystick.evals.judges.examination import Examination
from tallystick.evals.judges.records import Measured
from tallystick.evals.reports.report import Report
from tallystick.evals.run import garbage
from tallystick.evals.run.call_pool import Progress
from tallystick.evals.run.contest import SideBySide, side_by_side
from tallystick.evals.run.context import RunContext
from tallystick.evals.run.dry_run import DryRun
from tallystick.evals.run.limits.turns import blocking
from tallystick.evals.run.recording.masking import Masking
from tallystick.evals.run.session import Options, Session
from tallystick.evals.run.spans import run_span
from tallystick.evals.storage.history import History
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.templates import Templates
from tallystick.guard.tools import credentials, sensitive
from tallystick.providers.choosing import model_caller
from tallystick.release.holdout_access import HoldoutAccess
from tallystick.release.journal import Journal
from tallystick.release.rechecks.recheck import Recheck, Rechecked
from tallystick.threads import DaemonThreads

FilePath = str | PathLike[str]
Watch = Callable[[Session], AbstractContextManager[object]]


def run(suite: Suite | FilePath, **options: Unpack[Options]) -> Report:
    """Runs a suite, and returns its `Report` whatever the verdict.

    Running it again resumes. It also works inside a running event loop, as in a notebook.

    Args:
        suite: A `Suite`, or the path of a YAML file. File names in a `Suite` start from the working folder.
        options: The options of `tallystick run`, as the keywords below.
        concurrency: The most calls in flight. By default 16.
        fresh: Ask for new replies instead of reusing stored ones.
        ledger: The file or URL of a ledger to use in place of the project's.
        candidate: Run only these of the suite's several candidates: a name, a pattern, or a list of them.
        limit: Run only the first so many cases. This and the next three make the run partial, and never PASS.
        case: Run only the case with this id, or a list of ids.
        slice: Run only the cases of this slice, or of a list of slices.
        failed: Run only the cases that did not pass when they were last run.
        batch: Call through Message Batches, at half the price.
        wait: With False, send or collect batches, and return without waiting for them.
        cancel: Cancel open batches, and keep what is done.
        stop_early: Skip cases once their rules are settled.
        seed: Fixes the order of the cases.
        max_cost: The most US dollars to spend in this run.
        holdout_key: The file with the key of a sealed holdout. By default `$TALLYSTICK_HOLDOUT_KEY`.
        ray: The address of a Ray cluster, over which the calls are spread.

    Raises:
        InputError: The suite or an option cannot be used. No call has been made.
        SetupError: The key or the model's name is wrong, or a function uses a guard without a trial.
        LedgerError: The ledger cannot be used.

    Example:
        report = tallystick.run("suite.yaml", max_cost=5)
        report.assert_passed()
    """
    return next(iter(run_each(suite, options, only_one=True).values()))


async def arun(suite: Suite | FilePath, **options: Unpack[Options]) -> Report:
    """`run` for async code, with the same `suite`, `options` and errors.

    An async candidate runs on the caller's event loop. Reading and grading do not block it.

    Example:
        report = await tallystick.arun("suite.yaml")
    """
    return next(iter((await _arun_each(suite, options, only_one=True)).values()))


def compare(suite: Suite | FilePath, **options: Unpack[Options]) -> SideBySide:
    """`run` for a suite with several candidates, with the same `suite`, `options` and errors.

    Returns:
        verdict: PASS only if every candidate passes.
        candidates: Each candidate's `Report`, by its name.
        matches: How each pair of candidates compares.

    Example:
        for name, report in tallystick.compare("models.yaml").candidates.items():
            print(name, report.verdict)
    """
    return side_by_side(run_each(suite, options))


def dry_run(suite: Suite | FilePath, **options: Unpack[Options]) -> DryRun:
    """Says what `run` would ask and cost for this `suite` and these `options`. It makes no call, and stores nothing.

    Returns:
        calls: How many calls the run would make.
        cost_usd, max_cost_usd: The estimated cost and the most that it could be, or None where that is not known.
        spending: The figures in detail.
        rules: What each rule could show with this many cases.

    Raises:
        InputError: The suite or an option cannot be used.

    Example:
        print(tallystick.dry_run("suite.yaml").cost_usd)
    """
    with ExitStack() as resources:
        return _open(suite, options, resources).dry_run()


def run_each(
    suite: Suite | FilePath, options: Options, *, only_one: bool = False, watch: Watch | None = None
) -> dict[str, Report]:
    """Each candidate's report by its name, empty for a suite's only one.

    `watch` is the command's, and is entered around the calls.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _beside_running_loop(suite, options, only_one)
    with ExitStack() as resources:
        session = _open(suite, options, resources, owns_process=bool(watch)).begin(only_one=only_one)
        return _drive(session, watch)


def recheck(suite: str | None, key: Path | None, by: str, options: Options) -> Rechecked:
    """Asks the suite's standing release again, from the working folder's project. See `release/rechecks`."""
    project = find_project(Path())
    with ExitStack() as resources:
        history = resources.enter_context(History(project.ledger_at(options.get("ledger")), create=True))
        check = Recheck(project, Journal(project.folder, history.ledger), suite, key, by)
        every_open_case: Options = {"fresh": True, "limit": sys.maxsize, "candidate": check.candidate}
        session = _open(check.suite_file, options | every_open_case, resources, asks_baseline=False)
        [(name, plan)] = session.plans.items()
        comparison = check.compare_with(plan)
        session.plans[name] = plan.narrowed_to(comparison.indexes)
        progress = Progress()
        try:
            progress = session.begin(only_one=True, order=comparison.waves).evaluations[name].progress
            found = check.conclude(progress, _drive(session, None)[name])
        except SetupError as error:
            found = check.conclude(progress, None, str(error))
    if found.verdict == "SUSPENDED" and project.config.notifications:
        found.notes += _tell_of(found, options)
    return found


def _tell_of(suspended: Rechecked, options: Options) -> list[str]:
    """Sends at once, since a scheduler's machine may be gone afterwards. Gives what stood in the way."""
    from tallystick import notifications
    from tallystick.guard.guard import BaseGuard
    from tallystick.notifications.announcing import announce

    facts = {"id": suspended.release, "suite": suspended.suite, "reason": suspended.reason, "run": suspended.run}
    with BaseGuard(ledger=options.get("ledger")) as guard:
        announce(guard.registry, "suspended", facts)
        asyncio.run(notifications.deliver_once(guard.registry))
        left = notifications.backlog(guard.registry)
    return left.problems if left.messages else []


def _drive(session: Session, watch: Watch | None) -> dict[str, Report]:
    with run_span(session.suite_name) as reports:
        with (watch or nullcontext)(session), asyncio.Runner(loop_factory=_new_loop) as runner:
            try:
                for step in session.steps():
                    runner.run(step())
            finally:
                runner.run(session.aclose())
        reports |= session.conclude()
        return reports


def examine_judge(
    suite: Path, labelled: Path, check: str | None, history: History, concurrency: int
) -> tuple[str, Measured, dict[str, str]]:
    """Runs a suite's judge over labelled outputs. Gives its version, its calibration, and the rows that failed."""
    written, place = settings.load(suite, Suite)
    examination = Examination(written, suite.parent, place, model_caller, labelled, check)
    examination.judge_set.begin(RunContext(history.ledger, concurrency))

    async def hear() -> None:
        try:
            await examination.judge_set.hear()
        finally:
            for asker in examination.judge_set.askers:
                await asker.caller.aclose()

    asyncio.run(hear())
    measured, errors = examination.result()
    if not errors:
        examination.keep()
    return examination.judge.version, measured, errors


async def _arun_each(suite: Suite | FilePath, options: Options, *, only_one: bool) -> dict[str, Report]:
    resources = ExitStack()
    # One thread takes the steps in order, so that after a cancellation the ledger closes only once they are done.
    thread = ThreadPoolExecutor(1, "tallystick")
    try:
        session = await asyncio.wrap_future(
            thread.submit(lambda: _open(suite, options, resources).begin(only_one=only_one))
        )
        steps = session.steps()
        with run_span(session.suite_name) as reports:
            try:
                while step := await asyncio.wrap_future(thread.submit(next, steps, None)):
                    await step()
            finally:
                await session.aclose()
            reports |= await asyncio.wrap_future(thread.submit(session.conclude))
            return reports
    finally:
        closed = thread.submit(resources.__exit__, *sys.exc_info())
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


_INTERRUPT_SECONDS = 0.2
"""On Windows, Ctrl-C is noticed only between two waits."""


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonThreads())  # A candidate that hangs in `to_thread` must not hold up the verdict.
    return loop


def _beside_running_loop(suite: Suite | FilePath, options: Options, only_one: bool) -> dict[str, Report]:
    """As in a notebook. The run gets a loop of its own, and an interrupt here stops its calls."""
    started: Future[asyncio.Task[dict[str, Report]]] = Future()

    async def main() -> dict[str, Report]:
        task = asyncio.create_task(_arun_each(suite, options, only_one=only_one))
        started.set_result(task)
        return await task

    with blocking(asyncio.get_running_loop()), ThreadPoolExecutor(1, "tallystick") as thread:
        finished = thread.submit(asyncio.run, main())
        try:
            while wait([finished], _INTERRUPT_SECONDS).not_done:
                pass
            return finished.result()
        except KeyboardInterrupt:
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def _open(
    given: Suite | FilePath,
    options: Options,
    resources: ExitStack,
    *,
    owns_process: bool = False,
    asks_baseline: bool = True,
) -> Session:
    resources.enter_context(garbage.less_often())
    if isinstance(given, Suite):
        suite, file = settings.convert(given, Suite, place := Place("suite")), None
    else:
        suite, place = settings.load(file := Path(given), Suite)
    masking = Masking(credentials.in_request, sensitive.scrubbed)
    return Session(
        (suite, place, file),
        options,
        model_caller,
        _agent,
        HoldoutAccess,
        masking,
        resources,
        owns_process=owns_process,
        asks_baseline=asks_baseline,
    )


def _agent(world: World, candidate: LiveCandidate, templates: Templates, place: Place) -> Caller:
    """Also for a plain `python` candidate, which may use a guard without saying so, and for an app."""
    if candidate.agent is not None:
        from tallystick.agents.caller import AgentCaller

        return AgentCaller(world, candidate, templates, place)
    if isinstance(candidate, HttpCandidate):
        from tallystick.providers.http.app import AppCaller

        return AppCaller(candidate, templates, place)
    assert isinstance(candidate, PythonCandidate)
    return (UnfencedFunction if candidate.ledger == "production" else FencedFunction)(candidate, templates, place)
