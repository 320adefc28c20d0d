"""Chooses how a file edit is read back, once Claude Code has reported on it."""

from __future__ import annotations

from msgspec.structs import replace

from tallystick.guard.actions.action import Details
from tallystick.guard.actions.records import Record
from tallystick.guard.execution import hosting
from tallystick.guard.execution.call import Call
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots.recorder import store_of
from tallystick.integrations.claude_code import files
from tallystick.integrations.claude_code.events import HookEvent


def prepare_readback(registry: Registry, event: HookEvent, record: Record, ran: Call, *, failed: bool) -> None:
    """Sets it on `ran`, and renews the backup if the file changed before the tool ran."""
    readback = ran.tool.readback
    if failed:
        ran.tool = replace(ran.tool, readback=files.after_failure)
    elif backup := hosting.backup_of(registry, record):
        if renewed := files.renewed_backup(store_of(registry), record.id, backup, event.tool_response):
            ran.backup = registry.vault.seal(renewed)
        elif readback and ran.fingerprint == record.fingerprint:
            # All that the readback needs is at hand. A large file would be slow to decrypt again.
            action = registry.actions.action(record, lambda: Details(event.tool_input, backup=backup))
            ran.tool = replace(ran.tool, readback=lambda _: readback(action))
