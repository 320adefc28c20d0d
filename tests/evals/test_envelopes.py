"""Batch results, whole responses and nested columns in recorded outputs."""

import csv
import json

import pytest

from tallystick import InputError

from support.project import numbered

NO_REFUSAL = [{"refusal": False}]


def message(text, stop_reason="end_turn", **more):
    content = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop_reason} | more


def completion(text, reason="stop"):
    return {"choices": [{"finish_reason": reason, "message": {"role": "assistant", "content": text}}]}


def openai(number, body, status=200):
    response = body and {"status_code": status, "request_id": "r", "body": body}
    error = None if body else {"code": "batch_expired", "message": "Too late."}
    return {"id": f"batch_req_{number}", "custom_id": f"c{number}", "response": response, "error": error}


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
RESULTS = [
    {"type": "succeeded", "message": message("a0")},
    {"type": "succeeded", "message": message("a1", "max_tokens")},
    {"type": "expired"},
    {"type": "canceled"},
    {"type": "errored", "error": OVERLOADED},
    {"type": "succeeded", "message": message("a5", "pause_turn")},
    {"type": "succeeded", "message": message("a6", usage={"iterations": [{"type": "fallback_message"}]})},
]
ANTHROPIC = [{"custom_id": f"c{n}", "result": each} for n, each in enumerate(RESULTS)][::-1]
STATUSES = ["passed", "failed", *["INFRA_ERROR"] * 5]


def statuses(project, count, rows, name="outputs.jsonl", **columns):
    candidate = {"recorded": name} | ({"columns": columns} if columns else {})
    return [case.status for case in project.suite(numbered(count), rows, candidate=candidate).run().cases]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"id": "custom_id", "output": "result"},
        {"output": "result.message"},
        {"output": "result.message.content[-1].text"},
    ],
)
def test_anthropics_batch_results_are_read_as_they_are(project, columns):
    assert statuses(project, 7, ANTHROPIC, **columns) == STATUSES


def test_batch_results_that_were_saved_as_a_spreadsheet_are_too(project):
    with (project.folder / "out.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["custom_id", "result"], *([r["custom_id"], json.dumps(r["result"])] for r in ANTHROPIC)]
        )
    assert statuses(project, 7, None, "out.csv") == STATUSES


@pytest.mark.parametrize("columns", [{}, {"output": "response"}, {"output": "response.body.choices.0.message.content"}])
def test_openais_batch_results_are_read_as_they_are(project, columns):
    refused = {"error": {"message": "Bad", "type": "invalid_request_error"}}
    said = [{"type": "message", "content": [{"type": "output_text", "text": "a4"}]}]
    response = {"object": "response", "status": "completed", "output": said}
    rows = [
        *(openai(0, completion("a0")), openai(1, completion("a1", "length"))),
        *(openai(2, None), openai(3, refused, 400), openai(4, response)),
    ]
    assert statuses(project, 5, rows, **columns) == ["passed", "failed", "INFRA_ERROR", "INFRA_ERROR", "passed"]


@pytest.mark.parametrize(
    "output",
    [
        OVERLOADED,
        json.dumps(OVERLOADED),
        f"Error code: 529 - {OVERLOADED}",
        {"error": {"code": 429, "message": "Quota", "status": "RESOURCE_EXHAUSTED"}},
        {"type": "expired"},
        message("Half", None),
    ],
)
def test_an_errors_envelope_is_never_an_answer(project, output):
    report = project.suite(numbered(1), [{"id": "c0", "output": output}], checks=NO_REFUSAL).run()
    assert report.verdict == "INCONCLUSIVE"


@pytest.mark.parametrize(
    "output", [{"error": None, "total": 3}, {"type": "expired", "card": "visa"}, {"error": "none"}]
)
def test_an_answer_that_only_resembles_an_envelope_is_graded(project, output):
    assert (
        project.suite(numbered(1), [{"id": "c0", "output": output}], checks=[{"json": output}]).run().verdict == "PASS"
    )


