"""A stored run's cases and questions, in parts with an index, so that a few can be read without the rest.

The index is a payload like the parts: it is erased with them, and read only if it is as it was written.

Results are in parts of 10, since a filter's or a sample's cases lie far apart and each costs its whole part. Inputs
are in parts of 100, which compress better. Each block of 1,000 has its ids, a listing to filter by and a text to
search. A run of format 1 has only the results, in parts of 100, and the rest is then worked out from those.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, filterfalse, islice
from typing import Any, Literal, TypeVar, get_args

import msgspec

from tallystick.errors import InputError, LedgerError
from tallystick.evals.datasets.slices import HOLDOUT
from tallystick.evals.gate.evidence import count, counted_in
from tallystick.evals.judges.labels import sampling
from tallystick.evals.judges.labels.sampling import Ranked, RankedStratum, Ranking
from tallystick.evals.judges.questions import Question
from tallystick.evals.storage import askers, inputs, search_text
from tallystick.evals.storage.inputs import CaseInput
from tallystick.evals.storage.listing import CaseListing, listing_of
from tallystick.evals.storage.results import CaseResult, DatasetResult, RunResult, Status
from tallystick.ledger import Ledger, Transaction
from tallystick.ledger.chain import Event
from tallystick.locales.reasons import note

T = TypeVar("T")

Change = Literal["lost", "won"]
OUTCOMES: tuple[str, ...] = (*get_args(Status), *get_args(Change))
"""What cases can be chosen by."""

PER_PART = 100
RESULTS_PER_PART = 10
PER_COMMIT = 1000
_BLOCKS_AT_ONCE = 8
_CASES = "cases_graded"
_INPUTS = "cases_asked"
_LISTINGS = "cases_listed"
_IDS = "cases_named"
_TEXTS = "cases_worded"
_QUESTIONS = "judges_asked"
_RANKS = "cases_ranked"
_ASKERS = "questions_placed"


class Group(msgspec.Struct):
    """The cases, by their place in the run, that no filter tells apart."""

    slices: tuple[str, ...]
    status: Status
    change: Change | None
    is_withheld: bool
    numbers: list[int]


class CaseIndex(msgspec.Struct):
    parts: list[int]
    groups: list[Group]
    worst: list[int]
    inputs: list[int] = []
    listings: list[int] = []
    texts: list[int] = []
    ids: list[int] = []
    per_part: int = PER_PART
    """Results."""
    beaten: list[int] | None = None
    """The cases in which a reply was not preferred to the baseline's. A run of format 1 does not list them."""


class QuestionIndex(msgspec.Struct):
    parts: list[int]
    first_keys: list[str]
    judged_cases: int
    doubtful: list[str]
    """Those on which a judge abstained, then those on which judges disagreed."""
    withheld: list[str]
    draw: str = ""
    """What its cases are ranked by. A run of format 1 has none, and no strata."""
    strata: list[tuple[int, list[int]]] = []
    """The size and the parts of each."""


def is_withheld(case: CaseResult) -> bool:
    """A holdout's cases are in no report and on no page, whether or not it is sealed."""
    return case.is_sealed or HOLDOUT in case.slices


def without_holdouts(cases: Iterable[CaseResult]) -> Iterator[CaseResult]:
    return filterfalse(is_withheld, cases)


def withholding_note(datasets: Iterable[DatasetResult]) -> str | None:
    """For a run with a holdout that is not sealed."""
    if not (cases := sum(each.cases for each in datasets if each.role == HOLDOUT and not each.sealed)):
        return None
    return note("note_withheld", withheld=cases)


def change_of(case: CaseResult) -> Change | None:
    if not case.baseline:
        return None
    own = count(case.trials)
    theirs = count(case.baseline)
    if not (own.scored and theirs.scored) or own.share == theirs.share:
        return None
    return "won" if own.share > theirs.share else "lost"


def _is_beaten(case: CaseResult) -> bool:
    return any(trial.duel and trial.duel.won is False for trial in case.trials)


