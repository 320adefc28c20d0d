"""Reads the numbers in plain text: `1,000`, `3,980円`, `1万2千`, `3/4`, `1 1/4`, `3分の1`, `1.5 million`.

A part of an expression is not its value, and a bound or a denial is no value at all. So each number is read with what
stands on either side of it, and text with `4π`, `2x`, `over 4` or `not 4` in it gives no values. A sign or a
magnitude in words, as in `氷点下5度` and `5 million`, is part of the value.
"""

from __future__ import annotations

import re
from decimal import Decimal

MAX_NUMBERS = 1000
"""Text with more is no answer, and is not read to its end."""

_KANJI_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")
_SMALL_UNITS = {"十": 10, "百": 100, "千": 1000}
_LARGE_UNITS = {"万": 10**4, "億": 10**8, "兆": 10**12}
_WORD_UNITS = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_PLAIN = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
_PIECE = re.compile(rf"{_PLAIN}|[十百千万億兆]")
SIGN_WORD = r"(?:マイナスの?|氷点下|零下|(?<![一-鿿])負の)(?:約|およそ)?|\b(?:minus|negative)\ (?:about\ )?"
# Japanese is often typed with the mark of a long vowel for a minus.
_SIGN = rf"(?:(?<![0-9A-Za-z)])[-‐‑–﹣]|(?<![0-9ァ-ー])ー|[▲△]|{SIGN_WORD})"
_DEGREES = r"\ ?(?:°\ ?[CF]?|[℃℉]|degrees?(?:\ [A-Za-z]+)??)?"
_BELOW_ZERO = re.compile(rf"{_DEGREES}\ below\ zero\b")
_NUMBER = re.compile(
    rf"""(?P<minus>{_SIGN}[¥€£]?)?
    (?:(?P<whole>[0-9]+)(?:\ |\ and\ |と)(?=[0-9]+/[0-9]))?
    (?P<digits>(?:{_PLAIN})(?:\ ?[十百千万億兆]+(?:\ ?(?:{_PLAIN}))?)*)
    (?: (?:e|\ ?[×x*]\ ?10\^\{{?)(?P<exponent>[-+]?[0-9]{{1,3}})(?![0-9])\}}?
      | \ ?/\ ?(?P<divisor>{_PLAIN})
      | \ ?(?P<word>hundred|thousand|million|billion|trillion)\b )?""",
    re.VERBOSE | re.IGNORECASE,
)
_VULGAR = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4"}
_VULGAR_FRACTION = re.compile("[½⅓⅔¼¾]")
_BEFORE_VULGAR = re.compile("(?<=[0-9])(?=[½⅓⅔¼¾])")
_SPACE_BESIDE_JAPANESE = re.compile("(?<=[0-9]) (?=[ぁ-ー一-鿿])|(?<=[ぁ-ー一-鿿▲△]) (?=[0-9])")
"""Models often set digits off with spaces, as in `マイナス 5` and `4 以上`. The words still belong to the number."""
_SPACES = re.compile(" {2,}")
"""As are left where markup has been removed. They part a number from its words no more than one space does."""
_KANJI = "[〇零一二三四五六七八九十百千][〇一二三四五六七八九十百千万億兆]{0,40}"
_JAPANESE_FRACTION = re.compile(
    rf"(?<![0-9.,〇一二三四五六七八九十百千万])([0-9]{{1,9}}|{_KANJI})分の([0-9]{{1,9}}|{_KANJI})"
)
_MIXED_KANJI = re.compile(
    r"[一二三四五六七八九](?=[十百千万億兆]+[0-9])|(?<=[0-9][万億兆])[一二三四五六七八九](?=[十百千])"
)
# Kanji numerals are also parts of ordinary words (一緒, 万一), so they count only when they are the whole answer.
_KANJI_ANSWER = re.compile(
    rf"(?:答えは?|正解は)?[:、 「]*((?:{SIGN_WORD})?)({_KANJI})"
    r"(?:時間|[日週年]間|[かヶ]月|ドル|[円個人名日年月時分秒回本枚歳件点台匹冊倍度つ])?」?(?:です|である|になります)?[。.]?"
)
_SQUARE_UNIT = re.compile(r"(?<=[ 0-9])([ckm]?m|ft|in|yd|mi|units?|m/s)(?:\^\{?[23]\}?(?![0-9])|[²³])")
_UNIT = (
    r"(?:[kcmnµμ]?m|[kmµμ]?g|[mdc]?[lL]|[mn]?s|h|hrs?|mins?|secs?|mph|km/?h|kph|ft|in|yd|mi|lbs?|oz|cc|[ap]m|[AP]M"
    r"|[kMGT]i?[Bb]|KB|[kMG]?(?:Hz|Wh?|Pa|J|V)|[NACF]|k?cal|m?mol|mEq|mmHg|px|pt|st|nd|rd|th|USD|JPY|EUR|yen"
    r"|(?:hour|minute|second|day|week|month|year|dollar|cent|mile|meter)s?)(?![A-Za-z])"
)
_MATHEMATICS = re.compile(r"\\[A-Za-z]|[√∛∜π∞±∓≠≤≥≦≧⁰¹²³⁴-⁹⅐-⅞]")
_NAME_BEFORE = re.compile(r"[A-Za-z](?<!USD)(?<!JPY)(?<!EUR)(?<!Rs)")
_NUMBERED = re.compile(r"\b(?:step|question|problem) [0-9]+(?=[:.]\s)", re.IGNORECASE)
_PAIR = re.compile(r"[(\[]-?[0-9]{1,3},[0-9]{3}[)\]]")
"""(3,500) may be a point, or an accountant's negative."""
_BOUND_BEFORE = r"""(?: \b(?:than|at\ (?:the\ )?(?:very\ )?(?:least|most)|up\ to|over|under|above|below|beyond|within
      |almost|nearly|exceed(?:s|ed|ing)?|(?:in\ excess|upwards?|short)\ of|(?:max|min)(?:imum(?:\ of)?|\.)?)
      (?:\ (?:about|around|roughly))?
    | (?:最[大小高低多少長短](?:限|でも?)?|(?:多|少な|長|短|高|低)く[とて]も|高々|たかだか|せいぜい|[上下]限)
      (?:約|およそ)? )"""
