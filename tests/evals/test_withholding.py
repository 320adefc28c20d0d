"""The cases of a holdout that is not sealed count in the figures, and no command shows them."""

import pytest

from support.judges import JUDGE, by_its_words
from support.project import numbered

SECRETS = [{"id": f"SECRET-{n}", "question": f"SECRET question {n}", "answer": f"SECRET answer {n}"} for n in range(3)]


def run(project, reply):
    outputs = ["an open reply", *({"id": case["id"], "output": reply(case)} for case in SECRETS)]
    project.write("holdout.jsonl", SECRETS)
    datasets = ["cases.jsonl", {"file": "holdout.jsonl", "role": "holdout"}]
    return project.suite(numbered(1), outputs, datasets=datasets).run()


@pytest.fixture
def report(project):
    return run(project, lambda case: "SECRET reply")


def test_run_shows_no_holdout_case(project, report):
    printed = project.cli("run", "--json", "--csv", "a.csv", "--junit", "a.xml", "--markdown", "a.md").stdout
    written = [(project.folder / name).read_text(encoding="utf-8") for name in ("a.csv", "a.xml", "a.md")]
    shown = [("an open reply" in text, "SECRET" in text) for text in (printed, str(report), *written)]
    assert (shown, report.slices["holdout"].failed) == ([(True, False)] * 5, 3)


@pytest.mark.parametrize("command", ["show --failures", "export --format jsonl", "export --json"])
def test_a_stored_run_shows_no_holdout_case_and_says_so(project, report, command):
    done = project.cli("runs", *command.split())
    assert ("an open reply" in done.stdout, "SECRET" in done.stdout) == (True, False)
    assert "holdout expose" in done.stdout + done.stderr


def test_the_note_on_an_outage_does_not_quote_a_holdout_case(project):
    project.write("holdout.jsonl", [case | {"question": f"SECRET {case['id']}"} for case in numbered(60)])
    project.write("agent.py", "def answer(prompt):\n    raise ConnectionError(f'no route to /search?q={prompt}')")
    candidate = {"python": "agent.py:answer", "prompt": "{{ question }}"}
    shown = str(project.suite(candidate=candidate, datasets=[{"file": "holdout.jsonl", "role": "holdout"}]).run())
    assert ("in a row got no reply" in shown, "SECRET" in shown) == (True, False)


def test_a_comparison_names_no_holdout_case(project, report):
    run(project, lambda case: case["answer"])
    found = project.json("runs", "diff", report.run)[1]
    assert ("SECRET" in str(found), found["withheld"], found["pass_rates"]["holdout"]) == (False, 3, [0, 1])


@pytest.mark.medium
def test_a_holdout_case_is_shown_once_its_exposure_is_on_record(project, report):
    assert project.cli("runs", "show", "--case", "SECRET-0").returncode == 2
    project.cli("holdout", "expose", project.write("seen.jsonl", SECRETS[:1]))
    assert [case.id for case in project.run().worst] == ["c0", "SECRET-0"]
    assert "SECRET reply" in project.cli("runs", "show", "--case", "SECRET-0").stdout


@pytest.mark.medium
def test_a_labeller_sees_holdout_cases_only_by_asking_and_on_the_record(project, api):
    api.script = by_its_words
    project.write("holdout.jsonl", SECRETS)
    outputs = [{"id": case["id"], "output": "SECRET reply"} for case in SECRETS]
    project.suite(None, outputs, datasets=[{"file": "holdout.jsonl", "role": "holdout"}], checks=[JUDGE]).run()
    found = project.json("judge", "label")[1]
    assert (found["waiting"], found["withheld"] > 0) == ([], True)
    assert "SECRET reply" in str(project.json("judge", "label", "--with-holdout", "--by", "sato")[1]["waiting"])
    [line] = [line for line in project.cli("ledger", "export").stdout.splitlines() if "holdout_shown" in line]
    assert '"by":"sato"' in line
