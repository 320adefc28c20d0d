"""A partial run is quick to ask for, decides nothing, and is no way to try failures again until they pass."""

import pytest

import tallystick
from tallystick.config import find_project
from tallystick.errors import InputError
from tallystick.evals.storage.history import History
from tallystick.ledger import envelopes
from tallystick.ledger.upkeep import erasure
from tallystick.release import entries
from tallystick.release.journal import Journal
from tallystick.release.signing import NotReleasable, ReleaseService

from support.judges import WAIVED, judged, ruled
from support.project import MODEL, numbered, right_answer
from support.releases import KEY, seal, secret_cases

COUNTING = """
import os

def answer(prompt):
    return "no" if prompt in os.environ["WRONG"].split() else prompt.replace("q", "a")
"""
FUNCTION = {"python": "agent.py:answer", "prompt": "{{ question }}"}


def ids(report):
    return [case.id for case in report.cases]


def wrong_on(*prompts):
    return lambda request: "no" if request.prompt in prompts else right_answer(request)


def sign(project, run="latest"):
    if not (key := project.folder / "key.pem").exists():
        envelopes.make_keys(key, project.folder / "key.pub.pem")
    with History(project.ledger, create=False) as history:
        service = ReleaseService(find_project(project.folder), history, "sato")
        return service.sign(run, key, project.folder / "release.json", None)[1]


@pytest.fixture
def model(project, api):
    api.script = right_answer
    project.write("tallystick.yaml", "")
    return project.suite(numbered(6), candidate=MODEL)


@pytest.mark.medium
def test_editing_a_prompt_and_seeing_ten_failures_again_is_two_commands(project, api):
    failing = [f"q{n}" for n in range(0, 40, 4)]
    api.script = wrong_on(*failing)
    project.write("system.md", "Answer.")
    project.suite(numbered(40), candidate=MODEL | {"system": {"file": "system.md"}})
    assert project.cli("run").returncode == 1
    api.take_prompts()

    project.write("system.md", "Answer with care.")
    again = project.cli("run", "--failed")

    assert {request.body["system"] for request in api.requests} == {"Answer with care."}
    assert (again.returncode, sorted(api.take_prompts())) == (3, sorted(failing))
    assert all(f"c{n} " in again.stdout for n in range(0, 40, 4))


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"limit": 2}, ["c0", "c1"]),
        ({"limit": 99}, ["c0", "c1", "c2", "c3"]),
        ({"case": ["c3", "ｃ１"]}, ["c1", "c3"]),
        ({"slice": "日本語"}, ["c2", "c3"]),
        ({"slice": "日本語", "limit": 1}, ["c2"]),
    ],
)
def test_the_chosen_cases_are_run_and_never_pass(project, options, chosen):
    cases = [case | {"lang": "ja" if n > 1 else "en"} for n, case in enumerate(numbered(4))]
    project.suite(cases, ["a0", "a1", "a2", "a3"], slices={"日本語": {"lang": "ja"}})
    report = project.run(**options)
    assert (ids(report), report.verdict, report.slices["overall"].lower) == (chosen, "INCONCLUSIVE", None)
    assert project.run().verdict == "PASS"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "1 or more"),
        ({"case": "c9"}, "no case 'c9'"),
        ({"case": []}, "empty list"),
        ({"slice": "holdout"}, "only run whole"),
        ({"slice": "devv"}, "'dev'"),
        ({"slice": "dev"}, "nothing was run"),
        ({"failed": True}, "Run it first"),
        ({"limit": 1, "stop_early": True}, "cannot stop early"),
    ],
)
def test_a_choice_of_nothing_is_refused_before_any_call(model, api, options, message):
    with pytest.raises(InputError, match=message):
        model.run(**options)
    assert not api.requests


def test_failed_takes_what_did_not_pass_when_it_was_last_run(project):
    project.suite(numbered(4), ["no", "no", "no", "a3"]).run()
    project.suite(None, ["a0", "no", "no", "a3"]).run(case="c0")
    assert ids(project.run(failed=True)) == ["c1", "c2"]
    project.suite(None, ["a0", "a1", "a2", "a3"]).run(failed=True)
    with pytest.raises(InputError, match="passed when it was last run"):
        project.run(failed=True)


@pytest.mark.both_stores
def test_a_partial_run_cannot_be_signed_spends_no_attempt_and_its_replies_count(model, api):
    partial = model.run(limit=4)
    with pytest.raises(NotReleasable, match="partial"):
        sign(model, partial.run)
    full = model.run()
    assert (full.calls.made, full.calls.reused, full.earlier_attempts) == (2, 4, [])
    assert sign(model).attempts == []


