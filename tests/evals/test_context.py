"""A reply carries what was retrieved for it, and checks, judges and the people who label it see that."""

import json

import pytest

from tallystick import InputError

from support.judges import WAIVED, chose, part, ruled
from support.project import MODEL, numbered

FAITHFUL = {"name": "faithful", "judge": {"preset": "faithfulness", "input": "{{ question }}"}}
APP = """
    import numpy, pydantic, tallystick

    class Document(pydantic.BaseModel):
        id: str
        page_content: str

    def answer(prompt):
        found = [{"id": 7, "text": "返品は30日以内", "score": numpy.float32(0.5)}]
        found += [Document(id="b", page_content="B"), "C"]
        return tallystick.Reply("30日です", context=found)

    def cites(output, case, context):
        return "30日" in context[0]["text"]

    def chat(said):
        turn = 1 if isinstance(said, str) else (len(said) + 1) // 2
        return tallystick.Reply(f"reply {turn}", context=[f"passage {turn}"])
"""
WRITER = """
    import tallystick

    guard = tallystick.Guard()
    sent = []

    @guard.tool
    def send(to: str) -> None:
        sent.append(to)

    def writes(said):
        send("a")
        return "sent"
"""
STORED = [{"id": 7, "text": "返品は30日以内", "score": 0.5}, {"id": "b", "page_content": "B"}, "C"]


def recorded(*contexts):
    return [{"id": f"c{n}", "output": "30 days", "context": each} for n, each in enumerate(contexts)]


@pytest.mark.medium
@pytest.mark.both_stores
def test_a_functions_context_is_checked_stored_shown_and_exported(project):
    project.write("app.py", APP)
    checks = [{"python": "app.py:cites"}]
    report = project.suite(numbered(1), candidate={"python": "app.py:answer", "prompt": "q"}, checks=checks).run()
    assert (report.verdict, report.cases[0].trials[0].reply.context) == ("PASS", STORED)
    assert "返品は30日以内" in project.cli("runs", "show", report.run, "--case", "c0").stdout
    project.cli("runs", "export", report.run, "--out", "outputs.jsonl")
    assert project.suite(checks=checks).run().cases[0].trials[0].reply.context == STORED


def test_a_recorded_cell_gives_passages_however_it_was_written(project):
    cells = [["a", 2], '["a", "2"]', "['a', '2']", "[1] a citation", {"id": "a"}, [], "", None]
    report = project.suite(numbered(len(cells)), recorded(*cells)).run()
    seen = [case.trials[0].reply.context for case in report.cases]
    assert seen == [["a", "2"]] * 3 + [["[1] a citation"], [{"id": "a"}], [], None, None]


def test_an_array_that_pandas_saved_keeps_its_passages_apart(project):
    cells = ["""['a' "it's" 'b\\' '\n 'c']""", "[{'id': 'a'} {'id': 'b'}]"]
    report = project.suite(numbered(2), recorded(*cells)).run()
    seen = [case.trials[0].reply.context for case in report.cases]
    assert seen == [["a", "it's", "b' ", "c"], [{"id": "a"}, {"id": "b"}]]


@pytest.mark.parametrize("cell", ['["a", "b', "[{'id': 'a'}, {'id", '{"id": "a"'])
def test_a_context_that_was_cut_short_is_refused(project, cell):
    with pytest.raises(InputError, match=r"outputs\.jsonl.*2.*broken or cut short"):
        project.suite(numbered(2), recorded(["a"], cell)).run()


@pytest.mark.medium
@pytest.mark.parametrize(
    "check",
    [FAITHFUL, {"python": "app.py:cites"}, {"judge": {"python": "app.py:cites", "rubric": "Cites", "input": ""}}],
)
def test_what_needs_a_context_gives_no_score_without_one(project, api, check):
    project.write("app.py", APP)
    api.script = lambda request: ruled("pass" if "30日" in part(request, "retrieved-context") else "fail")
    outputs = recorded([{"text": "30日"}], [{"text": "90日"}], None)
    report = project.suite(numbered(3), outputs, checks=[check], **WAIVED).run()
    assert [case.status for case in report.cases] == ["passed", "failed", "INFRA_ERROR"]
    assert "has no context" in report.cases[2].trials[0].reason


