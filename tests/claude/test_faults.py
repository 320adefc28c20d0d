"""A broken harness is never a score."""

import asyncio
import gc
import itertools
import json
from collections import Counter
from contextlib import suppress

import pytest

from tallystick import SetupError
from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import CallFailed
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.suite.templates import Templates
from tallystick.providers.anthropic.model import ModelCaller
from tallystick.testing.stand_in import Answer, error, message

from support.project import MODEL, numbered, right_answer

STREAM = {"stream": True}
FAULTS = {
    "400": (error(400), {}),
    "500": (error(500), {}),
    "529": (error(529), {}),
    "error body under 200": (error(529, status=200), {}),
    "error body under 200, streamed": (error(529, status=200), STREAM),
    "a proxy's page under 200": (Answer(b"<html>Sign in</html>"), {}),
    "empty body": (Answer(b""), {}),
    "dropped connection": (message("wrong", cut="dropped"), {}),
    "no stop reason": (message("wrong", cut="early"), {}),
    "dropped stream": (message("wrong", cut="dropped"), STREAM),
    "stream that ends early": (message("wrong", cut="early"), STREAM),
    "error event in a stream": (message("wrong", cut="error"), STREAM),
    "schema not enforced": (message("wrong", stop_reason="schema_enforcement_failed"), {}),
    "hang": (message("wrong", delay=60), {"timeout": "500ms", "retries": 0}),
}


