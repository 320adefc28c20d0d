"""Reads and makes files, links and folders exactly as they are, for those who keep copies. No link is followed.

Paths are absolute bytes with forward slashes, so every name survives. A *mode* is what a copy keeps besides the
content: the permission bits, or on Windows a few attributes and whether the file is more private than its folder.
"""

# A Path cannot hold bytes, and is slow for thousands of files.
# ruff: noqa: PTH101, PTH102, PTH105, PTH106, PTH108, PTH115, PTH120, PTH123, PTH208, PTH211

from __future__ import annotations

import os
import stat
import struct
import sys
from functools import cache
from typing import Any, Literal, NamedTuple

Kind = Literal["file", "link", "folder"]
Stamp = tuple[int, int, int, int]
"""When a file last changed in any way, when it was written, its size and its number. Any change shows in the first.

That is 0 on a disk that keeps no such time.
"""


class DiskNode(NamedTuple):
    kind: Kind | None
    """None for what has no content, such as a socket."""
    mode: int
    stamp: Stamp


_FROM_WORKING_FOLDER = -100  # AT_FDCWD
_NOT_THROUGH_A_LINK = 0x100  # AT_SYMLINK_NOFOLLOW
_BIRTH_AND_NAMES = 0x800 | 0x4  # STATX_BTIME | STATX_NLINK
_STATX = struct.Struct("=I12xI60xqI164x")
"""Of `struct statx`: what it has filled in, the number of names, and the birth in seconds and nanoseconds."""


def birth_of_sole_name(path: bytes) -> int | None:
    """When a file was made, in nanoseconds, which a move keeps. None if unknown, or if the file has a second name.

    Only Linux is asked. macOS dates a copy's birth back with its other times, and Windows gives a new file the birth
    of one that had its name a moment ago, so there an old birth does not show a move.
    """
    import ctypes

    statx = _statx()
    found = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_FROM_WORKING_FOLDER, path, _NOT_THROUGH_A_LINK, _BIRTH_AND_NAMES, found):
        return None
    filled, names, seconds, nanoseconds = _STATX.unpack(found.raw)
    if filled & _BIRTH_AND_NAMES != _BIRTH_AND_NAMES or names > 1 or not seconds:
        return None
    return int(seconds * 10**9 + nanoseconds)


@cache
def _statx() -> Any:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


