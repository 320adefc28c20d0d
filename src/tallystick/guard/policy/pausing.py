"""Which calls a person's pause holds. No rule, approval or confirmation has a say in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from tallystick.config.project import in_claude_code
from tallystick.guard.tools.tool import UNDO, Tool
from tallystick.identity import folded
from tallystick.ledger.continuity.pauses import Pause

PAUSE = "pause"
"""Stands in the record where the deciding rule would."""


def pause_on(tool: Tool, pauses: Sequence[Pause]) -> Pause | None:
    """The pause that holds the tool's calls, if one does. A tool's undo is held with it."""
    if not pauses or tool.effect == "read":
        return None
    names = tool.name, tool.name.removesuffix(UNDO), *tool.formerly
    return next((each for each in pauses if covers(each, tool.server, names)), None)


def covers(pause: Pause, server: str, names: Iterable[str]) -> bool:
    """Like a rule that restricts, a pause ignores case, and knows an MCP tool by Claude Code's name for it too."""
    spellings = list(names)
    if server:
        spellings += [in_claude_code(server, name) for name in spellings]
    return any(fnmatchcase(folded(name), folded(pause.tool)) for name in spellings)
