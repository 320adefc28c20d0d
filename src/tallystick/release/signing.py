"""Decisions about a release, each by a named person: waive a rule, void an attempt, sign, and roll back."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec

from tallystick.config import Project
from tallystick.digest import canonical, digest
from tallystick.errors import InputError, LedgerError, TallystickError, suggest
from tallystick.evals.candidates.artifact import Artifact, relative
from tallystick.evals.gate.gate import verdict_of
from tallystick.evals.gate.rules import counted
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import RuleResult, RunResult
from tallystick.ledger import envelopes, verify
from tallystick.ledger.verify import Checkpoint
from tallystick.release import entries, releases, statement
from tallystick.release.attempts import recency
from tallystick.release.attempts.alpha_spending import share_of
from tallystick.release.attempts.pooling import blocked_on, pooled
from tallystick.release.holdout_access import exposed_since, share_attempts
from tallystick.release.journal import Journal
from tallystick.release.publishing import publish
from tallystick.release.readback import differences
from tallystick.release.statement import Attempt, Release
from tallystick.stats.bounds import ALPHA

_UNFINISHED = ("max_cost", "batch", "unfinished", "build")


class NotReleasable(TallystickError):
    """The evidence does not support a release. `verdict` is BLOCK or INCONCLUSIVE."""

    code = "not_releasable"

    def __init__(self, message: str, verdict: str = "INCONCLUSIVE") -> None:
        super().__init__(message)
        self.verdict = verdict


class ReleaseService:
    def __init__(self, project: Project, history: History, by: str) -> None:
        self._project = project
        self._history = history
        self._by = by.strip()
        self._rules = project.organisation[0]
        self.journal = Journal(project.folder, history.ledger_if_any)

    def sign(self, run: str, key_file: Path, out: Path, lasts: float | None) -> tuple[entries.Released, Release]:
        """Writes the evidence and its line in the history, or neither. Raises `NotReleasable`."""
        self._rules.require("sign", self._by)
        key = envelopes.private_key(key_file)
        if (named := self._history.report(run)).partial:
            raise NotReleasable(
                f"Run {named.run} is partial, and cannot be signed. Run the whole suite; its replies are reused."
            )
        report, basis, cases, attempts, local, later_looks = pooled(self._history, self.journal, run)
        if not self.journal.path.exists() and report.candidate.kind != "recorded":
            share_attempts(self.journal, local, is_reusable=recency.is_reusable(report, basis.artifact))
        self._refuse_outdated(report)
        self._refuse_before_suspension(report)
        self._refuse_rolled_back(report, basis.artifact)
        if why := recency.why_outdated(self._history.ledger, report, basis.artifact):
            raise NotReleasable(f"Run {report.run} cannot be signed. {why}")
        rules = basis.decide(cases)
        now = _now()
        # Passes from before a model or a deployed system got worse must not make up for this run's failures.
        required = [*rules, *report.rules]
        superseded = {each.run for each in attempts if each.treatment == "superseded"}
        waivers = [
            each
            for each in self.journal.of(entries.Waived)
            if each.candidate == report.candidate.digest
            and each.run not in superseded
            and each.expires > now
            and not self._rules.is_zero_tolerance(each.slice, each.rule)
            and len(statement.unmet(required, [each])) < len(statement.unmet(required, []))
        ]
        waivers = list({(each.slice, each.rule): each for each in waivers}.values())
        if any(each.skipped for each in report.slices.values()):
            raise NotReleasable(f"Run {report.run} stopped early. Run it whole; its replies are reused.")
        if unmet := statement.unmet(rules, waivers):
            if report.verdict == "PASS" and verdict_of(unmet) == "INCONCLUSIVE":
                self._refuse_left_out(report.run, attempts)  # It names the attempt that has raised the bar.
            joined = sum(
                each.treatment in ("pooled", "counted", "listed") and each.verdict is not None for each in attempts
            )
            others = f"With its candidate's {counted(joined, 'other attempt')}, run"
            what = f"{others if report.verdict == 'PASS' and joined else 'Run'} {report.run}"
            raise _refusal(what, unmet, _on_looks(report, unmet, later_looks))
        if unmet := statement.unmet(report.rules, waivers):
            raise _refusal(f"Run {report.run}", unmet)
        self._refuse_left_out(report.run, attempts)
        if report.digests.get("organisation") != digest(self._rules):
            raise NotReleasable("The organisation's rules are not those that the run was held to. Run again.")
        if changed := differences(basis.artifact, self._project.folder, releases.evidence_files(self.journal)):
            raise NotReleasable(f"What is here is not what was tested: {'; '.join(changed)}. Run again.")
        if not (checked := verify(self._history.ledger.store.address)).ok:
            raise LedgerError(f"The ledger does not verify ({checked.problems[0]}), so nothing was signed.")
        release = Release(
            verdict="WAIVED" if waivers or report.waivers else "PASS",
            suite=report.suite.removesuffix(f" [{basis.artifact.entrant}]"),
            run=report.run,
            signed_at=now,
            signed_by=self._by,
            expires=None if lasts is None else _now(lasts),
            assurance=report.assurance,
            candidate=report.candidate,
            digests=report.digests,
            datasets=report.datasets,
            judges=report.judges,
            rules=[rule.in_english() for rule in rules],
            waivers=waivers,
            suite_waivers=report.waivers,
            attempts=attempts,
            checkpoint=Checkpoint(checked.events, checked.head, now),
            history=self.journal.head,
            basis=msgspec.structs.replace(basis, declared=[rule.in_english() for rule in basis.declared]),
            cases=cases,
        )
        payload = canonical(statement.statement_of(release))
        entry = entries.Released(
            by=self._by,
            release=releases.id_of(payload),
            suite=release.suite,
            candidate=report.candidate.digest,
            run=report.run,
            verdict=release.verdict,
            file=relative(out, self.journal.path.parent),
            expires=release.ends,
            datasets=sorted({each.name for each in report.datasets}),
        )
        data = envelopes.signed(statement.PAYLOAD_TYPE, payload, key)
        publish(self.journal, entry, out, data, partial(releases.is_unrecorded_evidence, self.journal, report.run))
        return entry, release

    def waive(self, run: str, rule: str, reason: str, lasts: float) -> entries.Waived:
        """`rule` is written SLICE.RULE. The waiver holds for this candidate and this threshold alone."""
        self._rules.require("waive", self._by)
        report, basis, cases, *_ = pooled(self._history, self.journal, run)
        results = [*report.rules, *basis.decide(cases)]
        unmet = {f"{each.slice}.{each.rule}": each for each in statement.unmet(results, [])}
        if (found := unmet.get(rule)) is None:
            raise InputError(f"Run {report.run} has no unmet rule {rule!r}. {suggest(rule, unmet)}")
        if self._rules.is_zero_tolerance(found.slice, found.rule) or found.rule in _UNFINISHED:
            why = "the run is not finished" if found.rule in _UNFINISHED else "the organisation marks it zero-tolerance"
            raise InputError(f"{rule} cannot be waived: {why}.")
        entry = entries.Waived(
            by=self._by,
            candidate=report.candidate.digest,
            slice=found.slice,
            rule=found.rule,
            threshold=found.threshold,
            run=report.run,
            reason=_given(reason),
            expires=_now(lasts),
        )
        return self.journal.add(entry)

    def void(self, run: str, reason: str) -> entries.Voided:
        """Leaving an attempt out is a kind of waiver, and takes the same authority."""
        self._rules.require("waive", self._by)
        runs = self._history.runs() if self._history.exists else []
        run = next((each.run for each in runs if each.verdict and run == "latest"), run)
        known = {each.run for each in runs}
        known.update(each.run for each in self.journal.of(entries.Answered))
        known.update(each.run for each in self.journal.of(entries.Tried))
        known.update(each.run for each in self.journal.of(entries.Released))
        if len(found := [each for each in known if run and each.startswith(run)]) != 1:
            raise InputError(f"No single run starts with {run!r}. `tallystick runs list` shows the ids.")
        if why := self._not_voidable(found[0]):
            raise InputError(f"Run {found[0]} cannot be voided: {why}. Change the candidate.")
        return self.journal.add(entries.Voided(by=self._by, run=found[0], reason=_given(reason)))

    def roll_back(
        self, name: str, reason: str, suite: str | None = None
    ) -> tuple[entries.Released, entries.Released | None]:
        """The release that was withdrawn, and the one that stands for its suite."""
        self._rules.require("roll_back", self._by)
        release = releases.named(self.journal, name, suite)
        if all(each.release != release.release for each in self.journal.of(entries.Withdrawn)):
            self.journal.add(entries.Withdrawn(by=self._by, release=release.release, reason=_given(reason)))
        return release, releases.standing(self.journal, release.suite)

    def reinstate(self, name: str, reason: str, suite: str | None = None) -> entries.Reinstated:
        """Overruling a recheck is a kind of waiver, and takes the same authority."""
        self._rules.require("waive", self._by)
        release = releases.named(self.journal, name, suite)
        if release.release not in releases.suspended(self.journal):
            raise InputError(f"Release {release.release[:12]} is not suspended. `tallystick release list` shows each.")
        return self.journal.add(entries.Reinstated(by=self._by, release=release.release, reason=_given(reason)))

    def _refuse_before_suspension(self, report: RunResult) -> None:
        """Otherwise the replies from before a drop could be signed again, and would lift its suspension."""
        suspensions = releases.suspended(self.journal)
        asked = datetime.fromisoformat(report.started)
        if report.calls.reused:  # Ages are in whole seconds, at the run's end.
            asked += timedelta(seconds=min(0, report.seconds - report.reply_ages.get("candidate", 0) - 1))
        for each in self.journal.of(entries.Released):
            suspension = suspensions.get(each.release)
            if suspension is None or each.candidate != report.candidate.digest:
                continue
            if asked < datetime.fromisoformat(suspension.at):
                raise NotReleasable(
                    f"This candidate's release is suspended, and run {report.run} has replies from before that. "
                    "Run it again with --fresh."
                )

    def _refuse_outdated(self, report: RunResult) -> None:
        if gone := releases.withdrawn_runs(self.journal).get(report.run):
            raise NotReleasable(
                f"The release of run {report.run} was rolled back by {gone.by} ({gone.reason}), so it cannot be signed "
                "again. Fix what was wrong, and run again.",
                "BLOCK",
            )
        if exposures := exposed_since(self.journal, self._history.ledger, report):
            sources = ", ".join(dict.fromkeys(each.source for each in exposures))
            raise NotReleasable(
                f"Cases have been exposed since run {report.run} ({sources}), and it may rest on them. Run again."
            )

    def _refuse_rolled_back(self, report: RunResult, artifact: Artifact) -> None:
        """Otherwise the commit that records a rollback would have CI release the same candidate again."""
        withdrawn = releases.withdrawn(self.journal)
        voided = {each.run for each in self.journal.of(entries.Voided)}
        for each in self.journal.of(entries.Released):
            if each.candidate != report.candidate.digest or each.release not in withdrawn or each.run in voided:
                continue
            signed = releases.evidence_of(self.journal, each)
            if signed and recency.read_otherwise(artifact, signed.basis.artifact):
                continue
            raise NotReleasable(
                f"This candidate was rolled back ({withdrawn[each.release].reason}). Change it. If the fault lay "
                f"elsewhere, say so with `tallystick release void {each.run} --reason TEXT`.",
                "BLOCK",
            )

    def _refuse_left_out(self, run: str, attempts: list[Attempt]) -> None:
        """For what the pool does not hold: attempts that could not be joined, and those that were voided."""
        if listed := [each for each in attempts if each.needs_void]:
            which = " ".join(f"Run {each.run} was {each.verdict}. {each.reason}" for each in listed)
            raise NotReleasable(
                f"This candidate has failures that cannot be pooled. {which} "
                "If that no longer counts, say why with `tallystick release void RUN --reason TEXT`.",
                "BLOCK" if any(each.verdict == "BLOCK" for each in listed) else "INCONCLUSIVE",
            )
        voided = [each.run for each in attempts if each.treatment == "voided"]
        if not (voided and self._rules.zero_tolerance):
            return
        for name in voided:
            if why := self._not_voidable(name):
                raise NotReleasable(f"Run {name} was voided, and still counts: {why}. Change the candidate.", "BLOCK")
        _, basis, cases, *_ = pooled(self._history, self.journal, run, with_voided=True)
        strict = [each for each in basis.decide(cases) if self._rules.is_zero_tolerance(each.slice, each.rule)]
        if unmet := statement.unmet(strict, []):
            raise _refusal(f"Zero-tolerance rules count voided attempts too. With those, run {run}", unmet)

    def _not_voidable(self, run: str) -> str | None:
        if not self._rules.zero_tolerance:
            return None
        if (blocked := blocked_on(self._history, self.journal, run)) is None:
            return "its report was erased, and what blocked it may be zero-tolerance"
        strict = [f"{name}.{rule}" for name, rule in blocked if self._rules.is_zero_tolerance(name, rule)]
        return f"it broke {', '.join(strict)}, which the organisation marks zero-tolerance" if strict else None


def _refusal(what: str, unmet: list[RuleResult], advice: str = "") -> NotReleasable:
    why = " ".join(f"{rule.slice} {rule.rule}: {rule.reason}" for rule in unmet[:5])
    verdict = verdict_of(unmet)
    return NotReleasable(f"{what} is {verdict}, and was not signed. {why}{advice}", verdict)


def _on_looks(report: RunResult, unmet: list[RuleResult], later_looks: Mapping[tuple[str, str], int]) -> str:
    """Why signing asks more than the run did."""
    if report.verdict != "PASS":
        return ""
    for rule in unmet:
        if rule.status == "INCONCLUSIVE" and rule.bound is not None:
            look = later_looks.get((rule.slice, rule.rule), 1)
            confidence = f"{100 * (1 - ALPHA * share_of(look)):.6g}% confidence"
            if look == 1:
                return f" Signing asks for {confidence}, which keeps a little of the 5% for later attempts."
            return (
                f" The candidate's first attempt missed this rule, so attempt {look:,} is held to {confidence}. "
                "Improve the candidate or add cases. If an attempt was spoilt, say how with "
                "`tallystick release void RUN --reason TEXT`."
            )
    return ""


def _given(reason: str) -> str:
    if not reason.strip():
        raise InputError("The reason is blank. Say why, for the record.")
    return reason.strip()


def _now(later: float = 0) -> str:
    return (datetime.now(UTC) + timedelta(seconds=min(later, 1e11))).isoformat(timespec="seconds")
