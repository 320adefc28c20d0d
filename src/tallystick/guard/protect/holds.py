"""Turns what a call would destroy into what `protect:` says to do about it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tallystick.config.rules import RULE_SETS, SetMode
from tallystick.guard.commands.matching import Subject, listed
from tallystick.guard.commands.parts import Budget, Effects, Part, TooMuch
from tallystick.guard.commands.patterns import CommandPattern
from tallystick.guard.protect.catalogue import Loss
from tallystick.guard.protect.losses import LossFinder
from tallystick.locales.reasons import Reason

if TYPE_CHECKING:
    from tallystick.config import Limit, PolicyRule, Project

    Allowed = list[tuple[PolicyRule | Limit, set[int]]]


class SetHold(NamedTuple):
    """What one rule set does with a call."""

    rule: str
    mode: SetMode
    reason: Reason


def holds(project: Project, subject: Subject, allowed: Allowed) -> list[SetHold]:
    """At most one for each set. `allowed` is each allow rule that applies, with the parts that it allows."""
    modes = project.config.protect
    found: dict[str, SetHold] = {}
    for loss in _losses(project, subject, allowed):
        mode = modes.get(loss.rule_set, "ask")
        if mode != "off" and loss.rule_set not in found:
            rule = f"protect.{loss.rule_set}"
            reason = Reason.of("set_holds", rule=rule, what=loss.what, loss=Reason(f"loses_{loss.kind}"))
            found[loss.rule_set] = SetHold(rule, mode, reason)
    return list(found.values())


def _losses(project: Project, subject: Subject, allowed: Allowed) -> Iterator[Loss]:
    effects = subject.effects
    modes = project.config.protect
    budget = Budget(is_remote=subject.budget.is_remote)
    finder = LossFinder(project, subject.cwd, budget, effects.parts, is_saved=_can_be_taken_back(subject))
    try:
        for index, part in enumerate(effects.parts):
            # A path that is only guessed from an argument's name is no proof that the tool writes there.
            if not effects.has_command and not any(touch.deep for touch in part.touches):
                continue
            rules = [rule for rule, parts in allowed if index in parts]
            for loss in finder.in_part(part, effects):
                if loss.rule_set in modes or not any(_spells_out(rule, part, loss, finder) for rule in rules):
                    yield loss
    except TooMuch:
        # Any set might have held the rest.
        enforced = [name for name in RULE_SETS if modes.get(name, "ask") in ("ask", "deny")]
        yield from (Loss(name, "unread_command", "…") for name in enforced[-1:])


def _can_be_taken_back(subject: Subject) -> bool:
    """The project is saved around Claude Code's own commands, and not around a server's. A move loses nothing."""
    if subject.effects.has_command:
        return not subject.server
    tool = subject.tool.lower()
    return "rename" in tool or ("move" in tool and "remove" not in tool)


def _spells_out(rule: PolicyRule | Limit, part: Part, loss: Loss, finder: LossFinder) -> bool:
    """Leave to run `docker` is not leave to run `docker volume prune`: the rule must name what is destroyed."""
    from tallystick.guard.commands.shell.script import read_command

    if loss.rule_set == "files" and rule.path is not None:
        return True
    for text in listed(rule.shell):
        if CommandPattern(text).allows(part):
            effects = Effects()
            read_command(text, part.folder, effects, Budget())
            if any(loss in finder.in_part(each, effects) for each in effects.parts):
                return True
    return False
