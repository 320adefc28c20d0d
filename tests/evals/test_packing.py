"""A run of many cases packs them away, and must come out the same."""

import random

import pytest

from tallystick import InputError
from tallystick.digest import digest, digest_list
from tallystick.documents.settings import Place
from tallystick.evals.datasets import packing
from tallystick.evals.datasets.cases import Case, load_cases
from tallystick.evals.datasets.copies import mark_copies
from tallystick.evals.storage.history import History
from tallystick.evals.storage.packed import PackedResults
from tallystick.evals.storage.results import CaseResult, Trial

from support.project import numbered


def packed(monkeypatch):
    monkeypatch.setattr(packing, "_LOOSE", 5)
    monkeypatch.setattr(packing, "_PER_PACK", 4)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_packed_run_has_the_same_report(project, monkeypatch, shuffled):
    draw = random.Random(7)
    cases = [case | {"lang": draw.choice(["ja", "en"])} for case in numbered(41)]
    for name in ("outputs", "baseline"):
        rows = [
            {"id": f"c{n}", "repeat": repeat, "output": draw.choice([f"a{n}"] * 3 + ["I cannot help.", None])}
            | {"latency": draw.choice([0.1, 0.2, 3])}
            for n in range(41)
            for repeat in range(2)
        ]
        project.write(f"{name}.jsonl", draw.sample(rows, len(rows)) if shuffled else rows)
    gate = {"overall": {"pass_rate": 0.5, "max_drop": 0.2, "max_latency_p95": 1}, "ja": {"max_flaky": 0.5}}
    project.suite(cases, baseline={"recorded": "baseline.jsonl"}, repeats=2, slices={"ja": {"lang": "ja"}}, gate=gate)
    loose = project.run()
    packed(monkeypatch)
    report = project.run()
    with History(project.ledger, create=False) as history:
        stored = history.report(report.run, with_cases=True)

    def content(report):
        own = ("run", "started", "seconds", "earlier_attempts")
        return {key: value for key, value in report.to_dict(with_cases=True).items() if key not in own}

    assert isinstance(report.cases, packing.PackedList)
    assert content(report) == content(loose) == content(stored)
    assert (report.cases[-1].id, [case.id for case in report.cases[3:6]]) == ("c40", ["c3", "c4", "c5"])


def test_a_mistake_in_a_packed_case_is_named_before_anything_is_stored(project, monkeypatch):
    packed(monkeypatch)
    cases = numbered(20)
    cases[9]["answer"] = ""
    with pytest.raises(InputError, match=r"cases.jsonl:10: .*the expected value is blank"):
        project.suite(cases, ["a"] * 20).run()
    assert not project.ledger.exists()


def test_a_packed_case_reads_like_any_other(project, monkeypatch):
    project.write("cases.jsonl", numbered(20))
    packed(monkeypatch)
    loose, tight = (
        load_cases(["cases.jsonl"], project.folder, Place("suite"), (), in_order=in_order)[9]
        for in_order in (False, True)
    )
    assert not isinstance(tight, Case)
    for name in dir(Case):
        if not name.startswith("_"):
            assert getattr(tight, name) == getattr(loose, name)


@pytest.mark.parametrize("size", [0, 1, 1000, 2001])
def test_a_long_list_has_the_digest_that_it_would_have_whole(size):
    assert digest_list(map(str, range(size))) == digest(list(map(str, range(size))))


def test_copies_among_packed_cases_are_found_in_order_and_share_their_outlines(project, monkeypatch):
    cases = [{"id": f"c{n}", "question": f"q{n % 20}", "answer": "a"} for n in range(80)]
    project.suite(cases, ["a"] * 80)
    packed(monkeypatch)
    opened = []
    unpack = packing.PackedList._pack
    monkeypatch.setattr(packing.PackedList, "_pack", lambda self, pack: opened.append(pack) or unpack(self, pack))
    loaded = load_cases(["cases.jsonl"], project.folder, Place("suite"), ["question"], in_order=True)
    mark_copies(loaded, ["question"], None, whole_rows=False)
    assert len(opened) < 60  # Two passes over 19 packs. Group by group, it is one for each of 75 cases more.

    results = PackedResults()
    for case in loaded:
        results.append(CaseResult(case.id, case.digest, ("overall",), [Trial("passed")], copy_of=case.copy_of))
    assert len({id(each.trials) for each in results.outlines}) == 1
    assert project.run().slices["overall"].cases == 20
