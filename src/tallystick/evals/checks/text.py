"""Checks on the text of a reply. None of them assumes spaces between words."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tallystick.evals.cases import Case
from tallystick.evals.checks.kind import Finding, Setting, Test, Unreadable, nothing, quote
from tallystick.evals.checks.patterns import compiled
from tallystick.evals.normalise import has_foldable, normalise
from tallystick.evals.replies import NoScore, Reply
from tallystick.evals.suite import Length

if TYPE_CHECKING:
    from regex import Pattern

REGEX_SECONDS = 2
DEFAULT_SIMILARITY = 0.8
MAX_COMPARED = 300_000
"""Edit distance takes the product of two lengths, which may be at most this number squared."""


def equals(setting: Setting) -> Test[list[str]]:
    any_one, expect_texts = setting.texts(setting.check.equals)

    def expect(case: Case) -> list[str]:
        texts = expect_texts(case)
        if len(texts) > 1 and not any_one:
            raise setting.refuse(case, "a list is expected. Write `equals: {any: …}`, or use the `json` check.")
        return [setting.comparable(text) for text in texts]

    def verify(expected: list[str], text: str, _: Reply) -> Finding:
        if (seen := setting.comparable(text)) in expected:
            return True, f"is {quote(seen)}"
        return False, f"is {quote(seen)}, not {' or '.join(map(quote, expected))}"

    return Test(expect, verify)


def contains(setting: Setting) -> Test[list[str]]:
    any_one, expect = setting.texts(setting.check.contains)

    def verify(needles: list[str], text: str, _: Reply) -> Finding:
        text = setting.comparable(text)
        found = [needle for needle in needles if setting.comparable(needle) in text]
        if found and (any_one or len(found) == len(needles)):
            return True, f"has {', '.join(map(quote, found))}"
        return False, f"lacks {', '.join(quote(needle) for needle in needles if needle not in found)}"

    return Test(expect, verify)


def matches(setting: Setting) -> Test[Pattern[str]]:
    import regex

    source = setting.text(setting.check.regex, regex.escape)

    def expect(case: Case) -> Pattern[str]:
        try:
            return compiled(source(case), bool(setting.check.ignore_case))
        except ValueError as error:
            raise setting.refuse(case, f"the pattern is not valid ({error}). Fix it.") from None

    def verify(pattern: Pattern[str], text: str, _: Reply) -> Finding:
        # A pattern that spells out full-width forms is about width.
        forms = _forms(text, setting)[: 1 if has_foldable(pattern.pattern) else 2]
        try:
            found = any(pattern.search(form, timeout=REGEX_SECONDS) for form in forms)
        except TimeoutError:
            raise _too_slow(pattern) from None
        return found, f"{'matches' if found else 'does not match'} /{pattern.pattern}/"

    return Test(expect, verify)


def extractor(setting: Setting) -> Callable[[str], str]:
    """Takes the last match, since a model states its answer last: the first group that took part, or all of it."""
    if "{{" in (setting.check.extract or ""):
        raise setting.place["extract"].error("this is a pattern, and cannot use a case's columns. Use a `regex` check.")
    try:
        pattern = compiled(setting.check.extract or "", bool(setting.check.ignore_case))
    except ValueError as error:
        raise setting.place["extract"].error(f"the pattern is not valid ({error}). Fix it.") from None

    def extract(text: str) -> str:
        try:
            forms = [
                [each for each in pattern.finditer(form, timeout=REGEX_SECONDS) if each[0]]
                for form in _forms(text, setting)
            ]
        except TimeoutError:
            raise _too_slow(pattern) from None
        # The reply's own characters, unless folding their widths reveals more matches.
        if not (found := max(forms, key=len)):
            raise Unreadable(f"has nothing that matches /{pattern.pattern}/")
        return str(next((group for group in found[-1].groups() if group is not None), found[-1][0]))

    return extract


def _forms(text: str, setting: Setting) -> list[str]:
    """A pattern cannot be normalised without changing its meaning, so it meets the text both ways."""
    if setting.check.exact:
        return [text]
    text = text.strip().replace("\r\n", "\n")
    folded = normalise(text)
    return [text] if folded == text else [text, folded]


def _too_slow(pattern: Pattern[str]) -> NoScore:
    return NoScore("timeout", f"/{pattern.pattern}/ took over {REGEX_SECONDS} s. Simplify its nested repeats.")


def similarity(setting: Setting) -> Test[str]:
    from rapidfuzz.distance import Levenshtein

    threshold = DEFAULT_SIMILARITY if setting.check.threshold is None else setting.check.threshold
    if not 0 <= threshold <= 1:
        raise setting.place["threshold"].error("similarity runs from 0 to 1. Write a threshold such as 0.8.")

    def verify(expected: str, text: str, _: Reply) -> Finding:
        pair = setting.comparable(expected), setting.comparable(text)
        if len(pair[0]) * len(pair[1]) > MAX_COMPARED**2 and pair[0] != pair[1]:
            raise NoScore("harness", "the two texts are too long to compare. Compare a part, with `extract`.")
        score = round(Levenshtein.normalized_similarity(*pair), 9)
        return score >= threshold, f"is {score:.2f} like {quote(expected)}; the threshold is {threshold:g}"

    return Test(setting.text(setting.check.similarity), verify)


def length(setting: Setting) -> Test[None]:
    limits = setting.check.length or Length()
    least, most = limits.min or 0, float("inf") if limits.max is None else limits.max
    if limits == Length() or least > most:
        raise setting.place.error("give a `min`, a `max`, or both with the min no larger than the max.")
    allowed = f"at least {least}" if limits.max is None else f"{least} to {most}"

    def verify(_: None, text: str, __: Reply) -> Finding:
        size = len(setting.comparable(text))
        return least <= size <= most, f"has {size} characters; {allowed} are allowed"

    return Test(nothing, verify)
