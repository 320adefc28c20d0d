"""Shares a rule's error rate among a candidate's attempts, so that trying until it passes gains nothing.

Each attempt with replies of its own is one more look at the same question, and one more chance of a lucky PASS.
Pooling does not cure that: whoever stops when the pool looks good still passes too often. So the first look gets
nearly all of the error rate. If it passed, the question is settled, and later looks can only add evidence against.
If it missed, the later ones share what is left, in parts that sum to that rest however many there are.

A run that was killed is no look. Its line is written before any result is shown, so with no line nobody saw one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import msgspec

from tallystick.digest import digest, digest_list
from tallystick.errors import InputError
from tallystick.evals.datasets.slices import DEV, HOLDOUT, OVERALL
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.evidence import without_dev
from tallystick.evals.gate.kinds import Unit, kind_of, parts_of
from tallystick.evals.storage.catalogue import Catalogue
from tallystick.evals.storage.history import report_of
from tallystick.evals.storage.results import CaseResult, RuleResult, RunResult, Trial
from tallystick.identity import account
from tallystick.ledger import Ledger
from tallystick.release.attempts.recency import inputs_of
from tallystick.release.attempts.tails import TAIL_RULES, highest_values, lowest_limits, timing_of
from tallystick.release.attempts.unruled import unruled
from tallystick.release.entries import Finding, Tried

FIRST_SHARE = 0.992
"""4.96% of the 5%, which leaves the familiar sample sizes as they are: 29 cases for 90%, 59 for 95%, 299 for 99%."""
LATER_SHARE = 0.006
"""For all later looks together. The last 0.002 covers a first look that passed at 5% and not at 4.96%."""
MOST_FAILURES_NAMED = 50
MOST_SLICES_NOTED = 20
_BOUNDED_UNITS = (Unit.SCORE, Unit.SHARE, Unit.POINTS)

WouldHaveMet = Callable[[Tried, str, str, float], bool | None]
"""From an attempt, a slice, a rule and its threshold. None if the attempt was no look at the rule."""


def share_of(look: int) -> float:
    """The part of a rule's error rate that goes to that look, counted from 1."""
    return FIRST_SHARE if look == 1 else LATER_SHARE / (look * (look - 1))


def look_number(
    slice_name: str,
    rule: str,
    threshold: float,
    earlier: Iterable[Tried],
    scores: Collection[str] = (),
    in_hindsight: WouldHaveMet = lambda *_: False,
) -> int:
    """Which look at the rule follows the `earlier` ones. It stays 1 once the first has passed.

    `scores` are the names of today's scores, by which one that has been renamed is told from a new one.
    `in_hindsight` decides for an attempt that passed, and kept no note of the rule.
    """
    looks = 0
    for attempt in earlier:
        names = _names_then(attempt, rule, scores)
        found = {_met(attempt, slice_name, name, threshold, in_hindsight) for name in names} - {None}
        if found and all(found) and not looks:
            break
        looks += bool(found)
    return looks + 1


def _names_then(attempt: Tried, rule: str, scores: Collection[str]) -> list[str]:
    """A score that the attempt lacked may be any of those that it had and that have gone since."""
    subject, kind = parts_of(rule)
    subjects = {parts_of(name)[0] for name in rules_in(attempt)}
    if subject in subjects or not subject.startswith("scores."):
        return [rule]
    gone = [each for each in subjects if each.startswith("scores.") and each.removeprefix("scores.") not in scores]
    return [rule, *(f"{each}.{kind}" for each in gone)]


def rules_in(attempt: Tried) -> list[str]:
    """Those of its gate, and those that could have been written."""
    return [*(each.rule for each in attempt.rules), *(rule for own in attempt.unruled.values() for rule in own)]


def samples(attempts: Iterable[Tried], *, by_timing: bool = False) -> list[list[Tried]]:
    """Groups attempts, oldest first, that rest on the same replies. The last of a group speaks for it.

    `by_timing` is for rules on latency and cost, which the same words can meet one time and miss another.
    """
    groups: list[list[Tried]] = []
    known: dict[str | None, list[Tried]] = {}
    for attempt in attempts:
        sample = attempt.sample + attempt.timing if by_timing else attempt.sample
        group = known.get(attempt.continues) or known.get(sample)
        if group is None:
            groups.append(group := [])
        group.append(attempt)
        known[attempt.run] = known[sample] = group
    return groups


