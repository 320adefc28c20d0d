"""Compares the set of options that a reply chose with the expected set. It reads an answer and never hunts in prose."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from tallystick.evals.cases import Case
from tallystick.evals.checks.kind import Finding, Setting, Test, Unreadable, quote
from tallystick.evals.replies import Reply

DEFAULT_OPTIONS = tuple("abcdefghij123456789アイウエオカキクケコ")

_LEAD_IN = re.compile(
    r"[\s*#]*(?:(?:the )?(?:correct |final )?answers?(?: is| are)?|(?:答え|回答|解答|正解)は?)[\s*]*:?"
)
_BETWEEN = r"""[\s,、・/&+;:.。()\[\]「」『』【】"'`*]|および|です|と"""

Options = tuple[str, ...]
Expected = tuple[Options, list[frozenset[str]]]


def _folded(text: str) -> str:
    # Full NFKC is right for labels: ① is option 1. The space keeps ①② from becoming 12.
    return unicodedata.normalize("NFKC", re.sub("(?<=[①-⑳])(?=[①-⑳])", " ", text)).casefold().strip()


@lru_cache(maxsize=256)
def _patterns(options: Options) -> tuple[re.Pattern[str], re.Pattern[str]]:
    # Single letters may be run together, as in "ac". Digits and words may not: 12 is not 1 and 2.
    spelled = "|".join(
        re.escape(option) + ("" if len(option) == 1 and not option.isdigit() else r"(?![0-9a-z])")
        for option in sorted(options, key=len, reverse=True)
    )
    return (
        re.compile(rf"\band\b|(?P<option>{spelled})|{_BETWEEN}|(?P<other>.)"),
        re.compile(rf"(?:^|(?<=[\s,、(*]))({spelled})(?:\)|[.:](?![0-9]))"),
    )


def chosen(text: str, options: Options) -> frozenset[str]:
    """The options in an answer such as `b`, `(A) and (C)` or `答えはアとウです`; none for any other text."""
    text = _folded(text)
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :].strip()
    token, labelled = _patterns(options)
    found = []
    for match in token.finditer(text):
        if match["other"]:
            # An option may be followed by its wording, as in "b. Tokyo". Every label in such a reply counts.
            labels = list(labelled.finditer(text))
            starts_with_label = labels and not text[: labels[0].start()].strip("(* ")
            return frozenset(label[1] for label in labels) if starts_with_label else frozenset()
        if match["option"]:
            found.append(match["option"])
    return frozenset(found)


def choice(setting: Setting) -> Test[Expected]:
    any_one, answers = setting.texts(setting.check.choice)
    listed = None if setting.check.options is None else setting.texts(setting.check.options)[1]

    def expect(case: Case) -> Expected:
        options = tuple(map(_folded, listed(case))) if listed else DEFAULT_OPTIONS
        sets = []
        for answer in answers(case):
            sets.append(chosen(answer, options))
            if not sets[-1]:
                raise setting.refuse(
                    case, f"{quote(answer)} is not among the options {', '.join(options)}. List yours under `options:`."
                )
        return options, sets if any_one else [frozenset().union(*sets)]

    def verify(expected: Expected, text: str, _: Reply) -> Finding:
        options, accepted = expected
        wanted = " or ".join(map(_shown, accepted))
        if not (picked := chosen(text, options)):
            raise Unreadable(f"is {quote(text.strip())}, which is not a choice of options; {wanted} is expected")
        return (True, f"is {_shown(picked)}") if picked in accepted else (False, f"is {_shown(picked)}, not {wanted}")

    return Test(expect, verify)


def _shown(options: frozenset[str]) -> str:
    return "+".join(sorted(options))
