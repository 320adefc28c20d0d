"""Tells the ledger of each version of a tool that this program writes with, and gives a call its other names."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick.guard.actions import names
from tallystick.guard.actions.lifecycle import CLAIMED, State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.transaction import ACTIONS, RUNNING, ActionTransaction
from tallystick.guard.execution import aliases
from tallystick.guard.execution.aliases import Aliases
from tallystick.guard.execution.call import Call
from tallystick.guard.policy.policy import Policy
from tallystick.guard.runtime.store import ActionStore
from tallystick.guard.steps import BlockingInTurn, Step
from tallystick.guard.tools.arguments import view_of
from tallystick.guard.tools.layouts import Layout, translated
from tallystick.guard.tools.tool import Tool
from tallystick.guard.tools.versions import Introduction, relatives_of, source_of, state_key, version_of
from tallystick.ledger.upkeep.erasure import OPEN

if TYPE_CHECKING:
    from asyncio import Event
    from collections import deque


@cache
def _turn_to_look(_process: int) -> threading.Lock:
    """For each process, since a lock that is held at a fork stays held in the child."""
    return threading.Lock()


class Deployment:
    """One version of one tool in this program."""

    def __init__(self, actions: ActionStore, tool: Tool, account: str | None) -> None:
        self.tool = tool
        self._actions = actions
        self._version = version_of(tool, account)
        self._key = state_key(actions.vault, self._version)
        self._introductions = [Introduction(self._version, tuple(actions.tools.copy()), source=source_of(tool))]
        self.must_look_back = next(actions.ledger.states(self._key, object), None) is None
        """The ledger does not know this version, so `look_back` has to come before `aliases_for`."""

    def look_back(self) -> None:
        """Finds what earlier versions left. It may read every action, so no transaction or event loop waits for it."""
        with _turn_to_look(os.getpid()):
            if self.must_look_back:
                own = msgspec.structs.replace(self._introductions[0], unsettled=self._unsettled())
                self._introductions = [*self._unrecorded_version(), own]
                self.must_look_back = False

    def aliases_for(self, txn: ActionTransaction, call: Call, policy: Policy) -> Aliases:
        versions = self._actions.tools.versions
        versions.refresh(txn.raw)
        if self._key not in versions.known:
            for introduction in self._introductions:
                versions.add(txn.raw, introduction)
        own = versions.known[self._key]
        declared = self._actions.tools
        servers = policy.project.config.servers
        memo = (self._key, len(declared), *servers)
        if (relatives := versions.relatives.get(memo)) is None:
            relatives = versions.relatives[memo] = relatives_of(own, versions.known.values(), declared.copy(), servers)
        return aliases.aliases_of(call, own, relatives)

    def _unsettled(self) -> dict[str, list[str]]:
        """A call cannot work out an argument that its version no longer has, so these are translated the other way."""
        ledger = self._actions.ledger
        ids = {*ledger.states(OPEN + ACTIONS, str)}
        with ledger.store.read() as snapshot:
            ids.update(key.removeprefix(RUNNING) for key, _ in snapshot.states(RUNNING))
        found: dict[str, list[str]] = {}
        for record in (self._actions.find(each, None) for each in sorted(ids)):
            is_open = record.is_unsettled or record.state is State.DISPATCHED
            if is_open and self._may_be_ours(record) and (arguments := self._arguments_of(record)) is not None:
                found.setdefault(self._fingerprint(arguments), []).append(record.id)
        return found

    def _may_be_ours(self, record: Record) -> bool:
        tool = self.tool
        if record.is_harmless or record.hosted or record.server != tool.server:
            return False
        if record.tool == tool.name or record.tool in tool.formerly:
            return True
        is_another = record.tool in tool.distinct_from or self._actions.tools.of(record) is not None
        return not (is_another or tool.server or record.undoes)

    def _arguments_of(self, record: Record) -> dict[str, Any] | None:
        """As conditions saw them. None once they are erased."""
        proposed = next(self._actions.ledger.events(record.subject, kind="proposed"))
        if not proposed.has_payload:
            return None
        proposal = self._actions.vault.open(proposed.payload(Payload))
        return proposal.get("view", proposal["args"])  # type: ignore[no-any-return]

    def _fingerprint(self, arguments: dict[str, Any]) -> str:
        tool = self.tool
        unknown = Layout("record", dict.fromkeys(arguments, Layout()))
        ours = translated(arguments, arguments, unknown, self._version.layout).arguments
        identity = self._version.layout.identity(view_of(ours)[0])
        return names.fingerprint_of(self._actions.vault, tool.server, tool.name, identity)

    def _unrecorded_version(self) -> Iterator[Introduction]:
        """A ledger of format 1 has actions and no versions. The tool's latest action shows which parameters it had."""
        layout = self._version.layout
        tool = self.tool
        if not (layout.implied if tool.server else layout.defaults):
            return
        earlier = self._actions.records("", None, tool=tool.name)
        latest = next((each for each in earlier if each.state in CLAIMED and each.server == tool.server), None)
        if tool.server:
            if latest:  # Format 1 compared a server's calls as they were spelled.
                spelled = msgspec.structs.replace(layout, implied=None)
                yield Introduction(msgspec.structs.replace(self._version, layout=spelled))
            return
        had = latest and self._arguments_of(latest)
        if had and had.keys() < layout.fields.keys():
            fields = {name: each for name, each in layout.fields.items() if name in had}
            defaults = {name: each for name, each in layout.defaults.items() if name in had}
            older = Layout("record", fields, sorted(had.keys() - defaults.keys()), defaults)
            yield Introduction(msgspec.structs.replace(self._version, layout=older))


class Deployments:
    """Each tool's `Deployment`, which is made at its first write."""

    def __init__(self, actions: ActionStore) -> None:
        self._actions = actions
        self._made: dict[tuple[str, str | None], Deployment] = {}
        """By the tool's label and the account."""
        self._queues: dict[object, deque[Event]] = {}

    def wait_for(self, deployment: Deployment | None) -> Step | None:
        """What a call has to wait for, if anything: its own version's look back, or that of a call before it."""
        if deployment and deployment.must_look_back:
            return BlockingInTurn(self._queues, deployment.look_back)
        return BlockingInTurn(self._queues, None) if self._queues else None

    def of(self, call: Call) -> Deployment | None:
        """None for a call that has no other names: a read, or one that Claude Code runs."""
        tool = call.tool
        if tool.effect == "read" or tool.hosted or (tool.is_undo and not tool.formerly) or call.is_invalid:
            return None
        account = call.origin.principal if call.origin.by_default else None
        found = self._made.get((tool.label, account))
        if found is None or found.tool is not tool:
            found = self._made[tool.label, account] = Deployment(self._actions, tool, account)
        return found
