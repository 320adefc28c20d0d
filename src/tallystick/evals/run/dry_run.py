"""What a run would ask and cost, and what it could show, worked out with no call and with nothing stored."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

import msgspec
from msgspec.structs import replace

from tallystick.evals.candidates.calls import Caller
from tallystick.evals.candidates.kinds import Called
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.checks.grader import unchecked
from tallystick.evals.gate.evidence import counted_in
from tallystick.evals.gate.measures import RATIOS, READERS
from tallystick.evals.gate.rules import Bounded, GateRule, MaxDrop, cases_text, percent
from tallystick.evals.judges.carrying import to_carry
from tallystick.evals.judges.judge import Asked
from tallystick.evals.judges.labels.label_files import LabelFiles
from tallystick.evals.run.batches.intents import Intents
from tallystick.evals.run.call_pool import PlannedCall
from tallystick.evals.run.plan import Plan
from tallystick.evals.storage.reply_store import ReplyStore
from tallystick.ledger import Ledger
from tallystick.stats import bounds

ASSUMED_OUTPUT_TOKENS = 500
ASSUMED_CHANGED = 0.1
"""Of cases, the share taken to go differently from the baseline's by chance."""
_Z_POWER = 0.8416
"""The normal quantile for a power of 80%."""


class Spending(msgspec.Struct):
    role: str
    model: str
    calls: int
    reused: int
    input_tokens: int | None
    output_tokens: int | None
    is_measured: bool
    """The output is the mean of this model's stored replies, and not an assumption."""
    cost_usd: float | None
    max_cost_usd: float | None


class RuleOutlook(msgspec.Struct):
    slice: str
    rule: str
    cases: int
    detectable: float | None
    """The true figure from which the rule passes four times in five."""
    reason: str


class DryRun(msgspec.Struct):
    suite: str
    calls: int
    cost_usd: float | None
    max_cost_usd: float | None
    spending: list[Spending]
    rules: list[RuleOutlook]
    notes: list[str]


def dry_run(
    plans: list[Plan],
    ledger: Ledger | None,
    cap: float | None,
    max_age: float,
    *,
    fresh: bool,
    batch: bool,
    stop_early: bool,
) -> DryRun:
    sources = {source.identity.digest: (plan, source) for plan in plans for source in plan.sources}
    spending = [
        _spending(
            (plan.artifact.entrant or "candidate") if source is plan.candidate else "baseline",
            source.caller,
            source.calls_of(plan.chosen),
            source.store_in(ledger) if ledger else None,
            max_age,
            fresh=fresh,
            batch=batch,
        )
        for plan, source in sources.values()
        if isinstance(source, Called)
    ]
    spending += [each for plan in plans for each in _judging(plan, ledger, batch=batch)]
    notes = [*plans[0].warnings, "Token counts are estimates. The most that it can cost is for one try of each call."]
    if plans[0].judge_set.judges:
        spending += _recalibrating(plans[0], ledger, max_age, fresh=fresh, batch=batch)
        notes.append("A judge's calls are the most that it may get: failed replies and stored verdicts take none.")
    if stop_early:
        notes.append("These are for all the cases. Stopping early usually takes far fewer.")
    rules = [
        _reach(rule, _cases_of(rule, plans[0]), stop_early)
        for rule in plans[0].gate.rules
        if isinstance(rule, Bounded) and not plans[0].is_partial
    ]
    costs = [_total(getattr(each, name) for each in spending) for name in ("cost_usd", "max_cost_usd")]
    if cap is not None and (costs[0] or 0) > cap:
        notes.append(f"That is over the cap of ${cap:g}, so the run would stop unfinished.")
    return DryRun(plans[0].suite_name, sum(each.calls for each in spending), costs[0], costs[1], spending, rules, notes)


def _judging(plan: Plan, ledger: Ledger | None, *, batch: bool) -> Iterator[Spending]:
    stand_in = "word" * ASSUMED_OUTPUT_TOKENS
    for judge in plan.judge_set.judges:
        sides = 1 if judge.pairwise else len(plan.sources)
        asked: list[Asked] = [
            judge.expect(case).about(stand_in, stand_in if judge.pairwise else None)
            for case in map(plan.cases.__getitem__, plan.chosen)
            if judge.slice in (None, *case.slices)
        ]
        calls = [each for one in asked for each in judge.calls(one)] * sides * plan.repeats
        for member, caller in enumerate(judge.callers):
            store = judge.store(ledger, caller) if ledger else None
            yield _spending(
                "judge", caller, [call for to, call in calls if to == member], store, math.inf, fresh=True, batch=batch
            )


