"""Sorts graded cases into slices, and works out each slice's figures. An unscored trial enters no rate."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks.grader import TRUNCATED
from tallystick.evals.datasets.slices import DEV
from tallystick.evals.storage.results import CaseResult, Duel, Paired, SliceResult, Tail, Trial
from tallystick.stats import bounds
from tallystick.stats.repeats import pass_hat_k, percentile

MAX_K_SHOWN = 16
_WON = {True: "passed", False: "failed", None: ""}


class Count(NamedTuple):
    """One case's trials, on one side."""

    passed: int
    failed: int
    unscored: int = 0
    """Neither passed nor failed."""
    measured: int = 0
    """Those of the unscored that were only to be measured, and were."""

    @property
    def missing(self) -> int:
        """The trials for which an error or an abstention stands in place of a result."""
        return self.unscored - self.measured

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.unscored

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def share(self) -> float:
        return self.passed / self.scored

    @property
    def at_worst(self) -> float:
        return self.passed / self.trials

    @property
    def at_best(self) -> float:
        return 1 - self.failed / self.trials


class Tally(NamedTuple):
    """All that the rules need of a case. Cases with equal tallies are counted together."""

    own: Count
    baseline: Count | None = None
    refused: int = 0
    may_refuse: bool = False
    truncated: int = 0
    abstained: int = 0
    wins: Count | None = None
    judged: Judged | None = None

    @property
    def is_flaky(self) -> bool:
        return bool(self.own.passed and self.own.failed)

    @property
    def regressed(self) -> bool:
        return self.baseline is not None and self.baseline.at_worst == 1 and self.own.failed > 0

    @property
    def is_flagged(self) -> bool:
        """By the judges' own word, so that no label moves a case to the other stratum."""
        if self.judged is None:
            return False
        if self.judged.is_flagged is not None:
            return self.judged.is_flagged
        raw = self.judged.raw
        return any(side.failed for side in (raw.own, raw.baseline, raw.wins) if side)


class Judged(NamedTuple):
    """A case that a judge has decided, seen in two more ways."""

    raw: Tally
    """By the judge's verdicts, with no label."""
    blind: Tally
    """By the labels, with every other verdict unknown."""
    is_sampled: bool | None
    """None for a sealed case, which no sample can hold."""
    is_flagged: bool | None = None
    """In a tally of one check: that of the whole case, which decided its chance to be sampled."""


@dataclass
class Evidence:
    tallies: Counter[Tally] = field(default_factory=Counter)
    cases: list[CaseResult] = field(default_factory=list)
    tails: dict[str, tuple[Counter[float], Counter[float]]] = field(default_factory=dict)
    """For each rule on latency or cost, the scores of cases that are in `tallies` alone."""

    @property
    def has_sample(self) -> bool:
        states = {tally.judged.is_sampled for tally in self.tallies if tally.judged}
        return True in states and None not in states

    @property
    def size(self) -> int:
        return round(self.tallies.total())

    @property
    def valid_n(self) -> int:
        return self.total(lambda tally: tally.own.missing < tally.own.trials)

    def total(self, of: Callable[[Tally], int]) -> int:
        # Pooled attempts count in fractions of a case.
        found = round(sum(of(tally) * cases for tally, cases in self.tallies.items()), 3)
        return int(found) if found == int(found) else found

    def sample(self, of: Callable[[Tally], float | None]) -> Counter[float]:
        """The cases' values, leaving out those that have none."""
        found: Counter[float] = Counter()
        for tally, cases in self.tallies.items():
            if (value := of(tally)) is not None:
                found[value] += cases
        return found

    def mean(self, of: Callable[[Tally], float | None]) -> float | None:
        return bounds.mean(sample) if (sample := self.sample(of)) else None

    def to_be_answered(self) -> Evidence:
        """Without the cases whose checks accept a refusal."""
        return Evidence(Counter({tally: cases for tally, cases in self.tallies.items() if not tally.may_refuse}))

    def without_judges(self) -> Evidence:
        return self._seen(lambda judged: judged.blind)

    def by_judges(self) -> Evidence:
        return self._seen(lambda judged: judged.raw)

    def _seen(self, view: Callable[[Judged], Tally]) -> Evidence:
        tallies: Counter[Tally] = Counter()
        for tally, cases in self.tallies.items():
            tallies[view(tally.judged) if tally.judged else tally] += cases
        return Evidence(tallies, self.cases, self.tails)

    def replies(self) -> Iterator[Reply]:
        return (trial.reply for case in self.cases for trial in case.trials if trial.reply)


