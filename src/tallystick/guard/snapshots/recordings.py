"""What the store keeps for one action: the files as they were before it, and then what it changed."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import msgspec

from tallystick.guard.snapshots.changes import PathChange, loaded
from tallystick.guard.snapshots.entries import Snapshot, is_below
from tallystick.guard.snapshots.sites import StoreSite
from tallystick.guard.snapshots.store import SnapshotStore, StoredHold


class Recording(msgspec.Struct, omit_defaults=True):
    project: bytes = b""
    before: Snapshot = {}
    """Empty once nothing more can be put down to the action."""
    saved_at: int = 0
    """When `before` was begun, in nanoseconds by the wall clock."""
    written: list[bytes] = []
    """The paths that it is known to write."""
    is_bounded: bool = False
    """It writes no others."""
    is_contained: bool = False
    """It does nothing but write files that were saved, so to restore them undoes all of it."""
    outlives_call: bool = False
    ignored: list[bytes] = []
    """What `before` leaves out, so that a later snapshot can leave out the same."""
    changes: bytes = b""
    """The id of their list, from when the call has ended."""
    edit: PathChange | None = None
    """The one change of a file tool, in place of a list."""
    site: StoreSite = StoreSite()
    """Where it was stored. Once it is read, only the list of changes still has the paths of that site."""

    def names(self, path: bytes) -> bool:
        """Also for a folder on the way, which may have to be made."""
        return any(is_below(path, each) or is_below(each, path) for each in self.written)


class RecordedAction(NamedTuple):
    action: str
    began: float
    ended: float | None
    recording: Recording

    def changes(self, store: SnapshotStore) -> list[PathChange]:
        """Those that were listed when the call ended."""
        listed = loaded(store, self.recording.changes) if self.recording.changes else []
        if self.recording.site == store.site:
            return listed
        return [_followed(each, self.recording.site, store.site) for each in listed]

    def keep(self, store: SnapshotStore, *, replace: bool = True) -> None:
        recording = msgspec.structs.replace(self.recording, site=store.site)
        needs = [recording.changes, *(entry.copy for entry in recording.before.values() if entry)]
        if recording.edit and recording.edit.before:
            needs.append(recording.edit.before.copy)
        hold = StoredHold(self.action, self.began, self.ended, msgspec.msgpack.encode(recording))
        store.hold(hold, needs, replace=replace)


def recorded(store: SnapshotStore, action_id: str) -> RecordedAction | None:
    hold = store.held_for(action_id)
    return hold and _read(hold, store.site)


def ended_since(store: SnapshotStore, time: float) -> list[RecordedAction]:
    return [_read(hold, store.site) for hold in store.held_since(time)]


def _read(hold: StoredHold, now: StoreSite) -> RecordedAction:
    recording = msgspec.msgpack.decode(hold.data, type=Recording)
    if recording.site != now:
        follow = partial(recording.site.path_at, now)
        recording.project = follow(recording.project)
        recording.before = {follow(top): entry for top, entry in recording.before.items()}
        recording.written = list(map(follow, recording.written))
        recording.ignored = list(map(follow, recording.ignored))
        recording.edit = recording.edit and _followed(recording.edit, recording.site, now)
    return RecordedAction(hold.action, hold.began, hold.ended, recording)


def _followed(change: PathChange, then: StoreSite, now: StoreSite) -> PathChange:
    return msgspec.structs.replace(change, path=then.path_at(now, change.path))