def record_cases(ledger: Ledger, report: RunResult, cases: Iterator[tuple[CaseResult, CaseInput]]) -> CaseIndex:
    """In several commits, so that a large run neither fills the memory nor keeps the guard waiting."""
    groups: dict[tuple[tuple[str, ...], Status, Change | None, bool], list[int]] = defaultdict(list)
    worst = dict.fromkeys((case.id for case in report.worst), 0)
    beaten: list[int] = []
    index = CaseIndex([], [], [], per_part=RESULTS_PER_PART, beaten=beaten)
    number = 0
    while block := list(islice(cases, PER_COMMIT)):
        for case, _ in block:
            groups[case.slices, case.status, change_of(case), is_withheld(case)].append(number)
            if case.id in worst:
                worst[case.id] = number
            if _is_beaten(case):
                beaten.append(number)
            number += 1
        _record_block(ledger, f"run/{report.run}", block, index)
    index.groups = [Group(*key, own) for key, own in groups.items()]
    index.worst = list(worst.values())
    return index


def _record_block(ledger: Ledger, subject: str, block: list[tuple[CaseResult, CaseInput]], index: CaseIndex) -> None:
    """Adds to `index` where it went. All is packed before the write lock is taken."""
    results = [result for result, _ in block]
    given = [each for _, each in block]
    packed = [inputs.pack(given[start : start + PER_PART]) for start in range(0, len(given), PER_PART)]
    payloads: dict[str, list[Any]] = {
        _INPUTS: packed,
        _IDS: [_ids(results)],
        _LISTINGS: [_listing(results)],
        _TEXTS: [_search_text(block)],
    }

    def work(transaction: Transaction) -> list[list[int]]:
        parts = _in_parts(transaction, subject, _CASES, results, index.per_part)
        return [parts, *(_appended(transaction, subject, kind, own) for kind, own in payloads.items())]

    known = (index.parts, index.inputs, index.ids, index.listings, index.texts)
    for events, added in zip(known, ledger.commit(work), strict=True):
        events.extend(added)


def _ids(cases: Iterable[CaseResult]) -> list[str | None]:
    return [None if is_withheld(case) else case.id for case in cases]


def _listing(cases: Iterable[CaseResult]) -> CaseListing:
    return listing_of([None if is_withheld(case) else case for case in cases])


def _search_text(block: Iterable[tuple[CaseResult, CaseInput]]) -> bytes:
    return search_text.pack("" if is_withheld(case) else search_text.text_of(case, own.cells) for case, own in block)


def _in_parts(
    transaction: Transaction, subject: str, kind: str, items: Sequence[Any], size: int = PER_PART
) -> list[int]:
    parts = (items[start : start + size] for start in range(0, len(items), size))
    return _appended(transaction, subject, kind, parts)


def _appended(transaction: Transaction, subject: str, kind: str, payloads: Iterable[Any]) -> list[int]:
    """The numbers of their events."""
    events = []
    for payload in payloads:
        transaction.append(subject, kind, payload=payload)
        events.append(transaction.head)
    return events


def record_questions(ledger: Ledger, report: RunResult, questions: Mapping[str, Question]) -> QuestionIndex | None:
    """In several commits, like the cases. To rank a large run takes seconds, for which no guard can wait."""
    if not questions:
        return None
    subject = f"run/{report.run}"

    def in_parts(kind: str, items: Sequence[Any]) -> list[int]:
        events: list[int] = []
        for start in range(0, len(items), PER_COMMIT):
            events += ledger.commit(
                partial(_in_parts, subject=subject, kind=kind, items=items[start : start + PER_COMMIT])
            )
        return events

    draw = sampling.draw_of(report.digests, (judge.version for judge in report.judges))
    ordered = sampling.in_order(draw, report.cases)
    cases = [report.cases[number] for each in ordered for number in each.numbers]
    strata = [(stratum.size, in_parts(_RANKS, list(stratum))) for stratum in Ranking.of(ordered)]
    ledger.commit(partial(_appended, subject=subject, kind=_ASKERS, payloads=[askers.pack(ordered)]))
    keys = sorted(questions)
    rulings = [ruling for case in cases for ruling in sampling.rulings_of(case)]
    return QuestionIndex(
        in_parts(_QUESTIONS, [questions[key] for key in keys]),
        keys[::PER_PART],
        len(ordered),
        [each.question for each in rulings if each.verdict == "abstain"]
        + [each.question for each in rulings if each.is_split],
        [each.question for case in cases if is_withheld(case) for each in sampling.rulings_of(case)],
        draw,
        strata,
    )


