"""Finds what a command would remove or replace where no copy is kept: outside the project, and in `.git`."""

# These paths are text with marks in it, as in commands/.
# ruff: noqa: PTH112, PTH113

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Part, Touch
from tallystick.guard.commands.paths import is_within, resolved, spellings
from tallystick.guard.commands.repository import top_of, worktrees_of
from tallystick.guard.commands.shell.globs import names_in
from tallystick.guard.commands.shell.words import FOUND, FRESH, is_unbounded, may_be, split_options, values_of
from tallystick.guard.commands.shell.wrappers import GIT_OPTIONS, GIT_REVERTING
from tallystick.guard.protect import transfers
from tallystick.guard.protect.catalogue import Loss, catalogue

if TYPE_CHECKING:
    from tallystick.config import Project
    from tallystick.guard.commands.shell.reverts import Revert

# These are only ever aimed at a file that exists, so finding none now is no reason to pass them.
_DESTROYING = ("rm", "unlink", "shred", "rimraf", "find", "truncate")
_KEEPING = ("mkdir", "rmdir", "touch", "mkfifo", "trash", "gzip", "gunzip", "xz", "bzip2", "tallystick")
_PERMISSIONS = ("chmod", "chown", "chgrp", "chattr", "setfacl")
_DISCARDING = GIT_REVERTING - {"stash"}
_STREAMS = ("/dev/null", "/dev/zero", "/dev/std", "/dev/tty", "/dev/fd/", "/dev/pts/", "/dev/tcp/", "/dev/udp/")


