"""Backs a file up before Claude Code writes it, reads it back after, and restores it only if no one has changed it.

The backup names a `copy` in the snapshot store. One that format 1 stored has the `content` itself.
"""

from __future__ import annotations

import os
import time
from binascii import a2b_base64
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from tallystick.guard.actions.action import Action, Preview, Readback, current_action
from tallystick.guard.errors import NotApplied
from tallystick.guard.snapshots import disk, restoring
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import PathEntry
from tallystick.guard.snapshots.recordings import RecordedAction, Recording, recorded
from tallystick.guard.snapshots.sites import StoreSite
from tallystick.guard.snapshots.store import MB, CopyUnavailable, SnapshotStore
from tallystick.integrations.claude_code import edits
from tallystick.system import nodes

PATHS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}
_CONTENTS = ("content", "old_string", "new_string", "edits", "new_source")


class _Response(msgspec.Struct):
    """What a file tool says that it found in the file. NotebookEdit has a spelling of its own."""

    type: Any = None
    text: Any = msgspec.field(default=None, name="originalFile")
    notebook: Any = msgspec.field(default=None, name="original_file")


def callbacks(store: SnapshotStore) -> dict[str, Any]:
    return {
        "contents": _CONTENTS,
        "preview": _preview,
        "backup": partial(_back_up, store),
        "readback": partial(_read_back, store),
        "compensate": partial(_restore, store),
        "undo_readback": partial(_is_restored, store),
        "settles_within": 0,
    }


def fingerprint(path: Path) -> str | None:
    """None where there is nothing. A link or a folder in a file's place equals no file."""
    if path.resolve() != path or (path.exists() and not path.is_file()):
        return "not a file"
    try:
        return sha256(path.read_bytes()).hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None


def edited_file(store: SnapshotStore, backup: dict[str, Any]) -> Path:
    return _followed(store, backup, backup["path"])


def _followed(store: SnapshotStore, backup: dict[str, Any], path: str) -> Path:
    """Where a path of the backup is now, since the project may have been moved."""
    then = StoreSite(*map(bytes.fromhex, backup.get("site", ())))
    return Path(os.fsdecode(then.path_at(store.site, os.fsencode(Path(path).as_posix()))))


def left_by(action: Action) -> Any:
    """The fingerprint of what the action wrote, where that is known."""
    return (action.evidence or {}).get("written", "unknown")


def _target(action: Action) -> Path:
    return Path(action.args[PATHS[action.tool]]).expanduser().resolve()


def _lacks_content(backup: dict[str, Any]) -> bool:
    return bool(backup["digest"]) and not backup.get("copy") and backup.get("content") is None


def _before(store: SnapshotStore, backup: dict[str, Any]) -> bytes | None:
    if _lacks_content(backup):
        raise NotApplied(f"{backup['path']} has no backup, as it is too large or not a file")
    if not backup["digest"]:
        return None
    if not backup.get("copy"):
        return a2b_base64(backup["content"])
    try:
        with store.opened():
            return store.get(bytes.fromhex(backup["copy"]))
    except CopyUnavailable as error:
        raise NotApplied(str(error)) from None


def _kept(store: SnapshotStore, action_id: str, path: Path, content: bytes | None, mode: int | None) -> str | None:
    """Saves what the edit replaces, and gives the id of the copy."""

    name = disk.real(path)

    def keep() -> str | None:
        before = None
        if content is not None:
            before = PathEntry("file", mode or 0, (0, 0, len(content), 0), store.put(content, tightly=True))
        recording = Recording(written=[name], is_bounded=True, is_contained=True)
        recording.edit = PathChange(name, before, None, 0)
        RecordedAction(action_id, store.clock(), None, recording).keep(store)
        return before.copy.hex() if before else None

    return store.run(keep)


def note_written(store: SnapshotStore, action_id: str, *, is_verified: bool) -> None:
    """So that a command which was running meanwhile is not taken for the edit's author."""

    def note() -> None:
        own = recorded(store, action_id)
        if own and own.ended is None and (edit := own.recording.edit):
            if is_verified:
                own.recording.edit = msgspec.structs.replace(edit, after=restoring.look(store, edit.path))
            own._replace(ended=store.clock()).keep(store)

    store.run(note)


def is_too_large(store: SnapshotStore, path: Path) -> bool:
    return path.is_file() and path.stat().st_size > store.settings.max_file_mb * MB


