"""Finds, among the files that a command has changed, those that it would not have been let change by name."""

from __future__ import annotations

from collections.abc import Collection

from tallystick.guard.commands.protection import Protection
from tallystick.guard.policy.conditions import Facts
from tallystick.guard.policy.policy import Policy
from tallystick.guard.policy.rules import Rule
from tallystick.locales.reasons import Reason, joined

_NAMED = 5


def breaches(policy: Policy, facts: Facts, paths: list[str], approved: Collection[str]) -> Reason | None:
    """`paths` are absolute, with no link on the way. `approved` names the rules for which a person passed the call."""
    found = []
    by_kind: dict[str, list[str]] = {}
    for path, what in Protection(policy.project).among(paths, facts.named["cwd"] or "/"):
        by_kind.setdefault(what, []).append(path)
    for what, protected in by_kind.items():
        found.append(Reason.of("changed_protected", paths=_listed(protected, policy), what=what))
    for rule in policy.rules:
        if rule.selector is None or rule.name in approved or not _restricts_files(rule, facts):
            continue
        if covered := rule.selector.among(paths, policy.project):
            code = "changed_forbidden" if rule.written.then == "deny" else "changed_unasked"
            found.append(Reason.of(code, paths=_listed(covered, policy), rule=rule.name))
    return Reason.plain(joined("statements", found)) if found else None


def _restricts_files(rule: Rule, facts: Facts) -> bool:
    return rule.written.shell is None and rule.written.access != "read" and rule.restricts_paths(facts)


def _listed(paths: list[str], policy: Policy) -> str:
    shown = [path.removeprefix(f"{policy.project.folder}/") for path in paths[:_NAMED]]
    if len(paths) > _NAMED:
        shown.append(f"… (+{len(paths) - _NAMED:,})")
    return ", ".join(shown).encode(errors="backslashreplace").decode()
