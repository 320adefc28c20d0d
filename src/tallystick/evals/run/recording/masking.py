"""Keeps credentials out of what is stored. The guard knows what one looks like, and that knowledge is passed in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Masking(NamedTuple):
    masked: Callable[[Any], tuple[Any, list[str]]]
    """JSON data with its credentials masked, and those credentials."""
    scrubbed: Callable[[Any, list[str]], Any]
    """JSON data with these credentials masked, wherever in it they stand. They are given longest first."""

    def cleaned(self, data: Any) -> tuple[Any, list[str]]:
        """The data with its credentials masked wherever they stand, and those credentials."""
        masked, credentials = self.masked(data)
        return self.scrubbed(masked, credentials), credentials
