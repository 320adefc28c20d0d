"""An agent's trial as lines of text: each call beside what the guard and the outside system say of it."""

from __future__ import annotations

from collections.abc import Iterator

from tallystick.evals.candidates.trace import Trace
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.reports.story import story_of


def lines(trace: Trace) -> Iterator[str]:
    for step, step_evidence in story_of(trace).steps:
        if step.text:
            yield from f"{'User' if step.role == 'user' else 'Agent'}: {step.text}".split("\n")
        for call, evidence in zip(step.calls, step_evidence, strict=True):
            yield f"Call: {call.name} {as_text(call.input)}"
            if call.result is not None:
                yield f"  told: {call.result}"
            if evidence.receipt:
                decisions = "".join(f", {each.kind} by {each.by}" for each in evidence.decisions)
                repeat = " (already on record)" if evidence.is_repeat else ""
                yield f"  guard: {evidence.receipt.state}{repeat}{decisions}"
            if evidence.look:
                yield f"  readback: {evidence.look.found} {as_text(evidence.look.evidence):.300}"
    for name, file in (trace.artifacts or {}).items():
        yield f"Removed: {name}" if file.removed else f"File: {name} ({file.size:,} bytes, {file.digest:.19})"
    if trace.final_state is not None:
        yield f"Final state: {as_text(trace.final_state):.1000}"
