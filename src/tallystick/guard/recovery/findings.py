"""Weighs a person's finding, that an action did or did not happen, against the evidence in the ledger."""

from __future__ import annotations

from typing import Any, NamedTuple

from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.errors import NotPermitted
from tallystick.guard.execution.hosting import backup_of
from tallystick.guard.registry import Registry

OBJECTIONS = {
    "match": "A readback found its effect.",
    "mismatch": "A readback found something there, though not what was intended.",
    "receipt": "The outside system gave a receipt for it.",
    "reported": "The tool reported success.",
    "settling": "Its effect may still arrive: the tool's time for settling has not passed.",
    "absent": "A readback found nothing there.",
}
"""What can speak against a finding, by the code that is recorded with an override."""


class AgainstEvidence(NotPermitted):
    """A finding that the evidence contradicts, made with no override. `objections` are keys of `OBJECTIONS`."""

    def __init__(self, action_id: str, objections: list[str]) -> None:
        super().__init__(action_id, objections)
        self.action_id = action_id
        self.objections = objections

    def __str__(self) -> str:
        sentences = " ".join(OBJECTIONS[each] for each in self.objections)
        return (
            f"Action {self.action_id} was not settled, because the evidence says otherwise. {sentences} "
            "If you know better, override it and say why: --override --note TEXT, or `override` with a `note`."
        )


class Look(NamedTuple):
    """One readback that gave an answer."""

    found: str
    evidence: Any
    is_settled: bool
    """It began after the tool's time for settling."""


class EffectEvidence:
    """What the ledger holds about one action's effect. It is read outside any transaction."""

    def __init__(self, registry: Registry, record: Record) -> None:
        self._looks: list[Look] = []
        self._was_reported = False
        self._backup = backup_of(registry, record)
        tool = registry.tools.of(record)
        self._settles_within = tool.settles_within if tool else record.settles_within
        for event in registry.ledger.events(record.subject):
            if event.kind == "tool_result":
                self._was_reported = True
            elif event.kind == "readback" and (facts := event.facts(dict[str, Any]))["found"] != "failed":
                evidence = registry.vault.open(event.payload(Payload)) if event.has_payload else None
                self._looks.append(Look(facts["found"], evidence, facts.get("settled", False)))

    def against(self, record: Record, applied: bool, now: float) -> list[str]:
        """The codes of all that speaks against the finding."""
        if applied:
            return ["absent"] if self._is_proven_absent(record) else []
        # Every look counts, not only the last: what was there once did happen, whatever has become of it.
        objections = {
            "match": any(look.found == "match" for look in self._looks),
            "mismatch": any(look.found == "mismatch" and not self._is_as_before(look) for look in self._looks),
            "receipt": record.has_receipt,
            "reported": self._was_reported,
            "settling": self._settles_within is not None and now < (record.ended or now) + self._settles_within,
        }
        return [code for code, holds in objections.items() if holds]

    def _is_as_before(self, look: Look) -> bool:
        return self._backup is not None and look.evidence == self._backup

    def _is_proven_absent(self, record: Record) -> bool:
        if record.has_receipt or not self._looks or any(look.found != "absent" for look in self._looks):
            return False
        return record.state is State.MISMATCH or self._looks[-1].is_settled
