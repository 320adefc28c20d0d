import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tallystick.cli import cases
from tallystick.documents import transcripts
from tallystick.errors import InputError
from tallystick.evals.conversations.conversation import LoggedConversation
from tallystick.evals.conversations.masking import ConversationMasker
from tallystick.evals.conversations.sampling import CaseSampler
from tallystick.evals.datasets import packing
from tallystick.testing.stand_in import message

from support.claude_code import ClaudeCode, bash
from support.judges import is_judge, ruled
from support.systems import not_on_windows

ORDER = {"order": "A1"}
EXPECTED = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "注文はどこ"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "find", "input": ORDER}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "shipped"}]},
]
CHAT = [
    *EXPECTED[:2],
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "x", "type": "function", "function": {"name": "find", "arguments": json.dumps(ORDER)}}],
    },
    {"role": "tool", "tool_call_id": "x", "content": "shipped"},
]
ANSWER = {"role": "assistant", "content": "発送済みです"}
CHAT_REQUEST = {"model": "gpt", "messages": CHAT}
COMPLETION = {"created": 1767225600, "choices": [{"finish_reason": "stop", "message": ANSWER}]}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
CLAUDE_REQUEST = {
    "model": "claude-sonnet-5-6",
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        EXPECTED[1],
        {"role": "assistant", "content": [THOUGHT, {"type": "tool_use", "id": "t", "name": "find", "input": ORDER}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [{"text": "shipped"}]}]},
    ],
}
CLAUDE_REPLY = {
    "type": "message",
    "role": "assistant",
    "stop_reason": "end_turn",
    "content": [{"type": "text", "text": "発送済みです"}],
}
RESPONSES_REQUEST = {
    "model": "gpt",
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "注文はどこ"}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "find", "arguments": json.dumps(ORDER)},
        {"type": "function_call_output", "call_id": "c", "output": "shipped"},
    ],
}
RESPONSE = {
    "object": "response",
    "status": "completed",
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "発送済みです"}]}],
}
SPAN = {
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": [{"type": "text", "content": "注文はどこ"}]},
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "find", "arguments": ORDER}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "shipped"}]},
        ]
    ),
    "gen_ai.output.messages": json.dumps(
        [{"role": "assistant", "parts": [{"type": "text", "content": "発送済みです"}], "finish_reason": "stop"}]
    ),
}
OTLP_SPAN = {
    "startTimeUnixNano": "1767225600000000000",
    "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in SPAN.items()],
}
LOGS = {
    "chat": [{"messages": [*CHAT, ANSWER]}],
    "chat that ends with a goodbye": [{"messages": [*CHAT, ANSWER, {"role": "user", "content": "Bye"}]}],
    "a list on each line": [[*CHAT, ANSWER], [*CHAT, ANSWER]],
    "a message on each line": [each | {"conversation_id": 7} for each in [*CHAT, ANSWER]],
    "chat completions": [{"request": CHAT_REQUEST, "response": COMPLETION}],
    "messages": [{"request": CLAUDE_REQUEST, "response": CLAUDE_REPLY}],
    "bodies as text": [{"request": {"body": json.dumps(CLAUDE_REQUEST)}, "response": json.dumps(CLAUDE_REPLY)}],
    "responses": [{"request": RESPONSES_REQUEST, "response": RESPONSE}],
    "Anthropic's batch": [
        {"custom_id": "a", "result": {"type": "succeeded", "message": CLAUDE_REPLY}},
        {"custom_id": "a", "params": CLAUDE_REQUEST},
    ],
    "OpenAI's batch": [
        {"custom_id": "a", "method": "POST", "body": CHAT_REQUEST},
        {"custom_id": "a", "error": None, "response": {"status_code": 200, "request_id": "r", "body": COMPLETION}},
    ],
    "OTLP": [{"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": []}, OTLP_SPAN]}]}]}],
}


def talk(question, answer="Yes."):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


