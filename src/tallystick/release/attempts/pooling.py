"""Joins all of a candidate's attempts, so that running again until it passes gains nothing."""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

import msgspec

from tallystick.errors import InputError, LedgerError
from tallystick.evals.candidates.replies import ReplyOutline
from tallystick.evals.datasets.attached import was_replaced
from tallystick.evals.datasets.slices import HOLDOUT, OVERALL
from tallystick.evals.gate.basis import Basis, Counts, averaged, scored_part
from tallystick.evals.gate.evidence import without_dev
from tallystick.evals.gate.kinds import SMALL_SLICES
from tallystick.evals.gate.measures import Measure, facts_read
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import CaseResult, CheckResult, Ruling, RunResult, Trial
from tallystick.release import entries, releases
from tallystick.release.attempts import alpha_spending, partial_runs, recency, unpooled
from tallystick.release.attempts.hindsight import Hindsight, StoredAttempt
from tallystick.release.journal import Journal
from tallystick.release.statement import Attempt


class Pooled(NamedTuple):
    report: RunResult
    basis: Basis
    cases: list[CaseResult]
    """With no text."""
    attempts: list[Attempt]
    local: list[entries.Tried]
    """The attempts that this ledger has, oldest first, with the run itself."""
    later_looks: dict[tuple[str, str], int]
    """The rules that the first look missed, each with the number of the look that this run is."""


def pooled(history: History, journal: Journal, run: str, *, with_voided: bool = False) -> Pooled:
    """An attempt is `pooled` only when all that it scored went in. Of any other, what can be joined still is."""
    report = history.report(run, with_cases=True)
    if report.partial:
        raise InputError(f"Run {report.run} is partial, and no evidence for a release. Run the whole suite.")
    voided = {each.run: each.reason for each in journal.of(entries.Voided)}
    if report.run in voided:
        raise InputError(f"Run {report.run} was voided. Run the suite again.")
    pool = _Pool(history, journal, report)
    attempts = _attempts(history, journal, report)
    rolled_back = releases.withdrawn_runs(journal)
    for attempt in attempts:
        if attempt.run in voided and not with_voided:
            attempt.treatment, attempt.reason = "voided", voided[attempt.run]
        elif attempt.verdict and (other := pool.why_superseded(attempt)):
            attempt.treatment = "superseded"
            attempt.reason = other
        elif attempt.verdict:
            attempt.reason = pool.join(attempt.run)
            attempt.treatment = "listed" if attempt.reason else "pooled"
            if not attempt.reason and attempt.run in pool.remote:
                attempt.treatment = "counted"
        if gone := rolled_back.get(attempt.run):
            attempt.reason = f"{attempt.reason} Its release was rolled back: {gone.reason}".strip()
    tried = sorted(pool.tried.values(), key=lambda each: each.at)
    samples = alpha_spending.samples(tried)
    _supersede_unsettled(attempts, samples)
    attempts += partial_runs.join_dropped_failures(
        history, report, pool.basis, pool.cases, {} if with_voided else voided
    )
    others = [group[-1] for group in samples if all(each.run != report.run for each in group)]
    scores = report.slices[OVERALL].scores
    hindsight = pool.hindsight()
    numbers = {}
    for name, rule, threshold in pool.basis.rules:
        earlier = alpha_spending.looks_before(report.run, tried, rule)
        numbers[name, rule] = alpha_spending.look_number(name, rule, threshold, earlier, scores, hindsight.met)
    remote = [each for each in others if each.run in pool.remote]
    basis = msgspec.structs.replace(
        pool.basis,
        sealed=averaged(pool.counts),
        shares=[(*rule, alpha_spending.share_of(number)) for rule, number in numbers.items()],
        declared=[*pool.basis.declared, *unpooled.results_against(remote, report.cases, pool.basis)],
    )
    cases = [_without_text(case, basis.measures.values()) for case in report.cases]
    later = {rule: number for rule, number in numbers.items() if number > 1}
    return Pooled(report, basis, cases, attempts, sorted(pool.local, key=lambda each: each.at), later)


