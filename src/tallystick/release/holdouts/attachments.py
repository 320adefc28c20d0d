"""Finds the pictures and PDFs that are sealed with a holdout's cases.

No suite is at hand to say which column is attached. So any cell that names such a file counts, and the custodian adds
the folders of those whose names only a template builds.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.evals.candidates.prompts import MAX_ATTACHMENT_BYTES, media_type_of, names_in
from tallystick.evals.datasets.seals import attachment_name
from tallystick.evals.datasets.tables import Row
from tallystick.system.filenames import relative_name

MAX_SEALED_BYTES = 512 * 2**20
"""Of one holdout's attachments, which a run holds in memory."""
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_LONGEST_NAME = 1024
_SIGNATURE_BYTES = 12


def find_attachments(rows: Sequence[Row], home: Path, folders: Iterable[Path]) -> dict[str, Path]:
    """By the name that a case would give each, which starts from `home`. Raises `InputError`."""
    found = {name: home / cell for name, cell in _possible_names(rows).items() if _is_attachment(home / cell)}
    for folder in folders:
        files = [path for path in sorted(folder.rglob("*")) if _is_attachment(path)]
        if not files:
            raise InputError("there is no picture or PDF in this folder. Check --attach.", str(folder))
        found |= {attachment_name(relative_name(path, home)): path for path in files}
    if sum(path.stat().st_size for path in found.values()) > MAX_SEALED_BYTES:
        limit = MAX_SEALED_BYTES >> 20
        raise InputError(f"The attachments are over the limit of {limit} MB in all. Shrink them, or seal in parts.")
    return found


def contents_of(found: Mapping[str, Path]) -> Iterator[tuple[str, bytes]]:
    return ((name, read_bytes(path, MAX_ATTACHMENT_BYTES)) for name, path in found.items())


def count_missing(rows: Sequence[Row], found: Collection[str]) -> int:
    """How many cells look like the name of a picture or a PDF that is not among them."""
    known = {PurePosixPath(name).name for name in found}
    named = (name for name in _possible_names(rows) if name.lower().endswith(_SUFFIXES))
    return sum(PurePosixPath(name).name not in known for name in named)


def as_few_paths(files: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for its files if it has no others. Their names may give away answers in a `.gitignore`."""
    by_folder: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        folder = file.parent.resolve()
        by_folder[folder].add(folder / file.name)
    for folder, own in by_folder.items():
        is_whole = all(each in own or each.name.startswith(".") for each in folder.iterdir())
        yield from [folder] if is_whole else sorted(own)


def _possible_names(rows: Sequence[Row]) -> dict[str, str]:
    """Each with its own spelling, which the file system may need."""
    names = (name for row in rows for cell in row.values() for name in names_in(cell))
    paths = (name for name in names if len(name) <= _LONGEST_NAME and "://" not in name)
    # To look for `//host/name`, Windows would connect to that host.
    return {attachment_name(path): path for path in paths if not path.startswith("//")}


def _is_attachment(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 - it never raises, whatever a cell holds
        return False
    try:
        with path.open("rb") as file:
            return media_type_of(file.read(_SIGNATURE_BYTES)) is not None
    except OSError as error:
        raise InputError(f"cannot read the file ({error.strerror}). Check its permissions.", str(path)) from None