def looks_before(run: str, attempts: Iterable[Tried], rule: str) -> list[Tried]:
    """One attempt for each earlier sample. `attempts` are oldest first, and include the run."""
    groups = samples(attempts, by_timing=rule in TAIL_RULES)
    own = next(place for place, group in enumerate(groups) if any(each.run == run for each in group))
    return [group[-1] for group in groups[:own]]


def mark_of(case: CaseResult) -> str:
    return case.digest[-8:]


def tried(ledger: Ledger, report: RunResult, basis: Basis) -> Tried:
    """What signing needs to know of a run, with no text. The report must have its cases."""
    gating = without_dev(report.cases)
    failed = sorted({mark_of(case) for case in gating if case.status == "failed"})
    replies = sorted(
        [case.digest, *(f"{each.by_judge}{_grades(each)} {each.reply.text}" for each in case.trials if each.reply)]
        for case in gating
    )
    inputs = inputs_of(basis.artifact)
    lowers = {name: each.lower for name, each in report.slices.items() if each.lower is not None and name != DEV}
    not_in_gate = unruled(report, basis)
    for slice_name, rule, limit in lowest_limits(report, basis, gating, MOST_SLICES_NOTED):
        not_in_gate.bounds.setdefault(slice_name, {})[rule] = limit
    highest = highest_values(report, basis, gating)
    return Tried(
        by=account(),
        at=report.started,
        run=report.run,
        candidate=report.candidate.digest,
        checks=report.digests["checks"][-16:],
        dataset=report.digests["dataset"][-16:],
        inputs=(digest(sorted(inputs))[-8:], digest(inputs)[-8:]),
        sample=digest_list([[basis.replies or ""], *replies])[-16:],
        timing=timing_of(gating) if highest else "",
        continues=_continued(ledger, report, gating),
        verdict=report.verdict,
        rules=list(map(_finding, report.rules)),
        lowers=dict(list(lowers.items())[:MOST_SLICES_NOTED]),
        scored=_with_results(report),
        failures=report.slices[OVERALL].failed,
        open_failures=len(failed),
        failed=failed[:MOST_FAILURES_NAMED],
        failed_by_check=_failed_by_check(gating),
        unruled=not_in_gate.bounds,
        has_more_unruled=not_in_gate.is_cut_short,
        highest=highest,
    )


def _finding(rule: RuleResult) -> Finding:
    bound = rule.bound if parts_of(rule.rule)[0] else None
    return Finding(rule.slice, rule.rule, rule.threshold, rule.status, rule.judge != "uncalibrated", bound)


def _grades(trial: Trial) -> str:
    return "".join(f" {grade}" for grade in trial.grades)


def _failed_by_check(cases: Iterable[CaseResult]) -> dict[str, list[str]]:
    marks: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        for check in case.failed_checks:
            marks[check].add(mark_of(case))
    return {check: sorted(own)[:MOST_FAILURES_NAMED] for check, own in sorted(marks.items())}


def _with_results(report: RunResult) -> int:
    overall = report.slices[OVERALL]
    return overall.scored_trials + overall.measured


def is_news(attempt: Tried, recorded: Sequence[Tried], *, is_reusable: bool) -> bool:
    """Whether a signing elsewhere would be wrong without it. `recorded` are the candidate's lines so far.

    `is_reusable` is whether a later run can have the same replies, even after a PASS.
    """
    if not (attempt.scored or attempt.failed_by_check):
        return False
    by_timing = bool(attempt.highest) and (is_reusable or _is_look_at_timing(attempt, recorded))
    if not (by_timing or any(map(_may_miss_by_its_words, [*recorded, attempt]))):
        return False
    # Even a replay is news once it ends otherwise, as after labelling.
    latest = samples([*recorded, attempt], by_timing=by_timing)
    previous = next(group[-2:-1] for group in latest if group[-1] is attempt)
    return [_outcome(attempt, by_timing=by_timing)] != [_outcome(each, by_timing=by_timing) for each in previous]


