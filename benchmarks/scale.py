"""Each feature through each interface, on an input and on one ten times its size. Name some, or get them all."""

import asyncio
import json
import os
import random
import sys
import tempfile
import time

import tallystick
from tallystick.testing import StandIn, in_turn

from support.agents import pay, till
from support.clean import clean_environment
from support.project import MODEL, Project, numbered, peak_memory

JAPANESE = "ご注文の商品は明日の午前中にお届けする予定です。ご不明な点があればお知らせください。"


def command(project, *arguments):
    code, peak = peak_memory(project, *arguments)
    assert code in (0, 1), arguments
    return f"{peak:,.0f} MB"


def sums(project, cases, groups=4):
    draw = random.Random(cases)
    with (project.folder / "cases.jsonl").open("w") as asked, (project.folder / "outputs.jsonl").open("w") as said:
        for n in range(cases):
            a, b = draw.randrange(1000), draw.randrange(1000)
            question = f"What is {a} plus {b}? Answer with the number alone."
            print(json.dumps({"id": n, "question": question, "answer": a + b, "group": n % groups}), file=asked)
            print(json.dumps({"id": n, "output": f"The sum is {a + b + (draw.random() < 0.1)}"}), file=said)
    slices = {f"g{n}": {"group": n} for n in range(groups)}
    gate = {name: {"pass_rate": 0.5} for name in ("overall", *slices)}
    return project.suite(checks=[{"number": "{{ answer }}", "extract": "is (.*)"}], slices=slices, gate=gate)


def recorded(project, api, size):
    sums(project, size)
    return lambda: command(project, "run")


def slices(project, api, size):
    sums(project, 10_000, size)
    return project.run


def export(project, api, size):
    sums(project, size).run()
    return lambda: command(project, "runs", "export", "latest", "--out", "cases.csv")


def japanese(project, api, size):
    outputs = [JAPANESE * (size // len(JAPANESE)) + f"答えは a{n} です。" for n in range(200)]
    checks = [{"contains": "{{ answer }}"}, {"not": {"regex": "申し訳.*ません"}}, {"refusal": False}]
    return project.suite(numbered(200), outputs, checks=checks).run


def model(project, api, size):
    api.script = lambda request: request.prompt.replace("q", "a")
    suite = project.suite(numbered(size), candidate=MODEL).folder / "suite.yaml"
    return lambda: asyncio.run(tallystick.arun(suite, concurrency=64))


def trials(project, api, size, harness="loop"):
    api.script = in_turn(pay(), "Paid.")
    cases = [{"id": n, "request": "Pay 100.", "cents": 100} for n in range(size)]
    till(project, cases=cases, agent={"harness": harness})
    return lambda: project.run().assert_passed()


def claude_code(project, api, size):
    return trials(project, api, size, "claude_code")


def guarded(project, rules):
    policy = [{"tool": "save", "when": f"args.text == 'secret {n}'", "then": "deny"} for n in range(rules)]
    project.write("tallystick.yaml", json.dumps({"policy": [*policy, {"tool": "save", "then": "allow"}]}))
    guard = tallystick.Guard(project.folder / "tallystick.yaml")

    @guard.tool(key="name")
    def save(name: str, text: str) -> int:
        return len(text)

    return guard, save


def arguments(project, api, size):
    _, save = guarded(project, 3)
    text = JAPANESE * (size // len(JAPANESE.encode()))
    return lambda: [save(f"n{n}", text) for n in range(100)]


def arguments_async(project, api, size):
    guard, _ = guarded(project, 3)
    text = JAPANESE * (size // len(JAPANESE.encode()))

    async def calls():
        blocks = ({"id": f"t{n}", "name": "save", "input": {"name": f"n{n}", "text": text}} for n in range(100))
        assert not any(each.get("is_error") for each in await asyncio.gather(*map(guard.ahandle, blocks)))

    return lambda: asyncio.run(calls())


def rules(project, api, size):
    _, save = guarded(project, size)
    return lambda: [save(f"n{n}", "hello") for n in range(1000)]


def verify(project, api, size):
    guard, _ = guarded(project, 1)

    async def fill():
        for start in range(0, size, 500):
            await asyncio.gather(*(guard.acall("save", {"name": f"n{start + n}", "text": ""}) for n in range(500)))

    asyncio.run(fill())
    guard.close()
    return lambda: command(project, "ledger", "verify")


WORK = {
    recorded: ("`run`, recorded cases", 100_000),
    export: ("`runs export` to CSV, cases", 10_000),
    slices: ("`tallystick.run`, slices over 10,000 cases", 10),
    japanese: ("`tallystick.run`, characters in each of 200 Japanese outputs", 10_000),
    model: ("`tallystick.arun`, cases put to a model", 1_000),
    trials: ("Agent trials in the tool loop", 30),
    claude_code: ("Agent trials in Claude Code", 3),
    arguments: ("100 guarded calls, bytes in each", 100_000),
    arguments_async: ("100 `ahandle` at once, bytes in each", 100_000),
    rules: ("1,000 guarded calls, rules on that one tool", 100),
    verify: ("`ledger verify`, actions", 10_000),
}


def timed(work, api, size):
    with tempfile.TemporaryDirectory() as folder:
        action = work(Project(folder), api, size)
        start = time.perf_counter()
        memory = action()
        return time.perf_counter() - start, f", {memory}" if isinstance(memory, str) else ""


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, StandIn() as stand_in:
        clean = clean_environment(home, stand_in.url)
        os.environ.clear()
        os.environ.update(clean)
        timed(model, stand_in, 10)  # So that imports count against no one.
        print("| Work | Size | Time | Ten times the size | Ratio |\n|---|--:|--:|--:|--:|")
        for work, (label, size) in WORK.items():
            if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
                (small, _), (large, memory) = (timed(work, stand_in, each) for each in (size, size * 10))
                print(
                    f"| {label} | {size:,} | {small:.2f} s | {large:.2f} s{memory} | {large / small:.1f}x |", flush=True
                )
