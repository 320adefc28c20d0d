"""Puts a command's changes back, path by path. A path that is no longer as the command left it is not touched."""

from __future__ import annotations

import errno
import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tallystick.guard.commands.paths import caseless
from tallystick.guard.snapshots import disk
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import PathEntry, is_same
from tallystick.guard.snapshots.store import MB, SnapshotStore
from tallystick.system import nodes

Prospect = Literal[
    "restore", "restored", "not_its_own", "changed_since", "shared", "uncertain", "only_copy", "no_copy", "blocked"
]
"""What an undo would do about one change. After the first three, the change remains."""
SETTLED: tuple[Prospect, ...] = ("restore", "restored", "not_its_own")
OVERRIDABLE: tuple[Prospect, ...] = ("changed_since", "shared", "uncertain", "only_copy")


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
    kind = found.kind
    entry = PathEntry(kind or "file", found.mode, found.stamp)
    if likely and likely.is_settled and likely.stamp == entry.stamp:
        return likely
    if kind == "folder":
        return entry
    if entry.size > store.settings.max_file_mb * MB:
        return replace(entry, skipped="too_large")
    if kind is not None:
        with suppress(OSError):
            data = nodes.target_of(path) if kind == "link" else nodes.read(path, entry.size + 1)[0]
            return replace(entry, copy=store.put(data) if keep else store.id_of(data))
    return replace(entry, skipped="unreadable")


def plan(
    store: SnapshotStore, changes: list[PathChange], undone_too: Collection[str] = (), *, override: bool = False
) -> list[RestoreStep]:
    """`undone_too` are other actions that are being undone, or have been. It changes nothing."""
    steps: dict[bytes, RestoreStep] = {}
    folders = _Folders(steps)
    absent = absent_twins(change.path for change in changes)
    for change in changes:
        parent = os.path.dirname(change.path)
        now = look(store, change.path, change.after) if folders.is_there(parent) and change.path not in absent else None
        prospect = _prospect(change, now, undone_too)
        if override and prospect in OVERRIDABLE:
            prospect = "restore"
        if prospect == "restore" and now and now.kind != "folder" and not now.copy:
            prospect = "no_copy"  # It may be the only copy of a large file that the command moved here.
        if prospect == "restore" and change.before and not folders.will_be_there(parent):
            prospect = "blocked"
        steps[change.path] = RestoreStep(change, now, prospect)
    while True:  # To leave one path can be a reason to leave others.
        _keep_databases_whole(steps)
        _keep_folders_in_use(steps)
        if override or not _keep_what_cannot_go_back(steps):
            return list(steps.values())


def absent_twins(paths: Iterable[bytes]) -> set[bytes]:
    """Of those that differ from another only in case, the ones that are not on the disk in their own spelling.

    After `mv notes.txt Notes.txt`, Windows and macOS find the file by both names. An undo that took the first for
    restored, and removed the second, would leave neither.
    """
    folded = {path: caseless(os.fsdecode(path)) for path in paths}
    counts = Counter(folded.values())
    names: dict[bytes, set[bytes]] = {}
    absent: set[bytes] = set()
    for path in sorted(path for path in folded if counts[folded[path]] > 1):
        parent, name = os.path.split(path)
        with suppress(OSError):
            if parent not in names:
                names[parent] = set(nodes.names_in(parent))
            if parent in absent or name not in names[parent]:
                absent.add(path)
    return absent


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
    if change.is_only_copy:
        return "only_copy"
    # To bring back what is gone overwrites nothing, whoever removed it.
    return "uncertain" if change.author == "unknown" and now else "restore"


def _keep_databases_whole(steps: dict[bytes, RestoreStep]) -> None:
    """A SQLite database and its log are restored together or not at all.

    SQLite applies whatever log it finds. An old one would overwrite later work, and a newer one would corrupt the file.
    """
    files = [path for path, step in steps.items() if (side := step.change.before or step.now) and side.kind == "file"]
    for database in {path.removesuffix(b"-wal").removesuffix(b"-journal") for path in files}:
        names = [database, database + b"-wal", database + b"-journal"]
        own = [steps[name] for name in names if name in steps and steps[name].prospect != "not_its_own"]
        if not any(step.prospect == "restore" for step in own):
            continue
        left = [step.prospect for step in own if step.prospect not in SETTLED]
        others = set(names).difference(step.change.path for step in own)
        changed_at = max(step.change.at for step in own)
        if any(_has_content_newer_than(name, changed_at) for name in others):
            left = ["blocked"]
        for step in own:
            if left and step.prospect == "restore":
                steps[step.change.path] = step._replace(prospect=left[0])


def _keep_folders_in_use(steps: dict[bytes, RestoreStep]) -> None:
    """A folder goes only with all that is in it, so the innermost are decided first."""
    for path, step in reversed(steps.items()):
        if step.prospect == "restore" and _removes_folder(step) and not _will_be_empty(path, steps):
            # Where nothing need take its place, it is now the folder of whoever put those things in it.
            steps[path] = step._replace(prospect="blocked" if step.change.before else "not_its_own")


