"""A judge that grades on a scale: its ruling from its votes, and its errors against people's grades.

A grade is taken as a part of a pass. If people give a share h of the scale and the judge a share j, then j - h of the
1 - h that people withheld was given falsely. The share of all withheld points that the judge gives is its false pass
rate, and enters a rule's bound just as that of a judge of passes and fails does. So a worse candidate, which leaves the
judge more room to be generous, gets a larger allowance.

That share differs from grade to grade. A judge that is always one point too kind gives a quarter of what people
withheld from a 1, and all that they withheld from a 4. New replies need not have the labelled ones' mix of grades, so
the rate that enters a bound is that of the band of grades on which the judge may be worst.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from tallystick.evals.checks.kind import CheckContext
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.storage.results import GradeScale, Ruling
from tallystick.evals.suite.check import JudgeSettings
from tallystick.stats.error_rates import Rate

MOST_STEPS = 100
BANDS = 4
LEAST_IN_A_BAND = 10
"""A band with fewer cases joins the next, since it could show nothing by itself."""


class _Misgrading(NamedTuple):
    """The judge's error on one case, in one direction."""

    room: float
    """The share of the scale that lies beyond people's grade."""
    taken: float
    """The share of that room which the judge's grade took."""
    weight: float


def declared_scale(settings: JudgeSettings, setting: CheckContext) -> GradeScale | None:
    """Also declares the check's score. Raises `InputError`."""
    if settings.scale is None:
        return None
    place = setting.place["judge"]
    if len(settings.scale) != 2 or not 0 < settings.scale[1] - settings.scale[0] <= MOST_STEPS:
        raise place["scale"].error(f"give the lowest grade and the highest, at most {MOST_STEPS} apart, as [1, 5].")
    if settings.pairwise or setting.check.decides_refusal:
        raise place["scale"].error("a pairwise judge, and a judge of refusals, give no grades. Remove it.")
    low, high = settings.scale
    if settings.threshold is not None and not low < settings.threshold <= high:
        raise place["threshold"].error(f"on this scale it must be above {low}, and at most {high}. Correct it.")
    setting.declared.ranges[""] = (low, high)
    setting.declared.decides = settings.threshold is not None
    # With no threshold the verdict decides nothing, but sampling still uses it to tell low grades from high ones.
    return GradeScale(low, high, (low + high) / 2 if settings.threshold is None else settings.threshold)


def graded(ruling: Ruling, criteria: list[str], ballots: list[list[tuple[str, str]]]) -> Ruling:
    """Each ballot is one vote's grade and reason for each criterion. Over half must have graded every criterion."""
    scale = ruling.scale
    assert scale is not None
    whole = [ballot for ballot in ballots if all(said != "abstain" for said, _ in ballot)]
    if len(whole) * 2 <= len(ballots):
        ruling.verdict = "abstain"
        ruling.reason = next(why for ballot in ballots for said, why in ballot if said == "abstain")
        return ruling
    votes = [[float(said) for said, _ in ballot] for ballot in whole]
    ruling.criteria = dict(zip(criteria, map(fmean, zip(*votes, strict=True)), strict=True))
    ruling.score = round(fmean(map(fmean, votes)), 9)
    ruling.verdict = scale.verdict(ruling.score)
    ruling.reason = " ".join(dict.fromkeys(why for _, why in whole[0]))
    verdicts = [scale.verdict(fmean(vote)) for vote in votes] + ["abstain"] * (len(ballots) - len(whole))
    ruling.is_split = len(set(verdicts)) > 1
    ruling.votes = verdicts if len(verdicts) > 1 else None
    return ruling


def against_people(labelled: Sequence[tuple[Ruling, str, float | None, float]], heaviest: float) -> Calibration | None:
    """From each ruling with its case, people's grade and its weight in the sample. None where there are no grades."""
    items: dict[tuple[str, float], list[tuple[float, float]]] = defaultdict(list)
    for ruling, case, grade, weight in labelled:
        if ruling.scale and ruling.score is not None and grade is not None:
            items[case, weight].append((ruling.scale.share(ruling.score), ruling.scale.share(grade)))
    if not items:
        return None
    generous = []
    harsh = []
    for (_, weight), pairs in items.items():
        given = fmean(people for _, people in pairs)
        if given < 1:
            too_much = fmean(max(0.0, judge - people) for judge, people in pairs)
            generous.append(_Misgrading(1 - given, min(1.0, too_much / (1 - given)), weight))
        if given > 0:
            too_little = fmean(max(0.0, people - judge) for judge, people in pairs)
            harsh.append(_Misgrading(given, min(1.0, too_little / given), weight))
    false_passes = _at_worst(generous, heaviest)
    false_fails = _at_worst(harsh, heaviest)
    return Calibration(
        items=len(items),
        verdicts=sum(map(len, items.values())),
        labelled=len(items),
        false_pass_rate=_of_all_points(generous, heaviest).mean,
        false_fail_rate=_of_all_points(harsh, heaviest).mean,
        false_pass_bound=round(false_passes.upper_bound(), 6),
        false_fail_bound=round(false_fails.upper_bound(), 6),
        false_passes=false_passes,
        false_fails=false_fails,
    )


def _of_all_points(errors: list[_Misgrading], heaviest: float) -> Rate:
    return Rate.of(((each.taken, each.weight * each.room) for each in errors), heaviest)


def _at_worst(errors: list[_Misgrading], heaviest: float) -> Rate:
    rates = [Rate.of(((each.taken, each.weight) for each in band), heaviest) for band in _bands(errors)]
    return max([_of_all_points(errors, heaviest), *rates], key=Rate.upper_bound)


def _bands(errors: list[_Misgrading]) -> list[list[_Misgrading]]:
    by_room: dict[int, list[_Misgrading]] = defaultdict(list)
    for each in errors:
        by_room[math.ceil(each.room * BANDS)].append(each)
    bands: list[list[_Misgrading]] = []
    for _, band in sorted(by_room.items()):
        if bands and len(bands[-1]) < LEAST_IN_A_BAND:
            bands[-1] += band
        else:
            bands.append(band)
    if len(bands) > 1 and len(bands[-1]) < LEAST_IN_A_BAND:
        last = bands.pop()
        bands[-1] += last
    return bands