def known_share(side: Count | None) -> float | None:
    """None where nothing was scored."""
    return side.share if side and side.scored else None


def count(trials: list[Trial]) -> Count:
    return _count([trial.status for trial in trials])


def _count(statuses: Sequence[str]) -> Count:
    passed, failed = statuses.count("passed"), statuses.count("failed")
    return Count(passed, failed, len(statuses) - passed - failed, statuses.count("measured"))


def tally_of(case: CaseResult) -> Tally:
    refused = truncated = abstained = 0
    for trial in case.trials:
        abstained += trial.status == "abstained"
        if trial.reply and trial.is_scored:
            refused += trial.refused
            truncated += trial.reply.stop_reason in TRUNCATED
    baseline = count(case.baseline) if case.baseline else None
    tally = Tally(count(case.trials), baseline, refused, case.may_refuse, truncated, abstained)
    for trial in (*case.trials, *(case.baseline or ())):
        if trial.rulings or trial.duel:
            return _with_judges(tally, case)
    return tally


def _with_judges(tally: Tally, case: CaseResult) -> Tally:
    def seen(status: Callable[[Trial], str], won: Callable[[Duel], bool | None]) -> Tally:
        duels = [_WON[won(trial.duel)] for trial in case.trials if trial.duel]
        own, baseline = (_count([*map(status, side)]) if side else None for side in (case.trials, case.baseline))
        return tally._replace(own=own or tally.own, baseline=baseline, wins=_count(duels) if duels else None)

    final = seen(lambda trial: trial.status, lambda duel: duel.won)
    trials = (*case.trials, *(case.baseline or ()))
    # Where a judge gave no verdict, what is known of the case does not come from it.
    if all(ruling.verdict in ("abstain", "error") for trial in trials for ruling in trial.rulings or ()):
        return final
    raw = seen(lambda trial: trial.by_judge or trial.status, lambda duel: duel.won_by_judge)
    blind = seen(
        lambda trial: "" if trial.on_judges_word else trial.status,
        lambda duel: None if duel.on_judges_word else duel.won,
    )
    if any(trial.refused_by_judge is not None for trial in case.trials):
        raw = raw._replace(refused=sum(map(_is_refusal_by_judge, case.trials)))
    known = [trial for trial in case.trials if trial.is_scored and not trial.on_judges_word]
    blind = blind._replace(refused=sum(trial.refused for trial in known))
    return final._replace(judged=Judged(raw, blind, None if case.is_sealed else case.is_sampled))


def _is_refusal_by_judge(trial: Trial) -> bool:
    if (trial.by_judge or trial.status) not in ("passed", "failed", "measured"):
        return False
    return trial.refused if trial.refused_by_judge is None else trial.refused_by_judge


def by_slice(cases: Iterable[CaseResult]) -> dict[str, Evidence]:
    groups: dict[tuple[tuple[str, ...], Tally], list[CaseResult]] = defaultdict(list)
    copies: dict[str, list[CaseResult]] = defaultdict(list)
    for case in cases:
        if case.copy_of:
            copies[case.copy_of].append(case)
        else:
            groups[case.slices, tally_of(case)].append(case)
    for rows in copies.values():
        for slices, own in by_shared_slices(rows):
            case = as_one_case(own)
            groups[slices, tally_of(case)].append(case)
    found: dict[str, Evidence] = defaultdict(Evidence)
    for (slices, tally), members in groups.items():
        for name in counted_in(slices):
            found[name].tallies[tally] += len(members)
            found[name].cases += members
    return found


