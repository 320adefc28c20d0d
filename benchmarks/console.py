"""How long the console takes to answer each page on actions, in a very large ledger that also has a very large run.

The events are those of real guarded calls. console_runs.py times the pages of the run itself.
"""

import asyncio
import contextlib
import itertools
import re

from console_timing import parse, report, scratch_project, timing

from tallystick import Guard, GuardError, Preview

from support.project import numbered

POLICY = "policy: [{tool: refund, when: 'args.cents > 5000', then: ask}, {tool: refund, then: allow}]"
WAITS, IS_LOST, RUNS = 6000, 13, 500
DIFF = "@@ -1,20 +1,20 @@\n" + "-status: paid\n+status: refunded\n" * 10


def fill(guard, options):
    async def show(action):
        return Preview(f"Refund {action.args['cents']}", details=DIFF if action.args["cents"] == WAITS else None)

    @guard.tool(key="ticket", preview=show)
    async def refund(ticket: int, cents: int) -> str:
        if cents == IS_LOST:
            raise ConnectionResetError
        return "done"

    tickets = itertools.count()

    async def call(cents, tenant):
        with guard.context(tenant=tenant), contextlib.suppress(GuardError):
            await refund(next(tickets), cents)

    async def many(count, cents, tenant="large"):
        await asyncio.gather(*(call(cents, tenant) for _ in range(count)))

    # The small tenant's are the oldest, which is the worst case for its history.
    asyncio.run(many(10, WAITS, "small"))
    asyncio.run(many(options.waiting, WAITS))
    asyncio.run(many(options.waiting // 4, IS_LOST))
    while (events := guard.registry.ledger.commit(lambda transaction: transaction.head)) < options.events:
        asyncio.run(many(500, RUNS))
    return events, next(tickets)


def measure(console, timed, run, rounds):
    client, small = console.client("approver"), console.client("approver", tenant="small")
    waiting = [each["id"] for each in client.get("/api/actions?queue=inbox").json()["actions"]]
    older = re.search(r'before=(\w+)"', client.get("/actions").text)[1]
    paths = ["/sign-in", "/inbox", "/inbox?page=9999", "/attention", "/actions", f"/actions?before={older}"]
    paths += [f"/actions/{waiting[0]}", "/runs", f"/runs/{run}", f"/runs/{run}/cases", "/metrics", "/healthz"]
    for who, path in [*((client, each) for each in paths), (small, "/inbox"), (small, "/actions")]:
        name = path.replace(older, "…").replace(waiting[0], "ID").replace(run, "RUN")
        times = [timed(who.get, path) for _ in range(rounds)]
        yield name + ", for a tenant with 10 actions" * (who is small), times

    def approve(action):
        form = dict(re.findall(r'name="(csrf|digest)" value="([^"]+)"', client.get(f"/actions/{action}").text))
        return timed(client.post, f"/actions/{action}/approve", data=form)

    yield "approving", list(map(approve, waiting[:rounds]))


def main():
    options = parse(__doc__, cases=100_000, events=1_000_000, waiting=2000, rounds=20)
    with scratch_project(options.store) as project:
        project.write("tallystick.yaml", POLICY)
        run = project.suite(numbered(options.cases), [f"a{n}" for n in range(options.cases)]).run().run
        with Guard(principal="agent") as guard:
            events, actions = fill(guard, options)
        with timing(project) as (console, timed):
            found = dict(measure(console, timed, run, options.rounds))
    print(f"{events:,} events, {actions:,} actions, {options.waiting:,} waiting, a run of {options.cases:,} cases")
    report(found)


if __name__ == "__main__":
    main()
