"""Signing knows the attempts of other checkouts, on open cases too, and all of them share one error rate."""

import shutil
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from tallystick.config import find_project
from tallystick.evals.gate.basis import Basis
from tallystick.evals.gate.evidence import by_slice
from tallystick.evals.storage.history import History
from tallystick.evals.storage.results import Trial
from tallystick.ledger import envelopes
from tallystick.release.attempts import alpha_spending
from tallystick.release.attempts.hindsight import Hindsight, StoredAttempt
from tallystick.release.attempts.tails import lowest_limits
from tallystick.release.entries import Finding, Tried
from tallystick.release.signing import NotReleasable, ReleaseService
from tallystick.release.verifying import verify_release
from tallystick.stats import bounds
from tallystick.testing.stand_in import error, message

from support.judges import JUDGE, WAIVED, by_its_words, is_judge, label_queue
from support.project import MODEL, numbered, right_answer
from support.retries import exact_limit, signed_in_the_end
from support.simulation import allowed

RATE = {"overall": {"pass_rate": 0.6}}
NONE_FAIL = {"overall": {"max_failures": 0}}


class Team:
    """Of 30 cases, 7 may fail for a PASS at 0.6, 12 for INCONCLUSIVE, and 2 on a second look."""

    def __init__(self, project, api):
        self.project, self._api = project, api
        self.history = project.folder / "tallystick.history"
        project.write("tallystick.yaml", "policy: []")
        envelopes.make_keys(project.folder / "key.pem", project.folder / "key.pub.pem")

    def run(self, wrong=(), *, errors=(), cases=None, keep_ledger=False, options=None, **keys):
        def reply(request):
            number = int(request.prompt[1:])
            return error(400) if number in errors else "no" if number in wrong else right_answer(request)

        if not keep_ledger:
            shutil.rmtree(self.project.ledger.parent, ignore_errors=True)
        self._api.script = reply
        return self.project.suite(cases or numbered(30), **{"candidate": MODEL, "gate": RATE} | keys).run(
            **options or {}
        )

    def ask(self, what, *arguments):
        project = find_project(self.project.folder)
        with History(project.ledger_path, create=False) as history:
            return getattr(ReleaseService(project, history, "owner"), what)(*arguments)

    def refusal(self):
        """Blank if the latest run was signed, and its evidence verifies."""
        folder = self.project.folder
        try:
            self.ask("sign", "latest", folder / "key.pem", folder / "release.json", None)
        except NotReleasable as refused:
            return str(refused)
        assert verify_release(folder / "release.json", folder / "key.pub.pem", find_project(folder)).problems == []
        return ""


@pytest.fixture
def team(project, api):
    return Team(project, api)


def test_a_candidate_at_the_bar_is_signed_at_most_one_time_in_twenty_however_often_it_is_tried():
    first, signed, passed = signed_in_the_end(0.8, 0.8, 50, tries=40, runs=1500)
    assert 0.03 < first <= signed <= allowed(1500) < 0.8 < passed
    assert exact_limit(0.8, 0.8, 50, tries=40) <= 0.05


def test_the_shares_of_all_looks_fit_in_one_error_rate_and_the_familiar_sizes_still_sign():
    assert sum(map(alpha_spending.share_of, range(1, 100_000))) < 1
    for size, bar in [(14, 0.8), (29, 0.9), (59, 0.95), (299, 0.99)]:
        assert bounds.clears({1: size}, bar, bounds.ALPHA * alpha_spending.share_of(1))


@pytest.mark.parametrize(
    "edit",
    [{}, {"name": "renamed"}, {"gate": {"overall": {"pass_rate": 0.61}}}, {"cases": numbered(31)[::-1]}],
    ids=["none", "name", "gate", "cases"],
)
def test_a_pass_after_a_miss_elsewhere_must_be_a_clear_one_whatever_was_edited(team, edit):
    assert team.run(range(10)).verdict == "INCONCLUSIVE"
    assert team.run(range(6), **edit).verdict == "PASS"
    assert "attempt 2 is held to 99.985% confidence" in team.refusal()
    team.run(**edit)
    assert team.refusal() == ""


def test_a_block_elsewhere_stops_the_signing_until_it_is_voided(team):
    blocked = team.run([3], gate=NONE_FAIL)
    team.run(gate=NONE_FAIL)
    assert blocked.run in team.refusal()
    team.ask("void", blocked.run, "The gateway was down")
    assert team.refusal() == ""


def test_a_waiver_covers_the_blocks_of_other_checkouts(team):
    team.run([3], gate=NONE_FAIL)
    team.run([4], gate=NONE_FAIL)
    team.ask("waive", "latest", "overall.max_failures", "Known", 1000)
    assert team.refusal() == ""