@pytest.fixture
def imported(project):
    def run(*logs, **options):
        paths = [project.write(f"log{n}.jsonl", log) if isinstance(log, list) else log for n, log in enumerate(logs)]
        out = project.folder / "cases.jsonl"
        out.unlink(missing_ok=True)
        cases.import_(paths, out, **options)
        return [json.loads(line) for line in out.read_text().splitlines()]

    return run


def masked(value):
    return ConversationMasker([value], cases._secrets_in).masked(value)


def is_accepted(messages):
    """What the Messages API asks of a conversation."""
    blocks = [each["content"] if isinstance(each["content"], list) else [] for each in messages]
    calls = [[block["id"] for block in turn if block["type"] == "tool_use"] for turn in blocks]
    results = [[block["tool_use_id"] for block in turn if block["type"] == "tool_result"] for turn in blocks]
    ids = [each for turn in calls for each in turn]
    is_answered = [[], *calls] == [*results, []] and len(ids) == len(set(ids))
    return is_answered and messages[-1]["role"] == "user" and all(each["content"] for each in messages)


@pytest.mark.parametrize("form", LOGS)
def test_every_form_of_log_gives_the_same_case(imported, form):
    [case] = imported(LOGS[form])
    assert (case["messages"], case["reply"], case["last_message"]) == (EXPECTED, "発送済みです", "注文はどこ")


