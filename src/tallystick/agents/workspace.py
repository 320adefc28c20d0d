"""The files in a trial's folder."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tallystick.evals.candidates.trace import ChangedFile
from tallystick.system.files import is_link

OWN = ".tallystick"
LARGEST_TEXT = 64 * 1024
ALL_TEXT = 2**20


def files_in(folder: Path, *, follow_links: bool = False) -> Iterator[Path]:
    """In a workspace no link is followed, so that nothing outside it can be read through one."""
    for parent, folders, names in os.walk(folder, followlinks=follow_links):
        wanted = (each for each in folders if each not in (OWN, ".git", "__pycache__"))
        folders[:] = sorted(each for each in wanted if follow_links or not is_link(Path(parent, each)))
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and (follow_links or not path.is_symlink()):
                yield path


def digests(folder: Path, *, follow_links: bool = False) -> dict[str, str]:
    found = {}
    for path in files_in(folder, follow_links=follow_links):
        with path.open("rb") as file:
            found[path.relative_to(folder).as_posix()] = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return found


def artifacts(folder: Path, before: dict[str, str]) -> dict[str, ChangedFile]:
    """The files that are new, changed or gone."""
    now = digests(folder)
    room = ALL_TEXT
    found = {name: ChangedFile(digest, 0, removed=True) for name, digest in before.items() if name not in now}
    for name, digest in now.items():
        if digest != before.get(name):
            artifact = ChangedFile(digest, (folder / name).stat().st_size)
            found[os.fsencode(name).decode(errors="replace")] = artifact
            if artifact.size <= min(room, LARGEST_TEXT):
                with suppress(UnicodeDecodeError):
                    artifact.text = (folder / name).read_text(encoding="utf-8-sig")
                    room -= artifact.size
    return found
