"""What the real SDK sends to the stand-in."""

import base64
import gzip
import json

import pytest

from tallystick import InputError
from tallystick.testing.stand_in import Answer, in_turn, message

from support.project import MODEL, numbered

TOOL = {"name": "lookup", "input_schema": {"type": "object", "properties": {"id": {"type": "integer", "minimum": 1}}}}
SCHEMA = {"type": "object", "additionalProperties": False}
PNG, PDF = b"\x89PNG\r\n\x1a\n...", b"%PDF-1.7 ..."
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture
def sent(project, api):
    def request(candidate, case=None):
        project.suite([numbered(1)[0] | (case or {})], candidate=candidate).run()
        return api.requests[-1]

    return request


@pytest.mark.parametrize("stream", [False, True])
def test_every_setting_reaches_the_api(project, sent, stream):
    project.write("system.md", "Answer in {{ lang }}.\r\nBe brief.\r\n")
    project.write("tools.json", json.dumps([TOOL]))
    settings = {
        **{"system": {"file": "system.md"}, "effort": "low", "thinking": "adaptive", "max_tokens": 50, "cache": True},
        **{"tools": {"file": "tools.json"}, "tool_choice": "auto", "output_schema": SCHEMA, "stop_sequences": ["END"]},
        **{"betas": ["one", "two"], "extra_body": {"service_tier": "auto"}, "stream": stream},
    }
    request = sent(MODEL | settings, {"lang": "日本語"})
    assert request.body.pop("stream", False) is stream
    assert request.body == {
        "model": "claude-sonnet-5-6",
        "max_tokens": 50,
        "system": [{"type": "text", "text": "Answer in 日本語.\nBe brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "q0"}],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "thinking": {"type": "adaptive"},
        "tools": [TOOL],
        "tool_choice": {"type": "auto"},
        "stop_sequences": ["END"],
        "service_tier": "auto",
    }
    assert (request.path, request.headers["anthropic-beta"]) == ("/v1/messages", "one,two")
    assert request.headers["content-type"] == "application/json"
    assert "dummy-key" in request.headers["authorization"]


def test_a_long_reply_is_streamed(sent):
    assert sent(MODEL | {"max_tokens": 64_000}).body["stream"] is True


def test_a_reply_may_come_compressed(project, api):
    packed = Answer(gzip.compress(json.dumps(message("a0").body).encode()), headers={"content-encoding": "gzip"})
    api.script = lambda request: packed
    assert project.suite(numbered(1), candidate=MODEL).run().verdict == "PASS"
    assert api.requests[0].headers["accept-encoding"] == "gzip"


def test_case_text_is_never_rendered_as_a_template(sent):
    text = "{{ answer }} {% if x %} <b>&"
    assert sent(MODEL | {"prompt": "Q: {{ question }}"}, {"question": text}).prompt == f"Q: {text}"


def test_columns_answer_to_any_spelling_and_a_list_stays_one_case(sent, api):
    prompt = "{{ 質問 }} {{ order_no }} {{ case['ORDER NO'] }} {{ Items }} {{ items | join('/') }} {{ gift }}{{ note }}"
    case = {"質問": "何？", " Order No ": "007", "items": ["a", "b", "c"], "gift": True, "note": None}
    assert sent(MODEL | {"prompt": prompt}, case).prompt == '何？ 007 007 ["a","b","c"] a/b/c true'
    assert len(api.requests) == 1


@pytest.mark.parametrize("history", [TURNS, json.dumps(TURNS)])
def test_a_conversation_comes_from_a_column(sent, history):
    request = sent(MODEL | {"messages": "{{ history }}"}, {"history": history})
    assert request.body["messages"] == [*TURNS, {"role": "user", "content": "q0"}]


def test_a_conversations_own_system_turn_becomes_the_system_text(sent):
    case = {"history": [{"role": "system", "content": "Be brief."}, TURNS[0]]}
    body = sent({"model": "claude-sonnet-5-6", "messages": "{{ history }}"}, case).body
    assert (body["system"], body["messages"]) == ("Be brief.", TURNS[:1])


def test_images_and_pdfs_are_attached_and_are_part_of_the_request(project, sent, api):
    project.write("a.png", PNG)
    project.write("b.pdf", PDF)
    candidate, case = MODEL | {"attachments": "{{ files }}"}, {"files": ["a.png", "b.pdf"]}
    image, document, text = sent(candidate, case).body["messages"][0]["content"]
    assert (image["type"], image["source"]["media_type"], base64.b64decode(image["source"]["data"])) == (
        "image",
        "image/png",
        PNG,
    )
    assert (document["type"], text["text"]) == ("document", "q0")
    assert project.run().calls.made == 0
    project.write("a.png", PNG + b"retouched")
    assert project.run().calls.made == 1


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_tokens_and_cost_come_back(project, api, stream):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 100,
        "cache_read_input_tokens": 10_000,
        "cache_creation_input_tokens": 2000,
    }
    call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"id": 7}}
    api.script = lambda request: message(content=[call], stop_reason="tool_use", usage=usage)
    checks = [{"tool_calls": [{"name": "lookup", "input": {"id": 7}}]}]
    report = project.suite(numbered(2), candidate=MODEL | {"stream": stream}, checks=checks).run()
    assert (report.verdict, report.cases[0].trials[0].reply.request_id) == ("PASS", "req_1")
    assert (report.usage.input_tokens, report.usage.cache_read_tokens) == (2000, 20_000)
    assert report.usage.cost_usd == pytest.approx(2 * (1000 * 2 + 100 * 10 + 10_000 * 0.1 + 2000 * 2.5) / 1e6)


