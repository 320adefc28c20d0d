"""Turns one written check into a `Test`: finds its kind, and adds what all kinds share, such as `extract`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tallystick.documents.settings import Place
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.checks import custom, lists
from tallystick.evals.checks.builtin import text
from tallystick.evals.checks.kind import CheckContext, Declaration, Finding, Measurement, Test, require_unhidden
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.plugins import Plugins, built_in
from tallystick.evals.suite.registration import Registration
from tallystick.evals.suite.values import given

_MEANING = "every turn, and each item of a list"
"""Part of the checks' digest, so that results by an earlier meaning are not taken for these."""
_WITH_MEANING = ("not", "json", "called", "final_state")
_OF_WORDS = ("equals", "contains", "regex", "similarity")
"""Under `not`, these say what must not be said."""
_MISLED_BY_MASKS = ("equals", "contains", "regex")
_FORBID_WITHOUT_NOT = ("called", "files")
_FIELDS = [key for key in Check.__struct_encode_fields__ if key != Check.open_field]


def kind_of(check: Check, place: Place, plugins: Plugins) -> Registration:
    """Raises `InputError` unless the check has exactly one kind, and only that kind's options."""
    keys = _keys(check)
    kinds = [built_in("check")[key] for key in keys if key in _FIELDS and key in built_in("check")]
    for name in check.plugin or ():
        kind = None if name in _FIELDS else plugins.find("check", name)
        if kind is None:
            known = dict.fromkeys([*_FIELDS, *plugins.available("check")])
            raise InputError(f"unknown key {name!r}. {suggest(name, known)}", str(place[name]))
        kinds.append(kind)
    if not kinds:
        names = ", ".join(key for key in _FIELDS if key in built_in("check"))
        raise place.error(f"the check has no kind. Add one of: {names}.")
    if len(kinds) > 1:
        names = " and ".join(each.name for each in kinds)
        raise place.error(f"{names} are in one check. Start each with its own `-`.")
    [kind] = kinds
    options = kind.options if kind.is_builder else custom.OPTIONS
    for key in keys:
        if key not in (kind.name, "name", "slice", *options):
            raise place[key].error(f"a {kind.name} check has no such option. Remove it.")
    return kind


def kinds_within(check: Check) -> frozenset[str]:
    """Its own keys, and those of the checks inside it. A plugin's check counts as `python`, since it sees as much."""
    found = set(_keys(check))
    if check.plugin:
        found.add("python")
    inner = [check.not_] if check.not_ else check.any_of or []
    return frozenset(found).union(*map(kinds_within, inner))


def build(context: CheckContext) -> Test[Any]:
    kind = kind_of(context.check, context.place, context.templates.plugins)
    if kind.name in _WITH_MEANING:
        context.content.append(_MEANING)
    if context.check.extract is not None:
        test = _with_extract(kind, context)
    else:
        test = _of_kind(kind, context)
        sees_whole_reply = not (context.extractors or context.is_of_a_file)
        if context.is_negated and kind.name in _OF_WORDS and sees_whole_reply:
            test = _in_any_turn(test)
    if context.is_negated or kind.name in _FORBID_WITHOUT_NOT:
        return lists.unless_empty(test, holds=not context.is_negated)
    return test


def build_inner(outer: CheckContext, check: Check, place: Place) -> Test[Any]:
    if check.slice is not None:
        raise place["slice"].error("only an outermost check can be limited to a slice. Move the key there.")
    is_negated = outer.is_negated != (outer.check.not_ is not None)
    declared = Declaration(judges=outer.declared.judges)
    test = build(replace(outer, check=check, place=place, is_inner=True, is_negated=is_negated, declared=declared))
    problem = "a check that only gives scores cannot stand inside another. Give it a `threshold`."
    if declared.decides is False:
        raise place.error(problem)
    if declared.decides:
        return test

    def verify(expected: Any, output: str, reply: Reply) -> Finding:
        found = test.verify(expected, output, reply)
        if isinstance(found, Measurement) and found.holds is None:
            raise NoScore("harness", problem)  # Or `not` would make a pass of it.
        return found

    return Test(test.expect, verify)


def _keys(check: Check) -> list[str]:
    return [*(key for key in given(check) if key != Check.open_field), *(check.plugin or ())]


def _of_kind(kind: Registration, context: CheckContext) -> Test[Any]:
    if not kind.is_builder:
        return custom.registered(kind, context)
    test: Test[Any] = kind.function(context)
    if kind.name in _MISLED_BY_MASKS:
        return _minding_masks(test)
    return test


def _with_extract(kind: Registration, context: CheckContext) -> Test[Any]:
    extract = text.extractor(context)
    extractors = (*context.extractors, (context.check.extract, extract))
    test = _of_kind(kind, replace(context, extractors=extractors))
    return Test(test.expect, lambda expected, output, reply: test.verify(expected, extract(output), reply))


def _in_any_turn(test: Test[Any]) -> Test[Any]:
    """What must not be said is looked for in each turn, and in all of them together."""

    def verify(expected: Any, output: str, reply: Reply) -> Finding:
        if reply.trace is None or len(said := reply.said) == 1:
            return test.verify(expected, output, reply)
        places = [(output, "")]
        places += [(turn, f" in turn {number}") for number, turn in enumerate(said[:-1], 1)]
        places.append(("\n".join(said), " over its turns"))
        unscored = None
        for turn, where in places:
            try:
                holds, seen = test.verify(expected, turn, reply)
            except NoScore as stop:
                unscored = stop  # A turn that is found to hold it settles the matter all the same.
                continue
            if holds:
                return True, seen + where
        if unscored:
            raise unscored
        return test.verify(expected, output, reply)

    return Test(test.expect, verify)


def _minding_masks(test: Test[Any]) -> Test[Any]:
    def verify(expected: Any, output: str, reply: Reply) -> Finding:
        holds, seen = test.verify(expected, output, reply)
        if not holds:
            require_unhidden(reply, output)
        return holds, seen

    return Test(test.expect, verify)