def _may_miss_by_its_words(attempt: Tried) -> bool:
    """Whether it could have missed any rule but one on latency or cost."""
    is_doubted = any(each.status != "PASS" and not kind_of(each.rule).only_failures_count for each in attempt.rules)
    # A mean that has passed one bar, or had none, may still miss a higher one, with no failure to show for it.
    has_mean = any(kind_of(rule).unit is Unit.SCORE for rule in rules_in(attempt))
    has_refusals = any("max_over_refusal" in each for each in attempt.unruled.values())
    return attempt.failures > 0 or is_doubted or has_mean or has_refusals


def _is_look_at_timing(attempt: Tried, recorded: Sequence[Tried]) -> bool:
    """For replies that a PASS discards. No rule that is written later can pass on those, so they gave it no chance.

    That leaves the first look, which can settle any such rule, and the later looks at one that has been missed.
    """
    if attempt.verdict != "PASS" or not any(each.highest for each in recorded):
        return True
    return any(
        look_number(found.slice, found.rule, found.threshold, [earlier]) > 1
        for found in attempt.rules
        if found.rule in TAIL_RULES
        for earlier in recorded
    )


def _outcome(attempt: Tried, *, by_timing: bool) -> Tried:
    if not by_timing:
        unruled = {name: {rule: own[rule] for rule in own.keys() - TAIL_RULES} for name, own in attempt.unruled.items()}
        attempt = msgspec.structs.replace(attempt, timing="", highest={}, unruled=unruled)
    return msgspec.structs.replace(attempt, by="", at="", run="", continues=None)


def _met(attempt: Tried, slice_name: str, rule: str, threshold: float, in_hindsight: WouldHaveMet) -> bool | None:
    """Whether the attempt met the rule as it is written today. None if it was no look at it."""
    found = next((each for each in attempt.rules if (each.slice, each.rule) == (slice_name, rule)), None)
    lower = attempt.lowers.get(slice_name)
    if found and found.status == "PASS" and _is_within(found.threshold, rule, threshold):
        return True
    if not attempt.scored or (found and not found.could_pass):
        return None
    if not attempt.failures and kind_of(rule).only_failures_count:
        return None  # Leaving out an attempt that has nothing against it helps no candidate.
    if found and found.bound is not None and found.threshold != threshold:
        return _is_within(found.bound, rule, threshold)
    if rule in (bounds := attempt.unruled.get(slice_name, {})):
        return (bound := bounds[rule]) is not None and _is_within(bound, rule, threshold)
    if rule == "pass_rate" and lower is not None and not (found and found.threshold == threshold):
        return lower >= threshold
    if found is None and attempt.has_more_unruled and kind_of(rule).unit in _BOUNDED_UNITS:
        return False  # It may have been among those that the line had no room for.
    if found is None and slice_name == HOLDOUT and attempt.lowers and lower is None:
        return None
    if found is None and attempt.verdict == "PASS":
        return in_hindsight(attempt, slice_name, rule, threshold)
    return False


def _is_within(figure: float, rule: str, threshold: float) -> bool:
    is_ceiling = parts_of(rule)[1].startswith("max_")
    return figure <= threshold if is_ceiling else figure >= threshold


def _continued(ledger: Ledger, report: RunResult, gating: list[CaseResult]) -> str | None:
    """The run before it on the same cases, if this one has reused all that that one scored."""
    same = (each for each in report.earlier_attempts if each.verdict and each.dataset == report.digests["dataset"])
    if (previous := next(same, None)) is None:
        return None
    try:
        # A run that only reuses may still have other replies: those of a partial run, or of one that was killed.
        if not _has_replies_of(gating, Catalogue(ledger, previous.run).all_cases()):
            return None
        if not report.calls.made:
            return previous.run
        scored = _with_results(report_of(ledger, previous.run))
    except InputError:
        return None
    # Code is asked afresh while its baseline's and its judges' replies are reused, so those must not count for it.
    reused = sum(trial.reused for case in gating for trial in case.trials)
    if report.candidate.kind in ("model", "recorded"):
        reused = report.calls.reused
    return previous.run if reused >= scored > 0 else None


def _has_replies_of(gating: list[CaseResult], earlier: Iterable[CaseResult]) -> bool:
    def replies(cases: Iterable[CaseResult]) -> set[tuple[str, str, float | None]]:
        return {
            (case.digest, trial.reply.text, trial.reply.latency)
            for case in cases
            for trial in case.trials
            if trial.reply and DEV not in case.slices
        }

    return replies(earlier) <= replies(gating)