def _recalibrating(
    plan: Plan, ledger: Ledger | None, max_age: float, *, fresh: bool, batch: bool
) -> Iterator[Spending]:
    """A changed judge is first run over the replies that were labelled for an earlier version."""
    files = LabelFiles(plan.judge_set.judges[0].suite.parent)
    for carried in to_carry(plan.judge_set, files, ledger, plan.cases):
        judge = carried.judge
        calls = {call.key: (to, call) for _, asked in carried.asked for to, call in judge.calls(asked)}
        for member, caller in enumerate(judge.callers):
            own = [call for to, call in calls.values() if to == member]
            store = judge.store(ledger, caller) if ledger else None
            yield _spending("calibration", caller, own, store, max_age, fresh=fresh, batch=batch)


def _spending(
    role: str,
    caller: Caller,
    calls: list[PlannedCall],
    store: ReplyStore | None,
    max_age: float,
    *,
    fresh: bool,
    batch: bool,
) -> Spending:
    stored = store.stored(max_age) if store else {}
    held = Intents(store.ledger, store.subject).held() if store else set()
    due = [call for call in calls if (fresh or call.key not in stored) and call.key not in held]
    found = Spending(role, caller.label, len(due), len(calls) - len(due), None, None, bool(stored), None, None)
    if (priced := caller.priced) is None:
        return found
    earlier = [event.payload(Reply).output_tokens for event in list(stored.values())[-500:]]
    output = min(priced.max_tokens, round(fmean(earlier)) if earlier else ASSUMED_OUTPUT_TOKENS)
    forecasts = [priced.forecast(call.prompt) for call in due]
    share = 0.5 if batch else 1
    found.input_tokens = sum(each.input_tokens for each in forecasts)
    found.output_tokens = output * len(due)
    each_call = priced.price(found.input_tokens // max(1, len(due)), output)
    found.cost_usd = None if each_call is None else round(each_call * len(due) * share, 6)
    most = None if priced.unbounded else _total(each.most for each in forecasts)
    found.max_cost_usd = most and round(most * share, 6)
    return found


def _total(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else round(math.fsum(filter(None, known)), 6)


def _cases_of(rule: Bounded, plan: Plan) -> int:
    """A rule on one check rests on the cases that it applies to, and one on a class on about those that have it."""
    measure = rule.measure
    if measure is None or plan.holdouts:  # A dry run tells nothing of what sealed cases hold.
        return plan.sizes[rule.slice]
    found: set[str | int] = set()
    for index, case in enumerate(plan.cases):
        if rule.slice not in counted_in(case.slices):
            continue
        missed = unchecked(plan.expected(index), "failed").get(measure.check)
        if missed and (measure.reads not in RATIOS or READERS["recall"](replace(measure, reads="recall"), missed)):
            found.add(case.copy_of or index)
    return len(found)


def _reach(rule: Bounded, cases: int, stop_early: bool) -> RuleOutlook:
    if rule.bar >= 1:
        return RuleOutlook(rule.slice, rule.name, cases, None, "It asks only that every case here meets it.")
    if (score := _detectable(rule, cases, rule.alpha / (1 + stop_early))) is None:
        return RuleOutlook(
            rule.slice, rule.name, cases, None, f"No candidate is likely to pass it on {cases_text(cases)}."
        )
    assumed = f", if {percent(ASSUMED_CHANGED)} of cases differ by chance" * isinstance(rule, MaxDrop)
    reason = f"On {cases_text(cases)} it passes 4 times in 5 from a true figure of {rule.figure(score)}{assumed}."
    return RuleOutlook(rule.slice, rule.name, cases, round(rule.from_score(score)[0], 4), reason)


def _detectable(rule: Bounded, cases: int, alpha: float) -> float | None:
    """The least mean score whose sample, on a day as bad as one in five, still clears the bar."""

    def passes(score: float) -> bool:
        spread = math.sqrt(sum(n * (value - score) ** 2 for value, n in _sample(rule, score).items()) / cases)
        unlucky = _sample(rule, max(0.0, score - _Z_POWER * spread))
        return bounds.clears({value: share * cases for value, share in unlucky.items()}, rule.bar, alpha)

    low = rule.bar
    high = 1.0
    if not cases or not passes(high):
        return None
    while high - low > 1e-4:
        low, high = (low, middle) if passes(middle := (low + high) / 2) else (middle, high)
    return high


def _sample(rule: GateRule, score: float) -> Counter[float]:
    """Each value's share of the cases, for that mean."""
    ties = min(1 - ASSUMED_CHANGED, 1 - abs(2 * score - 1)) if isinstance(rule, MaxDrop) else 0
    shares = {1.0: score - ties / 2, 0.5: ties, 0.0: 1 - score - ties / 2}
    return Counter({value: share for value, share in shares.items() if share > 0})
