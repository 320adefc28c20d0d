"""Text from users and models, made safe to print."""

from __future__ import annotations

import re
from typing import TextIO

_INVISIBLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ufffe\uffff\U000e0000-\U000e007f]"
)
# GitHub obeys `::name::` at the start of a line. Its older `##[name]`, Azure's `##vso[` and TeamCity's `##teamcity[`
# count anywhere in one.
_LINE_COMMAND = re.compile(r"((?:\A|[\r\n])[^\S\r\n]*):(?=:[^\r\n]*::)")
_INLINE_COMMAND = re.compile(r"(?<=#)#(?=(?:vso|teamcity)?\[)", re.IGNORECASE)


def inert(text: str) -> str:
    """Text that no CI runner takes for a command. Apply it last, since wrapping can start a line anywhere.

    One character is spelled as its JSON escape, so JSON keeps its value.
    """
    if "::" in text:
        text = _LINE_COMMAND.sub(r"\1\\u003a", text)
    return _INLINE_COMMAND.sub(r"\\u0023", text) if "##" in text else text


def make_inert(stream: TextIO) -> TextIO:
    """From now on, all text that is written to this stream is `inert`. Bytes written to its buffer are not."""
    write = stream.write

    def write_inert(text: str) -> int:
        write(inert(text) if isinstance(text, str) else text)
        return len(text)

    stream.write = write_inert  # type: ignore[method-assign]
    return stream


def visible(text: str) -> str:
    """Control, zero-width and direction-changing characters are spelled out, so that none hides or moves text."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int = 10_000) -> str:
    shown = visible(" ".join(text[: limit * 4].split()))
    # What follows a long run of spaces was never read, and must not seem to be absent.
    is_whole = len(shown) <= limit and not text[limit * 4 :].strip()
    return shown if is_whole else shown[: limit - 1] + "…"
