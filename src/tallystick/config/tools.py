"""What `tallystick.yaml` says about tools that are not declared in Python, and about the MCP servers that have them."""

from typing import Literal

from tallystick.documents.settings import Duration, Settings


class Lookup(Settings, frozen=True, kw_only=True):
    """A call to another tool of the same server, or a read of its resource. Every text but `call` is CEL."""

    call: str | None = None
    args: dict[str, str] = {}
    read: str | None = None
    """Gives the resource's URI."""
    absent: str | None = None
    """True of a result which says that the target is not there."""


class PreviewLook(Lookup, frozen=True, kw_only=True):
    summary: str | None = None
    snapshot: str | None = None


class ReadbackLook(Lookup, frozen=True, kw_only=True):
    match: str


class Compensation(Settings, frozen=True, kw_only=True):
    call: str
    args: dict[str, str] = {}
    when: str | None = None


class ToolSettings(Settings, frozen=True, kw_only=True):
    effect: Literal["read", "write"] | None = None
    key: str | list[str] | None = None
    resource: str | list[str] | None = None
    repeatable: bool | None = None
    trust: Literal["trusted", "untrusted"] | None = None
    sensitive: list[str] = []
    shell: str | None = None
    """The argument that holds a shell command."""
    paths: list[str] | None = None
    """The arguments that hold paths."""
    sql: str | None = None
    """The argument that holds SQL."""
    preview: PreviewLook | None = None
    backup: Lookup | None = None
    readback: ReadbackLook | None = None
    compensate: Compensation | None = None
    undo_readback: ReadbackLook | None = None
    not_applied: str | None = None
    """True of an error result which proves that nothing changed."""
    optional_input: bool | None = None
    """The write may go ahead when its user declines a question, so that answer is sent on to the server."""
    timeout: Duration | None = None
    settles_within: Duration | None = None
    readback_for: Duration | None = None


class OAuthSettings(Settings, frozen=True, kw_only=True):
    """For a server whose sign-in needs more than its URL."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    redirect_uri: str | None = None
    scopes: list[str] | None = None
    """Those to ask for, in place of those that the server suggests."""


class ServerSettings(Settings, frozen=True, kw_only=True):
    command: list[str] | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    oauth: OAuthSettings | None = None
    protocols: list[str] | None = None
    """The revisions of MCP under which its tools may be called."""
    scopes: list[str] = []
    only: list[str] | None = None
    hide: list[str] = []
    trust: Literal["trusted", "untrusted"] | None = None
    """Of its resources and prompts, and of each tool that has none of its own."""
    wait: Duration = "20s"
    """How long a call waits for its approval."""
    tools: dict[str, ToolSettings] = {}
