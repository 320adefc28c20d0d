"""The daily loop works where the checks only give scores."""

import pytest

from support.project import numbered

CHECKS = [{"name": "s", "python": "graders.py:grade", "range": [0, 1]}]


@pytest.fixture(autouse=True)
def grader(project):
    project.write("graders.py", "def grade(output, case):\n    return float(output)\n")


def scored(project, outputs, rules):
    return project.suite(numbered(len(outputs)), outputs, checks=CHECKS, gate={"overall": {"scores": {"s": rules}}})


@pytest.mark.parametrize(
    ("rules", "short", "still_short"), [({"min_mean": 0.5}, ["c0", "c1"], ["c1"]), ({"max_mean": 0.5}, ["c3"], ["c3"])]
)
def test_failed_takes_the_cases_on_the_wrong_side_of_a_bar_that_was_missed(project, rules, short, still_short):
    scored(project, ["0.1", "0.2", "0.5", "0.9"], rules).run()
    for wanted in (short, still_short):
        again = scored(project, ["0.5", "0.2", "0.5", "0.9"], rules).run(failed=True)
        assert [case.id for case in again.cases] == wanted


def test_a_diff_gives_each_score_over_the_cases_that_both_runs_have(project):
    before = scored(project, ["0.25", "0.5", "0.75", "1"], {"min_mean": 0.5}).run()
    after = scored(project, ["1", "0.5", "0", "1"], {"min_mean": 0.5}).run(limit=2)
    found = project.json("runs", "diff", before.run, after.run)[1]
    assert found["scores"] == {"s": {"cases": 2, "before": 0.375, "after": 0.75, "higher": 1, "lower": 0}}
    assert found["unscored"] == []


@pytest.mark.medium
def test_every_summary_sets_the_candidates_means_side_by_side(project):
    for name, output in [("low", "0.125"), ("high", "0.875")]:
        project.write(f"{name}.jsonl", [{"id": "c0", "output": output}])
    project.suite(
        numbered(1), candidates={name: {"recorded": f"{name}.jsonl"} for name in ("low", "high")}, checks=CHECKS
    )
    said = project.cli("run", "--markdown", "a.md", "--html", "a.html").stdout
    assert "s 0.125 0.875" in " ".join(said.split())
    assert "| `s` | 0.125 | 0.875 |" in (project.folder / "a.md").read_text(encoding="utf-8")
    assert '0.125</td><td class="num">0.875' in (project.folder / "a.html").read_text(encoding="utf-8")
