"""Compares the number that a reply gives as its answer with the expected one, by value.

The answer is what the reply states ("the answer is", a box), opens with, or concludes with; or else its only number.
Where these differ, the reply has no one value, and fails: it cannot pass by listing guesses.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks import lists
from tallystick.evals.checks.kind import TEXT_OPTIONS, CheckContext, Finding, Test, Unreadable, quote
from tallystick.evals.checks.reading.markup import plain
from tallystick.evals.checks.reading.numerals import SIGN_WORD, values_in, with_its_words
from tallystick.evals.checks.reading.statements import (
    READING,
    REASON,
    Statement,
    require_kept,
    statements,
    without_thinking,
)
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.suite.registration import register_check

_SIMPLE = re.compile(r"\s*(?:The answer is |Answer: |答えは)?\$?(-?[0-9]+(?:\.[0-9]+)?)(?:\.|です。)?\s*")
_NUMERAL = re.compile(r"[0-9½⅓⅔¼¾π]|^[\s「*]*[〇零一二三四五六七八九十百千]")
_THIN_SPACE = re.compile(r"(?<=[0-9])[\u2009\u202f](?=[0-9]{3}(?![0-9]))")
_LABELLED_LAST_LINE = re.compile(r"(?<=\n)A:(?=.*\Z)")
_OPERAND = r"\({0,5}-?[0-9][0-9,.]{0,30}%?\){0,5}"
_WORKING = re.compile(rf"(?<![\w.,^/)])(?:{_OPERAND} ?[-+*/x×÷] ?){{1,20}}{_OPERAND} ?=")
_ROUNDING = re.compile(r"(?<=[0-9])(/[0-9]+) ?≈ ?-?[0-9]*\.[0-9]+")
_SENTENCE_END = re.compile(r"\.(?=\s)|[。\n]")
_ASIDE = re.compile(r"(?: |(?<=です))\((?=[^()]*[0-9] ?[-+*/x×÷] ?[0-9])| [—–] (?=[A-Za-z]{2})")
_FIGURE = r"[-¥€£▲]{0,2}[0-9〇一二三四五六七八九十百千][0-9,./ %°〇一二三四五六七八九十百千万億兆]{0,40}"
_BARE = re.compile(_FIGURE)
_SHORT_ANSWER = re.compile(
    rf"(?:about |approximately |約|[a-z] ?= ?|「)?(?:(?:{SIGN_WORD}) ?)?{_FIGURE}(?:分の[0-9]+)?"
    r"(?:[a-z/]+(?: [a-z]+){0,2}|[^\x00-\x7fのをがは]{1,5})?」?(?:です|である|になります|となります)?",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(
    r"(?:therefore|thus|hence|so|in total)\b|したがって|従って|よって|つまり|ゆえに|結論として|以上より", re.IGNORECASE
)
_TOPIC = re.compile(r"([^は]*[一-鿿ァ-ーり]) ?は(?!ず|じ)、?([^は]*)。")
"""A Japanese sentence with one topic, and what it says of it."""
_CLAUSE_WITH_NUMBER = re.compile(r"[0-9].*、")
_LAST_SENTENCE = re.compile(r"(?:\.\s|[。\n])(?=.)")
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_ALTERNATIVES = re.compile(r"\b(?:or|and|between|to [$*]*[0-9])|または|から|か[ *]*[0-9]|~", re.IGNORECASE)


def number_in(text: str) -> Decimal:
    """The number that the text gives as its answer. Raises `Unreadable` if it gives none, or several."""
    if simple := _SIMPLE.fullmatch(text):  # Most are, and the patterns below take ten times as long.
        return Decimal(simple[1])
    text = normalise(_THIN_SPACE.sub(",", without_thinking(text))).strip()
    found = statements(_LABELLED_LAST_LINE.sub("Answer:", text))
    readings = [_stated(each) for each in found if _NUMERAL.search(each.text)]
    if not readings:
        readings = [_answers(text, is_stated=False)]
    if not all(readings):
        raise Unreadable(f"has no plain number in {quote(text)}")
    values = set().union(*readings)
    if len(values) > 1:
        raise Unreadable("has several numbers, and marks no one of them as its answer (`extract:` can pick it out)")
    return values.pop()


def _stated(statement: Statement) -> set[Decimal]:
    if statement.is_boxed:
        return _values(with_its_words(plain(statement.before), plain(statement.text), plain(statement.after)))
    return _answers(statement.text, is_stated=True)


def _answers(text: str, *, is_stated: bool) -> set[Decimal]:
    """What the text opens and concludes with, or failing both, every number in it."""
    return _opening(text, is_stated=is_stated) | _conclusion(text) or _values(text)


def _opening(text: str, *, is_stated: bool) -> set[Decimal]:
    """A short answer that comes first, when it is clear that what follows is only its reason."""
    text = plain(text).lstrip(" \n:")
    ends = [found for each in (REASON, _ASIDE, _SENTENCE_END) if (found := each.search(text))]
    if not ends:
        return set()
    end = min(ends, key=re.Match.start)
    head = text[: end.start()].strip()
    rest = text[end.end() :].strip()
    if not _SHORT_ANSWER.fullmatch(head) or any(_BARE.fullmatch(line.strip("-* ")) for line in rest.split("\n")):
        return set()
    if end.re is _SENTENCE_END and not REASON.match(rest):
        is_list_item = end[0] == "." and head == "1" and re.search(r"^2\. ", rest, re.MULTILINE)
        is_own_line = _BARE.fullmatch(text.partition("\n")[0])
        if is_list_item or not (is_stated or is_own_line):
            return set()
    require_kept(text)
    return _values(head)


def _conclusion(text: str) -> set[Decimal]:
    """The last sentence's number, if that sentence begins with "therefore" or the like, or has it in bold."""
    sentence = _LAST_SENTENCE.split(text.strip())[-1].strip()
    bold = [each for each in _BOLD.findall(sentence) if _NUMERAL.search(each)]
    # A sentence with no full stop may have been cut off before its answer.
    if not (bold or (_CONCLUDES.match(sentence) and sentence.endswith((".", "。")))):
        return set()
    values = _values(sentence)
    if not bold and (parts := _TOPIC.fullmatch(plain(sentence))):
        values = _said_of_topic(parts[1], parts[2].strip(), values)
    if bold and not _CONCLUDES.match(sentence) and _marks_several(text):
        return set()
    if len(bold) == 1 and len(values) > 1 and not _ALTERNATIVES.search(sentence):
        values &= _values(bold[0])
    return values if len(values) == 1 else set()