if sys.platform == "win32":
    import _winapi
    import errno
    import msvcrt
    from collections.abc import Callable
    from contextlib import suppress
    from pathlib import Path

    from tallystick.system import files, win32

    _KEPT_ATTRIBUTES = stat.FILE_ATTRIBUTE_READONLY | stat.FILE_ATTRIBUTE_HIDDEN | stat.FILE_ATTRIBUTE_SYSTEM
    _PRIVATE = 0x100
    _LEADS_TO_FOLDER = 0x200
    _JUNCTION = 0x400
    _NAMES_ANOTHER = 0x20000000
    """Set in the tag of each kind of link. OneDrive's files have a tag too, without it."""
    _IN_THE_CLOUD = stat.FILE_ATTRIBUTE_OFFLINE | 0x400000  # FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS
    _ITSELF = win32.FOLDERS_TOO | 0x200000  # FILE_FLAG_OPEN_REPARSE_POINT
    _LITERALLY = "\\\\?\\"

    def _literal(path: bytes) -> str:
        """In this form a path may be over 260 letters, and `nul` or `notes.`, which Git Bash can make, are files."""
        text = os.fsdecode(path).replace("/", "\\")
        return _LITERALLY + (f"UNC{text[1:]}" if text.startswith("\\\\") else text)

    def _facts(path: str) -> win32.FileFacts:
        handle = win32.open_handle(path, win32.READ_ATTRIBUTES, flags=_ITSELF)
        try:
            return win32.facts_of(handle)
        finally:
            win32.close(handle)

    def node_at(path: bytes) -> DiskNode:
        name = _literal(path)
        try:
            attributes, stamp = _facts(name)
        except OSError as error:
            if error.errno == errno.EINVAL:  # No file can have a name such as `a*b`.
                raise FileNotFoundError(errno.ENOENT, error.strerror, name) from None
            raise
        is_folder = attributes & stat.FILE_ATTRIBUTE_DIRECTORY
        tag = os.lstat(name).st_reparse_tag if attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT else 0
        if tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
            return DiskNode("link", _JUNCTION, stamp)
        if tag & _NAMES_ANOTHER:
            return DiskNode("link", _LEADS_TO_FOLDER if is_folder else 0, stamp)
        mode = attributes & _KEPT_ATTRIBUTES
        with suppress(OSError):
            if not files.is_private(Path(_literal(os.path.dirname(path)))) and files.is_private(Path(name)):
                mode |= _PRIVATE
        return DiskNode("folder" if is_folder else "file", mode, stamp)

    def stamps_in(folder: bytes, names: list[bytes]) -> list[Stamp]:
        """Each file is asked. A folder's listing is quicker, but is out of date for a file that is open."""
        prefix = _literal(folder).rstrip("\\") + "\\"
        return [_facts(prefix + os.fsdecode(name)).stamp for name in names]

    def read(path: bytes, most: int) -> tuple[bytes, Stamp]:
        """Up to `most` bytes, and the stamp once they are read. It is in no other program's way meanwhile."""
        name = _literal(path)
        if _facts(name).attributes & _IN_THE_CLOUD:
            raise OSError(errno.EIO, "reading it would download it", name)
        handle = win32.open_handle(name, win32.GENERIC_READ)
        with open(msvcrt.open_osfhandle(handle, os.O_NOINHERIT), "rb") as file:
            return file.read(most), win32.facts_of(handle).stamp

    def names_in(folder: bytes) -> list[bytes]:
        return [os.fsencode(name) for name in os.listdir(_literal(folder))]

    def target_of(link: bytes) -> bytes:
        try:
            return os.fsencode(os.readlink(_literal(link)))
        except ValueError:
            raise OSError(errno.EIO, "it is a link of WSL's or of a container's") from None

    def make_file(path: bytes, mode: int) -> int:
        """Gives the new file's descriptor. Call `set_mode` once it is written."""
        opener = files.open_private if mode & _PRIVATE else os.open
        return opener(_literal(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY)

    def make_folder(path: bytes, mode: int | None) -> None:
        """Call `set_mode` once it is filled. With no mode, it is as any new folder."""
        if (mode or 0) & _PRIVATE:
            win32.make_private_folder(_literal(path))
        else:
            os.mkdir(_literal(path))

    def make_link(path: bytes, target: bytes, mode: int) -> None:
        """A junction's target must exist, and a symbolic link takes Developer Mode or an administrator."""
        if mode == _JUNCTION:
            _winapi.CreateJunction(os.fsdecode(target).removeprefix(_LITERALLY), _literal(path))
        else:
            os.symlink(os.fsdecode(target), _literal(path), target_is_directory=mode == _LEADS_TO_FOLDER)

    def set_mode(path: bytes, mode: int) -> None:
        name = _literal(path)
        attributes = _facts(name).attributes & ~_KEPT_ATTRIBUTES | mode & _KEPT_ATTRIBUTES
        win32.set_attributes(name, attributes or stat.FILE_ATTRIBUTE_NORMAL)

    def open_up(folder: bytes) -> int | None:
        """Gives the mode to put back. There is none here, where a read-only folder still takes new files."""
        return None

    def remove(path: bytes) -> None:
        """A file, a link or an empty folder, even if it is read-only."""
        found = node_at(path)
        delete = os.rmdir if found.kind == "folder" else os.unlink
        _while_writable(path, found, lambda: delete(_literal(path)))

    def put_over(draft: bytes, path: bytes) -> None:
        """Moves a file or a link into the place of any that is there."""
        try:
            found = node_at(path)
        except FileNotFoundError:
            found = None
        if found and found.kind != "folder" and (found.mode | node_at(draft).mode) & (_LEADS_TO_FOLDER | _JUNCTION):
            remove(path)  # To Windows such a link is a folder, which neither replaces nor is replaced.
            found = None
        _while_writable(path, found, lambda: os.replace(_literal(draft), _literal(path)))

    def _while_writable(path: bytes, found: DiskNode | None, change: Callable[[], None]) -> None:
        if not (found and found.mode & stat.FILE_ATTRIBUTE_READONLY):
            files.when_free(change)
            return
        set_mode(path, found.mode & ~stat.FILE_ATTRIBUTE_READONLY)
        try:
            files.when_free(change)
        except OSError:
            set_mode(path, found.mode)
            raise

else:
    from operator import attrgetter

    _KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}
    _stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")

    def node_at(path: bytes) -> DiskNode:
        found = os.lstat(path)
        kind = _KINDS.get(stat.S_IFMT(found.st_mode))
        # A link's own mode means nothing, and cannot be set everywhere.
        return DiskNode(kind, 0 if kind == "link" else stat.S_IMODE(found.st_mode), _stamp_of(found))

    def stamps_in(folder: bytes, names: list[bytes]) -> list[Stamp]:
        """Nearly all the time of saving an unchanged project is spent here."""
        lstat = os.lstat
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            return [_stamp_of(lstat(name, dir_fd=handle)) for name in names]
        finally:
            os.close(handle)

    def read(path: bytes, most: int) -> tuple[bytes, Stamp]:
        """Up to `most` bytes, and the stamp once they are read. A pipe in the file's place is not waited for."""
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(most) or b""
            return data, _stamp_of(os.fstat(file.fileno()))

    names_in = os.listdir
    target_of = os.readlink
    set_mode = os.chmod
    put_over = os.replace

    def make_file(path: bytes, mode: int) -> int:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def make_folder(path: bytes, mode: int | None) -> None:
        os.mkdir(path, 0o777 if mode is None else 0o700)

    def make_link(path: bytes, target: bytes, mode: int) -> None:
        os.symlink(target, path)

    def open_up(folder: bytes) -> int | None:
        """Lets its owner change the folder. Gives the mode to put back, if that took a change."""
        found = node_at(folder)
        if found.kind != "folder" or os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            return None
        os.chmod(folder, found.mode | stat.S_IRWXU)
        return found.mode

    def remove(path: bytes) -> None:
        if node_at(path).kind == "folder":
            os.rmdir(path)
        else:
            os.unlink(path)
