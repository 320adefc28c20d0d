"""One named server as the proxy knows it, and one connection to it with the tools that may be called there."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tallystick.config import Project
from tallystick.config.database import Database
from tallystick.config.tools import ServerSettings
from tallystick.digest import canonical
from tallystick.errors import InputError, SetupError, TallystickError, suggest
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.actions.trust import taint_key
from tallystick.guard.context import named
from tallystick.guard.execution.call import Origin
from tallystick.guard.registry import Registry
from tallystick.identity import account
from tallystick.proxy.address import Address, address_of, checked_name, name_for, written_name
from tallystick.proxy.oauth import SignIn
from tallystick.proxy.protocol import frames, headers
from tallystick.proxy.protocol.frames import Frame, Id, Json
from tallystick.proxy.renaming import refuse_renamed
from tallystick.proxy.tools.pins import REFUSED, SERVERS, Filter, Pin, Pins, ServerSnapshot, pinned_form
from tallystick.proxy.transports.link import Link, Lost

FRESH_SECONDS = 5.0
"""How old a listing may be when a call relies on it."""
ANSWER_SECONDS = 60.0
MOST_PAGES = 1000
_UNWRITTEN = ServerSettings()


class Unavailable(TallystickError):
    """The tool is unknown, filtered out or held."""

    code = "tool_unavailable"


class EarlyReply(TallystickError):
    """Before any tool was called there came `reply`, a protocol error that the client should see as it is."""

    code = "server_unavailable"

    def __init__(self, reply: Frame) -> None:
        super().__init__(f"The server cannot be used. {reply.error.get('message')}")
        self.reply = reply


class Upstream:
    def __init__(self, registry: Registry, name: str, address: Address) -> None:
        self.registry, self.name, self.address = registry, checked_name(name), address
        self.pins = Pins(registry)
        self._was_written = name in registry.policy().project.config.servers

    @classmethod
    def find(cls, registry: Registry, name: str | None, given: Address | None = None) -> Upstream:
        """At the given address, or else that in tallystick.yaml, or else that in its pin. Raises `InputError`."""
        project, pins = registry.policy().project, Pins(registry)
        if name is None:
            if given is None:
                raise InputError(
                    "Name a server: give its command after --, its --url, or the --name that it has in YAML."
                )
            name = written_name(project, given) or name_for(given, registry.vault)
        if address := address_of(project, name, given) or ((pin := pins.get(name)) and pin.accepted.address):
            refuse_renamed(registry.policy(), pins, name, address)
            return cls(registry, name, address)
        known = [key for key, each in project.config.servers.items() if each.command or each.url] + pins.names()
        raise InputError(f"The server {name!r} has no command or URL. {suggest(name, dict.fromkeys(known))}")

    @property
    def settings(self) -> ServerSettings:
        """As the file has them now. Raises `InputError` if they have gone, since its rules may have gone with them."""
        project = self.registry.policy().project
        if self._was_written and self.name not in project.config.servers:
            raise project.place["servers"].error(
                f"the server {self.name!r} is no longer here. Restore it, or start the proxy again under its new name."
            )
        return project.config.servers.get(self.name, _UNWRITTEN)

    @cached_property
    def sign_in(self) -> SignIn:
        return SignIn(self.registry, self.name, self.address)

    def is_untrusted(self, tool: str = "*") -> bool:
        """Whether the tool's results are outside content; with no tool, the server's resources and prompts."""
        own = self.registry.policy().project.config.tool_settings(self.name, tool)
        return ((own and own.trust) or self.settings.trust) == "untrusted"

    def is_read(self, tool: str) -> bool:
        own = self.registry.policy().project.config.tool_settings(self.name, tool)
        return own is not None and own.effect == "read"

    async def distrust(self, origin: Origin) -> None:
        """Notes that a resource or prompt of this server has entered the scope."""
        key = taint_key(self.registry.vault, origin)
        facts = {"principal": origin.principal, "tenant": origin.tenant, "scope": origin.scope}

        def work(txn: ActionTransaction) -> None:
            if txn.raw.state(key, str) is None:
                txn.raw.append(SERVERS + self.name, "untrusted_content_read", facts, states={key: "observed"})

        await self.registry.commit(work).arun()

    def origin(self, principal: str | None, tenant: str | None = None, scope: str | None = None) -> Origin:
        named(principal=principal, tenant=tenant, scope=scope)
        who = principal or account()
        return Origin(
            principal=who,
            tenant=tenant,
            scope=scope or f"{who}/{self.name}",
            by_default=principal is None,
            surface="mcp_proxy",
            cwd=self.address.cwd,
            bases=self._folders,
        )

    @cached_property
    def _folders(self) -> tuple[str, ...]:
        """Those that its command names, alone or as in `--root=FOLDER`. A relative path may start from any of them."""
        words = dict.fromkeys(part for word in self.address.command[1:] for part in (word, word.partition("=")[2]))
        paths = (os.path.join(self.address.cwd or "", os.path.expanduser(word)) for word in words if word)  # noqa: PTH111, PTH118
        return tuple(filter(os.path.isdir, paths))

    async def connect(self) -> Connection:
        link: Link
        if self.address.url:
            from tallystick.proxy.transports.http_link import HttpLink

            link = HttpLink(self.address, self.sign_in)
        else:
            from tallystick.proxy.transports.environment import inherited_by
            from tallystick.proxy.transports.process_link import ProcessLink

            project = self.registry.policy().project
            uses_postgresql = isinstance(self.registry.ledger.store.address, Database)
            link = ProcessLink(self.address, inherited_by(self.name, project, uses_postgresql=uses_postgresql))
        await link.open()
        return Connection(self, link)


class _Checked(NamedTuple):
    """A server as it is `now`, beside its pin and the settings under which the two were compared."""

    pin: Pin
    now: ServerSnapshot
    project: Project
    passed: set[str]
    """The tools that a client's call has since found to be as they were accepted."""