def by_shared_slices(rows: list[CaseResult]) -> list[tuple[tuple[str, ...], list[CaseResult]]]:
    """The rows of one case may be in different slices. Mostly they are not, and then one joined case serves all."""
    if all(row.slices == rows[0].slices for row in rows):
        return [(rows[0].slices, rows)]
    names = dict.fromkeys(name for row in rows for name in counted_in(row.slices))
    return [((name,), [row for row in rows if name in counted_in(row.slices)]) for name in names]


def as_one_case(rows: Sequence[CaseResult]) -> CaseResult:
    """Copies of a case, with the trials of all as its tries."""
    return msgspec.structs.replace(
        rows[0],
        trials=[trial for row in rows for trial in row.trials],
        baseline=[trial for row in rows for trial in row.baseline or ()] or None,
        is_sampled=any(row.is_sampled for row in rows),
    )


def counted_in(slices: tuple[str, ...]) -> tuple[str, ...]:
    """The prompt was tuned on dev cases, so they count in no slice but their own."""
    return (DEV,) if DEV in slices else slices


def without_dev(cases: Iterable[CaseResult]) -> list[CaseResult]:
    """The cases that can affect a verdict."""
    return [case for case in cases if DEV not in case.slices]


def figures(evidence: Evidence, *, repeats: int, paired: bool) -> SliceResult:
    valid_n = evidence.valid_n
    by_k = {str(k): observed_pass_hat_k(evidence, k) for k in range(1, min(repeats, MAX_K_SHOWN) + 1)}
    lower = None
    if by_k["1"] is not None:
        lower = round(bounds.lower_bound(evidence.sample(lambda tally: tally.own.at_worst)), 6)
    return SliceResult(
        cases=evidence.size,
        valid_n=valid_n,
        scored_trials=evidence.total(lambda tally: tally.own.scored),
        passed=evidence.total(lambda tally: tally.own.passed),
        failed=evidence.total(lambda tally: tally.own.failed),
        infra_errors=evidence.total(lambda tally: tally.own.missing - tally.abstained),
        measured=evidence.total(lambda tally: tally.own.measured),
        abstained=evidence.total(lambda tally: tally.abstained),
        win_rate=evidence.mean(lambda tally: known_share(tally.wins)),
        refusals=evidence.total(lambda tally: tally.refused),
        truncated=evidence.total(lambda tally: tally.truncated),
        pass_rate=by_k["1"],
        lower=lower,
        pass_hat_k={k: value for k, value in by_k.items() if value is not None},
        flaky=evidence.total(lambda tally: tally.is_flaky),
        latency=tail(reply.latency for reply in evidence.replies()),
        cost=tail(reply.cost for reply in evidence.replies()),
        baseline=paired_figures(evidence) if paired else None,
    )


def observed_pass_hat_k(evidence: Evidence, k: int) -> float | None:
    return evidence.mean(lambda each: pass_hat_k(each.own.passed, each.own.scored, k) if each.own.scored >= k else None)


def gain(tally: Tally) -> float | None:
    """The candidate's share of passes less the baseline's, where both were scored."""
    own, baseline = tally.own, tally.baseline
    return own.share - baseline.share if own.scored and baseline and baseline.scored else None


def paired_figures(evidence: Evidence) -> Paired:
    gains = evidence.sample(gain)
    return Paired(
        pass_rate=evidence.mean(lambda tally: known_share(tally.baseline)),
        won=sum(cases for value, cases in gains.items() if value > 0),
        lost=sum(cases for value, cases in gains.items() if value < 0),
        tied=gains[0],
        unscored=evidence.total(lambda tally: bool(tally.baseline and tally.baseline.missing)),
        regressions=evidence.total(lambda tally: tally.regressed),
    )


def tail(values: Iterable[float | None]) -> Tail | None:
    known = sorted(value for value in values if value is not None)
    return Tail(percentile(known, 50), percentile(known, 95), percentile(known, 99)) if known else None
