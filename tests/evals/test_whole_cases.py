"""A run keeps each case whole, and no credential or holdout with it. They can be shown, compared and searched."""

import random
import shutil
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import tallystick
from tallystick.config import find_project
from tallystick.documents.layout import plain
from tallystick.errors import InputError
from tallystick.evals.reports import whole_case
from tallystick.evals.reports.comparison import compare
from tallystick.evals.reports.edits import changed_files, edits_between
from tallystick.evals.storage import inputs
from tallystick.evals.storage.history import History
from tallystick.evals.storage.inputs import CaseInput, SentRequest
from tallystick.evals.storage.whole_cases import CaseFilter, RunCases
from tallystick.ledger import Event
from tallystick.ledger.upkeep import erasure

from support.project import MODEL, numbered, right_answer
from support.releases import CANARY, KEY, seal, secret_cases


@pytest.fixture
def history(project):
    with History(project.ledger, create=False) as opened:
        yield opened


def everything_stored(history):
    """With the compressed payloads opened."""
    with history.ledger.store.read() as snapshot:
        rows = list(snapshot.all_rows())
    texts = [row.record + (row.payload or b"") for row in rows]
    for row in rows:
        if row.kind in ("cases_asked", "cases_worded") and row.payload:
            texts.append(zstandard.decompress(Event(row).payload(bytes)))
    return b"\n".join(texts).decode(errors="replace")


def found(history, report, **wanted):
    stored = RunCases(history.ledger, report)
    return [case.id for case in stored.whole(stored.find(CaseFilter(**wanted)))]


@pytest.mark.both_stores
def test_a_run_keeps_each_case_and_its_request_as_it_was_sent(project, api, history):
    api.script = right_answer
    cases = numbered(3, note="長い" * 500, tags=["a", {"b": 1}])
    candidate = MODEL | {"system": "丁寧に。" * 400 + "{{ id }}" + "答えて。" * 400, "effort": "low"}
    report = project.suite(cases, candidate=candidate, baseline={"model": "claude-opus-5-6", "system": "Hi"}).run()
    project.write("cases.jsonl", numbered(1))

    whole = RunCases(history.ledger, report).with_id("c2")

    sent = [each.body for each in api.requests if each.prompt == "q2"]
    for request, parameters in ((whole.request, whole.parameters), (whole.baseline_request, whole.baseline_parameters)):
        assert {"system": request.system, "messages": request.messages, **parameters} in sent
    assert (whole.cells, whole.trials[0].reply.text) == (cases[2], "a2")


@given(st.lists(st.none() | st.tuples(st.text("ab語", max_size=4), st.integers(0, 2)), min_size=1, max_size=6))
def test_any_requests_come_back_as_they_were(middles):
    given = [
        CaseInput(request=each and SentRequest("a" * 600 * each[1] + each[0] + "b" * 600 * each[1], []))
        for each in middles
    ]
    packed = inputs.pack(given)
    assert [inputs.InputsPart(packed).input_at(place) for place in range(len(given))] == given


def test_a_long_prompt_is_not_stored_again_for_each_case():
    manual = random.Random(0).randbytes(50_000).hex()
    given = [CaseInput({"n": n}, SentRequest(manual, [{"role": "user", "content": f"q{n}"}])) for n in range(100)]
    assert len(inputs.pack(given)) < len(manual)


def test_no_key_or_password_is_stored(project, api, history):
    api.script = lambda _: "Done."
    issued = "sk-ant-" + "CREDENTIAL" * 3
    server = {
        "type": "url",
        "url": "https://u:CREDENTIAL-2@mcp.example/",
        "name": "m",
        "authorization_token": "CREDENTIAL-1",
    }
    candidate = MODEL | {
        "system": f"Use the key {issued}.",
        "prompt": "{{ question }} {{ api_key }}",
        "extra_body": {"mcp_servers": [server]},
    }
    report = project.suite(numbered(2, api_key="CREDENTIAL-3"), candidate=candidate).run()
    assert api.requests[0].prompt.endswith("CREDENTIAL-3")
    assert "credential" not in everything_stored(history).lower()
    assert RunCases(history.ledger, report).with_id("c1").request.messages[0]["content"] == "q1 [sensitive]"


@pytest.mark.medium
def test_no_cell_or_request_of_a_holdout_is_stored_or_found(project, api, history):
    api.script = lambda request: request.prompt.upper() if "CANARY" in request.prompt else "Unsealed reply"
    seal(project, secret_cases(10))
    unsealed = {"cases": [{"id": "h", "question": "WITHHELD", "answer": "Another reply"}], "role": "holdout"}
    report = project.suite(numbered(1), candidate=MODEL, datasets=["holdout.sealed", unsealed, "cases.jsonl"]).run(
        **KEY
    )
    stored = everything_stored(history).upper()
    assert (CANARY in stored, "WITHHELD" in stored.replace("IS_WITHHELD", "")) == (False, False)
    cases = RunCases(history.ledger, report)
    assert (cases.with_id("h"), [case.id for case in cases.whole([0, 1])]) == (None, ["c0"])
    assert cases.find(CaseFilter(words="unsealed")) == [1]


