"""What `doctor` finds out about a project's ledger: that it is there, has its key, and has no gap or pause."""

from __future__ import annotations

from collections.abc import Iterator

from tallystick.config import Project
from tallystick.config.database import key_file_of
from tallystick.errors import LedgerError
from tallystick.integrations.claude_code.setup.diagnosis import Diagnosis
from tallystick.ledger import Ledger, keys
from tallystick.ledger.continuity import witness
from tallystick.ledger.store import NoLedger


def examine_ledger(project: Project) -> Iterator[Diagnosis]:
    """Nothing for a project that has yet to make its ledger."""
    try:
        with Ledger(project.ledger_path, create=False, project=project) as ledger:
            gap = ledger.gap()
            pauses = ledger.pauses()
            with ledger.store.read() as snapshot:
                keys.keyring_in(snapshot, key_file_of(ledger.store.address))
    except NoLedger:
        return
    except LedgerError as error:
        yield Diagnosis("ledger", "failed", str(error))
        return
    if gap:
        yield Diagnosis("ledger", "failed", gap.notice)
    else:
        yield Diagnosis("ledger", "ok", f"{project.ledger_path} opens. `tallystick ledger verify` checks all of it.")
    for pause in pauses:
        yield Diagnosis("pause", "failed", f"{pause.notice} `tallystick unpause` ends that.")
    folder = witness.outside(ledger.continuity.place).path.parent
    if not witness.can_keep(folder):
        yield Diagnosis(
            "ledger",
            "failed",
            f"{folder} cannot be written, so the loss of the ledger's folder would not be noticed. "
            "Set XDG_STATE_HOME to a folder that lasts.",
        )