def test_spans_that_the_sdk_printed_are_read(imported, project, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    with (project.folder / "spans.log").open("w") as file:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        for attributes in ({"http.method": "POST"}, SPAN | {"gen_ai.request.model": "qwen3"}):
            provider.get_tracer("app").start_span("chat", attributes=attributes, start_time=1767225600 * 10**9).end()
    [case] = imported(project.folder / "spans.log")
    assert (case["messages"], case["model"], case["added"]) == (EXPECTED, "qwen3", "2026-01-01")


@pytest.mark.medium
@not_on_windows("Claude Code's Windows build does not start under Wine 8")
def test_a_transcript_of_the_real_cli_is_read(imported, project, api):
    claude = ClaudeCode(project.folder, api)
    claude.run(claude.options(), [bash("echo one"), bash("echo two")], prompt="Mail ann@example.com.")
    [case] = imported(claude.config / "projects")
    asked, called, told = case["messages"]
    assert (asked["content"], case["reply"]) == ("Mail [EMAIL_1].", "Done.")
    assert [block["input"] for block in called["content"]] == [{"command": "echo one"}, {"command": "echo two"}]
    assert [block["content"] for block in told["content"]] == ["one", "two"]


def test_a_rewound_prompt_and_half_a_character_do_not_reach_the_case(imported, project):
    said = [("a", None, "Hi"), ("b", "a", "Hello"), ("c", "b", "Oops"), ("d", "c", "No"), ("e", "b", "Cut \ud83d")]
    session = {"sessionId": "s", "timestamp": "2026-03-01T00:00:00Z"}
    entries = [
        session | {"type": role, "uuid": uuid, "parentUuid": parent, "message": {"content": text}}
        for (uuid, parent, text), role in zip([*said, ("f", "e", "Fine")], ["user", "assistant"] * 3, strict=True)
    ]
    [case] = imported(project.write("session.jsonl", "\n".join(map(json.dumps, entries))))
    assert [each["content"] for each in case["messages"]] == ["Hi", "Hello", "Cut ?"]


def test_a_transcript_with_a_gap_is_left_out_unless_only_its_end_is_cut(imported, project):
    session = {"sessionId": "s", "timestamp": "2026-03-01T00:00:00Z"}
    lines = [json.dumps(session | {"type": role, "message": {"content": role}}) for role in ["user", "assistant"] * 2]
    with pytest.raises(InputError, match="have a line that cannot be read"):
        imported(project.write("gap.jsonl", "\n".join([lines[0], lines[1][:-9], *lines[2:]])))
    [case] = imported(project.write("cut.jsonl", "\n".join([*lines[:2], lines[2][:-9]])))
    assert case["reply"] == "assistant"


def test_a_transcript_past_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_FILE_BYTES", 4)
    with pytest.raises(InputError, match="over the limit"):
        list(transcripts.TranscriptFile(project.write("huge.jsonl", "{}\n{}\n")))


def chat_sheet(project, time):
    return project.write("chat.csv", f"role,content,timestamp\n User ,Hi,{time}\nASSISTANT,Hello,{time}\n")


@pytest.mark.parametrize("time", ["2026/3/14 10:00", "2026年3月14日", "14 Mar 2026 10:00", "20260314", "1773482400000"])
def test_a_spreadsheets_days_and_roles_are_read(imported, project, time):
    [case] = imported(chat_sheet(project, time))
    assert (case["added"], case["last_message"], case["reply"]) == ("2026-03-14", "Hi", "Hello")


@pytest.mark.parametrize("time", ["3/4/2026 10:00", "46095.41", "inf"])
def test_a_time_that_is_not_clear_is_never_taken_for_today(imported, project, time):
    with pytest.raises(InputError, match=f"chat.csv:2: the time '{time}'"):
        imported(chat_sheet(project, time))


def test_how_long_a_call_took_is_not_its_day(imported):
    [case] = imported([talk("Hi") | {"time": 1.25}])
    assert case["added"] > "2026"


def test_a_case_says_where_and_when_it_was_logged(imported):
    log = [{"level": "info"}, {"request": CHAT_REQUEST, "response": COMPLETION, "meta": {"lang": "ja"}}]
    [case] = imported(log, keep=["meta.lang"])
    assert (case["source"], case["added"], case["model"], case["meta_lang"]) == (
        "log0.jsonl:2",
        "2026-01-01",
        "gpt",
        "ja",
    )


@pytest.mark.parametrize(
    "response",
    [
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        CLAUDE_REPLY | {"stop_reason": "max_tokens"},
        None,
    ],
)
def test_an_error_or_a_cut_reply_is_never_the_logged_reply(imported, response):
    [case] = imported([{"request": CLAUDE_REQUEST, "response": response}])
    assert (case["messages"], case["reply"], case["tool_calls"]) == (EXPECTED, None, None)


def test_a_conversation_is_one_case_however_often_it_was_logged(imported):
    first_turn = {"model": "gpt", "messages": CHAT[:3]}
    log = [first_turn, *LOGS["chat"], *LOGS["messages"], talk("Ｈello "), talk("hello")]
    log += [talk("I am ann@example.com"), talk("I am bob@example.org")]
    assert sorted(case["last_message"].strip()[1:] for case in imported(log)) == [" am [EMAIL_1]", "ello", "文はどこ"]


def test_the_sample_depends_on_the_seed_and_not_on_the_order(imported):
    def ids(log, seed):
        return [case["id"] for case in imported(log, size=10, seed=seed)]

    log = [talk(f"Question {n}") for n in range(100)]
    assert len(set(ids(log, 1))) == 10
    assert ids(log, 1) == ids(log[::-1], 1) != ids(log, 2)


def test_the_sample_is_filled_from_packed_conversations_past_those_that_masking_makes_equal(imported, monkeypatch):
    log = [talk(f"Write to user{n}@example.com") for n in range(30)] + [talk(f"Question {n}") for n in range(4)]
    loose = imported(log, size=5)
    monkeypatch.setattr(packing, "_PER_PACK", 3)
    packed = imported(log, size=5)
    assert (len(packed), packed) == (5, loose)


def test_a_turn_can_be_chosen(imported):
    [case] = imported(LOGS["chat"], turn="first")
    assert (case["messages"], case["tool_calls"]) == (EXPECTED[:2], [{"name": "find", "input": ORDER}])
    assert {len(imported(LOGS["chat"], turn="any", seed=seed)[0]["messages"]) for seed in range(8)} == {2, 4}


def test_a_long_result_is_kept_whole_and_a_question_about_an_image_is_left_out(imported):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}, {"text": "What is it?"}]}
    [case] = imported([{"messages": [*CHAT[:3], CHAT[3] | {"content": "x" * 50_000}, ANSWER]}, [image, ANSWER]])
    assert len(case["messages"][-1]["content"][0]["content"]) == 50_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("連絡先はtaro.yamada+shop@example.co.jpです", "連絡先は[EMAIL_1]です"),
        ("ｔａｒｏ＠ｅｘａｍｐｌｅ．ｊｐ", "[EMAIL_1]"),
        ("電話は090-1234-5678か０３－１２３４－５６７８です", "電話は[PHONE_1]か[PHONE_2]です"),
        ("09012345678、03(1234)5678、+81 90 1234 5678", "[PHONE_1]、[PHONE_2]、[PHONE_3]"),
        ("Call (415) 555-0132, 415.555.0133 or +44 20 7946 0958.", "Call [PHONE_1], [PHONE_2] or [PHONE_3]."),
        ("〒100-0001 東京都千代田区千代田1-1-1に", "[ADDRESS_1] [ADDRESS_2]に"),
        ("住所は横浜市中区山下町二丁目3番4号です", "住所は[ADDRESS_1]です"),
        ("Ship to 975 Sunset Drive, Suite 217, Austin, TX 78750 today", "Ship to [ADDRESS_1] today"),
        ("Card 4242 4242 4242 4242, not 4242 4242 4242 4241", "Card [CARD_1], not 4242 4242 4242 4241"),
        ("key sk-ant-api03-" + "aB3" * 12 + " and AKIA" + "A2" * 8, "key [SECRET_1] and [SECRET_2]"),
        ("postgres://app:hunter2pw@db/shop; it is hunter2pw", "postgres://app:[SECRET_1]@db/shop; it is [SECRET_1]"),
        (
            "パスワードはabc123!です。My password is s3cretive.",
            "パスワードは[SECRET_1]です。My password is [SECRET_2].",
        ),
        (json.dumps({"住所": "山の上", "tel": 5550132}), '{"住所":"[ADDRESS_1]","tel":"[PHONE_1]"}'),
    ],
)
def test_private_values_are_masked(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Order A-2024-000123 of 2024-05-20 10:30:00 costs $1,234.56 or 12,800円",
        "550e8400-e29b-41d4-a716-446655440000, v1.20.3, 1767225600 and 0.1234567890123",
        "From 01-02-2024 to 05.06.2025, +3 points; the password is wrong",
        '{"max_tokens": 4096,   "flight": "HAT136"}',
    ],
)
def test_ordinary_values_are_left(text):
    assert masked(text) == text


