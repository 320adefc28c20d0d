"""Tries a policy on calls that are made up, or that were made in the past. Nothing runs, and nothing is stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

import msgspec

from tallystick.config import Config
from tallystick.digest import digest
from tallystick.documents.settings import Settings
from tallystick.guard.actions.lifecycle import CLAIMED
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.transaction import ACTIONS
from tallystick.guard.commands.calls import CLAUDE_CODE_TOOLS
from tallystick.guard.policy import limits
from tallystick.guard.policy.conditions import Declared, Facts, declared_by
from tallystick.guard.policy.policy import Decision, Outcome, Policy
from tallystick.guard.policy.succession import History
from tallystick.guard.registry import Registry
from tallystick.guard.tools.arguments import view_of
from tallystick.guard.tools.tool import UNDO, Tool, value_of
from tallystick.ledger import Event
from tallystick.ledger.transaction import decode_state


class TrialCall(Settings, frozen=True, kw_only=True):
    tool: str
    args: dict[str, Any] = {}
    effect: Literal["read", "write"] | None = None
    """By default what the tool's settings say, or else a write."""
    hosted: bool | None = None
    """Whether it comes through Claude Code's hooks. By default its own tools do."""
    cwd: str | None = None
    server: str = ""
    principal: str = "someone"
    tenant: str | None = None
    scope: str = "test"
    resource: str | None = None
    trust: Literal["trusted", "untrusted"] = "trusted"
    expect: Outcome | None = None


class ReplayedCall(msgspec.Struct):
    tool: str
    decision: Outcome
    rule: str
    reason: str
    consulted: list[str]
    expected: Outcome | None
    observed: dict[str, Outcome]
    """What each observing rule that matched would have done."""


class Changed(msgspec.Struct):
    id: str
    tool: str
    before: str
    after: Outcome
    rule: str


class Replay(msgspec.Struct):
    replayed: int = 0
    skipped: int = 0
    """Actions whose arguments were erased or invalid, or on which the policy did not decide."""
    changed: list[Changed] = []


class PolicyTrial:
    """Decides on calls with no ledger. Limits start from nothing, and fill as calls are allowed."""

    def __init__(self, policy: Policy) -> None:
        self.now = 0.0
        self._policy = policy
        self._used: dict[str, limits.Buckets] = {}

    def used(self, key: str) -> limits.Buckets:
        return self._used.get(key, {})

    def wordings(self) -> History:
        return []

    def decide(
        self,
        call: TrialCall | Record,
        view: dict[str, Any],
        unreadable: list[str],
        tool: Tool | None = None,
        /,
        **named: str | None,
    ) -> Decision:
        facts = Facts(
            view,
            unreadable,
            declared_by(tool) if tool else Declared({}),
            tool=call.tool,
            server=call.server,
            principal=call.principal,
            tenant=call.tenant,
            scope=call.scope,
            effect=call.effect,
            **named,
        )
        unless_named = call.effect == "read" or call.tool.endswith(UNDO)
        return self._policy.decide(
            facts,
            runs_unless_named=unless_named,
            usage=self,
            key=lambda *parts: digest(parts),
            hosted=bool(call.hosted),
        )

    def decide_again(self, record: Record, proposal: dict[str, Any], trust: str) -> Decision:
        """On a call from the ledger. `proposal` is the payload of its first event."""
        return self.decide(
            record,
            proposal.get("view", proposal["args"]),
            proposal.get("unreadable", []),
            resource=proposal.get("resource"),
            trust=trust,
            cwd=proposal.get("cwd"),
        )

    def try_call(self, call: TrialCall, tool: Tool | None) -> Decision:
        try:
            view, unreadable = view_of(call.args)
            if tool:
                data, view, unreadable, *_ = tool.signature.check(call.args)
                resource = call.resource or (value_of(tool.resource, tool.signature, data) if tool.resource else None)
                call = msgspec.structs.replace(call, effect=tool.effect, resource=resource)
            else:
                call = _with_defaults(call, self._policy.project.config)
            decision = self.decide(call, view, unreadable, tool, resource=call.resource, trust=call.trust, cwd=call.cwd)
        except ValueError as error:
            decision = Decision("deny", "arguments", (), str(error))
        if decision.outcome == "allow":
            self.charge(decision)
        return decision

    def charge(self, decision: Decision) -> None:
        self._used |= {charge.key: limits.charged(charge, self) for charge in decision.charges}


def try_calls(policy: Policy, calls: list[TrialCall], tools: Mapping[str, Tool]) -> Iterator[ReplayedCall]:
    """A tool that is among `tools` gets its own defaults, types, effect and resource. A server's namesake does not."""
    trial = PolicyTrial(policy)
    for call in calls:
        decision = trial.try_call(call, None if call.server else tools.get(call.tool))
        observed = {each.rule: each.would for each in decision.observed}
        reason = str(decision.reason)
        yield ReplayedCall(
            call.tool, decision.outcome, decision.rule, reason, list(decision.consulted), call.expect, observed
        )


def _with_defaults(call: TrialCall, config: Config) -> TrialCall:
    own = None if call.server else CLAUDE_CODE_TOOLS.get(call.tool)
    settings = config.tool_settings(call.server, call.tool)
    effect = call.effect or (settings and settings.effect) or own or "write"
    return msgspec.structs.replace(call, effect=effect, hosted=own is not None if call.hosted is None else call.hosted)


def _decided(registry: Registry, tenant: str | None) -> Iterator[tuple[Record, dict[str, Event]]]:
    """Each action, oldest first, with its proposal and its first decision. Both lists are in the order of the ids."""
    with registry.ledger.store.read() as snapshot:
        by_action = groupby(snapshot.rows_under(ACTIONS, ("proposed", "permission_decided")), attrgetter("subject"))
        for (key, value), (_, rows) in zip(snapshot.states(ACTIONS), by_action, strict=True):
            if tenant in (None, (record := decode_state(key, value, Record)).tenant):
                yield record, {row.kind: Event(row) for row in reversed(list(rows))}


def replay(registry: Registry, policy: Policy, tenant: str | None) -> Replay:
    trial = PolicyTrial(policy)
    found = Replay()
    for record, events in _decided(registry, tenant):
        before = events["permission_decided"].facts(dict[str, Any])
        if not events["proposed"].has_payload or before["rule"] in ("arguments", "preparation", "key", "pause"):
            found.skipped += 1
            continue
        proposal = registry.vault.open(events["proposed"].payload(Payload))
        trial.now = record.at
        after = trial.decide_again(record, proposal, before["trust"])
        if record.state in CLAIMED or (after.outcome == "allow" and before["decision"] != "allow"):
            trial.charge(after)
        found.replayed += 1
        if after.outcome != before["decision"]:
            found.changed.append(Changed(record.id, record.tool, before["decision"], after.outcome, after.rule))
    return found