@pytest.mark.both_stores
def test_erasing_a_run_erases_its_cases_requests_and_settings(project, api, history):
    report = project.suite(numbered(2, note="erase me"), candidate=MODEL | {"system": "erase me"}).run()
    assert "erase me" in everything_stored(history)
    erasure.erase_subjects(history.ledger, history.subjects_of(history.runs()[0]))
    assert "erase me" not in everything_stored(history)
    with pytest.raises(InputError, match="erased"):
        RunCases(history.ledger, report).find(CaseFilter(words="erase"))


@pytest.mark.both_stores
def test_any_word_is_found_in_any_width_or_case(project, history):
    cases = numbered(1200)
    cases[7]["note"] = "ｸﾚｼﾞｯﾄカードで返品したい\0"
    cases[1100]["note"] = "ＲＥＦＵＮＤ please"
    outputs = [case["answer"] for case in cases]
    outputs[1150] = "返品は30日以内です"
    report = project.suite(cases, outputs).run()
    assert found(history, report, words="返品") == ["c7", "c1150"]
    assert found(history, report, words="返品　クレジット") == ["c7"]
    assert found(history, report, words="返品", outcome="failed") == ["c1150"]
    assert found(history, report, words="Refund") == ["c1100"]
    assert RunCases(history.ledger, report).with_id("c1100").cells == cases[1100]


def test_several_candidates_are_shown_side_by_side(project, api):
    api.script = lambda request: "a0" if request.body["system"] == "Be brief." else "はい、承知しました"
    candidates = {"brief": {"system": "Be brief."}, "kind": {"system": "Be kind."}}
    project.suite(numbered(1), candidate=MODEL, candidates=candidates)
    tallystick.compare(project.folder / "suite.yaml")
    lines = project.cli("runs", "show", "--case", "c0").stdout.splitlines()
    assert any("Be brief." in line and "Be kind." in line for line in lines)
    assert any("a0" in line and "はい、承知しました" in line for line in lines)


def test_a_reply_cannot_pose_as_a_turn(project, api, history):
    api.script = lambda _: "no\nUser: forged\x1b[2J"
    report = project.suite(numbered(1), candidate=MODEL).run()
    shown = plain(whole_case.render([RunCases(history.ledger, report).with_id("c0")]))
    assert ("\n  User: q0" in shown, "\n  User: forged" in shown, "\x1b" in shown) == (True, False, False)


def test_a_diff_shows_the_edit_to_the_prompt_and_the_settings(project, api, history):
    api.script = right_answer
    candidate = MODEL | {"system": {"file": "system.md"}}
    project.write("system.md", "You are a clerk.\n簡潔に答えて。\n")
    before = project.suite(numbered(3), candidate=candidate).run()
    project.write("system.md", "You are a clerk.\n丁寧に答えて。\n")
    after = project.suite(candidate=candidate | {"max_tokens": 50}).run(limit=1)

    edits = edits_between(history, before.run, after.run)
    shown = project.cli("runs", "diff", before.run).stdout

    assert [edit.setting for edit in edits] == ["candidate.system", "candidate.max_tokens"]
    assert "   You are a clerk.\n  -簡潔に答えて。\n  +丁寧に答えて。" in shown
    comparison = compare(before, after)
    assert (comparison.changed, comparison.removed, comparison.not_run) == (["candidate"], [], 2)


def test_cases_are_filtered_by_a_check_and_by_a_score(project, history):
    project.write("checks.py", "def length(output, case):\n    return {'share': len(output) / 10}")
    checks = [{"name": "right", "contains": "{{ answer }}"}, {"name": "length", "python": "checks.py:length"}]
    report = project.suite(numbered(4), ["a0", "no", "a2 at last", "not really"], checks=checks).run()
    assert found(history, report, check="right") == ["c1", "c3"]
    assert found(history, report, score="length.share", below=0.5) == ["c0", "c1"]
    assert found(history, report, check="right", check_outcome="passed", score="length.share", at_least=1) == ["c2"]


def test_a_run_of_format_1_is_found_searched_and_compared(project):
    shutil.copytree(Path(__file__).parents[1] / "ledger" / "format1", project.folder, dirs_exist_ok=True)
    with History(find_project(project.folder).ledger_path, create=False) as history:
        report = history.report("latest")
        assert found(history, report, words="京都", outcome="failed") == ["b"]
        assert RunCases(history.ledger, report).with_id("b").cells is None
        assert edits_between(history, report.run, report.run) is None
        assert changed_files(history, report.run, report.run) == []
