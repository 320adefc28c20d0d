"""Deletes the copies that have expired, whose actions were erased, or for which there is no more room."""

from __future__ import annotations

import math

from tallystick.config import Project
from tallystick.config.snapshots import SnapshotSettings
from tallystick.documents.settings import seconds
from tallystick.guard.actions.transaction import ACTIONS
from tallystick.guard.snapshots.store import MB, SnapshotStore, file_of, ids_in
from tallystick.guard.vault import Vault
from tallystick.ledger import Ledger

_HOUR = 3600.0
_CROWDED = 0.7
_AFTER_SWEEP = 0.5
"""The share of the store that older actions may fill."""


def sweep_if_due(store: SnapshotStore, ledger: Ledger, project: Project) -> None:
    with store.opened():
        ((last,),) = store.database.execute("SELECT at FROM sweeps").fetchall()
        pause = 60 if store.fullness > _CROWDED else min(_HOUR, _lifetime(project))
        if abs(ledger.store.clock() - last) >= pause:
            _sweep(store, ledger, _lifetime(project), store.settings.max_mb * MB * _AFTER_SWEEP)


def follow_erasure(ledger: Ledger, project: Project | None) -> None:
    """For when payloads have been erased on request. With the ledger's `project`, what has expired goes too."""
    address = ledger.store.address
    if not file_of(address).exists():
        return
    with SnapshotStore(address, Vault(ledger), SnapshotSettings()).opened() as store:
        _sweep(store, ledger, _lifetime(project) if project else math.inf, math.inf, keep_heads=False)


def _lifetime(project: Project) -> float:
    kept = project.config.snapshots.keep
    own = math.inf if kept == "forever" else seconds(kept, project.place["snapshots"]["keep"])
    return min(own, project.retention)


def _sweep(store: SnapshotStore, ledger: Ledger, lifetime: float, room: float, *, keep_heads: bool = True) -> None:
    """The newest actions keep their copies, until `room` bytes are taken.

    Those of the last hour keep them regardless, since they were let through on the promise of an undo.
    """
    database = store.database
    now = ledger.store.clock()
    with store.writing():
        database.execute("DELETE FROM heads WHERE at < ?", (now - lifetime if keep_heads else math.inf,))
        objects = _Reached(store)
        for (needs,) in database.execute("SELECT needs FROM heads").fetchall():
            objects.reach(needs)
        dropped = []
        for action, began, needs in database.execute("SELECT action, began, needs FROM holds ORDER BY began DESC"):
            is_recent = now - began < _HOUR
            proposed = next(ledger.events(ACTIONS + action, kind="proposed"), None)
            # An edit's copy is made just before its action is stored.
            is_wanted = proposed.has_payload if proposed else is_recent
            if is_wanted and now - began < lifetime and (is_recent or objects.size < room):
                objects.reach(needs)
            else:
                dropped.append((action,))
        database.executemany("DELETE FROM holds WHERE action = ?", dropped)
        database.executemany("DELETE FROM objects WHERE id = ?", [(each,) for each in objects.unreached])
        database.execute("UPDATE sweeps SET generation = generation + ?, at = ?", (bool(objects.unreached), now))
    store.empty_log()


class _Reached:
    def __init__(self, store: SnapshotStore) -> None:
        rows = store.database.execute("SELECT id, needs, length(data) FROM objects")
        self.unreached = {object_id: (needs, size) for object_id, needs, size in rows}
        self.size = 0

    def reach(self, needs: bytes) -> None:
        waiting = ids_in(needs)
        while waiting:
            if found := self.unreached.pop(waiting.pop(), None):
                waiting += ids_in(found[0])
                self.size += found[1]
