"""What admission can decide about a call. A ruling is only a value: `AdmissionWriter` applies it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from tallystick.guard.actions.records import Need, Record
from tallystick.guard.policy.policy import Decision
from tallystick.ledger.continuity.gaps import LedgerGap
from tallystick.ledger.continuity.pauses import Pause
from tallystick.locales.reasons import Reason


class NextStep(enum.Enum):
    """What the caller does once the transaction has been committed."""

    RUN = enum.auto()
    ANSWER = enum.auto()
    """The record's state is the answer."""
    REPLAY = enum.auto()
    """The same, for another delivery of an operation that already ran."""
    ASKED = enum.auto()
    """The same, for a request that has just been made."""
    CLASH = enum.auto()
    PAUSED = enum.auto()
    JOIN = enum.auto()
    """Wait for the record to finish running, and come again."""
    SETTLE = enum.auto()
    """Read the records back, and come again."""
    PREVIEW = enum.auto()
    BACK_UP = enum.auto()


class Admitted(NamedTuple):
    step: NextStep
    records: list[Record]


class Void(NamedTuple):
    """A waiting request that the call puts an end to."""

    request: Record
    reason: Reason


class _Ruling(msgspec.Struct, frozen=True, kw_only=True):
    voids: Sequence[Void] = ()
    """Applied before the ruling itself."""


class Proceed(_Ruling, frozen=True):
    """The call leaves no event of its own yet, and its caller takes `step`."""

    record: Record
    step: NextStep


class Redeliver(_Ruling, frozen=True):
    """The call has "joined" an earlier request, or "replayed" an earlier outcome."""

    record: Record
    event: Literal["joined", "replayed"]
    step: NextStep = NextStep.ANSWER


class Clash(_Ruling, frozen=True):
    """`record` has taken the call's key or id, with other arguments."""

    record: Record


class Deny(_Ruling, frozen=True):
    record: Record
    decision: Decision


class Hold(_Ruling, frozen=True):
    """`pause` holds the call. `record` is the call's own, or the waiting request that it takes up, which stands."""

    record: Record
    pause: Pause


class Ask(_Ruling, frozen=True):
    record: Record
    decision: Decision
    needs: list[Need]
    repeats: Record | None
    grounds: list[str]
    voided: Reason | str
    """Says what became of the call's earlier request."""


class Dispatch(_Ruling, frozen=True):
    """`record` is the call's own, or the approved request that it takes up."""

    record: Record
    decision: Decision
    to_confirm: Sequence[Need] = ()
    """The reasons to ask that the host's own prompt is to answer."""
    approved_as: Record | None = None
    """The earlier round of the same call, whose approval covers this one."""


class Presume(_Ruling, frozen=True):
    """`record` stands for an attempt that the ledger may have forgotten in `gap`."""

    record: Record
    decision: Decision
    gap: LedgerGap


class Withdraw(_Ruling, frozen=True):
    """Ends a presumption that found nothing. That frees its key and its charges, so the call is decided again."""

    record: Record


class Lapse(_Ruling, frozen=True):
    """A deadline or a gap has overtaken the request `record`. Once that is recorded, the call is decided again."""

    record: Record


Ruling = Proceed | Redeliver | Clash | Deny | Hold | Ask | Dispatch | Presume | Withdraw | Lapse
