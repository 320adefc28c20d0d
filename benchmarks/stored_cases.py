"""Times finding and reading cases in a stored run, each time with nothing cached, and gives the ledger's size."""

import argparse
import json
import random
import statistics
import tempfile
import time

from tallystick.evals.storage.history import History
from tallystick.evals.storage.whole_cases import CaseFilter, RunCases

from support.project import Project

ENGLISH = "my order arrived late and the box was open so please tell me how to return it or get a refund"
JAPANESE = "注文 した 商品 が 届き ません 配送 状況 を 教えて ください 返品 は でき ます か 領収書 の 宛名"
PAGE = 25


def sentence(draw, number, words):
    if number % 2:
        return "".join(draw.choices(JAPANESE.split(), k=words))
    return " ".join(draw.choices(ENGLISH.split(), k=words))


def write_work(project, size, words):
    draw = random.Random(0)
    cases = (project.folder / "cases.jsonl").open("w", encoding="utf-8")
    outputs = (project.folder / "outputs.jsonl").open("w", encoding="utf-8")
    with cases, outputs:
        for number in range(size):
            question = sentence(draw, number, words)
            if number == size - 1:
                question += "領収証"
            row = {"id": f"c{number}", "question": question, "answer": f"No. {number}", "odd": number % 2}
            reply = f"{sentence(draw, number, words)} No. {number * (draw.random() > 0.1)}"
            print(json.dumps(row, ensure_ascii=False), file=cases)
            print(json.dumps({"id": row["id"], "output": reply}, ensure_ascii=False), file=outputs)
    return project.suite(checks=[{"name": "right", "contains": "{{ answer }}"}], slices={"ja": {"odd": 1}})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--words", type=int, default=20, help="In each question, and in each reply.")
    options = parser.parse_args()
    filters = {
        "The last page": CaseFilter(),
        "By slice and outcome": CaseFilter(slice="ja", outcome="failed"),
        "By check": CaseFilter(check="right", check_outcome="failed"),
        "By a rare word": CaseFilter(words="領収証"),
        "By a common word": CaseFilter(words="返品"),
    }
    with tempfile.TemporaryDirectory() as folder:
        project = write_work(Project(folder), options.cases, options.words)
        report = project.run()
        print(
            f"{options.cases:,} cases, {project.ledger.stat().st_size / options.cases:,.0f} bytes each in the ledger\n"
        )
        print("| Finding cases and reading a page | Found | CPU ms |\n|---|--:|--:|")
        with History(project.ledger, create=False) as history:
            for label, wanted in filters.items():
                times = []
                for _ in range(3):
                    started = time.process_time()
                    stored = RunCases(history.ledger, report)
                    numbers = stored.find(wanted)
                    stored.whole(numbers[-PAGE:])
                    times.append(time.process_time() - started)
                print(f"| {label} | {len(numbers):,} | {statistics.median(times) * 1000:.0f} |")


if __name__ == "__main__":
    main()