# Where more follows, as in `18個余ります` and `18個まで買えます`, the same words make no bound.
_SENTENCE_ENDS = r"(?=です|でし|だ|であ|[にと]な[りる]|[。、)」]|\ *(?:\n|\Z))"
_BOUND_AFTER = rf"""(?: [^\s0-9。、]{{0,4}}?\ ?
        (?: 以[上下] | 未満 | よりも?(?:[大小多少高低長短]|[上下]) | を(?:[超越こ][えすし]|[上下]回|切[るりっ])
          | に(?:満た|届か) | 足らず | 超(?![一-鿿]) | 超過 )
    | [^\s0-9。、のがはを]{{0,4}}?
        (?: (?<!勉)[強弱](?![いくさしめ一-鿿]) | 近[くい] | (?:余り?|あまり)の
          | (?:余り?|あまり|以内|以[降前]|まで){_SENTENCE_ENDS} )
    | (?:円|ドル|点|%)台 | 歳[代台] | -(?:plus|odd)\b | {_DEGREES}\ below\ freezing
    | (?:\ [a-z]+)?(?:,?\ |\ \()(?:at\ (?:the\ )?(?:very\ )?(?:least|most)|(?:at\ (?:a\ )?)?(?:max|maximum|minimum)|tops
        |and\ (?:up|above|over|under|below|more))(?=[.,;!)]|\ *(?:\n|\Z)) )"""
_OTHER_SCALE = r"""(?: \ (?:dozen|hundred|thousand|[mbt]r?illion|lakh|crore)s?\b | \ (?:grand|mil|mn|bn)\b(?!\ [a-z])
    | (?:\ [a-z]+)?,?\ and\ a\ (?:half|quarter) | (?:時間|[時分年月日歳])半 | 割 | [京萬] | ダース | 数[十百千万] )"""
