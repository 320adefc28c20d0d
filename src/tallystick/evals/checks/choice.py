"""Compares the set of options that a reply chose with the expected set. It reads an answer and never hunts in prose."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from tallystick.evals.cases import Case
from tallystick.evals.checks.kind import Finding, Setting, Test, Unreadable, quote
from tallystick.evals.replies import Reply

DEFAULT_OPTIONS = tuple("abcdefghij"), tuple("123456789"), tuple("アイウエオカキクケコ")

_LEAD_IN = re.compile(
    r"[\s*#]*(?:(?:the )?(?:correct |final )?answers?(?: is| are)?|(?:答え|回答|解答|正解)は?)[\s*]*:?"
)
_SECOND_ANSWER = re.compile(r"\banswers?(?: is| are|:)|(?:答え|回答|解答|正解)[は:]")
_WORD = re.compile(r"\b(?!option)[a-z]*?([a-z])[a-z]*\1")
"""Letters that are run together and repeat one, as in "dad", are a word and no list of options."""
_BEFORE_LABEL = r"(?:^|[,、;]|\band |\bor |または)"
_BETWEEN = r"""[\s,、・/&+;:.。()\[\]「」『』【】"'`*]|および|です|と|選択肢|番"""
# In these, a letter and a full stop begin a name or an abbreviation, and label no option.
_SPECIES = {
    "a": "aegypti|baumannii|cantonensis|duodenale|flavus|fumigatus|hydrophila|israelii|lumbricoides|niger|thaliana",
    "b": "abortus|anthracis|burgdorferi|cepacia|cereus|dermatitidis|fragilis|henselae|microti|pertussis|subtilis",
    "c": "albicans|auris|botulinum|burnetii|diff|difficile|diphtheriae|elegans|glabrata|immitis|jejuni|neoformans"
    "|parvum|perfringens|pneumoniae|psittaci|tetani|trachomatis",
    "d": "latum|medinensis|melanogaster|rerio",
    "e": "chaffeensis|cloacae|coli|faecalis|faecium|granulosus|histolytica|multilocularis|vermicularis",
    "f": "hepatica|necrophorum|nucleatum|tularensis",
    "g": "duodenalis|intestinalis|lamblia|vaginalis",
    "h": "capsulatum|ducreyi|erectus|habilis|influenzae|neanderthalensis|pylori|sapiens",
    "i": "ricinus|scapularis",
}
_NO_LABEL = re.compile(
    r"(?<![0-9a-z])(?:e\.g\.|i\.e\.|a\.[dim]\.|[bd]\.c\.|(?:"
    + "|".join(rf"{genus}\. ?(?:{names})" for genus, names in _SPECIES.items())
    + r")(?![a-z]))"
)
_NO_SPECIES = re.compile(r"\. (?:Niger|Pertussis|Botulinum)")
"""With a capital these are an option's wording: a country, a disease and a toxin."""
_ENDS_WORDING = re.compile(r"(?<=[a-z] )[a-z] (?:and|or) [a-z]\.$", re.MULTILINE)
"""The last letter of "B. Vitamin C or D." labels nothing."""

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
        re.compile(rf"\b(?:and|options?)\b|(?P<option>{spelled})|{_BETWEEN}|(?P<other>.)"),
        re.compile(rf"{_BEFORE_LABEL}[ (*]*({spelled})(?:\)|[.:](?![0-9])|\(| (?=[^\x00-\x7f]))", re.MULTILINE),
    )


def chosen(text: str, options: Options) -> frozenset[str]:
    """The options in an answer such as `b`, `(A) and (C)` or `答えはアとウです`; none for any other text."""
    may_name_species = not (_NO_SPECIES.search(text) or any("." in option for option in options))
    text = _folded(text)
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :].strip()
    token, labelled = _patterns(options)
    are_letters = all(len(option) == 1 for option in options)

    def bare(part: str) -> frozenset[str]:
        if any(each["other"] for each in token.finditer(part)) or (are_letters and _WORD.search(part)):
            return frozenset()
        return frozenset(filter(None, (each["option"] for each in token.finditer(part))))

    if found := bare(text):
        return found
    # The choice may come first, with its wording or an explanation after it, unless that gives an answer of its own.
    if may_name_species:
        text = _NO_LABEL.sub("?", text)
    first_line, _, rest = text.partition("\n")
    if _SECOND_ANSWER.search(text):
        return frozenset()
    if found := bare(first_line):
        return found.union(*map(bare, rest.split("\n")))
    return frozenset(labelled.findall(_ENDS_WORDING.sub("?", text))) if labelled.match(text) else frozenset()


def choice(setting: Setting) -> Test[Expected]:
    any_one, answers = setting.texts(setting.check.choice)
    listed = None if setting.check.options is None else setting.texts(setting.check.options)[1]

    def expect(case: Case) -> Expected:
        options = tuple(map(_folded, listed(case))) if listed else _family(answers(case)[0])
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


def _family(answer: str) -> Options:
    """Letters, digits or kana, whichever the expected answer uses. In "B) 4", the 4 is then not an option."""
    return next((options for options in DEFAULT_OPTIONS if chosen(answer, options)), DEFAULT_OPTIONS[0])


def _shown(options: frozenset[str]) -> str:
    return "+".join(sorted(options))