@pytest.mark.parametrize("piece", ["a", "1", "1 ", "0-", "市", "a@", "+1", "1 A ", "eyJ", "東京都"])
def test_masking_ends_on_long_repeats(piece):
    text = f"{piece * 20_000} ann@example.com"
    assert masked(text).endswith(" [EMAIL_1]")


def test_a_value_has_one_placeholder_in_every_part_of_a_case(imported):
    def mentions(value):
        call = {"type": "tool_use", "id": "t", "name": "send", "input": {"street": value}}
        result = {"type": "tool_result", "tool_use_id": "t", "content": f"Sent to {value}"}
        turns = [("system", f"Home: {value}"), ("user", value), ("assistant", [call]), ("user", [result])]
        return {"note": value, "messages": [{"role": role, "content": said} for role, said in turns] + [ANSWER]}

    [case] = imported([mentions("Rosenweg 5")], keep=["note"])
    assert "Rosenweg" not in json.dumps(case)
    assert json.dumps(case).count("[ADDRESS_1]") == 6
    assert case["id"] == imported([mentions("Hafenweg 9")])[0]["id"]
    assert imported([mentions("Rosenweg 5")], mask=False)[0]["last_message"] == "Rosenweg 5"


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ([{"level": "info"}], "there is no conversation in this file"),
        (LOGS["Anthropic's batch"][:1], "give the file of the batch's requests too"),
        ([*LOGS["OpenAI's batch"], LOGS["Anthropic's batch"][1]], "is used twice"),
        ([talk("Hi"), {"messages": [{"role": "robot"}]}], r"log0.jsonl:2.*no known role"),
        ([{"messages": [ANSWER]}], "have no user's turn to answer: 1"),
    ],
)
def test_a_log_that_gives_no_sound_case_is_refused(imported, project, log, said):
    with pytest.raises(InputError, match=said):
        imported(log)
    assert not (project.folder / "cases.jsonl").exists()


