"""The running trial, as users' code sees it."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TrialContext:
    id: str
    workspace: Path
    """A folder of this trial's own, which is removed afterwards."""
    case: dict[str, Any]
    env: dict[str, str]
    """What its MCP servers and Claude Code get besides the usual environment. Set-up may add to it."""
    data: dict[str, Any] = field(default_factory=dict)
    """For set-up to leave things for the tools, such as a client or a test account."""


running_trial: ContextVar[TrialContext | None] = ContextVar("tallystick_trial", default=None)


def current_trial() -> TrialContext | None:
    """None in production. A tool uses it to reach the trial's own copy of the outside system."""
    return running_trial.get()
