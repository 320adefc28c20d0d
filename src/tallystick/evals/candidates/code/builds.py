"""Asks which build of a deployed system a candidate's code is calling. No file of the project shows that."""

from __future__ import annotations

from tallystick.documents.settings import Place
from tallystick.errors import InputError, describe
from tallystick.evals.candidates.code.sources import Code
from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.storage.results import RuleResult
from tallystick.locales.reasons import Reason

RULE = "build"
_LONGEST = 200


def is_name(text: str) -> bool:
    return 0 < len(text) <= _LONGEST and text.isprintable()


class Build:
    """Calls the suite's `build` function. Raises `InputError` unless that gives a name."""

    def __init__(self, target: object, code: Code, place: Place) -> None:
        self._ask = code.function(target, place).call
        self._place = place
        self.name = self._current()

    def unmet(self) -> RuleResult | None:
        """For the end of a run: a result, unless the build is still the one that the run began with."""
        try:
            now = self._current()
        except InputError as error:
            reason = Reason.of("build_unreadable", error=error.message)
        else:
            if now == self.name:
                return None
            reason = Reason.of("build_changed", old=self.name, new=now)
        return RuleResult.of(OVERALL, RULE, "INCONCLUSIVE", reason, 0)

    def _current(self) -> str:
        try:
            found = self._ask()
        except Exception as error:  # noqa: BLE001 - the user's code
            raise self._place.error(f"the function failed ({describe(error)}). Check that the system is up.") from None
        name = str(found).strip() if isinstance(found, str | int) else ""
        if not is_name(name):
            raise self._place.error(
                f"the function gave {found!r:.60}. Let a plain function return a version or a commit, "
                f"as one line of up to {_LONGEST} characters."
            )
        return name
