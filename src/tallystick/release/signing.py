"""Decisions about a release, each by a named person: waive a rule, void an attempt, sign, and roll back."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from pathlib import Path

from tallystick.config import Project
from tallystick.digest import canonical, digest
from tallystick.errors import InputError, LedgerError, TallystickError, suggest
from tallystick.evals.artifact import relative
from tallystick.evals.history import History
from tallystick.ledger import envelopes, verify
from tallystick.ledger.verify import Checkpoint
from tallystick.release import entries, releases, statement
from tallystick.release.journal import Journal
from tallystick.release.pooling import pooled
from tallystick.release.readback import differences
from tallystick.release.statement import Release

_UNFINISHED = ("max_cost", "batch")


class NotReleasable(TallystickError):
    """The evidence does not support a release. `verdict` is BLOCK or INCONCLUSIVE."""

    code = "not_releasable"

    def __init__(self, message: str, verdict: str) -> None:
        super().__init__(message)
        self.verdict = verdict


class Desk:
    def __init__(self, project: Project, history: History, by: str) -> None:
        self._project, self._history, self._by = project, history, by.strip()
        self._rules = project.organisation[0]
        self.journal = Journal(project.folder, history.ledger if history.exists else None)

    def sign(self, run: str, key_file: Path, out: Path, lasts: float | None) -> tuple[bytes, entries.Released, Release]:
        """The evidence, and the line for the history. Raises `NotReleasable`."""
        self._rules.require("sign", self._by)
        key = envelopes.private_key(key_file)
        report, basis, cases, attempts = pooled(self._history, self.journal, run)
        rules, now = basis.decide(cases), _now()
        waivers = [
            each
            for each in self.journal.of(entries.Waived)
            if each.candidate == report.candidate.digest
            and each.expires > now
            and not self._rules.is_zero_tolerance(each.slice, each.rule)
            and len(statement.unmet(rules, [each])) < len(statement.unmet(rules, []))
        ]
        waivers = list({(each.slice, each.rule): each for each in waivers}.values())
        if any(each.skipped for each in report.slices.values()):
            raise NotReleasable(
                f"Run {report.run} stopped early. Run it whole; its replies are reused.",
                "INCONCLUSIVE",
            )
        if unmet := statement.unmet(rules, waivers):
            joined = sum(each.treatment != "voided" and each.verdict is not None for each in attempts)
            what = f"With its candidate's {joined} other attempts, run" if report.verdict == "PASS" else "Run"
            why = " ".join(f"{rule.slice} {rule.rule}: {rule.reason}" for rule in unmet[:5])
            verdict = "BLOCK" if any(rule.status == "BLOCK" for rule in unmet) else "INCONCLUSIVE"
            raise NotReleasable(f"{what} {report.run} is {verdict}, and was not signed. {why}", verdict)
        if blocked := [each.run for each in attempts if (each.treatment, each.verdict) == ("listed", "BLOCK")]:
            raise NotReleasable(
                f"This candidate was blocked in {', '.join(blocked)}, on other cases or checks, which cannot be pooled. "
                "If that no longer counts, say why with `tallystick release void RUN --reason TEXT`.",
                "BLOCK",
            )
        if report.digests.get("organisation") != digest(self._rules):
            raise NotReleasable(
                "The organisation's rules are not those that the run was held to. Run again.", "INCONCLUSIVE"
            )
        if changed := differences(basis.artifact, self._project.folder):
            raise NotReleasable(
                f"What is here is not what was tested: {'; '.join(changed)}. Run again.", "INCONCLUSIVE"
            )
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
            rules=rules,
            waivers=waivers,
            suite_waivers=report.waivers,
            attempts=attempts,
            checkpoint=Checkpoint(checked.events, checked.head, now),
            history=self.journal.head,
            basis=basis,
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
            file=relative(out, self._project.folder),
        )
        return envelopes.signed(statement.PAYLOAD_TYPE, payload, key), entry, release

    def waive(self, run: str, rule: str, reason: str, lasts: float) -> entries.Waived:
        """`rule` is written SLICE.RULE. The waiver holds for this candidate and this threshold alone."""
        self._rules.require("waive", self._by)
        report, basis, cases, _ = pooled(self._history, self.journal, run)
        unmet = {f"{each.slice}.{each.rule}": each for each in statement.unmet(basis.decide(cases), [])}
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
        self.journal.add(entry)
        return entry

    def void(self, run: str, reason: str) -> entries.Voided:
        """Leaving an attempt out is a kind of waiver, and takes the same authority."""
        self._rules.require("waive", self._by)
        known = {each.run for each in (self._history.runs() if self._history.exists else ())}
        known |= {each.run for each in self.journal.of(entries.Answered)}
        if len(found := [each for each in known if run and each.startswith(run)]) != 1:
            raise InputError(f"No single run starts with {run!r}. `tallystick runs list` shows the ids.")
        self.journal.add(entry := entries.Voided(by=self._by, run=found[0], reason=_given(reason)))
        return entry

    def roll_back(self, name: str, reason: str) -> tuple[entries.Released, entries.Released | None]:
        """The release that was withdrawn, and the one that stands for its suite."""
        self._rules.require("roll_back", self._by)
        release = releases.named(self.journal, name)
        if release.release not in releases.withdrawn(self.journal):
            self.journal.add(entries.Withdrawn(by=self._by, release=release.release, reason=_given(reason)))
        return release, releases.standing(self.journal, release.suite)


def _given(reason: str) -> str:
    if not reason.strip():
        raise InputError("The reason is blank. Say why, for the record.")
    return reason.strip()


def _now(later: float = 0) -> str:
    return (datetime.now(UTC) + timedelta(seconds=min(later, 1e11))).isoformat(timespec="seconds")
