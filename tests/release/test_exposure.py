"""What was shown is retired, for every candidate, and nothing else is."""

import json
import uuid

import pytest
import yaml

from support.project import MODEL
from support.releases import KEY, failing, holdout_suite, seal, secret_cases, sign, sizes

CASES = secret_cases(20)
PLAIN = [{"file": "cases.jsonl", "role": "holdout"}]
LABELS = ["アカウント削除のご依頼", "account_deletion_request_by_owner"]
PYTHON = {"python": "agent.py:answer", "prompt": "{{ question }}"}


def expose(project, name, content, *options):
    return project.cli("holdout", "expose", project.write(name, content), *options)


def test_a_run_is_not_signed_once_cases_have_been_exposed_since(project, api):
    seal(project, CASES)
    api.script = failing([])
    holdout_suite(project).run(**KEY)
    expose(project, "shown.jsonl", CASES[:5])
    refused = sign(project)
    assert (refused.returncode, "Run again" in refused.stderr) == (3, True)
    project.run(**KEY)
    expose(project, "shown.jsonl", CASES[:5])
    assert sign(project).returncode == 0


def test_a_leak_that_the_run_itself_found_does_not_stop_its_signing(project, api):
    api.script = failing([])
    holdout_suite(project, cases=CASES, datasets=PLAIN, candidate=MODEL | {"system": CASES[0]["question"]}).run()
    assert sign(project).returncode == 0


@pytest.mark.parametrize("only", [None, "b"])
def test_a_case_in_one_candidates_prompt_is_retired_for_them_all(project, api, only):
    project.write("a.md", CASES[0]["question"])
    holdout_suite(project, cases=CASES, datasets=PLAIN, candidates={"a": {"system": {"file": "a.md"}}, "b": {}})
    if only:
        assert sizes(project.run(candidate=only)) == {"holdout": 19, "dev": 1}
    else:
        assert "2 candidates" in project.cli("run").stdout
        assert sizes_of(project.json("runs", "show")[1]) == (19, 1)


def sizes_of(report):
    return report["slices"]["holdout"]["cases"], report["slices"]["dev"]["cases"]


def test_a_column_of_ticket_numbers_does_not_stand_for_the_case(project, api):
    cases = [
        {"ticket": str(uuid.UUID(int=7**40 + n)), "question": f"Reset pin {word}?", "answer": "a"}
        for n, word in enumerate("abcdefghijkl")
    ]
    seal(project, cases)
    shown = "question,answer\n" + "".join(f"{case['question']},a\n" for case in cases[:2])
    assert "now retired: 2." in expose(project, "shown.csv", shown, "--key", "holdout.key").stdout
    suite = holdout_suite(project, candidate=MODEL | {"prompt": "{{ ticket }}: {{ question }}"})
    assert sizes(suite.run(**KEY)) == {"holdout": 10, "dev": 2}


def test_a_moved_holdout_is_searched_and_a_missing_one_is_named(project, api):
    seal(project, CASES)
    seal(project, secret_cases(10, 20), name="other")
    (project.folder / "other.sealed").unlink()
    (project.folder / "data").mkdir()
    moved = (project.folder / "holdout.sealed").rename(project.folder / "data" / "moved.sealed")
    shown = "shown.md", "".join(f"- Example: {case['question']}\n" for case in CASES[:3]), "--key", "holdout.key"
    assert "Not searched for near copies: other.sealed" in expose(project, *shown).stdout
    assert sizes(holdout_suite(project, datasets=["data/moved.sealed"]).run(**KEY)) == {"holdout": 17, "dev": 3}
    moved.unlink()
    assert expose(project, *shown).returncode == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps(CASES[:3], indent=1)),
        ("nested.json", json.dumps({"model": "m", "set": {"examples": CASES[:3]}})),
        ("nested.yaml", yaml.safe_dump({"set": {"examples": CASES[:3]}})),
    ],
    ids=lambda each: each[:11],
)
def test_json_and_yaml_files_retire_a_plain_holdouts_cases(project, api, name, text):
    expose(project, name, text)
    assert sizes(holdout_suite(project, cases=CASES, datasets=PLAIN).run()) == {"holdout": 17, "dev": 3}


def labelled(column):
    labels = [*LABELS, *["other"] * 18]
    return [{"id": f"c{n}", "question": f"q{n}", column: label} for n, label in enumerate(labels)]


def test_a_label_in_the_prompt_retires_no_case(project, api):
    seal(project, labelled("answer"))
    report = holdout_suite(project, candidate=MODEL | {"system": "Choose from: " + ", ".join(LABELS)}).run(**KEY)
    assert sizes(report) == {"holdout": 20}


@pytest.mark.parametrize("candidate", [MODEL, {"recorded": "outputs.jsonl"}])
def test_an_exposed_label_retires_no_case(project, api, candidate):
    expose(project, "shown.csv", f"question,intent\n退会したい,{LABELS[0]}\nClose it,{LABELS[1]}\nq5,other\n")
    project.suite(labelled("intent"), ["other"] * 20, candidate=candidate, checks=[{"equals": "{{ intent }}"}])
    report = project.run()
    assert (report.verdict, report.slices["overall"].cases) == ("BLOCK", 19)


def test_a_binary_source_does_not_stop_the_search_of_the_others(project):
    project.write("agent.py", "def answer(prompt): return prompt.upper()\n")
    project.write("data/index.faiss", bytes(range(256)) * 9)
    project.write("data/mixed.txt", b"\x81\xff\xfe\xfd\n" + CASES[0]["question"].encode())
    holdout_suite(project, cases=CASES, datasets=PLAIN, candidate=PYTHON | {"sources": ["data"]})
    assert sizes(project.run()) == {"holdout": 19, "dev": 1}


def test_a_suite_in_a_subfolder_finds_the_history_above_it(project, api):
    seal(project, CASES, name="evals/holdout")
    api.script = failing([])
    holdout_suite(project)
    (project.folder / "suite.yaml").rename(project.folder / "evals" / "suite.yaml")
    assert project.cli("run", "evals/suite.yaml", "--holdout-key", "holdout.key").returncode == 0
    assert project.json("holdout", "status")[1]["holdouts"][0]["spent"] == 1