class FileLosses:
    """For one call, made in the folder `cwd`. With `is_saved`, what it does in the project can be undone."""

    def __init__(self, project: Project, cwd: str, *, is_saved: bool) -> None:
        self._is_saved = is_saved
        self._project = project
        self._cwd = cwd
        self._sees_files = project.remote_home is None

    def here(self, part: Part) -> Loss | None:
        for touch in (*_destructive_touches(part), *transfers.also_replaced(part)):
            if kind := self._kind(part, touch):
                return Loss("files", kind, part.name or ">")
        if part.program == "git" and self._discards_elsewhere(part):
            return Loss("files", "outside_files", "git")
        if not self._is_saved and _discarded_work(part):
            return Loss("files", "unsaved_files", "git")
        if not all(map(self._may_unpack_in, transfers.unpacked_in(part))):
            return Loss("files", "outside_files", part.name)
        if not all(map(self._is_scratch_folder, transfers.uploaded_to(part))):
            return Loss("files", "remote_files", part.program)
        return None

    def elsewhere(self, part: Part) -> Loss | None:
        """For a command on another machine or in a container, where only scratch folders are free."""
        for touch in _destructive_touches(part):
            path = pathnames.normal(touch.path)
            is_routine = part.program in ("ln", "git", "curl", "wget")
            if not is_routine and (is_unbounded(path) or not self._is_scratch(path)):
                return Loss("files", "remote_files", part.name or ">")
        if not all(map(self._is_scratch_folder, (*transfers.unpacked_in(part), *transfers.uploaded_to(part)))):
            return Loss("files", "remote_files", part.program)
        return _discarded_work(part)

    def _kind(self, part: Part, touch: Touch) -> str | None:
        is_moved = part.program == "mv" and not touch.follows
        removes = part.program in (*_DESTROYING, *_PERMISSIONS) or any(map(_is_deleting_option, part.words))
        if is_unbounded(touch.path):
            return "unknown_files" if removes and part.program not in _PERMISSIONS else None
        path = spellings(touch)[0] if self._sees_files else pathnames.normal(touch.path)
        if self._is_scratch(path):
            return None
        if path.startswith("/dev/"):
            return "disk"
        if not (removes or is_moved or self._may_exist(path)):
            return None
        if any(is_within(path, tree) for tree in self._trees):
            is_history = part.program not in (*_PERMISSIONS, "git") and self._is_history(path, removes=removes)
            if is_history:
                return "repository"
            return None if self._is_saved or is_moved or part.program in _PERMISSIONS else "unsaved_files"
        if is_moved and os.path.isfile(path) and "/dev/null" not in part.words:
            return None  # It can be moved back.
        return "permissions" if part.program in _PERMISSIONS else "outside_files"

    def _may_exist(self, path: str) -> bool:
        if not self._sees_files or pathnames.is_on_network(path):
            return FRESH not in path
        return os.path.lexists(pathnames.parent(path.partition(FOUND)[0]) if FOUND in path else path)

    def _is_history(self, path: str, *, removes: bool) -> bool:
        path = pathnames.comparable(path)
        if ".git" in path.lower().split("/"):
            return not path.endswith(".lock") and "/.git/hooks/" not in path
        if not removes:
            return False
        if FOUND in path:
            return path.endswith(f"{FOUND}.git") or any(may_be(path, f"{tree}/.git/HEAD") for tree in self._trees)
        return path in self._trees or (self._sees_files and os.path.isdir(f"{path}/.git"))

    def _is_scratch(self, path: str) -> bool:
        """A home folder or a project may itself be in /tmp, and then neither it nor what is beside it is scratch."""
        for folder in self._scratch:
            if not is_within(path, folder) or (is_within(folder, path) and not is_within(folder, self._homes[0])):
                continue
            kept = [each for each in self._kept if is_within(each, folder) and not is_within(folder, each)]
            if not any(is_within(path, each) or is_within(each, path) for each in kept):
                return True
        return False

    def _is_scratch_folder(self, folder: str) -> bool:
        return not is_unbounded(folder) and self._is_scratch(pathnames.normal(f"{folder}/{FRESH}"))

    def _is_free(self, path: str) -> bool:
        return self._is_scratch(path) or any(is_within(path, tree) for tree in self._trees)

    def _may_unpack_in(self, folder: str) -> bool:
        """The archive is not read, so anything that is already in the folder may be replaced."""
        if is_unbounded(folder):
            return False
        folder = self._real(folder)
        if self._is_free(f"{folder}/{FRESH}") or FRESH in folder:
            return True
        return self._sees_files and FOUND not in folder and not names_in(folder)

    def _discards_elsewhere(self, part: Part) -> bool:
        revert = _revert(part)
        if revert is None:
            return False
        settings = split_options(part.words[1:], GIT_OPTIONS, leading=True)[0]
        folder = part.absolute(*values_of(settings, "-C --work-tree"))
        if is_unbounded(folder):
            return _discarded_work(part) is not None
        folder = self._real(folder)
        # Wherever it is run, `reset --hard` covers the whole repository, of which the project may be only one folder.
        top = (self._sees_files and top_of(folder)) or folder
        paths = [top if each.startswith(":") else pathnames.join(folder, each) for each in revert.paths]
        if not (_discarded_work(part) or revert.untracked):
            paths = [each for each in paths if self._sees_files and os.path.lexists(each)]  # The rest are branches.
        return not all(self._is_free(self._real(each)) for each in paths if not is_unbounded(each))

    def _real(self, path: str) -> str:
        return resolved(path) if self._sees_files else pathnames.normal(path)

    @cached_property
    def _trees(self) -> list[str]:
        """The project's folder, and the same in the linked worktree that the call is made in."""
        trees = [self._real(pathnames.full(self._project.folder))]
        cwd = self._real(self._cwd)
        trees += [each for each in worktrees_of(self._project) if is_within(cwd, each)]
        return [pathnames.comparable(each) for each in trees]

    @cached_property
    def _homes(self) -> list[str]:
        """A command's `~` may be read as this machine's, even where the call comes from another."""
        homes = self._reader.home, self._project.remote_home
        return [self._real(pathnames.full(each)) for each in homes if each]

    @cached_property
    def _reader(self) -> pathnames.PathReader:
        return pathnames.PathReader.at(self._cwd, self._project.remote_home)

    @cached_property
    def _kept(self) -> list[str]:
        return [*self._homes, *self._trees, *map(pathnames.parent, self._trees)]

    @cached_property
    def _scratch(self) -> list[str]:
        folders = [each for each in catalogue().scratch if each.startswith("/")]
        folders += [home + each[1:] for each in catalogue().scratch if each.startswith("~") for home in self._homes]
        if self._sees_files and (given := os.environ.get("TMPDIR", "")).strip("/"):
            folders.append(resolved(given))
        if self._reader.on_windows:
            folders += [self._real(self._reader.variable(name) or "") for name in ("TEMP", "TMP")]
        return folders


def _destructive_touches(part: Part) -> list[Touch]:
    """A file tool's edit is left out, since the file is saved first wherever it is."""
    touches = [each for each in part.touches if each.access == "write" and not (each.appends or each.edit)]
    if not touches or part.program in _KEEPING:
        return []
    options = split_options(part.words[1:])[0]
    if part.program in _PERMISSIONS and not values_of(options, "-R --recursive"):
        return []
    if part.program == "tee" and values_of(options, "-a --append"):
        return []
    if part.program in ("cp", "mv") and values_of(options, "-n --no-clobber"):
        touches = [each for each in touches if not each.follows]
    return [each for each in touches if not each.path.startswith(_STREAMS)]


def _is_deleting_option(word: str) -> bool:
    return word.startswith(("--delete", "--remove-source-files"))


def _revert(part: Part) -> Revert | None:
    """For a git command that throws away uncommitted changes. A stash keeps them."""
    if part.program != "git" or _DISCARDING.isdisjoint(part.words):
        return None
    from tallystick.guard.commands.shell.reverts import revert_of

    return None if "stash" in part.words else revert_of(part, [])


def _discarded_work(part: Part) -> Loss | None:
    """For a git command that throws away uncommitted changes in a whole working tree."""
    revert = _revert(part)
    if revert and any(each in (".", ":/") for each in revert.paths):
        return Loss("files", "remote_files", "git")
    return None
