"""Measures a judge: against people's labels, against itself in the other order, and against itself asked again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from tallystick.locales.reasons import note
from tallystick.stats import agreement, bounds
from tallystick.stats.agreement import Interval, Pairs
from tallystick.stats.error_rates import Rate

LEAST_CONSISTENCY = 0.6
_OTHER_ORDER = {"A": "B", "B": "A", "C": "C"}


class Verdict(NamedTuple):
    """One answer of a judge. For a pair, `verdict` and `human` are A, B or C, by the positions in this showing."""

    item: Hashable
    verdict: str | None
    """None where it abstained or could not be read."""
    human: str | None = None
    raters: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    repeat: Hashable = 0
    is_swapped: bool = False
    unit: Hashable = None
    """Preference fairness is a mean over these."""
    weight: float = 1.0
    """How many items this one stands for, where some were likelier than others to be labelled."""


class Limits(msgspec.Struct):
    lower: float
    upper: float
    items: int


class Orders(msgspec.Struct):
    """Counts of pairs that were asked both ways."""

    pairs: int
    consistent: int
    favour_first: int
    favour_second: int
    both_unread: int
    correct_original: int | None = None
    correct_swapped: int | None = None
    correct_both: int | None = None
    kappa_original: float | None = None
    kappa_swapped: float | None = None


class Calibration(msgspec.Struct):
    """A figure is None where the data does not allow it."""

    items: int
    verdicts: int
    labelled: int
    agreement: float | None = None
    kappa: float | None = None
    false_pass_rate: float | None = None
    """Of what people failed, the share that the judge passed."""
    false_fail_rate: float | None = None
    false_pass_bound: float = 1.0
    """One-sided, at 95%."""
    false_fail_bound: float = 1.0
    human_disagreement: float | None = None
    abstention_rate: float | None = None
    position_consistency: float | None = None
    preference_fairness: float | None = None
    """From -1, always the first shown, to 1, always the second."""
    repetition_stability: float | None = None
    intervals: dict[str, Limits] = {}
    """Two-sided, at 95%."""
    orders: Orders | None = None
    flags: list[str] = []
    slices: dict[str, Calibration] = {}
    is_sliced: bool = False
    """Each item's slices were known, so a slice that is not in `slices` was not measured."""
    false_passes: Rate | None = None
    """The items behind `false_pass_rate`. A calibration of format 1 has none."""
    false_fails: Rate | None = None
    looks: int = 1
    """Of a run's sample: 2 if it was enlarged once, and so on."""
    grades: Calibration | None = None
    """For a judge with a scale, the same rates in points: a false pass is a point that it gave and people withheld."""

    def in_slice(self, name: str) -> Calibration | None:
        """What it shows of a slice of the suite's own. None where it stands for all slices alike."""
        if not (self.slices or self.is_sliced):
            return None
        # Labels on English replies say nothing of how it judges Japanese ones.
        return self.slices.get(name, Calibration(0, 0, 0))

    def rates(self) -> tuple[Rate, Rate]:
        """The items behind its false passes, and behind its false fails."""
        return (
            self.false_passes or self._counted("false_pass_rate"),
            self.false_fails or self._counted("false_fail_rate"),
        )

    def _counted(self, name: str) -> Rate:
        """Takes each item as wholly right or wrong, which is the most uncertain that its mean can be."""
        if (limits := self.intervals.get(name)) is None:
            return Rate([])
        wrong = getattr(self, name) * limits.items
        return Rate([(value, 1.0, count) for value, count in ((0.0, limits.items - wrong), (1.0, wrong)) if count])

    def put(self, name: str, found: Interval | None) -> None:
        if found:
            setattr(self, name, found.value)
        if found and found.lower < found.upper:  # Resampling items that all agree shows nothing.
            self.intervals[name] = Limits(round(found.lower, 6), round(found.upper, 6), found.items)