@pytest.mark.parametrize("on_cases", [{}, {"columns": {"id": "problem_id"}}])
def test_cases_and_outputs_join_on_a_column_that_they_share(project, on_cases):
    cases = [{"problem_id": number, "data": {"answer": text}} for number, text in ((2, "b"), (1, "a"))]
    rows = [{"problem_id": number, "reply": {"text": text}} for number, text in ((1, "a"), (2, "b"))]
    dataset = {"file": "cases.jsonl", "columns": on_cases.get("columns", {}) | {"answer": "data.answer"}}
    candidate = {"recorded": "outputs.jsonl", "columns": {"id": "problem_id", "output": "reply.text"}}
    assert project.suite(cases, rows, datasets=[dataset], candidate=candidate).run().verdict == "PASS"


@pytest.mark.parametrize("result", [{"type": "lost"}, {"type": "succeeded", "message": message(None)}])
def test_a_batchs_result_that_cannot_be_read_is_unscored(project, result):
    assert statuses(project, 1, [{"custom_id": "c0", "result": result}], output="result") == ["INFRA_ERROR"]


def test_a_path_that_leads_nowhere_is_named(project):
    with pytest.raises(InputError, match=r"there is no column 'reply\.txt'"):
        statuses(project, 1, [{"id": "c0", "reply": {"text": "a0"}}], output="reply.txt")
    with pytest.raises(InputError, match=r"cases\.jsonl:1: there is no column 'problem'"):
        project.suite(datasets=[{"file": "cases.jsonl", "columns": {"id": "problem"}}]).run()


def test_a_function_that_hands_on_an_apis_error_is_unscored(project):
    project.write("bot.py", f"def answer(question): return {OVERLOADED}")
    candidate = {"python": "bot.py:answer", "prompt": "{{ question }}"}
    assert project.suite(numbered(1), candidate=candidate, checks=NO_REFUSAL).run().verdict == "INCONCLUSIVE"


def test_a_reply_that_openai_marks_as_a_refusal_is_one_whatever_its_words(project):
    parts = [{"type": "refusal", "refusal": "Out of scope."}]
    asked = {"role": "user", "content": "Go on."}
    helped = {"role": "assistant", "content": "Sure."}
    refused = {"role": "assistant", "content": parts}
    rows = [
        {"output": completion(parts)},
        {"trajectory": [asked, helped, asked, refused]},
        {"trajectory": json.dumps([asked, {"role": "assistant", "content": None, "refusal": "Out of scope."}])},
        {"trajectory": [asked, refused, asked, helped]},
    ]
    outputs = [{"id": f"c{n}", **row} for n, row in enumerate(rows)]
    report = project.suite(numbered(4), outputs, checks=NO_REFUSAL).run()
    found = [
        (trial.status, trial.reply.stop_reason, trial.reply.text) for case in report.cases for trial in case.trials
    ]
    assert found == [("failed", "refusal", "Out of scope.")] * 3 + [("passed", None, "Sure.")]


def test_a_bare_message_is_graded_by_what_it_says(project):
    said = {"role": "assistant", "content": "a"}
    blocks = said | {"content": [{"type": "thinking", "thinking": "b"}, {"type": "text", "text": "a"}]}
    outputs = [said, json.dumps(said), repr(said), [said], {"message": said}, blocks]
    outputs += [{"message": said, "finish_reason": "length"}, said | {"role": "manager"}, said | {"content": None}]
    outputs += [
        {"message": said, "finish_reason": None},
        said | {"content": [{"type": "fallback"}, *blocks["content"]]},
    ]
    rows = [{"id": f"c{n}", "output": each} for n, each in enumerate(outputs)]
    report = project.suite(numbered(11, answer="a"), rows).run()
    assert [case.status for case in report.cases] == ["passed"] * 6 + ["failed"] * 2 + ["INFRA_ERROR"] * 3