def _supersede_unsettled(attempts: list[Attempt], samples: list[list[entries.Tried]]) -> None:
    """An INCONCLUSIVE run needs no excuse once its replies have passed the same checks, as after labelling."""
    unsettled = {each.run: each for each in attempts if each.needs_void and each.verdict == "INCONCLUSIVE"}
    for group in samples:
        for earlier, later in combinations(group, 2):
            is_alike = (earlier.checks, earlier.dataset) == (later.checks, later.dataset)
            if is_alike and later.verdict == "PASS" and (attempt := unsettled.get(earlier.run)):
                attempt.treatment = "superseded"
                attempt.reason = f"Its replies passed the same checks in run {later.run}."


def blocked_on(history: History, journal: Journal, run: str) -> list[tuple[str, str]] | None:
    """The slice and name of each rule that blocked a run. None when that is no longer known."""
    for each in journal.of(entries.Answered):
        if each.run == run:
            return each.blocked_on
    for attempt in journal.of(entries.Tried):
        if attempt.run == run:
            return [(each.slice, each.rule) for each in attempt.rules if each.status == "BLOCK"]
    if not any(each.run == run and each.verdict == "BLOCK" for each in history.runs()):
        return []
    try:
        return [(rule.slice, rule.rule) for rule in history.report(run).rules if rule.status == "BLOCK"]
    except InputError:
        return None


def _attempts(history: History, journal: Journal, report: RunResult) -> list[Attempt]:
    """Oldest first, from the ledger and the history."""
    found = {
        each.run: Attempt(each.run, each.started, each.verdict, each.pass_rate not in (None, 1))
        for each in history.runs()
        if each.candidate.digest == report.candidate.digest and not each.partial
    }
    for line in journal.of(entries.Tried):
        if line.candidate == report.candidate.digest:
            attempt = found.setdefault(line.run, Attempt(line.run, line.at, line.verdict, line.failures > 0))
            attempt.verdict = line.verdict
    for each in journal.of(entries.Answered):
        if each.candidate == report.candidate.digest:
            attempt = found.setdefault(each.run, Attempt(each.run, each.at, each.verdict, False))
            attempt.verdict = each.verdict
            attempt.has_failures = each.open_failures > 0 or any(
                tally.own.failed for counts in each.counts.values() for tally, _ in counts.tallies
            )
    return sorted((each for each in found.values() if each.run != report.run), key=lambda each: each.started)