def _said_of_topic(topic: str, said: str, values: set[Decimal]) -> set[Decimal]:
    """In `3年目の額は20万円です`, the 3 only says which amount is meant, and is never the answer."""
    if not _values(said):
        return set()
    if _SHORT_ANSWER.fullmatch(said.replace(" ", "")) and not (
        _CLAUSE_WITH_NUMBER.search(topic) or _ALTERNATIVES.search(topic)
    ):
        return _values(said)
    return values


def _marks_several(text: str) -> bool:
    return len(set().union(*map(_values, _BOLD.findall(text)))) > 1


def _values(text: str) -> set[Decimal]:
    text = plain(text)
    if "=" in text:
        text = _WORKING.sub("", text)
    return values_in(_ROUNDING.sub(r"\1", text))


@register_check("number", builder=True, options=(*TEXT_OPTIONS, "tolerance"))
def number(context: CheckContext) -> Test[Any]:
    return lists.item_by_item(context, "number", _one_number, None)


def _one_number(context: CheckContext) -> Test[Decimal]:
    context.content.append(READING)
    source = context.text(context.check.number)
    written = str(context.check.tolerance or 0).strip()
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})? ?%?", written):
        raise context.place["tolerance"].error(
            "write a distance such as 0.01, or a share of the expected value such as 1%."
        )
    tolerance = Decimal(written.rstrip("% "))

    def expect(case: Case) -> Decimal:
        text = source(case)
        try:
            return number_in(text)
        except Unreadable:
            raise context.refuse(
                case,
                f"{quote(text)} is not one number. Write decimals with a point, "
                "or pick the number out with a filter such as {{ answer | split('####') | last }}.",
            ) from None

    def verify(expected: Decimal, text: str, _: Reply) -> Finding:
        try:
            value = number_in(text)
        except Unreadable as problem:
            raise Unreadable(f"{problem}; {expected:f} is expected") from None
        allowed = abs(expected) * tolerance / 100 if written.endswith("%") else tolerance
        if abs(value - expected) <= allowed:
            return True, f"is {value:.40g}"
        return False, f"is {value:.40g}, not {expected:f}" + (f" ± {allowed:f}" if allowed else "")

    return Test(expect, verify)