"""Words that change a number's size, and that `_NUMBER` has not taken into its value."""
_WORDS_BEFORE = re.compile(
    rf"(?:{_BOUND_BEFORE}[\ ¥€£]*{_SIGN}?|{_SIGN}(?:(?<=[^-‐‑–])\ )?)[¥€£]?\Z", re.VERBOSE | re.IGNORECASE
)
_WORDS_AFTER = re.compile(
    rf"""(?:\ ?[十百千万億兆]+(?:{_PLAIN})?)* (?:\ ?(?i:hundred|thousand|[mbt]r?illion)\b|[kMB]\b)?
    (?:\ ?[×x*]\ ?10\^\{{?[-+]?[0-9]+\}}?)?
    (?:(?:\ (?=[ぁ-ー一-鿿]))?(?:{_BOUND_AFTER}|{_OTHER_SCALE}|{_BELOW_ZERO.pattern}))?""",
    re.VERBOSE,
)
_CHANGED_BEFORE = re.compile(
    rf"""(?: [\^×÷·/<>|] | [\w)]_ | [\w)]\ ?\+ | \w\ \*\ | [\w)]\* | [-‐‑–] | [<>!]= | [a-z](?=\()
      | \b(?:sqrt|log|ln|exp|sin|cos|tan|root(?:\ of)?|(?:square|cube|half|third|quarter|factorial)\ of|twice|half
          |maybe|perhaps|possibly|either|plus|[a-z]\ times)
      | (?:\b(?:not|never|cannot|(?:might|could|may)\ be)|n['’]t)(?:\ [a-z]+){{0,4}}
      | ルート | たぶん | {_BOUND_BEFORE}
    )[\ ({{¥€£]*\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_CHANGED_AFTER = re.compile(
    rf"""[)}}]?(?: \ ?[\^×÷·+<>](?!/) | ! | \ ?\*\ ?[\w(] | \ ?/(?!\ ?(?:[A-Za-z]{{2}}|[hsmgL]\b|[぀-鿿]))
      | \ ?[-–]\ ?(?:[0-9(]|[a-z]\b(?!\ [a-z])) | ~ | [:.][0-9] | ,\ ?-?[0-9] | \.\.\. | … | \([-0-9a-z]
      | (?!{_UNIT})[A-Za-zα-ω] | \ (?:[b-fijnxyzkMB]|bn)\b(?![/.][a-z]) | \ [apqruvw]$
      | [^\s.,。]{{0,3}}\?
      | \ (?:pi|sqrt|squared|cubed|factorial|halves|thirds?|fourths?
           |fifths?|tenths?|plus|minus|to\ the\ (?:power|\w+th)|is\ (?:not|wrong|incorrect)|isn['’]t)\b
      | (?:\ [a-z]+)?,?\ or\b(?!\ [-¥€£]?[0-9])
      | {_BOUND_AFTER} | {_OTHER_SCALE} | の?[二三]?乗(?![り車客]) | の(?:平方根|階乗|半分)
      | [^\s0-9。、]{{0,4}}?(?:以外|ではな|ではあり|じゃな|かもしれ) )""",
    re.VERBOSE,
)


def values_in(text: str) -> set[Decimal]:
    """Every number in the text, or none if any of them is part of an expression, a bound, a hedge or a denial."""
    text = _SPACES.sub(" ", text)
    if not text.isascii():
        if kanji := _KANJI_ANSWER.fullmatch(text.strip()):
            return {_value(kanji[2]) * (-1 if kanji[1] else 1)}
        text = _in_digits(text)
    text = _NUMBERED.sub("", _SQUARE_UNIT.sub(r"\1", text))
    if _MATHEMATICS.search(text) or _PAIR.search(text):
        return set()
    values = set()
    for count, match in enumerate(_NUMBER.finditer(text)):
        if count == MAX_NUMBERS:
            return set()
        start = match.start()
        if start and not match["minus"] and _NAME_BEFORE.match(text, start - 1):
            continue  # The digits belong to a name, as in CO2.
        if _CHANGED_BEFORE.search(text, max(start - 40, 0), start) or _CHANGED_AFTER.match(text, match.end()):
            return set()
        if (value := _whole_value(match)) is None:
            return set()
        values.add(-abs(value) if _BELOW_ZERO.match(text, match.end()) else value)
    return values


def with_its_words(before: str, marked: str, after: str) -> str:
    """A number that a box marks, with any sign, magnitude or bound that was left outside the box.

    The rest of the sentence is left out. Its "not" or its working is seldom about the answer.
    """
    leading = _WORDS_BEFORE.search(_SPACES.sub(" ", before))
    trailing = _WORDS_AFTER.match(_SPACES.sub(" ", after))
    return f"{leading[0] if leading else ''}{marked.strip()}{trailing[0] if trailing else ''}"


def _in_digits(text: str) -> str:
    text = _SPACE_BESIDE_JAPANESE.sub("", text)
    text = _VULGAR_FRACTION.sub(lambda sign: _VULGAR[sign[0]], _BEFORE_VULGAR.sub(" ", text))
    if "分の" in text:
        text = _JAPANESE_FRACTION.sub(lambda parts: f"{_value(parts[2])}/{_value(parts[1])}", text)
    return _MIXED_KANJI.sub(lambda digit: digit[0].translate(_KANJI_DIGITS), text)


def _whole_value(match: re.Match[str]) -> Decimal | None:
    value = _value(match["digits"])
    if match["exponent"]:
        value = value.scaleb(int(match["exponent"]))
    elif match["divisor"]:
        divisor = _value(match["divisor"])
        if not divisor or (match["whole"] and value >= divisor):
            return None
        # One division, so that 1 1/3 is rounded exactly as 4/3 is.
        value = (Decimal(match["whole"] or 0) * divisor + value) / divisor
    elif match["word"]:
        value *= _WORD_UNITS[match["word"].lower()]
    return value.copy_negate() if match["minus"] else value


def _value(digits: str) -> Decimal:
    pieces = _PIECE.findall(digits if digits.isascii() else digits.translate(_KANJI_DIGITS))
    if len(pieces) == 1 and pieces[0].isascii():
        return Decimal(pieces[0].replace(",", ""))
    total = group = Decimal(0)
    pending: Decimal | None = None
    for piece in pieces:
        if piece in _SMALL_UNITS:
            group += (1 if pending is None else pending) * _SMALL_UNITS[piece]
            pending = None
        elif piece in _LARGE_UNITS:
            total += (group + (pending or 0)) * _LARGE_UNITS[piece]
            group = Decimal(0)
            pending = None
        else:
            pending = Decimal(piece.replace(",", ""))
    return total + group + (pending or 0)
