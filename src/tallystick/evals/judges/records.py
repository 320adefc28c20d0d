"""What the ledger keeps of judges: each version, its calibrations, people's labels, and the samples drawn for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick.errors import InputError
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.labels.sampling import Cutoff
from tallystick.evals.storage.results import GradeScale
from tallystick.ledger import Ledger, Transaction
from tallystick.stats.agreement import majority

if TYPE_CHECKING:
    from tallystick.evals.judges.judge import Judge

UNSURE = "unsure"


class Measured(msgspec.Struct):
    at: str
    by: str
    source: str
    """"judged" where Tallystick ran the judge, "run" for a run's sample, "declared" for recorded verdicts, and
    "carried" where it was run over replies that were labelled for an earlier version."""
    figures: Calibration
    draw: str | None = None
    """Of a run's sample."""
    subject: str | None = None
    """The candidate and the cases that it is a fair sample of."""
    suite: str = ""
    """The file of the suite that it was made for. Blank where it is for any."""
    lineage: str = ""
    """Under which its labelled replies are kept."""


class JudgeVersion(msgspec.Struct):
    version: str
    name: str
    models: list[str]
    pairwise: bool
    first_seen: str
    calibrations: list[Measured] = []
    """Oldest first."""

    def made_for(self, suite: str) -> list[Measured]:
        return [each for each in self.calibrations if each.suite in ("", suite)]

    def standing(self, suite: str) -> Measured | None:
        """The last, but never another suite's over one's own: a judge may do well there and badly here."""
        return next(reversed(self.made_for(suite) or self.calibrations), None)

    def in_use(self) -> list[Measured]:
        """Each that stands for some suite, newest first."""
        return [each for each in reversed(self.calibrations) if each is self.standing(each.suite)]


class Labels(msgspec.Struct):
    question: str
    by: dict[str, str]
    at: dict[str, str] = {}
    """When each person gave theirs."""

    @property
    def agreed(self) -> str:
        return majority([label for label in self.by.values() if label != UNSURE]) or UNSURE

    @property
    def given(self) -> list[str]:
        return sorted(self.by.values())

    def settled(self, scale: GradeScale | None) -> tuple[str, float | None]:
        """The label that stands, and on a scale the mean of people's grades, from which it follows."""
        if scale is None:
            return self.agreed, None
        grade = mean_grade(self.by.values())
        return UNSURE if grade is None else scale.verdict(grade), grade


def mean_grade(labels: Iterable[str | None]) -> float | None:
    given = [float(label) for label in labels if label and label != UNSURE]
    return sum(given) / len(given) if given else None


def register(transaction: Transaction, judges: Iterable[Judge]) -> None:
    for judge in judges:
        if transaction.state(key := f"judge/{judge.version}", JudgeVersion) is None:
            version = JudgeVersion(judge.version, judge.name, judge.models, judge.pairwise, now())
            transaction.append(key, "judge_registered", payload=judge.definition, states={key: version})


def versions(ledger: Ledger, start: str = "") -> list[JudgeVersion]:
    """Newest first."""
    return sorted(ledger.states(f"judge/{start}", JudgeVersion), key=lambda each: each.first_seen, reverse=True)


def add_calibration(ledger: Ledger, start: str, measured: Measured) -> JudgeVersion:
    if not measured.figures.labelled:
        raise InputError("No verdict has a person's label beside it, so this calibrates nothing. Fill in `human`.")
    if len(found := versions(ledger, start)) != 1:
        raise InputError(f"No single judge has the version {start!r}. `tallystick judge list` shows them.")

    def work(transaction: Transaction) -> JudgeVersion:
        version = transaction.state(key := f"judge/{found[0].version}", JudgeVersion) or found[0]
        version.calibrations.append(measured)
        facts = {"by": measured.by, "source": measured.source}
        transaction.append(key, "judge_calibrated", facts, states={key: version})
        return version

    return ledger.commit(work)


def restore(ledger: Ledger, shared: list[JudgeVersion]) -> None:
    """Takes in calibrations that were made on another ledger."""

    def work(transaction: Transaction) -> None:
        for each in shared:
            version = transaction.state(key := f"judge/{each.version}", JudgeVersion) or msgspec.structs.replace(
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
                found.at[by] = now()
                facts: dict[str, Any] = {"by": by, "label": label, "assurance": assurance}
                transaction.append(key, "labelled", facts, states={key: found})

    ledger.commit(work)


def cutoffs(ledger: Ledger, draw: str) -> list[Cutoff]:
    """Each sample that was queued from this draw, smallest first."""
    return _cutoffs(next(ledger.states(f"sample/{draw}", list[str | Cutoff]), []))


def _cutoffs(stored: list[str | Cutoff]) -> list[Cutoff]:
    """Format 1 has one rank for both strata."""
    return [Cutoff(each, each) if isinstance(each, str) else each for each in stored]


def add_cutoff(ledger: Ledger, draw: str, cutoff: Cutoff, whole: Cutoff) -> None:
    """It takes the place of samples larger than `whole`, which were never finished and so showed nothing."""

    def work(transaction: Transaction) -> None:
        found = _cutoffs(transaction.state(key := f"sample/{draw}", list[str | Cutoff]) or [])
        grown = Cutoff(*map(max, cutoff, found[-1])) if found else cutoff
        if grown not in found:
            kept = [each for each in found if each <= whole]
            transaction.append(key, "sample_queued", states={key: [*kept, grown]})

    ledger.commit(work)


def restore_labels(ledger: Ledger, labels: Iterable[Labels], samples: Iterable[tuple[str, list[Cutoff]]]) -> None:
    """Takes in what was labelled on another ledger. Of one person's two labels, the later stands."""

    def work(transaction: Transaction) -> None:
        for each in labels:
            found = transaction.state(key := f"label/{each.question}", Labels) or Labels(each.question, {})
            for by, label in each.by.items():
                if by not in found.by or each.at.get(by, "") > found.at.get(by, ""):
                    found.by[by] = label
                    found.at[by] = each.at.get(by, "")
                    transaction.append(key, "label_restored", {"by": by, "label": label}, states={key: found})
        for draw, shared in samples:
            known = _cutoffs(transaction.state(key := f"sample/{draw}", list[str | Cutoff]) or [])
            if not set(known).issuperset(shared):
                transaction.append(key, "sample_restored", states={key: sorted({*known, *shared})})

    ledger.commit(work)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
