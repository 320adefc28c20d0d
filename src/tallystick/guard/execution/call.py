"""One delivery of a tool call, checked and digested, with everything that may be stored about it."""

from __future__ import annotations

from typing import Any

import msgspec

from tallystick.digest import canonical
from tallystick.guard.actions import names
from tallystick.guard.actions.action import Details, Preview
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.redactor import Redactor
from tallystick.guard.tools.arguments import Arguments
from tallystick.guard.tools.hints import result_data
from tallystick.guard.tools.sensitive import LONG, masked, scrubbed
from tallystick.guard.tools.tool import Tool, value_of
from tallystick.guard.vault import Vault
from tallystick.locales.reasons import Reason
from tallystick.system.randomness import random_bytes

MAX_ARGUMENT_BYTES = 256 * 2**20
_NO_ARGUMENTS = Arguments({}, {}, [], b"", ([], {}))


class Origin(msgspec.Struct, kw_only=True):
    """Who a call is for and where it comes from. The application says so, never the model."""

    principal: str
    scope: str
    tenant: str | None = None
    by_default: bool = False
    operation_id: str | None = None
    delivery: str | None = None
    """The id that the model or its framework gave the call, such as a `tool_use` id."""
    request_id: str | None = None
    surface: str = "python"
    resumes: Record | None = None
    continues: str | None = None
    """The key of the earlier round, whose question to the user this call answers."""
    cwd: str | None = None
    """The folder from which the call's relative paths start."""
    bases: tuple[str, ...] = ()
    """Other folders from which a server may start them."""
    host: dict[str, Any] | None = None
    """What was seen of the host's own permissions."""
    thread: str | None = None
    model: str | None = None
    effort: str | None = None
    system: Any = None
    """The agent's system prompt. Like its model and effort, None where that is not known."""
    endpoint: str | None = None
    """The address of the API that the agent calls."""
    host_rules: dict[str, Any] | None = None
    """The host's permission rules, by their source. Unlike `host`, they are not stored with the action."""
    authenticated: bool = False
    unsaved: Reason | None = None
    """Why to ask about a call that could destroy files of which there is no copy."""
    action_id: str | None = None
    """The id that a server has already given the action."""
    has_prompt: bool = False
    """The host will show a person its own prompt for this call, if the guard asks it to."""
    has_started: bool = False
    """Set as the tool starts, so that the caller can tell the tool's own errors from the guard's."""

    @classmethod
    def resuming(cls, record: Record) -> Origin:
        return cls(
            principal=record.principal,
            scope=record.scope,
            tenant=record.tenant,
            by_default=record.by_default,
            surface=record.surface,
            resumes=record,
            authenticated=record.authenticated,
        )


def hosted_key(vault: Vault, tenant: str | None, delivery: str) -> str:
    """A hosted call has a key of its own, since it may go on to a guarded tool under the same id."""
    return f"hosted/{vault.digest(tenant, delivery)}"


def _new_id(now: float) -> str:
    """In order of the ledger's steady time, so that new actions land together in the ledger's indexes."""
    return f"act_{int(now * 1e6):013x}{random_bytes(4).hex()}"


