"""The files that an action changed, for a terminal. Their names are shown as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from tallystick.console.visible import spelled
from tallystick.documents.printing import one_line

if TYPE_CHECKING:
    from tallystick.guard.snapshots.views import ActionChanges

_LISTED = 200
_WITHOUT_COPIES = {
    "gone": "The copies have expired or been erased, so this cannot be undone.",
    "elsewhere": "The copies are on the agent's machine. To undo it there: tallystick actions undo {id}",
}


def listed(action_id: str, changes: ActionChanges | None) -> Iterator[RenderableType]:
    if changes is None:
        return
    yield Text(f"\nFiles changed ({changes.count:,})", "bold")
    # What an undo would leave comes first, so that a long list does not hide it.
    remaining = changes.remaining if changes.copies == "kept" else []
    files = [*remaining, *(each for each in changes.files if not remaining or not each.remains)]
    for file in files[:_LISTED]:
        name = spelled(one_line(file.path)) + ("/" if file.kind == "folder" else "")
        line = Text(f"  {file.change.replace('_', ' '):<12}  {name}")
        if changes.copies == "kept" and file.undo != "restore":
            line.append(f"  ({file.outlook})", "dim")
        yield line
    if (more := max(len(files), changes.count) - len(files[:_LISTED])) > 0:
        yield Text(f"  and {more:,} more", "dim")
    if changes.copies != "kept":
        yield Text(_WITHOUT_COPIES[changes.copies].format(id=action_id))
    elif changes.restorable:
        yield Text(f"To restore {len(changes.restorable):,} of them: tallystick actions undo {action_id}")
    if not changes.is_final:
        yield Text("It may still be running, so this list is of all that has changed since it began.")