class _Pool:
    def __init__(self, history: History, journal: Journal, report: RunResult) -> None:
        self._history = history
        self._report = report
        self.basis = history.basis(report.run, Basis)
        self.counts = [self.basis.sealed]
        self.cases = {case.digest: case for case in without_dev(report.cases)}
        # As they are before other attempts join them.
        self._own_cases = [msgspec.structs.replace(case, trials=list(case.trials)) for case in report.cases]
        self._own_tries = {case.digest: (len(case.trials), len(case.baseline or ())) for case in report.cases}
        self._answers = {each.run: each for each in journal.of(entries.Answered)}
        self._contents = {each.holdout: each.content for each in journal.of(entries.Sealed)}
        self._lines = {each.run: each for each in journal.of(entries.Tried)}
        self.local = [alpha_spending.tried(history.ledger, report, self.basis)]
        self.tried = {report.run: self.local[0]}
        """The run, and each attempt that has been joined or listed."""
        self.remote: set[str] = set()
        """Attempts whose open cases count by their results: their replies are not here, or not in the run's sample."""
        self._has_sample = any(case.is_sampled for case in report.cases)
        own = scored_part(self.basis.sealed, report.repeats)
        self._counted = {_fingerprint(self.basis.replies, *each) for each in own.items()}

    def hindsight(self) -> Hindsight:
        """On the attempts that have been joined."""
        return Hindsight(self._report, self.basis, self._own_cases, self._stored)

    def _stored(self, run: str) -> StoredAttempt | None:
        try:
            report = self._history.report(run, with_cases=True)
        except InputError:  # It ran in another checkout, or its report was erased.
            return None
        return StoredAttempt(report, self._history.basis(run, Basis))

    def why_superseded(self, attempt: Attempt) -> str:
        """Why the attempt was not of what this run tested, though it has the same digest. Empty if it may have been."""
        own = self.basis.artifact
        try:
            theirs = self._history.basis(attempt.run, Basis).artifact
            if why := recency.read_otherwise(own, theirs):
                return why
            if attempt.started > self._report.started or not recency.has_unknown_build(own):
                return ""
            other = self._history.report(attempt.run, with_cases=True)
        except (InputError, LedgerError):  # It ran in another checkout, or was erased.
            line = self._lines.get(attempt.run)
            return self._why_superseded_elsewhere(line) if line else ""
        is_alike = other.digests["checks"] == self._report.digests["checks"]
        return recency.fixed_since(own, self._own_cases, other.cases) if is_alike else ""

    def _why_superseded_elsewhere(self, line: entries.Tried) -> str:
        own = self.local[0]
        if why := unpooled.read_otherwise(own, line):
            return why
        if line.at > own.at or (line.checks, line.dataset) != (own.checks, own.dataset):
            return ""
        return recency.fixed_since_line(self.basis.artifact, self._own_cases, line.open_failures)

    def join(self, run: str) -> str:
        """Why not all that the attempt found now counts. Empty when it does."""
        answer = self._answers.get(run)
        stored = self._stored(run)
        other = stored.report if stored else None
        line = self._lines.get(run)
        if stored:
            self.local.append(alpha_spending.tried(self._history.ledger, stored.report, stored.basis))
            attempt = self.local[-1]
        elif line:
            attempt = line
        elif answer:
            attempt = _as_tried(answer)
        else:
            return "Its report was erased."
        self.tried[run] = attempt
        if not self._report.digests["checks"].endswith(attempt.checks):
            return "Its checks were different."
        gating = without_dev(other.cases) if other else []
        scored = scored_part(answer.counts, self._report.repeats) if answer else {}
        is_remote = bool(line and not other and line.scored and (line.open_failures or not answer))
        reasons = [
            self._join_sealed(answer, scored) if answer and scored else "",
            self._join_open(other, gating, attempt) if other else "",
            self._join_remote(attempt) if is_remote else "",
            "Its open cases are not in this ledger." if attempt.open_failures and not (other or line) else "",
            "" if gating or scored or is_remote else "It has no scores.",
        ]
        return next(filter(None, reasons), "")

    def _join_remote(self, attempt: entries.Tried) -> str:
        if not (reason := unpooled.why_not_counted(attempt, self._report, self.basis)):
            self.remote.add(attempt.run)
        return reason

    def _join_sealed(self, answer: entries.Answered, scored: dict[str, Counts]) -> str:
        theirs, own = (
            sorted(self._contents.get(name, name) for name in each) for each in (answer.holdouts, self.basis.holdouts)
        )
        if theirs != own:
            return "Its sealed cases were different."
        prints = {name: _fingerprint(answer.replies, name, counts) for name, counts in scored.items()}
        self.counts.append({name: scored[name] for name, each in prints.items() if each not in self._counted})
        self._counted.update(prints.values())
        if (HOLDOUT, SMALL_SLICES) in (answer.blocked_on or ()):
            return "It was blocked by a slice too small to have counts."
        return "" if scored.keys() <= self.basis.sealed.keys() else "Its sealed cases were in other slices."

    def _join_open(self, other: RunResult, gating: list[CaseResult], attempt: entries.Tried) -> str:
        """Its replies join each case as more tries. Call it for the oldest attempt first."""
        is_paired = other.digests.get("baseline") == self._report.digests.get("baseline")
        is_later = other.started > self._report.started
        has_more = False
        for theirs in gating:
            if (own := self._same_case(theirs)) is None:
                continue
            trials = [each if is_paired else msgspec.structs.replace(each, duel=None) for each in theirs.trials]
            sides = [(own.trials, trials)]
            if is_paired and own.baseline:
                sides.append((own.baseline, theirs.baseline or []))
            for (pool, joining), own_tries in zip(sides, self._own_tries[own.digest], strict=False):
                _take_labels(pool, joining, start=0 if is_later else own_tries)
                new = _new(joining, pool, {measure.check for measure in self.basis.measures.values()})
                has_more |= bool(new)
                # The run's sample holds none of these tries, so each would count as one that people failed.
                if not self._has_sample:
                    pool += new
        if not all(map(self._same_case, gating)):
            return "Some of its cases do not gate this run."
        return self._join_remote(attempt) if has_more and self._has_sample else ""

    def _same_case(self, theirs: CaseResult) -> CaseResult | None:
        own = self.cases.get(theirs.digest)
        return None if own is None or was_replaced(theirs.attached, own.attached) else own


