import json
import random

import pytest

import tallystick.api
from tallystick.errors import InputError
from tallystick.release import releases
from tallystick.release.journal import Journal
from tallystick.release.rechecks.comparison import ALPHA, OVERALL_SHARE
from tallystick.stats.drift import DriftTest
from tallystick.testing.stand_in import error

from support.drift_simulation import caught_at_once, suspended_in_a_year
from support.judges import JUDGE, WAIVED, is_judge, prefers_good
from support.project import MODEL, numbered, right_answer
from support.receiver import SECRET, Receiver
from support.releases import sign, statement, verify

CASES = [case | {"lang": "ja" if n < 60 else "en"} for n, case in enumerate(numbered(300))]
GATE = {"overall": {"pass_rate": 0.8}, "japanese": {"pass_rate": 0.5}}


def wrong_on(numbers):
    return lambda request: "no" if int(request.prompt[1:]) in numbers else right_answer(request)


@pytest.fixture
def released(project, api):
    project.suite(CASES, candidate=MODEL | {"retries": 0}, slices={"japanese": {"lang": "ja"}}, gate=GATE)
    project.run()
    assert sign(project).returncode == 0
    api.requests.clear()
    return project


def rechecked(**options):
    return tallystick.api.recheck(None, None, "scheduler", options)


def state(project):
    return releases.listed(Journal(project.folder, None))[0]["state"]


def test_an_unchanged_release_holds_after_a_share_of_its_cases(released, api):
    assert released.cli("release", "recheck", "--key", "key.pub.pem").returncode == 0
    assert 60 <= len(api.requests) < 250
    # The recheck has replaced no reply of the signed run, and is no attempt.
    assert released.run().calls.made == 0
    assert sign(released, "latest", "again.json").returncode == 0