def supersedes(new: Calibration, old: Calibration, gated: Container[str], *, is_negated: bool) -> bool:
    """Whether a sample rests on as many bad replies as a calibration, contradicts it, or measures a further slice.

    That slice must be `gated`: a large calibration is not given up for one that no rule asks about.
    """

    def bad_replies(found: Calibration) -> int:
        return found.rates()[is_negated].cases

    if bad_replies(new) >= bad_replies(old):
        return True
    parts = [(new, old)]
    for name, own in new.slices.items():
        earlier = old.in_slice(name) or old
        if name in gated and bad_replies(own) and not earlier.labelled:
            return True
        parts.append((own, earlier))
    parts += [(own.grades, earlier.grades) for own, earlier in parts if own.grades and earlier.grades]
    for own, earlier in parts:
        seen = own.rates()
        allowed = earlier.false_pass_bound, earlier.false_fail_bound
        # The errors that favour the candidate count as seen. The others must be beyond chance.
        if (seen[is_negated].mean or 0) > allowed[is_negated]:
            return True
        if seen[not is_negated].cases and seen[not is_negated].lower_bound(bounds.ALPHA) > allowed[not is_negated]:
            return True
    return False


def calibrate(verdicts: Sequence[Verdict], *, passing: str | None, pairs: bool = False) -> Calibration:
    """`passing` is the label that means a pass."""
    slice_verdicts: dict[str, list[Verdict]] = defaultdict(list)
    for each in verdicts:
        for name in each.slices:
            slice_verdicts[name].append(each)
    whole = _figures(verdicts, passing, pairs)
    whole.slices = {name: _figures(some, passing, pairs) for name, some in slice_verdicts.items()}
    return whole


def measure_orders(found: Calibration, verdicts: Iterable[Verdict]) -> None:
    asked: dict[Hashable, list[Verdict | None]] = defaultdict(lambda: [None, None])
    for each in verdicts:
        asked[each.item, each.repeat][each.is_swapped] = each
    if not (both := [(one, other) for one, other in asked.values() if one and other]):
        return
    leanings: dict[Hashable, list[int]] = defaultdict(list)
    steady: dict[Hashable, list[bool]] = defaultdict(list)
    for one, other in both:
        choices = [one.verdict, other.verdict]
        leaning = 0 if None in choices else choices.count("B") - choices.count("A")
        leanings[one.unit].append(max(-1, min(1, leaning)))
        if None not in choices:
            steady[one.item].append(not leaning)
    found.put("position_consistency", _pooled(steady.values()))
    found.preference_fairness = sum(sum(each) / len(each) for each in leanings.values()) / len(leanings)
    leaned = Counter(leaning for each in leanings.values() for leaning in each)
    unread = sum(one.verdict is None and other.verdict is None for one, other in both)
    found.orders = orders = Orders(len(both), sum(map(sum, steady.values())), leaned[-1], leaned[1], unread)
    if labelled := [(one, other) for one, other in both if one.human and other.human]:
        right = [(one.verdict == one.human, other.verdict == other.human) for one, other in labelled]
        orders.correct_original, orders.correct_swapped = map(sum, zip(*right, strict=True))
        orders.correct_both = sum(map(all, right))
        kappas = [agreement.kappa(_beside_labels(side)) for side in zip(*labelled, strict=True)]
        orders.kappa_original, orders.kappa_swapped = (each.value if each else None for each in kappas)
    if found.position_consistency is not None and found.position_consistency < LEAST_CONSISTENCY:
        code = "flag_leans_first" if leaned[-1] > leaned[1] else "flag_leans_second"
        found.flags.append(note(code, share=f"{found.position_consistency:.0%}"))


def measure_stability(found: Calibration, verdicts: Iterable[Verdict]) -> None:
    queries: dict[Hashable, list[str | None]] = defaultdict(list)
    for each in verdicts:
        queries[each.item, each.is_swapped].append(each.verdict)
    repeated = [(given, set(given) - {None}) for given in queries.values() if len(given) > 1]
    sample = Counter(max(map(given.count, kinds)) / len(given) for given, kinds in repeated if kinds)
    found.put("repetition_stability", agreement.share(sample))


def _figures(verdicts: Sequence[Verdict], passing: str | None, pairs: bool) -> Calibration:
    found = against_labels(verdicts, passing)
    if pairs:
        measure_orders(found, verdicts)
    if found.verdicts > found.items:
        measure_stability(found, verdicts)
    return found


