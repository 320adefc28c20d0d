"""Finds out, before a person approves, that the approval could not be used.

Admission has the last word when the call comes again. This only looks ahead, and voids nothing, since a reader may
have another policy than the caller. Whatever it cannot find out here is left to admission.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tallystick.digest import canonical
from tallystick.guard.actions.approvals import changed_parts
from tallystick.guard.actions.payload_view import PayloadView
from tallystick.guard.actions.records import ApprovalRequest, Payload, Record
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Call, Origin
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.policy.replay import PolicyTrial
from tallystick.guard.registry import Registry
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.steps import Flow, Invoke

_GUARDS_OWN_CAUSES = frozenset({"unsaved", "release", "repeat", "gap", "lookalike", "doubt"})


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
    if (call := _call_again(registry, record, request, proposal)) is None:
        return OutdatedRequest() if _is_now_denied(registry, record, request, proposal) else None

    if "policy" in changed_parts(request, call.binds(policy.rules_digest), registry.vault, policy):
        decision = yield registry.commit(lambda txn: decision_on(txn.reader(), call, policy))
        if not _asks_as_before(policy, decision, request):
            return OutdatedRequest()

    if call.tool.preview is None or call.tool.injection:  # Only a caller has the arguments to inject.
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
    """None unless this program has the very Python tool that asked. Another version may preview in other words."""
    tool = registry.tools.of(record)
    if tool is None or tool.hosted or tool.server:
        return None
    policy = registry.policy()
    call = Call(tool, proposal["args"], Origin.resuming(record), registry.vault, sensitive_paths(tool, policy))
    if call.is_invalid or call.binds(policy.rules_digest)["schema"] != request.parts.get("schema"):
        return None
    return call


def _asks_as_before(policy: Policy, decision: Decision, request: ApprovalRequest) -> bool:
    own = [policy.need(need.cause) for need in request.needs if need.cause in _GUARDS_OWN_CAUSES]
    needs = [*decision.needs, *own] or [policy.need("renewal")]
    return decision.outcome != "deny" and policy.terms_of(needs) == request.terms


def _is_now_denied(registry: Registry, record: Record, request: ApprovalRequest, proposal: dict[str, Any]) -> bool:
    """Without the tool, the stored call is tried as `policy replay` tries it."""
    policy = registry.policy()
    parts = request.parts | {"policy": registry.vault.digest_bytes(canonical(policy.rules_digest))}
    if not changed_parts(request, parts, registry.vault, policy):
        return False
    decided = next(registry.ledger.events(record.subject, kind="permission_decided"))
    decision = PolicyTrial(policy).decide(
        record,
        proposal.get("view", proposal["args"]),
        proposal.get("unreadable", []),
        resource=proposal.get("resource"),
        trust=decided.facts(dict[str, Any])["trust"],
        cwd=proposal.get("cwd"),
    )
    return decision.outcome == "deny"