@pytest.mark.both_stores
def test_a_drop_suspends_the_release_and_notifies_until_it_is_reinstated(project, api, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    with Receiver() as receiver:
        channel = {"url": f"{receiver.url}/hook", "secret_env": "HOOK_SECRET"}
        project.write("tallystick.yaml", json.dumps({"notifications": {"ops": channel}}))
        signed = project.suite(CASES, candidate=MODEL, baseline=MODEL | {"system": "Old."}).run().run
        sign(project)
        api.script = wrong_on(range(60))
        api.requests.clear()
        status, found = project.json("release", "recheck")
        [told] = receiver.verified()
    assert (status, found["verdict"], found["drifts"][0]["signed"]) == (1, "SUSPENDED", 1)
    assert len(api.requests) == found["calls"] < 300
    assert (told["type"], told["data"]["id"]) == ("release.suspended", found["release"])
    assert (state(project), verify(project).returncode) == ("suspended", 1)
    assert "Run it again with --fresh" in sign(project, signed, "again.json").stderr

    assert project.cli("release", "reinstate", "last", "--reason", "The gateway was at fault").returncode == 0
    assert (state(project), verify(project).returncode) == ("stands", 0)


@pytest.mark.parametrize(("first", "is_suspended"), [(MODEL, True), (MODEL | {"system": "Old."}, False)])
def test_a_suspension_holds_for_the_same_candidates_earlier_release(project, api, first, is_suspended):
    for candidate, file in [(first, "release.json"), (MODEL, "second.json")]:
        project.suite(CASES[:20], candidate=candidate).run()
        assert sign(project, "latest", file).returncode == 0
    api.script = lambda _: "no"
    suspension = rechecked()
    project.suite(candidate=first)
    assert verify(project).returncode == is_suspended
    assert (project.json("release", "rollback", "last", "--reason", "Worse")[1]["stands"] is None) is is_suspended
    project.cli("release", "reinstate", suspension.release, "--reason", "The gateway was at fault")
    project.cli("release", "void", statement(project, "second.json")["predicate"]["run"], "--reason", "The same")
    assert verify(project, "last").returncode == 0


def test_a_drop_in_one_slice_suspends_though_the_overall_rate_hides_it(project, api):
    project.suite(
        CASES[:200], candidate=MODEL, slices={"japanese": {"lang": "ja"}}, gate=GATE | {"overall": {"pass_rate": 0.5}}
    )
    api.script = wrong_on(range(160, 200))
    project.run()
    sign(project)
    api.script = wrong_on(range(40))
    assert rechecked().reason.startswith("japanese pass_rate went from 100.0% to ")
    # Only a person, or a new release on fresh replies, lifts it.
    api.script = right_answer
    assert rechecked().verdict == "SUSPENDED"
    project.run(fresh=True)
    assert (sign(project, "latest", "new.json").returncode, state(project)) == (0, "stands")


def test_a_slice_is_watched_though_its_cases_have_copies_outside_it(project, api):
    cases = CASES[:20] + [case | {"id": f"copy of {case['id']}", "lang": "en"} for case in CASES[:20]]
    project.suite(cases, candidate=MODEL, slices={"japanese": {"lang": "ja"}}, gate=GATE).run()
    sign(project)
    assert {each.slice: each.cases for each in rechecked().drifts} == {"overall": 20, "japanese": 20}


def test_a_drop_in_a_score_suspends_though_every_case_still_passes(project, api):
    project.write("grade.py", "def brevity(output, case):\n    return {'brevity': 0.9 if len(output) < 9 else 0.4}\n")
    checks = [{"regex": "^a"}, {"name": "style", "python": "grade.py:brevity"}]
    gate = {"overall": {"pass_rate": 0.5, "scores": {"style.brevity": {"min_mean": 0.5}}}}
    project.suite(CASES[:60], candidate=MODEL, checks=checks, gate=gate).run()
    sign(project)
    assert rechecked().verdict == "HOLDS"
    api.script = lambda request: right_answer(request) + " and a good deal more"
    assert rechecked().reason.startswith("overall scores.style.brevity went from 0.9 to 0.4 ")


@pytest.mark.parametrize("keeps_ledger", [True, False])
def test_a_retired_model_suspends(released, api, keeps_ledger):
    api.script = lambda _: error(404, "model: claude-sonnet-5-6")
    assert rechecked(ledger=None if keeps_ledger else "new.db").verdict == "SUSPENDED"


def test_an_outage_suspends_nothing(released, api):
    for failure in (error(500), error(401), error(404, "Not Found")):
        api.script = lambda _, failure=failure: failure
        assert rechecked().verdict == "INCONCLUSIVE"
    api.script = lambda request: error(400) if request.prompt[-1] in "123" else right_answer(request)
    assert released.cli("release", "recheck").returncode == 3
    assert state(released) == "stands"


def test_a_recheck_takes_up_no_reply_of_one_that_was_left_unfinished(released, api):
    api.script = lambda request: error(400) if request.prompt[-1] == "1" else right_answer(request)
    assert rechecked().verdict == "INCONCLUSIVE"
    api.script = lambda _: "no"
    assert {each.now for each in rechecked().drifts if each.cases} == {0}


@pytest.mark.parametrize(
    ("edit", "said"),
    [({"candidate": MODEL | {"system": "New."}}, "not what was released"), ({"checks": [{"contains": "a"}]}, "checks")],
)
def test_only_what_was_released_is_rechecked(released, api, edit, said):
    released.suite(**{"candidate": MODEL | {"retries": 0}} | edit)
    with pytest.raises(InputError, match=said):
        rechecked()
    assert api.requests == []


@pytest.mark.parametrize(("cases", "verdict"), [(CASES[60:], "INCONCLUSIVE"), (numbered(310)[300:] + CASES, "HOLDS")])
def test_a_release_does_not_hold_on_what_is_left_of_its_cases(released, cases, verdict):
    released.write("cases.jsonl", cases)
    found = rechecked()
    assert (found.verdict, "edited or removed (japanese" in found.reason) == (verdict, verdict != "HOLDS")


@pytest.mark.parametrize(("fallen", "verdict"), [(1, "HOLDS"), (12, "INCONCLUSIVE"), (13, "SUSPENDED")])
def test_a_collapse_of_too_few_cases_to_suspend_does_not_hold(project, api, fallen, verdict):
    project.suite(CASES[:13], candidate=MODEL).run()
    sign(project)
    api.script = wrong_on(range(fallen))
    assert rechecked().verdict == verdict


def test_a_recheck_that_can_compare_nothing_does_not_hold(project, api):
    project.write("grade.py", "def size(output, case):\n    return {'size': 0.5}\n")
    gate = {"overall": {"max_latency_p95": "60s"}}
    project.suite(CASES[:70], candidate=MODEL, checks=[{"python": "grade.py:size"}], gate=gate).run()
    assert sign(project).returncode == 0
    assert rechecked().verdict == "INCONCLUSIVE"


def test_the_sign_test_is_exact():
    """Of the 2^20 ways in which 20 cases can differ, 21 have at most one that rose, and 211 at most two."""
    for rose, trend in ((1, "dropped"), (2, "holds")):
        test = DriftTest(20, 1e-4)
        for before in [0] * rose + [1] * (20 - rose):
            test.add(before, 1 - before)
        assert test.trend == trend


def test_a_year_of_rechecks_seldom_suspends_and_a_real_drop_is_caught_at_once():
    """benchmarks/drift.py has the full size."""
    draw = random.Random(1)
    assert sum(suspended_in_a_year(draw, [0.7] * 100, ALPHA) for _ in range(20)) <= 1
    chances = [0.85] * 500
    assert sum(caught_at_once(draw, chances, 0.15, ALPHA * OVERALL_SHARE) for _ in range(200)) >= 180


@pytest.mark.medium
def test_a_recheck_needs_no_key_of_the_baseline(project, api, monkeypatch):
    monkeypatch.setenv("OLD_KEY", "dummy")
    baseline = MODEL | {"system": "Old.", "api_key_env": "OLD_KEY"}
    project.suite(numbered(3), candidate=MODEL, baseline=baseline, gate={"overall": {"max_regressions": 0}}).run()
    sign(project)
    monkeypatch.delenv("OLD_KEY")
    assert rechecked().verdict == "HOLDS"


@pytest.mark.medium
def test_nor_of_a_pairwise_judge(project, api, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "dummy")
    api.script = lambda request: prefers_good(request) if is_judge(request) else "good"
    pairwise = {"judge": JUDGE["judge"] | {"pairwise": True, "api_key_env": "JUDGE_KEY"}}
    project.write("old.jsonl", [{"id": f"c{n}", "output": "goo"} for n in range(5)])
    keys = {"baseline": {"recorded": "old.jsonl"}, "gate": {"overall": {"win_rate": 0.5}}} | WAIVED
    project.suite(numbered(5), candidate=MODEL, checks=[pairwise, {"contains": "goo"}], **keys).run()
    assert sign(project).returncode == 0
    monkeypatch.delenv("JUDGE_KEY")
    assert rechecked().verdict == "HOLDS"


def test_a_recheck_needs_no_run_that_the_baseline_names(project, api, tmp_path_factory):
    first = project.suite(CASES[:20], candidate=MODEL | {"system": "Old."}).run().run
    project.suite(candidate=MODEL, baseline={"run": first}, gate={"overall": {"max_regressions": 0}}).run()
    assert sign(project).returncode == 0
    assert rechecked(ledger=tmp_path_factory.mktemp("scheduler") / "ledger.db").verdict == "HOLDS"