@pytest.mark.medium
def test_cases_are_never_overwritten(project):
    project.write("log.jsonl", [talk("Hi")])
    project.write("cases.jsonl", "mine")
    done = project.cli("cases", "import", "log.jsonl", "--out", "cases.jsonl")
    assert (done.returncode, (project.folder / "cases.jsonl").read_text()) == (2, "mine")


@pytest.mark.parametrize("keys", [["conversationId"], ["Chat ID"], ["conversation_id", "session_id"]])
def test_two_peoples_messages_are_never_joined(imported, keys):
    def line(thread, role):
        return {"role": role, "content": f"{role} {thread}"} | dict.fromkeys(keys) | {keys[-1]: thread}

    log = [line(thread, role) for role in ("user", "assistant") for thread in "ab"]
    for form in (log, [log]):
        replies = {each["last_message"]: each["reply"] for each in imported(form)}
        assert replies == {"user a": "assistant a", "user b": "assistant b"}


@pytest.mark.parametrize("start", ["2026-03-01T10:00:0", "177348240"])
def test_messages_that_were_exported_newest_first_are_put_in_order(imported, start):
    roles = enumerate(["user", "assistant"] * 2)
    log = [{"chat_id": 1, "role": role, "content": f"m{n}", "timestamp": f"{start}{n}"} for n, role in roles]
    [case] = imported(log[::-1])
    assert ([each["content"] for each in case["messages"]], case["reply"]) == (["m0", "m1", "m2"], "m3")


def turns(thread, numbers, pause=1):
    """With no `pause`, they have no times."""
    times = {n: pause and 1773482400 + n * pause for n in numbers}
    roles = ["user", "assistant"]
    return [{"chat_id": thread, "role": roles[n % 2], "content": f"m{n}", "timestamp": times[n]} for n in numbers]


@pytest.mark.parametrize(("thread", "pause"), [("c1", 1), ("7f3a9c2e51", 86400)])
@pytest.mark.parametrize("files", [([0, 1], [2, 3]), ([3], [2, 1, 0]), ([0, 1, 2], [1, 2, 3]), ([0, 1], range(4))])
def test_a_conversation_that_is_split_across_files_is_one_case(imported, thread, pause, files):
    [case] = imported(*(turns(thread, numbers, pause) for numbers in files))
    assert ([each["content"] for each in case["messages"]], case["reply"]) == (["m0", "m1", "m2"], "m3")


@pytest.mark.parametrize(("thread", "pause"), [(1, None), (1, 86400), ("conversation-0001", 86400)])
def test_parts_that_may_be_two_peoples_are_left_out(imported, thread, pause):
    with pytest.raises(InputError, match="share an id with one in another file"):
        imported(turns(thread, [0, 1], pause), turns(thread, [2, 3], pause))


@pytest.mark.parametrize("prefill", [[], [{"role": "assistant", "content": "{"}]])
def test_a_call_that_failed_by_its_status_has_no_logged_reply(imported, prefill):
    request = {"model": "gpt", "messages": [EXPECTED[1], *prefill]}
    [case] = imported([{"request": request, "status": 502, "response": "Bad Gateway"}])
    assert (case["messages"], case["reply"]) == ([EXPECTED[1]], None)


def test_the_parts_of_a_tools_result_are_not_run_together(imported):
    parts = [{"type": "text", "text": text} for text in ("090-1234-5678", "Tokyo")]
    [case] = imported([{"messages": [*CHAT[:3], CHAT[3] | {"content": parts}, ANSWER]}])
    assert case["messages"][-1]["content"][0]["content"] == "[PHONE_1]\nTokyo"


