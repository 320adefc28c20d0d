"""A column named `NAME:file` gives the text of the files that its cells name."""

import pytest

from tallystick import InputError
from tallystick.evals.datasets import includes
from tallystick.release.holdouts.exposed_files import read_exposed_file

from support.releases import KEY, seal, secret_cases
from support.systems import ON_WINDOWS

TEXT = "第1条 返品は30日以内に受け付けます。\n第2条 送料はお客様の負担となります。\n"
ECHO = {"python": "echo.py:echo", "prompt": "{{ contract }}"}


@pytest.fixture
def run(project):
    project.write("echo.py", "def echo(prompt):\n    return prompt\n")

    def run_on(table, **keys):
        project.write("data/cases.csv", table)
        defaults = {"candidate": ECHO, "datasets": ["data/cases.csv"], "checks": [{"length": {"min": 1}}]}
        return project.suite(**defaults | keys).run()

    return run_on


def replies(report):
    return [case.trials[0].reply.text for case in report.cases]


@pytest.mark.medium
def test_a_case_is_bound_by_the_text_that_it_includes_however_that_was_saved(project, run):
    typed = run(f'id,contract\n1,"{TEXT}"\n').digests["dataset"]
    for encoding, line_end in (("utf-8-sig", "\n"), ("cp932", "\r\n"), ("utf-16", "\r")):
        saved = TEXT.replace("\n", line_end).encode(encoding)
        project.write("data/texts/契約.txt", saved)
        report = run("Contracts of March\nid,Contract: File\n1,texts\\契約.txt\n")
        assert replies(report) == [TEXT]
        assert report.digests["dataset"] == typed
    project.write("data/texts/契約.txt", TEXT.replace("30", "90"))
    assert project.run().digests["dataset"] != typed


def test_only_a_columns_name_includes_a_file_and_the_text_is_no_template(project, run):
    project.write("data/a.txt", "{{ id }}")
    report = run("id,contract,contract:file\n1,file://a.txt,\n2,,file://a.txt\n")
    assert replies(report) == ["file://a.txt", "{{ id }}"]
    with pytest.raises(InputError, match="both 'contract' and 'contract:file'"):
        run("id,contract,contract:file\n1,typed,a.txt\n")


def test_a_list_gives_each_text_and_a_suite_can_name_the_column(project, run):
    project.write("a.txt", "one")
    project.write("b.txt", "two")
    dataset = {"cases": [{"paths": ["a.txt", "b.txt"]}], "columns": {"contract:file": "paths"}}
    assert replies(run("", datasets=[dataset])) == ['["one","two"]']


def test_no_file_outside_the_project_is_included(project, run, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "note.txt"
    outside.write_text("private")
    project.write("data/inside.txt", "open")
    names = [outside, f"../../{outside.parent.name}/note.txt"]
    if not ON_WINDOWS:
        (project.folder / "data/link.txt").symlink_to(outside)
        names.append("link.txt")
    for name in names:
        with pytest.raises(InputError, match=r"cases.csv:3.*outside the project"):
            run(f"id,contract:file\n1,../data/inside.txt\n2,{name}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("../.env", "KEY=1", "hidden file"),
        ("a.pdf", b"%PDF-1.7 plain", "not clearly text"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not clearly text"),
        ("absent.txt", None, "no such file"),
        ("long.txt", "x" * 101, "over the limit"),
        ("twice.txt", "x" * 100, "in all"),
    ],
)
def test_what_cannot_be_included_is_refused_with_its_cause(project, run, monkeypatch, name, content, message):
    monkeypatch.setattr(includes, "MAX_INCLUDED_BYTES", 100)
    monkeypatch.setattr(includes, "MAX_INCLUDED_IN_ALL", 150)
    if content:
        project.write(f"data/{name}", content)
    with pytest.raises(InputError, match=message):
        run(f"id,contract:file\n1,{name}\n2,{name}\n")


@pytest.mark.medium
def test_a_sealed_holdout_holds_the_included_text(project, run):
    cases = secret_cases(10)
    files = [project.write(f"texts/{n}.txt", case["question"]) for n, case in enumerate(cases)]
    rows = [{"contract:file": f"texts/{n}.txt", "answer": case["question"]} for n, case in enumerate(cases)]
    seal(project, rows)
    assert "/9.txt" in (project.folder / "texts/.gitignore").read_text()
    assert (
        cases[1]["question"] in read_exposed_file(project.write("shown.jsonl", [{"q:file": "texts/1.txt"}]), None).cells
    )
    for file in files:
        file.unlink()
    project.suite(candidate=ECHO, datasets=["holdout.sealed"])
    assert project.run(**KEY).slices["holdout"].passed == 10
