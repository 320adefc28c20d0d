"""What the ledger keeps of judges: each version, its calibrations, people's labels, and the samples drawn for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick.errors import InputError
from tallystick.evals.judges.calibration import Calibration
from tallystick.ledger import Ledger, Transaction

if TYPE_CHECKING:
    from tallystick.evals.judges.judge import Judge

UNSURE = "unsure"


class Measured(msgspec.Struct):
    at: str
    by: str
    source: str
    """"judged" where Tallystick ran the judge, "run" for a run's sample, and "declared" for recorded verdicts."""
    figures: Calibration
    draw: str | None = None
    """Of a run's sample."""


class Version(msgspec.Struct):
    version: str
    name: str
    models: list[str]
    pairwise: bool
    first_seen: str
    calibrations: list[Measured] = []
    """The last one stands."""


class Labels(msgspec.Struct):
    question: str
    by: dict[str, str]

    @property
    def agreed(self) -> str:
        return majority([label for label in self.by.values() if label != UNSURE]) or UNSURE


def majority(labels: list[str]) -> str | None:
    found = Counter(labels).most_common(1)
    return found[0][0] if found and found[0][1] * 2 > len(labels) else None


def register(transaction: Transaction, judges: Iterable[Judge]) -> None:
    for judge in judges:
        if transaction.state(key := f"judge/{judge.version}", Version) is None:
            version = Version(judge.version, judge.name, judge.models, judge.pairwise, _now())
            transaction.append(key, "judge_registered", payload=judge.definition, states={key: version})


def versions(ledger: Ledger, start: str = "") -> list[Version]:
    """Newest first."""
    return sorted(ledger.states(f"judge/{start}", Version), key=lambda each: each.first_seen, reverse=True)


def add_calibration(
    ledger: Ledger, start: str, figures: Calibration, source: str, by: str, draw: str | None = None
) -> Version:
    if not figures.labelled:
        raise InputError("No verdict has a person's label beside it, so this calibrates nothing. Fill in `human`.")
    if len(found := versions(ledger, start)) != 1:
        raise InputError(f"No single judge has the version {start!r}. `tallystick judge list` shows them.")

    def work(transaction: Transaction) -> Version:
        version = transaction.state(key := f"judge/{found[0].version}", Version) or found[0]
        version.calibrations.append(Measured(_now(), by, source, figures, draw))
        transaction.append(key, "judge_calibrated", {"by": by, "source": source}, states={key: version})
        return version

    return ledger.commit(work)


def restore(ledger: Ledger, shared: list[Version]) -> None:
    """Takes in calibrations that were made on another ledger."""

    def work(transaction: Transaction) -> None:
        for each in shared:
            version = transaction.state(key := f"judge/{each.version}", Version) or msgspec.structs.replace(
                each, calibrations=[]
            )
            if new := [one for one in each.calibrations if one.at not in [known.at for known in version.calibrations]]:
                version.calibrations = sorted([*version.calibrations, *new], key=lambda one: one.at)
                transaction.append(key, "calibration_restored", states={key: version})

    if shared:
        ledger.commit(work)


def all_labels(ledger: Ledger) -> dict[str, Labels]:
    return {each.question: each for each in ledger.states("label/", Labels)}


def add_labels(ledger: Ledger, labels: Mapping[str, str], by: str, assurance: str) -> None:
    """A person's new label replaces their own earlier one, and no one else's."""

    def work(transaction: Transaction) -> None:
        for question, label in labels.items():
            found = transaction.state(key := f"label/{question}", Labels) or Labels(question, {})
            if found.by.get(by) != label:
                found.by[by] = label
                facts: dict[str, Any] = {"by": by, "label": label, "assurance": assurance}
                transaction.append(key, "labelled", facts, states={key: found})

    ledger.commit(work)


def cutoffs(ledger: Ledger, draw: str) -> list[str]:
    """Each sample that was queued from this draw, as the rank of its last case, smallest first."""
    return next(ledger.states(f"sample/{draw}", list[str]), [])


def add_cutoff(ledger: Ledger, draw: str, cutoff: str) -> None:
    def work(transaction: Transaction) -> None:
        found = transaction.state(key := f"sample/{draw}", list[str]) or []
        if not found or cutoff > found[-1]:
            transaction.append(key, "sample_queued", states={key: [*found, cutoff]})

    ledger.commit(work)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