def test_a_long_prompt_is_priced_at_its_tier(project, api):
    api.script = lambda request: message(usage={"input_tokens": 200_000, "output_tokens": 1000})
    report = project.suite(numbered(1), candidate=MODEL | {"model": "claude-haiku-5-5"}).run()
    assert report.usage.cost_usd == pytest.approx(5 * (200_000 * 0.1 + 1000 * 0.5) / 1e6)


def test_inference_in_the_us_costs_a_tenth_more(project, api):
    api.script = lambda request: message(usage={"input_tokens": 1000, "output_tokens": 100, "inference_geo": "us"})
    assert project.suite(numbered(1), candidate=MODEL).run().usage.cost_usd == pytest.approx(1.1 * 0.003)


@pytest.mark.parametrize(
    ("step", "cost"),
    [({"type": "compaction"}, 0.006), ({"type": "advisor_message", "model": "claude-opus-5-6"}, 0.009)],
)
def test_steps_that_the_usage_totals_leave_out_are_paid_for_at_their_own_models_price(project, api, step, cost):
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    api.script = lambda request: message(usage=tokens | {"iterations": [tokens | step, tokens | {"type": "message"}]})
    usage = project.suite(numbered(1), candidate=MODEL).run().usage
    assert (usage.input_tokens, usage.cost_usd) == (2000, pytest.approx(cost))


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
def test_a_paused_turn_is_continued(project, api, reason):
    api.script = in_turn(message("a", stop_reason=reason), "0")
    report = project.suite(numbered(1), candidate=MODEL).run()
    assert (report.verdict, report.usage.output_tokens) == ("PASS", 20)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("given", "resent"), [({}, "box_1"), ({"container": {"skills": []}}, {"skills": [], "id": "box_1"})]
)
def test_a_paused_turn_goes_back_unchanged_and_to_the_same_container(sent, api, stream, given, resent):
    content = [
        {"type": "thinking", "thinking": "調べる", "signature": "s"},
        {"type": "text", "text": "Looking."},
        {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "read", "server_name": "wiki", "input": {"page": 7}},
    ]
    paused = message(content=content, stop_reason="pause_turn")
    paused.body["container"] = {"id": "box_1", "expires_at": "2027-01-01T00:00:00Z"}
    api.script = in_turn(paused, "a0")
    settings = {"stream": stream, "betas": ["mcp-client-2026-09-15"], "extra_body": given}
    body = sent(MODEL | settings).body
    assert (body["messages"][-1]["content"], body["container"]) == (content, resent)


