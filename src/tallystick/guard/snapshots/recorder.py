"""Saves the project's files before a command, and afterwards works out what it changed.

All that the second step needs is in the store before the command starts, since another process may take it.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tallystick.config.database import key_file_of, own_file_of
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.transaction import RUNNING, ActionTransaction
from tallystick.guard.commands.paths import is_within
from tallystick.guard.commands.repository import in_worktrees, top_of
from tallystick.guard.commands.shell.words import FOUND
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import changes, disk, rebuilt
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import PathEntry, Skipped, Snapshot, as_text, is_below, is_below_any
from tallystick.guard.snapshots.footprint import Destroyed, Footprint
from tallystick.guard.snapshots.recordings import RecordedAction, Recording, ended_since, recorded
from tallystick.guard.snapshots.scanning import Scanner, entry_at, gaps_in, left_out_in
from tallystick.guard.snapshots.store import CopyUnavailable, SnapshotStore
from tallystick.locales.reasons import Reason

_REPORT_DELAY = 3.0
"""The longest that is allowed for between a command's end and the hook's start."""
_MANY_MATCHES = 200


class UnsavedPath(msgspec.Struct, frozen=True):
    path: str
    why: Skipped


class SavedFiles(NamedTuple):
    """The outcome of saving before one command."""

    began: float
    recording: Recording
    unsaved: list[UnsavedPath]
    """What the command would destroy, and has no copy."""


def store_of(registry: Registry) -> SnapshotStore:
    project = registry.policies.latest().project
    return SnapshotStore(registry.ledger.store.address, registry.vault, project.config.snapshots, project.folder)


def why_unsaved(unsaved: list[UnsavedPath]) -> Reason | None:
    if not unsaved:
        return None
    first = unsaved[0]
    why = Reason.of(f"unsaved_{first.why}")
    if len(unsaved) == 1:
        return Reason.of("destroys_unsaved", path=first.path, why=why)
    return Reason.of("destroys_more_unsaved", path=first.path, why=why, more=len(unsaved) - 1)


class Recorder:
    """Its methods raise `CopyUnavailable` when the store cannot be used."""

    def __init__(self, registry: Registry, watched: Iterable[Path] = (), ignored: Iterable[Path] = ()) -> None:
        """`watched` is saved besides the project: the session's own folder, or the settings that have the hooks.

        `ignored` is left out even inside the project, with whatever has a name that begins like it.
        """
        self._registry = registry
        self._watched = list(watched)
        self._ignored = [disk.real(each) for each in ignored]
        self.store = store_of(registry)

    @property
    def project(self) -> bytes:
        return self.store.site.project

    def save(self, tool: str, args: dict[str, Any], cwd: str) -> SavedFiles | None:
        """None for a command that only reads."""
        footprint = Footprint(tool, args, cwd or os.fsdecode(self.project))
        if footprint.only_reads:
            return None
        began = self._registry.clock()
        return self.store.run(lambda: self._save(footprint, cwd, began))

    def can_undo(self, tool: str, args: dict[str, Any], cwd: str) -> bool:
        """Whether all the files that the command is known to destroy could be restored. It saves, and runs nothing.

        It says nothing of other effects, such as on a database server or a git remote.
        """
        saved = self.save(tool, args, cwd)
        if saved is None:
            return True
        tops = [os.fsdecode(top) for top in saved.recording.before]
        destroyed = [each.path for each in Footprint(tool, args, cwd).destroyed()]
        is_inside = all(any(is_within(path, top) for top in tops) for path in destroyed)
        return is_inside and not saved.unsaved and not any(".git" in path.split("/") for path in destroyed)

    def begin(self, action_id: str, saved: SavedFiles) -> None:
        """Where the hook is installed twice, the first snapshot stands."""
        self.store.run(
            lambda: RecordedAction(action_id, saved.began, None, saved.recording).keep(self.store, replace=False)
        )

    def finish(
        self, action_id: str, *, seconds: float | None = None, is_late: bool = False, was_prompted: bool = False
    ) -> list[PathChange] | None:
        """What the command changed, in the `seconds` that it ran. None if it has no snapshot.

        `is_late` is for one that ended at some unknown time before now.
        """
        not_before = 0 if seconds is None else disk.now() - int((seconds + _REPORT_DELAY) * 1e9)

        def work() -> list[PathChange] | None:
            own = recorded(self.store, action_id)
            if own is None or own.recording.edit:
                return None
            if own.recording.changes:
                return own.changes(self.store)
            found = self._changes_until_now(own, not_before, is_late=is_late)
            if was_prompted:
                found = [self._allowing_for_prompt(each) for each in found]
            before = own.recording.before if own.recording.outlives_call else {}
            recording = replace(own.recording, before=before, changes=changes.stored(self.store, found))
            own._replace(ended=self._registry.clock(), recording=recording).keep(self.store)
            return found

        return self.store.run(work)

    def changes_of(self, own: RecordedAction) -> list[PathChange]:
        """With those up to now, for a command that may still be running or whose end was never seen."""
        recording = own.recording
        if recording.edit:
            return [recording.edit]

        def work() -> list[PathChange]:
            known = own.changes(self.store)
            if not recording.before:
                return known
            late = self._changes_until_now(own, 0, is_late=True)
            by_path = {change.path: change for change in (*late, *known)}
            return [by_path[path] for path in sorted(by_path)]

        return self.store.run(work)

    def _save(self, footprint: Footprint, cwd: str, began: float) -> SavedFiles:
        store = self.store
        saved_at = disk.now()
        scanner = Scanner(store, self._own_files(), asks_git_again=footprint.has_git_discard)
        before: Snapshot = {top: scanner.project(top) for top in self._tops(cwd)}
        reached = {*self._reached_unnamed(footprint, before), *_moved_in(footprint, before)}
        before |= self._named_in_rebuilt(scanner, footprint, before)
        before |= {path: scanner.save(path, None) for path in sorted(reached) if path not in before}
        unsaved = list(self._unsaved(footprint, before))
        store.commit()
        is_inside = all(is_below_any(path, before) for path in footprint.written)
        recording = Recording(
            self.project,
            before,
            saved_at,
            footprint.written,
            is_bounded=footprint.is_bounded,
            is_contained=footprint.is_bounded and is_inside and not unsaved,
            outlives_call=footprint.outlives_call,
            ignored=self._ignored,
        )
        return SavedFiles(began, recording, unsaved)

    def _tops(self, cwd: str) -> list[bytes]:
        """The project, the linked worktree that the command runs in, and what is watched outside them."""
        tops = [self.project]
        project = os.fsdecode(self.project)
        here = top_of(os.fsdecode(disk.real(cwd))) if cwd else None
        if here and os.path.isfile(f"{here}/.git"):
            tops += [os.fsencode(here) for each in in_worktrees(project) if top_of(each) == here]
        for path in map(disk.real, self._watched):
            if path.startswith(tuple(self._ignored)) or not is_below_any(path, tops):
                tops.append(path)
        return tops

    def _own_files(self) -> tuple[bytes, ...]:
        address = self._registry.ledger.store.address
        return disk.real(own_file_of(address)), disk.real(key_file_of(address)), *self._ignored

    def _unsaved(self, footprint: Footprint, before: Snapshot) -> Iterator[UnsavedPath]:
        # The repository's own folder is in every project, and is for the rules to protect.
        gaps = {
            path: entry
            for top, at_top in before.items()
            for path, entry in gaps_in(self.store, top, at_top)
            if path != top + b"/.git" and not (entry.skipped == "repository" and _has_top_below(path, before))
        }
        for destroyed in footprint.destroyed() if gaps else ():
            covered = [
                path
                for path, entry in gaps.items()
                if destroyed.covers(os.fsdecode(path), is_folder=entry.kind == "folder")
                and not (entry.skipped == "repository" and destroyed.spares(os.fsdecode(path)))
            ]
            for path in destroyed.among(covered):
                yield UnsavedPath(as_text(path, self.project), gaps.pop(path).skipped)

    def _named_in_rebuilt(self, scanner: Scanner, footprint: Footprint, before: Snapshot) -> Snapshot:
        """Someone may have patched a package, or left a file in `build`. It is saved when a command names it."""
        named: Snapshot = {}
        for path in footprint.mentioned:
            for top, at_top in before.items():
                folder, entry = entry_at(self.store, top, at_top, path) if is_below(path, top) else (top, None)
                if entry is None or entry.skipped != "rebuilt":
                    continue
                is_wanted = path in footprint.replaced and not (path == folder and rebuilt.is_installed(folder))
                if is_wanted or os.path.isfile(path):
                    named[path] = scanner.save(path, None)
        return named

    def _reached_unnamed(self, footprint: Footprint, before: Snapshot) -> Iterator[bytes]:
        """What a command destroys in folders that were left out: by a pattern, or with the folder above.

        Only its name says that `out` can be made again, and it may hold a week's results.
        """
        for destroyed in footprint.destroyed():
            start = destroyed.start
            if destroyed.only or start is None:
                continue
            for top in (each for each in before if is_below(start, each)):
                folder, entry = entry_at(self.store, top, before[top], start)
                for path, why in left_out_in(self.store, folder, entry):
                    is_whole = destroyed.deep and destroyed.covers(os.fsdecode(path), is_folder=False)
                    if is_whole and why == "rebuilt":
                        yield path
                    elif not is_whole and FOUND in destroyed.path:
                        yield from _matches_in(path, destroyed)

    def _changes_until_now(self, own: RecordedAction, not_before: int, *, is_late: bool) -> list[PathChange]:
        from tallystick.guard.snapshots.attribution import attributed

        before = own.recording.before
        scanner = Scanner(self.store, (*self._own_files(), *own.recording.ignored))
        after: Snapshot = {}
        for top, entry in before.items():
            # From the head where there is one, so that the next command's snapshot finds this work done.
            after[top] = scanner.project(top) if self.store.head(top) else scanner.save(top, entry)
        found = changes.between(self.store, before, after, disk.now())
        self.store.commit()
        if not found:
            return []
        found = changes.with_arrivals_marked(found, own.recording.saved_at)
        return list(attributed(self.store, own, found, self._others(own), not_before=not_before, is_late=is_late))

    def _others(self, own: RecordedAction) -> list[RecordedAction]:
        """Those that have run since it began, or are running."""

        def running(txn: ActionTransaction) -> list[str]:
            locks = txn.raw.states(RUNNING, int)
            records = [txn.require(key.removeprefix(RUNNING)) for key in locks if txn.locks.is_held(locks[key])]
            return [each.id for each in records if each.state is State.DISPATCHED]

        in_flight = (recorded(self.store, each) for each in self._registry.commit(running).run())
        found = {each.action: each for each in (*filter(None, in_flight), *ended_since(self.store, own.began))}
        found.pop(own.action, None)
        return list(found.values())

    def _allowing_for_prompt(self, change: PathChange) -> PathChange:
        """Claude Code itself adds a rule to this file when a person tells it not to ask again."""
        if not change.path.endswith((b"/.claude/settings.local.json", b"/.claude")) or change.after is None:
            return change
        try:
            old, new = (self._settings_but_permissions(side) for side in (change.before, change.after))
        except (ValueError, CopyUnavailable):
            return change
        return replace(change, author="another") if old == new else change

    def _settings_but_permissions(self, file: PathEntry | None) -> dict[str, Any]:
        if file is None or file.kind == "folder":
            return {}
        settings = msgspec.json.decode(self.store.get(file.copy), type=dict[str, Any])
        return {key: value for key, value in settings.items() if key != "permissions"}


def _moved_in(footprint: Footprint, before: Snapshot) -> Iterator[bytes]:
    """What a command moves into the project from outside. It is saved where it was, so an undo can take it back."""
    for source, target in footprint.moves:
        if is_below_any(target, before) and not (is_below_any(source, before) or _has_top_below(source, before)):
            yield source


def _matches_in(folder: bytes, destroyed: Destroyed) -> list[bytes]:
    """The whole folder, where there are many."""
    separator = os.fsencode(os.sep)
    files = (parent.replace(separator, b"/") + b"/" + name for parent, _, names in os.walk(folder) for name in names)
    matching = (each for each in files if destroyed.covers(os.fsdecode(each), is_folder=False))
    first = list(islice(matching, _MANY_MATCHES))
    return first if len(first) < _MANY_MATCHES else [folder]


def _has_top_below(folder: bytes, snapshot: Snapshot) -> bool:
    return any(is_below(top, folder) for top in snapshot)
