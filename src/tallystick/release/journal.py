"""`tallystick.history`: what must outlive a ledger, in a small file for git. It holds no text of any case.

Each line names an earlier one by its digest, so an edit or a gap shows, and two branches can be joined. The ledger
keeps a copy of every line that it has seen, so taking the file back to an older version gives nothing back there.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tallystick import config
from tallystick.digest import canonical, digest
from tallystick.documents.text import read_bytes
from tallystick.errors import TallystickError
from tallystick.evals.candidates.code.snapshot import HISTORY_FILE
from tallystick.ledger import Ledger, Transaction
from tallystick.release.entries import ANY_ENTRY, Entry, Sealed
from tallystick.release.holdouts.holdouts import CustodyError
from tallystick.system.files import replace, require_file_name, sync_folder
from tallystick.system.locks import folder_locked

E = TypeVar("E", bound=Entry)

FILE_NAME = HISTORY_FILE
FORMAT = 2
"""Each line states its own, since a history is never rewritten. A line that states none is of format 1."""
_SUBJECT = "history"


class Journal:
    def __init__(self, folder: Path, ledger: Ledger | None) -> None:
        self.path = _home(folder) / FILE_NAME
        self.ledger = ledger
        self._load()

    @property
    def head(self) -> str | None:
        return next(reversed(self._lines), None)

    def of(self, kind: type[E]) -> list[E]:
        """Oldest first."""
        return sorted((entry for entry in self._entries if isinstance(entry, kind)), key=lambda entry: entry.at)

    @contextmanager
    def writing(self) -> Iterator[list[Entry]]:
        """Reads the file again under a lock. What is put in the list is on disk when the block ends."""
        with ExitStack() as held:
            try:
                held.enter_context(folder_locked(self.path.parent))
            except OSError as error:
                raise CustodyError(f"cannot write the history ({error.strerror}).", str(self.path)) from None
            if self.ledger:
                held.enter_context(self.ledger.store.only_host())
            self._load()
            added: list[Entry] = []
            yield added
            self._append(added)

    def add(self, entry: E) -> E:
        with self.writing() as added:
            added.append(entry)
        return entry

    def has_holdout(self, holdout: str) -> bool:
        return any(each.holdout == holdout for each in self.of(Sealed))

    def _load(self) -> None:
        self._lines: dict[str, dict[str, Any]] = {}
        text = read_bytes(self.path).removeprefix(b"\xef\xbb\xbf") if self.path.exists() else b""
        for number, line in enumerate(text.splitlines(), 1):
            if line.strip():
                self._take(line, number)
        self._in_file = set(self._lines)
        self._ends_whole = not text or text.endswith(b"\n")
        copies = [event.facts(dict[str, Any]) for event in self.ledger.events(_SUBJECT)] if self.ledger else []
        self._in_ledger = {each["digest"] for each in copies}
        self._lines |= {each["digest"]: each for each in copies}
        self._entries = [msgspec.convert(line, ANY_ENTRY) for line in self._lines.values()]

    def _take(self, line: bytes, number: int) -> None:
        try:
            found = msgspec.json.decode(line, type=dict[str, Any])
            is_linked = found["after"] is None or found["after"] in self._lines
            if found.get("format", 1) > FORMAT:
                raise CustodyError(
                    f"this line has format {found['format']}. Upgrade Tallystick.", f"{self.path}:{number}"
                )
            if is_linked and found["digest"] == _digest_of(found):
                msgspec.convert(found, ANY_ENTRY)
                self._lines[found["digest"]] = found
                return
            problem = "this line was edited, or one before it was removed. Restore the file from git"
        except msgspec.ValidationError:
            problem = "this line is of a kind that this Tallystick does not know. Upgrade it"
        except (ValueError, LookupError, TypeError, RecursionError):
            problem = "this line cannot be read. After a merge, keep both sides' lines and remove git's markers"
        raise CustodyError(f"{problem}.", f"{self.path}:{number}")

    def _append(self, added: list[Entry]) -> None:
        for entry in added:
            entry.at = entry.at or datetime.now(UTC).isoformat(timespec="microseconds")
            line = msgspec.json.decode(msgspec.json.encode(entry)) | {"after": self.head, "format": FORMAT}
            line["digest"] = _digest_of(line)
            self._lines[line["digest"]] = line
        new = [line for name, line in self._lines.items() if name not in self._in_file]
        existed = self.path.exists()
        before = read_bytes(self.path) if existed else b""
        is_changed = bool(added or (new and existed))
        if is_changed:
            start = before if self._ends_whole else before + b"\n"
            self._write(start + b"".join(canonical(line) + b"\n" for line in new))

        def copy(transaction: Transaction) -> None:
            for name, line in self._lines.items():
                if name not in self._in_ledger:
                    transaction.append(_SUBJECT, line["kind"], line)

        try:
            if self.ledger:
                self.ledger.commit(copy)
        except TallystickError:
            # The command is about to say that it failed, so its lines must not stand. Neither step needs free space.
            if is_changed and existed:
                os.truncate(self.path, len(before))
            elif is_changed:
                self.path.unlink()
            raise
        self._load()

    def _write(self, data: bytes) -> None:
        """Appending in place could leave half a line, which would make the whole history unreadable."""
        try:
            write_whole(self.path.resolve(), data)
        except OSError as error:
            raise CustodyError(f"cannot write the history ({error.strerror}).", str(self.path)) from None


def write_whole(file: Path, data: bytes) -> None:
    """After a kill or a full disk, the file is as it was or has all of `data`. Call it under the history's lock."""
    require_file_name(file)
    draft = file.with_name(f".{file.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as opened:
            if file.exists():
                file.open("ab").close()  # A rename would go past a file that was made read-only.
                shutil.copymode(file, draft)
            opened.write(data)
            opened.flush()
            os.fsync(opened.fileno())
        replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(file.parent)


def _home(folder: Path) -> Path:
    """With no `tallystick.yaml` to mark the project, the nearest history at or above the folder serves."""
    if (folder / config.FILE_NAME).is_file():
        return folder
    return next((each for each in (folder, *folder.resolve().parents) if (each / FILE_NAME).is_file()), folder)


def _digest_of(line: dict[str, Any]) -> str:
    return digest({key: value for key, value in line.items() if key != "digest"})[-32:]