@pytest.mark.parametrize(
    ("gate", "said"), [({"max_failures": 5}, "10 failed; the limit is 5"), ({"pass_rate": 0.6}, "attempt 2")]
)
def test_tries_under_a_lax_gate_count_under_the_real_one(team, gate, said):
    assert team.run(range(10), gate={"overall": {"max_failures": 30}}).verdict == "PASS"
    assert team.run(range(5), gate={"overall": gate}).verdict == "PASS"
    assert said in team.refusal()


def test_the_cases_that_failed_elsewhere_cannot_be_dropped(team):
    team.run(range(10))
    team.run(cases=numbered(30)[10:])
    assert "do not gate this run" in team.refusal()


def test_a_run_that_stopped_early_counts(team):
    assert team.run(range(30), options={"stop_early": True}).slices["overall"].skipped
    team.run()
    assert "blocked another attempt" in team.refusal()


@pytest.mark.parametrize("keep_ledger", [True, False])
def test_finishing_a_partial_run_is_one_look_and_starting_it_anew_is_two(team, keep_ledger):
    team.run(range(6), errors=range(26, 30))
    assert team.run(range(6), keep_ledger=keep_ledger).verdict == "PASS"
    assert (team.refusal() == "") == keep_ledger


def test_a_run_that_is_killed_once_its_result_is_known_counts(team, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tallystick.evals.run.evaluation.record_finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            team.run(range(10))
    team.run(range(6))
    assert "attempt 2" in team.refusal()


def test_a_first_pass_keeps_later_runs_and_a_changed_candidate_at_full_strength(team):
    team.run(range(6))
    team.run(range(1, 7))
    assert team.refusal() == ""
    (team.project.folder / "release.json").unlink()
    team.run(range(20), candidate=MODEL | {"system": "Guess."})
    team.run(range(6), candidate=MODEL | {"system": "Think."})
    assert team.refusal() == ""


def test_the_history_gets_a_short_line_with_no_text_and_only_for_news(team):
    team.run()
    team.run(errors=range(30))
    assert not team.history.exists()
    team.run(range(10), cases=numbered(30, note="CANARY"))
    line = team.history.read_text()
    assert (len(line) < 1000, "CANARY" in line, '"c1"' in line) == (True, False, False)
    team.run(range(10), cases=numbered(30, note="CANARY"), keep_ledger=True)
    assert team.history.read_text() == line


def test_a_folder_with_no_project_gets_its_history_from_the_first_signing(project, api):
    api.script = lambda request: "no"
    project.suite(numbered(2), candidate=MODEL).run()
    assert not (project.folder / "tallystick.history").exists()
    team = Team(project, api)
    assert team.refusal()
    team.run(cases=numbered(2), gate=NONE_FAIL)
    assert "blocked another attempt" in team.refusal()


def judged_run(project, api, mark, *, gate, fresh=False, **keys):
    """The judge passes every reply. Each has `mark`, so that people can tell one run's from another's."""
    api.script = lambda request: by_its_words(request) if is_judge(request) else f"good {mark} {request.prompt}."
    return project.suite(numbered(40), candidate=MODEL, checks=[JUDGE], gate=gate, **keys).run(fresh=fresh)


@pytest.mark.parametrize("signed", ["the run before the labels", "a fresh run"])
def test_a_failure_that_people_found_is_pooled_in_place_of_the_judges_pass(team, project, api, signed):
    first = judged_run(project, api, "old", gate=NONE_FAIL, **WAIVED)
    label_queue(project, lambda row: "fail" if row["reply"].endswith("q3.") else "pass")
    assert (first.verdict, project.run().verdict) == ("PASS", "BLOCK")
    run = first
    if signed == "a fresh run":
        run = judged_run(project, api, "new", gate=NONE_FAIL, fresh=True, **WAIVED)
    with pytest.raises(NotReleasable, match="1 of 40 cases failed"):
        team.ask("sign", run.run, project.folder / "key.pem", project.folder / "release.json", None)


def test_an_attempt_that_nobody_labelled_does_not_spoil_a_labelled_one(team, project, api):
    judged_run(project, api, "old", gate=RATE)
    judged_run(project, api, "new", gate=RATE, fresh=True)
    label_queue(project, lambda row: "pass")
    assert project.run().verdict == "PASS"
    assert team.refusal() == ""


def test_a_labelled_block_still_stops_a_labelled_pass_on_other_replies(team, project, api):
    judged_run(project, api, "old", gate=RATE)
    label_queue(project, lambda row: "fail")
    blocked = project.run()
    judged_run(project, api, "new", gate=RATE, fresh=True)
    label_queue(project, lambda row: "pass")
    assert project.run().verdict == "PASS"
    assert blocked.run in team.refusal()


@pytest.mark.parametrize("is_settled", [True, False])
def test_an_inconclusive_run_that_then_passed_needs_no_excuse_once_the_checks_change(team, is_settled):
    first = team.run(range(2), errors=range(26, 30))
    if is_settled:
        assert team.run(range(2), keep_ledger=True).verdict == "PASS"
    checks = [{"equals": "{{ answer }}"}, {"length": {"max": 50}}]
    assert team.run(range(2), keep_ledger=True, checks=checks).verdict == "PASS"
    refusal = team.refusal()
    assert (refusal == "", first.run in refusal) == (is_settled, not is_settled)


def test_a_rule_that_blocked_elsewhere_cannot_be_dropped_from_the_gate(team):
    assert team.run([3], gate=NONE_FAIL).verdict == "BLOCK"
    team.run()
    assert "A rule that blocked it is not in this gate" in team.refusal()


@pytest.mark.parametrize("is_here", [True, False])
@pytest.mark.parametrize(
    ("first", "is_signed"), [(range(6), False), (range(2), True), (range(20, 26), True)], ids=["missed", "met", "other"]
)
def test_an_earlier_pass_was_a_look_at_a_slice_that_is_added_later(team, is_here, first, is_signed):
    cases = [case | {"lang": "ja" if n < 20 else "en"} for n, case in enumerate(numbered(30))]
    assert team.run(first, cases=cases).verdict == "PASS"
    later = {"slices": {"japanese": {"lang": "ja"}}, "gate": RATE | {"japanese": {"pass_rate": 0.6}}}
    assert team.run([0, 1, 10], cases=cases, keep_ledger=is_here, options={"fresh": True}, **later).verdict == "PASS"
    refusal = team.refusal()
    assert (refusal == "", "attempt 2" in refusal) == (is_signed, not is_signed)


@pytest.mark.parametrize("is_here", [True, False])
def test_a_slice_of_new_cases_has_had_no_look(team, is_here):
    team.run(range(6))
    cases = numbered(30) + numbered(44, lang="ja")[30:]
    later = {"slices": {"japanese": {"lang": "ja"}}, "gate": RATE | {"japanese": {"pass_rate": 0.8}}}
    team.run(range(5), cases=cases, keep_ledger=is_here, options={"fresh": True}, **later)
    assert team.refusal() == ""


@pytest.mark.medium
@pytest.mark.parametrize("where", ["overall", "japanese"])
@pytest.mark.parametrize(("tokens", "is_signed"), [(100_000, False), (1, True)])
def test_so_was_one_with_no_failure_at_a_limit_on_cost(team, project, api, where, tokens, is_signed):
    def reply(request):
        usage = {"input_tokens": 1, "output_tokens": tokens if request.prompt == "q0" else 1}
        return message(right_answer(request), usage=usage)

    cases = numbered(60, lang="ja")
    api.script = reply
    assert project.suite(cases, candidate=MODEL, gate=RATE).run().verdict == "PASS"
    slices = {} if where == "overall" else {where: {"lang": "ja"}}
    gate = RATE | {where: RATE["overall"] | {"max_cost_p95": 0.01}}
    assert team.run(cases=cases, slices=slices, gate=gate).verdict == "PASS"
    refusal = team.refusal()
    assert (refusal == "", "attempt 2" in refusal) == (is_signed, not is_signed)


@pytest.mark.parametrize("where", ["overall", "japanese"])
def test_the_lowest_limit_that_an_attempt_keeps_is_the_one_that_it_passes(project, where):
    # The last ten are copies of the first ten, in another slice.
    cases = [numbered(90, lang="ja" if n < 70 else "en")[n % 90] | {"id": f"c{n}"} for n in range(100)]
    outputs = [{"id": f"c{n // 2}", "output": f"a{n // 2 % 90}", "latency": n * 37 % 200 + 1} for n in range(200)]
    run = project.suite(cases, outputs, repeats=2, gate=RATE, slices={"japanese": {"lang": "ja"}}).run().run
    with History(project.ledger, create=False) as history:
        report = history.report(run, with_cases=True)
        basis = history.basis(run, Basis)
    [(rule, limit)] = [each[1:] for each in lowest_limits(report, basis, report.cases, 2) if each[0] == where]
    evidence = by_slice(report.cases)[where]
    statuses = [basis.rule(where, rule, each).evaluate(evidence).status for each in (limit, limit - 0.5)]
    assert (rule, statuses) == ("max_latency_p95", ["PASS", "INCONCLUSIVE"])


@pytest.mark.medium
@pytest.mark.parametrize(
    ("limit", "costs", "lines"),
    [({}, [1, 2, 3], 1), ({"max_cost_p95": 5}, [1, 2, 3], 1), ({"max_cost_p95": 5}, [9, 2, 3], 3)],
)
def test_clean_runs_of_code_add_one_line_unless_a_limit_has_been_missed(team, monkeypatch, limit, costs, lines):
    code = """
        import os, tallystick
        async def answer(prompt):
            return tallystick.Reply(prompt.replace("q", "a"), cost=int(os.environ["COST"]))
    """
    team.project.write("priced.py", code)
    candidate = {"python": "priced.py:answer", "prompt": "{{ question }}"}
    for cost in costs:
        monkeypatch.setenv("COST", str(cost))
        team.run(cases=numbered(60), candidate=candidate, gate={"overall": RATE["overall"] | limit})
    assert len(team.history.read_text().splitlines()) == lines


def test_replays_in_two_checkouts_of_the_same_words_add_no_line():
    same = {"by": "", "candidate": "", "checks": "", "sample": "words", "verdict": "PASS", "scored": 60, "failures": 0}
    ours, theirs, replay = (
        Tried(**same, run=str(run), timing=timing, highest={"latency": 1}) for run, timing in enumerate("aba")
    )
    assert alpha_spending.is_news(theirs, [ours], is_reusable=True)
    assert not alpha_spending.is_news(replay, [ours, theirs], is_reusable=True)


@pytest.mark.medium
@pytest.mark.parametrize("is_here", [True, False])
def test_a_slice_at_a_bar_that_is_written_after_many_looks_is_signed_at_most_one_time_in_twenty(project, is_here):
    """Each team runs with no such slice, and writes the rule whenever its latest replies would pass it."""
    bar, teams, random = 0.7, 300, np.random.default_rng(2027)
    cases = [case | {"lang": "ja" if n < 20 else "en"} for n, case in enumerate(numbered(24))]
    later = {"slices": {"japanese": {"lang": "ja"}}, "gate": {"japanese": {"pass_rate": bar}}}
    run = project.suite(cases, [case["answer"] for case in cases], **later).run().run
    with History(project.ledger, create=False) as history:
        report, basis = history.report(run, with_cases=True), history.basis(run, Basis)
        lax = [Finding("overall", "pass_rate", 0.1, "PASS", could_pass=True)]
        line = replace(alpha_spending.tried(history.ledger, report, basis), rules=lax, lowers={})
    stored = {}
    hindsight = Hindsight(report, basis, report.cases, stored.get)

    def attempt(name, wrong):
        trials = [Trial("failed" if each else "passed") for each in (*wrong, *[False] * 4)]
        own = [
            replace(case, trials=[each], slices=("overall",)) for case, each in zip(report.cases, trials, strict=True)
        ]
        if is_here:
            stored[name] = StoredAttempt(replace(report, cases=own), basis)
        failed = [alpha_spending.mark_of(case) for case in own if case.status == "failed"]
        return replace(line, run=name, failed=failed, failures=len(failed), open_failures=len(failed))

    signed, passed = set(), set()
    for team, tries in enumerate(random.random((teams, 10, 20)) > bar):
        for number, wrong in enumerate(tries):
            if wrong.sum() <= 2:  # The most with which the run itself passes.
                passed.add(team)
                earlier = [attempt(str(place), each) for place, each in enumerate(tries[:number])]
                look = alpha_spending.look_number("japanese", "pass_rate", bar, earlier, (), hindsight.met)
                if bounds.clears(Counter((1 - wrong).tolist()), bar, bounds.ALPHA * alpha_spending.share_of(look)):
                    signed.add(team)
    assert 0.01 < len(signed) / teams <= allowed(teams) < 0.2 < len(passed) / teams


@pytest.mark.medium
@pytest.mark.parametrize(("tokens", "is_signed"), [(100_000, False), (1, True)])
def test_a_dear_reply_of_a_partial_run_counts_after_it_is_thrown_away(team, project, api, tokens, is_signed):
    gate = {"overall": RATE["overall"] | {"max_cost_p95": 0.01}}
    api.script = lambda request: message(right_answer(request), usage={"input_tokens": 1, "output_tokens": tokens})
    project.suite(numbered(60), candidate=MODEL, gate=gate).run(limit=3)
    assert team.run(cases=numbered(60), gate=gate, keep_ledger=True, options={"fresh": True}).verdict == "PASS"
    assert (team.refusal() == "") is is_signed