@pytest.mark.parametrize("broken", [3, 10], ids=["30%", "100%"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_never_scored_and_only_its_cases_are_called_again(project, api, fault, broken):
    answer, settings = FAULTS[fault]
    hit = {f"q{n}" for n in range(broken)}
    api.script = lambda request: answer if request.prompt in hit else right_answer(request)
    report = project.suite(numbered(10), candidate=MODEL | settings, gate={"overall": {"pass_rate": 0.3}}).run()
    overall = report.slices["overall"]
    assert (overall.failed, overall.infra_errors, overall.valid_n) == (0, broken, 10 - broken)
    assert (report.verdict, overall.pass_rate) == ("INCONCLUSIVE", 1.0 if broken < 10 else None)
    assert max(Counter(api.take_prompts()).values()) <= 4

    api.script = right_answer
    report = project.suite(candidate=MODEL | settings | {"timeout": 60}).run()
    assert sorted(api.take_prompts()) == sorted(hit)
    assert (report.verdict, report.calls.made, report.calls.reused) == ("PASS", broken, 10 - broken)


def test_a_passing_fault_is_retried_and_a_bad_request_is_not(project, api):
    answers = {"q0": iter([error(500), error(529), "a0"]), "q1": iter([error(400), "a1"])}
    api.script = lambda request: next(answers[request.prompt])
    report = project.suite(numbered(2), candidate=MODEL).run()
    assert [case.status for case in report.cases] == ["passed", "INFRA_ERROR"]
    assert (report.calls.made, report.calls.retried) == (4, 2)


def test_a_reply_spent_on_thinking_is_counted_and_not_paid_for_again(project, api):
    thinking = {"type": "thinking", "thinking": "a0", "signature": "s"}
    api.script = lambda request: message(content=[thinking], stop_reason="max_tokens")
    project.suite(numbered(1), candidate=MODEL).run()
    report = project.run()
    assert (report.slices["overall"].truncated, report.slices["overall"].failed, len(api.requests)) == (1, 1, 1)
    assert "cut off by max_tokens" in str(report)


@pytest.mark.parametrize(
    ("status", "named"), [(401, "ANTHROPIC_API_KEY"), (403, "credentials"), (404, "'claude-sonnet-5-6' was not found")]
)
def test_a_wrong_key_or_model_stops_the_run_within_a_few_calls(project, api, status, named):
    api.script = lambda request: error(status)
    with pytest.raises(SetupError, match=named):
        project.suite(numbered(200), candidate=MODEL).run(concurrency=64)
    assert len(api.requests) <= 4


def test_a_missing_key_is_named(project, api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(SetupError, match=r"no key was found.*Set ANTHROPIC_API_KEY"):
        project.suite(numbered(3), candidate=MODEL).run()


@pytest.mark.parametrize(
    "answer",
    [
        error(429, details={"error_code": "enforced_spend_limit_reached"}),
        error(429, details={"error_code": "contract_spend_limit_reached"}),
        error(400, details={"error_code": "organization_on_hold"}),
        error(400, "You have reached your specified workspace API usage limits."),
        error(402),
        error(429, headers={"retry-after": "3600"}),
    ],
)
def test_a_limit_that_will_not_pass_stops_the_run_and_keeps_its_replies(project, api, answer):
    api.script = lambda request: right_answer(request) if len(api.requests) <= 5 else answer
    report = project.suite(numbered(100), candidate=MODEL).run(concurrency=1)
    assert (report.verdict, report.slices["overall"].passed, len(api.requests)) == ("INCONCLUSIVE", 5, 6)
    assert "Calls stopped early" in report.notes[0]


def test_a_total_outage_does_not_try_every_case(project, api):
    api.script = lambda request: error(500)
    report = project.suite(numbered(1000), candidate=MODEL | {"retries": 0}).run()
    assert (report.verdict, report.slices["overall"].infra_errors) == ("INCONCLUSIVE", 1000)
    assert len(api.requests) < 100


def test_a_block_of_failing_cases_does_not_starve_those_behind_it(project, api):
    api.script = lambda request: error(500) if int(request.prompt[1:]) < 60 else right_answer(request)
    assert project.suite(numbered(200), candidate=MODEL | {"retries": 0}).run().slices["overall"].passed == 140


def test_concurrency_grows_to_its_limit_and_no_further(project, api):
    api.script = lambda request: message(right_answer(request), delay=0.15)
    project.suite(numbered(40), candidate=MODEL).run(concurrency=10)
    assert max(request.in_flight for request in api.requests) == 10


@pytest.mark.parametrize("status", [429, 529])
def test_concurrency_falls_to_what_the_api_will_bear(project, api, status):
    busy = error(status, headers={"retry-after-ms": "20"})
    api.script = lambda request: busy if request.in_flight > 5 else message(right_answer(request), delay=0.02)
    report = project.suite(numbered(150), candidate=MODEL).run(concurrency=64)
    assert report.verdict == "PASS"
    assert report.calls.retried < 50


@pytest.mark.parametrize("header", [{"retry-after": "0.4"}, {"retry-after-ms": "400"}])
def test_retry_after_holds_back_every_call(project, api, header):
    first = itertools.chain([error(429, headers=header)], itertools.repeat(None))
    api.script = lambda request: next(first) or message(right_answer(request), delay=0.1)
    assert project.suite(numbered(6), candidate=MODEL).run(concurrency=2).verdict == "PASS"
    assert api.requests[2].at - api.requests[0].at >= 0.4


@pytest.mark.parametrize(
    ("answer", "settings", "tries"),
    [
        (error(500), {}, 4),
        (error(500, headers={"x-should-retry": "false"}), {}, 1),
        (error(400, headers={"x-should-retry": "true"}), {}, 4),
        (error(429, headers={"retry-after": "0"}), {}, 7),
        (message(delay=60), {"timeout": "200ms"}, 2),
    ],
)
def test_retries_are_bounded_by_what_went_wrong(project, api, answer, settings, tries):
    api.script = lambda request: answer
    assert project.suite(numbered(1), candidate=MODEL | settings).run().calls.made == tries


def test_a_long_silence_stops_the_run_sooner(project, api, monkeypatch):
    monkeypatch.setattr("tallystick.evals.run.call_pool.LONG_OUTAGE_SECONDS", 0)
    api.script = lambda request: error(500)
    assert project.suite(numbered(100), candidate=MODEL | {"retries": 0}).run(concurrency=1).calls.made == 8


def test_one_forbidden_case_is_not_a_wrong_key(project, api):
    api.script = lambda request: error(403) if request.prompt == "q1" else right_answer(request)
    project.suite(numbered(3), candidate=MODEL)
    assert [project.run(concurrency=1).errors for _ in range(2)] == [{"api": 1}] * 2


def test_a_wrong_baseline_is_found_before_the_candidate_is_paid_for(project, api):
    api.script = lambda request: error(404) if request.body["model"] == "claude-nope" else right_answer(request)
    with pytest.raises(SetupError, match="claude-nope"):
        project.suite(numbered(50), candidate=MODEL, baseline={"model": "claude-nope"}).run()
    assert len(api.requests) == 1


def test_an_overload_on_some_cases_does_not_drive_the_run_down_to_one_call(project, api):
    api.script = lambda request: error(529) if int(request.prompt[1:]) % 10 < 3 else message(delay=0.05)
    project.suite(numbered(200), candidate=MODEL).run()
    assert max(request.in_flight for request in api.requests[-150:]) >= 8


def test_what_was_paid_for_is_counted_once_even_when_it_cannot_be_used(project, api):
    answers = iter([message("a", stop_reason="pause_turn"), error(529), message(stop_reason="server_timeout")])
    api.script = lambda request: next(answers)
    report = project.suite(numbered(1), candidate=MODEL).run()
    assert ([len(request.body["messages"]) for request in api.requests], report.usage.output_tokens) == ([1, 2, 2], 20)


def test_a_turn_that_was_given_up_halfway_never_continues_another_conversation(project, api):
    answers = iter([message("half of another answer", stop_reason="pause_turn"), error(400)])
    api.script = lambda request: next(answers, "fresh")
    turns = [{"role": "user", "content": "q"}]

    async def converse():
        model, prompt = (
            ModelCaller(ModelCandidate(**MODEL), Templates(project.folder), Place("suite")),
            Prompt(None, turns),
        )
        with suppress(CallFailed):
            await model.turn(prompt)
        address = id(prompt)
        del prompt
        gc.collect()
        later = {id(each): each for each in [Prompt("Another.", turns) for _ in range(10_000)]}
        _, reply = await model.turn(later.get(address) or later.popitem()[1])
        await model.aclose()
        return reply.text

    assert asyncio.run(converse()) == "fresh"


def test_a_stream_that_falls_silent_is_given_up_long_before_the_time_limit(project, api, monkeypatch):
    monkeypatch.setattr("tallystick.providers.anthropic.clients.STREAM_IDLE_SECONDS", 0.05)
    api.script = lambda request: message("a0", delay=3)
    assert project.suite(numbered(1), candidate=MODEL | STREAM).run().errors == {"timeout": 1}


@pytest.mark.parametrize(
    ("kind", "tries"),
    [("api_error", 4), ("throttlingException", 4), ("invalid_request_error", 1), ("validationException", 1)],
)
def test_an_error_inside_a_stream_is_retried_only_if_its_kind_can_pass(project, api, kind, tries):
    event = {"type": "error", "error": {"type": kind, "message": "no"}}
    api.script = lambda request: Answer(f"event: error\ndata: {json.dumps(event)}\n\n".encode())
    assert project.suite(numbered(1), candidate=MODEL | STREAM).run().calls.made == tries
