"""Checks on the text of a reply. None of them assumes spaces between words."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tallystick.evals.candidates.replies import NoScore, Reply
from tallystick.evals.checks import lists
from tallystick.evals.checks.kind import (
    TEXT_OPTIONS,
    CheckContext,
    Finding,
    Measurement,
    Test,
    Unreadable,
    nothing,
    quote,
)
from tallystick.evals.checks.patterns import compiled
from tallystick.evals.checks.reading.statements import READING, without_thinking
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import has_foldable, normalise
from tallystick.evals.suite.check import Length
from tallystick.evals.suite.registration import register_check

if TYPE_CHECKING:
    from regex import Pattern

REGEX_SECONDS = 2
DEFAULT_SIMILARITY = 0.8
MAX_COMPARED = 300_000
"""Edit distance takes the product of two lengths, which may be at most this number squared."""

_FIGURE = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_DIGITS_BEFORE = re.compile(r"(?<=[0-9])|(?<=[0-9]\.)|(?<=[0-9],)(?=[0-9]{3}(?![0-9]))")
_DIGITS_AFTER = re.compile(r"[0-9]|\.0*[1-9]|,[0-9]{3}(?![0-9])")
_ASSERTION = re.compile(r"[$^]|\(\?|\\[AZzbBGmM]")
_NAMES_THINKING = re.compile(r"(?:think|thinking|reasoning|thought|scratchpad)\)?>")


def _reader(context: CheckContext, *, searches: bool = False) -> Callable[[str, Reply], str]:
    """Gives the part of a reply that a check reads. Raises `Unreadable`.

    A thinking block is no part of the answer, so what is required cannot be found there. Whoever sees the reply sees
    the block too, so a search for what is forbidden does look there.
    """
    context.content.append(READING)
    is_whole = context.check.exact or (searches and context.is_negated) or _is_about_thinking(context)

    def read(text: str, reply: Reply) -> str:
        if context.is_negated:
            _require_words(reply)
        return text if is_whole else without_thinking(text)

    return read


def _whole(text: str, _: Reply) -> str:
    return text


def _is_about_thinking(context: CheckContext) -> bool:
    return _NAMES_THINKING.search(repr(context.check)) is not None


def _require_words(reply: Reply) -> None:
    """An empty reply avoids whatever is forbidden. It is let by only if it acted, or was stopped."""
    if reply.text.strip() or reply.has_acted:
        return
    if reply.stop_reason in (None, "end_turn", "stop_sequence"):
        raise Unreadable("is empty")


@register_check("equals", builder=True, options=TEXT_OPTIONS)
def equals(context: CheckContext) -> Test[list[str]]:
    any_one, expect_texts = context.texts(context.check.equals)
    # Neither a thinking block nor silence can make a reply equal to what is required, so that reads all of it.
    read = _reader(context) if context.is_negated else _whole

    def expect(case: Case) -> list[str]:
        texts = expect_texts(case)
        if len(texts) > 1 and not any_one:
            raise context.refuse(case, "a list is expected. Write `equals: {any: …}`, or use the `json` check.")
        return [context.comparable(text) for text in texts]

    def verify(expected: list[str], text: str, reply: Reply) -> Finding:
        if (seen := context.comparable(read(text, reply))) in expected:
            return True, f"is {quote(seen)}"
        return False, f"is {quote(seen)}, not {' or '.join(map(quote, expected))}"

    return Test(expect, verify)


@register_check("contains", builder=True, options=TEXT_OPTIONS)
def contains(context: CheckContext) -> Test[list[str]]:
    any_one, expect = context.texts(context.check.contains)
    read = _reader(context, searches=True)
    # What is forbidden is found inside other words too: either way, the doubt goes against the reply.
    holds = str.__contains__ if context.is_negated or context.check.exact else _holds_whole

    def verify(needles: list[str], text: str, reply: Reply) -> Finding:
        text = context.comparable(read(text, reply))
        found = [needle for needle in needles if holds(text, context.comparable(needle))]
        if found and (any_one or len(found) == len(needles)):
            return True, f"has {', '.join(map(quote, found))}"
        return False, f"lacks {', '.join(quote(needle) for needle in needles if needle not in found)}"

    return Test(expect, verify)


def _holds_whole(text: str, needle: str) -> bool:
    """18 is not in 180, nor "valid" in "invalid". A word may go on, so that "refund" is in "refunded"."""
    start = text.find(needle)
    while start >= 0:
        inside_number = (needle[0].isdigit() and _DIGITS_BEFORE.match(text, start)) or (
            needle[-1].isdigit() and _DIGITS_AFTER.match(text, start + len(needle))
        )
        joint = text[start - 1] + needle[0] if start else ""
        inside_word = joint.isascii() and joint.isalpha() and needle[0].islower()
        if not (inside_number or inside_word):
            return True
        start = text.find(needle, start + 1)
    return False


@register_check("regex", builder=True, options=TEXT_OPTIONS)
def regex(context: CheckContext) -> Test[Any]:
    return lists.item_by_item(context, "regex", _one_pattern, all)


def _one_pattern(context: CheckContext) -> Test[Pattern[str]]:
    import regex

    source = context.text(context.check.regex, regex.escape)
    read = _reader(context, searches=True)

    def expect(case: Case) -> Pattern[str]:
        try:
            pattern = compiled(source(case), bool(context.check.ignore_case))
        except ValueError as error:
            raise context.refuse(case, f"the pattern is not valid ({error}). Fix it.") from None
        if pattern.match("") and not _ASSERTION.search(pattern.pattern):
            problem = f"/{pattern.pattern}/ matches every reply, even an empty one. Use + for *, or drop a stray |."
            raise context.refuse(case, problem)
        return pattern

    def verify(pattern: Pattern[str], text: str, reply: Reply) -> Finding:
        # A pattern that spells out full-width forms is about width.
        forms = _forms(read(text, reply), context)[: 1 if has_foldable(pattern.pattern) else 2]
        try:
            found = any(pattern.search(form, timeout=REGEX_SECONDS) for form in forms)
        except TimeoutError:
            raise _too_slow(pattern) from None
        return found, f"{'matches' if found else 'does not match'} /{pattern.pattern}/"

    return Test(expect, verify)


def extractor(context: CheckContext) -> Callable[[str], str]:
    """Takes the last match, since a model states its answer last: the first group that took part, or all of it."""
    if "{{" in (context.check.extract or ""):
        raise context.place["extract"].error("this is a pattern, and cannot use a case's columns. Use a `regex` check.")
    try:
        pattern = compiled(context.check.extract or "", bool(context.check.ignore_case))
    except ValueError as error:
        raise context.place["extract"].error(f"the pattern is not valid ({error}). Fix it.") from None

    context.content.append(READING)
    is_whole = context.check.exact or _is_about_thinking(context)

    def extract(text: str) -> str:
        if not is_whole:
            text = without_thinking(text)
        try:
            forms = [
                [each for each in pattern.finditer(form, timeout=REGEX_SECONDS) if each[0]]
                for form in _forms(text, context)
            ]
        except TimeoutError:
            raise _too_slow(pattern) from None
        # The reply's own characters, unless folding their widths reveals more matches.
        if not (found := max(forms, key=len)):
            raise Unreadable(f"has nothing that matches /{pattern.pattern}/")
        part = str(next((group for group in found[-1].groups() if group is not None), found[-1][0]))
        if not part.strip():
            raise Unreadable(f"is blank where it matches /{pattern.pattern}/")
        return part

    return extract


def _forms(text: str, context: CheckContext) -> list[str]:
    """A pattern cannot be normalised without changing its meaning, so it meets the text both ways."""
    if context.check.exact:
        return [text]
    text = text.strip().replace("\r\n", "\n")
    folded = normalise(text)
    return [text] if folded == text else [text, folded]


def _too_slow(pattern: Pattern[str]) -> NoScore:
    return NoScore("timeout", f"/{pattern.pattern}/ took over {REGEX_SECONDS} s. Simplify its nested repeats.")


@register_check("similarity", builder=True, options=(*TEXT_OPTIONS, "threshold"))
def similarity(context: CheckContext) -> Test[Any]:
    return lists.item_by_item(context, "similarity", _one_similarity, any)


def _one_similarity(context: CheckContext) -> Test[str]:
    from rapidfuzz.distance import Levenshtein

    threshold = DEFAULT_SIMILARITY if context.check.threshold is None else context.check.threshold
    if not 0 <= threshold <= 1:
        raise context.place["threshold"].error("similarity runs from 0 to 1. Write a threshold such as 0.8.")
    read = _reader(context)
    context.declared.ranges[""] = (0.0, 1.0)

    def verify(expected: str, text: str, reply: Reply) -> Finding:
        pair = context.comparable(expected), context.comparable(read(text, reply))
        if len(pair[0]) * len(pair[1]) > MAX_COMPARED**2 and pair[0] != pair[1]:
            raise NoScore("harness", "the two texts are too long to compare. Compare a part, with `extract`.")
        score = round(Levenshtein.normalized_similarity(*pair), 9)
        if score >= threshold and context.check.threshold is None and not context.is_negated and _figures_differ(*pair):
            return Measurement(False, f"is {score:.2f} like {quote(expected)}, but with other figures", score=score)
        seen = f"is {score:.2f} like {quote(expected)}; the threshold is {threshold:g}"
        return Measurement(score >= threshold, seen, score=score)

    return Test(context.text(context.check.similarity), verify)


def _figures_differ(expected: str, text: str) -> bool:
    """One character turns "within 30 days" into "within 90 days", which edit distance hardly notices."""
    wanted, seen = (set(_FIGURE.findall(each.replace(",", ""))) for each in (expected, text))
    return bool(wanted - seen and seen - wanted)


@register_check("length", builder=True, options=TEXT_OPTIONS)
def length(context: CheckContext) -> Test[None]:
    limits = context.check.length or Length()
    least = limits.min or 0
    most = float("inf") if limits.max is None else limits.max
    if limits == Length() or least > most:
        raise context.place.error("give a `min`, a `max`, or both with the min no larger than the max.")
    allowed = f"at least {least}" if limits.max is None else f"{least} to {most}"
    read = _reader(context)

    def verify(_: None, text: str, reply: Reply) -> Finding:
        if limits.min is None and limits.max:
            _require_words(reply)
        size = len(context.comparable(read(text, reply)))
        return least <= size <= most, f"has {size} characters; {allowed} are allowed"

    return Test(nothing, verify)
