"""Times each of the guard's features from sync and async code, on a new ledger and on one with many actions."""

import argparse
import asyncio
import inspect
import itertools
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tallystick import ApprovalPending, Denied, Guard, Preview, Readback

POLICY = """
policy:
  - {tool: "*", when: "has(args.cents) && args.cents > 100000", then: deny}
  - {tool: "*", when: "has(args.cents) && args.cents > 5000", then: ask}
  - {shell: git push, then: ask}
  - {path: .env, then: deny}
  - {tool: "*", then: allow}
limits:
  - {tool: limited, sum: args.cents, max: 1000000000, every: 1d}
"""
tickets = (f"T{n}" for n in itertools.count())


def declare(guard, *, is_async):
    paid = {}

    def as_given(function):
        async def awaitable(*args, **kwargs):
            return function(*args, **kwargs)

        awaitable.__signature__, awaitable.__annotations__ = inspect.signature(function), function.__annotations__
        return awaitable if is_async else function

    def pay(ticket: str, cents: int) -> int:
        return paid.setdefault(ticket, cents)

    def run(command: str) -> None:
        pass

    def look(action):
        return Readback.match(paid[ticket]) if (ticket := action.args["ticket"]) in paid else Readback.absent()

    whole = {
        "preview": as_given(lambda action: Preview(f"Pay {action.args['cents']}")),
        "readback": as_given(look),
        "compensate": as_given(lambda action: paid.pop(action.args["ticket"])),
    }
    for name, options in {"plain": {}, "limited": {}, "secret": {"sensitive": ["ticket"]}, "whole": whole}.items():
        guard.tool(name=name, key="ticket", **options)(as_given(pay))
    guard.tool(name="read", effect="read")(as_given(pay))
    guard.tool(name="run", repeatable=True)(as_given(run))


def features(guard, *, is_async):
    """Each is a coroutine function. From sync code, none of them ever waits."""

    async def do(verb, *args, **options):
        done = getattr(guard, f"a{verb}" if is_async else verb)(*args, **options)
        return await done if is_async else done

    def call(tool, cents=500, ticket=None):
        return do("call", tool, {"ticket": ticket or next(tickets), "cents": cents})

    async def denied():
        with suppress(Denied):
            await call("plain", 200_000)

    async def replayed():
        await call("plain", ticket=(ticket := next(tickets)))
        assert (await call("plain", ticket=ticket)).replayed

    async def approved():
        try:
            await call("whole", 9000)
        except ApprovalPending as waiting:
            await do("resume", guard.approve(waiting.action.id, by="lead").id)

    async def undone():
        assert (await do("undo", (await call("whole")).action.id)).complete

    async def undone_by_scope():
        with guard.context(scope=(scope := next(tickets))):
            await call("whole")
        assert (await do("undo", scope=scope)).complete

    def handled():
        ticket = next(tickets)
        return do(
            "handle", {"type": "tool_use", "id": ticket, "name": "plain", "input": {"ticket": ticket, "cents": 5}}
        )

    return {
        "A read": lambda: call("read"),
        "A write": lambda: call("plain"),
        "A `tool_use` block": handled,
        "A write under a limit": lambda: call("limited"),
        "A write with a sensitive field": lambda: call("secret"),
        "A command of four parts": lambda: do("call", "run", {"command": "cd . && make test | tail -5 > out.txt; ls"}),
        "A refusal": denied,
        "A write and its replay": replayed,
        "Preview, write and readback": lambda: call("whole"),
        "The same, asked, approved and resumed": approved,
        "The same, then undone": undone,
        "The same, undone by its scope": undone_by_scope,
        "`reconcile`": lambda: do("reconcile"),
    }


async def milliseconds(feature):
    times, stop = [], time.perf_counter() + 1
    while len(times) < 3 or (len(times) < 300 and time.perf_counter() < stop):
        started = time.perf_counter()
        await feature()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


async def fill(guard, number):
    async def work():
        for _ in range(number // 64):
            await guard.acall("plain", {"ticket": next(tickets), "cents": 1})

    await asyncio.gather(*(work() for _ in range(64)))


async def column(policy, *, is_async, stored=0):
    with Guard(policy) as guard:
        declare(guard, is_async=is_async)
        found = {name: await milliseconds(each) for name, each in features(guard, is_async=is_async).items()}
        await fill(guard, stored)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=200_000, help="actions in the large ledger")
    stored = parser.parse_args().stored
    with tempfile.TemporaryDirectory() as scratch:
        (policy := Path(scratch, "tallystick.yaml")).write_text(POLICY)
        columns = {
            "Sync": asyncio.run(column(policy, is_async=False)),
            "Async": asyncio.run(column(policy, is_async=True, stored=stored)),
            f"Sync, {stored:,} stored": asyncio.run(column(policy, is_async=False)),
        }
    print(f"| Milliseconds | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in columns["Sync"]:
        print(f"| {name} | {' | '.join(f'{each[name]:.2f}' for each in columns.values())} |")


if __name__ == "__main__":
    main()
