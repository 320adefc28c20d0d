"""What a run found. These records are the `--json` output, the Python API's result and what the ledger stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Self

import msgspec

from tallystick.evals.candidates.replies import ErrorKind, Reply
from tallystick.locales.reasons import Reason, shown

Verdict = Literal["PASS", "BLOCK", "INCONCLUSIVE"]
Status = Literal["passed", "failed", "abstained", "INFRA_ERROR", "measured"]
"""A trial is `measured` when its checks gave scores, and none passed or failed it."""
CheckStatus = Literal[Status, "not_asked"]
"""A judge is `not_asked` about a reply that a plain check has failed, unless a rule reads that judge's check."""
FactRows = tuple[tuple[str | None, ...], ...]


WORST_FIRST: tuple[Status, ...] = ("failed", "INFRA_ERROR", "abstained", "measured")


class GradeScale(msgspec.Struct, frozen=True):
    """The grades that a judge gives, and people in its place."""

    low: int
    high: int
    threshold: float
    """The least grade that is a pass."""

    def verdict(self, grade: float) -> str:
        return "pass" if grade >= self.threshold else "fail"

    def share(self, grade: float) -> float:
        return (grade - self.low) / (self.high - self.low)


class Ruling(msgspec.Struct, omit_defaults=True):
    """One judge on one question."""

    judge: str
    version: str
    question: str
    verdict: str
    """pass or fail; of a pair, win, loss, tie or inconsistent; or abstain, or error."""
    reason: str = ""
    raw: str | None = None
    """The reply that could not be read."""
    votes: list[str] | None = None
    orders: list[tuple[str, str]] | None = None
    """Each vote's choice with the candidate's reply shown first, and shown second."""
    is_split: bool = False
    waits_for: Literal["pending", "budget"] | None = None
    label: str | None = None
    """What people said. It overrides the verdict."""
    labelled_by: list[str] | None = None
    criteria: dict[str, str | float] | None = None
    """The verdict, or the grade, on each criterion of the rubric."""
    scale: GradeScale | None = None
    score: float | None = None
    """The mean of the judge's grades."""
    grade: float | None = None
    """The mean of people's. It overrides the score."""

    @property
    def account(self) -> str:
        label = self.label if self.grade is None else f"{self.grade:g}"
        return f"labelled {label} by {', '.join(self.labelled_by or ())}" if self.label else self.reason


class Duel(msgspec.Struct, frozen=True):
    """A reply against the baseline's. None where it is not known who won."""

    won: bool | None
    won_by_judge: bool | None
    on_judges_word: bool