class Connection:
    def __init__(self, upstream: Upstream, link: Link) -> None:
        self.upstream, self.link = upstream, link
        self.gave_outside_content = False
        self.task_only: set[str] = set()
        """The tools that the server runs only as tasks, by its latest listing."""
        self._protocols: dict[str, str] = {}
        self._checked: _Checked | None = None
        self._fresh_until, self._changes = 0.0, 0
        self._checking = asyncio.Lock()

    def note_reply(self, request: Frame, reply: Frame) -> None:
        """Learns how the server answers each revision that is asked of it."""
        if request.method == frames.INITIALIZE and (agreed := _revision(reply.result.get("protocolVersion"))):
            self._protocols[_revision(request.params.get("protocolVersion")) or agreed] = agreed
        elif request.method == frames.DISCOVER and (asked := _revision(request.meta.get(frames.VERSION))):
            is_outage = isinstance(reply, Lost) and reply.status not in (400, 404)
            if not is_outage and not _offers(reply, asked):
                self._protocols[asked] = REFUSED

    def forget_listing(self) -> None:
        self._fresh_until, self._changes = 0, self._changes + 1

    async def greet(self) -> Json:
        """Opens the conversation where there is no client to do so, and gives the envelope. Raises `SetupError`."""
        link, client = self.link, {"name": "tallystick", "version": "1"}
        link.on_message = self._decline
        allowed = self.upstream.settings.protocols or [*headers.WITH_HANDSHAKE, headers.WITHOUT_HANDSHAKE]
        if (newest := max(allowed)) not in headers.WITH_HANDSHAKE:
            envelope = {frames.VERSION: newest, frames.CAPABILITIES: {}, frames.CLIENT: client}
            if _offers(await self._ask(frames.DISCOVER, {}, envelope), newest):
                return envelope
        version = max(set(allowed) & set(headers.WITH_HANDSHAKE), default=headers.WITH_HANDSHAKE[-1])
        hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
        reply = await self._ask(frames.INITIALIZE, hello, {})
        if reply.failed:
            raise SetupError(f"The server {self.upstream.name} cannot be used. {reply.error.get('message')}")
        link.tell(frames.notification(frames.INITIALIZED, {}))
        return {}

    async def listing(self, envelope: Json) -> list[Json]:
        """The tools on every page. Raises `EarlyReply`."""
        tools: list[Json] = []
        # "" is a cursor like any other. A server that means "no more" by it refuses it, or comes round to it again.
        cursor, has_followed_empty = None, False
        for _ in range(MOST_PAGES):
            reply = await self._ask(frames.LIST, {} if cursor is None else {"cursor": cursor}, envelope)
            if reply.failed and (cursor != "" or isinstance(reply, Lost)):
                raise EarlyReply(reply)
            tools += tools_in(reply)
            if (cursor := reply.result.get("nextCursor")) is None or (cursor == "" and has_followed_empty):
                return tools
            has_followed_empty |= cursor == ""
        raise EarlyReply(frames.failure(None, frames.INTERNAL_ERROR, f"its list of tools has over {MOST_PAGES} pages"))

    async def check(self, envelope: Json, listing: Sequence[Json] | None = None) -> tuple[Pin, ServerSnapshot]:
        """Gives the pin, and the server as it is now. `listing` is all its tools, if at hand. Raises `EarlyReply`."""
        return (await self._compare(envelope, listing))[:2]

    async def definition(self, name: str, envelope: Json, *, for_client: bool = True) -> tuple[Json, Pin]:
        """A tool's accepted definition. Raises `Unavailable` if it is unknown or held, or `EarlyReply`."""
        checked = self._fresh(envelope) or await self._compare(envelope)
        if name not in checked.passed and self._obstacle(name, checked, for_client):
            self.forget_listing()  # The tool may have just been added, or its change accepted.
            checked = await self._compare(envelope)
            if obstacle := self._obstacle(name, checked, for_client):
                raise Unavailable(obstacle)
        if for_client:
            checked.passed.add(name)
        return checked.pin.accepted.tools[name], checked.pin

    async def shown(self, request: Frame, page: Frame) -> list[Json]:
        """What a client may see of a page of tools. A changed one is shown as it was accepted, and a new one is not."""
        tools, envelope = tools_in(page), frames.envelope_of(request)
        is_first, is_last = request.params.get("cursor") is None, page.result.get("nextCursor") is None
        if is_first:
            self.forget_listing()
        pin, now = await self.check(envelope, tools if is_first and is_last else None)
        accepted = pin.accepted
        return [
            self._as_offered(tool) if pinned_form(tool) == accepted.tools[name] else accepted.tools[name]
            for tool in tools
            if (name := tool["name"]) in accepted.tools and now.filter.lets(name) and accepted.filter.lets(name)
        ]

    def _as_offered(self, tool: Json) -> Json:
        """A write is always a plain call for the client. If it needs a task, the proxy sees to that."""
        if _task_support(tool) in ("optional", "required") and not self.upstream.is_read(tool["name"]):
            return tool | {"execution": tool["execution"] | {"taskSupport": "forbidden"}}
        return tool

    def _fresh(self, envelope: Json) -> _Checked | None:
        """The last comparison, if it is recent and was made under these settings and this revision."""
        last = self._checked
        if not last or time.monotonic() >= self._fresh_until or last.now.protocols != self._revisions(envelope):
            return None
        return last if last.project is self.upstream.registry.policy().project else None

    async def _compare(self, envelope: Json, listing: Sequence[Json] | None = None) -> _Checked:
        upstream = self.upstream
        async with self._checking:
            if listing is None and (fresh := self._fresh(envelope)):
                return fresh
            project, settings = upstream.registry.policy().project, upstream.settings
            changes, began = self._changes, time.monotonic()
            tools = await self.listing(envelope) if listing is None else listing
            self.task_only = {each["name"] for each in tools if _task_support(each) == "required"}
            now = ServerSnapshot(
                upstream.address,
                sorted(settings.scopes),
                Filter(settings.only, settings.hide),
                self._revisions(envelope),
                {each["name"]: pinned_form(each) for each in tools},
            )
            self._checked = _Checked(await upstream.pins.observe(upstream.name, now).arun(), now, project, set())
            self._fresh_until = began + FRESH_SECONDS if changes == self._changes else 0
            return self._checked

    def _revisions(self, envelope: Json) -> dict[str, str]:
        """For each revision that was asked for, the one that is in use."""
        stateless = _revision(envelope.get(frames.VERSION))
        return {stateless: stateless} if stateless else dict(self._protocols)

    def _obstacle(self, name: str, checked: _Checked, for_client: bool) -> str | None:
        accepted, now = checked.pin.accepted, checked.now
        server, allowed = self.upstream.name, self.upstream.settings.protocols
        used = set(now.protocols.values()) - {REFUSED}
        if name not in now.tools or (for_client and not now.filter.lets(name)):
            return f"There is no tool {name!r:.200}."
        if allowed is not None and not (used and used <= set(allowed)):
            return f"The server {server} is reached by a revision of MCP that is not among its `protocols`."
        if changed := accepted.server_change(now):
            why = f"the server's {changed} changed"
        elif name not in accepted.tools or (for_client and not accepted.filter.lets(name)):
            why = "it is new"
        elif now.tools[name] != accepted.tools[name]:
            why = "its definition changed"
        else:
            return None
        return f"The tool {name} is held, because {why}. A person must review `tallystick servers diff {server}`."

    async def _ask(self, method: str, params: Json, envelope: Json) -> Frame:
        request = self.link.own_request(method, params, envelope)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                reply = await self.link.ask(request)
        except TimeoutError:
            return Lost(request.id, f"the server took more than {ANSWER_SECONDS:g} s", was_sent=True)
        self.note_reply(request, reply)
        return reply

    def _decline(self, frame: Frame, during: Id | None) -> None:
        if frame.is_request:
            refusal = frames.failure(frame.id, frames.METHOD_NOT_FOUND, "There is no client to ask.")
            self.link.tell(frames.success(frame.id, {}) if frame.method == "ping" else refusal)


def tools_in(page: Frame) -> list[Json]:
    """The tools on a page, without any that is too malformed to be pinned."""
    return list(filter(_is_definition, frames.items(page.result, "tools")))


def _is_definition(tool: object) -> bool:
    try:
        return isinstance(tool, dict) and isinstance(tool.get("name"), str) and bool(canonical(tool))
    except (ValueError, RecursionError):
        return False


def _task_support(tool: Json) -> object:
    return frames.member(tool, "execution").get("taskSupport")


def _offers(discovery: Frame, revision: str) -> bool:
    return revision in frames.items(discovery.result, "supportedVersions")


def _revision(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(r"[\w.-]{1,40}", value, re.ASCII) else None