def _preview(action: Action) -> Preview:
    from difflib import unified_diff

    path = _target(action)
    summary = f"{'Change' if path.exists() else 'Create'} {path}"
    before = edits.text_of(path.read_bytes()).replace("\r\n", "\n") if path.is_file() else ""
    if action.tool == "NotebookEdit" or not (after := edits.intended(action.tool, action.args, before)):
        return Preview(summary, fingerprint(path), {key: action.args[key] for key in _CONTENTS if key in action.args})
    lines = list(unified_diff(before.split("\n"), after[0].split("\n"), lineterm=""))[2:]
    return Preview(summary, fingerprint(path), "\n".join(lines).encode(errors="replace").decode())


def _back_up(store: SnapshotStore, action: Action) -> dict[str, Any]:
    path = _target(action)
    content = path.read_bytes() if path.is_file() and not is_too_large(store, path) else None
    found = disk.status(disk.real(path))
    mode = found.mode if found else None
    return {
        "path": str(path),
        "site": [each.hex() for each in store.site],
        "digest": fingerprint(path) if content is None else sha256(content).hexdigest(),
        "copy": _kept(store, action.id, path, content, mode),
        "mode": mode,
        "changed_at": found.stamp[0] / 1e9 if found else 0,
        "new_folders": [str(folder) for folder in path.parents if not folder.exists()],
    }


def renewed_backup(
    store: SnapshotStore, action_id: str, backup: dict[str, Any], response: msgspec.Raw
) -> dict[str, Any] | None:
    """The backup was made before Claude Code's own prompt, during which a person may have changed the file.

    The tool's response has the text that it replaced. Where that is not what was backed up, this is a backup of it.
    """
    try:
        found = msgspec.json.decode(response, type=_Response)
    except ValueError:
        return None
    text = found.notebook if found.text is None else found.text
    if _lacks_content(backup):
        return None
    path = edited_file(store, backup)
    if found.type == "create":
        return (
            backup | {"digest": None, "copy": _kept(store, action_id, path, None, None)} if backup["digest"] else None
        )
    if not isinstance(text, str):
        return backup | {"digest": "unknown"} if not backup["digest"] and found.type == "update" else None
    if sha256(text.encode()).hexdigest() == backup["digest"]:
        return None
    before = _before(store, backup)
    if edits.is_same(before or b"", text):
        return None
    content = (text.replace("\n", "\r\n") if b"\r\n" in (before or b"") else text).encode()
    mode = nodes.node_at(disk.real(path)).mode if backup["mode"] is None else backup["mode"]
    copy = _kept(store, action_id, path, content, mode)
    return backup | {"digest": sha256(content).hexdigest(), "copy": copy, "mode": mode, "changed_at": time.time()}


def after_failure(action: Action) -> Readback:
    """When the tool itself says that it failed, whatever is new in the file may be anyone's."""
    if fingerprint(Path(action.backup["path"])) != action.backup["digest"]:
        raise LookupError("the file has changed, by the tool or by someone else")
    return Readback.absent()


def _read_back(store: SnapshotStore, action: Action) -> Readback:
    backup = action.backup
    path = edited_file(store, backup)
    now = path.read_bytes() if path.is_file() else None
    digest = fingerprint(path) if now is None else sha256(now).hexdigest()
    before = None if action.tool == "Write" else _before(store, backup)
    if now is not None and edits.is_applied(action.tool, action.args, before, now):
        return Readback.match({"written": digest})
    if digest == backup["digest"]:
        return Readback.absent()
    return Readback.mismatch({"found": digest})


def _restore(store: SnapshotStore, action: Action) -> None:
    backup = action.backup
    path = edited_file(store, backup)
    content = _before(store, backup)
    if (now := fingerprint(path)) == backup["digest"]:
        return
    # The undo's own backup is what its check found a moment ago: what the edit wrote, or what a person let it replace.
    checked = current_action().backup["evidence"] or {}
    if now == "not a file" or now not in checked.values():
        raise NotApplied("the file is no longer as this edit left it, so it was not touched; undo any later edit first")
    if content is None:
        nodes.remove(disk.real(path))
        for folder in (_followed(store, backup, each) for each in backup["new_folders"]):
            if not any(folder.iterdir()):
                folder.rmdir()
        return
    disk.put_file(disk.real(path), content, backup["mode"], durably=True)


def _is_restored(store: SnapshotStore, action: Action) -> Readback:
    now = fingerprint(edited_file(store, action.backup))
    if now == action.backup["digest"]:
        return Readback.match({"digest": now})
    return Readback.absent() if now == left_by(action) else Readback.mismatch({"digest": now})