def _keep_what_cannot_go_back(steps: dict[bytes, RestoreStep]) -> bool:
    """A file that was moved leaves its new place only if it returns to its old one. Says whether any has to stay.

    It is known by its content, or where that was not saved, by the part of its stamp that a move keeps.
    """
    holders: dict[object, list[bytes]] = {}
    for path, (change, now, prospect) in steps.items():
        if prospect == "restore" and now and now.kind == "file" and now.size:
            if change.before and now.copy and change.before.copy == now.copy:
                continue  # Only its mode goes back, and the content stays.
            holders.setdefault(now.copy, []).append(path)
            holders.setdefault(now.stamp[1:], []).append(path)
    left = [path for path, step in steps.items() if step.prospect not in SETTLED]
    has_kept = False
    while left:
        if before := steps[left.pop()].change.before:
            for path in holders.pop(before.copy or before.stamp[1:], ()):
                steps[path] = steps[path]._replace(prospect="only_copy")
                left.append(path)  # It is in turn in the way of what was there.
                has_kept = True
    return has_kept


def _has_content_newer_than(path: bytes, moment: int) -> bool:
    with suppress(OSError):
        found = nodes.node_at(path)
        _, written_at, size, _ = found.stamp
        return found.kind == "file" and size > 0 and written_at > moment
    return False


class _Folders:
    """Whether paths are real folders. Nothing is read or written through a link that has taken a folder's place."""

    def __init__(self, steps: dict[bytes, RestoreStep]) -> None:
        self._steps = steps
        self._known: dict[bytes, bool] = {}

    def is_there(self, folder: bytes) -> bool:
        if folder not in self._known:
            self._known[folder] = disk.is_folder(folder) and disk.real(folder) == folder
        return self._known[folder]

    def will_be_there(self, folder: bytes) -> bool:
        step = self._steps.get(folder)
        if step and step.prospect == "restore":
            return step.change.before is not None and step.change.before.kind == "folder"
        if self.is_there(folder):
            return True
        parent = os.path.dirname(folder)  # A drive that has been unplugged is its own.
        return parent != folder and not os.path.lexists(folder) and self.will_be_there(parent)


def _removes_folder(step: RestoreStep) -> bool:
    before = step.change.before
    return step.now is not None and step.now.kind == "folder" and (before is None or before.kind != "folder")


def _will_be_empty(folder: bytes, steps: dict[bytes, RestoreStep]) -> bool:
    try:
        inside = [steps.get(posixpath.join(folder, name)) for name in nodes.names_in(folder)]
    except OSError:
        return False
    return all(step and step.prospect == "restore" for step in inside)


def carry_out(store: SnapshotStore, steps: list[RestoreStep]) -> None:
    """Goes on past a path that fails. The readback then finds it."""
    modes: dict[bytes, int] = {}
    for step in steps:
        parent = os.path.dirname(step.change.path)
        with suppress(OSError):
            if parent not in modes and disk.real(parent) == parent and (mode := nodes.open_up(parent)) is not None:
                modes[parent] = mode
    for step in reversed(steps):
        with suppress(OSError):
            _clear(step)
    # Links go last, since a junction can be made only to a folder that is there.
    for step in sorted(steps, key=lambda step: bool(step.change.before and step.change.before.kind == "link")):
        before = step.change.before
        with suppress(OSError):
            if before:
                _put_back(store, step, before)
            if before and before.kind == "folder":
                modes[step.change.path] = before.mode
    for folder in sorted(modes, reverse=True):
        with suppress(OSError):
            if disk.is_folder(folder):
                nodes.set_mode(folder, modes[folder])


def _clear(step: RestoreStep) -> None:
    """Removes what cannot simply be replaced."""
    before = step.change.before
    if _removes_folder(step):
        if disk.is_folder(step.change.path):
            nodes.remove(step.change.path)
    elif step.now and step.now.kind != "folder" and (before is None or before.kind == "folder"):
        _require_untouched(step)
        nodes.remove(step.change.path)


def _put_back(store: SnapshotStore, step: RestoreStep, before: PathEntry) -> None:
    path = step.change.path
    parent = os.path.dirname(path)
    if disk.real(parent) != parent:
        raise OSError(errno.ELOOP, "a link is on the way")
    disk.make_folders(parent)
    if before.kind == "folder":
        disk.make_folders(path, before.mode)
        return
    data = store.get(before.copy)
    _require_untouched(step)
    if before.kind == "link":
        disk.put_link(path, data, before.mode)
    else:
        disk.put_file(path, data, before.mode)


def _require_untouched(step: RestoreStep) -> None:
    """A long undo leaves a person time to save a file after the plan has looked at it."""
    found = disk.status(step.change.path)
    # Not the ctime, which changes when another name of the same file is replaced.
    if found and not (step.now and step.now.stamp[1:] == found.stamp[1:]):
        raise OSError(errno.EBUSY, "it has just been changed")
