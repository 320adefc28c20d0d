"""Puts the environment's values into a request, and takes them out of whatever comes back.

`${NAME}` is replaced by a random mark before a template is rendered, and the mark by the value afterwards. A case
cannot guess a mark, so a `${NAME}` in its text stays as it is, and no value is ever read as a template.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

from tallystick.documents.settings import Place
from tallystick.guard.tools.sensitive import scrubbed

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_CREDENTIAL = re.compile(r"KEY|SECRET|PASS|PWD|TOKEN(?!S)|AUTH|CREDENTIAL|COOKIE|JWT|BEARER", re.IGNORECASE)
_ORIGIN = re.compile(r"https?://[^/?#@]+/?")
_SHORTEST_IN_ANSWERS = 6
"""A shorter value is no secret worth the name, and masking it would spoil ordinary answers."""


class RequestSecrets:
    def __init__(self) -> None:
        self.may_shape_answers = False
        """A variable is not named like a credential. Its value is in no digest, so a change would not be seen."""
        self._nonce = os.urandom(16).hex()
        self._mark = re.compile(f"{self._nonce}([0-9]+)z")
        self._values: list[str] = []
        self._spellings: list[str] = []

    def marked(self, source: str, place: Place) -> str:
        """Raises `InputError` for a variable that is not set."""

        def mark(found: re.Match[str]) -> str:
            self._values.append(self._read(found[1], place))
            return f"{self._nonce}{len(self._values) - 1}z"

        return _VARIABLE.sub(mark, source)

    def filled(self, text: str, escape: Callable[[str], str] = str) -> str:
        return self._mark.sub(lambda found: escape(self._values[int(found[1])]), text)

    def filled_url(self, text: str) -> str:
        """A variable at the start holds the address itself. Any other is one value inside it."""
        start = self._mark.match(text)
        end = start.end() if start else 0
        return self.filled(text[:end]) + self.filled(text[end:], lambda value: quote(value, safe=""))

    def out_of_answer(self, data: Any) -> Any:
        return scrubbed(data, [each for each in self._spellings if len(each) >= _SHORTEST_IN_ANSWERS])

    def out_of_error(self, text: str) -> str:
        return str(scrubbed(text, self._spellings))

    def _read(self, name: str, place: Place) -> str:
        value = os.environ.get(name, "").strip()
        if not value:
            raise place.error(f"the environment variable {name} is not set. Set it, or remove ${{{name}}}.")
        if not value.isprintable():
            raise place.error(f"the environment variable {name} has a line break or a control character. Remove that.")
        if _ORIGIN.fullmatch(value):
            return value  # Where the calls go is recorded, and is part of the identity.
        self.may_shape_answers |= not _CREDENTIAL.search(name)
        spellings = set(self._spellings)
        for part in _parts(value):
            escaped = json.dumps(part)[1:-1]
            spellings |= {part, quote(part, safe=""), quote_plus(part), escaped, escaped.replace("/", r"\/")}
        self._spellings = sorted(spellings, key=len, reverse=True)
        return value


def _parts(value: str) -> list[str]:
    """A server may quote the token of `Bearer TOKEN`, or of an address, without the rest."""
    parts = [value, re.sub(r"(?i)^(bearer|basic|token) +", "", value)]
    if re.match(r"https?://[^\[\]]+$", value):
        address = urlsplit(value)
        inner = re.split(r"[/&=]", f"{address.password or ''}/{address.query}")
        parts += [unquote(each) for each in inner if len(each) >= 2 * _SHORTEST_IN_ANSWERS or each == address.password]
        parts += [each for each in address.path.split("/") if len(each) >= 3 * _SHORTEST_IN_ANSWERS]
    return list(filter(None, parts))
