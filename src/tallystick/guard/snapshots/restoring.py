"""Puts a command's changes back, path by path. A path that is no longer as the command left it is not touched."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tallystick.guard.snapshots import disk
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import PathEntry, is_same
from tallystick.guard.snapshots.scanning import kind_of, mode_of
from tallystick.guard.snapshots.store import MB, SnapshotStore

Prospect = Literal["restore", "restored", "not_its_own", "changed_since", "shared", "uncertain", "no_copy", "blocked"]
"""What an undo would do about one change. After the first three, the change remains."""
SETTLED: tuple[Prospect, ...] = ("restore", "restored", "not_its_own")
OVERRIDABLE: tuple[Prospect, ...] = ("changed_since", "shared", "uncertain")


class RestoreStep(NamedTuple):
    change: PathChange
    now: PathEntry | None
    prospect: Prospect


def look(store: SnapshotStore, path: bytes, likely: PathEntry | None = None, *, keep: bool = False) -> PathEntry | None:
    """What is there now. With `keep`, it is also saved."""
    try:
        found = disk.status(path)
    except OSError:
        return PathEntry("file", 0, (0, 0, 0, 0), skipped="unreadable")
    if found is None:
        return None
    kind = kind_of(found)
    entry = PathEntry(kind or "file", mode_of(found), disk.stamp_of(found))
    if likely and likely.is_settled and likely.stamp == entry.stamp:
        return likely
    if kind == "folder":
        return entry
    if entry.size > store.settings.max_file_mb * MB:
        return replace(entry, skipped="too_large")
    if kind is not None:
        with suppress(OSError):
            data = os.readlink(path) if kind == "link" else disk.read(path, entry.size + 1)[0]
            return replace(entry, copy=store.put(data) if keep else store.id_of(data))
    return replace(entry, skipped="unreadable")


def plan(
    store: SnapshotStore, changes: list[PathChange], undone_too: Collection[str] = (), *, override: bool = False
) -> list[RestoreStep]:
    """`undone_too` are other actions that are being undone, or have been. It changes nothing."""
    steps: dict[bytes, RestoreStep] = {}
    folders = _Folders(steps)
    for change in changes:
        parent = os.path.dirname(change.path)
        now = look(store, change.path, change.after) if folders.is_there(parent) else None
        prospect = _prospect(change, now, undone_too)
        if override and prospect in OVERRIDABLE:
            prospect = "restore"
        if prospect == "restore" and now and now.kind != "folder" and not now.copy:
            prospect = "no_copy"  # It may be the only copy of a large file that the command moved here.
        if prospect == "restore" and change.before and not folders.will_be_there(parent):
            prospect = "blocked"
        steps[change.path] = RestoreStep(change, now, prospect)

    # A folder goes only with all that is in it, so the innermost are decided first.
    for path, step in reversed(steps.items()):
        if step.prospect == "restore" and _removes_folder(step) and not _will_be_empty(path, steps):
            # Where nothing need take its place, it is now the folder of whoever put those things in it.
            steps[path] = step._replace(prospect="blocked" if step.change.before else "not_its_own")
    return list(steps.values())


def _prospect(change: PathChange, now: PathEntry | None, undone_too: Collection[str]) -> Prospect:
    if change.author == "another":
        return "not_its_own"
    if change.before and change.before.skipped and not (now and now.stamp[3] == change.before.stamp[3]):
        return "no_copy"
    if is_same(now, change.before):
        return "restored"
    if change.before and change.before.skipped and change.before.kind != "folder":
        return "no_copy"
    if not is_same(now, change.after):
        return "changed_since"
    if not all(each in undone_too for each in change.shared_with):
        return "shared"
    # To bring back what is gone overwrites nothing, whoever removed it.
    return "uncertain" if change.author == "unknown" and now else "restore"


class _Folders:
    """Whether paths are real folders. Nothing is read or written through a link that has taken a folder's place."""

    def __init__(self, steps: dict[bytes, RestoreStep]) -> None:
        self._steps = steps
        self._known: dict[bytes, bool] = {}

    def is_there(self, folder: bytes) -> bool:
        if folder not in self._known:
            self._known[folder] = os.path.isdir(folder) and os.path.realpath(folder) == folder
        return self._known[folder]

    def will_be_there(self, folder: bytes) -> bool:
        step = self._steps.get(folder)
        if step and step.prospect == "restore":
            return step.change.before is not None and step.change.before.kind == "folder"
        if self.is_there(folder):
            return True
        return not os.path.lexists(folder) and self.will_be_there(os.path.dirname(folder))


def _removes_folder(step: RestoreStep) -> bool:
    before = step.change.before
    return step.now is not None and step.now.kind == "folder" and (before is None or before.kind != "folder")


def _will_be_empty(folder: bytes, steps: dict[bytes, RestoreStep]) -> bool:
    try:
        inside = [steps.get(os.path.join(folder, name)) for name in os.listdir(folder)]
    except OSError:
        return False
    return all(step and step.prospect == "restore" for step in inside)


def carry_out(store: SnapshotStore, steps: list[RestoreStep]) -> None:
    """Goes on past a path that fails. The readback then finds it."""
    modes: dict[bytes, int] = {}
    for step in steps:
        parent = os.path.dirname(step.change.path)
        with suppress(OSError):
            if (
                parent not in modes
                and os.path.realpath(parent) == parent
                and (mode := disk.open_up(parent)) is not None
            ):
                modes[parent] = mode
    for step in reversed(steps):
        with suppress(OSError):
            _clear(step)
    folders = _Folders({})
    for step in steps:
        before = step.change.before
        with suppress(OSError):
            if before:
                _put_back(store, step, before, folders)
            if before and before.kind == "folder":
                modes[step.change.path] = before.mode
    for folder in sorted(modes, reverse=True):
        with suppress(OSError):
            if not os.path.islink(folder) and os.path.isdir(folder):
                os.chmod(folder, modes[folder])


def _clear(step: RestoreStep) -> None:
    """Removes what cannot simply be replaced."""
    before = step.change.before
    if _removes_folder(step):
        os.rmdir(step.change.path)
    elif step.now and step.now.kind != "folder" and (before is None or before.kind == "folder"):
        _require_untouched(step)
        os.unlink(step.change.path)


def _put_back(store: SnapshotStore, step: RestoreStep, before: PathEntry, folders: _Folders) -> None:
    path = step.change.path
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent:
        raise OSError(errno.ELOOP, "a link is on the way")
    if not folders.is_there(parent):
        os.makedirs(parent, exist_ok=True)
    if before.kind == "folder":
        os.makedirs(path, 0o700, exist_ok=True)
        return
    data = store.get(before.copy)
    _require_untouched(step)
    if before.kind == "link":
        disk.put_link(path, data)
    else:
        disk.put_file(path, data, before.mode)


def _require_untouched(step: RestoreStep) -> None:
    """A long undo leaves a person time to save a file after the plan has looked at it."""
    found = disk.status(step.change.path)
    # Not the ctime, which changes when another name of the same file is replaced.
    if found and not (step.now and step.now.stamp[1:] == disk.stamp_of(found)[1:]):
        raise OSError(errno.EBUSY, "it has just been changed")
