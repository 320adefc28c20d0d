"""A paid reply is never lost, and never stands in for another."""

import signal
import threading
from collections import Counter

import pytest

from tallystick.ledger import verify
from tallystick.testing.stand_in import StandIn, error, message

from support.project import MODEL, numbered, right_answer


def every_third_wrong(request):
    return "wrong" if int(request.prompt[1:]) % 3 == 0 else right_answer(request)


def totals(report):
    return {key: value for key, value in report["slices"]["overall"].items() if key != "latency"}


@pytest.fixture
def paid(project, api):
    assert project.suite(numbered(3), candidate=MODEL).run().calls.made == 3
    return project


@pytest.mark.both_stores
def test_new_checks_and_thresholds_rescore_stored_replies(paid):
    candidate = MODEL | {"timeout": 5, "retries": 1}
    report = paid.suite(
        candidate=candidate, name="renamed", checks=[{"contains": "1"}], gate={"overall": {"max_failures": 2}}
    ).run()
    assert (report.verdict, report.slices["overall"].failed, report.calls.made, report.usage.cost_usd) == (
        "PASS",
        2,
        0,
        0,
    )
    assert all(case.trials[0].reused for case in report.cases)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "claude-opus-5-6"},
        {"effort": "high"},
        {"max_tokens": 99},
        {"system": "Be brief."},
        {"prompt": "{{ question }} "},
        {"tools": [{"name": "t", "input_schema": {}}]},
        {"betas": ["new"]},
    ],
)
def test_a_changed_request_is_a_new_candidate(paid, change):
    report = paid.suite(candidate=MODEL | change).run()
    assert (report.calls.made, report.earlier_attempts) == (3, [])


def test_another_endpoint_or_sdk_is_a_new_candidate(paid, monkeypatch):
    with StandIn(right_answer) as other:
        assert paid.suite(candidate=MODEL | {"base_url": other.url}).run().calls.made == 3
    monkeypatch.setattr("anthropic.__version__", "9.9")
    assert paid.suite(candidate=MODEL).run().calls.made == 3


@pytest.mark.parametrize("column", ["question", "answer"])
@pytest.mark.both_stores
def test_only_an_edited_case_is_called_again(paid, column):
    cases = numbered(3)[::-1]
    cases[0][column] = "edited"
    assert paid.suite(cases, candidate=MODEL).run().calls.made == 1


def test_each_repeat_is_its_own_call(paid, api):
    api.script = lambda request: "wrong"
    report = paid.suite(candidate=MODEL, repeats=3).run()
    assert (report.calls.made, report.slices["overall"].passed, report.slices["overall"].flaky) == (6, 3, 3)


def test_yesterdays_candidate_is_a_free_baseline(paid):
    report = paid.suite(candidate=MODEL | {"model": "claude-opus-5-6"}, baseline={"model": "claude-sonnet-5-6"}).run()
    assert (report.calls.made, report.calls.reused) == (3, 3)


@pytest.mark.both_stores
def test_fresh_replies_replace_old_ones_and_are_not_topped_up_with_them(paid, api):
    api.script = lambda request: error(400) if request.prompt == "q0" else "wrong"
    assert paid.run(fresh=True).calls.made == 3
    api.script = lambda request: "wrong"
    report = paid.run()
    assert (report.calls.made, report.slices["overall"].passed) == (1, 0)
    assert paid.run().slices["overall"].passed == 0


def stall_after(api, answered, script=right_answer):
    """Answers that many requests, then signals and answers no more."""
    reached = threading.Event()

    def stalling(request):
        if len(api.requests) <= answered:
            return script(request)
        reached.set()
        return message(delay=60)

    api.script = stalling
    return reached


@pytest.mark.parametrize("flags", [[], ["--fresh"]])
@pytest.mark.both_stores
def test_a_kill_after_seven_of_ten_costs_three_calls_and_then_none(project, api, flags):
    reached = stall_after(api, 7)
    with project.suite(numbered(10), candidate=MODEL).start("run", "suite.yaml", "--concurrency", 1, *flags) as process:
        assert reached.wait(60)
        process.kill()
    api.script = right_answer
    assert [project.run(fresh=bool(flags)).calls.made, project.run().calls.made] == [3, 0]


def test_kills_in_full_flight_lose_only_the_calls_in_flight(project, api):
    project.suite(numbered(400), candidate=MODEL, gate={"overall": {"pass_rate": 0.5}})
    kills = (1, 37, 150, 399)
    for kill_at in kills:
        with project.start("run", "suite.yaml", "--concurrency", 8) as process:

            def answer_then_kill(request, process=process, kill_at=kill_at):
                if len({each.prompt for each in api.requests}) >= kill_at:
                    process.kill()
                return every_third_wrong(request)

            api.script = answer_then_kill
            assert process.wait(60) == -signal.SIGKILL
    api.script = every_third_wrong
    resumed = project.run().to_dict()
    assert sum(Counter(api.take_prompts()).values()) - 400 <= 8 * len(kills)
    assert verify(project.ledger).ok
    uninterrupted = project.run(ledger=project.folder / "other.db").to_dict()
    assert totals(resumed) == totals(uninterrupted)
    assert resumed["digests"] == uninterrupted["digests"]


def test_ctrl_c_keeps_every_reply_and_waits_for_those_in_flight(project, api):
    with project.suite(numbered(200), candidate=MODEL).start("run", "suite.yaml", "--concurrency", 8) as process:

        def interrupt(request):
            if len(api.requests) == 30:
                process.send_signal(signal.SIGINT)
            return message(right_answer(request), delay=0.05)

        api.script = interrupt
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors, "resumes" in errors) == (130, False, True)
    asked = len(api.requests)
    api.script = right_answer
    assert project.run().calls.made == 200 - asked > 0


def test_a_fresh_run_with_errors_resumes_and_leaves_other_suites_alone(paid, api):
    api.script = lambda request: error(400) if request.prompt == "q3" else right_answer(request)
    other = numbered(6)[3:]
    assert [paid.suite(other, candidate=MODEL).run(fresh=True).calls.made for _ in range(2)] == [3, 1]
    assert paid.suite(numbered(3), candidate=MODEL).run().calls.made == 0


def test_a_baseline_that_is_the_candidate_shares_its_replies(project, api):
    api.script = lambda request: "wrong" if len(api.requests) <= 3 else right_answer(request)
    project.suite(numbered(3), candidate=MODEL, baseline={"model": MODEL["model"]})
    assert ([project.run().verdict for _ in range(2)], len(api.requests)) == (["BLOCK", "BLOCK"], 3)


def test_headers_from_the_environment_count_and_credentials_do_not(paid, api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-gateway-token: new")
    assert paid.suite(candidate=MODEL | {"base_url": api.url.replace("//", "//user:secret@")}).run().calls.made == 0
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta: new")
    assert paid.suite(candidate=MODEL).run().calls.made == 3
