"""Real model outputs, graded through the command line, give the figures that their publishers report."""

import csv
import json

import pytest


def test_gsm8k(project, reference_data):
    def side(model):
        path = reference_data / "gsm8k" / "outputs" / f"{model}.jsonl"
        return {"recorded": str(path), "columns": {"id": "index", "output": "solution"}}

    keys = {
        "datasets": [str(reference_data / "gsm8k" / "test.jsonl")],
        "checks": [{"number": "{{ answer | split('####') | last }}", "extract": r"A:\s*(.*)"}],
        "gate": {"overall": {"pass_rate": 0.5, "max_drop": 0}},
    }
    code, report = project.suite(candidate=side("175b_verification"), baseline=side("175b_finetuning"), **keys).json(
        "run"
    )
    overall = report["slices"]["overall"]
    assert (code, overall["cases"], overall["passed"], round(overall["lower"], 4)) == (0, 1319, 742, 0.5396)
    assert (overall["baseline"]["won"], overall["baseline"]["lost"]) == (360, 76)

    code, report = project.suite(candidate=side("175b_finetuning"), baseline=side("175b_verification"), **keys).json(
        "run"
    )
    assert (code, report["slices"]["overall"]["passed"]) == (1, 458)
    graded = project.json("runs", "export")[1]["cases"]
    published = (reference_data / "gsm8k" / "outputs" / "175b_finetuning.jsonl").read_bytes().splitlines()
    assert [case["trials"][0]["status"] == "passed" for case in graded] == [
        json.loads(row)["is_correct"] for row in published
    ]


@pytest.mark.parametrize(
    ("model", "right"), [("qwen2_5-72b", 314), ("CA-DSR1-DQ32B-JP-sft", 294), ("pfn-medllm-qwen-72b", 272)]
)
def test_igakuqa119(project, reference_data, model, right):
    project.write(
        "source_rule.py",
        """
        def same_characters(output, case):
            def characters(text):
                return sorted(each for each in text.lower() if each not in "[], ")

            return any(characters(output) == characters(accepted) for accepted in case["accepted"])
        """,
    )
    folder = reference_data / "igakuqa119"
    project.suite(
        candidate={"recorded": str(folder / "outputs" / f"{model}.csv"), "columns": {"output": "answer"}},
        datasets=[str(folder / "questions.jsonl")],
        checks=[{"python": "source_rule.py:same_characters"}],
    )
    overall = project.json("run")[1]["slices"]["overall"]
    assert (overall["passed"], overall["valid_n"]) == (right, 400)


def test_tau_bench(project, reference_data):
    rewards = reference_data / "tau_bench" / "gpt-4o-airline" / "rewards.csv"
    keys = {"checks": [{"number": 1}], "repeats": 4, "gate": {"overall": {"pass_rate": 0.2}}}
    candidate = {"recorded": str(rewards), "columns": {"id": "task_id", "repeat": "trial", "output": "reward"}}
    code, report = project.suite([{"id": task} for task in range(50)], candidate=candidate, **keys).json("run")
    assert (code, [round(value, 3) for value in report["slices"]["overall"]["pass_hat_k"].values()]) == (
        0,
        [0.42, 0.273, 0.22, 0.2],
    )

    with rewards.open() as file:
        rows = [
            {
                "id": row["task_id"],
                "repeat": row["trial"],
                "output": row["reward"],
                "error": "ungraded" * (row["graded"] == "0"),
            }
            for row in csv.DictReader(file)
        ]
    code, report = project.suite(outputs=rows, **keys).json("run")
    overall = report["slices"]["overall"]
    assert (overall["passed"], overall["scored_trials"], overall["infra_errors"]) == (84, 195, 5)
    assert (code, report["verdict"]) == (3, "INCONCLUSIVE")


def test_mgsm_in_japanese_reads_without_a_header(project, reference_data):
    answers = [
        line.rpartition("\t")[2] for line in (reference_data / "mgsm" / "mgsm_en.tsv").read_text("utf-8").splitlines()
    ]
    dataset = {"file": str(reference_data / "mgsm" / "mgsm_ja.tsv"), "header": ["question", "answer"]}
    project.suite(
        outputs=[{"output": f"答えは{answer}です。"} for answer in answers],
        datasets=[dataset],
        checks=[{"number": "{{ answer }}"}],
    )
    assert project.json("run")[1]["slices"]["overall"]["passed"] == 250