class Call:
    def __init__(self, tool: Tool, given: Any, origin: Origin, vault: Vault, sensitive: list[list[str]]) -> None:
        self.tool = tool
        self.origin = origin
        self.vault = vault
        self.id = origin.action_id or _new_id(vault.clock())
        self.preview: Preview | None = None
        self.backup: Payload | None = None
        self.lock: int | None = None
        self.unreleased = ""
        """Why the agent does not count as released, where the policy asks for that."""
        self.looked_at: set[str] = set()
        """Earlier actions that this call has already tried to settle."""
        self.arguments = _NO_ARGUMENTS
        self.resource: str | None = None
        self.refusal = ""
        """Why it cannot run whatever the policy says: its arguments are invalid, or its preview or backup failed."""
        self.is_invalid = False
        key = None
        try:
            self.arguments = tool.signature.check(given)
            if len(self.arguments.identity) > MAX_ARGUMENT_BYTES:
                raise ValueError(f"they are over {MAX_ARGUMENT_BYTES >> 20} MB; pass a file's name or an id instead")
            if tool.key is not None and (key := self._derived(tool.key, "key")) is None:
                raise ValueError("the argument that identifies the operation is blank")
            self.resource = None if tool.resource is None else self._derived(tool.resource, "resource")
        except ValueError as error:
            self.is_invalid = True
            self.redactor = Redactor(vault, sensitive, given)
            self.refusal = self.redactor.text(str(error))[:1000]
            self.arguments = _NO_ARGUMENTS._replace(identity=self.id.encode())
        else:
            hinted = tool.signature.sensitive
            self.redactor = Redactor(vault, sensitive, self.arguments.data, hinted=hinted)
        self.given = given
        self.key = key
        self.fingerprint = names.fingerprint_of(vault, tool.server, tool.name, self.arguments.identity)
        self.operations = self._operations()
        self.computed_key: str | None = None
        if tool.key_code:
            self.computed_key = names.computed_key(vault, origin.tenant, tool.key_code, self.fingerprint)
        self.identical_keys = ("", "")
        """With no key: the keys of the principal's latest identical write, and of this scope's `IdenticalWrites`."""
        if tool.key is None or not self.operations:
            self.identical_keys = names.identical_keys(
                vault, origin.tenant, origin.principal, origin.scope, self.fingerprint
            )
        self.delivery = self._delivery_key()

    def _operations(self) -> tuple[str, ...]:
        """The keys of its operation: those of a request that it resumes, the tool's own, and the caller's."""
        tool = self.tool
        origin = self.origin
        found = origin.resumes.operations if origin.resumes else ()
        if tool.effect == "write":
            for kind, name in (("key", self.key), ("operation_id", origin.operation_id)):
                if name is not None:
                    operation = names.operation_key(self.vault, origin.tenant, tool.server, tool.name, kind, name)
                    if operation not in found:
                        found += (operation,)
        return found

    def _delivery_key(self) -> str | None:
        origin = self.origin
        if not origin.delivery:
            return None
        if self.tool.hosted:
            return hosted_key(self.vault, origin.tenant, origin.delivery)
        return f"call/{self.vault.digest(origin.tenant, origin.principal, origin.delivery)}"

    @property
    def sought(self) -> tuple[str, ...]:
        """The keys under which an earlier attempt is looked for first."""
        keys = self.operations or self.identical_keys
        return (*keys, self.delivery) if self.delivery else keys

    def follow_up(self, asked: Record) -> None:
        """From here on this call resumes the request that it has made, as a later call would."""
        self.origin.resumes = asked
        self.id = _new_id(self.vault.clock())

    def record(self, now: float) -> Record:
        tool = self.tool
        origin = self.origin
        return Record(
            self.id,
            tool.name,
            State.PROPOSED,
            origin.principal,
            origin.scope,
            now,
            self.fingerprint,
            names.idempotency_key(self.vault, self.operations[0]) if self.operations else self.id,
            self.operations,
            tool.server,
            origin.tenant,
            origin.surface,
            tool.effect,
            bool(tool.repeatable),
            origin.by_default,
            undoes=self.arguments.data.get("action") if tool.is_undo else None,
            is_partial=tool.is_undo and bool(self.arguments.data.get("partial")),
            hosted=tool.hosted,
            authenticated=origin.authenticated,
        )

    def presumed_record(self, now: float, idempotency_key: str) -> Record:
        """For an earlier attempt at this call, which the ledger may have forgotten."""
        return msgspec.structs.replace(self.record(now), id=_new_id(now), idempotency_key=idempotency_key)

    def details(self) -> Details:
        backup = self.redactor.restored(self.backup, self.tool) if self.backup else None
        return Details(self.tool.signature.typed(self.arguments.data), self.resource, self.preview, backup)

    def proposal_payload(self) -> Payload:
        arguments = self.arguments
        redactor = self.redactor
        whole: dict[str, Any] = {"args": None if self.is_invalid else arguments.data}
        if self.resource is not None:
            whole["resource"] = self.resource
        if arguments.unreadable or arguments.view != arguments.data:
            whole |= {"view": arguments.view, "unreadable": arguments.unreadable}
        if self.origin.cwd:
            whole["cwd"] = self.origin.cwd
        if not (redactor.is_sensitive or self.tool.contents):
            return redactor.payload(whole, whole)
        args = self._shown_arguments()[0]
        args |= {name: f"[{len(canonical(args[name])):,} bytes]" for name in self.tool.contents if name in args}
        shown = {"args": args, "resource": scrubbed(self.resource, redactor.secrets), "cwd": self.origin.cwd}
        return redactor.payload(whole | {"sensitive": redactor.paths}, shown)

    def obscured(self) -> list[str]:
        """The plain arguments that hold a secret, and so cannot be shown whole to an approver."""
        return self._shown_arguments()[1] if self.redactor.is_sensitive else []

    def _shown_arguments(self) -> tuple[dict[str, Any], list[str]]:
        hidden = masked(self.arguments.data, self.redactor.paths, self.tool.signature.sensitive)[0]
        shown = scrubbed(hidden, [secret for secret in self.redactor.secrets if len(secret) >= LONG])
        return dict(shown), [name for name in hidden if shown.get(name) != hidden[name]]

    def preview_data(self) -> dict[str, Any]:
        """Raises `TypeError` or `ValueError` for a preview that is not JSON data."""
        preview = self.preview or Preview("")
        data = {name: result_data(getattr(preview, name)) for name in ("summary", "snapshot", "details")}
        canonical(data)
        return data

    def preview_payload(self) -> Payload:
        data = self.preview_data()
        if not (self.redactor.is_sensitive or self.tool.private):
            return self.redactor.payload(data, data)
        shown = {name: scrubbed(data[name], self.redactor.secrets) for name in ("summary", "details")}
        return self.redactor.payload(data, shown)

    def binds(self, policy: str) -> dict[str, str]:
        """Everything that an approval of this call is an approval of."""
        origin = self.origin
        preview = self.preview_data()
        parts = {
            "principal": [origin.tenant, origin.principal],
            "scope": origin.scope,
            "arguments": self._approved_fingerprint(),
            "target": self.resource,
            "schema": self.tool.signature.digest,
            "snapshot": preview["snapshot"],
            "preview": [preview["summary"], preview["details"]],
            "policy": policy,
        }
        if origin.cwd:
            parts["folder"] = origin.cwd
        if origin.authenticated:  # Anyone on the server's machine could give the same principal's name.
            parts["sign-in"] = True
        return {name: self.vault.digest_bytes(canonical(part)) for name, part in parts.items()}

    def _approved_fingerprint(self) -> str:
        """A server may not keep to its schema's defaults, so it is sent only the spelling that was approved."""
        tool = self.tool
        if not tool.server or tool.hosted:
            return self.fingerprint
        return names.fingerprint_of(self.vault, tool.server, tool.name, canonical(self.arguments.view))

    def _derived(self, source: Any, what: str) -> str | None:
        try:
            return value_of(source, self.tool.signature, self.arguments.data)
        except Exception as error:
            raise ValueError(f"its {what} cannot be worked out ({type(error).__name__})") from error