def record(transaction: Transaction, run: str, cases: CaseIndex, questions: QuestionIndex | None) -> None:
    transaction.append(f"run/{run}", "cases_indexed", payload=cases)
    if questions:
        transaction.append(f"run/{run}", "questions_indexed", payload=questions)


class _QuestionsPart:
    """In the order of their keys. A key is a digest of the whole question, so only a few are worked out."""

    def __init__(self, stored: list[msgspec.Raw]) -> None:
        self._stored = stored
        self._keys: dict[int, str] = {}

    def with_key(self, key: str) -> Question | None:
        place = bisect_left(range(len(self._stored)), key, key=self._key_at)
        return self._at(place) if place < len(self._stored) and self._key_at(place) == key else None

    def _at(self, place: int) -> Question:
        return msgspec.json.decode(self._stored[place], type=Question)

    def _key_at(self, place: int) -> str:
        if place not in self._keys:
            self._keys[place] = self._at(place).key
        return self._keys[place]


class Catalogue:
    """Every method raises `InputError` when what it needs was erased."""

    def __init__(self, ledger: Ledger, run: str) -> None:
        self._ledger = ledger
        self._run = run
        self._subject = f"run/{run}"
        self._asked: dict[int, _QuestionsPart] = {}

    def all_cases(self) -> Iterator[CaseResult]:
        """A holdout's too. They are read a part at a time, so the ledger must stay open."""
        return chain.from_iterable(self._each(_CASES, list[CaseResult]))

    def cases(self, numbers: Sequence[int]) -> list[CaseResult]:
        size = self._index.per_part
        needed = {number // size for number in numbers}
        parts = self._parts(_CASES, {part: self._index.parts[part] for part in needed}, list[msgspec.Raw])
        return [msgspec.json.decode(parts[each // size][each % size], type=CaseResult) for each in numbers]

    def inputs(self, numbers: Sequence[int]) -> list[CaseInput]:
        if not self._index.inputs:
            return [CaseInput() for _ in numbers]
        needed = {number // PER_PART for number in numbers}
        packed = self._stream(_INPUTS, ((part, self._index.inputs[part]) for part in needed), bytes)
        parts = {part: inputs.InputsPart(each) for part, each in packed}
        return [parts[each // PER_PART].input_at(each % PER_PART) for each in numbers]

    def cells_of(self, ids: Collection[str]) -> dict[str, dict[str, Any] | None]:
        """By the cases' ids. A run of format 1 has none."""
        if not (ids and self._index.inputs):
            return {}
        numbers = {each: number for number, each in enumerate(chain.from_iterable(self.ids())) if each and each in ids}
        return {each: given.cells for each, given in zip(numbers, self.inputs(list(numbers.values())), strict=True)}

    def ids(self) -> Iterator[list[str | None]]:
        """A list for each block, in order, with None for a case that may not be shown."""
        if not self._index.ids:
            return map(_ids, self._blocks())
        return (ids for _, ids in self._stream(_IDS, enumerate(self._index.ids), list[str | None]))

    def listings(self) -> Iterator[CaseListing]:
        """One for each block, in order."""
        if not self._index.listings:
            return map(_listing, self._blocks())
        return (listing for _, listing in self._stream(_LISTINGS, enumerate(self._index.listings), CaseListing))

    def search_texts(self, blocks: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Each of those blocks' number and packed text."""
        if self._index.texts:
            return self._stream(_TEXTS, ((block, self._index.texts[block]) for block in blocks), bytes)
        return ((block, _search_text((case, CaseInput()) for case in self._block(block))) for block in blocks)

    def beaten(self) -> list[int]:
        """The numbers of the cases in which a pairwise judge, or a label, did not prefer a reply to the baseline's."""
        if self._index.beaten is None:
            return [number for number, case in enumerate(self.all_cases()) if _is_beaten(case)]
        return self._index.beaten

    def chosen(self, slice_name: str | None = None, outcome: str | None = None) -> list[int]:
        """The numbers of the cases that may be shown, in the suite's order."""
        return sorted(chain.from_iterable(self._numbers(slice_name, outcome)))

    def total(self, slice_name: str | None = None, outcome: str | None = None) -> int:
        return sum(map(len, self._numbers(slice_name, outcome)))

    def slice_sets(self) -> set[tuple[str, ...]]:
        """Each set of slices that some case is in."""
        return {group.slices for group in self._index.groups}

    @property
    def worst(self) -> list[int]:
        """The numbers of the report's worst cases."""
        return self._index.worst

    @cached_property
    def question_index(self) -> QuestionIndex | None:
        """None where no judge was asked about a case that is not sealed."""
        return self._last("questions_indexed", QuestionIndex)

    def question(self, key: str) -> Question | None:
        if not (index := self.question_index) or (part := bisect_right(index.first_keys, key) - 1) < 0:
            return None
        if part not in self._asked:
            found = self._parts(_QUESTIONS, {part: index.parts[part]}, list[msgspec.Raw])[part]
            self._asked[part] = _QuestionsPart(found)
        return self._asked[part].with_key(key)

    def ranking(self) -> Ranking:
        """The order in which samples are drawn."""
        if not (index := self.question_index) or not index.strata:
            return Ranking.of(list(chain.from_iterable(self._each(_RANKS, list[Ranked]))))
        return Ranking(*(RankedStratum(size, self._ranked(parts)) for size, parts in index.strata))

    def asking(self, keys: Collection[str]) -> list[CaseResult]:
        """The cases in which a judge was asked one of these questions, in the suite's order. A holdout's too."""
        packed = self._last(_ASKERS, bytes) or askers.pack(self.ranking().within(sampling.EVERYTHING))
        near = self.cases(askers.numbers_for(packed, keys))
        return [case for case in near if any(ruling.question in keys for ruling in sampling.rulings_of(case))]

    def _ranked(self, parts: list[int]) -> Iterator[Ranked]:
        """Each part is a read of its own, so that none stays open where a sample ends."""
        for seq in parts:
            yield from self._parts(_RANKS, {0: seq}, list[Ranked])[0]

    @cached_property
    def _index(self) -> CaseIndex:
        if index := self._last("cases_indexed", CaseIndex):
            return index
        raise InputError(f"run {self._run} has no index of its cases. Run its suite again.")

    def _numbers(self, slice_name: str | None, outcome: str | None) -> Iterator[list[int]]:
        for group in self._index.groups:
            is_in = slice_name in (None, *counted_in(group.slices))
            if is_in and outcome in (None, group.status, group.change) and not group.is_withheld:
                yield group.numbers

    def _blocks(self) -> Iterator[list[CaseResult]]:
        cases = self.all_cases()
        while block := list(islice(cases, PER_COMMIT)):
            yield block

    def _block(self, block: int) -> list[CaseResult]:
        size = sum(len(group.numbers) for group in self._index.groups)
        return self.cases(range(block * PER_COMMIT, min(size, (block + 1) * PER_COMMIT)))

    def _each(self, kind: str, shape: type[T]) -> Iterator[T]:
        return (self._payload(event, shape) for event in self._ledger.events(self._subject, kind=kind))

    def _last(self, kind: str, shape: type[T]) -> T | None:
        event = self._ledger.last_event(self._subject, kind)
        return None if event is None else self._payload(event, shape)

    def _parts(self, kind: str, seqs: Mapping[int, int], shape: type[T]) -> dict[int, T]:
        return dict(self._stream(kind, seqs.items(), shape, len(seqs)))

    def _stream(
        self, kind: str, seqs: Iterable[tuple[int, int]], shape: type[T], at_once: int = _BLOCKS_AT_ONCE
    ) -> Iterator[tuple[int, T]]:
        """`seqs` are parts' numbers, each with its event's. One query reads `at_once` of them."""
        unread = iter(seqs)
        with self._ledger.store.read() as snapshot:
            while some := list(islice(unread, at_once)):
                rows = {row.seq: row for row in snapshot.rows_at([seq for _, seq in some])}
                for part, seq in some:
                    row = rows.get(seq)
                    if row is None or (row.subject, row.kind) != (self._subject, kind):
                        raise LedgerError(f"A part of run {self._run} is missing. Run `tallystick ledger verify`.")
                    yield part, self._payload(Event(row), shape)

    def _payload(self, event: Event, shape: type[T]) -> T:
        if event.is_erased:
            raise InputError(f"the cases of run {self._run} were erased. Run its suite again.")
        return event.payload(shape)
