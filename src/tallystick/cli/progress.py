"""Shows how a run's calls are going, on standard error: a bar at a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tallystick.evals.runner import Progress

LOG_EVERY = 30.0


def _status(progress: Progress) -> str:
    parts = [f"{progress.done:,}/{progress.total:,}"]
    parts += [
        f"{n:,} {what}"
        for n, what in ((progress.errors, "errors"), (progress.retried, "retries"), (progress.tokens, "tokens"))
        if n
    ]
    return " · ".join([*parts, f"${progress.cost:,.4f}"] if progress.cost else parts)


@contextmanager
def showing(progress: Progress) -> Iterator[None]:
    if not sys.stderr.isatty():
        with _every(LOG_EVERY, lambda: print(_status(progress), file=sys.stderr)):
            yield
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TextColumn("{task.description}"), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task(_status(progress), total=progress.total)
        with _every(
            0.2,
            lambda: bar.update(
                task, completed=progress.done, total=progress.total, description=_status(progress), refresh=True
            ),
        ):
            yield


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
