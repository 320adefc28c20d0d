"""Finds where a reply states its answer, so that the working and the reasons around it are not taken for one.

A reply may state its answer more than once. All of the statements are given, and the check requires them to agree:
taking the last would let a reply pass by trying one answer after another.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from tallystick.evals.checks.kind import Unreadable

READING = "reading 5"
"""Goes into the digest of the checks that read text. Change it when they come to grade any reply differently, so that
a stored verdict is never compared with a new one as if the same check had given both."""

MAX_STATEMENTS = 200
_BESIDE = 80
"""Characters, on each side of a box."""

_THINKING = re.compile(r"\s*<(think|thinking|reasoning|thought|scratchpad)>(?:.*?(</\1>)|.*)", re.DOTALL)
# Some chat templates put the opening tag in the prompt, and so the reply has only the closing one.
_THINKING_ENDS = re.compile(r"^</think>|</think>$", re.MULTILINE)

_MARKER = re.compile(
    r"""(?P<box>\\(?:boxed|fbox)\ ?\{)
    | <answer>
    | ^\#\#\#\#\ (?=[-$]?[0-9][0-9,./]*\ *$)
    | ^[\#*\ ]{1,8}(?:final\ )?answer[*\ ]*$
    | \b(?:answers?(?:\ to\ (?:the|this|your)\ (?:question|problem))?|(?:correct|best|right)\ (?:option|choice)s?)
      (?:[*\ ]{1,4}(?:is|are|would\ be|should\ be|must\ be)\b[*\ ]{0,4}:?|[*"\ ]{0,4}[:=])
    | \bi(?:\ would|\ will|['’]d|['’]ll)?\ (?:choose|pick|select|go\ with)\b(?=\ [*(]*(?:option\ )?[a-j][*).]*$)
    | (?:答え?|回答|解答|正解|正答|(?:正しい|適切な)(?:選択肢|もの|の))[*\ ]{0,3}(?:は[、,:]?|[:】])""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_BREAK = re.compile(r"\.(?:\s|$)|[。\n]")
_BRACE = re.compile(r"\\.|[{}]")
_DOUBT_BEFORE = re.compile(
    r"(?:\b(?:if|whether|unless|maybe|perhaps|possibly|suppose|assum\w+|doubt|guess|either|not|cannot|might)|n['’]t)"
    r"\b[^.,:;!?\n]{0,30}\Z"
    r"|(?:\b(?:wrong|incorrect|possible|tempting)\b(?: ?| \w+ ?:| answers? (?:is|are))"
    r"|もし|仮に|たぶん|不|誤った|間違った)"
    r"[ *$\\(\[]*(?:(?<=:)\s+)?\Z",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    r"\b(?:(?:actually|wait|no|sorry|oops)[,.!]|actually,? it|correction:|on second thought|i meant?\b|scratch that"
    r"|alternatively|or (?:maybe|perhaps|possibly)|(?:could|might|may) (?:also|instead|well) be|not (?:sure|certain)"
    r"|but (?:it|that|this) (?:is wrong|is incorrect|(?:could|might|may) be)|(?:is|are) also (?:correct|possible))"
    r"|\b(?:hmm+|no wait|that(?:['’]s| is) (?:wrong|not right)|(?:although|though) [^.\n]{0,30}possible)\b"
    r"|, not (?:really|quite)\b|(?:[.\n] ?|\()or\b|いや、|訂正|かもしれ|もしくは|あるいは|可能性もあ|も正解",
    re.IGNORECASE,
)
_BESIDE_BOX = re.compile(
    r"[\s$*,]*(?:\\[)\]])?\s*(?:or\b|または|か|ではな|is (?:not|wrong|incorrect)|\\pi|\\sqrt|[π^])"
)

REASON = re.compile(
    r"[,;(]? ?\b(?:because|since|(?:explanation|reason(?:ing)?|rationale|confidence)[* ]{0,3}:)"
    r"|, (?:as|which|given)\b|,(?= not (?!only))| as (?:it|they|she|he|this|there)\b"
    r"|なぜなら|理由[はが:】]|解説[:】\n]",
    re.IGNORECASE,
)
"""Where the reason for an answer begins."""


class Statement(NamedTuple):
    text: str
    """What a box holds, or all that follows "the answer is" up to the next statement."""
    is_boxed: bool
    before: str = ""
    after: str = ""
    """What stands on either side of a box."""


def without_thinking(text: str) -> str:
    """The reply after the thinking block that opens it. Raises `Unreadable` if that block never ends."""
    if "<" not in text:
        return text
    if block := _THINKING.match(text):
        if not block[2]:
            raise Unreadable("ends inside its thinking, with no answer")
        return text[block.end() :].lstrip()
    if "<think>" not in text and (end := _THINKING_ENDS.search(text)):
        return text[end.end() :].lstrip()
    return text


def statements(text: str) -> list[Statement]:
    """Each statement of an answer in normalised text. Raises `Unreadable` if the last is hedged or taken back."""
    markers = list(_MARKER.finditer(text))
    if len(markers) > MAX_STATEMENTS:
        raise Unreadable(f"states an answer over {MAX_STATEMENTS} times")
    found = []
    for index, marker in enumerate(markers):
        is_last = index == len(markers) - 1
        end = len(text) if is_last else markers[index + 1].start()
        if is_doubted(text, marker.start()):
            if is_last:
                raise Unreadable("hedges or denies its answer")
        elif marker["box"]:
            found.append(_boxed(text, marker.start(), marker.end()))
        elif is_last or not markers[index + 1]["box"] or _BREAK.search(text[marker.end() : end].strip()):
            # Words that only lead up to a box, as in "the answer is that 3 hens lay \boxed{6}", state nothing.
            found.append(Statement(text[marker.end() : end].partition("</answer>")[0], is_boxed=False))
    if markers:
        require_kept(text[markers[-1].end() :])
    return found


def is_doubted(text: str, start: int) -> bool:
    """Whether the words before `start` suppose or deny what follows, as "if" and "I don't think" do."""
    return _DOUBT_BEFORE.search(text, max(start - 50, 0), start) is not None


def require_kept(text: str) -> None:
    """Raises `Unreadable` if the text from an answer onwards takes it back or offers another."""
    if _TAKEN_BACK.search(text):
        raise Unreadable("hedges its answer, or takes it back")


def _boxed(text: str, opening: int, start: int) -> Statement:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            if _BESIDE_BOX.match(text, brace.end()):
                raise Unreadable("qualifies its boxed answer")
            before = text[max(opening - _BESIDE, 0) : opening]
            after = text[brace.end() : brace.end() + _BESIDE]
            return Statement(text[start : brace.start()], is_boxed=True, before=before, after=after)
    raise Unreadable("ends inside its boxed answer")
