"""The guard's rules and limits, as they are written."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from tallystick.documents.settings import Duration, FileName, Settings

Names = str | list[str]

RuleSetName = Literal["files", "git", "databases", "containers", "kubernetes", "cloud", "publishing", "other"]
RULE_SETS: tuple[RuleSetName, ...] = get_args(RuleSetName)
SetMode = Literal["off", "observe", "ask", "deny"]
"""What a built-in rule set does, from the loosest to the strictest."""


class Asking(Settings, frozen=True, kw_only=True):
    """Who is asked for an approval, and for how long."""

    approvers: str | None = None
    quorum: Annotated[int, Meta(ge=1)] | None = None
    within: Duration | None = None
    escalate_to: str | None = None
    expires: Duration | None = None
    auto: str | None = None
    assurance: Literal["local", "separated"] | None = None
    confirm: bool | None = None
    """Whether the principal may answer in Claude Code's own prompt. By default, only where no server decides."""


class RequiredRelease(Settings, frozen=True, kw_only=True):
    """Writes wait for a person unless the running agent is the one in the suite's standing release."""

    suite: str
    key: FileName
    compare: list[Literal["model", "system", "effort", "endpoint", "permissions"]] = field(
        default_factory=lambda: ["model", "system", "effort", "endpoint", "permissions"]
    )


class _Matching(Asking, frozen=True, kw_only=True):
    tool: Names | None = None
    server: str | None = None
    shell: Names | None = None
    path: Names | None = None
    access: Literal["read", "write"] | None = None
    """Narrows `path` to one of the two."""
    sql: Literal["read", "write", "destructive"] | None = None
    """At most this, in a rule that allows. At least this, in any other."""
    when: str | None = None
    name: str | None = None
    reason: str | None = None
    observe: bool | None = None
    """It only records what it would have done."""


class PolicyRule(_Matching, frozen=True, kw_only=True):
    then: Literal["allow", "ask", "deny"]
    even_if_untrusted: bool | None = None
    repeatable: bool | None = None


class Limit(_Matching, frozen=True, kw_only=True):
    """A ceiling on the number of calls, or on a sum over them."""

    max: Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0)]
    sum: str | None = None
    per: str = "scope"
    every: Duration | None = None
    then: Literal["ask", "deny"] = "deny"
    restart: str | None = None
    """Any new text here starts the count from nothing."""
