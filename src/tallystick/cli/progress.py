"""Shows how a run's calls are going, on standard error: a bar at a terminal, and a line now and then in a log."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tallystick.cli.output import stderr
from tallystick.evals.run.call_pool import Progress

LOG_EVERY = 30.0


def _total(runs: list[Progress], name: str) -> Any:
    return sum(getattr(each, name) for each in runs)


def _status(runs: list[Progress]) -> str:
    parts = [f"{_total(runs, 'done'):,}/{_total(runs, 'total'):,}"]
    counted = {"errors": "errors", "retried": "retries", "tokens": "tokens"}
    parts += [f"{number:,} {what}" for name, what in counted.items() if (number := _total(runs, name))]
    if waiting := [batch for each in runs for batch in list(each.batches.values()) if batch.status != "ended"]:
        parts.append(f"{len(waiting)} batches open, until {max(each.expires_at for each in waiting)} at the latest")
    return " · ".join([*parts, f"${cost:,.4f}"] if (cost := _total(runs, "cost")) else parts)


@contextmanager
def showing(runs: list[Progress]) -> Iterator[None]:
    if not stderr().isatty():
        with _every(LOG_EVERY, lambda: print(_status(runs), file=stderr())):
            yield
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TextColumn("{task.description}"), bars.TimeRemainingColumn()
    with bars.Progress(
        *columns,
        console=Console(file=stderr()),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(_status(runs), total=_total(runs, "total"))
        with _every(
            0.2,
            lambda: bar.update(
                task,
                completed=_total(runs, "done"),
                total=_total(runs, "total"),
                description=_status(runs),
                refresh=True,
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