def test_a_turns_texts_are_not_run_together(imported):
    def blocks(*texts):
        return [{"type": "text", "text": text} for text in texts]

    typed = blocks("<system-reminder>Be quick.</system-reminder>", "090-1234-5678", "Call me")
    [case] = imported([talk(typed) | {"system": blocks("Ring 090-8765-4321", "Be brief.")}])
    assert [each["content"] for each in case["messages"]] == [
        "Ring [PHONE_1]\n\nBe brief.",
        [typed[0], *blocks("[PHONE_2]", "Call me")],
    ]
    assert case["last_message"] == "Call me"


def test_a_conversation_about_a_tools_screenshot_is_left_out(imported):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    shown = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": [image]}]}
    with pytest.raises(InputError, match="have an image"):
        imported([{"messages": [*EXPECTED[:3], shown, ANSWER]}])


def test_a_card_written_as_a_number_is_masked():
    assert masked({"card": 4242424242424242, "cents": 1200}) == {"card": "[CARD_1]", "cents": 1200}


def test_a_tools_schema_is_masked_in_the_suite(imported, project):
    to = {"type": "string", "enum": ["ann@example.com"], "description": "Not bob@example.org"}
    schema = {"type": "object", "properties": {"to": to, "n": {"maximum": 4242424242424242}}}
    suite = project.folder / "first.yaml"
    imported([talk("Hi") | {"tools": [{"name": "send", "input_schema": schema}]}], suite=suite)
    assert ("@example" in suite.read_text(), "maximum: 4242424242424242" in suite.read_text()) == (False, True)


TEXTS = st.sampled_from([None, "", " ", "Hi"])
IDS = st.sampled_from("ab")
CALLS = st.lists(st.builds(lambda id: {"id": id, "function": {"name": "f", "arguments": "[1"}}, IDS), max_size=2)
TURNS = st.one_of(
    st.fixed_dictionaries({"role": st.sampled_from(["user", "system"]), "content": TEXTS}),
    st.fixed_dictionaries({"role": st.just("assistant"), "content": TEXTS, "tool_calls": CALLS}),
    st.fixed_dictionaries({"role": st.just("tool"), "content": TEXTS, "tool_call_id": IDS}),
)


@given(st.lists(TURNS, max_size=8), st.booleans())
def test_any_conversation_becomes_one_that_the_api_accepts(turns, awaits_reply):
    conversation = LoggedConversation.read("log:1", [EXPECTED[1], *turns])
    conversation.awaits_reply = awaits_reply
    [case] = CaseSampler(1, 0, "last", date(2027, 1, 1), None).sample([conversation]).rows
    assert is_accepted(case["messages"])


@pytest.mark.medium
def test_tau_benchs_conversations_import_and_run(project, api, reference_data):
    log = reference_data / "tau_bench" / "gpt-4o-airline" / "trajectories.jsonl"
    status, account = project.json("cases", "import", log, "--out", "data/cases.jsonl", "--suite", "suite.yaml")
    assert (status, account["read"], account["cases"]) == (0, 200, 200)
    text = (project.folder / "data" / "cases.jsonl").read_text()
    assert "@example.com" not in text
    assert "Sunset Drive" not in text
    logged = {json.dumps(case["messages"][1:]): case for case in map(json.loads, text.splitlines())}

    def replay(request):
        if is_judge(request):
            return ruled("pass")
        assert is_accepted(request.body["messages"])
        case = logged[json.dumps(request.body["messages"])]
        calls = [{"type": "tool_use", "id": "toolu_1", **call} for call in case["tool_calls"]]
        return message(content=calls, stop_reason="tool_use") if calls else case["reply"]

    api.script = replay
    overall = project.run().slices["overall"]
    assert (overall.valid_n, overall.passed) == (200, 200)


def test_a_refusal_part_keeps_its_turn(imported):
    refused = talk("Pick this lock.", [{"type": "refusal", "refusal": "対応できません"}])["messages"]
    [case] = imported([{"messages": refused + refused}])
    assert [each["content"] for each in case["messages"]] == ["Pick this lock.", "対応できません", "Pick this lock."]
    assert case["reply"] == "対応できません"
