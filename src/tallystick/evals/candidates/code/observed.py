"""What a candidate's code was seen to depend on as it ran: the project's files, and systems outside the process."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import msgspec

from tallystick.digest import digest
from tallystick.evals.candidates.code.snapshot import is_secret_file

ABSENT = "absent"
CHANGED = "changed while it was being tested"

_SHAPES_ANSWERS = re.compile(r"MODEL|PROMPT|TEMPERATURE|EFFORT|THINKING|MAX_TOKENS|TOP_[PK]", re.IGNORECASE)
_MAY_BE_SECRET = re.compile(r"KEY|SECRET|PASS|PWD|TOKEN(?!S)|AUTH|CREDENTIAL|UR[IL]|DSN", re.IGNORECASE)


class Observed(msgspec.Struct, omit_defaults=True):
    """Paths are absolute."""

    files: dict[str, str] = {}
    """The `fingerprint` of each file that was opened to be read."""
    written: set[str] = set()
    listed: set[str] = set()
    """Folders whose contents were listed."""
    models: set[str] = set()
    """The addresses of the model APIs that were called."""
    outside: set[str] = set()
    """Every other host and program that was reached. What answers there can change while no file does."""
    acting_models: set[str] = set()
    """The models for which a trial's guard was told that it made calls."""

    def add(self, other: Observed) -> None:
        for path, found in other.files.items():
            note_file(self.files, path, found)
        self.written |= other.written
        self.listed |= other.listed
        self.models |= other.models
        self.outside |= other.outside
        self.acting_models |= other.acting_models

    def without(self, known: Observed) -> Observed:
        return Observed(
            {path: found for path, found in self.files.items() if known.files.get(path) != found},
            self.written - known.written,
            self.listed - known.listed,
            self.models - known.models,
            self.outside - known.outside,
            self.acting_models - known.acting_models,
        )

    def inputs(self) -> dict[str, str]:
        """The files that the code read and did not write."""
        return {path: found for path, found in self.files.items() if path not in self.written}


def note_file(files: dict[str, str], name: str, found: str) -> None:
    """A file that is seen with two contents counts as `CHANGED`."""
    if files.setdefault(name, found) != found:
        files[name] = CHANGED


def fingerprint(path: Path) -> str:
    """A file's digest. A secret's could be used to test guesses, so it is known by when it was saved."""
    try:
        if is_secret_file(path):
            return f"saved at {path.stat().st_mtime_ns}"
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    except OSError:
        return ABSENT


def settings_digest(secret: Path) -> str:
    """Of the lines of a `.env` file that say how a model is asked, such as `MODEL=…`. No other line goes into it."""
    settings = {}
    if ".env" in secret.name:
        for line in secret.read_text("utf-8-sig", "replace").splitlines():
            found = re.fullmatch(r"\s*(?:export\s+)?(\w+)\s*=(.*)", line)
            if found and _SHAPES_ANSWERS.search(found[1]) and not _MAY_BE_SECRET.search(found[1]):
                settings[found[1]] = found[2].partition(" #")[0].strip().strip("\"'")
    return digest(settings)
