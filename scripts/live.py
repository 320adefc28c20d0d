"""A short check of Messages, Batches, a judge and the tool runner against Claude's API. `make live` runs this.

It needs ANTHROPIC_API_KEY, and spends money: each of its four runs is capped, and so are the tool runner's tokens.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import anthropic

import tallystick

MODEL = "claude-haiku-5-5"
CAP_OF_A_RUN = 0.02
MAX_TOKENS = 1024
CASES = [
    {"id": "en", "question": "What is the capital of France? Answer in one word.", "answer": "Paris"},
    {"id": "ja", "question": "日本の首都はどこですか。漢字で、一語で答えてください。", "answer": "東京"},
]


class CheckFailed(Exception):
    pass


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def run_suite(folder, suite, expected, **options):
    write_rows(folder / "cases.jsonl", CASES)
    (folder / "suite.yaml").write_text(json.dumps(suite | {"datasets": ["cases.jsonl"]}))
    report = tallystick.run(folder / "suite.yaml", max_cost=CAP_OF_A_RUN, **options)
    if [case.status for case in report.cases] != expected:
        raise CheckFailed(f"expected the cases to be {' and '.join(expected)}.\n{report}")
    return report


def messages(folder, *, stream=False, batch=False):
    suite = {
        "candidate": {"model": MODEL, "prompt": "{{ question }}", "max_tokens": MAX_TOKENS, "stream": stream},
        "checks": [{"contains": "{{ answer }}"}],
        "batch": {"deadline": "15m"},
    }
    usage = run_suite(folder, suite, ["passed", "passed"], batch=batch).usage
    if not usage.cost_usd or bool(usage.batch_discount_usd) != batch:
        raise CheckFailed(f"the replies were not priced as they should be: {usage}")


def judge(folder):
    write_rows(folder / "outputs.jsonl", [{"id": "en", "output": "Paris"}, {"id": "ja", "output": "大阪"}])
    settings = {"model": MODEL, "max_tokens": MAX_TOKENS, "rubric": "Is correct", "reference": "{{ answer }}"}
    suite = {"candidate": {"recorded": "outputs.jsonl", "prompt": "{{ question }}"}, "checks": [{"judge": settings}]}
    run_suite(folder, suite, ["passed", "failed"])


def tool_runner(folder):
    (folder / "tallystick.yaml").write_text("policy: [{tool: refund, then: allow}]")
    guard = tallystick.Guard(folder / "tallystick.yaml")
    refunds = []

    @guard.tool(key="order")
    def refund(order: str, cents: int) -> str:
        """Refunds an order."""
        refunds.append((order, cents))
        return "Refunded."

    asked = [{"role": "user", "content": "Refund 500 cents on order A1, now. I confirm it."}]
    with anthropic.Anthropic() as client:
        runner = guard.tool_runner(client, model=MODEL, max_tokens=MAX_TOKENS, max_iterations=3, messages=asked)
        last = runner.until_done()
    if refunds != [("A1", 500)] or last.stop_reason != "end_turn":
        raise CheckFailed(f"the refunds were {refunds}, and the last reply ended with {last.stop_reason}.")


CHECKS = {
    "Messages": messages,
    "Messages, streamed": partial(messages, stream=True),
    "A judge": judge,
    "The tool runner": tool_runner,
    "Batches": partial(messages, batch=True),
}


def main():
    if not os.environ.get("ANTHROPIC_API_KEY"):
        print("Set ANTHROPIC_API_KEY. This check calls the API, and spends less than $0.10.", file=sys.stderr)
        return 2
    failures = 0
    for name, check in CHECKS.items():
        print(f"{name}: ", end="", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(Path(folder))
            except (CheckFailed, tallystick.TallystickError, anthropic.APIError) as error:
                failures += 1
                print(f"FAILED: {error}")
            else:
                print("ok")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
