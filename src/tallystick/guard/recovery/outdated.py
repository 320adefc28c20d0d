"""Finds out, before a person approves, that the approval could not be used.

Admission has the last word when the call comes again. This only looks ahead, and voids nothing, since a reader may
have another policy than the caller. Whatever it cannot find out here is left to admission.
"""

from __future__ import annotations

from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from tallystick.digest import canonical
from tallystick.guard.actions.approvals import changed_parts
from tallystick.guard.actions.payload_view import PayloadView
from tallystick.guard.actions.records import ApprovalRequest, Need, Payload, Record
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Call, Origin
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.policy.replay import PolicyTrial
from tallystick.guard.registry import Registry
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.steps import Flow, Invoke

_GUARDS_OWN_CAUSES = frozenset({"unsaved", "release", "repeat", "gap", "lookalike", "doubt"})
_MOST_COMBINATIONS = 500


class OutdatedRequest(NamedTuple):
    preview: dict[str, Any] | None = None
    """The preview as it is now and may be shown, if the target has changed. None if it is the policy that has."""


def outdated(registry: Registry, record: Record) -> Flow[OutdatedRequest | None]:
    """For a waiting action. It runs the tool's preview, where this program has the tool, and stores nothing."""
    proposed = next(registry.ledger.events(record.subject, kind="proposed"))
    if (request := record.request) is None or not proposed.has_payload:
        return None
    policy = registry.policy()
    kept = proposed.payload(Payload)
    proposal = registry.vault.open(kept)
    call = _call_again(registry, record, request, proposal)

    parts = request.parts | {"policy": registry.vault.digest_bytes(canonical(policy.rules_digest))}
    if changed_parts(request, parts, registry.vault, policy):
        if call is None or record.hosted:  # A hook knows more of its call than is stored.
            stands = _may_ask_as_before(policy, _tried(registry, record, proposal), request)
        else:
            decision = yield registry.commit(lambda txn: decision_on(txn.reader(), call, policy))
            stands = _asks_as_before(policy, decision, request)
        if not stands:
            return OutdatedRequest()

    if call is None or call.tool.preview is None:
        return None
    if call.tool.injection:  # Only a caller has the arguments to inject.
        return None
    try:
        call.preview = yield Invoke(call.tool.preview, registry.actions.action(record, call.details), call.tool.timeout)
        parts = call.binds(policy.rules_digest)
    except Exception:  # noqa: BLE001 - the user's code, which admission runs again and reports
        return None
    if all(parts[name] == request.parts.get(name) for name in ("snapshot", "preview")):
        return None
    view = PayloadView(registry.vault)
    view.shown("proposed", kept)  # So that a credential in the arguments is masked in the preview too.
    return OutdatedRequest(view.shown("previewed", call.preview_payload()))


def _call_again(registry: Registry, record: Record, request: ApprovalRequest, proposal: dict[str, Any]) -> Call | None:
    """None unless this program has the very tool that asked. Another version may preview in other words."""
    tool = registry.tools.of(record)
    if tool is None or tool.hosted != record.hosted:
        return None
    if record.hosted and not _ran_here(registry, record, proposal):
        return None
    policy = registry.policy()
    call = Call(tool, proposal["args"], Origin.resuming(record), registry.vault, sensitive_paths(tool, policy))
    if call.is_invalid:
        return None
    parts = call.binds(policy.rules_digest)
    return call if all(parts[name] == request.parts.get(name) for name in ("schema", "arguments")) else None


def _ran_here(registry: Registry, record: Record, proposal: dict[str, Any]) -> bool:
    """Whether Claude Code's files are this machine's. A database is shared by machines with the same paths."""
    if record.authenticated or not isinstance(registry.ledger.store.address, Path):
        return False
    return bool(proposal.get("cwd")) and Path(proposal["cwd"]).is_dir()


def _asks_as_before(policy: Policy, decision: Decision, request: ApprovalRequest) -> bool:
    own = [policy.need(need.cause) for need in request.needs if need.cause in _GUARDS_OWN_CAUSES]
    needs = [*decision.needs, *own] or [policy.need("renewal")]
    return decision.outcome != "deny" and policy.terms_of(needs) == request.terms


def _may_ask_as_before(policy: Policy, tried: Decision, request: ApprovalRequest) -> bool:
    """False only where that is sure, since a request that the guard would keep must stay approvable.

    A trial can miss a reason to ask, such as a limit or a tool's former name. So each need of the request may come from
    any rule that asks the same people in the same way, and only the rules that the trial found must be among them.
    """
    if tried.outcome == "deny":
        return False
    # What a rule on paths or commands finds depends on the caller's disk.
    plain = [rule.need for rule in policy.rules if rule.written.then == "ask" and rule.selector is None]
    sure = [need for need in tried.needs if need in plain]
    sources = [_sources_of(policy, need) for need in request.needs]
    if prod(map(len, sources)) > _MOST_COMBINATIONS:
        return True
    return any(policy.terms_of([*needs, *sure]) == request.terms for needs in product(*sources))


def _sources_of(policy: Policy, asked: Need) -> list[Need]:
    """Every need that this policy can give, and that differs from `asked` at most in its cause and members."""
    # Any rule can ask when it cannot be evaluated, except one that allows with no condition.
    causes = {rule.name for rule in policy.rules if rule.restricts or rule.when or rule.sql}
    causes |= {asked.cause} - {rule.name for rule in policy.rules}
    needs = {rule.need for rule in policy.rules if rule.written.then == "ask"}
    needs.update(policy.need(cause, auto=auto) for cause in causes for auto in (False, True))
    return [
        need
        for need in needs
        if replace(need, cause=asked.cause, members=asked.members, next_members=asked.next_members) == asked
    ]


def _tried(registry: Registry, record: Record, proposal: dict[str, Any]) -> Decision:
    """The stored call, tried as `policy replay` tries it."""
    decided = next(registry.ledger.events(record.subject, kind="permission_decided"))
    return PolicyTrial(registry.policy()).decide_again(record, proposal, decided.facts(dict[str, Any])["trust"])
