"""Text for someone who must see all of it: nothing in it can hide, or reorder what is around it."""

from __future__ import annotations

from html import escape

import regex
from minijinja import Markup

# Controls, format characters (the bidirectional ones among them), whatever else a font draws as nothing, and spaces
# that pass for the ordinary one. A tab, a line feed and the ideographic space of Japanese text stay as they are.
_HIDDEN = regex.compile(r"(?![ \t\n\u3000])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]")


def marked(text: str) -> Markup:
    """As HTML. A mark is an element, so that the same letters typed out cannot pass for one."""
    return Markup(_HIDDEN.sub(lambda found: f'<mark class="unseen">U+{ord(found[0]):04X}</mark>', escape(text)))


def spelled(text: str) -> str:
    """For a terminal, with each hidden character as its escape."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def has_hidden(text: str) -> bool:
    return _HIDDEN.search(text) is not None
