"""What rules would have done, for a terminal. Commands and paths are the model's text, and are shown as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tallystick.cli.output import in_columns
from tallystick.documents.printing import one_line

if TYPE_CHECKING:
    from tallystick.guard.policy.replay import Replay
    from tallystick.guard.policy.tallies import ExampleCall, ObservedSummary, RuleTally
    from tallystick.integrations.claude_code.setup.past_sessions import SessionsReplay

_MAIN_ARGUMENTS = ("command", "file_path", "notebook_path")
_LONGEST = 200


def observed(summary: ObservedSummary) -> Iterator[str]:
    if not (summary.rules or summary.unmatched):
        yield "No rule has observed a call. Put `observe: true` on a rule to try it out."
        return
    yield f"The observing rules would have held or denied {summary.stricter:,} more of {summary.calls:,} calls."
    yield from _by_rule(summary.rules)
    if summary.unmatched:
        yield ""
        yield f"Matched nothing: {one_line(', '.join(summary.unmatched))}."


def changed(found: Replay) -> Iterator[str]:
    skipped = f" {found.skipped:,} more could not be replayed." if found.skipped else ""
    yield f"{len(found.changed):,} of {found.replayed:,} decisions would change.{skipped}"
    if rows := [[each.id, each.tool, each.before, each.after, each.rule] for each in found.changed]:
        yield ""
        yield in_columns(["Action", "Tool", "Was", "Would be", "Rule"], rows)


def replayed(found: SessionsReplay) -> Iterator[str]:
    yield f"Sessions: {found.sessions:,}. Calls: {found.calls:,}."
    if found.calls:
        share = (found.held + found.denied) / found.calls
        yield f"The policy would have held {found.held:,} and denied {found.denied:,}: {share:.1%} in all."
    if found.unreadable:
        yield f"Lines that could not be read: {len(found.unreadable):,}. The first is {one_line(found.unreadable[0])}."
    yield from _by_rule(found.rules)


def _by_rule(tallies: list[RuleTally]) -> Iterator[str]:
    if not tallies:
        return
    rows = [[_name(each), each.would, f"{each.calls:,}", f"{each.sessions:,}"] for each in tallies]
    yield ""
    yield in_columns(["Rule", "Would", "Calls", "Sessions"], rows)
    for tally in tallies:
        if tally.examples:
            yield ""
            yield f"{one_line(tally.rule)} would {tally.would}:"
        for example in tally.examples:
            yield f"  {one_line(_call(example), _LONGEST)}"
            if example.reason:
                yield f"    {one_line(example.reason, _LONGEST)}"
            yield f"    {one_line(example.source)}"


def _name(tally: RuleTally) -> str:
    return f"{tally.rule} (observing)" if tally.is_observing else tally.rule


def _call(example: ExampleCall) -> str:
    if example.args is None:
        return f"{example.tool} (its arguments have been erased)"
    for name in _MAIN_ARGUMENTS:
        if isinstance(main := example.args.get(name), str):
            return f"{example.tool}: {main}"
    return f"{example.tool}: {json.dumps(example.args, ensure_ascii=False)}"