@pytest.mark.medium
def test_one_reply_on_two_contexts_is_two_questions_and_a_labeller_sees_each(project, api):
    api.script = lambda request: ruled("pass")
    cases = [{"id": f"c{n}", "question": "q", "n": n} for n in range(3)]
    outputs = recorded([{"text": "one", "score": 0.1}], [{"text": "one", "score": 0.2}], [])
    project.suite(cases, outputs, checks=[FAITHFUL]).run()
    shown = ["(Nothing was retrieved.)", "[1] one"]
    assert sorted(part(request, "retrieved-context") for request in api.requests) == shown
    assert "Go by the context alone" in part(api.requests[0], "rubric")
    waiting = project.json("judge", "label", "--sample", 3)[1]["waiting"]
    assert sorted(row["context"] for row in waiting) == shown


def test_each_side_of_a_pair_keeps_its_own_context_in_both_orders(project, api):
    api.script = lambda request: chose("tie")
    project.write("old.jsonl", [{"id": "c0", "output": "90 days", "context": ["90"]}])
    checks = [{"judge": {"rubric": "Better", "input": "", "pairwise": True}}]
    keys = {"baseline": {"recorded": "old.jsonl"}, "gate": {"overall": {"win_rate": 0.5}}}
    project.suite(numbered(1), recorded(["30"]), checks=checks, **keys).run()
    firsts = {(part(each, "first-reply"), part(each, "first-retrieved-context")) for each in api.requests}
    assert firsts == {("30 days", "[1] 30"), ("90 days", "[1] 90")}


def test_a_judge_needs_a_rubric_or_a_preset(project):
    with pytest.raises(InputError, match="from 1 to 50 criteria"):
        project.suite(numbered(1), ["a"], checks=[{"judge": {"input": ""}}]).run()


def test_a_model_meets_a_simulated_user_with_no_tool(project, api):
    def reply(request):
        turns = len(request.body["messages"])
        if "You play the user" in json.dumps(request.body.get("system")):
            return "And then?" if turns == 3 else "[END]"
        return f"after {turns}"

    api.script = reply
    user = {"model": MODEL["model"], "instructions": "Ask twice."}
    report = project.suite(numbered(1), candidate=MODEL, trial={"user": user}, checks=[{"equals": "after 3"}]).run()
    assert report.cases[0].trials[0].reply.said == ["after 1", "after 3"]
    assert not any("tools" in request.body for request in api.requests)
    assert (report.verdict, report.candidate.kind) == ("PASS", "model")  # Only an agent's release allows writes.


def test_a_function_meets_a_scripted_user_and_keeps_each_turns_context(project):
    project.write("app.py", APP)
    keys = {"trial": {"user": ["more"]}, "checks": [{"equals": "reply 2"}]}
    report = project.suite(numbered(1), candidate={"python": "app.py:chat", "prompt": "q"}, **keys).run()
    assert report.verdict == "PASS"
    assert report.cases[0].trials[0].reply.context == ["passage 2", {"text": "passage 1", "earlier_turn": 1}]


def test_a_chatbot_cannot_write_through_a_guard_that_the_suite_does_not_name(project):
    project.write("tallystick.yaml", "")
    project.write("app.py", WRITER)
    keys = {"trial": {"user": "more"}, "checks": [{"allowed_writes": False}]}
    report = project.suite(numbered(1), candidate={"python": "app.py:writes", "prompt": "q"}, **keys).run()
    assert report.cases[0].status == "INFRA_ERROR"
    assert "Nothing ran" in report.cases[0].trials[0].reason