class CheckResult(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What one check made of one reply."""

    status: CheckStatus
    score: float | None = None
    scores: dict[str, float | None] | None = None
    """By name. None where one is not known."""
    facts: FactRows = ()
    """Rows of short text from which the check's own figures are made, such as the class expected and the one given."""
    criteria: dict[str, str | float] | None = None
    """A judge's verdict, or grade, on each criterion of its rubric."""
    by_judge: CheckResult | None = None
    """By the judge's word alone, where people have labelled the reply."""

    def score_of(self, key: str) -> float | None:
        """A blank key names the check's own score."""
        return (self.scores or {}).get(key) if key else self.score


class Trial(msgspec.Struct, omit_defaults=True, gc=False):
    """One try of one case."""

    status: Status
    reason: str = ""
    error_kind: ErrorKind | None = None
    reply: Reply | None = None
    refused: bool = False
    reused: bool = False
    rulings: list[Ruling] | None = None
    by_judge: Status | None = None
    """The status by the judges alone, where they were asked."""
    on_judges_word: bool = False
    """The status rests on a verdict that no person has labelled."""
    duel: Duel | None = None
    age: int | None = None
    """Seconds, for a reply that was reused."""
    refused_by_judge: bool | None = None
    """Before any label, where a judge decides what is a refusal."""
    checks: dict[str, CheckResult] | None = None
    """By each check's name. Trials share these, so replace it and never change it. Format 1 has none."""

    @property
    def is_scored(self) -> bool:
        return self.status in ("passed", "failed", "measured")

    @property
    def grades(self) -> list[float]:
        """Those that judges gave on a scale. Asking again can change them, and leave the status as it was."""
        return [each.score for each in self.rulings or () if each.score is not None]


class CaseResult(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    digest: str
    slices: tuple[str, ...]
    trials: list[Trial]
    baseline: list[Trial] | None = None
    may_refuse: bool = False
    excerpt: str = ""
    """The start of the case's cells, kept where the case did not pass."""
    is_sampled: bool = False
    """It is in the random sample that people have labelled."""
    is_sealed: bool = False
    copy_of: str = ""
    """The same for rows with one request and one expectation, which the rules count as tries of one case."""
    attached: str = ""
    """Marks of its attachments, by which one that has been replaced is noticed. Format 1 has none."""

    @property
    def status(self) -> Status:
        return status_of(self.trials)

    @property
    def is_clear(self) -> bool:
        """Every try was scored, and none failed."""
        return self.status in ("passed", "measured")

    @property
    def failed_checks(self) -> set[str]:
        """The names of those that failed any try."""
        results = (each for trial in self.trials for each in (trial.checks or {}).items())
        return {name for name, result in results if result.status == "failed"}

    @property
    def worst_trial(self) -> Trial:
        status = self.status
        return next(trial for trial in self.trials if trial.status == status)


def status_of(trials: list[Trial]) -> Status:
    """A case fails if any trial failed, and passes only if all passed."""
    statuses = [trial.status for trial in trials]
    return next((each for each in WORST_FIRST if each in statuses), "passed")


class Paired(msgspec.Struct):
    """A slice beside the baseline. Won, lost and tied count cases that both sides scored."""

    pass_rate: float | None
    won: int
    lost: int
    tied: int
    unscored: int
    """Cases with a trial that the baseline has not scored."""
    regressions: int


class Tail(msgspec.Struct):
    p50: float
    p95: float
    p99: float


class CriterionFigures(msgspec.Struct, omit_defaults=True):
    """One criterion of a rubric, in trials, by the judge's word."""

    scored: int
    passed: int | None = None
    pass_rate: float | None = None
    mean: float | None = None
    """In place of the last two, where the judge gives grades."""


class ClassFigures(msgspec.Struct):
    """One class of a `label` check, or one field of a `fields` check, in cases that were scored."""

    precision: float | None
    """None where it was never predicted."""
    recall: float | None
    """None where it was never expected."""
    f1: float
    expected: float
    predicted: float


class CheckFigures(msgspec.Struct, omit_defaults=True):
    """One check in one slice. The fields mean what a slice's do."""

    scored: int
    """The trials that it passed or failed."""
    passed: int
    pass_rate: float | None
    lower: float | None
    baseline: float | None = None
    """The baseline's pass rate."""
    judge: str | None = None
    criteria: dict[str, CriterionFigures] | None = None
    confusion: dict[str, dict[str, float]] | None = None
    """The cases, by the expected class and then by the predicted one."""
    classes: dict[str, ClassFigures] | None = None
    fields: dict[str, ClassFigures] | None = None


class ScoreFigures(msgspec.Struct, omit_defaults=True):
    """One score in one slice."""

    scored: int
    """The cases that have it."""
    mean: float | None
    """Of each case's mean over its tries."""
    lower: float | None
    """The one-sided 95% lower bound, with what is not known taken at its worst."""
    range: tuple[float, float] | None
    """None, with no bound, where it was not declared and the score is outside 0 to 1."""
    upper: float | None = None
    """In place of `lower`, where a rule says that less is better."""
    unscored: int = 0
    baseline: float | None = None
    """The baseline's mean."""
    judge: str | None = None


class SliceResult(msgspec.Struct):
    cases: int
    valid_n: int
    """Cases with at least one scored trial. The counts that follow are of trials."""
    scored_trials: int
    passed: int
    failed: int
    infra_errors: int
    refusals: int
    truncated: int
    pass_rate: float | None
    """The mean of each case's share of passes among its scored trials."""
    lower: float | None
    """The one-sided 95% lower bound, with unscored trials taken as failures."""
    pass_hat_k: dict[str, float]
    flaky: int
    """Cases that both passed and failed."""
    latency: Tail | None
    cost: Tail | None
    baseline: Paired | None
    abstained: int = 0
    judge: str | None = None
    """Where the rate rests on a judge, on what `lower` does: sample, calibration, waived or uncalibrated."""
    judge_pass_rate: float | None = None
    """By the judge's word, where `pass_rate` is corrected by a labelled sample."""
    win_rate: float | None = None
    skipped: int = 0
    """Cases that a run which stopped early has left out of these figures."""
    suppressed: int = 0
    """Sealed cases that are left out, as the figures could give one away."""
    measured: int = 0
    """Trials that have scores, and that no check passed or failed."""
    checks: dict[str, CheckFigures] = {}
    scores: dict[str, ScoreFigures] = {}


class RuleResult(msgspec.Struct):
    slice: str
    rule: str
    status: Verdict
    reason: str
    threshold: float
    observed: float | None = None
    bound: float | None = None
    judge: str | None = None
    """Where the rule rests on a judge, why it is believed: sample, calibration, waived or uncalibrated."""
    stopped_after: int | None = None
    """The number of cases that it rests on, where that is not all of them."""
    coded: Reason | msgspec.UnsetType = msgspec.UNSET
    """`reason` as a code. The ledger keeps it; JSON output, signed evidence and format 1 have only the English."""

    @classmethod
    def of(cls, slice_name: str, rule: str, status: Verdict, why: Reason, *figures: Any, **named: Any) -> Self:
        """As the constructor, for a reason that has a code."""
        return cls(slice_name, rule, status, "", *figures, **named).because(why)

    @property
    def why(self) -> Reason:
        return self.coded or Reason.plain(self.reason)

    def because(self, why: Reason, **changes: Any) -> Self:
        """A copy with another reason."""
        return msgspec.structs.replace(self, reason=str(why), coded=why, **changes)

    def reason_in(self, language: str) -> str:
        return shown(self.reason, self.coded or None, language)

    def in_english(self) -> Self:
        """A copy without the code."""
        return msgspec.structs.replace(self, coded=msgspec.UNSET)


class BatchResult(msgspec.Struct):
    id: str
    role: str
    status: str
    requests: int
    created_at: str
    expires_at: str
    results_until: str
    results: dict[str, int]
    """Once it has ended: succeeded, errored, canceled, expired, missing, duplicate and unreadable."""


class DatasetResult(msgspec.Struct, frozen=True):
    name: str
    role: str
    cases: int
    digest: str
    sealed: bool
    provenance: str | None
    owner: str | None
    date: str | None


class JudgeResult(msgspec.Struct):
    name: str
    version: str
    models: list[str]
    pairwise: bool
    calibrated: bool
    verdicts: dict[str, int]
    labelled: int
    position_consistency: float | None
    preference_fairness: float | None
    flags: list[str]
    lineage: str = ""
    """The same for its other versions, between which labels carry over."""
    suite: str = ""
    """The suite's file, for which its calibrations are made."""


class Identity(msgspec.Struct):
    kind: str
    label: str
    digest: str


class CallCounts(msgspec.Struct):
    made: int
    """Requests sent or function calls begun, retries included."""
    reused: int
    retried: int


class RunUsage(msgspec.Struct):
    """What this run's own replies used. A reused reply costs nothing."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None
    """None when any reply's price is not known."""
    batch_discount_usd: float = 0.0
    """Already taken off the cost."""
    by_role: dict[str, RunUsage] = {}
    """Where judges were called: the same for `candidate`, which includes the baseline, and `judge`."""


RecheckVerdict = Literal["HOLDS", "SUSPENDED", "INCONCLUSIVE"]


class RecheckResult(msgspec.Struct, frozen=True):
    release: str
    verdict: RecheckVerdict


class RunSummary(msgspec.Struct, frozen=True):
    run: str
    suite: str
    started: str
    candidate: Identity
    dataset: str
    cases: int
    verdict: Verdict | None = None
    """None while the run is going, or when it never finished."""
    pass_rate: float | None = None
    other_replies: list[str] = []
    """Where its judges' replies are stored."""
    by: str | None = None
    datasets: list[DatasetResult] = []
    partial: bool = False
    command: str = ""
    """The same for the runs of several candidates that were started together."""
    is_aside: bool = False
    """It was partial and fresh, so none of its replies counts towards a full run."""
    recheck: RecheckResult | None = None
    """What it found, if it was a recheck of a release."""
    seed: int | None = None
    predictor: str | None = None
    """Both are recorded as the run starts, so that one which resumes it keeps them."""


class RunResult(msgspec.Struct, kw_only=True):
    """All that a run found, as it is stored and as `--json` gives it."""

    run: str
    verdict: Verdict
    suite: str
    started: str
    seconds: float
    candidate: Identity
    baseline: Identity | None
    repeats: int
    rules: list[RuleResult]
    slices: dict[str, SliceResult]
    calls: CallCounts
    usage: RunUsage
    errors: dict[str, int]
    notes: list[str]
    earlier_attempts: list[RunSummary]
    worst: list[CaseResult]
    digests: dict[str, str]
    normalisation: str
    assurance: Literal["local"]
    datasets: list[DatasetResult] = []
    judges: list[JudgeResult] = []
    waivers: list[str] = []
    seed: int | None = None
    predictor: str | None = None
    batches: list[BatchResult] = []
    reply_ages: dict[str, int] = {}
    partial: bool = False
    cases: Sequence[CaseResult] = []

    def to_dict(self, *, with_cases: bool = False) -> dict[str, Any]:
        """The report as JSON data.

        Args:
            with_cases: Also give `cases`, with every trial.

        Example:
            data = report.to_dict(with_cases=True)
        """
        rules = [rule.in_english() for rule in self.rules]
        cases = list(self.cases) if with_cases else []
        data: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, rules=rules, cases=cases))
        if not with_cases:
            del data["cases"]
        return data
