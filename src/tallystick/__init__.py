"""Tallystick makes Claude agents prove what they did."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tallystick.api import arun as arun
    from tallystick.api import run as run
    from tallystick.errors import InputError as InputError
    from tallystick.errors import LedgerError as LedgerError
    from tallystick.errors import SetupError as SetupError
    from tallystick.errors import TallystickError as TallystickError
    from tallystick.evals.replies import Reply as Reply
    from tallystick.evals.results import Report as Report
    from tallystick.evals.suite import Candidate as Candidate
    from tallystick.evals.suite import Check as Check
    from tallystick.evals.suite import Dataset as Dataset
    from tallystick.evals.suite import File as File
    from tallystick.evals.suite import Length as Length
    from tallystick.evals.suite import Rules as Rules
    from tallystick.evals.suite import Several as Several
    from tallystick.evals.suite import Suite as Suite
    from tallystick.evals.suite import Turn as Turn

# Each name is imported on first use, so that a command loads only what it needs.
_EXPORTS = {
    "api": ("arun", "run"),
    "errors": ("InputError", "LedgerError", "SetupError", "TallystickError"),
    "evals.replies": ("Reply",),
    "evals.results": ("Report",),
    "evals.suite": ("Candidate", "Check", "Dataset", "File", "Length", "Rules", "Several", "Suite", "Turn"),
}

if not TYPE_CHECKING:
    __all__ = [name for names in _EXPORTS.values() for name in names]

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
