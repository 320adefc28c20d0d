"""Finds the rules that a deploy may have left behind, where the guard cannot know enough to refuse a call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tallystick.guard.actions.records import Record
from tallystick.guard.policy.conditions import declared_by
from tallystick.guard.policy.policy import Policy
from tallystick.guard.tools.tool import Tool


def misfits(policy: Policy, tools: Mapping[str, Tool]) -> Iterator[str]:
    """The conditions that cannot be evaluated for their tool, whatever its arguments."""
    for tool in tools.values():
        for rule in policy.rules:
            fitted = rule.for_tool(tool.server, tool.name, declared_by(tool))
            if fitted and fitted.misfit:
                yield f"The rule {rule.name}: {fitted.misfit}"


def left_behind(policy: Policy, tools: Mapping[str, Tool], recent: Iterable[Record]) -> Iterator[str]:
    """The restrictions on what used to be called, and may now have another name.

    `tools` are the app's, if there is one, and `recent` is newest first.
    """
    called = list(dict.fromkeys((each.server, each.tool) for each in recent if each.server or not each.hosted))
    declared = {name for tool in tools.values() for name in (tool.name, *tool.formerly)}
    for index, (server, tool) in enumerate(called):
        if server and server not in policy.project.config.servers:
            for newer in [other for other, its_tool in called[:index] if other and its_tool == tool]:
                if rule := policy.rule_lost_in_renaming(server, newer, [tool]):
                    yield (
                        f"The rule {rule.name} restricts {tool} on the server {server!r}, and later calls went to "
                        f"{newer!r}. If that is its new name, change the rule."
                    )
        elif not server and tools and tool not in declared:
            for rule in policy.rules:
                if rule.restricts and rule.covers("", tool) and not any(rule.covers("", name) for name in declared):
                    yield (
                        f"The rule {rule.name} restricts {tool}, which the app no longer has. "
                        f'If it was renamed, change the rule, or declare it with formerly="{tool}".'
                    )
