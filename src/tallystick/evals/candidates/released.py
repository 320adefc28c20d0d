"""A signed release as the baseline of a run. What cannot be compared is said, and counts against the candidate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.kinds import OutcomeSource, StoredRun
from tallystick.evals.candidates.replies import InfraError
from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.custody import NoRelease, Signed
from tallystick.evals.datasets.slices import OVERALL
from tallystick.evals.gate.rules import GateRule, MaxDrop, MaxRegressions, WinRate
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import CaseResult, Identity, RuleResult, Trial
from tallystick.locales.reasons import Reason, note

NOT_COMPARED = str(Reason.of("not_compared", absence=""))
"""How such a reason starts in signed evidence, which has only the English."""
_COMPARISONS = (MaxDrop, MaxRegressions, WinRate)
_MISSING = InfraError("missing", "the release has no result for this case under these checks")


class ReleasedRun(StoredRun):
    """A release's run where the ledger still has it, and otherwise the results in its evidence."""

    def __init__(self, place: Place, release: Signed, checks: str, each_check: Sequence[str]) -> None:
        super().__init__(release.run, place)
        self._release = release
        self._has_same_checks = release.digests["checks"] == checks
        self._has_more_checks = bool(release.checks) and set(release.checks) <= set(each_check)
        self._graded: list[list[Trial] | None] = []

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        release = self._release
        if release.expired:
            self.notes.append(note("note_baseline_expired", time=release.expired))
        try:
            super().prepare(cases, repeats, history)
        except InputError:
            self.outcomes = [[_MISSING]] * len(cases)
            self._take_results(cases)
        self.identity = Identity("release", f"the release of run {release.run}", release.digests["candidate"])

    def _take_results(self, cases: list[Case]) -> None:
        signed = {case.digest: case for case in self._release.cases}
        if self._has_same_checks or self._has_more_checks:
            self._graded = [_trials_in(signed.get(case.digest), case) for case in cases]
        if self._has_same_checks:
            return
        self.notes.append(note("note_more_checks" if self._has_more_checks else "note_other_checks"))

    def graded(self, index: int) -> list[Trial] | None:
        trials = self._graded[index] if self._graded else None
        return trials and list(map(self._known_of, trials))

    def _known_of(self, trial: Trial) -> Trial:
        # One more check cannot mend a failure, but it may have failed a reply that passed.
        if trial.status != "failed" and not self._has_same_checks:
            return Trial("INFRA_ERROR", _MISSING.message, _MISSING.kind)
        return Trial(
            trial.status,
            error_kind=trial.error_kind,
            by_judge=trial.by_judge,
            on_judges_word=trial.on_judges_word,
            checks=trial.checks if self._has_same_checks else None,
        )


def _trials_in(signed: CaseResult | None, case: Case) -> list[Trial] | None:
    if signed is None or was_replaced(signed.attached, case.attached):
        return None
    return signed.trials


class Unreleased(OutcomeSource):
    """Stands for `release: last` while the suite has no release."""

    def __init__(self, absence: NoRelease) -> None:
        super().__init__()
        self._absence = absence
        self.identity = Identity("release", "no release", "")

    def prepare(self, cases: list[Case], repeats: int, history: History) -> None:
        self.outcomes = [[_MISSING]] * len(cases)
        self.notes.append(note("note_no_baseline", cause=self._absence.reason))

    def set_aside(self, rules: list[GateRule]) -> Iterator[RuleResult]:
        """Takes the comparisons out of `rules`, and gives a result for each.

        Nothing can be worse than a release that does not exist. But a slice that no other rule tests has shown nothing.
        """
        comparisons = [rule for rule in rules if isinstance(rule, _COMPARISONS)]
        rules[:] = [rule for rule in rules if rule not in comparisons]
        tested = {rule.slice for rule in rules if rule.reads_verdicts}
        reason = Reason.of("not_compared", absence=self._absence.reason)
        for rule in comparisons:
            result = RuleResult.of(rule.slice, rule.name, "PASS", reason, rule.threshold)
            if not self._absence.is_certain:
                result.status = "INCONCLUSIVE"
            elif tested.isdisjoint({OVERALL, rule.slice}):
                result = result.because(reason + Reason.of("nothing_else_tests"), status="INCONCLUSIVE")
            yield result
