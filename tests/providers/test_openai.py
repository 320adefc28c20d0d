"""A model behind OpenAI's API, in every role that Claude can have."""

import json

import openai
import pytest

from tallystick import InputError
from tallystick.providers.openai.server import limit_name_at
from tallystick.testing import call, in_turn, message

from support.agents import only_trial, pay, till
from support.compatible import asking, chunks, completion, function_call, served_by
from support.project import MODEL, numbered, right_answer

PRICE = {"input": 1, "output": 10, "cache_read": 0.5}
WEATHER = {"name": "weather", "input_schema": {"type": "object", "properties": {"都市": {"type": "string"}}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def text(said):
    return {"type": "text", "text": said}


def conversing(project, api, turns):
    case = {"id": "c0", "turns": turns, "answer": "a0"}
    return project.suite([case], candidate=served_by(api, messages="{{ turns }}", system="Be brief."))


def test_gsm8ks_recorded_outputs_give_the_published_figure(project, api, reference_data):
    def rows(name):
        return [json.loads(line) for line in (reference_data / "gsm8k" / name).read_bytes().splitlines()]

    pairs = zip(rows("test.jsonl"), rows("outputs/175b_verification.jsonl"), strict=True)
    solutions = {case["question"].strip(): output["solution"] for case, output in pairs}
    api.script = lambda request: solutions[request.prompt.strip()]
    report = project.suite(
        candidate=asking(api),
        datasets=[str(reference_data / "gsm8k" / "test.jsonl")],
        checks=[{"number": "{{ answer | split('####') | last }}", "extract": r"A:\s*(.*)"}],
    ).run()
    assert (report.slices["overall"].passed, report.slices["overall"].valid_n) == (742, 1319)


def test_a_conversation_is_translated_with_its_calls_results_and_images(project, api):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    used = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"都市": "東京"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [text("No map."), IMAGE], "is_error": True}
    turns = [
        {"role": "user", "content": [text("One"), text("Two")]},
        {"role": "assistant", "content": [thought, used]},
        {"role": "user", "content": [result, text("And now?")]},
    ]
    conversing(project, api, turns).run()
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert api.requests[0].body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "One\nTwo"},
        {"role": "assistant", "content": None, "tool_calls": [function_call("weather", '{"都市":"東京"}', id="t1")]},
        {"role": "tool", "tool_call_id": "t1", "content": "Error: No map."},
        {"role": "user", "content": [text("From the tool call t1:"), picture, text("And now?")]},
    ]


@pytest.mark.parametrize(
    ("last", "named"),
    [
        ({"role": "user", "content": [{"type": "search_result"}]}, "'search_result'"),
        ({"role": "user", "content": [{"type": "image"}]}, "not well formed"),
        ({"role": "assistant", "content": "The answer is"}, "ends with an assistant turn"),
    ],
)
def test_what_cannot_be_translated_is_refused_before_any_call(project, api, last, named):
    with pytest.raises(InputError, match=named):
        conversing(project, api, [{"role": "user", "content": "q0"}, last]).run()
    assert not api.requests


def test_the_limit_on_a_reply_has_the_name_that_its_host_takes():
    assert {*map(limit_name_at, ["api.openai.com", "eu.api.openai.com", "a.openai.azure.com"])} == {
        "max_completion_tokens"
    }
    assert {*map(limit_name_at, ["127.0.0.1", "api.openai.com.example.com"])} == {"max_tokens"}


def test_settings_are_sent_under_openais_names(project, api):
    settings = {"max_tokens": 50, "effort": "low", "stop_sequences": ["。"], "tools": [WEATHER], "tool_choice": "any"}
    schema = {"type": "object", "properties": {"optional": {"type": "string"}}}
    project.suite(numbered(1), candidate=asking(api, **settings, output_schema=schema, extra_body={"seed": 1})).run()
    assert api.requests[0].body == {
        "model": "qwen3",
        "max_tokens": 50,
        "reasoning_effort": "low",
        "stop": ["。"],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": WEATHER["input_schema"]}}],
        "tool_choice": "required",
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": False}},
        "seed": 1,
        "messages": [{"role": "user", "content": "q0"}],
    }


