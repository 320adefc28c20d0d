"""Runs a suite from Python. The command line is a thin layer over the same steps."""

from __future__ import annotations

import asyncio
import gc
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from os import PathLike
from pathlib import Path

from tallystick.config import find_project
from tallystick.documents import settings
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.asking import Means
from tallystick.evals.calls import Caller
from tallystick.evals.evaluation import Evaluation
from tallystick.evals.history import History
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.measuring import Examination
from tallystick.evals.plan import Plan
from tallystick.evals.results import Report, Ruling
from tallystick.evals.suite import Candidate, Suite
from tallystick.evals.templates import Templates
from tallystick.ledger import erasure
from tallystick.threads import DaemonThreads

DEFAULT_CONCURRENCY = 16
MAX_CONCURRENCY = 1000
_GC_THRESHOLD = 100_000

FilePath = str | PathLike[str]


def run(
    suite: Suite | FilePath,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    fresh: bool = False,
    ledger: FilePath | None = None,
    watch: Callable[[Evaluation], AbstractContextManager[object]] = nullcontext,
) -> Report:
    """Runs a suite, or the suite in a YAML file, and returns its report whatever the verdict.

    Running it again resumes; `fresh` asks for new replies. File names in a `Suite` start from the working folder.
    `watch` is entered around the calls, to show progress.

    Raises `InputError` before any call, `SetupError` for a wrong key or model name, and `LedgerError`.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _beside_running_loop(suite, concurrency, fresh, ledger)
    with ExitStack() as resources:
        evaluation = _begin(suite, concurrency, fresh, ledger, resources)
        with watch(evaluation), asyncio.Runner(loop_factory=_new_loop) as runner:
            try:
                for step in evaluation.steps():
                    runner.run(step())
            finally:
                runner.run(evaluation.aclose())
        return evaluation.conclude()


async def arun(
    suite: Suite | FilePath,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    fresh: bool = False,
    ledger: FilePath | None = None,
) -> Report:
    """`run` for async code. An async candidate runs on the caller's loop; reading and grading do not block it."""
    resources = ExitStack()
    # One thread takes the steps in order, so that after a cancellation the ledger closes only once they are done.
    steps = ThreadPoolExecutor(1, "tallystick")
    try:
        evaluation = await asyncio.wrap_future(steps.submit(_begin, suite, concurrency, fresh, ledger, resources))
        calls = evaluation.steps()
        try:
            while step := await asyncio.wrap_future(steps.submit(next, calls, None)):
                await step()
        finally:
            await evaluation.aclose()
        return await asyncio.wrap_future(steps.submit(evaluation.conclude))
    finally:
        closed = steps.submit(resources.close)
        steps.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


def examine_judge(
    suite: Path, labelled: Path, check: str | None, history: History, concurrency: int
) -> tuple[str, Calibration, list[Ruling]]:
    """Runs a suite's judge over labelled outputs. Gives its version, its figures, and the rulings that failed."""
    written, place = settings.load(suite, Suite)
    examination = Examination(written, suite.parent, place, _claude, labelled, check)
    examination.bench.begin(Means(history.ledger, concurrency))

    async def hear() -> None:
        try:
            await examination.bench.hear()
        finally:
            for asker in examination.bench.askers:
                await asker.caller.aclose()

    asyncio.run(hear())
    return examination.judge.version, *examination.result()


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonThreads())  # A candidate that hangs in `to_thread` must not hold up the verdict.
    return loop


def _beside_running_loop(suite: Suite | FilePath, concurrency: int, fresh: bool, ledger: FilePath | None) -> Report:
    """As in a notebook. The run gets a loop of its own, and an interrupt here stops its calls."""
    started: Future[asyncio.Task[Report]] = Future()

    async def main() -> Report:
        task = asyncio.create_task(arun(suite, concurrency=concurrency, fresh=fresh, ledger=ledger))
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "tallystick") as thread:
        finished = thread.submit(asyncio.run, main())
        try:
            return finished.result()
        except KeyboardInterrupt:
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def _begin(
    given: Suite | FilePath, concurrency: int, fresh: bool, ledger: FilePath | None, resources: ExitStack
) -> Evaluation:
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InputError(f"The concurrency is {concurrency}. Choose from 1 to {MAX_CONCURRENCY}.")
    _collect_garbage_less_often(resources)
    if isinstance(given, Suite):
        place, folder = Place("suite"), Path()
        suite = settings.convert(given, Suite, place)
    else:
        suite, place = settings.load(Path(given), Suite)
        folder = Path(given).parent
    project = find_project(folder)
    path = project.ledger_path if ledger is None else Path(ledger)
    history = resources.enter_context(History(path.absolute(), create=True))
    plan = Plan(suite, folder, place, history, _claude)
    erasure.expire_all(history.ledger, time.time() - project.retention)
    return Evaluation(plan, history, fresh=fresh, concurrency=concurrency)


def _claude(candidate: Candidate, templates: Templates, place: Place) -> Caller:
    from tallystick.claude.model import ModelCaller

    return ModelCaller(candidate, templates, place)


def _collect_garbage_less_often(resources: ExitStack) -> None:
    """The SDK's classes and a run's cases live to its end. Searching them as usual costs a quarter of its CPU."""
    before = gc.get_threshold()
    if 0 < before[0] < _GC_THRESHOLD:
        gc.set_threshold(_GC_THRESHOLD)
        resources.callback(gc.set_threshold, *before)