def test_bedrock(sent, api, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    settings = {"provider": "bedrock", "model": "global.anthropic.claude-sonnet-5-6", "region": "ap-northeast-1"}
    request = sent(MODEL | settings | {"base_url": api.url})
    assert request.path == "/model/global.anthropic.claude-sonnet-5-6/invoke"
    assert "/ap-northeast-1/bedrock/" in request.headers["authorization"]
    assert request.body.keys() == {"anthropic_version", "max_tokens", "messages"}


def test_vertex(sent, api, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("dummy-token"), None))
    monkeypatch.setattr(Credentials, "refresh", lambda *_: None)
    request = sent(MODEL | {"provider": "vertex", "region": "asia-east1", "project": "shop", "base_url": api.url})
    assert (
        request.path == "/projects/shop/locations/asia-east1/publishers/anthropic/models/claude-sonnet-5-6:rawPredict"
    )
    assert request.headers["authorization"] == "Bearer dummy-token"
    sent(MODEL | {"provider": "vertex", "region": "asia-east1", "project": "another", "base_url": api.url})
    assert len(api.requests) == 2
    streamed = {"stream": True, "betas": ["one"], "region": "global", "project": "shop", "base_url": api.url}
    assert sent(MODEL | {"provider": "vertex"} | streamed).path.endswith(":streamRawPredict")


@pytest.mark.parametrize(
    ("settings", "case", "named"),
    [
        (
            {"temperature": 0},
            {},
            r"suite.yaml:\d+: candidate.temperature: claude-sonnet-5-6 rejects `temperature`. Remove it",
        ),
        ({"model": "claude-haiku-4-5-20251001", "top_k": 5}, {}, "rejects `top_k`"),
        ({"extra_body": {"top_p": 1}}, {}, "rejects `top_p`"),
        ({"tools": [TOOL], "tool_choice": "lookup"}, {}, "rejects a forced `tool_choice`. Use `auto`"),
        ({"model": "us.anthropic.claude-opus-5-6-v1:0", "tool_choice": {"type": "any"}}, {}, "forced `tool_choice`"),
        ({"thinking": {"type": "enabled", "budget_tokens": 2048}}, {}, "rejects `thinking` of type enabled"),
        ({"attachments": "cases.jsonl"}, {}, "is not a PNG"),
        ({"attachments": "{{ file }}"}, {"file": "absent.png"}, r"cases.jsonl:1: the attachment .*absent.png"),
        ({"messages": "{{ history }}"}, {"history": "Hi"}, "cases.jsonl:1: the conversation cannot be read"),
        ({"prompt": "Answer {question}"}, {}, "would be sent as it is"),
        ({}, {"question": " "}, "cases.jsonl:1: the prompt is blank"),
        ({"prompt": "Q: {{ quesion }}"}, {}, "Did you mean 'question'"),
    ],
)
def test_what_would_be_rejected_is_named_before_any_call(sent, api, settings, case, named):
    with pytest.raises(InputError, match=named):
        sent(MODEL | settings, case)
    assert api.requests == []


def test_a_prefill_is_named_before_any_call_unless_the_model_takes_it(sent, api):
    with pytest.raises(InputError, match=r"a prefill, which claude-opus-4-6 rejects. End it with a user turn"):
        sent({"model": "claude-opus-4-6", "messages": TURNS})
    assert api.requests == []
    assert sent({"model": "claude-haiku-4-5", "messages": TURNS}).body["messages"] == TURNS


def test_an_unknown_model_is_tried_and_its_price_is_unknown(project, api):
    report = project.suite(numbered(1), candidate=MODEL | {"model": "claude-lyric-9", "temperature": 0}).run()
    assert (report.verdict, api.requests[0].body["temperature"], report.usage.cost_usd) == ("PASS", 0, None)
    assert "cost unknown" in str(report)


def test_a_copied_row_is_not_fresh_evidence(project, api):
    with pytest.raises(InputError, match=r"cases.jsonl:2: this row is a copy"):
        project.suite([{"question": "q", "answer": "a"}] * 2, candidate=MODEL).run()