@pytest.mark.parametrize(
    "setting",
    [
        {"thinking": "adaptive"},
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"extra_body": {"n": 2}},
        {"base_url": "127.0.0.1:9/v1"},
        {"price": {"input": 1, "output": 1, "cache_write": 3}},
    ],
)
def test_a_setting_that_cannot_be_kept_is_named(project, api, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        project.suite(numbered(1), candidate=asking(api, **setting)).run()


@pytest.mark.parametrize(
    "deltas",
    [
        [
            [function_call("weather", "", id="x", index=0), function_call("weather", '{"都市"', id="y", index=1)],
            [function_call(None, '{"都市": "東京"}', index=0)],
            [function_call(None, ': "大阪"}', index=1)],
        ],
        [
            [function_call("weather", '{"都市": "東京"}', id="x")],
            [function_call("weather", '{"都市": "大阪"}', id="y")],
        ],
        [[function_call("weather", {"都市": "東京"}), function_call("weather", {"都市": "大阪"})]],
    ],
    ids=["interleaved", "no index", "no id"],
)
def test_streamed_calls_are_put_together(project, api, deltas):
    api.script = lambda request: chunks(*({"tool_calls": each} for each in deltas))
    reply = only_trial(project.suite(numbered(1), candidate=asking(api, stream=True, tools=[WEATHER])).run()).reply
    assert (reply.stop_reason, [each["input"]["都市"] for each in reply.tool_calls]) == ("tool_use", ["東京", "大阪"])


@pytest.mark.parametrize("stream", [False, True])
def test_it_is_the_baseline_and_the_judge_of_claude(project, api, stream):
    def script(request):
        if "response_format" not in request.body:
            return right_answer(request)
        assert request.body["response_format"]["json_schema"]["strict"]
        return json.dumps({"c1": {"reason": "理由", "verdict": "fail" if "a1" in request.prompt.split() else "pass"}})

    api.script = script
    checks = [{"judge": served_by(api, rubric="Is right", stream=stream, price=PRICE)}]
    report = project.suite(numbered(2), candidate=MODEL, baseline=served_by(api), checks=checks).run()
    assert [case.status for case in report.cases] == ["passed", "failed"]
    assert sum(request.path == "/v1/messages" for request in api.requests) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_it_is_an_agent_and_plays_the_user(project, api, stream):
    def script(request):
        if request.body["model"] == "player":
            return "[END]" if request.prompt == "Paid it." else "Ticket T1."
        return in_turn("Which ticket?", pay(), "Paid it.")(request)

    api.script = script
    user = served_by(api, model="player", instructions="You want to pay.", price=PRICE)
    report = till(project, candidate=served_by(api, stream=stream, price=PRICE), trial={"user": user}).run()
    assert (report.verdict, report.usage.cost_usd) == ("PASS", pytest.approx(5 * 0.0002))
    assert only_trial(report).reply.cost == pytest.approx(3 * 0.0002)
    assert api.requests[-2].said == ["Pay 100.", "Ticket T1."]
    assert "Paid." in api.requests[-2].calls[0].result


def test_calls_that_share_an_id_all_run_and_broken_arguments_run_nothing(project, api):
    written = ['{"ticket": "T0", "cents": 1', '{"ticket": "T1", "cents": 100}', '{"ticket": "T2", "cents": 200}']
    calls = [completion("tool_calls", tool_calls=[function_call("pay", each, id="call_0")]) for each in written]
    api.script = in_turn(*calls, "Done.")
    report = till(project, candidate=served_by(api), checks=[{"final_state": {"paid": [100, 200]}}]).run()
    assert report.verdict == "PASS"
    assert api.requests[-1].calls[0].result.startswith("Error: ")


@pytest.mark.parametrize(
    ("settings", "cost"),
    [
        ({}, None),
        ({"price": PRICE}, 0.00025),
        ({"model": "gpt-4o"}, 0.000475),
        ({"price": {"input": 0, "output": 0}}, 0),
    ],
)
def test_a_price_is_listed_stated_or_unknown(project, api, settings, cost):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 100, "output_tokens": 10}
    api.script = lambda request: message("a0", usage=usage)
    assert only_trial(project.suite(numbered(1), candidate=asking(api, **settings)).run()).reply.cost == cost


def test_a_reply_with_no_usage_has_no_cost(project, api):
    api.script = lambda request: completion(content="a0")
    assert only_trial(project.suite(numbered(1), candidate=asking(api, price=PRICE)).run()).reply.cost is None


def test_a_stated_price_lets_a_run_be_capped(project, api):
    with pytest.raises(InputError, match="no known price"):
        project.suite(numbered(30), candidate=asking(api, max_tokens=10)).run(max_cost=0.003)
    report = project.suite(candidate=asking(api, max_tokens=10, price=PRICE)).run(max_cost=0.003)
    assert report.verdict == "INCONCLUSIVE"
    assert 0 < report.usage.cost_usd <= 0.003


@pytest.mark.parametrize(
    ("rules", "role"),
    [
        ({"providers": ["anthropic"]}, "candidate"),
        ({"providers": ["anthropic"]}, "judge"),
        ({"models": ["claude-*"]}, "candidate"),
        ({"judges": ["claude-*"]}, "judge"),
        ({"tools": ["pay"]}, "candidate"),
        ({"gate": {"overall": {"max_cost_p95": 0.01}}}, "candidate"),
    ],
)
def test_the_organisations_rules_cover_it(project, api, rules, role):
    project.write("tallystick.yaml", json.dumps({"organisation": rules}))
    keys = {"candidate": asking(api, model="gpt-4o", tools=[WEATHER], price=PRICE)}
    if role == "judge":
        keys = {"candidate": MODEL, "checks": [{"judge": served_by(api, rubric="Is right")}]}
    with pytest.raises(InputError, match="organisation's rules"):
        project.suite(numbered(1), **keys).run()
    assert not api.requests


def test_the_sdks_own_stream_reader_takes_the_stand_in(api):
    api.script = lambda request: call("weather", 都市="東京")
    with (
        openai.OpenAI(base_url=api.env["OPENAI_BASE_URL"], api_key="stand-in") as client,
        client.chat.completions.stream(model="qwen3", messages=[{"role": "user", "content": "q"}]) as stream,
    ):
        (choice,) = stream.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"都市": "東京"}