def against_labels(verdicts: Sequence[Verdict], passing: str | None, heaviest: float = 1.0) -> Calibration:
    """`heaviest` is the largest weight in the sample that these verdicts are part of."""
    items = _beside_labels(verdicts)
    given = _by_item(verdicts, lambda each: each.verdict is None)
    found = Calibration(len(given), len(verdicts), len({each.item for each in verdicts if each.human}))
    found.put("agreement", agreement.share(agreement.shares(items, lambda said, human: said == human)))
    found.put("kappa", agreement.kappa(items))
    found.put("abstention_rate", _pooled(given))
    rated = {each.item: len(set(each.raters)) > 1 for each in verdicts if len(each.raters) > 1}
    found.put("human_disagreement", agreement.share(Counter(map(float, rated.values()))))
    if heaviest > 1:
        _put_rate(found, "agreement", _rate(verdicts, lambda said, human: said == human, heaviest))
        _weigh_kappa(found, verdicts)
    if passing:
        found.false_passes, found.false_fails = error_rates(verdicts, passing, heaviest)
        for name, rate in (("false_pass", found.false_passes), ("false_fail", found.false_fails)):
            _put_rate(found, f"{name}_rate", rate)
            setattr(found, f"{name}_bound", round(rate.upper_bound(), 6))
    return found


def error_rates(verdicts: Sequence[Verdict], passing: str, heaviest: float) -> tuple[Rate, Rate]:
    """The false passes among what people failed, and the false fails among what they passed."""
    return (
        _rate(verdicts, lambda said, human: None if human == passing else said == passing, heaviest),
        _rate(verdicts, lambda said, human: said != passing if human == passing else None, heaviest),
    )


def _rate(verdicts: Iterable[Verdict], holds: Callable[[str, str], bool | None], heaviest: float) -> Rate:
    """Of the verdicts of which `holds` is not None. An item weighs as much as the share of its verdicts that count."""
    items: dict[tuple[Hashable, float], list[bool | None]] = defaultdict(list)
    for each in verdicts:
        if each.verdict and each.human:
            items[each.item, each.weight].append(holds(each.verdict, each.human))
    cases = []
    for (_, weight), answers in items.items():
        if counted := len(answers) - answers.count(None):
            cases.append((answers.count(True) / counted, weight * (counted / len(answers))))
    return Rate.of(cases, heaviest)


def _put_rate(found: Calibration, name: str, rate: Rate) -> None:
    if (mean := rate.mean) is not None:
        found.put(
            name, Interval(mean, rate.lower_bound(bounds.ALPHA / 2), rate.upper_bound(bounds.ALPHA / 2), rate.cases)
        )


def _weigh_kappa(found: Calibration, verdicts: Iterable[Verdict]) -> None:
    """It is left with no interval, as resampling the items would ignore their weights."""
    said: dict[str, float] = defaultdict(float)
    labelled: dict[str, float] = defaultdict(float)
    agreed = 0.0
    for each in verdicts:
        if each.verdict and each.human:
            said[each.verdict] += each.weight
            labelled[each.human] += each.weight
            if each.verdict == each.human:
                agreed += each.weight
    if found.kappa is not None:
        total = sum(said.values())
        chance = sum(weight * labelled[name] for name, weight in said.items()) / total**2
        found.kappa = (agreed / total - chance) / (1 - chance)
        found.intervals.pop("kappa", None)


def _beside_labels(verdicts: Iterable[Verdict]) -> Counter[Pairs]:
    """A pair's choices are named by its original order, so that both orders share one table."""
    items: dict[Hashable, list[tuple[str, str]]] = defaultdict(list)
    for item, said, human, _, _, _, is_swapped, *_ in verdicts:
        if said and human:
            items[item].append((_OTHER_ORDER[said], _OTHER_ORDER[human]) if is_swapped else (said, human))
    return Counter(tuple(sorted(each)) for each in items.values())


def _by_item(verdicts: Iterable[Verdict], holds: Callable[[Verdict], bool]) -> list[list[bool]]:
    items: dict[Hashable, list[bool]] = defaultdict(list)
    for each in verdicts:
        items[each.item].append(holds(each))
    return list(items.values())


def _pooled(items: Iterable[list[bool]]) -> Interval | None:
    """The share of all answers, with limits from the items' own shares."""
    counts = Counter((sum(each), len(each)) for each in items)
    sample: Counter[float] = Counter()
    for (true, size), number in counts.items():
        sample[true / size] += number
    if (found := agreement.share(sample)) is None:
        return None
    return found._replace(value=sum(t * n for (t, _), n in counts.items()) / sum(s * n for (_, s), n in counts.items()))
