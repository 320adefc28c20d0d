"""What a snapshot records of one name in a folder, and of a whole folder."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec

from tallystick.system.nodes import Kind, Stamp

EntryKind = Kind
Skipped = Literal["", "rebuilt", "repository", "too_large", "too_many", "unreadable", "changing", "no_room", "no_time"]
"""Why there is no copy."""


class PathEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: EntryKind
    mode: int
    stamp: Stamp
    copy: bytes = b""
    """The id in the store of a file's content, a link's target, or a folder's `FolderListing`."""
    skipped: Skipped = ""
    is_settled: bool = False
    """While the stamp stays as it is, so does all else that is recorded here."""
    has_gaps: bool = False
    """Of a folder: something below it has no copy, and is not rebuilt."""

    @property
    def size(self) -> int:
        return self.stamp[2]

    @property
    def is_lost(self) -> bool:
        """Were it destroyed, it could be neither restored nor made again."""
        return self.skipped not in ("", "rebuilt")


class FolderListing(msgspec.Struct, array_like=True, gc=False):
    """A folder's entries. Folders are apart from files and links, since a snapshot has to go on into them."""

    files: dict[bytes, PathEntry] = {}
    folders: dict[bytes, PathEntry] = {}

    def get(self, name: bytes) -> PathEntry | None:
        return self.files.get(name) or self.folders.get(name)


Snapshot = dict[bytes, PathEntry | None]
"""What is at each of some absolute paths: the project's folder, and whatever else a call makes it worth saving."""


def is_same(one: PathEntry | None, other: PathEntry | None) -> bool:
    """Leaving aside times, and what is inside a folder."""
    if one is None or other is None:
        return one is other
    if (one.kind, one.mode) != (other.kind, other.mode):
        return False
    if one.kind == "folder":
        return True
    if one.copy and other.copy:
        return one.copy == other.copy
    return one.stamp[1:] == other.stamp[1:]


def is_below(path: bytes, folder: bytes) -> bool:
    """Also for the folder itself."""
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def is_below_any(path: bytes, folders: Iterable[bytes]) -> bool:
    return any(is_below(path, folder) for folder in folders)


def as_text(path: bytes, project: bytes = b"") -> str:
    """For people: from the project's folder where it is inside that, and with bytes that are no text spelled out."""
    if project and is_below(path, project):
        path = path[len(project) :].lstrip(b"/") or b"."
    return path.decode(errors="backslashreplace")
