"""The `snapshots:` settings: how much is kept for undoing Claude Code's edits and commands, and for how long."""

from typing import Annotated

from msgspec import Meta

from tallystick.documents.settings import Duration, Settings


class SnapshotSettings(Settings, frozen=True, kw_only=True):
    """The copies of files from which edits and commands are undone."""

    keep: Duration = "30d"
    """A shorter `retention` has the last word."""
    max_mb: Annotated[int, Meta(ge=1)] = 2048
    """Of all the copies together, once compressed."""
    max_file_mb: Annotated[int, Meta(ge=1)] = 128
    rebuilt: list[str] = []
    """The names of more folders that a tool makes again, and that are therefore not saved."""
