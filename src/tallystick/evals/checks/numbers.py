"""Compares numbers by value, as people write them: `1,000`, `$18.00`, `３，９８０円`, `1万2千`, `3/4`, `1.5 million`.

Text that holds two different numbers has no one value, and fails: a reply cannot pass by listing guesses.
"""

from __future__ import annotations

import re
from decimal import Decimal

from tallystick.evals.cases import Case
from tallystick.evals.checks.kind import Finding, Setting, Test, Unreadable, quote
from tallystick.evals.normalise import normalise
from tallystick.evals.replies import Reply

_KANJI_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")
_SMALL_UNITS = {"十": 10, "百": 100, "千": 1000}
_LARGE_UNITS = {"万": 10**4, "億": 10**8, "兆": 10**12}
_WORD_UNITS = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_PLAIN = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
_PIECE = re.compile(rf"{_PLAIN}|[十百千万億兆]")
_NUMBER = re.compile(
    rf"""(?P<root>√)?(?P<minus>(?:(?<![0-9A-Za-z)])[-‐‑–]|[▲△]|マイナス|\b(?:minus|negative)\ )[$¥€£]?)?
    (?P<digits>(?:{_PLAIN})(?:\ ?[十百千万億兆]+(?:\ ?(?:{_PLAIN}))?)*)
    (?: [eE](?P<exponent>[-+]?[0-9]{{1,3}})(?![0-9])
      | \ ?/\ ?(?P<divisor>0*[1-9][0-9]*)(?![0-9]*\.[0-9])
      | \ ?(?P<word>hundred|thousand|million|billion|trillion)\b
      | (?P<mark>[⁰¹²³⁴-⁹¼-¾⅐-⅞π]|(?-i:[kM]|bn)\b|(?:時間|[時分年月日歳])半) )?""",
    re.VERBOSE | re.IGNORECASE,
)
_MARKUP = re.compile(r"\*\*|\\(?=\$)|(?<=[0-9])\{(?=,\})|(?<=\{,)\}")
_MIXED_KANJI = re.compile(
    r"[一二三四五六七八九](?=[十百千万億兆]+[0-9])|(?<=[0-9][万億兆])[一二三四五六七八九](?=[十百千])"
)
# Kanji numerals are also parts of ordinary words (一緒, 万一), so they count only when they are the whole answer.
_KANJI_ANSWER = re.compile(
    r"(?:答えは?|正解は)?[:、 ]*((?:マイナス)?)([〇零一二三四五六七八九十百千][〇一二三四五六七八九十百千万億兆]*)"
    r"(?:時間|[日週年]間|[かヶ]月|ドル|[円個人名日年月時分秒回本枚歳件点台匹冊倍つ])?(?:です)?[。.]?"
)


def values_in(text: str) -> set[Decimal]:
    text = normalise(text).strip()
    if text.isascii() and text.isdigit():  # Most are, and the patterns below take ten times as long.
        return {Decimal(text)}
    text = _MARKUP.sub("", text)
    if kanji := _KANJI_ANSWER.fullmatch(text):
        return {_value(kanji[2].translate(_KANJI_DIGITS)) * (-1 if kanji[1] else 1)}
    values = set()
    for match in _NUMBER.finditer(_MIXED_KANJI.sub(lambda digit: digit[0].translate(_KANJI_DIGITS), text)):
        if match["mark"] or match["root"]:
            return set()  # As in 10², 5k or 3時間半: the digits alone are not the value.
        value = _value(match["digits"])
        if match["exponent"]:
            value = value.scaleb(int(match["exponent"]))
        elif match["divisor"]:
            value /= Decimal(match["divisor"])
        elif match["word"]:
            value *= _WORD_UNITS[match["word"].lower()]
        values.add(value.copy_negate() if match["minus"] else value)
    return values


def _value(digits: str) -> Decimal:
    pieces = _PIECE.findall(digits)
    if len(pieces) == 1 and pieces[0].isascii():
        return Decimal(pieces[0].replace(",", ""))
    total = group = Decimal(0)
    pending: Decimal | None = None
    for piece in pieces:
        if piece in _SMALL_UNITS:
            group, pending = group + (1 if pending is None else pending) * _SMALL_UNITS[piece], None
        elif piece in _LARGE_UNITS:
            total, group, pending = total + (group + (pending or 0)) * _LARGE_UNITS[piece], Decimal(0), None
        else:
            pending = Decimal(piece.replace(",", ""))
    return total + group + (pending or 0)


def number(setting: Setting) -> Test[Decimal]:
    source = setting.text(setting.check.number)
    written = str(setting.check.tolerance or 0).strip()
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})? ?%?", written):
        raise setting.place["tolerance"].error(
            "write a distance such as 0.01, or a share of the expected value such as 1%."
        )
    tolerance = Decimal(written.rstrip("% "))

    def expect(case: Case) -> Decimal:
        text = source(case)
        if len(values := values_in(text)) != 1:
            raise setting.refuse(
                case,
                f"{quote(text)} is not one number. Write decimals with a point, "
                "or pick the number out with a filter such as {{ answer | split('####') | last }}.",
            )
        return values.pop()

    def verify(expected: Decimal, text: str, _: Reply) -> Finding:
        values = values_in(text)
        if not values:
            raise Unreadable(f"has no plain number in {quote(text.strip())}; {expected:f} is expected")
        if len(values) > 1:
            raise Unreadable(f"has several numbers; {expected:f} is expected. `extract:` can pick out the answer")
        value = values.pop()
        allowed = abs(expected) * tolerance / 100 if written.endswith("%") else tolerance
        if abs(value - expected) <= allowed:
            return True, f"is {value:.40g}"
        return False, f"is {value:.40g}, not {expected:f}" + (f" ± {allowed:f}" if allowed else "")

    return Test(expect, verify)
