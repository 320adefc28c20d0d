"""A real model behind a real server, through both of its APIs. It is far too small to be right about much."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tallystick.testing import message

from support.agents import only_trial
from support.local_model import IS_REQUIRED, SERVER, WEIGHTS, LocalModel

FRANCE = {"id": "france", "question": "What is the capital of France?", "answer": "Paris"}
STORY = {"id": "story", "question": "Write a long story about a fox.", "answer": "fox"}
CONTAINS = [{"contains": "{{ answer }}"}]

each_api = pytest.mark.parametrize("provider", ["anthropic", "openai"])
streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    if not (SERVER.exists() and WEIGHTS.exists()):
        (pytest.fail if IS_REQUIRED else pytest.skip)("run `make local-model`, for llama.cpp and a small model")
    server = LocalModel(tmp_path_factory.mktemp("llama"))
    yield server
    server.kill()


@pytest.fixture
def llama(_server):
    _server.start()
    return _server


def served_by(llama, provider, stream, **more):
    address = llama.url + "/v1" if provider == "openai" else llama.url
    return {"provider": provider, "model": "smollm2", "base_url": address, "stream": stream, "retries": 0, **more}


def asking(llama, provider, stream, max_tokens):
    """It stops after one sentence. That is short about France, and long about the fox."""
    return served_by(llama, provider, stream, prompt="{{ question }}", max_tokens=max_tokens, stop_sequences=["."])


@each_api
@streamed_and_not
def test_its_replies_are_graded_counted_and_known_to_be_cut_off(project, llama, provider, stream):
    candidate = asking(llama, provider, stream, 10) | {"price": {"input": 1, "output": 2}}
    whole, cut = (
        case.trials[0] for case in project.suite([FRANCE, STORY], candidate=candidate, checks=CONTAINS).run().cases
    )
    assert (whole.status, whole.reply.stop_reason) == ("passed", "end_turn")
    assert (cut.reply.stop_reason, cut.reply.output_tokens) == ("max_tokens", 10)
    sent = whole.reply.input_tokens + whole.reply.cache_read_tokens
    assert sent == 37
    assert whole.reply.cost == pytest.approx((sent + 2 * whole.reply.output_tokens) / 1e6)


def judged(project, llama, provider, stream, max_tokens):
    judge = served_by(llama, provider, stream, rubric="Names a city", input="", max_tokens=max_tokens)
    return only_trial(project.suite([{"id": "c0"}], ["Paris"], checks=[{"judge": judge}]).run())


@streamed_and_not
def test_as_a_judge_its_answer_is_read_where_the_server_enforces_the_schema(project, llama, stream):
    trial = judged(project, llama, "openai", stream, 150)
    # Which of the three it chooses is chance. That its answer was read as one of them is not.
    assert trial.status in ("passed", "failed", "abstained"), trial.reason


@streamed_and_not
def test_as_a_judge_it_gives_no_score_where_the_server_ignores_the_schema(project, llama, stream):
    trial = judged(project, llama, "anthropic", stream, 12)
    assert (trial.status, trial.error_kind) == ("INFRA_ERROR", "judge")
    assert "stopped on max_tokens" in trial.reason or "not a verdict" in trial.reason


@each_api
@streamed_and_not
def test_a_server_killed_in_the_middle_of_a_reply_gives_no_score_and_loses_none(project, llama, provider, stream):
    # The second reply must take seconds, or it could end between two looks at the server.
    cases = [FRANCE | {"answer": "capital"}, STORY | {"question": "Write a poem of ten verses about a fox."}]
    project.suite(cases, candidate=asking(llama, provider, stream, 60) | {"stop_sequences": ["Paris"]}, checks=CONTAINS)
    with ThreadPoolExecutor(1) as thread:
        killed = thread.submit(llama.kill_after, 11)  # The first reply is shorter than that.
        report = project.run(concurrency=1)
    killed.result()
    assert (report.verdict, [case.status for case in report.cases]) == ("INCONCLUSIVE", ["passed", "INFRA_ERROR"])
    llama.start()
    report = project.run()
    assert (report.calls.reused, report.calls.made, report.slices["overall"].valid_n) == (1, 1, 2)
    assert report.usage.output_tokens == 60


def outline(response):
    """The status, the media type, and the form of each part, with a run of like parts given once."""
    parts = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith(("data: ", "{"))]
    forms = [part if part == "[DONE]" else form(json.loads(part)) for part in parts]
    runs = [each for each, before in zip(forms, [None, *forms], strict=False) if each != before]
    return response.status_code, response.headers["content-type"].partition(";")[0], runs


def form(value, key=""):
    """Without what only llama.cpp sends, and with a type for each value that differs from reply to reply."""
    if isinstance(value, dict):
        return {name: form(each, name) for name, each in value.items() if name not in ("timings", "system_fingerprint")}
    if isinstance(value, list):
        return [form(each) for each in value]
    return value if key in ("type", "object", "role", "stop_reason", "finish_reason") else type(value)


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("/v1/messages", {}),
        ("/v1/messages", {"stream": True}),
        ("/v1/messages/count_tokens", {}),
        ("/v1/chat/completions", {}),
        ("/v1/chat/completions", {"stream": True}),
        ("/v1/chat/completions", {"stream": True, "stream_options": {"include_usage": True}}),
    ],
)
def test_the_stand_in_answers_in_the_real_servers_form(api, llama, path, more):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 36, "output_tokens": 2}
    api.script = lambda request: message("The capital", stop_reason="max_tokens", usage=usage)
    body = {"model": "smollm2", "max_tokens": 2, "messages": [{"role": "user", "content": FRANCE["question"]}], **more}
    ours, real = (outline(httpx2.post(each.url + path, json=body, timeout=60)) for each in (api, llama))
    assert ours == real


@pytest.mark.parametrize("path", ["/v1/v1/messages", "/v1/chat"])
def test_the_stand_in_refuses_a_wrong_address_as_the_real_server_does(api, llama, path):
    ours, real = (httpx2.post(each.url + path, json={"messages": []}, timeout=60) for each in (api, llama))
    assert (ours.status_code, ours.json()["error"]["type"]) == (real.status_code, real.json()["error"]["type"])
