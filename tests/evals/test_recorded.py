import pytest

from tallystick import InputError
from tallystick.evals.reports.rows import json_lines

from support.project import numbered

NO_IDS = [{"answer": "a"}, {"answer": "b"}, {"answer": "c"}]


def test_outputs_join_by_id_and_what_is_absent_is_unscored(project):
    rows = [
        {"id": "c4", "output": ""},
        {"id": "c3", "output": "a3", "error": "HTTP 529"},
        {"id": "c2", "output": None},
        {"id": " c0", "output": "a0", "error": False},
        {"id": "other", "output": "a1"},
    ]
    report = project.suite(numbered(5), rows).run()
    assert [case.status for case in report.cases] == ["passed", *["INFRA_ERROR"] * 3, "failed"]
    assert report.errors == {"missing": 2, "harness": 1}
    assert "'other'" in report.notes[0]


@pytest.mark.parametrize("numbers", [(0, 1), (1, 2), (None, None)])
def test_repeats_may_be_numbered_from_either_end(project, numbers):
    rows = [{"id": "c0", "repeat": number, "output": text} for number, text in zip(numbers, ("a0", "x"), strict=True)]
    assert project.suite(numbered(1), rows, repeats=2).run().slices["overall"].pass_hat_k == {"1": 0.5, "2": 0}


@pytest.mark.parametrize("ids", [(2, 1, 0), (3, 2, 1)])
def test_cases_without_ids_are_matched_by_their_numbers(project, ids):
    rows = [{"index": number, "text": text} for number, text in zip(ids, "cba", strict=True)]
    candidate = {"recorded": "outputs.jsonl", "columns": {"id": "Index", "output": "text"}}
    assert project.suite(NO_IDS, rows, candidate=candidate).run().verdict == "PASS"


def test_rows_without_ids_are_matched_by_position(project):
    assert project.suite(NO_IDS, [{"output": text} for text in "abc"]).run().verdict == "PASS"


@pytest.mark.parametrize(
    ("cases", "rows", "message"),
    [
        (numbered(1), [{"id": "c0", "output": "x"}, {"id": "c0", "output": "a0"}], ":2: this is one output too many"),
        (numbered(1), [{"id": "c0", "answer": "a0"}], ":1: there is no `output` among answer, id"),
        (numbered(1), [{"id": "0", "output": "a0"}], "no id here is a case's id"),
        (numbered(1), [{"id": "c0", "output": "a0", "latency": "1,5"}], "the latency is '1,5'"),
        (numbered(2), [{"case_id": "c1", "output": "a0"}, {"case_id": "c0", "output": "a1"}], "'case_id' may be it"),
        (numbered(1), [], "there are no outputs"),
        (NO_IDS, [{"id": 1, "output": "b"}, {"id": 2, "output": "c"}], "must number all 3"),
        (NO_IDS, [{"output": "a"}, {"output": "c"}], "matched by position"),
    ],
)
def test_outputs_that_could_be_joined_wrongly_are_refused(project, cases, rows, message):
    with pytest.raises(InputError, match=message):
        project.suite(cases, rows).run()


def test_a_misspelled_column_name_is_not_ignored(project):
    candidate = {"recorded": "outputs.jsonl", "columns": {"error": "exeption"}}
    with pytest.raises(InputError, match="Did you mean 'exception'"):
        project.suite(numbered(1), [{"id": "c0", "output": "", "exception": "529"}], candidate=candidate).run()


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ({"output": "a0", "crash": False, "error": {}, "stop_reason": "stop"}, "passed"),
        ({"output": [{"type": "thinking", "thinking": "x"}, {"type": "text", "text": "a0"}]}, "passed"),
        ({"output": None, "crash": "KeyError"}, "failed"),
        ({"output": "a0", "stop_reason": "schema_enforcement_failed"}, "INFRA_ERROR"),
        ({"output": {"type": "error", "error": {"type": "overloaded_error"}}}, "INFRA_ERROR"),
    ],
)
def test_rows_as_other_programs_write_them(project, row, status):
    assert project.suite(numbered(1), [{"id": "c0", **row}]).run().cases[0].status == status


def test_a_row_that_was_cut_short_has_no_output(project):
    project.write("outputs.csv", "id,output\nc0,\nc1")
    report = project.suite(numbered(2), candidate={"recorded": "outputs.csv"}).run()
    assert [case.status for case in report.cases] == ["failed", "INFRA_ERROR"]


def test_an_exported_baseline_follows_moved_cases_and_not_edited_ones(project):
    report = project.suite(NO_IDS, [{"output": text} for text in "abc"]).run()
    project.write("baseline.jsonl", b"".join(json_lines(report.cases)))
    keys = {"baseline": {"recorded": "baseline.jsonl"}, "gate": {"overall": {"max_regressions": 0}}}
    cases = [NO_IDS[2], NO_IDS[0], {"answer": "edited"}]
    paired = project.suite(cases, [{"output": "wrong"}] * 3, **keys).run().slices["overall"].baseline
    assert (paired.regressions, paired.unscored) == (2, 1)
