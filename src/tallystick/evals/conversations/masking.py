"""Replaces secrets, addresses, phone numbers and card numbers in a conversation with placeholders.

Within one conversation a value keeps its placeholder, such as `[EMAIL_1]`, so a call still matches what the user said.
A value is found by its shape in any text, or by the name of its field in a tool's arguments or result. Once found, it
is masked wherever else the conversation repeats it. Every pattern is bounded, so the time grows with the length alone.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from tallystick.documents.cells import as_data
from tallystick.documents.nesting import map_texts
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.tables import as_text

FindSecrets = Callable[[Any], set[str]]
"""Gives the credentials in a text or in JSON data."""

_DASH = r"[-\u2010-\u2015\u2212\u30fc\uff0d]"
_GAP = rf"(?:{_DASH}|[ .\u3000])"
# Japanese has no spaces between words, so `\b` would miss a number that follows a kana.
_START = rf"(?<![0-9A-Za-z_\uff10-\uff19])(?<!\d[.,])(?<![0-9A-Za-z]{_DASH})"
_END = rf"(?![0-9A-Za-z_\uff10-\uff19]|[.,]\d|{_DASH}\d)"
_ZERO = "[0\uff10]"
_LETTERS = r"A-Za-z0-9\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
_PLACE = r"[\u4e00-\u9fff\u3005\u30a1-\u30fa\u30fc\u3041-\u3093]"
_NUMBER = r"[\d一二三四五六七八九十]{1,4}"
_STREETS = (
    "Street|St|Avenue|Ave|Road|Rd|Drive|Dr|Lane|Ln|Boulevard|Blvd|Court|Ct|Way|Place|Pl|Parkway|Pkwy|Terrace|Circle"
    "|Highway|Hwy|Square"
)
_SHAPES = {
    "SECRET": (
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]{0,20000}(?:-----END [A-Z ]{0,30}PRIVATE KEY-----)?",
        rf"{_START}(?:(?:AKIA|ASIA)[0-9A-Z]{{16}}|AIza[-\w]{{35}}|hf_[A-Za-z0-9]{{30,}}|sk[-_][-_A-Za-z0-9]{{20,}})",
        rf"{_START}eyJ[-_A-Za-z0-9]{{8,}}+\.[-_A-Za-z0-9]{{8,}}+\.[-_A-Za-z0-9]*",
        r"(?<=Bearer )[-._~+/A-Za-z0-9]{16,}=*",
        r"(?:(?<=[Pp]assword is )|(?<=パスワードは)|(?<=暗証番号は))(?=[!-~]{0,64}[0-9])[!-~]{3,64}[!#-+0-9@-Z_a-z]",
    ),
    "EMAIL": (rf"(?<![-.+%_{_LETTERS}])[-.+%_{_LETTERS}]{{1,64}}+[@\uff20](?:[-{_LETTERS}]{{1,63}}+[.\uff0e]){{1,8}}"
              rf"[A-Za-z\uff21-\uff3a\uff41-\uff5a]{{2,24}}",),
    "CARD": (rf"{_START}\d{{4}}(?:{_GAP}?\d){{10,12}}{_END}",),
    "PHONE": (
        rf"[+\uff0b]\d(?:{_GAP}?[(\uff08]?\d[)\uff09]?){{8,14}}{_END}",
        rf"{_START}(?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}{_END}",
        rf"{_START}[(\uff08]?{_ZERO}\d{{1,4}}(?:{_GAP}|[()\uff08\uff09] ?)\d{{1,4}}(?:{_GAP}|[)\uff09])\d{{3,4}}{_END}",
        rf"{_START}{_ZERO}(?!{_ZERO})\d{{9,10}}{_END}",
    ),
    "ADDRESS": (
        rf"〒\s?\d{{3}}{_DASH}?\d{{4}}",
        rf"(?:東京都|北海道|京都府|大阪府|[\u4e00-\u9fff]{{2,3}}県|[\u4e00-\u9fff]{{1,5}}[市区]){_PLACE}{{1,20}}?"
        rf"{_NUMBER}(?:丁目|番地|番|{_DASH}(?=\d))(?:{_NUMBER}(?:番地|番|号|{_DASH}(?=\d))?){{0,4}}",
        rf"{_START}\d{{1,6}}[A-Z]? (?:[A-Z0-9][\w.']{{0,20}} ){{1,4}}(?:{_STREETS})\b(?: [NS][EW]\b)?"
        r"(?:,? (?:Suite|Apt\.?|Apartment|Unit|Floor|#) ?\w{1,6})?"
        r"(?:, (?:[A-Z][a-z.]{1,20} ?){1,3}, [A-Z]{2},? \d{5}(?:-\d{4})?)?",
    ),
}  # fmt: skip
_FIELDS = {
    "PHONE": r"(?:.*phone|tel|mobile|fax|電話|携帯)(?:number|no|番号)?",
    "ADDRESS": r"(?:shipping|billing|home|postal|mailing|delivery|street)?address(?:line)?\d?|street\d?|zip(?:code)?"
    r"|post(?:al)?code|住所\d?|郵便番号|お届け先",
}
_LEAST_DIGITS = 10
_SHORTEST_ECHO = 5
"""A shorter value of a field, such as "N/A", is masked only in that field."""
_SHORTEST_INSIDE_A_WORD = 8
_PLACEHOLDER = re.compile(rf"\[(?:{'|'.join(_SHAPES)})_\d+\]")


class ConversationMasker:
    """`whole` is every text and piece of JSON data in the conversation, so that an early echo is caught too."""

    def __init__(self, whole: list[Any], find_secrets: FindSecrets) -> None:
        self._placeholders: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        """How many different values of each kind were found."""
        pieces = list(map(as_data, whole))
        secrets = {secret for piece in pieces for secret in find_secrets(piece) if secret.strip()}
        for secret in sorted(secrets):
            self._placeholder("SECRET", secret)
        self._find_fields(pieces)
        self._echoes = secrets | {value for value in self._placeholders if len(value) >= _SHORTEST_ECHO}
        self._echo = re.compile("|".join(map(_as_pattern, sorted(self._echoes, key=len, reverse=True))))

    def masked(self, value: Any, kind: str = "") -> Any:
        """A text or JSON data. `kind` is what the name of its field says that it is."""
        if isinstance(value, dict):
            return {self.masked_text(key): self.masked(inner, _kind_of(key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.masked(inner, kind) for inner in value]
        if type(value) not in (str, int) or value == "":
            return value
        if (text := str(value)) in self._placeholders and (kind or text in self._echoes):
            return self._placeholders[text]
        if not isinstance(value, str):
            is_card = _patterns()["CARD"].fullmatch(text) and _has_check_digit(list(map(int, text)))
            return self._placeholder("CARD", text) if is_card else value
        # JSON in a text may have its Japanese escaped, where no pattern would see it.
        if (data := as_data(value)) is not value:
            return value if (masked := self.masked(data)) == data else as_text(masked)
        return self.masked_text(value)

    def masked_schema(self, schema: Any) -> Any:
        """Only its texts change, so that it is still a schema."""
        return map_texts(schema, self.masked_text)

    def masked_text(self, text: str) -> str:
        if self._echoes:
            text = self._echo.sub(lambda echo: self._placeholders[echo[0]], text)
        for kind, pattern in _patterns().items():
            text = pattern.sub(partial(self._replacement, kind), text)
        return text

    def _find_fields(self, data: Any, kind: str = "") -> None:
        if isinstance(data, dict):
            for key, inner in data.items():
                self._find_fields(inner, _kind_of(key))
        elif isinstance(data, list):
            for inner in data:
                self._find_fields(inner, kind)
        elif kind and type(data) in (str, int) and str(data).strip():
            self._placeholder("EMAIL" if "@" in str(data) else kind, str(data))

    def _replacement(self, kind: str, match: re.Match[str]) -> str:
        digits = [int(each) for each in match[0] if each.isdecimal()]
        if kind == "PHONE" and len(digits) < _LEAST_DIGITS:
            return match[0]
        if kind == "CARD" and not _has_check_digit(digits):
            return match[0]
        return self._placeholder(kind, match[0])

    def _placeholder(self, kind: str, value: str) -> str:
        if _PLACEHOLDER.fullmatch(value):
            return value
        if value not in self._placeholders:
            self.counts[kind] += 1
            self._placeholders[value] = f"[{kind}_{self.counts[kind]}]"
        return self._placeholders[value]


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {kind: re.compile("|".join(shapes)) for kind, shapes in _SHAPES.items()}


def _as_pattern(value: str) -> str:
    if len(value) >= _SHORTEST_INSIDE_A_WORD:
        return re.escape(value)
    return rf"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])"


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", label(name[:100]))
    return next((kind for kind, names in _FIELDS.items() if re.fullmatch(names, plain)), "")


def _has_check_digit(digits: list[int]) -> bool:
    """Luhn's, which every payment card has."""
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return (sum(digits[::-2]) + sum(doubled)) % 10 == 0
