"""What differs between two snapshots."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Literal

import msgspec

from tallystick.guard.snapshots import disk
from tallystick.guard.snapshots.entries import PathEntry, Snapshot, is_same
from tallystick.guard.snapshots.scanning import listing_of
from tallystick.guard.snapshots.store import SnapshotStore
from tallystick.system import nodes

Author = Literal["command", "another", "unknown"]


class PathChange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: bytes
    before: PathEntry | None
    after: PathEntry | None
    at: int
    """The latest that it can have happened, in nanoseconds by the wall clock."""
    author: Author = "command"
    """Who made it. That it happened while the command ran does not always settle that."""
    shared_with: tuple[str, ...] = ()
    """Other actions that were running then, and may have made it."""
    is_only_copy: bool = False
    """`after` was moved here from a place that was not saved, so an undo could not put it back there."""


def between(store: SnapshotStore, before: Snapshot, after: Snapshot, now: int) -> list[PathChange]:
    """In order of their paths, so a folder comes before what is in it."""
    found = {change.path: change for top in before for change in _differences(store, top, before[top], after[top], now)}
    return [found[path] for path in sorted(found)]


def with_arrivals_marked(found: list[PathChange], saved_at: int) -> list[PathChange]:
    """Finds the files that are older than the snapshot taken at `saved_at`, and were nowhere in it."""
    known = {change.before.stamp[3] for change in found if change.before}

    def has_arrived(change: PathChange) -> bool:
        after = change.after
        if after is None or after.kind != "file" or after.stamp[3] in known:
            return False
        born = nodes.birth_of_sole_name(change.path)
        return born is not None and disk.is_before(born, saved_at)

    return [msgspec.structs.replace(each, is_only_copy=True) if has_arrived(each) else each for each in found]


def _differences(
    store: SnapshotStore, path: bytes, before: PathEntry | None, after: PathEntry | None, parent_changed_at: int
) -> Iterator[PathChange]:
    if before == after:
        return
    changed_at = (after and after.stamp[0]) or parent_changed_at
    # That a cache has come or gone is not worth telling, and must not keep an undo from being whole.
    shown_before = None if before and before.skipped == "rebuilt" else before
    shown_after = None if after and after.skipped == "rebuilt" else after
    are_folders = before and after and before.kind == after.kind == "folder"
    if are_folders and not (shown_before and shown_after):
        return
    if not is_same(shown_before, shown_after):
        # A file that came with its folder keeps its old time, so the folder's counts too.
        is_new = not (before and after) or before.stamp[3] != after.stamp[3]
        at = max(changed_at, parent_changed_at) if is_new else changed_at
        yield PathChange(path, _alone(shown_before), _alone(shown_after), at)
    if before and after and are_folders:
        if before.skipped or after.skipped or before.copy == after.copy:
            return  # Where one side was not looked into, nothing is known to differ.
        if before.stamp[3] != after.stamp[3]:
            changed_at = max(changed_at, parent_changed_at)
    else:
        changed_at = max(changed_at, parent_changed_at)
    old = listing_of(store, before)
    new = listing_of(store, after)
    for name in {*old.files, *old.folders, *new.files, *new.folders}:
        one = old.get(name)
        other = new.get(name)
        if one != other:
            yield from _differences(store, posixpath.join(path, name), one, other, changed_at)


def _alone(entry: PathEntry | None) -> PathEntry | None:
    """A folder without its listing, since each thing in it that changed is a change of its own."""
    if entry and entry.kind == "folder":
        return msgspec.structs.replace(entry, copy=b"")
    return entry


def stored(store: SnapshotStore, changes: list[PathChange]) -> bytes:
    """The id of the list, which keeps the copies of both sides."""
    sides = (side for change in changes for side in (change.before, change.after) if side)
    return store.put(msgspec.msgpack.encode(changes), (side.copy for side in sides))


def loaded(store: SnapshotStore, list_id: bytes) -> list[PathChange]:
    return msgspec.msgpack.decode(store.get(list_id), type=list[PathChange])
