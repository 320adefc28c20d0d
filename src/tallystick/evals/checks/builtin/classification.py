"""`label`: the reply names the case's class. A class is never hunted for in prose, where it may be denied."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tallystick.evals.candidates.passages import typed_data
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks import classes
from tallystick.evals.checks.kind import CheckContext, Finding, Measurement, Test, Unreadable, quote
from tallystick.evals.checks.reading.statements import READING, without_thinking
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.suite.registration import register_check

LONGEST_CLASS = 200

_DECORATION = " \t\n*`\"'“”「」『』【】.。"
_NAMING = (
    "label|class|classification|category|intent|sentiment|answer|result|prediction|output"
    "|ラベル|クラス|分類|カテゴリー?|種別|意図|インテント|感情|答え?|回答|解答|正解|結果|判定|予測|出力"
)
_QUALIFYING = "the|final|predicted|最終的な|最終|推定|分析"
_LEAD_IN = re.compile(
    rf"#* ?(?:(?:{_QUALIFYING}|{_NAMING})[ _の]?){{0,3}}(?:{_NAMING})名?[* ]*(?:[:】]|は[、:]?|(?<= )is\b:?)",
    re.IGNORECASE,
)
"""Only these words, since any heading at all would let `Not: billing` through."""
_ENDING = re.compile(r"(?:です|である|[にと]なります)\Z")


@register_check("label", builder=True, options=("extract", "exact", "options"))
def label(context: CheckContext) -> Test[str]:
    context.content.append(READING)
    check = context.check
    known = classes.ClassNames("class", ignores_case=not check.exact)
    answers = context.texts(check.label)[1]
    options = None if check.options is None else context.texts(check.options)[1]
    context.declared.class_names = known
    context.declared.facts_without_reply = lambda expected: ((expected, None),)
    context.declared.summarise = lambda facts: _summary(facts, known)

    def add(name: str, case: Case) -> str:
        if len(name) > LONGEST_CLASS:
            raise context.refuse(case, f"a class has over {LONGEST_CLASS} characters. Compare text with `equals`.")
        return known.add(name if check.exact else normalise(name).strip(), case)

    last: tuple[list[str], list[str]] = [], []

    def classes_in(names: list[str], case: Case) -> list[str]:
        """Cases mostly have the options of the one before, and there may be hundreds."""
        nonlocal last
        written, spellings = last
        if names != written or known.learns_from(spellings, case):
            spellings = [add(name, case) for name in names]
            last = names, spellings
        return spellings

    def expect(case: Case) -> str:
        answer, *more = answers(case)
        if more:
            raise context.refuse(case, "a case has one class. For several, use `fields`, with a field for each class.")
        allowed = classes_in(options(case), case) if options else None
        wanted = add(answer, case)
        if allowed is not None and wanted not in allowed:
            raise context.refuse(case, f"{quote(answer)} is not among the options {', '.join(allowed)}. Correct it.")
        return wanted

    def verify(expected: str, text: str, _: Reply) -> Finding:
        given = known.find(text) if check.exact else _named(without_thinking(text), known)
        if given is None:
            raise Unreadable(f"is {quote(text.strip())}, which is not one of the classes; {expected} is expected")
        seen = f"is {given}" if given == expected else f"is {given}, not {expected}"
        return Measurement(given == expected, seen, facts=((expected, given),))

    return Test(expect, verify)


def _named(text: str, known: classes.ClassNames) -> str | None:
    """The class in `billing`, `**Billing.**`, `Category: billing`, `分類結果は「請求」です` or `["billing"]`."""
    if (found := known.find(text)) is not None:
        return found
    match typed_data(text):
        case [str(only)]:
            return known.find(only)
    bare = normalise(text).strip(_DECORATION)
    if lead_in := _LEAD_IN.match(bare):
        bare = bare[lead_in.end() :].strip(_DECORATION)
    # ".5" is not the class 5, so a point is dropped only at the end.
    if f".{bare}" in text:
        return known.find(f".{bare}")
    return known.find(bare) or known.find(_ENDING.sub("", bare).strip(_DECORATION))


def _summary(facts: Mapping[classes.Fact, float], known: classes.ClassNames) -> dict[str, Any]:
    return {"confusion": classes.confusion(facts, known), "classes": classes.by_class(facts, known)}
