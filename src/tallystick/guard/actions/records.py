"""What the ledger keeps of an action as its state. It is in the chain for good, so it holds no argument or result."""

from typing import Any, Literal

import msgspec

from tallystick.guard.actions.lifecycle import UNSETTLED, WAITING, State

Seen = Literal["match", "mismatch", "absent", "failed"]


class Need(msgspec.Struct, frozen=True, omit_defaults=True):
    """One reason to ask, and who can answer it. Members are None where anyone but the principal can."""

    cause: str
    within: float
    expires: float
    quorum: int = 1
    group: str | None = None
    members: tuple[str, ...] | None = None
    next_group: str | None = None
    next_members: tuple[str, ...] | None = None
    auto: str | None = None
    separated: bool = False
    """Only an approval with the assurance `separated` counts."""
    confirmable: Literal["never", "locally", "anywhere"] = "never"
    """Where the principal may answer it in the host's own prompt. "locally" is where no server decides."""


class Charge(msgspec.Struct, frozen=True, array_like=True):
    key: str
    bucket: int
    amount: str


class ApprovalRequest(msgspec.Struct, omit_defaults=True):
    """An action's request for approval."""

    parts: dict[str, str]
    """A digest of each thing that the approval binds."""
    needs: list[Need]
    deadline: float
    """When the next need escalates, or else when the request expires."""
    expires: float
    votes: list[str] = []
    escalated: list[str] = []
    """The causes of the needs whose time has run out."""
    repeats: str | None = None
    """The action that this one would do again."""
    grounds: list[str] = []
    """The particular lookalike that it was asked about. It does not answer for another."""
    terms: str = ""
    """What `Policy.terms_of` gave for its needs. Blank in a request of format 1."""
    after_gap: float = 0
    """The ledger's newest gap when it was made."""
    charges: tuple[Charge, ...] = ()
    """What it would use of the limits. They are charged from here only if it is presumed to have run."""


class IdenticalWrites(msgspec.Struct, omit_defaults=True):
    """The latest of the identical calls in one scope that have no key: the one that ran, and the one that asked."""

    ran: str | None = None
    asked: str | None = None


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    tool: str
    state: State
    principal: str
    scope: str
    at: float
    fingerprint: str
    """A keyed digest of the server, tool and arguments."""
    idempotency_key: str
    operations: tuple[str, ...] = ()
    server: str = ""
    tenant: str | None = None
    surface: str = "python"
    effect: Literal["read", "write"] = "write"
    repeatable: bool = False
    by_default: bool = False
    """The principal is only the account that the program runs under."""
    request: ApprovalRequest | None = None
    charges: tuple[Charge, ...] = ()
    order: int = 0
    """Where in the ledger it was dispatched."""
    lock: int | None = None
    """Held for as long as the code that runs the action lives."""
    ended: float | None = None
    """From then on, the tool can have sent nothing more."""
    cut_off: bool = False
    """Its owner is on another host and has lost its lock. It may still be running, so `ended` proves nothing."""
    settles_within: float | None = None
    """The tool's own, for whoever settles the action without the tool at hand."""
    awaits_readback: bool = False
    seen: Seen | None = None
    refused: bool = False
    has_receipt: bool = False
    doubts: str | None = None
    """For an unkeyed write, where it is listed while its outcome is unknown."""
    undoes: str | None = None
    is_partial: bool = False
    """Of an undo: it leaves some of the effect in place, so the original is not compensated by it."""
    undo_ran: bool = False
    needs_a_person: bool = False
    """A later attempt shares its idempotency key, so a readback cannot tell the two apart."""
    hosted: bool = False
    """Claude Code runs the tool, and `lock` names its process."""
    thread: str | None = None
    """Of a hosted action: its session, agent and call."""
    judged: bool = False
    """Of a hosted action: a rule or a person passed it."""
    is_confirming: bool = False
    """Of a hosted action: it may run only if the principal confirms it in the host's prompt."""
    reported: bool = False
    """The host has said how it ended."""
    told: str | None = None
    """What the latest notification said of it, while that is still so."""
    authenticated: bool = False
    """It came over HTTP, from an agent whose token names the principal."""
    presumed: bool = False
    """This ledger never dispatched it. It stands for an attempt that may have been made in a gap."""

    lag: float = 0
    """The record's times are steady times. This much later is what the wall clock said when it was proposed."""

    @property
    def wall_time(self) -> float:
        """When it was proposed, as people are shown it."""
        return self.at + self.lag

    @property
    def subject(self) -> str:
        return f"action/{self.id}"

    @property
    def is_unknown(self) -> bool:
        return self.state is State.EXECUTION_UNVERIFIED or (self.state is State.EXECUTED and self.seen == "absent")

    @property
    def is_unsettled(self) -> bool:
        """Its outcome is unknown or disputed."""
        return self.state in UNSETTLED or self.is_unknown

    @property
    def is_harmless(self) -> bool:
        """It can simply be tried again, so an unknown outcome needs no one."""
        return self.effect == "read" or (self.repeatable and not self.operations)

    @property
    def needs_attention(self) -> bool:
        state = self.state
        if state is State.MISMATCH:
            # An edit that no rule speaks of is often rewritten at once, by a formatter.
            return not (self.hosted and self.seen == "mismatch" and self.is_harmless and not self.judged)
        if state in UNSETTLED:
            return not self.is_harmless or (self.awaits_readback and not self.seen)
        return state in WAITING or state is State.RECOVERY_FAILED or (state is State.EXECUTED and self.awaits_readback)


class Payload(msgspec.Struct, omit_defaults=True, gc=False):
    """An event's payload: what may be shown, and under the ledger's key, what may not."""

    value: Any = None
    sealed: bytes | None = None
    size: int | None = None
    digest: str | None = None
    veiled: bytes | None = None
    """What may be shown, where that too is kept under the key. Empty when it is the sealed value itself."""
    shape: bytes | None = None
    """Under the key, the value with its Python types: see `shapes`. Empty for a result that is plain JSON.

    For a reason, its code and parameters.
    """
