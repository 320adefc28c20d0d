"""A block of cases as columns, so that they can be looked up and filtered without reading their text."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from tallystick.evals.storage.results import CaseResult


class CaseListing(msgspec.Struct):
    ids: list[str | None]
    """None for a case that may not be shown."""


def listing_of(cases: Sequence[CaseResult | None]) -> CaseListing:
    return CaseListing([case and case.id for case in cases])
