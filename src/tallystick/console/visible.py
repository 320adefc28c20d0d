"""Text for someone who must see all of it: nothing in it can hide, or reorder what is around it."""

from __future__ import annotations

from html import escape

import regex
from minijinja import Markup

# Controls, format characters (the bidirectional ones among them), whatever else a font draws as nothing, and spaces
# that pass for the ordinary one. A tab, a line feed and the ideographic space of Japanese text stay as they are.
_HIDDEN = regex.compile(r"(?![ \t\n\u3000])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]")


# What ordinary writing needs, each only where it changes what is drawn: a line's CRLF, a space of another width, an
# emoji's selector and joiner, and the joiners of Arabic and Indic scripts.
_JOINING = r"[\p{Arabic}\u0900-\u0dff]"
_ORDINARY = regex.compile(
    r"\r(?=\n)|\p{Zs}|(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]|\ufe0f(?=\u20e3)"
    r"|(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d(?=\p{Extended_Pictographic})"
    rf"|(?<={_JOINING})[\u200c\u200d](?={_JOINING})"
)


def marked(text: str) -> Markup:
    """As HTML. A mark is an element, so that the same letters typed out cannot pass for one."""
    return Markup(_HIDDEN.sub(_mark, escape(text)))


def marked_prose(text: str) -> Markup:
    """For what is read and not run. In a command or a file name, even a no-break space changes what happens."""

    def mark(found: regex.Match[str]) -> str:
        return found[0] if _ORDINARY.match(found.string, found.start()) else _mark(found)

    return Markup(_HIDDEN.sub(mark, escape(text)))


def _mark(found: regex.Match[str]) -> str:
    return f'<mark class="unseen">U+{ord(found[0]):04X}</mark>'


def spelled(text: str) -> str:
    """For a terminal, with each hidden character as its escape."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def has_hidden(text: str) -> bool:
    return _HIDDEN.search(text) is not None
