"""An agent's trial as lines of text: each call beside what the guard and the outside system say of it."""

from __future__ import annotations

from collections.abc import Iterator

from tallystick.evals.tables import as_text
from tallystick.evals.trace import Trace


def lines(trace: Trace) -> Iterator[str]:
    receipts = {call: receipt for receipt in trace.receipts or () for call in receipt.calls}
    looks = {look.action: look for look in trace.readbacks or ()}
    for step in trace.trajectory or ():
        if step.text:
            yield from f"{'User' if step.role == 'user' else 'Agent'}: {step.text}".split("\n")
        for call in step.calls:
            yield f"Call: {call.name} {as_text(call.input):.500}"
            if call.result is not None:
                yield f"  told: {' '.join(call.result.split()):.300}"
            if receipt := receipts.get(call.id):
                again = " (already on record)" * (call.id != receipt.calls[0])
                decisions = (
                    f", {each.kind} by {each.by}" for each in trace.acceptance or () if each.action == receipt.action
                )
                yield f"  guard: {receipt.state}{again}{''.join(decisions)}"
                if look := looks.get(receipt.action):
                    yield f"  readback: {look.found} {as_text(look.evidence):.300}"
    for name, file in (trace.artifacts or {}).items():
        yield f"Removed: {name}" if file.removed else f"File: {name} ({file.size:,} bytes, {file.digest:.19})"
    if trace.final_state is not None:
        yield f"Final state: {as_text(trace.final_state):.1000}"
