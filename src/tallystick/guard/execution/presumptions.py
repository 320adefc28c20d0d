"""What the guard does while the ledger has a gap, and so may have forgotten that a write ran.

A write with a key and a readback is presumed to have run, with its outcome lost. From there it is settled like any
unknown outcome: the readback finds it, or rules it out, and only then does a real attempt start. A write with no key
had an idempotency key that nobody can work out again, so no look can rule it out, and a person is asked.

A request that was waiting when the gap was found is itself presumed to have run (`ActionTransaction.catch_up`).
"""

from __future__ import annotations

from tallystick.guard.actions import names
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionReader
from tallystick.guard.execution.aliases import Aliases
from tallystick.guard.execution.call import Call
from tallystick.ledger.continuity.gaps import LedgerGap


def can_look(call: Call, gap: LedgerGap) -> bool:
    tool = call.tool
    return bool(call.operations and tool.readback) and not (tool.hosted or tool.is_undo or gap.keys_changed)


def is_ruled_out_by_looking(call: Call, aliases: Aliases, gap: LedgerGap) -> bool:
    """Once every look has found nothing. Under another name it would have had another idempotency key."""
    return can_look(call, gap) and call.tool.settles_within is not None and not aliases.may_be_renamed


def unsought_key(actions: ActionReader, call: Call, aliases: Aliases, gap: LedgerGap) -> str | None:
    """An idempotency key that a forgotten attempt may have had, and that has not been looked for in this gap."""
    if not can_look(call, gap):
        return None
    operations = dict.fromkeys([*call.operations, *aliases.operations, *aliases.former_keys])
    fingerprints = dict.fromkeys([None, call.fingerprint, *aliases.fingerprints])
    for fingerprint in fingerprints:
        for operation in operations:
            key = names.idempotency_key(call.vault, operation, fingerprint)
            sought = actions.named_by(sought_key(call, gap, key))
            if sought is None or sought.state is not State.NOT_APPLIED:
                return key
    return None


def sought_key(call: Call, gap: LedgerGap, idempotency_key: str) -> str:
    """Names the presumed action. It goes by the arguments too, since a readback may."""
    return f"sought/{call.vault.digest(gap.found_at, idempotency_key, call.fingerprint)}"


def is_idle(actions: ActionReader, earlier: Record, call: Call) -> bool:
    """Whether it is a presumption that found nothing, and waiting would tell no more."""
    if not (earlier.presumed and earlier.state is State.EXECUTION_UNVERIFIED and earlier.seen == "absent"):
        return False
    return call.tool.settles_within is None or actions.gap() is None


def why_held(gap: LedgerGap) -> str:
    return (
        f"The ledger has a gap ({gap.cause}), so this call may already have run. "
        "An operator ends this with `tallystick ledger close-gap`"
    )
