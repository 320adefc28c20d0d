"""Decides which of the changes that happened while a command ran are that command's.

Two snapshots show what changed, and not who changed it. What else is known narrows that down:

1. A command whose words say all that it writes, such as `rm a b`, changed nothing else.
2. What changed before the command started, as while Claude Code's prompt was open, is not its work.
3. An edit, or a command that names the path, has the better claim to it than a script that was running meanwhile.
4. Where two scripts were running, the change is *shared*, and is undone only together with both.
5. Where nobody saw the command end, its changes cannot be told from later work, and their author is *unknown*.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import is_below, is_same
from tallystick.guard.snapshots.recordings import RecordedAction, Recording
from tallystick.guard.snapshots.scanning import entry_at
from tallystick.guard.snapshots.store import SnapshotStore


def attributed(
    store: SnapshotStore,
    own: RecordedAction,
    found: list[PathChange],
    others: list[RecordedAction],
    *,
    not_before: int,
    is_late: bool,
) -> Iterator[PathChange]:
    """`others` ran at the same time. `not_before` is the earliest that the command can have started."""
    rivals = [_Rival(store, each) for each in sorted(others, key=lambda each: each.began)]
    recording = own.recording
    for change in found:
        is_named = recording.names(change.path)
        if (recording.is_bounded and not is_named) or change.at < not_before:
            yield replace(change, author="another")
            continue
        if is_late:
            change = replace(change, author="unknown")
        claims = [(rival, theirs) for rival in rivals if (theirs := rival.change_like(change))]
        change = _given_claims(change, own, claims, is_named=is_named, is_late=is_late)
        if not is_same(change.before, change.after):
            yield change


def _given_claims(
    change: PathChange, own: RecordedAction, claims: list[tuple[_Rival, PathChange]], *, is_named: bool, is_late: bool
) -> PathChange:
    shared_with = []
    is_accounted_for = any(is_same(theirs.after, change.after) for _, theirs in claims)
    for rival, theirs in claims:
        names_it = rival.recording.is_bounded or rival.recording.names(change.path)
        if is_named and not names_it and not is_late:
            continue
        came_later = rival.began > own.began
        has_better_claim = is_late or (names_it and not is_named)
        came_on_top = came_later and rival.has_ended and not is_same(theirs.before, change.before)
        if is_accounted_for and (has_better_claim or came_on_top):
            # All that is left to this command is what had happened by the time that the other began.
            return replace(change, after=theirs.before if came_later else change.before, shared_with=())
        shared_with.append(rival.action)
    return replace(change, shared_with=tuple(shared_with))


class _Rival:
    def __init__(self, store: SnapshotStore, other: RecordedAction) -> None:
        self._store = store
        self.action = other.action
        self.began = other.began
        self.has_ended = other.ended is not None
        self.recording: Recording = other.recording
        self._changes = {change.path: change for change in other.changes(store) if change.author != "another"}

    def change_like(self, change: PathChange) -> PathChange | None:
        """What it did to the same path, or may be doing."""
        recording = self.recording
        if edit := recording.edit:
            if edit.path != change.path:
                return None
            return edit if edit.after else replace(edit, after=change.after)
        if self.has_ended:
            return self._changes.get(change.path)
        if recording.is_bounded and not recording.names(change.path):
            return None
        for top, entry in recording.before.items():
            if is_below(change.path, top):
                path, before = entry_at(self._store, top, entry, change.path)
                if path == change.path or before is None:
                    return None if is_same(before, change.after) else replace(change, before=before)
        return None
