"""A picture is a case by its content, whatever it is called."""

import shutil

import pytest

import tallystick.api
from tallystick import InputError
from tallystick.release.holdouts.attachments import find_attachments

from support.project import MODEL, numbered
from support.releases import sign

PNG = b"\x89PNG\r\n\x1a\n"
SEES = MODEL | {"attachments": "{{ scan }}"}
NONE_FAIL = {"overall": {"max_failures": 0}}


@pytest.mark.parametrize("attachments", ["{{ scan }}", "{{ id }}.png"])
@pytest.mark.parametrize("baseline", [{}, {"baseline": MODEL | {"system": "Old."}}])
@pytest.mark.parametrize(("pictures", "verdict"), [(40, "PASS"), (2, "INCONCLUSIVE")])
def test_one_picture_under_many_names_is_one_case(project, api, attachments, baseline, pictures, verdict):
    cases = [{"id": f"c{n}", "scan": f"c{n}.png", "question": "q1", "answer": "a1"} for n in range(40)]
    for n, case in enumerate(cases):
        (project.folder / case["scan"]).write_bytes(PNG + bytes([n % pictures]))
    gate = {"overall": {"pass_rate": 0.9}}
    project.suite(cases, candidate=MODEL | {"attachments": attachments}, gate=gate, **baseline)
    assert project.run().verdict == verdict


def scanned(project, role="representative", **keys):
    """Three cases, each with a picture of its own."""
    cases = [case | {"scan": f"{case['id']}.png"} for case in numbered(3)]
    for case in cases:
        project.write(case["scan"], PNG + case["id"].encode())
    datasets = [{"file": "cases.jsonl", "role": role}]
    return project.suite(cases, **{"candidate": SEES, "datasets": datasets, "gate": NONE_FAIL} | keys)


@pytest.mark.medium
@pytest.mark.parametrize("kind", ["run", "run on a holdout", "export", "evidence"])
def test_a_stored_baseline_has_no_result_for_a_case_whose_picture_was_replaced(project, api, kind):
    role = "holdout" if "holdout" in kind else "representative"
    first = scanned(project, role).run()
    baseline = {"run": first.run}
    if kind == "export":
        project.cli("runs", "export", "--out", "last.jsonl")
        baseline = {"recorded": "last.jsonl"}
    elif kind == "evidence":
        sign(project)
        shutil.rmtree(project.ledger.parent)
        baseline = {"release": "last"}
    scanned(project, role, baseline=baseline).write("c1.png", PNG + b"another")
    paired = project.run().slices["overall"].baseline
    assert (paired.tied, paired.unscored) == (2, 1)


def test_a_candidate_that_attaches_other_files_is_still_compared(project, api):
    project.write("guide.png", PNG)
    first = scanned(project, candidate=SEES | {"attachments": ["{{ scan }}", "guide.png"]}).run()
    for name in ("guide", "large/c0", "large/c1", "large/c2"):
        project.write(f"{name}.png", PNG + name.encode())
    candidate = SEES | {"attachments": ["large/{{ scan }}", "guide.png"]}
    assert scanned(project, candidate=candidate, baseline={"run": first.run}).run().slices["overall"].baseline.tied == 3


@pytest.mark.medium
def test_a_replaced_picture_is_an_edit_to_a_diff_and_to_a_recheck(project, api):
    first = scanned(project).run()
    sign(project)
    project.write("c1.png", PNG + b"another")
    assert "have been edited" in tallystick.api.recheck(None, None, "scheduler", {}).reason
    assert project.json("runs", "diff", first.run, project.run().run)[1]["edited"] == ["c1"]


@pytest.mark.parametrize("cell", ['["c0.png", "c1.png"]', "['c0.png', 'c1.png']"])
def test_a_list_of_pictures_may_be_typed_in_a_cell(project, api, cell):
    scanned(project).write("cases.jsonl", numbered(1, scan=cell))
    assert len(project.run().cases[0].attached.split()) == 2
    assert set(find_attachments([{"scan": cell}], project.folder, [])) == {"c0.png", "c1.png"}


@pytest.mark.parametrize(("cell", "said"), [("c0.png, c1.png", "Write several as a list"), ("c0\0.png", "NUL")])
def test_a_name_that_no_file_has_is_explained(project, api, cell, said):
    scanned(project).write("cases.jsonl", numbered(1, scan=cell))
    with pytest.raises(InputError, match=said):
        project.run()