def test_a_partial_run_with_failures_writes_nothing_in_the_history(model, api):
    api.script = wrong_on("q0")
    model.run(limit=2)
    assert Journal(model.folder, None).of(entries.Tried) == []


def test_a_functions_replies_are_kept_for_the_full_run(project, monkeypatch):
    project.write("agent.py", COUNTING)
    project.suite(numbered(3), candidate=FUNCTION)
    monkeypatch.setenv("WRONG", "q0")
    project.run(limit=2)
    monkeypatch.setenv("WRONG", "")
    project.run(failed=True)
    full = project.run()
    assert (full.verdict, full.calls.reused) == ("BLOCK", 2)


@pytest.mark.medium
def test_replies_of_a_partial_run_do_not_pass_for_those_of_the_attempt_before(project, monkeypatch):
    project.write("agent.py", COUNTING)
    project.write("tallystick.yaml", "")
    project.suite(numbered(3), candidate=FUNCTION)
    monkeypatch.setenv("WRONG", "q0")
    project.run()
    monkeypatch.setenv("WRONG", "")
    project.run(limit=3)
    assert project.run().calls.made == 0
    assert [each.continues for each in Journal(project.folder, None).of(entries.Tried)] == [None, None]


@pytest.mark.parametrize("way", ["fresh", "short age"])
def test_asking_the_failures_again_replaces_no_reply(model, api, way):
    api.script = wrong_on("q0")
    model.run(limit=6)
    api.script = right_answer
    if way == "short age":
        model.suite(candidate=MODEL, max_reply_age="0s")
    again = model.run(failed=True, fresh=way == "fresh")
    assert (again.calls.made, again.cases[0].status) == (1, "passed")
    full = model.suite(candidate=MODEL).run()
    assert (full.verdict, full.calls.made) == ("BLOCK", 0)


def test_a_partial_run_replaces_no_verdict_of_a_judge(project, api):
    api.script = lambda _: ruled("fail")
    judged(project, ["good"], **WAIVED, max_reply_age="0s").run(limit=1)
    api.script = lambda _: ruled("pass")
    project.run(failed=True, fresh=True)
    assert judged(project, ["good"], **WAIVED).run().verdict == "BLOCK"


@pytest.mark.medium
@pytest.mark.parametrize("way", ["fresh", "erased"])
def test_failures_that_are_thrown_away_still_count_at_signing(model, api, way):
    api.script = wrong_on("q0")
    partial = model.run(limit=6)
    api.script = right_answer
    if way == "erased":
        with History(model.ledger, create=False) as history:
            erasure.erase_subjects(history.ledger, history.subjects_of(history.runs()[0]))
    assert model.run(fresh=True).verdict == "PASS"
    with pytest.raises(NotReleasable):
        sign(model)
    with History(model.ledger, create=False) as history:
        ReleaseService(find_project(model.folder), history, "sato").void(partial.run, "The API was down.")
    assert [each.treatment for each in sign(model).attempts] == ["voided"]


def test_a_partial_run_opens_no_sealed_holdout_and_takes_no_other(project, api):
    api.script = right_answer
    seal(project, secret_cases(10))
    project.write("open.jsonl", secret_cases(2, start=50))
    nameless = [{"question": "q1", "answer": "a1"}]
    datasets = ["holdout.sealed", {"file": "open.jsonl", "role": "holdout"}, "cases.jsonl"]
    project.suite(nameless, candidate=MODEL, datasets=datasets)
    before = (project.folder / "tallystick.history").read_bytes()
    partial = project.run(limit=99)
    with pytest.raises(InputError, match="outside a holdout") as refusal:
        project.run(case="CANARY-50x")
    assert (api.take_prompts(), (project.folder / "tallystick.history").read_bytes()) == (["q1"], before)
    assert "CANARY-51" not in str(refusal.value)
    assert ids(partial) == ids(project.run(**KEY))[-1:] == ["13"]


def test_a_dry_run_counts_only_the_chosen_cases(model):
    assert tallystick.dry_run(model.folder / "suite.yaml", limit=2).calls == 2


def test_a_partial_run_is_no_baseline(project):
    partial = project.suite(numbered(2), ["a0", "a1"]).run(limit=1)
    with pytest.raises(InputError, match="is partial"):
        project.suite(baseline={"run": partial.run}).run()
