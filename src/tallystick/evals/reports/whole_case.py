"""One case for a terminal: its cells, what each candidate was asked, and all that came back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tallystick.documents.printing import one_line, visible
from tallystick.evals.candidates.passages import listing
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.reports import measures, traces
from tallystick.evals.storage.inputs import SentRequest
from tallystick.evals.storage.results import Trial
from tallystick.evals.storage.whole_cases import WholeCase

MOST_SIDE_BY_SIDE = 3


def render(cases: Sequence[WholeCase]) -> Iterator[RenderableType]:
    """`cases` are one case in each of several runs, or in one."""
    first = cases[0]
    status = f"  {first.status}" if len(cases) == 1 else ""
    yield Text.assemble((one_line(first.id), "bold"), status, "  ", (one_line(", ".join(first.slices)), "dim"))
    if first.cells is not None:
        yield _heading("Case")
        yield _block(f"{name}: {as_text(cell)}" for name, cell in first.cells.items())
    elif first.excerpt:
        yield Text(one_line(first.excerpt), "dim")
    if len(cases) == 1:
        yield from _candidate(first)
    else:
        for start in range(0, len(cases), MOST_SIDE_BY_SIDE):
            yield from _side_by_side(cases[start : start + MOST_SIDE_BY_SIDE], first)
    if first.baseline:
        if (first.baseline_request, first.baseline_parameters) != (first.request, first.parameters):
            yield from _request("Baseline's request", first.baseline_request, first.baseline_parameters)
        yield from _trials("Baseline", first.baseline)


def _candidate(case: WholeCase) -> Iterator[RenderableType]:
    yield from _request("Request", case.request, case.parameters)
    yield from _trials("Candidate", case.trials)


def _side_by_side(cases: Sequence[WholeCase], first: WholeCase) -> Iterator[RenderableType]:
    table = Table(box=None, pad_edge=False, expand=True)
    for case in cases:
        edited = "" if case.digest == first.digest else " (its cells differ)"
        table.add_column(Text(f"{one_line(case.suite)}\nrun {case.run}: {case.status}{edited}"), ratio=1)
    table.add_row(*(Group(*_request("Request", case.request, case.parameters)) for case in cases))
    table.add_row(*(Group(*_trials("Candidate", case.trials)) for case in cases))
    yield Text()
    yield table


def _request(title: str, request: SentRequest | None, parameters: dict[str, Any] | None) -> Iterator[RenderableType]:
    if request is None:
        return
    lines = [f"{name}: {as_text(value)}" for name, value in (parameters or {}).items()]
    if request.system is not None:
        lines.append(f"System: {request.system}")
    lines += [f"{turn['role'].capitalize()}: {as_text(turn['content'])}" for turn in request.messages]
    lines += [f"Attached: {file.name} ({file.media_type}, {file.digest:.19})" for file in request.attachments]
    yield _heading(title)
    yield _block(lines)


def _trials(side: str, trials: Sequence[Trial]) -> Iterator[RenderableType]:
    for number, trial in enumerate(trials, 1):
        yield Text.assemble((f"\n{side}, try {number}: {trial.status}", "bold"), "  ", one_line(trial.reason))
        if checks := measures.in_a_line(trial):
            yield Text(f"Checks: {one_line(checks)}", "dim")
        if reply := trial.reply:
            lines = [reply.text, *(f"Tool call: {as_text(call)}" for call in reply.tool_calls or [])]
            if reply.trace:
                lines = list(traces.lines(reply.trace))
            if reply.context is not None:
                lines += ["", "Retrieved context:", listing(reply.context)]
            yield _block(lines)
        for each in trial.rulings or ():
            label = f" ({each.account})" if each.label else ""
            yield Text(one_line(f"{each.judge}: {each.verdict}{label}. {each.reason} {each.raw or ''}"), "dim")


def _heading(title: str) -> Text:
    return Text(f"\n{title}", "bold")


def _block(entries: Iterable[str]) -> RenderableType:
    """An entry's later lines are indented, so that no text can pose as another turn."""
    shown = ("\n  ".join(map(visible, entry.split("\n"))) for entry in entries)
    return Padding(Text("\n".join(shown), overflow="fold"), (0, 0, 0, 2), expand=False)