def _as_tried(answer: entries.Answered) -> entries.Tried:
    """For a run of which the history has only the sealed counts, as in format 1."""
    tallies = [tally for counts in answer.counts.values() for tally, _ in counts.tallies]
    return entries.Tried(
        by=answer.by,
        at=answer.at,
        run=answer.run,
        candidate=answer.candidate,
        checks=answer.checks,
        sample=answer.replies or answer.run,
        verdict=answer.verdict,
        scored=answer.open_failures + sum(tally.own.scored for tally in tallies),
        failures=answer.open_failures + sum(tally.own.failed for tally in tallies),
        open_failures=answer.open_failures,
    )


def _fingerprint(replies: str | None, name: str, counts: Counts) -> object:
    """A replay has the same replies. It is still news for a slice that has since gained or lost cases."""
    sums = (sum(tally.own[side] * number for tally, number in counts.tallies) for side in (0, 1))
    return replies, name, *sums


def _is_within(trial: Trial, other: Trial) -> bool:
    """A reused reply is the same try, unless a judge or a check has been asked about it again and said otherwise."""
    if trial.reply != other.reply:
        return False
    if (trial.duel and trial.duel.won_by_judge) != (other.duel and other.duel.won_by_judge):
        return False
    if trial.checks is None or other.checks is None:
        return trial.by_judge == other.by_judge
    theirs = _findings(other.checks)
    return all(theirs.get(name) == found for name, found in _findings(trial.checks).items())


def _findings(checks: dict[str, CheckResult]) -> dict[str, object]:
    """What each check found, before any label. One that was not asked, or had an error, found nothing."""
    unlabelled = ((name, result.by_judge or result) for name, result in checks.items())
    return {
        name: (result.status, result.score, result.scores)
        for name, result in unlabelled
        if result.status in ("passed", "failed", "measured")
    }


def _new(theirs: list[Trial], own: list[Trial], ruled: set[str]) -> list[Trial]:
    """`ruled` are the checks with rules of their own. One check's error does not undo a failure of one of those."""

    def tells(trial: Trial) -> bool:
        checks = (trial.checks or {}).items()
        return trial.is_scored or any(name in ruled and result.status == "failed" for name, result in checks)

    return [each for each in theirs if tells(each) and not any(_is_within(each, seen) for seen in own)]


def _take_labels(pool: list[Trial], later: list[Trial], *, start: int) -> None:
    """Where a later run has people's labels on a try, its grading stands. Tries before `start` are newer still."""
    labelled = [each for each in later if any(ruling.label for ruling in each.rulings or ())]
    for trial in labelled:
        for place in range(start, len(pool)):
            if _is_within(pool[place], trial) and _is_within(trial, pool[place]):
                pool[place] = trial


def _without_text(case: CaseResult, measures: Collection[Measure]) -> CaseResult:
    def bare(trial: Trial) -> Trial:
        reply = trial.reply and ReplyOutline.of(trial.reply).as_reply()
        rulings = [
            Ruling(
                each.judge, each.version, each.question, each.verdict, label=each.label, labelled_by=each.labelled_by
            )
            for each in trial.rulings or ()
        ]
        checks = trial.checks and {
            name: msgspec.structs.replace(result, facts=facts_read(name, result, measures))
            for name, result in trial.checks.items()
        }
        return msgspec.structs.replace(
            trial, reason="", reply=reply, rulings=rulings or None, checks=checks, reused=False
        )

    baseline = case.baseline and list(map(bare, case.baseline))
    return msgspec.structs.replace(case, trials=list(map(bare, case.trials)), baseline=baseline, excerpt="")
