"""Follows a project that has been moved or copied, so that an undo changes its files and not those at the old place.

Paths are stored in full, with the site at which they were recorded. Several projects may share one ledger, so another
folder alone shows no move. It does if the store was inside the project, and is at the same place in the present one.
"""

from __future__ import annotations

from typing import NamedTuple

from tallystick.guard.snapshots.entries import is_below


class StoreSite(NamedTuple):
    """The real paths of a project's folder and of the store that has its copies."""

    project: bytes = b""
    store: bytes = b""

    def path_at(self, now: StoreSite, path: bytes) -> bytes:
        """Where a path that was recorded at this site is now."""
        has_store = self.project and is_below(self.store, self.project)
        if has_store and is_below(path, self.project) and self._below(now.project, self.store) == now.store:
            return self._below(now.project, path)
        return path

    def _below(self, folder: bytes, path: bytes) -> bytes:
        return folder + path[len(self.project) :]
